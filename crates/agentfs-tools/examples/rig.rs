//! The tools in a [rig](https://docs.rs/rig-agent) agent, with a script in place of the model.
//!
//! Run it with `cargo run -p agentfs-tools --example rig`.

use std::error::Error;

use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use rig_agent::{
    AgentBuilder,
    core::{
        message::ToolName,
        test_utils::{MockCompletionModel, MockTurn},
        tool::{DynamicTool, ToolErrorKind, ToolExecutionError, ToolOutput},
    },
};
use serde_json::json;

/// Every tool that is offered, as rig takes it.
fn for_rig(tools: &Tools) -> Result<Vec<DynamicTool>, Box<dyn Error>> {
    let mut all = Vec::new();
    for tool in tools.definitions() {
        let tools = tools.clone();
        let name = ToolName::new(tool.name)?;
        all.push(DynamicTool::new(name, tool.description, tool.input_schema, move |arguments| {
            let tools = tools.clone();
            Box::pin(async move {
                let reply = tools.call(tool.name, arguments).await;
                if reply.is_error {
                    Err(ToolExecutionError::new(ToolErrorKind::Other, reply.to_text()))
                } else {
                    Ok(ToolOutput::text(reply.to_text()))
                }
            })
        }));
    }
    Ok(all)
}

/// Gives the model, which has kept all that it was sent.
async fn run(files: State) -> Result<MockCompletionModel, Box<dyn Error>> {
    let tools = Tools::new(files).with_options(ToolOptions::new().add_tools(["move"])?);
    // Any of rig's providers can take its place.
    let model = MockCompletionModel::from_turns([
        MockTurn::tool_call("1", "write_file", json!({"file_path": "/a.md", "content": "Tabs.\n"})),
        MockTurn::tool_call("2", "move", json!({"source": "/A.md", "destination": "/style.md"})),
        MockTurn::tool_call("3", "move", json!({"source": "/a.md", "destination": "/style.md"})),
        MockTurn::text("Noted."),
    ]);
    let agent = AgentBuilder::new(model.clone())
        .preamble(tools.instructions())
        .dynamic_tools(for_rig(&tools)?)
        .build();
    agent.prompt("Remember that I indent with tabs.").max_turns(10).run().await?;
    Ok(model)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let files = State::new();
    run(files.clone()).await?;
    println!("{}", Tools::new(files).call("ls", json!({})).await.to_text());
    Ok(())
}

#[tokio::test]
async fn the_model_is_told_of_its_mistake_and_the_file_is_moved() -> Result<(), Box<dyn Error>> {
    use agentfs_core::BackendExt;

    let files = State::new();
    let requests = run(files.clone()).await?.requests();
    assert!(format!("{:?}", requests[2]).contains("/A.md: not found. Did you mean"));
    assert_eq!(files.read_text("/style.md").await?, "Tabs.\n");
    Ok(())
}
