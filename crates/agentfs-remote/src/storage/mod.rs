//! The remote machine's files as a [`Storage`]. Each request is one of the scripts in `sh`.

mod get;
mod put;
mod recent;
pub(crate) mod words;

use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Capabilities, Download, Entry, Precondition, Result, Version, VirtualPath, async_trait,
};
use agentfs_kit::{Features, Get, Page, Probe, Put, Scan, Storage, Swept, Transfer};

use crate::runner::{ScriptRunner, garbled};
use recent::Recent;
use words::{escaped, expected, has_stand_ins, literal_pattern, parse_page, refusal, relative};

/// A transport may pass a script as one argument, and Linux allows one 128 KiB.
pub(crate) const ARGUMENT_BYTES: usize = 64 << 10;
/// Each file may cost a few processes, and a request must fit in its timeout.
const FILES_PER_SCRIPT: usize = 64;
/// A listing of up to this many files stops early on the remote machine.
const FIRST_FILES: usize = 16;

macro_rules! script {
    ($($file:literal),*) => {
        concat!(include_str!("sh/prelude.sh"), $(include_str!($file)),*)
    };
}
use script;

/// What one search passes over.
pub(crate) trait Sieve: Debug + Send + Sync {
    /// The directories that the remote machine need not enter, for `walk` in `prelude.sh`.
    fn pruned(&self) -> &str;

    /// Takes what is passed over out of a listing.
    fn sift(&self, page: &mut Page);
}

#[derive(Debug, Clone)]
pub(crate) struct RemoteStorage {
    pub(crate) runner: Arc<ScriptRunner>,
    features: Features,
    recent: Arc<Recent>,
    ignored: Option<Arc<dyn Sieve>>,
}

impl RemoteStorage {
    pub(crate) fn new(runner: Arc<ScriptRunner>, capabilities: Capabilities) -> Self {
        let features = Features::new()
            .capabilities(capabilities)
            .batch_files(FILES_PER_SCRIPT)
            .batch_deletes(ARGUMENT_BYTES / VirtualPath::MAX_BYTES);
        Self { runner, features, recent: Arc::default(), ignored: None }
    }

    /// The same files, as one search sees them.
    pub(crate) fn without(&self, ignored: impl Sieve + 'static) -> Self {
        Self { ignored: Some(Arc::new(ignored)), ..self.clone() }
    }

    /// Runs a script, and gives what it printed as trimmed text.
    async fn request_text(&self, script: &str, arguments: &[String]) -> Result<String> {
        let printed = self.runner.request(script, arguments).await?;
        Ok(String::from_utf8_lossy(&printed).trim().to_owned())
    }

    /// Runs `list.sh`, whose first lines explain each `mode` and what `text` is to it.
    async fn page(&self, scan: &Scan, mode: &str, text: &str) -> Result<Page> {
        let containing = scan.containing.as_deref().filter(|text| !has_stand_ins(text));
        let names = format!("*{}*", literal_pattern(containing.unwrap_or_default()));
        let pruned = self.ignored.as_ref().map_or("", |ignored| ignored.pruned());
        let arguments = [&relative(&scan.dir), mode, &names, text, pruned];
        let answer = self.runner.request(script!("sh/list.sh"), &arguments).await?;
        let dir = scan.dir.clone();
        let everything = scan.everything;
        let ignored = self.ignored.clone();
        agentfs_kit::unblock(move || {
            let mut page = parse_page(&answer, &dir, everything);
            if let Some(ignored) = ignored {
                ignored.sift(&mut page);
            }
            Ok(page)
        })
        .await
    }

    /// The files that decide what git ignores in `dir`, and the directories near its top.
    pub(crate) async fn survey(&self, dir: &VirtualPath, pruned: String) -> Result<Page> {
        let answer = self.runner.request(script!("sh/survey.sh"), &[relative(dir), pruned]).await?;
        Ok(parse_page(&answer, dir, false))
    }
}

#[async_trait]
impl Storage for RemoteStorage {
    fn features(&self) -> Features {
        self.features.clone()
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        self.get_one(get).await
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
        Ok(self.put_all(puts).await)
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let arguments = [relative(path), expected(precondition)];
        let answer = self.request_text(script!("sh/lock.sh", "sh/delete.sh"), &arguments).await?;
        match answer.as_str() {
            "deleted" => Ok(true),
            // With nothing printed, its directory has gone.
            "missing" | "" => Ok(false),
            word => Err(refusal(word, path, precondition)),
        }
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let answer = self.request_text(script!("sh/delete_tree.sh"), &[relative(dir)]).await?;
        answer
            .parse()
            .map(|files| Swept::new(files, true))
            .map_err(|_| refusal(&answer, dir, &Precondition::Any))
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let Some(first) = entries.first() else { return Ok(0) };
        let paths: Vec<_> = entries.iter().map(|entry| format!(".{entry}")).collect();
        let answer = self.request_text(script!("sh/delete_many.sh"), &paths).await?;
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
        match &self.request_text(script!("sh/lock.sh", "sh/transfer.sh"), &arguments).await?[..] {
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
        Ok(self.request_text(script, &[relative(path)]).await? == "yes")
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        if scan.everything {
            return self.page(scan, "everything", "").await;
        }
        if scan.limit > FIRST_FILES || scan.after.is_some() || self.ignored.is_some() {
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
        let Some(longest) = pieces.max_by_key(|piece| piece.len()) else {
            return self.list(scan).await;
        };
        // The Kelvin sign and the long s match `k` and `s` when case is ignored.
        let may_match_ascii =
            |text: &str| text.chars().all(|c| c.is_ascii() || "\u{212a}\u{17f}".contains(c));
        if longest.is_empty() && probe.texts().iter().all(|text| may_match_ascii(text)) {
            return self.list(scan).await;
        }
        let start = &longest[..longest.len().min(256)];
        let literal = |text: &str| escaped(text, &['.', '*', '[', '^', '$', '\\']);
        // In UTF-16 with no BOM there is a NUL between any two of the characters.
        let spaced: Vec<_> = start.split_inclusive(|_| true).map(literal).collect();
        let patterns = [literal(start), spaced.join(".")].join("\n");
        self.page(scan, "search", patterns.trim_matches('\n')).await
    }
}
