//! `upload` and `download`. A file that fails is reported, and the rest are still copied.

mod download;
mod local;
mod mirror;
mod upload;

use std::path::Path;

use agentfs_config::Opened;
use agentfs_core::{BackendExt, StatOptions, VirtualPath};
use anyhow::Result;
use serde_json::json;

use crate::{
    args::TransferCommand,
    progress::{Progress, Totals},
    terminal::{self, Terminal, count_of},
};

pub(crate) async fn run(
    command: TransferCommand,
    opened: &Opened,
    terminal: Terminal,
) -> Result<u8> {
    let fs = &*opened.backend;
    let progress = Progress::new(terminal);
    let mut deleted = None;
    match command {
        TransferCommand::Download { path, local } if local == Path::new("-") => {
            let bytes = fs.read_bytes(opened.tools.path(&path.0)?.as_str()).await?;
            return terminal.bytes(&bytes).map(|()| 0);
        }
        TransferCommand::Download { path, local } => {
            download::run(fs, &opened.tools.path(&path.0)?, &local, &progress).await?;
        }
        TransferCommand::Upload { local, path, mirror } => {
            let path = destination(opened, &local, &path).await?;
            terminal::check_lasts(opened, &path)?;
            if mirror {
                deleted = Some(mirror::run(opened, &local, &path, &progress).await?);
            } else if local == Path::new("-") {
                let bytes = terminal::stdin(opened.max_file_bytes)?;
                progress.copied(fs.write_bytes(path.as_str(), bytes).await?.size);
            } else {
                let found = local::find(&local, &path, &progress)?;
                upload::run(opened, &found.items, &progress).await?;
            }
        }
    }

    let totals = progress.finish();
    let Totals { files, bytes, unchanged, failures } = &totals;
    let mut summary = format!("copied {}, {bytes} bytes", count_of(*files, "file"));
    let mut json = json!({"files": files, "bytes": bytes, "failures": failures});
    if let Some(deleted) = deleted {
        summary += &format!("; {unchanged} unchanged, {deleted} deleted");
        json["unchanged"] = json!(unchanged);
        json["deleted"] = json!(deleted);
    }
    terminal.show(|| json, [summary])?;
    Ok(totals.exit_status())
}

/// A file goes inside a directory that exists, or that ends in `/`.
async fn destination(opened: &Opened, local: &Path, typed: &str) -> Result<VirtualPath> {
    let path = opened.tools.path(typed)?;
    let is_dir = typed.ends_with('/')
        || opened.backend.stat(&path, StatOptions::new()).await.is_ok_and(|it| it.is_dir);
    match local.file_name().and_then(|name| name.to_str()) {
        Some(name) if is_dir && local.is_file() => Ok(path.join(name)?),
        _ => Ok(path),
    }
}
