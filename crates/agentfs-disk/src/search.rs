//! `glob` and `grep` over a walk.
//!
//! For `grep`, threads take turns at one sorted walk and their results are merged in its order. So
//! a capped search stops early, and still keeps exactly the first matches.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek},
    sync::LazyLock,
    thread,
};

use agentfs_core::{
    Error, GlobOptions, GlobResult, GrepOptions, GrepResult, Result, Skipped, VirtualPath,
};
use agentfs_kit::{
    Cancel, GlobCollector, GrepCollector, LineSearch, Probe, Scope, documents::is_wanted,
};
use parking_lot::{Condvar, Mutex};

use crate::{
    Disk, dir,
    disk::WHOLE_FILE_BYTES,
    errors::{At, convert},
    index::Wanted,
    read,
    walk::{Course, Links, Walk},
};

/// How many steps of the walk a thread takes at a time.
const TURN: usize = 32;
/// Threads stop taking turns while this much is waiting to be merged behind a slow file.
const MAX_WAITING_BYTES: usize = 16 << 20;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get().min(8)));

impl Disk {
    pub(crate) fn find_files(
        &self,
        root: &VirtualPath,
        options: &GlobOptions,
        cancel: &Cancel,
    ) -> Result<GlobResult> {
        let filter = &options.context.filter;
        let scope = Scope::of_glob(root, options)?;
        let (place, entry) = self.find(root, filter)?;
        if !entry.is_dir {
            return Err(Error::not_a_directory(root));
        }
        let wanted = match options.extensions {
            [] => scope.required_text().map(|text| Wanted::Name(text.to_owned())),
            extensions => Some(Wanted::Extension(extensions)),
        };

        // A listing of every file is for a program, which knows that links are not files.
        let is_search = options.pattern.is_some() && options.extensions.is_empty();
        let links = match (is_search, options.every_link) {
            (false, _) => Links::Unnoted,
            (true, false) => Links::ByName,
            (true, true) => Links::Every,
        };
        let course =
            Course { root, scope: &scope, filter, include_ignored: options.include_ignored, links };
        let mut walk = Walk::new(self, &place, course, wanted)?;
        let mut found = GlobCollector::new(options);
        while found.wants_more()
            && !cancel.is_set()
            && let Some(step) = walk.next()
        {
            match step {
                Ok(Some(file)) if !is_wanted(file.path.name(), options) => {}
                Ok(Some(file)) => match dir::stat(&file.dir, dir::name_of(&file.path))
                    .at(&file.path)
                {
                    Ok(Some(stat)) => found.push(dir::entry(&file.path, &stat)),
                    Ok(None) => {}
                    Err(error) => found.gaps().skipped.push(Skipped::because(&file.path, &error)),
                },
                Ok(None) => {}
                Err(skipped) => found.gaps().skipped.push(skipped),
            }
        }
        Ok(found.finish())
    }

    pub(crate) fn find_lines(
        &self,
        root: &VirtualPath,
        options: &GrepOptions,
        cancel: &Cancel,
    ) -> Result<GrepResult> {
        let grep = || self.find_lines_once(root, options, cancel);
        match &self.index {
            Some(index) => index.search(grep),
            None => grep(),
        }
    }

    fn find_lines_once(
        &self,
        root: &VirtualPath,
        options: &GrepOptions,
        cancel: &Cancel,
    ) -> Result<GrepResult> {
        let filter = &options.context.filter;
        let scope = Scope::of_grep(root, options)?;
        let search = LineSearch::new(options, &self.settings)?.cancelled_by(cancel);
        let (place, entry) = self.find(root, filter)?;
        let mut found = GrepCollector::new(options);
        if !entry.is_dir {
            if scope.covers(root) && found.wants_more() {
                FileSearcher::new(&search).search(
                    root,
                    Ok(read::open(&place, root)?.0),
                    &mut found,
                );
            }
            return Ok(found.finish());
        }
        let wanted =
            if self.index.is_some() { Wanted::content(&Probe::new(options)) } else { None };
        let include_ignored = options.include_ignored;
        let links = if options.every_link { Links::Every } else { Links::ByContent };
        let course = Course { root, scope: &scope, filter, include_ignored, links };
        let walk = Walk::new(self, &place, course, wanted)?;
        let shared = Workers {
            walk: Mutex::new((walk, 0)),
            merge: Mutex::new(Merge {
                found,
                next_turn: 0,
                waiting: BTreeMap::new(),
                waiting_bytes: 0,
            }),
            merged: Condvar::new(),
        };
        let work = || shared.work(&search, options, cancel);
        thread::scope(|threads| {
            for _ in 1..*THREADS {
                // If no thread can be had, this one does all the work.
                let _ = thread::Builder::new().spawn_scoped(threads, work);
            }
            work();
        });
        Ok(shared.merge.into_inner().found.finish())
    }
}

