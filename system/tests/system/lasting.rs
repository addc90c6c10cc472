//! A sandbox that stays between commands.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{User, eventually},
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("bwrap") =>
        x8_a_server_is_there_for_the_next_command_and_ends_with_agentfs,
        x2_a_timeout_or_a_cancellation_ends_only_its_own_command,
        x8_a_sandbox_that_a_command_has_killed_is_started_again,
        x9_processes_and_scratch_are_bounded,
    );
}

fn lasting(options: &str) -> User {
    User::new().with(&["--backend", &format!("sandbox:.?lasting=true{options}")]).unguarded()
}

fn is_locked(user: &User, name: &str) -> bool {
    fs::File::open(user.project.join(name)).is_ok_and(|file| file.try_lock().is_err())
}

async fn x8_a_server_is_there_for_the_next_command_and_ends_with_agentfs(_: String) -> Result<()> {
    let user = lasting("");
    let mut mcp = user.mcp();
    assert!(mcp.instructions.contains("keeps running"));
    mcp.script("echo served > page; flock lock python3 -m http.server -b 127.0.0.1 8000 &");
    let fetch = "python3 -c \"import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000/page').read())\"";
    eventually("it serves", || mcp.execute(fetch).starts_with("b'served"));
    // It has logged that request to a command that has ended, and goes on.
    assert_eq!(mcp.script(fetch), "b'served\\n'\n");
    assert_eq!(mcp.execute("kill -INT $$; echo Ctrl-C is ignored"), "[exit code 130]");
    assert!(is_locked(&user, "lock"));
    mcp.close();
    assert!(!is_locked(&user, "lock"));
    Ok(())
}

async fn x2_a_timeout_or_a_cancellation_ends_only_its_own_command(_: String) -> Result<()> {
    let user = lasting("");
    let mut mcp = user.mcp();
    mcp.script("flock server sleep 60 &");
    let slow = json!({"command": "echo so far; flock slow sleep 60 & wait", "timeout": 1});
    let reply = mcp.call("execute", slow).unwrap();
    assert!(reply.starts_with("so far\n") && reply.ends_with("[exit code 124]"), "{reply}");
    eventually("it ended", || !is_locked(&user, "slow"));

    let id = mcp.start("execute", json!({"command": "flock slow sleep 60"}));
    eventually("it began", || is_locked(&user, "slow"));
    mcp.cancel(id);
    eventually("it ended", || !is_locked(&user, "slow"));
    assert!(is_locked(&user, "server"));
    Ok(())
}

async fn x8_a_sandbox_that_a_command_has_killed_is_started_again(_: String) -> Result<()> {
    let mut mcp = lasting("").mcp();
    assert_eq!(mcp.execute("echo kept > /tmp/f; kill -SEGV $$"), "[exit code 139]");
    assert_eq!(mcp.execute("kill -KILL 0"), "[exit code 137]");
    let replies = mcp.execute("kill -KILL -1") + &mcp.execute("cat /tmp/f");
    assert!(
        replies.contains("kept\n") && replies.matches("were stopped").count() == 1,
        "{replies}"
    );
    Ok(())
}

async fn x9_processes_and_scratch_are_bounded(_: String) -> Result<()> {
    for is_lasting in [true, false] {
        let url =
            format!("sandbox:.?lasting={is_lasting}&max_processes=30&max_scratch_bytes=5000000");
        let mut mcp = User::new().with(&["--backend", &url]).mcp();
        // The kernel refuses a user's fork, and lets root's be.
        let reply = mcp.execute("exec sh -c 'for n in $(seq 99); do sleep 30 & done; wait'");
        assert!(reply.contains("more than 30 processes") || reply.contains("fork"), "{reply}");
        mcp.execute("kill -KILL -1");

        let reply =
            mcp.execute("for n in $(seq 300); do head -c 1M /dev/zero > /tmp/$n; sleep .02; done");
        assert!(
            reply.contains("passed 5000000 bytes") && reply.ends_with("[exit code 137]"),
            "{reply}"
        );
        assert_eq!(
            mcp.script("sleep .3; rm /tmp/*; head -c 9M /dev/zero > big; sleep .3; rm big"),
            ""
        );
    }
    Ok(())
}
