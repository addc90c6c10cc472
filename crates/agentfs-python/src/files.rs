//! The methods of Deep Agents' `BackendProtocol`. A failure raises, and the shim puts it in
//! `error`.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{
    Backend, BackendExt, Bytes, Capability, Content, DownloadOptions, EditOptions, Error,
    ErrorKind, ExecuteOptions, GlobOptions, GrepOptions, Mount, ReadOptions, Replacement, Result,
    TransferOptions, Upload, UploadOptions, VirtualPath,
};
use agentfs_tools::ToolOptions;
use base64::{Engine, engine::general_purpose::STANDARD};
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{
    binding::Binding,
    call::Call,
    history::Changes,
    links,
    results::{self, FileInfo, batch_error},
};

/// Just inside the middleware's own timeouts, so that a slow search gives what it has.
const GLOB_TIME: Duration = Duration::from_secs(9);
const GREP_TIME: Duration = Duration::from_secs(30);
/// Of a longer line, `grep` gives the part around the match (rule U1).
const MAX_LINE_BYTES: usize = 16 << 10;
/// The largest file that `read` gives as base64 (rule M5).
const MAX_MEDIA_BYTES: u64 = 10 << 20;

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Files {
    /// If there is a binding, this only shows what kind of backend that gives.
    pub(crate) backend: Arc<dyn Backend>,
    /// A URL has none.
    pub(crate) binding: Option<Binding>,
    /// Those of the config file, if there is one.
    pub(crate) tool_options: ToolOptions,
    /// What tells these files from the source's others.
    #[pyo3(get)]
    pub(crate) namespace: Vec<String>,
}

impl Files {
    pub(crate) fn call<T, F>(
        &self,
        work: impl FnOnce(Arc<dyn Backend>) -> F + Send + 'static,
    ) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let backend = self.backend.clone();
        let binding = self.binding.clone();
        let work = async {
            let Some(binding) = binding else { return work(backend).await };
            let opened = binding.opened().await?;
            work(opened.backend.clone()).await
        };
        Call::new(async {
            work.await.map_err(|error| {
                agentfs_kit::log_failure(&error);
                PyValueError::new_err(results::describe(&error))
            })
        })
    }
}

/// The protocol takes only absolute paths in a batch.
fn batch_path(path: &str) -> Result<VirtualPath> {
    if !path.starts_with('/') {
        return Err(Error::new(ErrorKind::InvalidPath, "not absolute"));
    }
    path.parse()
}

/// One answer for each path of a batch, of which only those that parsed were sent.
fn merge<T>(parsed: Vec<Result<VirtualPath>>, answers: Vec<Result<T>>) -> Vec<Result<T>> {
    agentfs_kit::merge_refusals(parsed.into_iter().map(|path| path.map(drop)), answers)
}

#[pymethods]
impl Files {
    #[getter]
    fn can_execute(&self) -> bool {
        self.backend.executor().is_some()
    }

    /// The mounts that are host directories, by path.
    fn host_dirs(&self) -> Call {
        self.call(|fs| async move {
            let on_host = |it: &Mount| Some((it.path.to_string(), it.host_dir.clone()?));
            Ok(fs.capabilities().mounts().iter().filter_map(on_host).collect::<HashMap<_, _>>())
        })
    }

    fn changes(&self) -> PyResult<Changes> {
        let message = "a history or a draft takes open_project or open_config";
        self.binding.clone().map(Changes).ok_or_else(|| PyValueError::new_err(message))
    }

    fn real_path(&self, path: String) -> Call {
        self.call(
            move |fs| async move { Ok(links::real_path(&*fs, path.parse()?).await?.to_string()) },
        )
    }

    /// Where a directory is only the start of its files' paths, one that has none yet is empty, as
    /// in Deep Agents' own store. Its skills middleware would put an error in the system prompt.
    fn ls(&self, path: String) -> Call {
        self.call(move |fs| async move {
            let capabilities = fs.capabilities();
            let is_on_disk =
                capabilities.mount_of(&path.parse()?).is_some_and(|it| it.host_dir.is_some());
            let is_remote =
                capabilities.mounts().len() == 1 && capabilities.has(Capability::EmptyDirectories);
            let entries = match fs.list(&path).await {
                Err(error) if error.kind() == ErrorKind::NotFound && !is_on_disk && !is_remote => {
                    Vec::new()
                }
                listed => listed?,
            };
            Ok(results::Ls { entries: entries.into_iter().map(FileInfo).collect() })
        })
    }

    /// Deep Agents makes a media block of any file with a media name, so that needs base64.
    fn read(&self, path: String, offset: i64, limit: i64, has_media_name: bool) -> Call {
        let at_least_0 = |number: i64| number.try_into().unwrap_or_default();
        let options = if has_media_name {
            // It takes the type from the name too, so the bytes must be the file's own.
            ReadOptions::new().limit(0).raw(true)
        } else {
            ReadOptions::new().offset(at_least_0(offset)).limit(at_least_0(limit))
        };
        self.call(move |fs| async move {
            let file = fs.read(&path.parse()?, options.max_binary_bytes(MAX_MEDIA_BYTES)).await?;
            let bytes = match file.content {
                Content::Binary(binary) => binary.bytes,
                Content::Text(window) if !has_media_name => return Ok(results::Read::text(window)),
                _ if file.entry.size <= MAX_MEDIA_BYTES => fs.read_bytes(&path).await?,
                _ => {
                    return Err(Error::too_large(
                        &file.entry.path,
                        file.entry.size,
                        MAX_MEDIA_BYTES,
                    ));
                }
            };
            agentfs_kit::unblock(move || Ok(results::Read::base64(STANDARD.encode(bytes)))).await
        })
    }

