use std::{
    fmt,
    future::poll_fn,
    iter,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Poll,
};

use crate::{Error, Result, VirtualPath};

/// Decides which paths a call may touch. See [`Filter`].
pub trait PathFilter: fmt::Debug + Send + Sync {
    /// Whether the file at `path` may be touched.
    fn admits(&self, path: &VirtualPath) -> bool;

    /// Whether anything beneath `dir` may be. `false` hides the directory and all that it holds.
    fn enters(&self, dir: &VirtualPath) -> bool;

    /// Whether `dir` is entered, and everything beneath it is admitted. A backend then treats the
    /// directory as it would with no filter, so a rule about some other place costs nothing.
    ///
    /// `false`, the default, is always safe.
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        let _ = dir;
        false
    }

    /// Whether what is in `dir` under a name that is no valid path may go along, when `dir` is moved,
    /// copied or deleted. By default it may only if everything there is admitted.
    fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        self.admits_all_under(dir)
    }
}

/// The paths that one call may touch. The default admits all.
///
/// Every backend honours it. Listings and searches leave out other paths before they apply any
/// cap. A call on one such path is denied, and a recursive delete that would reach one does
/// nothing. A backend with links tests a link's target as well as its name, which only the backend
/// can do without a gap between the test and the open.
#[derive(Debug, Clone, Default)]
pub struct Filter(Vec<Arc<dyn PathFilter>>);

impl Filter {
    /// Narrows the filter to the paths that `other` also admits.
    #[must_use]
    pub fn and(mut self, other: impl PathFilter + 'static) -> Self {
        self.0.push(Arc::new(other));
        self
    }

    pub(crate) fn and_all(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// Whether every path is admitted, so that a backend need not ask.
    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the file at `path` may be touched.
    pub fn admits(&self, path: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits(path))
    }

    /// Whether anything beneath `dir` may be touched.
    pub fn enters(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.enters(dir))
    }

    /// Whether everything beneath `dir` may be touched. It may err towards `false`.
    pub fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits_all_under(dir))
    }

    /// See [`PathFilter::admits_unnameable_in`].
    pub fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits_unnameable_in(dir))
    }

    /// Fails unless the file at `path` may be touched.
    pub fn check(&self, path: &VirtualPath) -> Result<()> {
        if self.admits(path) { Ok(()) } else { Err(Error::filtered(path)) }
    }
}

/// Tells the wrappers above a call when it is only waiting, for a person or for its turn.
///
/// A change that is dropped then has surely not been made. At any other moment it may already be on
/// its way to the storage. Clones share the state.
#[derive(Debug, Clone, Default)]
pub struct Waiting(Arc<Waits>);

#[derive(Debug, Default)]
struct Waits {
    /// How many waits are going on now, those of nested states included.
    count: AtomicUsize,
    outer: Option<Waiting>,
}

impl Waiting {
    /// A state for one call, where `self` may be shared by many. Its waits count for `self` too.
    #[must_use]
    pub fn nested(&self) -> Self {
        Self(Arc::new(Waits { count: AtomicUsize::new(0), outer: Some(self.clone()) }))
    }

    /// Awaits `wait`, which the call must do before it changes anything.
    pub async fn during<T>(&self, wait: impl Future<Output = T>) -> T {
        /// Ends one wait when it is dropped, even if the future is dropped half way.
        struct WaitGuard<'a>(&'a AtomicUsize);

        impl Drop for WaitGuard<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        let mut guards = Vec::new();
        for waiting in iter::successors(Some(self), |waiting| waiting.0.outer.as_ref()) {
            waiting.0.count.fetch_add(1, Ordering::SeqCst);
            guards.push(WaitGuard(&waiting.0.count));
        }
        wait.await
    }

    /// Whether the call is in such a wait now.
    pub fn is_waiting(&self) -> bool {
        self.0.count.load(Ordering::SeqCst) > 0
    }

    /// Runs a change that is no longer wanted, until it ends or can safely be dropped (`None`).
    pub async fn wind_down<F>(&self, mut change: Pin<&mut F>) -> Option<F::Output>
    where
        F: Future + ?Sized,
    {
        poll_fn(|task| {
            if !self.is_waiting()
                && let Poll::Ready(answer) = change.as_mut().poll(task)
            {
                return Poll::Ready(Some(answer));
            }
            if self.is_waiting() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}

/// One call of a tool, which may make several calls on a backend. Only its clones are equal to it.
#[derive(Debug, Clone)]
pub struct ToolCall(Arc<str>);

impl ToolCall {
    /// A new call of the tool with this name.
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl PartialEq for ToolCall {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What travels with every call, from the caller through each wrapper to the backend.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CallContext {
    /// The paths that the call may touch.
    pub filter: Filter,
    /// A directory that the program running the agent keeps for itself, such as the one for
    /// offloaded results. Permission rules do not apply inside it, for this call (rule O3).
    pub exempt: Option<VirtualPath>,
    /// Ties the call to a trace or a tool call in audit records.
    pub trace_id: Option<Arc<str>>,
    /// Whether the call is only waiting.
    pub waiting: Waiting,
    /// The call is only a guess at what was meant, so it fails rather than ask a person (rule A5).
    pub never_ask: bool,
    /// The call is awaited on a thread of its own, so a backend may block there rather than hand
    /// its work to another.
    pub may_block: bool,
    /// The tool call that this is part of. A history makes one step of all its parts.
    pub tool_call: Option<ToolCall>,
    /// The call is made for a program that works in a mount, or on a copy.
    pub from_program: bool,
    /// The WHATWG name of the encoding of any file whose bytes leave that open (rule T2). It takes
    /// the place of the backend's own setting, or of a guess.
    pub encoding: Option<&'static str>,
}

new_is_default!(CallContext);
setters!(CallContext {
    filter: (Filter),
    exempt: Some(VirtualPath),
    trace_id: Some(impl Into<Arc<str>>),
    never_ask: (bool),
    may_block: (bool),
    tool_call: Some(ToolCall),
    from_program: (bool),
});
