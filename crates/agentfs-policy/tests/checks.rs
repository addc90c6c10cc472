//! A set of changes is judged whole, before any of it is made.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::sync::{Arc, Mutex};

use agentfs_composite::{Composite, Subtree};
use agentfs_core::{
    Backend, BackendExt, CallContext,
    ErrorKind::{self, *},
    Proposal, Proposed, Result, VirtualPath, async_trait,
};
use agentfs_kit::CallContextExt;
use agentfs_policy::{
    Approval, ApprovalRequest, Approver, Audit, AuditRecord, AuditSink, Hooked, Limits, Mode,
    Operation::Write, Permissions, Quota, ReadOnly, Rule, WriteHook,
};
use agentfs_state::State;

fn set<const N: usize>(changes: [(&str, Proposed); N]) -> [Proposal; N] {
    changes.map(|(path, change)| Proposal { path: path.parse().unwrap(), change })
}

fn file(text: &'static str) -> Proposed {
    Proposed::File(text.into())
}

async fn assert_refused(fs: &dyn Backend, changes: &[Proposal], expected: &[(&str, ErrorKind)]) {
    let refusals = fs.check(changes, CallContext::new()).await;
    let found = Vec::from_iter(refusals.iter().map(|it| (it.path().unwrap().as_str(), it.kind())));
    assert_eq!(found, expected);
}

#[tokio::test]
async fn a_quota_judges_the_net_result() -> Result<()> {
    for is_exact in [false, true] {
        let limits = Limits::new().max_total_bytes(10).max_files(2).exact(is_exact);
        let fs = Quota::new(State::new(), limits);
        fs.write_text("/b", "12345678").await?;
        assert_refused(&fs, &set([("/a", file("123456789")), ("/b", Proposed::Remove)]), &[]).await;
        assert_refused(&fs, &set([("/b", file("1234567890"))]), &[]).await;
        assert_refused(&fs, &set([("/a", file("123"))]), &[("/a", NoSpace)]).await;
        assert_refused(&fs, &set([("/a", file("")), ("/c", file("1"))]), &[("/c", NoSpace)]).await;
        // What is removed and then replaced makes room only once.
        let replaced = set([("/b", Proposed::Remove), ("/b", Proposed::LargeFile(11))]);
        assert_refused(&fs, &replaced, &[("/b", NoSpace)]).await;
        // The checks have taken none of the room.
        fs.write_text("/a", "12").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_quota_counts_only_what_is_in_its_directory() -> Result<()> {
    let limits = Limits::new().under("/q".parse()?).max_total_bytes(4).max_file_bytes(3);
    let fs = Quota::new(State::new(), limits);
    fs.write_text("/old", "12345678").await?;
    let changes = set([
        ("/new", file("12345")),
        ("/old", Proposed::Remove),
        ("/q/a", file("1234")),
        ("/q/b", file("1")),
    ]);
    assert_refused(&fs, &changes, &[("/q/a", TooLarge), ("/q/a", NoSpace)]).await;
    Ok(())
}

#[derive(Debug)]
struct NoKeys;

#[async_trait]
impl WriteHook for NoKeys {
    async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        if bytes.starts_with(b"KEY") { Err("it holds a key".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn each_mount_is_asked_about_its_own_share() -> Result<()> {
    let fs = Composite::builder(State::new())
        .mount("/deep/fixed", ReadOnly::new(State::new()))
        .mount("/scanned", Subtree::new(Hooked::new(State::new(), NoKeys), "/sub")?)
        .build()?;
    let changes = set([
        ("/a", file("KEY")),
        ("/deep", file("")),
        ("/deep/fixed/a", Proposed::Dir),
        ("/scanned/a", file("KEY")),
        ("/scanned/b", file("text")),
    ]);
    let expected = [
        ("/deep", IsADirectory),
        ("/deep/fixed/a", PermissionDenied),
        ("/scanned/a", PermissionDenied),
    ];
    assert_refused(&fs, &changes, &expected).await;
    assert_eq!(fs.find("**/*").await?, []);
    Ok(())
}

#[derive(Debug)]
struct Unasked;

#[async_trait]
impl Approver for Unasked {
    #[allow(clippy::panic, reason = "it fails the test")]
    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        panic!("asked about {request:?}")
    }
}

#[tokio::test]
async fn what_needs_approval_is_refused_only_if_nobody_could_give_it() -> Result<()> {
    let rules =
        [Rule::new([Write], ["/ask"], Mode::Interrupt)?, Rule::new([Write], ["/no"], Mode::Deny)?];
    let changes = set([("/ask", file("")), ("/no", Proposed::Dir), ("/yes", Proposed::Remove)]);
    let fs = Permissions::new(State::new(), rules);
    assert_refused(&fs, &changes, &[("/ask", ApprovalRequired), ("/no", PermissionDenied)]).await;

    let fs = fs.approver(Arc::new(Unasked));
    assert_refused(&fs, &changes, &[("/no", PermissionDenied)]).await;
    assert_eq!(
        fs.check(&changes, CallContext::new().never_ask(true)).await[0].kind(),
        ApprovalRequired
    );
    Ok(())
}

#[derive(Debug, Default)]
struct Records(Mutex<Vec<AuditRecord>>);

#[async_trait]
impl AuditSink for Records {
    async fn record(&self, records: &[AuditRecord]) {
        self.0.lock().unwrap().extend_from_slice(records);
    }
}

#[tokio::test]
async fn only_the_refusals_of_a_check_are_audited() -> Result<()> {
    let records = Arc::new(Records::default());
    let rules = [Rule::new([Write], ["/no"], Mode::Deny)?];
    let fs = Audit::new(Permissions::new(State::new(), rules), records.clone());
    let changes = set([("/no/a", Proposed::Remove), ("/no/b", file("")), ("/yes", file(""))]);
    fs.check(&changes, CallContext::new()).await;
    let records = records.0.lock().unwrap();
    let found = Vec::from_iter(records.iter().map(|it| (it.operation, it.outcome)));
    assert_eq!(found, [("delete", "permission_denied"), ("upload", "permission_denied")]);
    Ok(())
}
