//! Where the content of a plan's files comes from.

use agentfs_core::{
    DownloadOptions, Error, ErrorKind, Opening, Precondition, Result, Version, VirtualPath,
    async_trait,
};

use crate::{Content, ContentId, Tree};

/// What is held at once is a batch of this many bytes, or one larger file (rule U1).
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_FILES: usize = 256;

/// A file whose content is wanted.
#[derive(Debug, Clone)]
pub struct Request {
    /// Its path in the source.
    pub from: VirtualPath,
    /// Where it is going.
    pub to: VirtualPath,
    /// The content that is expected.
    pub id: ContentId,
    /// Its size, or 0 if that is not known.
    pub size: u64,
}

/// Has the content of a plan's files.
#[async_trait]
pub trait Source: Sync {
    /// Answers for each file in order. To bound its memory, it may stop after any of them.
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>>;

    /// Copies a file into the plan's tree with no download, and gives the copy's version. With
    /// `None`, the default, nothing has changed, and the file is fetched instead.
    async fn copy(&self, file: &Request, precondition: &Precondition) -> Result<Option<Version>> {
        let _ = (file, precondition);
        Ok(None)
    }

    /// Whether it still has `from`. If not, a copy may be all that there is, and is not taken back.
    async fn still_has(&self, from: &VirtualPath) -> bool {
        let _ = from;
        true
    }
}

/// For a plan that holds all of its content.
#[async_trait]
impl Source for () {
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        files.iter().map(|file| Err(Error::not_found(&file.from))).collect()
    }
}

#[async_trait]
impl Source for Tree<'_> {
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        let files = first_batch(files, |file| file.size);
        if let [file] = files
            && file.size > BATCH_BYTES
            && let Some(large) = self.open_large(&file.from).await.transpose()
        {
            return vec![large];
        }
        let paths = Vec::from_iter(files.iter().map(|file| file.from.clone()));
        let options = DownloadOptions::new().context(self.context_among(paths.iter()));
        let mut contents = Vec::with_capacity(paths.len());
        for (answer, path) in self.backend.download(&paths, options).await.into_iter().zip(&paths) {
            contents.push(match answer {
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    self.open_large(path).await.and_then(|large| large.ok_or(error))
                }
                answer => answer.map(|file| Content::Bytes(file.bytes)),
            });
        }
        contents
    }

    async fn still_has(&self, from: &VirtualPath) -> bool {
        matches!(self.describe(from).await, Ok(Some(_)))
    }
}

impl Tree<'_> {
    async fn open_large(&self, path: &VirtualPath) -> Result<Option<Content>> {
        let opened = self.open(path, Opening::default().read(true)).await?;
        Ok(opened.map(|(file, _)| Content::Large(file)))
    }
}

/// Cuts `items` into runs of at most `max_items` and `max_bytes`. A larger item goes by itself.
pub fn batches<T>(
    mut items: &[T],
    max_items: usize,
    max_bytes: u64,
    bytes_of: impl Fn(&T) -> u64,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0_u64;
        let fitting = items.iter().take(max_items).take_while(|item| {
            bytes = bytes.saturating_add(bytes_of(item));
            bytes <= max_bytes
        });
        items.split_off(..fitting.count().max(1))
    })
}

/// The first of the batches that a plan works in.
pub(crate) fn first_batch<T>(items: &[T], bytes_of: impl Fn(&T) -> u64) -> &[T] {
    batches(items, BATCH_FILES, BATCH_BYTES, bytes_of).next().unwrap_or_default()
}

/// Fetches any number of files, a batch at a time.
pub struct Fetcher<'a> {
    source: &'a dyn Source,
    rest: &'a [Request],
}

impl std::fmt::Debug for Fetcher<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fetcher").field("left", &self.rest.len()).finish_non_exhaustive()
    }
}

impl<'a> Fetcher<'a> {
    /// Starts before the first of `files`.
    pub fn new(source: &'a dyn Source, files: &'a [Request]) -> Self {
        Self { source, rest: files }
    }

    /// Gives `None` after the last.
    pub async fn next(&mut self) -> Option<Vec<(&'a Request, Result<Content>)>> {
        let batch = first_batch(self.rest, |file| file.size);
        let first = batch.first()?;
        let mut contents = self.source.fetch(batch).await;
        if contents.is_empty() {
            contents.push(Err(Error::new(ErrorKind::Other, "was not fetched").at(&first.from)));
        }
        self.rest = &self.rest[contents.len().min(batch.len())..];
        Some(batch.iter().zip(contents).collect())
    }
}
