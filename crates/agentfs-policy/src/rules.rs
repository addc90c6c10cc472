//! Permission rules, and the filter that carries them down to a backend (rules A1 and A3).

use std::sync::Arc;

use agentfs_core::{Capabilities, Error, ErrorKind, Filter, PathFilter, Result, VirtualPath};
use agentfs_kit::Glob;
use serde::Deserialize;

use crate::pattern::{Pattern, fold};

/// What a [`Rule`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// `stat`, `ls`, `read`, `glob`, `grep` and `download`. An edit or an append needs it too, and
    /// so does the source of a move or a copy.
    Read,
    /// `write`, `edit`, `delete` and `upload`, both ends of a move, and the destination of a copy.
    Write,
}

/// What a [`Rule`] decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Go ahead.
    Allow,
    /// Refuse. What may not be read is also hidden.
    Deny,
    /// Ask an [`Approver`](crate::Approver). Names are still listed.
    Interrupt,
}

/// A decision about some operations on some paths.
#[derive(Debug, Clone)]
pub struct Rule {
    operations: Vec<Operation>,
    patterns: Vec<Pattern>,
    mode: Mode,
}

impl Rule {
    /// Each path is an absolute glob. One that names a directory covers all that is in it. A rule
    /// that denies or interrupts ignores case.
    pub fn new(
        operations: impl IntoIterator<Item = Operation>,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        mode: Mode,
    ) -> Result<Self> {
        let parse = |path: &str| Pattern::parse(path, mode != Mode::Allow);
        let patterns: Vec<_> =
            paths.into_iter().map(|path| parse(path.as_ref())).collect::<Result<_>>()?;
        let operations: Vec<_> = operations.into_iter().collect();
        if operations.is_empty() || patterns.is_empty() {
            let message = "a rule needs at least one operation and one path";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        Ok(Self { operations, patterns, mode })
    }

    /// What it decides.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Each of its paths as it was written, and as far as that is plain text.
    pub fn paths(&self) -> impl Iterator<Item = (&str, &VirtualPath)> {
        self.patterns.iter().map(|pattern| (&pattern.text[..], &pattern.stem))
    }

    /// One of `later`'s paths for which this rule always decides first, and otherwise.
    pub fn overrides<'a>(&self, later: &'a Self) -> Option<&'a str> {
        let is_rival = self.mode != later.mode
            && later.operations.iter().all(|it| self.operations.contains(it));
        let mut covered = later.paths().filter(|(_, stem)| self.any(Glob::matches_all_under, stem));
        covered.next().filter(|_| is_rival).map(|(text, _)| text)
    }

    /// Whether it could stop a call beneath `dir`, other than in a mount further down.
    pub(crate) fn may_stop_in_mount(&self, dir: &VirtualPath, capabilities: &Capabilities) -> bool {
        let applies = |pattern: &Pattern| {
            let stem = &pattern.stem;
            let is_in_other_case = !stem.starts_with(dir) && fold(stem.as_str()) != stem.as_str();
            pattern.passes(Glob::may_match_under, dir)
                && (is_in_other_case || overlap_in_mount(capabilities, dir, stem))
        };
        self.mode != Mode::Allow && self.patterns.iter().any(applies)
    }

    fn any(&self, test: fn(&Glob, &str) -> bool, path: &VirtualPath) -> bool {
        self.patterns.iter().any(|pattern| pattern.passes(test, path))
    }
}

/// Whether anything at or beneath `other` is also beneath `dir`, and in the same mount as it.
pub(crate) fn overlap_in_mount(
    tree: &Capabilities,
    dir: &VirtualPath,
    other: &VirtualPath,
) -> bool {
    dir.starts_with(other) || (other.starts_with(dir) && tree.mount_of(other) == tree.mount_of(dir))
}

/// The paths that `rules` let be read with no approval. It is for whatever shows files without
/// going through [`Permissions`](crate::Permissions), as a history's diff does.
pub fn readable(rules: &[Rule]) -> Filter {
    let operations = &[Operation::Read];
    let exempt = None;
    let approved = None;
    Filter::default().and(Access { rules: rules.into(), operations, exempt, approved })
}

