//! The suite that every backend passes, with its cases for namespaces.

use std::process::ExitCode;

use agentfs_config::Source;
use agentfs_conformance::Suite;
use agentfs_core::{Error, Result};
use agentfs_kit::{Settings, StorageBackend};
use agentfs_redb::Redb;
use tokio::sync::OnceCell;

/// The database has the file open, so it outlives its name.
async fn fresh() -> Result<Redb> {
    let file = tempfile::NamedTempFile::new().expect("there is a temporary directory");
    Redb::open(file.path().to_owned()).await
}

fn main() -> ExitCode {
    static SHARED: OnceCell<Source> = OnceCell::const_new();
    let open = || async { Ok::<_, Error>(Source::from_storage(fresh().await?, Settings::new())) };
    let suite =
        Suite::new("redb", || async { fresh().await.map(StorageBackend::new) }).namespaces(
            move |namespace| async move {
                SHARED.get_or_try_init(open).await?.backend(Some(&namespace))
            },
        );
    agentfs_conformance::run([suite])
}
