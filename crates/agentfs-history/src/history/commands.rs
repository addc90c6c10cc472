//! Making one step of each command (rules H2 and H6).

use std::sync::Arc;

use agentfs_core::{
    Backend, Error, ErrorKind, ExecuteOptions, Execution, Executor, Mount, Result, VirtualPath,
    async_trait,
};
use agentfs_kit::background;

use super::{
    open_step::{OpenStep, heading, unrecorded},
    recorder::Recorder,
};

/// How much of a command's text its step keeps.
const MAX_TEXT_CHARS: usize = 200;

/// A backend, with a step begun before each of its commands and ended after it.
#[derive(Debug, Clone)]
pub(super) struct Commands {
    backend: Arc<dyn Backend>,
    recorder: Arc<Recorder>,
    are_confined: bool,
}

agentfs_core::forward_backend!(
    Commands,
    |this| this.backend,
    executor = this.backend.executor().map(|_| this as _)
);

/// Ends the step of a command that is cancelled.
struct Running(Option<(Arc<Recorder>, Arc<OpenStep>)>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((recorder, step)) = self.0.take() {
            background::spawn(recorder.end_command(step));
        }
    }
}

impl Commands {
    pub(super) fn new(
        backend: Arc<dyn Backend>,
        recorder: Arc<Recorder>,
        are_confined: bool,
    ) -> Self {
        Self { backend, recorder, are_confined }
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Executor for Commands {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let Some(executor) = self.backend.executor() else {
            return Err(Error::new(ErrorKind::Unsupported, "this backend cannot run commands"));
        };
        let mut heading = heading("execute", &options.context);
        heading.detail = Some(command.trim().chars().take(MAX_TEXT_CHARS).collect());
        let step = OpenStep::new(heading);
        if !self.are_confined {
            let text = "a command was not confined, so what it changed is not recorded";
            let noted = step.note(&self.recorder.recording(&options.context), None, text).await;
            noted.map_err(|error| unrecorded(error, &VirtualPath::root()))?;
        }
        self.recorder.begin_command(step.clone());
        let mut running = Running(Some((self.recorder.clone(), step.clone())));
        let ran = executor.execute(command, options).await;
        running.0 = None;
        background::see_through(Default::default(), self.recorder.clone().end_command(step)).await;
        ran
    }

    fn working_dir(&self) -> String {
        self.backend.executor().map(Executor::working_dir).unwrap_or_default()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        self.backend.executor()?.locate(mount)
    }

    fn has_network(&self) -> bool {
        self.backend.executor().is_some_and(Executor::has_network)
    }

    fn keeps_background_jobs(&self) -> bool {
        self.backend.executor().is_some_and(Executor::keeps_background_jobs)
    }
}
