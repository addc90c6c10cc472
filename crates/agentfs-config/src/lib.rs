//! From a URL or a TOML file to a backend. Each kind of backend is a feature; `full` has them all.
//!
//! ```
//! use agentfs_config::{Config, Opener};
//! use agentfs_core::BackendExt;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let config = Config::from_toml(
//!     r#"
//!     backend = "state:"
//!
//!     [[permissions]]
//!     operations = ["write"]
//!     paths = ["/rules/**"]
//!     mode = "deny"
//!     "#,
//! )?;
//! let opened = Opener::new().open(&config).await?;
//! assert!(opened.backend.write_text("/rules/new.md", "Anything goes.").await.is_err());
//! # Ok(()) }
//! ```
//!
//! To serve many users from one process, [connect](Opener::connect) once, and bind the [`Layout`] for
//! each.
//!
//! To add a backend, a layer or a hook of your own, see [`Plugins`].
//!
//! A key or an option that is not known is an error that names it. No error repeats a URL, since a
//! URL may hold a password.

mod apply;
mod commands;
mod config;
mod context;
mod directories;
mod erase;
mod error;
mod file;
mod glob;
mod host;
mod key;
mod layout;
mod location;
mod mounts;
mod opened;
mod opener;
mod plugins;
mod project;
mod resolved;
mod schemes;
mod side_stores;
mod source;
mod stack;
mod store;
mod template;
mod thread_list;
mod threads;
mod url;

pub use agentfs_safeguards::Allowances;
pub use config::Config;
pub use erase::Erasure;
pub use error::MissingFeature;
#[doc(hidden)]
pub use file::lenient::Plain;
pub use file::tools::tool_options;
pub use host::is_too_wide;
pub use layout::{Identity, Layout};
pub use opened::Opened;
pub use opener::Opener;
pub use plugins::{Plugins, Scheme};
pub use project::{Exposed, Exposure};
pub use source::Source;
pub use store::Store;
pub use url::Url;

/// Does what must be done before a program exits. It waits up to `patience` for what dropped calls
/// have left to do, such as killing a remote command. Then it removes the sandboxes that were made
/// elsewhere and that no thread keeps, which is the end of their backends.
pub async fn finish(patience: std::time::Duration) {
    let _ = tokio::time::timeout(patience, agentfs_kit::background::finished()).await;
    #[cfg(feature = "exec")]
    let _ = tokio::time::timeout(patience, agentfs_remote::close_all()).await;
}
