//! One page of a file, as a model is shown it (rules M2, M3 and M5).

use agentfs_core::{Content, ReadOptions, Result, TextWindow, VirtualPath};

use crate::{Block, Reply, Tools, media, tool_name::Tool};

/// The arguments with which the model can ask for more.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Paging {
    Offset,
    ViewRange,
}

impl Tools {
    /// Shows as many of the lines that `options` asks for as fit, or else the file as media.
    pub(crate) async fn page(
        &self,
        path: &VirtualPath,
        options: ReadOptions,
        paging: Paging,
    ) -> Result<Reply> {
        let budget = self.options.result_tokens;
        let options = options
            // Such a line would take half of the reply.
            .clip_lines_over(budget.saturating_mul(2))
            .max_binary_bytes(self.options.max_media_bytes)
            .context(self.reading(path));

        // How many bytes fit depends on the text, so guess, and read less if the guess was wrong.
        let mut max_bytes = (budget - 100).saturating_mul(4);
        loop {
            let read = self.backend.read(path, options.clone().max_text_bytes(max_bytes)).await?;
            let window = match read.content {
                Content::Text(window) => window,
                Content::Binary(mut file) => {
                    // It counts as seen even if it cannot be shown, or a stale one would stay stale.
                    self.saw(path, read.entry.version.as_ref());
                    let note = file.note.take().map(|note| Block::Text(format!("[{note}]")));
                    let options = self.options.clone();
                    let block = agentfs_kit::unblock(move || media::block(file, &options)).await;
                    let block = Block::Media(block.map_err(|error| error.at(path))?);
                    return Ok(Reply::new([block].into_iter().chain(note)));
                }
            };
            let text = self.render(&window, options.char_offset, paging);
            let tokens = (self.options.count_tokens)(&text);
            if tokens <= budget || max_bytes == 0 {
                self.saw(path, read.entry.version.as_ref());
                return Ok(Reply::text(text));
            }
            let shown = window.text.len().min(max_bytes) as f64;
            max_bytes = (shown * 0.95 * budget as f64 / tokens as f64) as usize;
        }
    }

    fn render(&self, window: &TextWindow, char_offset: u64, paging: Paging) -> String {
        let TextWindow { first_line, last_line, total_lines, next_char_offset, .. } = *window;
        if total_lines == 0 {
            return "[The file exists, and is empty.]".to_owned();
        }
        let at_least = if window.total_is_partial { "at least " } else { "" };
        let total = format!("{at_least}{total_lines}");
        let mut lines = Vec::new();
        // A document's first line is the marker of its page or sheet, so it needs no reminder.
        if first_line > 1
            && let Some(place) = &window.place
        {
            lines.push(format!("[{place}, continued.]"));
        }
        for (text, number) in window.text.split_terminator('\n').zip(first_line..) {
            lines.push(format!("{number}  {text}"));
            if window.clipped.binary_search(&number).is_ok() {
                let rest = self.inside_line(number - 1, text.chars().count() as u64, paging);
                let rest = rest.map(|at| format!(" Its rest is at {at}.")).unwrap_or_default();
                lines.push(format!("[Line {number} is clipped.{rest}]"));
            }
        }
        if char_offset > 0 {
            lines.push(format!("[Line {first_line} is shown from char_offset {char_offset}.]"));
        }
        lines.extend(how_it_is_stored(window));
        let next_lines = match paging {
            Paging::Offset => format!("offset={last_line}"),
            Paging::ViewRange => format!("view_range=[{}, -1]", last_line + 1),
        };
        if let Some(offset) = window.next_offset {
            let read_on = if next_char_offset == 0 {
                format!("[Lines {first_line}-{last_line} of {total}. Read on with {next_lines}.]")
            } else {
                let next = self.inside_line(offset, next_char_offset, paging).unwrap_or(next_lines);
                format!("[Line {last_line} of {total} is cut. Read on with {next}.]")
            };
            lines.push(read_on);
        }
        lines.join("\n")
    }

    /// The arguments that reach into a line, which only `read_file` can.
    fn inside_line(&self, offset: u64, chars: u64, paging: Paging) -> Option<String> {
        let arguments = format!("offset={offset}, char_offset={chars}");
        match paging {
            Paging::Offset => Some(arguments),
            Paging::ViewRange => {
                self.offers(Tool::ReadFile).then(|| format!("read_file's {arguments}"))
            }
        }
    }
}

/// What the lines do not show.
fn how_it_is_stored(window: &TextWindow) -> Option<String> {
    let form = agentfs_kit::TextForm::of(&window.extensions);
    let marks = [(form.has_bom, "a BOM"), (form.line_end == Some("\r\n"), "CRLF line ends")];
    let marks: Vec<_> = marks.into_iter().filter_map(|(has, mark)| has.then_some(mark)).collect();
    match (form.encoding, &marks.join(" and ")[..]) {
        (encoding, marks) if form.encoding_is_guess => {
            let marks = if marks.is_empty() { String::new() } else { format!(" It has {marks}.") };
            Some(format!(
                "[The file is not valid UTF-8, and {encoding} is a guess. If letters look wrong, set encoding.{marks}]"
            ))
        }
        ("UTF-8", "") => None,
        ("UTF-8", marks) => Some(format!("[The file has {marks}.]")),
        (encoding, "") => Some(format!("[The file is in {encoding}.]")),
        (encoding, marks) => Some(format!("[The file is in {encoding}, with {marks}.]")),
    }
}
