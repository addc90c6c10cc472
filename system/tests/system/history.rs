//! The history through the binary, with commands, rules, tenants and kills.

use std::{thread, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::Service;

use crate::{
    Tests, add,
    binary::{User, eventually},
    one_tree::{EVERY_WAY, NO_ENV, in_ways},
    processes::backend_of,
    support::{Login, Need, fresh_dir, unique},
};

/// Every name, kind, mode, target and byte.
pub(crate) const PICTURE: &str =
    "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";
pub(crate) const COMMIT: &str = "git -c user.name=A -c user.email=a@b commit -qm";

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        h2_a_command_is_one_step_that_git_can_apply_and_undo_takes_back,
        h5_a_directory_that_is_moved_back_leaves_nothing_at_its_new_path,
        h5_a_commit_is_undone_unless_the_repository_has_been_used_since,
        h5_a_worktrees_commit_stays_once_another_rests_on_it,
    );
    add!(tests, Need::Fuse =>
        h2_a_background_job_is_recorded_as_it_writes_to_an_open_file,
        h8_a_kill_during_a_command_leaves_a_step_that_undoes,
        h5_a_save_and_a_mark_during_a_command_are_told,
        h5_a_command_that_is_undone_while_it_runs_stays_undone,
        h5_a_hard_link_comes_back_with_the_mode_that_it_had,
    );
    add!(tests, Need::Nothing =>
        h5_undo_names_what_it_leaves_and_exits_1,
        v11_an_undo_and_an_apply_keep_within_a_quota,
        v11_a_tree_that_is_over_its_quota_can_be_rearranged,
        v11_an_undo_and_an_apply_are_in_the_audit,
        h6_a_move_of_what_cannot_be_named_is_noted,
        h5_a_chain_of_moves_is_held_up_whole,
        h5_two_empty_files_are_no_move,
        h5_a_tree_from_a_store_leaves_no_directory,
        h6_an_unconfined_command_is_said_to_be,
        h1_a_patch_that_fails_half_way_leaves_no_step,
        h5_a_step_in_a_mount_that_is_missing_is_not_passed_over,
        h7_a_history_ends_with_the_files_that_it_is_about,
        h7_a_later_rule_hides_a_file_and_the_stores_are_out_of_reach,
        h8_y4_an_undo_and_an_apply_that_are_killed_are_finished_by_the_next,
        h5_links_and_modes_in_a_namespace_are_undone,
        h5_the_first_step_in_a_namespace_is_undone,
        n2_a_link_tells_nothing_of_other_namespaces,
    );
    add!(tests, Need::Shared(Service::Postgres) => h7_tenants_share_a_store_and_no_history);
    add!(tests, Need::Shared(Service::Minio) => h7_prefixes_that_end_alike_share_no_history);
}

pub(crate) fn project(way: &str, more: &str) -> User {
    User::new().with(&["--project", "."]).configured(&format!("project.mounts = '{way}'\n{more}"))
}

fn on_disk(more: &str) -> User {
    User::new().configured(&format!("backend = 'disk:.?sync=false'\n[history]\n{more}"))
}

pub(crate) fn log(user: &User) -> Vec<Value> {
    let log: Value = serde_json::from_str(&user.ok(&["log", "--json"])).unwrap();
    log["steps"].as_array().unwrap().clone()
}

fn h2_a_command_is_one_step_that_git_can_apply_and_undo_takes_back(
    way: &str,
    _: String,
) -> Result<()> {
    let files = "mkdir src; seq 20 > src/a; echo 1 | tee run old .env; printf '\\0' > logo";
    let (user, copy) = (project(way, NO_ENV).made_by(files), User::new().made_by(files));
    let (start, mut mcp) = (user.on_host(PICTURE), user.mcp());
    mcp.script("cat run; echo scratch > /tmp/x");
    mcp.script(
        "mv src lib; sed -i s/7/x/ lib/a; chmod +x run; rm old; ln -s run go; echo 1 > /memories/m",
    );
    let steps = log(&user);
    assert_eq!((steps.len(), &steps[0]["name"]), (1, &json!("execute")));
    assert!(steps[0]["detail"].as_str().unwrap().contains("mv src lib"), "{steps:?}");

    let diff = user.run(&["diff"]);
    assert!(diff.stdout.contains(" 4 files changed, 3 lines added, 3 removed\n"), "{diff:?}");
    assert!(diff.stderr.contains("/memories/m: not shown, being outside /workspace"), "{diff:?}");
    std::fs::write(copy.home.join("patch"), diff.stdout)?;
    assert_eq!(copy.on_host(&format!("git apply ~/patch; {PICTURE}")), user.on_host(PICTURE));

    user.ok(&["undo", "--call", steps[0]["call_id"].as_str().unwrap()]);
    assert_eq!(user.on_host(PICTURE), start);
    assert_eq!(mcp.script("ls . /memories"), ".:\nlogo\nold\nrun\nsrc\n\n/memories:\n");
    Ok(())
}

