//! Keeping a file that is about to lose its only name by giving it another, in the journal. That
//! costs the same at any size, and less than the disk would take to free it.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use agentfs_core::{Capabilities, Node, VirtualPath};
use agentfs_kit::has_other_openers;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

/// A real file that a change is going to remove or replace.
pub(super) struct Doomed {
    pub(super) path: VirtualPath,
    on_host: PathBuf,
    /// Its name in the journal, once it has one.
    link: OnceLock<PathBuf>,
}

impl Doomed {
    pub(super) fn new(path: &VirtualPath, capabilities: &Capabilities) -> Option<Self> {
        let mount = capabilities.mount_of(path)?;
        let relative = VirtualPath::unescape_os(path.relative_to(&mount.path)?);
        let on_host = mount.host_dir.as_ref()?.join(relative);
        Some(Self { path: path.clone(), on_host, link: OnceLock::new() })
    }

    /// Says whether `link` now holds `bytes`, which were read from `seen`. It blocks.
    pub(super) fn keep_as(&self, link: PathBuf, seen: &Node, bytes: &[u8]) -> bool {
        let Some(file) = self.open_if_settled(seen) else { return false };
        let handle = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
        match rustix::fs::linkat(CWD, handle, CWD, &link, AtFlags::SYMLINK_FOLLOW) {
            Ok(()) => self.link.set(link).is_ok(),
            Err(rustix::io::Errno::EXIST) => holds(&link, bytes),
            Err(_) => false,
        }
    }

    /// Gives the file if it is as it was seen, and nothing can change it once its name has gone.
    fn open_if_settled(&self, seen: &Node) -> Option<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&self.on_host, flags, Mode::empty()).ok()?);
        let is_alone = has_other_openers(&file) == Some(false);
        let now = file.metadata().ok()?;
        let is_same = Some((now.dev(), now.ino())) == seen.host_id
            && (now.len(), now.modified().ok()?) == (seen.size, seen.modified);
        (is_alone && is_same && now.nlink() == 1).then_some(file)
    }

    /// Takes the link back, since the change has failed and the file stays. It blocks.
    pub(super) fn spare(&self) {
        if let Some(link) = self.link.get() {
            // A link that stays is never relied on, since its file has two names.
            let _ = fs::remove_file(link);
        }
    }
}

/// A kill may have left a link to a file that is still in use, so one that is there is read.
fn holds(link: &Path, bytes: &[u8]) -> bool {
    fs::symlink_metadata(link).is_ok_and(|it| it.nlink() == 1 && it.len() == bytes.len() as u64)
        && fs::read(link).is_ok_and(|kept| kept == bytes)
}
