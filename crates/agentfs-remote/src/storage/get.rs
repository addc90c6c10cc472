//! Fetching files.

use agentfs_core::{Bytes, Download, Entry, Error, ErrorKind, Precondition, Result};
use agentfs_kit::{Get, Storage};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    RemoteStorage, script,
    words::{changing, has_only_grown, has_stand_ins, parse_entry, refusal, relative},
};
use crate::runner::garbled;

/// About as much as one answer holds. A larger file is downloaded by itself.
const ANSWER_BYTES: u64 = 4 << 20;

impl RemoteStorage {
    pub(super) async fn get_one(&self, get: &Get) -> Result<Option<Download>> {
        if let Some(file) = get.listed.as_ref().and_then(|listed| self.recent.file(listed)) {
            return Ok(Some(file));
        }
        let file = self.get_some(std::slice::from_ref(get)).await?.pop().ok_or_else(garbled)??;
        if let Some(Download { entry: Entry { path, version: Some(version), .. }, bytes, .. }) =
            &file
        {
            self.recent.keep(path, version, bytes);
        }
        Ok(file)
    }

    /// Answers for the first few of `gets`.
    pub(super) async fn get_some(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let inline = gets.iter().map(|get| get.max_bytes).fold(ANSWER_BYTES, u64::min);
        let mut arguments = vec![inline.to_string(), ANSWER_BYTES.to_string()];
        arguments.extend(gets.iter().map(|get| relative(&get.path)));
        let answer = self.runner.request(script!("sh/get.sh"), &arguments).await?;
        if let Some(joined) = answer.strip_prefix(b"joined\n") {
            return split_joined(joined, gets);
        }
        let mut lines = answer.split(|byte| *byte == b'\n');

        let mut files = Vec::new();
        for get in gets {
            let Some(line) = lines.next().filter(|line| !line.is_empty()) else { break };
            let refused = |word: &[u8]| {
                Err(refusal(&String::from_utf8_lossy(word), &get.path, &Precondition::Any))
            };
            let Ok(entry) = parse_entry(line, &get.path, false) else {
                files.push(if line == b"missing" { Ok(None) } else { refused(line) });
                continue;
            };
            let content =
                lines.by_ref().take_while(|line| *line != b".").collect::<Vec<_>>().concat();
            files.push(match &content[..] {
                b"large" if entry.size > get.max_bytes => {
                    Ok(Some(Download::new(entry, Bytes::new())))
                }
                b"large" => self.download(entry).await,
                b"denied" => refused(&content),
                b"changing" => Err(changing()),
                _ => self.decode(entry, &content).map(Some),
            });
        }
        if files.is_empty() { Err(garbled()) } else { Ok(files) }
    }

    fn real_path(&self, entry: &Entry) -> String {
        format!("{}{}", self.runner.root.trim_end_matches('/'), entry.path)
    }

    /// A shell cannot tell that the start of a pipeline has failed, so a read that was cut short shows
    /// only by its length.
    fn decode(&self, entry: Entry, content: &[u8]) -> Result<Download> {
        let bytes = STANDARD.decode(content).map_err(|_| garbled())?;
        // The kernel's own files claim sizes that they do not have.
        let has_true_size = entry.size > 0 && !self.real_path(&entry).starts_with("/sys/");
        if has_true_size && bytes.len() as u64 != entry.size {
            return Err(Error::new(ErrorKind::Unavailable, "could not be read whole. Try again"));
        }
        Ok(Download::new(entry, bytes.into()))
    }

    /// A transport takes a path as text, so a file that has no such path goes by way of a copy.
    async fn fetch(&self, entry: &Entry) -> Result<Option<Bytes>> {
        let runner = &self.runner;
        if !has_stand_ins(entry.path.as_str()) {
            return runner.transport.download(&self.real_path(entry)).await;
        }
        let copy = runner.staging_path();
        runner.request(r#"umask 77; cat "$1" >"$2""#, &[&relative(&entry.path), &copy]).await?;
        let bytes = runner.transport.download(&copy).await;
        runner.request(r#"rm -f "$1""#, &[copy]).await.and(bytes)
    }

    async fn download(&self, entry: Entry) -> Result<Option<Download>> {
        let Some(bytes) = self.fetch(&entry).await? else { return Ok(None) };
        // A log that is being written is read as it was when it was looked at.
        let now = self.head(&entry.path).await?;
        let is_whole = now.is_some_and(|now| now == entry || has_only_grown(&entry, &now));
        match usize::try_from(entry.size) {
            Ok(size) if is_whole && size <= bytes.len() => {
                Ok(Some(Download::new(entry, bytes.slice(..size))))
            }
            _ => Err(changing()),
        }
    }
}

/// Reads the `joined` answer of `get.sh`: the entries of all the files, and then all their content
/// as one run of base64.
fn split_joined(joined: &[u8], gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
    let mut lines = joined.split(|byte| *byte == b'\n');
    let entries =
        gets.iter().zip(&mut lines).map(|(get, line)| parse_entry(line, &get.path, false));
    let entries = entries.collect::<Result<Vec<_>, _>>().map_err(|_| garbled())?;
    let content = STANDARD.decode(lines.collect::<Vec<_>>().concat()).map_err(|_| garbled())?;
    if entries.len() != gets.len()
        || entries.iter().map(|it| u128::from(it.size)).sum::<u128>() != content.len() as u128
    {
        return Ok(vec![Err(changing()); gets.len()]);
    }
    let mut content = Bytes::from(content);
    let mut files = Vec::with_capacity(entries.len());
    for entry in entries {
        let bytes = content.split_to(entry.size as usize);
        files.push(Ok(Some(Download::new(entry, bytes))));
    }
    Ok(files)
}