fn h5_a_commit_is_undone_unless_the_repository_has_been_used_since(
    way: &str,
    _: String,
) -> Result<()> {
    let user =
        project(way, "").made_by(&format!("git init -q; echo 1 > a; git add a; {COMMIT} one"));
    let start = user.on_host(PICTURE);
    let commit = format!("echo 2 > b; git add b; {COMMIT} two");
    user.ok(&["exec", &commit]);
    user.ok(&["undo"]);
    assert_eq!(user.on_host(PICTURE), start);

    // A new branch changes none of the step's files, and needs its objects.
    user.ok(&["exec", &commit]);
    user.on_host("git branch kept");
    let undo = user.run(&["undo", "--force"]);
    assert!(undo.status == 1 && undo.stderr.contains(".git has been used since"), "{undo:?}");
    assert_eq!(user.on_host("git fsck --no-progress; ls; git show kept:b"), "a\n2\n");
    Ok(())
}

fn h5_a_worktrees_commit_stays_once_another_rests_on_it(way: &str, _: String) -> Result<()> {
    let mut user = project(way, "").made_by(&format!(
        "git init -q main; cd main; {COMMIT} one --allow-empty; git worktree add -q ../own"
    ));
    user.project.push("own");
    user.ok(&["exec", &format!("echo 2 > b; git add b; {COMMIT} two")]);
    user.on_host(&format!("{COMMIT} three --allow-empty"));
    let undo = user.run(&["undo"]);
    assert!(undo.status == 1 && undo.stderr.contains("/git has been used since"), "{undo:?}");
    assert_eq!(user.on_host("git fsck --no-progress; git show HEAD~:b"), "2\n");
    Ok(())
}

async fn h5_a_save_and_a_mark_during_a_command_are_told(_: String) -> Result<()> {
    let user = project("fuse", "").made_by("echo old | tee a b");
    let command = "echo agent | tee a b; until test -e go; do sleep .05; done; touch b";
    thread::scope(|scope| {
        scope.spawn(|| user.ok(&["exec", command]));
        eventually("the command has written", || user.on_host("cat b") == "agent\n");
        user.ok(&["mark", "during"]);
        user.on_host("sleep 1.5; echo human >> a; touch go");
    });
    let diff = user.run(&["diff"]);
    assert!(diff.stderr.contains("step 1 had not ended at the mark"), "{diff:?}");
    assert_eq!(user.run(&["undo"]).status, 1);
    assert_eq!(user.on_host("cat a b"), "agent\nhuman\nold\n");
    Ok(())
}

async fn h5_a_command_that_is_undone_while_it_runs_stays_undone(_: String) -> Result<()> {
    let user = project("fuse", "").made_by("echo old > a");
    thread::scope(|scope| {
        scope.spawn(|| user.ok(&["exec", "echo bad > a; until test -e go; do sleep .05; done"]));
        eventually("the command has written", || user.on_host("cat a") == "bad\n");
        user.run(&["undo"]);
        user.on_host("touch go");
    });
    user.ok(&["undo", "--since", "0"]);
    assert_eq!((user.on_host("cat a"), log(&user).len()), ("old\n".into(), 2));
    Ok(())
}

async fn h5_a_hard_link_comes_back_with_the_mode_that_it_had(_: String) -> Result<()> {
    let user = project("fuse", "").made_by("echo 1 > a; chmod 644 a");
    user.ok(&["exec", "ln a b; chmod 600 a"]);
    user.ok(&["undo"]);
    assert_eq!(user.on_host("stat -c %a *"), "644\n");
    user.ok(&["undo"]);
    assert_eq!(user.on_host("stat -c %a *"), "600\n600\n");
    Ok(())
}

