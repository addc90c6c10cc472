//! Why a sandbox cannot be made.

use agentfs_core::{Error, ErrorKind};

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}

/// The error for a bubblewrap that failed with this output.
pub(super) fn no_sandbox(output: String) -> Error {
    // Under AppArmor's restriction a user namespace can be made, but nothing can be set up in it.
    let signs = ["setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted"];
    let message = if signs.iter().any(|sign| output.contains(sign)) {
        "bubblewrap could not make a sandbox, most likely because AppArmor restricts user \
         namespaces, as on Ubuntu 24.04. Give bwrap an AppArmor profile that allows `userns`, or \
         run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else if output.contains("Failed to make / slave: Permission denied") {
        "bubblewrap could not make a sandbox, most likely because AppArmor denies it `mount`, as \
         Docker's default profile does. Start the container with --security-opt apparmor=unconfined"
    } else {
        "bubblewrap could not make a sandbox. It needs unprivileged user namespaces"
    };
    invalid(message).with_source(output)
}
