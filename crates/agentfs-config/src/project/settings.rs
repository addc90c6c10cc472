//! Reading plain settings from files such as `.npmrc`, `pip.conf`, `.yarnrc` and `.condarc`.
//!
//! All that is wanted of those is a few keys whose values are words, which every one of their
//! formats spells in much the same way. What is not understood is left out.

/// Keys and their words. A later file's replace an earlier one's.
#[derive(Debug, Default)]
pub(super) struct Settings(Vec<(String, Vec<String>)>);

fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
    let bare = words.map(|word| word.trim_matches(['"', '\'', '[', ']', ',']));
    bare.filter(|word| !matches!(*word, "" | "-")).map(str::to_owned)
}

impl Settings {
    pub(super) fn parse(texts: &[String]) -> Self {
        let mut all: Vec<(String, Vec<String>)> = Vec::new();
        for line in texts.iter().flat_map(|text| text.lines()) {
            if line.starts_with([' ', '\t', '-']) {
                if let Some((_, value)) = all.last_mut() {
                    value.extend(words(line));
                }
            } else if !line.is_empty() && !line.starts_with(['#', ';', '[']) {
                let (key, value) = line.split_once(['=', ' ']).unwrap_or((line, ""));
                let key = key.trim_end_matches(':').trim_matches('"');
                all.retain(|(earlier, _)| earlier != key);
                let value = value.trim_start().strip_prefix('=').unwrap_or(value);
                all.push((key.to_owned(), words(value).collect()));
            }
        }
        Self(all)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().map(|(key, words)| (&key[..], &words[..]))
    }

    pub(super) fn words(&self, key: &str) -> &[String] {
        self.all().find(|(it, _)| *it == key).map_or(&[], |(_, words)| words)
    }

    pub(super) fn word(&self, key: &str) -> Option<&str> {
        self.words(key).first().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_its_words() {
        for text in [
            "key=a b",
            "[global]\nkey =\n    a\n    b\nother = c",
            "key:\n- a # note\n\n- 'b'",
            "key: [a, b]",
            "key=old\n\"key\" \"a\" b",
        ] {
            assert_eq!(Settings::parse(&[text.to_owned()]).words("key"), ["a", "b"], "{text}");
        }
    }
}
