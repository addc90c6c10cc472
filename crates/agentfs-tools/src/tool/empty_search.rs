//! Why a search found nothing (rule M6).
//!
//! Where it can, it tries the search that was probably meant, and names a cause only if that one
//! finds something.

use std::time::{Duration, Instant};

use agentfs_core::{
    CallContext, Content, GlobOptions, GrepMode, GrepOptions, ReadOptions, StatOptions, VirtualPath,
};

use agentfs_kit::{CallContextExt, documents::is_document};

use crate::{Tools, budget::head};

/// For all the trials together. An empty answer is often the right one, and must stay quick.
const TRIAL_TIME: Duration = Duration::from_millis(300);

pub(super) struct EmptySearch<'a> {
    tools: &'a Tools,
    root: &'a VirtualPath,
    deadline: Instant,
}

impl<'a> EmptySearch<'a> {
    pub(super) fn new(tools: &'a Tools, root: &'a VirtualPath) -> Self {
        Self { tools, root, deadline: Instant::now() + TRIAL_TIME }
    }

    pub(super) async fn of_glob(&self, glob: &str, include_ignored: bool) -> Option<String> {
        if let Some(fault) = self.fault_in(glob).await {
            return Some(fault);
        }
        if include_ignored || !self.tools.may_ignore(self.root) {
            return None;
        }
        ignored_hint(self.finds(self.root, GlobOptions::new(glob).include_ignored(true)).await)
    }

    pub(super) async fn of_grep(&self, search: &GrepOptions) -> Vec<String> {
        if self.is_binary_file().await {
            return vec![format!("{} is a binary file, and only text is searched.", self.root)];
        }
        if let Some(glob) = &search.glob {
            let files = GlobOptions::new(glob).include_ignored(search.include_ignored);
            if self.finds(self.root, files).await == Some(false) {
                let why = self.of_glob(glob, search.include_ignored).await;
                return ["No file matches the glob.".to_owned()].into_iter().chain(why).collect();
            }
        }
        let mut hints = Vec::from_iter(pattern_hint(search).map(str::to_owned));
        if !search.include_ignored && self.tools.may_ignore(self.root) {
            let mut wider = search.clone().mode(GrepMode::Files).limit(1).include_ignored(true);
            wider.deadline = Some(self.deadline);
            wider.context = self.context(self.root);
            let found = self.tools.backend.grep(self.root, wider).await.ok();
            let found = found.filter(|found| !found.files.is_empty() || !found.gaps.timed_out);
            hints.extend(ignored_hint(found.map(|found| !found.files.is_empty())));
        }
        hints
    }

    /// What is wrong with the way that a glob is written.
    async fn fault_in(&self, glob: &str) -> Option<String> {
        if glob.starts_with('!') {
            return Some("A pattern cannot be negated: name the files to find.".to_owned());
        }
        if glob.contains(',') && !glob.contains('{') {
            let parts: Vec<_> = glob.split(',').map(str::trim).collect();
            return Some(format!("Put a list in braces: {{{}}}", head(&parts.join(","), 200)));
        }
        if let Some(dir) = self.directory(glob).await {
            return Some(format!(
                "{dir} is a directory, and only files match. End the pattern in /**."
            ));
        }
        if let Some(moved) = self.start_elsewhere(glob).await {
            return Some(moved);
        }
        let literal = GlobOptions::new(glob.replace('[', "\\[").replace(']', "\\]"));
        if glob.contains('[') && self.finds(self.root, literal).await == Some(true) {
            let why = "Brackets are a character class: write \\[ and \\] for brackets in a name.";
            return Some(why.to_owned());
        }
        None
    }

    /// A directory from which the glob, or the end of it, does match.
    async fn start_elsewhere(&self, glob: &str) -> Option<String> {
        let literal = &glob[..glob.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.len())];
        let (dirs, rest) = glob.split_at(literal.rfind('/')? + 1);
        let mut trials = Vec::new();
        if let Ok(dir) = VirtualPath::parse(dirs)
            && !self.root.is_root()
            && dir.starts_with(self.root)
        {
            trials.push(("A pattern starts from path, so it must not repeat it", dir, rest));
        }
        for mount in self.tools.backend.capabilities().mounts() {
            if mount.path != *self.root && mount.path.starts_with(self.root) {
                trials.push(("A pattern with a / starts from path", mount.path.clone(), glob));
            }
        }
        if self.tools.working_dir() == Some(self.root) {
            trials.push((
                "A relative pattern starts in the working directory",
                VirtualPath::root(),
                glob,
            ));
        }
        for (why, dir, glob) in trials {
            if self.finds(&dir, GlobOptions::new(glob)).await == Some(true) {
                return Some(format!("{why}: search {dir} for {}", head(glob, 200)));
            }
        }
        None
    }

    fn context(&self, path: &VirtualPath) -> CallContext {
        self.tools.reading(path).never_ask(true)
    }

    async fn directory(&self, relative: &str) -> Option<VirtualPath> {
        let dir = self.root.join(relative.trim_matches('/')).ok()?;
        let options = StatOptions::new().context(self.context(&dir));
        self.tools.backend.stat(&dir, options).await.ok()?.is_dir.then_some(dir)
    }

    /// Whether a glob matches any file, or `None` if that could not be told in time.
    async fn finds(&self, dir: &VirtualPath, options: GlobOptions) -> Option<bool> {
        let mut options = options.limit(1).context(self.context(dir));
        options.deadline = Some(self.deadline);
        let found = self.tools.backend.glob(dir, options).await.ok()?;
        if found.files.is_empty() && found.gaps.timed_out {
            return None;
        }
        Some(!found.files.is_empty())
    }

    async fn is_binary_file(&self) -> bool {
        if self.root.is_root() {
            return false;
        }
        // A raw read tells that an image is binary without the work of scaling it down.
        let options = ReadOptions::new().limit(1).max_text_bytes(1).raw(!is_document(self.root));
        let read = self.tools.backend.read(self.root, options.context(self.context(self.root)));
        let read = tokio::time::timeout_at(self.deadline.into(), read).await;
        matches!(read, Ok(Ok(read)) if matches!(read.content, Content::Binary(_)))
    }
}

fn ignored_hint(is_there: Option<bool>) -> Option<String> {
    let what = match is_there {
        Some(false) => return None,
        Some(true) => "There is a match among the files that git ignores",
        None => "Files that git ignores may have been passed over",
    };
    Some(format!("{what}: set include_ignored to look there too."))
}

fn pattern_hint(search: &GrepOptions) -> Option<&'static str> {
    let pattern = &search.pattern;
    let looks_like_regex = pattern.contains(['|', '\\', '^', '$', '['])
        || [".*", ".+", "(?"].iter().any(|it| pattern.contains(it));
    if pattern.contains('\n') {
        Some("A pattern cannot span lines: search for one of its lines.")
    } else if !search.regex && looks_like_regex {
        Some("The pattern was taken as plain text: set regex if it is a regular expression.")
    } else {
        None
    }
}
