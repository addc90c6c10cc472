//! The system calls that a mount makes, each within the root and the call's filter (rules F1, K1).

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::unix::ffi::OsStringExt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use agentfs_core::{
    Action, CallContext, Error, ErrorKind, Filter, Node, NodeChange, NodeKind, Nodes, Opening,
    Outcome, Result, VirtualPath, async_trait,
};
use agentfs_kit::WithReservedName;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RawMode, Stat, Timespec, Timestamps},
    io::Errno,
};

use crate::{
    Disk, databases, dir,
    errors::At,
    place::{LastLink, Names, Place},
};

#[async_trait]
impl Nodes for Disk {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        if matches!(action, Action::WillWrite) {
            return Ok(Some(Outcome::Done));
        }
        if !context.may_block {
            return self
                .run(path, move |disk, path| disk.perform_now(path, action, &context))
                .await;
        }
        // Nothing beneath a deleted root can succeed, so most of a program's calls need not ask.
        let outcome = self.perform_now(path, action, &context);
        if outcome.is_err() || path.is_root() {
            self.check_root()?;
        }
        outcome
    }
}

impl Disk {
    fn perform_now(
        &self,
        path: &VirtualPath,
        action: Action,
        context: &CallContext,
    ) -> Result<Option<Outcome>> {
        let filter = &context.filter;
        if let Action::Resolve { follow_last } = action {
            return self.resolve(path, follow_last, filter).map(|real| Some(Outcome::Path(real)));
        }
        let place = self.locate_allowed(path, matches!(action, Action::MakeDir(_)), context)?;
        let dir = place.dir();
        let name = &*place.name;
        let done = match action {
            Action::Describe => {
                let stat = place.stat.ok_or_else(|| Error::not_found(path))?;
                return Ok(Some(Outcome::Node(node(&stat))));
            }
            Action::Expose if self.holds_namespaces => return Ok(None),
            Action::Expose => {
                return Ok(Some(Outcome::Exposed { plain: filter.clone(), hears_reads: false }));
            }
            Action::List => return children(path, &place, context).map(Some),
            Action::ReadLink => {
                let target = fs::readlinkat(dir, name, Vec::new()).at(path)?;
                return Ok(Some(Outcome::Target(OsString::from_vec(target.into_bytes()).into())));
            }
            Action::Open(mut opening) => {
                opening.create = opening.create.map(|bits| self.new_mode(bits));
                if context.from_program && opening.write && opening.create.is_none() {
                    self.make_own_to_write(&place).at(path)?;
                }
                return open(&place, opening).at(path).map(Some);
            }
            Action::Remove | Action::RemoveDir => {
                let is_dir = matches!(action, Action::RemoveDir);
                let flags = if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                if !context.from_program {
                    databases::check_not_in_use(dir, name, path)?;
                }
                self.own_links.forget_name(&place);
                return fs::unlinkat(dir, name, flags).at(path).map(|()| Some(Outcome::Done));
            }
            Action::MakeDir(bits) => fs::mkdirat(dir, name, mode(self.new_mode(bits))),
            Action::MakeLink(target) => fs::symlinkat(target, dir, name),
            Action::MakeSpecial(kind, bits) => make_special(&place, kind, bits),
            Action::HardLink(original) => {
                let original = self.locate_allowed(&original, false, context)?;
                if context.from_program {
                    self.link_as_own(&original, &place).at(path)?;
                    Ok(())
                } else {
                    fs::linkat(original.dir(), &original.name, dir, name, AtFlags::empty())
                }
            }
            Action::Change(change) => {
                let old_mode = place.stat.as_ref().map(|stat| mode(node(stat).mode));
                if context.from_program && change.mode.is_some_and(|it| Some(mode(it)) != old_mode)
                {
                    self.make_own(&place).at(path)?;
                }
                change_attributes(&place, change)
            }
            _ => return Ok(None),
        };
        let stat = done.and_then(|()| dir::stat(dir, name)).at(path)?;
        Ok(Some(Outcome::Node(node(&stat.ok_or_else(|| Error::not_found(path))?))))
    }

    fn resolve(
        &self,
        path: &VirtualPath,
        follow_last: bool,
        filter: &Filter,
    ) -> Result<VirtualPath> {
        let last_link = if follow_last { LastLink::Follow } else { LastLink::Keep };
        let place = self.locate_discreetly(path, last_link, filter)?;
        place.check(path, filter)?;
        place.real_path().ok_or_else(|| {
            Error::new(ErrorKind::InvalidPath, "leads to a name that is not a valid path").at(path)
        })
    }

    /// The place of a path whose parent exists, if the filter allows it under both of its names.
    fn locate_allowed(
        &self,
        path: &VirtualPath,
        is_new_dir: bool,
        context: &CallContext,
    ) -> Result<Place> {
        let filter = &context.filter;
        let place = match self.locate_quickly(path, context) {
            Some(place) => place,
            None => self.locate_discreetly(path, LastLink::Keep, filter)?,
        };
        let if_missing = if is_new_dir { FileType::Directory } else { FileType::RegularFile };
        let kind = place.kind().unwrap_or(if_missing);
        if !path.is_root() && !filter.is_open() && !Names::of(path, &place).pass(filter, kind) {
            return Err(Error::filtered(path));
        }
        if place.missing.is_empty() {
            Ok(place)
        } else if place.blocked {
            Err(Error::parent_is_a_file(path))
        } else {
            Err(Error::not_found(path))
        }
    }
}

