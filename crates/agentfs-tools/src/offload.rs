//! A text too large for the context goes to a file (rules O1 to O3). In its place the model gets a
//! notice, with the file's path and the first and last lines.

use std::sync::Arc;

use agentfs_core::{
    BackendExt, Bytes, CallContext, ErrorKind, Mount, Precondition, Result, Upload, UploadOptions,
    VirtualPath,
};
use agentfs_kit::{CallContextExt, unblock};

use crate::{
    Block, Reply, Tools,
    budget::{counted, head},
    tool_name::Tool,
};

const PREVIEW_LINES: usize = 5;
const PREVIEW_LINE_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 80;
/// Counting fewer bytes than this is quicker than a trip to another thread.
const INLINE_BYTES: usize = 256 << 10;

/// One of the directories that offloaded content is saved in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Area {
    Results,
    Messages,
    Blobs,
}

/// What the model is shown of a text: all of it, or else a notice.
pub(crate) struct Shown {
    pub(crate) text: String,
    /// The file that holds the whole text, if it was too large and could be saved.
    pub(crate) saved_as: Option<VirtualPath>,
}

impl Tools {
    /// Saves the text of a result that is over the threshold, and replaces it with a notice that
    /// gives the file's path and a preview. Other blocks stay.
    ///
    /// Pass the result of every tool through it. Those of the file tools are left as they are.
    pub async fn offload_result(&self, tool_name: &str, call_id: &str, mut reply: Reply) -> Reply {
        // A harness may have a `memory` or a `copy` of its own.
        let is_ours = Tool::named(tool_name)
            .is_some_and(|tool| tool != Tool::Execute && (tool.is_standard() || self.offers(tool)));
        if is_ours {
            return reply;
        }
        let first = reply.content.iter().position(|block| matches!(block, Block::Text(_)));
        let Some(first) = first else { return reply };
        let texts = reply.content.iter().filter_map(|block| match block {
            Block::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let text = texts.collect::<Vec<_>>().join("\n");
        let (text, fits) = self.measure(text, self.options.result_tokens).await;
        if fits {
            return reply;
        }
        let notice =
            self.with_call_id(call_id).save_with_notice(Area::Results, call_id, text).await;
        reply.content.retain(|block| !matches!(block, Block::Text(_)));
        reply.content.insert(first, Block::Text(notice.text));
        reply.saved_as = notice.saved_as;
        reply
    }

    /// Gives back a user's message. One that is over the threshold is saved, and what comes back is
    /// a notice that gives the file's path and a preview. [`Reply::saved_as`] has that path too.
    pub async fn offload_message(&self, message_id: &str, text: impl Into<String>) -> Reply {
        let tokens = self.options.message_tokens;
        let shown = self.offload(Area::Messages, message_id, text.into(), tokens).await;
        Reply { saved_as: shown.saved_as, ..Reply::text(shown.text) }
    }

    pub(crate) async fn offload(&self, area: Area, id: &str, text: String, tokens: usize) -> Shown {
        let (text, fits) = self.measure(text, tokens).await;
        if fits {
            return Shown { text, saved_as: None };
        }
        self.save_with_notice(area, id, text).await
    }

    /// Says whether the text has at most `tokens`. It takes the text and gives it back, since a
    /// large one is counted on another thread.
    async fn measure(&self, text: String, tokens: usize) -> (String, bool) {
        let text = Arc::new(text);
        let count = self.options.count_tokens.clone();
        let counted = if text.len() <= INLINE_BYTES {
            Ok(count(&text))
        } else {
            let text = text.clone();
            unblock(move || Ok(count(&text))).await
        };
        let fits = counted.is_ok_and(|counted| counted <= tokens);
        (Arc::unwrap_or_clone(text), fits)
    }

    /// If the text cannot be saved, the notice says why, and still has the preview.
    async fn save_with_notice(&self, area: Area, id: &str, text: String) -> Shown {
        let what =
            if area == Area::Messages { "Message too large" } else { "Tool result too large" };
        let saved = match unblock(move || Ok((Summary::of(&text), readable(text)))).await {
            Ok((summary, bytes)) => (self.save(area, id, bytes).await, summary),
            Err(error) => (Err(error), Summary::default()),
        };
        let (path, Summary { size, preview }) = saved;
        match path {
            Ok(path) => {
                let how = self.how_to_read(&path);
                let text = format!("{what} ({size}), so it was saved as {path}\n{how}\n{preview}");
                Shown { text, saved_as: Some(path) }
            }
            Err(error) => {
                agentfs_kit::log_failure(&error);
                let why = head(error.message(), 200);
                let text = format!(
                    "{what} ({size}), and it could not be saved: {why}. Only this much is left:\n{preview}"
                );
                Shown { text, saved_as: None }
            }
        }
    }

    /// The ways to get at a saved file, with the tools that are offered.
    fn how_to_read(&self, path: &VirtualPath) -> String {
        let mut how = String::new();
        if self.offers(Tool::ReadFile) {
            how += " Read it in parts with read_file (offset, limit, char_offset).";
        }
        if self.offers(Tool::Grep) {
            how += " Search it with grep.";
        }
        if self.offers(Tool::Execute)
            && let Some(seen_at) = self.path_for_commands(path)
            && path.as_str() != seen_at
        {
            how += &format!(" Commands find it at {seen_at}");
        }
        how.trim_start().to_owned()
    }

    /// Never overwrites: an id that is taken gets a random suffix.
    async fn save(&self, area: Area, id: &str, bytes: Bytes) -> Result<VirtualPath> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let stem: String =
            id.chars().take(MAX_NAME_BYTES).map(|c| if is_plain(c) { c } else { '_' }).collect();
        let suffixed = || format!("{stem}-{:012x}", fastrand::u64(..1 << 48));
        self.keep_out_of_git(area).await;
        let store = async |name: String| {
            let path = self.dir(area)?.join(&name)?;
            let upload =
                Upload::new(path.clone(), bytes.clone()).precondition(Precondition::Absent);
            self.backend
                .upload_one(upload, UploadOptions::new().context(self.exempt_context(area)?))
                .await?;
            Ok::<_, agentfs_core::Error>(path)
        };
        let name = if stem == id && !id.is_empty() { stem.clone() } else { suffixed() };
        match store(name).await {
            Err(e) if matches!(e.kind(), ErrorKind::AlreadyExists | ErrorKind::IsADirectory) => {
                store(suffixed()).await
            }
            saved => saved,
        }
    }

    /// Gives the directory a `.gitignore` if it is on a disk, where it may be inside a project.
    pub(crate) async fn keep_out_of_git(&self, area: Area) {
        let (Ok(dir), Ok(context)) = (self.dir(area), self.exempt_context(area)) else { return };
        let capabilities = self.backend.capabilities();
        let is_on_disk = |it: &Mount| it.host_dir.is_some() && !it.is_scratch;
        if let Ok(path) = dir.join(".gitignore")
            && capabilities.mount_of(&dir).is_some_and(is_on_disk)
        {
            let rules = Upload::new(path, "*\n").precondition(Precondition::Absent);
            // It is there already, or else saving will fail too, and say why.
            let _ = self.backend.upload_one(rules, UploadOptions::new().context(context)).await;
        }
    }

    pub(crate) fn dir(&self, area: Area) -> Result<VirtualPath> {
        self.options.offload_root.join(match area {
            Area::Results => "large_tool_results",
            Area::Messages => "conversation_history",
            Area::Blobs => "blobs",
        })
    }

    /// The context of a call to which permission rules do not apply inside `area`.
    pub(crate) fn exempt_context(&self, area: Area) -> Result<CallContext> {
        Ok(self.context().exempt(self.dir(area)?))
    }

    /// Whether `path` is among what was offloaded, which git is told to ignore.
    pub(crate) fn is_offloaded(&self, path: &VirtualPath) -> bool {
        self.reading(path).exempt_dir().is_some()
    }

    /// The context of a call that reads `path`. What was offloaded can always be read back.
    pub(crate) fn reading(&self, path: &VirtualPath) -> CallContext {
        let mut dirs =
            [Area::Results, Area::Messages].into_iter().filter_map(|area| self.dir(area).ok());
        self.context().exempt(dirs.find(|dir| path.starts_with(dir)))
    }
}

/// The bytes to store, such that they read back as text: a NUL becomes `␀`, and a BOM goes before
/// a start that would be taken for a PDF or hidden as a BOM.
fn readable(mut text: String) -> Bytes {
    if text.contains('\0') {
        text = text.replace('\0', "\u{2400}");
    }
    if text.starts_with("%PDF-") || text.starts_with('\u{feff}') {
        text.insert(0, '\u{feff}');
    }
    text.into()
}

#[derive(Default)]
struct Summary {
    size: String,
    preview: String,
}

impl Summary {
    fn of(text: &str) -> Self {
        // Rule T3, so that the numbers are those that `read_file` shows.
        let lines = text.split_terminator(if text.contains('\n') { '\n' } else { '\r' });
        let total = lines.clone().count();
        let tail_count = total.saturating_sub(PREVIEW_LINES).min(PREVIEW_LINES);
        let mut tail: Vec<_> =
            lines.clone().rev().zip((1..=total).rev()).take(tail_count).map(preview).collect();
        if total > 2 * PREVIEW_LINES {
            tail.push("…".to_owned());
        }
        let shown = lines.zip(1..).take(PREVIEW_LINES).map(preview).chain(tail.into_iter().rev());
        Self {
            size: format!("{}, {} characters", counted(total as u64, "line"), text.chars().count()),
            preview: shown.collect::<Vec<_>>().join("\n"),
        }
    }
}

/// A line with its number. A long one keeps both its ends.
fn preview((line, number): (&str, usize)) -> String {
    let line = line.trim_end_matches('\r');
    let shown = if line.len() <= PREVIEW_LINE_BYTES {
        line.to_owned()
    } else {
        let half = PREVIEW_LINE_BYTES / 2;
        format!(
            "{}…{}",
            &line[..line.floor_char_boundary(half)],
            &line[line.ceil_char_boundary(line.len() - half)..]
        )
    };
    format!("{number}  {}", shown.replace('\0', "\u{2400}"))
}
