//! A registry's address without its login.

/// Gives `None` for one that may have a token where it cannot be cut out. A name, such as a conda
/// channel's, passes as an address does.
pub(super) fn without_login(address: &str) -> Option<String> {
    let (scheme, rest) = address.find("://").map_or(("", address), |at| address.split_at(at + 3));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = match authority.rsplit_once('@') {
        // It is no secret, and cargo names its caches after the whole address.
        Some(("git", _)) | None => authority,
        Some((_, host)) => host,
    };
    // The first is a conda token's place. An `@` after a `/` begins one of npm's scopes.
    let has_token = path.starts_with("/t/")
        || path.replace("/@", "").contains('@')
        || path.split('/').any(looks_random)
        || rest.contains(['?', '#'])
        || [scheme, host, path].concat().contains(['$', '"', '\\', '<', '\n']);
    (!has_token).then(|| [scheme, host, path].concat())
}

/// As [`without_login`], for each in a list with any of `separators` between them.
pub(super) fn each_without_login(list: &str, separators: &[char]) -> String {
    let kept = list.split_inclusive(separators).filter_map(|piece| {
        let address = piece.trim_end_matches(separators);
        Some(without_login(address)? + &piece[address.len()..])
    });
    String::from_iter(kept).trim_end_matches(separators).to_owned()
}

/// Several hosts of private packages take their token as a step of the path.
fn looks_random(step: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| step.as_bytes().iter().any(kind);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    let longest_word = step.split(['-', '_', '.']).map(str::len).max().unwrap_or(0);
    (longest_word >= 16 && (has(u8::is_ascii_digit) || is_mixed))
        || (step.len() >= 20 && is_mixed && has(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_cut_out_and_a_token_withholds_the_address() {
        for (given, kept) in [
            ("https://ann:pw@a.example/simple", Some("https://a.example/simple")),
            ("https://ann:${TOKEN}@a.example", Some("https://a.example")),
            ("own=https://p@ss@a.example/@scope/", Some("own=https://a.example/@scope/")),
            ("ssh://git@a.example/index", Some("ssh://git@a.example/index")),
            ("conda-forge", Some("conda-forge")),
            ("https://ann:p/w@a.example/", None),
            ("https://a.example/t/ab-12/channel", None),
            ("https://a.example/Zk3pQ9xW2mN7vB4t/npm/", None),
            ("https://a.example/simple?key=1", None),
        ] {
            assert_eq!(without_login(given).as_deref(), kept, "{given}");
        }
        let list = "https://u:p@a.example|https://b.example/?k=1,direct";
        assert_eq!(each_without_login(list, &[',', '|']), "https://a.example|direct");
    }
}
