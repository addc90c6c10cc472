//! Documents, where they meet projects, tenants and a memory cap.

use std::fs;

use agentfs_config::{Config, Identity, Opener};
use agentfs_core::BackendExt;
use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, fresh_dir},
};

const REPORT: &[u8] =
    include_bytes!("../../../crates/agentfs-documents/tests/fixtures/report.docx");

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing => i4_a_damaged_cache_stops_nothing, i4_tenants_share_a_cache_and_no_text, i4_a_cache_in_the_tree_is_out_of_reach);
    add!(tests, Need::Program("python3") => i6_bombs_are_refused_under_a_memory_cap);
    add!(tests, Need::Program("bwrap") => i1_a_project_reads_documents_and_its_commands_get_the_files);
}

async fn i4_tenants_share_a_cache_and_no_text(_: String) -> Result<()> {
    let store = format!("sqlite://{}/a.db", fresh_dir().display());
    let toml = format!(
        "backend = '{store}?namespace={{user}}'\n\
         documents.cache = '{store}?namespace={{user}}&namespace=text'"
    );
    let layout = Opener::new().connect(&Config::from_toml(&toml)?).await?;
    for (user, bytes, matches) in [("ann", REPORT, 1), ("bob", &b"none"[..], 0)] {
        let files = &layout.bind(&Identity::new().var("user", user)).await?.backend;
        files.write_bytes("/a.docx", bytes).await?;
        assert_eq!(files.search("receipt").await?.files.len(), matches);
    }
    let listing = User::new().ok(&["store", "list", &store, "--under", "ann"]);
    assert!(listing.contains("ann text"), "{listing}");

    let shown = Config::from_toml(&toml.replace("&namespace=text", ""))?;
    let refusal = Opener::new().connect(&shown).await.unwrap_err().to_string();
    assert!(refusal.contains("could show every identity's documents"), "{refusal}");
    Ok(())
}

async fn i4_a_cache_in_the_tree_is_out_of_reach(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.'\ndocuments.cache = 'disk:cache'");
    fs::write(user.project.join("a.docx"), REPORT)?;
    for _ in 0..2 {
        assert_eq!(user.ok(&["grep", "receipt"]), "/a.docx:5:  (a) the receipt\n");
    }
    assert_eq!(user.on_host("grep -rl receipt cache | wc -l"), "1\n");
    Ok(())
}

async fn i4_a_damaged_cache_stops_nothing(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.'\ndocuments.cache = 'sqlite:cache.db'");
    for name in ["a.docx", "cache.db", "~$a.docx"] {
        fs::write(user.project.join(name), REPORT)?;
    }
    let ran = user.run(&["grep", "receipt"]);
    assert_eq!(ran.stdout, "/a.docx:5:  (a) the receipt\n");
    assert!(ran.stderr.contains("mended or deleted"), "{ran:?}");
    Ok(())
}

async fn i6_bombs_are_refused_under_a_memory_cap(_: String) -> Result<()> {
    let limits = "max_expanded_bytes = 9_000_000\nmax_text_bytes = 1_000_000";
    let user = User::new()
        .with_memory_cap()
        .configured(&format!("backend = 'disk:.'\n[documents]\n{limits}"));
    user.on_host(concat!(
        "echo needle > z.txt; python3 ",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/system/bombs.py"
    ));
    let mut mcp = user.mcp();
    let found = mcp.call("grep", json!({"pattern": "needle"})).unwrap();
    for line in [
        "/z.txt\n",
        "/large.docx: unpacks to more",
        "/lying.docx: is damaged",
        "/page.pdf: unpacks to more",
        "/rows.ods: has more text",
        "/table.pdf: unpacks to more",
    ] {
        assert!(found.contains(line), "{found}");
    }
    assert!(mcp.read("/huge.png").unwrap_err().contains("over 256 MiB"));
    Ok(())
}

async fn i1_a_project_reads_documents_and_its_commands_get_the_files(_: String) -> Result<()> {
    let user = User::new().with(&["--project", "."]);
    let notebook = r#"{"cells": [{"cell_type": "code", "source": "say(\"one\")"}]}"#;
    fs::write(user.project.join("a.ipynb"), notebook)?;
    let mut mcp = user.mcp();
    assert_eq!(mcp.script("cp a.ipynb /memories; cat /memories/a.ipynb").trim_end(), notebook);
    assert!(mcp.read("a.ipynb").unwrap().ends_with("2  say(\"one\")"));
    mcp.script("sed -i s/one/two/ a.ipynb");
    let edit = json!({"file_path": "a.ipynb", "old_string": "\"two\"", "new_string": "\"three\""});
    mcp.call("edit_file", edit).unwrap();
    mcp.close();

    assert_eq!(user.ok(&["grep", "say", "/workspace"]), "/workspace/a.ipynb:2:say(\"three\")\n");
    user.ok(&["undo"]);
    assert_eq!(user.ok(&["read", "--raw", "a.ipynb"]), notebook.replace("one", "two"));
    Ok(())
}
