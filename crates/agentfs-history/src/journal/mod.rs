//! The journal's files, in any backend. `docs/formats.md` describes them.
//!
//! Several processes may share one journal. Each step has one writer, which got its number by
//! creating its first file.

mod contents;
mod records;
mod steps;
mod trim;

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{Backend, CallContext, ErrorKind, Precondition, Result, VirtualPath};
use serde::{Deserialize, Serialize};

use crate::{
    check_format, lines,
    tree::{self, Tree},
    unless_missing,
};

pub(crate) use records::{Class, Heading, Labels, Record, StoredStep};
pub(crate) use steps::{Listed, StepWriter};

/// Format 1 lacked only the files that are kept whole.
const FORMAT: u64 = 2;
const STEPS: &str = "steps";
const CONTENTS: &str = "contents";
/// Where a trim sets content aside, until it is sure that no newer step needs it.
const TRASH: &str = "trash";

#[derive(Debug, Clone)]
pub(crate) struct Journal {
    tree: Tree,
    max_bytes: u64,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// The newest step that this process knows of.
    newest: tokio::sync::Mutex<Option<u64>>,
    growth: trim::Growth,
    /// Where its files are, if they are on a disk.
    host_dir: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct FormatFile {
    format: u64,
}

fn path_of(relative: &str) -> Result<VirtualPath> {
    VirtualPath::root().join(relative)
}

impl Journal {
    pub(crate) fn new(backend: Arc<dyn Backend>, max_bytes: u64) -> Self {
        let host_dir = backend.capabilities().mounts().first().and_then(|it| it.host_dir.clone());
        Self {
            tree: Tree::unfiltered(&backend, &CallContext::new()),
            max_bytes,
            shared: Arc::new(Shared { host_dir, ..Shared::default() }),
        }
    }

    /// The same journal, for use on the call's own thread if it has one.
    pub(crate) fn for_call(&self, context: &CallContext) -> Self {
        let mut journal = self.clone();
        journal.tree.context.may_block = context.may_block;
        journal
    }

    /// How much content one step may save.
    pub(crate) fn room_for(&self, class: Class) -> u64 {
        let quarters = if class == Class::Source { 3 } else { 1 };
        self.max_bytes / 4 * quarters
    }

    /// Fails for a newer format. Gives the journal's, if it has been begun.
    async fn check_format(&self) -> Result<Option<u64>> {
        let Some(bytes) =
            unless_missing(lines::download(&self.tree, &path_of("format.json")?).await)?
        else {
            return Ok(None);
        };
        let found = lines::decode::<FormatFile>(&bytes, "history")?.records;
        let format = found.first().map_or(0, |file| file.format);
        check_format("history", format, FORMAT).map(|()| Some(format))
    }

    /// An older format becomes today's, so that an older release does not trim what it cannot read.
    async fn begin_or_check(&self) -> Result<()> {
        let precondition = match self.check_format().await? {
            Some(FORMAT) => return Ok(()),
            Some(_) => Precondition::Any,
            None => Precondition::Absent,
        };
        let text = format!("{{\"format\":{FORMAT}}}\n");
        match self.tree.upload(&path_of("format.json")?, text.into(), precondition).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.check_format().await.map(drop)
            }
            begun => begun,
        }
    }

    /// The steps go first, so that none is left without its content.
    pub(crate) async fn erase(&self) -> Result<()> {
        self.check_format().await?;
        for name in [STEPS, CONTENTS, TRASH, "format.json"] {
            tree::delete(&self.tree, &path_of(name)?).await?;
        }
        Ok(())
    }
}
