//! What is particular to commands that work on a copy.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{User, eventually},
    one_tree::{NO_ENV, confined},
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("bwrap") =>
        f6_a_writer_that_comes_while_changes_are_sent_back_is_seen,
        f6_closed_directories_are_no_obstacle_without_privileges,
        f6_a_refusal_stores_nothing_and_the_draft_has_it_all,
        f6_a_repository_stays_whole_when_its_changes_are_parked,
        f6_a_parked_draft_plants_nothing_and_overwrites_nobody,
        f6_a_hidden_file_never_shows_in_git_as_deleted,
        f6_an_editors_git_status_does_not_undo_a_commit,
        f6_sync_is_chosen_by_itself_and_says_so_once,
        f6_a_mount_that_is_too_large_to_copy_is_named,
        f6_a_file_and_a_directory_that_change_places_lose_nothing_to_a_refusal,
        f6_a_file_and_a_directory_change_places_in_the_room_that_they_need,
        f6_a_file_that_is_moved_to_too_long_a_path_is_not_overwritten,
        f6_a_switch_of_branch_conflicts_with_a_commit_meanwhile,
        f6_a_quota_counts_the_net_result,
        f6_a_quota_never_refuses_to_take_a_file_back,
        f6_a_read_only_file_is_replaced_in_a_draft,
        f6_a_file_keeps_its_time_in_a_draft,
        f6_a_file_that_only_looks_moved_is_stored_as_it_is,
        f6_each_writer_keeps_the_mode_and_the_lines_that_it_gave,
        f6_a_draft_deletes_nothing_whose_new_place_it_lacks,
        f6_a_refusal_holds_up_every_mount_but_scratch,
        f6_a_file_that_was_never_copied_is_not_blamed_on_another_writer,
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

const UNPRIVILEGED: &[&str] = &[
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

const REPOSITORY: &str =
    "git init -qb main; git config user.name n; git config user.email n@example.com
    echo 1 > f; git add .; git commit -qm first";

const WAIT: &str = "touch /tmp/begun; until test -e /tmp/go; do sleep 0.05; done";

/// Runs `command`, and `on_host` when that has come to `WAIT`.
fn meanwhile(user: &User, command: &str, on_host: &str) -> String {
    let scratch = fresh_dir().display().to_string();
    let mut mcp = user.clone().env("TMPDIR", &scratch).mcp();
    let id = mcp.start("execute", json!({"command": command}));
    let begun = format!("find {scratch} -name begun");
    eventually("the command began", || !user.on_host(&format!("{begun} || true")).is_empty());
    user.on_host(&format!("{on_host}; touch $(dirname $({begun}))/go"));
    mcp.reply(id).unwrap()
}

/// The name of the draft in which a command's changes were parked.
#[track_caller]
pub(crate) fn parked(reply: &str) -> String {
    assert!(reply.contains("none of the changes to files were stored"), "{reply}");
    assert!(!reply.ends_with("[exit code 0]"), "{reply}");
    let start = reply.find("refused-").unwrap_or_else(|| panic!("{reply}"));
    reply[start..start + "refused-123456".len()].to_owned()
}

async fn f6_closed_directories_are_no_obstacle_without_privileges(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).through(UNPRIVILEGED);
    let mut mcp = user.mcp();
    mcp.script("mkdir -p r c/d; echo 1 | tee a b c/d/f > r/f; chmod -R a-w r c");
    mcp.script("chmod -R u+w r c; echo 2 | tee r/f > r/g; chmod -R a-w r; rm -r c");
    mcp.script("mkdir z; mv a z; echo 3 > z/own; chmod 0 z/own z; echo new > a");
    assert_eq!(user.on_host("stat -c %a z; cat a"), "0\nnew\n");
    mcp.script("chmod 0 /workspace");
    mcp.script("chmod 700 z; mv b z; chmod 300 z");
    mcp.script("chmod 700 z z/own");
    drop(mcp);
    assert_eq!(
        user.ok(&["exec", "cat r/* z/*; stat -c %a r; ls; chmod u+w r"]),
        "2\n2\n1\n1\n3\n555\na\nr\nz\n"
    );
    Ok(())
}

async fn f6_a_refusal_stores_nothing_and_the_draft_has_it_all(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).made_by("mkdir d; echo 1 | tee a b d/c > run");
    let picture = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; grep -r . | sort";
    let work = "echo 2 > a; mv b moved; rm -r d; mkdir -p new/empty; ln -s a link; chmod 700 run";
    let (before, mut mcp) = (user.on_host(picture), user.mcp());
    let reply = mcp.execute(&format!("{work}; echo KEY > .env"));
    assert!(reply.contains("/workspace/.env: permission denied"), "{reply}");
    assert!(reply.ends_with("[exit code 125]"), "{reply}");
    assert_eq!(user.on_host(picture), before);
    assert_eq!(mcp.script(picture), before);

    user.ok(&["--draft", &parked(&reply), "apply"]);
    let plain = User::new().made_by("mkdir d; echo 1 | tee a b d/c > run");
    let expected = plain.on_host(&format!("{work}; echo KEY > .env.refused; {picture}"));
    assert_eq!(user.on_host(picture), expected);
    Ok(())
}

