//! The two sides, and how each path looked on them when they last agreed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    sync::{Arc, Mutex},
};

use agentfs_changes::{
    Content, ContentId, Plan, Request, Scan, Seen, Source, State, Task, Tree, implied_mode,
};
use agentfs_core::{Error, Node, NodeKind, Result, VirtualPath, async_trait};
use agentfs_kit::database;

use super::{
    appends::FirstAppends, area::Area, git_index::Indexes, owner::Token, parking::Parking,
};
use crate::lock;

/// What a directory must allow its owner, for it to be listed, filled or emptied.
pub(super) const OWNER: u32 = 0o700;
const MAX_REFUSALS: usize = 100;

/// What came of a sync.
#[derive(Debug, Default)]
pub struct SyncReport {
    /// What was refused or could not be carried, and why. There are at most 100.
    pub refusals: Vec<Error>,
    /// If the copy's changes were not stored, a sentence that says so, and where they are.
    pub not_stored: Option<String>,
    /// The directories that the copy does not show as they are, and why.
    pub stale: Vec<(VirtualPath, Error)>,
}

pub(super) struct Sides {
    pub(super) tree: Tree<'static>,
    pub(super) copy: Tree<'static>,
    pub(super) areas: Vec<Area>,
    pub(super) agreed: BTreeMap<VirtualPath, Agreed>,
    pub(super) indexes: Indexes,
    /// The paths at which either side has had a SQLite database.
    pub(super) databases: HashSet<VirtualPath>,
    pub(super) first_appends: FirstAppends,
    /// It marks each directory of a copy that others can reach.
    pub(super) token: Option<Token>,
    pub(super) max_bytes: u64,
    pub(super) parking: Arc<dyn Parking>,
    pub(super) parked_bytes: u64,
    pub(super) report: SyncReport,
}

/// One path on both sides. A side has nothing if it cannot hold such a thing.
#[derive(Clone)]
pub(super) struct Agreed {
    pub(super) tree: Seen,
    pub(super) copy: Seen,
    /// The copy must be made to match the tree, though the tree may not have changed.
    pub(super) is_behind: bool,
}

impl Agreed {
    pub(super) const NOTHING: Self =
        Self { tree: Seen::NOTHING, copy: Seen::NOTHING, is_behind: false };
}

/// Whether nothing can have happened to an entry that looked like `then`, and looks like `now`.
pub(super) fn looks_same(then: Option<&Node>, now: Option<&Node>) -> bool {
    let (Some(then), Some(now)) = (then, now) else { return then.is_none() && now.is_none() };
    let stamp = |node: &Node| (node.host_id, node.size, node.modified);
    let has_same_content = match (now.kind, now.host_id) {
        (NodeKind::Dir, _) => then.is_implied == now.is_implied,
        // The change time tells of a write that kept the size and the time. It is no guide for a file
        // with several names, since removing another of them changes it too.
        (_, Some(_)) => {
            stamp(then) == stamp(now) && (then.changed == now.changed || then.links + now.links > 2)
        }
        (_, None) => now.version.is_some() && then.version == now.version,
    };
    (then.kind, then.mode) == (now.kind, now.mode) && has_same_content
}

impl Sides {
    pub(super) fn agreed_at(&self, path: &VirtualPath) -> &Agreed {
        self.agreed.get(path).unwrap_or(const { &Agreed::NOTHING })
    }

    pub(super) fn agree(&mut self, path: VirtualPath, tree: Seen, copy: Seen) {
        if tree.node.is_none() && copy.node.is_none() {
            self.agreed.remove(&path);
        } else {
            self.indexes.note_change(&path);
            self.agreed.insert(path, Agreed { tree, copy, is_behind: false });
        }
    }

