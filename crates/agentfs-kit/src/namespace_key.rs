use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Namespace;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'@').remove(b'.');
const MAX_BYTES: usize = 128;

/// Spells a namespace as one word that is safe in a key, a file name or a URL (rule N2).
///
/// The word is at most 128 bytes of letters, digits and `-_@.=,`. Each component is escaped as
/// `=XX` and followed by a comma. If that is too long, the word is its BLAKE3 hash in hex, which
/// has no comma. Stored data depends on this spelling, so it will not change.
///
/// ```
/// # use agentfs_kit::Namespace;
/// let namespace = Namespace::new(["acme/eu", "ann@example.com"])?;
/// assert_eq!(agentfs_kit::namespace_key(&namespace), "acme=2Feu,ann@example.com,");
/// # Ok::<(), agentfs_core::Error>(())
/// ```
pub fn namespace_key(namespace: &Namespace) -> String {
    let key = spell_out(namespace);
    if key.len() <= MAX_BYTES { key } else { blake3::hash(key.as_bytes()).to_string() }
}

/// The key before it is hashed, however long that is.
pub(crate) fn spell_out(namespace: &Namespace) -> String {
    let escape =
        |text: &String| format!("{},", utf8_percent_encode(text, ESCAPED)).replace('%', "=");
    namespace.components().iter().map(escape).collect()
}

/// The namespace that [`spell_out`] spells in just this way, if there is one.
pub(crate) fn read_back(spelling: &str) -> Option<Namespace> {
    let escaped = spelling.strip_suffix(',')?.replace('=', "%");
    let unescape = |component| percent_decode_str(component).decode_utf8().ok();
    let components: Vec<_> = escaped.split(',').map(unescape).collect::<Option<_>>()?;
    Namespace::new(components).ok().filter(|namespace| spell_out(namespace) == spelling)
}
