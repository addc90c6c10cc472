//! agentfs backends on LangSmith: a Context Hub repository, and a hosted sandbox.
//!
//! **Both have been tested only against a mock**, which LangSmith's own Python client also runs
//! against. The real service's limits are not known.
//!
//! ```no_run
//! use agentfs_core::BackendExt;
//! use agentfs_langsmith::Client;
//!
//! # async fn example() -> agentfs_core::Result<()> {
//! let client = Client::from_env()?;
//! client.hub("acme/support-agent")?.write_text("/AGENTS.md", "Be brief.\n").await?;
//! let sandbox = agentfs_remote::Remote::builder(client.sandbox("build-box")?).build();
//! # Ok(()) }
//! ```

mod client;
mod hub;
mod sandbox;
mod sandboxes;

pub use client::Client;
pub use sandbox::SandboxTransport;
pub use sandboxes::Sandboxes;
