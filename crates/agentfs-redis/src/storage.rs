use std::sync::{Arc, LazyLock};

use agentfs_core::{
    Capabilities, Capability, Download, Entry, Error, ErrorKind, Precondition, Result, Version,
    VirtualPath, async_trait,
};
use agentfs_kit::{
    Ends, Fate, Features, Get, Page, Probe, Put, Scan, Signature, Storage, Swept, Transfer, micros,
};
use redis::{RedisWrite, ToRedisArgs};

use crate::connection::{Script, Server};

/// The first line tells Redis what the script does, so that it is refused whole or not at all.
macro_rules! script {
    ($name:ident, $file:literal, $flags:literal) => {
        static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(
                "#!lua",
                $flags,
                "\n",
                include_str!("lua/prelude.lua"),
                include_str!($file)
            ))
        });
    };
}

script!(GET, "lua/get.lua", " flags=no-writes");
script!(SCAN, "lua/scan.lua", " flags=no-writes");
script!(CHILDREN, "lua/children.lua", " flags=no-writes");
script!(WROTE, "lua/wrote.lua", " flags=no-writes");
script!(ENDS, "lua/ends.lua", " flags=no-writes");
script!(PUT, "lua/put.lua", "");
script!(APPEND, "lua/append.lua", "");
script!(TRANSFER, "lua/transfer.lua", "");
script!(DELETE_MANY, "lua/delete_many.lua", " flags=allow-oom");
script!(DELETE, "lua/delete.lua", " flags=allow-oom");
script!(DELETE_RANGE, "lua/delete_range.lua", " flags=allow-oom");
script!(FORGET, "lua/forget.lua", " flags=allow-oom");

const CHILDREN_PER_SCRIPT: usize = 500;
const DELETES_PER_SCRIPT: usize = 500;
/// A script holds up the whole server, so a larger move or copy goes file by file.
const TRANSFER_FILES: usize = 500;
const TRANSFER_BYTES: u64 = 8 << 20;

/// A file's meta, its first and last bytes, and its signature after the scheme.
type EndsReply = (String, Vec<u8>, Vec<u8>, Vec<u8>);
/// A file's meta and the parts of its content. Any of them may be missing.
type GetReply = (Option<String>, Vec<Option<Vec<u8>>>);

#[derive(Debug)]
pub(crate) struct RedisStorage {
    server: Arc<Server>,
    keys: [String; 5],
}

impl RedisStorage {
    pub(crate) fn new(server: Arc<Server>, namespace: &str) -> Self {
        let names = ["paths", "meta", "signatures", "contents", "receipts"];
        Self { server, keys: names.map(|name| format!("agentfs:{{{namespace}}}:{name}")) }
    }

    /// Removes the last key of a namespace that has no files.
    pub(crate) async fn forget_if_empty(&self) -> Result<()> {
        self.server.run(&FORGET, &self.keys, Vec::<String>::new()).await
    }

    async fn scan(&self, scan: &Scan, probe: Option<&Probe>) -> Result<Page> {
        let range = scan.range();
        let mut lists = Vec::new();
        // `scan.lua` takes the alternatives as one list, with -1 at the end of each.
        for hashes in probe.map(Probe::alternatives).unwrap_or_default() {
            lists.extend(hashes.iter().map(|hash| i64::from(*hash)).chain([-1]));
        }
        let arguments = (
            (range.start, range.end, scan.limit),
            scan.containing.as_deref().unwrap_or_default(),
            probe.map(|_| Signature::SCHEME.to_string()).unwrap_or_default(),
            lists,
        );
        let (next, found): (Option<String>, Vec<(String, String)>) =
            self.server.run(&SCAN, &self.keys, arguments).await?;
        let entries = found.iter().map(|(path, meta)| entry(path, meta));
        Ok(Page::new(entries.collect::<Result<_>>()?, next))
    }
}

/// Reads a file's meta: its size, its version, and when it was created and modified.
fn entry(path: &str, meta: &str) -> Result<Entry> {
    let parse = || {
        let mut fields = meta.split(' ');
        let size = fields.next()?.parse().ok()?;
        let version = Version::new(fields.next()?);
        let mut time = || fields.next()?.parse().ok().map(micros::to_time);
        let file = Entry::file(VirtualPath::parse_exact(path).ok()?, size, version);
        Some(file.created(time()?).modified(time()?))
    };
    parse().ok_or_else(damaged)
}

fn damaged() -> Error {
    Error::new(ErrorKind::Incompatible, "the agentfs keys in Redis are damaged, or were evicted")
}

/// A file's bytes, from its body and its appended blocks. None were sent if it is too large.
fn joined(parts: Vec<Option<Vec<u8>>>) -> Result<Vec<u8>> {
    let mut parts = parts.into_iter().collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
    Ok(if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat() })
}

/// A precondition as the scripts take it.
fn expected(precondition: &Precondition) -> String {
    match precondition {
        Precondition::Any => "*".to_owned(),
        Precondition::Absent => "-".to_owned(),
        Precondition::Matches(version) => format!("={version}"),
    }
}

/// A change leaves a receipt under this id, so that a script that is sent twice is applied once.
fn request_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

struct PutArguments<'a>(&'a [Put]);

impl ToRedisArgs for PutArguments<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        for put in self.0 {
            let signature =
                put.signature.as_ref().map(|it| [&[Signature::SCHEME], it.as_bytes()].concat());
            let about = (put.path.as_str(), expected(&put.precondition), put.version.as_str());
            (about, micros::from_time(put.time)).write_redis_args(out);
            out.write_arg(&put.bytes);
            out.write_arg(&signature.unwrap_or_default());
        }
    }
}