async fn f6_a_repository_stays_whole_when_its_changes_are_parked(_: String) -> Result<()> {
    let repository = format!(
        "{REPOSITORY}; git branch side; git checkout -q side; echo 2 > f; git commit -qam second
        git checkout -q main; echo 3 > f; git commit -qam third; git pack-refs --all"
    );
    let state = "git fsck --no-dangling; git status -uno; git log --all --oneline
        find .git -type f | sort | xargs md5sum | grep -v index";
    for cause in ["mkdir -p $(printf %0200d/ 1 2 3 4)", ": > .env"] {
        for change in ["git gc -q", "git branch -m main/x", "git merge side", "mv .git moved"] {
            let user = confined("sync", NO_ENV).made_by(&repository);
            let before = user.on_host(state);
            parked(&user.mcp().execute(&format!("{change}; {cause}")));
            assert_eq!(user.on_host(state), before, "{change}; {cause}");
        }
    }
    Ok(())
}

async fn f6_a_parked_draft_plants_nothing_and_overwrites_nobody(_: String) -> Result<()> {
    let user = confined("sync", "").made_by(REPOSITORY);
    let mut mcp = user.mcp();
    let reply = mcp
        .execute("echo 2 > f; echo evil > x; mv x .git/hooks/pre-commit; mv f .git/hooks/pre-push");
    user.ok(&["--draft", &parked(&reply), "apply"]);
    assert_eq!(
        user.on_host("ls .git/hooks | grep -v sample"),
        "pre-commit.refused\npre-push.refused\n"
    );

    user.on_host("echo 1 > f");
    let reply =
        meanwhile(&user, &format!("echo ours > f; echo ours > g; {WAIT}"), "echo theirs > f");
    assert!(reply.contains("/workspace/f: was changed by another writer"), "{reply}");
    let draft = parked(&reply);
    assert_eq!(user.run(&["--draft", &draft, "apply"]).status, 1);
    assert_eq!(user.on_host("cat f; test ! -e g"), "theirs\n");
    assert_eq!(user.ok(&["--draft", &draft, "read", "/workspace/f"]), "ours\n");
    Ok(())
}

async fn f6_a_hidden_file_never_shows_in_git_as_deleted(_: String) -> Result<()> {
    for init in ["git init -q", "git init -q --object-format=sha256; git config index.version 4"] {
        let user =
            confined("sync", NO_ENV).made_by(&format!("echo KEY > .env; {init}; {REPOSITORY}"));
        let mut mcp = user.mcp();
        assert_eq!(mcp.script("git status --short; git diff"), "");
        mcp.script("echo 2 > f; git add -A; git commit -qm second; git reset -q --hard");
        mcp.script("echo 3 > f; git stash -q; git stash pop -q; git commit -qam third");
        let seen = "git fsck --no-dangling; git status --short; git ls-files -v; git ls-tree --name-only @";
        assert_eq!(user.on_host(seen), "H .env\nH f\n.env\nf\n", "{init}");
    }
    Ok(())
}

async fn f6_an_editors_git_status_does_not_undo_a_commit(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).made_by(&format!("echo g > g; {REPOSITORY}"));
    let command = format!("echo 2 > f; {WAIT}; git commit -qam agent");
    let reply = meanwhile(&user, &command, "touch -d 2020-01-01 g; git status --short");
    assert_eq!(reply, "[exit code 0]");
    assert_eq!(user.on_host("git status --short; git log --format=%s"), "agent\nfirst\n");
    Ok(())
}

