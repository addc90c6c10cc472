//! Running one statement, directly or through a pooler.

use std::time::Duration;

use agentfs_core::{Error, Result};
use agentfs_kit::Traffic;
use sqlx::{
    AssertSqlSafe, Executor, FromRow, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};
use tokio::sync::OnceCell;

use super::{
    errors::{at_commit, before_commit, during_failover},
    pool::{Lease, Pool},
    setup::{ServerFacts, has_tables, set_up},
};
use crate::index::Schedule;

pub(super) struct Database {
    pool: Pool,
    /// A quoted identifier. Without it, the session's own search path is used.
    schema: Option<String>,
    is_known_pooled: bool,
    server: OnceCell<ServerFacts>,
    pub(super) traffic: Traffic,
    pub(super) schedule: Schedule,
}

impl Database {
    pub(super) fn new(pool: Pool, schema: Option<String>, is_known_pooled: bool) -> Self {
        let server = OnceCell::new();
        let traffic = Traffic::new();
        let schedule = Schedule::new();
        Self { pool, schema, is_known_pooled, server, traffic, schedule }
    }

    /// `timeout` is that of the whole request.
    pub(super) async fn lease(&self, timeout: Duration) -> Result<(Lease, ServerFacts)> {
        // Giving up just before the adapter does lets us say why, and that nothing was sent.
        let mut lease = self.pool.lease(timeout - timeout / 10).await?;
        let first_use = set_up(lease.connection()?, self.schema.as_deref());
        let server = *self.server.get_or_try_init(|| first_use).await?;
        Ok((lease, server))
    }

    pub(super) async fn server(&self, timeout: Duration) -> Result<ServerFacts> {
        match self.server.get() {
            Some(server) => Ok(*server),
            None => self.check(timeout).await,
        }
    }

    pub(super) async fn check(&self, timeout: Duration) -> Result<ServerFacts> {
        let (lease, server) = self.lease(timeout).await?;
        lease.release();
        Ok(server)
    }

    pub(super) async fn has_tables(&self, timeout: Duration) -> Result<bool> {
        let mut lease = self.pool.lease(timeout).await?;
        let found = has_tables(lease.connection()?, self.schema.as_deref()).await?;
        lease.release();
        Ok(found)
    }

    pub(super) async fn fetch<T>(
        &self,
        query: QueryAs<'_, Postgres, T, PgArguments>,
        timeout: Duration,
    ) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let (mut lease, server) = self.lease(timeout).await?;
        let is_pooled = server.is_pooled || self.is_known_pooled;
        let failed = |error, otherwise: fn(sqlx::Error) -> Error| match during_failover(&error) {
            Some(passing) if !server.is_read_only => {
                // They lead to the old primary too. Only a new connection looks the name up again.
                self.pool.drop_idle();
                passing.with_source(error)
            }
            _ => otherwise(error),
        };
        let rows = if !is_pooled {
            self.set_search_path(&mut lease).await?;
            query.fetch_all(lease.connection()?).await.map_err(|error| failed(error, at_commit))?
        } else {
            // sqlx parses a statement and binds it in two round trips. Between them, a pooler could
            // hand the session to another client, and we would run that client's statement with our
            // arguments. A transaction keeps the session, and an unnamed statement leaves nothing
            // behind in it.
            let begin = match &self.schema {
                Some(schema) => format!("BEGIN; SET LOCAL search_path = {schema}"),
                None => "BEGIN".to_owned(),
            };
            let connection = lease.connection()?;
            connection.execute(AssertSqlSafe(begin)).await.map_err(before_commit)?;
            let rows = query.persistent(false).fetch_all(&mut *connection).await;
            let rows = rows.map_err(|error| failed(error, before_commit))?;
            connection.execute("COMMIT").await.map_err(at_commit)?;
            rows
        };
        lease.release();
        Ok(rows)
    }

    /// Makes a direct session find our tables.
    async fn set_search_path(&self, lease: &mut Lease) -> Result<()> {
        if let Some(schema) = &self.schema
            && lease.take_is_new()
        {
            let set = AssertSqlSafe(format!("SET search_path = {schema}"));
            lease.connection()?.execute(set).await.map_err(before_commit)?;
        }
        Ok(())
    }
}

// The pool's own form shows the password.
agentfs_kit::debug_only!(Database {});
