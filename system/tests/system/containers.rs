//! Docker and Podman, BusyBox and ssh, all for real.

use std::{fs, path::Path};

use agentfs_core::{BackendExt, ExecuteOptions, Executor};
use agentfs_remote::{Hosted, Remote};
use anyhow::Result;
use futures::future::try_join_all;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, elsewhere::docker, fresh_dir, ssh},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Shared(Service::Docker) =>
        z8_a_container_has_no_network_and_bounded_memory_and_processes,
        z8_a_host_directory_is_the_workspace_and_its_owner_runs_commands,
        z8_a_host_directory_is_never_given_away,
        z8_under_selinux_docker_is_asked_to_label_a_host_directory,
        z3_a_threads_container_has_gone_if_its_directory_is_replaced,
        z2_a_thread_keeps_the_lifetime_that_it_began_with,
        z8_a_project_with_an_image_is_confined_and_can_be_undone,
        z8_a_draft_keeps_a_containers_changes_from_the_real_files,
        z8_each_tenant_has_a_container_and_a_directory,
        z1_a_user_who_is_not_root_is_given_a_workspace_and_mounts,
        z1_a_container_of_the_users_own_is_never_signalled_or_removed,
        z6_what_is_missing_is_named,
        w3_without_flock_writers_in_many_processes_take_turns,
    );
    add!(tests, Need::Shared(Service::Ssh) => x1_ssh_works_with_a_connection_for_each_request);
    add!(tests, Need::Program("podman") => z8_podman_does_the_same, z8_under_selinux_podman_is_asked_to_label_a_host_directory);
}

fn user_of(host: &str, url: &str) -> User {
    User::new().reaching("busybox", host).with(&["--backend", url])
}

async fn z8_a_container_has_no_network_and_bounded_memory_and_processes(
    host: String,
) -> Result<()> {
    let user = user_of(&host, "docker:?image=busybox&max_memory_bytes=64000000&max_processes=40");
    let mut mcp = user.clone().env("OUR_SECRET", "1").mcp();
    assert!(mcp.instructions.contains("no network"), "{}", mcp.instructions);
    assert_eq!(
        mcp.script("echo ${OUR_SECRET-unset}; grep NoNewPrivs /proc/self/status"),
        "unset\nNoNewPrivs:\t1\n"
    );
    let settings = "{{.HostConfig.NetworkMode}} {{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}";
    let id = mcp.script("hostname");
    assert_eq!(
        user.on_host(&format!("docker inspect --format '{settings}' {id}")),
        "none 64000000 40\n"
    );

    // The container, and its files, outlive whatever a command does to it.
    mcp.write("/workspace/kept", "text\n");
    let reply = mcp.execute("tail /dev/zero");
    assert!(reply.contains("137"), "{reply}");
    let reply = mcp.execute("while :; do command eval 'sleep 100 &'; done 2>/dev/null");
    assert!(reply.contains("could start no more processes"), "{reply}");
    mcp.script("kill 1; kill -KILL 1");
    assert_eq!(mcp.script("cat kept"), "text\n");
    Ok(())
}

async fn z8_a_host_directory_is_the_workspace_and_its_owner_runs_commands(
    host: String,
) -> Result<()> {
    let dir = fresh_dir().join("a, \"b\": c");
    fs::create_dir(&dir)?;
    fs::write(dir.join("in"), "text\n")?;
    // Only root may give a directory away, and anyone else already is no root.
    let _ = std::os::unix::fs::chown(&dir, Some(1234), Some(1234));
    let owner =
        |path: &std::path::Path| std::os::unix::fs::MetadataExt::uid(&path.metadata().unwrap());
    let user = user_of(&host, &format!("docker:{}?image=busybox", dir.display()));
    let mut mcp = user.with(&["--mount", "/m/=state:"]).unguarded().mcp();
    mcp.write("/tmp/run.sh", "cp in out; cp in /m/out; echo $HOME\n");
    assert_eq!(mcp.script("sh /tmp/run.sh"), "/tmp\n");
    assert!(mcp.read("/m/out").unwrap().contains("text"));
    drop(mcp);
    assert_eq!(
        (fs::read_to_string(dir.join("out"))?, owner(&dir.join("out"))),
        ("text\n".into(), owner(&dir))
    );
    assert_eq!(fs::read_dir(&dir)?.count(), 2);
    Ok(())
}

