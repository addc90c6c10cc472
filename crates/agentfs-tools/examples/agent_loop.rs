//! A whole agent loop, with a script in place of the model.
//!
//! Run it with `cargo run -p agentfs-tools --example agent_loop`.

use agentfs_composite::Composite;
use agentfs_state::State;
use agentfs_tools::{Reply, Tools};
use serde_json::{Value, json};

/// What a model would ask for next. A real one gets `tools.definitions()` and the replies so far.
fn next_call(turn: usize) -> Option<(&'static str, Value)> {
    let log = "/large_tool_results/call_0";
    Some(match turn {
        0 => ("fetch_logs", json!({})),
        1 => ("grep", json!({"pattern": "ERROR", "path": log, "output_mode": "content"})),
        2 => ("read_file", json!({"file_path": log, "offset": 7340, "limit": 3})),
        3 => (
            "write_file",
            json!({"file_path": "/memories/outage.md", "content": "The disk filled up.\n"}),
        ),
        4 => ("ls", json!({"path": "/memories"})),
        _ => return None,
    })
}

/// One of the application's own tools, with a result far too large for a context.
fn fetch_logs() -> Reply {
    let line =
        |n| format!("request {n}: {}\n", if n == 7342 { "ERROR no space left" } else { "ok" });
    Reply::text((1..=20_000).map(line).collect::<String>())
}

#[tokio::main]
async fn main() -> agentfs_core::Result<()> {
    // For memory that lasts, mount a `SqliteStore` from `agentfs-store` here.
    let fs = Composite::builder(State::new()).mount("/memories/", State::new()).build()?;
    let tools = Tools::new(fs);

    for (turn, (name, arguments)) in (0..).map_while(next_call).enumerate() {
        println!("> {name} {arguments}");
        let id = format!("call_{turn}");
        let reply = match name {
            "fetch_logs" => fetch_logs(),
            _ => tools.with_call_id(&id).call(name, arguments).await,
        };
        println!("{}\n", tools.offload_result(name, &id, reply).await.to_text());
    }
    Ok(())
}
