use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_remote::{
    Transport, TransportOutput, gone,
    http::{Service, file_form, invalid, is_plain_name},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};
use tokio::sync::OnceCell;

use crate::client::{Client, NAME};

/// How often a stream may break in a row, with no new output in between.
const MAX_BREAKS: u32 = 5;
const MAX_EVENT_BYTES: usize = 64 << 20;
/// The service sends a comment now and then, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(60);

/// A LangSmith sandbox, as a [`Transport`]. A stream that breaks is resumed where it stopped.
#[derive(Debug)]
pub struct SandboxTransport {
    pub(crate) client: Client,
    pub(crate) name: String,
    /// The URL at which the sandbox itself takes commands and files. It is looked up on first use.
    data_plane: OnceCell<String>,
}

/// One command, as far as it has been heard.
#[derive(Default)]
struct Heard {
    started: bool,
    output: TransportOutput,
}

/// Why a stream of events ended, if it did not break.
enum Pause {
    Exited,
    /// The server's buffer is full, and it waits for us to resume.
    NeedsAck,
}

impl Client {
    /// The way to a sandbox that exists, for [`Remote`](agentfs_remote::Remote).
    pub fn sandbox(&self, name: &str) -> Result<SandboxTransport> {
        let name = self.service.plain(name)?.to_owned();
        Ok(SandboxTransport { client: self.clone(), name, data_plane: OnceCell::new() })
    }
}

impl SandboxTransport {
    /// What is known of it, unless it is not there.
    pub(crate) async fn look_up(&self) -> Result<Option<Value>> {
        self.client.service.call_if_found(self.client.boxes(Method::GET, &self.name)).await
    }

    async fn request(&self, method: Method, route: &str) -> Result<RequestBuilder> {
        let find = async || {
            let about = self
                .look_up()
                .await?
                .ok_or_else(|| invalid("there is no LangSmith sandbox of that name"))?;
            let url =
                about["dataplane_url"].as_str().map(|url| url.trim_end_matches('/').to_owned());
            url.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, "the sandbox is not ready. Try again")
            })
        };
        let base = self.data_plane.get_or_try_init(find).await?;
        Ok(self.client.request(method, &format!("{base}/{route}")))
    }

    /// Sends a request to the sandbox. It gives `None` if what that names is not in it.
    async fn send(&self, request: RequestBuilder) -> Result<Option<Response>> {
        self.send_by(&self.client.service, request).await
    }

    async fn send_by(
        &self,
        service: &Service,
        request: RequestBuilder,
    ) -> Result<Option<Response>> {
        let response = service.send_unless(request, 404).await?;
        if response.is_none() && matches!(self.look_up().await, Ok(None)) {
            return Err(gone(NAME));
        }
        Ok(response)
    }

    /// Listens to one response.
    async fn listen(&self, route: &str, body: &Value, progress: &mut Heard) -> Result<Pause> {
        let request = self.request(Method::POST, route).await?.json(body);
        // A gateway may answer 503 for a start that it has passed on. If that counted as busy, the
        // caller would start the command again, under another id.
        let service = &self.client.service.clone().busy_on(&[425, 429]);
        let forgotten = || Error::new(ErrorKind::Other, "the command is gone from the sandbox");
        let response = self.send_by(service, request).await?.ok_or_else(forgotten)?;
        // The parser holds an event whole, however large that is.
        let unparsed = &AtomicUsize::new(0);
        let chunks = stream::unfold(response, |mut response| async move {
            let chunk = tokio::time::timeout(SILENCE, response.chunk()).await.ok()?.transpose()?;
            let held = unparsed.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Relaxed);
            (held <= MAX_EVENT_BYTES)
                .then_some((chunk.map_err(reqwest::Error::without_url), response))
        });
        let mut events = SseStream::from_bytes_stream(chunks).boxed();
        while let Some(event) = events.next().await {
            unparsed.store(0, Relaxed);
            let event = event.map_err(|error| service.lost().with_source(error))?;
            if let Some(pause) = progress.hear(event, service)? {
                return Ok(pause);
            }
        }
        if unparsed.load(Relaxed) > MAX_EVENT_BYTES {
            return Err(Error::new(
                ErrorKind::TooLarge,
                "the sandbox sent an event of more than 64 MiB",
            ));
        }
        Err(service.lost())
    }
}