async fn z8_a_host_directory_is_never_given_away(host: String) -> Result<()> {
    let user =
        user_of(&host, "docker:.?image=busybox&arg=--user=4321").unguarded().made_by("chmod 755 .");
    let before = user.on_host("stat -c '%u %g %a' .");
    assert_eq!(user.ok(&["exec", "id -u"]), "4321\n");
    assert_eq!(user.on_host("stat -c '%u %g %a' ."), before);
    Ok(())
}

async fn z3_a_threads_container_has_gone_if_its_directory_is_replaced(host: String) -> Result<()> {
    let dir = fresh_dir();
    let user = |options: &str| {
        let url = format!("docker:{}?image=busybox&lifetime=30&{options}", dir.display());
        let threads = format!("threads.store = 'sqlite:{}.db'", dir.display());
        user_of(&host, &url).configured(&threads).with(&["--thread", "t"]).unguarded()
    };
    user("").ok(&["exec", "touch old"]);
    assert_eq!(user("").ok(&["exec", "ls"]), "old\n");
    fs::rename(&dir, dir.with_extension("old"))?;
    fs::create_dir(&dir)?;
    fs::write(dir.join("new"), "")?;
    assert!(user("").run(&["exec", "ls"]).stderr.contains("has gone"));
    assert_eq!(user("renew=true").ok(&["exec", "ls"]), "new\n");
    user("").ok(&["forget"]);
    Ok(())
}

async fn z2_a_thread_keeps_the_lifetime_that_it_began_with(host: String) -> Result<()> {
    let user = User::new().reaching("busybox", &host).with(&["--thread", "t"]);
    user.clone().with(&["--backend", "docker:?image=busybox&lifetime=6"]).ok(&["exec", "touch a"]);
    let user = user.with(&["--backend", "docker:?image=busybox"]);
    assert_eq!(user.ok(&["exec", "sleep 9; ls"]), "a\n");
    user.ok(&["forget"]);
    Ok(())
}

async fn z8_a_project_with_an_image_is_confined_and_can_be_undone(host: String) -> Result<()> {
    let user = User::new().reaching("busybox", &host).made_by(
        "git config --global user.name Agent; git config --global user.email agent@example.com
        git init -q; echo SECRET > .env; printf '#!/bin/sh\\necho ran\\n' > run; chmod +x run; ln -s run link",
    );
    let rule = "permissions = [{operations = ['read', 'write'], paths = ['/workspace/.env'], mode = 'deny'}]";
    let user = user.configured(rule).with(&["--project", ".", "--image", "gnu"]);
    let mut mcp = user.mcp();
    assert_eq!(mcp.script("./link; ! cat .env 2>/dev/null; test ! -e /usr/bin/python3"), "ran\n");
    assert_eq!(mcp.script("git add run; git commit -qm first; git log --format=%an"), "Agent\n");
    let reply = mcp.execute("echo x > .git/hooks/pre-commit");
    assert!(reply.contains("pre-commit: permission denied"), "{reply}");
    mcp.script("echo note > /memories/note; rm run");
    drop(mcp);
    assert_eq!(user.ok(&["read", "/memories/note"]), "note\n");
    assert_eq!(
        user.on_host("git log --format=%s; test ! -e run -a ! -e .git/hooks/pre-commit"),
        "first\n"
    );
    user.ok(&["undo"]);
    assert_eq!(user.on_host("./run"), "ran\n");
    Ok(())
}

async fn z8_a_draft_keeps_a_containers_changes_from_the_real_files(host: String) -> Result<()> {
    let user =
        user_of(&host, "docker:.?image=busybox").made_by("echo old > a").with(&["--draft", "d"]);
    user.ok(&["exec", "echo new >> a"]);
    assert_eq!(
        (user.on_host("cat a"), user.ok(&["read", "/workspace/a"])),
        ("old\n".into(), "old\nnew\n".into())
    );
    user.ok(&["apply"]);
    assert_eq!(user.on_host("cat a"), "old\nnew\n");
    Ok(())
}