async fn f6_sync_is_chosen_by_itself_and_says_so_once(_: String) -> Result<()> {
    // This machine has no /dev/fuse.
    let no_fuse = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--"];
    let user = confined("auto", NO_ENV).through(&no_fuse);
    fs::create_dir_all(user.project.join(format!("{:0200}/", 0).repeat(4)))?;
    let mut mcp = user.mcp();
    assert!(mcp.execute("true").contains("Commands do not see that"));
    mcp.script("echo 1 > a");
    parked(&mcp.execute("echo 1 > .env"));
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

async fn f6_a_file_and_a_directory_that_change_places_lose_nothing_to_a_refusal(
    _: String,
) -> Result<()> {
    let rules = "quotas = [{path = '/m', max_total_bytes = 30}]\n\
                 permissions = [{operations = ['write'], paths = ['/m/**/.env'], mode = 'deny'}]";
    for backend in ["sqlite:~/m.db", "disk:~/m"] {
        for (change, says, left) in [
            ("cat d/* > t; seq 20 >> t; rm -r d; mv t d", "quota", "1\n2\n3\n"),
            ("mv f t; mkdir f; seq 20 | cat t - > f/a; rm t", "quota", "1\n2\n3\n"),
            ("mv f t; mkdir f; cat t t > f/.env; rm t", "permission denied", "1\n2\n3\n"),
            ("rm f; mkdir f; cat d/* > f/.env; rm -r d; : > d", "permission denied", "1\n2\n3\n"),
            ("rm f; mkdir f; cat d/a d/a > f/.env; : > d/a", "permission denied", "1\n2\n3\n"),
            ("cat d/* d/* > t; rm -r d; mv t d; echo done", "done", "1\n1\n2\n2\n3\n"),
            ("mv f t; mkdir f; cat t t > f/a; rm t; echo done", "done", "1\n2\n3\n3\n"),
        ] {
            let user = confined("sync", &format!("mounts = {{'/m/' = '{backend}'}}\n{rules}"));
            let mut mcp = user.made_by("mkdir ~/m").mcp();
            mcp.script("cd /m; mkdir d; echo 1 > d/a; echo 2 > d/b; echo 3 > f");
            let reply = mcp.execute(&format!("cd /m; {change}"));
            assert!(reply.contains(says), "{change}: {reply}");
            assert_eq!(mcp.script("grep -rh . /m | sort"), left, "{change}: {reply}");
        }
    }

    // The directory cannot go, for a file that the command does not see.
    let user = confined("sync", NO_ENV).made_by("mkdir d; echo 1 > d/a; echo 2 > log; : > d/.env");
    let reply = user.mcp().execute("cat d/a log > t; rm -r d; mv t d; echo header > log");
    assert!(reply.contains("/workspace/d: "), "{reply}");
    assert_eq!(user.on_host("ls; cat d/a log"), "d\nlog\n1\n2\n");
    Ok(())
}

async fn f6_a_file_and_a_directory_change_places_in_the_room_that_they_need(
    _: String,
) -> Result<()> {
    let long = "長".repeat(85);
    for backend in ["sqlite:~/m.db", "disk:~/m"] {
        let quota = "quotas = [{path = '/m', max_total_bytes = 30}]";
        let user = confined("sync", &format!("mounts = {{'/m/' = '{backend}'}}\n{quota}"));
        let mut mcp = user.made_by("mkdir ~/m").mcp();
        for (change, left) in [
            ("mkdir f; echo 1 > f/a", "f/a".to_owned()),
            ("rm -r f; seq 10 > f", "f".to_owned()),
            ("mv f t; mkdir f; mv t f/a", "f/a".to_owned()),
            (&format!("mv f/a {long}; rmdir f"), long.clone()),
            (&format!("rm {long}; mkdir {long}; echo 1 > {long}/a"), format!("{long}/a")),
        ] {
            assert_eq!(mcp.script(&format!("cd /m; {change}; echo done")), "done\n");
            assert_eq!(mcp.script("cd /m; find * -type f"), left + "\n");
        }
    }

    let user = confined("sync", NO_ENV).made_by("mkdir d; echo 1 > d/a; truncate -s 65M large");
    assert_eq!(user.mcp().script("rm -r d; mv large d; echo header > large; echo done"), "done\n");
    assert_eq!(user.on_host("ls; wc -c < d; rm d"), format!("d\nlarge\n{}\n", 65 << 20));
    Ok(())
}

async fn f6_a_file_that_is_moved_to_too_long_a_path_is_not_overwritten(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).made_by("echo old > log");
    let mut mcp = user.mcp();
    let long = "d=$(printf %0200d/ 1 2 3); mkdir -p $d; a=$d$(printf %0200d 4)";
    for change in ["mv log $a", "cp log $a"] {
        let reply = mcp.execute(&format!("{long}; {change}; echo header > log"));
        assert!(reply.contains("rename or remove it"), "{change}: {reply}");
        parked(&reply);
        assert_eq!(user.on_host("cat log"), "old\n", "{change}");
    }
    mcp.script(&format!("{long}; mv $a log.1; echo later > log"));
    assert_eq!(user.on_host("cat log.1 log"), "old\nlater\n");
    Ok(())
}

async fn f6_a_quota_counts_the_net_result(_: String) -> Result<()> {
    let user = confined("sync", "quotas = [{path = '/workspace', max_total_bytes = 30}]")
        .made_by("seq 10 > z");
    let mut mcp = user.mcp();
    mcp.script("seq 11 > a; rm z");
    parked(&mcp.execute("rm a; seq 10 > b; seq 10 > c"));
    assert_eq!(user.on_host("ls"), "a\n");
    Ok(())
}

