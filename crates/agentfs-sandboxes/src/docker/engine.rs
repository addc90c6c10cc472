//! The engine's command line, which brings its contexts and logins with it, and is Podman's too.

use std::{ffi::OsStr, io, process::Stdio};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_remote::CommandPrefix;
use tokio::process::Command;

const MAX_COMPLAINT_CHARS: usize = 300;

/// A program, and the arguments that come before each of its commands.
#[derive(Debug, Clone)]
pub(super) struct Engine {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidConfig, message)
}

impl Engine {
    pub(super) fn is_podman(&self) -> bool {
        self.file_name().starts_with("podman")
    }

    fn file_name(&self) -> &str {
        self.program.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &'static str {
        if self.is_podman() { "Podman" } else { "Docker" }
    }

    /// The way into a container. `options` are those of `exec`.
    pub(super) fn exec(&self, options: &[&str], container: &str) -> CommandPrefix {
        let own = self.arguments.iter().map(String::as_str);
        let arguments = own.chain(["exec", "-i"]).chain(options.iter().copied()).chain([container]);
        CommandPrefix::new(&self.program, arguments)
    }

    /// Runs one of its commands, and gives what that printed. It gives `None` if the container or the
    /// image that it names is not there.
    pub(super) async fn run(
        &self,
        arguments: &[impl AsRef<OsStr> + Sync],
    ) -> Result<Option<String>> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        let ended = command.output().await.map_err(|error| self.unrunnable(error))?;
        if ended.status.success() {
            return Ok(Some(String::from_utf8_lossy(&ended.stdout).trim().to_owned()));
        }
        let said = String::from_utf8_lossy(&ended.stderr).into_owned();
        let lower = said.to_lowercase();
        let name = self.name();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        if says(&["no such container", "no such object", "no such image", "image not known"]) {
            return Ok(None);
        }
        let is_unreachable =
            says(&["cannot connect to", "error during connect", "failed to connect to the docker"]);
        let error = if says(&["permission denied while trying to connect"]) {
            invalid(format!("this user may not use {name}'s socket"))
        } else if is_unreachable {
            let message = format!("{name}'s engine cannot be reached. Is it running?");
            Error::new(ErrorKind::Unavailable, message)
        } else {
            Error::new(ErrorKind::Other, format!("{name} refused: {}", without_paths(&said)))
        };
        Err(error.with_source(said))
    }

    fn unrunnable(&self, error: io::Error) -> Error {
        let message = match error.kind() {
            io::ErrorKind::NotFound if self.program == "docker" => {
                "docker is not installed, or not in PATH. For Podman, add engine=podman".to_owned()
            }
            kind => format!("the engine {:?} cannot be run: {kind}", self.file_name()),
        };
        // Anything else, such as a lack of processes or of descriptors, may pass.
        let kind = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => ErrorKind::InvalidConfig,
            _ => ErrorKind::Unavailable,
        };
        Error::new(kind, message).with_source(error)
    }
}

/// The engine's complaint, without its advice, and without whatever may be a host's path or address.
fn without_paths(said: &str) -> String {
    let is_advice = |line: &&str| {
        line.contains("--help") || line.starts_with("WARNING") || line.starts_with("Usage:")
    };
    let line = said.lines().rfind(|line| !line.trim().is_empty() && !is_advice(line));
    let words = line.unwrap_or("it gave no reason").split_whitespace();
    let words: Vec<_> =
        words.map(|word| if is_path_or_address(word) { "…" } else { word }).collect();
    words.join(" ").trim_end_matches('.').chars().take(MAX_COMPLAINT_CHARS).collect()
}

fn is_path_or_address(word: &str) -> bool {
    let has_port = word.split(':').skip(1).any(|part| part.parse::<u16>().is_ok());
    has_port || word.contains(['/', '\\'])
}

#[cfg(test)]
mod tests {
    use super::without_paths;

    #[test]
    fn a_complaint_loses_its_paths_and_addresses() {
        let said = "Error: Get https://registry/v2/: dial tcp 192.0.2.1:443: refused.\nSee --help.";
        assert_eq!(without_paths(said), "Error: Get … dial tcp … refused");
    }
}
