//! The adapter over a store that fails by script. The clock is paused, so no test waits.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use agentfs_core::{
    Backend, BackendExt, Bytes, Download, Error, ErrorKind, GlobOptions, GrepOptions, Precondition,
    Result, Version, VirtualPath, async_trait,
};
use agentfs_kit::{Get, Page, Put, Scan, Storage, StorageBackend};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

/// What happens to one write.
#[derive(Debug, Clone)]
enum Step {
    Refuse(Error),
    /// It is made, and the reply is lost.
    LoseReply,
    /// It is not made, and the writer cannot know.
    LoseRequest,
    /// It is made, another writer follows, and the reply is lost.
    LoseReplyAndBeOverwritten,
    Stall,
}

#[derive(Debug, Default)]
struct Inner {
    files: BTreeMap<VirtualPath, Download>,
    script: VecDeque<Step>,
    puts: usize,
    large_gets: usize,
    bytes_in_flight: usize,
    most_bytes_in_flight: usize,
}

/// It lists two files at a time, backwards.
#[derive(Debug, Clone, Default)]
struct Scripted(Arc<Mutex<Inner>>);

impl Scripted {
    fn inner(&self) -> std::sync::MutexGuard<'_, Inner> {
        self.0.lock().unwrap()
    }

    fn store(&self, put: &Put) -> Result<Version> {
        let files = &mut self.inner().files;
        put.precondition
            .check(&put.path, files.get(&put.path).and_then(|it| it.entry.version.as_ref()))?;
        files.insert(put.path.clone(), Download::new(put.entry(), put.bytes.clone()));
        Ok(put.version.clone())
    }
}

#[async_trait]
impl Storage for Scripted {
    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        let Some(mut file) = self.inner().files.get(&get.path).cloned() else { return Ok(None) };
        if file.entry.size > get.max_bytes {
            file.bytes = Bytes::new();
        }
        {
            let mut inner = self.inner();
            inner.large_gets += usize::from(file.bytes.len() > 1 << 20);
            inner.bytes_in_flight += file.bytes.len();
            inner.most_bytes_in_flight = inner.most_bytes_in_flight.max(inner.bytes_in_flight);
        }
        sleep(Duration::from_millis(100)).await;
        self.inner().bytes_in_flight -= file.bytes.len();
        Ok(Some(file))
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.inner().puts += 1;
        let (step, lost) =
            (self.inner().script.pop_front(), Error::new(ErrorKind::OutcomeUnknown, "lost"));
        match step {
            None => self.store(put),
            Some(Step::Refuse(error)) => Err(error),
            Some(Step::LoseRequest) => Err(lost),
            Some(Step::LoseReply) => self.store(put).and(Err(lost)),
            Some(Step::LoseReplyAndBeOverwritten) => {
                self.store(put)?;
                let after = [&put.bytes[..], b"+"].concat();
                self.store(&Put::new(put.path.clone(), after.into(), Precondition::Any))
                    .and(Err(lost))
            }
            Some(Step::Stall) => std::future::pending().await,
        }
    }

    async fn delete(&self, path: &VirtualPath, _: &Precondition) -> Result<bool> {
        Ok(self.inner().files.remove(path).is_some())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let inner = self.inner();
        let beneath = inner.files.values().rev().map(|file| &file.entry).filter(|file| {
            file.path.as_str().starts_with(&scan.dir.dir_prefix())
                && scan.after.as_deref().is_none_or(|after| file.path.as_str() < after)
        });
        let entries: Vec<_> = beneath.take(2).cloned().collect();
        let next = entries.last().map(|last| last.path.to_string());
        Ok(Page::new(entries, next))
    }
}

/// A backend whose `/f` holds `a`, and whose next writes go by `script`.
async fn scripted(script: impl IntoIterator<Item = Step>) -> (StorageBackend, Scripted) {
    let storage = Scripted::default();
    let fs = StorageBackend::new(storage.clone());
    fs.write_text("/f", "a").await.unwrap();
    storage.inner().script.extend(script);
    storage.inner().puts = 0;
    (fs, storage)
}

fn down() -> Step {
    Step::Refuse(Error::new(ErrorKind::Unavailable, "down"))
}

