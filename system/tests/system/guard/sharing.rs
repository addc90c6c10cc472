//! What commands under the guard share with the user's own programs, since both have the real files.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use anyhow::Result;
use serde_json::json;

use super::guarded;
use crate::{Tests, add, binary::eventually, support::Need};

pub(super) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("bwrap") =>
        f8_a_database_that_the_user_has_open_keeps_every_row_and_stays_theirs,
        f8_a_watcher_hears_the_tools_and_the_user,
        h5_a_file_that_the_user_makes_where_a_command_has_deleted_one_is_theirs,
    );
}

async fn f8_a_database_that_the_user_has_open_keeps_every_row_and_stays_theirs(
    _: String,
) -> Result<()> {
    let user = guarded("");
    let server = "import os, sqlite3, sys
db = sqlite3.connect('dev.db', isolation_level=None)
db.executescript('pragma journal_mode = wal; create table t (x)')
for _ in sys.stdin: db.execute('insert into t values (1)'), print(flush=True)
os._exit(0)";
    let mut command = user.command("python3");
    let mut server =
        command.args(["-c", server]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut orders, mut replies) =
        (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()));
    let count = "python3 -c \"import sqlite3
print(*sqlite3.connect('dev.db').execute('select count(*) from t').fetchone())\"";
    let mut mcp = user.mcp();
    for rows in 1..4 {
        writeln!(orders)?;
        replies.read_line(&mut String::new())?;
        assert_eq!(mcp.script(count), format!("{rows}\n"));
    }
    // The agent has closed it, so what the server writes now is no step's.
    let log = user.ok(&["log"]);
    writeln!(orders)?;
    drop(orders);
    server.wait()?;
    mcp.script("true");
    assert_eq!((user.ok(&["log"]), user.on_host(count)), (log, "4\n".to_owned()));
    Ok(())
}

async fn h5_a_file_that_the_user_makes_where_a_command_has_deleted_one_is_theirs(
    _: String,
) -> Result<()> {
    let user = guarded("").made_by("echo old | tee theirs remade");
    let command = "rm theirs remade; echo agent > remade; until test -e go; do sleep .02; done";
    std::thread::scope(|scope| {
        scope.spawn(|| user.ok(&["exec", command]));
        eventually("the command has deleted it", || !user.project.join("theirs").exists());
        user.on_host("echo mine > theirs; touch go");
    });
    assert_eq!(user.run(&["undo"]).status, 1);
    assert_eq!(user.on_host("cat theirs remade"), "mine\nold\n");
    Ok(())
}

async fn f8_a_watcher_hears_the_tools_and_the_user(_: String) -> Result<()> {
    let user = guarded("").made_by("echo 1 > by-tool");
    let mut mcp = user.mcp();
    mcp.script(
        "python3 -c \"import ctypes, os
libc = ctypes.CDLL(None); events = libc.inotify_init(); libc.inotify_add_watch(events, b'.', 0x188)
open('/tmp/ready', 'w'); seen = b''
while b'by-tool' not in seen or b'by-user' not in seen: seen += os.read(events, 4096)
open('/tmp/heard', 'w')\" & until [ -e /tmp/ready ]; do sleep .02; done",
    );
    let edit = json!({"file_path": "by-tool", "old_string": "1", "new_string": "2"});
    mcp.call("edit_file", edit).unwrap();
    user.on_host("echo 1 > by-user");
    assert_eq!(
        mcp.script("timeout 20 sh -c 'until ls /tmp/heard; do sleep .02; done' 2>/dev/null"),
        "/tmp/heard\n"
    );
    Ok(())
}
