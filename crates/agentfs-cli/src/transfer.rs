//! `upload` and `download`. A file that fails is reported, and the rest are still copied.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use agentfs_config::Opened;
use agentfs_core::{
    Backend, BackendExt, DownloadOptions, GlobOptions, StatOptions, Upload, UploadOptions,
    VirtualPath,
};
use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::{
    FAILED,
    args::TransferCommand,
    terminal::{self, Terminal},
};

const BATCH_FILES: usize = 512;
const BATCH_BYTES: u64 = 16 << 20;

/// One file to copy, in either direction.
struct Item {
    local: PathBuf,
    path: VirtualPath,
    size: u64,
}

struct Tally {
    terminal: Terminal,
    /// It draws only on a terminal.
    bar: ProgressBar,
    files: u64,
    bytes: u64,
    failures: Vec<String>,
}

pub(crate) async fn run(
    command: TransferCommand,
    opened: &Opened,
    terminal: Terminal,
) -> Result<u8> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let mut tally = Tally {
        terminal,
        bar: ProgressBar::new(0).with_style(style),
        files: 0,
        bytes: 0,
        failures: Vec::new(),
    };
    let fs = &*opened.backend;
    match command {
        TransferCommand::Download { path, local } if local == Path::new("-") => {
            return terminal.bytes(&fs.read_bytes(path.as_str()).await?).map(|()| 0);
        }
        TransferCommand::Download { path, local } => {
            download(fs, &path, &local, &mut tally).await?
        }
        TransferCommand::Upload { local, path } => {
            let is_dir = path.ends_with('/')
                || fs.stat(&path.parse()?, StatOptions::new()).await.is_ok_and(|it| it.is_dir);
            let name = local
                .file_name()
                .and_then(|name| name.to_str())
                .filter(|_| is_dir && local.is_file());
            let path = VirtualPath::parse(&path)?.join(name.unwrap_or_default())?;
            if local == Path::new("-") {
                tally.count(Ok(fs
                    .write_bytes(path.as_str(), terminal::stdin(opened.max_file_bytes)?)
                    .await?
                    .size));
            } else {
                upload(opened, local, &path, &mut tally).await?;
            }
            terminal.warn_if_ephemeral(opened, &path);
        }
    }
    let Tally { bar, files, bytes, failures, .. } = tally;
    bar.finish_and_clear();
    let summary =
        format!("copied {files} file{}, {bytes} bytes", if files == 1 { "" } else { "s" });
    terminal.show(|| json!({"files": files, "bytes": bytes, "failures": failures}), [summary])?;
    Ok(if failures.is_empty() { 0 } else { FAILED })
}

impl Tally {
    fn count(&mut self, copied: Result<u64>) {
        match copied {
            Ok(bytes) => {
                (self.files, self.bytes) = (self.files + 1, self.bytes + bytes);
                self.bar.inc(bytes);
            }
            Err(error) => {
                self.bar.suspend(|| self.terminal.error(&error));
                self.failures.push(error.to_string());
            }
        }
    }

    /// Sizes the bar, and cuts the work into batches that bound its memory.
    fn batches<'a>(&self, mut items: &'a [Item]) -> impl Iterator<Item = &'a [Item]> + use<'a> {
        self.bar.set_length(items.iter().map(|item| item.size).sum());
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = items.iter().take(BATCH_FILES).take_while(|item| {
                bytes += item.size;
                bytes <= BATCH_BYTES
            });
            let count = fitting.count().max(1);
            items.split_off(..count)
        })
    }
}

fn about(local: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {error}", local.display())
}

