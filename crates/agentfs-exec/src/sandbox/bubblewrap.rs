//! Finding bubblewrap, and spelling a plan as its arguments.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use agentfs_core::{Error, Result};

use super::{
    invalid,
    layout::{Layout, WORKSPACE},
    plan::{Plan, Step},
};

const ISOLATION: &str =
    "--unshare-all --cap-drop ALL --die-with-parent --new-session --hostname sandbox";
/// The size of `/dev/shm`, which is the only writable place that is in the host's memory.
const SHARED_MEMORY_BYTES: &str = "268435456";
/// Where a lasting sandbox finds its jobs.
pub(super) const JOBS: &str = "/dev/agentfs";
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
pub(super) struct Bubblewrap {
    program: PathBuf,
    /// It has had `--size` since version 0.7, but refuses that where it is installed setuid.
    can_size_tmpfs: bool,
}

impl Bubblewrap {
    /// One in the workspace is passed over. An active virtualenv puts that on the `PATH`, and a
    /// command could have left it there.
    pub(super) fn find(workspace: &Path) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_outside =
            |dir: &PathBuf| !dir.starts_with(workspace) || workspace.parent().is_none();
        let dirs = std::env::split_paths(&path).filter(|dir| dir.is_absolute());
        let dirs =
            dirs.filter(is_outside).filter_map(|dir| dir.canonicalize().ok()).filter(is_outside);
        let program = dirs.map(|dir| dir.join("bwrap")).find(|file| file.is_file()).ok_or_else(|| {
            invalid(
                "the sandbox needs bubblewrap, on Linux. Install it with `apt install bubblewrap` \
                 or `dnf install bubblewrap`",
            )
        })?;
        // It checks each option in turn, and stops at `--version` without having made anything.
        let probe = Command::new(&program).args("--size 1 --tmpfs / --version".split(' ')).output();
        let can_size_tmpfs = probe.is_ok_and(|ran| ran.status.success());
        Ok(Self { program, can_size_tmpfs })
    }

    /// Runs nothing, in a sandbox of the same kind as any other. It blocks.
    pub(super) fn try_out(&self) -> Result<()> {
        let mut bwrap = Command::new(&self.program);
        bwrap.args(ISOLATION.split(' ')).args("--ro-bind / / --proc /proc /bin/sh -c :".split(' '));
        match bwrap.output() {
            Ok(ran) if ran.status.success() => Ok(()),
            Ok(ran) => Err(no_sandbox(String::from_utf8_lossy(&ran.stderr).into_owned())),
            Err(error) => Err(no_sandbox(error.to_string())),
        }
    }
}

/// The error for a bubblewrap that failed with this output.
pub(super) fn no_sandbox(output: String) -> Error {
    // Under AppArmor's restriction a user namespace can be made, but nothing can be set up in it.
    let signs = ["setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted"];
    let message = if signs.iter().any(|sign| output.contains(sign)) {
        "bubblewrap could not make a sandbox, most likely because AppArmor restricts user \
         namespaces, as on Ubuntu 24.04. Give bwrap an AppArmor profile that allows `userns`, or \
         run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else if output.contains("Failed to make / slave: Permission denied") {
        "bubblewrap could not make a sandbox, most likely because AppArmor denies it `mount`, as \
         Docker's default profile does. Start the container with --security-opt apparmor=unconfined"
    } else {
        "bubblewrap could not make a sandbox. It needs unprivileged user namespaces"
    };
    invalid(message).with_source(output)
}

/// Bubblewrap, with all but its environment and what it is to run. It blocks.
pub(super) fn command(
    layout: &Layout,
    plan: &Plan,
    jobs: Option<&Path>,
) -> std::io::Result<Command> {
    let mut arguments: Vec<OsString> = ISOLATION.split(' ').map(Into::into).collect();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        arguments.extend(words.iter().map(|word| word.as_ref().to_owned()))
    };
    if layout.has_network {
        add(&[&"--share-net"]);
    }
    for step in &plan.steps {
        let at = &step.at().as_str();
        match step {
            Step::Bind(bind) if bind.is_read_only => add(&[&"--ro-bind", &bind.source, at]),
            Step::Bind(bind) => add(&[&"--bind", &bind.source, at]),
            Step::Kernel(_) if *at == "/proc" => add(&[&"--proc", at]),
            Step::Kernel(_) => add(&[&"--dev", at]),
            Step::Frame(_) => add(&[&"--tmpfs", at]),
            Step::Blank(_) => add(&[&"--ro-bind", &layout.scratch.blank(), at]),
            Step::Link { target, .. } => add(&[&"--symlink", &target.as_str(), at]),
        }
        if matches!(step, Step::Frame(_)) && *at == "/etc" {
            for file in ETC.map(|name| format!("/etc/{name}")) {
                add(&[&"--ro-bind-try", &file, &file]);
            }
        }
    }
    if layout.bubblewrap.can_size_tmpfs {
        add(&[&"--size", &SHARED_MEMORY_BYTES, &"--tmpfs", &"/dev/shm"]);
    } else {
        add(&[&"--bind", &layout.scratch.shared_memory(), &"/dev/shm"]);
    }
    if let Some(jobs) = jobs {
        add(&[&"--ro-bind", &jobs, &JOBS]);
    }
    // These are in memory too, and have no limit.
    add(&[&"--remount-ro", &"/dev"]);
    for frame in plan.steps.iter().filter(|step| matches!(step, Step::Frame(_))) {
        add(&[&"--remount-ro", &frame.at().as_str()]);
    }
    add(&[&"--chdir", &WORKSPACE]);

    let program = &layout.bubblewrap.program;
    let Some(jobs) = jobs else {
        let mut bwrap = Command::new(program);
        bwrap.args(arguments).arg("--");
        return Ok(bwrap);
    };
    // With jobs to look after, a model runs `ps`. These would be a thousand tokens of each listing.
    let file = jobs.join("arguments");
    std::fs::write(&file, arguments.join(OsStr::new("\0")).as_encoded_bytes())?;
    let mut bwrap = Command::new("/bin/sh");
    bwrap.args(["-c", r#"exec 3<"$1"; shift; exec "$0" --args 3 -- "$@""#]).arg(program).arg(file);
    Ok(bwrap)
}

/// The first process inside the sandbox that `bwrap` has made. All the others end with it.
pub(super) fn first_process(bwrap: u32) -> Option<u32> {
    let children = std::fs::read_to_string(format!("/proc/{bwrap}/task/{bwrap}/children")).ok()?;
    children.split_whitespace().next()?.parse().ok()
}
