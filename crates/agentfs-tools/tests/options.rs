//! What is off unless it is asked for: moves, stale writes, and finding one's way.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod project;

use agentfs_state::State;
use agentfs_tools::{CallOrder, Conversation, Reply, ToolFactory, ToolOptions, Tools};
use futures::FutureExt;
use serde_json::json;

use project::{Project, has};

const STALE: &str = "has changed since you last read or wrote it";

fn guarded(files: &[(&str, &[u8])]) -> Project {
    let options = ToolOptions::new().add_tools(["move", "copy", "apply_patch"]).unwrap();
    Project::new(files).with(options.refuse_stale_writes(true))
}

#[tokio::test]
async fn m1_the_standard_tools_and_the_safeguards_need_no_option() {
    let project = Project::new(&[("f", b"1\n"), (".env", b"KEY=1\n")]);
    let names = Vec::from_iter(project.tools.definitions().iter().map(|tool| tool.name)).join(" ");
    assert_eq!(names, "ls read_file write_file edit_file delete glob grep move copy");
    has(&project.say("ls", json!({"depth": 2})).await, "f");
    has(&project.read(".env").await, "show_secrets");
    has(&project.write(".mcp.json", "{}").await, "allow_autorun");

    project.read("f").await;
    project.put("f", "2\n");
    has(&project.write("f", "3\n").await, "has changed");
    // A harness's own tool of one of our optional names is still offloaded.
    let large = Reply::text("word ".repeat(50_000));
    has(&project.tools.offload_result("memory", "id", large).await.to_text(), "too large");
}

#[tokio::test]
async fn v1_v2_v6_move_and_copy_say_what_to_do_next() {
    let project = Project::new(&[("a.png", b"\x89PNG\0"), ("d/b", b"b")]).adding(&["move", "copy"]);
    let say = |tool, from, to| project.say(tool, json!({"source": from, "destination": to}));
    has(&say("move", "/w/a.png", "/w/d").await, "give /w/d/a.png as the destination");
    has(&say("copy", "/w/a.png", "/w/d/b").await, "set overwrite to replace it");
    has(&say("move", "/w/d", "/w/d/e").await, "into itself");
    has(&say("move", "/w", "/x").await, "Error");
    has(&say("move", "/w/a.png", "b.png").await, "/b.png: is or holds scratch");
    assert_eq!(say("move", "/w/a.png", "/w/d/").await, "Moved /w/a.png to /w/d/a.png (1 file).");
    assert_eq!(say("copy", "/w/d/", "/w/e/").await, "Copied /w/d to /w/e (2 files).");
    assert_eq!(project.bytes("e/a.png").unwrap(), b"\x89PNG\0");
}

#[tokio::test]
async fn m7_a_move_and_a_patch_are_in_order_with_calls_on_any_of_their_paths() {
    let tools = Tools::new(State::new());
    let tools = tools.with_options(ToolOptions::new().add_tools(["move", "apply_patch"]).unwrap());
    let patch = "*** Delete File: /a\n*** Update File: /x\n*** Move to: /b\n";
    for (name, arguments) in
        [("move", json!({"from": "/a", "to": "/b"})), ("apply_patch", json!({"patch": patch}))]
    {
        let order = CallOrder::new();
        let _first = order.enter(&tools, name, &arguments);
        let may_run = |path| {
            let turn = order.enter(&tools, "read_file", &json!({"file_path": path}));
            turn.run(async {}).now_or_never().is_some()
        };
        assert_eq!(["/a", "/b/c", "/other"].map(may_run), [false, false, true]);
    }
}

#[tokio::test]
async fn m12_a_write_over_what_the_model_has_not_seen_is_refused() {
    let project = guarded(&[("f", b"one\n"), ("unread", b"x")]);
    project.read("f").await;
    project.put("f", "one\na person's line\n");
    has(&project.write("f", "mine\n").await, STALE);
    let rewrite = "*** Delete File: /w/f\n*** Add File: /w/f\n+mine\n";
    has(&project.say("apply_patch", rewrite.into()).await, STALE);
    // An exact edit loses nothing, and shows the model nothing either.
    has(&project.edit("one", "two").await, "Made 1");
    has(&project.write("f", "mine\n").await, STALE);
    assert_eq!(project.stored(), "two\na person's line\n");

    project.read("f").await;
    has(&project.edit("two", "three").await, "Made 1");
    has(&project.write("f", "mine\n").await, "Wrote");
    has(&project.write("f", "again\n").await, "Wrote");
    std::fs::remove_file(project.dir.join("f")).unwrap();
    has(&project.write("f", "anew\n").await, "Wrote");
    has(&project.write("unread", "y").await, "Wrote");
}

