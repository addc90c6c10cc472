//! Running the binary, as a command and as an MCP server.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::LazyLock,
};

use serde_json::{Value, json};

use crate::support::{Login, fresh_dir};

/// Cargo tells only a package's own tests where its binary is: one directory above each test.
pub(crate) static BINARY: LazyLock<String> = LazyLock::new(|| {
    let binary = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("agentfs");
    assert!(binary.is_file(), "the binary is not built; run these tests with --workspace");
    binary.display().to_string()
});

/// The build may be where another account cannot reach it.
static PUBLIC_BINARY: LazyLock<String> = LazyLock::new(|| {
    let copy = fresh_dir().join("agentfs");
    // In another process, since a child of ours that had it open would keep it from being run.
    assert!(Command::new("cp").arg(&*BINARY).arg(&copy).status().unwrap().success());
    copy.display().to_string()
});

/// A user of the binary, with a home, a project and an environment of their own.
#[derive(Clone)]
pub(crate) struct User {
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    /// A command that runs the binary, such as one that sets limits first.
    wrapper: Vec<String>,
    /// The account that its programs run as, if that is not the tests' own.
    account: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl User {
    pub(crate) fn new() -> Self {
        let (home, project) = (fresh_dir(), fresh_dir());
        Self {
            home,
            project,
            flags: Vec::new(),
            env: Vec::new(),
            wrapper: Vec::new(),
            account: None,
        }
    }

    /// One who is not root, even if the tests are.
    pub(crate) fn ordinary() -> Self {
        const NOBODY: u32 = 65534;
        let user = Self::new();
        if user.home.metadata().unwrap().uid() != 0 {
            return user;
        }
        for dir in [&user.home, &user.project] {
            chown(dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { account: Some(NOBODY), ..user.env("PATH", "/usr/local/bin:/usr/bin:/bin") }
    }

    pub(crate) fn through(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(ToString::to_string).collect(), ..self }
    }

    /// The binary aborts if it asks for more than 1 GB.
    pub(crate) fn with_memory_cap(self) -> Self {
        self.through(&["sh", "-c", "ulimit -d 976562; exec \"$@\"", "sh"])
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

    /// Gives the user the service at `url`, which has sandboxes of a kind.
    pub(crate) fn reaching(self, kind: &str, url: &str) -> Self {
        if kind == "busybox" {
            return self.env("DOCKER_HOST", url);
        }
        let login = Login::parse(url);
        let at = format!("{}/{kind}", login.endpoint);
        self.logged_in(&login)
            .env("E2B_API_KEY", &login.secret)
            .env("E2B_API_URL", &at)
            .env("E2B_SANDBOX_URL", &format!("{at}/envd"))
            .env("DAYTONA_API_KEY", &login.secret)
            .env("DAYTONA_V2_API_URL", &at)
            .env("AWS_REGION", "us-east-1")
            .env("AWS_ENDPOINT_URL_BEDROCK_AGENTCORE", &at)
    }

    /// Gives the user a config file in their home, whose URLs' relative paths start in the project.
    pub(crate) fn configured(self, toml: &str) -> Self {
        let mut toml = toml.to_owned();
        for scheme in ["disk:", "sqlite:", "sandbox:", "shell:", "docker:"] {
            let mut parts = toml.split(scheme);
            let start = parts.next().unwrap().to_owned();
            toml = parts.fold(start, |text, rest| {
                let is_relative = !rest.starts_with(['/', '~', '?', '$']);
                let dir = if is_relative {
                    format!("{}/", self.project.display())
                } else {
                    String::new()
                };
                text + scheme + &dir + rest
            });
        }
        self.configured_exactly(&toml)
    }

    /// Lifts both safeguards, so that commands get the real directory, and its locks.
    pub(crate) fn unguarded(self) -> Self {
        self.with(&["--show-secrets", "--allow-autorun"])
    }

    pub(crate) fn configured_exactly(self, toml: &str) -> Self {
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
        if let Some(account) = self.account {
            command.uid(account).gid(account);
        }
        command
    }

    /// Runs a script in the project, outside agentfs. It must succeed. Gives all that it printed.
    #[track_caller]
    pub(crate) fn on_host(&self, script: &str) -> String {
        let ran = self
            .command("bash")
            .args(["-c", &format!("exec 2>&1; set -e\n{script}")])
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&ran.stdout).into_owned();
        assert!(ran.status.success(), "{script}\n{output}");
        output
    }

    #[track_caller]
    pub(crate) fn made_by(self, script: &str) -> Self {
        self.on_host(script);
        self
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Child {
        let binary = if self.account.is_some() { &*PUBLIC_BINARY } else { &*BINARY };
        let mut words = self.wrapper.iter().chain([binary]);
        let mut command = self.command(words.next().unwrap());
        command
            .args(words)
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
        self.mcp_with(json!({}))
    }

    pub(crate) fn mcp_with(&self, capabilities: Value) -> Mcp {
        let mut child = self.spawn(&["mcp"]);
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut mcp = Mcp { stdout, child, unread: Vec::new(), instructions: String::new() };
        let client = json!({"name": "test", "version": "1"});
        let greeting = mcp.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client}),
        );
        mcp.instructions = greeting["result"]["instructions"].as_str().unwrap().to_owned();
        mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string());
        mcp
    }
}

