//! A store that Python implements. `_storage.py` turns these tuples into its own types.

use agentfs_config::Source;
use agentfs_conformance::Suite;
use agentfs_core::{
    Bytes, Download, Entry, Error, ErrorKind, Precondition, Result, Skipped, Version, VirtualPath,
    async_trait,
};
use agentfs_kit::{Get, Page, Put, Scan, SingleWriter, Storage, StorageBackend, micros};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBytes, PyTuple},
};

use crate::{
    bridge::{Bridge, Requests},
    call::{Call, value_error},
};

/// A path, a size, a version, and a time in microseconds.
type Row = (String, u64, String, i64);

fn entry(path: VirtualPath, (_, size, version, time): Row) -> Entry {
    Entry::file(path, size, Version::new(version)).modified(micros::to_time(time))
}

/// Whether the file must be absent, and the version that it must have.
fn fields(precondition: &Precondition) -> (bool, Option<String>) {
    match precondition {
        Precondition::Matches(version) => (false, Some(version.as_str().to_owned())),
        other => (*other == Precondition::Absent, None),
    }
}

/// Python has one exception for both kinds of precondition.
fn or_conflict<T>(answer: Result<T>, path: &VirtualPath, precondition: &Precondition) -> Result<T> {
    answer.map_err(|error| if error.is_conflict() { precondition.failure(path) } else { error })
}

#[async_trait]
impl Storage for Bridge {
    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        let arguments = (get.path.to_string(), get.max_bytes);
        let read = |answer: &Bound<'_, PyAny>| {
            let file: Option<(Row, PyBackedBytes)> = answer.extract()?;
            Ok(file.map(|(row, bytes)| (row, Bytes::copy_from_slice(&bytes))))
        };
        let file = self.call("get", |py| arguments.into_py_any(py), read).await?;
        Ok(file.map(|(row, bytes)| Download::new(entry(get.path.clone(), row), bytes)))
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        let (bytes, condition) = (put.bytes.clone(), fields(&put.precondition));
        let (version, time) = (put.version.as_str().to_owned(), micros::from_time(put.time));
        let row: Row = (put.path.to_string(), bytes.len() as u64, version, time);
        let arguments =
            move |py: Python<'_>| (row, PyBytes::new(py, &bytes), condition).into_py_any(py);
        let version = self.call("put", arguments, |answer| answer.extract::<String>()).await;
        or_conflict(version.map(Version::new), &put.path, &put.precondition)
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let arguments = (path.to_string(), fields(precondition));
        let existed = self.call("delete", |py| arguments.into_py_any(py), |it| it.extract());
        or_conflict(existed.await, path, precondition)
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let arguments = (scan.dir.dir_prefix(), scan.after.clone(), scan.limit);
        let (rows, next): (Vec<Row>, Option<String>) =
            self.call("list", |py| arguments.into_py_any(py), |it| it.extract()).await?;
        if next.is_some() && next == scan.after {
            return Err(Error::new(ErrorKind::Other, "the store gave the same page twice"));
        }
        let mut page = Page::new(Vec::new(), next);
        for row in rows {
            match VirtualPath::parse_exact(&row.0) {
                // A careless store must not show one namespace the names of another.
                Ok(path) if path == scan.dir || !path.starts_with(&scan.dir) => {}
                Ok(path) => page.entries.push(entry(path, row)),
                Err(_) => page.skipped = vec![Skipped::unnameable(&scan.dir)],
            }
        }
        Ok(page)
    }
}

/// `served` is the requests to a store, and whether that has compare-and-swap.
pub(crate) fn backend_of(served: &Bound<'_, PyAny>) -> PyResult<StorageBackend> {
    let (requests, checks_preconditions): (Bound<'_, Requests>, bool) = served.extract()?;
    let bridge = requests.get().take_bridge()?;
    Ok(if checks_preconditions {
        StorageBackend::new(bridge)
    } else {
        StorageBackend::new(SingleWriter::new(bridge))
    })
}

/// Runs the conformance suite on the stores that `factory` serves, and gives the cases that fail.
#[pyfunction]
pub(crate) fn check_storage(factory: &Requests) -> PyResult<Call> {
    let factory = factory.take_bridge()?;
    let fresh = move || {
        let factory = factory.clone();
        async move { factory.call("fresh", |py| PyTuple::empty(py).into_py_any(py), backend_of).await }
    };
    Ok(Call::new(async move {
        let store = Source::from_backend(fresh().await.map_err(value_error)?);
        let scoped = move |namespace| std::future::ready(store.backend(Some(&namespace)));
        Ok(Suite::new("python", fresh).namespaces(scoped).failures().await)
    }))
}
