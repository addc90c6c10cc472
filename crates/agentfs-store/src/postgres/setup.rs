//! What a store does on its first connection: migrate, close the tables, and look for a pooler.
//!
//! It all goes by the simple query protocol, which any pooler passes on whole.

use agentfs_core::{ErrorKind, Result};
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row, postgres::PgRow};

use super::errors::before_commit;
use crate::migration::{Format, Migrate, migrate};

/// What was found out.
#[derive(Debug, Clone, Copy)]
pub(super) struct ServerFacts {
    pub(super) format: Format,
    /// Each transaction may run in another session, which has none of our prepared statements.
    pub(super) is_pooled: bool,
    /// It was a replica from the start, and so will not take changes by being waited for.
    pub(super) is_read_only: bool,
}

/// We send these two settings when we connect. A pooler makes its own connections and sets them
/// afterwards, so only a direct session has them from its client. A session that has changed them
/// passes for pooled too, which is the safe way to be wrong.
const ABOUT_SESSION: &str = "
    SELECT count(*) < 2, current_setting('server_encoding'), current_setting('transaction_read_only')::boolean
    FROM pg_settings WHERE name IN ('TimeZone', 'DateStyle') AND source = 'client'";

/// `schema` is a quoted identifier.
pub(super) async fn set_up(
    connection: &mut PgConnection,
    schema: Option<&str>,
) -> Result<ServerFacts> {
    let mut setup = Setup { connection, schema };
    let row = setup.row(ABOUT_SESSION).await?;
    let is_pooled: bool = column(&row, 0)?;
    let encoding: String = column(&row, 1)?;
    let is_read_only: bool = column(&row, 2)?;
    if !matches!(&encoding[..], "UTF8" | "SQL_ASCII") {
        tracing::warn!("the Postgres database is in {encoding}, so a path must fit that encoding");
    }
    let format = migrate(&mut setup).await?;
    match setup.run(CLOSE).await {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => tracing::warn!(
            "PUBLIC, anon or authenticated has rights on the agentfs tables, and so on every \
             namespace. Connect once as the tables' owner to take them away"
        ),
        closed => closed?,
    }
    Ok(ServerFacts { format, is_pooled, is_read_only })
}

pub(super) async fn has_tables(
    connection: &mut PgConnection,
    schema: Option<&str>,
) -> Result<bool> {
    Ok(Setup { connection, schema }.format().await? != Format(0))
}

/// Takes away the rights that PUBLIC, `anon` and `authenticated` have on the tables.
const CLOSE: &str = include_str!("close.sql");

fn column<'r, T: sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>>(
    row: &'r PgRow,
    index: usize,
) -> Result<T> {
    row.try_get(index).map_err(before_commit)
}

struct Setup<'a> {
    connection: &'a mut PgConnection,
    schema: Option<&'a str>,
}

impl Setup<'_> {
    /// Statements that are sent together are one transaction, so the path holds for just these.
    fn in_schema(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(match self.schema {
            Some(schema) => format!("SET LOCAL search_path = {schema}; {sql}"),
            None => sql.to_owned(),
        })
    }

    async fn row(&mut self, sql: &str) -> Result<PgRow> {
        let sql = self.in_schema(sql);
        let mut rows = self.connection.fetch_all(sql).await.map_err(before_commit)?;
        rows.pop().ok_or_else(|| before_commit(sqlx::Error::RowNotFound))
    }

    async fn send(&mut self, sql: impl sqlx::SqlSafeStr) -> Result<()> {
        self.connection.execute(sql.into_sql_str()).await.map(drop).map_err(before_commit)
    }
}

impl Migrate for Setup<'_> {
    const SCRIPTS: &'static [&'static str] = &[
        include_str!("migrations/1.sql"),
        include_str!("migrations/2.sql"),
        include_str!("migrations/3.sql"),
    ];

    async fn format(&mut self) -> Result<Format> {
        // It reads the catalogue as a table, since a cached lookup can miss what was just committed.
        let exists = "SELECT EXISTS (SELECT FROM pg_tables \
                      WHERE tablename = 'agentfs_format' AND schemaname = ANY (current_schemas(false)))";
        if !column(&self.row(exists).await?, 0)? {
            return Ok(Format(0));
        }
        column(&self.row("SELECT max(version)::bigint FROM agentfs_format").await?, 0).map(Format)
    }

    async fn begin(&mut self) -> Result<()> {
        self.send("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1634166387)")
            .await?;
        // Asking to create a schema needs the right to, even where it exists.
        if let Some(schema) = self.schema
            && column(&self.row("SELECT current_schema IS NULL").await?, 0)?
        {
            self.send(AssertSqlSafe(format!("CREATE SCHEMA IF NOT EXISTS {schema}"))).await?;
        }
        // What a script adds must go beside our tables, which may be later in the search path.
        self.run(
            "SELECT set_config('search_path', relnamespace::regnamespace::text, true) \
             FROM pg_class WHERE oid = to_regclass('agentfs_format')",
        )
        .await
    }

    async fn run(&mut self, script: &'static str) -> Result<()> {
        self.send(self.in_schema(script)).await
    }

    /// New tables must not be open to others even for a moment.
    async fn commit(&mut self) -> Result<()> {
        self.run(CLOSE).await?;
        self.send("COMMIT").await
    }

    /// A transaction that has failed takes no other statement, not even one that sets the path.
    async fn roll_back(&mut self) -> Result<()> {
        self.send("ROLLBACK").await
    }
}
