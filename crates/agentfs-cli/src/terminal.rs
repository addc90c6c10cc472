//! What the commands read and print. Results go to stdout, and everything else to stderr.

use std::io::{self, BufWriter, Read, Write};

use agentfs_config::Opened;
use agentfs_core::{Entry, Gaps, Skipped, VirtualPath};
use agentfs_kit::micros;
use serde_json::{Value, json};

use crate::{features, status::MISUSED};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Terminal {
    pub(crate) json: bool,
    pub(crate) verbose: bool,
}

impl Terminal {
    /// Prints a result in one of its two forms.
    pub(crate) fn show<L: IntoIterator<Item = String>>(
        self,
        json: impl FnOnce() -> Value,
        lines: L,
    ) -> anyhow::Result<()> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(stdout, "{}", json())?;
        } else {
            for line in lines {
                writeln!(stdout, "{line}")?;
            }
        }
        Ok(stdout.flush()?)
    }

    pub(crate) fn bytes(self, bytes: &[u8]) -> anyhow::Result<()> {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes)?;
        Ok(stdout.flush()?)
    }

    pub(crate) fn note(self, note: impl std::fmt::Display) {
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "agentfs: {note}");
    }

    pub(crate) fn error(self, error: &anyhow::Error) {
        let text = match features::advice_for(error.as_ref()) {
            Some(advice) => format!("{error}. {advice}"),
            None if self.verbose => format!("{error:#}"),
            None => error.to_string(),
        };
        if !self.json {
            return self.note(text);
        }
        let ours = error.downcast_ref::<agentfs_core::Error>();
        let kind = ours.map_or("other", |it| it.kind().as_str());
        let path = ours.and_then(|it| it.path());
        let retryable = ours.is_some_and(|it| it.is_retryable());
        let _ = writeln!(
            io::stderr(),
            "{}",
            json!({"error": {"kind": kind, "path": path, "message": text, "retryable": retryable}})
        );
    }

    /// For an error at the start. Whoever is starting it needs the cause, and no model is listening
    /// yet.
    pub(crate) fn cannot_start(self, error: &agentfs_core::Error) -> u8 {
        let mut message = with_last_cause(error);
        if let Some(advice) = features::advice_for(error) {
            message = format!("{message}. {advice}");
        }
        self.error(&agentfs_core::Error::new(error.kind(), message).into());
        MISUSED
    }

    pub(crate) fn skipped(self, skipped: &[Skipped]) {
        if self.json {
            return;
        }
        for file in skipped {
            self.note(format_args!("skipped {file}"));
        }
    }

    pub(crate) fn gaps(self, gaps: &Gaps) {
        self.skipped(&gaps.skipped);
        if gaps.capped && !self.json {
            self.note("there are more results than --max-count, or than one search may hold");
        }
    }

    /// A file written to memory by one command is gone before the next.
    pub(crate) fn warn_if_ephemeral(self, opened: &Opened, path: &VirtualPath) {
        if agentfs_kit::is_scratch(&opened.backend.capabilities(), path) {
            self.note(format_args!(
                "{path} is scratch, and is gone when this command ends. \
                                    --thread ID keeps the files of state:"
            ));
        }
    }
}

/// An error's message, and its last cause. Each of the other causes only repeats the next.
pub(crate) fn with_last_cause(error: &dyn std::error::Error) -> String {
    let message = error.to_string();
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    match causes.last().map(ToString::to_string) {
        Some(cause) if !message.contains(&cause) => format!("{message}: {cause}"),
        _ => message,
    }
}

/// All of `source`, which is refused as soon as it has given more than `max_bytes`.
pub(crate) fn read_at_most(source: impl Read, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        let message = format!(
            "the input is over the limit of {max_bytes} bytes. The URL option max_file_bytes raises it"
        );
        anyhow::bail!(agentfs_core::Error::new(agentfs_core::ErrorKind::TooLarge, message));
    }
    Ok(bytes)
}

pub(crate) fn stdin(max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    read_at_most(io::stdin(), max_bytes)
}

/// Fails before a command stores what would be gone when it ends.
pub(crate) fn check_lasts(opened: &Opened, path: &VirtualPath) -> agentfs_core::Result<()> {
    if agentfs_kit::is_scratch(&opened.backend.capabilities(), path) {
        let message = "is scratch, so nothing was written: it would be gone when this command ends. Give a path \
                       in a mount that lasts, or --thread ID to keep the files of state:";
        return Err(
            agentfs_core::Error::new(agentfs_core::ErrorKind::InvalidInput, message).at(path)
        );
    }
    Ok(())
}

pub(crate) fn stdin_text(max_bytes: u64) -> anyhow::Result<String> {
    String::from_utf8(stdin(max_bytes)?)
        .map_err(|_| anyhow::anyhow!("stdin is not UTF-8. `upload` takes any bytes"))
}

pub(crate) fn time(entry: &Entry) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_microsecond(micros::from_time(entry.modified?)).ok()
}

pub(crate) fn entries_json(entries: &[Entry]) -> Value {
    let entry = |it: &Entry| {
        json!({
            "path": it.path,
            "is_dir": it.is_dir,
            "size": it.size,
            "modified": time(it),
            "version": it.version,
        })
    };
    entries.iter().map(entry).collect()
}

pub(crate) fn skipped_json(skipped: &[Skipped]) -> Value {
    skipped.iter().map(|it| json!({"path": it.path, "reason": it.reason})).collect()
}

/// Such as "1 file" or "2 files".
pub(crate) fn count_of(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
