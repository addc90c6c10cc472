use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Tests, add, binary::User, support::Need};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        the_default_layout_keeps_memories_and_puts_nothing_in_the_project,
        exit_status_tells_a_failure_from_bad_usage,
        a_tree_goes_up_and_comes_down_byte_for_byte,
        a_thread_is_private_and_outlives_the_process,
        a_variable_is_only_ever_one_component,
        bad_messages_never_stop_the_server,
        a_config_file_sets_up_every_policy,
        prune_deletes_old_files_unless_it_is_a_dry_run,
        x2_exec_says_that_it_has_run_out_of_time,
    );
}

async fn the_default_layout_keeps_memories_and_puts_nothing_in_the_project(
    _: String,
) -> Result<()> {
    let user = User::new();
    fs::write(user.project.join("a.txt"), "one fact\n")?;
    user.ok(&["write", "/memories/b.md", "another fact\n"]);
    assert_eq!(
        user.ok(&["grep", "fact"]),
        "/memories/b.md:1:another fact\n/workspace/a.txt:1:one fact\n"
    );
    assert!(user.run(&["write", "/scratch", "x"]).stderr.contains("--thread"));

    let misplaced = user.run(&["call", "read_file", r#"{"file_path": "/a.txt"}"#]);
    assert!(misplaced.stdout.contains("\"/workspace/a.txt\"?"));

    let (user, log) = (user.with(&["--thread", "t"]), "a line of the log\n".repeat(10_000));
    assert_eq!(user.feed(&["offload", "small"], b"as it is").stdout, "as it is");
    assert!(
        user.feed(&["offload", "c1"], log.as_bytes()).stdout.starts_with("Tool result too large")
    );
    assert_eq!(user.ok(&["read", "/large_tool_results/c1"]), log);
    assert_eq!(fs::read_dir(&user.project)?.count(), 1);
    Ok(())
}

async fn x2_exec_says_that_it_has_run_out_of_time(_: String) -> Result<()> {
    let ran = User::new().run(&["--backend", "shell:.", "exec", "--timeout", "1", "sleep 60"]);
    assert!(ran.status == 124 && ran.stderr.contains("ran out of time"), "{ran:?}");
    Ok(())
}

async fn exit_status_tells_a_failure_from_bad_usage(_: String) -> Result<()> {
    let user = User::new();
    fs::write(
        user.project.join("notes.txt"),
        "not a database, though long enough to have a header\n".repeat(9),
    )?;
    for (arguments, status, says) in [
        (&["read", "/workspace/nope"][..], 1, "/workspace/nope: not found"),
        (&["delete", "/workspace"], 1, "--all"),
        (&["read", "/../etc/passwd"], 2, "Path traversal not allowed"),
        (&["exec", "true"], 2, "cannot run commands"),
        (&["--backend", "dsk:///tmp", "ls"], 2, "no scheme \"dsk\""),
        (&["--backend", "sqlite:notes.txt", "ls"], 2, "not an agentfs database"),
        (&["--backend", "sqlite:new.db?namspace=a", "ls"], 2, "no option \"namspace\""),
        (&["--mount", "docs=state:", "ls"], 2, "must start with /"),
        (&["--config", "missing.toml", "ls"], 2, "cannot be read"),
    ] {
        let ran = user.run(arguments);
        assert!(
            ran.status == status && ran.stderr.contains(says) && ran.stdout.is_empty(),
            "{ran:?}"
        );
    }
    assert_eq!(fs::read_dir(&user.project)?.count(), 1);
    let error: Value = serde_json::from_str(&user.run(&["--json", "read", "/nope"]).stderr)?;
    assert_eq!(error["error"]["kind"], "not_found");
    assert_eq!(user.run(&["call", "read_file", "{"]).status, 1);
    assert!(user.ok(&["completions", "bash"]).contains("--older-than"));
    Ok(())
}

async fn a_tree_goes_up_and_comes_down_byte_for_byte(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sqlite:数据/files.db?max_file_bytes=1000"]);
    let files: [(&str, &[u8]); 4] =
        [(".gitignore", b"*\r\n"), ("空", b""), ("a b/c.bin", b"\0\xff\r"), ("a b/d", b"caf\xe9")];
    fs::create_dir_all(user.project.join("in/a b"))?;
    files
        .iter()
        .try_for_each(|(name, bytes)| fs::write(user.project.join("in").join(name), bytes))?;
    fs::write(user.project.join("in/big"), [b'x'; 1001])?;

    let ran = user.run(&["upload", "in", "/tree"]);
    assert!(
        ran.status == 1
            && ran.stdout.contains("copied 4 files")
            && ran.stderr.contains("/tree/big: 1001 bytes"),
        "{ran:?}"
    );
    user.ok(&["download", "/tree", "out"]);
    for (name, bytes) in files {
        assert_eq!(fs::read(user.project.join("out").join(name))?, bytes);
    }
    user.ok(&["upload", "in/a b/d", "/new/"]);
    user.ok(&["download", "/new/d", "fresh/"]);
    assert_eq!(fs::read(user.project.join("fresh/d"))?, files[3].1);
    user.feed(&["upload", "-", "/piped"], b"a\r\nb");
    assert_eq!(user.ok(&["download", "/piped", "-"]), "a\r\nb");
    Ok(())
}

async fn a_thread_is_private_and_outlives_the_process(_: String) -> Result<()> {
    let user = User::new();
    let (a, b) = (user.clone().with(&["--thread", "a"]), user.with(&["--thread", "b"]));
    a.ok(&["write", "/plan.md", "mine"]);
    assert_eq!(b.run(&["read", "/plan.md"]).status, 1);
    assert_eq!(a.ok(&["read", "/plan.md"]), "mine");
    let mounted = a.clone().with(&["--mount", "/m=state:"]);
    mounted.ok(&["write", "/m/f", "mine too"]);
    a.ok(&["forget"]);
    assert_eq!(mounted.run(&["read", "/m/f"]).status, 1);
    assert_eq!((a.run(&["read", "/plan.md"]).status, a.run(&["forget"]).status), (1, 1));
    Ok(())
}

async fn a_variable_is_only_ever_one_component(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sqlite:t.db?namespace={tenant}"]);
    user.ok(&["--var", "tenant=a&namespace=b", "write", "/f", "x"]);
    user.ok(&["--var", "tenant=a&namespace=b", "read", "/f"]);
    assert_eq!(user.run(&["ls"]).status, 2);
    let direct = user
        .command(&*crate::binary::BINARY)
        .args(["--backend", "sqlite:t.db?namespace=a&namespace=b", "read", "/f"])
        .output()?;
    assert_eq!(direct.status.code(), Some(1));
    Ok(())
}

async fn bad_messages_never_stop_the_server(_: String) -> Result<()> {
    let mut mcp = User::new().mcp();
    for line in
        ["not json", "", "[]", r#"{"jsonrpc":"2.0","id":"x","method":"tools/call","params":7}"#]
    {
        mcp.send(line);
    }
    assert!(mcp.request("no/such", json!({}))["error"].is_object());
    assert!(mcp.call("nope", json!({})).unwrap_err().contains("read_file"));
    assert!(mcp.call("ls", json!({"where": "/"})).unwrap_err().contains("\"where\""));
    assert_eq!(mcp.call("ls", json!({"path": "/"})).unwrap(), "/memories/\n/workspace/");

    let tools = &mcp.request("tools/list", json!({}))["result"]["tools"];
    let hints: Vec<_> = tools
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["name"].as_str().unwrap(), it["annotations"]["readOnlyHint"] == true))
        .collect();
    assert_eq!(
        hints,
        [
            ("ls", true),
            ("read_file", true),
            ("write_file", false),
            ("edit_file", false),
            ("delete", false),
            ("glob", true),
            ("grep", true),
            ("move", false),
            ("copy", false)
        ]
    );
    Ok(())
}

async fn a_config_file_sets_up_every_policy(_: String) -> Result<()> {
    let user = User::new().with(&["--var", "user=ann"]).configured(
        r#"
        backend = "shell:."
        permissions = [{ operations = ["write"], paths = ["/ask/**"], mode = "interrupt" }]
        quotas = [{ path = "/notes", max_files = 1 }]
        audit = { file = "audit.jsonl", who = "{user}" }
        "#,
    );
    user.ok(&["write", "/notes/a", "private words"]);
    assert!(user.run(&["write", "/notes/b", "x"]).stderr.contains("quota"));
    assert!(
        user.mcp()
            .call("write_file", json!({"file_path": "/ask/a", "content": ""}))
            .unwrap_err()
            .contains("approval")
    );
    assert!(!user.ok(&["tools"]).contains("execute"));

    let log = fs::read_to_string(user.home.join("audit.jsonl"))?;
    let records: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert!(records.iter().map(|it| &it["outcome"]).eq(["ok", "no_space", "approval_required"]));
    assert!(
        records[0]["who"] == "ann"
            && records[0]["size"] == 13
            && records[2]["trace_id"].is_string()
            && !log.contains("private")
    );
    Ok(())
}

async fn prune_deletes_old_files_unless_it_is_a_dry_run(_: String) -> Result<()> {
    let user = User::new();
    fs::File::create(user.project.join(".old"))?.set_modified(std::time::UNIX_EPOCH)?;
    fs::File::create(user.project.join("new"))?;
    for (flags, left) in [(&["--dry-run"][..], 2), (&[], 1)] {
        assert_eq!(
            user.ok(&[&["prune", "/workspace", "--older-than", "30d"], flags].concat()),
            "/workspace/.old\n"
        );
        assert_eq!(fs::read_dir(&user.project)?.count(), left);
    }
    Ok(())
}
