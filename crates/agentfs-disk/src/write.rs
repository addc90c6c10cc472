//! Replacing a file atomically, under its directory's lock (rules W2, W3, E4 and K3).

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::FileExt},
    sync::Arc,
    time::SystemTime,
};

use agentfs_core::{
    EditOptions, Edited, Error, ErrorKind, Filter, Precondition, Result, Upload, VirtualPath,
    WriteOptions, Written,
};
use agentfs_kit::{CallContextExt, has_other_openers};
use rustix::{
    fs::{self, Access, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid},
    io::Errno,
};

use crate::{
    Disk, databases,
    dir::{self, TEMP_NAME},
    errors::At,
    nodes,
    place::Place,
    read,
};

/// How often to start again when another program changes the file, or a directory on the way.
const ATTEMPTS: usize = 16;
/// The umask narrows it.
const NEW_FILE: Mode = Mode::from_raw_mode(0o666);

#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Create,
    Fail,
}

/// What a change makes of a file, with its directory locked.
enum NewContent<'a> {
    /// These bytes replace it.
    New(Cow<'a, [u8]>),
    /// These do, unless another program has changed it since they were worked out from it.
    Derived(Vec<u8>),
    /// As `Derived`, and it starts again too if another program has opened it.
    Appended(Vec<u8>),
    /// This file does.
    Uploaded(&'a Upload),
    /// It has already been changed where it lies.
    Written(Written),
}

/// What is to take a file's place.
struct NewFile<'a> {
    bytes: Cow<'a, [u8]>,
    time: Option<SystemTime>,
    /// Only the file as it was seen may be replaced.
    is_conditional: bool,
    /// Only a file that no other program has open may be replaced.
    spares_open_file: bool,
    is_private: bool,
}

impl<'a> NewFile<'a> {
    fn plain(bytes: impl Into<Cow<'a, [u8]>>, is_conditional: bool) -> Self {
        Self {
            bytes: bytes.into(),
            time: None,
            is_conditional,
            spares_open_file: false,
            is_private: false,
        }
    }
}

impl Disk {
    pub(crate) fn upload_file(&self, file: &Upload, filter: &Filter) -> Result<Written> {
        self.settings.check_size(&file.path, file.bytes.len() as u64)?;
        let content = |locked: &OwnedFd, place: &Place| {
            let old = self.in_place(locked, place, &file.path);
            let grown = old.map(|old| old.grow_to(&file.bytes)).transpose()?.flatten();
            Ok(grown.map_or(NewContent::Uploaded(file), NewContent::Written))
        };
        self.replace(&file.path, filter, &file.precondition, IfMissing::Create, content)
    }

