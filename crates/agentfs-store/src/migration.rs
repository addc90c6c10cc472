//! Bringing a database to the present format, the same way on SQLite and on Postgres.
//!
//! Script `n` turns format `n - 1` into format `n`, and an empty database has format 0. So a new
//! database and an old one end up alike. The scripts that are due run in one transaction, under a
//! lock: a kill leaves the old format whole, and of many processes only the first does the work.
//!
//! A released script never changes. A process looks at the format only when it first connects, so
//! a new script must leave each statement of an earlier release either correct or failing.

use agentfs_core::{Error, ErrorKind, Result};

/// The format of a database that is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format(pub(crate) i64);

impl Format {
    pub(crate) fn has_appends(self) -> bool {
        self.0 >= 2
    }

    pub(crate) fn has_index(self) -> bool {
        self.0 >= 3
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn has_transfer_function(self) -> bool {
        self.0 >= 2
    }
}

/// One database's side of a migration, on one connection.
pub(crate) trait Migrate: Send {
    /// Each script also records the format that it leaves.
    const SCRIPTS: &[&str];

    fn format(&mut self) -> impl Future<Output = Result<Format>> + Send;

    /// Begins a transaction, and waits until no other process is migrating.
    fn begin(&mut self) -> impl Future<Output = Result<()>> + Send;

    fn run(&mut self, script: &'static str) -> impl Future<Output = Result<()>> + Send;

    fn commit(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.run("COMMIT")
    }

    fn roll_back(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.run("ROLLBACK")
    }
}

/// Gives the format that the database has afterwards. If it is dropped, close the connection.
pub(crate) async fn migrate<M: Migrate>(database: &mut M) -> Result<Format> {
    let found = database.format().await?;
    if due::<M>(found)?.is_empty() {
        return Ok(found);
    }
    let Err(error) = run_due(database).await else { return Ok(latest::<M>()) };
    // It fails only if there is no transaction, or no connection.
    let _ = database.roll_back().await;
    // A replica, a user who does not own the tables, or a full disk. What is stored must open all
    // the same, and every format so far can be used as it is.
    if found.0 > 0 && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NoSpace) {
        tracing::warn!("the database stays at agentfs format {}, since {error}", found.0);
        return Ok(found);
    }
    Err(error)
}

async fn run_due<M: Migrate>(database: &mut M) -> Result<()> {
    database.begin().await?;
    // Another process may have done the work while this one waited.
    for script in due::<M>(database.format().await?)? {
        database.run(script).await?;
    }
    database.commit().await
}

fn latest<M: Migrate>() -> Format {
    Format(M::SCRIPTS.len() as i64)
}

fn due<M: Migrate>(Format(found): Format) -> Result<&'static [&'static str]> {
    let scripts = usize::try_from(found).ok().and_then(|done| M::SCRIPTS.get(done..));
    scripts.ok_or_else(|| {
        let message = format!(
            "the database has agentfs format {found}, and this build reads up to format {}. It was \
             left untouched. Upgrade agentfs",
            latest::<M>().0
        );
        Error::new(ErrorKind::Incompatible, message)
    })
}
