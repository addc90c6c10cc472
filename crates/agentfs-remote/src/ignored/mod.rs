//! What one search passes over (rules K4 and Z5).
//!
//! The remote machine may have no git, so the rules are fetched and applied here. The ignored
//! directories near the top are then named to the remote machine, so that it need not read them.
//! That only saves time: what it sends back is sifted all the same.

mod sources;

use std::collections::HashMap;

use agentfs_core::{Filter, Result, SkipCause, VirtualPath};
use agentfs_kit::{Page, Scope, ignores::Ignores};

use crate::storage::{
    ARGUMENT_BYTES, RemoteStorage, Sieve,
    words::{has_stand_ins, literal_pattern, relative},
};
pub(crate) use sources::SourceCache;
use sources::Sources;

/// A search from `/` of a whole machine is not after its programs and libraries.
const SYSTEM_DIRS: [&str; 10] =
    ["bin", "boot", "lib", "lib32", "lib64", "libx32", "run", "sbin", "usr", "var"];

/// How a search treats a directory.
#[derive(Debug, Clone)]
enum Standing {
    /// It is passed over, with all that is beneath it.
    Hidden,
    /// The search has asked for an ignored directory, so no rule holds in it.
    Free,
    /// It is searched, except for what these rules ignore.
    Ruled(Ignores),
}

#[derive(Debug)]
pub(crate) struct Ignored {
    root: VirtualPath,
    scope: Scope,
    hides_system: bool,
    sources: Sources,
    pruned: String,
}

/// The directories whose standing has been worked out.
type Standings = HashMap<VirtualPath, Standing>;

impl Ignored {
    /// Finds out what a search from `root` passes over.
    pub(crate) async fn survey(
        storage: &RemoteStorage,
        cache: &SourceCache,
        root: &VirtualPath,
        scope: Scope,
        filter: &Filter,
        hides_system: bool,
    ) -> Result<Self> {
        let mut this = Self {
            root: root.clone(),
            scope,
            hides_system,
            sources: Sources::default(),
            pruned: String::new(),
        };
        let system = SYSTEM_DIRS.iter().filter_map(|name| VirtualPath::root().join(name).ok());
        let mut hidden: Vec<_> = system.filter(|dir| this.is_hidden_system(dir)).collect();
        let found = storage.survey(&this.scope.start(), patterns(&hidden)).await?;

        // A level at a time, so that nothing is fetched from a directory that turns out to be hidden.
        let mut waiting = sources::by_directory(found.entries, filter);
        while !waiting.is_empty() {
            let is_outermost =
                |dir: &&VirtualPath| !dir.ancestors().any(|it| waiting.contains_key(&it));
            let outermost: Vec<_> = waiting.keys().filter(is_outermost).cloned().collect();
            let mut known = Standings::new();
            let mut level = Vec::new();
            for dir in outermost {
                let Some(files) = waiting.remove(&dir) else { continue };
                if matches!(this.standing(&dir, &mut known), Standing::Ruled(_)) {
                    level.push((dir, files));
                }
            }
            this.sources.fetch(storage, cache, level).await?;
        }

        // Only the top of each hidden tree needs naming. The shallowest come first, since a request
        // has room for only so many.
        let known = &mut Standings::new();
        let mut is_hidden =
            |dir: &VirtualPath| matches!(this.standing(dir, known), Standing::Hidden);
        let mut tops = found.beneath;
        tops.retain(|dir| is_hidden(dir) && dir.parent().is_some_and(|it| !is_hidden(&it)));
        let gits = this.sources.repositories().filter_map(|dir| dir.join(".git").ok());
        tops.extend(gits.filter(is_hidden));
        tops.sort_by_key(|dir| dir.segments().count());
        hidden.extend(tops);
        this.pruned = patterns(&hidden);
        Ok(this)
    }

    fn hides(&self, file: &VirtualPath, known: &mut Standings) -> bool {
        match file.parent().map(|dir| self.standing(&dir, known)) {
            Some(Standing::Hidden) => true,
            Some(Standing::Ruled(ignores)) => ignores.hides(file, false, &self.scope),
            Some(Standing::Free) | None => false,
        }
    }

    fn is_hidden_system(&self, dir: &VirtualPath) -> bool {
        let is_system = dir.segments().count() == 1 && SYSTEM_DIRS.contains(&dir.name());
        self.hides_system && is_system && self.root.is_root() && !self.scope.asks_for(dir.name())
    }

    fn standing(&self, dir: &VirtualPath, known: &mut Standings) -> Standing {
        if let Some(standing) = known.get(dir) {
            return standing.clone();
        }
        let inherited = match dir.parent().map(|parent| self.standing(&parent, known)) {
            None => Standing::Ruled(Ignores::new(None)),
            Some(Standing::Ruled(above)) if self.root.starts_with(dir) => {
                above.on_the_way(dir).map_or(Standing::Free, Standing::Ruled)
            }
            Some(Standing::Ruled(above))
                if self.is_hidden_system(dir) || above.hides(dir, true, &self.scope) =>
            {
                Standing::Hidden
            }
            Some(Standing::Ruled(above)) => {
                above.inside(dir, &self.scope).map_or(Standing::Free, Standing::Ruled)
            }
            Some(settled) => settled,
        };
        let standing = match inherited {
            Standing::Ruled(ignores) => Standing::Ruled(self.sources.enter(ignores, dir)),
            settled => settled,
        };
        known.insert(dir.clone(), standing.clone());
        standing
    }
}

impl Sieve for Ignored {
    fn pruned(&self) -> &str {
        &self.pruned
    }

    fn sift(&self, page: &mut Page) {
        let known = &mut Standings::new();
        page.entries.retain(|file| !self.hides(&file.path, known));
        page.skipped.retain(|it| it.cause != SkipCause::Link || !self.hides(&it.path, known));
    }
}

/// As many of `dirs` as a request has room for, one on each line.
fn patterns(dirs: &[VirtualPath]) -> String {
    /// `find` tries each on every name that it meets.
    const MOST: usize = 100;
    let mut lines = String::new();
    let plain = dirs.iter().filter(|dir| !has_stand_ins(dir.as_str()));
    for line in plain.take(MOST).map(|dir| literal_pattern(&relative(dir))) {
        if lines.len() + line.len() > ARGUMENT_BYTES / 4 {
            break;
        }
        lines.extend([&line, "\n"]);
    }
    lines
}
