//! The host directory that holds a lasting home, which the commands of several processes can write.
//!
//! Bubblewrap follows links on the way to a mount point, and a directory is safe from being replaced
//! by one only in the sandboxes that have it mounted. So all who share a home mount the same
//! directories in it, its *pins*. The list of those grows only while one process has the home to
//! itself. A process that needs more pins than the others have gets another home.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::{Path, PathBuf},
};

use agentfs_core::VirtualPath;
use agentfs_kit::private;
use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, symlinkat, unlinkat},
    io::Errno,
};

use super::{bind::MountPoints, mount_table::make_dir};

#[derive(Debug)]
pub(super) struct HomeDir {
    slot: PathBuf,
    /// Each is a path from the home, and comes after those that hold it.
    pins: BTreeSet<VirtualPath>,
    _shared: File,
}

/// Opens a file in `dir` that is there only to be locked.
pub(super) fn lock_file(dir: &Path) -> io::Result<File> {
    private::create_dir(dir)?;
    private::file_options().create(true).append(true).open(dir.join("lock"))
}

/// Locks `file` unless someone has it, and says whether it did.
pub(super) fn take(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl HomeDir {
    /// Takes the first home in `store` that can have `needed` among its pins. It blocks.
    pub(super) fn claim(store: &Path, needed: &BTreeSet<VirtualPath>) -> io::Result<Self> {
        // A lock is let go for a moment as it is turned into a shared one.
        let turn = lock_file(store)?;
        turn.lock()?;
        let mut number = 0_u64;
        loop {
            let slot = store.join(number.to_string());
            let lock = lock_file(&slot)?;
            let is_alone = take(&lock)?;
            lock.lock_shared()?;
            let mut home = Self { pins: read_pins(&slot)?, slot, _shared: lock };
            if is_alone {
                home.pins.extend(needed.iter().cloned());
                home.make_pins()?;
            }
            if home.pins.is_superset(needed) {
                return Ok(home);
            }
            number += 1;
        }
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.slot.join("files")
    }

    /// Each pin as a path from the home, and as a host directory.
    pub(super) fn pins(&self) -> impl Iterator<Item = (&VirtualPath, PathBuf)> {
        self.pins.iter().map(|pin| (pin, self.dir().join(relative(pin))))
    }

    /// No command is running, so what is found to be a directory stays one.
    fn make_pins(&self) -> io::Result<()> {
        for dir in [self.dir()].into_iter().chain(self.pins().map(|(_, dir)| dir)) {
            make_dir(&dir, MountPoints::Forced)?;
            fs::set_permissions(dir, PermissionsExt::from_mode(0o700))?;
        }
        let list = String::from_iter(self.pins.iter().map(|pin| format!("{pin}\0")));
        write_private(&self.slot.join("pins"), &list)
    }

    /// Writes a file, unless it is there and was last given the same text. It blocks.
    pub(super) fn give_file(&self, path: &VirtualPath, text: &str) -> io::Result<()> {
        let record = self.slot.join("given").join(relative(path));
        let is_there = self.dir().join(relative(path)).symlink_metadata().is_ok();
        if fs::read_to_string(&record).unwrap_or_default() == text && (is_there || text.is_empty())
        {
            return Ok(());
        }
        self.replace(path, |dir, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?)
                .write_all(text.as_bytes())
        })?;
        record.parent().map_or(Ok(()), private::create_dir)?;
        write_private(&record, text)
    }

    /// It blocks.
    pub(super) fn give_link(&self, path: &VirtualPath, target: &VirtualPath) -> io::Result<()> {
        let target = VirtualPath::unescape_os(target.as_str());
        self.replace(path, |dir, name| Ok(symlinkat(&*target, dir, name)?))
    }

    /// Has `make` make something under a new name, and moves that to `path`. No link is followed.
    fn replace(
        &self,
        path: &VirtualPath,
        make: impl FnOnce(&OwnedFd, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut dir = enter(CWD, self.dir().as_os_str())?;
        for name in path.parent().iter().flat_map(VirtualPath::segments) {
            let name = VirtualPath::unescape_os(name);
            match mkdirat(&dir, &*name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => dir = enter(&dir, &name)?,
                Err(error) => return Err(error.into()),
            }
        }
        let new = format!(".agentfs-{:x}", fastrand::u64(..));
        let name = VirtualPath::unescape_os(path.name());
        let replaced = make(&dir, &new).and_then(|()| Ok(renameat(&dir, &new, &dir, &*name)?));
        if replaced.is_err() {
            let _ = unlinkat(&dir, &new, AtFlags::empty());
        }
        replaced
    }
}

fn write_private(file: &Path, text: &str) -> io::Result<()> {
    private::file_options()
        .create(true)
        .write(true)
        .truncate(true)
        .open(file)?
        .write_all(text.as_bytes())
}

fn enter(dir: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(dir, name, flags, Mode::empty())?)
}

/// A path without its leading `/`, to join to a host directory.
pub(super) fn relative(path: &VirtualPath) -> PathBuf {
    VirtualPath::unescape_os(&path.as_str()[1..]).into_owned().into()
}

fn read_pins(slot: &Path) -> io::Result<BTreeSet<VirtualPath>> {
    let list = match fs::read_to_string(slot.join("pins")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        list => list?,
    };
    // A crash may have cut the last one short.
    let whole = list.split_inclusive('\0').filter_map(|pin| pin.strip_suffix('\0'));
    Ok(whole.filter_map(|pin| VirtualPath::parse_exact(pin).ok()).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn claim(store: &Path, pins: &[&str]) -> HomeDir {
        HomeDir::claim(store, &pins.iter().map(|pin| pin.parse().unwrap()).collect()).unwrap()
    }

    #[test]
    fn a_home_is_shared_only_by_those_who_pin_the_same() {
        let store = tempfile::tempdir().unwrap();
        let first = claim(store.path(), &["/a", "/a/b"]);
        let second = claim(store.path(), &["/a"]);
        assert_eq!((second.dir(), second.pins().count()), (first.dir(), 2));
        assert_ne!(claim(store.path(), &["/c"]).dir(), first.dir());
    }

    #[test]
    fn a_planted_link_is_never_followed() {
        let (store, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (slot, path) = (store.path().join("0/files"), |text: &str| text.parse().unwrap());
        fs::create_dir_all(&slot).unwrap();
        for name in ["pin", "dir"] {
            symlink(&outside, slot.join(name)).unwrap();
        }
        symlink(outside.path().join("f"), slot.join("file")).unwrap();

        let home = claim(store.path(), &["/pin", "/pin/inner"]);
        home.give_file(&path("/file"), "text").unwrap();
        home.give_file(&path("/dir/file"), "text").unwrap_err();
        assert!(slot.join("pin/inner").is_dir() && slot.join("file").is_file());
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    }

    #[test]
    fn a_commands_edit_stays_until_the_given_text_changes() {
        let store = tempfile::tempdir().unwrap();
        let (home, path) = (claim(store.path(), &[]), "/rc".parse().unwrap());
        home.give_file(&path, "one").unwrap();
        fs::write(home.dir().join("rc"), "edited").unwrap();
        for (given, found) in [("one", "edited"), ("two", "two"), ("", "")] {
            home.give_file(&path, given).unwrap();
            assert_eq!(fs::read_to_string(home.dir().join("rc")).unwrap(), found);
        }
    }
}
