//! Indexes through real servers and processes: they must never change an answer (rules S4 to S6).

use std::{collections::BTreeMap, time::Duration};

use agentfs_core::{Backend, BackendExt, GlobOptions, GrepOptions, Upload, UploadOptions};
use agentfs_kit::StorageBackend;
use agentfs_store::{PostgresStore, SqliteStore};
use anyhow::Result;

use serde_json::json;
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection,
    postgres::PgConnectOptions,
};
use xtask::Service::{Minio, Pgbouncer, Postgres};

use crate::{
    Tests, add,
    binary::{User, eventually},
    processes::{backend_of, user_named},
    relay::{Relay, Verdict},
    support::{Login, Need, fresh_dir, unique},
};

/// So few make many segments of two blocks each.
const INDEX_FROM: usize = 8;
const WORDS: [&str; 6] = ["quokka", "wombat", "numbat", "Bilby_7", "重排序", "dunnart"];

pub(crate) fn register(tests: &mut Tests) {
    for (name, need) in [
        ("sqlite", Need::Nothing),
        ("postgres", Need::Shared(Postgres)),
        ("pgbouncer", Need::Shared(Pgbouncer)),
    ] {
        let name = |test| format!("indexes::{name}::s4_{test}");
        tests.add(name("answers_as_a_scan_does"), need, answers_as_a_scan_does);
        tests.add(
            name("rules_files_out_and_goes_with_them"),
            need,
            rules_files_out_and_goes_with_them,
        );
        tests.add(
            name("is_built_by_a_server_through_kills"),
            need,
            is_built_by_a_server_through_kills,
        );
    }
    add!(tests, Need::Nothing =>
        s4_a_reader_builds_no_index_and_a_higher_limit_drops_none,
    );
    add!(tests, Need::Shared(Postgres) => s4_a_write_that_began_before_the_index_is_found);
    add!(tests, Need::Shared(Minio) => s6_a_new_process_fetches_only_what_may_match);
    add!(tests, Need::Fuse => s5_a_server_finds_what_commands_and_mounts_have_changed);
}

#[derive(Clone)]
enum Database {
    Sqlite(SqliteStore),
    Postgres(PostgresStore),
}

/// One namespace, and the ways in which other processes reach it.
#[derive(Clone)]
struct Store {
    database: Database,
    fs: StorageBackend,
    user: User,
    url: String,
    name: String,
}

impl Store {
    /// With no URL it is in SQLite.
    async fn new(mut url: String) -> Result<Self> {
        let name = unique();
        let (fs, database) = if url.is_empty() {
            let file = fresh_dir().join("files.db");
            url = format!("sqlite://{}", file.display());
            let store = SqliteStore::open(file).await?.index_from(INDEX_FROM);
            (store.scope([&name[..]])?, Database::Sqlite(store))
        } else {
            let store = PostgresStore::connect(&url).await?.index_from(INDEX_FROM);
            (store.scope([&name[..]])?, Database::Postgres(store))
        };
        let backend = format!("{url}?namespace={name}&index_from={INDEX_FROM}");
        Ok(Self { database, fs, user: User::new().with(&["--backend", &backend]), url, name })
    }

