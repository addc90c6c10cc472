//! The limits on a whole sandbox, which the kernel will not keep for a user without privileges.
//! They are looked at ten times a second, and a sandbox that has passed one is killed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{bubblewrap::first_process, scratch::Scratch};

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Other programs that free space can hide what commands take, so it is counted this often anyway.
const COUNT_EVERY: Duration = Duration::from_secs(30);
/// Scratch that is too full already may still grow by this, so that a command can clear it.
const SLACK_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct LimitMonitor {
    max_processes: Option<u64>,
    max_scratch_bytes: Option<u64>,
    /// A directory on the disk that has the scratch.
    disk: PathBuf,
    /// The directories that count, and those beneath them that do not.
    counted: Mutex<(Vec<PathBuf>, Vec<PathBuf>)>,
    last_count: Mutex<Count>,
}

#[derive(Debug)]
struct Count {
    /// The last count, and all that the disk has lost since.
    bytes: u64,
    /// What the disk had free at the last look.
    free: u64,
    at: Instant,
    took: Duration,
    /// The count at which a sandbox was last killed, until there is room again.
    tolerated: u64,
}

impl LimitMonitor {
    pub(super) fn new(
        scratch: &Scratch,
        max_processes: Option<u64>,
        max_scratch_bytes: Option<u64>,
    ) -> Self {
        let disk = scratch.root();
        let counted =
            Mutex::new((vec![scratch.root(), scratch.tmp(), scratch.shared_memory()], Vec::new()));
        let last_count = Mutex::new(Count {
            bytes: 0,
            free: free_bytes(&disk),
            at: Instant::now(),
            took: Duration::ZERO,
            tolerated: 0,
        });
        // The kernel holds every user but root to the limit, so only root needs it checked here.
        let max_processes = if rustix::process::getuid().is_root() { max_processes } else { None };
        Self { max_processes, max_scratch_bytes, disk, counted, last_count }
    }

    /// Counts another directory as scratch, but for some that it holds.
    pub(crate) fn count_too(&self, dir: PathBuf, except: Vec<PathBuf>) {
        let mut counted = self.counted.lock();
        counted.0.push(dir);
        counted.1.extend(except);
    }

    fn used_bytes(&self) -> u64 {
        let (tops, except) = self.counted.lock().clone();
        used_bytes(tops, &except)
    }

    /// Whether there is no limit to check.
    pub(super) fn is_idle(&self) -> bool {
        self.max_processes.or(self.max_scratch_bytes).is_none()
    }

    /// The limit that the sandbox of this bubblewrap has passed, if any, in words. It blocks.
    pub(super) fn look(&self, bwrap: u32) -> Option<String> {
        if let Some(limit) = self.max_processes.filter(|limit| count_processes(bwrap) > *limit) {
            return Some(format!("it had more than {limit} processes"));
        }
        let limit = self.max_scratch_bytes.filter(|limit| self.has_grown_past(*limit))?;
        Some(format!(
            "the files outside /workspace and the mounts passed {limit} bytes. Delete some, as in /tmp"
        ))
    }

    /// Counting takes a walk, so it waits until the disk has lost enough free space to matter.
    fn has_grown_past(&self, limit: u64) -> bool {
        let mut last = self.last_count.lock();
        let free = free_bytes(&self.disk);
        let ceiling = limit.max(last.tolerated);
        let was_free = std::mem::replace(&mut last.free, free);
        last.bytes = last.bytes.saturating_add(was_free.saturating_sub(free));
        let is_due = last.bytes > ceiling || (free > was_free && last.tolerated > 0);
        let age = last.at.elapsed();
        // Waiting four times as long as the last walk took bounds the time that is spent walking.
        if !(is_due || age > COUNT_EVERY) || age < last.took * 4 {
            return false;
        }
        let started = Instant::now();
        let bytes = self.used_bytes();
        let has_passed = bytes > ceiling;
        let tolerated = if has_passed {
            bytes.saturating_add(SLACK_BYTES)
        } else if bytes > limit {
            last.tolerated
        } else {
            0
        };
        *last = Count { bytes, free, at: Instant::now(), took: started.elapsed(), tolerated };
        has_passed
    }

    /// Takes in what a sandbox wrote between the look that stopped it and its end. It blocks.
    pub(super) fn recount(&self) {
        let mut last = self.last_count.lock();
        if last.tolerated > 0 {
            last.free = free_bytes(&self.disk);
            last.bytes = self.used_bytes();
            last.tolerated = last.bytes.saturating_add(SLACK_BYTES);
        }
    }
}

fn count_processes(bwrap: u32) -> u64 {
    let Some(first) = first_process(bwrap) else { return 0 };
    // Until the sandbox is set up, this is the host's own list, where the first process is another.
    let proc = PathBuf::from(format!("/proc/{first}/root/proc"));
    let device = |dir: &Path| fs::metadata(dir).map(|it| it.dev()).ok();
    if device(&proc) == device(Path::new("/proc")) {
        return 0;
    }
    let is_process = |name: &[u8]| name.first().is_some_and(u8::is_ascii_digit);
    let entries = fs::read_dir(proc).into_iter().flatten().flatten();
    entries.filter(|entry| is_process(entry.file_name().as_encoded_bytes())).count() as u64
}

fn free_bytes(dir: &Path) -> u64 {
    rustix::fs::statvfs(dir).map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
}

fn used_bytes(mut pending: Vec<PathBuf>, except: &[PathBuf]) -> u64 {
    /// An empty file takes an inode, and those run out too.
    const LEAST_BYTES: u64 = 512;
    let mut bytes = 0;
    while let Some(dir) = pending.pop() {
        for child in fs::read_dir(dir).into_iter().flatten().flatten() {
            let Ok(metadata) = child.metadata() else { continue };
            let names = if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
            bytes += (metadata.blocks() * 512 / names).max(LEAST_BYTES);
            if metadata.is_dir() {
                let subdir = child.path();
                if !except.contains(&subdir) {
                    pending.push(subdir);
                }
            }
        }
    }
    bytes
}
