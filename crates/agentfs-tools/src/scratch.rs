//! Telling the model when what it has written will not last (rule M16).

use agentfs_core::VirtualPath;

use crate::Tools;

impl Tools {
    /// The reply to a change of `path`, which would be `done` if it lasted. The warning comes first,
    /// since a model reads no further once it has been told of a success.
    pub(crate) fn unless_scratch(&self, path: &VirtualPath, done: String) -> String {
        let capabilities = self.backend.capabilities();
        if !agentfs_kit::is_scratch(&capabilities, path) {
            return done;
        }
        let lasting = capabilities.mounts().iter().filter(|it| !it.is_scratch && !it.is_read_only);
        let instead = match Vec::from_iter(lasting.map(|it| it.path.dir_prefix())).join(" or ") {
            none if none.is_empty() => none,
            lasting => format!(" To keep a file, put it in {lasting}."),
        };
        format!("In scratch only, and gone when this program stops: {done}{instead}")
    }
}
