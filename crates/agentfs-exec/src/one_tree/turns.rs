//! Taking turns in a copy on another machine.
//!
//! Two processes can share one sandbox, by a thread or by its name. Each makes the copy anew from its
//! own tree, which must not happen while a command of the other is at work in it. So a process first
//! takes a *turn*: a lease that is recorded on that machine, and runs out unless it is renewed.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{background, log_failure};
use agentfs_remote::internal::RemoteCopy;
use tokio::{
    sync::{Mutex, OnceCell, oneshot},
    time::{Instant, sleep, timeout},
};

/// How long a turn outlasts a process that has been killed.
const TURN_SECONDS: u64 = 15;
const RENEW_EVERY: Duration = Duration::from_secs(4);
const ASK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// This process's turns in the copy of some directories.
#[derive(Debug)]
pub(super) struct Turns {
    copy: RemoteCopy,
    dirs: Vec<VirtualPath>,
    /// What the other machine knows `dirs` by.
    keys: OnceCell<Vec<String>>,
    /// A random name, by which the other machine knows our turns from those of other processes.
    holder: String,
    /// Commands that overlap share one turn. It is locked while a turn is taken, renewed or given up.
    current: Mutex<Weak<Turn>>,
    has_had_one: AtomicBool,
}

/// A turn lasts until this is dropped.
#[derive(Debug)]
pub(super) struct Turn {
    _ends_when_dropped: oneshot::Sender<()>,
}

impl Turns {
    pub(super) fn new(copy: RemoteCopy, dirs: Vec<VirtualPath>) -> Arc<Self> {
        let holder = format!("{:032x}", fastrand::u128(..));
        let (keys, current, has_had_one) = Default::default();
        Arc::new(Self { copy, dirs, keys, holder, current, has_had_one })
    }

    async fn lease(&self, seconds: u64) -> Result<bool> {
        let keys = self.keys.get_or_try_init(|| self.copy.keys_of(&self.dirs)).await?;
        self.copy.take_turn(keys, &self.holder, seconds).await
    }

    /// Whether this process has ever had a turn. Until then there is no copy, and perhaps no
    /// sandbox.
    pub(super) fn has_had_one(&self) -> bool {
        self.has_had_one.load(Relaxed)
    }

    pub(super) async fn wait(self: &Arc<Self>) -> Result<Arc<Turn>> {
        let started = Instant::now();
        loop {
            if let Some(turn) = self.take().await? {
                return Ok(turn);
            }
            if started.elapsed() > LONGEST_WAIT {
                let message = "nothing was run, since another agentfs is running a command on the \
                               same mounts in this sandbox. Try again when that has ended";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Gives `None` if it is another process's turn.
    pub(super) async fn take(self: &Arc<Self>) -> Result<Option<Arc<Turn>>> {
        let mut current = self.current.lock().await;
        if let Some(turn) = current.upgrade() {
            return Ok(Some(turn));
        }
        if !self.lease(TURN_SECONDS).await? {
            return Ok(None);
        }
        let (sender, ended) = oneshot::channel();
        let turn = Arc::new(Turn { _ends_when_dropped: sender });
        *current = Arc::downgrade(&turn);
        self.has_had_one.store(true, Relaxed);
        background::spawn(self.clone().hold_until(ended));
        Ok(Some(turn))
    }

    /// Renews the lease until the turn has `ended`, and then gives it up.
    async fn hold_until(self: Arc<Self>, mut ended: oneshot::Receiver<()>) {
        loop {
            let has_ended = timeout(RENEW_EVERY, &mut ended).await.is_ok();
            let current = self.current.lock().await;
            // A lease of 0 seconds gives the turn up. It is renewed instead while any turn is live,
            // since this process's next one may have begun already.
            let seconds = if current.strong_count() > 0 { TURN_SECONDS } else { 0 };
            match self.lease(seconds).await {
                Ok(false) if seconds > 0 => {
                    tracing::warn!("another agentfs has taken this sandbox's mounts in mid-command")
                }
                Ok(_) => {}
                Err(error) => log_failure(&error),
            }
            if has_ended {
                return;
            }
        }
    }
}
