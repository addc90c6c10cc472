//! Paths as the globs of rules.

/// The glob that matches just this path.
pub(crate) fn escape(path: &str) -> String {
    let mut glob = String::new();
    for c in path.chars() {
        if "*?[]{},".contains(c) {
            glob.push('\\');
        }
        // A rule takes a space at either end of a name for a slip.
        if c.is_whitespace() || c == '\u{200b}' {
            glob.extend(['[', c, ']']);
        } else {
            glob.push(c);
        }
    }
    glob
}
