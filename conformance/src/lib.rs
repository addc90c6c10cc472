//! One behaviour matrix for any agentfs backend.
//!
//! Give a test target `harness = false` in `Cargo.toml`, and one line:
//!
//! ```no_run
//! # use agentfs_state::State as MyBackend;
//! agentfs_conformance::main!(|| async { MyBackend::new() });
//! ```
//!
//! The closure is called once for each case, and must give an empty backend that no other case
//! shares, such as a new namespace. The suite never wipes a store. Each case is named for the rules
//! that it checks. One that needs a capability which the backend does not declare is shown as
//! ignored, with the reason.
//!
//! For namespaces, or several backends in one run, see [`Suite`] and [`run`].

#![allow(
    clippy::panic,
    clippy::unwrap_used,
    reason = "a case fails by panicking, as any test does"
)]

#[macro_use]
mod case;
mod cases;
mod fixture;
mod model;
mod suite;

pub use suite::{IntoBackend, Suite, run};

/// Defines a `main` that runs every case on the backends that a closure makes.
#[macro_export]
macro_rules! main {
    ($fresh:expr) => {
        fn main() -> ::std::process::ExitCode {
            $crate::run([$crate::Suite::new("conformance", $fresh)])
        }
    };
}