async fn f6_a_quota_never_refuses_to_take_a_file_back(_: String) -> Result<()> {
    let user = confined("sync", "quotas = [{path = '/workspace', max_total_bytes = 30}]")
        .made_by("seq 10 > a; seq 100 > over");
    parked(&user.mcp().execute("rm a; seq 9 > b"));
    assert_eq!(user.on_host("ls; wc -l < a"), "a\nover\n10\n");
    Ok(())
}

async fn f6_a_read_only_file_is_replaced_in_a_draft(_: String) -> Result<()> {
    let user = confined("sync", "").made_by("echo 1 > f; chmod 400 f").with(&["--draft", "d"]);
    user.ok(&["exec", "chmod u+w f; echo 2 >> f; chmod 400 f"]);
    user.ok(&["apply"]);
    assert_eq!(user.on_host("stat -c %a *; cat f"), "400\n1\n2\n");
    Ok(())
}

async fn f6_a_file_keeps_its_time_in_a_draft(_: String) -> Result<()> {
    let user = confined("sync", "").made_by("echo 1 > old").with(&["--draft", "d"]);
    user.ok(&["exec", "echo 2 | tee old > new; touch -d @1000000000 old new"]);
    assert_eq!(user.ok(&["exec", "stat -c %Y old new"]), "1000000000\n1000000000\n");
    Ok(())
}

async fn f6_a_refusal_holds_up_every_mount_but_scratch(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['write'], paths = ['/**/a'], mode = 'deny'}]";
    let user = confined("sync", &format!("mounts = {{'/m/' = 'sqlite:~/m.db'}}\n{rule}"));
    let mut mcp = user.mcp();
    mcp.write("/m/f", "1\n");
    let reply = mcp.execute("echo 2 > /tmp/log; echo 2 > /m/f; echo 2 > a");
    assert_eq!(mcp.read("/tmp/log").unwrap(), "1  2");
    assert_eq!(mcp.script("cat /m/f"), "1\n");
    assert_eq!(user.ok(&["--draft", &parked(&reply), "read", "/m/f"]), "2\n");
    Ok(())
}

async fn f6_a_file_that_was_never_copied_is_not_blamed_on_another_writer(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['read'], paths = ['/workspace/log'], mode = 'deny'}]";
    let user = confined("sync", rule).made_by("echo old > log");
    let reply = user.mcp().execute("echo new >> log");
    assert!(reply.contains("already holds a file that the command did not see"), "{reply}");
    parked(&reply);
    assert_eq!(user.on_host("cat log"), "old\n");
    Ok(())
}

async fn f6_a_file_that_only_looks_moved_is_stored_as_it_is(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).made_by("echo old > a");
    user.mcp().script("mv a b; touch -r b /tmp/time; echo new > b; touch -r /tmp/time b");
    assert_eq!(user.on_host("cat *"), "new\n");
    Ok(())
}

async fn f6_each_writer_keeps_the_mode_and_the_lines_that_it_gave(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).made_by("echo 0 | tee f g > log; : > empty");
    let command = format!("echo 1 | tee f g >> log; chmod 755 g; {WAIT}");
    let reply = meanwhile(&user, &command, "chmod 600 f; echo 1 > g; echo 2 >> log");
    assert_eq!(reply, "[exit code 0]");
    assert_eq!(user.on_host("stat -c %a f g; cat f log"), "600\n755\n1\n0\n2\n1\n");
    parked(&meanwhile(&user, &format!("echo ours > empty; {WAIT}"), "echo theirs > empty"));
    assert_eq!(user.on_host("cat empty"), "theirs\n");
    Ok(())
}

async fn f6_a_draft_deletes_nothing_whose_new_place_it_lacks(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['write'], paths = ['/tmp/*.x'], mode = 'deny'}]";
    for place in ["/tmp/a.x", ".agentfs-copy", ".agentfs-tmp"] {
        let user = confined("sync", rule).made_by("echo old > a");
        let command = format!("mv a {place}; echo new > a; : > b");
        user.ok(&["--draft", &parked(&user.mcp().execute(&command)), "apply"]);
        assert_eq!(user.on_host("cat a a.refused b"), "old\nnew\n", "{place}");
    }
    Ok(())
}

async fn f6_a_switch_of_branch_conflicts_with_a_commit_meanwhile(_: String) -> Result<()> {
    for (ours, theirs) in [
        ("git checkout -qb side", "echo 2 > f; git commit -qam two"),
        ("echo 2 > f; git commit -qam two", "git checkout -qb side"),
        ("git branch -qD old", "git pack-refs --all"),
    ] {
        let user = confined("sync", NO_ENV).made_by(&format!("{REPOSITORY}; git branch old"));
        parked(&meanwhile(&user, &format!("{ours}; {WAIT}"), theirs));
        assert_eq!(user.on_host("git status --short"), "", "{ours}");
    }
    Ok(())
}
