//! The user's own versions of a hook or a setting, which git may check out. It all blocks.
//!
//! Without these, a checkout of another branch would stop halfway, or leave a file that the next
//! commit takes for a change. A version is the user's if it was in that file when a command removed
//! it, or if a ref that the agent did not write leads to a commit that has it.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::names::setting_depth;
use crate::{
    area::{Area, Spot},
    git::{self, Git, MAX_CONFIG_BYTES, read_file},
    ledger::{Entry, Ledger},
};

/// How many commits are looked at, besides those that refs name.
const MAX_COMMITS: &str = "--max-count=5000";
const MAX_KEPT: usize = 256;

type Ids = BTreeSet<String>;

#[derive(Debug)]
pub(crate) struct Versions {
    git: Git,
    ledger: Arc<Ledger>,
    /// The user's commits that refs named until the agent moved them, by the area's directory.
    former_tips: Mutex<HashMap<PathBuf, Ids>>,
    /// The blobs that were found. A checkout asks about each file several times.
    found: Mutex<HashMap<Question, Ids>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Question {
    repository: PathBuf,
    tips: Ids,
    paths: Vec<String>,
}

/// A `/` keeps it apart from the entries of secrets, which go by a file's name.
fn entry(area: &Area, file: &Path, bytes: &[u8]) -> Entry {
    Entry::new(&area.dir, &format!("/{}", file.display()), bytes)
}

impl Versions {
    pub(crate) fn new(git: Git, ledger: Arc<Ledger>) -> Self {
        Self { git, ledger, former_tips: Mutex::default(), found: Mutex::default() }
    }

    /// Whether the user has ever committed the file at `spot`.
    pub(crate) fn is_committed(&self, spot: Spot<'_>) -> bool {
        self.committed(spot).next().is_some()
    }

    pub(crate) fn is_users_version(&self, spot: Spot<'_>, bytes: &[u8]) -> bool {
        let has_it = |(repository, blobs): (PathBuf, Ids)| {
            // Git may have changed the line ends on the way out.
            let with_lf = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
            [bytes, with_lf.as_bytes()].into_iter().any(|bytes| {
                let id = self.git.ask(&repository, &["hash-object", "--stdin"], bytes);
                id.is_some_and(|id| blobs.contains(id.trim()))
            })
        };
        self.ledger.has(&entry(spot.area, &spot.on_host(), bytes))
            || self.committed(spot).any(has_it)
    }

    /// Notes what is at `spot` before it goes, so that `git stash pop` can bring it back.
    pub(crate) fn keep_version(&self, spot: Spot<'_>) {
        let file = spot.on_host();
        if let Some(bytes) = read_file(&file, MAX_CONFIG_BYTES).filter(|_| !file.is_symlink()) {
            self.ledger.add(entry(spot.area, &file, &bytes));
        }
    }

    /// Notes that the agent is about to put these bytes in a file of refs.
    pub(crate) fn note_refs(&self, spot: Spot<'_>, bytes: &[u8]) {
        let former = self.users_tips_in(spot.area, &spot.on_host());
        self.former_tips.lock().entry(spot.area.dir.clone()).or_default().extend(former);
        self.ledger.add(entry(spot.area, &spot.on_host(), bytes));
    }

    /// Each repository around `spot` in which the user has committed that file, with its blobs.
    fn committed(&self, spot: Spot<'_>) -> impl Iterator<Item = (PathBuf, Ids)> {
        let file = spot.on_host();
        let tops = Vec::from_iter(file.ancestors().skip(1).map(Path::to_owned));
        tops.into_iter().filter_map(move |top| {
            let repository = git::common_dir(&spot.area.git_dir_of(&top)?);
            // A copy of the project, as a clone or a draft's worktree is, has its settings too.
            let names = Vec::from_iter(file.strip_prefix(&top).ok()?.to_str()?.split('/'));
            let depth = setting_depth(&names.join("/")).unwrap_or_default();
            let paths = (0..=depth).map(|skipped| names[skipped..].join("/")).collect();
            let tips = self.users_tips(spot.area, &repository);
            let blobs = self.blobs(Question { repository: repository.clone(), tips, paths })?;
            (!blobs.is_empty()).then_some((repository, blobs))
        })
    }

    fn users_tips(&self, area: &Area, repository: &Path) -> Ids {
        let mut tips = self.former_tips.lock().get(&area.dir).cloned().unwrap_or_default();
        let mut unread = git::REFS.map(|name| repository.join(name)).to_vec();
        // What is written through a link is not seen as a ref.
        unread.retain(|_| !repository.join("refs").is_symlink());
        while let Some(path) = unread.pop() {
            match path.read_dir() {
                _ if path.is_symlink() || path.extension().is_some_and(|it| it == "lock") => {}
                Ok(children) => unread.extend(children.flatten().map(|it| it.path())),
                Err(_) => tips.extend(self.users_tips_in(area, &path)),
            }
        }
        tips
    }

    /// The commits that a file of refs names, unless the agent wrote it.
    fn users_tips_in(&self, area: &Area, file: &Path) -> Ids {
        let bytes = read_file(file, git::MAX_REFS_BYTES).filter(|_| !file.is_symlink());
        let bytes = bytes.filter(|bytes| !self.ledger.has(&entry(area, file, bytes)));
        let is_id = |word: &&str| word.len() >= 40 && word.bytes().all(|it| it.is_ascii_hexdigit());
        let text = String::from_utf8(bytes.unwrap_or_default()).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split(' ').next())
            .filter(is_id)
            .map(Into::into)
            .collect()
    }

    fn blobs(&self, question: Question) -> Option<Ids> {
        if let Some(blobs) = self.found.lock().get(&question) {
            return Some(blobs.clone());
        }
        let Question { repository, tips, paths } = &question;
        let ask =
            |command: &[&str], input: String| self.git.ask(repository, command, input.as_bytes());
        let listed = String::from_iter(tips.iter().flat_map(|tip| [tip, "\n"]));
        let recent = ask(&["rev-list", MAX_COMMITS, "--ignore-missing", "--stdin"], listed)?;
        let commits = recent.lines().chain(tips.iter().map(String::as_str));
        let files =
            commits.flat_map(|commit| paths.iter().map(move |path| format!("{commit}:{path}\n")));
        let answers =
            ask(&["cat-file", "--batch-check=%(objecttype) %(objectname)"], files.collect())?;
        let blobs =
            Ids::from_iter(answers.lines().filter_map(|it| Some(it.strip_prefix("blob ")?.into())));
        let mut found = self.found.lock();
        if found.len() >= MAX_KEPT {
            found.clear();
        }
        found.insert(question, blobs.clone());
        Some(blobs)
    }
}
