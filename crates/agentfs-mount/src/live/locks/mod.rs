//! Programs' locks, which hold against programs outside the mount too (rule F7).
//!
//! Linux can wait for a real file's lock only by blocking a thread, which nothing could then
//! interrupt. So one thread tries each waiting request again every few milliseconds. It also makes
//! every grant, since dropping the kernel's cache may wait for requests that the mount's own threads
//! must be free to answer.

mod file;
mod real;
mod table;

use std::{
    collections::HashMap,
    fs::File,
    io,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::{Duration, Instant},
};

use fuser::{Errno, ReplyEmpty, RequestId};

use super::{freshness::Freshness, inodes::Ino};
use crate::lock;
use file::{FileLocks, Verdict};
pub(crate) use table::{END, Lock};

const TRY_EVERY: Duration = Duration::from_millis(5);
/// The kernel tells of a last close, which ends a `flock`, some time after the program has gone on.
const RELEASE_TIME: Duration = Duration::from_millis(25);

/// Locks of one style never meet those of the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Style {
    /// Taken by `fcntl`, on a range of bytes.
    Record,
    Flock,
}

/// The file that a lock is on.
pub(crate) struct Subject {
    pub(crate) ino: Ino,
    pub(crate) real: Option<Arc<File>>,
    /// The files that the lock guards, which are this one and any others of its database.
    pub(crate) guards: Vec<Ino>,
}

pub(crate) struct Request {
    pub(crate) id: RequestId,
    pub(crate) style: Style,
    pub(crate) subject: Subject,
    pub(crate) lock: Lock,
    pub(crate) waits: bool,
    pub(crate) reply: ReplyEmpty,
}

enum Message {
    Ask(Request),
    Interrupt(RequestId),
    Freed,
}

#[derive(Default)]
struct Held(Mutex<HashMap<(Ino, Style), FileLocks>>);

/// Dropping it ends its thread.
pub(crate) struct Locks {
    held: Arc<Held>,
    granter: Sender<Message>,
}

impl Held {
    fn with<T>(&self, ino: Ino, style: Style, work: impl FnOnce(&mut FileLocks) -> T) -> T {
        let mut all = lock(&self.0);
        let file = all.entry((ino, style)).or_insert_with(|| FileLocks::new(style));
        let outcome = work(file);
        if file.is_unused() {
            all.remove(&(ino, style));
        }
        outcome
    }
}

impl Locks {
    pub(crate) fn start(freshness: Arc<Freshness>) -> io::Result<Self> {
        let (granter, messages) = mpsc::channel();
        let held = Arc::<Held>::default();
        let shared = held.clone();
        let thread = std::thread::Builder::new().name("agentfs-locks".into());
        thread.spawn(move || grant_all(&shared, &freshness, &messages))?;
        Ok(Self { held, granter })
    }

    /// A request that cannot be sent is dropped, and that answers it with an error.
    fn send(&self, message: Message) {
        let _ = self.granter.send(message);
    }

    pub(crate) fn ask(&self, request: Request) {
        self.send(Message::Ask(request));
    }

    pub(crate) fn interrupt(&self, id: RequestId) {
        self.send(Message::Interrupt(id));
    }

    pub(crate) fn in_the_way_of(
        &self,
        subject: &Subject,
        wanted: &Lock,
    ) -> io::Result<Option<Lock>> {
        let real = subject.real.as_ref();
        self.held.with(subject.ino, Style::Record, |file| file.in_the_way_of(wanted, real))
    }

    /// Keeps a file's record locks to programs in the mount, for as long as `handle` is open. Says
    /// `false` if a program outside has one.
    pub(crate) fn claim(&self, ino: Ino, handle: u64, real: &Arc<File>) -> io::Result<bool> {
        self.held.with(ino, Style::Record, |file| file.claim(handle, real))
    }

    pub(crate) fn unlock(&self, ino: Ino, style: Style, span: Lock) {
        self.free(ino, style, |file| file.unlock(span));
    }

    pub(crate) fn release(&self, ino: Ino, handle: u64) {
        for style in [Style::Record, Style::Flock] {
            self.free(ino, style, |file| file.release(handle));
        }
    }

    fn free(&self, ino: Ino, style: Style, work: impl FnOnce(&mut FileLocks)) {
        // Every close comes here, and few files have locks.
        if lock(&self.held.0).contains_key(&(ino, style)) {
            self.held.with(ino, style, work);
            self.send(Message::Freed);
        }
    }
}

fn grant_all(held: &Held, freshness: &Freshness, messages: &Receiver<Message>) {
    let mut waiting = Vec::<(Request, Instant)>::new();
    loop {
        let patience = if waiting.is_empty() { Duration::MAX } else { TRY_EVERY };
        match messages.recv_timeout(patience) {
            Ok(Message::Ask(request)) => waiting.push((request, Instant::now())),
            Ok(Message::Interrupt(id)) => {
                for (request, _) in waiting.extract_if(.., |(request, _)| request.id == id) {
                    request.reply.error(Errno::EINTR);
                }
            }
            Ok(Message::Freed) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let unanswered = |(request, since): (Request, Instant)| {
            Some((request.answer(held, freshness, since)?, since))
        };
        waiting = waiting.into_iter().filter_map(unanswered).collect();
    }
}

impl Request {
    /// Gives the request back if it must wait.
    fn answer(self, held: &Held, freshness: &Freshness, since: Instant) -> Option<Self> {
        let Subject { ino, real, guards } = &self.subject;
        let may_be_closed = self.style == Style::Flock && since.elapsed() < RELEASE_TIME;
        match held.with(*ino, self.style, |file| file.try_lock(self.lock, real.as_ref())) {
            Ok(Verdict::Granted) => self.reply.ok(),
            Ok(Verdict::GrantedAfterOthers) => {
                guards.iter().for_each(|ino| freshness.forget_content(*ino));
                self.reply.ok();
            }
            Ok(Verdict::HeldInside) if may_be_closed => return Some(self),
            Ok(_) if self.waits => return Some(self),
            Ok(_) => self.reply.error(Errno::EAGAIN),
            Err(error) => self.reply.error(error.into()),
        }
        None
    }
}
