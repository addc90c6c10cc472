//! The tools that models were trained on. The wheel's tests hold them against the vendors' packages.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod project;

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use agentfs_core::BackendExt;
use agentfs_policy::{Limits, Mode, Operation, Permissions, Quota, Rule};
use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use serde_json::{Value, json};

use project::{Project, has};

const EDITOR: &str = "str_replace_based_edit_tool";

impl Project {
    fn patched(files: &[(&str, &[u8])]) -> Self {
        Self::new(files).adding(&["apply_patch", EDITOR])
    }

    async fn patch(&self, body: &str) -> String {
        let patch = format!("*** Begin Patch\n{body}*** End Patch\n");
        self.say("apply_patch", json!({"patch": patch})).await
    }
}

#[tokio::test]
async fn m14_a_patch_adds_updates_moves_and_deletes() {
    let script = b"#!/bin/sh\nf() {\n  a\n}\ng() {\n  a\n}\n";
    let project = Project::patched(&[("run.sh", script), ("old", b"x"), ("d", b"a file")]);
    fs::set_permissions(project.dir.join("run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let reply = project
        .patch(
            "*** Update File: /w/run.sh\n*** Move to: /w/bin/run\n@@ g() {\n-  a\n+  b\n\n\
             *** Delete File: /w/old\n*** Delete File: /w/d\n*** Add File: /w/d/new\n+1\n+\n+2\n",
        )
        .await;
    assert_eq!(
        reply,
        "Updated /w/run.sh, and moved it to /w/bin/run.\nDeleted /w/old.\nDeleted /w/d.\nAdded /w/d/new."
    );
    assert_eq!(project.bytes("bin/run").unwrap(), b"#!/bin/sh\nf() {\n  a\n}\ng() {\n  b\n}\n");
    assert_eq!(
        fs::metadata(project.dir.join("bin/run")).unwrap().permissions().mode() & 0o777,
        0o755
    );
    assert_eq!(project.bytes("d/new").unwrap(), b"1\n\n2\n");
    assert_eq!([project.bytes("run.sh"), project.bytes("old")], [None, None]);
}

#[tokio::test]
async fn m14_a_patch_that_replaces_a_link_leaves_its_target() {
    let project = Project::patched(&[("f", b"kept\n"), ("g", b"moved\n")]);
    for (link, replace, holds) in [
        ("a", "*** Add File: /w/a\n+new\n", "new\n"),
        ("b", "*** Add File: /w/b\n+kept\n", "kept\n"),
        ("c", "*** Update File: /w/g\n*** Move to: /w/c\n", "moved\n"),
    ] {
        symlink("f", project.dir.join(link)).unwrap();
        has(&project.patch(&format!("*** Delete File: /w/{link}\n{replace}")).await, "Deleted");
        assert!(!project.dir.join(link).is_symlink());
        assert_eq!(project.bytes(link).unwrap(), holds.as_bytes());
        assert_eq!(project.stored(), "kept\n");
    }
}

#[tokio::test]
async fn m14_a_patch_that_has_two_names_for_one_file_is_refused() {
    let project = Project::patched(&[("f", b"a\n")]);
    symlink("f", project.dir.join("link")).unwrap();
    symlink(".", project.dir.join("here")).unwrap();
    for (patch, says) in [
        ("*** Update File: /w/f\n*** Move to: /w/here/f\n", "same file as /w/f"),
        (
            "*** Delete File: /w/here/f\n*** Update File: /w/f\n*** Move to: /w/here/f\n",
            "same file",
        ),
        ("*** Delete File: /w/link\n*** Update File: /w/f\n-a\n+b\n", "same file as /w/link"),
        ("*** Update File: /w/link\n-a\n+b\n*** Delete File: /w/link\n", "both delete and update"),
    ] {
        has(&project.patch(patch).await, says);
        assert_eq!(project.bytes("link").unwrap(), b"a\n");
    }
}

#[tokio::test]
async fn m14_a_patch_writes_through_no_link_to_a_file_that_it_has_not_read() {
    let project = Project::patched(&[("f", b"a\n"), ("g", b"")]);
    fs::create_dir(project.dir.join("dir")).unwrap();
    fs::write(project.dir.join("dir/f"), "other\n").unwrap();
    symlink("f", project.dir.join("link")).unwrap();
    symlink("gone", project.dir.join("broken")).unwrap();
    for (patch, says) in [
        ("*** Update File: /w/link\n*** Move to: /w/dir/link\n-a\n+b\n", "is a link"),
        ("*** Add File: /w/broken\n+new\n", "already exists"),
        ("*** Update File: /w/g\n*** Move to: /w/broken\n", "already exists"),
    ] {
        has(&project.patch(patch).await, says);
    }
    assert_eq!(project.stored(), "a\n");
    assert_eq!(project.bytes("dir/f").unwrap(), b"other\n");
    assert_eq!(project.bytes("gone"), None);
}

#[tokio::test]
async fn m14_a_delete_that_is_taken_back_keeps_its_mode_or_its_link() {
    let project = Project::patched(&[("f", b"x\n"), ("g", b"y\n")]);
    fs::set_permissions(project.dir.join("f"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("g", project.dir.join("a")).unwrap();
    symlink("f", project.dir.join("z")).unwrap();
    // The last fails, since its target has gone by then.
    let deletes = "*** Delete File: /w/a\n*** Delete File: /w/f\n*** Delete File: /w/z\n";
    has(&project.patch(deletes).await, "Nothing was changed");
    assert_eq!(fs::read_link(project.dir.join("a")).unwrap().to_str(), Some("g"));
    assert_eq!(fs::metadata(project.dir.join("f")).unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(project.stored(), "x\n");
}

#[tokio::test]
async fn m14_patches_that_race_all_land() {
    let lines = |word| String::from_iter((0..64).map(|n| format!("{word} {n}\n")));
    let project = Project::patched(&[("f", lines("old").as_bytes())]);
    let patch =
        async |n| project.patch(&format!("*** Update File: /w/f\n-old {n}\n+new {n}\n")).await;
    assert_eq!(futures::future::join_all((0..64).map(patch)).await, ["Updated /w/f."; 64]);
    assert_eq!(project.stored(), lines("new"));
}

#[tokio::test]
async fn m14_e2_a_patch_changes_no_byte_outside_its_lines() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for (before, hunk, after) in [
        (&b"a\r\nb\nc\r\nd"[..], " b\n-c\n+C\n+C\n", &b"a\r\nb\nC\r\nC\r\nd"[..]),
        (b"caf\xe9 cr\xe8me\nx\n", "-x\n+\u{e9}\n", b"caf\xe9 cr\xe8me\n\xe9\n"),
        (&utf16("\u{feff}a\r\nb\r\n"), "+z\n a\n", &utf16("\u{feff}z\r\na\r\nb\r\n")),
        (b"\tkept  \n\told\n", "   kept\n-  old\n+\tnew\n", b"\tkept  \n\tnew\n"),
        (b"a\nb", " a\n-b\n", b"a"),
        (b"x\ny\nx\n", " x\n+z\n*** End of File\n", b"x\ny\nx\nz\n"),
    ] {
        let project = Project::patched(&[("f", before)]);
        has(&project.patch(&format!("*** Update File: /w/f\n{hunk}")).await, "Updated /w/f.");
        assert_eq!(project.bytes("f").unwrap(), after, "{hunk}");
    }
}

#[tokio::test]
async fn m14_a_patch_that_does_not_apply_says_why_and_changes_nothing() {
    let project = Project::patched(&[("f", b"first line here\nsecond line here\n"), ("i", b"\0")]);
    for (bad, says) in [
        ("*** Update File: /w/f\n first line here\n-second lime here\n", "2, "),
        ("*** Update File: /w/f\n-second line here\n@@\n-first line here\n", "order of the file"),
        ("*** Update File: /w/f\n@@ a\n@@ b\n+x\n", "No line is \"a\""),
        ("*** Update File: /w/f\n@@\nfirst line here\n", "line 6 of the patch"),
        ("*** Update File: /w/none\n+x\n", "/w/none: not found"),
        ("*** Update File: /w/i\n+x\n", "binary"),
        ("*** Add File: /w/f\n+x\n", "already exists"),
        ("*** Update File: /w/f\n*** Move to: /w/new\n", "already exists"),
        ("*** Delete File: /w/.git\n", "is a directory"),
        ("*** Add File: /w/../x\n+x\n", "Path traversal"),
        ("*** Rename File: /w/f\n", "must start with"),
    ] {
        let reply = project.patch(&format!("*** Add File: /w/new\n+x\n{bad}")).await;
        has(&reply, says);
        has(&reply, "Nothing was changed");
    }
    let cut_off = "*** Begin Patch\n*** Add File: /w/new\n+half a fi";
    has(&project.say("apply_patch", cut_off.into()).await, "cut off");
    assert_eq!(project.bytes("new"), None);
    assert_eq!(project.stored(), "first line here\nsecond line here\n");
}

#[tokio::test]
async fn m14_a_header_that_points_elsewhere_is_followed_or_refused_and_never_passed_over() {
    let text = "def a():\n  x = 1\n  end\ndef b():\n  x = 1\n  end\n";
    let in_b = "def a():\n  x = 1\n  end\ndef b():\n  x = 2\n  end\n";
    let change = "-  x = 1\n+  x = 2\n";
    for (hunks, says, after) in [
        (format!("--- a/f\n+++ b/f\n@@ -5,1 +5,1 @@ def b():\n{change}"), "Updated", in_b),
        (format!("@@ def b():\n def b():\n{change}"), "Updated", in_b),
        ("@@ def b():\n-x = 1\n+  x = 2\n".to_owned(), "Change 1 matched at line 5", in_b),
        (format!("@@ def b\n{change}"), "more than one place", text),
        (format!("@@ -9 +9 @@\n{change}"), "more than one place", text),
        ("@@ def nope():\n+  y = 0\n".to_owned(), "matches no line", text),
        (format!("@@ def b():\n{change}@@ def a():\n-  end\n"), "order of the file", text),
        ("@@\n def a():\n".to_owned(), "Nothing changed in /w/f", text),
    ] {
        let project = Project::patched(&[("f", text.as_bytes())]);
        has(&project.patch(&format!("*** Update File: /w/f\n{hunks}")).await, says);
        assert_eq!(project.stored(), after, "{hunks}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn m14_patches_to_one_file_at_once_all_apply() {
    let lines = |word| String::from_iter((0..8).map(|n| format!("{word} {n}\n")));
    let project = Project::patched(&[("f", lines("old").as_bytes())]);
    let patches: Vec<_> =
        (0..8).map(|n| format!("*** Update File: /w/f\n-old {n}\n+new {n}\n")).collect();
    futures::future::join_all(patches.iter().map(|patch| project.patch(patch))).await;
    assert_eq!(project.stored(), lines("new"));
}

#[tokio::test]
async fn m14_a_write_that_fails_takes_the_earlier_ones_back() {
    let files = State::new();
    for path in ["/a", "/b", "/c", "/z"] {
        files.write_text(path, "old\n").await.unwrap();
    }
    let rule = Rule::new([Operation::Write], ["/z"], Mode::Deny).unwrap();
    let full = Quota::new(files.clone(), Limits::new().max_total_bytes(100));
    let tools = Tools::new(Permissions::new(full, [rule]))
        .with_options(ToolOptions::new().add_tools(["apply_patch"]).unwrap());
    let start = "*** Update File: /a\n-old\n+new\n*** Update File: /b\n*** Move to: /m\n-old\n+new\n\
                 *** Delete File: /c\n*** Add File: /n\n+new\n";
    for (last, says) in [
        ("*** Update File: /z\n-old\n+new\n".to_owned(), "/z: permission denied"),
        (format!("*** Add File: /y\n+{}\n", "x".repeat(100)), "quota"),
    ] {
        let reply = tools.call("apply_patch", format!("{start}{last}").into()).await.to_text();
        has(&reply, says);
        has(&reply, "Nothing was changed");
        let found = files.search("old").await.unwrap().files;
        assert!(found.iter().map(|file| file.path.as_str()).eq(["/a", "/b", "/c", "/z"]));
        assert_eq!(files.list("/").await.unwrap().len(), 4);
    }
}

#[tokio::test]
async fn m14_the_structured_form_is_taken_too() {
    let project = Project::patched(&[]);
    let say = |operation: Value| project.say("apply_patch", json!({"operation": operation}));
    say(json!({"type": "create_file", "path": "/w/f", "diff": "+a\n+b\n"})).await;
    say(json!({"type": "update_file", "path": "/w/f", "diff": "@@\n a\n-b\n+c\n"})).await;
    let more = json!({"type": "create_file", "path": "/w/g", "diff": "+a\n*** Delete File: /w/f"});
    has(&say(more).await, "cannot name another file");
    assert_eq!(project.stored(), "a\nc\n");
    assert_eq!(say(json!({"type": "delete_file", "path": "/w/f"})).await, "Deleted /w/f.");
}

#[tokio::test]
async fn m15_the_editor_views_and_inserts_by_line() {
    let project = Project::patched(&[("f", b"a\r\nb\r\nb")]);
    let say = |command: &str, mut arguments: Value| {
        (arguments["command"], arguments["path"]) = (command.into(), "/w/f".into());
        project.say(EDITOR, arguments)
    };
    say("insert", json!({"insert_line": 0, "insert_text": "top"})).await;
    say("insert", json!({"insert_line": 4, "new_str": "end\n"})).await;
    assert_eq!(project.stored(), "top\r\na\r\nb\r\nb\r\nend\r\n");
    has(&say("insert", json!({"insert_line": 6, "insert_text": "x"})).await, "from 0 to 5");
    has(&say("insert", json!({"insert_text": "x"})).await, "needs the argument insert_line");

    let page = say("view", json!({"view_range": [2, 3]})).await;
    assert!(page.starts_with("2  a\n3  b\n") && page.ends_with("view_range=[4, -1].]"), "{page}");
    has(&say("view", json!({"view_range": [3, 2]})).await, "view_range must be");
    has(&say("view", json!({"view_range": [50, 60]})).await, "line 50 is past the end");
    let twice = say("str_replace", json!({"old_str": "b", "new_str": "c"})).await;
    assert!(twice.contains("2 times") && !twice.contains("replace_all"), "{twice}");
    has(
        &project.say(EDITOR, json!({"command": "view", "path": "/w"})).await,
        "/w/\n  .git/ …\n  f",
    );
}

#[tokio::test]
async fn m15_inserts_that_race_all_land() {
    let project = Project::patched(&[("f", b"")]);
    let insert = |n| {
        let text = format!("{n}");
        let call =
            json!({"command": "insert", "path": "/w/f", "insert_line": 0, "insert_text": text});
        project.say(EDITOR, call)
    };
    for reply in futures::future::join_all((0..24).map(insert)).await {
        has(&reply, "Inserted 1 line");
    }
    let mut lines: Vec<u32> = project.stored().lines().map(|it| it.parse().unwrap()).collect();
    lines.sort_unstable();
    assert_eq!(lines, Vec::from_iter(0..24));
}

#[tokio::test]
async fn m15_memory_stays_under_its_directory() {
    let files = State::new();
    files.write_text("/memories.txt", "not a memory").await.unwrap();
    let tools =
        Tools::new(files.clone()).with_options(ToolOptions::new().allow(["memory"]).unwrap());
    let say = async |arguments| tools.call("memory", arguments).await.to_text();
    assert_eq!(say(json!({"command": "view", "path": "/memories"})).await, "/memories/ is empty.");
    say(json!({"command": "create", "path": "/memories/a", "file_text": "x"})).await;
    for (arguments, says) in [
        (json!({"command": "view", "path": "/memories.txt"}), "is not under /memories"),
        (json!({"command": "view", "path": "/memories/../memories.txt"}), "Path traversal"),
        (json!({"command": "rename", "old_path": "/memories/a", "new_path": "/a"}), "not under"),
        (json!({"command": "delete", "path": "/memories/"}), "is the memory itself"),
    ] {
        has(&say(arguments).await, says);
    }
    assert_eq!(files.read_text("/memories/a").await.unwrap(), "x");
    let definition = json!({"type": "memory_20250818", "name": "memory"});
    assert_eq!(tools.definitions()[0].to_anthropic(), definition);
}
