use std::sync::Arc;

use agentfs_core::{
    Bytes, Capabilities, Capability, Download, Entry, Error, ErrorKind, Precondition, Result,
    Skipped, Version, VirtualPath, async_trait,
};
use agentfs_kit::{Features, Get, Page, Probe, Put, Scan, Storage, Swept, Transfer, micros};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::far::{Far, garbled};

/// A transport may pass a script as one argument, and Linux allows one 128 KiB.
const ARGUMENT_BYTES: usize = 64 << 10;
const INLINE_PUT_BYTES: usize = 32 << 10;
const INLINE_GET_BYTES: u64 = 256 << 10;
const ANSWER_BYTES: u64 = 4 << 20;
/// Each file costs a few processes, and a request must fit in its timeout.
const FILES_PER_SCRIPT: usize = 32;
/// A listing of up to this many files stops early on the far side.
const FIRST_FILES: usize = 16;

macro_rules! script {
    ($file:literal) => {
        concat!(include_str!("sh/prelude.sh"), include_str!($file))
    };
}

#[derive(Debug)]
pub(super) struct FarStorage(pub(super) Arc<Far>);

/// It starts with `.`, so it is never taken for an option.
fn relative(path: &VirtualPath) -> String {
    format!(".{}", path.as_str().trim_end_matches('/'))
}

fn expected(precondition: &Precondition) -> String {
    match precondition {
        Precondition::Any => "*".to_owned(),
        Precondition::Absent => "-".to_owned(),
        Precondition::Matches(version) if !version.as_str().contains('\0') => format!("={version}"),
        _ => "never".to_owned(),
    }
}

/// The error that a script names in one word.
fn refusal(word: &str, path: &VirtualPath, precondition: &Precondition) -> Error {
    match word {
        "precondition" => precondition.failure(path),
        "directory" => Error::is_a_directory(path),
        "parent" => Error::parent_is_a_file(path),
        "denied" => Error::permission_denied(path),
        "full" => {
            Error::new(ErrorKind::NoSpace, "could not be written whole: the disk may be full")
        }
        "link" => Error::new(
            ErrorKind::Unsupported,
            "is a link, or lies beyond one, and links are not followed here",
        ),
        _ => garbled(),
    }
    .at(path)
}

/// Reads a line in the form of `ENTRY` in the prelude. The error is why it cannot be shown.
///
/// With `everything`, a link or the like is given as a file.
fn parse_entry(line: &[u8], dir: &VirtualPath, everything: bool) -> Result<Entry, Skipped> {
    let parse = || {
        let fields: Vec<_> = std::str::from_utf8(line).ok()?.splitn(5, '|').collect();
        let [mode, size, time, version, path] = fields[..] else { return None };
        let path = VirtualPath::parse_exact(path.strip_prefix('.')?).ok()?;
        let modified = micros::to_time(time.parse::<i64>().ok()?.saturating_mul(1_000_000));
        Some(match u32::from_str_radix(mode, 16).ok()? >> 12 {
            0x4 => Ok(Entry::dir(path)),
            kind if kind == 0x8 || everything => {
                Ok(Entry::file(path, size.parse().ok()?, Version::new(version)).modified(modified))
            }
            _ => Err(Skipped::new(path, "is a link, a pipe or a device")),
        })
    };
    match line {
        b"unreadable" => Err(Skipped::new(dir.clone(), "holds something that could not be read")),
        _ => parse().unwrap_or_else(|| Err(Skipped::unnameable(dir))),
    }
}

/// Whether `now` is the same file as `before`, and longer. A version starts with the inode.
fn has_only_grown(before: &Entry, now: &Entry) -> bool {
    let inode = |file: &Entry| Some(file.version.as_ref()?.as_str().split(' ').next()?.to_owned());
    inode(before) == inode(now) && now.size > before.size
}

fn changing() -> Error {
    Error::new(ErrorKind::Unavailable, "changed while it was being read. Try again")
}

/// Escapes whatever is special to `find -name`, or to `grep` with a basic expression.
fn escaped(text: &str, special: &[char]) -> String {
    text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])).collect()
}

