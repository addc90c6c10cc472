//! `upload` and `download`. A file that fails is reported, and the rest are still copied.

mod copy;
mod local;

use std::{fs::File, path::Path};

use agentfs_changes::Tree;
use agentfs_config::Opened;
use agentfs_core::{BackendExt, CallContext, StatOptions, VirtualPath};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    args::TransferCommand,
    progress::{Progress, Totals},
    terminal::{self, Terminal, count_of},
};
use copy::Way;

pub(crate) async fn run(
    command: TransferCommand,
    opened: &Opened,
    terminal: Terminal,
) -> Result<u8> {
    let fs = &*opened.backend;
    let progress = Progress::new(terminal);
    let tree = Tree::borrowing(fs, CallContext::new());
    let mut deleted = None;
    match command {
        TransferCommand::Download { path, local } if local == Path::new("-") => {
            let bytes = fs.read_bytes(opened.tools.path(&path.0)?.as_str()).await?;
            return terminal.bytes(&bytes).map(|()| 0);
        }
        TransferCommand::Download { path, local } if local::is_stream(&local) => {
            let bytes = fs.read_bytes(opened.tools.path(&path.0)?.as_str()).await?;
            std::fs::write(&local, &bytes).map_err(|error| local::about(&local, error))?;
            progress.copied(bytes.len() as u64);
        }
        TransferCommand::Download { path, mut local } => {
            let path = opened.tools.path(&path.0)?;
            let is_dir = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
            if !fs.stat(&path, StatOptions::new()).await?.is_dir && is_dir {
                local.push(VirtualPath::unescape_os(path.name()));
            }
            let from = tree.resolve(&path, true).await?;
            copy::run((tree, from), local::open(&local, false)?, Way::Download, &progress).await?;
        }
        TransferCommand::Upload { local, path, mirror } => {
            let path = destination(opened, &local, &path).await?;
            terminal::check_lasts(opened, &path)?;
            let limit = opened.max_file_bytes;
            if mirror {
                ensure!(local.is_dir() || !local.exists(), "--mirror takes a directory");
                let is_inside = local::is_inside(&local, fs, &path);
                ensure!(!is_inside, "{path} holds the directory itself, so nothing was done");
            }
            if local == Path::new("-") {
                progress.copied(fs.write_bytes(path.as_str(), terminal::stdin(limit)?).await?.size);
            } else if local::is_stream(&local) {
                let file = File::open(&local).map_err(|error| local::about(&local, error))?;
                let bytes = terminal::read_at_most(file, limit)?;
                progress.copied(fs.write_bytes(path.as_str(), bytes).await?.size);
            } else {
                let to = tree.resolve(&path, true).await.unwrap_or(path);
                let way = if mirror { Way::Mirror } else { Way::Upload };
                let gone = copy::run(local::open(&local, true)?, (tree, to), way, &progress);
                deleted = Some(gone.await?).filter(|_| mirror);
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
    match local.file_name() {
        Some(name) if is_dir && local.is_file() => Ok(path.join(&VirtualPath::escape_os(name))?),
        _ => Ok(path),
    }
}