async fn h5_a_step_in_a_mount_that_is_missing_is_not_passed_over(_: String) -> Result<()> {
    let owner = User::new().with(&["--project", "."]);
    let agent = owner.clone().with(&["--mount", "/workspace/db/=sqlite:~/files.db"]);
    agent.ok(&["write", "db/a", "x"]);
    let undo = owner.run(&["undo"]);
    assert!(undo.status == 1 && undo.stderr.contains("with other mounts"), "{undo:?}");
    agent.ok(&["undo"]);
    Ok(())
}

async fn h1_a_patch_that_fails_half_way_leaves_no_step(_: String) -> Result<()> {
    let user = on_disk("[tools]\nadd = ['apply_patch']\n[[quotas]]\nmax_file_bytes = 9");
    let user = user.made_by("echo 1 | tee a b");
    let patch = "*** Begin Patch\n*** Update File: /a\n@@\n-1\n+2\n*** Add File: /c\n\
                 +more than the quota\n*** End Patch";
    let reply = user.run(&["call", "apply_patch", &json!({"patch": patch}).to_string()]);
    assert!(reply.status == 1 && format!("{reply:?}").contains("/c"), "{reply:?}");
    assert_eq!((user.on_host("cat *"), log(&user)), ("1\n1\n".into(), vec![]));
    Ok(())
}

async fn h7_a_history_ends_with_the_files_that_it_is_about(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'state:'\n[history]");
    let thread = user.clone().with(&["--thread", "t"]);
    for user in [&user, &thread] {
        user.mcp().write("/a", "x");
    }
    assert_eq!((log(&user).len(), log(&thread).len()), (0, 1));
    thread.ok(&["forget"]);
    assert_eq!((log(&thread).len(), thread.run(&["forget"]).status), (0, 1));
    Ok(())
}

async fn h7_prefixes_that_end_alike_share_no_history(url: String) -> Result<()> {
    let (user, name) = (User::new().logged_in(&Login::parse(&url)), unique());
    let user = user.configured("[history]");
    let [ann, dan] = ["ann", "dan"].map(|who| {
        let files = backend_of(Service::Minio, &url, &format!("{name}/{who}@example.com"));
        user.clone().with(&["--backend", &files])
    });
    ann.ok(&["write", "/a", "ann's"]);
    assert_eq!((log(&ann).len(), log(&dan).len()), (1, 0));
    Ok(())
}

async fn h2_a_background_job_is_recorded_as_it_writes_to_an_open_file(_: String) -> Result<()> {
    let user = project("fuse", "").made_by("echo old > out");
    let mut mcp = user.mcp();
    mcp.script("(exec >> out; echo first; until test -e /memories/go; do sleep .05; done; echo late; sleep 99) & sleep .3");
    user.ok(&["mark", "quiet"]);
    user.ok(&["write", "/memories/go", ""]);
    let is_recorded = |step: &Value| step["name"] == "background" && step["notes"] == json!([]);
    eventually("the job's write is a step", || is_recorded(&log(&user)[0]));
    assert!(user.ok(&["diff"]).ends_with(" old\n first\n+late\n"));
    user.ok(&["undo", "--since", "0"]);
    assert_eq!(user.on_host("cat out"), "old\n");
    Ok(())
}

async fn h8_a_kill_during_a_command_leaves_a_step_that_undoes(_: String) -> Result<()> {
    let user = project("fuse", "").made_by("mkdir d; for n in $(seq 30); do echo $n > d/$n; done");
    let start = user.on_host(PICTURE);
    for delay in [0, 15, 70] {
        let mut mcp = user.mcp();
        let churn = "touch begun; while :; do sed -i s/$/x/ d/*; mv d e; cp -r e d; rm -r e; done";
        mcp.start("execute", json!({"command": churn}));
        eventually("the command has begun", || user.project.join("begun").exists());
        thread::sleep(Duration::from_millis(delay));
        mcp.child.kill()?;
        mcp.child.wait()?;
        assert!(log(&user)[0]["notes"][0].as_str().unwrap().contains("interrupted"));
        user.ok(&["undo"]);
        assert_eq!(user.on_host(PICTURE), start);
    }
    Ok(())
}