struct Workers<'a> {
    /// The walk, and the number of its next turn.
    walk: Mutex<(Walk<'a>, usize)>,
    merge: Mutex<Merge>,
    merged: Condvar,
}

struct Merge {
    found: GrepCollector,
    next_turn: usize,
    /// The results of turns that finished before an earlier one, and the memory that each takes.
    waiting: BTreeMap<usize, (GrepResult, usize)>,
    waiting_bytes: usize,
}

impl Workers<'_> {
    /// Waits if the threads are too far ahead of the turn that is due. That one is under way, so it
    /// will end and wake them.
    fn wants_more(&self) -> bool {
        let is_ahead = |merge: &mut Merge| {
            merge.waiting_bytes > MAX_WAITING_BYTES && !merge.found.gaps().capped
        };
        let mut merge = self.merge.lock();
        self.merged.wait_while(&mut merge, is_ahead);
        merge.found.wants_more()
    }

    fn work(&self, search: &LineSearch, options: &GrepOptions, cancel: &Cancel) {
        let mut reader = FileSearcher::new(search);
        while !cancel.is_set() && self.wants_more() {
            let (steps, turn) = {
                let (walk, turns) = &mut *self.walk.lock();
                *turns += 1;
                (walk.take(TURN).collect::<Vec<_>>(), *turns - 1)
            };
            if steps.is_empty() {
                return;
            }
            let mut part = GrepCollector::new(options);
            for step in steps {
                if !part.wants_more() {
                    break;
                }
                match step {
                    Ok(Some(file)) => {
                        let opened = dir::open_file(&file.dir, dir::name_of(&file.path));
                        reader.search(&file.path, opened.map_err(Into::into), &mut part);
                    }
                    Ok(None) => {}
                    Err(skipped) => part.gaps().skipped.push(skipped),
                }
            }
            let merge = &mut *self.merge.lock();
            let bytes = part.bytes() + size_of::<GrepResult>();
            merge.waiting.insert(turn, (part.finish(), bytes));
            merge.waiting_bytes += bytes;
            let was_ahead = merge.waiting_bytes > MAX_WAITING_BYTES;
            while !merge.found.gaps().capped
                && let Some((part, bytes)) = merge.waiting.remove(&merge.next_turn)
            {
                merge.found.merge(part);
                merge.next_turn += 1;
                merge.waiting_bytes -= bytes;
            }
            if was_ahead {
                self.merged.notify_all();
            }
        }
    }
}

/// Searches one file after another with one buffer.
struct FileSearcher<'a> {
    search: &'a LineSearch,
    buffer: Vec<u8>,
}

impl<'a> FileSearcher<'a> {
    fn new(search: &'a LineSearch) -> Self {
        Self { search, buffer: vec![0; 64 << 10] }
    }

    fn search(&mut self, path: &VirtualPath, file: io::Result<File>, found: &mut GrepCollector) {
        match file.and_then(|file| self.search_open(path, file, found)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                found.gaps().skipped.push(Skipped::because(path, &convert(error, path)));
            }
            _ => {}
        }
    }

    fn search_open(
        &mut self,
        path: &VirtualPath,
        mut file: File,
        found: &mut GrepCollector,
    ) -> io::Result<()> {
        let mut filled = 0;
        while filled < WHOLE_FILE_BYTES {
            if filled == self.buffer.len() {
                // Few files fill the buffer, so only those cost a look at their size.
                if file.metadata()?.len() >= WHOLE_FILE_BYTES as u64 {
                    break;
                }
                self.buffer.resize(filled * 2, 0);
            }
            match file.read(&mut self.buffer[filled..])? {
                0 => {
                    self.search.search_into(path, &self.buffer[..filled], found);
                    return Ok(());
                }
                count => filled += count,
            }
        }
        file.rewind()?;
        self.search.search_stream_into(path, file, found)
    }
}
