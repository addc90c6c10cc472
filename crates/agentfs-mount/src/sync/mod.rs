//! Keeping a copy of a backend's directories, for programs that cannot be given a mount (rule F6).
//!
//! The two sides are both backends, and changes go either way by the same code. `survey` finds what a
//! side holds, `pairs` remembers what both held when they last agreed, and `carry` makes up the
//! difference.
//!
//! The *tree* is the backend under its policies, and the *copy* is what programs work on. A file is
//! *real* if its backend gives access to it on the host's disk, and otherwise it is *stored*.

mod aside;
mod blind_spots;
mod canary;
mod carry;
mod content;
mod extras;
mod handles;
mod losses;
mod owner;
mod pairs;
mod send_back;
mod survey;

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use agentfs_core::{
    Action, Backend, CallContext, Error, ErrorKind, NodeKind, Outcome, Result, VirtualPath,
};
use agentfs_kit::{unblock, with_note};

use crate::{blocking::BlockingBackend, lock};
use blind_spots::BlindSpot;
use carry::{Carrier, OWNER, change_mode};
pub use extras::ModesAndLinks;
use losses::Losses;
use owner::{Owner, Token};
use pairs::{Pairs, Side};
use send_back::{Part, send_back};
use survey::{Area, Limit, Survey};

const MAX_FILES: usize = 200_000;

/// A backend whose directories are about to be copied.
#[derive(Debug)]
#[must_use]
pub struct SyncBuilder {
    tree: Arc<dyn Backend>,
    dirs: Vec<VirtualPath>,
    left_out: Vec<VirtualPath>,
    max_bytes: u64,
    is_shared: bool,
    extras: Option<Arc<dyn ModesAndLinks>>,
}

/// A copy of some directories, which is brought up to date before a program runs, and whose changes
/// are sent back afterwards. Clones share it.
#[derive(Clone)]
pub struct Synced(Arc<Mutex<State>>);

/// What came of a sync.
#[derive(Debug, Default)]
pub struct SyncReport {
    /// What was refused or could not be carried, and why. There are at most 100.
    pub refusals: Vec<Error>,
    /// The directories that the copy does not show as they are, and why.
    pub stale: Vec<(VirtualPath, Error)>,
}

struct State {
    tree: BlockingBackend,
    copy: BlockingBackend,
    dirs: Vec<Dir>,
    limit: Limit,
    /// It marks each directory of a copy that others can reach.
    token: Option<Token>,
    extras: Option<Arc<dyn ModesAndLinks>>,
}

struct Dir {
    area: Area,
    pairs: Pairs,
    /// The copy has this directory, and what it holds came from us or from our programs.
    is_ours: bool,
    /// How many names the tree last had that no path can spell.
    unnameable: usize,
}

impl SyncBuilder {
    /// Starts with the backend, under whatever policies it has, and the directories to copy. Each
    /// must be in one mount, apart from the others and those that are [left out](Self::leave_out).
    pub fn new(tree: impl Backend + 'static, dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        let tree = Arc::new(tree);
        let dirs = dirs.into_iter().collect();
        Self {
            tree,
            dirs,
            left_out: Vec::new(),
            max_bytes: 4 << 30,
            is_shared: false,
            extras: None,
        }
    }

    /// Passes over these directories on both sides.
    pub fn leave_out(mut self, dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        self.left_out.extend(dirs);
        self
    }

    /// The most that one directory may hold. The default is 4 GiB. It may also hold 200,000 files.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Says that the place for the copy may hold somebody's files, or be given to another copy.
    /// Each directory is then marked as ours, and one that holds other files is left alone.
    pub fn is_shared(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }

    /// Gives the way to the modes and links of a copy whose backend has no real files.
    pub fn modes_and_links(self, extras: impl ModesAndLinks + 'static) -> Self {
        Self { extras: Some(Arc::new(extras)), ..self }
    }

