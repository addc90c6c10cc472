use std::future::Future;

use bytes::Bytes;

use crate::{
    Action, Backend, CallContext, Content, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, GlobOptions, GrepOptions, GrepResult, LsOptions,
    Outcome, ReadOptions, Replacement, Result, StatOptions, Upload, UploadOptions, VirtualPath,
    WriteOptions, Written,
};

/// Short forms of the everyday calls, for every [`Backend`].
pub trait BackendExt: Backend {
    /// Whether there is a file or a directory at `path`.
    fn exists(&self, path: &str) -> impl Future<Output = Result<bool>> + Send {
        async move {
            match self.stat(&path.parse()?, StatOptions::new()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                found => found.map(|_| true),
            }
        }
    }

    /// All the direct children of a directory.
    fn list(&self, path: &str) -> impl Future<Output = Result<Vec<Entry>>> + Send {
        async move { Ok(self.ls(&path.parse()?, LsOptions::new()).await?.entries) }
    }

    /// All of a text file, decoded, with LF for each line end.
    fn read_text(&self, path: &str) -> impl Future<Output = Result<String>> + Send {
        async move {
            let path = path.parse()?;
            match self.read(&path, ReadOptions::new().limit(u64::MAX).raw(true)).await?.content {
                Content::Text(window) if window.next_offset.is_none() => Ok(window.text),
                Content::Text(_) => Err(Error::new(ErrorKind::TooLarge, "too large to read whole")),
                Content::Binary(_) => Err(Error::new(ErrorKind::NotText, "is a binary file")),
            }
            .map_err(|error| error.at(&path))
        }
    }

    /// All of a file, byte for byte.
    fn read_bytes(&self, path: &str) -> impl Future<Output = Result<Bytes>> + Send {
        async move { Ok(self.download_one(&path.parse()?, DownloadOptions::new()).await?.bytes) }
    }

    /// Creates or overwrites a text file.
    fn write_text(&self, path: &str, text: &str) -> impl Future<Output = Result<Written>> + Send {
        async move { self.write(&path.parse()?, text, WriteOptions::new()).await }
    }

    /// Adds text to the end of a file, which is created if it is missing.
    fn append_text(&self, path: &str, text: &str) -> impl Future<Output = Result<Written>> + Send {
        async move { self.write(&path.parse()?, text, WriteOptions::new().append(true)).await }
    }

    /// Creates or overwrites a file with these bytes.
    fn write_bytes(
        &self,
        path: &str,
        bytes: impl Into<Bytes> + Send,
    ) -> impl Future<Output = Result<Written>> + Send {
        async move { self.upload_one(Upload::new(path.parse()?, bytes), UploadOptions::new()).await }
    }

    /// Replaces the only occurrence of `old` in a file.
    fn replace(
        &self,
        path: &str,
        old: &str,
        new: &str,
    ) -> impl Future<Output = Result<Edited>> + Send {
        async move { self.edit(&path.parse()?, EditOptions::new([Replacement::new(old, new)])).await }
    }

    /// Deletes a file, or a directory with all that it holds.
    fn remove(&self, path: &str) -> impl Future<Output = Result<Deleted>> + Send {
        async move { self.delete(&path.parse()?, DeleteOptions::new()).await }
    }

    /// The files that match a glob, from the root. Use [`Backend::glob`] to learn of gaps.
    fn find(&self, pattern: &str) -> impl Future<Output = Result<Vec<Entry>>> + Send {
        async move { Ok(self.glob(&VirtualPath::root(), GlobOptions::new(pattern)).await?.files) }
    }

    /// The lines that hold `text`, in any file.
    fn search(&self, text: &str) -> impl Future<Output = Result<GrepResult>> + Send {
        async move { self.grep(&VirtualPath::root(), GrepOptions::new(text)).await }
    }

    /// Takes an action on real files. It gives `None` if the backend has [none](Backend::nodes).
    fn perform_on_nodes(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> impl Future<Output = Result<Option<Outcome>>> + Send {
        async move {
            match self.nodes() {
                Some(nodes) => nodes.perform(path, action, context).await,
                None => Ok(None),
            }
        }
    }

    /// An upload of one file.
    fn upload_one(
        &self,
        file: Upload,
        options: UploadOptions,
    ) -> impl Future<Output = Result<Written>> + Send {
        async move { only_answer(self.upload(vec![file], options).await) }
    }

    /// A download of one file.
    fn download_one(
        &self,
        path: &VirtualPath,
        options: DownloadOptions,
    ) -> impl Future<Output = Result<Download>> + Send {
        async move { only_answer(self.download(std::slice::from_ref(path), options).await) }
    }
}

impl<T: Backend + ?Sized> BackendExt for T {}

fn only_answer<T>(mut answers: Vec<Result<T>>) -> Result<T> {
    answers.pop().unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "the backend gave no answer")))
}
