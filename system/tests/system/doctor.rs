//! `agentfs doctor`, on machines and layouts that are made to be wrong.

use std::fs;

use anyhow::Result;
use serde_json::Value;
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        a_layout_that_does_not_open_fails_with_its_cause,
        an_empty_mount_is_suspect_only_if_it_is_read_only,
        a_servers_config_is_checked_as_the_server_would,
    );
    add!(tests, Need::Private(Service::Redis) => a_mount_that_is_down_fails_alone);
    add!(tests, Need::Program("bwrap") =>
        a_sound_project_passes_and_is_not_changed,
        a_project_without_bubblewrap_fails_and_is_told_what_to_install,
        what_a_machine_lacks_is_named_with_its_remedy,
        dockers_apparmor_profile_is_named_where_it_denies_mounts,
        a_setuid_bubblewrap_is_not_given_the_option_that_it_refuses,
    );
}

/// The exit status, and the findings.
struct Report(i32, Vec<Value>);

impl Report {
    fn of(user: &User) -> Self {
        let ran = user.run(&["--json", "doctor"]);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        Self(ran.status, report["findings"].as_array().unwrap().clone())
    }

    #[track_caller]
    fn says(&self, subject: &str, verdict: &str, words: &str) {
        let finding = self.1.iter().find(|finding| finding["subject"] == subject).unwrap();
        assert!(finding["verdict"] == verdict && finding.to_string().contains(words), "{finding}");
    }
}

async fn a_sound_project_passes_and_is_not_changed(_: String) -> Result<()> {
    let user = User::new().made_by("echo text > a").with(&["--project", "."]);
    let report = Report::of(&user);
    assert_eq!(report.0, 0);
    report.says("bubblewrap", "ok", "can make a sandbox");
    report.says("/workspace/", "ok", "the directory /");
    report.says("/memories/", "ok", "it answers");
    report.says("commands", "ok", "no network");
    let row = format!("\nok       commands     they run in {}", user.project.display());
    assert!(user.ok(&["doctor"]).contains(&row));
    assert_eq!(user.on_host("ls -A"), "a\n");
    assert!(!user.ok(&["log"]).contains("execute"));
    Ok(())
}

async fn a_project_without_bubblewrap_fails_and_is_told_what_to_install(_: String) -> Result<()> {
    let user = User::new().env("PATH", fresh_dir().to_str().unwrap());
    assert_eq!(Report::of(&user).0, 0);
    let report = Report::of(&user.with(&["--project", "."]));
    assert_eq!(report.0, 1);
    report.says("bubblewrap", "warning", "apt install bubblewrap");
    report.says("commands", "failed", "--image NAME");
    Ok(())
}

async fn what_a_machine_lacks_is_named_with_its_remedy(_: String) -> Result<()> {
    let settings = fresh_dir();
    fs::create_dir_all(settings.join("fs/inotify"))?;
    fs::create_dir(settings.join("kernel"))?;
    fs::write(settings.join("fs/inotify/max_user_watches"), "4\n")?;
    fs::write(settings.join("kernel/apparmor_restrict_unprivileged_userns"), "1\n")?;
    let user = User::new().made_by("mkdir -p a/b/c; touch a/b/c/file");
    let (project, settings) = (user.project.display().to_string(), settings.display().to_string());
    // It has no /dev/fuse, other kernel settings, and a project that cannot be written.
    let machine = format!(
        "bwrap --bind / / --dev /dev --ro-bind {settings} /proc/sys --ro-bind {project} {project} --"
    );
    let report = Report::of(&user.through(&machine.split(' ').collect::<Vec<_>>()));
    assert_eq!(report.0, 0);
    report.says("bubblewrap", "warning", "max_user_namespaces");
    report.says("AppArmor", "warning", "flags=(unconfined) { userns, }");
    report.says("FUSE", "warning", "modprobe fuse");
    report.says("FUSE", "warning", "SYS_ADMIN --security-opt apparmor=unconfined");
    report.says("watches", "warning", "fs.inotify.max_user_watches=");
    report.says("/workspace/", "warning", "read_only=true");
    Ok(())
}

