//! Faults that users of agent file tools have met, as tool calls on every backend.

use std::sync::Arc;

use agentfs_composite::Composite;
use agentfs_core::{Backend, BackendExt, Capability};
use agentfs_policy::{Mode, Operation, Permissions, Rule};
use agentfs_tools::{Block, MediaKind, Tools};
use anyhow::Result;
use serde_json::{Value, json};

use crate::{Tests, support::TARGETS};

pub(crate) fn register(tests: &mut Tests) {
    for target in TARGETS.iter().filter(|target| target.name != "read_only") {
        macro_rules! each {
            ($($scenario:ident),*) => {$(
                tests.add(format!("scenarios::{}::{}", target.name, stringify!($scenario)), target.need, async |url| {
                    $scenario(target.fresh(&url).await?).await
                });
            )*};
        }
        each!(text_and_paths, encodings_and_media, permissions);
        tests.add(format!("scenarios::{}::nested_mounts", target.name), target.need, async |url| {
            let fresh = || target.fresh(&url);
            let fs = Composite::builder(fresh().await?)
                .mount("/mem/", fresh().await?)
                .mount("/mem/team/", fresh().await?);
            nested_mounts(fs.build()?).await
        });
    }
}

async fn ok(tools: &Tools, name: &str, arguments: Value) -> String {
    let reply = tools.call(name, arguments).await;
    assert!(!reply.is_error, "{reply:?}");
    reply.to_text()
}

async fn refused(tools: &Tools, name: &str, arguments: Value) -> String {
    let reply = tools.call(name, arguments).await;
    assert!(reply.is_error, "{reply:?}");
    reply.to_text()
}

fn edit(old: &str, new: &str) -> Value {
    json!({"file_path": "/f", "old_string": old, "new_string": new})
}

fn content(pattern: &str) -> Value {
    json!({"pattern": pattern, "output_mode": "content"})
}

async fn text_and_paths(fs: Arc<dyn Backend>) -> Result<()> {
    let tools = &Tools::new(fs.clone());
    for (before, old, new, after) in [
        ("one\r\ntwo\r\nend\r\n", "one\ntwo", "one\nnew\nTWO", "one\r\nnew\r\nTWO\r\nend\r\n"),
        ("dos\r\nunix\nmac\rend\n", "unix", "UNIX", "dos\r\nUNIX\nmac\rend\n"),
    ] {
        fs.write_text("/f", before).await?;
        ok(tools, "edit_file", edit(old, new)).await;
        refused(
            tools,
            "edit_file",
            json!({"file_path": "/f", "old_string": "", "new_string": "x", "replace_all": true}),
        )
        .await;
        assert_eq!(fs.read_bytes("/f").await?, after);
    }

    fs.write_text("/f", "page one\n\u{c}\npage two\nlast words\n").await?;
    assert_eq!(ok(tools, "grep", content("last")).await, "/f:\n  4: last words");
    assert_eq!(
        ok(tools, "read_file", json!({"file_path": "/f", "offset": 3, "limit": 1})).await,
        "4  last words"
    );

    fs.write_text("/f", &format!("[\"{}\",{{\"answer\":42}}]", "y".repeat(200_000))).await?;
    let found = ok(tools, "grep", content("answer")).await;
    assert!(
        found.contains("{\"answer\":42}")
            && found.contains("char_offset=199905")
            && found.len() < 600,
        "{found}"
    );
    assert!(ok(tools, "read_file", json!({"file_path": "/f"})).await.contains("char_offset="));
    assert!(
        ok(tools, "read_file", json!({"file_path": "/f", "char_offset": 199_905}))
            .await
            .contains("\"answer\":42")
    );

    ok(tools, "write_file", json!({"file_path": "/.ci/[...all]/x.yml", "content": "pin\n"})).await;
    assert_eq!(ok(tools, "read_file", json!({"file_path": "/.ci/[...all]/x.yml"})).await, "1  pin");
    assert_eq!(ok(tools, "grep", json!({"pattern": "pin"})).await, "/.ci/[...all]/x.yml");
    refused(tools, "ls", json!({"path": "/missing"})).await;
    refused(tools, "write_file", json!({"file_path": "/.ci", "content": "x"})).await;
    refused(tools, "write_file", json!({"file_path": "/f/below", "content": "x"})).await;
    refused(tools, "delete", json!({"file_path": "/"})).await;
    assert_eq!(fs.read_text("/.ci/[...all]/x.yml").await?, "pin\n");
    Ok(())
}

