//! The kernel's requests, each handed to [`Files`] and answered.
//!
//! Extended attributes are left to the defaults, so the kernel stops asking for them.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::SystemTime,
};

use agentfs_core::{Action, Node, NodeChange, NodeKind, Opening, VirtualPath};
use fuser::{
    AccessFlags, BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, InitFlags, KernelConfig, LockOwner, OpenAccMode, OpenFlags, Owner,
    RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry,
    ReplyLock, ReplyOpen, ReplyStatfs, ReplyWrite, Request, RequestId, TimeOrNow, WriteFlags,
};
use nix::libc::{F_UNLCK, F_WRLCK};
use rustix::fs::OFlags;

use super::{
    files::{Files, Handle, Opened},
    freshness::{FRESH_FOR, fresh_for},
    inodes::Ino,
    locks::{self, END, Lock, Style},
};
use crate::by_path::failure::Answer;

const MAX_WRITE_BYTES: u32 = 1 << 20;
/// Numbers are never used again while the kernel knows them.
const GENERATION: Generation = Generation(0);

pub(crate) struct Fuse {
    pub(crate) files: Arc<Files>,
    /// The user and the group that everything shows as having.
    pub(crate) owner: (u32, u32),
}

impl Fuse {
    /// Passes on the answer to a request that may have changed something, and counts the change, so
    /// that listings under way stop trusting the attributes that they hold.
    fn changed<T>(&self, answer: T) -> T {
        self.files.changes.fetch_add(1, Ordering::SeqCst);
        answer
    }

    fn attributes(&self, ino: Ino, node: &Node) -> FileAttr {
        FileAttr {
            ino: INodeNo(ino),
            size: node.size,
            blocks: node.size.div_ceil(512),
            atime: node.accessed,
            mtime: node.modified,
            ctime: node.changed,
            crtime: node.modified,
            kind: match node.kind {
                NodeKind::File => FileType::RegularFile,
                NodeKind::Dir => FileType::Directory,
                NodeKind::Link => FileType::Symlink,
                NodeKind::Pipe => FileType::NamedPipe,
                NodeKind::Socket => FileType::Socket,
                _ => FileType::CharDevice,
            },
            perm: (node.mode & 0o7777) as u16,
            nlink: node.links.try_into().unwrap_or(u32::MAX),
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            // Programs size their buffers by it, and each read or write is a trip to this process.
            blksize: 128 << 10,
            flags: 0,
        }
    }

