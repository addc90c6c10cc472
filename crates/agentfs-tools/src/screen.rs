//! A command's output as a terminal would leave it (rule M10).

use std::borrow::Cow;

/// Drops colours and other escapes, and all but the last frame of a line that was redrawn.
pub(crate) fn settle(output: String) -> String {
    if !output.contains(['\r', '\x1b']) {
        return output;
    }
    let mut settled = String::new();
    for line in output.split_inclusive('\n') {
        let text = line.trim_end_matches(['\r', '\n']);
        // A bar often ends by wiping itself, and its last words are worth more than a blank.
        let frame = text.rsplit('\r').map(plain).find(|frame| !frame.trim().is_empty());
        settled += &frame.unwrap_or_else(|| plain(text.rsplit('\r').next().unwrap_or_default()));
        settled += &line[text.len()..];
    }
    settled
}

fn plain(frame: &str) -> Cow<'_, str> {
    match frame.contains('\x1b') {
        true => anstream::adapter::strip_str(frame).to_string().into(),
        false => frame.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn m10_a_progress_bar_leaves_its_last_frame() {
        let bar: String = (1..=3000).map(|n| format!("\r\x1b[2K\x1b[32m{n}/3000\x1b[0m")).collect();
        assert_eq!(settle(format!("start\n{bar}\r\x1b[K\ndone")), "start\n3000/3000\ndone");
    }

    #[test]
    fn m10_other_output_is_left_as_it_is() {
        for text in ["a\r\n \r\n\tb\0\r\n", "\n\n", "é\x08\n"] {
            assert_eq!(settle(text.to_owned()), text);
        }
    }
}
