//! The lines of one file in a patch. They are bytes, so that any encoding comes through.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};

const CONTEXT: u32 = 3;

/// Gives how many lines are added and removed.
pub(super) fn write(old: &[u8], new: &[u8], patch: &mut Vec<u8>) -> (u64, u64) {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_lines(&input);
    let write_lines = |patch: &mut Vec<u8>, sign: u8, lines: &[Token], range: Range<u32>| {
        for line in &lines[range.start as usize..range.end as usize] {
            let line = input.interner[*line];
            patch.push(sign);
            patch.extend(line);
            if !line.ends_with(b"\n") {
                patch.extend(b"\n\\ No newline at end of file\n");
            }
        }
    };

    let hunks: Vec<Hunk> = diff.hunks().collect();
    for group in hunks.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let first = &group[0];
        let last = &group[group.len() - 1];
        let lead = first.before.start.min(CONTEXT);
        let trail = (input.before.len() as u32 - last.before.end).min(CONTEXT);
        let before = first.before.start - lead..last.before.end + trail;
        let after = first.after.start - lead..last.after.end + trail;
        patch.extend(format!("@@ -{} +{} @@\n", numbers(&before), numbers(&after)).bytes());
        let mut next = before.start;
        for hunk in group {
            write_lines(patch, b' ', &input.before, next..hunk.before.start);
            write_lines(patch, b'-', &input.before, hunk.before.clone());
            write_lines(patch, b'+', &input.after, hunk.after.clone());
            next = hunk.before.end;
        }
        write_lines(patch, b' ', &input.before, next..before.end);
    }
    (diff.count_additions().into(), diff.count_removals().into())
}

/// Lines count from 1. A range with none names the line before it.
fn numbers(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}
