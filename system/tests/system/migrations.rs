//! Migrating a database of format 1: by many processes, under a kill, without the right to, and
//! beside a process of the first release.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use agentfs_core::BackendExt;
use agentfs_store::{PostgresStore, SqliteStore};
use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    formats::{NAMESPACE, fixture, is_whole},
    support::{Need, fresh_dir},
};

const KEY: &str = "acme=2Feu,ann@example.com,";
const OPTIONS: &str = "namespace=acme/eu&namespace=ann@example.com";

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        sqlite_opens_whole_after_a_kill_at_any_time,
        sqlite_is_left_at_format_1_by_a_migration_that_stops_half_way,
        sqlite_is_migrated_by_one_of_many_processes,
    );
    add!(tests, Need::Private(Service::Postgres) =>
        postgres_opens_whole_after_a_kill_half_way_and_is_then_migrated_by_one_of_many,
        postgres_statements_of_the_first_release_stay_correct,
        postgres_works_for_a_user_who_cannot_migrate_before_and_after,
    );
}

fn old_sqlite() -> Result<(User, std::path::PathBuf)> {
    let file = fresh_dir().join("files.db");
    fs::copy(fixture("v1/files.db"), &file)?;
    Ok((User::new().with(&["--backend", &format!("sqlite://{}?{OPTIONS}", file.display())]), file))
}

async fn connect(file: &Path) -> Result<SqliteConnection> {
    Ok(SqliteConnection::connect(&format!("sqlite://{}", file.display())).await?)
}

async fn sqlite_format(file: &Path) -> Result<i64> {
    Ok(sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut connect(file).await?).await?)
}

fn read_together(user: &User) -> Result<()> {
    let children: Vec<_> = (0..8).map(|_| user.spawn(&["read", "/latin1.txt"])).collect();
    for child in children {
        let output = child.wait_with_output()?;
        assert!(
            output.stdout == "café needle\n".as_bytes() && output.status.success(),
            "{output:?}"
        );
    }
    Ok(())
}

/// A log that is large enough to be appended to in place.
fn log() -> String {
    "a line\n".repeat(50_000)
}

async fn sqlite_opens_whole_after_a_kill_at_any_time(_: String) -> Result<()> {
    let started = Instant::now();
    old_sqlite()?.0.ok(&["ls"]);
    let one_run = started.elapsed();
    for round in 0..40 {
        let (user, file) = old_sqlite()?;
        let mut child = user.spawn(&["ls"]);
        std::thread::sleep(one_run * round / 40);
        child.kill().and(child.wait())?;
        is_whole(&SqliteStore::open(&file).await?.scope(NAMESPACE)?).await?;
        assert_eq!(sqlite_format(&file).await?, 3);
    }
    Ok(())
}

async fn sqlite_is_left_at_format_1_by_a_migration_that_stops_half_way(_: String) -> Result<()> {
    let (user, file) = old_sqlite()?;
    // The script's last step but one makes a trigger of this name.
    let mut own = connect(&file).await?;
    own.execute("CREATE TRIGGER replace_contents AFTER INSERT ON files BEGIN SELECT 1; END")
        .await?;
    assert_eq!(user.run(&["ls"]).status, 2);
    let tables = "SELECT group_concat(name) FROM sqlite_schema WHERE type = 'table'";
    assert_eq!(
        sqlx::query_scalar::<_, String>(tables).fetch_one(&mut own).await?,
        "files,contents"
    );
    assert_eq!(sqlite_format(&file).await?, 1);

    own.execute("DROP TRIGGER replace_contents").await?;
    is_whole(&SqliteStore::open(&file).await?.scope(NAMESPACE)?).await
}

async fn sqlite_is_migrated_by_one_of_many_processes(_: String) -> Result<()> {
    for _ in 0..3 {
        let (user, file) = old_sqlite()?;
        read_together(&user)?;
        assert_eq!(sqlite_format(&file).await?, 3);
    }
    Ok(())
}

