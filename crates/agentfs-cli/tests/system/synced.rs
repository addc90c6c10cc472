//! What is particular to commands that work on a copy.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::eventually,
    one_tree::{NO_ENV, confined},
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("bwrap") =>
        f6_a_writer_that_comes_while_changes_are_sent_back_is_seen,
        f6_closed_directories_are_no_obstacle_without_privileges,
        f6_sync_is_chosen_by_itself_and_says_so_once,
        f6_a_mount_that_is_too_large_to_copy_is_named,
    );
}

async fn f6_a_writer_that_comes_while_changes_are_sent_back_is_seen(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV);
    let mut mcp = user.mcp();
    let id = mcp
        .start("execute", json!({"command": "for n in $(seq 100 300); do echo ours > $n; done"}));
    eventually("the first files came", || user.project.join("101").exists());
    fs::write(user.project.join("100"), "THEM\n")?;
    // A write of the same size is missed if it falls between the check of a file's version and the
    // setting of its time. That is so brief that it cannot hold both of these.
    fs::write(user.project.join("101"), "THEM\n")?;
    mcp.reply(id).unwrap();
    assert!(mcp.script("cat 100 101").contains("THEM"));
    Ok(())
}

async fn f6_closed_directories_are_no_obstacle_without_privileges(_: String) -> Result<()> {
    let unprivileged = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--uid",
        "1000",
        "--cap-drop",
        "ALL",
        "--",
    ];
    let user = confined("sync", NO_ENV).through(&unprivileged);
    let mut mcp = user.mcp();
    mcp.script("mkdir -p r c/d; echo 1 | tee a c/d/f > r/f; chmod -R a-w r c");
    mcp.script("chmod -R u+w r c; echo 2 | tee r/f > r/g; chmod -R a-w r; rm -r c");
    assert!(mcp.execute("mkdir z; mv a z; chmod 0 z").contains("/workspace/a: was not deleted"));
    mcp.script("chmod 700 z");
    drop(mcp);
    assert_eq!(
        user.ok(&["exec", "cat r/* z/a; stat -c %a r; ls; chmod u+w r"]),
        "2\n2\n1\n555\na\nr\nz\n"
    );
    Ok(())
}

async fn f6_sync_is_chosen_by_itself_and_says_so_once(_: String) -> Result<()> {
    // This machine has no /dev/fuse.
    let no_fuse = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--"];
    let user = confined("auto", NO_ENV).through(&no_fuse);
    fs::write(user.project.join("back\\slash"), "")?;
    let mut mcp = user.mcp();
    assert!(
        mcp.execute("true").contains("/workspace: holds a file whose name is not a valid path")
    );
    mcp.script("echo 1 > a");
    assert!(mcp.execute("echo 1 > .env").contains("The change was not kept"));
    assert_eq!(mcp.read("/workspace/a").unwrap(), "1  1");
    assert_eq!(mcp.close().matches("commands work on a copy").count(), 1);

    let user = confined("auto", NO_ENV);
    let ran = user.clone().env("TMPDIR", user.project.to_str().unwrap()).run(&["exec", "true"]);
    assert!(ran.status == 2 && ran.stderr.contains("Set TMPDIR"), "{ran:?}");

    let ran = confined("fuse", NO_ENV).through(&no_fuse).run(&["exec", ": > ran"]);
    assert!(ran.status == 2 && ran.stderr.contains("FUSE cannot be used"), "{ran:?}");
    Ok(())
}

async fn f6_a_mount_that_is_too_large_to_copy_is_named(_: String) -> Result<()> {
    let user =
        confined("sync&max_sync_bytes=10", &format!("mounts = {{'/m/' = 'state:'}}\n{NO_ENV}"));
    let mut mcp = user.mcp();
    mcp.write("/m/f", "more than ten bytes");
    let reply = mcp.execute("ls /m");
    assert!(
        reply.starts_with("[Commands do not see /m as it is now: holds over 10 bytes"),
        "{reply}"
    );
    assert!(mcp.read("/m/f").is_ok());
    mcp.write("/workspace/f", "more than ten bytes");
    let error = mcp.call("execute", json!({"command": "true"})).unwrap_err();
    assert!(error.contains("Nothing was run"), "{error}");
    Ok(())
}
