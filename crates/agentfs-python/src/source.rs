use std::{collections::HashMap, path::PathBuf};

use agentfs_config::{Config, Opener};
use agentfs_core::{Error, Namespace};
use agentfs_tools::{ToolOptions, Tools};
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{call::Call, files::Files};

/// What was opened: one set of connections, for any number of namespaces.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Source {
    /// It is `None` only while being dropped.
    opened: Option<Opened>,
    process: u32,
}

enum Opened {
    Url(agentfs_config::Source),
    Config(Tools),
}

pub(crate) fn value_error(error: Error) -> PyErr {
    agentfs_kit::log_failure(&error);
    PyValueError::new_err(error.to_string())
}

fn open(opening: impl Future<Output = Result<Opened, Error>> + Send + 'static) -> Call {
    Call::new(async {
        Ok(Source {
            opened: Some(opening.await.map_err(value_error)?),
            process: std::process::id(),
        })
    })
}

#[pyfunction]
pub(crate) fn open_url(url: String) -> Call {
    open(async move { Opener::new().open_url(&url).await.map(Opened::Url) })
}

#[pyfunction]
pub(crate) fn open_config(
    path: PathBuf,
    variables: HashMap<String, String>,
    thread: Option<String>,
) -> Call {
    let opener =
        variables.into_iter().fold(Opener::new(), |opener, (name, value)| opener.var(name, value));
    let opener = thread.into_iter().fold(opener, Opener::thread);
    open(async move {
        let config = agentfs_kit::unblock(|| Config::from_file(path)).await?;
        Ok(Opened::Config(opener.open(&config).await?.tools))
    })
}

#[pymethods]
impl Source {
    /// The files of a namespace, or with `None`, those that the URL or the config names.
    fn files(&self, namespace: Option<Vec<String>>) -> PyResult<Files> {
        let scope = namespace.clone().map(Namespace::new).transpose().map_err(value_error)?;
        let namespace = namespace.unwrap_or_default();
        match self.opened.as_ref().filter(|_| self.process == std::process::id()) {
            Some(Opened::Url(source)) => {
                let backend = source.backend(scope.as_ref()).map_err(value_error)?;
                Ok(Files { backend, tool_options: ToolOptions::new(), namespace })
            }
            Some(Opened::Config(tools)) => {
                let (backend, tool_options) = (tools.backend().clone(), tools.options().clone());
                Ok(Files { backend, tool_options, namespace })
            }
            None => Err(PyValueError::new_err(
                "the backend was opened before this process forked. Open it after the fork",
            )),
        }
    }
}

impl Drop for Source {
    /// In a forked child, the connections, locks and scratch space are still the parent's.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.opened.take());
        }
    }
}
