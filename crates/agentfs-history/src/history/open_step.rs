//! A step that is still being written. It takes a number only when it has something to record.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock, atomic::AtomicU64},
    time::{Duration, Instant, SystemTime},
};

use agentfs_changes::{Content, ContentId, MAX_FILE_BYTES, Seen, State};
use agentfs_core::{CallContext, Error, ErrorKind, Mount, Node, NodeKind, Result, VirtualPath};
use agentfs_kit::micros;

use super::{build_output::BuildOutput, doomed::Doomed};
use crate::{
    batches::Batches,
    concurrently,
    journal::{Class, Heading, Journal, Labels, Record, StepWriter},
    tree::{self, Tree},
};

/// The longest that a write may take to land, after its step was told of it.
const LONGEST_WRITE: Duration = Duration::from_secs(1);

/// All that is needed to write a step, for one call.
pub(super) struct Recording<'a> {
    pub(super) tree: Tree,
    pub(super) journal: Journal,
    /// The call changes only content, so a stored file's mode is not worth a request.
    pub(super) skips_modes: bool,
    pub(super) doomed: Option<Doomed>,
    /// The guard has just seen that nothing is here, and the call fails if something has come since.
    pub(super) vacant: Option<&'a VirtualPath>,
    pub(super) build_output: &'a BuildOutput,
    pub(super) mounts: &'a [Mount],
    pub(super) labels: &'a Labels,
}

#[derive(Debug)]
pub(super) struct OpenStep {
    heading: Heading,
    written: tokio::sync::Mutex<Written>,
    /// How many more bytes of source and of build output it may save.
    room: OnceLock<(AtomicU64, AtomicU64)>,
}

#[derive(Debug, Default)]
struct Written {
    writer: Option<StepWriter>,
    /// How this step has left each path. No undo goes back to such a state, so it is not saved.
    outcomes: HashMap<VirtualPath, State>,
    unkept_source: Vec<VirtualPath>,
}

/// A file that has several names, which are its hard links.
pub(super) struct Linked {
    pub(super) path: VirtualPath,
    /// Its device and inode.
    pub(super) host_id: (u64, u64),
    /// How many names it has.
    pub(super) links: u64,
}

/// Some content, and the paths that have it.
struct Unsaved<'a> {
    paths: Vec<&'a VirtualPath>,
    node: Option<Node>,
    content: Option<Content>,
}

fn now() -> i64 {
    micros::from_time(SystemTime::now())
}

pub(super) fn heading(name: &str, context: &CallContext) -> Heading {
    let call_id = context.trace_id.as_deref().map(String::from);
    Heading { time: now(), name: name.to_owned(), call_id, ..Heading::default() }
}

fn linked(path: &VirtualPath, seen: &Seen) -> Option<Linked> {
    let node = seen.node.as_ref().filter(|node| node.kind == NodeKind::File && node.links > 1)?;
    Some(Linked { path: path.clone(), host_id: node.host_id?, links: node.links })
}

/// The refusal of a change to `path` that could not be recorded. It names `path`, since the
/// journal's own paths would mean nothing to the caller.
pub(super) fn unrecorded(error: Error, path: &VirtualPath) -> Error {
    // Whether the journal took the record is of no use to the caller, whose file is as it was.
    let why = match error.kind() {
        ErrorKind::OutcomeUnknown => "its store did not answer. Try again",
        _ => error.message(),
    };
    let message = format!("was not changed, since its history cannot be kept: {why}");
    let kind = match error.kind() {
        ErrorKind::OutcomeUnknown => ErrorKind::Unavailable,
        kind @ (ErrorKind::Unavailable | ErrorKind::NoSpace | ErrorKind::Incompatible) => kind,
        _ => ErrorKind::Other,
    };
    Error::new(kind, message).at(path).with_source(error)
}

/// Whether a file has been written since its step last touched it, and so by someone else.
fn is_written_since(seen: &Seen, touched: Instant) -> bool {
    // A store has a clock of its own, and a hard link may have been written by its other name.
    let is_plain =
        |node: &&Node| node.kind == NodeKind::File && node.host_id.is_some() && node.links == 1;
    let age = seen.node.as_ref().filter(is_plain).and_then(|node| node.modified.elapsed().ok());
    age.is_some_and(|age| age + LONGEST_WRITE < touched.elapsed())
}

impl OpenStep {
    pub(super) fn new(heading: Heading) -> Arc<Self> {
        Arc::new(Self { heading, written: Default::default(), room: OnceLock::new() })
    }

    pub(super) fn background() -> Arc<Self> {
        Self::new(heading("background", &CallContext::new()))
    }

    pub(super) async fn is_newest(&self, recording: &Recording<'_>) -> Result<bool> {
        let Some(number) = self.written.lock().await.writer.as_ref().map(|it| it.number) else {
            return Ok(true);
        };
        Ok(recording.journal.has_step(number).await?
            && !recording.journal.has_step(number + 1).await?)
    }

    /// The paths, other than build output, whose old content it could not save.
    pub(super) async fn unkept_source(&self) -> Vec<VirtualPath> {
        self.written.lock().await.unkept_source.clone()
    }

    async fn append(
        &self,
        written: &mut Written,
        recording: &Recording<'_>,
        records: &[(Class, Record)],
    ) -> Result<()> {
        let writer = match &mut written.writer {
            Some(writer) => writer,
            None => {
                let mounts = recording.mounts.iter().map(|mount| mount.path.clone()).collect();
                let heading =
                    Heading { mounts, labels: recording.labels.clone(), ..self.heading.clone() };
                let writer = recording.journal.begin(&heading).await?;
                written.writer.insert(writer)
            }
        };
        recording.journal.append(writer, records).await
    }

