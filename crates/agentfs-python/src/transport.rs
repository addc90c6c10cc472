//! A transport that Python implements.

use std::time::Duration;

use agentfs_core::{Bytes, Result, async_trait};
use agentfs_remote::{Transport, TransportOutput};
use pyo3::{IntoPyObjectExt, prelude::*, pybacked::PyBackedBytes, types::PyBytes};

use crate::bridge::Bridge;

#[async_trait]
impl Transport for Bridge {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        let arguments = (script.to_owned(), timeout.as_secs_f64());
        let read = |answer: &Bound<'_, PyAny>| {
            let (stdout, stderr, exit_code): (PyBackedBytes, PyBackedBytes, _) =
                answer.extract()?;
            Ok(TransportOutput::new(stdout.to_vec(), stderr.to_vec(), exit_code))
        };
        self.call("run", |py| arguments.into_py_any(py), read).await
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let path = path.to_owned();
        self.call("upload", move |py| (path, PyBytes::new(py, &bytes)).into_py_any(py), |_| Ok(()))
            .await
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let arguments = (path.to_owned(),);
        let read = |answer: &Bound<'_, PyAny>| {
            Ok(answer.extract::<Option<PyBackedBytes>>()?.map(|it| Bytes::copy_from_slice(&it)))
        };
        self.call("download", |py| arguments.into_py_any(py), read).await
    }
}