    async fn update_index(self) -> agentfs_core::Result<bool> {
        match self.database {
            Database::Sqlite(store) => store.update_index([self.name]).await,
            Database::Postgres(store) => store.update_index([self.name]).await,
        }
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.database, Database::Sqlite(_))
    }

    /// `{}` stands for what the tables' names start with, and `KEY` for the namespace. It gives the
    /// number in the first row, if there is one.
    async fn sql(&self, sql: &str) -> Result<i64> {
        let sql = sql.replace("KEY", &format!("'{},'", self.name));
        Ok(if self.is_sqlite() {
            let mut own = SqliteConnection::connect(&self.url).await?;
            let rows = own.fetch_all(AssertSqlSafe(sql.replace("{}", ""))).await?;
            rows.first().map_or(0, |row| row.get(0))
        } else {
            // PgBouncer refuses that setting.
            let options = self.url.parse::<PgConnectOptions>()?.extra_float_digits(None);
            let mut own = PgConnection::connect_with(&options).await?;
            let rows = own.fetch_all(AssertSqlSafe(sql.replace("{}", "agentfs_"))).await?;
            rows.first().map_or(0, |row| row.get(0))
        })
    }

    async fn count(&self, table_and_condition: &str) -> Result<i64> {
        self.sql(&format!("SELECT count(*) FROM {{}}{table_and_condition} namespace = KEY")).await
    }

    /// With the statements of the first release, which knows nothing of an index.
    async fn write_as_first_release(&self, path: &str, text: &str) -> Result<()> {
        let (size, version) = (text.len(), unique());
        let sql = if self.is_sqlite() {
            format!(
                "BEGIN IMMEDIATE;
                 INSERT INTO files (namespace, path, size, version, created, modified)
                 VALUES (KEY, '{path}', {size}, '{version}', 0, 0) ON CONFLICT DO UPDATE SET
                   size = excluded.size, version = excluded.version, scheme = NULL, signature = NULL;
                 REPLACE INTO contents SELECT id, CAST('{text}' AS BLOB) FROM files
                 WHERE namespace = KEY AND path = '{path}';
                 COMMIT"
            )
        } else {
            first_release_put(path, text)
        };
        self.sql(&sql).await.map(drop)
    }

    async fn fill(&self, files: &BTreeMap<String, String>) -> Result<()> {
        let upload =
            |(path, text): (&String, &String)| Upload::new(path.parse().unwrap(), text.clone());
        let stored = self.fs.upload(files.iter().map(upload).collect(), UploadOptions::new()).await;
        Ok(stored.into_iter().try_for_each(|it| it.map(drop))?)
    }

    /// The paths that have one of the words, and those that have the first in their name.
    async fn agrees_with(
        &self,
        files: &BTreeMap<String, String>,
        words: &[&str],
        dir: &str,
    ) -> Result<()> {
        let within = files.iter().filter(|(path, _)| path.starts_with(dir));
        let having =
            within.clone().filter(|(_, text)| words.iter().any(|word| text.contains(word)));
        let options = GrepOptions::new(words.join("|")).regex(true);
        let found = self.fs.grep(&dir.parse()?, options).await.unwrap_or_default().files;
        let found = Vec::from_iter(found.iter().map(|it| it.path.as_str()));
        assert_eq!(found, Vec::from_iter(having.map(|(path, _)| path)), "{words:?} in {dir}");

        let named = within.filter(|(path, _)| path.contains(words[0])).map(|(path, _)| path);
        let options = GlobOptions::new(format!("*{}*", words[0]));
        let found = self.fs.glob(&dir.parse()?, options).await.unwrap_or_default().files;
        assert!(found.iter().map(|it| it.path.as_str()).eq(named), "{words:?} in {dir}: {found:?}");
        Ok(())
    }
}

fn first_release_put(path: &str, text: &str) -> String {
    format!(
        "SELECT count(*) FROM agentfs_put(KEY, '{{{path}}}', '{{NULL}}', '{{{}}}', '{{0}}', \
         ARRAY[convert_to('{text}', 'UTF8')], '{{NULL}}', '{{NULL}}')",
        unique()
    )
}

/// It is varied enough that two or three fill a block.
fn text(random: &mut fastrand::Rng) -> String {
    let noise: String = (0..random.usize(3000..7000)).map(|_| random.digit(16)).collect();
    let word = if random.u8(..3) == 0 { WORDS[random.usize(..WORDS.len())] } else { "" };
    format!("{noise}\n{word}\n")
}

fn path(random: &mut fastrand::Rng) -> String {
    let name = if random.u8(..6) == 0 { WORDS[random.usize(..WORDS.len())] } else { "file" };
    format!("/d{}/{name}{}", random.u8(..5), random.u8(..12))
}

fn some_files(random: &mut fastrand::Rng, count: usize) -> BTreeMap<String, String> {
    (0..count).map(|_| (path(random), text(random))).collect()
}

