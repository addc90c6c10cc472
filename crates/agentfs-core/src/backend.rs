use std::fmt;

use async_trait::async_trait;

use crate::{
    CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions, EditOptions,
    Edited, Entry, Error, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing,
    LsOptions, Mover, Nodes, Proposal, ReadOptions, ReadResult, Result, StatOptions, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written,
};

/// A tree of files that an agent can work in.
///
/// The rule ids below are those of the conformance suite, which any implementation can run. Most
/// authors should implement `agentfs_kit::Storage` instead, and get all of this from its adapter.
///
/// An option that a backend cannot honour is [`Unsupported`](crate::ErrorKind::Unsupported), and
/// is never ignored.
#[async_trait]
pub trait Backend: fmt::Debug + Send + Sync {
    /// What this backend can do.
    fn capabilities(&self) -> Capabilities;

    /// Describes one file or directory, without touching content.
    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry>;

    /// Lists the direct children of a directory (L1).
    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing>;

    /// Reads some lines of a text file, or all of a binary one (R1, R2).
    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult>;

    /// Stores text atomically, creating parents as needed (W1 to W3). A text file that is there keeps
    /// its encoding, BOM and line ends (W6), and any other gets the text as UTF-8.
    async fn write(&self, path: &VirtualPath, text: &str, options: WriteOptions)
    -> Result<Written>;

    /// Replaces exact strings in a text file, and leaves every other byte alone (E1 to E4).
    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited>;

    /// Deletes a file, or a directory with all that it holds (D1).
    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted>;

    /// Finds files by name beneath a directory (G1, G2).
    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult>;

    /// Finds lines in one file, or in the files beneath a directory (S1 to S3).
    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult>;

    /// Stores whole files, and answers for each in order (B1). The batch is not atomic.
    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>>;

    /// Fetches whole files, and answers for each in order (B1).
    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>>;

    /// What would be refused if all of `changes` were made, as an error at each such path. It
    /// writes nothing and asks nobody, and a quota judges their net result.
    ///
    /// They are in the order of their paths, and a removal comes before what takes its place. With
    /// the default, a refusal comes only when the change is made.
    async fn check(&self, _changes: &[Proposal], _context: CallContext) -> Vec<Error> {
        Vec::new()
    }

    /// The way to run commands, if this backend has one.
    fn executor(&self) -> Option<&dyn Executor>;

    /// This backend's own way to move and copy, if it has one.
    ///
    /// With the default, files are downloaded, uploaded and deleted through the methods above. So
    /// a wrapper that knows nothing of moves still sees, and can refuse, all that one does.
    fn mover(&self) -> Option<&dyn Mover> {
        None
    }

    /// The way to this backend's real files, if it has any.
    ///
    /// With the default, a mount holds each open file whole, and uses the methods above.
    fn nodes(&self) -> Option<&dyn Nodes> {
        None
    }

    /// Whether a program may work directly on the files beneath `dir`, since nothing here needs to
    /// judge or record what it does. It is not about the mounts beneath `dir`, nor about whether
    /// the files are read-only, which the [capabilities](Self::capabilities) tell.
    ///
    /// With the default, a command's every read and write comes through this backend.
    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        let _ = dir;
        false
    }
}
