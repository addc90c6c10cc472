//! Refusing, at the start, a rule or a variable that would not do what it seems to say.

use agentfs_core::{Capabilities, Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::{Mode, Rule};

use crate::{context::Context, error::invalid, location::Kind, resolved::Resolved};

/// The directories of the scratch that agentfs and commands use of their own accord.
const SCRATCH_DIRS: [&str; 4] = ["tmp", "large_tool_results", "conversation_history", "blobs"];

pub(super) async fn check_rules(config: &Resolved, capabilities: Capabilities) -> Result<()> {
    let rules = config.rules.clone();
    let quotas = Vec::from_iter(config.quotas.iter().map(|(limits, _)| limits.dir().cloned()));
    if rules.is_empty() && quotas.is_empty() {
        return Ok(());
    }
    let has_scratch_root = matches!(config.backend().kind, Kind::State | Kind::Sandbox(_));
    let also_shown = config.backend().view.read_only.iter().map(|(_, at)| at.clone()).collect();
    let coverage = Coverage { capabilities, has_scratch_root, also_shown };
    unblock(move || {
        for (at, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.mode() != Mode::Allow) {
            let fault = overridden(&rules[..at], rule)
                .or_else(|| rule.paths().find_map(|(text, stem)| coverage.fault(text, stem)));
            if let Some(fault) = fault {
                return Err(invalid(format!("permissions entry {}: {fault}", at + 1)));
            }
        }
        for (dir, number) in quotas.iter().zip(1..) {
            if let Some(fault) = dir.as_ref().and_then(|dir| coverage.fault(dir.as_str(), dir)) {
                return Err(invalid(format!("quotas entry {number}: {fault}")));
            }
        }
        Ok(())
    })
    .await
}

fn overridden(earlier: &[Rule], rule: &Rule) -> Option<String> {
    let mut laxer = earlier.iter().zip(1..).filter(|(it, _)| it.mode() != Mode::Deny);
    let (path, number) = laxer.find_map(|(it, number)| Some((it.overrides(rule)?, number)))?;
    Some(format!(
        "the path {path:?} would never apply, since entry {number} matches it first. Put this entry before that one"
    ))
}

struct Coverage {
    capabilities: Capabilities,
    has_scratch_root: bool,
    also_shown: Vec<VirtualPath>,
}

impl Coverage {
    /// Why the path of a rule or a quota would protect nothing. It blocks.
    fn fault(&self, text: &str, stem: &VirtualPath) -> Option<String> {
        let mounts = || self.capabilities.mounts().iter();
        let tops =
            || mounts().map(|it| &it.path).filter(|it| !it.is_root()).chain(&self.also_shown);
        let is_extension_at_top = text.starts_with("/*.") && text.matches('/').count() == 1;
        if is_extension_at_top
            && self.has_scratch_root
            && mounts().any(|it| !it.is_scratch && !it.path.is_root())
        {
            return Some(format!(
                "the path {text:?} is under no mount. For any depth, write \"/**{text}\""
            ));
        }
        if stem.is_root()
            || tops().any(|top| top.starts_with(stem) || (stem.starts_with(top) && *top != "/tmp"))
        {
            return None;
        }
        let lasting = Vec::from_iter(mounts().filter(|it| !it.is_scratch));
        let on_host = std::path::Path::new(stem.as_str());
        let real = on_host.ancestors().find_map(|above| {
            Some(above.canonicalize().ok()?.join(on_host.strip_prefix(above).ok()?))
        })?;
        for mount in &lasting {
            let dir = mount.host_dir.as_ref().filter(|dir| dir.parent().is_some());
            if let Some(rest) = dir.and_then(|dir| real.strip_prefix(dir).ok()) {
                let meant = mount.path.join(rest.to_str()?.trim_end_matches('/')).ok()?;
                let meant = text.replacen(stem.as_str(), meant.as_str(), 1).replace("//", "/");
                return Some(format!(
                    "the path {text:?} is the host's. Give it as the agent sees it: {meant:?}"
                ));
            }
        }
        let is_ours = stem.segments().next().is_some_and(|name| SCRATCH_DIRS.contains(&name));
        let example = lasting
            .iter()
            .rev()
            .find(|it| !it.path.is_root())
            .filter(|_| self.has_scratch_root && !is_ours)?;
        let example = lasting.iter().find(|it| it.path == "/workspace").unwrap_or(example);
        Some(format!(
            "the path {text:?} is under no mount, so it would cover only scratch files. Did you mean \"{}{text}\"?",
            example.path
        ))
    }
}

/// A thread that nothing keeps would be lost. With a variable that nothing uses, every user would have
/// the same files.
pub(crate) fn check_identity_matters(context: &Context, config: &Resolved) -> Result<()> {
    let Context { vars, thread, draft, .. } = context;
    if thread.is_some() && config.thread_stores().is_empty() && !config.keeps_history() {
        return Err(invalid(
            "a thread keeps the files of a state: backend, and there is none. Mount one, as in \
             --mount /large_tool_results/=state:",
        ));
    }
    let Some(name) = vars.keys().next() else { return Ok(()) };
    let keeps_records =
        thread.is_some() || draft.is_some() || config.history.is_some() || config.project.is_some();
    let who = config.audit.as_ref().and_then(|audit| audit.who.as_ref());
    let is_used = who.is_some_and(|who| who.variables().next().is_some())
        || config.locations().flat_map(|it| it.variables()).any(|it| vars.contains_key(it));
    if keeps_records || is_used || config.shared_mounts(vars).is_empty() {
        return Ok(());
    }
    Err(invalid(format!(
        "nothing uses the variable {name:?}, so every value of it would have the same files. Put it in \
         a URL, as in ?namespace={{{name}}}"
    )))
}
