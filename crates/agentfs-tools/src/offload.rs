//! A text too large for the context goes to a file, and the model gets a ticket (rules O1 to O3).

use std::sync::Arc;

use agentfs_core::{
    BackendExt, Bytes, CallContext, ErrorKind, Mount, Precondition, Result, Upload, UploadOptions,
    VirtualPath,
};
use agentfs_kit::unblock;

use crate::{
    Block, Reply, Tools,
    budget::{counted, head},
    tool::Tool,
};

const PREVIEW_LINES: usize = 5;
const PREVIEW_LINE_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 80;
/// Counting fewer bytes than this is quicker than a trip to another thread.
const INLINE_BYTES: usize = 256 << 10;

/// A directory that the harness keeps for itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Area {
    Results,
    Messages,
    Blobs,
}

impl Tools {
    /// Replaces the text of a result that is over the threshold with a ticket. Other blocks stay.
    ///
    /// Pass the result of every tool through it. Those of the file tools are left as they are.
    pub async fn offload_result(&self, tool_name: &str, call_id: &str, mut reply: Reply) -> Reply {
        let first = reply.content.iter().position(|block| matches!(block, Block::Text(_)));
        // A harness may have a `memory` or a `copy` of its own.
        let is_ours = Tool::named(tool_name)
            .is_some_and(|tool| tool != Tool::Execute && (tool.is_standard() || self.offers(tool)));
        let Some(first) = first.filter(|_| !is_ours) else { return reply };
        let texts = reply.content.iter().filter_map(|block| match block {
            Block::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let text = texts.collect::<Vec<_>>().join("\n");
        let Err(text) = self.within(text, self.options.result_tokens).await else { return reply };
        let ticket = self.with_call_id(call_id).ticket(Area::Results, call_id, text).await;
        reply.content.retain(|block| !matches!(block, Block::Text(_)));
        reply.content.insert(first, Block::Text(ticket));
        reply
    }

    /// Gives back a user's message, or its ticket if it is over the threshold.
    pub async fn offload_message(&self, message_id: &str, text: impl Into<String>) -> String {
        self.offload(Area::Messages, message_id, text.into(), self.options.message_tokens).await
    }

    pub(crate) async fn offload(
        &self,
        area: Area,
        id: &str,
        text: String,
        tokens: usize,
    ) -> String {
        match self.within(text, tokens).await {
            Ok(text) => text,
            Err(text) => self.ticket(area, id, text).await,
        }
    }

    /// Gives the text back, as an error if it has more than `tokens`.
    async fn within(&self, text: String, tokens: usize) -> Result<String, String> {
        let (text, count) = (Arc::new(text), self.options.count_tokens.clone());
        let counted = if text.len() <= INLINE_BYTES {
            Ok(count(&text))
        } else {
            let text = text.clone();
            unblock(move || Ok(count(&text))).await
        };
        let text = Arc::unwrap_or_clone(text);
        if counted.is_ok_and(|counted| counted <= tokens) { Ok(text) } else { Err(text) }
    }

    async fn ticket(&self, area: Area, id: &str, text: String) -> String {
        let what =
            if area == Area::Messages { "Message too large" } else { "Tool result too large" };
        let saved = match unblock(move || Ok((Summary::of(&text), readable(text)))).await {
            Ok((summary, bytes)) => (self.save(area, id, bytes).await, summary),
            Err(error) => (Err(error), Summary::default()),
        };
        let (path, Summary { size, preview }) = saved;
        match path {
            Ok(path) => {
                let read = self
                    .offers(Tool::ReadFile)
                    .then_some(" Read it in parts with read_file (offset, limit, char_offset).");
                let search = self.offers(Tool::Grep).then_some(" Search it with grep.");
                let mut how = read.unwrap_or_default().to_owned() + search.unwrap_or_default();
                let seen_at = self.path_for_commands(&path).filter(|_| self.offers(Tool::Execute));
                if let Some(seen_at) = seen_at.filter(|it| path != it.as_str()) {
                    how += &format!(" Commands find it at {seen_at}");
                }
                format!(
                    "{what} ({size}), so it was saved as {path}\n{}\n{preview}",
                    how.trim_start()
                )
            }
            Err(error) => {
                agentfs_kit::log_failure(&error);
                let why = head(error.message(), 200);
                format!(
                    "{what} ({size}), and it could not be saved: {why}. Only this much is left:\n{preview}"
                )
            }
        }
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
            self.backend.upload_one(upload, UploadOptions::new().context(self.own(area)?)).await?;
            Ok::<_, agentfs_core::Error>(path)
        };
        match store(if stem == id && !id.is_empty() { stem.clone() } else { suffixed() }).await {
            Err(e) if matches!(e.kind(), ErrorKind::AlreadyExists | ErrorKind::IsADirectory) => {
                store(suffixed()).await
            }
            saved => saved,
        }
    }

    /// On a disk, the directory may be inside a project.
    pub(crate) async fn keep_out_of_git(&self, area: Area) {
        let (Ok(dir), Ok(context)) = (self.dir(area), self.own(area)) else { return };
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
    pub(crate) fn own(&self, area: Area) -> Result<CallContext> {
        Ok(self.context().exempt(self.dir(area)?))
    }

    /// Whether `path` is among what was offloaded, which git is told to ignore.
    pub(crate) fn is_offloaded(&self, path: &VirtualPath) -> bool {
        self.reading(path).exempt.is_some()
    }

    /// The context of a call that reads `path`. What was offloaded can always be read back.
    pub(crate) fn reading(&self, path: &VirtualPath) -> CallContext {
        let mut dirs =
            [Area::Results, Area::Messages].into_iter().filter_map(|area| self.dir(area).ok());
        let mut context = self.context();
        context.exempt = dirs.find(|dir| path.starts_with(dir));
        context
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
        tail.extend((total > 2 * PREVIEW_LINES).then(|| "…".to_owned()));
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
