//! Where connections come from: a pool of our own, or the application's.
//!
//! Ours is not sqlx's, which tries a refused connection again and again and then reports only that
//! time ran out. A server that is down, one that is full and one that is slow to wake would all look
//! alike, and one timeout would have to serve both the first and the last.

use std::{sync::Arc, time::Duration};

use agentfs_core::{Error, ErrorKind, Result};
use deadpool::managed::{Manager, Metrics, Object, PoolError, RecycleResult};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, Postgres, pool::PoolConnection};
use tokio::time::{Instant, timeout};

use super::{
    errors::{before_commit, pool_is_busy, unreachable},
    url::Address,
};

pub(super) enum Pool {
    Own(Arc<deadpool::managed::Pool<Connector>>),
    Lent(PgPool),
}

pub(super) struct Connector(Address);

pub(super) struct Session {
    connection: PgConnection,
    idle_since: Instant,
    /// It has not yet been given the search path of the store's schema.
    is_new: bool,
}

impl Manager for Connector {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        let limit = self.0.connect_timeout.unwrap_or(Duration::MAX);
        let connected =
            timeout(limit, self.0.options.connect()).await.map_err(|_| slow_to_connect())?;
        let connection = connected.map_err(before_commit)?;
        Ok(Session { connection, idle_since: Instant::now(), is_new: true })
    }

    /// A change sent on a connection that died while idle would have an unknown outcome.
    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        Ok(session.connection.ping().await.map_err(before_commit)?)
    }
}

fn slow_to_connect() -> Error {
    let message = "Postgres did not finish connecting in time. If it is waking up, try again";
    Error::new(ErrorKind::Unavailable, message)
}

impl Pool {
    /// It makes no connection.
    pub(super) fn new(address: Address) -> Result<Self> {
        let invalid = |message| Error::new(ErrorKind::InvalidConfig, message);
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| invalid("a Tokio runtime must be running"))?;
        let size = address.pool_size;
        let idle_timeout = address.idle_timeout;
        // The newest connection is used first, so that the others can grow idle.
        let pool = deadpool::managed::Pool::builder(Connector(address))
            .max_size(size)
            .queue_mode(deadpool::managed::QueueMode::Lifo)
            .build()
            .map_err(|error| invalid("the pool could not be set up").with_source(error))?;
        let pool = Arc::new(pool);
        runtime.spawn(close_idle(Arc::downgrade(&pool), idle_timeout));
        Ok(Self::Own(pool))
    }

    pub(super) async fn lease(&self, limit: Duration) -> Result<Lease> {
        let held = match self {
            Self::Own(pool) => {
                let mut getting = std::pin::pin!(pool.get());
                match timeout(limit, &mut getting).await {
                    Ok(Ok(session)) => Held::Own(session),
                    Ok(Err(PoolError::Backend(error))) => return Err(error),
                    Ok(Err(_)) => return Err(unreachable()),
                    Err(_) if pool.status().size >= pool.status().max_size => {
                        return Err(pool_is_busy());
                    }
                    Err(_) => return Err(slow_to_connect()),
                }
            }
            Self::Lent(pool) => {
                let acquired = timeout(limit, pool.acquire()).await;
                let acquired = acquired.unwrap_or(Err(sqlx::Error::PoolTimedOut));
                Held::Lent(acquired.map_err(before_commit)?)
            }
        };
        Ok(Lease(Some(held)))
    }

    /// Closes the connections that are not in use, unless they are the application's.
    pub(super) fn drop_idle(&self) {
        if let Self::Own(pool) = self {
            pool.retain(|_, _| false);
        }
    }
}

/// Lets a server that scales to zero do so, and leaves its slots to other processes.
async fn close_idle(pool: std::sync::Weak<deadpool::managed::Pool<Connector>>, after: Duration) {
    loop {
        tokio::time::sleep((after / 4).clamp(Duration::from_millis(250), Duration::from_secs(15)))
            .await;
        let Some(pool) = pool.upgrade() else { return };
        for idle in pool.retain(|session, _| session.idle_since.elapsed() < after).removed {
            // Saying goodbye is a courtesy, which keeps the server's log quiet.
            let _ = timeout(Duration::from_secs(1), idle.connection.close()).await;
        }
    }
}

/// A connection that goes back to its pool only if it is [released](Self::release). One that was
/// given up on may be stalled, or inside a transaction.
pub(super) struct Lease(Option<Held>);

enum Held {
    Own(Object<Connector>),
    Lent(PoolConnection<Postgres>),
}

impl Lease {
    pub(super) fn connection(&mut self) -> Result<&mut PgConnection> {
        match self.0.as_mut().ok_or_else(unreachable)? {
            Held::Own(session) => Ok(&mut session.connection),
            Held::Lent(connection) => Ok(connection),
        }
    }

    /// True the first time that it is asked of one of our own sessions, which is then to be set up.
    /// If that fails, the connection is closed.
    pub(super) fn take_is_new(&mut self) -> bool {
        match &mut self.0 {
            Some(Held::Own(session)) => std::mem::take(&mut session.is_new),
            _ => false,
        }
    }

    pub(super) fn release(mut self) {
        // Or each connection would keep a buffer the size of the largest file that it has carried.
        if let Ok(connection) = self.connection() {
            connection.shrink_buffers();
        }
        if let Some(Held::Own(mut session)) = self.0.take() {
            session.idle_since = Instant::now();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.0.take() {
            Some(Held::Own(session)) => drop(Object::take(session)),
            Some(Held::Lent(mut connection)) => connection.close_on_drop(),
            None => {}
        }
    }
}
