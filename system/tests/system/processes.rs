//! Several processes on one store, processes that are killed, and how much memory one takes.

use std::{fs, io::Write, thread, time::Instant};

use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests, add,
    binary::{BINARY, User},
    support::{Login, Need, unique},
};

/// The backend URL of the files called `name`, on the server at `url`.
pub(crate) fn backend_of(service: Service, url: &str, name: &str) -> String {
    match service {
        Service::Minio => format!("s3://agentfs/{name}?endpoint={}", Login::parse(url).endpoint),
        Service::Azurite => {
            let Login { endpoint, key, .. } = Login::parse(url);
            format!("az://agentfs/{name}?endpoint={endpoint}/{key}")
        }
        Service::LangsmithMock => format!("hub://acme/{name}"),
        _ => format!("{url}?namespace={name}"),
    }
}

/// A user of the files called `name`, on the server at `url`.
pub(crate) fn user_named(service: Service, url: &str, name: &str) -> User {
    let user = User::new().with(&["--backend", &backend_of(service, url, name)]);
    if url.starts_with("http") { user.logged_in(&Login::parse(url)) } else { user }
}

/// A user of a new namespace on the server at `url`.
pub(crate) fn user_of(service: Service, url: &str) -> User {
    user_named(service, url, &unique())
}

pub(crate) fn register(tests: &mut Tests) {
    let local = [
        ("disk", &["--backend", "disk:."][..]),
        ("sqlite", &["--backend", "sqlite:f.db"]),
        ("thread", &["--thread", "t"]),
    ];
    for (name, flags) in local {
        let user = || User::new().with(flags);
        tests.add(
            format!("processes::{name}::e4_eight_processes_keep_200_edits"),
            Need::Nothing,
            async move |_| keep_all_edits(&user()),
        );
        tests.add(
            format!("processes::{name}::w2_kills_leave_the_file_whole"),
            Need::Nothing,
            async move |_| survive_kills(&user()),
        );
        tests.add(
            format!("processes::{name}::w2_a_refused_write_leaves_the_file_whole"),
            Need::Nothing,
            async move |_| survive_refusal(&user(), flags),
        );
    }
    // These hold no store. `containers` has the same race on another machine.
    let machines = [Service::Docker, Service::Ssh, Service::VendorMocks, Service::ModalMock];
    for service in Service::ALL.into_iter().filter(|service| !machines.contains(service)) {
        let name = format!("processes::{}::e4_eight_processes_keep_200_edits", service.name());
        tests.add(name, Need::Shared(service), async move |url| {
            keep_all_edits(&user_of(service, &url))
        });
    }
    add!(tests, Need::Nothing => t4_a_500_mb_file_is_read_and_searched_in_under_20_mb_of_data, many_processes_can_create_one_database);
    add!(tests, Need::Private(Service::Postgres) => many_processes_can_create_one_postgres_schema);
}

fn keep_all_edits(user: &User) -> Result<()> {
    user.ok(&["write", "/f", "END\n"]);
    thread::scope(|threads| {
        for process in 0..8 {
            threads.spawn(move || {
                let mut mcp = user.mcp();
                for edit in 0..25 {
                    let new = format!("{process}-{edit}\nEND");
                    mcp.call(
                        "edit_file",
                        json!({"file_path": "/f", "old_string": "END", "new_string": new}),
                    )
                    .unwrap();
                }
            });
        }
    });
    let text = user.ok(&["read", "/f"]);
    assert_eq!(
        (text.lines().count(), text.lines().collect::<std::collections::HashSet<_>>().len()),
        (201, 201)
    );
    Ok(())
}

fn survive_kills(user: &User) -> Result<()> {
    let contents = ["a", "b"].map(|name| name.repeat(2 << 20));
    fs::write(user.home.join("0"), &contents[0])?;
    fs::write(user.home.join("1"), &contents[1])?;
    let overwrite = |round: u32| {
        user.spawn(&["upload", user.home.join((round % 2).to_string()).to_str().unwrap(), "/f"])
    };
    overwrite(0).wait()?;
    let started = Instant::now();
    overwrite(1).wait()?;
    let one_write = started.elapsed();
    // The kills are spread over the time that a write takes.
    for round in 0..30 {
        let mut child = overwrite(round);
        thread::sleep(one_write * (round + 10) / 38);
        child.kill().and(child.wait())?;
        assert!(contents.contains(&user.ok(&["download", "/f", "-"])), "torn in round {round}");
    }
    assert_eq!(user.ok(&["glob", "{*,.*}"]), "/f\n");
    Ok(())
}

fn survive_refusal(user: &User, flags: &[&str]) -> Result<()> {
    user.ok(&["write", "/f", "old"]);
    fs::write(user.home.join("big"), "x".repeat(2 << 20))?;
    let limited = ["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$@\"", "sh", &BINARY];
    let output = user
        .command("sh")
        .args(limited)
        .args(flags)
        .arg("upload")
        .arg(user.home.join("big"))
        .arg("/f")
        .output()?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(user.ok(&["read", "/f"]), "old");
    assert_eq!(user.ok(&["glob", "{*,.*}"]), "/f\n");
    Ok(())
}

async fn t4_a_500_mb_file_is_read_and_searched_in_under_20_mb_of_data(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:."]);
    let (mut file, megabyte) = (
        fs::File::create(user.project.join("big.log"))?,
        format!("{}\n", "x".repeat(99)).repeat(10_000),
    );
    (0..500).try_for_each(|_| file.write_all(megabyte.as_bytes()))?;
    file.write_all(b"the end\n")?;

    let mut mcp = user.mcp();
    let read = mcp
        .call("read_file", json!({"file_path": "/big.log", "offset": 20_000, "limit": 100}))
        .unwrap();
    assert!(read.ends_with("[Lines 20001-20100 of 5000001. Read on with offset=20100.]"));
    assert_eq!(
        mcp.call("grep", json!({"pattern": "the end", "output_mode": "content"})).unwrap(),
        "/big.log:\n  5000001: the end"
    );
    let data = mcp.peak_megabytes() - mcp.code_megabytes();
    assert!(data < 20, "{data} MB");
    Ok(fs::remove_file(user.project.join("big.log"))?)
}

fn start_together(user: &User) -> Result<()> {
    let children: Vec<_> = (0..8).map(|n| user.spawn(&["write", &format!("/{n}"), "x"])).collect();
    for child in children {
        let output = child.wait_with_output()?;
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(user.ok(&["glob", "*"]).lines().count(), 8);
    Ok(())
}

async fn many_processes_can_create_one_database(_: String) -> Result<()> {
    (0..5).try_for_each(|_| start_together(&User::new().with(&["--backend", "sqlite:new/f.db"])))
}

async fn many_processes_can_create_one_postgres_schema(_: String) -> Result<()> {
    let server = xtask::Server::start(Service::Postgres, xtask::Setup::default())?;
    start_together(&user_of(Service::Postgres, server.url()))
}
