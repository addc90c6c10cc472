use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Backend, BackendExt, Bytes, CallContext, Capabilities, Capability, Content, DeleteOptions,
    Deleted, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GrepOptions, GrepResult,
    Proposal, Proposed, ReadOptions, ReadResult, Result, StatOptions, Upload, UploadOptions,
    VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{
    Change, Layer, Layered, Settings, check_rest,
    documents::{is_document, is_notebook},
    unblock,
};
use agentfs_state::State;

use crate::{
    limits::Limits,
    notebook_edit,
    overwrite::check_overwrite,
    picture, search,
    view::{Kind, Places, Unreadable, View},
    views::Views,
};

/// What the cache holds if it is in memory.
const MEMORY_BYTES: u64 = 256 << 20;

/// A backend whose documents read and search as text, and whose images fit a model (rules I1 to I8).
///
/// Downloads, [raw](field@ReadOptions::raw) reads and commands get the files as they are.
#[derive(Debug, Clone)]
pub struct Documents(Layered<AsText>);

agentfs_core::forward_backend!(Documents, |this| this.0);

#[derive(Debug)]
struct AsText(Arc<Views>);

/// Sets up [`Documents`].
#[derive(Debug)]
#[must_use]
pub struct DocumentsBuilder {
    files: Arc<dyn Backend>,
    cache: Option<Arc<dyn Backend>>,
    limits: Limits,
}

impl DocumentsBuilder {
    /// Keeps extracted text here, where nothing else may be kept and no agent may look. The
    /// default is 256 MiB of memory.
    pub fn cache(self, cache: impl Backend + 'static) -> Self {
        Self { cache: Some(Arc::new(cache)), ..self }
    }

    /// Sets how long one document's extraction may take. The default is 20 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Sets how many bytes the compressed parts of one document may unpack to. The default is 256 MiB.
    pub fn max_expanded_bytes(mut self, bytes: u64) -> Self {
        self.limits.max_expanded_bytes = bytes;
        self
    }

    /// Sets how much text one document may have. The default is 32 MiB.
    pub fn max_text_bytes(mut self, bytes: u64) -> Self {
        self.limits.max_text_bytes = bytes;
        self
    }

    /// Whether a search looks for documents in a large store, which takes a listing of all its files.
    /// The default is yes. Otherwise the search says that it has not, unless its glob asks for them.
    pub fn lists_large_stores(mut self, lists: bool) -> Self {
        self.limits.lists_large_stores = lists;
        self
    }

    /// The backend. Nothing is extracted until it is read or searched.
    pub fn build(self) -> Documents {
        let cache =
            self.cache.unwrap_or_else(|| Arc::new(State::new().with_max_bytes(MEMORY_BYTES)));
        Documents(Layered::new(AsText(Arc::new(Views::new(self.files, cache, self.limits)))))
    }
}

impl Documents {
    /// Starts from the backend that has the files.
    pub fn builder(files: impl Backend + 'static) -> DocumentsBuilder {
        DocumentsBuilder { files: Arc::new(files), cache: None, limits: Limits::default() }
    }
}

impl AsText {
    async fn upload_for_a_tool(&self, file: Upload, options: UploadOptions) -> Result<Written> {
        if is_document(&file.path) {
            check_overwrite(&self.0, &file.path, file.bytes.clone(), &options.context).await?;
        }
        self.0.files.upload_one(file, options).await
    }

    async fn read_document(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        let files = &self.0.files;
        let file = files.stat(path, StatOptions::new().context(options.context.clone())).await?;
        if file.is_dir {
            return files.read(path, options).await;
        }
        match self.0.get(file, &options.context).await? {
            (_, Ok(View { kind: Kind::Plain, .. })) => files.read(path, options).await,
            (file, Ok(view)) => unblock(move || page(file, &view, &options)).await,
            // A model can read a scan for itself.
            (_, Err(why @ Unreadable::Scanned)) => {
                let mut read = files.read(path, options).await?;
                let Content::Binary(file) = &mut read.content else {
                    return Err(unreadable(path, why));
                };
                file.note = Some(format!("The document {why}, so grep does not search it."));
                Ok(read)
            }
            (_, Err(why)) => Err(unreadable(path, why)),
        }
    }
}

