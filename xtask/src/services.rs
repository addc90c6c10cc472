//! Starting the servers that a run of the tests needs.

use std::{env, process::Command};

use anyhow::{Result, bail};
use xtask::{Server, Service, Setup, programs};

use crate::{cargo::command, venv};

/// The servers of one run.
pub(crate) struct Services(pub(crate) Vec<(Service, Server)>);

impl Services {
    pub(crate) fn start(wanted: &[Service]) -> Result<Self> {
        let only = env::var("AGENTFS_TEST_SERVICES").ok();
        let is_chosen = |service: &&Service| {
            only.as_ref().is_none_or(|only| only.split(',').any(|name| name == service.name()))
        };
        let mut servers = Vec::new();
        for service in wanted
            .iter()
            .filter(is_chosen)
            .filter(|service| env::var_os(service.variable()).is_none())
        {
            let (program, package) = service.program();
            let prepared =
                if *service == Service::ModalMock { venv::for_tests().map(drop) } else { Ok(()) };
            match prepared
                .and_then(|()| programs::install(program, package))
                .and_then(|_| Server::start(*service, Setup::default()))
            {
                Ok(server) => servers.push((*service, server)),
                Err(error) if env::var_os("CI").is_some() => bail!("{}: {error:#}", service.name()),
                Err(error) => {
                    eprintln!("The tests on {} will be skipped: {error:#}", service.name())
                }
            }
        }
        Ok(Self(servers))
    }

    /// A command that can find the servers, and never asks a cloud for credentials.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = command(program);
        command.envs(self.0.iter().map(|(service, server)| (service.variable(), server.url())));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }
}