async fn answers_as_a_scan_does(url: String) -> Result<()> {
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(Ok(1), |cases| cases.parse())? {
        let (store, random) = (Store::new(url.clone()).await?, &mut fastrand::Rng::with_seed(seed));
        let mut files = some_files(random, 60);
        files.insert("/d1/large".into(), "too large to read\n".repeat(20_000) + WORDS[0]);
        store.fill(&files).await?;
        let mut updates = Vec::new();
        for _ in 0..80 {
            // Several processes are at work on the index all the while, and some die at it.
            if random.u8(..4) == 0 {
                let life =
                    Duration::from_millis(if random.bool() { random.u64(..60) } else { 60_000 });
                updates
                    .push(tokio::spawn(tokio::time::timeout(life, store.clone().update_index())));
            }
            let (path, other, text) = (path(random), path(random), text(random));
            match random.u8(..8) {
                0 => {
                    store.user.ok(&["write", &path, &text]);
                    files.insert(path, text);
                }
                1 | 2 => {
                    store.write_as_first_release(&path, &text).await?;
                    files.insert(path, text);
                }
                3 if files.contains_key(&path) && !files.contains_key(&other) => {
                    store.user.ok(&["move", &path, &other]);
                    let moved = files.remove(&path).unwrap();
                    files.insert(other, moved);
                }
                4 if files.remove(&path).is_some() => _ = store.fs.remove(&path).await?,
                5 => {
                    let path = if random.bool() { path } else { "/d1/large".into() };
                    store.fs.append_text(&path, &text).await?;
                    files.entry(path).or_default().push_str(&text);
                }
                _ => {
                    let more = some_files(random, 4);
                    store.fill(&more).await?;
                    files.extend(more);
                }
            }
            let words = random.choose_multiple(WORDS, random.clone().usize(1..3));
            store
                .agrees_with(&files, &words, ["/", "/", "/d1/", "/d3/"][random.usize(..4)])
                .await?;
        }
        for update in updates {
            update.await?.ok().transpose()?;
        }
        assert!(store.count("segments WHERE blocks > 0 AND").await? > 5);
    }
    Ok(())
}

async fn rules_files_out_and_goes_with_them(url: String) -> Result<()> {
    let (store, random) = (Store::new(url).await?, &mut fastrand::Rng::with_seed(1));
    store.fill(&some_files(random, INDEX_FROM - 1)).await?;
    assert!(!store.clone().update_index().await?);
    assert_eq!(store.count("segments WHERE").await? + store.count("changes WHERE").await?, 0);

    store.fill(&some_files(random, 60)).await?;
    assert!(store.clone().update_index().await?);
    store.fs.write_text("/d2/late", "potoroo").await?;
    let found = async || Ok::<_, anyhow::Error>(store.fs.search("potoroo").await?.files.len());
    assert_eq!(found().await?, 1);
    // With its note taken away, only the index speaks for the file.
    store.sql("DELETE FROM {}changes WHERE namespace = KEY").await?;
    assert_eq!((found().await?, store.fs.find("late").await?.len()), (0, 0));

    for n in 0..4 {
        store.fs.write_text(&format!("/d2/late{n}"), "").await?;
    }
    store.clone().update_index().await?;
    assert_eq!((found().await?, store.count("changes WHERE").await?), (1, 0));
    store.fs.remove("/").await?;
    assert_eq!(store.count("segments WHERE").await?, 0);
    Ok(())
}

async fn is_built_by_a_server_through_kills(url: String) -> Result<()> {
    let (store, random) = (Store::new(url).await?, &mut fastrand::Rng::with_seed(2));
    let files = some_files(random, 300);
    store.fill(&files).await?;
    store.user.ok(&["grep", WORDS[0]]);
    for kills_left in (0..3).rev() {
        let (built, mut mcp) =
            (store.count("segments WHERE blocks > 0 AND").await?, store.user.mcp());
        let is_far_enough = async || {
            let is_whole =
                built > 0 && store.count("segments WHERE blocks IS NULL AND").await? == 0;
            let has_grown = store.count("segments WHERE blocks > 0 AND").await? > built;
            Ok::<_, anyhow::Error>(is_whole || has_grown && kills_left > 0)
        };
        tokio::time::timeout(Duration::from_secs(60), async {
            while !is_far_enough().await? {
                mcp.call("grep", json!({"pattern": WORDS[0]})).unwrap();
            }
            Ok::<_, anyhow::Error>(())
        })
        .await??;
        drop(mcp);
        store.agrees_with(&files, &WORDS[kills_left..][..2], "/").await?;
        // The next server would wait half a minute for the dead one's claim to end.
        store.sql("UPDATE {}segments SET claimed = 0 WHERE namespace = KEY").await?;
    }
    Ok(())
}

