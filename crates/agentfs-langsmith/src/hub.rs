//! A Context Hub repository as a [`Storage`]. The service only gives whole trees.

use std::{collections::BTreeMap, ops::Bound, time::Duration};

use agentfs_core::{
    Bytes, Capabilities, Capability, Download, Entry, Error, ErrorKind, Precondition, Result,
    Skipped, Version, VirtualPath, async_trait,
};
use agentfs_kit::{Features, Get, Page, Put, Scan, Storage, StorageBackend, Swept};
use agentfs_remote::http::{invalid, is_plain_name};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use crate::Client;

/// A first commit has no parent to conflict on, so it could overwrite another's. It therefore holds
/// only this file, which the next commit deletes.
const PLACEHOLDER: &str = "agentfs-placeholder";

#[derive(Debug)]
struct Hub {
    client: Client,
    /// It is `-` for the key's own account.
    owner: String,
    name: String,
    commit: Option<String>,
    /// This process's writers take turns, which spares them conflicts.
    turn: Mutex<()>,
}

#[derive(Default, Deserialize)]
struct Commit {
    commit_hash: Option<String>,
    /// Paths have no leading `/`.
    files: BTreeMap<String, RepoFile>,
    #[serde(skip)]
    has_placeholder: bool,
}

/// A file, or a link to another repository, which has no content and is not shown.
#[derive(Deserialize)]
struct RepoFile {
    content: Option<String>,
}

/// What a commit changes. `null` deletes.
type Delta = Map<String, Value>;

fn key(path: &VirtualPath) -> &str {
    &path.as_str()[1..]
}

fn file(content: &str) -> Value {
    json!({"type": "file", "content": content})
}

fn version(content: &[u8]) -> Version {
    Version::new(&blake3::hash(content).to_hex()[..32])
}

impl Commit {
    fn content(&self, path: &VirtualPath) -> Option<&str> {
        self.files.get(key(path))?.content.as_deref()
    }

    fn download(&self, path: &VirtualPath) -> Option<Download> {
        let bytes = Bytes::from(self.content(path)?.to_owned());
        Some(Download::new(Entry::file(path.clone(), bytes.len() as u64, version(&bytes)), bytes))
    }

    fn beneath(&self, dir: &VirtualPath) -> impl Iterator<Item = (&String, &RepoFile)> {
        let prefix = dir.dir_prefix().split_off(1);
        let from = self.files.range::<str, _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.take_while(move |(key, _)| key.starts_with(&prefix))
    }

    fn check(&self, path: &VirtualPath, precondition: &Precondition) -> Result<()> {
        precondition.check(path, self.content(path).map(|text| version(text.as_bytes())).as_ref())
    }

    fn put(&self, put: &Put, delta: &mut Delta) -> Result<Version> {
        let path = &put.path;
        self.check(path, &put.precondition)?;
        if self.content(path).is_none() {
            if self.files.contains_key(key(path)) || self.beneath(path).next().is_some() {
                return Err(Error::is_a_directory(path));
            }
            if path.ancestors().any(|parent| self.files.contains_key(key(&parent))) {
                return Err(Error::parent_is_a_file(path));
            }
        }
        // The adapter has refused anything that is not UTF-8.
        delta.insert(key(path).to_owned(), file(&String::from_utf8_lossy(&put.bytes)));
        Ok(version(&put.bytes))
    }
}

impl Client {
    /// A Context Hub repository, which the first write creates. It holds only UTF-8 text.
    ///
    /// `identifier` is `owner/name` or `name`. With `:commit` after it, it opens that commit,
    /// read-only. Each write is a commit, and each read asks the service, so none is stale.
    pub fn hub(&self, identifier: &str) -> Result<StorageBackend> {
        Hub::new(self.clone(), identifier).map(StorageBackend::new)
    }
}

impl Hub {
    fn new(client: Client, identifier: &str) -> Result<Self> {
        let (repository, commit) = match identifier.split_once(':') {
            Some((repository, commit)) => (repository, Some(commit)),
            None => (identifier, None),
        };
        let (owner, name) = repository.split_once('/').unwrap_or(("-", repository));
        if ![owner, name].into_iter().chain(commit).all(is_plain_name) {
            return Err(invalid(
                "a Hub repository is owner/name or name, with :commit if you like",
            ));
        }
        let commit = commit.filter(|commit| *commit != "latest").map(str::to_owned);
        Ok(Self {
            client,
            owner: owner.to_owned(),
            name: name.to_owned(),
            commit,
            turn: Mutex::default(),
        })
    }

    fn url(&self) -> String {
        let base = self.client.endpoint.trim_end_matches("/v1");
        format!("{base}/v1/platform/hub/repos/{}/{}/directories", self.owner, self.name)
    }

