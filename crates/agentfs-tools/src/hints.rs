//! What to try after a failure (rule M6). No hint names a tool that is not offered.

use agentfs_core::{Error, ErrorKind, LsOptions, VirtualPath};
use unicode_normalization::UnicodeNormalization;

use crate::{Tools, tool_name::Tool};

/// How many names in a directory are looked at for a look-alike.
const MAX_NAMES: usize = 5000;

impl Tools {
    /// The text of a failed call's reply: the error, and a hint if there is one.
    pub(crate) async fn explain(&self, error: &Error) -> String {
        let suggest = |tool: Tool, hint: &str| {
            self.offers(tool).then(|| format!("Use {} {hint}.", tool.name()))
        };
        let hint = match (error.kind(), error.path()) {
            (ErrorKind::NotFound, Some(path)) => match self.look_alike(path).await {
                Some(found) => Some(format!("Did you mean \"{found}\"?")),
                None => suggest(Tool::Glob, "to find it by name")
                    .or_else(|| suggest(Tool::Ls, "to see what is there")),
            },
            (ErrorKind::IsADirectory, _) => suggest(Tool::Ls, "to see what it holds"),
            (ErrorKind::NotADirectory, _) if error.path_is_a_file() => {
                suggest(Tool::ReadFile, "to see it")
            }
            (ErrorKind::NotADirectory, _) => {
                Some("Choose a path whose directories are not files.".into())
            }
            (ErrorKind::NoMatch, _) => suggest(
                Tool::ReadFile,
                "to see the text as it is now, and copy it without the line numbers",
            ),
            (ErrorKind::PermissionDenied, _) => {
                Some("Trying again will not help: go on without it, or tell the user.".into())
            }
            (ErrorKind::ApprovalRequired, _) => Some("Tell the user what you wanted to do.".into()),
            _ => None,
        };
        let stop = if error.message().ends_with('?') { "" } else { "." };
        format!("Error: {error}{stop}{}", hint.map(|hint| format!(" {hint}")).unwrap_or_default())
    }

    /// A path that exists, and that `path` may have been meant for.
    async fn look_alike(&self, path: &VirtualPath) -> Option<VirtualPath> {
        // It may be the host's path for something in a mount, or be relative to one.
        let capabilities = self.backend.capabilities();
        let mounts = capabilities.mounts().iter().map(|it| &it.path).filter(|it| !it.is_root());
        let dirs = self.working_dir().into_iter().chain(mounts);
        let mut guesses = Vec::from_iter(self.mounted_from_host(path).map(|(_, meant)| meant));
        guesses.extend(dirs.filter_map(|dir| path.rebase(&VirtualPath::root(), dir).ok()));
        for guess in guesses {
            if let Ok(Some(_)) = self.find(&guess).await {
                return Some(guess);
            }
        }
        self.same_but_for_spelling(path).await
    }

    /// A path that differs from `path` only in case, Unicode form or kind of space.
    async fn same_but_for_spelling(&self, path: &VirtualPath) -> Option<VirtualPath> {
        let mut found = VirtualPath::root();
        for name in path.segments() {
            let options = LsOptions::new().limit(MAX_NAMES).context(self.context());
            let children = self.backend.ls(&found, options).await.ok()?.entries;
            let wanted = comparable_form(name);
            let mut paths = children.iter().map(|child| &child.path);
            let exact = paths.clone().find(|child| child.name() == name);
            found = exact
                .or_else(|| paths.find(|child| comparable_form(child.name()) == wanted))?
                .clone();
        }
        (found != *path).then_some(found)
    }

    /// Whether a search from `root` may have passed over ignored files.
    pub(crate) fn may_ignore(&self, root: &VirtualPath) -> bool {
        let capabilities = self.backend.capabilities();
        let mounts = capabilities.mounts();
        let owner = capabilities.mount_of(root);
        mounts
            .iter()
            .filter(|it| it.path.starts_with(root))
            .chain(owner)
            .any(|it| it.host_dir.is_some() || it.ignores_files)
    }
}

/// A name in lower case and one Unicode form, with no spaces and no invisible characters.
fn comparable_form(name: &str) -> String {
    let is_seen =
        |c: &char| !c.is_whitespace() && !matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    name.nfkc().filter(is_seen).flat_map(char::to_lowercase).collect()
}
