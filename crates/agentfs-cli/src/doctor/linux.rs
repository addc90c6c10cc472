//! Bubblewrap, AppArmor, the guard and FUSE.

use std::path::{Path, PathBuf};

use agentfs_config::Opener;
use agentfs_mount::MountBuilder;

use super::finding::{Finding, Verdict};
use crate::terminal::with_last_cause;

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub(super) async fn examine() -> Vec<Finding> {
    let bubblewrap = bubblewrap().await;
    let apparmor = apparmor(bubblewrap.verdict == Verdict::Ok);
    let guard = if bubblewrap.verdict == Verdict::Ok { Some(guard().await) } else { None };
    [bubblewrap, apparmor].into_iter().chain(guard).chain([fuse().await]).collect()
}

fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
}

#[cfg(not(feature = "local"))]
async fn bubblewrap() -> Finding {
    Finding::warning("bubblewrap", "this build has no sandbox")
        .remedy(crate::features::how_to_add("local"))
}

#[cfg(feature = "local")]
async fn bubblewrap() -> Finding {
    let Err(error) = agentfs_exec::Sandbox::check_machine("/").await else {
        return Finding::ok("bubblewrap", "it can make a sandbox");
    };
    if find_program("bwrap").is_none() {
        return Finding::warning("bubblewrap", "it is not installed, so there is no sandbox")
            .remedy("Run `sudo apt install bubblewrap`, or `sudo dnf install bubblewrap`.");
    }
    Finding::warning("bubblewrap", with_last_cause(&error)).remedy(
        "See that `sysctl user.max_user_namespaces` is not 0. In a Docker container, start that with\n\
         --security-opt seccomp=unconfined --security-opt systempaths=unconfined \
         --security-opt apparmor=unconfined.",
    )
}

/// Ubuntu lets a program use a user namespace only if it has a profile that says so.
fn apparmor(bubblewrap_works: bool) -> Finding {
    let restricts = std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|text| text.trim() == "1");
    if !restricts {
        return Finding::ok("AppArmor", "it does not restrict user namespaces");
    }
    if bubblewrap_works {
        return Finding::ok("AppArmor", "it restricts user namespaces, and lets bubblewrap pass");
    }
    let program = find_program("bwrap").unwrap_or_else(|| "/usr/bin/bwrap".into());
    Finding::warning("AppArmor", "it restricts user namespaces, which bubblewrap needs").remedy(
        format!(
            "Put these two lines in /etc/apparmor.d/bwrap, and run `sudo systemctl reload apparmor`:\n  \
             abi <abi/4.0>,\n  \
             profile bwrap {} flags=(unconfined) {{ userns, }}",
            program.display()
        ),
    )
}

async fn guard() -> Finding {
    let Err(error) = try_the_guard().await else {
        return Finding::ok("guard", "commands can work on a project's real files");
    };
    let detail = format!("it cannot start, so commands work through FUSE or on a copy: {error}");
    Finding::warning("guard", detail).remedy(
        "It takes Linux 5.19, a bubblewrap that is not setuid, and no other supervisor of system calls.",
    )
}

async fn try_the_guard() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    Opener::new().open_url(&format!("sandbox:{}?mounts=guard", dir.path().display())).await?;
    Ok(())
}

async fn fuse() -> Finding {
    let Err(error) = try_a_mount().await else {
        return Finding::ok("FUSE", "it can mount");
    };
    let cause =
        std::error::Error::source(&error).map_or_else(|| error.to_string(), with_last_cause);
    let detail = format!("it cannot mount, so commands get drafts and stores as a copy: {cause}");
    let remedy = if !Path::new("/dev/fuse").exists() {
        "Run `sudo modprobe fuse`."
    } else if find_program("fusermount3").is_none() {
        "Run `sudo apt install fuse3`, or `sudo dnf install fuse3`."
    } else {
        "See that you may read and write /dev/fuse."
    };
    // Docker's AppArmor profile denies `mount`, whatever capabilities the container has.
    Finding::warning("FUSE", detail).remedy(format!(
        "{remedy} In a Docker container, start that with\n\
         --device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined."
    ))
}

async fn try_a_mount() -> agentfs_core::Result<()> {
    let nothing = Opener::new().open_url("state:").await?.backend(None)?;
    MountBuilder::new(nothing).at_temporary_dir().await?.unmount().await
}
