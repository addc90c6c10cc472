//! What a case is given, and the helpers that keep cases short.

use std::{fmt::Debug, ops::Deref, sync::Arc};

use agentfs_core::{
    Backend, BackendExt, Bytes, CallContext, ErrorKind, Filter, GlobOptions, GrepOptions,
    GrepResult, PathFilter, ReadOptions, Result, TextWindow, Upload, UploadOptions, VirtualPath,
};
use agentfs_kit::Namespace;
use futures::future::BoxFuture;

pub(crate) type Opening = BoxFuture<'static, Result<Arc<dyn Backend>, String>>;
pub(crate) type Scoped = Arc<dyn Fn(Namespace) -> Opening + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Fixture {
    backend: Arc<dyn Backend>,
    scoped: Option<Scoped>,
}

impl Deref for Fixture {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}

impl Fixture {
    pub(crate) fn new(backend: Arc<dyn Backend>, scoped: Option<Scoped>) -> Self {
        Self { backend, scoped }
    }

    pub(crate) async fn scope(&self, namespace: Namespace) -> Self {
        Self::new(self.scoped.as_ref().unwrap()(namespace).await.unwrap(), None)
    }

    pub(crate) async fn seed<P: AsRef<str>, B: AsRef<[u8]>>(&self, files: &[(P, B)]) -> Result<()> {
        let upload = |(path, bytes): &(P, B)| {
            Upload::new(p(path.as_ref()), Bytes::copy_from_slice(bytes.as_ref()))
        };
        let answers = self.upload(files.iter().map(upload).collect(), UploadOptions::new()).await;
        assert_eq!(answers.len(), files.len());
        answers.into_iter().try_for_each(|answer| answer.map(drop))
    }

    /// Makes files whose content is `x` and a line end.
    pub(crate) async fn touch(&self, paths: &[impl AsRef<str>]) -> Result<()> {
        self.seed(&paths.iter().map(|path| (path.as_ref(), "x\n")).collect::<Vec<_>>()).await
    }

    /// Whether `path` is a mount or on the way to one, and so a directory from the start.
    pub(crate) fn is_fixed(&self, path: &VirtualPath) -> bool {
        self.capabilities().mounts().iter().any(|mount| mount.path.starts_with(path))
    }

    /// The names in a directory, less those that mounts put there.
    pub(crate) async fn names(&self, dir: &str) -> Result<Vec<String>> {
        let entries = self.list(dir).await?.into_iter();
        Ok(entries
            .filter(|entry| !self.is_fixed(&entry.path))
            .map(|entry| entry.listed_name())
            .collect())
    }

    pub(crate) async fn globbed(&self, root: &str, options: GlobOptions) -> Result<Vec<String>> {
        Ok(self.glob(&p(root), options).await?.files.iter().map(ToString::to_string).collect())
    }

    pub(crate) async fn all_files(&self) -> Result<Vec<String>> {
        self.globbed("/", GlobOptions::all()).await
    }

    pub(crate) async fn grepped(&self, root: &str, options: GrepOptions) -> Result<Vec<String>> {
        Ok(lines(&self.grep(&p(root), options).await?))
    }

    pub(crate) async fn window(&self, path: &str, options: ReadOptions) -> Result<TextWindow> {
        Ok(self.read(&p(path), options).await?.text().unwrap().clone())
    }
}

pub(crate) const NOTHING: [&str; 0] = [];

pub(crate) fn p(path: &str) -> VirtualPath {
    VirtualPath::parse(path).unwrap()
}

/// A result as `grep -n` prints it: `path:number:text`, with `-` for a line of context.
pub(crate) fn lines(found: &GrepResult) -> Vec<String> {
    let lines = found.files.iter().flat_map(|file| file.lines.iter().map(move |line| (file, line)));
    let show = |(file, line): (&agentfs_core::FileMatches, &agentfs_core::Line)| {
        let mark = if line.is_match() { ':' } else { '-' };
        format!("{}:{}{mark}{}", file.path, line.number, line.text)
    };
    lines.map(show).collect()
}

/// Asserts that a call failed in this way, and gives its message.
#[track_caller]
pub(crate) fn fails<T: Debug>(kind: ErrorKind, answer: Result<T>) -> String {
    match answer {
        Err(error) if error.kind() == kind => error.to_string(),
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// Hides one path and all beneath it.
#[derive(Debug)]
pub(crate) struct Hide(pub(crate) VirtualPath);

impl PathFilter for Hide {
    fn admits(&self, path: &VirtualPath) -> bool {
        !path.starts_with(&self.0)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }
}

pub(crate) fn hiding(path: &str) -> CallContext {
    CallContext::new().filter(Filter::default().and(Hide(p(path))))
}

pub(crate) fn utf16le(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// "数据库已经完成备份，请先检查配置文件。" and a line end, in GBK.
pub(crate) const GBK: &[u8] =
    b"\xca\xfd\xbe\xdd\xbf\xe2\xd2\xd1\xbe\xad\xcd\xea\xb3\xc9\xb1\xb8\xb7\xdd\xa3\xac\
    \xc7\xeb\xcf\xc8\xbc\xec\xb2\xe9\xc5\xe4\xd6\xc3\xce\xc4\xbc\xfe\xa1\xa3\n";

pub(crate) const PROSE: &str =
    "L’été est déjà passé — “très vite”, à côté de la forêt. Ça m’étonne. 备份完成。\n";
pub(crate) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR needle\n";
