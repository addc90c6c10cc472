//! Moves and copies past a hook and an approver.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::sync::{Arc, Mutex};

use agentfs_core::{Backend, BackendExt, Result, TransferOptions, VirtualPath, async_trait};
use agentfs_policy::{
    Approval, ApprovalRequest, Approver, Hooked, Mode,
    Operation::{Read, Write},
    Permissions, Rule, WriteHook,
};
use agentfs_state::State;

async fn carry(fs: &dyn Backend, from: &str, to: &str, options: TransferOptions) -> Result<u64> {
    Ok(agentfs_kit::transfer(fs, &from.parse()?, &to.parse()?, options).await?.files)
}

#[derive(Debug)]
struct NoKeysInPublic;

#[async_trait]
impl WriteHook for NoKeysInPublic {
    async fn check(&self, path: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        let is_leak = path.as_str().starts_with("/public/") && bytes.starts_with(b"KEY");
        if is_leak { Err("it holds a key".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn v4_a_hook_sees_each_file_at_its_new_path_before_any_goes() -> Result<()> {
    let fs = Hooked::new(State::new(), NoKeysInPublic);
    fs.write_text("/draft/a", "text").await?;
    fs.write_text("/draft/z", "KEY=1").await?;
    let veto = carry(&fs, "/draft", "/public", TransferOptions::moving()).await.unwrap_err();
    assert_eq!(veto.to_string(), "/public/z: was not written: it holds a key");
    assert!(!fs.exists("/public").await?);
    assert_eq!(carry(&fs, "/draft", "/private", TransferOptions::moving()).await?, 2);
    Ok(())
}

#[derive(Debug, Default)]
struct Agreeable(Mutex<Vec<String>>);

#[async_trait]
impl Approver for Agreeable {
    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.0.lock().unwrap().push(format!("{} {}", request.action, request.path));
        Approval::Granted
    }
}

#[tokio::test]
async fn v4_a5_a_person_is_asked_once_for_each_end_that_needs_it() -> Result<()> {
    let (files, approver) = (State::new(), Arc::<Agreeable>::default());
    for path in ["/a/key.pem", "/a/notes", "/b/notes"] {
        files.write_text(path, "x").await?;
    }
    let rules = [
        Rule::new([Read], ["/**/*.pem"], Mode::Interrupt)?,
        Rule::new([Write], ["/prod/*"], Mode::Interrupt)?,
    ];
    let fs = Permissions::new(files, rules).approver(approver.clone());
    assert_eq!(carry(&fs, "/b", "/c", TransferOptions::moving()).await?, 1);
    assert!(carry(&fs, "/a", "/c", TransferOptions::moving()).await.is_err());
    assert_eq!(carry(&fs, "/a", "/prod", TransferOptions::copying()).await?, 2);
    assert_eq!(*approver.0.lock().unwrap(), ["copy /a", "write /prod"]);
    Ok(())
}
