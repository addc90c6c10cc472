//! Runs our scripts on the remote machine. Whatever a user wrote reaches them only as quoted
//! arguments.

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    Transport,
    quote::{quote, quote_names},
};

/// These marks go around each script's output. They tell a whole answer from a cut one, and from
/// what a login script prints.
const BEGIN: &str = "agentfs-begin\n";
const END: &str = "agentfs-end\n";

/// How many requests about files are under way at most. `sshd` drops connections that come more than
/// ten at once, and AgentCore is said to refuse calls likewise.
pub(crate) const REQUESTS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(crate) struct ScriptRunner {
    pub(crate) transport: Box<dyn Transport>,
    pub(crate) root: String,
    /// The directory in which uploads and output wait, from one request to the next.
    pub(crate) staging: String,
    pub(crate) timeout: Duration,
    /// It has [`REQUESTS_AT_ONCE`] permits, and a request about files holds one.
    pub(crate) turns: Semaphore,
}

pub(crate) fn lost() -> Error {
    Error::new(
        ErrorKind::OutcomeUnknown,
        "the sandbox did not finish its answer, so the request may or may not have been carried \
         out",
    )
}

/// An upload only stages bytes, so whatever became of it, no file has changed.
pub(crate) fn unsent(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => {
            let message = "the transfer to the sandbox was cut, and nothing was changed. Try again";
            Error::new(ErrorKind::Unavailable, message).with_source(error)
        }
        _ => error,
    }
}

pub(crate) fn garbled() -> Error {
    Error::new(ErrorKind::Other, "the sandbox gave an answer that makes no sense")
}

impl ScriptRunner {
    /// A name in the staging directory that nothing has.
    pub(crate) fn staging_path(&self) -> String {
        format!("{}/.agentfs-{}", self.staging.trim_end_matches('/'), uuid::Uuid::new_v4().simple())
    }

    /// Runs a script about files, in its turn.
    pub(crate) async fn request(
        &self,
        script: &str,
        arguments: &[impl AsRef<str> + Sync],
    ) -> Result<Vec<u8>> {
        let words: Vec<_> =
            arguments.iter().map(|it| quote_names(it.as_ref())).collect::<Result<_>>()?;
        let _turn = self.turns.acquire().await;
        self.run(script, &words, self.timeout).await
    }

    /// Runs a script, and asks again only for as long as the remote machine says that it is too
    /// busy to take it. So it never runs twice.
    pub(crate) async fn run_when_free(
        &self,
        script: &str,
        words: &[String],
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let started = Instant::now();
        let pause_after = |error: &Error, attempts: u32| {
            let pause = error.retry_after()? + Duration::from_millis(25 << attempts.min(20));
            (started.elapsed() + pause < self.timeout).then_some(pause)
        };
        agentfs_kit::retrying(|| self.run(script, words, timeout), pause_after).await
    }

    /// Runs `script` in the root with `words`, which are quoted already, and gives what it printed.
    async fn run(&self, script: &str, words: &[String], timeout: Duration) -> Result<Vec<u8>> {
        let whole = format!(
            "printf '{BEGIN}'\ncd -P -- {} || exit 97\n\
             for needed in base64 setsid stat; do command -v $needed >/dev/null || exit 98; done\n\
             [ -r /proc/self/stat ] || command -v flock >/dev/null || exit 99\n\
             STAGING={}\nset -- {}\n(\n{script}\n)\nprintf '{END}'",
            quote(&self.root),
            quote(&self.staging),
            words.join(" "),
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
            (Some(_), 98) => invalid("the sandbox lacks one of base64, setsid and stat"),
            (Some(_), 99) => {
                invalid("the sandbox has neither flock nor /proc, so nothing can be locked")
            }
            (None, 0) => invalid(
                "the sandbox ran nothing. Its command must pass stdin on, as `docker exec -i` does",
            ),
            _ => lost(),
        };
        Err(error.with_source(String::from_utf8_lossy(&ended.stderr).into_owned()))
    }
}
