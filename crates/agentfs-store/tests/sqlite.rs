//! What the SQLite store decides by itself, beside other connections to its file.

#![cfg(feature = "sqlite")]

use std::path::Path;

use agentfs_core::BackendExt;
use agentfs_store::SqliteStore;
use anyhow::Result;
use sqlx::{Connection, Executor, SqliteConnection};
use tempfile::TempDir;

async fn connect(file: &Path) -> Result<SqliteConnection> {
    Ok(SqliteConnection::connect(&format!("sqlite://{}", file.display())).await?)
}

#[tokio::test]
async fn statements_of_the_first_release_stay_correct() -> Result<()> {
    let dir = TempDir::new()?;
    let file = dir.path().join("files.db");
    std::fs::copy("../../system/tests/fixtures/v1/files.db", &file)?;
    let mut old = connect(&file).await?;
    let get = "SELECT (SELECT c.bytes FROM contents c WHERE c.id = f.id) FROM files f WHERE path = '/notes.md'";
    sqlx::query(get).fetch_one(&mut old).await?;

    let fs = SqliteStore::open(&file).await?.scope(["acme/eu", "ann@example.com"])?;
    // It is large enough to be appended to in place.
    let log = "a line\n".repeat(50_000);
    fs.write_bytes("/notes.md", log.clone()).await?;
    fs.append_text("/notes.md", "more").await?;
    assert!(
        sqlx::query_scalar::<_, Vec<u8>>(get).fetch_one(&mut old).await?
            == (log + "more").as_bytes()
    );
    let appended = "SELECT count(*) FROM appends";
    assert_eq!(sqlx::query_scalar::<_, i64>(appended).fetch_one(&mut old).await?, 1);

    let put = "UPDATE files SET size = 3 WHERE path = '/notes.md'; \
               REPLACE INTO contents SELECT id, x'6f6c64' FROM files WHERE path = '/notes.md'";
    old.execute(put).await?;
    assert_eq!(fs.read_text("/notes.md").await?, "old");
    Ok(())
}

/// A server with the fixture in it, and a connection of its owner's.
#[tokio::test]
async fn s4_the_order_of_a_search_does_not_depend_on_the_statistics() -> Result<()> {
    let dir = TempDir::new()?;
    let file = dir.path().join("files.db");
    let open = async || SqliteStore::open(&file).await?.scope(["n"]);
    open().await?.write_text("/z", "").await?;
    connect(&file).await?.execute("ANALYZE").await?;
    open().await?.write_text("/a", "").await?;
    let found = open().await?.find("*").await?;
    assert_eq!(Vec::from_iter(found.iter().map(|file| file.path.as_str())), ["/a", "/z"]);
    Ok(())
}
