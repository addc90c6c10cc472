//! `agentfs store`.

use std::{
    fs,
    time::{Duration, UNIX_EPOCH},
};

use agentfs_core::{Backend, BackendExt, Upload, UploadOptions};
use agentfs_store::SqliteStore;
use anyhow::Result;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection, SqliteConnection};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    formats::fixture,
    replica::until,
    support::{Login, Need, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        n7_a_second_copy_takes_what_is_new_and_spares_the_targets_own_work,
        n7_damage_to_an_export_is_named,
        n4_a_long_name_that_was_never_stored_is_told_of,
        files_in_no_namespace_are_copied_and_never_erased,
        an_export_of_format_1_is_read_and_a_newer_is_refused,
    );
    add!(tests, Need::Private(Service::Postgres) =>
        n7_a_thousand_namespaces_come_back_identical,
        a_mistyped_source_creates_nothing,
    );
    let name = |store| format!("stores::n8_each_store_is_copied_listed_and_erased::{store}");
    tests.add(name("disk"), Need::Nothing, |_| round_trip(User::new(), "disk:new/dir".into()));
    tests.add(name("s3"), Need::Shared(Service::Minio), |url| {
        let login = Login::parse(&url);
        let url = format!("s3://agentfs/{}?endpoint={}", unique(), login.endpoint);
        round_trip(User::new().logged_in(&login), url)
    });
    for service in [Service::Postgres, Service::Redis, Service::RedisCluster] {
        tests.add(name(service.name()), Need::Private(service), move |_| async move {
            let server = Server::start(service, Setup::default())?;
            round_trip(User::new(), server.url().into()).await
        });
    }
}

fn long_name() -> String {
    "东京の顧客/".repeat(20)
}

/// Writes a file in each namespace of `a.db`, which was made in 2001 and changed in 2004.
async fn fill(user: &User, namespaces: &[Vec<String>]) -> Result<()> {
    let store = SqliteStore::open(user.project.join("a.db")).await?;
    for (number, namespace) in (0..).zip(namespaces) {
        let files = store.scope(namespace.clone())?;
        let path = format!("/{}/résumé {number}.bin", "deep/".repeat(25)).parse()?;
        let version = |seconds, bytes: Vec<u8>| {
            let time = UNIX_EPOCH + Duration::from_secs(seconds) + Duration::from_micros(number);
            Upload::new(Clone::clone(&path), bytes).modified(time)
        };
        let bytes = [b"\0\xff\r\n", namespace.concat().as_bytes()].concat();
        let versions = vec![version(1_000_000_000, Vec::new()), version(1_100_000_000, bytes)];
        assert!(files.upload(versions, UploadOptions::new()).await.iter().all(Result::is_ok));
    }
    store.close().await;
    Ok(())
}

async fn with_a_few() -> Result<User> {
    let (user, long) = (User::new(), long_name());
    fill_a_few(&user, &long).await?;
    Ok(user)
}

async fn fill_a_few(user: &User, long: &str) -> Result<()> {
    let few: [&[&str]; 5] =
        [&["acme"], &["acme", "ann"], &["acme", long], &["acme-eu"], &["b", "acme"]];
    fill(user, &few.map(|names| names.iter().map(ToString::to_string).collect())).await
}

fn as_json(user: &User, arguments: &[&str]) -> Value {
    serde_json::from_str(&user.ok(&[&["--json", "store"], arguments].concat())).unwrap()
}

fn namespaces(answer: &Value) -> Value {
    answer["namespaces"].as_array().unwrap().iter().map(|it| it["namespace"].clone()).collect()
}

