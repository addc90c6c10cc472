//! A backend call that Python can wait for, await or cancel.

use std::{
    io::{self, PipeReader, Write},
    os::fd::{AsRawFd, RawFd},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, future::BoxFuture};
use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyRuntimeError, PyValueError},
    prelude::*,
};
use tokio::{runtime::Runtime, task::AbortHandle};

/// How long Ctrl-C may go unnoticed.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// How long the interpreter's exit may be held up.
const LAST_WORK_TIME: Duration = Duration::from_secs(10);

/// A result that only lacks the GIL to become a Python object.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// This process's runtime. A fork copies no threads, so a child starts one of its own.
///
/// The lock is only taken with the GIL held, so a fork never finds it locked.
pub(crate) fn runtime(_: Python<'_>) -> io::Result<&'static Runtime> {
    static CURRENT: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((owner, runtime)) = *current
        && owner == std::process::id()
    {
        return Ok(runtime);
    }
    let runtime: &'static Runtime = Box::leak(Box::new(Runtime::new()?));
    *current = Some((std::process::id(), runtime));
    Ok(runtime)
}

/// Waits a while for what cancelled calls have left to do, such as killing a remote command, and
/// removes the sandboxes that were made elsewhere.
#[pyfunction]
pub(crate) fn finish_background_work() -> Call {
    Call::new(async {
        agentfs_config::finish(LAST_WORK_TIME).await;
        Ok(())
    })
}

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Call(Mutex<Stage>);

enum Stage {
    Ready(BoxFuture<'static, Outcome>),
    Running { task: AbortHandle, outcome: oneshot::Receiver<Outcome>, _signal: PipeReader },
    Over,
}

impl Call {
    pub(crate) fn new<T>(work: impl Future<Output = PyResult<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let work =
            work.map(|answer| Box::new(move |py: Python<'_>| answer?.into_py_any(py)) as Outcome);
        Self(Mutex::new(Stage::Ready(work.boxed())))
    }

    fn swap(&self, next: Stage) -> Stage {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), next)
    }
}

/// Logs a failure, and makes of it the exception that Python raises.
pub(crate) fn value_error(error: agentfs_core::Error) -> PyErr {
    agentfs_kit::log_failure(&error);
    PyValueError::new_err(error.to_string())
}

fn out_of_turn() -> PyErr {
    PyRuntimeError::new_err("the call has no result to give")
}

#[pymethods]
impl Call {
    /// Runs the call on this thread, without the GIL. A signal that raises cancels it.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let runtime = runtime(py)?;
        // Dropping the call may start some cleaning up, which needs the runtime.
        let _context = runtime.enter();
        let Stage::Ready(mut work) = self.swap(Stage::Over) else { return Err(out_of_turn()) };
        loop {
            match py.detach(|| runtime.block_on(tokio::time::timeout(SIGNAL_CHECK, &mut work))) {
                Ok(outcome) => return outcome(py),
                Err(_) => py.check_signals()?,
            }
        }
    }

    /// Starts the call, and gives a descriptor that becomes readable when it ends.
    fn start(&self, py: Python<'_>) -> PyResult<RawFd> {
        let Stage::Ready(work) = self.swap(Stage::Over) else { return Err(out_of_turn()) };
        let (signal, mut signal_writer) = io::pipe()?;
        let (send, outcome) = oneshot::channel();
        let task = runtime(py)?.spawn(async move {
            // Both fail only if the call has been cancelled.
            let _ = send.send(work.await);
            let _ = signal_writer.write_all(b".");
        });
        let descriptor = signal.as_raw_fd();
        self.swap(Stage::Running { task: task.abort_handle(), outcome, _signal: signal });
        Ok(descriptor)
    }

    /// The result of a call that has ended. It closes the descriptor.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Stage::Running { mut outcome, .. } = self.swap(Stage::Over) else {
            return Err(out_of_turn());
        };
        let Ok(Some(into_python)) = outcome.try_recv() else { return Err(out_of_turn()) };
        into_python(py)
    }

    fn cancel(&self) {
        if let Stage::Running { task, .. } = self.swap(Stage::Over) {
            task.abort();
        }
    }
}
