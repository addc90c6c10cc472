//! A step of a history, the old content that it names, and a draft's log, each of which may be damaged.

#![no_main]

use agentfs_core::{Backend, BackendExt, GlobOptions, VirtualPath};
use agentfs_fuzz::{block_on, fields};
use agentfs_history::{DiffOptions, Draft, History, Progress, Steps, UndoOptions};
use agentfs_state::State;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [step, draft, content] = fields(input);
    block_on(async {
        read_history(step, content).await;
        read_draft(draft).await;
    });
});

async fn read_history(step: &[u8], content: &[u8]) {
    let (files, journal) = (State::new(), State::new());
    files.write_text("/a", "old\n").await.unwrap();
    History::builder(files.clone(), journal.clone())
        .build()
        .write_text("/a", "new\n")
        .await
        .unwrap();
    journal.write_bytes("/steps/0000000002-source-000000", step.to_vec()).await.unwrap();
    if !content.is_empty() {
        for saved in journal.find("contents/*").await.unwrap() {
            journal.write_bytes(saved.path.as_str(), content.to_vec()).await.unwrap();
        }
    }

    let history = History::builder(files, journal).build();
    let _ = history.log(10).await;
    let _ = history.diff(&Steps::Since(0), DiffOptions::new()).await;
    let _ = history.undo(&Steps::Since(0), UndoOptions::new()).await;
}

async fn read_draft(log: &[u8]) {
    let (base, store) = (State::new(), State::new());
    base.write_text("/a", "old\n").await.unwrap();
    store.write_text("/layers/0d98babc62c3/a", "new\n").await.unwrap();
    store.write_bytes("/draft.jsonl", log.to_vec()).await.unwrap();
    let Ok(draft) = Draft::builder(base, store).open().await else { return };
    let _ = draft.glob(&VirtualPath::root(), GlobOptions::all()).await;
    let _ = draft.diff(DiffOptions::new()).await;
    let _ = draft.apply(Progress::default()).await;
}
