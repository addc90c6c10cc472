use agentfs_core::Namespace;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'@').remove(b'.');
const MAX_BYTES: usize = 128;

/// Spells a namespace as one word that is safe in a key, a file name or a URL (rule N2).
///
/// The word is at most 128 bytes of letters, digits and `-_@.=,`. Each component is escaped as
/// `=XX` and followed by a comma. If that is too long, the word is its BLAKE3 hash in hex, which
/// has no comma. Stored data depends on this spelling, so it will not change.
///
/// ```
/// # use agentfs_core::Namespace;
/// let namespace = Namespace::new(["acme/eu", "ann@example.com"])?;
/// assert_eq!(agentfs_kit::namespace_key(&namespace), "acme=2Feu,ann@example.com,");
/// # Ok::<(), agentfs_core::Error>(())
/// ```
pub fn namespace_key(namespace: &Namespace) -> String {
    let escape =
        |text: &String| format!("{},", utf8_percent_encode(text, ESCAPED)).replace('%', "=");
    let key: String = namespace.components().iter().map(escape).collect();
    if key.len() <= MAX_BYTES { key } else { blake3::hash(key.as_bytes()).to_string() }
}
