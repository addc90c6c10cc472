//! Runs our scripts on the far side. Whatever a user wrote reaches them only as quoted arguments.

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result};

use super::Transport;

/// They tell a whole answer from a cut one, and from what a login script prints.
const BEGIN: &str = "agentfs-begin\n";
const END: &str = "agentfs-end\n";

#[derive(Debug)]
pub(super) struct Far {
    pub(super) transport: Box<dyn Transport>,
    pub(super) root: String,
    pub(super) staging: String,
    pub(super) timeout: Duration,
}

/// One shell word that stands for exactly `text`.
pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(super) fn lost() -> Error {
    Error::new(
        ErrorKind::OutcomeUnknown,
        "the sandbox did not finish its answer, so the request may or may not have been carried \
         out",
    )
}

pub(super) fn garbled() -> Error {
    Error::new(ErrorKind::Other, "the sandbox gave an answer that makes no sense")
}

impl Far {
    /// A name in the staging directory that nothing has.
    pub(super) fn staging_path(&self) -> String {
        format!("{}/.agentfs-{}", self.staging.trim_end_matches('/'), uuid::Uuid::new_v4().simple())
    }

    /// Runs `script` in the root with `arguments`, and gives what it printed.
    pub(super) async fn run(
        &self,
        script: &str,
        arguments: &[&str],
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
        let whole = format!(
            "printf '{BEGIN}'\ncd -P -- {} || exit 97\n\
             for needed in base64 flock setsid stat; do command -v $needed >/dev/null || exit 98; done\n\
             set -- {}\n(\n{script}\n)\nprintf '{END}'",
            quote(&self.root),
            arguments.join(" "),
        );
        let ended = tokio::time::timeout(timeout, self.transport.run(&whole, timeout)).await;
        let mut ended = ended.map_err(|elapsed| lost().with_source(elapsed))??;
        let start = ended.stdout.windows(BEGIN.len()).position(|window| window == BEGIN.as_bytes());
        let invalid = |message| Error::new(ErrorKind::InvalidConfig, message);
        let error = match (start, ended.exit_code) {
            (Some(start), _) if ended.stdout.ends_with(END.as_bytes()) => {
                ended.stdout.truncate(ended.stdout.len() - END.len());
                ended.stdout.drain(..start + BEGIN.len());
                return Ok(ended.stdout);
            }
            (Some(_), 97) => invalid("the root directory does not exist in the sandbox"),
            (Some(_), 98) => invalid("the sandbox lacks one of base64, flock, setsid and stat"),
            (None, 0) => invalid(
                "the sandbox ran nothing. Its command must pass stdin on, as `docker exec -i` does",
            ),
            _ => lost(),
        };
        Err(error.with_source(String::from_utf8_lossy(&ended.stderr).into_owned()))
    }
}
