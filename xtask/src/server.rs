use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::{
    Service, Setup,
    launch::{self, Node},
    programs,
};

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
