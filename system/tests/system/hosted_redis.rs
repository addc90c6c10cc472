//! Redis as it is hosted: with limits that Redis itself does not have.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use agentfs_core::{Backend, BackendExt, DownloadOptions};
use agentfs_redis::RedisStore;
use anyhow::Result;
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    relay::{holds, refusing},
    support::{Need, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Shared(Service::Redis) =>
        files_that_would_overfill_one_reply_come_in_two,
    );
    add!(tests, Need::Private(Service::Redis) => content_that_is_refused_leaves_the_old_file_whole);
}

fn user(url: &str, namespace: &str) -> User {
    User::new().with(&["--backend", &format!("{url}?namespace={namespace}")])
}

/// Upstash sends at most 10 MB at once.
async fn files_that_would_overfill_one_reply_come_in_two(url: String) -> Result<()> {
    let namespace = unique();
    let files = RedisStore::connect(&url).await?.scope([&namespace])?;
    let paths = ["/first".parse()?, "/second".parse()?];
    for path in ["/first", "/second"] {
        files.write_bytes(path, vec![b'x'; 6 << 20]).await?;
    }
    let asked_for_second_alone = Arc::new(AtomicUsize::new(0));
    let count = asked_for_second_alone.clone();
    let url = refusing(&url, move |sent| {
        count.fetch_add(
            usize::from(holds(sent, "/second") && !holds(sent, "/first")),
            Ordering::SeqCst,
        );
        None
    });
    let relayed = RedisStore::connect(&url).await?.scope([&namespace])?;
    for file in relayed.download(&paths, DownloadOptions::new()).await {
        assert_eq!(file?.bytes.len(), 6 << 20);
    }
    assert!(asked_for_second_alone.load(Ordering::SeqCst) > 0);
    Ok(files.remove("/").await.map(drop)?)
}

/// Upstash refuses a write to a full key in the middle of a script, as a missing right does here.
async fn content_that_is_refused_leaves_the_old_file_whole(_: String) -> Result<()> {
    let server = Server::start(Service::Redis, Setup::default())?;
    let files = RedisStore::connect(server.url()).await?.scope(["n"])?;
    files.write_text("/log", &"line\n".repeat(100_000)).await?;
    files.append_text("/log", "appended\n").await?;

    let mut admin = redis::Client::open(server.url())?.get_multiplexed_async_connection().await?;
    redis::cmd("ACL").arg(&["SETUSER", "default", "-hset"]).exec_async(&mut admin).await?;
    assert_eq!(user(server.url(), "n").run(&["write", "/log", "new"]).status, 1);
    assert!(files.read_text("/log").await?.ends_with("line\nappended\n"));
    Ok(())
}
