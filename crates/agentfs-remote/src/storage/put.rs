//! Storing files.

use agentfs_core::{Precondition, Result, Version};
use agentfs_kit::Put;
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    ARGUMENT_BYTES, RemoteStorage,
    recent::INLINE_PUT_BYTES,
    script,
    words::{expected, refusal, relative},
};
use crate::runner::unsent;

/// Content for `decode` in `put.sh`: `=` and a format for `printf`, or base64 if that is clearly
/// shorter. A leading `-` is escaped, or `printf` would take it for an option.
fn encode(bytes: &[u8]) -> String {
    let mut format = String::from("=");
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'\n' => format.push_str("\\n"),
            b' '..=b'~' if !b"%\\'".contains(byte) && (at, *byte) != (0, b'-') => {
                format.push(char::from(*byte))
            }
            _ => format += &format!("\\{byte:03o}"),
        }
    }
    if format.len() <= bytes.len() * 4 / 3 + 64 { format } else { STANDARD.encode(bytes) }
}

/// Whether two files can be in one run of `put.sh`.
fn go_together(a: &Put, b: &Put) -> bool {
    let may_be_new = |put: &Put| {
        matches!(put.precondition, Precondition::Any | Precondition::Absent)
            && put.bytes.len() <= INLINE_PUT_BYTES
    };
    may_be_new(a) && may_be_new(b) && a.path.parent() == b.path.parent()
}

/// The most that a file adds to the arguments of a request.
fn argument_bytes(put: &Put) -> u64 {
    let content = put.bytes.len().min(INLINE_PUT_BYTES) * 4 / 3;
    // Quoting makes a path five times as long at worst. The rest is for the other arguments.
    (content + 5 * put.path.as_str().len() + 200) as u64
}

impl RemoteStorage {
    pub(super) async fn put_all(&self, puts: &[Put]) -> Vec<Result<Version>> {
        let mut answers = Vec::with_capacity(puts.len());
        for batch in agentfs_kit::batches(puts, usize::MAX, ARGUMENT_BYTES as u64, argument_bytes) {
            // A failure is not for the whole call, since the batches before it have been stored.
            let stored = self.put_some(batch).await;
            answers.extend(stored.unwrap_or_else(|error| vec![Err(error); batch.len()]));
        }
        answers
    }

    /// The arguments of `put.sh` for one file. Content that is too long for them is uploaded now.
    async fn stage(&self, put: &Put) -> Result<[String; 7]> {
        let (head, tail) = self.recent.common_ends(put);
        let middle = put.bytes.slice(head..put.bytes.len() - tail);
        let mut inline = String::new();
        let mut staged = String::new();
        if middle.len() <= INLINE_PUT_BYTES {
            inline = encode(&middle);
        } else {
            staged = self.runner.staging_path();
            let _turn = self.runner.turns.acquire().await;
            self.runner.transport.upload(&staged, middle).await.map_err(unsent)?;
        }
        Ok([
            relative(&put.path),
            expected(&put.precondition),
            put.bytes.len().to_string(),
            inline,
            staged,
            head.to_string(),
            tail.to_string(),
        ])
    }

    pub(super) async fn put_some(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let mut arguments = Vec::new();
        for run in puts.chunk_by(go_together) {
            arguments.push(run.len().to_string());
            for put in run {
                arguments.extend(self.stage(put).await?);
            }
        }
        let answer = self.request_text(script!("sh/lock.sh", "sh/put.sh"), &arguments).await?;
        let mut lines = answer.lines();
        let mut outcomes = Vec::with_capacity(puts.len());
        for put in puts {
            let line = lines.next().unwrap_or_default();
            match line.strip_prefix('=').map(Version::new) {
                Some(version) => {
                    self.recent.keep(&put.path, &version, &put.bytes);
                    outcomes.push(Ok(version));
                }
                None => outcomes.push(Err(refusal(line, &put.path, &put.precondition))),
            }
        }
        Ok(outcomes)
    }
}
