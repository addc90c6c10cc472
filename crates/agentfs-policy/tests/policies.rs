//! What each wrapper refuses. The conformance matrix shows that it changes nothing else.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::sync::{Arc, Mutex};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, ErrorKind, GrepOptions, Outcome, Result, VirtualPath,
    async_trait,
};
use agentfs_policy::{
    Approval, ApprovalRequest, Approver, Hooked, Limits, Mode,
    Operation::{Read, Write},
    Permissions, Quota, Rule, WriteHook,
};
use agentfs_state::State;

async fn state(paths: &[&str]) -> State {
    let state = State::new();
    for path in paths {
        state.write_text(path, "x\n").await.unwrap();
    }
    state
}

fn kind<T>(answer: Result<T>) -> Option<ErrorKind> {
    answer.err().map(|error| error.kind())
}

const DENIED: Option<ErrorKind> = Some(ErrorKind::PermissionDenied);

#[tokio::test]
async fn a1_a3_the_first_match_decides_and_the_way_down_stays_open() -> Result<()> {
    let rules =
        [Rule::new([Read], ["/a/b/*.md"], Mode::Allow)?, Rule::new([Read], ["/**"], Mode::Deny)?];
    let fs =
        Permissions::new(state(&["/a/b/.yes.md", "/a/b/no.txt", "/a/c/no.md", "/no"]).await, rules);
    for (dir, only) in [("/", "/a/"), ("/a", "/a/b/"), ("/a/b", "/a/b/.yes.md")] {
        assert!(fs.list(dir).await?.iter().map(ToString::to_string).eq([only]));
    }
    assert_eq!(fs.search("x").await?.files.len(), 1);
    assert_eq!([kind(fs.list("/a/c").await), kind(fs.list("/a/missing").await)], [DENIED; 2]);
    Ok(())
}

#[tokio::test]
async fn a3_a_directory_of_only_denied_files_is_not_there() -> Result<()> {
    let fs =
        Permissions::new(state(&["/d/.env"]).await, [Rule::new([Read], ["/**/.env"], Mode::Deny)?]);
    assert!(fs.list("/").await?.is_empty() && !fs.exists("/d").await?);
    assert_eq!(
        [kind(fs.list("/d").await), kind(fs.read_text("/d").await)],
        [Some(ErrorKind::NotFound); 2]
    );
    Ok(())
}

#[tokio::test]
async fn a2_an_edit_needs_read_too_and_a_delete_needs_all_beneath() -> Result<()> {
    let rules =
        [Rule::new([Read], ["/blind"], Mode::Deny)?, Rule::new([Write], ["/d/keep/"], Mode::Deny)?];
    let fs = Permissions::new(state(&["/blind", "/d/a", "/d/keep/b"]).await, rules);
    assert_eq!(
        [kind(fs.replace("/blind", "x", "y").await), kind(fs.append_text("/blind", "y").await)],
        [DENIED; 2]
    );
    assert_eq!(
        (kind(fs.write_text("/blind", "y").await), kind(fs.remove("/d").await)),
        (None, DENIED)
    );
    assert!(fs.exists("/d/a").await?);
    Ok(())
}

#[derive(Debug)]
struct Person(Approval, Mutex<Vec<String>>);

#[async_trait]
impl Approver for Person {
    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.1.lock().unwrap().push(format!("{} {}", request.action, request.path));
        self.0
    }
}

