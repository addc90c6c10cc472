//! Connections, the schema, and what a failure says about whether a statement ran.

use std::fmt;

use agentfs_core::{Error, ErrorKind, Result};
use sqlx::{
    Connection, Executor, FromRow, PgConnection, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};
use tokio::sync::OnceCell;

use crate::rows;

const FORMAT: i64 = 1;

pub(super) struct Database {
    pool: PgPool,
    schema: OnceCell<()>,
}

/// A connection that goes back to the pool only if its statement finishes. One that was given up on
/// may be stalled, and would keep its place in the pool for as long as it stays so.
pub(super) struct Lease {
    connection: PoolConnection<Postgres>,
    finished: bool,
}

impl Lease {
    pub(super) fn release(mut self) {
        self.finished = true;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.finished {
            self.connection.close_on_drop();
        }
    }
}

impl Database {
    pub(super) fn new(pool: PgPool) -> Self {
        Self { pool, schema: OnceCell::new() }
    }

    pub(super) async fn acquire(&self) -> Result<Lease> {
        let before_sending = |error| convert(error, unreachable);
        let connection = self.pool.acquire().await.map_err(before_sending)?;
        let mut lease = Lease { connection, finished: false };
        let ready = self.schema.get_or_try_init(|| async {
            rows::check_format(set_up(&mut lease.connection).await.map_err(before_sending)?, FORMAT)
        });
        ready.await?;
        Ok(lease)
    }

    pub(super) async fn fetch<T>(
        &self,
        query: QueryAs<'_, Postgres, T, PgArguments>,
    ) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let mut lease = self.acquire().await?;
        let rows = query.fetch_all(&mut *lease.connection).await.map_err(|e| convert(e, lost))?;
        lease.release();
        Ok(rows)
    }
}

// The pool's own form shows the password.
impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

/// Creates the schema unless it is there, and gives its format.
async fn set_up(connection: &mut PgConnection) -> sqlx::Result<i64> {
    if !has_schema(connection).await? {
        let mut transaction = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        transaction.execute("SELECT pg_advisory_xact_lock(1634166387)").await?;
        if !has_schema(&mut transaction).await? {
            transaction.execute(include_str!("schema.sql")).await?;
        }
        transaction.commit().await?;
    }
    sqlx::query_scalar("SELECT max(version)::bigint FROM agentfs_format")
        .fetch_one(connection)
        .await
}

/// It reads the catalogue as a table, since a cached lookup can miss what has just been committed.
async fn has_schema(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let exists = "SELECT EXISTS (SELECT FROM pg_tables \
                  WHERE tablename = 'agentfs_format' AND schemaname = ANY (current_schemas(false)))";
    sqlx::query_scalar(exists).fetch_one(connection).await
}

pub(super) fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "Postgres cannot be reached. Try again")
}

fn lost() -> Error {
    let message =
        "the connection to Postgres was lost, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// `broken` is the error for a connection that failed.
fn convert(error: sqlx::Error, broken: fn() -> Error) -> Error {
    use ErrorKind::{Incompatible, InvalidConfig, NoSpace, Other, PermissionDenied, Unavailable};
    let code = error.as_database_error().and_then(|error| error.code());
    match (&error, code.as_deref()) {
        (_, Some("28000" | "28P01")) => {
            Error::new(InvalidConfig, "Postgres refused the user or password")
        }
        (_, Some("3D000")) => Error::new(InvalidConfig, "the Postgres database does not exist"),
        (_, Some("3F000")) => Error::new(InvalidConfig, "the Postgres search path names no schema"),
        (_, Some("42501")) => Error::new(
            PermissionDenied,
            "the Postgres user may not create or use the agentfs tables",
        ),
        (_, Some("25006")) => Error::new(PermissionDenied, "the Postgres server is read-only"),
        (_, Some("53100")) => Error::new(NoSpace, "the Postgres server's disk is full"),
        (_, Some("42P07" | "42P01" | "42883" | "42703")) => {
            Error::new(Incompatible, "the agentfs tables in Postgres are not as agentfs made them")
        }
        // The server has rolled the statement back.
        (_, Some("40001" | "40P01" | "23505" | "53300" | "55P03" | "57014" | "57P03")) => {
            Error::new(Unavailable, "Postgres is busy. Try again")
        }
        (_, Some(code)) if code.starts_with("08") || code.starts_with("57") => broken(),
        (_, Some(code)) => Error::new(Other, format!("Postgres failed with code {code}")),
        (sqlx::Error::Io(io), _) if io.kind() == std::io::ErrorKind::InvalidData => {
            Error::new(InvalidConfig, "TLS with Postgres failed: check its certificate")
        }
        (sqlx::Error::Tls(_), _) => {
            Error::new(InvalidConfig, "TLS with Postgres could not be set up")
        }
        _ => broken(),
    }
    .with_source(error)
}
