//! Drafts through the binary, with commands, links and namespaces.

use std::thread;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{User, eventually},
    history::{CHANGES_TO_LINKS, COMMIT, PICTURE, log, namespace_with_links, project},
    one_tree::{SERVED, in_ways},
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, SERVED, Need::Nothing =>
        y2_commands_build_and_commit_in_a_draft_and_its_apply_can_be_undone,
    );
    add!(tests, Need::Fuse =>
        y3_a_file_that_was_open_during_an_apply_takes_no_more_writes,
        y2_a_draft_in_a_store_leaves_what_a_link_leads_to,
    );
    add!(tests, Need::Nothing =>
        y3_drafts_are_apart_and_need_no_configuration,
        y2_a_draft_of_a_namespace_takes_links_for_links,
    );
}

async fn y3_a_file_that_was_open_during_an_apply_takes_no_more_writes(_: String) -> Result<()> {
    let user = project("fuse", "").with(&["--draft", "d"]);
    let command = "exec 3> out; echo 1 >&3; until test -e go; do sleep .05; done; echo 2 >&3";
    let ran = thread::scope(|scope| {
        let running = scope.spawn(|| user.run(&["exec", command]));
        eventually("the command has written", || user.run(&["read", "out"]).stdout == "1\n");
        user.run(&["apply"]);
        user.on_host("touch go");
        running.join().unwrap()
    });
    assert!(ran.status != 0 && format!("{ran:?}").contains("Open it again"), "{ran:?}");
    assert_eq!(user.on_host("cat out"), "1\n");
    Ok(())
}

fn y2_commands_build_and_commit_in_a_draft_and_its_apply_can_be_undone(
    way: &str,
    _: String,
) -> Result<()> {
    let owner = project(way, "").made_by(&format!(
        "git init -q; mkdir pkg; echo 'N = 1' > pkg/m.py; echo __pycache__ > .gitignore
        printf '#!/bin/sh\\npython3 -c \"import pkg.m; print(pkg.m.N)\"' > run; chmod +x run; git add .; {COMMIT} one"
    ));
    let (start, agent) = (owner.on_host(PICTURE), owner.clone().with(&["--draft", "fix"]));
    assert_eq!(agent.ok(&["exec", "cd pkg; sed -i s/1/22/ m.py; ls; cd ..; ./run"]), "m.py\n22\n");
    agent.ok(&["write", "/memories/note", "kept in the draft"]);
    agent.ok(&["write", "junk", "x"]);
    agent.ok(&["undo"]);
    let commit = format!("git status -s; git add .; {COMMIT} two; git gc -q; ./run");
    assert_eq!(agent.ok(&["exec", &commit]), " M pkg/m.py\n22\n");
    assert_eq!(
        agent.ok(&["glob", "*"]),
        "/workspace/.gitignore\n/workspace/pkg/m.py\n/workspace/run\n"
    );
    assert!(agent.ok(&["diff"]).contains("-N = 1\n+N = 22\n"));
    assert_eq!((owner.on_host(PICTURE), log(&owner).len()), (start.clone(), 0));

    agent.ok(&["apply"]);
    assert_eq!(owner.ok(&["read", "/memories/note"]), "kept in the draft");
    assert_eq!(
        owner.on_host("git fsck --no-progress; git log --format=%s; cat pkg/m.py"),
        "two\none\nN = 22\n"
    );
    assert_eq!((log(&agent).len(), &log(&owner)[0]["name"]), (0, &json!("apply")));
    owner.ok(&["undo"]);
    assert_eq!(owner.on_host(PICTURE), start);
    Ok(())
}

async fn y3_drafts_are_apart_and_need_no_configuration(_: String) -> Result<()> {
    let owner = User::new().with(&["--backend", "disk:."]).made_by("echo 0 > a");
    let [ann, dan] = ["ann", "dan/2"].map(|name| owner.clone().with(&["--draft", name]));
    ann.ok(&["edit", "a", "0", "ann"]);
    dan.ok(&["edit", "a", "0", "dan"]);
    dan.ok(&["write", "b", "dan"]);
    ann.ok(&["apply"]);
    let apply = dan.run(&["apply"]);
    assert!(apply.status == 1 && apply.stderr.contains("/a has been changed"), "{apply:?}");
    assert_eq!(owner.on_host("cat *"), "ann\n");
    dan.ok(&["discard"]);
    assert_eq!((dan.ok(&["read", "a"]), dan.run(&["discard"]).status), ("ann\n".into(), 1));
    assert_eq!(owner.run(&["apply"]).status, 2);
    Ok(())
}

async fn y2_a_draft_of_a_namespace_takes_links_for_links(_: String) -> Result<()> {
    for change in CHANGES_TO_LINKS {
        let direct = namespace_with_links();
        direct.ok(change);
        let drafted = namespace_with_links().with(&["--draft", "idea"]);
        drafted.ok(change);
        assert!(!drafted.ok(&["diff"]).contains("hush"), "{change:?}");
        drafted.ok(&["apply"]);
        assert_eq!(drafted.on_host(PICTURE), direct.on_host(PICTURE), "{change:?}");
    }
    Ok(())
}

async fn y2_a_draft_in_a_store_leaves_what_a_link_leads_to(_: String) -> Result<()> {
    let user = project("fuse", "drafts.store = 'sqlite:~/drafts.db'\ntools.add = ['apply_patch']")
        .made_by("mkdir dir; echo 1 | tee run dir/g; ln -s run file; ln -s dir folder")
        .with(&["--draft", "idea"]);
    let moved = user.run(&["move", "/workspace/folder", "/workspace/moved"]);
    assert!(moved.status == 1 && moved.stderr.contains("link"), "{moved:?}");
    assert_eq!(user.ok(&["exec", "find . -type l | sort; rm -r folder"]), "./file\n./folder\n");
    let patch = "*** Begin Patch\n*** Delete File: file\n*** Add File: file\n+2\n*** End Patch";
    user.ok(&["call", "apply_patch", &json!({"patch": patch}).to_string()]);
    let undo = user.run(&["undo"]);
    assert!(undo.status == 1 && undo.stderr.contains("cannot be kept there"), "{undo:?}");
    user.ok(&["apply"]);
    assert_eq!(user.on_host("ls -F; cat run dir/g file"), "dir/\nfile\nrun\n1\n1\n2\n");
    Ok(())
}
