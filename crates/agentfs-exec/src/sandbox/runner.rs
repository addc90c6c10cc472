//! Runs commands under one mount table: each in a sandbox of its own, or all in one that lasts.

use std::{future::ready, path::Path, process::Command, sync::Arc, time::Duration};

use agentfs_core::{Error, ErrorKind, ExecuteOptions, Execution, Result};
use agentfs_kit::unblock;
use agentfs_remote::CommandSettings;
use agentfs_remote::internal::Limits;
use tokio::sync::Mutex;

use super::{
    arguments,
    errors::no_sandbox,
    guarding::Guarding,
    lasting::LastingSandbox,
    layout::Layout,
    monitor::{LOOK_EVERY, LimitMonitor},
    mount_table::MountTable,
};
use crate::process::{self, SHELL, could_not_run};

/// What the runners of one sandbox have in common.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) layout: Layout,
    pub(super) commands: CommandSettings,
    /// Sets the resource limits, and then runs its arguments.
    pub(super) prelude: String,
    pub(super) is_lasting: bool,
    pub(crate) monitor: Arc<LimitMonitor>,
}

#[derive(Debug)]
pub(crate) struct Runner {
    // It goes before the setup, which holds the scratch.
    lasting: Mutex<Option<Arc<LastingSandbox>>>,
    pub(super) setup: Arc<Setup>,
    table: Arc<MountTable>,
    pub(crate) guard: Option<Guarding>,
}

impl Setup {
    /// Bubblewrap, with all but what it is to run. It blocks.
    fn bwrap(
        &self,
        table: &MountTable,
        guard: Option<&Guarding>,
        jobs: Option<&Path>,
    ) -> Result<Command> {
        table.make_mount_points()?;
        let mut bwrap = arguments::command(&self.layout, table, jobs).map_err(could_not_run)?;
        // Its own environment can be read from inside, in /proc, so it gets the command's.
        bwrap.env_clear().envs(self.commands.local_env());
        // Programs keep their settings there, and the host's own is out of reach.
        bwrap.env("HOME", self.commands.variable("HOME").unwrap_or("/tmp"));
        let begin = guard.map_or(Ok(""), |guard| guard.serve(&mut bwrap))?;
        bwrap.args(["/bin/sh", "-c", &format!("{begin}{}", self.prelude), "sh"]);
        Ok(bwrap)
    }
}

impl Runner {
    /// Runs one command, to prove that the table works.
    pub(crate) async fn start(
        setup: Arc<Setup>,
        table: MountTable,
        guard: Option<Guarding>,
    ) -> Result<Self> {
        let runner = Self { lasting: Mutex::default(), setup, table: Arc::new(table), guard };
        let limits = Limits { timeout: Duration::from_secs(30), max_output_bytes: 4096 };
        let proof = if runner.setup.is_lasting {
            "command -p setsid -f true || { echo 'a lasting sandbox needs setsid, from util-linux'; false; }"
        } else {
            "true"
        };
        match runner.run_alone(proof, limits, ready(())).await? {
            Execution { exit_code: 0, .. } => Ok(runner),
            failed => Err(no_sandbox(failed.output)),
        }
    }

    pub(crate) fn check(&self, command: &str, options: &ExecuteOptions) -> Result<Limits> {
        self.setup.commands.limits(command, options)
    }

    /// When the time is up, it waits for `grace` before it kills the command.
    pub(crate) async fn run(
        &self,
        command: &str,
        limits: Limits,
        grace: impl Future<Output = ()>,
    ) -> Result<Execution> {
        self.setup.layout.refresh_caches().await;
        if self.setup.is_lasting {
            self.run_as_job(command, limits, grace).await
        } else {
            self.run_alone(command, limits, grace).await
        }
    }

    async fn run_alone(
        &self,
        command: &str,
        limits: Limits,
        grace: impl Future<Output = ()>,
    ) -> Result<Execution> {
        let setup = self.setup.clone();
        let table = self.table.clone();
        let guard = self.guard.clone();
        let mut bwrap = unblock(move || {
            setup.monitor.recount();
            setup.bwrap(&table, guard.as_ref(), None)
        })
        .await?;
        bwrap.args([*SHELL, "-c", "--", command]);
        let monitor = self.setup.monitor.clone();
        process::run_watched(bwrap.into(), limits, deadline(limits, grace), |bwrap| {
            watch(monitor, bwrap)
        })
        .await
    }

    async fn run_as_job(
        &self,
        command: &str,
        limits: Limits,
        grace: impl Future<Output = ()>,
    ) -> Result<Execution> {
        let mut notes = Vec::new();
        // The first may turn out to have ended, and a fresh one is then given the command.
        for _ in 0..2 {
            let lasting = self.lasting(&mut notes).await?;
            if let Some(job) = lasting.begin(command).await? {
                let mut ran =
                    job.finish(limits, deadline(limits, grace)).await.map_err(could_not_run)?;
                notes.extend(take_if_ended(&mut *self.lasting.lock().await));
                ran.notes.append(&mut notes);
                return Ok(ran);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the sandbox could not be started"))
    }

    /// Gives the lasting sandbox, and starts one if none is fit for use. If an earlier one has
    /// ended, `notes` is told why.
    async fn lasting(&self, notes: &mut Vec<String>) -> Result<Arc<LastingSandbox>> {
        let mut lasting = self.lasting.lock().await;
        notes.extend(take_if_ended(&mut lasting));
        if let Some(running) = lasting.clone() {
            let checked = running.clone();
            if unblock(move || Ok(checked.mount_points.are_there())).await? {
                return Ok(running);
            }
            running.stop().await;
            *lasting = None;
            notes.push(stopped("one of its mount points was removed on the host"));
        }
        let setup = self.setup.clone();
        let table = self.table.clone();
        let guard = self.guard.clone();
        let started = unblock(move || {
            let jobs = setup.layout.private_dir()?;
            let bwrap = setup.bwrap(&table, guard.as_ref(), Some(&jobs))?;
            LastingSandbox::start(bwrap, jobs, table.hold_mount_points(), setup.monitor.clone())
                .map_err(could_not_run)
        });
        Ok(lasting.insert(Arc::new(started.await?)).clone())
    }
}

async fn deadline(limits: Limits, grace: impl Future<Output = ()>) {
    tokio::time::sleep(limits.timeout).await;
    grace.await;
}

/// Forgets a lasting sandbox that has ended, and gives a note that says why it did.
fn take_if_ended(lasting: &mut Option<Arc<LastingSandbox>>) -> Option<String> {
    let why = lasting.as_ref()?.why_ended()?;
    *lasting = None;
    Some(stopped(&why))
}

fn stopped(why: &str) -> String {
    format!("The sandbox and all its jobs were stopped, since {why}. Its files are kept.")
}

/// Ends when the sandbox has passed a limit, and says which.
async fn watch(monitor: Arc<LimitMonitor>, bwrap: u32) -> String {
    while !monitor.is_idle() {
        tokio::time::sleep(LOOK_EVERY).await;
        let monitor = monitor.clone();
        if let Ok(Some(limit)) = unblock(move || Ok(monitor.look(bwrap))).await {
            return format!("The command was killed, since {limit}.");
        }
    }
    std::future::pending().await
}
