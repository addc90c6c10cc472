//! Signatures in a file, which processes share by appending to it. `docs/formats.md` describes it.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use agentfs_core::{Bytes, Version};
use agentfs_kit::private;

/// Its name has the format and the signatures' scheme, so no release touches another's.
const NAME: &str = "signatures-1";
/// The same file, while it is being written anew.
const UNFINISHED: &str = "signatures-1.new";
const CHECK_BYTES: usize = 8;
/// More than a key, an ETag and a signature together.
const MAX_RECORD_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct SavedSignature {
    pub(crate) key: String,
    pub(crate) version: Version,
    pub(crate) signature: Option<Bytes>,
}

fn check_of(body: &[u8]) -> [u8; CHECK_BYTES] {
    let mut check = [0; CHECK_BYTES];
    blake3::Hasher::new().update(body).finalize_xof().fill(&mut check);
    check
}

impl SavedSignature {
    /// Neither a path nor an ETag has a line end in it.
    fn encode(&self, out: &mut Vec<u8>) {
        let mut body = format!("{}\n{}", self.key, self.version).into_bytes();
        if let Some(signature) = &self.signature {
            body.push(b'\n');
            body.extend_from_slice(signature);
        }
        out.extend((body.len() as u32).to_le_bytes());
        out.extend(check_of(&body));
        out.extend(body);
    }

    /// Gives it with its size in the file, or `None` at the end or where the file is damaged.
    fn decode(file: &mut impl Read) -> Option<(Self, u64)> {
        let mut length = [0; 4];
        let mut check = [0; CHECK_BYTES];
        file.read_exact(&mut length).ok()?;
        file.read_exact(&mut check).ok()?;
        let mut body = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_RECORD_BYTES)];
        file.read_exact(&mut body).ok()?;
        if check_of(&body) != check {
            return None;
        }
        let mut fields = body.splitn(3, |byte| *byte == b'\n');
        let mut text = || String::from_utf8(fields.next()?.to_vec()).ok();
        let key = text()?;
        let version = Version::new(text()?);
        let record = Self { key, version, signature: fields.next().map(Bytes::copy_from_slice) };
        Some((record, (length.len() + check.len() + body.len()) as u64))
    }
}

pub(crate) struct Saved {
    dir: PathBuf,
    /// How much of the file this process knows of. It is `None` until that has been read.
    bytes: Option<u64>,
    /// Nothing that is appended after damage could be read.
    is_damaged: bool,
    has_failed: bool,
}

impl Saved {
    pub(crate) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), bytes: None, is_damaged: false, has_failed: false }
    }

    pub(crate) fn read_once(&mut self, mut keep: impl FnMut(SavedSignature)) -> io::Result<()> {
        if self.bytes.is_some() {
            return Ok(());
        }
        let bytes = self.bytes.insert(0);
        let file = match File::open(self.dir.join(NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let size = file.metadata()?.len();
        let mut file = BufReader::with_capacity(1 << 20, file);
        while let Some((record, record_bytes)) = SavedSignature::decode(&mut file) {
            *bytes += record_bytes;
            keep(record);
        }
        self.is_damaged = *bytes < size;
        Ok(())
    }

    pub(crate) fn append(&mut self, records: &[SavedSignature]) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        let mut encoded = Vec::new();
        for record in records {
            record.encode(&mut encoded);
        }
        self.bytes = self.bytes.map(|bytes| bytes + encoded.len() as u64);
        self.open(NAME)?.write_all(&encoded)
    }

    /// Whether most of the file is outdated, given how much is not.
    pub(crate) fn is_wasteful(&self, live_bytes: u64) -> bool {
        let is_large = self.bytes.is_some_and(|bytes| bytes > 2 * live_bytes + (1 << 20));
        !self.has_failed && (self.is_damaged || is_large)
    }

    /// Two at once may leave a mixture, but each record is checked when it is read.
    pub(crate) fn rewrite(
        &mut self,
        records: impl Iterator<Item = SavedSignature>,
    ) -> io::Result<()> {
        let mut file = io::BufWriter::new(self.open(UNFINISHED)?);
        file.get_ref().set_len(0)?;
        let mut encoded = Vec::new();
        for record in records {
            encoded.clear();
            record.encode(&mut encoded);
            file.write_all(&encoded)?;
        }
        file.flush()?;
        self.bytes = Some(file.get_ref().metadata()?.len());
        self.is_damaged = false;
        fs::rename(self.dir.join(UNFINISHED), self.dir.join(NAME))
    }

    pub(crate) fn remove(&mut self) -> io::Result<()> {
        for name in [NAME, UNFINISHED] {
            match fs::remove_file(self.dir.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        *self = Self::new(&self.dir);
        Ok(())
    }

    pub(crate) fn give_up(&mut self, error: &io::Error) {
        if !self.has_failed {
            self.has_failed = true;
            tracing::warn!("the cache directory {} is not used: {error}", self.dir.display());
        }
    }

    /// A signature tells something of its file, so only the user may read them.
    fn open(&self, name: &str) -> io::Result<File> {
        private::create_dir(&self.dir)?;
        private::file_options().create(true).append(true).open(self.dir.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_version_1_is_read_whole_and_written_the_same() {
        let path = format!("../../system/tests/fixtures/v1/{NAME}");
        let sample = std::fs::read(path).unwrap();
        let mut rest = &sample[..];
        let mut found = Vec::new();
        let mut written = Vec::new();
        while let Some((record, _)) = SavedSignature::decode(&mut rest) {
            record.encode(&mut written);
            found.push((record.key, record.signature.is_some()));
        }
        assert_eq!(
            found,
            [("fixture/latin1.txt".into(), false), ("fixture/notes.md".into(), true)]
        );
        assert_eq!(written, sample);
    }
}
