//! What is left of erased files, in the stores' own files and versions (rule N8).

use std::fs;

use agentfs_core::{BackendExt, VirtualPath};
use agentfs_kit::catalog::{Catalog, NO_NAMESPACE};
use agentfs_s3::aws_sdk_s3::{
    Client,
    types::{BucketVersioningStatus, ObjectLockLegalHoldStatus, VersioningConfiguration},
};
use agentfs_store::{PostgresStore, SqliteStore};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sqlx::{Connection, Executor, PgConnection, SqliteConnection};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    processes::backend_of,
    relay::{Relay, Verdict, holds},
    support::{Login, Need, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        n8_sqlite_keeps_no_byte_though_another_process_has_it_open,
        n8_sqlite_fails_while_a_reader_holds_the_old_pages,
        n8_sqlite_keeps_nothing_of_one_directory,
        a_new_database_and_its_directory_are_the_users_alone,
    );
    add!(tests, Need::Shared(Service::Minio) =>
        n8_s3_keeps_no_version_and_no_marker,
        n8_s3_keeps_the_versions_beside_a_directory,
        n8_s3_tells_of_a_locked_version_and_does_not_bring_it_back,
        n8_s3_tells_that_it_may_not_list_versions,
        n8_a_cache_directory_is_private_and_is_emptied,
    );
    add!(tests, Need::Shared(Service::Azurite) => n8_azure_tells_that_versions_may_remain);
    add!(tests, Need::Private(Service::Postgres) => n8_postgres_rewrites_its_tables_or_tells_how_to);
    add!(tests, Need::Shared(Service::Pgbouncer) => n8_postgres_rewrites_its_tables_through_a_pooler);
    add!(tests, Need::Private(Service::Redis) => n8_redis_tells_what_it_may_not_rewrite);
    for service in [Service::Redis, Service::RedisCluster] {
        let name = format!("purges::n8_redis_rewrites_its_files::{}", service.name());
        tests.add(name, Need::Private(service), move |_| redis_rewrites_its_files(service));
    }
}

/// It is in every name and all the content that must go.
const SECRET: &str = "hush";
/// It is in what must stay, and shows that a search for bytes looks in the right place.
const KEPT: &str = "bob's own";

fn on(user: &User, url: &str, namespace: &[&str]) -> User {
    let separator = if url.contains('?') { '&' } else { '?' };
    let url = format!("{url}{separator}namespace={}", namespace.join("&namespace="));
    user.clone().with(&["--backend", &url])
}

/// The tenant `ann` has a file, an overwritten one, and a namespace whose only file was deleted.
fn fill(user: &User, url: &str) {
    on(user, url, &["bob"]).ok(&["write", "/notes", KEPT]);
    let ann = on(user, url, &["ann", SECRET]);
    ann.ok(&["write", "/hush-name", &"hush, a line of a large file\n".repeat(3000)]);
    ann.ok(&["write", "/changed", "hush, since overwritten"]);
    ann.ok(&["write", "/changed", "hush, as it is now"]);
    let emptied = on(user, url, &["ann", "hush-emptied"]);
    emptied.ok(&["write", "/deleted", "hush, since deleted"]);
    emptied.ok(&["delete", "/deleted"]);
}

/// Erases `ann`, and gives the notes on what remains.
fn erase(user: &User, url: &str) -> Vec<String> {
    let answer = user.ok(&["--json", "store", "erase", url, "--under", "ann", "--yes"]);
    let notes = serde_json::from_str::<Value>(&answer).unwrap()["remains"].take();
    serde_json::from_value::<Option<_>>(notes).unwrap().unwrap_or_default()
}

#[track_caller]
fn assert_notes(notes: &[String], expected: &[&str]) {
    let are_alike = notes.iter().zip(expected).all(|(note, part)| note.contains(part));
    assert!(notes.len() == expected.len() && are_alike, "{notes:#?}");
}

/// Another process reads them, since closing one here would release this one's locks on it.
fn bytes_of(user: &User, files: &str) -> Vec<u8> {
    user.command("sh").args(["-c", &format!("cat {files}")]).output().unwrap().stdout
}

async fn sqlite_of(user: &User) -> Result<SqliteConnection> {
    Ok(SqliteConnection::connect(user.project.join("a.db").to_str().unwrap()).await?)
}