    pub(crate) fn write_file(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Written> {
        let WriteOptions { append, precondition, context, .. } = options;
        let settings = &self.settings.reading(context.encoding());
        let mut old_form = None;
        let content = |locked: &OwnedFd, place: &Place| {
            let in_place = append.then(|| self.in_place(locked, place, path)).flatten();
            if let Some(file) = &in_place
                && let Some(written) = file.append_text(text, settings)?
            {
                old_form = written.extensions.get().copied();
                return Ok(NewContent::Written(written));
            }
            let bytes = match place.stat.map(|_| self.read_old(place, path)) {
                Some(Ok(old)) => {
                    let (bytes, form) = agentfs_kit::write(path, &old, text, options, settings)?;
                    old_form = form;
                    if let Some((file, added)) = in_place.zip(bytes.strip_prefix(&old[..])) {
                        return Ok(match file.append(added)? {
                            Some(written) => NewContent::Written(written),
                            None => NewContent::Appended(bytes),
                        });
                    }
                    bytes
                }
                Some(Err(error)) if *append => return Err(error),
                // A file that cannot be read, as one that is too large, may still be replaced.
                _ => text.into(),
            };
            Ok(if *append { NewContent::Derived(bytes) } else { NewContent::New(bytes.into()) })
        };
        let written =
            self.replace(path, &context.filter, precondition, IfMissing::Create, content)?;
        Ok(agentfs_kit::with_old_form(written, old_form))
    }

    pub(crate) fn edit_file(&self, path: &VirtualPath, options: &EditOptions) -> Result<Edited> {
        let settings = self.settings.reading(options.context.encoding());
        let mut count = 0;
        let content = |_: &OwnedFd, place: &Place| {
            let old = self.read_old(place, path)?;
            let (bytes, replaced) =
                agentfs_kit::edit(path, &old, &options.replacements, &settings)?;
            count = replaced;
            Ok(NewContent::Derived(bytes))
        };
        let written = self.replace(
            path,
            &options.context.filter,
            &options.precondition,
            IfMissing::Fail,
            content,
        )?;
        Ok(Edited::new(written, count))
    }

    fn read_old(&self, place: &Place, path: &VirtualPath) -> Result<Vec<u8>> {
        let (file, entry) = read::open(place, path)?;
        self.read_whole(file, &entry)
    }

    /// Locks the file's directory, checks the precondition, and puts in place what `content` gives.
    /// Other programs take no lock, so `content` is called again if one has come between.
    fn replace<'a>(
        &self,
        path: &VirtualPath,
        filter: &Filter,
        precondition: &Precondition,
        if_missing: IfMissing,
        mut content: impl FnMut(&OwnedFd, &Place) -> Result<NewContent<'a>>,
    ) -> Result<Written> {
        let check = |place: &Place| match &place.stat {
            None if if_missing == IfMissing::Fail => Err(Error::not_found(path)),
            stat => precondition.check(path, stat.as_ref().map(dir::version).as_ref()),
        };
        for _ in 0..ATTEMPTS {
            let mut place = self.locate_file(path, filter)?;
            // A write that is refused must not leave new directories behind.
            check(&place)?;
            if place.blocked {
                return Err(Error::parent_is_a_file(path));
            }
            let locked = self
                .make_parents(&mut place)
                .and_then(|()| dir::lock(place.dir(), ".", self.settings.timeout));
            let locked = match locked {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::EXIST) => continue,
                locked => locked.at(path)?,
            };
            place.stat = dir::stat(&locked, &place.name).at(path)?;
            if place.kind().is_some_and(|kind| kind != FileType::RegularFile) {
                continue;
            }
            check(&place)?;
            if let Some(stat) = &place.stat {
                check_writable(&locked, &place.name, stat, path)?;
                databases::check_not_in_use(&locked, &place.name, path)?;
            }
            let is_conditional = *precondition != Precondition::Any;
            let new = match content(&locked, &place)? {
                NewContent::New(bytes) => NewFile::plain(bytes, is_conditional),
                NewContent::Derived(bytes) => NewFile::plain(bytes, true),
                NewContent::Appended(bytes) => {
                    NewFile { spares_open_file: true, ..NewFile::plain(bytes, true) }
                }
                NewContent::Uploaded(file) => NewFile {
                    time: file.modified,
                    is_private: file.is_private,
                    ..NewFile::plain(&file.bytes[..], is_conditional)
                },
                NewContent::Written(written) => return Ok(written),
            };
            match self.install(&locked, &place.name, place.stat.as_ref(), &new) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::STALE) => {}
                // The directory was deleted. Linux says "not permitted" to an unnamed file there.
                Err(_) if fs::fstat(&locked).is_ok_and(|dir| dir.st_nlink == 0) => {}
                stat => {
                    return Ok(Written::new(dir::version(&stat.at(path)?), new.bytes.len() as u64));
                }
            }
        }
        let message =
            "another program keeps changing it or its directory, so nothing was done. Try again";
        Err(Error::new(ErrorKind::Unavailable, message).at(path))
    }

    pub(crate) fn make_parents(&self, place: &mut Place) -> Result<(), Errno> {
        for name in std::mem::take(&mut place.missing) {
            match fs::mkdirat(place.dir(), &name, nodes::mode(self.new_mode(0o777))) {
                // Whoever was first may have spelled it in another case, so it is looked up again.
                Err(Errno::EXIST) if self.holds_namespaces && place.dirs.is_empty() => {
                    return Err(Errno::EXIST);
                }
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error),
            }
            if self.sync {
                fs::fsync(dir::open_dir(place.dir(), ".")?)?;
            }
            let entered = dir::enter(place.dir(), &name)?;
            place.dirs.push((name, Arc::new(entered)));
        }
        Ok(())
    }

    /// Writes a new file in the locked `dir`, and renames it to `name`. It fails with `ESTALE` if it is
    /// conditional, and `name` is no longer `old`.
    fn install(
        &self,
        dir: &OwnedFd,
        name: &OsStr,
        old: Option<&Stat>,
        new: &NewFile<'_>,
    ) -> io::Result<Stat> {
        let NewFile { bytes, time, is_conditional, spares_open_file, is_private } = new;
        let clear = || fs::unlinkat(dir, TEMP_NAME, AtFlags::empty());
        // The lock is ours, so a file of this name is what a killed process left.
        let _ = clear();
        let fill = |mut file: File| {
            if let Some(old) = old {
                inherit(&file, dir, name, old)?;
            } else if self.is_private || *is_private {
                fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
            }
            file.write_all(bytes)?;
            // The kernel's own clock ticks too slowly to tell two quick writes apart.
            file.set_modified(time.unwrap_or_else(SystemTime::now))?;
            if self.sync {
                file.sync_all()?;
            }
            Ok(file)
        };
        let renamed = create_temp(dir, fill).and_then(|file| {
            // Writing and syncing take long enough for a person to save, so look again.
            let is_open = |old| has_other_openers(&old) == Some(true);
            if *spares_open_file && dir::open_file(dir, name).is_ok_and(is_open)
                || *is_conditional
                    && dir::stat(dir, name)?.as_ref().map(dir::version) != old.map(dir::version)
            {
                return Err(Errno::STALE.into());
            }
            match rename_temp(dir, name, old.is_some() || !is_conditional) {
                Ok(()) => Ok(file),
                Err(Errno::EXIST) => Err(Errno::STALE.into()),
                Err(Errno::BUSY) => overwrite(dir, name, bytes).inspect(|_| _ = clear()),
                Err(error) => Err(error.into()),
            }
        });
        let file = renamed.inspect_err(|_| _ = clear())?;
        match &self.unsynced {
            Some(unsynced) => unsynced.add(dir)?,
            None if self.sync => fs::fsync(dir)?,
            None => {}
        }
        Ok(fs::fstat(file)?)
    }
}

