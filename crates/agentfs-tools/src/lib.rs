//! What a model sees of a backend: the tools, their schemas, and replies that fit its context.
//!
//! ```
//! use agentfs_state::State;
//! use agentfs_tools::Tools;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() {
//! let tools = Tools::new(State::new());
//! let for_the_model: Vec<_> = tools.definitions().iter().map(|tool| tool.to_anthropic()).collect();
//!
//! tools.call("write_file", json!({"file_path": "/a.md", "content": "Hello\n"})).await;
//! let reply = tools.call("read_file", json!({"file_path": "/a.md"})).await;
//! assert_eq!(reply.to_text(), "1  Hello");
//! # }
//! ```
//!
//! A call never fails: a failure is a [`Reply`] that tells the model what to try next. To keep the
//! result of any other tool from flooding the context, pass it through [`Tools::offload_result`].
//! `examples/agent_loop.rs` shows a whole loop.

mod arguments;
mod blobs;
mod budget;
mod conversation;
mod definition;
mod factory;
mod fit;
mod hints;
mod instructions;
mod media;
mod offload;
mod options;
mod order;
mod page;
mod patch;
mod paths;
mod reply;
mod scratch;
mod screen;
mod staleness;
mod tool;
mod tool_name;
mod tools;
mod tree;

pub use budget::estimate_tokens;
pub use conversation::Conversation;
pub use definition::Definition;
pub use factory::ToolFactory;
pub use options::ToolOptions;
pub use order::{CallOrder, Turn};
pub use reply::{Block, Media, MediaKind, Reply};
pub use tools::Tools;