/// The paths that `rules` let be written by someone who may approve.
pub fn writable(rules: &[Rule]) -> Filter {
    let operations = &[Operation::Write];
    let exempt = None;
    let approved = Some(VirtualPath::root());
    Filter::default().and(Access { rules: rules.into(), operations, exempt, approved })
}

/// The rules as they stand for one call.
#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub(crate) rules: Arc<[Rule]>,
    /// A path must pass for all of these.
    pub(crate) operations: &'static [Operation],
    /// The rules do not apply at or beneath this path.
    pub(crate) exempt: Option<VirtualPath>,
    /// At and beneath this path, `interrupt` counts as `allow`.
    pub(crate) approved: Option<VirtualPath>,
}

impl Access {
    pub(crate) fn approve(self, path: &VirtualPath) -> Self {
        Self { approved: Some(path.clone()), ..self }
    }

    fn rules_for(&self, operation: Operation) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.operations.contains(&operation))
    }

    /// The operation that stops `path` in this mode, if any does.
    pub(crate) fn stopped_by(&self, mode: Mode, path: &VirtualPath) -> Option<Operation> {
        self.operations.iter().copied().find(|operation| self.mode_of(*operation, path) == mode)
    }

    /// That of the first rule which matches.
    fn mode_of(&self, operation: Operation, path: &VirtualPath) -> Mode {
        if self.exempt.as_ref().is_some_and(|dir| path.starts_with(dir)) {
            return Mode::Allow;
        }
        let first = self.rules_for(operation).find(|rule| rule.any(Glob::matches, path));
        first.map_or(Mode::Allow, |rule| rule.mode)
    }

    /// Whether `path`, or something beneath it, could need approval.
    pub(crate) fn may_interrupt(&self, path: &VirtualPath) -> bool {
        self.stopped_by(Mode::Interrupt, path).is_some()
            || self.may_apply_under(Mode::Interrupt, path)
    }

    /// Whether a rule in this mode could be about something beneath `dir`.
    pub(crate) fn may_apply_under(&self, mode: Mode, dir: &VirtualPath) -> bool {
        let mut rules = self.operations.iter().flat_map(|operation| self.rules_for(*operation));
        rules.any(|rule| rule.mode == mode && rule.any(Glob::may_match_under, dir))
    }
}

impl PathFilter for Access {
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        let is_within =
            |top: &Option<VirtualPath>| top.as_ref().is_some_and(|top| dir.starts_with(top));
        let passes =
            |mode| mode == Mode::Allow || mode == Mode::Interrupt && is_within(&self.approved);
        let is_open = |operation: &Operation| {
            for rule in self.rules_for(*operation) {
                if passes(rule.mode) {
                    if rule.any(Glob::matches_all_under, dir) {
                        return true;
                    }
                } else if rule.any(Glob::may_match_under, dir) {
                    return false;
                }
            }
            true
        };
        is_within(&self.exempt) || self.operations.iter().all(is_open)
    }

    fn admits(&self, path: &VirtualPath) -> bool {
        let is_approved = self.approved.as_ref().is_some_and(|dir| path.starts_with(dir));
        let passes = |operation: &Operation| match self.mode_of(*operation, path) {
            Mode::Allow => true,
            mode => mode == Mode::Interrupt && is_approved,
        };
        self.operations.iter().all(passes)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        let is_open = |operation: &Operation| {
            for rule in self.rules_for(*operation) {
                if rule.mode == Mode::Deny {
                    if rule.any(Glob::matches_all_under, dir) {
                        return false;
                    }
                } else if rule.any(Glob::may_match_under, dir) {
                    return true;
                }
            }
            true
        };
        self.exempt.as_ref().is_some_and(|own| dir.starts_with(own) || own.starts_with(dir))
            || self.operations.iter().all(is_open)
    }
}

/// Admits only the files that are waiting for approval.
#[derive(Debug)]
pub(crate) struct Interrupted(pub(crate) Access);

impl PathFilter for Interrupted {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.stopped_by(Mode::Interrupt, path).is_some()
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.0.enters(dir) && self.0.may_apply_under(Mode::Interrupt, dir)
    }
}
