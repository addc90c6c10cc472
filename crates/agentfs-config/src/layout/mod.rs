//! One configuration, connected once and bound for each of many identities (rules N5 and N6).

mod bindings;
mod identity;
mod tenancy;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::{Namespace, unblock};
use tempfile::TempDir;

use crate::{
    context::{Context, Purpose},
    error::invalid,
    opened::Opened,
    resolved::Resolved,
    stack, threads,
};
use bindings::Bindings;
pub use identity::Identity;
pub(crate) use tenancy::Tenancy;

/// A configuration with its connections open. It is cheap to clone.
///
/// Binding it for an identity gives that identity's own mounts, rules, quotas, audit, history and
/// threads, and opens no connection. A binding is kept for the next call, until it has been idle.
///
/// ```
/// use agentfs_config::{Config, Identity, Opener};
/// use agentfs_core::BackendExt;
///
/// # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
/// let layout = Opener::new().connect(&Config::new("state:")).await?;
/// let (ann, bob) = (Identity::new().var("user", "ann"), Identity::new().var("user", "bob"));
/// layout.bind(&ann).await?.backend.write_text("/plan.md", "Ship it.\n").await?;
///
/// assert!(layout.bind(&ann).await?.backend.exists("/plan.md").await?);
/// assert!(!layout.bind(&bob).await?.backend.exists("/plan.md").await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Layout(Arc<Connected>);

#[derive(Debug)]
struct Connected {
    context: Context,
    config: Arc<Resolved>,
    tenancy: Tenancy,
    bindings: Arc<Bindings>,
    /// Where a trial's sandbox has its `/workspace`. Only a layout that needs it makes one.
    trial_dir: Option<TempDir>,
}

impl Layout {
    pub(crate) async fn connect(mut context: Context, config: Arc<Resolved>) -> Result<Self> {
        let (to_read, fixed) = (config.clone(), context.vars.clone());
        let (tenancy, trial_dir) = unblock(move || {
            let tenancy = Tenancy::of(&to_read, &fixed)?;
            let dir = tenancy.has_own_sandboxes.then(tempfile::tempdir).transpose();
            let no_dir = |cause| invalid("no temporary directory can be made").with_source(cause);
            Ok((tenancy, dir.map_err(no_dir)?))
        })
        .await?;
        if config.thread_stores().iter().any(Option::is_some) {
            context.thread.get_or_insert_with(|| threads::DEFAULT_THREAD.to_owned());
        }
        let bindings = Bindings::start();
        let connected = Connected { context, config, tenancy, bindings, trial_dir };
        let layout = Self(Arc::new(connected));
        let trial = layout.sample().await?;
        // Ending a sandbox blocks.
        unblock(move || {
            drop(trial);
            Ok(layout)
        })
        .await
    }

    /// The whole stack for this identity. Hold it for as long as a call on it lasts.
    ///
    /// It fails as [`check_sharing`](Self::check_sharing) does for an identity that has variables. It
    /// fails with `PermissionDenied` if a variable is missing, or has a value that cannot be in
    /// a namespace or that would lead to others' files, and with `InvalidInput` for a bad thread.
    pub async fn bind(&self, identity: &Identity) -> Result<Arc<Opened>> {
        let Connected { context, config, tenancy, bindings, .. } = &*self.0;
        if !identity.vars.is_empty() {
            tenancy.check_sharing()?;
        }
        let mut identity = identity.clone();
        identity.thread = identity.thread.or_else(|| context.thread.clone());
        let mut vars = context.vars.clone();
        vars.extend(identity.vars.clone());
        // A request that is refused must not push out a binding to make room.
        tenancy.admit(&vars)?;
        check_thread(identity.thread.as_deref())?;
        let assemble = || async {
            let vars = vars.clone();
            let thread = identity.thread.clone();
            let context = Context { purpose: Purpose::Tenant, vars, thread, ..context.clone() };
            Box::pin(stack::assemble(&context, config)).await.map(Arc::new)
        };
        let slot = bindings.slot(&identity);
        let opened = slot.get_or_try_init(assemble).await?;
        if !opened.is_erased().await {
            return Ok(opened.clone());
        }
        bindings.evict(&identity, slot);
        bindings.slot(&identity).get_or_try_init(assemble).await.cloned()
    }

    /// Sets how long a binding is kept with no call on it. The default is 30 minutes. What it has
    /// only in memory, or in a sandbox's scratch, goes with it.
    pub fn set_max_idle(&self, time: Duration) {
        self.0.bindings.set_max_idle(time);
    }

    /// How many bindings are kept now.
    pub fn bindings(&self) -> usize {
        self.0.bindings.len()
    }

    /// The variables that each identity must have.
    pub fn variables(&self) -> &BTreeSet<String> {
        &self.0.tenancy.variables
    }

    /// As [`Opener::check_sharing`](crate::Opener::check_sharing), with the variables that are the
    /// same for all taken as plain text.
    pub fn check_sharing(&self) -> Result<()> {
        self.0.tenancy.check_sharing()
    }

    /// A binding for nobody, from which to learn what any would offer. Write nothing to it.
    pub async fn sample(&self) -> Result<Opened> {
        let Connected { context, config, tenancy, trial_dir, .. } = &*self.0;
        let dir = trial_dir.as_ref().map(|dir| dir.path().to_owned()).unwrap_or_default();
        let mut context = Context { purpose: Purpose::Trial(dir), draft: None, ..context.clone() };
        for name in &tenancy.variables {
            context.vars.insert(name.clone(), format!("{{{name}}}"));
        }
        Box::pin(stack::assemble(&context, config)).await
    }
}

fn check_thread(thread: Option<&str>) -> Result<()> {
    if thread.is_some_and(|id| Namespace::new([id]).is_err()) {
        let message = "a thread id has from 1 to 4,096 bytes, and no '*' or '?'";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}