#[tokio::test(start_paused = true)]
async fn e4_an_append_is_made_once_or_its_error_says_what_is_known() {
    use ErrorKind::{NoSpace, OutcomeUnknown, Unavailable};
    for (script, error, text, puts) in [
        (vec![down(); 3], None, "ab", 4),
        (vec![down(); 4], Some(Unavailable), "a", 4),
        (vec![Step::Refuse(Error::new(NoSpace, "full"))], Some(NoSpace), "a", 1),
        (vec![Step::LoseReply], None, "ab", 1),
        (vec![Step::LoseRequest], None, "ab", 2),
        (vec![Step::LoseRequest, Step::LoseReply], None, "ab", 2),
        (vec![Step::Stall], None, "ab", 2),
        (vec![Step::LoseReplyAndBeOverwritten], Some(OutcomeUnknown), "ab+", 2),
        (vec![Step::LoseRequest; 9], Some(OutcomeUnknown), "a", 5),
    ] {
        let (fs, storage) = scripted(script.clone()).await;
        let failure = fs.append_text("/f", "b").await.err().map(|error| error.kind());
        let after = fs.read_text("/f").await.unwrap();
        assert_eq!((failure, &after[..], storage.inner().puts), (error, text, puts), "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn w3_a_write_with_no_condition_is_never_sent_twice() {
    let (fs, storage) = scripted([Step::LoseRequest]).await;
    assert_eq!(fs.write_text("/f", "b").await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(storage.inner().puts, 1);
}

#[tokio::test(start_paused = true)]
async fn throttling_is_waited_out_within_the_timeout() {
    let busy = |seconds| Step::Refuse(Error::busy("slow down", Duration::from_secs(seconds)));
    let ((fs, _), started) =
        (scripted([vec![busy(0); 8], vec![busy(5)]].concat()).await, Instant::now());
    fs.write_text("/f", "b").await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(5));

    let ((fs, _), started) = (scripted(vec![busy(0); 9999]).await, Instant::now());
    assert_eq!(fs.write_text("/f", "b").await.unwrap_err().message(), "slow down");
    assert!((25..=30).contains(&started.elapsed().as_secs()));
}

/// In turn they take 40 s, which is more than the timeout.
#[tokio::test(start_paused = true)]
async fn w4_writers_of_one_file_take_turns() {
    let (fs, storage) = scripted([]).await;
    let lines: Vec<_> = (0..400).map(|n| format!("{n}\n")).collect();
    let appends: futures::stream::FuturesOrdered<_> =
        lines.iter().map(|line| fs.append_text("/f", line)).collect();
    assert!(futures::StreamExt::all(appends, async |answer| answer.is_ok()).await);
    assert_eq!(fs.read_text("/f").await.unwrap(), format!("a{}", lines.concat()));
    assert_eq!(storage.inner().puts, 400);
}

#[tokio::test(start_paused = true)]
async fn w4_a_queue_behind_a_stalled_store_gives_up_together() {
    let ((fs, _), started) = (scripted(vec![Step::Stall; 99]).await, Instant::now());
    let answers = join_all((0..20).map(|_| fs.write_text("/f", "b"))).await;
    assert!(answers.iter().all(Result::is_err) && started.elapsed().as_secs() < 100);
}

#[tokio::test(start_paused = true)]
async fn u1_large_files_are_fetched_within_the_budget_and_one_only_once() {
    let (fs, storage) = scripted([]).await;
    let (paths, bytes) =
        (Vec::from_iter((0..30).map(|n| format!("/{n}"))), Bytes::from(vec![0; 20 << 20]));
    for path in &paths {
        fs.write_bytes(path, bytes.clone()).await.unwrap();
    }
    assert!(join_all(paths.iter().map(|path| fs.read_bytes(path))).await.iter().all(Result::is_ok));
    assert!(storage.inner().most_bytes_in_flight <= 128 << 20);

    storage.inner().large_gets = 0;
    assert!(join_all((0..6).map(|_| fs.read_bytes("/0"))).await.iter().all(Result::is_ok));
    assert_eq!(storage.inner().large_gets, 1);
}

#[tokio::test(start_paused = true)]
async fn s3_a_cap_keeps_the_first_results_of_a_store_that_lists_in_any_order() {
    let (fs, _) = scripted([]).await;
    for name in 0..7 {
        fs.write_text(&format!("/d/{name}"), "hit\nhit\n").await.unwrap();
    }
    let dir = VirtualPath::parse("/d").unwrap();
    for limit in 0..16 {
        let found = fs.grep(&dir, GrepOptions::new("hit").limit(limit)).await.unwrap();
        let lines = found.matches().map(|(path, line)| (path.to_string(), line.number));
        assert!(
            lines.eq((0..14).take(limit).map(|n| (format!("/d/{}", n / 2), n % 2 + 1))),
            "{found:?}"
        );
        assert_eq!(found.gaps.capped, limit < 14);

        let found = fs.glob(&dir, GlobOptions::all().limit(limit)).await.unwrap();
        assert!(
            found
                .files
                .iter()
                .map(ToString::to_string)
                .eq((0..7).take(limit).map(|n| format!("/d/{n}")))
        );
        assert_eq!(found.gaps.capped, limit < 7);
    }
}