    pub(super) async fn note(
        &self,
        recording: &Recording<'_>,
        path: Option<&VirtualPath>,
        text: &str,
    ) -> Result<()> {
        let class = path.map_or(Class::Source, |path| recording.build_output.class_of(path));
        let note = Record::Note { path: path.cloned(), text: text.to_owned() };
        self.append(&mut *self.written.lock().await, recording, &[(class, note)]).await
    }

    /// Records what is at each path, and saves its content.
    pub(super) async fn write_before(
        &self,
        recording: &Recording<'_>,
        paths: &[VirtualPath],
    ) -> Result<Vec<Linked>> {
        let vacant = recording.vacant.map_or(&[][..], std::slice::from_ref);
        let mut batches =
            Batches::new(&recording.tree, paths, vacant, recording.skips_modes).await?;
        let mut all_linked = Vec::new();
        while let Some(batch) = batches.next().await {
            let first = batch[0].0;
            let mut records = Vec::new();
            let mut unsaved = HashMap::new();
            let mut written = self.written.lock().await;
            for (path, read) in batch {
                let (seen, content) = read?;
                all_linked.extend(linked(path, &seen));
                let state = seen.state.clone();
                let modified = tree::modified(&seen);
                let record = Record::Before { time: now(), path: path.clone(), state, modified };
                records.push((recording.build_output.class_of(path), record));
                if let Some(id) = seen.state.content()
                    && written.outcomes.get(path) != Some(&seen.state)
                {
                    let file = Unsaved { paths: Vec::new(), node: seen.node, content };
                    unsaved.entry(id.clone()).or_insert(file).paths.push(path);
                }
            }
            let write = async {
                self.append(&mut written, recording, &records).await?;
                drop(written);
                if unsaved.is_empty() {
                    return Ok(());
                }
                let saves = unsaved.into_iter().map(|(id, file)| self.save(recording, id, file));
                let notes: Vec<_> =
                    concurrently(saves.collect()).await?.into_iter().flatten().collect();
                let mut written = self.written.lock().await;
                for note in &notes {
                    if let (Class::Source, Record::Note { path, .. }) = note {
                        written.unkept_source.extend(path.clone());
                    }
                }
                self.append(&mut written, recording, &notes).await
            };
            write.await.map_err(|error| unrecorded(error, first))?;
        }
        Ok(all_linked)
    }

    /// Saves one content in the journal. If it cannot be kept, this gives a note that says why for
    /// each of its paths.
    async fn save(
        &self,
        recording: &Recording<'_>,
        id: ContentId,
        file: Unsaved<'_>,
    ) -> Result<Vec<(Class, Record)>> {
        let room_for = |class| recording.journal.room_for(class).into();
        let (source, output) =
            self.room.get_or_init(|| (room_for(Class::Source), room_for(Class::Output)));
        let class_of = |path: &VirtualPath| recording.build_output.class_of(path);
        let room =
            if file.paths.iter().any(|it| class_of(it) == Class::Source) { source } else { output };
        let why = match id.hash().zip(file.content) {
            Some((hash, Content::Bytes(bytes))) => {
                let doomed = recording.doomed.as_ref().filter(|it| file.paths == [&it.path]);
                if let Some((doomed, node)) = doomed.zip(file.node.as_ref()) {
                    let keep = |link| doomed.keep_as(link, node, &bytes);
                    if recording.journal.save_by_link(hash, node.size, room, keep) {
                        return Ok(Vec::new());
                    }
                }
                if recording.journal.save(hash, bytes, room).await? {
                    return Ok(Vec::new());
                }
                "for lack of room"
            }
            _ if file.node.is_some_and(|node| node.size > MAX_FILE_BYTES) => "being over 64 MiB",
            _ => "being unreadable, or too large for its store",
        };
        let text = format!("the old content was not kept, {why}");
        let note = |path: &VirtualPath| {
            (class_of(path), Record::Note { path: Some(path.clone()), text: text.clone() })
        };
        Ok(file.paths.into_iter().map(note).collect())
    }

    /// Records the outcome for each path, which comes with when the step last touched it. Those that
    /// are `gone`, in order, are not looked at.
    pub(super) async fn write_after(
        &self,
        recording: &Recording<'_>,
        touched: &BTreeMap<VirtualPath, Instant>,
        gone: &[VirtualPath],
    ) -> Result<Vec<Linked>> {
        let paths = &Vec::from_iter(touched.keys().cloned());
        let mut batches = Batches::new(&recording.tree, paths, gone, recording.skips_modes).await?;
        let mut all_linked = Vec::new();
        while let Some(batch) = batches.next().await {
            let mut written = self.written.lock().await;
            let mut records = Vec::new();
            for (path, read) in batch {
                // One that cannot be looked at is left open, as a kill would leave it.
                let Ok((seen, _)) = read else { continue };
                all_linked.extend(linked(path, &seen));
                written.outcomes.insert(path.clone(), seen.state.clone());
                let mixed = is_written_since(&seen, touched[path]);
                let record =
                    Record::After { time: now(), path: path.clone(), state: seen.state, mixed };
                records.push((recording.build_output.class_of(path), record));
            }
            self.append(&mut written, recording, &records).await?;
        }
        Ok(all_linked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn h3_a_lost_reply_from_the_journal_leaves_no_doubt_about_the_file() {
        let lost = Error::new(ErrorKind::OutcomeUnknown, "it may or may not have been made");
        let refusal = unrecorded(lost, &VirtualPath::root());
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        assert!(!refusal.message().contains("may or may not"), "{refusal}");
    }
}