#[tokio::test]
async fn a5_interrupt_asks_once_and_only_when_it_matters() -> Result<()> {
    let rule = Rule::new([Read, Write], ["/**/*.key"], Mode::Interrupt)?;
    let alone = Permissions::new(state(&["/d/a.key", "/d/b.key", "/e/plain"]).await, [rule]);
    assert_eq!(kind(alone.read_text("/d/a.key").await), Some(ErrorKind::ApprovalRequired));
    assert_eq!(
        kind(
            alone
                .clone()
                .approver(Arc::new(Person(Approval::Refused, Mutex::default())))
                .remove("/d")
                .await
        ),
        DENIED
    );

    let person = Arc::new(Person(Approval::Granted, Mutex::default()));
    let fs = alone.approver(person.clone());
    let wide = fs.search("x").await?;
    assert_eq!((wide.files.len(), wide.gaps.skipped.len()), (1, 2));
    assert_eq!(fs.grep(&"/d/a.key".parse()?, GrepOptions::new("x")).await?.files.len(), 1);
    fs.replace("/d/a.key", "x", "y").await?;
    assert_eq!((fs.remove("/e").await?.files, fs.remove("/d").await?.files), (1, 2));
    assert_eq!(*person.1.lock().unwrap(), ["search /d/a.key", "edit /d/a.key", "delete /d"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_is_exact_under_concurrency_and_never_stops_shrinking() -> Result<()> {
    let inner = state(&["/elsewhere"]).await;
    let fs = Quota::new(
        inner.clone(),
        Limits::new().under("/q".parse()?).max_files(5).max_total_bytes(14).max_file_bytes(6),
    );
    let writes = (0..20).map(|n| (fs.clone(), format!("/q/{n}")));
    for write in Vec::from_iter(
        writes.map(|(fs, path)| tokio::spawn(async move { fs.write_text(&path, "ab").await })),
    ) {
        assert!(matches!(kind(write.await.unwrap()), None | Some(ErrorKind::NoSpace)));
    }
    let files = fs.list("/q").await?;
    let (first, second) = (files[0].path.as_str(), files[1].path.as_str());
    assert_eq!(
        (files.len(), kind(fs.replace(first, "a", "123456").await)),
        (5, Some(ErrorKind::TooLarge))
    );
    fs.append_text(first, "cdef").await?;
    assert_eq!(
        (kind(fs.append_text(second, "c").await), fs.read_text(second).await?),
        (Some(ErrorKind::NoSpace), "ab".into())
    );

    inner.write_text("/q/from another process", "over the limit").await?;
    fs.write_text(first, "a").await?;
    fs.remove("/q").await?;
    fs.write_text("/q/again", "abcdef").await.map(drop)
}

#[tokio::test]
async fn a_hook_sees_the_file_that_each_kind_of_write_would_leave() -> Result<()> {
    #[derive(Debug)]
    struct NoXy;
    #[async_trait]
    impl WriteHook for NoXy {
        async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
            if bytes.starts_with(b"x\ny") { Err("no xy".into()) } else { Ok(()) }
        }
    }
    let fs = Hooked::new(state(&["/a"]).await, NoXy);
    let answers = [
        kind(fs.write_text("/a", "x\ny").await),
        kind(fs.append_text("/a", "y").await),
        kind(fs.replace("/a", "\n", "\ny").await),
    ];
    assert_eq!((answers, fs.read_text("/a").await?), ([DENIED; 3], "x\n".into()));
    Ok(())
}

#[tokio::test]
async fn a3_a_stores_directory_of_only_denied_files_is_not_there_for_a_program() -> Result<()> {
    let store = state(&["/d/.env", "/e/.env", "/e/a", "/f"]).await;
    let fs = Permissions::new(store, [Rule::new([Read], ["/**/.env"], Mode::Deny)?]);
    let look = async |path: &str, action| {
        fs.perform_on_nodes(&path.parse()?, action, CallContext::new()).await
    };
    let listed = match look("/", Action::List).await? {
        Some(Outcome::Children { children, .. }) => children,
        _ => Vec::new(),
    };
    assert!(listed.iter().map(|(name, _)| name).eq(["e", "f"]));
    assert_eq!(kind(look("/d", Action::Describe).await), Some(ErrorKind::NotFound));
    assert_eq!(kind(look("/d", Action::List).await), Some(ErrorKind::NotFound));
    assert_eq!(kind(look("/e", Action::Describe).await), None);
    Ok(())
}