    fn entry(&self, reply: ReplyEntry, parent: INodeNo, name: &str, found: Answer<(Ino, Node)>) {
        self.files.freshness.tell(parent.0, name);
        match found {
            Ok((ino, node)) => {
                reply.entry(&fresh_for(name), &self.attributes(ino, &node), GENERATION)
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn described(&self, reply: ReplyAttr, ino: Ino) {
        match self.files.describe(ino) {
            Ok(node) => reply.attr(&FRESH_FOR, &self.attributes(ino, &node)),
            Err(errno) => reply.error(errno),
        }
    }

    /// With no `waits`, it unlocks.
    fn set_lock(
        &self,
        id: RequestId,
        ino: Ino,
        style: Style,
        lock: Lock,
        waits: Option<bool>,
        reply: ReplyEmpty,
    ) {
        let Some(waits) = waits else {
            self.files.locks.unlock(ino, style, lock);
            return reply.ok();
        };
        match self.files.subject_of_lock(ino, lock.handle, style) {
            Ok(subject) => {
                self.files.locks.ask(locks::Request { id, style, subject, lock, waits, reply });
            }
            Err(errno) => reply.error(errno),
        }
    }
}

fn whole_file(handle: FileHandle, owner: LockOwner, kind: i32, pid: u32) -> Lock {
    let is_exclusive = kind == F_WRLCK;
    Lock { owner: owner.0, handle: handle.0, pid, first: 0, last: END, is_exclusive }
}

fn done(reply: ReplyEmpty, answer: Answer<()>) {
    match answer {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

fn has(flags: OpenFlags, flag: OFlags) -> bool {
    OFlags::from_bits_retain(flags.0.cast_unsigned()).contains(flag)
}

fn opening(flags: OpenFlags) -> Opening {
    let access = flags.acc_mode();
    let writes = access != OpenAccMode::O_RDONLY || has(flags, OFlags::TRUNC);
    Opening::default().read(access != OpenAccMode::O_WRONLY).write(writes)
}

fn open_flags(opened: &Opened) -> FopenFlags {
    let mut flags = FopenFlags::empty();
    flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keeps_cache);
    flags.set(FopenFlags::FOPEN_NOFLUSH, !opened.needs_flush);
    flags
}

impl Filesystem for Fuse {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_FLOCK_LOCKS;
        config
            .add_capabilities(needed)
            .map_err(|lacking| io::Error::other(format!("the kernel lacks {lacking:?}")))?;
        // Each of these only makes it quicker.
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        let _ = config.set_max_write(MAX_WRITE_BYTES);
        Ok(())
    }

    /// Only a wait for a lock can last. If its request is still on its way there, this is called again.
    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), Errno> {
        self.files.locks.interrupt(id);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = &*VirtualPath::escape_os(name);
        let found = match self.files.lookup(parent.0, name) {
            // The number 0 lets the kernel remember that there is no such name.
            Err(Errno::ENOENT) => Ok((0, Node::new(NodeKind::File, 0, SystemTime::UNIX_EPOCH))),
            found => found,
        };
        self.entry(reply, parent, name, found);
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.files.inodes().forget(ino.0, lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.described(reply, ino.0);
    }

    fn setattr(
        &self,
        _: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let time = |time| match time {
            TimeOrNow::SpecificTime(time) => time,
            TimeOrNow::Now => SystemTime::now(),
        };
        let mut change = NodeChange::default();
        change.mode = mode;
        change.accessed = accessed.map(time);
        change.modified = modified.map(time);
        let set = || {
            if (user.unwrap_or(self.owner.0), group.unwrap_or(self.owner.1)) != self.owner {
                return Err(Errno::EPERM);
            }
            match size {
                // The time that comes with a new size is the present, which resizing sets.
                Some(size) => self.files.resize(ino.0, handle.map(|it| it.0), size),
                None if mode.is_some() || accessed.or(modified).is_some() => {
                    self.files.change(ino.0, change)
                }
                None => Ok(()),
            }
        };
        match self.changed(set()) {
            Ok(()) => self.described(reply, ino.0),
            Err(errno) => reply.error(errno),
        }
    }

    /// Whether a file may be read or written is found out by opening it.
    fn access(&self, _: &Request, ino: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let wanted = (mask.bits().cast_unsigned() & 0o7) << 6;
        let allows =
            |node: Node| if node.mode & wanted == wanted { Ok(()) } else { Err(Errno::EACCES) };
        done(reply, self.files.describe(ino.0).and_then(allows));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        match self.files.read_link(ino.0) {
            Ok(target) => reply.data(target.as_os_str().as_bytes()),
            Err(errno) => reply.error(errno),
        }
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let name = &*VirtualPath::escape_os(name);
        let make = |kind| self.files.make(parent.0, name, Action::MakeSpecial(kind, mode));
        let made = match rustix::fs::FileType::from_raw_mode(mode) {
            rustix::fs::FileType::Fifo => make(NodeKind::Pipe),
            rustix::fs::FileType::Socket => make(NodeKind::Socket),
            rustix::fs::FileType::RegularFile => {
                let created =
                    self.files.create(parent.0, name, Opening::default().write(true).create(mode));
                created.map(|(ino, node, opened)| {
                    self.files.release(opened.handle);
                    (ino, node)
                })
            }
            _ => Err(Errno::EPERM),
        };
        self.entry(reply, parent, name, made);
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let name = &*VirtualPath::escape_os(name);
        self.entry(reply, parent, name, self.files.make(parent.0, name, Action::MakeDir(mode)));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let name = &*VirtualPath::escape_os(name);
        self.entry(
            reply,
            parent,
            name,
            self.files.make(parent.0, name, Action::MakeLink(target.to_owned())),
        );
    }

    fn link(&self, _: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = &*VirtualPath::escape_os(name);
        self.entry(reply, parent, name, self.changed(self.files.hard_link(ino.0, parent.0, name)));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = &*VirtualPath::escape_os(name);
        done(reply, self.changed(self.files.remove(parent.0, name, false)));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = &*VirtualPath::escape_os(name);
        done(reply, self.changed(self.files.remove(parent.0, name, true)));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let name = &*VirtualPath::escape_os(name);
        let new_name = &*VirtualPath::escape_os(new_name);
        if !RenameFlags::RENAME_NOREPLACE.contains(flags) {
            return reply.error(Errno::EINVAL);
        }
        // The new name takes over the time that the old one had left.
        self.files.freshness.tell(new_parent.0, new_name);
        done(
            reply,
            self.changed(self.files.rename(
                (parent.0, name),
                (new_parent.0, new_name),
                flags.is_empty(),
            )),
        );
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let name = &*VirtualPath::escape_os(name);
        let flags = OpenFlags(flags);
        self.files.freshness.tell(parent.0, name);
        match self.files.create(parent.0, name, opening(flags).create(mode)) {
            Ok((ino, node, opened)) => {
                let attributes = self.attributes(ino, &node);
                let handle = FileHandle(opened.handle);
                reply.created(
                    &fresh_for(name),
                    &attributes,
                    GENERATION,
                    handle,
                    open_flags(&opened),
                );
            }
            // Another writer has made it since the kernel looked. With this, it looks again.
            Err(Errno::EEXIST) if !has(flags, OFlags::EXCL) => reply.error(Errno::ESTALE),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let truncates = has(flags, OFlags::TRUNC);
        let opened = self.files.open(ino.0, opening(flags), truncates);
        let opened = if truncates { self.changed(opened) } else { opened };
        match opened {
            Ok(opened) => {
                self.files.note_opener(ino.0, opened.handle, request.pid());
                reply.opened(FileHandle(opened.handle), open_flags(&opened));
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.files.read(handle.0, offset, size) {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        // A page of a mapped file is written through any handle, and goes where it belongs.
        let appends = has(flags, OFlags::APPEND) && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        match self.changed(self.files.write(handle.0, offset, bytes, appends)) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(errno) => reply.error(errno),
        }
    }

    fn flush(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        let flushed = self.files.flush(handle.0);
        // Closing any handle ends all of a process's record locks on the file.
        self.files.locks.unlock(ino.0, Style::Record, whole_file(handle, owner, F_UNLCK, 0));
        done(reply, self.changed(flushed));
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        done(reply, self.changed(self.files.sync(handle.0, true)));
    }

    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.files.release(handle.0);
        self.files.locks.release(ino.0, handle.0);
        reply.ok();
    }

    fn getlk(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let wanted = Lock { first, last, ..whole_file(handle, owner, kind, pid) };
        let subject = self.files.subject_of_lock(ino.0, handle.0, Style::Record);
        match subject.and_then(|it| Ok(self.files.locks.in_the_way_of(&it, &wanted)?)) {
            Ok(Some(held)) => reply.locked(held.first, held.last, held.kind(), held.pid),
            Ok(None) => reply.locked(first, last, F_UNLCK, 0),
            Err(errno) => reply.error(errno),
        }
    }

    fn setlk(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let lock = Lock { first, last, ..whole_file(handle, owner, kind, pid) };
        let waits = (kind != F_UNLCK).then_some(waits);
        self.set_lock(request.request_id(), ino.0, Style::Record, lock, waits, reply);
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let lock = whole_file(handle, owner, kind, pid);
        let waits = (kind != F_UNLCK).then_some(waits);
        self.set_lock(request.request_id(), ino.0, Style::Flock, lock, waits, reply);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(
            FileHandle(self.files.register(Handle::Dir(Default::default()))),
            FopenFlags::empty(),
        );
    }

    fn readdirplus(
        &self,
        request: &Request,
        dir: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let is_full = |next, name: &str, ino, node: &Node| {
            self.files.freshness.tell(dir.0, name);
            let attributes = self.attributes(ino, node);
            let (time, name) = (fresh_for(name), VirtualPath::unescape_os(name));
            reply.add(INodeNo(ino), next, name, &time, &attributes, GENERATION)
        };
        match self.files.list(dir.0, request.pid(), handle.0, offset, is_full) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.files.release(handle.0);
        reply.ok();
    }

    /// A store does not say how much room it has, so it shows that of the place for buffers.
    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        let path = self.files.inodes().path(ino.0);
        let mount = path.and_then(|path| self.files.tree.blocking.capabilities.mount_of(&path));
        let dir = mount.and_then(|mount| mount.host_dir.clone()).unwrap_or_else(std::env::temp_dir);
        // A namespace has no directory until something is put in it.
        let dir = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
        match rustix::fs::statvfs(dir) {
            Ok(it) => {
                let size = it.f_frsize.try_into().unwrap_or(4096);
                reply.statfs(
                    it.f_blocks,
                    it.f_bfree,
                    it.f_bavail,
                    it.f_files,
                    it.f_ffree,
                    size,
                    255,
                    size,
                );
            }
            Err(error) => reply.error(io::Error::from(error).into()),
        }
    }
}
