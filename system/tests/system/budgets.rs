//! Input that could take any amount of time or memory. Where memory is at stake, the server is capped at 1 GB.

use std::{
    fs,
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests, add,
    binary::{User, eventually},
    processes::user_of,
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    for (name, url) in [("disk", "disk:."), ("sqlite", "sqlite:f.db")] {
        let name = |test| format!("budgets::{name}::{test}");
        tests.add(name("u2_a_slow_regex_stops_at_the_deadline"), Need::Nothing, async |_| {
            slow_regex(url)
        });
        tests.add(name("u1_long_lines_are_not_kept_whole"), Need::Nothing, async |_| {
            long_lines(User::new().with(&["--backend", url]))
        });
        let user = || User::new().with(&["--backend", url]);
        tests.add(name("u1_many_reads_of_a_large_file"), Need::Nothing, async move |_| {
            many_reads(user())
        });
    }
    for service in [Service::Postgres, Service::Redis, Service::Minio] {
        let name = format!("budgets::{}::u1_many_reads_of_a_large_file", service.name());
        tests.add(name, Need::Shared(service), async move |url| many_reads(user_of(service, &url)));
    }
    tests.add(
        "budgets::minio::u1_long_lines_are_not_kept_whole".to_owned(),
        Need::Shared(Service::Minio),
        async |url| long_lines(user_of(Service::Minio, &url)),
    );
    add!(tests, Need::Nothing =>
        u2_a_read_of_a_huge_file_gives_its_lines_in_time_and_stops_when_cancelled,
        u1_endless_input_is_refused,
        u1_memory_holds_only_so_many_offloaded_results,
        u1_a_page_of_a_large_directory_takes_little_memory,
        a_remote_log_can_be_read_while_it_grows,
    );
    add!(tests, Need::Program("bwrap") => u1_the_sandbox_cannot_fill_the_hosts_memory);
}

fn random_text(letters: &[u8], bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..bytes).map(|_| letters[random.usize(..letters.len())]).collect()
}

fn upload(user: &User, path: &str, bytes: &[u8]) {
    assert_eq!(user.feed(&["upload", "-", path], bytes).status, 0);
}

fn slow_regex(url: &str) -> Result<()> {
    let user =
        User::new().configured(&format!("backend = '{url}'\ntools = {{ search_timeout = 2 }}"));
    upload(&user, "/line", &random_text(b"ab", 1 << 20));
    let genome = random_text(b"ACGT", 20_000_000);
    upload(&user, "/fasta", &genome.chunks(60).collect::<Vec<_>>().join(&b'\n'));
    let mut mcp = user.with_memory_cap().mcp();
    for (path, pattern) in [("/line", "a[ab]{3000}[^ab]{2}"), ("/fasta", "[AC].{40}[^ACGT]{2}")] {
        let reply =
            mcp.call("grep", json!({"pattern": pattern, "regex": true, "path": path})).unwrap();
        assert!(reply.contains("Time ran out") || path == "/fasta", "{reply}");
        eventually("the search stopped", || mcp.is_idle());
    }
    assert!(mcp.peak_megabytes() < 200, "{} MB", mcp.peak_megabytes());
    Ok(())
}

fn long_lines(user: User) -> Result<()> {
    let files = crate::support::fresh_dir();
    fs::write(files.join("0"), "x".repeat(1000) + "needle" + &"x".repeat(5_000_000))?;
    for n in 1..50 {
        fs::hard_link(files.join("0"), files.join(n.to_string()))?;
    }
    user.ok(&["upload", files.to_str().unwrap(), "/"]);
    let mut mcp = user.clone().with_memory_cap().mcp();
    let reply = mcp.call("grep", json!({"pattern": "needle", "output_mode": "content"})).unwrap();
    assert_eq!(reply.matches("[excerpt at char_offset=899]").count(), 50, "{reply}");
    assert!(mcp.peak_megabytes() < 200, "{} MB", mcp.peak_megabytes());
    Ok(fs::remove_dir_all(&user.project)?)
}

/// They are searches, which the server runs any number of at once, and reads, which it does not.
fn many_reads(user: User) -> Result<()> {
    upload(&user, "/log", format!("needle\n{}\n", "x".repeat(20_000_000)).as_bytes());
    let mut mcp = user.clone().with_memory_cap().mcp();
    let mut ids = Vec::new();
    for _ in 0..50 {
        ids.push((mcp.start("read_file", json!({"file_path": "/log", "limit": 1})), "1  needle"));
        ids.push((mcp.start("grep", json!({"path": "/log", "pattern": "needle"})), "/log"));
    }
    for (id, start) in ids {
        let reply = mcp.reply(id).unwrap();
        assert!(reply.starts_with(start) || reply.contains("Time ran out"), "{reply}");
    }
    assert!(mcp.peak_megabytes() < 700, "{} MB", mcp.peak_megabytes());
    user.ok(&["delete", "/log"]);
    Ok(())
}

