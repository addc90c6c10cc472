use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use encoding_rs::Encoding;

/// The settings that every backend shares.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// The most bytes that a whole-file operation handles (rule T4). The default is 64 MiB.
    pub max_file_bytes: u64,
    /// How long one request to the storage, or one wait for a lock, may take. The default is 30 s.
    pub timeout: Duration,
    pub(crate) legacy_encoding: Option<&'static Encoding>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_file_bytes: 64 << 20, timeout: Duration::from_secs(30), legacy_encoding: None }
    }
}

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`max_file_bytes`](field@Self::max_file_bytes).
    #[must_use]
    pub fn max_file_bytes(self, max_file_bytes: u64) -> Self {
        Self { max_file_bytes, ..self }
    }

    /// Sets [`timeout`](field@Self::timeout).
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reads text that is not Unicode in this encoding, rather than guessing (rule T2).
    ///
    /// `label` is a WHATWG label such as `gbk`, `shift_jis` or `windows-1252`.
    pub fn legacy_encoding(self, label: &str) -> Result<Self> {
        match Encoding::for_label(label.as_bytes()).filter(|found| found.is_ascii_compatible()) {
            Some(encoding) => Ok(Self { legacy_encoding: Some(encoding), ..self }),
            None => Err(Error::new(
                ErrorKind::InvalidConfig,
                format!("{label:?} is not an ASCII-compatible encoding such as gbk or latin1"),
            )),
        }
    }

    /// These settings, with a limit that lets `file` double.
    ///
    /// It is for a change that is worked out above a backend, whose own limit is not known and may be
    /// higher than the default. The backend applies that limit when the result is stored.
    #[doc(hidden)]
    #[must_use]
    pub fn with_room_for(self, file: &[u8]) -> Self {
        self.max_file_bytes(self.max_file_bytes.max(2 * file.len() as u64))
    }

    /// Fails if a file of `size` bytes is over the limit.
    pub fn check_size(&self, path: &VirtualPath, size: u64) -> Result<()> {
        if size > self.max_file_bytes {
            return Err(Error::too_large(path, size, self.max_file_bytes));
        }
        Ok(())
    }
}