#[async_trait]
impl Storage for RedisStorage {
    fn features(&self) -> Features {
        let capabilities =
            Capabilities::standard().with(Capability::CreatedTime).with(Capability::AtomicTree);
        let features = Features::new().capabilities(capabilities).sorted(true).signatures(true);
        features.batch_deletes(DELETES_PER_SCRIPT).traffic(self.server.traffic.scope(&self.keys[0]))
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        self.get_many(std::slice::from_ref(get)).await?.pop().ok_or_else(damaged)?
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let mut files = Vec::with_capacity(gets.len());
        while let Some(rest @ [first, ..]) = gets.get(files.len()..) {
            let paths: Vec<_> = rest.iter().map(|get| get.path.as_str()).collect();
            let found: Vec<GetReply> =
                self.server.run(&GET, &self.keys, (first.max_bytes, &paths)).await?;
            files.extend(paths.iter().zip(found).map(|(path, (meta, content))| {
                let Some(meta) = meta else { return Ok(None) };
                Ok(Some(Download::new(entry(path, &meta)?, joined(content)?.into())))
            }));
        }
        Ok(files)
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.put_many(std::slice::from_ref(put)).await?.pop().ok_or_else(damaged)?
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let outcomes: Vec<String> = self.server.run(&PUT, &self.keys, PutArguments(puts)).await?;
        let answers = puts.iter().zip(outcomes).map(|(put, outcome)| match &outcome[..] {
            "stored" => Ok(put.version.clone()),
            "directory" => Err(Error::is_a_directory(&put.path)),
            "parent" => Err(Error::parent_is_a_file(&put.path)),
            _ => Err(put.precondition.failure(&put.path)),
        });
        Ok(answers.collect())
    }

    async fn ends(&self, path: &VirtualPath) -> Result<Option<Ends>> {
        let found: Option<EndsReply> =
            self.server.run(&ENDS, &self.keys, (path.as_str(), Ends::BYTES)).await?;
        let Some((meta, first, last, signature)) = found else { return Ok(None) };
        let signature = signature.strip_prefix(&[Signature::SCHEME]).map(<[u8]>::to_vec);
        Ok(Some(Ends::new(entry(path.as_str(), &meta)?, first, last, signature)))
    }

    async fn append(&self, put: &Put) -> Result<Version> {
        let arguments = PutArguments(std::slice::from_ref(put));
        match &self.server.run::<String>(&APPEND, &self.keys, arguments).await?[..] {
            "stored" => Ok(put.version.clone()),
            _ => Err(put.precondition.failure(&put.path)),
        }
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let files = entries.iter().filter(|entry| !entry.is_dir);
        let paths: Vec<_> = files.map(|file| file.path.as_str()).collect();
        self.server.run(&DELETE_MANY, &self.keys, (request_id(), paths)).await
    }

    async fn transfer(&self, transfer: &Transfer) -> Result<Option<u64>> {
        if transfer.files.len() > TRANSFER_FILES || transfer.bytes() > TRANSFER_BYTES {
            return Ok(None);
        }
        let vacant = if transfer.overwrite { "" } else { transfer.destination.as_str() };
        let copy_time = (!transfer.is_move).then(|| micros::from_time(transfer.time).to_string());
        let mut files = Vec::new();
        for file in &transfer.files {
            files.extend([file.from.path.as_str(), file.to.as_str(), file.version.as_str()]);
        }
        let arguments = (request_id(), vacant, copy_time.unwrap_or_default(), files);
        let (files, what, path): (u64, String, String) =
            self.server.run(&TRANSFER, &self.keys, arguments).await?;
        if what.is_empty() { Ok(Some(files)) } else { Err(transfer.obstacle(&what, &path)) }
    }

    async fn fate(&self, put: &Put) -> Result<Fate> {
        let has_receipt: bool = self.server.run(&WROTE, &self.keys, put.version.as_str()).await?;
        Ok(if has_receipt { Fate::Applied(put.version.clone()) } else { Fate::NotApplied })
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let arguments = (request_id(), path.as_str(), expected(precondition));
        match &self.server.run::<String>(&DELETE, &self.keys, arguments).await?[..] {
            "deleted" => Ok(true),
            "missing" => Ok(false),
            _ => Err(precondition.failure(path)),
        }
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let range = Scan::new(dir.clone(), 0).range();
        let arguments = (request_id(), range.start, range.end);
        let (files, done) = self.server.run(&DELETE_RANGE, &self.keys, arguments).await?;
        Ok(Swept::new(files, done))
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        self.scan(scan, None).await
    }

    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        self.scan(scan, Some(probe)).await
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        let mut scan = scan.clone();
        let mut page = Page::default();
        loop {
            let range = scan.children_range();
            let count = (scan.limit - page.entries.len()).min(CHILDREN_PER_SCRIPT);
            let arguments = (scan.dir.dir_prefix(), range.start, range.end, count);
            let found: Vec<(String, String)> =
                self.server.run(&CHILDREN, &self.keys, arguments).await?;
            for (path, meta) in &found {
                page.push_child(&scan, entry(path, meta)?);
            }
            if found.len() < CHILDREN_PER_SCRIPT {
                return Ok(page);
            }
            scan.after = page.entries.last().map(Entry::listed_name);
        }
    }
}
