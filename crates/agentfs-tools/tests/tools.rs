//! What a model sees.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use agentfs_core::BackendExt;
use agentfs_policy::{Mode, Operation, Permissions, ReadOnly, Rule};
use agentfs_state::State;
use agentfs_tools::{Block, Media, MediaKind, Reply, ToolOptions, Tools, estimate_tokens};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

async fn tools(files: &[(&str, &str)]) -> Tools {
    let state = State::new();
    for (path, text) in files {
        state.write_text(path, text).await.unwrap();
    }
    Tools::new(state)
}

async fn say(tools: &Tools, name: &str, arguments: Value) -> String {
    tools.call(name, arguments).await.to_text()
}

fn number_after(text: &str, key: &str) -> Option<u64> {
    text.rsplit_once(key)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Reads a file as a model would, by doing what each reply says.
async fn read_back(tools: &Tools, path: &str) -> String {
    let (mut whole, mut offset, mut char_offset) = (String::new(), 0, 0);
    loop {
        let reply = say(
            tools,
            "read_file",
            json!({"file_path": path, "offset": offset, "char_offset": char_offset, "limit": 9999}),
        )
        .await;
        assert!(estimate_tokens(&reply) <= 20_000);
        let (mut lines, mut clipped) = (Vec::new(), None);
        for line in reply.lines() {
            if let Some(next) = number_after(line, "Its rest is at offset=") {
                clipped = number_after(line, "char_offset=").map(|chars| (next, chars));
                break;
            }
            lines.extend((!line.starts_with('[')).then(|| line.split_once("  ").unwrap().1));
        }
        whole += &lines.join("\n");
        if let Some(rest) = clipped {
            (offset, char_offset) = rest;
            continue;
        }
        let Some(next) = number_after(&reply, "Read on with offset=") else { return whole };
        (offset, char_offset) = (next, number_after(&reply, ", char_offset=").unwrap_or(0));
        whole += if char_offset == 0 { "\n" } else { "" };
    }
}

fn saved_path(ticket: &str) -> &str {
    ticket.lines().next().unwrap().rsplit_once(" saved as ").unwrap().1
}

#[tokio::test]
async fn m1_a_tool_that_is_not_offered_is_never_named() {
    let options = ToolOptions::new()
        .allow(["read_file", "write_file", "grep"])
        .unwrap()
        .describe("grep", "Mine.")
        .unwrap();
    let tools = Tools::new(ReadOnly::new(State::new())).with_options(options);
    let definitions = tools.definitions();
    assert!(
        definitions.iter().map(|tool| tool.name).eq(["read_file", "grep"])
            && definitions[1].description == "Mine."
    );
    assert_eq!(
        say(&tools, "read_file", json!({"file_path": "/no"})).await,
        "Error: /no: not found."
    );
    assert_eq!(
        say(&tools, "ls", json!({})).await,
        "Error: there is no tool \"ls\". The tools are read_file, grep."
    );
}

#[tokio::test]
async fn schemas_are_plain_and_come_in_three_forms() {
    for tool in tools(&[]).await.definitions() {
        let schema = tool.input_schema.to_string();
        assert!(
            !["$ref", "anyOf", "oneOf", "null", "\"format\""]
                .iter()
                .any(|word| schema.contains(word)),
            "{schema}"
        );
        assert_eq!(tool.to_openai()["function"]["parameters"], tool.to_anthropic()["input_schema"]);
        assert_eq!(tool.to_mcp()["inputSchema"]["type"], "object");
    }
}

#[tokio::test]
async fn m2_read_file_numbers_lines_and_says_how_to_go_on() {
    let tools = tools(&[("/a", &"x\n".repeat(1001)), ("/empty", "")]).await;
    let first = say(&tools, "read_file", json!({"file_path": "/a"})).await;
    assert!(
        first.starts_with("1  x\n")
            && first.ends_with("1000  x\n[Lines 1-1000 of 1001. Read on with offset=1000.]")
    );
    assert_eq!(
        say(&tools, "read_file", json!(r#"{"file_path": "a", "offset": "1000", "limit": null}"#))
            .await,
        "1001  x"
    );
    assert!(say(&tools, "read_file", json!({"file_path": "/empty"})).await.contains("empty"));
}

#[tokio::test]
async fn m3_every_cut_says_how_to_get_the_rest() {
    let names: Vec<_> = (0..300).map(|n| format!("/{n:03}{}", "长".repeat(30))).collect();
    let tools = tools(&Vec::from_iter(names.iter().map(|name| (&name[..], "hit\n")))).await;
    let tools = tools.with_options(ToolOptions::new().result_tokens(1000));
    for (tool, mut arguments) in [
        ("ls", json!({})),
        ("glob", json!({"pattern": "*"})),
        ("grep", json!({"pattern": "hit", "output_mode": "content"})),
    ] {
        let mut seen = Vec::new();
        loop {
            let reply = say(&tools, tool, arguments.clone()).await;
            assert!(estimate_tokens(&reply) <= 1000);
            seen.extend(
                reply
                    .lines()
                    .filter(|line| line.starts_with('/'))
                    .map(|line| line[..names[0].len()].to_owned()),
            );
            match (reply.split_once("after=\""), number_after(&reply, "offset=")) {
                (Some((_, name)), _) => arguments["after"] = name.trim_end_matches("\".]").into(),
                (_, Some(offset)) => arguments["offset"] = offset.into(),
                _ => break,
            }
        }
        assert_eq!(seen, names, "{tool}");
    }
}

#[tokio::test]
async fn m4_one_noisy_file_hides_no_other() {
    let tools = tools(&[("/a", &"hit\n".repeat(1500)), ("/b", "before\nhit\n")]).await;
    assert_eq!(say(&tools, "grep", json!({"pattern": "hit"})).await, "/a\n/b");
    assert_eq!(
        say(&tools, "grep", json!({"pattern": "hit", "output_mode": "count"})).await,
        "/a: 1500\n/b: 1"
    );
    assert!(
        say(&tools, "grep", json!({"pattern": "hit", "output_mode": "content"}))
            .await
            .ends_with("offset=1000.]")
    );
    let last = json!({"pattern": "hit", "output_mode": "content", "offset": 1500, "context": 1});
    assert_eq!(say(&tools, "grep", last).await, "/b:\n  1- before\n  2: hit");
}

#[tokio::test]
async fn m5_media_over_the_limit_gives_its_type_and_size() {
    let tools =
        tools(&[("/a", "%PDF-1.7\n")]).await.with_options(ToolOptions::new().max_media_bytes(8));
    assert!(
        say(&tools, "read_file", json!({"file_path": "/a"}))
            .await
            .contains("application/pdf of 9 bytes")
    );
}

#[tokio::test]
async fn m6_a_failure_says_what_to_try() {
    let tools = tools(&[("/Docs/cafe\u{301} 9\u{202f}AM.md", "a|b")]).await;
    for (tool, arguments, says) in [
        ("read_file", json!({"file_path": "/docs/café 9 AM.md"}), "Did you mean \"/Docs/cafe"),
        ("read_file", json!({"file_path": "/Docs"}), "Use ls"),
        ("grep", json!({"pattern": "x|y"}), "set regex"),
        ("grep", json!({"pattern": "a", "offset": 5.0}), "past the end: there are 1"),
        ("grep", json!({"pattern": "a", "offset": 1_000_000}), "at most"),
        ("grep", json!({"pattern": "a", "context": 21}), "at most 20"),
    ] {
        let reply = say(&tools, tool, arguments).await;
        assert!(reply.contains(says), "{reply}");
    }
}

#[tokio::test]
async fn o1_o3_a_large_result_becomes_a_ticket_and_reads_back_whole_under_deny_all() {
    let deny_all = Rule::new([Operation::Read, Operation::Write], ["/**"], Mode::Deny).unwrap();
    let tools = Tools::new(Permissions::new(State::new(), [deny_all]));
    let log =
        (0..4000).map(|n| format!("{n:06} {}", "e".repeat(88))).collect::<Vec<_>>().join("\n")
            + "!";
    assert_eq!(log.len(), 384_000);
    let one_line = json!({"rows": vec!["0123456"; 25_000]}).to_string();
    let mut paths = std::collections::HashSet::new();
    for (id, text) in [
        ("call_1", &log),
        ("call_1", &one_line),
        ("", &"中".repeat(79_000)),
        ("../call_1", &log),
        (&"n".repeat(999), &log),
    ] {
        let ticket = tools.offload_result("fetch", id, Reply::text(text)).await.to_text();
        assert!(
            ticket.starts_with("Tool result too large") && ticket.chars().count() <= 1151,
            "{}",
            ticket.len()
        );
        assert!(
            paths.insert(saved_path(&ticket).to_owned())
                && read_back(&tools, saved_path(&ticket)).await == *text
        );
    }
    assert!(paths.contains("/large_tool_results/call_1"));
    assert!(
        tools
            .call("write_file", json!({"file_path": "/large_tool_results/call_1", "content": ""}))
            .await
            .is_error
    );
}

#[tokio::test]
async fn o2_only_text_counts_and_other_blocks_stay() {
    let (tools, image) = (
        tools(&[]).await,
        Block::Media(Media::new(MediaKind::Image, "A".repeat(99_999), "image/png")),
    );
    let at_limit = Reply::new([image.clone(), Block::Text("x".repeat(80_000))]);
    assert_eq!(tools.offload_result("fetch", "a", at_limit.clone()).await, at_limit);
    let over =
        Reply::new([image.clone(), Block::Text("x".repeat(80_000)), Block::Text("\0".into())]);
    assert_eq!(tools.offload_result("grep", "a", over.clone()).await, over);
    let offloaded = tools.offload_result("fetch", "a", over).await;
    assert_eq!((offloaded.content.len(), &offloaded.content[0]), (2, &image));

    assert_eq!(tools.offload_message("m", "x".repeat(200_000)).await.to_text().len(), 200_000);
    let tools = tools.with_options(
        ToolOptions::new().count_tokens(str::len).offload_root("/own".parse().unwrap()),
    );
    assert_eq!(
        saved_path(&tools.offload_message("m", "%PDF-\0".repeat(9999)).await.to_text()),
        "/own/conversation_history/m"
    );
    assert!(
        say(&tools, "read_file", json!({"file_path": "/own/conversation_history/m"}))
            .await
            .starts_with("1  %PDF-␀")
    );
}

#[tokio::test]
async fn o3_a_failure_to_save_gives_a_preview_that_says_so() {
    let reply = Tools::new(ReadOnly::new(State::new()))
        .offload_result("fetch", "a", Reply::text("line\n".repeat(99_999)))
        .await;
    assert!(
        reply.to_text().contains("could not be saved")
            && reply.to_text().ends_with("99999  line")
            && reply.to_text().len() < 1000
    );
}

#[tokio::test]
async fn o4_media_in_a_history_is_stored_once_and_restored() {
    let (tools, block) =
        (tools(&[]).await, json!({"type": "image", "base64": "AAEC", "mime_type": "image/png"}));
    let original =
        json!([{"content": [block, {"type": "text", "text": "hi"}]}, {"content": [block]}]);
    let mut history = original.clone();
    tools.offload_media(&mut history).await.unwrap();
    assert!(
        !history.to_string().contains("AAEC")
            && tools.backend().list("/blobs").await.unwrap().len() == 1
    );
    let blob = tools.backend().list("/blobs").await.unwrap().remove(0).path;
    tools.backend().write_text(blob.as_str(), "overwritten").await.unwrap();
    let changed = tools.restore_media(&mut history.clone()).await.unwrap_err();
    assert_eq!(changed.kind(), agentfs_core::ErrorKind::Incompatible);
    tools.offload_media(&mut original.clone()).await.unwrap();
    tools.restore_media(&mut history).await.unwrap();
    assert_eq!(history, original);
}

/// Any call, well formed or not.
fn call() -> impl Strategy<Value = (&'static str, Value)> {
    let path = prop::sample::select(
        &["/", "/d", "/d/secret", "/d/Secret", "/d/secret/x", "/d/open", "/new"][..],
    );
    let number = prop::sample::select(vec![
        json!(0),
        json!(1),
        json!(2),
        json!(-1),
        json!(u64::MAX),
        json!("x"),
        Value::Null,
    ]);
    (0..7_usize, path, "[ab*(\n]{0,2}", any::<bool>(), number.clone(), number).prop_map(|(tool, path, text, flag, m, n)| match tool {
        0 => ("ls", json!({"path": path, "after": text})),
        1 => ("read_file", json!({"file_path": path, "offset": m, "char_offset": n})),
        2 => ("write_file", json!({"file_path": path, "content": text, "append": flag})),
        3 => ("edit_file", json!({"file_path": path, "old_string": text, "new_string": "b", "replace_all": flag})),
        4 => ("delete", json!({"file_path": path})),
        5 => ("glob", json!({"pattern": text, "path": path, "offset": n})),
        _ => ("grep", json!({"pattern": text, "path": path, "regex": flag, "max_count": m, "context": n, "output_mode": "content"})),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a3_no_reply_depends_on_a_file_that_may_not_be_read(secrets in ["[ab\n\\x00]{0,9}", "[ab\n\\x00]{0,9}"], calls in prop::collection::vec(call(), 1..8)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let transcripts = secrets.map(|secret| runtime.block_on(async {
            let fs = tools(&[("/d/secret", &secret), ("/d/open", "a\nb\n")]).await.backend().clone();
            let tools = Tools::new(Permissions::new(fs, [Rule::new([Operation::Read], ["/d/secret"], Mode::Deny).unwrap()]));
            let mut replies = Vec::new();
            for (name, arguments) in &calls {
                // A listing has times, which differ from run to run.
                let reply = say(&tools, name, arguments.clone()).await;
                replies.extend(reply.lines().map(|line| line.split(", 2").next().unwrap().to_owned()));
            }
            replies
        }));
        prop_assert_eq!(&transcripts[0], &transcripts[1]);
    }
}
