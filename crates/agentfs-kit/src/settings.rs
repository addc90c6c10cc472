use std::time::Duration;

use agentfs_core::{Capabilities, Error, ErrorKind, Mount, Result, VirtualPath};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::extensions::{legacy_encoding, set_legacy_encoding};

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
        Self {
            max_file_bytes: Mount::DEFAULT_MAX_FILE_BYTES,
            timeout: Duration::from_secs(30),
            legacy_encoding: None,
        }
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
        let name = Self::encoding_name(label)
            .map_err(|error| Error::new(ErrorKind::InvalidConfig, error.message().to_owned()))?;
        Ok(self.reading(Some(name)))
    }

    /// The name for a [call's context](crate::CallContextExt::encoding) of an encoding's label.
    pub fn encoding_name(label: &str) -> Result<&'static str> {
        let is_usable =
            |it: &&'static Encoding| it.is_ascii_compatible() || [UTF_16LE, UTF_16BE].contains(it);
        Encoding::for_label(label.as_bytes()).filter(is_usable).map(Encoding::name).ok_or_else(
            || {
                let label = &label[..label.floor_char_boundary(100)];
                let why =
                    format!("{label:?} is not an encoding such as gbk, latin1, utf-8 or utf-16le");
                Error::new(ErrorKind::InvalidInput, why)
            },
        )
    }

    /// The size limit and the encoding of the mount that holds `path`.
    ///
    /// They are for a change that is worked out above a backend, and must come out as it would there.
    pub fn of_mount(capabilities: &Capabilities, path: &VirtualPath) -> Self {
        let Some(mount) = capabilities.mount_of(path) else { return Self::new() };
        Self::new().max_file_bytes(mount.max_file_bytes).reading(legacy_encoding(mount))
    }

    /// `mount`, with the size limit and the encoding of these settings.
    #[must_use]
    pub fn declared_in(&self, mut mount: Mount) -> Mount {
        set_legacy_encoding(&mut mount, self.legacy_encoding.map(Encoding::name));
        mount.max_file_bytes(self.max_file_bytes)
    }

    /// These settings, with the encoding of the mount that holds `path`, if that has one.
    pub(crate) fn with_encoding_at(self, capabilities: &Capabilities, path: &VirtualPath) -> Self {
        self.reading(capabilities.mount_of(path).and_then(legacy_encoding))
    }

    /// These settings, with this encoding if there is one.
    #[must_use]
    pub fn reading(self, encoding: Option<&str>) -> Self {
        let named = encoding.and_then(|name| Encoding::for_label(name.as_bytes()));
        Self { legacy_encoding: named.or(self.legacy_encoding), ..self }
    }

    /// Fails if a file of `size` bytes is over the limit.
    pub fn check_size(&self, path: &VirtualPath, size: u64) -> Result<()> {
        if size > self.max_file_bytes {
            return Err(Error::too_large(path, size, self.max_file_bytes));
        }
        Ok(())
    }
}
