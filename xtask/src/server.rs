use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Proxy, launch, programs};

/// A kind of server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Service {
    Postgres,
    Postgres18,
    /// In transaction mode, with a Postgres of its own behind it.
    Pgbouncer,
    Redis,
    Valkey,
    RedisCluster,
    Minio,
    Azurite,
    LangsmithMock,
    /// An engine of its own, with no networking, and the images `busybox` and `gnu`.
    Docker,
    Ssh,
    /// E2B, Daytona and AgentCore.
    VendorMocks,
    ModalMock,
}

impl Service {
    /// Every service.
    pub const ALL: [Self; 13] = [
        Self::Postgres,
        Self::Postgres18,
        Self::Pgbouncer,
        Self::Redis,
        Self::Valkey,
        Self::RedisCluster,
        Self::Minio,
        Self::Azurite,
        Self::LangsmithMock,
        Self::Docker,
        Self::Ssh,
        Self::VendorMocks,
        Self::ModalMock,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Postgres18 => "postgres-18",
            Self::Pgbouncer => "pgbouncer",
            Self::Redis => "redis",
            Self::Valkey => "valkey",
            Self::RedisCluster => "redis-cluster",
            Self::Minio => "minio",
            Self::Azurite => "azurite",
            Self::LangsmithMock => "langsmith-mock",
            Self::Docker => "docker",
            Self::Ssh => "ssh",
            Self::VendorMocks => "vendor-mocks",
            Self::ModalMock => "modal-mock",
        }
    }

    /// The variable in which tests find its URL.
    pub fn variable(self) -> String {
        format!("AGENTFS_TEST_{}", self.name().to_uppercase().replace('-', "_"))
    }

    /// Its program, and the package that has it.
    pub fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Postgres => ("initdb", "postgresql"),
            Self::Redis | Self::RedisCluster => ("redis-server", "redis-server"),
            Self::Postgres18 => ("postgres-18/bin/initdb", "postgresql=18"),
            Self::Pgbouncer => ("pgbouncer", "system:pgbouncer"),
            Self::Valkey => ("valkey-server", "valkey-server"),
            Self::Minio => ("minio", "minio-server"),
            Self::Azurite => ("azurite-blob", "npm:azurite@3"),
            Self::LangsmithMock | Self::VendorMocks => ("python3", "python"),
            Self::Docker => ("dockerd", "system:docker.io"),
            Self::Ssh => ("sshd", "system:openssh-server"),
            Self::ModalMock => ("venv/bin/python", "system:python3-venv"),
        }
    }
}

/// How a server is set up.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    /// Clients reach it through this proxy.
    pub proxy: Option<Proxy>,
    /// Postgres and Redis speak TLS, with a certificate from [`Server::authority`].
    pub tls: bool,
    /// Redis syncs every write.
    pub durable: bool,
    /// Modal's relay leads to the real service, and a sandbox of this image there.
    pub real_image: Option<String>,
}

/// One process of a server.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) command: Command,
    pub(crate) port: u16,
    /// What stops it as a crash would. Postgres must take its other processes down with it.
    pub(crate) crash: Signal,
}

/// A running server. Dropping it stops it, and deletes its data.
#[derive(Debug)]
pub struct Server {
    service: Service,
    url: String,
    nodes: Vec<Node>,
    children: Vec<Child>,
    setup: Setup,
    dir: TempDir,
}

impl Server {
    /// Starts a server on free ports, and waits until it serves.
    pub fn start(service: Service, setup: Setup) -> Result<Self> {
        let (program, package) = service.program();
        let program = programs::find(program)
            .with_context(|| format!("{program} is missing: install {package}"))?;
        // That may be a place from which no program can be run.
        let is_store = !matches!(
            service,
            Service::Docker | Service::LangsmithMock | Service::VendorMocks | Service::ModalMock
        );
        let parent = std::env::var_os("AGENTFS_TEST_DATA").filter(|_| is_store);
        let parent = parent.map_or_else(std::env::temp_dir, Into::into);
        let dir = tempfile::Builder::new().prefix("agentfs-test-").tempdir_in(parent)?;
        let (nodes, url) = launch::plan(service, &program, dir.path(), &setup)?;
        let mut server = Self { service, url, nodes, children: Vec::new(), setup, dir };
        server.spawn()?;
        launch::initialise(service, &server.nodes, server.dir.path())?;
        server.wait(true)?;
        Ok(server)
    }

    /// How to reach it. An object store's is `http://key:secret@host:port/bucket`, and ssh's is the path
    /// of a config file that has the host `box`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The certificate that a client must trust.
    pub fn authority(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// For Postgres, the URL of its superuser.
    pub fn admin_url(&self) -> String {
        self.url.replacen("//agentfs:", "//postgres:", 1)
    }

    /// Stops it as a crash would.
    pub fn crash(&mut self) {
        for (mut child, node) in self.children.drain(..).zip(&self.nodes) {
            let _ = (kill_process(Pid::from_child(&child), node.crash), child.wait());
        }
    }

    /// Starts it again, on the same ports and data.
    pub fn restart(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait(true)
    }

    fn log(&self) -> PathBuf {
        self.dir.path().join("log")
    }

    fn spawn(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log())?;
        for node in &mut self.nodes {
            let command =
                node.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            self.children.push(command.spawn()?);
        }
        self.wait(false)
    }

    /// Waits until each node listens, or with `fully`, serves.
    fn wait(&mut self, fully: bool) -> Result<()> {
        let (started, dir): (_, &Path) = (Instant::now(), self.dir.path());
        while !self
            .nodes
            .iter()
            .all(|node| launch::is_up(self.service, node.port, dir, fully && !self.setup.tls))
        {
            let has_exited =
                self.children.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None)));
            if has_exited || started.elapsed() > Duration::from_secs(90) {
                bail!(
                    "{} did not start:\n{}",
                    self.service.name(),
                    fs::read_to_string(self.log())?
                );
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
