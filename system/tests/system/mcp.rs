//! The MCP server, under clients that do not wait, send broken requests, or start it anywhere.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Tests, add,
    binary::{Mcp, User, eventually},
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        m7_calls_on_overlapping_paths_take_effect_in_the_order_sent,
        m7_a_command_sees_earlier_changes_and_holds_up_only_other_commands,
        m7_a_cancelled_change_does_not_land_on_a_later_one,
        m8_a_broken_request_gets_an_error_that_names_the_cause,
        m8_a_file_of_the_largest_size_can_be_written,
        m8_no_reply_is_too_large_for_the_typescript_client,
        m8_replies_suit_every_client_unless_a_config_says_otherwise,
        m8_a_long_call_reports_progress,
        m9_the_home_directory_is_not_served,
        m9_the_roots_of_the_client_are_served_instead,
    );
}

async fn m7_calls_on_overlapping_paths_take_effect_in_the_order_sent(_: String) -> Result<()> {
    for backend in ["disk:.", "sqlite:f.db", "state:"] {
        let mut mcp = User::new().with(&["--backend", backend]).mcp();
        for round in 0..10 {
            let path = format!("/{round}/f");
            let mut ids = vec![
                mcp.start("write_file", json!({"file_path": path, "content": "old"})),
                mcp.start(
                    "edit_file",
                    json!({"file_path": path, "old_string": "old", "new_string": "new"}),
                ),
            ];
            for n in 0..5 {
                let append = json!({"file_path": path, "content": n.to_string(), "append": true});
                ids.push(mcp.start("write_file", append));
            }
            let read = mcp.start("read_file", json!({"file_path": path}));
            let grep = mcp.start("grep", json!({"pattern": "new01234"}));
            ids.push(mcp.start("delete", json!({"file_path": format!("/{round}")})));
            for id in ids {
                mcp.reply(id).unwrap();
            }
            assert_eq!((mcp.reply(read), mcp.reply(grep)), (Ok("1  new01234".into()), Ok(path)));
        }
    }
    Ok(())
}

async fn m7_a_command_sees_earlier_changes_and_holds_up_only_other_commands(
    _: String,
) -> Result<()> {
    let mut mcp = User::new().with(&["--backend", "shell:."]).mcp();
    let write = mcp.start("write_file", json!({"file_path": "/in", "content": "sent first\n"}));
    let command = "cp in out; until [ -e go ]; do sleep 0.05; done; echo ended >> out";
    let first = mcp.start("execute", json!({"command": command}));
    let second = mcp.start("execute", json!({"command": "cat out"}));
    assert_eq!(mcp.read("/in"), Ok("1  sent first".into()));
    mcp.write("/go", "");
    assert!(mcp.reply(write).is_ok() && mcp.reply(first).is_ok());
    assert_eq!(mcp.reply(second), Ok("sent first\nended\n[exit code 0]".into()));
    Ok(())
}

async fn m7_a_cancelled_change_does_not_land_on_a_later_one(_: String) -> Result<()> {
    for audit in ["", "audit = { file = 'audit' }"] {
        let user = User::new().configured(&format!("backend = 'disk:files'\n{audit}"));
        let dirs: Vec<_> = (0..40).map(|n| user.project.join(format!("files/t/{n}"))).collect();
        for dir in &dirs {
            fs::create_dir_all(dir)?;
            (0..200).try_for_each(|n| fs::write(dir.join(n.to_string()), ""))?;
        }
        let mut mcp = user.mcp();
        let delete = mcp.start("delete", json!({"file_path": "/t"}));
        eventually("the delete began", || dirs.iter().any(|dir| !dir.exists()));
        mcp.cancel(delete);
        for n in 0..dirs.len() {
            let write = json!({"file_path": format!("/t/{n}/new"), "content": ""});
            mcp.call("write_file", write).unwrap();
        }
        eventually("the server is idle", || mcp.is_idle());
        assert!(dirs.iter().all(|dir| dir.join("new").exists()));
    }
    Ok(())
}

