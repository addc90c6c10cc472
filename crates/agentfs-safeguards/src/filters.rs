//! The filters that carry the safeguards down to the backend, which alone knows where a link leads
//! and what a directory holds.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use agentfs_core::{CallContext, Error, PathFilter, Result, VirtualPath};
use parking_lot::Mutex;

use crate::{
    area::{Area, Spot, is_package},
    autorun,
    guard::Guard,
    inspector::may_have_role,
    refusals,
};

/// What a call is going to do with the files that it reaches.
#[derive(Debug)]
pub(crate) enum Use {
    /// It gives only their names.
    Name,
    Read,
    /// It changes the files at these paths, which have been judged. A link that has been swapped in
    /// since must not lead it to another that needs judging.
    Change(BTreeSet<VirtualPath>),
    /// It deletes or moves them. The places are those of the project's own repository.
    Remove {
        places: Arc<[PathBuf]>,
        is_move: bool,
        by_program: bool,
    },
}

impl Use {
    /// That of a call which deletes or moves what is at and beneath `path`.
    pub(crate) async fn removal(
        guard: &Arc<Guard>,
        path: &VirtualPath,
        is_move: bool,
        context: &CallContext,
    ) -> Result<Self> {
        let (path, by_program) = (path.clone(), context.from_program);
        let find = move |guard: &Guard| {
            let reached =
                guard.areas().filter(|it| it.top.starts_with(&path) || path.starts_with(&it.top));
            let guarded = reached.filter(|area| !area.allowances.allow_autorun);
            let of_top = |area: &Area| {
                if !by_program {
                    return guard.places.of_top(area, &guard.git);
                }
                let top = Spot { area, path: &area.top, relative: "" };
                guard.places.recently_around(top, &guard.git).to_vec()
            };
            guarded.flat_map(of_top).collect()
        };
        let places = guard.on_host(context, find).await?;
        Ok(Self::Remove { places, is_move, by_program })
    }
}

/// Refuses what the safeguards forbid, and remembers why, since the backend's own refusal cannot say.
#[derive(Debug, Clone)]
pub(crate) struct Screen(Arc<Screening>);

#[derive(Debug)]
struct Screening {
    guard: Arc<Guard>,
    purpose: Use,
    refusals: Mutex<Vec<Error>>,
}

impl Screen {
    pub(crate) fn new(guard: &Arc<Guard>, purpose: Use) -> Self {
        Self(Arc::new(Screening { guard: guard.clone(), purpose, refusals: Mutex::default() }))
    }

    /// Only a file with the name of a secret costs a look at the disk.
    fn refusal(&self, spot: Spot<'_>) -> Option<Error> {
        let Screening { guard, purpose, .. } = &*self.0;
        let takes_content = matches!(purpose, Use::Read | Use::Remove { is_move: true, .. });
        if guard.secrets.hides(spot) || (takes_content && guard.secrets.has_logins(spot)) {
            return Some(refusals::secret(spot.path));
        }
        match purpose {
            Use::Change(inspected) if !inspected.contains(spot.path) && may_have_role(spot) => {
                Some(Error::filtered(spot.path))
            }
            Use::Remove { places, by_program, is_move } if spot.blocks_autorun() => {
                let is_setting = autorun::setting_depth(spot.relative).is_some();
                // A checkout removes a file before it writes the other version.
                let may_be_checkout =
                    *by_program && !is_move && (is_setting || autorun::is_in_any(spot, places));
                if may_be_checkout && guard.versions.is_committed(spot) {
                    guard.versions.keep_version(spot);
                    return None;
                }
                let is_gits = spot.in_git_dir().is_some() || autorun::is_dot_git(spot.path);
                // Git itself deletes its files all the time, and a tool only ever a stale lock.
                if is_gits && !by_program && !spot.relative.ends_with(".lock") {
                    Some(refusals::history(spot.path))
                } else if !autorun::is_projects_own(spot, places) {
                    None
                } else if is_setting {
                    Some(refusals::setting(spot.path))
                } else {
                    Some(refusals::hook(spot.path))
                }
            }
            _ => None,
        }
    }

    pub(crate) fn take_refusals(&self) -> Vec<Error> {
        std::mem::take(&mut *self.0.refusals.lock())
    }

    /// Gives a refusal by this filter its reason.
    pub(crate) fn explain<T>(&self, answer: Result<T>) -> Result<T> {
        answer.map_err(|error| {
            let refusals = self.0.refusals.lock();
            let of_same_path = refusals.iter().find(|it| it.path() == error.path());
            match (of_same_path, refusals.last()) {
                _ if !error.is_filtered() => error,
                (Some(own), _) => own.clone(),
                (None, Some(other)) => {
                    let message = format!("{}. {other}", error.message());
                    error.reworded(message)
                }
                (None, None) => error,
            }
        })
    }
}

#[deny(clippy::missing_trait_methods)]
impl PathFilter for Screen {
    fn admits(&self, path: &VirtualPath) -> bool {
        let refusal = self.0.guard.spot(path).and_then(|spot| self.refusal(spot));
        let is_admitted = refusal.is_none();
        if let Some(refusal) = refusal {
            self.0.refusals.lock().push(refusal);
        }
        is_admitted
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        let Screening { guard, purpose, .. } = &*self.0;
        let is_public = |spot: Spot<'_>| matches!(purpose, Use::Name) && is_package(spot.relative);
        guard.spot(dir).is_none_or(is_public) && !guard.holds_area(dir)
    }

    /// No secret and no setting has such a name, and wherever it goes, the agent cannot open it.
    fn admits_unnameable_in(&self, _: &VirtualPath) -> bool {
        true
    }
}

/// Admits everything, and notes the paths at which a move or a copy would put something to judge.
#[derive(Debug, Clone)]
pub(crate) struct Arrivals {
    pub(crate) guard: Arc<Guard>,
    /// With none, any path may be a place of some repository, and all are noted.
    pub(crate) places: Option<Arc<[PathBuf]>>,
    pub(crate) paths: Arc<Mutex<BTreeSet<VirtualPath>>>,
}

impl PathFilter for Arrivals {
    fn admits(&self, path: &VirtualPath) -> bool {
        if let Some(spot) = self.guard.spot(path) {
            let on_host = spot.on_host();
            let is_near =
                |place: &PathBuf| on_host.starts_with(place) || place.starts_with(&on_host);
            if may_have_role(spot) || self.places.as_ref().is_none_or(|it| it.iter().any(is_near)) {
                self.paths.lock().insert(path.clone());
            }
        }
        true
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }

    fn admits_unnameable_in(&self, _: &VirtualPath) -> bool {
        true
    }
}
