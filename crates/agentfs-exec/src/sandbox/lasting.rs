//! A sandbox that stays between commands (rule X8).
//!
//! A shell inside takes orders from a pipe. Each command is a job: a directory that the sandbox can
//! only read, with a script, and named pipes for its output and its status. So nothing of ours need
//! be installed in there.

use std::{
    fs,
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use agentfs_core::{Execution, Result};
use agentfs_kit::unblock;
use agentfs_remote::internal::{Limits, quote};
use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal, kill_process},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::unix::pipe::Receiver,
    sync::watch,
};

use super::{
    arguments::JOBS,
    bubblewrap::first_process,
    monitor::{LOOK_EVERY, LimitMonitor},
    mount_table::MountPointsHeld,
};
use crate::process::{Capture, KILLED, SHELL, could_not_run};

const SUPERVISOR: &str = include_str!("sh/supervise.sh");
/// A sandbox that has not begun a job by then is taken to be stuck.
const START_TIME: Duration = Duration::from_secs(20);
/// How long killed processes are given to close their files, which may mean saving them.
const END_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct LastingSandbox {
    orders: ChildStdin,
    jobs: PathBuf,
    pub(super) mount_points: MountPointsHeld,
    next_job: AtomicU64,
    /// Why it has ended, or is about to.
    ended: watch::Receiver<Option<String>>,
    stop: mpsc::Sender<()>,
    /// It closes when every process has gone.
    gone: std::sync::Mutex<mpsc::Receiver<()>>,
}

/// A job that has begun. Dropping it before its end kills its process group.
pub(super) struct Job {
    lasting: Arc<LastingSandbox>,
    group: Option<u32>,
    output: Option<Receiver>,
    status: Lines<BufReader<Receiver>>,
}

impl LastingSandbox {
    /// `bwrap` shows `jobs`, and lacks only its last arguments. It blocks.
    pub(super) fn start(
        mut bwrap: Command,
        jobs: PathBuf,
        mount_points: MountPointsHeld,
        monitor: Arc<LimitMonitor>,
    ) -> io::Result<Self> {
        fs::write(jobs.join("0"), SUPERVISOR)?;
        bwrap.args(["/bin/sh", &format!("{JOBS}/0")]);
        std::os::unix::process::CommandExt::process_group(&mut bwrap, 0);
        bwrap.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());

        let (tell_started, started) = mpsc::channel();
        let (stop, stopped) = mpsc::channel();
        let (tell_ended, ended) = watch::channel(None);
        let (until_gone, gone) = mpsc::channel();
        // Bubblewrap dies with the thread that started it, so that must be one that stays.
        std::thread::Builder::new().name("agentfs-sandbox".into()).spawn(move || {
            let _until_gone = until_gone;
            match bwrap.spawn() {
                Ok(mut child) => {
                    let _ = tell_started
                        .send(child.stdin.take().ok_or(io::ErrorKind::BrokenPipe.into()));
                    // The reason is there first, for the job that the kill cuts short.
                    tell_ended.send_replace(Some(wait_for_reason(&mut child, &monitor, &stopped)));
                    kill_all(child);
                    monitor.recount();
                }
                Err(error) => drop(tell_started.send(Err(error))),
            }
        })?;
        let orders = started.recv().map_err(io::Error::other)??;
        Ok(Self {
            orders,
            jobs,
            mount_points,
            next_job: AtomicU64::new(1),
            ended,
            stop,
            gone: gone.into(),
        })
    }

    pub(super) fn why_ended(&self) -> Option<String> {
        self.ended.borrow().clone()
    }

    pub(super) async fn stop(&self) {
        let _ = self.stop.send(());
        self.end().await;
    }

    /// Waits until the sandbox has ended or is about to, and gives the reason.
    async fn end(&self) -> String {
        let mut ended = self.ended.clone();
        let why = ended.wait_for(Option::is_some).await.map(|why| why.clone());
        why.ok().flatten().unwrap_or_default()
    }

    /// Sends an order to the shell inside. A line is short, and at most a few are unread, so this
    /// never waits.
    fn order(&self, verb: &str, number: u64) {
        // If the shell has gone, the end of the sandbox tells of it.
        let _ = (&self.orders).write_all(format!("{verb} {number}\n").as_bytes());
    }

    /// Gives `None` if the sandbox has ended without beginning the command.
    pub(super) async fn begin(self: Arc<Self>, command: &str) -> Result<Option<Job>> {
        let number = self.next_job.fetch_add(1, Ordering::Relaxed);
        let script = format!("job={JOBS}/{number} shell={} command={}\n", *SHELL, quote(command))
            + include_str!("sh/job.sh");
        // A job that had been ordered and then forgotten would run on, with no timeout.
        let begun = tokio::spawn(async move {
            let dir = self.jobs.join(number.to_string());
            let made = dir.clone();
            let (output, status) =
                unblock(move || make_job(&made, &script).map_err(could_not_run)).await?;
            let pipe = |pipe| Receiver::from_owned_fd(pipe).map_err(could_not_run);
            let output = Some(pipe(output)?);
            let mut status = BufReader::new(pipe(status)?).lines();
            self.order("start", number);
            let group = tokio::select! {
                biased;
                group = next_number(&mut status) => group,
                _ = self.end() => None,
                () = tokio::time::sleep(START_TIME) => None,
            };
            // The job has both pipes open by now, and has read its script or has it open.
            unblock(move || Ok(fs::remove_dir_all(dir).is_ok())).await?;
            if group.is_none() {
                self.stop().await;
                return Ok(None);
            }
            Ok(Some(Job { lasting: self, group, output, status }))
        });
        begun.await.map_err(|error| could_not_run(io::Error::other(error)))?
    }
}