/// A user whose `bwrap` is this script, in which `$real` is the real one.
fn with_bubblewrap(script: &str) -> Result<User> {
    let (bin, real) = (fresh_dir(), xtask::programs::find("bwrap").unwrap());
    fs::write(bin.join("script"), format!("#!/bin/sh\nreal={}\n{script}\n", real.display()))?;
    // A program that this process has had open for writing may still be busy in a forked child.
    let user = User::new().made_by(&format!("cd {}; install script bwrap", bin.display()));
    Ok(user.env("PATH", &format!("{}:{}", bin.display(), std::env::var("PATH")?)))
}

async fn dockers_apparmor_profile_is_named_where_it_denies_mounts(_: String) -> Result<()> {
    let user =
        with_bubblewrap("echo 'bwrap: Failed to make / slave: Permission denied' >&2; exit 1")?;
    let report = Report::of(&user);
    report.says("bubblewrap", "warning", "AppArmor denies it `mount`");
    report.says(
        "bubblewrap",
        "warning",
        "systempaths=unconfined --security-opt apparmor=unconfined",
    );
    Ok(())
}

async fn a_setuid_bubblewrap_is_not_given_the_option_that_it_refuses(_: String) -> Result<()> {
    let user = with_bubblewrap(
        r#"case " $* " in *" --size "*)
            echo 'bwrap: The --size option is not permitted in setuid mode' >&2; exit 1
        esac
        exec $real "$@""#,
    )?;
    let ran =
        user.ok(&["--backend", "sandbox:.", "exec", "echo shared > /dev/shm/a; cat /dev/shm/a"]);
    assert_eq!(ran, "shared\n");
    Ok(())
}

async fn a_layout_that_does_not_open_fails_with_its_cause(_: String) -> Result<()> {
    let report = Report::of(&User::new().with(&["--mount", "/docs/=disk:missing"]));
    assert_eq!(report.0, 1);
    report.says("layout", "failed", "/docs");
    Report::of(&User::new().configured("backend = '${UNSET}'")).says("config", "failed", "UNSET");
    Ok(())
}

async fn an_empty_mount_is_suspect_only_if_it_is_read_only(_: String) -> Result<()> {
    let mounts = "mounts = {'/a' = 'sqlite:typo.db?read_only=true', '/b' = 'disk:.?namespace=new'}";
    let report = Report::of(&User::new().configured(mounts));
    report.says("/a/", "warning", "has no files");
    report.says("/b/", "ok", "new,");
    Ok(())
}

async fn a_servers_config_is_checked_as_the_server_would(_: String) -> Result<()> {
    let with_token = |token: &str| {
        User::new().configured(&format!(
            "mounts = {{'/m' = 'sqlite:m.db?namespace={{user}}'}}
            server.tokens = [{{token = '{token}', vars = {{user = 'ann'}}}}]"
        ))
    };
    Report::of(&with_token("short")).says("server", "failed", "16");
    let user = with_token("long-enough-for-a-token");
    let report = Report::of(&user);
    assert_eq!(report.0, 0);
    report.says("mounts", "warning", "--var user=VALUE");
    Report::of(&user.with(&["--var", "user=ann"])).says("/m/", "ok", "it answers");
    Ok(())
}

async fn a_mount_that_is_down_fails_alone(_: String) -> Result<()> {
    let server = Server::start(Service::Redis, Setup::default())?;
    let url = format!("{}?namespace=a&request_timeout=1", server.url());
    let mounted = User::new().with(&["--mount", &format!("/notes/={url}")]);
    let at_root = User::new().with(&["--backend", &url, "--mount", "/m/=state:"]);
    Report::of(&mounted).says("/notes/", "ok", "it answers");
    drop(server);
    let report = Report::of(&mounted);
    assert_eq!(report.0, 1);
    report.says("/notes/", "failed", "its server is running");
    report.says("/memories/", "ok", "it answers");
    Report::of(&at_root).says("/", "failed", "");
    Ok(())
}
