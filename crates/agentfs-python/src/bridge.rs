//! Calls from Rust to a Python object. Python's own threads come for the requests, so no Rust thread
//! takes the GIL.

use std::sync::{Mutex, PoisonError, mpsc};

use agentfs_core::{Error, ErrorKind, Result};
use futures::channel::oneshot;
use pyo3::{exceptions::PyValueError, prelude::*};

/// It only lacks the GIL to become a tuple.
type Arguments = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
/// It fails, and can be called again, if the answer has the wrong type.
type Reply = Box<dyn FnMut(Result<&Bound<'_, PyAny>>) -> PyResult<()> + Send>;
type Queued = (&'static str, Arguments, Reply);

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Request {
    #[pyo3(get)]
    method: &'static str,
    #[pyo3(get)]
    arguments: Py<PyAny>,
    reply: Mutex<Reply>,
}

#[pymethods]
impl Request {
    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.reply.lock().unwrap_or_else(PoisonError::into_inner)(Ok(value))
    }

    /// `kind` is the name of an [`ErrorKind`].
    fn fail(&self, kind: &str, message: String) -> PyResult<()> {
        use ErrorKind::{InvalidConfig, Other, OutcomeUnknown, PreconditionFailed, Unavailable};
        let mut known = [InvalidConfig, Other, PreconditionFailed, Unavailable].into_iter();
        let kind = known.find(|it| it.as_str() == kind).unwrap_or(OutcomeUnknown);
        self.reply.lock().unwrap_or_else(PoisonError::into_inner)(Err(Error::new(kind, message)))
    }
}

/// The requests to one object.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Requests {
    /// The backend takes it, so that the requests end when the backend does.
    sender: Mutex<Option<mpsc::Sender<Queued>>>,
    receiver: Mutex<mpsc::Receiver<Queued>>,
}

#[pymethods]
impl Requests {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender: Mutex::new(Some(sender)), receiver: Mutex::new(receiver) }
    }

    /// Waits for a request. It gives `None` once there can be no more.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Request>> {
        let next =
            py.detach(|| self.receiver.lock().unwrap_or_else(PoisonError::into_inner).recv());
        let Ok((method, arguments, reply)) = next else { return Ok(None) };
        Ok(Some(Request { method, arguments: arguments(py)?, reply: Mutex::new(reply) }))
    }
}

impl Requests {
    pub(crate) fn take_bridge(&self) -> PyResult<Bridge> {
        let sender = self.sender.lock().unwrap_or_else(PoisonError::into_inner).take();
        sender.map(Bridge).ok_or_else(|| PyValueError::new_err("the requests are taken already"))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Bridge(mpsc::Sender<Queued>);

impl Bridge {
    /// `arguments` and `read` run on Python's thread.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        method: &'static str,
        arguments: impl FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send + 'static,
        read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let mut sender = Some(sender);
        let reply: Reply = Box::new(move |answer| {
            let answer = match answer {
                Ok(value) => Ok(read(value)?),
                Err(error) => Err(error),
            };
            // It fails only if the call has been cancelled.
            let _ = sender.take().map(|sender| sender.send(answer));
            Ok(())
        });
        // With nobody to take it, the reply is dropped here, and that ends the wait.
        drop(self.0.send((method, Box::new(arguments), reply)));
        answer.await.unwrap_or_else(|_| {
            let message =
                "Python gave no answer, so the request may or may not have been carried out";
            Err(Error::new(ErrorKind::OutcomeUnknown, message))
        })
    }
}
