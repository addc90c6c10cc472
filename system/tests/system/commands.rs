//! What the sandbox keeps out, and what the hosted backends do beyond conformance.

use std::{fs, time::Duration};

use agentfs_core::{
    Backend, BackendExt, Capability, ErrorKind, ExecuteOptions, Executor, VirtualPath,
};
use agentfs_disk::Disk;
use agentfs_exec::{OneTree, Sandbox, Way};
use agentfs_policy::{Hooked, WriteHook};
use agentfs_remote::{Remote, Transport};
use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Login, Need, bubblewrap, fresh_dir, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        x3_a_gigabyte_of_output_takes_under_256_mb_and_its_last_line_shows,
        without_bubblewrap_there_is_no_fallback,
        the_description_of_execute_says_which_mounts_commands_see,
    );
    add!(tests, Need::Program("bwrap") =>
        x4_the_sandbox_shows_nothing_of_the_host,
        x4_a_link_made_in_the_sandbox_leads_to_no_host_file,
        x4_scratch_lasts_and_system_folders_are_read_only,
        the_sandbox_has_limits_and_kills_what_a_command_leaves,
        a_remote_follows_no_links_and_fetches_only_what_may_match,
    );
    for (name, way, need) in [("fuse", Way::Fuse, Need::Fuse), ("sync", Way::Sync, Need::Nothing)] {
        let name = format!("commands::{name}::x7_a_hook_judges_what_a_command_writes");
        tests.add_needing(name, [need, Need::Program("bwrap")], move |_| {
            a_hook_judges_what_a_command_writes(way)
        });
    }
    add!(tests, Need::Shared(Service::LangsmithMock) =>
        a_broken_stream_resumes_and_the_command_runs_once,
        hub_reads_are_fresh_and_an_earlier_commit_is_read_only,
        the_first_writers_of_a_hub_repository_lose_nothing,
    );
}

async fn run(executor: &dyn Executor, command: &str) -> Result<String> {
    Ok(executor.execute(command, ExecuteOptions::new()).await?.output)
}

async fn x3_a_gigabyte_of_output_takes_under_256_mb_and_its_last_line_shows(
    _: String,
) -> Result<()> {
    let user = User::new().with(&["--backend", "shell:."]);
    let mut mcp = user.mcp();
    let command = format!("yes {} | head -c 1000000000; echo the last line", "x".repeat(99));
    let reply = mcp.call("execute", json!({"command": command, "timeout": 600})).unwrap();
    assert!(
        reply.starts_with("Tool result too large")
            && reply.contains("the last line")
            && reply.ends_with("[exit code 0]"),
        "{reply}"
    );
    assert!(mcp.peak_megabytes() < 256, "{} MB", mcp.peak_megabytes());
    Ok(fs::remove_dir_all(&user.project)?)
}

async fn without_bubblewrap_there_is_no_fallback(_: String) -> Result<()> {
    let user = User::new().env("PATH", "/nowhere");
    let ran = user.run(&["--backend", "sandbox:.", "exec", ": > ran"]);
    assert!(ran.status == 2 && ran.stderr.contains("apt install bubblewrap"), "{ran:?}");
    assert!(!user.project.join("ran").exists());
    Ok(())
}

async fn the_description_of_execute_says_which_mounts_commands_see(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "shell:.", "--mount", "/notes=state:"]);
    let tools = user.ok(&["tools"]);
    assert!(
        tools.contains("cannot see the file tools' /notes/")
            && tools.contains(user.project.file_name().unwrap().to_str().unwrap())
    );
    assert_eq!(user.run(&["exec", "exit 9"]).status, 9);
    assert!(
        !User::new()
            .with(&["--backend", "state:", "--mount", "/w=shell:."])
            .ok(&["tools"])
            .contains("execute"),
        "rule C3"
    );
    Ok(())
}

async fn x4_the_sandbox_shows_nothing_of_the_host(_: String) -> Result<()> {
    let user = User::new().env("PARENT_SECRET", "hush").with(&["--backend", "sandbox:."]);
    let outside = user.home.join("outside");
    fs::write(&outside, "hush")?;
    assert_eq!(
        user.run(&["exec", &format!("test -e {} || test -e /etc/shadow", outside.display())])
            .status,
        1
    );
    assert_eq!(user.ok(&["exec", "tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '"]), "lo\n");
    assert!(!user.ok(&["exec", "env; cat /proc/*/environ 2>/dev/null; true"]).contains("hush"));
    assert!(user.ok(&["exec", "grep CapEff /proc/self/status"]).ends_with("0000000000000000\n"));
    assert!(user.ok(&["exec", "echo /proc/[0-9]*"]).split(' ').count() <= 3);
    Ok(())
}