    fn write(&self, path: String, content: String) -> Call {
        self.call(move |fs| async move {
            fs.write_text(&path, &content).await.map(|_| results::Changed { path })
        })
    }

    fn edit(&self, path: String, old: String, new: String, replace_all: bool) -> Call {
        let options = EditOptions::new([Replacement::new(old, new).replace_all(replace_all)]);
        self.call(move |fs| async move {
            Ok(results::Edit {
                occurrences: fs.edit(&path.parse()?, options).await?.replacements,
                path,
            })
        })
    }

    /// Here the caller is a model, as it is for our own `delete` tool, so rule M1 holds too.
    fn delete(&self, path: String) -> Call {
        self.call(move |fs| async move {
            let target = VirtualPath::parse(&path)?;
            if fs.capabilities().holds_mount(&target) {
                let message =
                    "is a root, and cannot be deleted. Delete the things inside it by name";
                return Err(Error::new(ErrorKind::InvalidInput, message).at(&target));
            }
            fs.remove(&path).await.map(|_| results::Changed { path })
        })
    }

    fn transfer(
        &self,
        source: String,
        destination: String,
        is_move: bool,
        overwrite: bool,
    ) -> Call {
        let options = if is_move { TransferOptions::moving() } else { TransferOptions::copying() };
        self.call(move |fs| async move {
            let from = source.parse()?;
            let to = destination.parse()?;
            let carried = agentfs_kit::transfer(&*fs, &from, &to, options.overwrite(overwrite));
            Ok(results::Transferred { files: carried.await?.files, path: destination })
        })
    }

    fn glob(&self, pattern: String, path: String) -> Call {
        self.call(move |fs| async move {
            let found = fs
                .glob(
                    &path.parse()?,
                    GlobOptions::new(pattern)
                        .skip_dot_names(true)
                        .deadline(Instant::now() + GLOB_TIME),
                )
                .await?;
            let reason = if found.gaps.timed_out { "budget" } else { "unreadable" };
            Ok(results::Glob {
                matches: found.files.into_iter().map(FileInfo).collect(),
                truncated: found.gaps.is_partial(),
                truncation_reason: found.gaps.is_partial().then_some(reason),
            })
        })
    }

    fn grep(
        &self,
        pattern: String,
        path: String,
        glob: Option<String>,
        max_count: Option<usize>,
    ) -> Call {
        let mut options = GrepOptions::new(pattern)
            .skip_dot_names(true)
            .deadline(Instant::now() + GREP_TIME)
            .max_line_bytes(MAX_LINE_BYTES);
        options.glob = glob.filter(|glob| !glob.is_empty());
        options.limit = max_count;
        self.call(move |fs| async move {
            let found = fs.grep(&path.parse()?, options).await?;
            let matches = found.files.into_iter().flat_map(|file| {
                file.lines.into_iter().map(move |it| results::Match {
                    path: file.path.to_string(),
                    line: it.number,
                    text: match it.excerpt_at {
                        Some(at) => format!("{}… [excerpt from character {at}]", it.text),
                        None => it.text,
                    },
                })
            });
            Ok(results::Grep { matches: matches.collect(), truncated: found.gaps.is_partial() })
        })
    }

    fn upload(&self, files: Vec<(String, pyo3::pybacked::PyBackedBytes)>) -> Call {
        let (paths, contents): (Vec<_>, Vec<_>) =
            files.into_iter().map(|(path, bytes)| (path, Bytes::copy_from_slice(&bytes))).unzip();
        self.call(move |fs| async move {
            let parsed: Vec<_> = paths.iter().map(|path| batch_path(path)).collect();
            let uploads = parsed
                .iter()
                .zip(contents)
                .filter_map(|(path, bytes)| Some(Upload::new(path.clone().ok()?, bytes)));
            let answers = fs.upload(uploads.collect(), UploadOptions::new()).await;
            let result = |(path, answer): (_, Result<_>)| results::Uploaded {
                path,
                error: answer.as_ref().err().map(batch_error),
            };
            Ok(paths.into_iter().zip(merge(parsed, answers)).map(result).collect::<Vec<_>>())
        })
    }

    fn download(&self, paths: Vec<String>) -> Call {
        self.call(move |fs| async move {
            let parsed: Vec<_> = paths.iter().map(|path| batch_path(path)).collect();
            let answers = fs
                .download(
                    &parsed.iter().flatten().cloned().collect::<Vec<_>>(),
                    DownloadOptions::new(),
                )
                .await;
            let result =
                |(path, answer): (_, Result<agentfs_core::Download>)| results::Downloaded {
                    path,
                    error: answer.as_ref().err().map(batch_error),
                    content: answer.ok().map(|file| file.bytes.into()),
                };
            Ok(paths.into_iter().zip(merge(parsed, answers)).map(result).collect::<Vec<_>>())
        })
    }

    fn execute(&self, command: String, timeout: Option<u64>) -> Call {
        let mut options = ExecuteOptions::new();
        options.timeout = timeout.map(Duration::from_secs);
        self.call(move |fs| async move {
            let executor = fs
                .executor()
                .ok_or_else(|| Error::new(ErrorKind::Unsupported, "commands cannot be run"))?;
            let ran = executor.execute(&command, options).await?;
            let mut output = ran.output;
            if ran.timed_out {
                output += "\n[The command timed out, and was killed.]";
            }
            for note in &ran.notes {
                output += &format!("\n[{note}]");
            }
            Ok(results::Execute { output, exit_code: ran.exit_code, truncated: ran.truncated })
        })
    }
}