    /// Keeps the copy in `copy`, at the same paths. Nothing is copied yet.
    pub async fn in_backend(mut self, copy: impl Backend + 'static) -> Synced {
        let runtime = tokio::runtime::Handle::current();
        self.dirs.sort();
        let dir = |top: &VirtualPath| Dir {
            area: Area::new(top, self.dirs.iter().chain(&self.left_out)),
            pairs: Pairs::default(),
            is_ours: false,
            unnameable: 0,
        };
        Synced(Arc::new(Mutex::new(State {
            dirs: self.dirs.iter().map(dir).collect(),
            tree: BlockingBackend::new(self.tree, runtime.clone()),
            copy: BlockingBackend::new(Arc::new(copy), runtime),
            limit: Limit { files: MAX_FILES, bytes: self.max_bytes },
            token: self.is_shared.then(Token::new),
            extras: self.extras,
        })))
    }
}

impl Synced {
    /// Brings the copy up to date, after sending back whatever has changed in it. The calls on the
    /// backend carry the context's trace id.
    pub async fn bring_in(&self, context: &CallContext) -> Result<SyncReport> {
        self.sync(context, true).await
    }

    /// Sends the copy's changes through the backend, each on the condition that nobody else has
    /// changed the file. What is refused is taken back by the next [`bring_in`](Self::bring_in).
    pub async fn send_back(&self, context: &CallContext) -> Result<SyncReport> {
        self.sync(context, false).await
    }

    /// Sends back once more, and ends the syncing.
    pub async fn close(self) -> Result<SyncReport> {
        let report = self.send_back(&CallContext::new()).await?;
        unblock(move || {
            let mut state = lock(&self.0);
            let dirs = std::mem::take(&mut state.dirs);
            // A copy in a shared place is deleted, unless it holds changes that were not saved.
            if state.token.is_some() && report.refusals.is_empty() {
                for dir in dirs.iter().rev().filter(|dir| dir.is_ours) {
                    owner::delete(&state.copy, &dir.area.top)?;
                }
            }
            Ok(report)
        })
        .await
    }

    /// It runs to its end even if it is dropped, so the pairs always tell what was done.
    async fn sync(&self, context: &CallContext, brings_in: bool) -> Result<SyncReport> {
        let state = self.0.clone();
        let trace_id = context.trace_id.clone();
        unblock(move || {
            let mut state = lock(&state);
            state.tree.trace(trace_id);
            let mut dirs = std::mem::take(&mut state.dirs);
            let mut report = SyncReport::default();
            state.send_back(&mut dirs, brings_in);
            if brings_in {
                for dir in &mut dirs {
                    if let Err(error) = state.bring_in(dir) {
                        report.stale.push((dir.area.top.clone(), error));
                    }
                }
            }
            state.dirs = dirs;
            report.refusals = state.tree.take_refusals();
            Ok(report)
        })
        .await
    }
}

impl State {
    fn send_back(&self, dirs: &mut [Dir], is_before_command: bool) {
        let mut surveyed = Vec::new();
        let mut losses = Losses::default();
        for dir in dirs.iter_mut().filter(|dir| dir.is_ours) {
            match self.survey_copy(dir) {
                Ok((survey, may_delete)) => {
                    for spot in BlindSpot::all(&survey, &dir.pairs) {
                        // The reply must not tell of one that the command has then removed.
                        if !is_before_command {
                            self.tree.keep_refusal(spot.notice());
                        }
                        losses.add_blind_spot(spot);
                    }
                    surveyed.push((dir, survey, may_delete));
                }
                Err(error) => {
                    losses.add_unknown();
                    if error.kind() == ErrorKind::PermissionDenied {
                        losses.add_blind_spot(BlindSpot::Closed(dir.area.top.clone()));
                    }
                    let note = "What programs changed there has not been saved";
                    self.tree.keep_refusal(with_note(error, note).at(&dir.area.top));
                }
            }
        }
        let parts = surveyed.iter_mut().map(|(dir, survey, may_delete)| Part {
            carry: self.carry(Side::Copy, &mut dir.pairs),
            top: &dir.area.top,
            survey,
            may_delete: *may_delete,
        });
        send_back(parts.collect(), losses);
    }