#[tokio::test]
async fn m12_what_was_seen_follows_a_move_and_a_patch() {
    let project = guarded(&[("d/fresh", b"1\n"), ("d/stale", b"1\n"), ("other", b"2\n")]);
    project.read("d/fresh").await;
    project.read("d/stale").await;
    project.put("d/stale", "theirs\n");
    let over = json!({"source": "/w/other", "destination": "/w/d/stale", "overwrite": true});
    has(&project.say("copy", over).await, STALE);

    project.say("move", json!({"source": "/w/d", "destination": "/w/e"})).await;
    let patch = "*** Update File: /w/e/fresh\n*** Move to: /w/fresh\n-1\n+2\n\
                 *** Update File: /w/e/stale\n*** Move to: /w/stale\n-theirs\n+both\n";
    has(&project.say("apply_patch", patch.into()).await, "moved it to /w/stale");
    has(&project.write("fresh", "x").await, "Wrote");
    has(&project.write("stale", "x").await, STALE);
}

#[tokio::test]
async fn m12_each_conversation_of_a_factory_has_seen_its_own() {
    let files = State::new();
    let factory = ToolFactory::new(move |_: &Conversation| Ok(files.clone()))
        .with_conversations(Conversation::clone)
        .with_options(ToolOptions::new().refuse_stale_writes(true));
    let (first, second) = (Conversation::new(), Conversation::new());
    let write = json!({"file_path": "/f", "content": "x"});
    assert!(!factory.call(&first, "write_file", write.clone()).await.is_error);
    assert!(!factory.call(&second, "write_file", write.clone()).await.is_error);
    has(&factory.call(&first, "write_file", write).await.to_text(), STALE);
}

#[tokio::test]
async fn m13_a_tree_leaves_ignored_directories_shut_and_says_where_it_is_cut() {
    let many: Vec<_> = (0..60).map(|n| format!("many/{n:02}")).collect();
    let mut files = vec![(".gitignore", &b"target\n"[..]), ("target/big", b""), ("src/a/b/c", b"")];
    files.extend(many.iter().map(|name| (&name[..], &b""[..])));
    let project = Project::new(&files).with(ToolOptions::new().ls_depth(true));
    std::fs::create_dir(project.dir.join("void")).unwrap();
    let tree = project.say("ls", json!({"path": "/w", "depth": 3})).await;
    assert!(tree.starts_with("/w/\n  .git/ …\n  .gitignore\n  many/ …\n    00\n"), "{tree}");
    has(&tree, "    49\n  src/\n    a/\n      b/ …\n  target/ …\n  void/\n[A directory with …");
    has(&project.say("ls", json!({"path": "/w/target", "depth": 2})).await, "  big");
    has(&project.say("ls", json!({"path": "/w/target", "depth": 1})).await, "big  (0 bytes");
}

#[tokio::test]
async fn m13_a_tail_a_page_size_and_a_working_directory() {
    let log: String = (1..=500).map(|n| format!("line {n}\n")).collect();
    let options =
        ToolOptions::new().read_tail(true).page_lines(300).working_dir("/w".parse().unwrap());
    let project = Project::new(&[("log", log.as_bytes()), ("empty", b"")]).with(options);
    let read = |arguments| project.say("read_file", arguments);
    assert_eq!(read(json!({"file_path": "log", "tail": 2})).await, "499  line 499\n500  line 500");
    has(&read(json!({"file_path": "./log", "tail": 900})).await, "1  line 1\n");
    has(&read(json!({"file_path": "empty", "tail": 5})).await, "is empty");
    has(&read(json!({"file_path": "log"})).await, "[Lines 1-300 of 500.");
    has(&read(json!({"file_path": "../log"})).await, "Path traversal not allowed");

    project.say("write_file", json!({"file_path": "/log", "content": "line 7\n"})).await;
    assert_eq!(project.say("grep", json!({"pattern": "line 7"})).await, "/w/log");
    assert_eq!(project.say("glob", json!({"pattern": "/l*"})).await, "/log");
    project.say("write_file", json!({"file_path": "/notes/a", "content": ""})).await;
    has(&project.say("glob", json!({"pattern": "notes/*"})).await, "search / for notes/*");
    assert_eq!(read(json!({"file_path": "log", "offset": -1})).await, "500  line 500");
    let inner = project
        .tools
        .clone()
        .with_options(ToolOptions::new().working_dir("/w/.git".parse().unwrap()));
    has(&inner.call("delete", json!({"file_path": ""})).await.to_text(), "working directory");

    let offered = format!("{:?}", project.tools.definitions());
    assert!(!offered.contains("Absolute") && !offered.contains("default is /"), "{offered}");
    has(&offered, "Path of the directory, absolute or from /w. That is also the default.");
    has(&offered, "300 at a time");
}
