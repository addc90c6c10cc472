//! The native half of `agentfs_deepagents`.
//!
//! Each method of [`files::Files`] only describes a [`call::Call`], which Python then waits for or
//! awaits. So one implementation serves both, and no Rust thread ever takes the GIL.

mod call;
mod files;
mod links;
mod results;
mod source;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        call::Call,
        files::Files,
        source::{Source, open_config, open_url},
    };
}
