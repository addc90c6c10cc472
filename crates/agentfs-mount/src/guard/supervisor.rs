//! The thread that serves one sandbox's calls.

use std::{
    cell::RefCell,
    io,
    os::fd::OwnedFd,
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::OFlags,
};

use super::{
    Answer, Errno, Guard, State,
    call::Call,
    caller::{Caller, KnownUmasks},
    filter,
    held::in_memory,
    hidden::View,
    listener::{self, Listener, Notice, Reply},
    open::opened,
    walker::Walker,
};
use crate::lock;

/// How often open files are looked at. A history takes twice as long a silence for the end of a change.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A file that is held whole is saved when it has been closed, which no call tells of.
const LOOK_AT_HELD_EVERY: Duration = Duration::from_millis(5);

struct Supervisor {
    state: Arc<Mutex<State>>,
    listener: Arc<Listener>,
    /// It is readable when something has been made in a guarded directory.
    events: Arc<OwnedFd>,
    /// There is none while the sandbox is being made.
    view: Option<Arc<View>>,
    last_look: Instant,
    umasks: RefCell<Option<KnownUmasks>>,
}

pub(super) fn start(state: Arc<Mutex<State>>, sandbox: &mut Command) -> io::Result<()> {
    let (hears_walks, events) = {
        let state = lock(&state);
        (state.areas.iter().any(|area| area.hears_reads), state.hidden.events())
    };
    let socket = listener::install(sandbox, filter::program(hears_walks))?;
    let serve = move || {
        let Some(listener) = Listener::receive(&socket).map(Arc::new) else { return };
        Supervisor {
            state,
            listener,
            events,
            view: None,
            last_look: Instant::now(),
            umasks: RefCell::default(),
        }
        .run();
    };
    std::thread::Builder::new().name("agentfs-guard".into()).spawn(serve).map(drop)
}

impl Supervisor {
    /// When it returns the listener closes, and each call that a program still makes fails.
    fn run(mut self) {
        let mut patience = None;
        loop {
            let mut ready = [
                PollFd::new(&*self.listener, PollFlags::IN),
                PollFd::new(&*self.events, PollFlags::IN),
            ];
            let timeout = patience.and_then(|it: Duration| Timespec::try_from(it).ok());
            if rustix::io::retry_on_intr(|| poll(&mut ready, timeout.as_ref())).is_err() {
                return;
            }
            let [calls, events] = ready.map(|it| it.revents());
            // A signal interrupts a call until it has been taken, so that comes first.
            let notice = calls.contains(PollFlags::IN).then(|| self.listener.next()).flatten();
            let shared = self.state.clone();
            let state = &mut *lock(&shared);
            if !events.is_empty() {
                state.hidden.take_events(&state.tree, &state.areas);
            }
            state.held.save_closed(&state.tree);
            if let Some(notice) = notice {
                let reply = self.serve(state, &notice);
                self.listener.answer(notice.id, reply);
                state.open_dirs.clear();
            } else if calls.contains(PollFlags::HUP) {
                return;
            }
            if self.last_look.elapsed() >= LOOK_EVERY {
                state.look_at_open_files(false);
                self.last_look = Instant::now();
            }
            let if_writing = LOOK_EVERY.saturating_sub(self.last_look.elapsed());
            patience = (!state.held.is_empty()).then_some(LOOK_AT_HELD_EVERY);
            patience = patience.or((!state.writers.is_empty()).then_some(if_writing));
        }
    }

    fn serve(&mut self, state: &mut State, notice: &Notice) -> Answer<Reply> {
        let call = Call::decode(notice.number, notice.arguments).ok_or(Errno(libc::ENOSYS))?;
        let caller = Caller {
            listener: &self.listener,
            id: notice.id,
            thread: notice.thread,
            view: self.view.as_deref(),
            umasks: &self.umasks,
        };
        match (&self.view, call) {
            (Some(view), call) => view.check().and_then(|()| state.serve(&caller, call)),
            (None, Call::Open { path, .. }) => {
                let path =
                    path.address.and_then(|it| caller.read_path(it).ok()).unwrap_or_default();
                if path.strip_prefix(Guard::MASKS_AT.as_bytes()) == Some(b"/begin") {
                    self.view = Some(state.hidden.add_view(&caller)?);
                    return Ok(opened(in_memory(&[], 0o444)?, OFlags::empty()));
                }
                Ok(Reply::Continue)
            }
            (None, _) => Ok(Reply::Continue),
        }
    }
}

impl State {
    pub(super) fn walker<'a>(&'a self, caller: &'a Caller<'a>) -> Walker<'a> {
        let Self { areas, hidden, tree, open_dirs, .. } = self;
        Walker { caller, areas, hidden, tree, open_dirs }
    }

    fn serve(&mut self, caller: &Caller<'_>, call: Call) -> Answer<Reply> {
        match call {
            Call::Open { path, flags, mode } => self.open(caller, path, flags, mode),
            Call::Truncate { path, size } => self.truncate(caller, path, size),
            Call::MakeDir { path, mode } => self.make_dir(caller, path, mode),
            Call::MakeNode { path, mode } => self.make_node(caller, path, mode),
            Call::MakeLink { path, target } => self.make_link(caller, path, target),
            Call::HardLink { path, original } => self.hard_link(caller, path, original),
            Call::Bind { socket, address, length } => self.bind(caller, socket, address, length),
            Call::Remove { path, is_dir } => self.remove(caller, path, is_dir),
            Call::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Call::SetMode { path, mode } => self.set_mode(caller, path, mode),
            Call::SetOwner { path, user, group } => self.set_owner(caller, path, user, group),
            Call::SetTimes { path, times, precision } => {
                self.set_times(caller, path, times, precision)
            }
            Call::Access { path, wanted } => self.access(caller, path, wanted),
            Call::List { dir, buffer, size } => self.list(caller, dir, buffer, size),
            Call::SetUmask => {
                caller.umasks.take();
                Ok(Reply::Continue)
            }
            Call::SetRoot => {
                caller.view.inspect(|view| view.expect_other_roots());
                Ok(Reply::Continue)
            }
            Call::Execute => Ok(Reply::Continue),
            Call::Refused(errno) => Err(errno),
        }
    }
}
