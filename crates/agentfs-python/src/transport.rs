//! A transport that Python implements. Python's own threads come for its requests, so no Rust thread
//! takes the GIL.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::Duration,
};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_remote::{Transport, TransportOutput};
use futures::channel::oneshot;
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyBytes};

/// A download's bytes are the standard output, and `None` is a file that is not there.
type Answer = Result<Option<TransportOutput>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Request {
    /// The name of the transport's method.
    #[pyo3(get)]
    method: &'static str,
    /// A script, or a path.
    #[pyo3(get)]
    text: String,
    #[pyo3(get)]
    timeout: f64,
    data: Bytes,
    reply: Mutex<Option<oneshot::Sender<Answer>>>,
}

impl Request {
    fn send(&self, answer: Answer) {
        if let Some(reply) = lock(&self.reply).take() {
            // It fails only if the call has been cancelled.
            let _ = reply.send(answer);
        }
    }
}

#[pymethods]
impl Request {
    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.data)
    }

    fn answer(&self, stdout: Option<PyBackedBytes>, stderr: PyBackedBytes, exit_code: i32) {
        self.send(Ok(
            stdout.map(|it| TransportOutput::new(it.to_vec(), stderr.to_vec(), exit_code))
        ));
    }

    fn fail(&self, message: String, may_have_run: bool) {
        let kind = if may_have_run { ErrorKind::OutcomeUnknown } else { ErrorKind::InvalidConfig };
        self.send(Err(Error::new(kind, message)));
    }
}

/// The requests of one transport.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Requests {
    /// The backend takes it, so that the requests end when the backend does.
    sender: Mutex<Option<mpsc::Sender<Request>>>,
    receiver: Mutex<mpsc::Receiver<Request>>,
}

#[pymethods]
impl Requests {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender: Mutex::new(Some(sender)), receiver: Mutex::new(receiver) }
    }

    /// Waits for a request. It gives `None` once there can be no more.
    fn next(&self, py: Python<'_>) -> Option<Request> {
        py.detach(|| lock(&self.receiver).recv().ok())
    }
}

impl Requests {
    pub(crate) fn take_transport(&self) -> Option<Arc<dyn Transport>> {
        Some(Arc::new(Bridge(lock(&self.sender).take()?)))
    }
}

#[derive(Debug)]
struct Bridge(mpsc::Sender<Request>);

fn unanswered() -> Error {
    let message =
        "the transport gave no answer, so the request may or may not have been carried out";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

impl Bridge {
    async fn request(
        &self,
        method: &'static str,
        text: &str,
        data: Bytes,
        timeout: Duration,
    ) -> Answer {
        let (reply, answer) = oneshot::channel();
        let text = text.to_owned();
        let timeout = timeout.as_secs_f64();
        let reply = Mutex::new(Some(reply));
        self.0.send(Request { method, text, timeout, data, reply }).map_err(|_| unanswered())?;
        answer.await.map_err(|_| unanswered())?
    }
}

#[async_trait]
impl Transport for Bridge {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        self.request("run", script, Bytes::new(), timeout).await?.ok_or_else(unanswered)
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.request("upload", path, bytes, Duration::ZERO).await.map(drop)
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let found = self.request("download", path, Bytes::new(), Duration::ZERO).await?;
        Ok(found.map(|output| output.stdout.into()))
    }
}
