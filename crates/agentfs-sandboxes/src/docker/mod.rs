//! Containers, by Docker or Podman.

mod container;
mod engine;
mod host;

use std::{fs::Metadata, path::PathBuf, time::Duration};

use agentfs_core::{Result, async_trait};
use agentfs_kit::{log_failure, unblock};
use agentfs_remote::{Instance, Provider};

use container::{Container, LABEL, SHARED_LABEL};
use engine::{Engine, invalid};
use host::Host;

/// Makes containers, or finds them, with the `docker` command or one like it.
///
/// One that it makes has no network, bounded memory and processes, and no way to gain privileges. Its
/// image needs a shell and the utilities of GNU or BusyBox. The image's own command is not run.
#[derive(Clone)]
#[must_use]
pub struct Docker {
    engine: Engine,
    image: Option<String>,
    pulls: bool,
    has_network: bool,
    max_memory_bytes: u64,
    max_processes: u32,
    shared: Vec<(PathBuf, String)>,
    arguments: Vec<String>,
}

impl Default for Docker {
    fn default() -> Self {
        Self {
            engine: Engine { program: "docker".into(), arguments: Vec::new() },
            image: None,
            pulls: false,
            has_network: false,
            max_memory_bytes: 4 << 30,
            max_processes: 1024,
            shared: Vec::new(),
            arguments: Vec::new(),
        }
    }
}

impl Docker {
    /// The `docker` in `PATH`, as its own variables and context set it up.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another program, such as `podman`, and the arguments that come before each of its commands.
    pub fn engine(
        self,
        program: impl Into<String>,
        arguments: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { engine: Engine { program: program.into(), arguments }, ..self }
    }

    /// What containers are made from. None is needed to attach to one.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    /// Fetches the image if this machine lacks it. By default that is an error.
    pub fn pull(self, pulls: bool) -> Self {
        Self { pulls, ..self }
    }

    /// Gives containers the engine's usual network.
    pub fn network(self, has_network: bool) -> Self {
        Self { has_network, ..self }
    }

    /// The most memory for a whole container. The default is 4 GiB, and 0 is no limit.
    pub fn max_memory_bytes(self, max_memory_bytes: u64) -> Self {
        Self { max_memory_bytes, ..self }
    }

    /// The most processes and threads in a container. The default is 1,024, and 0 is no limit.
    pub fn max_processes(self, max_processes: u32) -> Self {
        Self { max_processes, ..self }
    }

    /// Shows a host directory at `path`. Commands then run as the owner of the first such directory,
    /// with `HOME=/tmp`, so that what they make is that user's. Under SELinux, the directory is given
    /// the label that containers share.
    pub fn share(mut self, host_dir: impl Into<PathBuf>, path: impl Into<String>) -> Self {
        self.shared.push((host_dir.into(), path.into()));
        self
    }

    /// Adds an argument to `docker run`, after ours, such as `--cpus=2`.
    pub fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Finds out now, and not on first use, if the engine or the image is missing.
    pub async fn check(&self) -> Result<()> {
        let image = match &self.image {
            Some(image) if !self.pulls => image,
            _ => return self.engine.run(&["version"]).await.map(drop),
        };
        let found =
            self.engine.run(&["image", "inspect", "--format", "{{.Id}}", "--", image]).await?;
        found.map(drop).ok_or_else(|| no_image(image))
    }

    async fn run_arguments(
        &self,
        name: &str,
        image: &str,
        lifetime: Duration,
    ) -> Result<Vec<String>> {
        let mut all: Vec<String> =
            ["run", "--detach", "--rm", "--entrypoint=sh", "--stop-signal=KILL"]
                .map(Into::into)
                .into();
        all.extend([format!("--name={name}"), format!("--label={LABEL}=1")]);
        all.push(format!("--pull={}", if self.pulls { "missing" } else { "never" }));
        all.push("--security-opt=no-new-privileges".into());
        if !self.has_network {
            all.push("--network=none".into());
        }
        if self.max_memory_bytes > 0 {
            let bytes = self.max_memory_bytes;
            all.extend([format!("--memory={bytes}"), format!("--memory-swap={bytes}")]);
        }
        // Podman has a limit of its own unless it is told otherwise, and both take -1 for none.
        let processes = if self.max_processes == 0 { -1 } else { i64::from(self.max_processes) };
        all.push(format!("--pids-limit={processes}"));
        if let Some(dir) = self.first_shared().await? {
            let host = Host::of(&self.engine, &self.arguments).await?;
            for (host_dir, path) in &self.shared {
                all.push(host.bind(host_dir, path)?);
            }
            all.push(format!("--label={SHARED_LABEL}={}", identity_of(&dir)));
            all.extend(host.owner(&dir).map(|user| format!("--user={user}")));
            all.push("--env=HOME=/tmp".into());
        }
        all.extend(self.arguments.iter().cloned());
        let seconds = lifetime.as_secs().to_string();
        all.extend(
            ["--", image, "-c", include_str!("keeper.sh"), "agentfs", &seconds].map(Into::into),
        );
        Ok(all)
    }

    async fn first_shared(&self) -> Result<Option<Metadata>> {
        let Some((host_dir, _)) = self.shared.first().cloned() else { return Ok(None) };
        let missing =
            |error| invalid("the directory to share cannot be opened".into()).with_source(error);
        unblock(move || host_dir.metadata().map(Some).map_err(missing)).await
    }
}

/// What tells a directory from another that is later made at its path.
#[cfg(unix)]
fn identity_of(dir: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{}.{}", dir.dev(), dir.ino())
}

#[cfg(not(unix))]
fn identity_of(dir: &Metadata) -> String {
    format!("{:?}", dir.created().ok())
}

fn no_image(image: &str) -> agentfs_core::Error {
    invalid(format!("the image {image:?} is not on this machine. Pull it, or add pull=true"))
}

#[async_trait]
impl Provider for Docker {
    fn name(&self) -> &str {
        self.engine.name()
    }

    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>> {
        let image =
            self.image.as_ref().ok_or_else(|| invalid("a container needs an image".into()))?;
        let name = format!("agentfs-{}", uuid::Uuid::new_v4().simple());
        let arguments = self.run_arguments(&name, image, lifetime).await?;
        match self.engine.run(&arguments).await {
            Ok(Some(_)) => Ok(Box::new(Container::new(self.engine.clone(), name, true))),
            Ok(None) => Err(no_image(image)),
            Err(error) => {
                // One that was made and could not start has no lifetime.
                if let Err(error) = Container::new(self.engine.clone(), name, true).remove().await {
                    log_failure(&error);
                }
                Err(error)
            }
        }
    }

    async fn attach(&self, name: &str, lifetime: Duration) -> Result<Option<Box<dyn Instance>>> {
        let Some(container) = Container::find(&self.engine, name).await? else { return Ok(None) };
        // If the directory has been replaced, the container still has the old one.
        if let Some(dir) = self.first_shared().await?
            && container.label(SHARED_LABEL).await?.is_some_and(|it| it != identity_of(&dir))
        {
            return Ok(None);
        }
        container.keep_alive(lifetime).await?;
        Ok(Some(Box::new(container)))
    }
}

// The arguments may hold secrets.
agentfs_kit::debug_only!(Docker { image });
