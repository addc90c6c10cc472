//! A command's output as a terminal would leave it (rule M10).

use std::borrow::Cow;

/// The escapes that go back to the start of the line, as a CR does.
const TO_FIRST_COLUMN: [&str; 3] = ["\x1b[G", "\x1b[0G", "\x1b[1G"];
/// A frame is one state of a line that is redrawn after each CR, such as a progress bar. A line
/// with fewer CRs than this is more likely made of pieces of a CRLF file.
const MANY_FRAMES: usize = 10;

/// Drops colours and other escapes, and all but the last frame of a line that was redrawn. Says
/// whether any frames were dropped.
pub(crate) fn settle(output: String) -> (String, bool) {
    if !output.contains(['\r', '\x1b']) {
        return (output, false);
    }
    let output = TO_FIRST_COLUMN.iter().fold(output, |text, escape| text.replace(escape, "\r"));
    let mut settled = String::new();
    let mut dropped = false;
    for line in output.split_inclusive('\n') {
        let text = line.trim_end_matches(['\r', '\n']);
        let starts_afresh =
            text.split_once('\r').is_some_and(|(start, _)| without_escapes(start).is_empty());
        if starts_afresh || text.matches('\r').count() >= MANY_FRAMES {
            // A bar often ends by wiping itself, and its last words are worth more than a blank.
            let mut frames =
                text.rsplit('\r').map(without_escapes).filter(|frame| !frame.trim().is_empty());
            settled += &frames.next().unwrap_or_default();
            dropped |= frames.next().is_some();
        } else {
            settled += &without_escapes(text);
        }
        settled += &line[text.len()..];
    }
    (settled, dropped)
}

fn without_escapes(frame: &str) -> Cow<'_, str> {
    if frame.contains('\x1b') {
        anstream::adapter::strip_str(frame).to_string().into()
    } else {
        frame.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn m10_a_progress_bar_leaves_its_last_frame() {
        let bar: String = (1..=3000).map(|n| format!("\x1b[32m{n}/3000\x1b[0m\r")).collect();
        let output = format!("start\n{bar}\x1b[K\n\x1b[2K\x1b[1G1/2\x1b[2K\x1b[1G2/2");
        assert_eq!(settle(output), ("start\n3000/3000\n2/2".to_owned(), true));
    }

    #[test]
    fn m10_other_output_is_left_as_it_is() {
        for text in ["a\r\n \r\n\tb\0\r\n", "\n\n", "é\x08\n", "30\r alice\n", "a,1\rb,2\rc,3\r"] {
            assert_eq!(settle(text.to_owned()), (text.to_owned(), false));
        }
    }
}
