//! Each stored format, as each version wrote it, opens whole. A newer one is refused untouched.
//!
//! The files in `fixtures` must never change: they stand for what users have stored.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Backend, BackendExt, ErrorKind};
use agentfs_disk::Disk;
use agentfs_object_store::object_store::{
    Attribute, Attributes, ObjectStore, ObjectStoreExt, memory::InMemory,
};
use agentfs_state::{Checkpointer, State};
use agentfs_store::{PostgresStore, SqliteStore};
use anyhow::Result;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    history::PICTURE,
    support::{Need, fresh_dir},
};

pub(crate) const NAMESPACE: [&str; 2] = ["acme/eu", "ann@example.com"];
const FILES: [(&str, &[u8]); 3] = [
    ("/data/raw.bin", b"\0\xff needle"),
    ("/latin1.txt", b"caf\xe9 needle\n"),
    ("/notes.md", "A needle, and 重排.\r\n".as_bytes()),
];

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing => objects, checkpoints, audit_lines, history, drafts);
    add!(tests, Need::Nothing => a_history_with_a_whole_file);
    add!(tests, Need::Shared(Service::VendorMocks) => a_threads_sandbox);
    for version in ["v1", "v2", "v3"] {
        let name = |format| format!("formats::{format}::{version}");
        tests.add(name("sqlite"), Need::Nothing, |_| sqlite(version));
        tests.add(name("postgres"), Need::Private(Service::Postgres), |_| postgres(version));
        if version != "v3" {
            tests.add(name("redis"), Need::Private(Service::Redis), |_| redis(version));
        }
    }
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn json_fixture(name: &str) -> Result<Vec<Value>> {
    Ok(fs::read_to_string(fixture(name))?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

/// In the JSON fixtures, each character of a string is one byte.
fn bytes(value: &Value) -> Vec<u8> {
    value.as_str().unwrap().chars().map(|c| u8::try_from(c).unwrap()).collect()
}

/// The searches go through the stored signatures.
pub(crate) async fn is_whole(fs: &dyn Backend) -> Result<()> {
    assert!(
        fs.find("*").await?.iter().map(|file| file.path.as_str()).eq(FILES.map(|(path, _)| path))
    );
    for (path, bytes) in FILES {
        assert_eq!(fs.read_bytes(path).await?, bytes);
    }
    assert_eq!(
        (fs.search("needle").await?.files.len(), fs.search("and 重排").await?.files.len()),
        (2, 1)
    );
    fs.replace("/notes.md", "needle", "pin").await?;
    Ok(())
}

#[track_caller]
fn is_refused<T: std::fmt::Debug>(answer: agentfs_core::Result<T>) {
    let error = answer.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Incompatible && error.message().contains("Upgrade agentfs"),
        "{error}"
    );
}

async fn sqlite(version: &str) -> Result<()> {
    let (file, mut bytes) =
        (fresh_dir().join("files.db"), fs::read(fixture(&format!("{version}/files.db")))?);
    fs::write(&file, &bytes)?;
    is_whole(&SqliteStore::open(&file).await?.scope(NAMESPACE)?).await?;

    // The last bytes of `user_version`, and then of `application_id`, in SQLite's header.
    for (offset, says) in [(63, "format 4"), (71, "not an agentfs database")] {
        let file = fresh_dir().join("files.db");
        bytes[offset] = 4;
        fs::write(&file, &bytes)?;
        assert!(SqliteStore::open(&file).await.unwrap_err().message().contains(says));
        assert!(fs::read(&file)? == bytes);
    }
    Ok(())
}

async fn postgres(version: &str) -> Result<()> {
    let server = Server::start(Service::Postgres, Setup::default())?;
    let pool = sqlx::PgPool::connect(server.url()).await?;
    let mut own = sqlx::PgConnection::connect(server.url()).await?;
    own.execute(AssertSqlSafe(fs::read_to_string(fixture(&format!("{version}/postgres.sql")))?))
        .await?;
    is_whole(&PostgresStore::from_pool(pool.clone()).scope(NAMESPACE)?).await?;

    pool.execute("UPDATE agentfs_format SET version = 4").await?;
    is_refused(PostgresStore::from_pool(pool.clone()).scope(NAMESPACE)?.remove("/").await);
    assert_eq!(
        sqlx::query_scalar::<_, i64>("SELECT count(*) FROM agentfs_files").fetch_one(&pool).await?,
        3
    );
    Ok(())
}

async fn redis(version: &str) -> Result<()> {
    let server = Server::start(Service::Redis, Setup::default())?;
    let mut own = redis::Client::open(server.url())?.get_connection()?;
    for command in json_fixture(&format!("{version}/redis.jsonl"))? {
        redis::Cmd::new()
            .arg(command.as_array().unwrap().iter().map(bytes).collect::<Vec<_>>())
            .exec(&mut own)?;
    }
    let fs = agentfs_redis::RedisStore::connect(server.url()).await?.scope(NAMESPACE)?;
    is_whole(&fs).await?;

    let meta = "agentfs:{acme=2Feu,ann@example.com,}:meta";
    redis::cmd("HSET").arg((meta, "format", 3)).exec(&mut own)?;
    is_refused(fs.write_text("/new", "x").await);
    is_refused(fs.remove("/").await);
    assert_eq!(redis::cmd("HLEN").arg(meta).query::<u64>(&mut own)?, 4);
    Ok(())
}

async fn objects(_: String) -> Result<()> {
    let objects = Arc::new(InMemory::new());
    let put = async |object: &Value, stamp: &str| {
        let attributes =
            Attributes::from_iter([(Attribute::Metadata("agentfs".into()), stamp.to_owned())]);
        objects
            .put_opts(
                &object["key"].as_str().unwrap().into(),
                bytes(&object["bytes"]).into(),
                attributes.into(),
            )
            .await
    };
    let stored = json_fixture("v1/objects.jsonl")?;
    for object in &stored {
        put(object, object["agentfs"].as_str().unwrap()).await?;
    }
    let fs = agentfs_object_store::open(objects.clone(), "prefix")?.scope(NAMESPACE)?;
    is_whole(&fs).await?;

    put(&stored[0], "2:anything").await?;
    is_refused(fs.write_text(FILES[0].0, "x").await);
    is_refused(fs.remove(FILES[0].0).await);
    assert_eq!(
        objects.get(&stored[0]["key"].as_str().unwrap().into()).await?.bytes().await?,
        FILES[0].1
    );
    Ok(())
}

async fn checkpoints(_: String) -> Result<()> {
    let (stored, copy) = (Disk::open(fixture("v1/checkpoints"))?, State::new());
    for file in stored.find("*").await? {
        copy.write_bytes(file.path.as_str(), stored.read_bytes(file.path.as_str()).await?).await?;
    }
    let threads = Checkpointer::new(copy.clone());
    is_whole(&threads.write_through("chat")?).await?;

    copy.replace("/threads/chat,/head.json", "\"format\":1", "\"format\":2").await?;
    let before = copy.snapshot().to_json();
    is_refused(threads.write_through("chat")?.write_text("/new", "x").await);
    is_refused(threads.remove("chat").await);
    assert_eq!(copy.snapshot().to_json(), before);
    Ok(())
}

async fn audit_lines(_: String) -> Result<()> {
    let (user, old) = (
        User::new().configured("backend = 'disk:.'\naudit = { file = 'log', who = 'ann' }"),
        fs::read_to_string(fixture("v1/audit.jsonl"))?,
    );
    fs::write(user.home.join("log"), &old)?;
    user.ok(&["write", "/notes.md", "hello"]);
    let log = fs::read_to_string(user.home.join("log"))?;
    let mut new: Value = serde_json::from_str(log.strip_prefix(&old).unwrap())?;
    let old: Value = serde_json::from_str(&old)?;
    new["time"] = old["time"].clone();
    assert!(old.as_object().unwrap().iter().all(|(key, value)| new[key] == *value), "{new}");
    Ok(())
}

/// The files as the fixture's four steps left them. Its draft started from these too.
fn with_history() -> User {
    let user = User::new().configured("backend = 'disk:.'\nhistory.store = 'disk:~/store'");
    user.with(&["--var", "user=ann"]).made_by(&format!(
        "umask 022; cp -r --no-preserve=mode '{}' ~/store; echo new > a; echo keep > k; echo gone > g",
        fixture("v1/history").display()
    ))
}

fn is_refused_untouched(user: &User, file: &str, commands: [&[&str]; 3]) {
    let all = format!("{PICTURE}; cd ~/store; {PICTURE}");
    let before =
        user.on_host(&format!("sed -i 's/\"format\":[12]/\"format\":3/' ~/store/*/{file}; {all}"));
    for arguments in commands {
        let ran = user.run(arguments);
        assert!(ran.status != 0 && ran.stderr.contains("Upgrade agentfs"), "{ran:?}");
    }
    assert_eq!(user.on_host(&all), before);
}

/// The sandbox that it names is long gone. Had the note not been found, another would be made.
async fn a_threads_sandbox(url: String) -> Result<()> {
    let config = "backend = 'e2b:?image=base'\nthreads.store = 'disk:~/store'";
    let user = User::new().reaching("e2b", &url).configured(config).with(&["--thread", "chat"]);
    user.on_host(&format!(
        "cp -r --no-preserve=mode '{}' ~/store",
        fixture("v1/sandboxes").display()
    ));
    assert!(user.run(&["ls", "/"]).stderr.contains("sandbox has gone"));

    let picture = format!("cd ~/store; {PICTURE}");
    user.on_host("find ~/store -path '*/blobs/*' | xargs sed -i 's/\"version\":1/\"version\":2/'");
    let before = user.on_host(&picture);
    for arguments in [&["ls", "/"][..], &["forget"]] {
        assert!(user.run(arguments).stderr.contains("a newer agentfs"));
    }
    assert_eq!(user.on_host(&picture), before);
    Ok(())
}

async fn history(_: String) -> Result<()> {
    let user = with_history();
    user.ok(&["undo", "--call", "call-1"]);
    assert_eq!(user.on_host("cat a"), "old\n");
    user.ok(&["undo", "--since", "start"]);
    let restored = user.on_host("cat target/o; readlink d/link; test -x d/latin -a -d d/empty");
    assert_eq!(restored, "built\n../a%\n");
    assert_eq!(fs::read(user.project.join("d/latin"))?, b"caf\xe9\r\n");
    let commands = [&["write", "a", "x"][..], &["undo"], &["log", "--erase"]];
    is_refused_untouched(&user, "history/format.json", commands);
    Ok(())
}

async fn a_history_with_a_whole_file(_: String) -> Result<()> {
    let user = User::new().with(&["--project", "."]);
    user.ok(&["mark", "replaced"]);
    user.on_host(&format!(
        "cd ~/.local/share/agentfs/projects/*/history/*; rm -r history; cp -r '{}' .",
        fixture("v2/history").display()
    ));
    user.ok(&["undo"]);
    assert_eq!(user.on_host("cat g big"), "gone\n1\n2\n3\n");
    Ok(())
}

async fn drafts(_: String) -> Result<()> {
    let user = with_history().with(&["--draft", "try"]);
    assert_eq!(user.ok(&["glob", "*"]), "/a\n/k\n/n/new\n");
    user.ok(&["apply"]);
    assert_eq!(user.on_host("cat k n/new; test ! -e g"), "keep\nmorefresh");
    let user = with_history().with(&["--draft", "try"]);
    let commands = [&["write", "a", "x"][..], &["apply"], &["discard"]];
    is_refused_untouched(&user, "drafts/*/draft.jsonl", commands);
    Ok(())
}
