//! What it takes to keep a copy of other mounts on a remote machine, besides the files' content:
//! their modes, links, and a lease (a turn) that lets one holder at a time work in the copy.

use std::path::PathBuf;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use crate::{
    Remote,
    quote::quote_names,
    runner::garbled,
    storage::{
        ARGUMENT_BYTES,
        words::{parse_path, relative},
    },
};

/// A remote, as the holder of a copy.
#[derive(Debug, Clone)]
pub struct RemoteCopy(pub Remote);

/// Splits files into runs that each fit in one request.
fn in_runs(files: &[VirtualPath]) -> Vec<Vec<String>> {
    let bytes = |path: &VirtualPath| path.as_str().len() as u64 + 1;
    let runs = agentfs_kit::batches(files, usize::MAX, ARGUMENT_BYTES as u64 / 2, bytes);
    runs.map(|run| run.iter().map(relative).collect()).collect()
}

impl RemoteCopy {
    async fn request(&self, verb: &str, arguments: Vec<String>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.request_bytes(verb, arguments).await?).into_owned())
    }

    async fn request_bytes(&self, verb: &str, mut arguments: Vec<String>) -> Result<Vec<u8>> {
        const SCRIPT: &str = concat!(
            include_str!("storage/sh/prelude.sh"),
            include_str!("storage/sh/lock.sh"),
            include_str!("sh/copy.sh"),
        );
        arguments.insert(0, verb.to_owned());
        let words: Vec<_> = arguments.iter().map(|it| quote_names(it)).collect::<Result<_>>()?;
        let runner = self.0.runner();
        runner.run_when_free(SCRIPT, &words, runner.timeout).await
    }

    /// The mode of each of these files that is there.
    pub async fn modes(&self, files: &[VirtualPath]) -> Result<Vec<(VirtualPath, u32)>> {
        let mut modes = Vec::new();
        for run in in_runs(files) {
            let answer = self.request_bytes("modes", run).await?;
            for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                let line = VirtualPath::escape(line);
                let (mode, path) = line.split_once(' ').ok_or_else(garbled)?;
                let mode = u32::from_str_radix(mode, 8).map_err(|_| garbled())?;
                modes.push((parse_path(path).ok_or_else(garbled)?, mode & 0o777));
            }
        }
        Ok(modes)
    }

    /// Gives files one mode.
    pub async fn set_mode(&self, files: &[VirtualPath], mode: u32) -> Result<()> {
        for mut run in in_runs(files) {
            run.insert(0, format!("{mode:o}"));
            self.request("chmod", run).await?;
        }
        Ok(())
    }

    /// Each link beneath a directory, with its target.
    pub async fn links(&self, dir: &VirtualPath) -> Result<Vec<(VirtualPath, PathBuf)>> {
        let answer = self.request_bytes("links", vec![relative(dir)]).await?;
        let mut fields = answer.split(|byte| *byte == 0);
        let mut links = Vec::new();
        while let (Some(path), Some(target)) = (fields.next(), fields.next()) {
            // A link that could not be read must not be taken for one that has been deleted.
            let unread = || Error::new(ErrorKind::Unavailable, "a link could not be read");
            let target = target.strip_suffix(b"\n").ok_or_else(unread)?;
            if let Some(path) = parse_path(&VirtualPath::escape(path)) {
                let target = VirtualPath::unescape_os(&VirtualPath::escape(target)).into_owned();
                links.push((path, target.into()));
            }
        }
        Ok(links)
    }

    /// Makes a link where there is nothing, or with no target, removes a link.
    pub async fn set_link(&self, path: &VirtualPath, target: Option<PathBuf>) -> Result<()> {
        let mut arguments = vec![relative(path)];
        arguments.extend(target.map(|target| VirtualPath::escape_os(&target).into_owned()));
        match self.request("link", arguments).await?.trim() {
            "done" => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Other,
                "is a link, which could not be changed in the sandbox",
            )
            .at(path)),
        }
    }

    /// A key for each of `dirs` that is the same for every process, however it spells the root.
    pub async fn keys_of(&self, dirs: &[VirtualPath]) -> Result<Vec<String>> {
        let root = self.request("root", Vec::new()).await?;
        let key = |dir| blake3::hash(format!("{root}{dir}").as_bytes()).to_hex().to_string();
        Ok(dirs.iter().map(key).collect())
    }

    /// Takes the turn to work in the directories with these `keys` for some seconds, or with 0 gives
    /// it up. It says whether it could. The turn is `holder`'s to take again, and nobody else's until
    /// it runs out.
    pub async fn take_turn(&self, keys: &[String], holder: &str, seconds: u64) -> Result<bool> {
        let arguments = [&[holder.to_owned(), seconds.to_string()], keys].concat();
        Ok(self.request("turn", arguments).await?.trim() != "busy")
    }
}