async fn h5_undo_names_what_it_leaves_and_exits_1(_: String) -> Result<()> {
    let user = on_disk("");
    for name in ["a", "b"] {
        user.ok(&[
            "call",
            "write_file",
            &json!({"file_path": name, "content": "1"}).to_string(),
            "--id",
            name,
        ]);
    }
    user.on_host("echo mine > a");
    let undo = user.run(&["undo", "--call", "a", "--call", "b"]);
    assert_eq!((undo.status, &undo.stdout[..]), (1, "D /b\n1 change taken back\n"));
    assert_eq!(
        undo.stderr,
        "agentfs: /a has been changed by someone else since, and was left alone\n"
    );
    assert!(user.clone().env("CLICOLOR_FORCE", "1").ok(&["log"]).contains("\x1b[31mD\x1b[m /b\n"));
    assert!(user.run(&["diff", "--since", "typo"]).stderr.contains("there is no mark \"typo\""));
    assert_eq!(User::new().run(&["--backend", "disk:.", "log"]).status, 2);
    Ok(())
}

async fn v11_an_undo_and_an_apply_keep_within_a_quota(_: String) -> Result<()> {
    let user =
        on_disk("[[quotas]]\npath = '/'\nmax_total_bytes = 10").made_by("printf 123456 > old");
    let refused = |arguments: &[&str]| {
        let run = user.run(arguments);
        assert!(run.status == 1 && run.stderr.contains("quota of 10 bytes"), "{}", run.stderr);
    };
    user.ok(&["--draft", "d", "write", "drafted", "1234"]);
    user.ok(&["mark", "start"]);
    user.ok(&["delete", "old"]);
    user.ok(&["write", "new", "12345"]);
    user.on_host("printf 12345 > mine");
    refused(&["undo", "--since", "start"]);
    refused(&["--draft", "d", "apply"]);
    assert_eq!(user.on_host("ls"), "mine\nnew\n");

    // There is room for `old` only once `new` has gone.
    user.on_host("rm mine");
    user.ok(&["undo", "--since", "start"]);
    user.ok(&["--draft", "d", "apply"]);
    assert_eq!(user.on_host("cat *"), "1234123456");
    Ok(())
}

async fn v11_a_tree_that_is_over_its_quota_can_be_rearranged(_: String) -> Result<()> {
    let limits = "max_total_bytes = 10\nmax_file_bytes = 10\nmax_files = 1";
    // The second is larger than any upload may be.
    for size in ["20", "65M"] {
        let user = on_disk(&format!("[[quotas]]\npath = '/'\n{limits}"))
            .made_by(&format!("truncate -s {size} a; : > b"));
        let before = user.on_host(PICTURE);
        user.ok(&["move", "a", "moved"]);
        user.ok(&["undo"]);
        assert_eq!(user.on_host(PICTURE), before);
        user.ok(&["--draft", "d", "move", "a", "moved"]);
        user.ok(&["--draft", "d", "apply"]);
        assert_eq!(user.on_host("ls"), "b\nmoved\n");
    }
    Ok(())
}

async fn v11_an_undo_and_an_apply_are_in_the_audit(_: String) -> Result<()> {
    let log = fresh_dir().join("audit.log");
    let user = on_disk(&format!("[audit]\nfile = {log:?}")).made_by("echo 1 > old");
    user.ok(&["--draft", "d", "write", "new", "2"]);
    user.ok(&["--draft", "d", "delete", "old"]);
    for (command, added, deleted) in
        [(&["--draft", "d", "apply"][..], "/new", "/old"), (&["undo"], "/old", "/new")]
    {
        std::fs::write(&log, "")?;
        user.ok(command);
        let mut changes = Vec::new();
        for line in std::fs::read_to_string(&log)?.lines() {
            let record: Value = serde_json::from_str(line)?;
            changes.push(json!([record["operation"], record["path"], record["outcome"]]));
        }
        assert!(changes.contains(&json!(["upload", added, "ok"])), "{changes:?}");
        assert!(changes.contains(&json!(["delete", deleted, "ok"])), "{changes:?}");
    }
    Ok(())
}

async fn h6_an_unconfined_command_is_said_to_be(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'shell:.'\n[history]");
    user.ok(&["write", "a", "1"]);
    user.ok(&["exec", "touch b"]);
    let said = "a command was not confined";
    assert!(user.ok(&["log"]).contains(said));
    for command in ["diff", "undo"] {
        assert!(user.run(&[command]).stderr.contains(said));
    }
    assert_eq!(user.on_host("ls"), "b\n");
    Ok(())
}

