//! From the text of a patch to its operations.

use std::iter::Peekable;

use agentfs_core::{Error, Result};

use crate::{
    arguments::{check_no_nul, invalid},
    budget::head,
};

const ADD: &str = "*** Add File:";
const DELETE: &str = "*** Delete File:";
const UPDATE: &str = "*** Update File:";
const MOVE: &str = "*** Move to:";
const END_OF_FILE: &str = "*** End of File";
const MAX_OPERATIONS: usize = 500;

#[derive(Clone)]
pub(crate) enum Operation {
    Add { path: String, text: String },
    Delete { path: String },
    Update { path: String, move_to: Option<String>, hunks: Vec<Hunk> },
}

#[derive(Clone, Default)]
pub(crate) struct Hunk {
    /// The line that a header in git's form, `@@ -5,3 +5,4 @@`, gives.
    pub(super) line_number: Option<usize>,
    /// The text after each `@@`, outermost first. One with no text is left out.
    pub(super) anchors: Vec<String>,
    /// It had several `@@` lines, and so every anchor must be found.
    pub(super) is_nested: bool,
    pub(super) lines: Vec<Line>,
    pub(super) is_at_end: bool,
}

#[derive(Clone)]
pub(super) enum Line {
    Kept(String),
    Removed(String),
    Added(String),
}

/// The paths in a patch, whether or not the rest of it can be parsed.
pub(crate) fn paths_named(patch: &str) -> impl Iterator<Item = &str> {
    let path_in = |line| [ADD, DELETE, UPDATE, MOVE].into_iter().find_map(|it| after(line, it));
    patch.lines().filter_map(path_in).take(2 * MAX_OPERATIONS)
}

fn after<'a>(line: &'a str, header: &str) -> Option<&'a str> {
    line.strip_prefix(header).map(str::trim)
}

pub(crate) fn parse(patch: &str) -> Result<Vec<Operation>> {
    check_no_nul(patch)?;
    let mut lines: Vec<_> =
        patch.lines().map(|line| line.trim_end_matches('\r')).zip(1..).collect();
    // What is around the markers may be a code fence or a here-document. They may be missing too,
    // but only both: a patch that begins and does not end has been cut off.
    if let Some(begin) = lines.iter().position(|(line, _)| line.trim() == "*** Begin Patch") {
        let end = lines.iter().rposition(|(line, _)| line.trim() == "*** End Patch");
        let end = end.filter(|end| *end > begin).ok_or_else(|| {
            invalid(
                "the patch has no *** End Patch, so it may have been cut off. Nothing was changed",
            )
        })?;
        let mut outside = lines[..begin].iter().chain(&lines[end + 1..]);
        if let Some(stray) = outside.find(|(line, _)| paths_named(line).next().is_some()) {
            return Err(bad_line(*stray, "is outside *** Begin Patch and *** End Patch"));
        }
        lines = lines[begin + 1..end].to_vec();
    }
    let mut parser = Parser(lines.into_iter().peekable());
    let mut operations = Vec::new();
    while let Some(operation) = parser.operation()? {
        operations.push(operation);
        if operations.len() > MAX_OPERATIONS {
            return Err(invalid(format!("a patch takes at most {MAX_OPERATIONS} files. Split it")));
        }
    }
    if operations.is_empty() {
        return Err(invalid("the patch names no file"));
    }
    Ok(operations)
}

/// The first number of a header in git's form, such as the 5 of `-5,3 +5,4 @@`.
fn line_number(anchor: &str) -> Option<usize> {
    let (old, _) = anchor.strip_prefix('-')?.split_once(" +")?;
    old.split(',').next()?.parse().ok()
}

fn bad_line((line, number): (&str, usize), why: &str) -> Error {
    invalid(format!(
        "line {number} of the patch, {:?}, {why}. Nothing was changed",
        head(line, 100)
    ))
}

/// The lines that are left, each with its number.
struct Parser<'a>(Peekable<std::vec::IntoIter<(&'a str, usize)>>);

