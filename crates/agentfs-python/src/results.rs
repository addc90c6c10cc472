//! The fields of Deep Agents' result types. Each struct becomes a dict.

use agentfs_core::{Entry, Error, ErrorKind, TextWindow};
use agentfs_kit::micros;
use pyo3::{prelude::*, types::PyDict};

pub(crate) struct FileInfo(pub(crate) Entry);

impl<'py> IntoPyObject<'py> for FileInfo {
    type Target = PyDict;
    type Output = Bound<'py, PyDict>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let info = PyDict::new(py);
        info.set_item(pyo3::intern!(py, "path"), self.0.to_string())?;
        info.set_item(pyo3::intern!(py, "is_dir"), self.0.is_dir)?;
        info.set_item(pyo3::intern!(py, "size"), self.0.size)?;
        if let Some(time) = self
            .0
            .modified
            .and_then(|time| jiff::Timestamp::from_microsecond(micros::from_time(time)).ok())
        {
            info.set_item(
                pyo3::intern!(py, "modified_at"),
                time.display_with_offset(jiff::tz::Offset::UTC).to_string(),
            )?;
        }
        Ok(info)
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Ls {
    pub(crate) entries: Vec<FileInfo>,
}

#[derive(Default, IntoPyObject)]
pub(crate) struct FileData {
    content: String,
    encoding: &'static str,
}

#[derive(Default, IntoPyObject)]
pub(crate) struct Read {
    file_data: FileData,
    total_lines: Option<u64>,
    start_line: Option<u64>,
    end_line: Option<u64>,
    next_offset: Option<u64>,
    no_lines_requested: bool,
}

impl Read {
    pub(crate) fn base64(content: String) -> Self {
        Self { file_data: FileData { content, encoding: "base64" }, ..Self::default() }
    }

    /// The paging fields must all be absent unless there are lines.
    pub(crate) fn text(window: TextWindow) -> Self {
        let has_lines = window.first_line > 0;
        let has_more = has_lines && window.next_offset.is_some();
        Self {
            total_lines: has_lines.then_some(window.total_lines),
            start_line: has_lines.then_some(window.first_line),
            end_line: has_lines.then_some(window.last_line),
            next_offset: has_more.then_some(window.last_line),
            no_lines_requested: !has_lines && window.total_lines > 0,
            file_data: FileData { content: window.text, encoding: "utf-8" },
        }
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Changed {
    pub(crate) path: String,
}

#[derive(IntoPyObject)]
pub(crate) struct Edit {
    pub(crate) path: String,
    pub(crate) occurrences: u64,
}

#[derive(IntoPyObject)]
pub(crate) struct Glob {
    pub(crate) matches: Vec<FileInfo>,
    pub(crate) truncated: bool,
    pub(crate) truncation_reason: Option<&'static str>,
}

#[derive(IntoPyObject)]
pub(crate) struct Match {
    pub(crate) path: String,
    pub(crate) line: u64,
    pub(crate) text: String,
}

#[derive(IntoPyObject)]
pub(crate) struct Grep {
    pub(crate) matches: Vec<Match>,
    pub(crate) truncated: bool,
}

#[derive(IntoPyObject)]
pub(crate) struct Uploaded {
    pub(crate) path: String,
    pub(crate) error: Option<String>,
}

#[derive(IntoPyObject)]
pub(crate) struct Downloaded {
    pub(crate) path: String,
    pub(crate) content: Option<Vec<u8>>,
    pub(crate) error: Option<String>,
}

#[derive(IntoPyObject)]
pub(crate) struct Execute {
    pub(crate) output: String,
    pub(crate) exit_code: i32,
    pub(crate) truncated: bool,
}

/// One of the four codes that callers of a batch compare with, or else the message.
pub(crate) fn batch_error(error: &Error) -> String {
    agentfs_kit::log_failure(error);
    match error.kind() {
        ErrorKind::NotFound => "file_not_found".into(),
        ErrorKind::PermissionDenied => "permission_denied".into(),
        ErrorKind::IsADirectory => "is_directory".into(),
        ErrorKind::InvalidPath | ErrorKind::NotADirectory => "invalid_path".into(),
        _ => describe(error),
    }
}

/// The error, with its path as a relative one.
///
/// Under Deep Agents' `CompositeBackend` we are given `/x` for `/skills/x`, and cannot know it. To
/// the model, `/x` would be another file.
pub(crate) fn describe(error: &Error) -> String {
    match error.path().map(|path| path.as_str().trim_start_matches('/')) {
        None | Some("") => error.message().to_owned(),
        Some(path) => format!("{path}: {}", error.message()),
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Transferred {
    pub(crate) path: String,
    pub(crate) files: u64,
}
