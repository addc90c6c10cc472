use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agentfs_config::{Allowances, Config, Identity, Layout};
use agentfs_core::Error;
use agentfs_kit::Namespace;
use agentfs_tools::ToolOptions;
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{
    binding::Binding,
    call::{Call, value_error},
    files::Files,
    plugins::Plugins,
};

/// What was opened: one set of connections, for any number of namespaces.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Source {
    /// It is `None` only while being dropped.
    opened: Option<Opened>,
    /// The id of the process that opened it. A forked child must not use it.
    process: u32,
}

enum Opened {
    Url(Box<agentfs_config::Source>),
    Config(Arc<agentfs_config::Opened>),
    Layout { layout: Layout, sample: Arc<agentfs_config::Opened> },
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
pub(crate) fn open_url(url: String, plugins: &Plugins) -> Call {
    let opener = plugins.opener();
    open(async move { Ok(Opened::Url(Box::new(opener.open_url(&url).await?))) })
}

/// With `for_many`, each call may name more variables, and a thread.
#[pyfunction]
pub(crate) fn open_config(
    path: PathBuf,
    variables: BTreeMap<String, String>,
    thread: Option<String>,
    draft: Option<String>,
    for_many: bool,
    has_variables: bool,
    plugins: &Plugins,
) -> Call {
    let mut opener = plugins.opener();
    for (name, value) in variables {
        opener = opener.var(name, value);
    }
    if let Some(thread) = thread {
        opener = opener.thread(thread);
    }
    if let Some(draft) = draft {
        opener = opener.draft(draft);
    }
    open(async move {
        let config = agentfs_kit::unblock(move || Config::from_file(path)).await?;
        if has_variables {
            opener.check_sharing(&config).await?;
        }
        if !for_many {
            return Ok(Opened::Config(Arc::new(opener.open(&config).await?)));
        }
        let layout = opener.connect(&config).await?;
        Ok(Opened::Layout { sample: Arc::new(layout.sample().await?), layout })
    })
}

#[pyfunction]
pub(crate) fn open_project(
    dir: PathBuf,
    config: Option<PathBuf>,
    network: bool,
    draft: Option<String>,
    image: Option<String>,
    allowances: (bool, bool),
    plugins: &Plugins,
) -> Call {
    let (show_secrets, allow_autorun) = allowances;
    let mut opener = plugins.opener();
    if let Some(draft) = draft {
        opener = opener.draft(draft);
    }
    open(async move {
        let read = move || match config {
            Some(file) => Config::from_file(file),
            None => Ok(Config::default()),
        };
        let mut config = agentfs_kit::unblock(read)
            .await?
            .project(dir)
            .allow(Allowances { show_secrets, allow_autorun });
        if network {
            config = config.project_network(true);
        }
        if let Some(image) = image {
            config = config.project_image(image);
        }
        Ok(Opened::Config(Arc::new(opener.open(&config).await?)))
    })
}

impl Source {
    fn opened(&self) -> PyResult<&Opened> {
        match &self.opened {
            Some(opened) if self.process == std::process::id() => Ok(opened),
            _ => Err(PyValueError::new_err(
                "the backend was opened before this process forked. Open it after the fork",
            )),
        }
    }
}

#[pymethods]
impl Source {
    /// The files of one identity of a layout.
    fn bind(&self, variables: BTreeMap<String, String>, thread: Option<String>) -> PyResult<Files> {
        let Opened::Layout { layout, sample } = self.opened()? else {
            return Err(PyValueError::new_err("this was not opened for many identities"));
        };
        let mut identity = Identity::new();
        let mut name = Vec::new();
        for (variable, value) in variables {
            identity = identity.var(&variable, &value);
            name.extend([variable, value]);
        }
        if let Some(thread) = thread {
            identity = identity.thread(&thread);
            name.push(thread);
        }
        Ok(files_like(sample, Binding::Of(layout.clone(), identity), name))
    }

    /// The files of a namespace, or with `None`, those that the URL or the config names.
    fn files(&self, namespace: Option<Vec<String>>) -> PyResult<Files> {
        let scope = namespace.clone().map(Namespace::new).transpose().map_err(value_error)?;
        let namespace = namespace.unwrap_or_default();
        match self.opened()? {
            Opened::Url(source) => {
                let backend = source.backend(scope.as_ref()).map_err(value_error)?;
                Ok(Files { backend, binding: None, tool_options: ToolOptions::new(), namespace })
            }
            Opened::Config(opened) | Opened::Layout { sample: opened, .. } => {
                Ok(files_like(opened, Binding::Fixed(opened.clone()), namespace))
            }
        }
    }
}

/// Files that are reached through `binding`, and that offer what `kind` does.
fn files_like(kind: &agentfs_config::Opened, binding: Binding, namespace: Vec<String>) -> Files {
    let backend = kind.backend.clone();
    let tool_options = kind.tools.options().clone();
    Files { backend, binding: Some(binding), tool_options, namespace }
}

impl Drop for Source {
    /// In a forked child, the connections, locks and scratch space are still the parent's.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.opened.take());
        }
    }
}