async fn encodings_and_media(fs: Arc<dyn Backend>) -> Result<()> {
    let any_media = agentfs_tools::ToolOptions::new().media_types(["*"]);
    let (tools, read) =
        (&Tools::new(fs.clone()).with_options(any_media), || json!({"file_path": "/f"}));
    fs.write_text("/drawing.png", "<svg/>").await?;
    assert_eq!(ok(tools, "read_file", json!({"file_path": "/drawing.png"})).await, "1  <svg/>");
    if !fs.capabilities().has(Capability::BinaryFiles) {
        return Ok(());
    }

    fs.write_bytes("/f", &b"n=1\n# r\xe9sum\xe9\n"[..]).await?;
    ok(tools, "edit_file", edit("n=1", "n=2")).await;
    assert_eq!(fs.read_bytes("/f").await?, &b"n=2\n# r\xe9sum\xe9\n"[..]);

    fs.write_bytes("/f", &b"\xff\xfen\0=\x001\0\r\0\n\0"[..]).await?;
    assert_eq!(
        ok(tools, "read_file", read()).await,
        "1  n=1\n[The file is in UTF-16LE, with a BOM and CRLF line ends.]"
    );

    // 请先检查配置文件。 and 数据库已经完成备份。
    let gbk = b"\xc7\xeb\xcf\xc8\xbc\xec\xb2\xe9\xc5\xe4\xd6\xc3\xce\xc4\xbc\xfe\xa1\xa3\n\xca\xfd\xbe\xdd\xbf\xe2\xd2\xd1\xbe\xad\xcd\xea\xb3\xc9\xb1\xb8\xb7\xdd\xa1\xa3\n";
    fs.write_bytes("/f", &gbk[..]).await?;
    assert!(ok(tools, "read_file", read()).await.contains("2  数据库已经完成备份。"));
    assert_eq!(ok(tools, "grep", content("备份")).await, "/f:\n  2: 数据库已经完成备份。");
    ok(tools, "edit_file", edit("请先", "已经")).await;
    assert_eq!(fs.read_bytes("/f").await?, [b"\xd2\xd1\xbe\xad", &gbk[4..]].concat());

    for (bytes, kind, mime_type, base64) in [
        (&b"GIF89a\0\0;"[..], MediaKind::Image, "image/gif", "R0lGODlhAAA7"),
        (b"%PDF-\n\n%%EOF", MediaKind::File, "application/pdf", "JVBERi0KCiUlRU9G"),
        (b"ID3\x04\0\0", MediaKind::Audio, "audio/mpeg", "SUQzBAAA"),
        (b"\0\0\0\x0cftypisom", MediaKind::Video, "video/mp4", "AAAADGZ0eXBpc29t"),
    ] {
        fs.write_bytes("/f", bytes).await?;
        let expected = Block::Media(agentfs_tools::Media::new(kind, base64, mime_type));
        assert_eq!(tools.call("read_file", read()).await.content, [expected]);
    }
    Ok(())
}

async fn nested_mounts(fs: Composite) -> Result<()> {
    let tools = &Tools::new(fs.clone());
    fs.write_text("/mem/own.md", "fact\n").await?;
    fs.write_text("/mem/team/all.md", "fact\n").await?;
    let top = ok(tools, "ls", json!({"path": "/"})).await;
    assert!(top.contains("/mem/") && !top.contains("/mem/team"));
    assert!(ok(tools, "ls", json!({"path": "/mem"})).await.contains("/mem/team/"));
    assert_eq!(
        ok(tools, "grep", json!({"pattern": "fact", "path": "/mem"})).await,
        "/mem/own.md\n/mem/team/all.md"
    );
    assert_eq!(
        ok(tools, "grep", json!({"pattern": "fact", "path": "/", "glob": "mem/*.md"})).await,
        "/mem/own.md"
    );
    assert!(
        refused(tools, "read_file", json!({"file_path": "/mem/team/no.md"}))
            .await
            .contains("/mem/team/no.md")
    );
    refused(tools, "delete", json!({"file_path": "/mem/team"})).await;
    Ok(())
}

async fn permissions(fs: Arc<dyn Backend>) -> Result<()> {
    fs.write_text("/locked/.token", "secret\n").await?;
    fs.write_text("/locked/loud", &"word\n".repeat(1500)).await?;
    fs.write_text("/open/soft", "word\n").await?;
    let rule = Rule::new([Operation::Read, Operation::Write], ["/locked/**"], Mode::Deny)?;
    let tools = &Tools::new(Permissions::new(fs, [rule]));
    assert!(
        !refused(tools, "read_file", json!({"file_path": "/locked/.token"}))
            .await
            .contains("secret")
    );
    assert!(ok(tools, "grep", json!({"pattern": "secret"})).await.starts_with("No matches found."));
    assert_eq!(ok(tools, "grep", content("word")).await, "/open/soft:\n  1: word");
    assert!(!ok(tools, "ls", json!({"path": "/"})).await.contains("locked"));
    Ok(())
}
