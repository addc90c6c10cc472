//! Running the binary, as a command and as an MCP server.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{Login, fresh_dir};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_agentfs");

/// A user of the binary, with a home, a project and an environment of their own.
#[derive(Clone)]
pub(crate) struct User {
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    flags: Vec<String>,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl User {
    pub(crate) fn new() -> Self {
        Self { home: fresh_dir(), project: fresh_dir(), flags: Vec::new(), env: Vec::new() }
    }

    pub(crate) fn with(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub(crate) fn logged_in(self, login: &Login) -> Self {
        self.env("AWS_ACCESS_KEY_ID", &login.key)
            .env("AWS_SECRET_ACCESS_KEY", &login.secret)
            .env("AZURE_STORAGE_ACCOUNT_NAME", &login.key)
            .env("AZURE_STORAGE_ACCOUNT_KEY", &login.secret)
            .env("LANGSMITH_ENDPOINT", &login.endpoint)
            .env("LANGSMITH_API_KEY", &login.secret)
    }

    pub(crate) fn configured(self, toml: &str) -> Self {
        let file = self.home.join("agentfs.toml");
        std::fs::write(&file, toml).unwrap();
        self.with(&["--config", file.to_str().unwrap()])
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.home);
        command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.env.clone())
            .current_dir(&self.project);
        command
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(BINARY);
        command
            .args(&self.flags)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    pub(crate) fn feed(&self, arguments: &[&str], stdin: &[u8]) -> Ran {
        let mut child = self.spawn(arguments);
        let _ = child.stdin.take().unwrap().write_all(stdin);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        self.feed(arguments, b"")
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.status, 0, "{ran:?}");
        ran.stdout
    }

    /// Starts a server, and greets it as a client of protocol 2025-06-18.
    pub(crate) fn mcp(&self) -> Mcp {
        let mut child = self.spawn(&["mcp"]);
        let mut mcp = Mcp { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        let client = json!({"name": "test", "version": "1"});
        mcp.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        mcp.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string());
        mcp
    }
}

pub(crate) struct Mcp {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Mcp {
    pub(crate) fn send(&mut self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = fastrand::u32(..);
        self.send(
            &json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        let mut messages = (&mut self.stdout)
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages
            .find(|message| message["id"] == id)
            .unwrap_or_else(|| panic!("the server has stopped"))
    }

    /// The text of a tool's reply, as an error if it is one.
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result =
            &self.request("tools/call", json!({"name": name, "arguments": arguments}))["result"];
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    /// The most memory that the server has held, in MB.
    pub(crate) fn peak_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024 / 1_000_000
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
