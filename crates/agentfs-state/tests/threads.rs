//! Snapshots, checkpoints and Deep Agents' JSON.

use agentfs_core::{Backend, BackendExt, ErrorKind, GlobOptions, Result, VirtualPath};
use agentfs_state::{Checkpointer, Snapshot, State};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::json;

async fn stored(store: &State) -> Result<Vec<agentfs_core::Entry>> {
    Ok(store.glob(&VirtualPath::root(), GlobOptions::all()).await?.files)
}

#[tokio::test]
async fn a_clone_shares_files_and_a_fork_does_not() -> Result<()> {
    let agent = State::new();
    let (subagent, empty) = (agent.clone(), agent.snapshot());
    subagent.write_text("/a", "shared").await?;
    let fork = agent.fork();
    fork.write_text("/b", "own").await?;
    assert!(agent.exists("/a").await? && !agent.exists("/b").await?);
    agent.restore(&empty);
    assert!(!subagent.exists("/a").await? && fork.exists("/a").await?);
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_writes_only_what_changed_and_clears_what_is_outdated() -> Result<()> {
    let store = State::new();
    let thread = Checkpointer::new(store.clone()).load("t").await?;
    thread.write_text("/big", &"x".repeat(100_000)).await?;
    thread.save().await?;
    let before = stored(&store).await?;
    for n in 0..200 {
        thread.write_text("/small", &n.to_string()).await?;
        thread.save().await?;
    }
    let after = stored(&store).await?;
    assert!(
        after.len() < 70 && before.iter().any(|part| part.size == 100_000 && after.contains(part))
    );
    let loaded = Checkpointer::new(store).load("t").await?;
    assert_eq!(loaded.list("/").await?, thread.list("/").await?);
    assert_eq!(loaded.read_text("/small").await?, "199");
    Ok(())
}

#[tokio::test]
async fn two_holders_of_a_thread_merge_or_are_told() -> Result<()> {
    let threads = Checkpointer::in_memory();
    let (one, other) = (threads.load("t").await?, threads.load("t").await?);
    one.write_text("/a", "1").await?;
    other.write_text("/b", "2").await?;
    one.save().await?;
    other.save().await?;
    assert_eq!(threads.load("t").await?.list("/").await?.len(), 2);

    one.write_text("/a", "mine").await?;
    other.write_text("/a", "theirs").await?;
    other.save().await?;
    let conflict = one.save().await.unwrap_err();
    assert_eq!(
        (conflict.kind(), conflict.path()),
        (ErrorKind::PreconditionFailed, Some(&"/a".parse()?))
    );
    assert_eq!(
        (one.read_text("/a").await?, threads.load("t").await?.read_text("/a").await?),
        ("mine".into(), "theirs".into())
    );
    assert!(threads.remove("t").await? && !threads.load("t").await?.exists("/a").await?);
    Ok(())
}

#[tokio::test]
async fn deep_agents_json_goes_in_and_out() -> Result<()> {
    let time = "2026-01-02T03:04:05.000006+00:00";
    let text =
        json!({"content": "a\r\n", "encoding": "utf-8", "created_at": time, "modified_at": time});
    let binary =
        json!({"content": "AP8=", "encoding": "base64", "created_at": time, "modified_at": time});
    let files = json!({"/d/text": text, "/z": binary});
    let state = State::from(Snapshot::from_json(&files)?);
    assert_eq!(
        (state.snapshot().to_json(), state.read_bytes("/z").await?),
        (files, b"\0\xff"[..].into())
    );

    let before = state.snapshot();
    state.apply_json(&json!({"/z": null, "/old": {"content": ["one", "two"], "modified_at": "2020-01-01T00:00:00"}}))?;
    let update = state.snapshot().json_since(&before);
    assert_eq!(
        (update.as_object().map(|it| it.len()), &update["/old"]["content"]),
        (Some(2), &json!("one\ntwo"))
    );

    for bad in [
        json!({"content": 1}),
        json!({"content": "!", "encoding": "base64"}),
        json!({"content": "", "created_at": "May"}),
    ] {
        assert!(
            state
                .apply_json(&json!({"/old": null, "/bad": bad}))
                .unwrap_err()
                .to_string()
                .starts_with("/bad: ")
        );
    }
    let clash = state.apply_json(&json!({"/old": null, "/d": {"content": ""}})).unwrap_err();
    assert_eq!(clash.kind(), ErrorKind::IsADirectory);
    assert!(state.exists("/old").await?);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_checkpoint_loads_or_is_refused(part: Index, at: Index, junk in r#"[-"{}\[\]:,/.\\0-9a-f]{0,4}"#) {
        let outcome = tokio::runtime::Runtime::new()?.block_on(async {
            let store = State::new();
            let threads = Checkpointer::new(store.clone());
            threads.write_through("t")?.write_text("/a/b", "x").await?;
            threads.write_through("t")?.write_text("/c", "y").await?;
            let parts = stored(&store).await?;
            let path = part.get(&parts).path.as_str();
            let mut text = store.read_text(path).await?;
            let at = at.index(text.len());
            text.replace_range(at..=at, &junk);
            store.write_text(path, &text).await?;
            threads.load("t").await.map(drop)
        });
        prop_assert!(matches!(outcome.map_err(|error| error.kind()), Ok(()) | Err(ErrorKind::Incompatible)));
    }
}

#[tokio::test]
async fn a_write_through_thread_fetches_only_the_files_that_are_asked_for() -> Result<()> {
    let store = State::new();
    let thread = || Checkpointer::new(store.clone()).write_through("t");
    thread()?.write_text("/lost", "x").await?;
    let blobs = store.list("/threads/t,/blobs").await?;
    thread()?.write_text("/kept", "y").await?;
    store.remove(blobs[0].path.as_str()).await?;

    assert_eq!(thread()?.read_text("/kept").await?, "y");
    assert_eq!(thread()?.read_text("/lost").await.unwrap_err().kind(), ErrorKind::Incompatible);
    Ok(())
}
