//! The life of a sandbox that someone else runs (rules Z1 to Z4).

mod builder;
mod life;
mod note;
mod owned;
mod provider;

use std::{sync::Arc, time::Duration};

use agentfs_core::{Bytes, Result, async_trait};

use crate::{
    CommandSettings, Remote, RemoteBuilder, Transport, TransportOutput, runner::unsent,
    transport::remove_if_turned_away,
};
pub use builder::HostedBuilder;
use life::Life;
pub use life::close_all;
pub use provider::{Instance, Provider, gone};

/// A sandbox that is made or found on first use, and kept alive from then on. It is cheap to clone.
///
/// One that was made here is removed by [`close`](Self::close), or when the last clone is dropped,
/// unless it is [remembered](HostedBuilder::remembered). If this process is killed, its lifetime
/// ends it. If it goes away, every call fails: another is never made in its place.
#[derive(Debug, Clone)]
pub struct Hosted(Arc<Life>);

impl Hosted {
    /// Starts with whoever makes the sandbox.
    pub fn builder(provider: impl Provider + 'static) -> HostedBuilder {
        let provider = Box::new(provider);
        HostedBuilder { provider, id: None, lifetime: None, root: None, note: None, renews: false }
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
        let options = &self.0.options;
        let mut builder = Remote::builder(self.clone())
            .root(options.root.as_deref().unwrap_or("/"))
            .working_dir(options.working_dir())
            .commands(CommandSettings::new().inherit_env(true));
        builder.options.hides_system = options.root.as_ref().is_none_or(|root| root == "/");
        builder.options.is_scratch = options.is_disposable();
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
        let options = &self.0.options;
        let Some(note) = &options.note else { return Ok(()) };
        let Some(noted) = note.read().await? else { return Ok(()) };
        if let Some(instance) = options.provider.attach(&noted.id, options.time_to_live()).await? {
            instance.remove().await?;
        }
        note.erase().await
    }
}

impl HostedBuilder {
    /// The sandbox. It makes no request.
    pub fn build(self) -> Hosted {
        Hosted(Life::new(self))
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