impl FarStorage {
    async fn run(&self, script: &str, arguments: &[impl AsRef<str> + Sync]) -> Result<Vec<u8>> {
        self.0
            .run(script, &arguments.iter().map(AsRef::as_ref).collect::<Vec<_>>(), self.0.timeout)
            .await
    }

    async fn word(&self, script: &str, arguments: &[String]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(script, arguments).await?).trim().to_owned())
    }

    async fn page(&self, scan: &Scan, mode: &str, text: &str) -> Result<Page> {
        let names = format!(
            "*{}*",
            escaped(scan.containing.as_deref().unwrap_or_default(), &['*', '?', '[', '\\'])
        );
        let answer =
            self.run(script!("sh/list.sh"), &[&relative(&scan.dir), mode, &names, text]).await?;
        let mut page = Page::default();
        for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            if let Some(beneath) = line.strip_prefix(b">.") {
                let path = std::str::from_utf8(beneath)
                    .ok()
                    .and_then(|it| VirtualPath::parse_exact(it).ok());
                page.beneath.extend(path);
                continue;
            }
            match parse_entry(line, &scan.dir, scan.everything) {
                Ok(entry) => page.entries.push(entry),
                Err(skipped) => page.skipped.push(skipped),
            }
        }
        Ok(page)
    }

    /// Answers for the first few of `gets`.
    async fn get_some(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let inline = gets.iter().map(|get| get.max_bytes).fold(INLINE_GET_BYTES, u64::min);
        let mut arguments = vec![inline.to_string(), ANSWER_BYTES.to_string()];
        arguments.extend(gets.iter().map(|get| relative(&get.path)));
        let answer = self.run(script!("sh/get.sh"), &arguments).await?;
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
                _ => STANDARD
                    .decode(content)
                    .map(|bytes| Some(Download::new(entry, bytes.into())))
                    .map_err(|_| garbled()),
            });
        }
        if files.is_empty() { Err(garbled()) } else { Ok(files) }
    }

    async fn download(&self, entry: Entry) -> Result<Option<Download>> {
        let path = format!("{}{}", self.0.root.trim_end_matches('/'), entry.path);
        let Some(bytes) = self.0.transport.download(&path).await? else { return Ok(None) };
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

    /// The five arguments of `put.sh` for one file.
    async fn stage(&self, put: &Put) -> Result<[String; 5]> {
        let (mut inline, mut staged) = (String::new(), String::new());
        if put.bytes.len() <= INLINE_PUT_BYTES {
            inline = STANDARD.encode(&put.bytes);
        } else {
            staged = self.0.staging_path();
            self.0.transport.upload(&staged, put.bytes.clone()).await?;
        }
        Ok([
            relative(&put.path),
            expected(&put.precondition),
            put.bytes.len().to_string(),
            inline,
            staged,
        ])
    }

    async fn put_some(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let mut arguments = Vec::new();
        for put in puts {
            arguments.extend(self.stage(put).await?);
        }
        let answer = self.word(script!("sh/put.sh"), &arguments).await?;
        let mut lines = answer.lines();
        let outcome = |put: &Put| {
            let line = lines.next().unwrap_or_default();
            line.strip_prefix('=')
                .map(Version::new)
                .ok_or_else(|| refusal(line, &put.path, &put.precondition))
        };
        Ok(puts.iter().map(outcome).collect())
    }
}