async fn z8_each_tenant_has_a_container_and_a_directory(host: String) -> Result<()> {
    use agentfs_config::{Config, Identity, Opener};

    let engine = format!("engine=docker --host {host}&image=busybox");
    let url = format!("docker:{}?{engine}&namespace={{user}}", fresh_dir().display());
    let layout = Opener::new().connect(&Config::default().backend(url)).await?;
    for (user, seen) in [("a", "/tmp/a\na\n"), ("b", "/tmp/b\nb\n"), ("a", "/tmp/a\na\n")] {
        let opened = layout.bind(&Identity::new().var("user", user)).await?;
        let command = format!("touch {user} /tmp/{user}; ls /tmp/?; ls");
        let ran =
            opened.backend.executor().unwrap().execute(&command, ExecuteOptions::new()).await?;
        assert_eq!(ran.output, seen);
    }
    Ok(())
}

async fn z1_a_user_who_is_not_root_is_given_a_workspace_and_mounts(host: String) -> Result<()> {
    let mut mcp = user_of(&host, "docker:?image=busybox&arg=--user=user")
        .with(&["--mount", "/m/=state:"])
        .mcp();
    mcp.write("/m/a", "text\n");
    assert_eq!(mcp.script("whoami; cp /m/a b; cat /workspace/b"), "user\ntext\n");
    Ok(())
}

async fn z1_a_container_of_the_users_own_is_never_signalled_or_removed(host: String) -> Result<()> {
    let name = crate::support::unique();
    let user = user_of(&host, &format!("docker://{name}/root?lifetime=1")).made_by(&format!(
        "docker run --detach --rm --network none --name {name} busybox sh -c 'trap exit USR1; sleep 60 & wait'"
    ));
    assert_eq!(user.ok(&["exec", "sleep 1; pwd; test ! -e /workspace"]), "/root\n");
    assert_eq!(
        user.on_host(&format!(
            "docker inspect --format '{{{{.State.Status}}}}' {name}; docker rm -f {name} >/dev/null"
        )),
        "running\n"
    );
    Ok(())
}

async fn z6_what_is_missing_is_named(host: String) -> Result<()> {
    let nobody_listens = format!("unix://{}/none.sock", fresh_dir().display());
    for (host, url, cause) in [
        (&host, "docker:", "write docker:?image=NAME"),
        (&host, "docker:?image=none", "the image \"none\" is not on this machine"),
        (&host, "docker:?image=--privileged", "--privileged"),
        (&host, "docker:?image=busybox&engine=no-such-engine", "\"no-such-engine\" cannot be run"),
        (&host, "docker:?image=busybox&arg=--bogus", "unknown flag"),
        (&host, "docker:?image=busybox&max_memory_bytes=1", "memory limit"),
        (&host, "docker:none?image=busybox", "directory cannot be opened"),
        (&host, "docker://none", "no running Docker sandbox of that name"),
        (&host, "docker://none?image=busybox", "has no option \"image\""),
        (&nobody_listens, "docker:?image=busybox", "engine cannot be reached"),
    ] {
        let ran = user_of(host, url).run(&["exec", "true"]);
        assert!(ran.status != 0 && ran.stderr.contains(cause), "{url}: {ran:?}");
    }
    Ok(())
}

async fn w3_without_flock_writers_in_many_processes_take_turns(host: String) -> Result<()> {
    let sandbox = Hosted::builder(docker(&host).image("busybox")).build();
    let fs = sandbox.remote().build();
    // A writer that was killed has left its claim, and its id is now another process's.
    let abandon = "! which flock && touch /tmp/.agentfs-lock.$(stat -c %d.%i /workspace).1.1";
    assert_eq!(fs.execute(abandon, ExecuteOptions::new()).await?.exit_code, 0);
    // Backends share no queue, so only the lock keeps them apart.
    let append = async |writer: usize| {
        let fs = sandbox.remote().build();
        for _ in 0..10 {
            fs.append_text("/workspace/log", &format!("{writer}\n")).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..6).map(append)).await?;
    let counts = fs
        .execute("sort log | uniq -c | xargs; ls -A /tmp | grep lock", ExecuteOptions::new())
        .await?;
    assert_eq!(counts.output, "10 0 10 1 10 2 10 3 10 4 10 5\n");
    Ok(sandbox.close().await?)
}