async fn h7_a_later_rule_hides_a_file_and_the_stores_are_out_of_reach(_: String) -> Result<()> {
    let stores = "store = 'disk:kept'\n[drafts]\nstore = 'sqlite:drafts.db'\n";
    let user = on_disk(stores).made_by("echo SECRET > key");
    user.ok(&["write", "key", "SECRET too", "--append"]);
    user.ok(&["--draft", "d", "write", "key", "SECRET three"]);
    let rule = "[[permissions]]\noperations = ['read']\npaths = ['/key']\nmode = 'deny'";
    // This replaces the file that `user` reads.
    user.clone().configured(&format!("backend = 'disk:.'\n[history]\n{stores}{rule}"));
    for arguments in [
        &["log"][..],
        &["diff"],
        &["--draft", "d", "diff"],
        &["--draft", "d", "log"],
        &["ls"],
        &["grep", "key"],
    ] {
        assert_eq!(user.ok(arguments), "", "{arguments:?}");
    }
    let mounted =
        User::new().configured("backend = 'sqlite:f.db'\nhistory.store = 'sqlite:./f.db'");
    assert!(mounted.run(&["ls"]).stderr.contains("its store is also mounted"));
    Ok(())
}

async fn h8_y4_an_undo_and_an_apply_that_are_killed_are_finished_by_the_next(
    _: String,
) -> Result<()> {
    let owner = on_disk("").made_by("mkdir d; for n in $(seq 150); do echo $n > d/$n; done");
    let (start, agent) = (owner.on_host(PICTURE), owner.clone().with(&["--draft", "d"]));
    let moved = start.replace("./d", "./e");
    agent.ok(&["move", "d", "e"]);
    for (user, arguments, sign, end) in [
        (&agent, &["apply"][..], "e/1", &moved),
        (&owner, &["undo", "--since", "0"], "d/1", &start),
    ] {
        let mut child = user.spawn(arguments);
        while !owner.project.join(sign).exists() && child.try_wait()?.is_none() {
            thread::yield_now();
        }
        child.kill()?;
        child.wait()?;
        user.ok(arguments);
        assert_eq!(owner.on_host(PICTURE), *end);
    }
    Ok(())
}

async fn h7_tenants_share_a_store_and_no_history(url: String) -> Result<()> {
    let [files, journal] = [(); 2].map(|()| backend_of(Service::Postgres, &url, &unique()));
    let user = User::new().configured(&format!(
        "backend = '{files}&namespace={{user}}'\nhistory.store = '{journal}'"
    ));
    let [ann, dan] = ["user=ann", "user=dan"].map(|var| user.clone().with(&["--var", var]));
    for (tenant, text) in [(&ann, "ann's"), (&dan, "dan's")] {
        tenant.ok(&["write", "/a", text]);
        tenant.ok(&["delete", "/", "--all"]);
    }
    let saved =
        || User::new().ok(&["--backend", &journal, "glob", "**/contents/*"]).lines().count();
    assert_eq!(saved(), 2);
    ann.ok(&["log", "--erase"]);
    assert_eq!((log(&ann).len(), log(&dan).len(), ann.run(&["undo"]).status), (0, 2, 1));
    dan.ok(&["undo"]);
    assert_eq!(dan.ok(&["read", "/a"]), "dan's");
    assert_eq!(saved(), 1);
    Ok(())
}

/// A namespace on a disk, with a link of each kind. The rules deny `/secret`.
pub(crate) fn namespace_with_links() -> User {
    let config = "backend = 'disk:.?sync=false&namespace=n'\n\
                  permissions = [{operations = ['read', 'write'], paths = ['/secret/**'], mode = 'deny'}]\n\
                  [history]";
    User::new().configured(config).made_by(
        "mkdir -p n,/dir n,/secret; cd n,; echo 1 | tee run dir/g; echo hush > secret/key; \
         chmod 755 run; ln -s run file; ln -s dir folder; ln -s secret hidden; ln -s gone broken",
    )
}

pub(crate) const CHANGES_TO_LINKS: [&[&str]; 9] = [
    &["move", "/folder", "/moved"],
    &["delete", "/folder"],
    &["delete", "/hidden"],
    &["delete", "/file"],
    &["delete", "/broken"],
    &["delete", "/run"],
    &["write", "/file", "2"],
    &["write", "/folder/new", "2"],
    &["write", "/broken", "2"],
];

