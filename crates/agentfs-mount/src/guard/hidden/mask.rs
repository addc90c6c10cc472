//! The files that are mounted over hidden ones.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::Guard;

/// The name of a mask that covers nothing, to try mounting with.
pub(super) const TRIAL: &str = "trial";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Why {
    /// A rule hides it, whatever it holds.
    Rule,
    /// It holds a secret, and a program that opens it is given a stand-in.
    Secret,
    /// A program that opens it is given other content, as git's settings without their logins.
    Altered,
    Socket,
}

pub(super) struct Mask {
    pub(super) why: Why,
    /// Where sandboxes have it.
    pub(super) source: PathBuf,
    /// Its device and inode.
    pub(super) id: (u64, u64),
    /// Where they have what it covers.
    pub(super) targets: Vec<PathBuf>,
    covers_dir: bool,
    on_host: PathBuf,
}

pub(super) struct MaskFiles {
    dir: PathBuf,
    count: u64,
}

impl MaskFiles {
    pub(super) fn new(dir: PathBuf) -> io::Result<Self> {
        File::create(dir.join(TRIAL))?;
        Ok(Self { dir, count: 0 })
    }

    pub(super) fn make(
        &mut self,
        why: Why,
        real: &Metadata,
        targets: Vec<PathBuf>,
    ) -> io::Result<Mask> {
        self.count += 1;
        let name = self.count.to_string();
        let on_host = self.dir.join(&name);
        let mode = if real.is_dir() {
            fs::create_dir(&on_host).map(|()| 0)?
        } else if why == Why::Rule {
            // With the real size, time and mode, git takes a tracked file for unchanged.
            let file = File::create(&on_host)?;
            file.set_len(real.len())?;
            file.set_modified(real.modified()?)?;
            real.mode() & 0o100
        } else {
            File::create(&on_host)?;
            if why == Why::Socket { 0 } else { real.mode() & 0o777 | 0o600 }
        };
        fs::set_permissions(&on_host, Permissions::from_mode(mode))?;
        let made = fs::metadata(&on_host)?;
        let source = Path::new(Guard::MASKS_AT).join(name);
        Ok(Mask {
            why,
            source,
            id: (made.dev(), made.ino()),
            targets,
            covers_dir: real.is_dir(),
            on_host,
        })
    }
}

impl Mask {
    /// Gives it the content that programs may read in the real file's place.
    pub(super) fn fill(&self, stand_in: &[u8]) -> io::Result<()> {
        if fs::read(&self.on_host)? == stand_in {
            Ok(())
        } else {
            fs::write(&self.on_host, stand_in)
        }
    }

    pub(super) fn is_readable(&self) -> bool {
        matches!(self.why, Why::Secret | Why::Altered) && !self.covers_dir
    }

    pub(super) fn suits(&self, why: Why, real: &Metadata) -> bool {
        self.why == why && self.covers_dir == real.is_dir()
    }
}

impl Drop for Mask {
    fn drop(&mut self) {
        // Whatever stays goes with the sandbox's scratch.
        let _ = if self.covers_dir {
            fs::remove_dir(&self.on_host)
        } else {
            fs::remove_file(&self.on_host)
        };
    }
}