async fn round_trip(user: User, url: String) -> Result<()> {
    let long = long_name();
    fill_a_few(&user, &long).await?;
    assert_eq!(as_json(&user, &["copy", "sqlite:a.db", &url])["files"], 5);
    assert_eq!(as_json(&user, &["copy", "sqlite:a.db", &url])["unchanged"], 5);
    assert_eq!(as_json(&user, &["list", &url]), as_json(&user, &["list", "sqlite:a.db"]));
    assert_eq!(as_json(&user, &["copy", &url, "sqlite:b.db", "--under", "b"])["files"], 1);
    let listed =
        user.ok(&["--json", "--backend", "sqlite:b.db?namespace=b&namespace=acme", "glob", "*"]);
    assert_eq!(listed.contains("2004-11-09T11:33:20.000004Z"), !url.starts_with("s3:"), "{listed}");

    let doomed = json!([["acme"], ["acme", "ann"], ["acme", long]]);
    assert_eq!(namespaces(&as_json(&user, &["erase", &url, "--under", "acme"])), doomed);
    assert_eq!(namespaces(&as_json(&user, &["erase", &url, "--under", "acme", "--yes"])), doomed);
    assert_eq!(namespaces(&as_json(&user, &["list", &url])), json!([["acme-eu"], ["b", "acme"]]));
    let left = user.on_host("find new -mindepth 2 -maxdepth 3 2>/dev/null || true");
    assert!(!left.contains("/acme,") && !left.contains("=names/"), "{left}");
    assert_eq!(user.run(&["store", "erase", &url, "--under", "", "--yes"]).status, 2);
    Ok(())
}

async fn rows(user: &User, file: &str) -> Result<Vec<(String, String, i64, i64)>> {
    let mut database = SqliteConnection::connect(user.project.join(file).to_str().unwrap()).await?;
    let query = "SELECT namespace, path, created, modified FROM files WHERE namespace <> '=names' ORDER BY 1, 2";
    Ok(sqlx::query_as(query).fetch_all(&mut database).await?)
}

/// The benchmark does this with 10,000.
async fn n7_a_thousand_namespaces_come_back_identical(_: String) -> Result<()> {
    let name = |number: usize| match number % 10 {
        0 => vec![format!("{}{number}", long_name())],
        1 => vec!["Ωμέγα 🙂".into(), format!("مستخدم,{number}")],
        _ => vec![format!("tenant-{}", number / 10), format!("{number}@example.com")],
    };
    let (user, postgres) = (User::new(), Server::start(Service::Postgres, Setup::default())?);
    fill(&user, &Vec::from_iter((0..1000).map(name))).await?;

    let mut killed = user.spawn(&["store", "copy", "sqlite:a.db", postgres.url()]);
    let has_begun = async || {
        let mut database = PgConnection::connect(postgres.url()).await.ok()?;
        database.fetch_optional("SELECT 1 FROM agentfs_files OFFSET 50 LIMIT 1").await.ok()?
    };
    until("the copy to begin", has_begun).await;
    killed.kill().unwrap();
    killed.wait()?;
    let resumed = as_json(&user, &["copy", "sqlite:a.db", postgres.url()]);
    assert!(resumed["unchanged"].as_u64() > Some(10) && resumed["files"] != 0, "{resumed}");

    assert_eq!(as_json(&user, &["export", postgres.url(), "all.tar"])["namespaces"], 1000);
    assert_eq!(as_json(&user, &["import", "sqlite:b.db", "all.tar"])["files"], 1000);
    assert!(rows(&user, "a.db").await? == rows(&user, "b.db").await?);
    // An export has every name and every byte, and the same files give the same export.
    for database in ["a", "b"] {
        user.ok(&["store", "export", &format!("sqlite:{database}.db"), "again.tar"]);
        user.on_host("cmp all.tar again.tar");
    }
    assert_eq!(user.on_host("tar tf all.tar | grep -c 'deep/r.*\\.bin$'"), "1000\n");
    Ok(())
}

