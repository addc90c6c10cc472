//! The life of a sandbox that someone else runs (rules Z1 to Z4).

mod life;
mod owned;
mod record;

use std::{fmt, sync::Arc, time::Duration};

use agentfs_core::{Backend, Bytes, Error, ErrorKind, Result, VirtualPath, async_trait};

use crate::{
    CommandSettings, Remote, RemoteBuilder, Transport, TransportOutput, quote::quote,
    runner::unsent, transport::remove_if_turned_away,
};
use life::Life;
pub use life::close_all;
use record::Record;

const WORKSPACE: &str = "/workspace";
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// A person may step away between two runs of one thread.
const REMEMBERED_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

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

/// A sandbox that is made or found on first use, and kept alive from then on. It is cheap to clone.
///
/// One that was made here is removed by [`close`](Self::close), or when the last clone is dropped,
/// unless it is [remembered](HostedBuilder::remembered). If this process is killed, its lifetime
/// ends it. If it goes away, every call fails: another is never made in its place.
#[derive(Debug, Clone)]
pub struct Hosted(Arc<Life>);

/// The options of a [`Hosted`].
#[derive(Debug)]
#[must_use]
pub struct HostedBuilder {
    provider: Box<dyn Provider>,
    id: Option<String>,
    lifetime: Option<Duration>,
    root: Option<String>,
    record: Option<Record>,
    renews: bool,
}

impl Hosted {
    /// Starts with whoever makes the sandbox.
    pub fn builder(provider: impl Provider + 'static) -> HostedBuilder {
        let provider = Box::new(provider);
        HostedBuilder {
            provider,
            id: None,
            lifetime: None,
            root: None,
            record: None,
            renews: false,
        }
    }

    /// Starts with a sandbox whose life is somebody else's to see to.
    pub fn around(transport: Arc<dyn Transport>) -> HostedBuilder {
        Self::builder(owned::Owned(transport)).attach("")
    }

    /// The start of a backend on it.
    ///
    /// Commands start in `/workspace`, and have the sandbox's own variables. Searches pass over what
    /// git ignores, and from `/`, over the system's directories.
    pub fn remote(&self) -> RemoteBuilder {
        let plan = &self.0.plan;
        let mut builder = Remote::builder(self.clone())
            .root(plan.root.as_deref().unwrap_or("/"))
            .working_dir(plan.working_dir())
            .commands(CommandSettings::new().inherit_env(true));
        builder.options.hides_system = plan.root.as_ref().is_none_or(|root| root == "/");
        builder.options.is_scratch = plan.is_disposable();
        builder
    }

    /// The sandbox's id. It is made or found now, if it has not been yet.
    pub async fn id(&self) -> Result<String> {
        Ok(self.0.instance().await?.id().to_owned())
    }

    /// Stops using the sandbox, and removes it if it was made here and is not remembered.
    pub async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    /// Removes the sandbox that is remembered, if there is one, and the memory of it.
    pub async fn forget(&self) -> Result<()> {
        let plan = &self.0.plan;
        let Some(record) = &plan.record else { return Ok(()) };
        let Some(noted) = record.read().await? else { return Ok(()) };
        if let Some(instance) = plan.provider.attach(&noted.id, plan.time_to_live()).await? {
            instance.remove().await?;
        }
        record.erase().await
    }
}

impl HostedBuilder {
    /// Uses a sandbox that exists, instead of making one. It is never removed.
    pub fn attach(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// How long the sandbox outlives this process, if nothing removes it. The default is 15 minutes,
    /// or an hour if it is remembered. Fails for less than a second, or more than 30 days.
    pub fn lifetime(self, lifetime: Duration) -> Result<Self> {
        if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&lifetime) {
            let message = "a sandbox's lifetime is at least a second, and at most 30 days";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        Ok(Self { lifetime: Some(lifetime), ..self })
    }

    /// The directory that is `/` to the file tools, and where commands start. It is made if it is
    /// missing. Without one, tools and commands use the same paths.
    pub fn root(self, dir: impl Into<String>) -> Self {
        Self { root: Some(dir.into()), ..self }
    }

    /// Notes the id of the sandbox that is made, in a file of `store`, and leaves it running. Whoever
    /// comes with the same file, within its lifetime, has the same sandbox.
    pub fn remembered(self, store: impl Backend + 'static, file: VirtualPath) -> Self {
        Self { record: Some(Record::new(Arc::new(store), file)), ..self }
    }

    /// Makes another sandbox if the one that is remembered had gone before its first use here.
    pub fn renew(self, renews: bool) -> Self {
        Self { renews, ..self }
    }

    /// The sandbox. It makes no request.
    pub fn build(self) -> Hosted {
        Hosted(Life::new(self))
    }

    fn working_dir(&self) -> &str {
        self.root.as_deref().unwrap_or(WORKSPACE)
    }

    /// Whether the sandbox is made here and not remembered, so that it is ours to remove.
    fn is_disposable(&self) -> bool {
        self.id.is_none() && self.record.is_none()
    }

    fn time_to_live(&self) -> Duration {
        let usual = if self.record.is_some() { REMEMBERED_LIFETIME } else { LIFETIME };
        self.lifetime.or(self.provider.fixed_lifetime()).unwrap_or(usual)
    }
}

#[async_trait]
impl Transport for Hosted {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        let instance = self.0.instance().await?;
        if script.len() <= instance.max_script_bytes() {
            return instance.run(script, timeout).await;
        }
        let file = format!("/tmp/.agentfs-{}", uuid::Uuid::new_v4().simple());
        instance.upload(&file, format!("rm -f {file}\n{script}").into()).await.map_err(unsent)?;
        let ran = instance.run(&format!("sh {file}"), timeout).await;
        remove_if_turned_away(instance, &file, ran).await
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.0.instance().await?.upload(path, bytes).await
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        self.0.instance().await?.download(path).await
    }

    async fn ready(&self) -> Result<()> {
        self.0.instance().await.map(drop)
    }
}