async fn x4_a_link_made_in_the_sandbox_leads_to_no_host_file(_: String) -> Result<()> {
    let (dir, outside) = (fresh_dir(), fresh_dir().join("outside"));
    fs::write(&outside, "hush")?;
    let fs = Sandbox::builder(Disk::open(&dir)?).start().await?;
    let (target, climb) = (outside.display(), "../".repeat(9));
    let links = format!(
        "ln -s {target} a; ln -s {climb}{target} b; ln -s {target} /tmp/c; ln -s {climb}{target} /d; echo in > e; ln -s /workspace/e f"
    );
    assert_eq!(run(&fs, &links).await?, "");
    for path in ["/workspace/a", "/workspace/b", "/tmp/c", "/d"] {
        assert!(fs.read_text(path).await.is_err(), "{path}");
        let _ = fs.write_text(path, "changed").await;
    }
    assert_eq!(
        (fs::read_to_string(outside)?, fs.read_text("/workspace/f").await?),
        ("hush".into(), "in\n".into())
    );
    Ok(())
}

async fn x4_scratch_lasts_and_system_folders_are_read_only(_: String) -> Result<()> {
    let extra = fresh_dir();
    fs::write(extra.join("data"), "shared")?;
    let fs =
        Sandbox::builder(Disk::open(fresh_dir())?).read_only(&extra, "/opt/extra").start().await?;
    fs.write_text("/home/me/a", "1").await?;
    run(&fs, "cp /home/me/a /tmp/b").await?;
    assert_eq!(
        (run(&fs, "cat /tmp/b /opt/extra/data").await?, fs.read_text("/tmp/b").await?),
        ("1shared".into(), "1".into())
    );
    assert_eq!(fs.read_text("/opt/extra/data").await?, "shared");
    for path in ["/usr/new", "/etc/new", "/opt/new", "/opt/extra/new"] {
        assert!(run(&fs, &format!("touch {path}")).await?.contains("Read-only"), "{path}");
        assert_eq!(fs.write_text(path, "x").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    assert!(fs.find("*").await?.iter().map(ToString::to_string).eq(["/home/me/a", "/tmp/b"]));
    let scratch = fs.capabilities().mounts()[0].host_dir.clone().unwrap();
    drop(fs);
    assert!(!scratch.exists());
    Ok(())
}

async fn the_sandbox_has_limits_and_kills_what_a_command_leaves(_: String) -> Result<()> {
    let builder = Sandbox::builder(Disk::open(fresh_dir())?).max_cpu_time(Duration::from_secs(1));
    let fs = builder.max_written_file_bytes(4096).max_memory_bytes(50 << 20).start().await?;
    run(&fs, "setsid sh -c 'sleep 1; : > late' & head -c 9999 /dev/zero > big").await?;
    assert_eq!(fs.read_bytes("/workspace/big").await?.len(), 4096);
    assert!(run(&fs, "dd if=/dev/zero of=/dev/null bs=100M count=1").await?.contains("memory"));
    let spin = fs.execute("while :; do :; done", ExecuteOptions::new()).await?;
    assert!(spin.exit_code > 128 && !spin.timed_out);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!fs.exists("/workspace/late").await?);
    Ok(())
}

async fn a_hook_judges_what_a_command_writes(way: Way) -> Result<()> {
    #[derive(Debug)]
    struct NoKeys;

    #[agentfs_core::async_trait]
    impl WriteHook for NoKeys {
        async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
            if bytes.ends_with(b"KEY\n") { Err("it holds a key".into()) } else { Ok(()) }
        }
    }
    let sandbox = Sandbox::builder(Disk::open(fresh_dir())?).start().await?;
    let fs = OneTree::builder(Hooked::new(sandbox.clone(), NoKeys))
        .way(way)
        .in_sandbox(&sandbox)
        .await?;
    assert_eq!(fs.way(), Some(way));
    run(&fs, "echo fine > f").await?;
    let ran = fs.execute("echo KEY >> f; echo KEY > /tmp/new", ExecuteOptions::new()).await?;
    assert_eq!(ran.notes.iter().filter(|it| it.contains("holds a key")).count(), 2, "{ran:?}");
    if way == Way::Sync {
        let dir = ran.notes[2].split([' ', ',']).find(|word| word.starts_with('/')).unwrap();
        assert_eq!(fs::read_to_string(format!("{dir}/workspace/f.refused"))?, "fine\nKEY\n");
        fs::remove_dir_all(dir)?;
    }
    assert_eq!(
        fs.read_text("/workspace/f").await? + &run(&fs, "cat f; ls /tmp").await?,
        "fine\nfine\n"
    );
    Ok(())
}

