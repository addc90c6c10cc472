//! What is mounted where.
//!
//! The root is scratch that commands can write to, and bubblewrap follows links when it makes a
//! mount point. So every mount point in the scratch is a top directory, which a command cannot
//! replace while it is mounted on. Anything deeper is made in a fresh tmpfs.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use super::scratch::Scratch;

pub(super) const WORKSPACE: &str = "/workspace";
/// The size of `/dev/shm`, which is the only writable place that is in the host's memory.
const SHARED_MEMORY_BYTES: &str = "268435456";
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// What programs need from `/etc`. The rest of it may hold secrets.
const ETC: [&str; 15] = [
    "alternatives",
    "ca-certificates",
    "fonts",
    "group",
    "hosts",
    "ld.so.cache",
    "localtime",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/certs",
    "resolv.conf",
    "ssl/certs",
    "ssl/openssl.cnf",
];

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) bwrap: PathBuf,
    pub(super) arguments: Vec<OsString>,
    pub(super) scratch: Scratch,
    pub(super) workspace: PathBuf,
    /// Host directories, and where they are shown.
    pub(super) read_only: Vec<(PathBuf, VirtualPath)>,
    /// The top directories that are neither scratch nor the workspace.
    pub(super) reserved: BTreeSet<String>,
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidConfig, message)
}

fn scratch_failed(error: io::Error) -> Error {
    let message = format!("the sandbox's scratch space cannot be set up: {}", error.kind());
    Error::new(ErrorKind::Other, message).with_source(error)
}

fn find_bwrap() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|dir| dir.join("bwrap"));
    candidates.find(|file| file.is_absolute() && file.is_file()).ok_or_else(|| {
        invalid(
            "the sandbox needs bubblewrap, on Linux. Install it with `apt install bubblewrap` \
             or `dnf install bubblewrap`"
                .into(),
        )
    })
}

/// Bubblewrap has had `--size` since version 0.7.
fn can_size_tmpfs(bwrap: &Path) -> bool {
    let help = std::process::Command::new(bwrap).arg("--help").output();
    help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"))
}

impl Layout {
    pub(super) fn new(
        workspace: &Path,
        extra: &[(PathBuf, String)],
        network: bool,
    ) -> Result<Self> {
        let bwrap = find_bwrap()?;
        let scratch = Scratch::new().map_err(scratch_failed)?;
        let (root, tmp) = (scratch.root(), scratch.tmp());

        let system = SYSTEM.into_iter().filter(|dir| Path::new(dir).is_dir());
        let mut read_only: Vec<_> =
            system.map(|dir| Ok((dir.into(), dir.parse()?))).collect::<Result<_>>()?;
        let mut tmpfs = BTreeSet::from(["/etc".to_owned()]);
        for (host_dir, path) in extra {
            let path = VirtualPath::parse(path)?;
            let top = path.ancestors().last().unwrap_or_else(|| path.clone()).to_string();
            if SYSTEM
                .iter()
                .chain(&["/", "/dev", "/proc", "/tmp", WORKSPACE])
                .any(|taken| *taken == top)
            {
                return Err(invalid(format!(
                    "a read-only mount cannot be at {path}. Try a path under /opt"
                )));
            }
            let host_dir = host_dir.canonicalize().ok().filter(|dir| dir.is_dir());
            read_only.push((
                host_dir
                    .ok_or_else(|| invalid(format!("the directory for {path} does not exist")))?,
                path,
            ));
            tmpfs.insert(top);
        }
        read_only.sort_by(|a, b| a.1.cmp(&b.1));

        let flags =
            "--unshare-all --cap-drop ALL --die-with-parent --new-session --hostname sandbox";
        let mut arguments: Vec<OsString> =
            flags.split(' ').chain(network.then_some("--share-net")).map(Into::into).collect();
        let mut add = |parts: &[&dyn AsRef<std::ffi::OsStr>]| {
            arguments.extend(parts.iter().map(|part| part.as_ref().to_owned()))
        };
        add(&[&"--bind", &root, &"/", &"--bind", &tmp, &"/tmp"]);
        add(&[&"--bind", &workspace, &WORKSPACE, &"--chdir", &WORKSPACE]);
        add(&[&"--proc", &"/proc", &"--dev", &"/dev"]);
        if can_size_tmpfs(&bwrap) {
            add(&[&"--size", &SHARED_MEMORY_BYTES, &"--tmpfs", &"/dev/shm"]);
        } else {
            add(&[&"--bind", &scratch.shared_memory(), &"/dev/shm"]);
        }
        // It is in memory too, and has no limit.
        add(&[&"--remount-ro", &"/dev"]);
        tmpfs.iter().for_each(|dir| add(&[&"--tmpfs", dir]));
        for file in ETC.map(|name| format!("/etc/{name}")) {
            add(&[&"--ro-bind-try", &file, &file]);
        }
        read_only
            .iter()
            .for_each(|(host_dir, path)| add(&[&"--ro-bind", host_dir, &path.as_str()]));
        tmpfs.iter().for_each(|dir| add(&[&"--remount-ro", dir]));

        let reserved =
            SYSTEM.into_iter().chain(["/dev", "/proc"]).map(str::to_owned).chain(tmpfs).collect();
        Ok(Self { bwrap, arguments, scratch, workspace: workspace.to_owned(), read_only, reserved })
    }

    /// Makes sure that no mount point has become a link.
    pub(super) fn restore_mount_points(&self) -> Result<()> {
        let inside = |dir: &str| self.scratch.root().join(dir.trim_start_matches('/'));
        for dir in self.reserved.iter().map(String::as_str).chain([WORKSPACE, "/tmp"]).map(inside) {
            if fs::symlink_metadata(&dir).is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(&dir).map_err(scratch_failed)?;
            }
        }
        Ok(())
    }
}
