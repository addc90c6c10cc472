//! What policies ask of the backend beneath them, and what they record when a call is dropped.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use agentfs_core::{
    Backend, BackendExt, ErrorKind, Result, Upload, UploadOptions, VirtualPath, async_trait,
};
use agentfs_policy::{
    Approval, ApprovalRequest, Approver, Audit, AuditRecord, AuditSink, Hooked, Limits, Mode,
    Operation, Permissions, Quota, Rule, WriteHook,
};
use agentfs_state::State;

#[derive(Debug, Default)]
struct Log(Mutex<Vec<(&'static str, &'static str)>>);

#[async_trait]
impl AuditSink for Log {
    async fn record(&self, records: &[AuditRecord]) {
        self.0
            .lock()
            .unwrap()
            .extend(records.iter().map(|record| (record.operation, record.outcome)));
    }
}

impl Log {
    fn count(&self, operation: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|(own, _)| *own == operation).count()
    }
}

/// A state, and the record of what reaches it.
fn watched() -> (Audit, Arc<Log>) {
    let log = Arc::<Log>::default();
    (Audit::new(State::new(), log.clone()), log)
}

fn files(names: std::ops::Range<u32>) -> Vec<Upload> {
    names.map(|n| Upload::new(format!("/d/{n}/f").parse().unwrap(), "12345")).collect()
}

#[tokio::test]
async fn a_quota_with_room_neither_counts_again_nor_looks_at_each_file() -> Result<()> {
    let (state, log) = watched();
    let fs = Quota::new(state, Limits::new().max_files(1000));
    assert!(fs.upload(files(0..100), UploadOptions::new()).await.iter().all(Result::is_ok));
    fs.remove("/d/0").await?;
    fs.write_bytes("/after", "").await?;
    assert_eq!((log.count("glob"), log.count("stat")), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_quota_is_exact_within_a_batch_and_after_overwrites_and_deletes() -> Result<()> {
    let fs = Quota::new(State::new(), Limits::new().max_total_bytes(20));
    let stored = async |names| {
        let answers = fs.upload(files(names), UploadOptions::new()).await;
        Vec::from_iter(answers.iter().map(|answer| answer.as_ref().err().map(|error| error.kind())))
    };
    for _ in 0..5 {
        assert_eq!(stored(0..3).await, [None; 3]);
    }
    assert_eq!(stored(2..5).await, [None, None, Some(ErrorKind::NoSpace)]);
    fs.remove("/d/0").await?;
    assert_eq!(stored(4..6).await, [None, Some(ErrorKind::NoSpace)]);
    Ok(())
}

#[tokio::test]
async fn a3_a_listing_under_a_rule_looks_only_inside_doubtful_directories() -> Result<()> {
    let (state, log) = watched();
    state.upload(files(0..50), UploadOptions::new()).await;
    for path in ["/d/hollow/.env", "/d/mixed/.env", "/d/mixed/a"] {
        state.write_text(path, "").await?;
    }
    let fs = Permissions::new(state, [Rule::new([Operation::Read], ["/**/.env"], Mode::Deny)?]);
    assert_eq!(fs.list("/d").await?.len(), 51);
    assert_eq!(log.count("glob"), 3);
    Ok(())
}

#[derive(Debug)]
struct Slow;

#[async_trait]
impl WriteHook for Slow {
    async fn check(&self, _: &VirtualPath, _: &[u8]) -> Result<(), String> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }
}

#[async_trait]
impl Approver for Slow {
    async fn approve(&self, _: &ApprovalRequest) -> Approval {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Approval::Granted
    }
}

#[tokio::test]
async fn the_audit_says_what_became_of_a_dropped_change() -> Result<()> {
    let (state, log) = (State::new(), Arc::<Log>::default());
    let ask = Rule::new([Operation::Write], ["/asked"], Mode::Interrupt)?;
    let guarded =
        Permissions::new(Hooked::new(state.clone(), Slow), [ask]).approver(Arc::new(Slow));
    let fs = Audit::new(guarded, log.clone());
    for (path, outcome) in [("/begun", "ok"), ("/asked", "cancelled")] {
        assert!(futures::FutureExt::now_or_never(fs.write_text(path, "x")).is_none());
        agentfs_kit::background::finished().await;
        assert_eq!(log.0.lock().unwrap().pop(), Some(("write", outcome)));
        assert_eq!(state.exists(path).await?, outcome == "ok");
    }
    Ok(())
}
