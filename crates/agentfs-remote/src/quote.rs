use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

/// One shell word that stands for exactly `text`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// One shell word for the arguments of a script about files, in which a path is
/// [unescaped](VirtualPath::unescape). A script is text, so other bytes are left to `printf`.
pub(crate) fn quote_names(text: &str) -> Result<String> {
    // The scripts print a line for each file.
    if text.contains(&*VirtualPath::escape(b"\n")) {
        let message = "a name with a line feed in it cannot be used on a remote machine";
        return Err(Error::new(ErrorKind::InvalidPath, message));
    }
    let mut word = String::from(if text.is_empty() { "''" } else { "" });
    for chunk in VirtualPath::unescape(text).utf8_chunks() {
        word += &quote(chunk.valid());
        for byte in chunk.invalid() {
            word += &format!(r#""$(printf '\{byte:o}')""#);
        }
    }
    Ok(word)
}
