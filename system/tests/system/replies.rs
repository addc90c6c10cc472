//! What a model is told, where that depends on the backend or on the machine.

use agentfs_core::BackendExt;
use agentfs_tools::Tools;
use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, TARGETS, Target},
};

pub(crate) fn register(tests: &mut Tests) {
    for target in TARGETS.iter().filter(|target| target.name != "read_only") {
        let name = format!("replies::{}::w6_a_write_minds_line_ends", target.name);
        tests.add(name, target.need, async move |url| a_write_minds_line_ends(target, &url).await);
    }
    add!(tests, Need::Program("bwrap") => x5_a_sandbox_tells_of_its_limits_and_has_a_home);
    add!(tests, Need::Program("git") => o3_offloaded_output_opens_where_the_ticket_says_and_git_ignores_it);
}

async fn a_write_minds_line_ends(target: &Target, url: &str) -> Result<()> {
    let fs = target.fresh(url).await?;
    let tools = Tools::new(fs.clone());
    let write = async |text: &str, append: bool| {
        let arguments = json!({"file_path": "/f", "content": text, "append": append});
        tools.call("write_file", arguments).await.to_text()
    };
    // A large file is appended to without being read.
    for lines in [60_000, 1] {
        let start = "line\r\n".repeat(lines);
        fs.write_bytes("/f", start.clone()).await?;
        assert!(!write("a\nb", true).await.contains("joined"));
        assert!(write("c\n", true).await.contains("your text joined that line"));
        assert!(fs.read_bytes("/f").await? == start + "a\r\nbc\r\n");
    }
    tools.call("read_file", json!({"file_path": "/f"})).await;
    write("d\n", false).await;
    assert_eq!(fs.read_bytes("/f").await?, "d\r\n");
    Ok(())
}

async fn x5_a_sandbox_tells_of_its_limits_and_has_a_home(_: String) -> Result<()> {
    let user = User::new();
    let docs = format!("/docs/=disk://{}?read_only=true", user.home.display());
    let user = user.with(&["--backend", "sandbox:.", "--mount", &docs]);
    let mut mcp = user.mcp();
    for said in ["/docs/ is read-only", "no network", "background job is killed"] {
        assert!(mcp.instructions.contains(said), "{}", mcp.instructions);
    }
    let mut run = |command| mcp.call("execute", json!({"command": command})).unwrap();
    run("git config --global user.name Agent");
    assert_eq!(run("git config user.name && true 2>&1"), "Agent\n[exit code 0]");
    assert!(run("sleep 100 &").contains("background job is killed"));
    assert!(run("echo 'curl: (6) Could not resolve host'; exit 6").contains("no network"));
    Ok(())
}

async fn o3_offloaded_output_opens_where_the_ticket_says_and_git_ignores_it(
    _: String,
) -> Result<()> {
    let user = User::new().with(&["--backend", "shell:."]);
    let mut mcp = user.mcp();
    let mut call = |tool, arguments| mcp.call(tool, arguments).unwrap();
    let ticket = call("execute", json!({"command": "git init -q && seq 100000"}));
    let path = ticket.split("Commands find it at ").nth(1).unwrap().lines().next().unwrap();
    let check = format!("tail -n 1 {path}; git status --porcelain");
    assert_eq!(call("execute", json!({"command": check})), "100000\n[exit code 0]");
    let found = call("grep", json!({"pattern": "99999", "path": "/large_tool_results"}));
    assert!(found.starts_with("/large_tool_results/call-"), "{found}");
    Ok(())
}