async fn n8_sqlite_keeps_no_byte_though_another_process_has_it_open(_: String) -> Result<()> {
    let user = User::new();
    let mut bob = on(&user, "sqlite:a.db", &["bob"]).mcp();
    fill(&user, "sqlite:a.db");
    let store = SqliteStore::open(user.project.join("a.db")).await?.index_from(1);
    store.scope(["ann", SECRET])?.append_text("/hush-name", "hush, appended").await?;
    let indexed = store.scope(["ann", "hush-indexed"])?;
    indexed.write_text("/hush-indexed", "hush, in an index").await?;
    assert!(store.update_index(["ann", "hush-indexed"]).await?);
    indexed.remove("/hush-indexed").await?;
    let signature = "SELECT signature FROM files WHERE path = '/hush-name'";
    let signature: Vec<u8> =
        sqlx::query_scalar(signature).fetch_one(&mut sqlite_of(&user).await?).await?;
    assert!(holds(&bytes_of(&user, "a.db*"), &signature));

    assert_notes(&erase(&user, "sqlite:a.db"), &[]);
    let left = bytes_of(&user, "a.db*");
    assert!(holds(&left, KEPT) && !holds(&left, SECRET) && !holds(&left, &signature));
    let parts = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM segment_parts");
    assert_eq!(parts.fetch_one(&mut sqlite_of(&user).await?).await?, 0);
    bob.write("/more", "");
    assert!(bob.read("/notes").unwrap().contains(KEPT));
    Ok(())
}

async fn n8_sqlite_fails_while_a_reader_holds_the_old_pages(_: String) -> Result<()> {
    let user = User::new();
    fill(&user, "sqlite:a.db");
    let mut reader = sqlite_of(&user).await?;
    reader.execute("BEGIN; SELECT count(*) FROM files").await?;
    let ran = user.run(&["store", "erase", "sqlite:a.db", "--under", "ann", "--yes"]);
    assert!(ran.status == 1 && ran.stderr.contains("so erase them again"), "{ran:?}");

    reader.execute("COMMIT").await?;
    assert!(holds(&bytes_of(&user, "a.db*"), SECRET));
    assert_notes(&erase(&user, "sqlite:a.db"), &[]);
    assert!(!holds(&bytes_of(&user, "a.db*"), SECRET));
    Ok(())
}

async fn n8_sqlite_keeps_nothing_of_one_directory(_: String) -> Result<()> {
    let user = User::new();
    let store = SqliteStore::open(user.project.join("a.db")).await?.index_from(1);
    let files = store.scope(["shared"])?;
    files.write_text("/bob/notes", KEPT).await?;
    assert!(store.update_index(["shared"]).await?);
    files.write_text("/hush/notes", SECRET).await?;
    files.remove("/hush").await?;

    assert_notes(&store.purge(&[("shared,".into(), "/hush".parse()?)]).await?, &[]);
    assert!(!holds(&bytes_of(&user, "a.db*"), SECRET));
    assert_eq!(files.search(KEPT).await?.files.len(), 1);
    Ok(())
}

async fn a_new_database_and_its_directory_are_the_users_alone(_: String) -> Result<()> {
    let user = User::new().made_by("umask 022; mkdir old; touch old/a.db");
    let user = user.through(&["sh", "-c", "umask 022; exec \"$@\"", "sh"]);
    let mut open = on(&user, "sqlite:old/new/a.db", &["ann"]).mcp();
    open.write("/a", "");
    on(&user, "sqlite:old/a.db", &["ann"]).ok(&["write", "/a", ""]);
    assert_eq!(
        user.on_host(
            "cd old; stat -c '%a %n' . a.db new new/a.db new/a.db-wal new/a.db-shm | xargs"
        ),
        "755 . 644 a.db 700 new 600 new/a.db 600 new/a.db-wal 600 new/a.db-shm\n"
    );
    Ok(())
}

/// A bucket of its own, which keeps versions.
struct Bucket {
    s3: Client,
    name: String,
    url: String,
    user: User,
}

impl Bucket {
    async fn new(url: &str) -> Result<Self> {
        let (login, name) = (Login::parse(url), unique());
        let s3 = login.s3();
        s3.create_bucket().bucket(&name).object_lock_enabled_for_bucket(true).send().await?;
        let enabled = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled);
        s3.put_bucket_versioning()
            .bucket(&name)
            .versioning_configuration(enabled.build())
            .send()
            .await?;
        let url = format!("s3://{name}/top?endpoint={}", login.endpoint);
        Ok(Self { s3, name, url, user: User::new().logged_in(&login) })
    }

    /// The key of each version and each delete marker.
    async fn versions(&self) -> Result<Vec<String>> {
        let page = self.s3.list_object_versions().bucket(&self.name).send().await?;
        let markers = page.delete_markers().iter().map(|marker| marker.key());
        let keys = page.versions().iter().map(|version| version.key()).chain(markers);
        Ok(keys.flatten().map(str::to_owned).collect())
    }
}