impl<'a> Parser<'a> {
    fn operation(&mut self) -> Result<Option<Operation>> {
        while self.0.next_if(|(line, _)| matches!(line.trim(), "" | "*** End Patch")).is_some() {}
        let Some(header) = self.0.next() else { return Ok(None) };
        let operation = if let Some(path) = after(header.0, ADD) {
            Operation::Add { path: path.to_owned(), text: self.new_file()? }
        } else if let Some(path) = after(header.0, DELETE) {
            Operation::Delete { path: path.to_owned() }
        } else if let Some(path) = after(header.0, UPDATE) {
            let move_to = self.0.next_if(|(line, _)| line.starts_with(MOVE));
            let move_to = move_to.and_then(|(line, _)| after(line, MOVE)).map(str::to_owned);
            let hunks = self.hunks()?;
            if hunks.is_empty() && move_to.is_none() {
                return Err(bad_line(header, "is followed by no change"));
            }
            Operation::Update { path: path.to_owned(), move_to, hunks }
        } else {
            return Err(bad_line(header, &format!("must start with {ADD}, {UPDATE} or {DELETE}")));
        };
        Ok(Some(operation))
    }

    /// The next line that is not a header.
    fn body_line(&mut self) -> Option<(&'a str, usize)> {
        self.0.next_if(|(line, _)| !line.starts_with("***"))
    }

    fn new_file(&mut self) -> Result<String> {
        let mut lines = Vec::from_iter(std::iter::from_fn(|| self.body_line()));
        while lines.pop_if(|(line, _)| line.is_empty()).is_some() {}
        let text_of = |line: (&'a str, usize)| {
            line.0
                .strip_prefix('+')
                .ok_or_else(|| bad_line(line, "must start with +, as each line of a new file does"))
        };
        let mut text = lines.into_iter().map(text_of).collect::<Result<Vec<_>>>()?.join("\n");
        // Some writers give the last line end as one more `+`, and others leave it out.
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        self.0.next_if(|(line, _)| line.trim_end() == END_OF_FILE);
        Ok(text)
    }

    fn hunks(&mut self) -> Result<Vec<Hunk>> {
        let mut hunks = Vec::new();
        self.skip_git_header();
        while let Some(first) = self.0.peek().copied().filter(|(line, _)| !line.starts_with("***"))
        {
            let mut hunk = Hunk::default();
            let mut headers = 0;
            while let Some((line, _)) = self.0.next_if(|(line, _)| line.starts_with("@@")) {
                let anchor = line.strip_prefix("@@ ").unwrap_or(&line[2..]);
                match line_number(anchor) {
                    Some(number) => hunk.line_number = Some(number),
                    None if anchor.trim().is_empty() => {}
                    None => hunk.anchors.push(anchor.to_owned()),
                }
                headers += 1;
            }
            hunk.is_nested = headers > 1;
            hunk.lines = self.hunk_lines()?;
            hunk.is_at_end = self.0.next_if(|(line, _)| line.trim_end() == END_OF_FILE).is_some();
            if !hunk.lines.is_empty() {
                hunks.push(hunk);
            } else if headers > 0 {
                return Err(bad_line(first, "is followed by no lines"));
            }
        }
        Ok(hunks)
    }

    /// The `---` and `+++` lines that a model may add from habit.
    fn skip_git_header(&mut self) {
        let mut ahead = self.0.clone();
        let mut next_starts = |start| ahead.next().is_some_and(|(line, _)| line.starts_with(start));
        if next_starts("--- ") && next_starts("+++ ") && next_starts("@@") {
            self.0.nth(1);
        }
    }

    fn hunk_lines(&mut self) -> Result<Vec<Line>> {
        let is_inside =
            |(line, _): &(&str, usize)| !line.starts_with("@@") && !line.starts_with("***");
        let mut lines = Vec::from_iter(std::iter::from_fn(|| self.0.next_if(is_inside)));
        // An empty line stands for a kept one, unless it only sets the next file apart.
        if self.0.peek().is_none_or(|(line, _)| paths_named(line).next().is_some()) {
            while lines.pop_if(|(line, _)| line.is_empty()).is_some() {}
        }
        let parse = |line: (&str, usize)| match line.0.split_at_checked(1) {
            Some((" ", text)) => Ok(Line::Kept(text.to_owned())),
            Some(("-", text)) => Ok(Line::Removed(text.to_owned())),
            Some(("+", text)) => Ok(Line::Added(text.to_owned())),
            _ if line.0.is_empty() => Ok(Line::Kept(String::new())),
            _ => Err(bad_line(line, "must start with a space, - or +")),
        };
        lines.into_iter().map(parse).collect()
    }
}