    fn carry<'a>(&'a self, from: Side, pairs: &'a mut Pairs) -> Carrier<'a> {
        Carrier::new(&self.tree, &self.copy, self.extras.as_deref(), from, pairs)
    }

    fn tell_of_names_in_tree(&self, survey: &Survey) {
        for holder in &survey.unnameable {
            let message = "holds a file whose name is not a valid path. Commands do not see it, and \
                           git may take it for deleted";
            self.tree.keep_refusal(Error::new(ErrorKind::InvalidPath, message).at(holder));
        }
    }

    /// Undoes a `chmod` that has closed the top of a copy, where no later command could work. That
    /// directory's mode is never sent back.
    fn reopen(&self, top: &VirtualPath) {
        if let Ok(Some(Outcome::Node(node))) = self.copy.perform(top, Action::Describe)
            && node.mode & OWNER != OWNER
        {
            // If this fails, so does the survey, and that is told.
            let _ = self.copy.perform(top, change_mode(node.mode | OWNER));
        }
    }

    /// Also says whether what is missing from the copy was deleted by a program, and not just lost.
    fn survey_copy(&self, dir: &mut Dir) -> Result<(Survey, bool)> {
        self.reopen(&dir.area.top);
        let mut survey = Survey::of(&self.copy, &dir.area, Limit::NONE)?;
        if let Some(extras) = &self.extras
            && self.tree.capabilities.has_real_files_at(&dir.area.top)
        {
            survey.add_links(&dir.area, self.copy.block_on(extras.links(&dir.area.top))?);
        }
        // In a repository of its own, a `git clean` is meant for this mount.
        let is_repository = survey.items.keys().any(|it| {
            it.relative_to(&dir.area.top).is_some_and(|it| it.split('/').next() == Some(".git"))
        });
        let was_swept = self.lies_in_a_project(dir)
            && !is_repository
            && !self.carry(Side::Copy, &mut dir.pairs).gone(&survey).is_empty()
            && !canary::has_lived(&self.copy, &dir.area.top)?;
        let Some(token) = &self.token else { return Ok((survey, !was_swept)) };
        // The owner is checked after the survey. Another process marks the directory before it
        // empties it, so a survey that saw it being emptied is always caught here.
        match token.owner(&self.copy, &dir.area.top)? {
            Owner::We => Ok((survey, !was_swept)),
            Owner::Nobody => {
                token.mark(&self.copy, &dir.area.top)?;
                // `git clean -x` removes the marker. A file that is as we left it shows that this is
                // still our copy.
                let is_ours = survey.items.iter().any(|(path, now)| {
                    let agreed = dir.pairs.item(Side::Copy, path);
                    now.kind == NodeKind::File && agreed.is_some_and(|old| old.is_same(now))
                });
                Ok((survey, is_ours && !was_swept))
            }
            Owner::Another => {
                dir.is_ours = false;
                Err(owner::taken())
            }
        }
    }

    /// On another machine every mount may, since it is copied into the directory where commands start.
    fn lies_in_a_project(&self, dir: &Dir) -> bool {
        self.token.is_some() || dir.area.top.ancestors().next().is_some()
    }

    fn bring_in(&self, dir: &mut Dir) -> Result<()> {
        if !dir.is_ours {
            if let Some(token) = &self.token {
                token.claim(&self.copy, &dir.area.top)?;
            }
            if self.lies_in_a_project(dir) {
                canary::plant(&self.copy, &dir.area.top)?;
            }
            dir.is_ours = true;
            dir.pairs = Pairs::default();
        }
        let survey = Survey::of(&self.tree, &dir.area, self.limit)?;
        if survey.unnameable.len() > dir.unnameable {
            self.tell_of_names_in_tree(&survey);
        }
        dir.unnameable = survey.unnameable.len();
        let mut carry = self.carry(Side::Tree, &mut dir.pairs);
        carry.write(&carry.changes(&survey));
        carry.delete(&survey);
        carry.finish();
        carry.set_file_modes()
    }
}

impl fmt::Debug for Synced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Synced").finish_non_exhaustive()
    }
}
