//! Making one client's calls take effect in the order that it sent them (rule M7).

use std::{
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use agentfs_core::{Backend, Mount, VirtualPath};
use agentfs_kit::{Overlap, PathQueue, Ticket, Waiting};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{Tools, tool_name::Tool};

/// For how long after it was sent a command holds up the file tools. A model that sends `mkdir` or
/// `git checkout` and then a read means them in that order, but a build must not keep it waiting.
const HEAD_START: Duration = Duration::from_millis(500);

/// The unfinished calls of one client. It is cheap to clone.
///
/// A model may send a write and then an edit of the same file without waiting in between. Let each
/// call [`enter`](Self::enter) as it arrives, and then run it in a task of its own. It waits only
/// for earlier calls whose paths overlap its own, and not for those if both only read.
///
/// A command waits for every earlier call that it could see, commands included. A file tool waits
/// for an earlier command only until half a second after that was sent.
///
/// ```
/// # use agentfs_tools::{CallOrder, Tools};
/// # use serde_json::json;
/// # #[tokio::main] async fn main() {
/// let (tools, order) = (Tools::new(agentfs_state::State::new()), CallOrder::new());
/// let calls = [
///     ("write_file", json!({"file_path": "/a", "content": "one"})),
///     ("read_file", json!({"file_path": "/a"})),
/// ];
/// let [_, read] = calls.map(|(name, arguments)| {
///     let (turn, tools) = (order.enter(&tools, name, &arguments), tools.clone());
///     tokio::spawn(turn.run(async move { tools.call(name, arguments).await }))
/// });
/// assert_eq!(read.await.unwrap().to_text(), "1  one");
/// # }
/// ```
#[derive(Debug, Clone, Default)]
pub struct CallOrder {
    calls: PathQueue<Reach>,
    head_starts: PathQueue<HeadStart>,
    /// That of the latest command.
    head_start_ends: Arc<Mutex<Option<Instant>>>,
}

/// What a call may touch.
#[derive(Debug, Clone)]
enum Reach {
    /// A call with no paths will fail before it touches anything.
    Paths { paths: Vec<VirtualPath>, changes: bool, commands_see_them: bool },
    /// It may read or change whatever commands can see.
    Command,
}

/// A call's part in the head start that commands have over the file tools.
#[derive(Debug)]
enum HeadStart {
    Has,
    Gives,
}

/// One call's place in a [`CallOrder`]. Dropping it lets later calls go ahead.
#[derive(Debug)]
#[must_use]
pub struct Turn {
    ticket: Ticket<Reach>,
    /// With the time at which the head start of every earlier command is over.
    head_start: Option<(Ticket<HeadStart>, Instant)>,
    changes_files: bool,
}

impl CallOrder {
    /// No calls yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a call its place, after all that have entered before. It does not wait.
    pub fn enter(&self, tools: &Tools, name: &str, arguments: &Value) -> Turn {
        self.enter_as(Reach::of(tools, name, arguments))
    }

    fn enter_as(&self, reach: Reach) -> Turn {
        let changes_files = matches!(reach, Reach::Paths { changes: true, .. });
        let mut latest = self.head_start_ends.lock().unwrap_or_else(PoisonError::into_inner);
        let head_start = match reach {
            Reach::Command => {
                *latest = Some(Instant::now() + HEAD_START);
                Some(HeadStart::Has)
            }
            Reach::Paths { commands_see_them, .. } => commands_see_them.then_some(HeadStart::Gives),
        };
        let head_start = head_start.map(|part| self.head_starts.enter(part)).zip(*latest);
        Turn { ticket: self.calls.enter(reach), head_start, changes_files }
    }
}

impl Turn {
    /// Waits for the earlier calls that overlap this one, and then runs `call`.
    pub async fn run<T>(self, call: impl Future<Output = T>) -> T {
        self.wait().await;
        call.await
    }

    async fn wait(&self) {
        if let Some((ticket, ends)) = &self.head_start {
            // A command that is still running by then is left to run.
            let _ = timeout_at(*ends, ticket.wait()).await;
        }
        self.ticket.wait().await;
    }

    /// As [`run`](Self::run), but gives `None` if the call was stopped because `cancelled` ended.
    ///
    /// A change that has begun is seen to its end, or it could land on top of a later one. To tell
    /// which have, `call` must pass its argument to [`Tools::with_waiting`].
    pub async fn run_until<F: Future>(
        self,
        cancelled: impl Future<Output = ()>,
        call: impl FnOnce(Waiting) -> F,
    ) -> Option<F::Output> {
        let mut cancelled = pin!(cancelled);
        let waiting = Waiting::default();
        tokio::select! {
            biased;
            () = &mut cancelled => return None,
            () = self.wait() => {}
        }
        let mut call = Box::pin(call(waiting.clone()));
        tokio::select! {
            biased;
            () = cancelled => {}
            answer = &mut call => return Some(answer),
        }
        if self.changes_files { waiting.wind_down(call.as_mut()).await } else { None }
    }
}

impl Reach {
    fn of(tools: &Tools, name: &str, arguments: &Value) -> Self {
        let tool = tools.offered_tool(name);
        if tool == Some(Tool::Execute) {
            return Self::Command;
        }
        let paths = tool.map(|tool| tool.paths_in(tools, arguments)).unwrap_or_default();
        Self::Paths {
            changes: tool.is_some_and(|tool| !tool.is_read_only()),
            commands_see_them: paths.iter().any(|path| commands_see(&*tools.backend, path)),
            paths,
        }
    }
}

impl Overlap for Reach {
    fn overlaps(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Command, Self::Command) => true,
            (Self::Command, Self::Paths { .. }) => false,
            (Self::Paths { commands_see_them, .. }, Self::Command) => *commands_see_them,
            (
                Self::Paths { paths: ours, changes: we_change, .. },
                Self::Paths { paths: theirs, changes: they_change, .. },
            ) => (*we_change || *they_change) && ours.overlaps(theirs),
        }
    }
}

impl Overlap for HeadStart {
    fn overlaps(&self, later: &Self) -> bool {
        matches!((self, later), (Self::Has, Self::Gives))
    }
}

/// Whether commands can reach `path`, or anything beneath it.
fn commands_see(backend: &dyn Backend, path: &VirtualPath) -> bool {
    let Some(executor) = backend.executor() else { return false };
    let capabilities = backend.capabilities();
    let beneath = capabilities.mounts().iter().filter(|mount| mount.path.starts_with(path));
    beneath.chain(capabilities.mount_of(path)).any(|mount: &Mount| executor.locate(mount).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn m7_a_read_follows_a_quick_command_and_overtakes_a_long_one() {
        let order = CallOrder::new();
        let paths = vec![VirtualPath::root()];
        let read = Reach::Paths { paths, changes: false, commands_see_them: true };
        for (lasts, is_waited_for) in
            [(HEAD_START / 2, HEAD_START / 2), (HEAD_START * 9, HEAD_START)]
        {
            let sent = Instant::now();
            let command = order.enter_as(Reach::Command).run(tokio::time::sleep(lasts));
            let read = order.enter_as(read.clone()).run(async { sent.elapsed() });
            assert_eq!(tokio::join!(command, read).1, is_waited_for);
        }
    }
}
