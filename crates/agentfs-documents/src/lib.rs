//! PDF, Word, Excel, PowerPoint and notebooks as text, and images at a size that models take.
//!
//! [`Documents`] wraps any backend. Its `read` pages through a document's text, and its `grep`
//! searches that text, with the same line numbers. The files themselves do not change.
//!
//! ```
//! use agentfs_core::{Backend, BackendExt, GrepOptions};
//! use agentfs_documents::Documents;
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let files = Documents::builder(State::new()).build();
//! let notebook = r#"{"cells": [{"cell_type": "code", "source": ["print(\"hi\")"]}]}"#;
//! files.write_text("/a.ipynb", notebook).await?;
//!
//! let found = files.grep(&"/".parse()?, GrepOptions::new(r#"print("hi")"#)).await?;
//! assert_eq!(found.files[0].lines[0].place.as_deref(), Some("Cell 1 of 1, code"));
//! # Ok(()) }
//! ```
//!
//! Put it beneath permissions and the audit. The rules then reach it as each call's filter, and a
//! search is one line of the audit.

mod backend;
mod cache;
mod extract;
mod isolate;
mod limits;
mod notebook_edit;
mod overwrite;
mod picture;
mod search;
mod view;
mod views;

pub use backend::{Documents, DocumentsBuilder};

/// A document's text, or why it has none. It blocks, and lets a parser's panic through, for fuzzing.
#[doc(hidden)]
pub fn text_of(bytes: &[u8]) -> Result<String, String> {
    let budget = limits::Budget::new(limits::Limits::default());
    match extract::view(&agentfs_core::Bytes::copy_from_slice(bytes), &budget) {
        Ok(view) => Ok(view.text),
        Err(why) => Err(why.to_string()),
    }
}
