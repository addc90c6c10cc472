//! `store export`.

use std::{
    fs,
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
    pin::pin,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;

use super::{
    archive,
    reading::{list, read_all},
    spaces::Space,
};
use crate::{progress::Progress, signals};

/// Gives how many namespaces it wrote.
pub(super) async fn run(spaces: Vec<Space>, file: &Path, progress: &Progress) -> Result<u64> {
    let about = |error: io::Error| anyhow!("{}: {error}", file.display());
    if file == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a tar file is not for a terminal. Name a file");
        return write(spaces, io::stdout(), progress).await;
    }
    match fs::metadata(file) {
        // Such as a pipe, which must not be replaced.
        Ok(old) if !old.is_file() => {
            return write(spaces, fs::File::create(file).map_err(about)?, progress).await;
        }
        // With the arguments mixed up, it may well be the database.
        Ok(old) if old.len() > 0 => ensure!(
            archive::is_export(fs::File::open(file).map_err(about)?),
            "{} exists and is not an export, so it was not replaced",
            file.display()
        ),
        _ => {}
    }

    // The last backup stays until this one is whole. Only its owner can read a temporary file.
    let file = file.canonicalize().or_else(|_| std::path::absolute(file)).map_err(about)?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file)).map_err(about)?;
    let namespaces = tokio::select! {
        namespaces = write(spaces, &mut new, progress) => namespaces?,
        _ = signals::next()? => anyhow::bail!("the export was stopped, and no file was written"),
    };
    ensure!(
        !(progress.has_failures() && file.exists()),
        "some files could not be read, so the export that was there has been kept"
    );
    ensure!(
        namespaces > 0 || !file.exists(),
        "no files were found, so the export that was there has been kept"
    );
    new.as_file().sync_all().map_err(about)?;
    new.persist(&file).context("the export could not be given its name")?;
    Ok(namespaces)
}

async fn write(spaces: Vec<Space>, out: impl Write, progress: &Progress) -> Result<u64> {
    // Unlike a listing's, an export's broken pipe is a failure.
    let not_written = |error: io::Error| anyhow!("the export could not be written: {error}");
    let choose = |space: Space| {
        let progress = progress.clone();
        async move {
            let files = list(&space, &progress).await?;
            progress.expect(files.iter().map(|(_, seen)| seen.size()).sum());
            Ok(files)
        }
    };
    let mut writer = archive::Writer::new(BufWriter::new(out)).map_err(not_written)?;
    let mut batches = pin!(read_all(spaces, choose, progress));
    while let Some(batch) = batches.try_next().await? {
        for file in &batch.files {
            writer.add(&batch.name, file).map_err(not_written)?;
            if !file.state.is_dir() {
                progress.copied(file.bytes.len() as u64);
            }
        }
    }
    writer.finish().map_err(not_written)
}