async fn m8_a_broken_request_gets_an_error_that_names_the_cause(_: String) -> Result<()> {
    let mut mcp = User::new().with(&["--backend", "state:?max_file_bytes=1000"]).mcp();
    let (deep, long) = ("[".repeat(500) + &"]".repeat(500), format!("\"{}\"", "x".repeat(2 << 20)));
    let cases: [(&[u8], _); 6] = [
        (b"NaN", "not valid JSON"),
        (br#""\ud83d""#, "half of a surrogate pair"),
        (b"1e999", "out of range"),
        (deep.as_bytes(), "nested"),
        (b"\"\xff\"", "not UTF-8"),
        (long.as_bytes(), "more than 1050576 bytes"),
    ];
    for (id, (content, cause)) in (1..).zip(cases) {
        // The id comes last, as it does from the official TypeScript client.
        let start = br#"{"method":"tools/call","params":{"name":"write_file","arguments":{"file_path":"/a","content":"#;
        mcp.send(
            [start, content, format!(r#"}}}},"jsonrpc":"2.0","id":{id}}}"#).as_bytes()].concat(),
        );
        // A later request shows that this one has been dealt with, if it ever will be.
        mcp.call("read_file", json!({"file_path": "/a"})).unwrap_err();
        mcp.request("ping", json!({}));
        assert!(mcp.has_received(id), "no reply about {cause}");
        assert!(mcp.reply(id).unwrap_err().contains(cause), "{cause}");
    }
    Ok(())
}

async fn m8_a_file_of_the_largest_size_can_be_written(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:.?max_file_bytes=18000000"]);
    let mut mcp = user.mcp();
    mcp.call("write_file", json!({"file_path": "/a", "content": "x".repeat(18_000_000)})).unwrap();
    assert_eq!(fs::metadata(user.project.join("a"))?.len(), 18_000_000);
    Ok(())
}

async fn m8_no_reply_is_too_large_for_the_typescript_client(_: String) -> Result<()> {
    let user = User::new();
    for (name, size) in [("fits", 7 << 20), ("large", 8 << 20)] {
        fs::write(user.project.join(name), format!("%PDF-{}%%EOF", "x".repeat(size - 10)))?;
    }
    let read = |mcp: &mut Mcp, name: &str| {
        let arguments = json!({"file_path": format!("/workspace/{name}")});
        mcp.request("tools/call", json!({"name": "read_file", "arguments": arguments})).to_string()
    };
    let mut mcp = user.mcp();
    assert!((9 << 20..10 << 20).contains(&read(&mut mcp, "fits").len()));
    assert!(read(&mut mcp, "large").contains("over the limit"));

    let config = "mounts = { '/workspace/' = 'disk:.' }\ntools = { max_media_bytes = 9_000_000 }";
    assert!(read(&mut user.configured(config).mcp(), "large").len() > 10 << 20);
    Ok(())
}

async fn m8_replies_suit_every_client_unless_a_config_says_otherwise(_: String) -> Result<()> {
    let wider = "tools = { result_tokens = 20000, media_types = ['image/*'] }";
    for (config, chars, shows_heic) in [("", 30_000..36_000, false), (wider, 70_000..80_000, true)]
    {
        let user = User::new().configured(&format!("backend = 'disk:.'\n{config}"));
        fs::write(user.project.join("text"), ("x".repeat(999) + "\n").repeat(100))?;
        fs::write(user.project.join("heic"), b"\0\0\0\x18ftypheic\0\0\0\0")?;
        let mut mcp = user.mcp();
        assert!(chars.contains(&mcp.call("read_file", json!({"path": "/text"})).unwrap().len()));
        let read = json!({"name": "read_file", "arguments": {"file_path": "/heic"}});
        let reply = mcp.request("tools/call", read).to_string();
        assert_eq!(reply.contains(r#""type":"image""#), shows_heic, "{reply}");
    }
    Ok(())
}

async fn m8_a_long_call_reports_progress(_: String) -> Result<()> {
    let mut mcp = User::new().with(&["--backend", "shell:."]).mcp();
    let call = json!({"name": "execute", "arguments": {"command": "sleep 30"}, "_meta": {"progressToken": "p"}});
    let id = mcp.ask("tools/call", call);
    let first = mcp.receive(|_| true);
    assert_eq!(
        (&first["method"], &first["params"]["progressToken"]),
        (&json!("notifications/progress"), &json!("p"))
    );
    mcp.cancel(id);
    Ok(())
}

fn at_home() -> Result<User> {
    let mut user = User::new();
    user.project.clone_from(&user.home);
    fs::write(user.home.join("diary"), "hush")?;
    Ok(user)
}

async fn m9_the_home_directory_is_not_served(_: String) -> Result<()> {
    let mut at_root = at_home()?;
    at_root.project = "/".into();
    for user in [at_home()?, at_root] {
        let mut mcp = user.mcp();
        assert_eq!(mcp.call("ls", json!({})).unwrap(), "/memories/");
        let refusal = mcp.call("write_file", json!({"file_path": "/workspace/a", "content": ""}));
        assert!(refusal.unwrap_err().contains("--mount /workspace/="));
        assert!(mcp.close().contains("--mount /workspace/="));
    }
    let mut asked_for = at_home()?.with(&["--mount", "/workspace/=disk:."]).mcp();
    assert_eq!(
        asked_for.call("read_file", json!({"file_path": "/workspace/diary"})).unwrap(),
        "1  hush"
    );
    Ok(())
}

async fn m9_the_roots_of_the_client_are_served_instead(_: String) -> Result<()> {
    let (user, projects) = (at_home()?, fresh_dir());
    for name in ["my app", "docs"] {
        fs::create_dir(projects.join(name))?;
        fs::write(projects.join(name).join("a"), "")?;
    }
    let uri = |name| json!({"uri": format!("file://{}/{name}", projects.display())});
    let home = json!({"uri": format!("file://{}", user.home.display())});
    for (roots, found) in [
        (json!([uri("my%20app"), home]), "/workspace/a"),
        (json!([uri("my%20app"), uri("docs")]), "/workspace/docs/a\n/workspace/my app/a"),
    ] {
        let mut mcp = user.mcp_with(json!({"roots": {}}));
        let glob = mcp.start("glob", json!({"pattern": "*"}));
        let question = mcp.receive(Value::is_object);
        assert_eq!(question["method"], "roots/list");
        mcp.send(
            json!({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": roots}}).to_string(),
        );
        assert_eq!(mcp.reply(glob).unwrap(), found);
    }
    Ok(())
}
