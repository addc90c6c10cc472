//! The scheme works wherever one of agentfs's own does.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use tempfile::TempDir;

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Gives what the command printed, or if it failed, its error.
    fn run(&self, line: &str, input: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_agentfs-redb"));
        command.args(line.split(' ')).env_clear().env("HOME", self.0.path()).current_dir(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let ran = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if ran.status.success() { Ok(text(ran.stdout)) } else { Err(text(ran.stderr)) }
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.run(line, "").unwrap()
    }

    fn with_two_users() -> Self {
        let home = Self::new();
        let config = "mounts = { '/memories/' = 'redb:files.redb?namespace={user}' }\n\
                      history = { store = 'redb:history.redb' }";
        fs::write(home.0.path().join("c.toml"), config).unwrap();
        for user in ["ann", "bob"] {
            home.ok(&format!("--config c.toml --var user={user} write /memories/me {user}"));
        }
        home
    }
}

#[test]
fn each_user_has_their_own_files_and_history() {
    let home = Home::with_two_users();
    home.ok("--config c.toml --var user=ann edit /memories/me ann Ann");
    home.ok("--config c.toml --var user=bob undo");
    assert_eq!(home.ok("--config c.toml --var user=ann read /memories/me").trim(), "Ann");
    assert_eq!(home.ok("--config c.toml --var user=bob glob ** /memories"), "");
}

#[test]
fn store_lists_copies_and_erases_its_namespaces() {
    let home = Home::with_two_users();
    home.ok("store copy redb:files.redb sqlite:copy.db");
    home.ok("store erase redb:files.redb --under ann --yes");
    let left = home.ok("store list redb:files.redb");
    assert!(left.contains("bob") && !left.contains("ann"), "{left}");

    home.ok("store copy sqlite:copy.db redb:files.redb");
    assert_eq!(home.ok("--config c.toml --var user=ann read /memories/me").trim(), "ann");
}

#[test]
fn erase_takes_one_identity_and_says_what_may_remain() {
    let home = Home::with_two_users();
    let said = home.ok("--config c.toml --var user=ann erase --yes");
    assert!(said.contains("remains: agentfs cannot tell"), "{said}");
    assert!(!home.ok("store list redb:files.redb").contains("ann"));
    assert_eq!(home.ok("--config c.toml --var user=bob read /memories/me").trim(), "bob");
}

#[test]
fn the_database_is_out_of_the_agents_reach() {
    let line = "--backend redb:files.redb --mount /here/=disk:. delete /here/files.redb";
    assert!(Home::new().run(line, "").unwrap_err().contains("permission denied"));
}

#[test]
fn so_is_a_database_of_records_that_this_run_does_not_use() {
    let home = Home::new();
    fs::create_dir(home.0.path().join("d")).unwrap();
    for table in ["threads", "drafts"] {
        let config = format!("mounts = {{ '/here/' = 'disk:d' }}\n{table}.store = 'redb:d/a.redb'");
        fs::write(home.0.path().join("c.toml"), config).unwrap();
        let error = home.run("--config c.toml write /here/a.redb text", "").unwrap_err();
        assert!(error.contains("permission denied"), "{error}");
    }
}

#[test]
fn an_unknown_option_is_named_and_makes_no_file() {
    let home = Home::new();
    let error = home.run("--backend redb:files.redb?colour=red ls", "").unwrap_err();
    assert!(error.contains("redb: has no option \"colour\""), "{error}");
    assert!(!home.0.path().join("files.redb").exists());
}

#[test]
fn mcp_serves_it() {
    let requests = [
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"read_file","arguments":{"file_path":"/memories/me"}}}"#,
    ];
    let home = Home::with_two_users();
    let replies = home.run("--config c.toml --var user=bob mcp", &(requests.join("\n") + "\n"));
    assert!(replies.as_ref().unwrap().contains("1  bob"), "{replies:?}");
}