async fn x1_ssh_works_with_a_connection_for_each_request(config: String) -> Result<()> {
    let dir = fresh_dir();
    let fs = Remote::builder(ssh(&config)).root(dir.to_str().unwrap()).build();
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    fs.write_bytes("/it's", bytes.clone()).await?;
    let ran = fs.execute("wc -c < \"it's\"; exit 255", ExecuteOptions::new()).await?;
    assert_eq!((&ran.output[..], ran.exit_code), ("100000\n", 255));
    assert_eq!(fs.read_bytes("/it's").await?, bytes);
    Ok(())
}

/// A Podman that keeps its state in `state`, and has the image `busybox`. Podman insists that the
/// path be short.
fn podman(state: &Path) -> Result<String> {
    let (at, image) = (state.display(), xtask::machines::pack_image("busybox", state)?);
    let engine = format!(
        "podman --root {at}/root --runroot {at}/run --tmpdir {at}/tmp --storage-driver vfs --runtime runc \
         --cgroup-manager cgroupfs --events-backend none"
    );
    User::new().on_host(&format!("{engine} import {} busybox", image.display()));
    Ok(engine)
}

/// Its default limits are more than a container, such as CI's, may be allowed.
const PODMAN_LIMITS: &str = "arg=--ulimit=nofile=1024:1024&arg=--ulimit=nproc=4096:4096";

/// A real engine, behind a script that acts as SELinux would: `info` gives `about`, and a container
/// starts only if its arguments have `label` or turn labels off.
fn under_selinux(engine: &str, about: &str, label: &str) -> Result<String> {
    let file = fresh_dir().join("engine");
    let script = format!(
        r#"case "$*" in
            info*) echo '{about}'; exit ;;
            run*{label}*label=disable*) echo 'labelled for nothing' >&2; exit 1 ;;
            run*{label}*|run*label=disable*) ;;
            run*) echo 'Permission denied' >&2; exit 1 ;;
        esac
        exec {engine} "$@""#
    );
    fs::write(&file, script)?;
    Ok(format!("sh {}", file.display()))
}

async fn z8_under_selinux_docker_is_asked_to_label_a_host_directory(host: String) -> Result<()> {
    let engine =
        under_selinux("docker", r#"{"SecurityOptions":["name=selinux"]}"#, "/workspace:z")?;
    for options in ["", "arg=--security-opt=label=disable"] {
        let user = user_of(&host, &format!("docker:.?image=busybox&engine={engine}&{options}"))
            .unguarded();
        assert_eq!(user.made_by("echo text > a").ok(&["exec", "cat a"]), "text\n");
    }
    let user = user_of(&host, &format!("docker:./a:b?image=busybox&engine={engine}"));
    let ran = user.unguarded().made_by("mkdir a:b").run(&["exec", "true"]);
    assert!(ran.stderr.contains("has ':' in its path"), "{ran:?}");
    Ok(())
}

async fn z8_under_selinux_podman_is_asked_to_label_a_host_directory(_: String) -> Result<()> {
    let state = tempfile::tempdir()?;
    let about = r#"{"host":{"security":{"rootless":true,"selinuxEnabled":true}}}"#;
    let engine = under_selinux(&podman(state.path())?, about, ",relabel=shared")?;
    let url = format!("docker:.?image=busybox&engine={engine}&{PODMAN_LIMITS}");
    let user = User::new().made_by("echo text > a").with(&["--backend", &url]).unguarded();
    assert_eq!(user.ok(&["exec", "cat a"]), "text\n");
    Ok(())
}

async fn z8_podman_does_the_same(_: String) -> Result<()> {
    let state = tempfile::tempdir()?;
    let engine = podman(state.path())?;
    let url = format!("docker:.?image=busybox&engine={engine}&{PODMAN_LIMITS}");
    let user = User::new().with(&["--backend", &url]);
    let mut mcp = user.mcp();
    mcp.write("/tmp/a", "text\n");
    assert_eq!(mcp.script("cp /tmp/a b; test ! -e /sys/class/net/eth0; pwd"), "/workspace\n");
    user.on_host(&format!("{engine} rm --force --time 0 {}", mcp.script("hostname")));
    assert!(mcp.read("/tmp/a").unwrap_err().contains("Podman sandbox has gone"));
    drop(mcp);
    assert_eq!(user.ok(&["exec", "cat b"]), "text\n");
    assert_eq!(user.on_host(&format!("{engine} ps --all --quiet")), "");
    Ok(())
}
