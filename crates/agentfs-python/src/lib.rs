//! The native half of `agentfs_deepagents`.
//!
//! Each method of [`files::Files`] only describes a [`call::Call`], which Python then waits for or
//! awaits. So one implementation serves both, and no Rust thread ever takes the GIL.

mod binding;
mod bridge;
mod call;
mod files;
mod history;
mod links;
mod log;
mod plugins;
mod results;
mod source;
mod storage;
mod tools;
mod transport;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        bridge::{Request, Requests},
        call::{Call, finish_background_work},
        files::Files,
        history::Changes,
        log::take_log,
        plugins::Plugins,
        source::{Source, open_config, open_project, open_url},
        storage::check_storage,
        tools::{Conversation, Toolbox},
    };

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::log::install();
        Ok(())
    }
}
