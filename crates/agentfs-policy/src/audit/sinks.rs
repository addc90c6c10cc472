use std::{fmt::Debug, fs::File, io::Write, path::Path, sync::Arc, time::SystemTime};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath, async_trait};
use agentfs_kit::{micros, unblock};
use serde_json::json;

/// One operation on one path.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditRecord {
    /// When the operation began.
    pub time: SystemTime,
    /// The name given to [`Audit::who`](crate::Audit::who).
    pub who: Option<Arc<str>>,
    /// The name of the backend's method, or `append`, `delete_dry_run` or `execute`.
    pub operation: &'static str,
    /// The path. A command has none.
    pub path: Option<VirtualPath>,
    /// The size in bytes of the file that was read or written, or of a command's output.
    pub size: Option<u64>,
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
                size = record.size,
                outcome = record.outcome,
                trace_id = record.trace_id.as_deref(),
            );
        }
    }
}

/// Appends each record to a file as a line of JSON. Several processes can share the file.
///
/// A record that cannot be written is emitted through [`Tracing`] instead, after an error event.
#[derive(Debug, Clone)]
pub struct JsonLines(Arc<File>);

impl JsonLines {
    /// Opens a file to append to, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path).map_err(|error| {
            let message = format!("the audit file cannot be opened: {}", error.kind());
            Error::new(ErrorKind::InvalidConfig, message).with_source(error)
        })?;
        Ok(Self(Arc::new(file)))
    }
}

#[async_trait]
impl AuditSink for JsonLines {
    async fn record(&self, records: &[AuditRecord]) {
        let line = |record: &AuditRecord| {
            let line = json!({
                "format": 1,
                "time": jiff::Timestamp::from_microsecond(micros::from_time(record.time)).ok(),
                "who": record.who.as_deref(),
                "operation": record.operation,
                "path": record.path,
                "size": record.size,
                "outcome": record.outcome,
                "trace_id": record.trace_id.as_deref(),
            });
            format!("{line}\n")
        };
        // One write, so that the lines of two processes do not mix.
        let (file, lines) = (self.0.clone(), records.iter().map(line).collect::<String>());
        let write = move || {
            let written = (&*file).write_all(lines.as_bytes());
            written.map_err(|error| Error::new(ErrorKind::Other, error.to_string()))
        };
        if let Err(error) = unblock(write).await {
            tracing::error!(%error, "the audit file could not be written");
            Tracing.record(records).await;
        }
    }
}
