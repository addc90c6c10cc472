//! The transport over stdin and stdout.
//!
//! rmcp runs each request in a task of its own, and those start in any order. So a call gets its
//! turn here, as it is read (rule M7).

use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use agentfs_config::Opened;
use agentfs_kit::background;
use agentfs_tools::{CallOrder, Tools, Turn};
use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::{ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, ServerJsonRpcMessage},
    service::RequestContext,
    transport::Transport,
};
use serde_json::Value;
use tokio::{
    io::{AsyncWriteExt, Stdout},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
};

use super::messages::{Envelope, Incoming, read_line};

/// Reading stops while the calls that have not ended are this large together (rule U1).
const PENDING_BYTES: usize = 128 << 20;
/// What the smallest call counts as, which allows 1,024 at once.
const CALL_BYTES: usize = PENDING_BYTES / 1024;
/// After this long a call is refused instead, so that a cancellation behind it can be read.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// While the client has yet to take this much output, no `read_file` starts.
const UNSENT_BYTES: usize = 32 << 20;

pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    pub(super) output: Outbox,
    /// The reader has only a weak reference to these. Its thread outlives the server, so a strong
    /// one would keep a sandbox's scratch space alive.
    _tools: Arc<Tools>,
}

/// A call's turn and its share of the budget, on their way from the reader to the handler.
#[derive(Clone)]
pub(super) struct Admission(Arc<Mutex<Option<(Turn, OwnedSemaphorePermit)>>>);

impl Admission {
    pub(super) fn take(
        context: &RequestContext<RoleServer>,
    ) -> Option<(Turn, OwnedSemaphorePermit)> {
        context.extensions.get::<Self>()?.0.lock().take()
    }
}

#[derive(Clone)]
pub(super) struct Outbox {
    stdout: Arc<tokio::sync::Mutex<Stdout>>,
    unsent_bytes: watch::Sender<usize>,
}

impl Outbox {
    fn send(&self, message: &ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + use<> {
        let output = self.clone();
        let line = serde_json::to_vec(message);
        let bytes = line.as_ref().map_or(0, Vec::len);
        output.unsent_bytes.send_modify(|unsent| *unsent += bytes);
        async move {
            let write = async {
                let line = line?;
                let mut stdout = output.stdout.lock().await;
                stdout.write_all(&line).await?;
                stdout.write_all(b"\n").await?;
                stdout.flush().await
            };
            let written = write.await;
            output.unsent_bytes.send_modify(|unsent| *unsent -= bytes);
            written
        }
    }

    /// Waits until the client has taken most of what it has been sent.
    pub(super) async fn drained(&self) {
        // We hold a sender, so the channel does not close.
        let _ = self.unsent_bytes.subscribe().wait_for(|unsent| *unsent < UNSENT_BYTES).await;
    }
}

impl Stdio {
    pub(super) fn start(opened: &Opened) -> io::Result<Self> {
        let stdout = Arc::new(tokio::sync::Mutex::new(tokio::io::stdout()));
        let output = Outbox { stdout, unsent_bytes: watch::Sender::new(0) };
        let tools = Arc::new(opened.tools.clone());
        let (sender, incoming) = mpsc::channel(1);
        let reader = StdinReader {
            runtime: Handle::current(),
            tools: Arc::downgrade(&tools),
            order: CallOrder::new(),
            budget: Arc::new(Semaphore::new(PENDING_BYTES)),
            max_line_bytes: opened.max_call_bytes(),
            output: output.clone(),
        };
        // A read of stdin cannot be interrupted, so it has a thread that nothing waits for.
        std::thread::Builder::new().name("stdin".into()).spawn(move || reader.run(&sender))?;
        Ok(Self { incoming, output, _tools: tools })
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(&message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct StdinReader {
    runtime: Handle,
    tools: Weak<Tools>,
    order: CallOrder,
    budget: Arc<Semaphore>,
    max_line_bytes: u64,
    output: Outbox,
}

impl StdinReader {
    fn run(self, messages: &mpsc::Sender<ClientJsonRpcMessage>) {
        let _context = self.runtime.enter();
        let mut stdin = io::stdin().lock();
        while let Ok(Some(line)) = read_line(&mut stdin, self.max_line_bytes) {
            let message = match line {
                Incoming::Message(message, bytes) => self.admit(*message, bytes),
                Incoming::Refused(envelope, error) => self.refuse(envelope, error),
                Incoming::Blank => None,
            };
            let Some(message) = message else { continue };
            if messages.blocking_send(message).is_err() {
                return;
            }
        }
    }

    /// Gives a tool call its turn and its share of the budget. Other messages pass as they are.
    fn admit(
        &self,
        mut message: ClientJsonRpcMessage,
        bytes: usize,
    ) -> Option<ClientJsonRpcMessage> {
        let JsonRpcMessage::Request(request) = &mut message else { return Some(message) };
        let ClientRequest::CallToolRequest(call) = &mut request.request else {
            return Some(message);
        };
        let share =
            self.budget.clone().acquire_many_owned(bytes.clamp(CALL_BYTES, PENDING_BYTES) as u32);
        let Ok(Ok(share)) = self.runtime.block_on(tokio::time::timeout(MAX_WAIT, share)) else {
            let why = "too many calls are unfinished, so this one was not made. Try again";
            let envelope = Envelope { id: Some(request.id.clone()), has_method: true };
            return self.refuse(envelope, ErrorData::internal_error(why, None));
        };
        let mut arguments = Value::Object(call.params.arguments.take().unwrap_or_default());
        let turn = self.order.enter(&*self.tools.upgrade()?, &call.params.name, &arguments);
        call.params.arguments = arguments.as_object_mut().map(std::mem::take);
        call.extensions.insert(Admission(Arc::new(Mutex::new(Some((turn, share))))));
        Some(message)
    }

    /// Answers a request. For a reply to one of ours, gives the error to take its place.
    fn refuse(&self, envelope: Envelope, error: ErrorData) -> Option<ClientJsonRpcMessage> {
        tracing::warn!("a message from the client was refused: {}", error.message);
        let is_reply = envelope.id.is_some() && !envelope.has_method;
        if is_reply {
            return Some(JsonRpcMessage::error(error, envelope.id));
        }
        let sent = self.output.send(&JsonRpcMessage::error(error, envelope.id));
        // If the client has gone, the end of its input follows.
        background::spawn(async { drop(sent.await) });
        None
    }
}
