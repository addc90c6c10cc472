//! Which of a repository's settings an agent may change. Git has over a hundred that name a program,
//! and gains more, so the list is of those that do not.

/// A `*` is any subsection, or in the last place any name.
const HARMLESS: &[&str] = &[
    "advice.*",
    "blame.ignorerevsfile",
    "branch.autosetupmerge",
    "checkout.defaultremote",
    "color.*",
    "commit.gpgsign",
    "core.abbrev",
    "core.autocrlf",
    "core.bare",
    "core.compression",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.longpaths",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.untrackedcache",
    "core.whitespace",
    "diff.algorithm",
    "diff.colormoved",
    "diff.renames",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "http.postbuffer",
    "http.version",
    "index.sparse",
    "index.version",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "merge.ff",
    "pull.autostash",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "push.followtags",
    "rebase.autosquash",
    "rebase.autostash",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.prune",
    "remote.*.tagopt",
    "remote.*.url",
    "rerere.enabled",
    "safe.directory",
    "status.*",
    "submodule.*.active",
    "submodule.*.branch",
    "submodule.*.url",
    "submodule.active",
    "tag.gpgsign",
    "user.email",
    "user.name",
];

/// One line of `git config --list`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Setting {
    /// Its section and its name are in lower case.
    pub(crate) key: String,
    pub(crate) value: String,
    /// The value byte for byte, since a path in it need not be UTF-8.
    pub(crate) raw_value: Vec<u8>,
}

impl Setting {
    pub(super) fn parse(listed: &[u8]) -> Self {
        let mut parts = listed.splitn(2, |byte| *byte == b'\n');
        let (key, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { key: text(key), value: text(value), raw_value: value.to_vec() }
    }

    pub(crate) fn section(&self) -> &str {
        self.key.split('.').next().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.key.rsplit('.').next().unwrap_or_default()
    }

    fn is_harmless(&self) -> bool {
        let (section, name) = (self.section(), self.name());
        let has_subsection = self.key.len() > section.len() + name.len() + 1;
        let spelled = if has_subsection { format!("{section}.*.{name}") } else { self.key.clone() };
        let is_listed =
            HARMLESS.contains(&&spelled[..]) || HARMLESS.contains(&&format!("{section}.*")[..]);
        // `ext::sh` is a program. A second URL can be only a masked line that has been joined on.
        let is_odd_url = self.value.contains("::") && !self.value.contains("://[")
            || self.value.starts_with('-')
            || self.value.matches("://").count() > 1;
        // Editors keep notes of their own on a branch, and those go along when it is renamed.
        let is_of_branch = section == "branch" && has_subsection && name != "mergeoptions";
        (is_listed || is_of_branch)
            && !(matches!(name, "url" | "remote" | "pushremote") && is_odd_url)
    }

    /// Where the user pushes their work.
    fn is_remote_url(&self) -> bool {
        self.section() == "remote" && self.name() == "url"
    }
}

/// The key of a change from `old` to `new` that the agent may not make. `is_own_tree` says whether
/// a value is right for `core.worktree`, which would otherwise have git write anywhere.
pub(crate) fn first_harmful<'a>(
    old: &'a [Setting],
    new: &'a [Setting],
    is_own_tree: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    let is_first = |setting: &Setting| old.iter().all(|it| it.key != setting.key);
    let may_be_added = |it: &Setting| is_first(it) && it.is_harmless();
    let is_fixed =
        |it: &&Setting| it.key != "core.worktree" && (!it.is_harmless() || it.is_remote_url());
    let mut trees = new.iter().filter(|it| it.key == "core.worktree");
    if let Some(tree) = trees.find(|it| !old.contains(it) && !is_own_tree(&it.value)) {
        return Some(&tree.key);
    }
    // The last of several values holds, so their order matters too.
    let mut before = old.iter().filter(is_fixed);
    let mut after = new.iter().filter(is_fixed).filter(|it| !may_be_added(it));
    loop {
        match (before.next(), after.next()) {
            (None, None) => return None,
            (before, after) if before == after => {}
            (before, after) => {
                return after
                    .filter(|it| !old.contains(it))
                    .or(before)
                    .or(after)
                    .map(|it| &it.key[..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn harmful(old: &[&str], new: &[&str]) -> Option<String> {
        let parse = |all: &[&str]| {
            Vec::from_iter(
                all.iter().map(|it| Setting::parse(it.replacen('=', "\n", 1).as_bytes())),
            )
        };
        first_harmful(&parse(old), &parse(new), |tree| tree == "../sub").map(str::to_owned)
    }

    #[test]
    fn a9_only_settings_that_name_no_program_may_change() {
        let old =
            ["core.hookspath=.husky/_", "remote.origin.url=https://a.example", "user.name=Ann"];
        for added in [
            "branch.fix/a.b.merge=refs/heads/x",
            "branch.a.vscode-merge-base=origin/main",
            "remote.up.url=../x",
            "core.worktree=../sub",
        ] {
            assert_eq!(harmful(&old, &[old[0], added, old[1]]), None, "{added}");
        }
        for added in [
            "core.fsmonitor=x",
            "core.hookspath=x",
            "alias.st=!x",
            "branch.a.mergeoptions=-s x",
            "include.path=x",
            "filter.x.clean=x",
            "remote.up.url=ext::x",
            "remote.origin.url=https://b.example",
            "remote.origin.uploadpack=x",
            "submodule.a.update=!x",
            "core.worktree=/home",
            "some.future=x",
        ] {
            assert_eq!(harmful(&old, &[old[0], old[1], added]).as_deref(), added.split('=').next());
        }
        assert_eq!(harmful(&old, &old[1..]).as_deref(), Some("core.hookspath"));
    }
}