async fn n8_s3_keeps_no_version_and_no_marker(url: String) -> Result<()> {
    let bucket = Bucket::new(&url).await?;
    fill(&bucket.user, &bucket.url);
    on(&bucket.user, &bucket.url, &["bob"]).ok(&["write", "/notes", "bob's second"]);
    on(&bucket.user, &bucket.url, &["ann", &SECRET.repeat(40)]).ok(&["write", "/a", SECRET]);
    // With their markers, these fill more than a page.
    let key = |number| format!("top/ann,/é +%2F/{number}");
    let put = |number| bucket.s3.put_object().bucket(&bucket.name).key(key(number)).send();
    stream::iter(0..520).map(put).buffer_unordered(8).try_collect::<Vec<_>>().await?;

    let notes = erase(&bucket.user, &bucket.url);
    assert_eq!(bucket.versions().await?, ["top/bob,/notes"; 2]);
    assert_notes(&notes, &["replicated"]);
    Ok(())
}

async fn n8_s3_keeps_the_versions_beside_a_directory(url: String) -> Result<()> {
    let bucket = Bucket::new(&url).await?;
    let store = agentfs_s3::open(bucket.s3.clone(), &bucket.name, "")?;
    for path in ["/n,/ann/gone", "/n,/ann/back", "/n,/anna/gone", "/n,/gone", "/loose"] {
        store.write_text(path, "old").await?;
        store.remove(path).await?;
    }
    store.write_text("/n,/ann/back", "new").await?;

    let erased = [("n,".into(), "/ann".parse()?), (NO_NAMESPACE.into(), VirtualPath::root())];
    store.purge(&erased).await?;
    let left = ["n,/ann/back", "n,/anna/gone", "n,/gone", "n,/anna/gone", "n,/gone"];
    assert_eq!(bucket.versions().await?, left);
    assert_eq!(store.read_text("/n,/ann/back").await?, "new");
    Ok(())
}

async fn n8_s3_tells_of_a_locked_version_and_does_not_bring_it_back(url: String) -> Result<()> {
    let bucket = Bucket::new(&url).await?;
    let put = bucket.s3.put_object().bucket(&bucket.name).key("top/ann,/held");
    put.object_lock_legal_hold_status(ObjectLockLegalHoldStatus::On).send().await?;
    let ann = on(&bucket.user, &bucket.url, &["ann"]);
    ann.ok(&["write", "/free", SECRET]);

    assert_notes(&erase(&bucket.user, &bucket.url), &["refused to delete 1 of", "replicated"]);
    assert_eq!(bucket.versions().await?, ["top/ann,/held"; 2]);
    assert_eq!(ann.ok(&["glob", "*"]), "");
    Ok(())
}

async fn n8_s3_tells_that_it_may_not_list_versions(url: String) -> Result<()> {
    for (status, notes) in
        [("403 Forbidden", &["s3:ListBucketVersions"][..]), ("501 Not Implemented", &[])]
    {
        let relay = Relay::to(&url, move |request| {
            let is_for_versions = request.lines().next().unwrap().contains("?versions");
            if is_for_versions { Verdict::Answer(status, String::new()) } else { Verdict::Pass }
        });
        let user = User::new().logged_in(&Login::parse(&url));
        let url = backend_of(Service::Minio, &relay.url, &unique());
        on(&user, &url, &["ann"]).ok(&["write", "/a", SECRET]);
        assert_notes(&erase(&user, &url), notes);
    }
    Ok(())
}

async fn n8_a_cache_directory_is_private_and_is_emptied(url: String) -> Result<()> {
    let user = User::new().logged_in(&Login::parse(&url));
    let url = format!("{}&cache_dir=cache", backend_of(Service::Minio, &url, &unique()));
    let ann = on(&user, &url, &["ann"]);
    ann.ok(&["write", "/hush-name", "text"]);
    ann.ok(&["grep", "text"]);
    assert_eq!(user.on_host("find cache -printf '%m '"), "700 700 600 ");
    assert!(holds(&bytes_of(&user, "cache/*/*"), SECRET));
    assert_notes(&erase(&user, &url), &[]);
    assert_eq!(user.on_host("find cache -type f"), "");
    Ok(())
}

