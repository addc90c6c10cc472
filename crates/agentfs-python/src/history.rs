//! A layout's history and its draft. Results cross as JSON, and a patch as bytes beside it.

use std::sync::Arc;

use agentfs_config::Opened;
use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_history::{DiffOptions, Draft, History, Progress, Steps, UndoOptions};
use pyo3::prelude::*;
use serde_json::json;

use crate::{
    binding::Binding,
    call::{Call, value_error},
};

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Changes(pub(crate) Binding);

/// A step or a mark to start after, one step, or some calls. At most one is given.
type Chosen = (Option<String>, Option<u64>, Option<Vec<String>>);

fn steps(chosen: Chosen) -> Result<Option<Steps>> {
    match chosen {
        (None, None, None) => Ok(None),
        (Some(point), None, None) => Ok(Some(Steps::since(&point))),
        (None, Some(number), None) => Ok(Some(Steps::One(number))),
        (None, None, Some(ids)) => Ok(Some(Steps::Calls(ids))),
        _ => Err(Error::new(ErrorKind::InvalidInput, "give only one of since, step and calls")),
    }
}

fn history(opened: &Opened) -> Result<&History> {
    let message = "this layout keeps no history. That takes open_project, or [history] in its file";
    opened.history.as_ref().ok_or_else(|| Error::new(ErrorKind::InvalidConfig, message))
}

fn draft(opened: &Opened) -> Result<&Draft> {
    let message = "this layout was opened with no draft";
    opened.draft.as_ref().ok_or_else(|| Error::new(ErrorKind::InvalidConfig, message))
}

fn resolve(opened: &Opened, paths: &[String]) -> Result<Vec<VirtualPath>> {
    paths.iter().map(|path| opened.tools.path(path)).collect()
}

impl Changes {
    fn call<T, F>(&self, work: impl FnOnce(Arc<Opened>) -> F + Send + 'static) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let binding = self.0.clone();
        Call::new(async {
            let opened = binding.opened().await.map_err(value_error)?;
            work(opened).await.map_err(value_error)
        })
    }
}

#[pymethods]
impl Changes {
    fn log(&self, limit: usize) -> Call {
        self.call(move |opened| async move {
            Ok(json!(history(&opened)?.log(limit).await?).to_string())
        })
    }

    fn mark(&self, name: String) -> Call {
        self.call(move |opened| async move { history(&opened)?.mark(&name).await })
    }

    fn diff(&self, chosen: Chosen, paths: Vec<String>) -> Call {
        self.call(move |opened| async move {
            let options = DiffOptions::new().paths(resolve(&opened, &paths)?);
            let options = options.working_dir(opened.tools.path(".")?);
            let mut diff = match (steps(chosen)?, &opened.draft) {
                (None, Some(draft)) => draft.diff(options).await?,
                (steps, _) => {
                    history(&opened)?.diff(&steps.unwrap_or(Steps::SinceLastMark), options).await?
                }
            };
            let patch = std::mem::take(&mut diff.patch);
            Ok((json!(diff).to_string(), patch))
        })
    }

    fn undo(&self, chosen: Chosen, paths: Vec<String>, force: bool) -> Call {
        self.call(move |opened| async move {
            let options = UndoOptions::new().paths(resolve(&opened, &paths)?).force(force);
            let steps = steps(chosen)?.unwrap_or(Steps::Last);
            Ok(json!(history(&opened)?.undo(&steps, options).await?).to_string())
        })
    }

    fn erase(&self) -> Call {
        self.call(move |opened| async move { history(&opened)?.erase().await.map(|()| true) })
    }

    fn apply(&self, without: Vec<String>) -> Call {
        self.call(move |opened| async move {
            let dropped = resolve(&opened, &without)?;
            Ok(json!(draft(&opened)?.apply_but_for(dropped, Progress::default()).await?)
                .to_string())
        })
    }

    fn discard(&self) -> Call {
        self.call(move |opened| async move { draft(&opened)?.discard().await })
    }
}
