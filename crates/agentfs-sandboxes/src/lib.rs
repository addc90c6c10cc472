//! Sandboxes that someone else runs. Each is a [`Provider`](agentfs_remote::Provider), of which
//! [`Hosted`] makes a backend.
//!
//! | Feature | Provider | Tested |
//! |---|---|---|
//! | `docker` | `Docker`, which also drives Podman | for real |
//! | `e2b` | `E2b` | **only against a mock** |
//! | `daytona` | `Daytona`, by its v2 API | **only against a mock** |
//! | `agentcore` | `AgentCore`, Amazon Bedrock's Code Interpreter | **only against a mock** |
//!
//! ```no_run
//! use agentfs_core::{BackendExt, ExecuteOptions, Executor};
//! use agentfs_sandboxes::{Docker, Hosted};
//!
//! # async fn example() -> agentfs_core::Result<()> {
//! let sandbox = Hosted::builder(Docker::new().image("python:3.13-slim")).build();
//! let fs = sandbox.remote().has_network(false).build();
//! fs.write_text("/workspace/hello.py", "print('hello')\n").await?;
//! assert_eq!(fs.execute("python hello.py", ExecuteOptions::new()).await?.output, "hello\n");
//! sandbox.close().await
//! # }
//! ```

#[cfg(feature = "agentcore")]
mod agentcore;
#[cfg(feature = "daytona")]
mod daytona;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "e2b")]
mod e2b;

#[cfg(feature = "agentcore")]
pub use agentcore::AgentCore;
pub use agentfs_remote::{Hosted, HostedBuilder};
#[cfg(feature = "daytona")]
pub use daytona::Daytona;
#[cfg(feature = "docker")]
pub use docker::Docker;
#[cfg(feature = "e2b")]
pub use e2b::E2b;
