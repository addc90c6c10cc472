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
//! A key or an option that is not known is an error that names it. No error repeats a URL, since a
//! URL may hold a password.

mod config;
mod lenient;
mod opener;
mod schemes;
mod shield;
mod source;
mod url;

use agentfs_core::{Error, ErrorKind};

pub use config::{Config, tool_options};
pub use opener::{Opened, Opener};
pub use source::Source;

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