/// Gives [`TEMP_NAME`] the name `name`.
fn rename_temp(dir: &OwnedFd, name: &OsStr, may_replace: bool) -> Result<(), Errno> {
    if !may_replace {
        #[cfg(any(target_os = "linux", target_vendor = "apple"))]
        match fs::renameat_with(dir, TEMP_NAME, dir, name, fs::RenameFlags::NOREPLACE) {
            // Not every file system has it.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            renamed => return renamed,
        }
    }
    fs::renameat(dir, TEMP_NAME, dir, name)
}

/// Changes a file that is itself a mount point, as one that Docker binds in is. Nothing can be
/// renamed over it, so this is the one write that a kill can tear.
fn overwrite(dir: &OwnedFd, name: &OsStr, bytes: &[u8]) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(fs::openat(dir, name, flags, Mode::empty())?);
    let old_size = file.metadata()?.len();
    let (head, growth) = bytes.split_at(bytes.len().min(old_size.try_into().unwrap_or(usize::MAX)));
    // What needs new room goes first, so that a full disk is met before any old byte is touched.
    file.write_all_at(growth, old_size).inspect_err(|_| _ = file.set_len(old_size))?;
    file.write_all_at(head, 0)?;
    file.set_len(bytes.len() as u64)?;
    let _ = file.set_modified(SystemTime::now());
    file.sync_all()?;
    Ok(file)
}

