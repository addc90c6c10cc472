//! A patch, and then the file that it may change. One that is refused must change nothing.

#![no_main]

use agentfs_core::{Backend, BackendExt, GlobOptions, VirtualPath};
use agentfs_fuzz::{block_on, fields};
use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use serde_json::json;

async fn contents(files: &State) -> Vec<(String, Vec<u8>)> {
    let mut all = Vec::new();
    for file in files.glob(&VirtualPath::root(), GlobOptions::all()).await.unwrap().files {
        let path = file.path.to_string();
        all.push((path.clone(), files.read_bytes(&path).await.unwrap().to_vec()));
    }
    all
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [patch, file] = fields(input);
    block_on(async {
        let files = State::new();
        files.write_bytes("/a", file.to_vec()).await.unwrap();
        files.write_text("/d/b", "one\r\ntwo\r\n").await.unwrap();
        let before = contents(&files).await;

        let options = ToolOptions::new().add_tools(["apply_patch"]).unwrap();
        let tools = Tools::new(files.clone()).with_options(options);
        let reply =
            tools.call("apply_patch", json!({"patch": String::from_utf8_lossy(patch)})).await;
        if reply.is_error {
            assert_eq!(contents(&files).await, before, "{}", reply.to_text());
        }
    });
});
