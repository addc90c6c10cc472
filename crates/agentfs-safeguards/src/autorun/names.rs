//! The files that editors, shells and MCP clients act on when they merely open a directory.

use crate::area::{is_one_of, is_package};

pub(super) const FILES: &[&str] = &[
    ".aider.conf.yml",
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".cshrc",
    ".devcontainer.json",
    ".dir-locals.el",
    ".envrc",
    ".exrc",
    ".gitconfig",
    ".kshrc",
    ".lazy.lua",
    ".lefthook.yml",
    ".lvimrc",
    ".mcp.json",
    ".mise.local.toml",
    ".mise.toml",
    ".nvim.lua",
    ".nvimrc",
    ".pre-commit-config.yaml",
    ".profile",
    ".ripgreprc",
    ".tcshrc",
    ".vimrc",
    ".zlogin",
    ".zlogout",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "lefthook-local.yml",
    "lefthook.yaml",
    "lefthook.yml",
    "mise.local.toml",
    "mise.toml",
    "opencode.json",
    "opencode.jsonc",
];
/// Clients keep adding kinds of file to these, so all that is in them counts.
pub(super) const DIRS: &[&str] = &[
    ".amazonq",
    ".claude",
    ".codex",
    ".continue",
    ".cursor",
    ".devcontainer",
    ".direnv",
    ".gemini",
    ".helix",
    ".husky",
    ".idea",
    ".kiro",
    ".lefthook",
    ".opencode",
    ".qwen",
    ".roo",
    ".vscode",
    ".windsurf",
    ".zed",
];
/// These are only ever read.
const INERT: [&str; 4] = [".gitignore", "extensions.json", "CLAUDE.md", "AGENTS.md"];

/// If the relative `path` is such a setting, how many segments lead to the directory that it is for.
pub(crate) fn setting_depth(path: &str) -> Option<usize> {
    let names = Vec::from_iter(path.split('/'));
    let (name, dirs) = names.split_last()?;
    // Claude Code keeps whole checkouts in its directory.
    let checkout =
        dirs.windows(3).rposition(|it| it[..2] == [".claude", "worktrees"]).map_or(0, |at| at + 3);
    let is_rule = dirs.contains(&"rules") && (name.ends_with(".md") || name.ends_with(".mdc"));
    let depth = match names[checkout..].iter().position(|it| is_one_of(it, DIRS)) {
        Some(_) if is_rule || is_one_of(name, &INERT) => return None,
        Some(at) => checkout + at,
        None if is_one_of(name, FILES) || name.ends_with(".code-workspace") => dirs.len(),
        None => return None,
    };
    (!is_package(&names[..depth].join("/"))).then_some(depth)
}

#[cfg(test)]
mod tests {
    use super::setting_depth;

    #[test]
    fn a9_settings_are_known_at_any_depth_but_not_in_packages() {
        for (path, depth) in [
            (".mcp.json", Some(0)),
            (".MCP.json", Some(0)),
            (".vscode", Some(0)),
            ("apps/web/.claude/hooks/stop.sh", Some(2)),
            (".claude/worktrees/fix/.envrc", Some(3)),
            (".claude/worktrees/fix/src/main.rs", None),
            (".claude/node_modules/a/.mcp.json", Some(0)),
            (".cursor/rules/style.mdc", None),
            (".vscode/extensions.json", None),
            ("node_modules/a/.vscode/tasks.json", None),
            ("src/settings.json", None),
        ] {
            assert_eq!(setting_depth(path), depth, "{path}");
        }
    }
}