fn page(file: Entry, view: &View, options: &ReadOptions) -> Result<ReadResult> {
    let mut read = agentfs_kit::read(file, view.text.clone().into(), options, &Settings::new())?;
    if let Content::Text(window) = &mut read.content {
        window.place = Places::new(view).of(window.first_line.max(1));
    }
    Ok(read)
}

fn unreadable(path: &VirtualPath, why: Unreadable) -> Error {
    let kind = match why {
        Unreadable::Scanned
        | Unreadable::Encrypted
        | Unreadable::Broken
        | Unreadable::OtherFormat => ErrorKind::NotText,
        _ => ErrorKind::TooLarge,
    };
    Error::new(kind, why.to_string()).at(path)
}

/// A program that opens a file needs its real bytes, and not the text that a reader is shown.
fn is_for_a_reader(context: &CallContext) -> bool {
    !context.from_program
}

/// A patch is stored by an upload. An application's own may be of anything.
fn is_from_a_tool(context: &CallContext) -> bool {
    context.tool_call.is_some() && is_for_a_reader(context)
}

#[async_trait]
impl Layer for AsText {
    const FILTERS: bool = false;

    fn inner(&self) -> &dyn Backend {
        &*self.0.files
    }

    fn allow_change(&self, _: &VirtualPath, _: Change) -> Result<()> {
        Ok(())
    }

    fn allow_read(&self, _: &VirtualPath) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        self.0.files.capabilities().with(Capability::Documents)
    }

    async fn read(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: ReadOptions,
    ) -> Result<ReadResult> {
        if options.raw || !is_for_a_reader(&options.context) {
            self.0.files.read(path, options).await
        } else if is_document(path) {
            self.read_document(path, options).await
        } else {
            picture::read(&*self.0.files, path, options, self.0.limits.timeout).await
        }
    }

    async fn write(
        self: &Arc<Self>,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        if is_document(path) && is_for_a_reader(&options.context) {
            // Whatever is appended to a document, it is one no more.
            let new = if options.append { Bytes::new() } else { text.to_owned().into() };
            check_overwrite(&self.0, path, new, &options.context).await?;
        }
        self.0.files.write(path, text, options).await
    }

    async fn edit(self: &Arc<Self>, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        if is_notebook(path) && is_for_a_reader(&options.context) {
            return notebook_edit::edit(&self.0, path, options).await;
        }
        self.0.files.edit(path, options).await
    }

    async fn delete(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: DeleteOptions,
    ) -> Result<Deleted> {
        // A build deletes thousands of files, one by one.
        let may_have_text = is_document(path) || is_for_a_reader(&options.context);
        let forgets = may_have_text && !options.dry_run;
        let deleted = self.0.files.delete(path, options).await?;
        if forgets {
            self.0.cache.forget(path).await;
        }
        Ok(deleted)
    }

    async fn grep(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        search::grep(&self.0, path, options).await
    }

    async fn upload(
        self: &Arc<Self>,
        files: Vec<Upload>,
        options: UploadOptions,
    ) -> Vec<Result<Written>> {
        if !is_from_a_tool(&options.context) || !files.iter().any(|file| is_document(&file.path)) {
            return self.0.files.upload(files, options).await;
        }
        let mut answers = Vec::new();
        for file in files {
            answers.push(self.upload_for_a_tool(file, options.clone()).await);
        }
        answers
    }

    async fn check(self: &Arc<Self>, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let mut refusals = Vec::new();
        for at_one_path in changes.chunk_by(|a, b| a.path == b.path) {
            // A document that is removed first is not overwritten.
            if let [Proposal { path, change: Proposed::File(new) }] = at_one_path
                && is_from_a_tool(&context)
                && is_document(path)
            {
                refusals.extend(check_overwrite(&self.0, path, new.clone(), &context).await.err());
            }
        }
        check_rest(self.inner(), changes, refusals, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.0.files.executor()
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.0.files.may_bypass(dir)
    }
}
