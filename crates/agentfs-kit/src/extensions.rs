//! What callers and layers tell each other through [`Extensions`](agentfs_core::Extensions).

use agentfs_core::{Bytes, CallContext, Capabilities, Error, Mount, VirtualPath};

use crate::waiting::Waiting;

#[derive(Debug, PartialEq)]
struct Encoding(&'static str);

#[derive(Debug, PartialEq)]
struct Exempt(VirtualPath);

#[derive(Debug, PartialEq)]
struct NeverAsk;

/// What a call carries for the layers, and for the handling of text.
pub trait CallContextExt: Sized {
    /// The WHATWG name of the encoding of any file whose bytes leave that open (rule T2). It takes
    /// the place of the backend's own setting, or of a guess.
    fn encoding(&self) -> Option<&'static str>;

    /// Sets the [`encoding`](Self::encoding).
    fn set_encoding(&mut self, encoding: Option<&'static str>);

    /// A directory that the program running the agent keeps for itself, such as the one for
    /// offloaded results. Permission rules do not apply inside it, for this call (rule O3).
    fn exempt_dir(&self) -> Option<&VirtualPath>;

    /// Sets the [`exempt_dir`](Self::exempt_dir).
    #[must_use]
    fn exempt(self, dir: impl Into<Option<VirtualPath>>) -> Self;

    /// Whether a person may be asked to approve the call.
    fn may_ask(&self) -> bool;

    /// Marks a call that is only a guess at what was meant, so that it fails rather than ask a
    /// person (rule A5).
    #[must_use]
    fn never_ask(self, never_ask: bool) -> Self;

    /// Where the call tells of its waits. Nobody hears of them unless a state has been set.
    fn waiting(&self) -> Waiting;

    /// Gives the call a state of its own to tell of its waits in, since a caller may use one context
    /// for many calls.
    fn nest_waiting(&mut self) -> Waiting;
}

impl CallContextExt for CallContext {
    fn encoding(&self) -> Option<&'static str> {
        self.extensions.get().map(|Encoding(name)| *name)
    }

    fn set_encoding(&mut self, encoding: Option<&'static str>) {
        self.extensions.set(encoding.map(Encoding));
    }

    fn exempt_dir(&self) -> Option<&VirtualPath> {
        self.extensions.get().map(|Exempt(dir)| dir)
    }

    fn exempt(mut self, dir: impl Into<Option<VirtualPath>>) -> Self {
        self.extensions.set(dir.into().map(Exempt));
        self
    }

    fn may_ask(&self) -> bool {
        self.extensions.get::<NeverAsk>().is_none()
    }

    fn never_ask(mut self, never_ask: bool) -> Self {
        self.extensions.set(never_ask.then_some(NeverAsk));
        self
    }

    fn waiting(&self) -> Waiting {
        self.extensions.get().cloned().unwrap_or_default()
    }

    fn nest_waiting(&mut self) -> Waiting {
        let nested = self.extensions.get().map(Waiting::nested).unwrap_or_default();
        self.extensions.set(Some(nested.clone()));
        nested
    }
}

/// The WHATWG name of the encoding in which a mount reads text that is not Unicode, unless it
/// guesses (rule T2).
pub fn legacy_encoding(mount: &Mount) -> Option<&'static str> {
    mount.extensions.get().map(|Encoding(name)| *name)
}

pub(crate) fn set_legacy_encoding(mount: &mut Mount, encoding: Option<&'static str>) {
    mount.extensions.set(encoding.map(Encoding));
}

/// Marks a mount that is scratch with the directories in it that last all the same.
#[derive(Debug, PartialEq)]
pub struct Lasting(pub Vec<VirtualPath>);

/// Whether a file at `path` is gone when this process ends.
pub fn is_scratch(capabilities: &Capabilities, path: &VirtualPath) -> bool {
    let holds_it = |Lasting(dirs): &Lasting| dirs.iter().any(|dir| path.starts_with(dir));
    let mount = capabilities.mount_of(path);
    mount.is_some_and(|mount| mount.is_scratch && !mount.extensions.get().is_some_and(holds_it))
}

/// Marks a mount whose changes a history records, so that they can be undone.
#[derive(Debug, PartialEq)]
pub struct Recorded;

/// Marks a call whose listings of real files are to have the name that a disk keeps for its
/// temporary file. A program may have moved something there.
#[derive(Debug, PartialEq)]
pub struct WithReservedName;

/// Marks the calls for a program that is given real open files, so that no
/// [`WillWrite`](agentfs_core::Action::WillWrite) comes before each of its writes.
#[derive(Debug, PartialEq)]
pub struct WritesUnheard;

/// Marks a [`WillWrite`](agentfs_core::Action::WillWrite) that holds past the end of its command,
/// since a background job has the file open.
#[derive(Debug, PartialEq)]
pub struct StaysOpen;

/// Marks the refusal of a hidden file with what a program may be given in its place.
#[derive(Debug, PartialEq)]
pub struct StandIn(pub Bytes);

/// Marks the error of a read that starts past the end of its file.
#[derive(Debug, PartialEq)]
pub struct PastTheEnd {
    /// How many lines the file has.
    pub lines: u64,
}

/// An error's message before an option was suggested in it.
#[derive(Debug, PartialEq)]
struct WithoutOption(String);

/// Advice in an error that not every caller can take.
pub trait ErrorExt {
    /// Ends the message with words that suggest an option.
    #[must_use]
    fn suggesting_option(self, words: &str) -> Self;

    /// The error as it was before any [suggestion](Self::suggesting_option).
    #[must_use]
    fn without_suggested_option(self) -> Self;
}

impl ErrorExt for Error {
    fn suggesting_option(mut self, words: &str) -> Self {
        let plain = self.message().to_owned();
        let message = format!("{plain}{words}");
        self.extensions.set(Some(WithoutOption(plain)));
        self.reworded(message)
    }

    fn without_suggested_option(self) -> Self {
        match self.extensions.get().map(|WithoutOption(plain)| plain.clone()) {
            Some(plain) => self.reworded(plain),
            None => self,
        }
    }
}