    async fn pull(&self) -> Result<Commit> {
        let query = [("repo_type", Some("agent")), ("commit", self.commit.as_deref())];
        let service = &self.client.service;
        let request = self.client.request(Method::GET, &self.url()).query(&query);
        let mut tree: Commit = match service.send_unless(request, 404).await? {
            Some(response) => response.json().await.map_err(|error| service.failed(error))?,
            None if self.commit.is_some() => {
                return Err(invalid("the Hub repository has no such commit"));
            }
            None => Commit::default(),
        };
        if tree.files.get(PLACEHOLDER).is_some_and(|it| it.content.as_deref() == Some(PLACEHOLDER))
        {
            tree.has_placeholder = tree.files.remove(PLACEHOLDER).is_some();
        }
        Ok(tree)
    }

    /// Commits what `change` asks for. After a conflict, it asks again about the newer tree.
    async fn commit<T>(&self, change: impl Fn(&Commit, &mut Delta) -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock().await;
        // The adapter's timeout bounds this loop.
        loop {
            let tree = self.pull().await?;
            let mut delta = Delta::new();
            let answer = change(&tree, &mut delta)?;
            if delta.is_empty() {
                return Ok(answer);
            }
            if tree.has_placeholder {
                delta.entry(PLACEHOLDER).or_insert(Value::Null);
            }
            if let Some(parent) = tree.commit_hash {
                if self.push(json!({"files": delta, "parent_commit": parent})).await? {
                    return Ok(answer);
                }
            } else {
                self.create().await?;
                self.push(json!({"files": {PLACEHOLDER: file(PLACEHOLDER)}})).await?;
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..100))).await;
        }
    }

    /// Says whether the commit was made, and did not conflict.
    async fn push(&self, commit: Value) -> Result<bool> {
        let request = self.client.request(Method::POST, &format!("{}/commits", self.url()));
        Ok(self.client.service.send_unless(request.json(&commit), 409).await?.is_some())
    }

    async fn create(&self) -> Result<()> {
        let Client { endpoint, service, .. } = &self.client;
        let exists = self
            .client
            .request(Method::GET, &format!("{endpoint}/repos/{}/{}", self.owner, self.name));
        if service.send_unless(exists, 404).await?.is_some() {
            return Ok(());
        }
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        if !self.name.starts_with(|c: char| c.is_ascii_lowercase())
            || !self.name.chars().all(is_allowed)
        {
            return Err(invalid(
                "a new Hub repository's name starts with a small letter, and has only small \
                 letters, digits, - and _",
            ));
        }
        // A new repository is always our own, whatever owner was named.
        if self.owner != "-" {
            let settings = service
                .call(self.client.request(Method::GET, &format!("{endpoint}/settings")))
                .await?;
            if settings["tenant_handle"] != self.owner {
                return Err(Error::new(
                    ErrorKind::PermissionDenied,
                    "the Hub repository belongs to another owner",
                ));
            }
        }
        let body = json!({"repo_handle": self.name, "repo_type": "agent", "is_public": false});
        let request = self.client.request(Method::POST, &format!("{endpoint}/repos"));
        service.send_unless(request.json(&body), 409).await.map(drop)
    }
}

#[async_trait]
impl Storage for Hub {
    fn features(&self) -> Features {
        use Capability::{AtomicDelete, AtomicTree, Delete, Write};
        let mut capabilities = Capabilities::none();
        // A repository that is opened at one commit is read-only.
        if self.commit.is_none() {
            capabilities =
                capabilities.with(Write).with(Delete).with(AtomicDelete).with(AtomicTree);
        }
        Features::new().capabilities(capabilities).sorted(true).batch_deletes(usize::MAX)
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        Ok(self.pull().await?.download(&get.path))
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let tree = self.pull().await?;
        Ok(gets.iter().map(|get| Ok(tree.download(&get.path))).collect())
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.commit(|tree, delta| tree.put(put, delta)).await
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        self.commit(|tree, delta| Ok(puts.iter().map(|put| tree.put(put, delta)).collect())).await
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        self.commit(|tree, delta| {
            if tree.content(path).is_some() {
                tree.check(path, precondition)?;
                delta.insert(key(path).to_owned(), Value::Null);
            }
            Ok(!delta.is_empty())
        })
        .await
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        self.commit(|tree, delta| {
            let files = tree.beneath(dir).filter(|(_, item)| item.content.is_some());
            delta.extend(files.map(|(key, _)| (key.clone(), Value::Null)));
            Ok(Swept::new(delta.len() as u64, true))
        })
        .await
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        self.commit(|tree, delta| {
            let files = entries.iter().filter(|entry| tree.content(&entry.path).is_some());
            delta.extend(files.map(|file| (key(&file.path).to_owned(), Value::Null)));
            Ok(delta.len() as u64)
        })
        .await
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let tree = self.pull().await?;
        let mut page = Page::default();
        for (key, item) in tree.beneath(&scan.dir) {
            let Some(content) = &item.content else { continue };
            match VirtualPath::root().join(key) {
                Ok(path) => page.entries.push(Entry::file(
                    path,
                    content.len() as u64,
                    version(content.as_bytes()),
                )),
                Err(_) => page.skipped.push(Skipped::unnameable(&scan.dir)),
            }
        }
        Ok(page)
    }
}
