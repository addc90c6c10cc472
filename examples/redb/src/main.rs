//! All of `agentfs`, with URLs such as `redb:notes.redb?namespace=ann`.

use agentfs_config::{Plugins, Scheme, Source, Url};
use agentfs_core::{Result, async_trait};
use agentfs_kit::Settings;
use agentfs_redb::Redb;

struct RedbScheme;

#[async_trait]
impl Scheme for RedbScheme {
    async fn open(&self, url: &mut Url, settings: Settings) -> Result<Source> {
        let file = url.path()?;
        url.finish()?;
        Ok(Source::from_storage(Redb::open(file.clone()).await?, settings).own_file(file))
    }
}

fn main() -> std::process::ExitCode {
    agentfs_cli::main(Plugins::new().scheme("redb", RedbScheme))
}
