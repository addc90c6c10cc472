//! Choosing `/workspace/` when the server was not started in a project (rule M9).
//!
//! Several desktop clients start their servers in `/` or in the home directory. Serving that would
//! hand the model every file that the user has. The client's own roots are served instead.

#![allow(deprecated, reason = "MCP has deprecated roots, but clients have nothing else yet")]

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use agentfs_config::{Config, Opened, Opener, is_too_wide};
use agentfs_core::VirtualPath;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::{
    RoleServer,
    model::{InputRequest, InputRequests, InputResponses, ListRootsRequest, ListRootsResult},
    service::RequestContext,
};
use tokio::sync::OnceCell;

use crate::approval::asks_by_retry;

pub(super) const NO_WORKSPACE: &str = "there is no /workspace/, since agentfs was started in / or the home \
    directory, and the client names no project. Start it with --mount /workspace/=disk:///path/to/project";
/// The key of our request for the roots, under which the client's answer comes back.
const QUESTION: &str = "roots";
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A layout that is waiting for its `/workspace/`.
pub(super) struct Roots {
    opener: Opener,
    config: Config,
    /// The layout with the client's roots, or `None` if it has none. It is chosen once.
    chosen: OnceCell<Option<Opened>>,
}

impl Roots {
    /// Takes the default `/workspace/` out of `config`, if the current directory is no project.
    /// It blocks.
    pub(super) fn instead_of_current_dir(opener: &Opener, config: &mut Config) -> Option<Self> {
        if !is_too_wide(Path::new(".")) {
            return None;
        }
        let had_default_workspace = config.remove_default_workspace();
        if !had_default_workspace {
            return None;
        }
        Some(Self { opener: opener.clone(), config: config.clone(), chosen: OnceCell::new() })
    }

    pub(super) fn chosen(&self) -> Option<&Opened> {
        self.chosen.get()?.as_ref()
    }

    /// Asks the client for its roots, unless that has been done.
    ///
    /// From protocol 2026-07-28 a server sends no requests. The error is then the question, with
    /// which to end the call so that the client makes it again.
    pub(super) async fn choose(
        &self,
        context: &RequestContext<RoleServer>,
        answers: Option<&InputResponses>,
    ) -> Result<(), InputRequests> {
        let ask = async {
            let roots = if context.client_capabilities().is_none_or(|client| client.roots.is_none())
            {
                None
            } else if !asks_by_retry(context) {
                tokio::time::timeout(ANSWER_TIME, context.peer.list_roots())
                    .await
                    .ok()
                    .and_then(Result::ok)
            } else if let Some(answer) = answers.and_then(|answers| answers.get(QUESTION)) {
                serde_json::from_value(answer.clone()).ok()
            } else {
                let question = InputRequest::ListRoots(ListRootsRequest::default());
                return Err(InputRequests::from([(QUESTION.to_owned(), question)]));
            };
            Ok(self.open(roots).await)
        };
        self.chosen.get_or_try_init(|| ask).await.map(drop)
    }

    async fn open(&self, roots: Option<ListRootsResult>) -> Option<Opened> {
        let uris: Vec<_> = roots.into_iter().flat_map(|it| it.roots).map(|root| root.uri).collect();
        let dirs = agentfs_kit::unblock(move || {
            Ok(Vec::from_iter(uris.iter().filter_map(|uri| project(uri))))
        });
        let dirs = dirs.await.unwrap_or_default();
        if dirs.is_empty() {
            tracing::warn!("{NO_WORKSPACE}");
            return None;
        }
        let mut config = self.config.clone();
        let mut taken = Vec::new();
        for dir in &dirs {
            // A single root is `/workspace/` itself. Several are each a directory inside it.
            let mut name = if dirs.len() > 1 {
                dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
            } else {
                String::new()
            };
            while taken.contains(&name) {
                name.push('_');
            }
            let url =
                format!("disk:{}", utf8_percent_encode(&dir.to_string_lossy(), NON_ALPHANUMERIC));
            config = config.mount(format!("/workspace/{name}"), url);
            taken.push(name);
        }
        Box::pin(self.opener.open(&config)).await.inspect_err(agentfs_kit::log_failure).ok()
    }
}

/// The directory that a root names, if it is fit to serve.
fn project(uri: &str) -> Option<PathBuf> {
    let path = uri.strip_prefix("file://")?.trim_start_matches("localhost");
    let dir = PathBuf::from(&*percent_decode_str(path).decode_utf8().ok()?);
    (dir.is_absolute() && dir.is_dir() && !is_too_wide(&dir)).then_some(dir)
}

/// Without a `/workspace/`, a call on such a path would land in scratch.
pub(super) fn is_in_workspace(path: &VirtualPath) -> bool {
    path.segments().next() == Some("workspace")
}
