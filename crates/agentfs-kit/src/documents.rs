//! Which files are taken for documents (rule I1).

use agentfs_core::{GlobOptions, VirtualPath};

/// The extensions of the formats that are read, and of related ones that are not. A search must say
/// when it has passed over one of those.
pub const EXTENSIONS: &[&str] = &[
    "pdf", "docx", "docm", "xlsx", "xlsm", "xls", "ods", "pptx", "pptm", "ipynb", "doc", "ppt",
    "xlsb", "odt", "odp",
];

/// Whether a name ends in a dot and one of these, in any case.
pub fn has_extension(name: &str, extensions: &[&str]) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|own| extensions.iter().any(|it| it.eq_ignore_ascii_case(own)))
}

/// Whether a glob wants a file of this name, as far as its extensions say.
pub fn is_wanted(name: &str, options: &GlobOptions) -> bool {
    options.extensions.is_empty() || has_extension(name, options.extensions)
}

/// Whether the file has a document's name.
pub fn is_document(path: &VirtualPath) -> bool {
    // Office keeps such a file beside each one that is open.
    has_extension(path.name(), EXTENSIONS) && !path.name().starts_with("~$")
}

/// Whether the file has the name of the one kind of document that is also text.
pub fn is_notebook(path: &VirtualPath) -> bool {
    has_extension(path.name(), &["ipynb"])
}
