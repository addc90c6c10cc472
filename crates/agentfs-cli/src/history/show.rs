//! Steps, diffs and reports, as a person sees them.

use agentfs_core::VirtualPath;
use agentfs_history::{ChangeKind, Diff, FileChange, Report, Step};

use crate::{
    pager::{Colour, Page},
    terminal::count_of,
};

const FILES_OF_A_STEP: usize = 10;
const FILES_OF_A_REPORT: usize = 50;
const WIDEST_BAR: u64 = 40;
const WIDEST_NAME: usize = 60;

pub(super) fn name<'a>(path: &'a VirtualPath, working_dir: &VirtualPath) -> &'a str {
    match path.relative_to(working_dir) {
        Some(relative) if !working_dir.is_root() && !relative.is_empty() => relative,
        _ => path.as_str(),
    }
}

fn title(change: &FileChange, working_dir: &VirtualPath) -> String {
    let new = [name(&change.path, working_dir), if change.is_dir { "/" } else { "" }].concat();
    match &change.old_path {
        Some(old) => format!("{} -> {new}", name(old, working_dir)),
        None => new,
    }
}

/// Lists up to `most` changes. Unless all are wanted, those in `.git` are only counted, since they
/// would crowd out the ones that a person cares for.
fn list(
    page: &mut Page,
    changes: &[FileChange],
    working_dir: &VirtualPath,
    indent: &str,
    most: usize,
) {
    let is_own =
        |change: &&FileChange| most == usize::MAX || change.path.segments().all(|it| it != ".git");
    let (own, in_git): (Vec<_>, Vec<_>) = changes.iter().partition(is_own);
    for change in own.iter().take(most) {
        let (letter, colour) = match change.kind {
            ChangeKind::Added => ("A", Colour::Green),
            ChangeKind::Deleted => ("D", Colour::Red),
            ChangeKind::Renamed => ("R", Colour::Cyan),
            _ => ("M", Colour::Yellow),
        };
        page.plain(indent)
            .paint(colour, letter)
            .plain(format!(" {}\n", title(change, working_dir)));
    }
    if own.len() > most {
        page.plain(indent).paint(Colour::Dim, format!("and {} more", own.len() - most)).plain("\n");
    }
    if !in_git.is_empty() {
        page.plain(indent)
            .paint(Colour::Dim, format!("{} in .git", count_of(in_git.len() as u64, "file")))
            .plain("\n");
    }
}

pub(super) fn log(steps: &[Step], working_dir: &VirtualPath, all_files: bool) -> Page {
    let mut page = Page::new();
    let width = steps.first().map_or(0, |newest| newest.number.to_string().len());
    let indent = " ".repeat(width + 2);
    for step in steps {
        let time = jiff::Timestamp::try_from(step.time)
            .unwrap_or_default()
            .to_zoned_datetime(jiff::tz::TimeZone::system());
        page.paint(Colour::Yellow, format!("{:>width$}", step.number)).plain("  ");
        page.paint(Colour::Dim, time.strftime("%Y-%m-%d %H:%M:%S").to_string()).plain("  ");
        page.paint(Colour::Bold, &step.name);
        if let Some(detail) = &step.detail {
            let words =
                Vec::from_iter(detail.split(|c: char| c.is_control()).filter(|it| !it.is_empty()));
            page.plain(format!(" {}", words.join(" ⏎ ")));
        }
        if let Some(id) = &step.call_id {
            page.paint(Colour::Dim, format!("  ({id})"));
        }
        page.plain("\n");
        list(
            &mut page,
            &step.changes,
            working_dir,
            &indent,
            if all_files { usize::MAX } else { FILES_OF_A_STEP },
        );
        for note in &step.notes {
            page.plain(&indent).paint(Colour::Red, format!("! {note}")).plain("\n");
        }
    }
    page
}

pub(super) fn report(report: &Report, done: &str, working_dir: &VirtualPath) -> Page {
    let mut page = Page::new();
    list(&mut page, &report.changes, working_dir, "", FILES_OF_A_REPORT);
    page.plain(format!("{} {done}\n", count_of(report.changes.len() as u64, "change")));
    page
}

/// The summary comes first, where `git apply` passes over it.
pub(super) fn diff(diff: &Diff, only_summary: bool) -> Page {
    let mut page = Page::new();
    if !diff.files.is_empty() {
        summary(&mut page, diff);
    }
    if only_summary {
        return page;
    }
    if !diff.files.is_empty() {
        page.plain("\n");
    }
    let mut is_in_hunk = false;
    for line in diff.patch.split_inclusive(|byte| *byte == b'\n') {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        if line.starts_with(b"@@") {
            is_in_hunk = true;
        } else if line.starts_with(b"diff ") {
            is_in_hunk = false;
        }
        match line.first() {
            _ if !is_in_hunk => page.paint(Colour::Bold, line),
            Some(b'@') => page.paint(Colour::Cyan, line),
            Some(b'+') => page.paint(Colour::Green, line),
            Some(b'-') => page.paint(Colour::Red, line),
            _ => page.plain(line),
        };
        page.plain("\n");
    }
    page
}

fn summary(page: &mut Page, diff: &Diff) {
    let titles = diff.files.iter().map(|file| title(&file.change, &diff.root));
    let titles = Vec::from_iter(titles.map(|title| title.trim_start_matches('/').to_owned()));
    let width =
        titles.iter().map(|title| title.chars().count()).max().unwrap_or(0).min(WIDEST_NAME);
    let most = diff.files.iter().map(|file| file.added + file.removed).max().unwrap_or(0);
    let scaled = |lines: u64| (lines * WIDEST_BAR).div_ceil(most.max(WIDEST_BAR)) as usize;
    let digits = most.to_string().len();
    for (file, title) in diff.files.iter().zip(titles) {
        page.plain(format!(" {title:width$} | "));
        if file.is_only_named {
            page.paint(Colour::Dim, "not shown");
        } else {
            let lines = file.added + file.removed;
            page.plain(format!("{lines:>digits$}{}", if lines > 0 { " " } else { "" }));
            page.paint(Colour::Green, "+".repeat(scaled(file.added)));
            page.paint(Colour::Red, "-".repeat(scaled(file.removed)));
        }
        page.plain("\n");
    }
    let added: u64 = diff.files.iter().map(|file| file.added).sum();
    let removed: u64 = diff.files.iter().map(|file| file.removed).sum();
    let files = count_of(diff.files.len() as u64, "file");
    let lines = count_of(added, "line");
    page.plain(format!(" {files} changed, {lines} added, {removed} removed\n"));
}
