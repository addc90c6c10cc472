//! The headers of one file in a patch, as git writes them.

use super::hunks;
use agentfs_changes::State;
use agentfs_core::VirtualPath;

/// Git's mode for a symbolic link.
const LINK: u32 = 0o120_000;

/// A file or a link, before or after.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    name: &'a str,
    /// One of the three that git has.
    mode: u32,
    content: &'a [u8],
}

impl<'a> Side<'a> {
    pub(super) fn of(name: &'a str, state: &State, content: &'a [u8]) -> Option<Self> {
        let mode = match state {
            State::File { mode: Some(mode), .. } if mode & 0o100 != 0 => 0o100_755,
            State::File { .. } => 0o100_644,
            State::Link { .. } => LINK,
            _ => return None,
        };
        Some(Self { name, mode, content })
    }
}

pub(super) struct Section<'a> {
    old: Option<Side<'a>>,
    new: Option<Side<'a>>,
}

/// The name as the disk has it, in quotes and with octal escapes if git would need them.
fn quoted(prefix: &str, name: &str) -> String {
    let bytes = VirtualPath::unescape(name);
    if *bytes == *name.as_bytes() && !name.contains('"') {
        return format!("{prefix}{name}");
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", String::from_iter(bytes.iter().map(escape)))
}

/// The tab tells where a name with a space ends.
fn label(prefix: &str, side: Option<Side<'_>>) -> String {
    match side {
        None => "/dev/null".to_owned(),
        Some(side) if side.name.contains(' ') => quoted(prefix, side.name) + "\t",
        Some(side) => quoted(prefix, side.name),
    }
}

impl<'a> Section<'a> {
    /// To git, a file that becomes a link is one deleted and another made.
    pub(super) fn between(old: Option<Side<'a>>, new: Option<Side<'a>>) -> Vec<Self> {
        match old.zip(new) {
            Some((a, b)) if (a.mode == LINK) != (b.mode == LINK) => {
                vec![Self { old, new: None }, Self { old: None, new }]
            }
            Some((a, b)) if (a.name, a.mode, a.content) == (b.name, b.mode, b.content) => {
                Vec::new()
            }
            _ => vec![Self { old, new }],
        }
    }

    /// Gives how many lines are added and removed.
    pub(super) fn write(&self, patch: &mut Vec<u8>) -> (u64, u64) {
        let (Some(first), Some(last)) = (self.old.or(self.new), self.new.or(self.old)) else {
            return (0, 0);
        };
        let mut lines =
            vec![format!("diff --git {} {}", quoted("a/", first.name), quoted("b/", last.name))];
        if self.old.is_none() {
            lines.push(format!("new file mode {:o}", last.mode));
        } else if self.new.is_none() {
            lines.push(format!("deleted file mode {:o}", first.mode));
        } else if first.mode != last.mode {
            lines.push(format!("old mode {:o}\nnew mode {:o}", first.mode, last.mode));
        }
        if first.name != last.name {
            lines.push(format!("rename from {}", quoted("", first.name)));
            lines.push(format!("rename to {}", quoted("", last.name)));
        }
        let content = |side: Option<Side<'a>>| side.map_or(&[][..], |side| side.content);
        let old = content(self.old);
        let new = content(self.new);
        if old != new {
            lines.push(format!("--- {}\n+++ {}", label("a/", self.old), label("b/", self.new)));
        }
        patch.extend(lines.join("\n").bytes().chain([b'\n']));
        hunks::write(old, new, patch)
    }
}
