//! Files of JSON records that are only ever added to.
//!
//! Each record has its line end before it, not after. So one that a kill or a full disk has cut
//! short spoils no other.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use agentfs_core::{
    BackendExt, Bytes, DownloadOptions, Error, ErrorKind, Opening, Precondition, Result,
    VirtualPath, WriteOptions, Written,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::tree::Tree;

pub(crate) fn encode<'a, R: Serialize + 'a>(
    records: impl IntoIterator<Item = &'a R>,
) -> Result<String> {
    let mut text = String::new();
    for record in records {
        text.push('\n');
        text += &serde_json::to_string(record).map_err(|error| {
            Error::new(ErrorKind::Other, "a record cannot be written").with_source(error)
        })?;
    }
    Ok(text)
}

pub(crate) struct Decoded<R> {
    pub(crate) records: Vec<R>,
    /// Where the last whole record ends. What follows may still be on its way.
    pub(crate) end: usize,
}

/// A record that was cut short is passed over: the change that it announced was never made.
pub(crate) fn decode<R: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<Decoded<R>> {
    let mut decoded = Decoded { records: Vec::new(), end: 0 };
    let mut start = 0;
    for line in bytes.split(|byte| *byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(record) => {
                decoded.records.push(record);
                decoded.end = start + line.len();
            }
            // A power cut can leave zeros where the end of a file was.
            Err(error) if error.is_eof() || line.ends_with(&[0]) => {}
            Err(error) => {
                let message = format!("the {what} is damaged");
                return Err(Error::new(ErrorKind::Incompatible, message).with_source(error));
            }
        }
        start += line.len() + 1;
    }
    Ok(decoded)
}

/// Gives `None` where there are no real files.
pub(crate) async fn open_to_append(
    tree: &Tree,
    path: &VirtualPath,
    is_new: bool,
) -> Result<Option<Arc<File>>> {
    let mut opening = Opening::default().write(true).append(true);
    opening.create = is_new.then_some(0o600);
    Ok(tree.open(path, opening).await?.map(|(file, _)| Arc::new(file)))
}

pub(crate) async fn append_to_open(
    tree: &Tree,
    path: &VirtualPath,
    file: &Arc<File>,
    bytes: impl AsRef<[u8]> + Send + 'static,
) -> Result<()> {
    let file = file.clone();
    tree.blocking(path, move || (&*file).write_all(bytes.as_ref())).await
}

pub(crate) async fn append(
    tree: &Tree,
    path: &VirtualPath,
    text: &str,
    precondition: Precondition,
) -> Result<Written> {
    let options = WriteOptions::new().append(true).precondition(precondition);
    tree.backend.write(path, text, options.context(tree.context.clone())).await
}

pub(crate) async fn download(tree: &Tree, path: &VirtualPath) -> Result<Bytes> {
    let options = DownloadOptions::new().context(tree.context.clone());
    Ok(tree.backend.download_one(path, options).await?.bytes)
}

/// Gives what follows `known` bytes if the file still begins with `head`, and else all of it.
/// It also gives where that starts.
pub(crate) async fn read_on(
    tree: &Tree,
    path: &VirtualPath,
    head: Bytes,
    known: u64,
) -> Result<(u64, Bytes)> {
    let Some((mut file, _)) = tree.open(path, Opening::default().read(true)).await? else {
        let bytes = download(tree, path).await?;
        let goes_on = bytes.starts_with(&head) && bytes.len() as u64 >= known;
        return Ok(if goes_on { (known, bytes.slice(known as usize..)) } else { (0, bytes) });
    };
    let read = move || {
        let mut found = vec![0; head.len()];
        let goes_on = file.read_exact(&mut found).is_ok() && found == head;
        let start = file.seek(SeekFrom::Start(if goes_on { known } else { 0 }))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok((start, bytes.into()))
    };
    tree.blocking(path, read).await
}