async fn upload(
    opened: &Opened,
    local: PathBuf,
    path: &VirtualPath,
    tally: &mut Tally,
) -> Result<()> {
    let metadata = fs::metadata(&local).map_err(|error| about(&local, error))?;
    let (mut items, mut dirs) = (Vec::new(), Vec::new());
    if metadata.is_dir() {
        dirs.push((local, path.clone()));
    } else {
        items.push(Item { local, path: path.clone(), size: metadata.len() });
    }
    while let Some((dir, path)) = dirs.pop() {
        for child in fs::read_dir(&dir)
            .map_err(|error| tally.count(Err(about(&dir, error))))
            .into_iter()
            .flatten()
        {
            let mut look = |child: fs::DirEntry| {
                let (local, metadata) = (child.path(), child.metadata()?);
                let name = child
                    .file_name()
                    .into_string()
                    .map_err(|_| anyhow!("{local:?} is not UTF-8"))?;
                match path.join(&name)? {
                    path if metadata.is_dir() => dirs.push((local, path)),
                    path if metadata.is_file() => {
                        items.push(Item { local, path, size: metadata.len() })
                    }
                    _ => tally.terminal.note(format_args!(
                        "skipped {}: a link or a special file",
                        local.display()
                    )),
                }
                anyhow::Ok(())
            };
            if let Err(error) = child.map_err(Into::into).and_then(&mut look) {
                tally.count(Err(about(&dir, error)));
            }
        }
    }
    items.sort_by(|a, b| a.path.cmp(&b.path));

    for batch in tally.batches(&items) {
        let mut uploads = Vec::new();
        for item in batch {
            match read(item, opened.max_file_bytes) {
                Ok(bytes) => uploads.push(Upload::new(item.path.clone(), bytes)),
                Err(error) => tally.count(Err(about(&item.local, error))),
            }
        }
        let answers = opened.backend.upload(uploads, UploadOptions::new()).await;
        stop_if_down(&answers)?;
        answers
            .into_iter()
            .for_each(|answer| tally.count(answer.map(|file| file.size).map_err(Into::into)));
    }
    Ok(())
}

fn read(item: &Item, max_bytes: u64) -> Result<Vec<u8>> {
    if item.size > max_bytes {
        return Err(agentfs_core::Error::too_large(&item.path, item.size, max_bytes).into());
    }
    // A pipe has no size, and a file may be growing.
    terminal::read_at_most(fs::File::open(&item.local)?, max_bytes)
}

async fn download(
    fs: &dyn Backend,
    path: &VirtualPath,
    local: &Path,
    tally: &mut Tally,
) -> Result<()> {
    let top = fs.stat(path, StatOptions::new()).await?;
    let items = if top.is_dir {
        let found = fs.glob(path, GlobOptions::all()).await?;
        found.gaps.skipped.iter().for_each(|skipped| tally.count(Err(anyhow!("{skipped}"))));
        fs::create_dir_all(local).map_err(|error| about(local, error))?;
        let item = |file: agentfs_core::Entry| {
            Some(Item {
                local: local.join(file.path.relative_to(path)?),
                path: file.path,
                size: file.size,
            })
        };
        found.files.into_iter().filter_map(item).collect()
    } else {
        let is_dir = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
        let local = if is_dir { local.join(path.name()) } else { local.to_owned() };
        vec![Item { local, path: top.path, size: top.size }]
    };
    for batch in tally.batches(&items) {
        let paths: Vec<_> = batch.iter().map(|item| item.path.clone()).collect();
        let answers = fs.download(&paths, DownloadOptions::new()).await;
        stop_if_down(&answers)?;
        for (item, answer) in batch.iter().zip(answers) {
            let save = |file: agentfs_core::Download| {
                write(&item.local, &file.bytes).map_err(|e| about(&item.local, e))
            };
            tally.count(answer.map_err(Into::into).and_then(save));
        }
    }
    Ok(())
}

/// Replaces a file whole or not at all, and keeps its mode.
fn write(local: &Path, bytes: &[u8]) -> io::Result<u64> {
    let old = fs::metadata(local).ok();
    // Such as /dev/stdout, which must not be replaced.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(local, bytes).map(|()| bytes.len() as u64);
    }
    let local = std::path::absolute(local)?;
    let dir = local.parent().unwrap_or(&local);
    fs::create_dir_all(dir)?;
    let mut file =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    file.write_all(bytes)?;
    file.persist(&local)?;
    Ok(bytes.len() as u64)
}

/// An outage would fail every batch in turn, each after its own timeout.
fn stop_if_down<T>(answers: &[agentfs_core::Result<T>]) -> Result<()> {
    let is_outage =
        |answer: &agentfs_core::Result<T>| answer.as_ref().is_err_and(|error| error.is_retryable());
    match answers.first() {
        Some(Err(error)) if answers.iter().all(is_outage) => Err(error.clone().into()),
        _ => Ok(()),
    }
}
