//! The other machines of the tests: a Docker engine with its images, and an ssh server.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

use crate::programs::{self, run};

/// The images of the engine. One has no `flock` and no bash.
const IMAGES: [&str; 2] = ["busybox", "gnu"];

pub(crate) fn docker_host(dir: &Path) -> String {
    format!("unix://{}/docker.sock", dir.display())
}

/// It takes no setting from this machine, and makes no change to its network.
pub(crate) fn dockerd(program: &Path, dir: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    if !geteuid().is_root() {
        command = Command::new("sudo");
        command.arg("-n").arg(program).arg(format!("--group={}", getegid().as_raw()));
    }
    fs::write(dir.join("daemon.json"), "{}")?;
    for (option, name) in [
        ("config-file", "daemon.json"),
        ("data-root", "data"),
        ("exec-root", "run"),
        ("pidfile", "pid"),
    ] {
        command.arg(format!("--{option}")).arg(dir.join(name));
    }
    command.args(["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false"]);
    // It may be given the machine's containerd, where these keep it apart from the machine's engine.
    command.args([
        "--containerd-namespace=agentfs-test",
        "--containerd-plugins-namespace=agentfs-test-plugins",
    ]);
    command.args(["--host", &docker_host(dir)]);
    Ok(command)
}

fn docker(dir: &Path) -> Command {
    let mut command = Command::new("docker");
    command.args(["--host", &docker_host(dir)]).stdout(Stdio::null());
    command
}

pub(crate) fn docker_is_up(dir: &Path) -> bool {
    docker(dir).arg("version").stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

pub(crate) fn import_images(dir: &Path) -> Result<()> {
    IMAGES
        .into_iter()
        .try_for_each(|name| run(docker(dir).arg("import").arg(pack_image(name, dir)?).arg(name)))
}

/// Makes the root file system of an image from this machine's programs, as a tar file in `dir`.
pub fn pack_image(name: &str, dir: &Path) -> Result<PathBuf> {
    let busybox = programs::install("busybox", "system:busybox-static")?;
    let script = include_str!("pack_image.sh");
    run(Command::new("sh").args(["-ec", script, "sh", name]).arg(busybox).current_dir(dir))
        .with_context(|| format!("the image {name} cannot be made"))?;
    Ok(dir.join(format!("{name}.tar")))
}

/// It lets in only the user who runs it, with a key that is made here.
pub(crate) fn sshd(program: &Path, dir: &Path, port: u16) -> Result<Command> {
    for key in ["host", "user"] {
        run(Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(dir.join(key)))?;
    }
    if geteuid().is_root() {
        fs::create_dir_all("/run/sshd")?;
    }
    let at = dir.display();
    let host_key = fs::read_to_string(dir.join("host.pub"))?;
    fs::write(dir.join("known_hosts"), format!("[127.0.0.1]:{port} {host_key}"))?;
    let client = format!(
        "Host box\nHostName 127.0.0.1\nPort {port}\nIdentityFile {at}/user\nIdentitiesOnly yes\n\
         IdentityAgent none\nUserKnownHostsFile {at}/known_hosts\nBatchMode yes\n\
         KexAlgorithms curve25519-sha256\n"
    );
    fs::write(dir.join("ssh_config"), client)?;
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\n\
         StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n\
         SetEnv HOME={at}\n"
    );
    fs::write(dir.join("sshd_config"), server)?;
    let mut command = Command::new(program);
    command.args(["-D", "-e", "-f"]).arg(dir.join("sshd_config"));
    Ok(command)
}