async fn s4_a_reader_builds_no_index_and_a_higher_limit_drops_none(url: String) -> Result<()> {
    let store = Store::new(url).await?;
    store.fill(&some_files(&mut fastrand::Rng::with_seed(4), 30)).await?;
    let backend = format!("{}?namespace={}&index_from=1&read_only=true", store.url, store.name);
    let mut reader = User::new().with(&["--backend", &backend]).mcp();
    reader.call("grep", json!({"pattern": WORDS[0]})).unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(store.count("segments WHERE").await?, 0);

    store.clone().update_index().await?;
    let Database::Sqlite(database) = store.database else { panic!("it has no URL") };
    assert!(database.index_from(1000).update_index([store.name]).await?);
    Ok(())
}

async fn s4_a_write_that_began_before_the_index_is_found(url: String) -> Result<()> {
    let store = Store::new(url.clone()).await?;
    store.fill(&some_files(&mut fastrand::Rng::with_seed(3), 30)).await?;
    let mut writer = PgConnection::connect(&url).await?;
    let put = first_release_put("/slow", "potoroo").replace("KEY", &format!("'{},'", store.name));
    writer.execute(AssertSqlSafe(format!("BEGIN; {put}"))).await?;
    let update = tokio::spawn(store.clone().update_index());
    tokio::time::sleep(Duration::from_millis(700)).await;
    writer.execute("COMMIT").await?;
    assert!(update.await??);
    assert_eq!(store.fs.search("potoroo").await?.files.len(), 1);
    Ok(())
}

async fn s6_a_new_process_fetches_only_what_may_match(url: String) -> Result<()> {
    let (name, relay) = (unique(), Relay::to(&url, |_| Verdict::Pass));
    let (other, cache) = (user_named(Minio, &url, &name), fresh_dir());
    let backend = backend_of(Minio, &relay.url, &name);
    let backend = format!("{backend}&cache_bytes=0&cache_dir={}", cache.display());
    let user = User::new().logged_in(&Login::parse(&url)).with(&["--backend", &backend]);
    let files =
        other.clone().made_by("for n in $(seq 20); do seq $n 99 > $n; done; echo quokka >> 7");
    other.ok(&["upload", files.project.to_str().unwrap(), "/"]);
    let search = || {
        let found = user.ok(&["grep", "--regex", "quokka|wombat"]).lines().count();
        let is_fetch = |request: &&String| request.contains("GetObject");
        (found, relay.take_requests().iter().filter(is_fetch).count())
    };
    assert_eq!((search(), search()), ((1, 20), (1, 1)));
    other.ok(&["write", "/3", "wombat"]);
    assert_eq!(search(), (2, 2));

    user.on_host(&format!("truncate -s -3 {}/*/*", cache.display()));
    assert_eq!((search(), search()), ((2, 2), (2, 2)));
    Ok(())
}

async fn s5_a_server_finds_what_commands_and_mounts_have_changed(_: String) -> Result<()> {
    let files = "mkdir -p src/deep mounted; for n in $(seq 2100); do echo $n > src/$n; done";
    let user = User::new().with(&["--project", "."]).made_by(files);
    let mut mcp = user.mcp();
    let found = |mcp: &mut crate::binary::Mcp| {
        mcp.call("grep", json!({"pattern": "quokka"})).unwrap().matches("/workspace/").count()
    };
    assert_eq!(found(&mut mcp), 0);
    eventually("the index is built", || mcp.is_idle());
    mcp.script("echo quokka | tee -a src/7 src/deep/new");
    assert_eq!(found(&mut mcp), 2);

    // No event tells of a mount, nor of a write that goes round it.
    let store = User::new().with(&["--backend", "sqlite:~/files.db"]);
    store.ok(&["write", "/a", "quokka"]);
    let mut mount = store.spawn(&["mount", user.project.join("mounted").to_str().unwrap()]);
    eventually("it is mounted", || user.project.join("mounted/a").exists());
    let before = found(&mut mcp);
    eventually("the index is built again", || mcp.is_idle());
    store.ok(&["write", "/a", "gone"]);
    store.ok(&["write", "/b", "quokka"]);
    store.ok(&["write", "/c", "quokka"]);
    eventually("the mount shows them", || {
        user.on_host("grep -r quokka mounted || :").lines().count() == 2
    });
    let after = found(&mut mcp);
    user.on_host(&format!("kill {}", mount.id()));
    mount.wait()?;
    assert_eq!((before, after), (3, 4));
    Ok(())
}
