//! The list of an identity's threads (rule N9).
//!
//! A thread's files, history and drafts are each stored under a hash of its id and its owner. Without
//! the ids, whoever erases that owner could not find them.

use agentfs_core::{
    Backend, BackendExt, Download, Error, ErrorKind, GlobOptions, Result, VirtualPath,
};
use agentfs_kit::{Namespace, background, log_failure};
use serde::{Deserialize, Serialize};

use crate::{
    context::Context,
    key::{key, pairs},
    location::Location,
    resolved::Resolved,
    source::Source,
    template::Vars,
    threads,
};

/// The last component of a namespace that has only such lists.
const MARK: &str = "=threads";
const TOP: &str = "/threads/=owners";

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) variables: Vars,
    pub(crate) thread: String,
}

pub(crate) fn is_list(namespace: &Namespace) -> bool {
    namespace.components().last().is_some_and(|last| last == MARK)
}

/// Where one identity's list is.
pub(crate) struct ThreadList {
    store: Option<Location>,
    /// Threads that are in no namespace are listed in one that starts with the owner's values. An
    /// erase of all that is `--under` a user or a tenant then finds them.
    namespace: Vec<String>,
}

impl ThreadList {
    pub(crate) fn of(config: &Resolved, vars: &Vars) -> Self {
        let first_named = config.thread_stores().into_iter().flatten().next();
        // The values go in the order that the mounts have them, such as tenant and user.
        let position = |name: &str| {
            let in_namespace = |it: &Location| {
                it.namespace.iter().position(|part| part.variables().any(|own| own == name))
            };
            config.locations().filter_map(in_namespace).max().unwrap_or(usize::MAX)
        };
        let mut vars = Vec::from_iter(vars);
        vars.sort_by_key(|(name, _)| position(name));
        Self {
            store: config.stores.threads.as_ref().or(first_named).cloned(),
            namespace: vars.into_iter().map(|it| it.1.clone()).chain([MARK.to_owned()]).collect(),
        }
    }

    /// Gives its store, and its directory there.
    pub(crate) async fn open(self, context: &Context) -> Result<(Source, VirtualPath)> {
        let mut store = threads::open_store(context, self.store.as_ref()).await?;
        let is_dir = store.whole.as_ref().is_some_and(|it| it.capabilities().has_real_files());
        let can_be_scoped = store.namespace.is_empty() && store.scope.is_some() && !is_dir;
        if can_be_scoped && Namespace::new(&self.namespace).is_ok() {
            store.namespace = self.namespace;
        }
        Ok((store, VirtualPath::parse(TOP)?.join(&key(pairs(&context.vars)))?))
    }
}

/// Adds the context's thread. The caller does not wait, since the store may be down.
pub(crate) fn add(context: &Context, config: &Resolved) {
    let is_owned = !context.vars.is_empty() && !context.is_trial();
    let Some(thread) = context.thread.clone().filter(|_| is_owned) else { return };
    let (list, context) = (ThreadList::of(config, &context.vars), context.clone());
    let add = async move {
        let (store, dir) = list.open(&context).await?;
        let (files, file) = (store.backend(None)?, dir.join(&key([&thread[..]]))?);
        if !store.read_only && !files.exists(file.as_str()).await? {
            let listed = serde_json::to_vec(&Listed { variables: context.vars, thread });
            files.write_bytes(file.as_str(), listed.unwrap_or_default()).await?;
        }
        Ok::<_, Error>(())
    };
    background::spawn(async { drop(Box::pin(add).await.inspect_err(log_failure)) });
}

/// The threads in one list, or with no `dir`, in all the lists that `files` has.
pub(crate) async fn read(files: &dyn Backend, dir: Option<&VirtualPath>) -> Result<Vec<Listed>> {
    let top = VirtualPath::parse(TOP)?;
    let found = match files.glob(dir.unwrap_or(&top), GlobOptions::all()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        found => found?.files,
    };
    let paths = Vec::from_iter(found.into_iter().map(|file| file.path));
    let parse = |file: Result<Download>| {
        let damaged = |cause| {
            Error::new(ErrorKind::Incompatible, "the list of threads is damaged").with_source(cause)
        };
        serde_json::from_slice(&file?.bytes).map_err(damaged)
    };
    files.download(&paths, Default::default()).await.into_iter().map(parse).collect()
}
