use std::{
    fmt::Debug,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath, async_trait};
use agentfs_kit::{micros, unblock};
use parking_lot::Mutex;
use serde_json::json;

/// One operation on one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditRecord {
    /// When the operation began.
    pub time: SystemTime,
    /// The name given to [`Audit::who`](crate::Audit::who).
    pub who: Option<Arc<str>>,
    /// The name of the backend's method, or `append`, `move`, `copy` or `execute`. A dry run has
    /// `_dry_run` after it.
    pub operation: &'static str,
    /// The path. A command has none.
    pub path: Option<VirtualPath>,
    /// Where a move or a copy went.
    pub destination: Option<VirtualPath>,
    /// The size in bytes of the file that was read or written, or of a command's output.
    pub size: Option<u64>,
    /// How a command exited.
    pub exit_code: Option<i32>,
    /// A command's text, under [`Audit::command_text`](crate::Audit::command_text).
    pub command: Option<String>,
    /// `ok`, `cancelled`, or the [kind](ErrorKind::as_str) of the error.
    pub outcome: &'static str,
    /// The call's trace id.
    pub trace_id: Option<Arc<str>>,
}

/// Where audit records go.
#[async_trait]
pub trait AuditSink: Debug + Send + Sync {
    /// Takes the records of one call. The call has been made, so a failure here cannot undo it.
    async fn record(&self, records: &[AuditRecord]);
}

/// Emits each record as a `tracing` event, at level INFO with the target `agentfs::audit`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tracing;

#[async_trait]
impl AuditSink for Tracing {
    async fn record(&self, records: &[AuditRecord]) {
        for record in records {
            tracing::info!(
                target: "agentfs::audit",
                who = record.who.as_deref(),
                operation = record.operation,
                path = record.path.as_ref().map(VirtualPath::as_str),
                destination = record.destination.as_ref().map(VirtualPath::as_str),
                size = record.size,
                exit_code = record.exit_code,
                command = record.command.as_deref(),
                outcome = record.outcome,
                trace_id = record.trace_id.as_deref(),
            );
        }
    }
}

/// Appends each record to a file as a line of JSON. Several processes can share the file, and one
/// that is rotated or deleted is begun again.
///
/// A record that cannot be written is emitted through [`Tracing`] instead, after an error event.
#[derive(Debug, Clone)]
pub struct JsonLines(Arc<Mutex<Log>>);

#[derive(Debug)]
struct Log {
    path: PathBuf,
    writer: File,
    /// It is missing for a pipe or a device, and for a file that may only be written.
    reader: Option<File>,
}

impl Log {
    fn open(path: &Path) -> io::Result<Self> {
        let writer = agentfs_kit::private::file_options().create(true).append(true).open(path)?;
        let reader = if writer.metadata()?.is_file() { File::open(path).ok() } else { None };
        Ok(Self { path: std::path::absolute(path)?, writer, reader })
    }

    /// A full disk or a kill can leave half a line. The next record must not be joined to that.
    fn append(&mut self, lines: &str) -> io::Result<()> {
        let mut last = [b'\n'];
        if let Some(reader) = &mut self.reader
            && reader.seek(SeekFrom::End(-1)).is_ok()
        {
            reader.read_exact(&mut last)?;
        }
        let start = if last == [b'\n'] { "" } else { "\n" };
        // One write, so that the lines of two processes do not mix.
        self.writer.write_all([start, lines].concat().as_bytes())
    }

    /// Under the lock, what looks like half a line is not another process's write in progress.
    fn append_locked(&mut self, lines: &str) -> io::Result<()> {
        // The file may have been rotated. If no new one can be made, the old one is still of use.
        if self.reader.is_some()
            && let Ok(current) = Self::open(&self.path)
        {
            *self = current;
        }
        // Where there are no locks, the worst that comes of it is an empty line.
        let is_locked = self.reader.is_some() && self.writer.lock().is_ok();
        let appended = self.append(lines);
        if is_locked {
            self.writer.unlock()?;
        }
        appended
    }
}

impl JsonLines {
    /// Opens a file to append to, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let log = Log::open(path.as_ref()).map_err(|error| {
            let message = format!("the audit file cannot be opened: {}", error.kind());
            Error::new(ErrorKind::InvalidConfig, message).with_source(error)
        })?;
        Ok(Self(Arc::new(Mutex::new(log))))
    }
}

#[async_trait]
impl AuditSink for JsonLines {
    async fn record(&self, records: &[AuditRecord]) {
        let line = |record: &AuditRecord| {
            let mut line = json!({
                "format": 1,
                "time": jiff::Timestamp::from_microsecond(micros::from_time(record.time)).ok(),
                "who": record.who.as_deref(),
                "operation": record.operation,
                "path": record.path,
                "size": record.size,
                "outcome": record.outcome,
                "trace_id": record.trace_id.as_deref(),
            });
            if let Some(destination) = &record.destination {
                line["destination"] = json!(destination);
            }
            if let Some(exit_code) = record.exit_code {
                line["exit_code"] = json!(exit_code);
            }
            if let Some(command) = &record.command {
                line["command"] = json!(command);
            }
            format!("{line}\n")
        };
        let log = self.0.clone();
        let lines = records.iter().map(line).collect::<String>();
        let write = move || {
            let written = log.lock().append_locked(&lines);
            written.map_err(|error| Error::new(ErrorKind::Other, error.to_string()))
        };
        if let Err(error) = unblock(write).await {
            tracing::error!(%error, "the audit file could not be written");
            Tracing.record(records).await;
        }
    }
}
