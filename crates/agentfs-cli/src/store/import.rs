//! `store import`.

use std::{
    collections::HashSet,
    fs,
    io::{self, BufReader, Read},
    path::Path,
};

use agentfs_config::Opener;
use anyhow::{Result, anyhow};
use tokio::task::JoinSet;

use super::{
    archive::Reader,
    reading::{Batch, File, Room},
    spaces::{Name, Under, report_unnamed},
    tasks::AT_ONCE,
    writing::Target,
};
use crate::{
    batches::{BATCH_BYTES, BATCH_FILES},
    progress::Progress,
};

/// Gives how many namespaces it read.
pub(super) async fn run(
    file: &Path,
    under: &Under,
    opener: &Opener,
    url: &str,
    overwrite: bool,
    progress: &Progress,
) -> Result<u64> {
    let input: Box<dyn Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(file).map_err(|error| anyhow!("{}: {error}", file.display()))?)
    };
    let mut tar = tar::Archive::new(BufReader::new(input));
    // The file comes first, so that a mistake in it creates nothing.
    let mut reader = Reader::new(&mut tar)?;
    let target = Target::open(opener, url, overwrite, progress).await?;
    let max_bytes = target.store.max_file_bytes;

    let mut sender = Sender { target, room: Room::new(), open: None, sent: JoinSet::new() };
    let mut chosen = HashSet::new();
    let mut unnamed = HashSet::new();
    let read = loop {
        match reader.next_file(max_bytes, progress) {
            Ok(Some((name, file))) => match under.covers(&name) {
                Some(true) => {
                    progress.expect(file.bytes.len() as u64);
                    chosen.insert(name.key.clone());
                    sender.add(name, file).await?;
                }
                Some(false) => {}
                None => {
                    unnamed.insert(name.key);
                }
            },
            end => break end,
        }
    };
    // What came before any damage is whole, and may be all that is left of it.
    sender.finish().await?;
    report_unnamed(unnamed.len() as u64, progress);
    read.map(|_| chosen.len() as u64)
}

/// Gathers files into batches, and has several written at once.
struct Sender {
    target: Target,
    room: Room,
    /// The batch that is being gathered.
    open: Option<(Name, Vec<File>)>,
    sent: JoinSet<Result<()>>,
}

impl Sender {
    async fn add(&mut self, name: Name, file: File) -> Result<()> {
        match &mut self.open {
            Some((its_name, files))
                if *its_name == name && files.len() < BATCH_FILES && size(files) < BATCH_BYTES =>
            {
                files.push(file);
            }
            _ => {
                self.send().await?;
                self.open = Some((name, vec![file]));
            }
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        let Some((name, files)) = self.open.take() else { return Ok(()) };
        self.wait_until_unfinished(AT_ONCE - 1).await?;
        let room = self.room.clone().take(size(&files)).await?;
        self.sent.spawn(self.target.clone().receive(Batch { name, files, room }));
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        self.send().await?;
        self.wait_until_unfinished(0).await
    }

    async fn wait_until_unfinished(&mut self, at_most: usize) -> Result<()> {
        while self.sent.len() > at_most
            && let Some(outcome) = self.sent.join_next().await
        {
            outcome??;
        }
        Ok(())
    }
}

fn size(files: &[File]) -> u64 {
    files.iter().map(|file| file.bytes.len() as u64).sum()
}