#[async_trait]
impl Storage for FarStorage {
    fn features(&self) -> Features {
        let capabilities = Capabilities::standard()
            .with(Capability::AtomicTree)
            .with(Capability::EmptyDirectories);
        Features::new()
            .capabilities(capabilities)
            .batch_files(FILES_PER_SCRIPT)
            .batch_deletes(ARGUMENT_BYTES / VirtualPath::MAX_BYTES)
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        self.get_some(std::slice::from_ref(get)).await?.pop().ok_or_else(garbled)?
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let mut files = Vec::with_capacity(gets.len());
        while files.len() < gets.len() {
            files.extend(self.get_some(&gets[files.len()..]).await?);
        }
        Ok(files)
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.put_some(std::slice::from_ref(put)).await?.pop().ok_or_else(garbled)?
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let mut answers = Vec::with_capacity(puts.len());
        while let Some(rest @ [_, ..]) = puts.get(answers.len()..) {
            let mut bytes = 0;
            let fits = |put: &&Put| {
                bytes += put.bytes.len().min(INLINE_PUT_BYTES) * 4 / 3
                    + 4 * put.path.as_str().len()
                    + 200;
                bytes <= ARGUMENT_BYTES
            };
            let batch = &rest[..rest.iter().take_while(fits).count().max(1)];
            // A failure is not for the whole call, since the batches before it have been stored.
            let stored = self.put_some(batch).await;
            answers.extend(stored.unwrap_or_else(|error| vec![Err(error); batch.len()]));
        }
        Ok(answers)
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        match &self.word(script!("sh/delete.sh"), &[relative(path), expected(precondition)]).await?
            [..]
        {
            "deleted" => Ok(true),
            // With nothing printed, its directory has gone.
            "missing" | "" => Ok(false),
            word => Err(refusal(word, path, precondition)),
        }
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let answer = self.word(script!("sh/delete_tree.sh"), &[relative(dir)]).await?;
        answer
            .parse()
            .map(|files| Swept::new(files, true))
            .map_err(|_| refusal(&answer, dir, &Precondition::Any))
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let Some(first) = entries.first() else { return Ok(0) };
        let paths: Vec<_> = entries.iter().map(|entry| format!(".{entry}")).collect();
        let answer = self.word(script!("sh/delete_many.sh"), &paths).await?;
        answer.parse().map_err(|_| refusal(&answer, &first.path, &Precondition::Any))
    }

    async fn transfer(&self, transfer: &Transfer) -> Result<Option<u64>> {
        if !transfer.is_whole {
            return Ok(None);
        }
        let destination = &transfer.destination;
        let arguments = [
            relative(&transfer.source.path),
            relative(destination),
            if transfer.is_move { "move" } else { "copy" }.to_owned(),
            if transfer.overwrite { "overwrite" } else { "" }.to_owned(),
        ];
        match &self.word(script!("sh/transfer.sh"), &arguments).await?[..] {
            "done" => Ok(Some(transfer.files.len() as u64)),
            // Going file by file finds out which one cannot be copied, and why.
            "merge" | "uncopied" => Ok(None),
            word @ ("missing" | "exists") => Err(transfer.obstacle(word, "")),
            word => Err(refusal(word, destination, &Precondition::Any)),
        }
    }

    async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        let script =
            concat!(include_str!("sh/prelude.sh"), r#"[ -d "$1" ] && ! has_link "$1" && echo yes"#);
        Ok(self.word(script, &[relative(path)]).await? == "yes")
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        if scan.everything {
            return self.page(scan, "everything", "").await;
        }
        if scan.limit > FIRST_FILES || scan.after.is_some() {
            return self.page(scan, "files", "").await;
        }
        // There are no page tokens, so the way on from a short first page is to list everything.
        let mut page = self.page(scan, "first", &scan.limit.to_string()).await?;
        let is_full = page.entries.len() + page.skipped.len() >= scan.limit;
        page.next = is_full.then(|| "everything".to_owned());
        Ok(page)
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        self.page(scan, if scan.wants_beneath { "occupied" } else { "children" }, "").await
    }

    /// Only ASCII has the same bytes in every encoding. A pattern with none is still sure to need a
    /// byte that is not ASCII, and the script looks for that.
    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        let pieces = probe
            .texts()
            .iter()
            .flat_map(|text| text.split(|c: char| !c.is_ascii() || c.is_control()));
        match pieces.max_by_key(|piece| piece.len()) {
            Some("")
                if probe.texts().iter().all(|text| {
                    text.chars().all(|c| c.is_ascii() || "\u{212a}\u{17f}".contains(c))
                }) =>
            {
                self.list(scan).await
            }
            Some(piece) => {
                self.page(
                    scan,
                    "search",
                    &escaped(&piece[..piece.len().min(256)], &['.', '*', '[', '^', '$', '\\']),
                )
                .await
            }
            None => self.list(scan).await,
        }
    }
}
