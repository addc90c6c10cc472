//! Starting a sandbox once, keeping it alive, and ending it.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::{background, log_failure, with_note};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    builder::HostedBuilder,
    note::Note,
    provider::{Instance, gone},
};
use crate::quote::quote;

/// An image may have to be fetched first.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(60);

/// Every sandbox of this process that has begun to start.
static STARTED: Mutex<Vec<Weak<Life>>> = Mutex::new(Vec::new());

/// [Closes](super::Hosted::close) every sandbox of this process. A program that exits without
/// dropping its backends calls this first, or they run on until their lifetimes end.
pub async fn close_all() {
    let all = std::mem::take(&mut *STARTED.lock());
    let all: Vec<_> = all
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|life| life.process == std::process::id())
        .collect();
    for closed in join_all(all.iter().map(|life| life.close())).await {
        closed.unwrap_or_else(|error| log_failure(&error));
    }
}

#[derive(Debug)]
pub(super) struct Life {
    pub(super) options: HostedBuilder,
    /// The sandbox, and a runtime on which to remove it, since it may be dropped outside any.
    running: OnceLock<(Arc<dyn Instance>, Handle)>,
    /// Held while starting or closing. It has the error of the last start, if that failed.
    changing: tokio::sync::Mutex<Option<(Instant, Error)>>,
    is_closed: AtomicBool,
    /// In a forked child, the sandbox is still the parent's.
    process: u32,
}

fn closed() -> Error {
    Error::new(ErrorKind::InvalidConfig, "the sandbox has been closed")
}

async fn in_time<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::new(ErrorKind::Unavailable, "the sandbox's provider did not answer in time");
    tokio::time::timeout(timeout, work).await.map_err(late)?
}

/// Makes a request up to three times, for as long as it surely has not been carried out.
async fn with_retries<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let pause_after = |error: &Error, attempts: u32| {
        let is_soon = error.retry_after().is_none_or(|it| it < REQUEST_TIMEOUT);
        let pause = Duration::from_millis(if attempts == 1 { 200 } else { 1000 });
        (error.is_retryable() && is_soon && attempts < 3).then_some(pause)
    };
    agentfs_kit::retrying(request, pause_after).await
}

async fn remove(instance: &dyn Instance) -> Result<()> {
    in_time(REQUEST_TIMEOUT, with_retries(|| instance.remove())).await
}

/// Removes a sandbox that is not wanted after all. If that fails, its lifetime ends it.
async fn discard(instance: &dyn Instance) {
    remove(instance).await.unwrap_or_else(|error| log_failure(&error));
}

impl Life {
    pub(super) fn new(options: HostedBuilder) -> Arc<Self> {
        Arc::new(Self {
            options,
            running: OnceLock::new(),
            changing: Default::default(),
            is_closed: AtomicBool::new(false),
            process: std::process::id(),
        })
    }

    pub(super) async fn instance(self: &Arc<Self>) -> Result<&dyn Instance> {
        if self.running.get().is_none() {
            // In a task of its own, since a start that is dropped half way loses track of a sandbox.
            let this = self.clone();
            let hold = background::hold();
            let start = tokio::spawn(async move {
                let started = this.start_once().await;
                drop(hold);
                started
            });
            start.await.map_err(|error| closed().with_source(error))??;
        }
        self.open_instance().map(|instance| &**instance).ok_or_else(closed)
    }

    /// The sandbox, if it has started and has not been closed.
    fn open_instance(&self) -> Option<&Arc<dyn Instance>> {
        let (instance, _) = self.running.get()?;
        if self.is_closed.load(SeqCst) { None } else { Some(instance) }
    }

    pub(super) async fn close(&self) -> Result<()> {
        let _changing = self.changing.lock().await;
        let was_open = !self.is_closed.swap(true, SeqCst);
        match self.running.get() {
            Some((instance, _)) if was_open && self.options.is_disposable() => {
                remove(&**instance).await
            }
            _ => Ok(()),
        }
    }

    async fn start_once(self: Arc<Self>) -> Result<()> {
        let asked = Instant::now();
        let mut failure = self.changing.lock().await;
        if self.running.get().is_some() || self.is_closed.load(SeqCst) {
            return Ok(());
        }
        // Those who waited behind a start that failed share its error, and do not each try again.
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        self.register();
        let started = in_time(START_TIMEOUT, self.start()).await;
        if let Err(error) = &started {
            *failure = Some((Instant::now(), error.clone()));
        }
        let (instance, made_for) = started?;
        let _ = self.running.set((instance.into(), Handle::current()));
        // Some providers hold a sandbox to the lifetime that it was made with, whatever is asked later.
        let lifetime = self.options.time_to_live();
        let period = (lifetime.min(made_for) / 4).min(MAX_KEEP_ALIVE_PERIOD);
        tokio::spawn(keep_alive_while_used(Arc::downgrade(&self), lifetime, period));
        Ok(())
    }

    /// Lists this sandbox for [`close_all`], just once even if its start is tried again.
    fn register(self: &Arc<Self>) {
        let mut all = STARTED.lock();
        all.retain(|life| life.strong_count() > 0 && life.as_ptr() != Arc::as_ptr(self));
        all.push(Arc::downgrade(self));
    }

