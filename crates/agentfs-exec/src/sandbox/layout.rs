//! What is mounted where.
//!
//! The root is scratch that commands can write to, and bubblewrap follows links when it makes a
//! mount point. So every mount point in the scratch is a top directory, which a command cannot
//! replace while it is mounted on. Anything deeper is made in a fresh tmpfs.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use tempfile::TempDir;

pub(super) const WORKSPACE: &str = "/workspace";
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
    /// It holds `root` and `tmp`.
    scratch: TempDir,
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

/// A command may have left directories that even their owner cannot empty, as Go's cache is.
impl Drop for Layout {
    fn drop(&mut self) {
        let mut pending = vec![self.scratch.path().to_owned()];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, fs::Permissions::from_mode(0o700));
            let children = fs::read_dir(dir).into_iter().flatten().flatten();
            let dirs = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(dirs.map(|child| child.path()));
        }
    }
}

impl Layout {
    pub(super) fn new(
        workspace: &Path,
        extra: &[(PathBuf, String)],
        network: bool,
    ) -> Result<Self> {
        let bwrap = find_bwrap()?;
        let temp = std::env::temp_dir().canonicalize().map_err(scratch_failed)?;
        let private = fs::Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new()
            .prefix("agentfs-")
            .permissions(private)
            .tempdir_in(temp)
            .map_err(scratch_failed)?;

        let (root, tmp) = (scratch.path().join("root"), scratch.path().join("tmp"));
        fs::create_dir(&root).and(fs::create_dir(&tmp)).map_err(scratch_failed)?;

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

    /// The host directory that is `/` inside.
    pub(super) fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// The host directory that is `/tmp` inside.
    pub(super) fn tmp(&self) -> PathBuf {
        self.scratch.path().join("tmp")
    }

    /// Makes sure that no mount point has become a link.
    pub(super) fn restore_mount_points(&self) -> Result<()> {
        let inside = |dir: &str| self.root().join(dir.trim_start_matches('/'));
        for dir in self.reserved.iter().map(String::as_str).chain([WORKSPACE, "/tmp"]).map(inside) {
            if fs::symlink_metadata(&dir).is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(&dir).map_err(scratch_failed)?;
            }
        }
        Ok(())
    }
}
