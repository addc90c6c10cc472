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
//! A key or an option that is not known is an error that names it. No error repeats a URL, since a
//! URL may hold a password.

mod anchor;
mod checks;
mod commands;
mod config;
mod connections;
mod documents;
mod environment;
mod erase;
mod feature;
mod file;
mod history;
mod identity;
mod layout;
mod lenient;
mod mounts;
mod opener;
mod policies;
mod project;
mod safeguards;
mod schemes;
mod shield;
mod side_stores;
mod source;
mod store;
mod thread_list;
mod threads;
mod url;

use agentfs_core::{Error, ErrorKind};

pub use agentfs_safeguards::Allowances;
pub use config::Config;
pub use erase::Erasure;
pub use feature::MissingFeature;
pub use file::tool_options;
pub use layout::{Identity, Layout};
#[doc(hidden)]
pub use lenient::Plain;
pub use opener::{Opened, Opener};
pub use project::is_too_wide;
pub use source::Source;
pub use store::Store;

/// Does what must be done before a program exits. It waits up to `patience` for what dropped calls
/// have left to do, such as killing a remote command. Then it removes the sandboxes that were made
/// elsewhere and that no thread keeps, which is the end of their backends.
pub async fn finish(patience: std::time::Duration) {
    let _ = tokio::time::timeout(patience, agentfs_kit::background::finished()).await;
    #[cfg(feature = "exec")]
    let _ = tokio::time::timeout(patience, agentfs_remote::close_all()).await;
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}

/// Says which entry of a configuration an error is about.
fn within(entry: &str, error: Error) -> Error {
    let message = format!("{entry}: {error}");
    let kind = match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::InvalidPath => ErrorKind::InvalidConfig,
        kind => kind,
    };
    Error::new(kind, message).with_source(error)
}