    /// Gives the sandbox, and the lifetime that it was made with, as far as that is known.
    async fn start(&self) -> Result<(Box<dyn Instance>, Duration)> {
        let name = self.options.provider.name();
        let lifetime = self.options.time_to_live();
        match (&self.options.id, &self.options.note) {
            (Some(id), _) => {
                let missing = || {
                    let message = format!("there is no running {name} sandbox of that name");
                    Error::new(ErrorKind::InvalidConfig, message)
                };
                let instance = self.attach(id).await?.ok_or_else(missing)?;
                self.prepare(&*instance, false).await?;
                Ok((instance, lifetime))
            }
            (None, Some(note)) => self.resume(note).await,
            (None, None) => Ok((self.create().await?, lifetime)),
        }
    }

    async fn attach(&self, id: &str) -> Result<Option<Box<dyn Instance>>> {
        with_retries(|| self.options.provider.attach(id, self.options.time_to_live())).await
    }

    async fn create(&self) -> Result<Box<dyn Instance>> {
        let instance =
            with_retries(|| self.options.provider.create(self.options.time_to_live())).await?;
        if let Err(error) = self.prepare(&*instance, true).await {
            discard(&*instance).await;
            return Err(error);
        }
        Ok(instance)
    }

    /// The sandbox that is noted, or else a new one. Of two processes that each make one, the second
    /// to note it gives its own up.
    async fn resume(&self, note: &Note) -> Result<(Box<dyn Instance>, Duration)> {
        let lifetime = self.options.time_to_live();
        loop {
            let noted = note.read().await?;
            if let Some(noted) = &noted {
                match self.attach(&noted.id).await? {
                    Some(instance) => return Ok((instance, noted.lifetime)),
                    None if self.options.renews => {}
                    None => {
                        let advice = "To go on in a new, empty one, add renew=true to its URL";
                        return Err(with_note(gone(self.options.provider.name()), advice));
                    }
                }
            }
            let instance = self.create().await?;
            let version = noted.and_then(|it| it.version);
            let is_noted = note.write(instance.id(), lifetime, version).await;
            match is_noted {
                Ok(true) => return Ok((instance, lifetime)),
                // Another process came first. The next round attaches to its sandbox.
                Ok(false) => discard(&*instance).await,
                Err(error) => {
                    // A note of unknown outcome may have been made, and then names this sandbox.
                    if error.kind() != ErrorKind::OutcomeUnknown {
                        discard(&*instance).await;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Makes the directory where commands start. In a sandbox of our own, it also lets the user make
    /// the directories of mounts.
    async fn prepare(&self, instance: &dyn Instance, is_ours: bool) -> Result<()> {
        let dir = quote(self.options.working_dir());
        let script = |user: &str, top: &str| {
            format!("set -- {dir} {} '{top}'\n{}", quote(user), include_str!("prepare.sh"))
        };
        let answer = async |top: &str| {
            let script = script("", top);
            let ran = with_retries(|| instance.run(&script, REQUEST_TIMEOUT)).await?;
            let printed = String::from_utf8_lossy(&ran.stdout).into_owned();
            Ok::<_, Error>((printed.lines().last().unwrap_or_default().to_owned(), ran.stderr))
        };
        let top = if is_ours && self.options.root.is_none() { "/" } else { "" };
        // The script prints `ready`, or else the `UID:GID` for whom root must make the directory.
        let (user, complaint) = answer(top).await?;
        if user == "ready" {
            return Ok(());
        }
        if !user.split(':').all(|id| id.parse::<u32>().is_ok()) {
            let message = "the sandbox cannot run a short script. Its image may lack a shell's usual \
                           utilities, or its limit on processes or memory may be too low";
            return Err(Error::new(ErrorKind::InvalidConfig, message)
                .with_source(String::from_utf8_lossy(&complaint).into_owned()));
        }
        instance.run_as_root(&script(&user, top), REQUEST_TIMEOUT).await?;
        match answer("").await? {
            (word, _) if word == "ready" => Ok(()),
            (_, complaint) => {
                let message = format!(
                    "the sandbox's user may not make {dir}. Give it a root that the user may make, \
                     such as root=/tmp/agent"
                );
                Err(Error::new(ErrorKind::InvalidConfig, message)
                    .with_source(String::from_utf8_lossy(&complaint).into_owned()))
            }
        }
    }
}

/// Keeps a sandbox alive for as long as it is in use here. It goes on after a failure, since a
/// brief outage would otherwise cost the sandbox.
async fn keep_alive_while_used(life: Weak<Life>, lifetime: Duration, period: Duration) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(period).await;
        let Some(instance) = life.upgrade().and_then(|life| life.open_instance().cloned()) else {
            return;
        };
        let kept = in_time(REQUEST_TIMEOUT, instance.keep_alive(lifetime)).await;
        if !was_failing && let Err(error) = &kept {
            log_failure(error);
        }
        was_failing = kept.is_err();
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let is_ours = self.options.is_disposable() && !*self.is_closed.get_mut();
        let running = self.running.take();
        if is_ours && let Some((instance, runtime)) = running {
            let _inside = runtime.enter();
            background::spawn(async move { discard(&*instance).await });
        }
    }
}
