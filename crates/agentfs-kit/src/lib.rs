//! The file semantics of agentfs, written once so that every backend gives the same answer.
//!
//! To write a backend, implement [`Storage`] (get, put, delete and list) and wrap it in a
//! [`StorageBackend`]. A backend that needs more control, as a disk does, implements
//! [`Backend`](agentfs_core::Backend) itself from the same parts that the adapter uses:
//!
//! | Part | Rules |
//! |---|---|
//! | [`read`], [`read_stream`] | decoding, lines and binary files: T2, T3, R1, R2 |
//! | [`edit`], [`write()`] | changes that keep the file's form, and every other byte: E1 to E3, W6 |
//! | [`transfer`], [`transfer_by_copying`] | moves and copies: V1 to V5 |
//! | [`paginate`], [`visible`] | listings and filters: L1, A3 |
//! | [`Glob`], [`Scope`] | which files a search covers: G1, G2 |
//! | [`LineSearch`], [`GrepCollector`], [`GlobCollector`] | matching and caps: S1 to S3 |
//! | [`Signature`], [`Probe`] | narrowing a search without reading content |
//! | [`Traffic`], [`Cancel`] | writers in turn, bytes in flight, and work that stops: W4, U1, U2 |
//!
//! ```
//! use agentfs_core::Replacement;
//! use agentfs_kit::{Settings, edit};
//!
//! // The model saw LF and UTF-8. The file keeps its CRLF and its Latin-1 byte.
//! let before = b"x = 1\r\n# caf\xe9\r\n";
//! let change = Replacement::new("x = 1", "x = 2\ny = 3");
//! let (after, count) = edit(&"/a.py".parse()?, before, &[change], &Settings::new())?;
//! assert_eq!((&after[..], count), (&b"x = 2\r\ny = 3\r\n# caf\xe9\r\n"[..], 1));
//! # Ok::<(), agentfs_core::Error>(())
//! ```

mod adapter;
mod append;
pub mod background;
mod backoff;
mod batch;
mod blocking;
mod cancel;
pub mod catalog;
mod charset;
mod collector;
pub mod database;
mod debug;
pub mod documents;
mod edit;
mod extensions;
mod failures;
mod form;
mod glob;
#[cfg(feature = "ignores")]
pub mod ignores;
mod layer;
mod line_matcher;
mod line_search;
mod line_window;
mod listing;
mod local_disk;
mod look_alikes;
pub mod micros;
mod mime;
mod namespace;
mod namespace_key;
mod near_miss;
mod offsets;
mod open_dirs;
mod openers;
mod outside;
pub mod private;
mod probe;
mod queue;
mod read;
pub mod rewrite;
mod scope;
mod settings;
mod signature;
mod single_writer;
mod sketch;
mod slow_regex;
mod storage;
mod text_stream;
mod traffic;
mod transfer;
mod trigrams;
mod waiting;

pub use adapter::{RECORDS, StorageBackend};
pub use agentfs_changes::{Provisional, Settled, batches, without_links};
pub use append::appends_as_utf8;
pub use backoff::retrying;
pub use batch::merge_refusals;
pub use blocking::unblock;
pub use cancel::{Cancel, CancelOnDrop};
pub use charset::is_maybe_text;
pub use collector::{GlobCollector, GrepCollector};
pub use edit::{Splice, edit, splice};
pub use extensions::{
    CallContextExt, ErrorExt, Lasting, PastTheEnd, Recorded, StandIn, StaysOpen, WithReservedName,
    WritesUnheard, is_scratch, legacy_encoding,
};
pub use failures::{log_failure, skip, with_note};
pub use form::{TextForm, append_by_ends, is_text, with_old_form, write};
pub use glob::Glob;
pub use layer::{Change, Layer, Layered, check_rest, send_allowed};
pub use line_search::LineSearch;
pub use listing::{paginate, visible};
pub use local_disk::is_local_disk;
pub use look_alikes::{glob_with_look_alikes, grep_as_seen};
pub use namespace::{IntoNamespace, Namespace};
pub use namespace_key::namespace_key;
pub use near_miss::explain_miss;
pub use open_dirs::OpenDirs;
pub use openers::{has_other_openers, has_writers};
pub use outside::Outside;
pub use probe::Probe;
pub use queue::{Overlap, PathQueue, Ticket};
pub use read::{read, read_stream};
pub use scope::Scope;
pub use settings::Settings;
pub use signature::Signature;
pub use single_writer::SingleWriter;
pub use sketch::Sketch;
pub use storage::{
    Ends, Fate, Features, Get, Page, Put, Scan, Storage, Swept, Transfer, TransferredFile,
};
pub use traffic::{Reservation, Traffic};
pub use transfer::check_lasts;
pub use transfer::{check_apart, check_may_replace, transfer, transfer_by_copying};
pub use waiting::Waiting;