async fn u2_a_read_of_a_huge_file_gives_its_lines_in_time_and_stops_when_cancelled(
    _: String,
) -> Result<()> {
    let user = User::new().with_memory_cap();
    let mut file = fs::File::create(user.project.join("sparse"))?;
    file.write_all("a line\n".repeat(20_000).as_bytes())?;
    file.set_len(200 << 30)?;
    let read = |offset: u64| json!({"file_path": "/sparse", "limit": 2, "offset": offset});

    let mut patient = user.clone().with(&["--backend", "disk:.?request_timeout=600"]).mcp();
    let id = patient.start("read_file", read(1 << 40));
    eventually("the read began", || !patient.is_idle());
    patient.cancel(id);
    eventually("the read stopped", || patient.is_idle());

    let reply = patient.call("read_file", read(0)).unwrap();
    assert!(reply.ends_with("[Lines 1-2 of at least 20001. Read on with offset=2.]"), "{reply}");
    let mut hasty = user.with(&["--backend", "disk:.?request_timeout=1"]).mcp();
    assert!(hasty.call("read_file", read(1 << 40)).unwrap_err().contains("in time"));
    Ok(())
}

async fn u1_endless_input_is_refused(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:."]);
    let endless = user.through(&["sh", "-c", "ulimit -d 976562; yes | \"$@\"", "sh"]);
    for command in
        [&["upload", "-", "/a"][..], &["write", "/a"], &["offload", "id"], &["call", "ls", "-"]]
    {
        let ran = endless.run(command);
        assert!(ran.status == 1 && ran.stderr.contains("over the limit"), "{ran:?}");
    }
    Ok(())
}

async fn u1_memory_holds_only_so_many_offloaded_results(_: String) -> Result<()> {
    let flags =
        ["--backend", "shell:.", "--mount", "/large_tool_results/=state:?max_bytes=1500000"];
    let mut mcp = User::new().with(&flags).mcp();
    let command = json!({"command": "yes | head -c 1000000"});
    assert!(mcp.call("execute", command.clone()).unwrap().contains("was saved as"));
    assert!(mcp.call("execute", command.clone()).unwrap().contains("may be kept in memory"));
    let saved = mcp.call("glob", json!({"pattern": "*"})).unwrap();
    mcp.call("delete", json!({"file_path": saved})).unwrap();
    assert!(mcp.call("execute", command).unwrap().contains("was saved as"));
    Ok(())
}

async fn u1_a_page_of_a_large_directory_takes_little_memory(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:."]);
    let name = |n: u32| format!("{n:0200}");
    for n in 0..50_000 {
        fs::File::create(user.project.join(name(n)))?;
    }
    let mut mcp = user.mcp();
    let before = mcp.peak_megabytes();
    mcp.call("ls", json!({"path": "/missing/deeper"})).unwrap_err();
    let page = mcp.call("ls", json!({"after": name(30_000)})).unwrap();
    assert!(page.starts_with(&format!("/{}", name(30_001))) && page.contains("There is more"));
    assert!(mcp.peak_megabytes() < before + 12, "from {before} to {} MB", mcp.peak_megabytes());
    Ok(fs::remove_dir_all(&user.project)?)
}

async fn a_remote_log_can_be_read_while_it_grows(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "remote:.?via=env&request_timeout=10"]);
    let mut logs = Vec::new();
    for (name, lines) in [("small", 100), ("large", 60_000)] {
        fs::write(user.project.join(name), "line\n".repeat(lines))?;
        logs.push(fs::File::options().append(true).open(user.project.join(name))?);
    }
    let done = AtomicBool::new(false);
    let reads: Vec<_> = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                logs.iter_mut().for_each(|log| log.write_all(b"line\n").unwrap());
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let reads = ["/small", "/large"]
            .repeat(3)
            .into_iter()
            .map(|path| user.run(&["read", path]))
            .collect();
        done.store(true, Ordering::Relaxed);
        reads
    });
    for read in reads {
        assert!(
            read.stdout.starts_with("line\n")
                && read.stdout.lines().all(|line| "line".starts_with(line)),
            "{}",
            read.stderr
        );
    }
    Ok(())
}

async fn u1_the_sandbox_cannot_fill_the_hosts_memory(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sandbox:."]);
    user.ok(&["exec", "echo small > /dev/shm/a && echo > /dev/null"]);
    assert!(user.run(&["exec", "echo > /dev/a"]).stdout.contains("Read-only"));
    assert!(user.run(&["exec", "head -c 300M /dev/zero > /dev/shm/a"]).stdout.contains("No space"));
    Ok(())
}
