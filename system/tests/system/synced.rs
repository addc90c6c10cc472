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
        f6_a_file_that_is_moved_to_a_closed_directory_is_kept,
        f6_a_repository_loses_nothing_to_a_place_that_sync_cannot_see,
        f6_closed_directories_are_no_obstacle_without_privileges,
        f6_sync_is_chosen_by_itself_and_says_so_once,
        f6_a_mount_that_is_too_large_to_copy_is_named,
        f6_a_file_and_a_directory_that_change_places_lose_nothing_to_a_refusal,
        f6_a_file_and_a_directory_change_places_in_the_room_that_they_need,
        f6_a_file_that_is_moved_to_an_invalid_name_is_not_overwritten,
        f6_a_refused_object_leaves_a_renamed_branch_as_it_was,
        f6_a_refused_file_is_not_put_in_another_mount_for_its_size,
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

async fn f6_a_file_that_is_moved_to_a_closed_directory_is_kept(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).through(UNPRIVILEGED).made_by("echo 1 > a; echo 2 > b");
    let mut mcp = user.mcp();
    let reply = mcp.execute("mkdir z; mv a z; chmod 0 z; echo new > a");
    assert!(reply.contains("/workspace/a: was not changed"), "{reply}");
    let reply = mcp.execute("chmod 700 z; mv b z; chmod 0 z");
    assert!(reply.contains("/workspace/b: was not deleted"), "{reply}");
    assert_eq!(user.on_host("cat a b"), "1\n2\n");
    // A closed directory that the command has not touched holds up nothing.
    mcp.script("echo new > a; rm b");
    assert_eq!(user.on_host("cat a; ls"), "new\na\nz\n");
    mcp.script("chmod 700 z");
    assert_eq!(user.on_host("cat z/a z/b"), "1\n2\n");

    for (before, change) in [
        ("mkdir z", "mv a z; chmod 600 z"),
        ("mkdir z", "mv a z; echo new > a; chmod -R 644 z"),
        ("mkdir -p z/sub; chmod 300 z", "mv a z/sub"),
        ("mkdir z; : > z/f; chmod 300 z", "cat a >> z/f; rm a"),
    ] {
        let user = confined("sync", NO_ENV).through(UNPRIVILEGED).made_by("echo 1 > a");
        let mut mcp = user.mcp();
        mcp.execute(before);
        let reply = mcp.execute(change);
        assert!(reply.contains("/workspace/z: cannot be listed"), "{change}: {reply}");
        assert_eq!(user.on_host("cat a"), "1\n", "{change}");
        mcp.script("chmod u+rx z; rm a");
        assert_eq!(user.on_host("grep -rh . ."), "1\n", "{change}");
    }
    Ok(())
}

async fn f6_a_repository_loses_nothing_to_a_place_that_sync_cannot_see(_: String) -> Result<()> {
    let repository =
        "git init -qb main; git config user.name n; git config user.email n@example.com
        echo 1 > f; git add f; git commit -qm first; git branch side; git pack-refs --all
        git checkout -q side; echo 2 > f; git commit -qam second; git checkout -q main
        echo 3 > f; git commit -qam third; git pack-refs --all";
    let state = "chmod -R u+rwX .; git fsck --no-dangling; git status -uno; git log --all --oneline
        find .git -path .git/objects -prune -o -type f -print | sort";
    for change in [
        "git gc -q; chmod 0 .git/objects/pack",
        r"mkdir -p $(printf %0200d/ 1 2 3 4); git branch -m trunk",
        r"mkdir -p $(printf %0200d/ 1 2 3 4); echo 4 > f; git commit -qam fourth",
        r"mkdir -p $(printf %0200d/ 1 2 3 4); git merge side",
        "mkdir -m 300 z; git rebase main side",
        r"mkdir -p $(printf %0200d/ 1 2 3 4); mv .git moved",
        r"mkdir -p $(printf %0200d/ 1 2 3 4); git -c protocol.file.allow=always submodule -q add ./ sub",
    ] {
        let user = confined("sync", NO_ENV).through(UNPRIVILEGED).made_by(repository);
        let before = user.on_host(state);
        let reply = user.mcp().execute(change);
        assert!(reply.contains("it may have been moved"), "{change}: {reply}");
        assert_eq!(user.on_host(state), before, "{change}");
    }

    let user =
        confined("sync", NO_ENV).made_by(&format!("mkdir objects; cd objects; {repository}"));
    let before = user.on_host(&format!("cd objects; {state}"));
    user.mcp().execute(r"mkdir -p $(printf %0200d/ 1 2 3 4); cd objects; git merge side");
    assert_eq!(user.on_host(&format!("cd objects; {state}")), before);

    // A new repository has no old files to disagree with.
    let user = confined("sync", NO_ENV).made_by(repository);
    user.mcp().execute(r"mkdir -p $(printf %0200d/ 1 2 3 4); git clone -q . new");
    assert_eq!(
        user.on_host("cd new; git fsck; git status -s; git log --format=%s"),
        "third\nfirst\n"
    );
    Ok(())
}

