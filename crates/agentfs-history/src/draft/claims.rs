//! The file that says which paths a draft has touched. Every call looks at its version, so that
//! several processes can share a draft.

use std::ops::Bound;

use agentfs_changes::State;
use agentfs_core::{
    Bytes, Error, ErrorKind, PathFilter, Precondition, Result, Version, VirtualPath,
};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{check_format, lines, tree::Tree, unless_missing};

const FORMAT: u64 = 1;

/// How often an append starts again because another process came between.
const ATTEMPTS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// The first. The id names the layer's directory, so a new draft never sees an old one's files.
    Draft {
        format: u64,
        id: String,
    },
    /// It replaces an earlier claim on the path, unless that one covers.
    Claim {
        path: VirtualPath,
        base: State,
        covers: bool,
    },
    Phase(Phase),
    /// The apply that is under way leaves this out.
    Without(VirtualPath),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    #[default]
    Open,
    /// An apply is looking for conflicts, and has changed nothing.
    Checking,
    /// An apply may have changed some files.
    Applying,
}

/// The file as it was at one moment. It is cheap to clone.
#[derive(Debug, Clone, Default)]
pub(super) struct Claims {
    /// It is `None` until the draft is first changed.
    pub(super) id: Option<String>,
    pub(super) phase: Phase,
    /// What the apply that is under way leaves out.
    pub(super) without: Vec<VirtualPath>,
    /// Each path that the draft has touched, with the state that it then had in the base.
    pub(super) bases: OrdMap<VirtualPath, State>,
    /// The paths at and beneath which the base no longer shows.
    covered: OrdSet<VirtualPath>,
}

impl Claims {
    fn add(&mut self, record: Record) {
        match record {
            Record::Draft { id, .. } => self.id = Some(id),
            Record::Phase(Phase::Open) => {
                self.phase = Phase::Open;
                self.without = Vec::new();
            }
            Record::Phase(phase) => self.phase = phase,
            Record::Without(path) => self.without.push(path),
            Record::Claim { path, .. } if self.covers(&path) => {}
            Record::Claim { path, base, covers } => {
                if covers {
                    self.covered.insert(path.clone());
                }
                self.bases.insert(path, base);
            }
        }
    }

    pub(super) fn covers(&self, path: &VirtualPath) -> bool {
        self.covered.contains(path)
    }

    /// Whether the base's `path` is out of sight.
    pub(super) fn hides(&self, path: &VirtualPath) -> bool {
        if self.covered.is_empty() {
            return false;
        }
        // The text up to each slash is a directory above the path.
        let text = path.as_str();
        let mut ends = text.match_indices('/').map(|(at, _)| at).chain([text.len()]);
        ends.any(|end| self.covered.contains(&text[..end]))
    }

    pub(super) fn covers_beneath(&self, dir: &VirtualPath) -> bool {
        let prefix = dir.dir_prefix();
        self.covered.get_next(&prefix[..]).is_some_and(|path| path.as_str().starts_with(&prefix))
    }

    pub(super) fn beneath(
        &self,
        dir: &VirtualPath,
    ) -> impl Iterator<Item = (&VirtualPath, &State)> {
        let prefix = dir.dir_prefix();
        let first = self.bases.get_next(&prefix[..]).map(|(path, _)| path.clone());
        let rest = first.map(|first| self.bases.range((Bound::Included(first), Bound::Unbounded)));
        rest.into_iter().flatten().take_while(move |(path, _)| path.as_str().starts_with(&prefix))
    }

    /// Whether the layer may have anything at `path`.
    pub(super) fn reaches(&self, path: &VirtualPath) -> bool {
        self.bases.contains_key(path) || self.beneath(path).next().is_some()
    }
}

/// Admits what shows of the base.
#[derive(Debug)]
pub(super) struct Uncovered {
    pub(super) claims: Claims,
    /// A disk reads its ignore rules only from files that the filter admits.
    pub(super) admits_ignore_files: bool,
}

impl PathFilter for Uncovered {
    fn admits(&self, path: &VirtualPath) -> bool {
        !self.claims.hides(path) || self.admits_ignore_files && path.name() == ".gitignore"
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        !self.claims.hides(dir)
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        !self.claims.hides(dir) && !self.claims.covers_beneath(dir)
    }
}

