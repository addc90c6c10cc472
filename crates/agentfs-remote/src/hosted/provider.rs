//! What a vendor or a container engine must do for us.

use std::{fmt, time::Duration};

use agentfs_core::{Error, ErrorKind, Result, async_trait};

use crate::{Transport, TransportOutput, quote::quote};

/// Whoever makes sandboxes: a vendor, or a container engine.
#[async_trait]
pub trait Provider: fmt::Debug + Send + Sync {
    /// What messages call it, such as `E2B`.
    fn name(&self) -> &str;

    /// Makes a sandbox, and waits until it runs. It must end by itself, once `lifetime` has passed
    /// with no [`keep_alive`](Instance::keep_alive).
    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>>;

    /// Finds a sandbox, unless it has gone or never was. Its life must not be made shorter.
    async fn attach(&self, id: &str, lifetime: Duration) -> Result<Option<Box<dyn Instance>>>;

    /// The lifetime to ask for, if a sandbox cannot be kept alive.
    fn fixed_lifetime(&self) -> Option<Duration> {
        None
    }
}

/// One sandbox. Once it has gone, its requests fail with [`gone`].
#[async_trait]
pub trait Instance: Transport {
    /// What [`Provider::attach`] finds it by.
    fn id(&self) -> &str;

    /// Starts its lifetime again.
    async fn keep_alive(&self, lifetime: Duration) -> Result<()>;

    /// Ends it, and deletes its files. It is no error if it has gone already.
    async fn remove(&self) -> Result<()>;

    /// The longest script that it runs. A longer one is uploaded first. The default suits a remote
    /// machine that takes it as one argument, which on Linux has at most 128 KiB.
    fn max_script_bytes(&self) -> usize {
        120_000
    }

    /// Runs a script as root. It is needed once at most, to make the workspace.
    async fn run_as_root(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        self.run(&format!("sudo -n sh -c {}", quote(script)), timeout).await
    }
}

/// The error for a sandbox that was there, and is no longer. `provider` is a [`Provider::name`].
pub fn gone(provider: &str) -> Error {
    let message = format!(
        "the {provider} sandbox has gone, and its files with it: it was stopped, or its lifetime ran out"
    );
    Error::new(ErrorKind::InvalidConfig, message)
}
