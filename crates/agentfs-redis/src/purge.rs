//! Getting deleted keys out of the files that Redis keeps on its disk.

use std::{collections::HashMap, time::Duration};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::log_failure;
use redis::{InfoDict, cmd};

use crate::connection::{Primary, Server};

const POLL: Duration = Duration::from_millis(100);
/// For all the rewriting on one node.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

const NOT_REWRITTEN: &str = "Erased bytes may still be in Redis's append-only file and snapshot, \
    which agentfs could not have it rewrite. On each primary, run BGREWRITEAOF or BGSAVE for \
    whichever of the two it keeps.";
const BEYOND_REACH: &str = "Redis's replicas keep erased bytes on their disks until they rewrite \
    their own files, and its backups keep them too.";

/// Gives notes on what remains. A hosted service often refuses these commands, which is no failure.
pub(crate) async fn rewrite_files(server: &Server, timeout: Duration) -> Result<Vec<String>> {
    let mut is_rewritten = true;
    for primary in server.primaries(timeout).await? {
        let rewritten = tokio::time::timeout(LONGEST_WAIT, rewrite(&primary)).await;
        if let Ok(Err(error)) = &rewritten {
            log_failure(error);
        }
        is_rewritten &= matches!(rewritten, Ok(Ok(())));
    }
    let notes = (!is_rewritten).then_some(NOT_REWRITTEN).into_iter().chain([BEYOND_REACH]);
    Ok(notes.map(str::to_owned).collect())
}

/// Rewrites only the files that the node keeps. A snapshot must not appear where there was none.
async fn rewrite(primary: &Primary) -> Result<()> {
    // One that is being written now may have begun before the deletes.
    let state = once_idle(primary).await?;
    if is_set(&state, "aof_enabled") {
        run(primary, "BGREWRITEAOF", "aof_last_bgrewrite_status").await?;
    }
    if is_set(&state, "rdb_saves") || saves_by_itself(primary).await? {
        run(primary, "BGSAVE", "rdb_last_bgsave_status").await?;
    }
    Ok(())
}

async fn saves_by_itself(primary: &Primary) -> Result<bool> {
    let settings: HashMap<String, String> =
        primary.ask(cmd("CONFIG").arg("GET").arg("save").clone()).await?;
    Ok(settings.values().any(|schedule| !schedule.is_empty()))
}

/// Starts a command that works in the background, and waits until the field `status` tells its end.
async fn run(primary: &Primary, command: &str, status: &str) -> Result<()> {
    primary.ask::<()>(cmd(command)).await?;
    match once_idle(primary).await?.get::<String>(status).as_deref() {
        Some("ok") => Ok(()),
        _ => Err(Error::new(ErrorKind::Other, format!("{command} failed. Redis's log says why"))),
    }
}

/// The state of the node's files, once none is being written.
async fn once_idle(primary: &Primary) -> Result<InfoDict> {
    const BUSY: [&str; 3] =
        ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"];
    loop {
        let state = primary.ask(cmd("INFO").arg("persistence").clone()).await?;
        if !BUSY.iter().any(|field| is_set(&state, field)) {
            return Ok(state);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn is_set(state: &InfoDict, field: &str) -> bool {
    state.get::<u64>(field).is_some_and(|count| count > 0)
}