async fn f6_closed_directories_are_no_obstacle_without_privileges(_: String) -> Result<()> {
    let user = confined("sync", NO_ENV).through(UNPRIVILEGED);
    let mut mcp = user.mcp();
    mcp.script("mkdir -p r c/d; echo 1 | tee a c/d/f > r/f; chmod -R a-w r c");
    mcp.script("chmod -R u+w r c; echo 2 | tee r/f > r/g; chmod -R a-w r; rm -r c");
    assert!(mcp.execute("mkdir z; mv a z; chmod 0 z").contains("/workspace/a: was not deleted"));
    mcp.script("chmod 0 /workspace");
    mcp.script("touch t; rm t");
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
    fs::create_dir_all(user.project.join(format!("{:0200}/", 0).repeat(4)))?;
    let mut mcp = user.mcp();
    assert!(mcp.execute("true").contains(": holds a file whose name is not a valid path"));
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

async fn f6_a_file_and_a_directory_that_change_places_lose_nothing_to_a_refusal(
    _: String,
) -> Result<()> {
    let rules = "quotas = [{path = '/m', max_total_bytes = 30}]\n\
                 permissions = [{operations = ['write'], paths = ['/m/**/.env'], mode = 'deny'}]";
    for backend in ["sqlite:~/m.db", "disk:~/m"] {
        for (change, says, left) in [
            ("cat d/* > t; seq 20 >> t; rm -r d; mv t d", "quota", "1\n2\n3\n"),
            (
                "mv f t; mkdir f; seq 20 | cat t - > f/a; rm t",
                "kept as /m/f.conflict-",
                "1\n2\n3\n",
            ),
            ("mv f t; mkdir f; cat t t > f/.env; rm t", "kept as /m/f.conflict-", "1\n2\n3\n"),
            (
                "rm f; mkdir f; cat d/* > f/.env; rm -r d; : > d",
                "kept as /m/d.conflict-",
                "1\n2\n3\n",
            ),
            (
                "rm f; mkdir f; cat d/a d/a > f/.env; : > d/a",
                "/m/d/a: was not changed",
                "1\n2\n3\n",
            ),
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

    // The directory cannot be renamed, for a file that the command does not see.
    let user = confined("sync", NO_ENV).made_by("mkdir d; echo 1 > d/a; echo 2 > log; : > d/.env");
    let reply = user.mcp().execute("cat d/a log > t; rm -r d; mv t d; echo header > log");
    assert!(reply.contains("/workspace/d: could not be renamed to make way"), "{reply}");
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

async fn f6_a_file_that_is_moved_to_an_invalid_name_is_not_overwritten(_: String) -> Result<()> {
    let long = "d=$(printf %0200d/ 1 2 3); mkdir -p $d; a=$d$(printf %0200d 4); b=${a}b";
    let user = confined("sync", NO_ENV).made_by("echo old > log");
    let mut mcp = user.mcp();
    let reply = mcp.execute(&format!("{long}; mv log $a; echo header > log"));
    assert!(reply.contains("/workspace/log: was not changed"), "{reply}");
    assert_eq!(user.on_host("cat log"), "old\n");
    // There are no more such names after any of these than before it.
    for change in ["mv log $a", "cp log $a", "rm $a; mv log $b"] {
        let reply = mcp.execute(&format!("{long}; {change}; echo header > log"));
        assert!(reply.contains("Rename or remove that first"), "{change}: {reply}");
        assert_eq!(user.on_host("cat log"), "old\n", "{change}");
    }
    mcp.execute("echo more >> log; echo new > new");
    assert_eq!(user.on_host("cat log new"), "old\nmore\nnew\n");
    mcp.script(&format!("{long}; mv $b log.1; echo later > log"));
    assert_eq!(user.on_host("cat log.1 log"), "old\nlater\n");
    Ok(())
}

async fn f6_a_refused_object_leaves_a_renamed_branch_as_it_was(_: String) -> Result<()> {
    let commit = "git add .; git -c user.name=A -c user.email=a@b commit -qm";
    let user = confined("sync", "quotas = [{path = '/workspace', max_total_bytes = 100000}]")
        .made_by(&format!("git init -q --template= -b one; echo 1 > a; {commit} first"));
    let reply = user.mcp().execute(&format!(
        "git branch -m one/x; head -c 200000 /dev/urandom > large; {commit} second; rm large"
    ));
    assert!(reply.contains("quota"), "{reply}");
    assert_eq!(user.on_host("git log --format='%s %D'"), "first HEAD -> one\n");
    Ok(())
}

async fn f6_a_refused_file_is_not_put_in_another_mount_for_its_size(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['write'], paths = ['/workspace/a'], mode = 'deny'}]";
    let user = confined("sync", &format!("mounts = {{'/m/' = 'state:'}}\n{rule}"))
        .made_by("echo moved > a");
    let mut mcp = user.mcp();
    mcp.write("/m/a", "1234");
    let reply = mcp.execute("cp a b; printf ours > a; echo replaced > /m/a");
    assert!(reply.contains("/workspace/a: permission denied"), "{reply}");
    assert_eq!(mcp.script("ls /m"), "a\n");
    Ok(())
}

async fn f6_a_file_that_was_never_copied_is_not_blamed_on_another_writer(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['read'], paths = ['/workspace/log'], mode = 'deny'}]";
    let user = confined("sync", rule).made_by("echo old > log");
    let reply = user.mcp().execute("echo new >> log");
    assert!(reply.contains("already holds a file that the command did not see"), "{reply}");
    assert_eq!(user.on_host("cat log log.conflict-*"), "old\nnew\n");
    Ok(())
}
