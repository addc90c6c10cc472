//! Overlay mounts, in a namespace that lasts as long as a layout.
//!
//! Bubblewrap's own `--overlay` needs version 0.11, and would mount one upper directory again for
//! each command. These are mounted once, and every sandbox and the tools get the same mounts.
//!
//! Bubblewrap makes the namespace, since AppArmor may let no other program do so. We own it, so a
//! child of ours that joins it may mount there.

use std::{
    ffi::{CStr, CString},
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::PermissionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags},
    thread::{UnshareFlags, move_into_link_name_space},
};

use super::{layout::SYSTEM, scratch};

const MERGED: &CStr = c"/merged";
const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const OVERLAY_MAGIC: u64 = 0x794c_7630;

#[derive(Debug, Clone)]
pub(super) struct Overlays(Arc<Namespace>);

#[derive(Debug)]
struct Namespace {
    user: OwnedFd,
    mounts: OwnedFd,
    /// Where each overlay is mounted in it.
    points: Vec<CString>,
    /// The host directory in which bubblewrap finds them, each under its number.
    shown_in: CString,
}

impl Overlays {
    /// Each layer is a directory to show, and one in which to keep the changes to it. With the
    /// overlays comes the root of each that could be mounted. It blocks.
    pub(super) fn mount(
        bwrap: &Path,
        layers: &[(PathBuf, PathBuf)],
        shown_in: &Path,
    ) -> io::Result<(Self, Vec<Option<OwnedFd>>)> {
        let mut holder = start_holder(bwrap, layers)?;
        let mounted = Self::mount_in(&mut holder, layers.len(), shown_in);
        // This closes its input, which ends it.
        holder.wait()?;
        for (_, changes) in layers {
            // The kernel leaves these with no permissions, which would stop the user's `rm -r`.
            for dir in ["work/work", "work/work/incompat", "work/work/incompat/volatile"] {
                let _ = fs::set_permissions(changes.join(dir), PermissionsExt::from_mode(0o700));
            }
        }
        mounted
    }

    fn mount_in(
        holder: &mut Child,
        count: usize,
        shown_in: &Path,
    ) -> io::Result<(Self, Vec<Option<OwnedFd>>)> {
        let mut line = String::new();
        BufReader::new(holder.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?)
            .read_line(&mut line)?;
        let id: u32 = line.trim().parse().map_err(|_| io::Error::other("bubblewrap failed"))?;
        let open = |name: &str| File::open(format!("/proc/{id}/{name}")).map(OwnedFd::from);
        let each = |text: fn(usize) -> String| {
            (0..count).map(|number| CString::new(text(number))).collect::<Result<Vec<_>, _>>()
        };
        let overlays = Self(Arc::new(Namespace {
            user: open("ns/user")?,
            mounts: open("ns/mnt")?,
            points: each(|number| format!("/merged/{number}"))?,
            shown_in: CString::new(shown_in.as_os_str().as_bytes())?,
        }));
        // Without `volatile`, the last unmount would wait for the whole disk to be synced.
        let options = each(|number| {
            format!(
                "lowerdir=/lower/{number},upperdir=/changes/{number}/upper,\
                 workdir=/changes/{number}/work,userxattr,volatile"
            )
        })?;
        let mut mount = overlays.inside(move |namespace| {
            for (point, options) in namespace.points.iter().zip(&options) {
                // One that fails is found out below, and must not cost the others.
                let _ = rustix::mount::mount(c"overlay", &**point, c"overlay", FLAGS, &**options);
            }
        });
        mount.status()?;
        let is_overlay = |root: &OwnedFd| {
            rustix::fs::fstatfs(root).is_ok_and(|it| u64::try_from(it.f_type) == Ok(OVERLAY_MAGIC))
        };
        let root = |number| open(&format!("root/merged/{number}")).ok().filter(is_overlay);
        Ok((overlays, (0..count).map(root).collect()))
    }

    /// A command that makes the overlays forget which names they have found missing, so that what
    /// the user has downloaded since then appears.
    pub(super) fn refresh(&self) -> Command {
        self.inside(|namespace| {
            for point in &namespace.points {
                let _ = rustix::mount::mount_remount(&**point, FLAGS, c"");
            }
        })
    }

    /// A command that only does `work` in the namespace. `work` may make system calls and no more.
    #[expect(unsafe_code, reason = "only a process with one thread can join a user namespace")]
    fn inside(&self, work: impl Fn(&Namespace) + Send + Sync + 'static) -> Command {
        let namespace = self.0.clone();
        let join = move || {
            move_into_link_name_space(namespace.user.as_fd(), None)?;
            move_into_link_name_space(namespace.mounts.as_fd(), None)?;
            work(&namespace);
            Ok(())
        };
        let mut command = Command::new("/bin/sh");
        command.args(["-c", ":"]).env_clear().stdin(Stdio::null());
        // SAFETY: `join` and both callers' `work` neither allocate nor take a lock.
        unsafe { command.pre_exec(join) };
        command
    }

    /// Has `bwrap` start among the host's mounts as they are by then, with the overlays added.
    #[expect(unsafe_code, reason = "only a process with one thread can join a user namespace")]
    pub(super) fn show_to(&self, bwrap: &mut Command) {
        let namespace = self.0.clone();
        let attach = move || {
            move_into_link_name_space(namespace.user.as_fd(), None)?;
            // SAFETY: the table of descriptors is not among what is unshared.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
            let to_read = OFlags::RDONLY | OFlags::CLOEXEC;
            let own = rustix::fs::open(c"/proc/self/ns/mnt", to_read, Mode::empty())?;
            move_into_link_name_space(namespace.mounts.as_fd(), None)?;
            let as_copy = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC
                | OpenTreeFlags::AT_RECURSIVE;
            let merged = rustix::mount::open_tree(CWD, MERGED, as_copy)?;
            move_into_link_name_space(own.as_fd(), None)?;
            let by_handle = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            Ok(rustix::mount::move_mount(merged, c"", CWD, &*namespace.shown_in, by_handle)?)
        };
        // SAFETY: `attach` makes only system calls. It neither allocates nor takes a lock.
        unsafe { bwrap.pre_exec(attach) };
    }
}

/// Starts a shell that prints its process id, and stays in a new namespace until its input ends.
fn start_holder(bwrap: &Path, layers: &[(PathBuf, PathBuf)]) -> io::Result<Child> {
    let mut holder = Command::new(bwrap);
    holder.arg("--unshare-user");
    for dir in SYSTEM.into_iter().chain(["/nix/store"]) {
        holder.args(["--ro-bind-try", dir, dir]);
    }
    for (number, (lower, changes)) in layers.iter().enumerate() {
        // The kernel will not use the work directory of a volatile overlay twice.
        scratch::remove(&changes.join("work"));
        for name in ["upper", "work"] {
            agentfs_kit::private::create_dir(&changes.join(name))?;
        }
        holder.arg("--ro-bind").arg(lower).arg(format!("/lower/{number}"));
        holder.arg("--bind").arg(changes).arg(format!("/changes/{number}"));
        holder.arg("--dir").arg(format!("/merged/{number}"));
    }
    holder.args(["/bin/sh", "-c", "echo $$; read -r _"]).env_clear();
    holder.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}