impl Drop for LastingSandbox {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        // Its scratch and its mount are about to go.
        let _ = self.gone.get_mut().map(|gone| gone.recv_timeout(END_TIME));
        let _ = fs::remove_dir_all(&self.jobs);
    }
}

/// Watches over the sandbox until it ends, passes a limit or is told to stop. Says which.
fn wait_for_reason(
    bwrap: &mut Child,
    monitor: &LimitMonitor,
    stopped: &mpsc::Receiver<()>,
) -> String {
    while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
        if !matches!(bwrap.try_wait(), Ok(None)) {
            return "its first process was killed, or could start no more".to_owned();
        }
        if let Some(limit) = monitor.look(bwrap.id()) {
            return limit;
        }
    }
    "it no longer answered".to_owned()
}

/// Kills the first process inside where it can, since bubblewrap then ends only once every process
/// has. Otherwise it kills bubblewrap itself.
fn kill_all(mut bwrap: Child) {
    // Its id may be another's by now.
    if matches!(bwrap.try_wait(), Ok(Some(_))) {
        return;
    }
    let first = first_process(bwrap.id()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
    if first.is_none_or(|first| kill_process(first, Signal::KILL).is_err()) {
        let _ = bwrap.kill();
    }
    let _ = bwrap.wait();
}

/// Gives the ends from which to read its output and its status.
fn make_job(dir: &Path, script: &str) -> io::Result<(OwnedFd, OwnedFd)> {
    fs::create_dir(dir)?;
    fs::write(dir.join("sh"), script)?;
    let pipe = |name| {
        make_pipe(&dir.join(name))?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        io::Result::Ok(rustix::fs::open(dir.join(name), flags, Mode::empty())?)
    };
    Ok((pipe("output")?, pipe("status")?))
}

#[cfg(target_os = "linux")]
fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(not(target_os = "linux"))]
fn make_pipe(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

async fn next_number(status: &mut Lines<BufReader<Receiver>>) -> Option<u32> {
    status.next_line().await.ok()??.parse().ok()
}

impl Job {
    /// If the whole sandbox ends under it, that is left for the caller to tell.
    pub(super) async fn finish(
        mut self,
        limits: Limits,
        deadline: impl Future<Output = ()>,
    ) -> io::Result<Execution> {
        let mut capture =
            Capture::new(self.output.take().ok_or(io::ErrorKind::BrokenPipe)?, limits);
        let exit_code = match capture.until(next_number(&mut self.status), deadline).await? {
            Some(Some(code)) => {
                self.group = None;
                Some(code.cast_signed())
            }
            // The shell that would have told was killed too, perhaps with all the rest.
            Some(None) => {
                let _ = tokio::time::timeout(LOOK_EVERY * 3, self.lasting.end()).await;
                Some(KILLED)
            }
            None => {
                self.kill();
                capture.until(next_number(&mut self.status), tokio::time::sleep(END_TIME)).await?;
                None
            }
        };
        Ok(capture.finish(exit_code))
    }

    fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            self.lasting.order("end", group.into());
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}
