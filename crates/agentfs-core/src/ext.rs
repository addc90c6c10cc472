use bytes::Bytes;

use crate::{
    Action, Backend, CallContext, Content, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, GlobOptions, GrepOptions, GrepResult, LsOptions,
    Outcome, ReadOptions, Replacement, Result, StatOptions, Upload, UploadOptions, VirtualPath,
    WriteOptions, Written,
};

/// Short forms of the everyday calls, for every [`Backend`].
#[allow(async_fn_in_trait, reason = "a caller sees the one impl, and that its futures are Send")]
pub trait BackendExt: Backend {
    /// Whether there is a file or a directory at `path`.
    async fn exists(&self, path: &str) -> Result<bool> {
        match self.stat(&path.parse()?, StatOptions::new()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// All the direct children of a directory.
    async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        Ok(self.ls(&path.parse()?, LsOptions::new()).await?.entries)
    }

    /// All of a text file, decoded, with LF for each line end.
    async fn read_text(&self, path: &str) -> Result<String> {
        let path = path.parse()?;
        match self.read(&path, ReadOptions::new().limit(u64::MAX).raw(true)).await?.content {
            Content::Text(window) if window.next_offset.is_none() => Ok(window.text),
            Content::Text(_) => Err(Error::new(ErrorKind::TooLarge, "too large to read whole")),
            Content::Binary(_) => Err(Error::new(ErrorKind::NotText, "is a binary file")),
        }
        .map_err(|error| error.at(&path))
    }

    /// All of a file, byte for byte.
    async fn read_bytes(&self, path: &str) -> Result<Bytes> {
        Ok(self.download_one(&path.parse()?, DownloadOptions::new()).await?.bytes)
    }

    /// Creates or overwrites a text file.
    async fn write_text(&self, path: &str, text: &str) -> Result<Written> {
        self.write(&path.parse()?, text, WriteOptions::new()).await
    }

    /// Adds text to the end of a file, which is created if it is missing.
    async fn append_text(&self, path: &str, text: &str) -> Result<Written> {
        self.write(&path.parse()?, text, WriteOptions::new().append(true)).await
    }

    /// Creates or overwrites a file with these bytes.
    async fn write_bytes(&self, path: &str, bytes: impl Into<Bytes> + Send) -> Result<Written> {
        self.upload_one(Upload::new(path.parse()?, bytes), UploadOptions::new()).await
    }

    /// Replaces the only occurrence of `old` in a file.
    async fn replace(&self, path: &str, old: &str, new: &str) -> Result<Edited> {
        self.edit(&path.parse()?, EditOptions::new([Replacement::new(old, new)])).await
    }

    /// Deletes a file, or a directory with all that it holds.
    async fn remove(&self, path: &str) -> Result<Deleted> {
        self.delete(&path.parse()?, DeleteOptions::new()).await
    }

    /// The files that match a glob, from the root. Use [`Backend::glob`] to learn of gaps.
    async fn find(&self, pattern: &str) -> Result<Vec<Entry>> {
        Ok(self.glob(&VirtualPath::root(), GlobOptions::new(pattern)).await?.files)
    }

    /// The lines that hold `text`, in any file.
    async fn search(&self, text: &str) -> Result<GrepResult> {
        self.grep(&VirtualPath::root(), GrepOptions::new(text)).await
    }

    /// Takes an action on real files. It gives `None` if the backend has [none](Backend::nodes).
    async fn perform_on_nodes(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        match self.nodes() {
            Some(nodes) => nodes.perform(path, action, context).await,
            None => Ok(None),
        }
    }

    /// An upload of one file.
    async fn upload_one(&self, file: Upload, options: UploadOptions) -> Result<Written> {
        only_answer(self.upload(vec![file], options).await)
    }

    /// A download of one file.
    async fn download_one(&self, path: &VirtualPath, options: DownloadOptions) -> Result<Download> {
        only_answer(self.download(std::slice::from_ref(path), options).await)
    }
}

impl<T: Backend + ?Sized> BackendExt for T {}

fn only_answer<T>(mut answers: Vec<Result<T>>) -> Result<T> {
    answers.pop().unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "the backend gave no answer")))
}