#[derive(Debug, Default)]
pub(super) struct ClaimsFile(tokio::sync::Mutex<Loaded>);

#[derive(Debug, Default)]
struct Loaded {
    claims: Claims,
    /// The first record, which tells this draft from a later one in the same store.
    head: Bytes,
    /// How many of the file's bytes have been read into `claims`.
    end: u64,
    version: Option<Version>,
}

pub(super) fn claims_path() -> Result<VirtualPath> {
    VirtualPath::parse("/draft.jsonl")
}

impl Loaded {
    async fn catch_up(&mut self, store: &Tree, version: Option<Version>) -> Result<()> {
        if version == self.version {
            return Ok(());
        }
        let read = lines::read_on(store, &claims_path()?, self.head.clone(), self.end).await;
        let Some((start, bytes)) = unless_missing(read)? else {
            *self = Self::default();
            return Ok(());
        };
        if start == 0 {
            let length = bytes.iter().skip(1).take_while(|byte| **byte != b'\n').count();
            let head = Bytes::copy_from_slice(&bytes[..bytes.len().min(length + 1)]);
            // A later format may have records that do not parse.
            let first: serde_json::Value = serde_json::from_slice(&head).unwrap_or_default();
            check_format("draft", first["draft"]["format"].as_u64().unwrap_or_default(), FORMAT)?;
            *self = Self { head, ..Self::default() };
        }
        let decoded = lines::decode(&bytes, "draft")?;
        for record in decoded.records {
            self.claims.add(record);
        }
        self.end = start + decoded.end as u64;
        self.version = version;
        Ok(())
    }

    async fn refresh(&mut self, store: &Tree) -> Result<()> {
        self.catch_up(store, version_in(store).await?).await
    }
}

async fn version_in(store: &Tree) -> Result<Option<Version>> {
    Ok(store.stat(&claims_path()?).await?.and_then(|file| file.version))
}

impl ClaimsFile {
    pub(super) async fn load(&self, store: &Tree) -> Result<Claims> {
        let version = version_in(store).await?;
        let mut loaded = self.0.lock().await;
        loaded.catch_up(store, version).await?;
        Ok(loaded.claims.clone())
    }

    pub(super) async fn begin(&self, store: &Tree) -> Result<Claims> {
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        let text = lines::encode([&Record::Draft { format: FORMAT, id }])?;
        match store.upload(&claims_path()?, text.into(), Precondition::Absent).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => self.load(store).await,
        }
    }

    /// Fails if the draft is no longer the one that `seen` is of.
    pub(super) async fn append(
        &self,
        store: &Tree,
        seen: &Claims,
        records: Vec<Record>,
    ) -> Result<Claims> {
        let path = claims_path()?;
        let text = lines::encode(&records)?;
        let mut loaded = self.0.lock().await;
        for _ in 0..ATTEMPTS {
            if loaded.claims.id != seen.id || seen.id.is_none() {
                break;
            }
            if let Some(file) =
                unless_missing(lines::open_to_append(store, &path, false).await)?.flatten()
            {
                lines::append_to_open(store, &path, &file, text).await?;
                // A tool's write is about to be synced, and would be out of sight without this.
                if !store.context.from_program {
                    store.blocking(&path, move || file.sync_data()).await?;
                }
                loaded.refresh(store).await?;
                return Ok(loaded.claims.clone());
            }
            let unchanged = Precondition::unchanged(loaded.version.clone());
            match lines::append(store, &path, &text, unchanged).await {
                Ok(written) => {
                    for record in records {
                        loaded.claims.add(record);
                    }
                    loaded.end = written.size;
                    loaded.version = Some(written.version);
                    return Ok(loaded.claims.clone());
                }
                Err(e)
                    if matches!(e.kind(), ErrorKind::PreconditionFailed | ErrorKind::NotFound) =>
                {
                    loaded.refresh(store).await?;
                }
                Err(error) => return Err(error),
            }
        }
        let message = "the draft was changed by another process meanwhile. Try again";
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}
