//! A hook that keeps credentials out of an agent's memory.
//!
//! Run it with `cargo run -p agentfs-policy --example secret_scan`.

use agentfs_core::{BackendExt, VirtualPath, async_trait};
use agentfs_policy::{Hooked, WriteHook};
use agentfs_state::State;
use regex::bytes::Regex;

#[derive(Debug)]
struct SecretScan(Regex);

#[async_trait]
impl WriteHook for SecretScan {
    async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        let Some(secret) = self.0.find(bytes) else { return Ok(()) };
        let line = bytes[..secret.start()].split(|byte| *byte == b'\n').count();
        // The reason goes to the model and perhaps to logs, so it does not repeat the secret.
        Err(format!("line {line} looks like a credential. Say where it is kept instead"))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secrets = r"AKIA[0-9A-Z]{16}|gh[pousr]_[0-9A-Za-z]{36}|-----BEGIN [A-Z ]*PRIVATE KEY-----";
    let fs = Hooked::new(State::new(), SecretScan(Regex::new(secrets)?));

    fs.write_text("/notes.md", "Deploy on Fridays.\nThe key is AKIA").await?;
    // The hook sees the whole file, so a secret cannot be let in by halves.
    match fs.append_text("/notes.md", &"X".repeat(16)).await {
        Ok(_) => Err("the secret got through".into()),
        Err(veto) => {
            println!("{veto}");
            Ok(())
        }
    }
}
