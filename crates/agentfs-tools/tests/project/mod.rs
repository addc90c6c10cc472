//! A project for the tools to work on.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::{fs, path::PathBuf};

use agentfs_composite::Composite;
use agentfs_disk::Disk;
use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use serde_json::{Value, json};

/// A repository on disk at `/w/`, with memory around it.
pub(crate) struct Project {
    pub(crate) tools: Tools,
    pub(crate) dir: PathBuf,
    _temp: tempfile::TempDir,
}

impl Project {
    pub(crate) fn new(files: &[(&str, &[u8])]) -> Self {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().canonicalize().unwrap();
        for (path, bytes) in files.iter().chain(&[(".git/HEAD", &b"ref: refs/heads/main\n"[..])]) {
            fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
            fs::write(dir.join(path), bytes).unwrap();
        }
        let disk = Disk::open(&dir).unwrap();
        let tree = Composite::builder(State::new()).mount("/w/", disk).build().unwrap();
        Self { tools: Tools::new(tree), dir, _temp: temp }
    }

    pub(crate) fn with(self, options: ToolOptions) -> Self {
        Self { tools: self.tools.clone().with_options(options), ..self }
    }

    pub(crate) async fn say(&self, tool: &str, arguments: Value) -> String {
        self.tools.call(tool, arguments).await.to_text()
    }

    pub(crate) async fn read(&self, name: &str) -> String {
        self.say("read_file", json!({"file_path": format!("/w/{name}")})).await
    }

    pub(crate) async fn edit(&self, old: &str, new: &str) -> String {
        self.say("edit_file", json!({"file_path": "/w/f", "old_string": old, "new_string": new}))
            .await
    }

    pub(crate) fn adding(self, tools: &[&str]) -> Self {
        self.with(ToolOptions::new().add_tools(tools).unwrap())
    }

    pub(crate) async fn write(&self, name: &str, text: &str) -> String {
        self.say("write_file", json!({"file_path": format!("/w/{name}"), "content": text})).await
    }

    /// As another program would.
    pub(crate) fn put(&self, name: &str, text: &str) {
        fs::write(self.dir.join(name), text).unwrap();
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.dir.join(name)).ok()
    }

    pub(crate) fn stored(&self) -> String {
        fs::read_to_string(self.dir.join("f")).unwrap()
    }
}

#[track_caller]
pub(crate) fn has(reply: &str, part: &str) {
    assert!(reply.contains(part), "{part:?} is not in: {reply}");
}