async fn h5_links_and_modes_in_a_namespace_are_undone(_: String) -> Result<()> {
    let user = namespace_with_links();
    let start = user.on_host(PICTURE);
    for change in CHANGES_TO_LINKS {
        user.ok(change);
        assert_ne!(user.on_host(PICTURE), start, "{change:?}");
        assert!(!user.ok(&["diff"]).contains("hush"), "{change:?}");
        user.ok(&["undo"]);
        assert_eq!(user.on_host(PICTURE), start, "{change:?}");
    }
    Ok(())
}

/// The namespace has no directory until something is put in it.
async fn h5_the_first_step_in_a_namespace_is_undone(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.?sync=false&namespace=n'\n[history]");
    user.ok(&["--draft", "idea", "write", "/a/b", "1"]);
    assert_eq!(user.on_host("ls"), "");
    user.ok(&["--draft", "idea", "apply"]);
    assert_eq!(user.on_host("cat n,/a/b"), "1");
    user.ok(&["undo"]);
    assert_eq!(user.on_host("find . -mindepth 2"), "");

    user.on_host("rm -rf n,");
    user.ok(&["undo"]);
    assert_eq!(user.on_host("cat n,/a/b"), "1");
    Ok(())
}

async fn n2_a_link_tells_nothing_of_other_namespaces(_: String) -> Result<()> {
    let user = namespace_with_links().made_by("mkdir other,");
    for target in ["../other,/../n,/run", "../nobody,/../n,/run", "$PWD/other,/../n,/run", ".."] {
        user.on_host(&format!("ln -sfn {target} n,/out"));
        let read = user.run(&["read", "/out"]);
        assert!(read.stderr.contains("a link that leads outside the root"), "{target}: {read:?}");
    }
    for target in ["dir/../run", "$(pwd -P)/n,/run"] {
        user.on_host(&format!("ln -sfn {target} n,/in"));
        assert!(user.ok(&["read", "/in"]).contains('1'), "{target}");
    }
    Ok(())
}

fn h5_a_directory_that_is_moved_back_leaves_nothing_at_its_new_path(
    way: &str,
    _: String,
) -> Result<()> {
    let user = project(way, "").made_by("mkdir -p old/sub; echo 1 > old/sub/a");
    let before = user.on_host(PICTURE);
    user.ok(&["exec", "mv old new"]);
    user.ok(&["undo"]);
    assert_eq!(user.on_host(PICTURE), before);
    Ok(())
}

async fn h6_a_move_of_what_cannot_be_named_is_noted(_: String) -> Result<()> {
    let user = on_disk("").made_by("mkdir -p old/$(printf %0200d/ 1 2 3 4); echo 1 > old/a");
    user.ok(&["move", "/old", "/new"]);
    let undo = user.run(&["undo"]);
    assert!(undo.stderr.contains(": held something that could not be listed"), "{undo:?}");
    Ok(())
}

async fn h5_a_chain_of_moves_is_held_up_whole(_: String) -> Result<()> {
    for [a, b, c] in [["a", "b", "c"], ["z", "y", "x"]] {
        let user = on_disk("").made_by(&format!("echo 1 > {a}; echo 2 > {b}; echo 3 > {c}"));
        user.ok(&["move", b, c, "--overwrite"]);
        user.ok(&["move", a, b]);
        user.on_host(&format!("echo mine > {a}"));
        assert_eq!(user.run(&["undo", "--since", "0"]).status, 1);
        assert_eq!(user.on_host(&format!("cat {a} {b} {c}")), "mine\n1\n2\n");
    }
    Ok(())
}

async fn h5_two_empty_files_are_no_move(_: String) -> Result<()> {
    let user = on_disk("").made_by(": > a; echo old > b");
    user.ok(&["write", "/a", "filled"]);
    user.ok(&["write", "/b", ""]);
    user.on_host("echo mine >> a");
    assert_eq!(user.run(&["undo", "--since", "0"]).status, 1);
    assert_eq!(user.on_host("cat b"), "old\n");
    Ok(())
}

async fn h5_a_tree_from_a_store_leaves_no_directory(_: String) -> Result<()> {
    let user = on_disk("[mounts]\n'/m/' = 'sqlite:~/m.db'");
    user.ok(&["write", "/m/t/u/a", "1"]);
    user.ok(&["copy", "/m/t", "/z"]);
    user.ok(&["undo"]);
    assert_eq!(user.on_host("ls"), "");
    Ok(())
}