async fn n7_a_second_copy_takes_what_is_new_and_spares_the_targets_own_work(
    _: String,
) -> Result<()> {
    let user = User::new();
    let on = |database: &str, arguments: &[&str]| {
        user.ok(&[&["--backend", &format!("sqlite:{database}.db?namespace=n")], arguments].concat())
    };
    on("b", &["write", "/unrelated", "theirs"]);
    for path in ["/same", "/changed", "/both", "/gone"] {
        on("a", &["write", path, "one"]);
    }
    let copy = ["store", "copy", "sqlite:a.db", "sqlite:b.db"];
    user.ok(&copy);
    on("b", &["write", "/both", "theirs"]);
    for path in ["/new", "/changed", "/both", "/unrelated"] {
        on("a", &["write", path, "two"]);
    }
    on("a", &["delete", "/gone"]);

    let ran = user.run(&copy);
    assert_eq!(
        (ran.status, &ran.stdout[..]),
        (1, "1 namespace: copied 1 file, 3 bytes; 1 there already; 3 FAILED\n")
    );
    assert!(
        ran.stderr.contains("n: /both: the target has other")
            && ran.stderr.contains("keeps 1 file")
    );
    let texts =
        || ["/changed", "/both", "/unrelated", "/gone"].map(|path| on("b", &["read", path]));
    assert_eq!(texts(), ["one", "theirs", "theirs", "one"]);
    user.ok(&[&copy[..], &["--overwrite"]].concat());
    assert_eq!(texts(), ["two", "two", "two", "one"]);

    user.ok(&["store", "copy", "sqlite:a.db", "disk:d"]);
    user.on_host("cp -p d/n,/same was; printf eno > d/n,/same; touch -r was d/n,/same");
    let ran = user.run(&["store", "copy", "sqlite:a.db", "disk:d", "--compare-bytes"]);
    assert!(ran.status == 1 && ran.stderr.contains("/same"), "{ran:?}");
    Ok(())
}

async fn a_mistyped_source_creates_nothing(_: String) -> Result<()> {
    let (user, postgres) =
        (with_a_few().await?, Server::start(Service::Postgres, Setup::default())?);
    for source in ["sqlite:typo/a.db", "sqlite:typo.db", "disk:typo", postgres.url(), "state:"] {
        for command in [
            &["list", source][..],
            &["erase", source, "--yes"],
            &["copy", source, "sqlite:new.db"],
            &["export", source, "new.tar"],
        ] {
            assert_ne!(user.run(&[&["store"], command].concat()).status, 0, "{command:?}");
        }
    }
    for not_an_export in ["typo.tar", "a.db"] {
        assert_eq!(user.run(&["store", "import", "sqlite:new.db", not_an_export]).status, 1);
    }
    assert!(user.run(&["store", "export", "sqlite:a.db", "a.db"]).stderr.contains("not replaced"));
    for [command, target] in [["export", "new.tar"], ["copy", "sqlite:new.db"]] {
        let ran = user.run(&["store", command, "sqlite:a.db", target, "--under", "typo"]);
        assert!(ran.status == 1 && ran.stderr.contains("no namespace starts with"), "{command}");
    }
    assert_eq!(user.on_host("ls | grep -v 'db-[sw]'"), "a.db\n");
    let mut database = PgConnection::connect(postgres.url()).await?;
    assert!(
        database
            .fetch_all("SELECT 1 FROM pg_tables WHERE tablename LIKE 'agentfs%'")
            .await?
            .is_empty()
    );
    Ok(())
}

async fn n7_damage_to_an_export_is_named(_: String) -> Result<()> {
    let user = with_a_few().await?;
    user.ok(&["store", "export", "sqlite:a.db", "all.tar"]);
    user.on_host("mkdir empty");
    let mistyped = user.run(&["store", "export", "disk:empty", "all.tar"]);
    assert!(mistyped.status == 1 && mistyped.stderr.contains("has been kept"), "{mistyped:?}");
    let whole = fs::read(user.project.join("all.tar"))?;
    let import =
        |bytes: &[u8]| user.feed(&["store", "import", &format!("sqlite:{}", unique()), "-"], bytes);
    assert_eq!(import(&whole).status, 0);

    let find = |text: &[u8]| whole.windows(text.len()).position(|it| it == text).unwrap();
    for length in [find(b"agentfs-export-end"), find(b"\nacmeann") + 3, whole.len() / 2 + 7] {
        let ran = import(&whole[..length]);
        assert!(ran.status == 1 && ran.stderr.contains("cut short"), "{ran:?}");
    }
    let mut flipped = whole.clone();
    flipped[find(b"\nacmeann")] ^= 1;
    let ran = import(&flipped);
    assert!(ran.status == 1 && ran.stderr.contains("its bytes are damaged"), "{ran:?}");
    assert!(ran.stdout.contains("imported 4 files"), "{ran:?}");
    Ok(())
}