async fn old_postgres() -> Result<(Server, PgConnection)> {
    let server = Server::start(Service::Postgres, Setup::default())?;
    let dump = AssertSqlSafe(fs::read_to_string(fixture("v1/postgres.sql"))?);
    PgConnection::connect(server.url()).await?.execute(dump).await?;
    let owner = PgConnection::connect(server.url()).await?;
    Ok((server, owner))
}

async fn postgres_format(connection: &mut PgConnection) -> Result<i32> {
    Ok(sqlx::query_scalar("SELECT version FROM agentfs_format").fetch_one(connection).await?)
}

async fn postgres_opens_whole_after_a_kill_half_way_and_is_then_migrated_by_one_of_many(
    _: String,
) -> Result<()> {
    let (server, mut owner) = old_postgres().await?;
    let user = User::new().with(&["--backend", &format!("{}?{OPTIONS}", server.url())]);
    // This holds the script up at its last statement, with all the rest done.
    owner.execute("BEGIN; LOCK agentfs_format IN SHARE MODE").await?;
    let mut child = user.spawn(&["ls"]);
    let is_waiting = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)";
    let reached_it = tokio::time::timeout(Duration::from_secs(20), async {
        while !sqlx::query_scalar(is_waiting).fetch_one(&mut owner).await.unwrap_or(false) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    let reached_it = reached_it.await;
    child.kill().and(child.wait())?;
    reached_it?;
    owner.execute("COMMIT; SELECT pg_advisory_xact_lock(1634166387)").await?;
    assert_eq!(postgres_format(&mut owner).await?, 1);

    read_together(&user)?;
    assert_eq!(postgres_format(&mut owner).await?, 3);
    is_whole(&PostgresStore::connect(server.url()).await?.scope(NAMESPACE)?).await
}

async fn postgres_statements_of_the_first_release_stay_correct(_: String) -> Result<()> {
    let (server, mut old) = old_postgres().await?;
    let get = || {
        sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT bytes FROM agentfs_get($1, '{/notes.md}', 9999999)",
        )
        .bind(KEY)
    };
    let appended = || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM agentfs_appends");
    get().fetch_one(&mut old).await?;

    let fs = PostgresStore::connect(server.url()).await?.scope(NAMESPACE)?;
    for change in [
        "SELECT agentfs_put($1, '{/notes.md}', '{NULL}', '{v}', '{0}', '{old}', '{NULL}', '{NULL}')",
        "SELECT agentfs_delete($1, '/notes.md', NULL)",
        "SELECT agentfs_delete_range($1, '/', '0')",
    ] {
        fs.write_bytes("/notes.md", log()).await?;
        fs.append_text("/notes.md", "more").await?;
        assert!(get().fetch_one(&mut old).await? == (log() + "more").as_bytes());
        assert_eq!(appended().fetch_one(&mut old).await?, 1);
        sqlx::query(change).bind(KEY).execute(&mut old).await?;
        assert_eq!(appended().fetch_one(&mut old).await?, 0);
    }
    Ok(())
}

async fn postgres_works_for_a_user_who_cannot_migrate_before_and_after(_: String) -> Result<()> {
    let (server, mut owner) = old_postgres().await?;
    let mut admin = PgConnection::connect(&server.admin_url()).await?;
    admin.execute("CREATE USER app PASSWORD 'hush0hush0hush00'").await?;
    owner
        .execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
        .await?;
    let app = PostgresStore::connect(&server.url().replacen("//agentfs", "//app", 1))
        .await?
        .scope(NAMESPACE)?;
    is_whole(&app).await?;
    app.write_text("/log", &log()).await?;
    app.append_text("/log", "1").await?;
    assert_eq!(postgres_format(&mut owner).await?, 1);

    // The superuser migrates, and what it makes must serve the owner and the application.
    PostgresStore::connect(&server.admin_url()).await?;
    PostgresStore::connect(server.url()).await?.scope(NAMESPACE)?.append_text("/log", "2").await?;
    app.append_text("/log", "3").await?;
    assert!(app.read_text("/log").await? == log() + "123");
    assert_eq!((app.remove("/").await?.files, postgres_format(&mut owner).await?), (4, 3));
    Ok(())
}