impl Heard {
    fn hear(&mut self, event: Sse, service: &Service) -> Result<Option<Pause>> {
        let lost = || service.lost();
        let Some(data) = event.data else { return Ok(None) };
        let data: Value = serde_json::from_str(&data).map_err(|error| lost().with_source(error))?;
        match event.event.as_deref().unwrap_or_default() {
            "started" => self.started = true,
            "stdout" => append(&mut self.output.stdout, &data).ok_or_else(lost)?,
            "stderr" => append(&mut self.output.stderr, &data).ok_or_else(lost)?,
            "ack_required" => return Ok(Some(Pause::NeedsAck)),
            "exit" => {
                self.output.exit_code =
                    data["exit_code"].as_i64().and_then(|code| code.try_into().ok()).unwrap_or(-1);
                return Ok(Some(Pause::Exited));
            }
            "error" if data["error_type"] == "ServerShuttingDown" => return Err(lost()),
            "error" => {
                let kind = data["error_type"]
                    .as_str()
                    .filter(|kind| is_plain_name(kind))
                    .unwrap_or("an error");
                return Err(Error::new(ErrorKind::Other, format!("the sandbox reported {kind}"))
                    .with_source(data.to_string()));
            }
            _ => {}
        }
        Ok(None)
    }

    fn offsets(&self) -> (usize, usize) {
        (self.output.stdout.len(), self.output.stderr.len())
    }
}

/// Adds what is new in a chunk. One that would leave a gap gives `None`, and is asked for again.
fn append(stream: &mut Vec<u8>, chunk: &Value) -> Option<()> {
    let offset = usize::try_from(chunk["offset"].as_u64()?).ok()?;
    let already_heard = stream.len().checked_sub(offset)?;
    let bytes = STANDARD.decode(chunk["data"].as_str()?).ok()?;
    stream.extend_from_slice(bytes.get(already_heard..).unwrap_or_default());
    Some(())
}

#[async_trait]
impl Transport for SandboxTransport {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        // The id makes a start that is sent again join the first, and not run twice.
        let id = uuid::Uuid::now_v7().simple().to_string();
        let seconds = timeout.as_secs().saturating_add(1);
        let start = json!({
            "command": script, "command_id": id, "shell": "/bin/bash",
            "timeout_seconds": seconds, "idle_timeout_seconds": seconds.max(300), "ttl_seconds": 600,
        });
        let mut progress = Heard::default();
        let mut breaks = 0;
        loop {
            let before = progress.offsets();
            let resume =
                json!({"command_id": id, "stdout_offset": before.0, "stderr_offset": before.1});
            let (route, body) =
                if progress.started { ("resume", &resume) } else { ("start", &start) };
            match self.listen(&format!("execute/stream/{route}"), body, &mut progress).await {
                Ok(Pause::Exited) => return Ok(progress.output),
                Ok(Pause::NeedsAck) => {}
                // Nothing has been sent that could have run, so the caller may simply try again.
                Err(error) if error.is_retryable() && !progress.started && breaks == 0 => {
                    return Err(error);
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Unavailable | ErrorKind::OutcomeUnknown
                    ) =>
                {
                    breaks = if progress.offsets() == before { breaks + 1 } else { 1 };
                    if breaks > MAX_BREAKS {
                        return Err(self.client.service.lost().with_source(error));
                    }
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..250 << breaks))).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let request = self.request(Method::POST, "upload").await?;
        let sent = self.send(request.query(&[("path", path)]).multipart(file_form(bytes))).await?;
        sent.map(drop).ok_or_else(|| self.client.service.garbled())
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let request = self.request(Method::GET, "download").await?;
        let Some(response) = self.send(request.query(&[("path", path)])).await? else {
            return Ok(None);
        };
        self.client.service.bytes(response).await.map(Some)
    }
}