pub(crate) struct Mcp {
    pub(crate) child: Child,
    pub(crate) instructions: String,
    stdout: BufReader<ChildStdout>,
    /// Messages that came while another was being waited for.
    unread: Vec<Value>,
}

impl Mcp {
    pub(crate) fn send(&mut self, line: impl AsRef<[u8]>) {
        self.child.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Sends a request, and gives its id.
    pub(crate) fn ask(&mut self, method: &str, params: Value) -> u32 {
        let id = fastrand::u32(..);
        self.send(
            json!({"method": method, "params": params, "jsonrpc": "2.0", "id": id}).to_string(),
        );
        id
    }

    /// The first message of which `is_wanted` holds.
    pub(crate) fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(position) = self.unread.iter().position(&is_wanted) {
            return self.unread.remove(position);
        }
        for line in (&mut self.stdout).lines() {
            let message = serde_json::from_str(&line.unwrap()).unwrap();
            if is_wanted(&message) {
                return message;
            }
            self.unread.push(message);
        }
        panic!("the server has stopped: {}", self.close())
    }

    pub(crate) fn has_received(&self, id: u32) -> bool {
        self.unread.iter().any(|message| message["id"] == id)
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        self.receive(|message| message["id"] == id)
    }

    /// Sends a tool call, and does not wait.
    pub(crate) fn start(&mut self, name: &str, arguments: Value) -> u32 {
        self.ask("tools/call", json!({"name": name, "arguments": arguments}))
    }

    /// The text of a tool's reply, as an error if it is one.
    pub(crate) fn reply(&mut self, id: u32) -> Result<String, String> {
        let message = self.receive(|message| message["id"] == id);
        let result = &message["result"];
        let text =
            result["content"][0]["text"].as_str().ok_or_else(|| message["error"].to_string())?;
        if result["isError"] == true { Err(text.to_owned()) } else { Ok(text.to_owned()) }
    }

    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let id = self.start(name, arguments);
        self.reply(id)
    }

    #[track_caller]
    pub(crate) fn execute(&mut self, command: &str) -> String {
        self.call("execute", json!({"command": command})).unwrap()
    }

    /// The output of a script that must succeed, with nothing refused.
    #[track_caller]
    pub(crate) fn script(&mut self, script: &str) -> String {
        let reply = self.execute(&format!("set -e\n{script}"));
        let output = reply.strip_suffix("[exit code 0]").filter(|it| !it.contains("[Refused"));
        output.unwrap_or_else(|| panic!("{script}\n{reply}")).to_owned()
    }

    #[track_caller]
    pub(crate) fn write(&mut self, path: &str, text: &str) {
        self.call("write_file", json!({"file_path": path, "content": text})).unwrap();
    }

    pub(crate) fn read(&mut self, path: &str) -> Result<String, String> {
        self.call("read_file", json!({"file_path": path}))
    }

    pub(crate) fn cancel(&mut self, id: u32) {
        let params = json!({"requestId": id});
        self.send(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})
                .to_string(),
        );
    }

    /// Closes stdin, and gives what the server logged.
    pub(crate) fn close(&mut self) -> String {
        drop(self.child.stdin.take());
        let mut log = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        self.child.wait().unwrap();
        log
    }

    /// Ends the server so that it can clean nothing up.
    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    /// Whether the server uses next to no processor time for a while.
    pub(crate) fn is_idle(&self) -> bool {
        let ticks = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
            stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum::<u64>()
        };
        let before = ticks();
        std::thread::sleep(std::time::Duration::from_millis(500));
        ticks() - before <= 1
    }

    /// The most memory that the server has held, in MB.
    pub(crate) fn peak_megabytes(&self) -> u64 {
        self.megabytes("VmHWM:")
    }

    /// What its own code takes of that. In a debug build it is tens of MB, and grows with the code.
    pub(crate) fn code_megabytes(&self) -> u64 {
        self.megabytes("RssFile:")
    }

    fn megabytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024 / 1_000_000
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// Waits for something that another process does, for far longer than it should take.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 20, "it never came about that {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