    /// The paths of `area` at which one side is not as it was, with what is there now. `then` gives
    /// how that side looked, or `None` if the path counts as changed whatever is there.
    pub(super) fn changes_in(
        &self,
        area: &Area,
        scan: &Scan,
        then: impl Fn(&Agreed) -> Option<&Seen>,
    ) -> BTreeMap<VirtualPath, Option<Node>> {
        let differs =
            |agreed, now| then(agreed).is_none_or(|it| !looks_same(it.node.as_ref(), now));
        let prefix = area.top.dir_prefix();
        let known = self.agreed.range::<str, _>((Bound::Excluded(&prefix[..]), Bound::Unbounded));
        let mut known = known.take_while(|(path, _)| path.as_str().starts_with(&prefix)).peekable();
        let mut changes = BTreeMap::new();
        let mut gone = Vec::new();
        // Both are in order, so they are walked side by side.
        for (path, node) in &scan.nodes {
            while let Some(missing) = known.next_if(|(other, _)| *other < path) {
                gone.push(missing);
            }
            let agreed = known.next_if(|(other, _)| *other == path);
            if agreed.is_none_or(|(_, agreed)| differs(agreed, Some(node))) {
                changes.insert(path.clone(), Some(node.clone()));
            }
        }
        for (path, agreed) in gone.into_iter().chain(known) {
            if area.carries(path) && !scan.may_hide(path) && differs(agreed, None) {
                changes.insert(path.clone(), None);
            }
        }
        changes
    }

    /// Has `plan` open each read-only directory above its tasks, and close it again. A program may
    /// have made one writable, worked in it, and made it read-only again.
    pub(super) fn add_closed_parents(&self, plan: &mut Plan<'_>, side: impl Fn(&Agreed) -> &Seen) {
        let parents: HashSet<_> = plan.tasks.keys().flat_map(VirtualPath::ancestors).collect();
        for dir in parents {
            let now = side(self.agreed_at(&dir));
            if matches!(now.state, State::Dir { mode } if mode & OWNER != OWNER) {
                plan.tasks.entry(dir).or_insert_with(|| Task::new(now.clone(), now.state.clone()));
            }
        }
    }

    /// Keeps a reason for the reply (rule F4).
    pub(super) fn tell(&mut self, error: Error) {
        if self.report.refusals.len() < MAX_REFUSALS {
            agentfs_kit::log_failure(&error);
            self.report.refusals.push(error);
        }
    }
}

/// One side as a plan's source. It notes what it has given, by which a later change of content is
/// told from a change of time.
pub(super) struct Hashing {
    side: Tree<'static>,
    given: Mutex<HashMap<VirtualPath, Given>>,
    databases: Mutex<Vec<VirtualPath>>,
}

#[derive(Clone)]
pub(super) struct Given {
    pub(super) id: ContentId,
    pub(super) is_script: bool,
}

impl Hashing {
    pub(super) fn new(side: &Tree<'static>) -> Self {
        Self { side: side.clone(), given: Mutex::default(), databases: Mutex::default() }
    }

    pub(super) fn take_databases(&self) -> Vec<VirtualPath> {
        std::mem::take(&mut lock(&self.databases))
    }

    pub(super) fn given(&self, path: &VirtualPath) -> Option<Given> {
        lock(&self.given).get(path).cloned()
    }

    /// `seen`, with the hash of what was given for `path`.
    pub(super) fn identify(&self, path: &VirtualPath, mut seen: Seen) -> Seen {
        if let (State::File { id, .. }, Some(given)) = (&mut seen.state, self.given(path)) {
            *id = given.id;
        }
        seen
    }
}

fn is_database(content: &Content) -> bool {
    match content {
        Content::Bytes(bytes) => bytes.starts_with(database::HEADER),
        Content::Large(file) => database::is_database(file),
    }
}

#[async_trait]
impl Source for Hashing {
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        let mut contents = self.side.fetch(files).await;
        for (file, content) in files.iter().zip(&mut contents) {
            if content.as_ref().is_ok_and(is_database) {
                lock(&self.databases).push(file.from.clone());
            }
            let is_script =
                matches!(content, Ok(Content::Bytes(bytes)) if implied_mode(bytes) & 0o100 != 0);
            if let Some(id) = content.as_mut().ok().and_then(Content::hash) {
                lock(&self.given).insert(file.from.clone(), Given { id, is_script });
            }
        }
        contents
    }
}
