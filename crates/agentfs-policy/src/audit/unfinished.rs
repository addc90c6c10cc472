//! Recording what became of a call that was dropped.
//!
//! Dropping a change does not stop one that is already on its way to the storage. So it is left to
//! end in the background, and its true outcome is recorded. A read is recorded as cancelled, and so
//! is a change that was still only waiting.

use std::sync::Arc;

use agentfs_core::Result;
use agentfs_kit::background;

use super::sinks::{AuditRecord, AuditSink};

/// The records of a call in progress. If it is dropped, they are written as they stand.
pub(super) struct Entries {
    pub(super) sink: Arc<dyn AuditSink>,
    pub(super) records: Vec<AuditRecord>,
}

impl Entries {
    pub(super) async fn end<T>(self, answer: Result<T>, size: fn(&T) -> Option<u64>) -> Result<T> {
        let [answer] = self.end_each([answer], size).await;
        answer
    }

    pub(super) async fn end_each<T, A: AsRef<[Result<T>]>>(
        mut self,
        answers: A,
        size: fn(&T) -> Option<u64>,
    ) -> A {
        let mut records = std::mem::take(&mut self.records);
        for (record, answer) in records.iter_mut().zip(answers.as_ref()) {
            match answer {
                Ok(value) => {
                    record.size = size(value);
                    record.outcome = "ok";
                }
                Err(error) => record.outcome = error.kind().as_str(),
            }
        }
        self.sink.record(&records).await;
        answers
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if !self.records.is_empty() {
            let sink = self.sink.clone();
            let records = std::mem::take(&mut self.records);
            background::spawn(async move { sink.record(&records).await });
        }
    }
}
