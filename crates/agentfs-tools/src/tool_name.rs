//! Which tools there are, and what each needs of a backend.

use agentfs_core::{Backend, Capability};

macro_rules! names {
    ($($variant:ident: $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Tool {
            $($variant),*
        }

        impl Tool {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

names! {
    Ls: "ls",
    ReadFile: "read_file",
    WriteFile: "write_file",
    EditFile: "edit_file",
    Delete: "delete",
    Glob: "glob",
    Grep: "grep",
    Execute: "execute",
    Move: "move",
    Copy: "copy",
    ApplyPatch: "apply_patch",
    Memory: "memory",
    TextEditor: "str_replace_based_edit_tool",
}

impl Tool {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|tool| tool.name() == name)
    }

    /// Whether it is offered without being asked for.
    pub(crate) fn is_standard(self) -> bool {
        !matches!(self, Self::ApplyPatch | Self::Memory | Self::TextEditor)
    }

    pub(crate) fn is_read_only(self) -> bool {
        matches!(self, Self::Ls | Self::ReadFile | Self::Glob | Self::Grep)
    }

    pub(crate) fn is_served_by(self, backend: &dyn Backend) -> bool {
        let has = |capability| backend.capabilities().has(capability);
        match self {
            Self::WriteFile | Self::EditFile | Self::Copy | Self::ApplyPatch => {
                has(Capability::Write)
            }
            Self::Delete => has(Capability::Delete),
            Self::Move => has(Capability::Write) && has(Capability::Delete),
            Self::Execute => backend.executor().is_some(),
            // The last two can at least view.
            Self::Ls
            | Self::ReadFile
            | Self::Glob
            | Self::Grep
            | Self::Memory
            | Self::TextEditor => true,
        }
    }
}