async fn a_remote_follows_no_links_and_fetches_only_what_may_match(_: String) -> Result<()> {
    let dir = fresh_dir();
    fs::write(dir.join("hit"), "a needle\n")?;
    fs::write(dir.join("miss"), "hay\n".repeat(1000))?;
    fs::write(dir.join("line\nend"), "a needle\n")?;
    std::os::unix::fs::symlink("hit", dir.join("link"))?;
    // Fetching `miss` would show, as a file skipped for its size.
    let settings = agentfs_kit::Settings::new().max_file_bytes(100);
    let fs = Remote::builder(bubblewrap(&dir)).root("/work").settings(settings).build();
    let found = fs.search("needle").await?;
    assert!(found.files.iter().map(|it| it.path.as_str()).eq(["/hit"]));
    assert!(found.gaps.skipped.iter().map(|it| it.path.as_str()).eq(["/", "/link"]), "{found:?}");
    assert_eq!(fs.read_text("/link").await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(fs.write_text("/link", "x").await.unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

async fn a_broken_stream_resumes_and_the_command_runs_once(url: String) -> Result<()> {
    resumes_and_runs_once(&url, "flaky").await?;
    resumes_and_runs_once(&url, "flaky-gateway").await
}

async fn resumes_and_runs_once(url: &str, sandbox: &str) -> Result<()> {
    let count = fresh_dir().join("count");
    let script = format!(
        "echo once >> {}; yes 重排 | head -n 100000; echo warning >&2; exit 3",
        count.display()
    );
    let ended = Login::parse(url)
        .langsmith()
        .sandbox(sandbox)?
        .run(&script, Duration::from_secs(60))
        .await?;
    assert!(ended.stdout == "重排\n".repeat(100_000).as_bytes());
    assert_eq!(
        (&ended.stderr[..], ended.exit_code, &fs::read_to_string(count)?[..]),
        (&b"warning\n"[..], 3, "once\n")
    );
    Ok(())
}

async fn the_first_writers_of_a_hub_repository_lose_nothing(url: String) -> Result<()> {
    let (login, name) = (Login::parse(&url), unique());
    let open = || login.langsmith().hub(&name);
    let append = async |_| open()?.append_text("/log", "x").await;
    futures::future::try_join_all((0..4).map(append)).await?;
    assert_eq!(open()?.read_text("/log").await?, "xxxx");
    assert_eq!(open()?.remove("/").await?.files, 1);
    Ok(())
}

async fn hub_reads_are_fresh_and_an_earlier_commit_is_read_only(url: String) -> Result<()> {
    let (login, name) = (Login::parse(&url), unique());
    let (one, other) =
        (login.langsmith().hub(&name)?, login.langsmith().hub(&format!("acme/{name}"))?);
    one.write_text("/a", "first").await?;
    assert_eq!(other.read_text("/a").await?, "first");
    let request = format!(
        "GET /v1/platform/hub/repos/-/{name}/directories?repo_type=agent HTTP/1.0\r\nx-api-key: {}\r\n\r\n",
        login.secret
    );
    let mut stream = std::net::TcpStream::connect(login.endpoint.trim_start_matches("http://"))?;
    std::io::Write::write_all(&mut stream, request.as_bytes())?;
    let tree: serde_json::Value =
        serde_json::from_str(std::io::read_to_string(stream)?.split("\r\n\r\n").nth(1).unwrap())?;
    one.replace("/a", "first", "second").await?;
    assert_eq!(other.read_text("/a").await?, "second");

    let earlier =
        login.langsmith().hub(&format!("{name}:{}", tree["commit_hash"].as_str().unwrap()))?;
    assert_eq!(earlier.read_text("/a").await?, "first");
    assert!(
        !earlier.capabilities().has(Capability::Write)
            && earlier.write_text("/a", "x").await.is_err()
    );
    let foreign = login.langsmith().hub("someone-else/repo")?.write_text("/a", "x").await;
    assert_eq!(foreign.unwrap_err().kind(), ErrorKind::PermissionDenied);
    Ok(())
}