async fn n8_azure_tells_that_versions_may_remain(url: String) -> Result<()> {
    let user = User::new().logged_in(&Login::parse(&url));
    let url = backend_of(Service::Azurite, &url, &unique());
    on(&user, &url, &["ann"]).ok(&["write", "/a", SECRET]);
    let said = user.ok(&["store", "erase", &url, "--yes"]);
    assert!(said.contains("1 namespace\nremains: If the bucket keeps old versions"), "{said}");
    Ok(())
}

/// Whether any file of the database's own tables and indexes has this text.
async fn tables_hold(admin: &mut PgConnection, text: &str) -> Result<bool> {
    admin.execute("CHECKPOINT").await?;
    let search = "SELECT bool_or(position($1 IN pg_read_binary_file(pg_relation_filepath(oid))) > 0) \
                  FROM pg_class WHERE relowner = 'agentfs'::regrole";
    Ok(sqlx::query_scalar(search).bind(text.as_bytes()).fetch_one(admin).await?)
}

async fn n8_postgres_rewrites_its_tables_or_tells_how_to(_: String) -> Result<()> {
    let (user, server) = (User::new(), Server::start(Service::Postgres, Setup::default())?);
    let url = format!("{}?schema=In%20a%22schema", server.url());
    fill(&user, &url);
    let store = PostgresStore::connect(&url).await?.index_from(1);
    let indexed = store.scope(["ann", "hush-indexed"])?;
    indexed.write_text("/a", SECRET).await?;
    assert!(store.update_index(["ann", "hush-indexed"]).await?);
    indexed.remove("/a").await?;

    let mut admin = PgConnection::connect(&server.admin_url()).await?;
    let table = r#""In a""schema".agentfs_contents"#;
    admin.execute(r#"BEGIN; LOCK "In a""schema".agentfs_contents IN ACCESS SHARE MODE"#).await?;
    let notes = erase(&user, &url);
    admin.execute("COMMIT").await?;
    assert!(tables_hold(&mut admin, SECRET).await?);
    assert_notes(&notes, &[&format!("VACUUM (FULL, ANALYZE) {table}"), "write-ahead log"]);

    assert_notes(&erase(&user, &url), &["write-ahead log"]);
    assert!(tables_hold(&mut admin, KEPT).await? && !tables_hold(&mut admin, SECRET).await?);
    assert_eq!(store.scope(["bob"])?.read_text("/notes").await?, KEPT);
    Ok(())
}

async fn n8_postgres_rewrites_its_tables_through_a_pooler(url: String) -> Result<()> {
    let (user, url) = (User::new(), format!("{url}?schema={}", unique()));
    fill(&user, &url);
    assert_notes(&erase(&user, &url), &["write-ahead log"]);
    Ok(())
}

/// Sends a command to each node, and gives the last one's answer.
async fn tell_each(server: &Server, words: &[&str]) -> Result<redis::Value> {
    let (login, nodes) = server.url().split_once('@').unwrap();
    let mut answer = redis::Value::Nil;
    for node in nodes.split(',') {
        let client = redis::Client::open(format!("{}@{node}", login.replace("+cluster", "")))?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        answer = redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await?;
    }
    Ok(answer)
}

async fn redis_rewrites_its_files(service: Service) -> Result<()> {
    let server = Server::start(service, Setup { durable: true, ..Setup::default() })?;
    let user = User::new();
    tell_each(&server, &["CONFIG", "SET", "rdbcompression", "no"]).await?;
    let (_, dir): (String, String) =
        redis::from_redis_value(tell_each(&server, &["CONFIG", "GET", "dir"]).await?)?;
    let kept_files = format!("{dir}/aof-*/* {dir}/*.rdb");
    fill(&user, server.url());
    // The nodes of this cluster share a directory, and so could have only one snapshot.
    let has_snapshot = service == Service::Redis;
    if has_snapshot {
        tell_each(&server, &["SAVE"]).await?;
    }
    assert!(holds(&bytes_of(&user, &kept_files), SECRET));

    let notes = erase(&user, server.url());
    let left = bytes_of(&user, &kept_files);
    assert!(holds(&left, KEPT) && !holds(&left, SECRET));
    assert_eq!(fs::exists(format!("{dir}/dump.rdb"))?, has_snapshot);
    assert_notes(&notes, &["replicas"]);
    Ok(())
}

async fn n8_redis_tells_what_it_may_not_rewrite(_: String) -> Result<()> {
    let server = Server::start(Service::Redis, Setup { durable: true, ..Setup::default() })?;
    let user = User::new();
    fill(&user, server.url());
    tell_each(&server, &["ACL", "SETUSER", "default", "-@admin"]).await?;
    assert_notes(&erase(&user, server.url()), &["run BGREWRITEAOF", "replicas"]);
    Ok(())
}
