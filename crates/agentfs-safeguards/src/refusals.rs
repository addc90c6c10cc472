//! What the agent is told. Each refusal names the one setting that lifts it.

use agentfs_core::{Error, VirtualPath};

pub(crate) const PLACEHOLDERS: &str =
    "The program was given its names, with placeholders for values";

pub(crate) fn still_open(path: &VirtualPath) -> Error {
    autorun(path, "the user's git would obey it, and a program still has it open for writing")
}

pub(crate) fn secret(path: &VirtualPath) -> Error {
    Error::filtered(path).reworded(
        "permission denied: it holds secrets that git does not track. The user's setting \
         show_secrets shows those",
    )
}

/// `why` says what the host would do with the change.
pub(crate) fn autorun(path: &VirtualPath, why: &str) -> Error {
    Error::filtered(path)
        .reworded(format!("permission denied: {why}. The user's setting allow_autorun allows that"))
}

pub(crate) fn setting(path: &VirtualPath) -> Error {
    autorun(
        path,
        "the user's editor, shell, git or MCP client would run what it names, outside any sandbox",
    )
}

pub(crate) fn hook(path: &VirtualPath) -> Error {
    autorun(path, "the user's git would run it, or what it names, outside any sandbox")
}

pub(crate) fn history(path: &VirtualPath) -> Error {
    autorun(path, "it holds a repository's history, and stays where it is")
}
