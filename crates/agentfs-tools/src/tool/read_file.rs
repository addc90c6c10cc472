use agentfs_core::{Content, Error, ErrorKind, ReadOptions, Result, TextWindow, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Block, Reply, Tools, media};

pub(super) fn description(_: &Tools) -> String {
    "Read a file. Text comes back as numbered lines, 100 at a time unless you set limit; the \
     number and the two spaces after it are not part of the file. When there is more, the last \
     line of the reply says how to read on. Images, audio, video, PDFs and slides come back as \
     themselves."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file.
    file_path: String,
    /// How many lines to skip. To start at line 41, give 40.
    offset: Option<i64>,
    /// The most lines to show. The default is 100.
    limit: Option<u64>,
    /// How many characters to skip in the first line shown, to reach into a very long line.
    char_offset: Option<u64>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let path = VirtualPath::parse(&arguments.file_path)?;
    let budget = tools.options.result_tokens;
    let options = ReadOptions::new()
        .offset(arguments.offset.unwrap_or_default().try_into().unwrap_or_default())
        .limit(arguments.limit.filter(|limit| *limit > 0).unwrap_or(100))
        // Such a line would take half of the reply.
        .clip_lines_over(budget.saturating_mul(2))
        .char_offset(arguments.char_offset.unwrap_or_default())
        .max_binary_bytes(tools.options.max_media_bytes)
        .context(tools.reading(&path));

    // How many bytes fit depends on the text, so guess, and read less if the guess was wrong.
    let mut max_bytes = (budget - 100).saturating_mul(4);
    loop {
        let window = match tools
            .backend
            .read(&path, options.clone().max_text_bytes(max_bytes))
            .await?
            .content
        {
            Content::Text(window) => window,
            Content::Binary(file) => {
                let options = tools.options.clone();
                let block = agentfs_kit::unblock(move || media::block(file, &options)).await;
                return Ok(Reply::new([Block::Media(block.map_err(|error| error.at(&path))?)]));
            }
            _ => return Err(Error::new(ErrorKind::Unsupported, "cannot be shown").at(&path)),
        };
        let text = render(&window, options.char_offset);
        let tokens = (tools.options.count_tokens)(&text);
        if tokens <= budget || max_bytes == 0 {
            return Ok(Reply::text(text));
        }
        max_bytes = (window.text.len().min(max_bytes) as f64 * 0.95 * budget as f64 / tokens as f64)
            as usize;
    }
}

fn render(window: &TextWindow, char_offset: u64) -> String {
    let TextWindow { first_line, last_line, total_lines, next_char_offset, .. } = *window;
    if total_lines == 0 {
        return "[The file exists, and is empty.]".to_owned();
    }
    let total_lines =
        format!("{}{total_lines}", if window.total_is_partial { "at least " } else { "" });
    let numbered = window.text.split_terminator('\n').zip(first_line..);
    let mut lines = Vec::new();
    for (text, number) in numbered {
        lines.push(format!("{number}  {text}"));
        if window.clipped.binary_search(&number).is_ok() {
            let (offset, chars) = (number - 1, text.chars().count());
            lines.push(format!(
                "[Line {number} is clipped. Its rest is at offset={offset}, char_offset={chars}.]"
            ));
        }
    }
    if char_offset > 0 {
        lines.push(format!("[Line {first_line} is shown from char_offset {char_offset}.]"));
    }
    lines.extend(how_it_is_stored(window));
    lines.extend(window.next_offset.map(|offset| match next_char_offset {
        0 => format!(
            "[Lines {first_line}-{last_line} of {total_lines}. Read on with \
             offset={offset}.]"
        ),
        chars => format!(
            "[Line {last_line} of {total_lines} is cut. Read on with offset={offset}, \
             char_offset={chars}.]"
        ),
    }));
    lines.join("\n")
}

/// What the lines do not show, and a rewrite would lose.
fn how_it_is_stored(window: &TextWindow) -> Option<String> {
    let marks = [(window.has_bom, "a BOM"), (window.has_crlf, "CRLF line ends")];
    let marks: Vec<_> = marks.into_iter().filter_map(|(has, mark)| has.then_some(mark)).collect();
    match (&window.encoding[..], &marks.join(" and ")[..]) {
        ("UTF-8", "") => None,
        ("UTF-8", marks) => Some(format!("[The file has {marks}.]")),
        (encoding, "") => Some(format!("[The file is in {encoding}.]")),
        (encoding, marks) => Some(format!("[The file is in {encoding}, with {marks}.]")),
    }
}