/// Makes the file [`TEMP_NAME`]. Where it can, it fills the file before giving it any name, so that
/// a kill leaves nothing behind.
pub(crate) fn create_temp(
    dir: &OwnedFd,
    fill: impl Fn(File) -> io::Result<File>,
) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    if let Ok(unnamed) = fs::openat(dir, ".", flags | OFlags::TMPFILE, NEW_FILE) {
        let file = fill(unnamed.into())?;
        let source = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
        if fs::linkat(fs::CWD, source, dir, TEMP_NAME, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(file);
        }
    }
    fill(fs::openat(dir, TEMP_NAME, flags | OFlags::CREATE | OFlags::EXCL, NEW_FILE)?.into())
}

/// Gives `file` the owner, the mode and the extended attributes of `name`, which is `old`.
pub(crate) fn inherit(file: &File, dir: &OwnedFd, name: &OsStr, old: &Stat) -> io::Result<()> {
    keep_owner_and_mode(file, old)?;
    #[cfg(target_os = "linux")]
    keep_attributes(file, &dir::open_file(dir, name)?)?;
    #[cfg(not(target_os = "linux"))]
    let _ = (dir, name);
    Ok(())
}

fn keep_owner_and_mode(file: &File, old: &Stat) -> io::Result<()> {
    let owner = Uid::from_raw(old.st_uid);
    let group = Gid::from_raw(old.st_gid);
    let mut mode = Mode::from_raw_mode(old.st_mode);
    // Only root may give a file away. Anyone else who may write to it becomes its owner.
    if fs::fchown(file, Some(owner), Some(group)).is_err() {
        mode -= Mode::SUID | Mode::SGID;
        let _ = fs::fchown(file, None, Some(group));
    }
    Ok(fs::fchmod(file, mode)?)
}

/// Copies the extended attributes, the ACL among them.
#[cfg(target_os = "linux")]
fn keep_attributes(file: &File, old: &File) -> io::Result<()> {
    const ACL: &[u8] = b"system.posix_acl_access";
    /// These vouch for the old content, so any write would void them.
    const OF_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];
    /// The most that Linux allows for a value, and for the list of names.
    const MAX_BYTES: usize = 64 << 10;

    // The new file may have inherited one from its directory.
    let _ = fs::fremovexattr(file, ACL);
    let mut names = vec![0; MAX_BYTES];
    let length = fs::flistxattr(old, &mut names[..]).unwrap_or_default();
    let names = names[..length].split(|byte| *byte == 0);
    for name in names.filter(|name| !name.is_empty() && !OF_CONTENT.contains(name)) {
        let mut value = vec![0; MAX_BYTES];
        let copied = fs::fgetxattr(old, name, &mut value[..]).and_then(|length| {
            fs::fsetxattr(file, name, &value[..length], fs::XattrFlags::empty())
        });
        // Only the system may set the others, such as a label. And without its ACL, a mode's group
        // bits would be a grant, where they were only a ceiling.
        if name == ACL || name.starts_with(b"user.") {
            copied?;
        }
    }
    Ok(())
}

/// A rename would replace a read-only file without complaint, and root may write to anything.
pub(crate) fn check_writable(
    dir: &OwnedFd,
    name: &OsStr,
    stat: &Stat,
    path: &VirtualPath,
) -> Result<()> {
    if stat.st_mode & 0o222 == 0 {
        let message = "permission denied: the file is read-only";
        return Err(Error::new(ErrorKind::PermissionDenied, message).at(path));
    }
    fs::accessat(dir, name, Access::WRITE_OK, AtFlags::EACCESS).at(path)
}
