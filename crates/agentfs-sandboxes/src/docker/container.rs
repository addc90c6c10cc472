//! One running container.

use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_remote::{CommandPrefix, Instance, Transport, TransportOutput, gone};

use super::engine::Engine;

/// It marks the containers that we made, whose first process is `keeper.sh`.
pub(super) const LABEL: &str = "agentfs.keeper";
/// It says which host directory a container was given.
pub(super) const SHARED_LABEL: &str = "agentfs.shared";

#[derive(Debug)]
pub(super) struct Container {
    engine: Engine,
    id: String,
    /// Whether its first process is `keeper.sh`, which ends the container unless it is signalled in
    /// time.
    has_keeper: bool,
    shells: CommandPrefix,
}

impl Container {
    pub(super) fn new(engine: Engine, id: String, has_keeper: bool) -> Self {
        Self { shells: engine.exec(&[], &id).keep_shells(true), engine, id, has_keeper }
    }

    /// It is known by its id from then on, so another that takes its name is not taken for it.
    pub(super) async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let format =
            format!("{{{{.State.Status}}}} {{{{.Id}}}} {{{{index .Config.Labels \"{LABEL}\"}}}}");
        let about = engine.run(&["container", "inspect", "--format", &format, "--", name]).await?;
        match about.unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
            ["running", id, ref label @ ..] => {
                Ok(Some(Self::new(engine.clone(), id.to_owned(), label == ["1"])))
            }
            ["paused", ..] => Err(Error::new(ErrorKind::Unavailable, "the container is paused")),
            _ => Ok(None),
        }
    }

    pub(super) async fn label(&self, name: &str) -> Result<Option<String>> {
        let format = format!("{{{{index .Config.Labels \"{name}\"}}}}");
        let value =
            self.engine.run(&["container", "inspect", "--format", &format, &self.id]).await?;
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// Fails if the container or the engine has gone. `exec` then exits just as a script might.
    async fn check(&self) -> Result<()> {
        Self::find(&self.engine, &self.id).await?.map(drop).ok_or_else(|| gone(self.engine.name()))
    }

    /// Replaces a failure with its real cause, if the container or the engine has gone.
    async fn explained<T>(&self, answer: Result<T>) -> Result<T> {
        if answer.is_err() {
            self.check().await?;
        }
        answer
    }
}

#[async_trait]
impl Transport for Container {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        let ended = self.shells.run(script, timeout).await?;
        if ended.exit_code == 0 {
            return Ok(ended);
        }
        match self.check().await {
            // An outage would invite another try, and this script has begun.
            Err(error) if !error.is_retryable() || ended.stdout.is_empty() => Err(error),
            _ => Ok(ended),
        }
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.explained(self.shells.upload(path, bytes).await).await
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        self.explained(self.shells.download(path).await).await
    }
}

#[async_trait]
impl Instance for Container {
    fn id(&self) -> &str {
        &self.id
    }

    async fn keep_alive(&self, _: Duration) -> Result<()> {
        // Any other first process might die of the signal.
        if !self.has_keeper {
            return Ok(());
        }
        let sent = self.engine.run(&["kill", "--signal=USR1", &self.id]).await;
        self.explained(sent).await?.map(drop).ok_or_else(|| gone(self.engine.name()))
    }

    async fn remove(&self) -> Result<()> {
        match self.engine.run(&["rm", "--force", "--volumes", &self.id]).await {
            // Its own `--rm` may be at work on it already.
            Err(_) if matches!(Self::find(&self.engine, &self.id).await, Ok(None)) => Ok(()),
            removed => removed.map(drop),
        }
    }

    fn max_script_bytes(&self) -> usize {
        usize::MAX
    }

    async fn run_as_root(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        self.engine.exec(&["--user=0"], &self.id).run(script, timeout).await
    }
}
