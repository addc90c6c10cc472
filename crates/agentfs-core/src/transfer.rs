use std::fmt;

use async_trait::async_trait;
use derive_setters::Setters;

use crate::{CallContext, Filter, Result, VirtualPath};

/// Moves and copies files and trees within one backend (rules V1 to V5).
///
/// Callers should use `agentfs_kit::transfer`, which also serves a backend that has no mover.
#[async_trait]
pub trait Mover: fmt::Debug + Send + Sync {
    /// Moves or copies `source`, so that it is at `destination`.
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred>;
}

/// Options of [`Mover::transfer`].
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct TransferOptions {
    /// The source goes. Otherwise it is a copy.
    pub is_move: bool,
    /// Replace a file that is there, or merge into a directory that is.
    pub overwrite: bool,
    /// It stands for a program's `rename`. A disk then replaces what the system would, such as a
    /// read-only file, and leaves syncing to the program.
    pub is_system_call: bool,
    /// Make the checks and count the files, but change nothing.
    pub dry_run: bool,
    /// What may be taken, besides the context's filter. Reading and writing have different rules.
    pub source_filter: Filter,
    /// What may be written, besides the context's filter.
    pub destination_filter: Filter,
    /// What travels with the call.
    pub context: CallContext,
}

impl TransferOptions {
    /// A move that overwrites nothing.
    pub fn moving() -> Self {
        Self::copying().is_move(true)
    }

    /// A copy that overwrites nothing.
    pub fn copying() -> Self {
        Self::default()
    }

    /// `move` or `copy`.
    pub fn verb(&self) -> &'static str {
        if self.is_move { "move" } else { "copy" }
    }

    /// The context of whatever is done to the source.
    pub fn source_context(&self) -> CallContext {
        self.context.clone().filter(self.context.filter.and_all(&self.source_filter))
    }

    /// The context of whatever is done to the destination.
    pub fn destination_context(&self) -> CallContext {
        self.context.clone().filter(self.context.filter.and_all(&self.destination_filter))
    }
}

/// What a move or a copy carried.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transferred {
    /// How many files. Directories are not counted.
    pub files: u64,
}

constructor!(Transferred(files: u64));
