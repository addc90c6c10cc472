//! The logins in a repository's settings. Git cannot work without that file, so it is shown with
//! stars in their place, which keep its size.

use std::{borrow::Cow, sync::LazyLock};

use regex::bytes::{Captures, Regex};

/// A token is often given as the user's name, so all of a web URL's login goes. Actions runners keep
/// theirs in a header.
static LOGIN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(https?://)([^/\s"]+)(@)|(://[^/\s:"]*:)([^/\s"]+)(@)|([?&]\w*token=)([^&\s"]+)()|(extraheader[ \t]*=[^:\n]*:)([^"\r\n]+)()|(\b(?:pass|password|smtppass|token)[ \t]*=[ \t]*"?)([^"\r\n]+)()"#).ok()
});

pub(crate) fn mask_logins(config: &[u8]) -> Cow<'_, [u8]> {
    let mask = |found: &Captures<'_>| {
        let (_, [before, login, after]) = found.extract();
        [before, &vec![b'*'; login.len()], after].concat()
    };
    LOGIN.as_ref().map_or(Cow::Borrowed(&[]), |login| login.replace_all(config, mask))
}

/// `new`, with the login of each line that it has kept from the masked form of `old`.
pub(crate) fn restore_logins(old: &[u8], new: &[u8]) -> Vec<u8> {
    let lines = |bytes| <[u8]>::split_inclusive(bytes, |byte| *byte == b'\n');
    let masked = lines(old).map(|line| (mask_logins(line), line));
    let mut masked = Vec::from_iter(masked.filter(|(shown, real)| shown != real));
    let mut restored = Vec::with_capacity(new.len());
    for line in lines(new) {
        // Two logins may look the same, so each is used once, in order.
        match masked.iter().position(|(shown, _)| shown.trim_ascii_end() == line.trim_ascii_end()) {
            Some(at) => {
                restored.extend(masked.remove(at).1.trim_ascii_end());
                restored.extend(&line[line.trim_ascii_end().len()..]);
            }
            None => restored.extend(line),
        }
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a8_logins_are_masked_and_come_back() {
        let old = "[remote \"a\"]\n\turl = https://ann:p@ss@git.example/a\n\turl = https://bob:p@ss@git.example/a\n\
                   \turl = ssh://git@git.example/a\n[http]\n\textraheader = AUTHORIZATION: basic eDp5";
        let shown = String::from_utf8(mask_logins(old.as_bytes()).into_owned()).unwrap();
        let masked = old.replace("ann:p@ss", "********").replace("bob:p@ss", "********");
        assert_eq!(shown, masked.replace(" basic eDp5", "***********"));

        let more = "\n[user]\n\tname = Ann\n";
        assert_eq!(
            restore_logins(old.as_bytes(), (shown + more).as_bytes()),
            [old, more].concat().as_bytes()
        );
    }
}