/// A name that would make too long a path is left out, since no call could then reach it.
fn children(path: &VirtualPath, place: &Place, context: &CallContext) -> Result<Outcome> {
    let names = Names::of(path, place);
    let filter = names.filter_beneath(&context.filter);
    let handle = dir::open_dir(place.dir(), &place.name).at(path)?;
    let mut children = Vec::new();
    let mut unnameable = 0;
    let visit = |name: &OsStr, kind| {
        let names = names.child(name);
        let Some(child) = names.asked() else {
            unnameable += 1;
            return;
        };
        if names.pass(&filter, kind) {
            let stat = dir::stat(&handle, name).ok().flatten();
            children.push((child.name().to_owned(), stat.as_ref().map(node)));
        }
    };
    dir::each_child(&handle, visit).at(path)?;
    if context.extensions.get::<WithReservedName>().is_some() {
        let stat = dir::stat(&handle, dir::TEMP_NAME).at(path)?;
        children.extend(stat.map(|stat| (dir::TEMP_NAME.to_owned(), Some(node(&stat)))));
    }
    Ok(Outcome::Children { children, unnameable })
}

fn open(place: &Place, opening: Opening) -> Result<Outcome, Errno> {
    let mut flags = OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    flags |= match (opening.read, opening.write) {
        (true, true) => OFlags::RDWR,
        (false, true) => OFlags::WRONLY,
        (_, false) => OFlags::RDONLY,
    };
    if opening.append {
        flags |= OFlags::APPEND;
    }
    if opening.create.is_some() {
        flags |= OFlags::CREATE | OFlags::EXCL;
    } else if place.kind().is_some_and(|kind| kind != FileType::RegularFile) {
        // It has been replaced since the kernel looked. Opening a device may itself do something.
        return Err(Errno::STALE);
    } else {
        flags |= OFlags::NONBLOCK;
    }
    let bits = mode(opening.create.unwrap_or_default());
    let file = dir::past_leases(|| fs::openat(place.dir(), &place.name, flags, bits))?;
    let node = node(&fs::fstat(&file)?);
    Ok(Outcome::Opened(File::from(file), node))
}

#[cfg(target_os = "linux")]
fn make_special(place: &Place, kind: NodeKind, bits: u32) -> Result<(), Errno> {
    let kind = match kind {
        NodeKind::Pipe => FileType::Fifo,
        NodeKind::Socket => FileType::Socket,
        _ => return Err(Errno::PERM),
    };
    fs::mknodat(place.dir(), &place.name, kind, mode(bits), 0)
}

#[cfg(not(target_os = "linux"))]
fn make_special(_: &Place, _: NodeKind, _: u32) -> Result<(), Errno> {
    Err(Errno::PERM)
}

fn change_attributes(place: &Place, change: NodeChange) -> Result<(), Errno> {
    if let Some(bits) = change.mode {
        change_mode(place, mode(bits))?;
    }
    if change.accessed.or(change.modified).is_none() {
        return Ok(());
    }
    let times = Timestamps {
        last_access: timespec(change.accessed),
        last_modification: timespec(change.modified),
    };
    fs::utimensat(place.dir(), &place.name, &times, AtFlags::SYMLINK_NOFOLLOW)
}

/// Linux's `chmod` always follows a link, and the name could become one. So it is given a handle.
#[cfg(target_os = "linux")]
fn change_mode(place: &Place, mode: Mode) -> Result<(), Errno> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = fs::openat(place.dir(), &place.name, flags, Mode::empty())?;
    if dir::kind(&fs::fstat(&handle)?) == FileType::Symlink {
        return Err(Errno::OPNOTSUPP);
    }
    fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle)), mode)
}

#[cfg(not(target_os = "linux"))]
fn change_mode(place: &Place, mode: Mode) -> Result<(), Errno> {
    fs::chmodat(place.dir(), &place.name, mode, AtFlags::SYMLINK_NOFOLLOW)
}

/// A file must not come to run as whoever runs agentfs, so it never gets the set-id bits.
pub(crate) fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode((bits & 0o1777) as RawMode)
}

fn timespec(time: Option<SystemTime>) -> Timespec {
    let Some(time) = time else { return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT } };
    let since = |span: Duration| Timespec::try_from(span).unwrap_or_default();
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => since(after),
        Err(before) => -since(before.duration()),
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
fn node(stat: &Stat) -> Node {
    let time = |seconds: i64, nanos: u64| {
        let whole = Duration::from_secs(seconds.unsigned_abs());
        let time =
            if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
        time.and_then(|time| time.checked_add(Duration::from_nanos(nanos))).unwrap_or(UNIX_EPOCH)
    };
    let kind = match dir::kind(stat) {
        FileType::RegularFile => NodeKind::File,
        FileType::Directory => NodeKind::Dir,
        FileType::Symlink => NodeKind::Link,
        FileType::Fifo => NodeKind::Pipe,
        FileType::Socket => NodeKind::Socket,
        _ => NodeKind::Device,
    };
    let modified = time(stat.st_mtime as i64, stat.st_mtime_nsec as u64);
    let mut node = Node::new(kind, stat.st_mode as u32 & 0o7777, modified);
    node.size = stat.st_size as u64;
    node.links = stat.st_nlink as u64;
    node.host_id = Some((stat.st_dev as u64, stat.st_ino as u64));
    node.accessed = time(stat.st_atime as i64, stat.st_atime_nsec as u64);
    node.changed = time(stat.st_ctime as i64, stat.st_ctime_nsec as u64);
    node
}
