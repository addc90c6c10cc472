//! What is left when agentfs stops, however it stops.

use std::{fs, process::Command};

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{Mcp, User, eventually},
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        a_cancelled_delete_is_audited_as_what_it_came_to,
        x2_a_remote_command_ends_with_the_server,
        x2_a_shell_command_ends_with_a_server_that_is_killed,
    );
    add!(tests, Need::Program("bwrap") => x2_a_killed_sandbox_leaves_no_command_and_its_scratch_is_swept);
}

async fn a_cancelled_delete_is_audited_as_what_it_came_to(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.'\naudit = { file = 'audit' }");
    fs::create_dir_all(user.project.join("d/inner"))?;
    // The delete has begun once it holds `d`, and cannot end while we hold `inner`.
    let (outer, inner) = (user.project.join("d"), fs::File::open(user.project.join("d/inner"))?);
    inner.lock()?;
    let mut mcp = user.mcp();
    let id = mcp.start("delete", json!({"file_path": "/d"}));
    eventually("the delete began", || fs::File::open(&outer).unwrap().try_lock().is_err());
    mcp.cancel(id);
    mcp.request("ping", json!({}));
    inner.unlock()?;
    eventually("the delete ended", || !outer.exists());
    mcp.close();
    let audit = fs::read_to_string(user.home.join("audit"))?;
    assert!(audit.lines().count() == 1 && audit.contains(r#""outcome":"ok""#), "{audit}");
    Ok(())
}

/// Starts a command that holds a lock for a minute, and waits until it does.
fn start_command(user: &User) -> Mcp {
    let mut mcp = user.mcp();
    mcp.start("execute", json!({"command": "flock lock sh -c ': > started; sleep 60'"}));
    eventually("the command started", || user.project.join("started").exists());
    mcp
}

fn has_ended(user: &User) -> bool {
    fs::File::open(user.project.join("lock")).unwrap().try_lock().is_ok()
}

async fn x2_a_remote_command_ends_with_the_server(_: String) -> Result<()> {
    for by_signal in [true, false] {
        // The other machine is slow to reach, and its processes are not in a group of ours.
        let user = User::new().with(&["--backend", "remote:.?via=sh slow"]);
        fs::write(user.project.join("slow"), "sleep 0.5; exec setsid -w \"$@\"")?;
        let mut mcp = start_command(&user);
        if by_signal {
            Command::new("sh").args(["-c", "kill $0", &mcp.child.id().to_string()]).status()?;
            mcp.child.wait()?;
        }
        drop(mcp);
        eventually("the command ended", || has_ended(&user));
    }
    Ok(())
}

async fn x2_a_shell_command_ends_with_a_server_that_is_killed(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "shell:."]);
    start_command(&user).child.kill()?;
    eventually("the command ended", || has_ended(&user));
    Ok(())
}

async fn x2_a_killed_sandbox_leaves_no_command_and_its_scratch_is_swept(_: String) -> Result<()> {
    let temp = fresh_dir();
    let user = User::new()
        .env("TMPDIR", temp.to_str().unwrap())
        .with(&["--backend", "sandbox:."])
        .unguarded();
    let mut alive = user.mcp();
    alive.call("write_file", json!({"file_path": "/tmp/a", "content": "kept"})).unwrap();
    start_command(&user).child.kill()?;
    eventually("the command ended", || has_ended(&user));

    user.ok(&["ls"]);
    assert_eq!(fs::read_dir(&temp)?.count(), 1);
    assert_eq!(alive.call("read_file", json!({"file_path": "/tmp/a"})).unwrap(), "1  kept");
    alive.close();
    assert_eq!(fs::read_dir(&temp)?.count(), 0);
    Ok(())
}