async fn n4_a_long_name_that_was_never_stored_is_told_of(_: String) -> Result<()> {
    let (user, long) = (with_a_few().await?, long_name());
    let file = user.project.join("a.db");
    let mut database = SqliteConnection::connect(file.to_str().unwrap()).await?;
    database.execute("DELETE FROM files WHERE namespace = '=names'").await?;

    assert!(user.ok(&["store", "list", "sqlite:a.db"]).contains("(unnamed, "));
    assert_eq!(as_json(&user, &["copy", "sqlite:a.db", "sqlite:b.db"])["files"], 5);
    let ran = user.run(&["store", "erase", "sqlite:b.db", "--under", "acme", "--yes"]);
    assert!(ran.status == 1 && ran.stderr.contains("left out: 1 namespace"), "{ran:?}");
    let by_whole_name =
        ["store", "erase", "sqlite:b.db", "--under", "acme", "--under", &long, "--yes"];
    assert!(user.ok(&by_whole_name).ends_with("erased 1 file in 1 namespace\n"));

    SqliteStore::open(file).await?.scope(["acme", &long])?.write_text("/new", "").await?;
    assert!(user.ok(&["store", "list", "sqlite:a.db"]).contains(&long));
    Ok(())
}

async fn files_in_no_namespace_are_copied_and_never_erased(_: String) -> Result<()> {
    let user = User::new().made_by("mkdir -p d/ann, d/docs; echo 1 > d/ann,/a; echo 2 > d/docs/b");
    assert_eq!(namespaces(&as_json(&user, &["list", "disk:d"])), json!([[], ["ann"]]));
    user.ok(&["store", "export", "disk:d", "d.tar"]);
    user.ok(&["store", "import", "sqlite:a.db", "d.tar"]);
    assert_eq!(user.ok(&["--backend", "sqlite:a.db", "glob", "*"]), "/docs/b\n");
    user.ok(&["store", "erase", "disk:d", "--yes"]);
    assert_eq!(user.on_host("find d -mindepth 1"), "d/docs\nd/docs/b\n");

    let like_a_hash = format!("d/{}", "a".repeat(64));
    user.on_host(&format!("mkdir {like_a_hash}; echo 3 > {like_a_hash}/c"));
    assert_eq!(user.run(&["store", "erase", "disk:d", "--yes"]).status, 1);
    user.on_host(&format!("rm {like_a_hash}/c"));

    user.ok(&["--backend", "sqlite:a.db", "write", "/bob,/planted", ""]);
    let ran = user.run(&["store", "copy", "sqlite:a.db", "disk:d"]);
    assert!(ran.status == 1 && ran.stderr.contains("would be inside a namespace"), "{ran:?}");
    Ok(())
}

async fn an_export_of_format_1_is_read_and_a_newer_is_refused(_: String) -> Result<()> {
    let (user, file) = (with_a_few().await?, fixture("v1/export.tar"));
    user.ok(&["store", "import", "sqlite:b.db", file.to_str().unwrap()]);
    assert_eq!(rows(&user, "b.db").await?, rows(&user, "a.db").await?);
    assert_eq!(
        as_json(&user, &["copy", "sqlite:a.db", "sqlite:b.db", "--compare-bytes"])["unchanged"],
        5
    );
    assert!(user.ok(&["store", "list", "sqlite:b.db"]).contains(&long_name()));

    let mut newer = fs::read(file)?;
    newer[512..524].copy_from_slice(b"{\"format\":3}");
    let ran = user.feed(&["store", "import", "sqlite:c.db", "-"], &newer);
    assert!(ran.stderr.contains("has format 3") && !user.project.join("c.db").exists(), "{ran:?}");
    Ok(())
}
