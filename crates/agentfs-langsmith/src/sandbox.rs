use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_exec::{Transport, TransportOutput};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Method, RequestBuilder,
    multipart::{Form, Part},
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    client::{Client, invalid, is_plain_name, lost, send, transport_failed},
    events::{Event, Events},
};

/// How often a stream may break in a row, with no new output in between.
const MAX_BREAKS: u32 = 5;
/// The service sends a comment now and then, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(60);

/// A LangSmith sandbox, as a [`Transport`]. A stream that breaks is resumed where it stopped.
#[derive(Debug)]
pub struct SandboxTransport {
    client: Client,
    name: String,
    data_plane: OnceCell<String>,
}

/// One command, as far as it has been heard.
#[derive(Default)]
struct Progress {
    started: bool,
    output: TransportOutput,
}

enum Pause {
    Exited,
    /// The server's buffer is full, and it waits for us to resume.
    NeedsAck,
}

impl SandboxTransport {
    pub(crate) fn new(client: Client, name: &str) -> Result<Self> {
        if !is_plain_name(name) {
            return Err(invalid("a sandbox's name has only letters, digits, '-', '_' and '.'"));
        }
        Ok(Self { client, name: name.to_owned(), data_plane: OnceCell::new() })
    }

    async fn request(&self, method: Method, route: &str) -> Result<RequestBuilder> {
        let look_up = async || {
            let base = self.client.endpoint.trim_end_matches("/v1").trim_end_matches("/api");
            let request = self
                .client
                .request(Method::GET, &format!("{base}/api/v2/sandboxes/boxes/{}", self.name));
            let response = send(request, Some(404))
                .await?
                .ok_or_else(|| invalid("there is no LangSmith sandbox of that name"))?;
            let about: Value = response.json().await.map_err(transport_failed)?;
            let url =
                about["dataplane_url"].as_str().map(|url| url.trim_end_matches('/').to_owned());
            url.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, "the sandbox is not ready. Try again")
            })
        };
        let base = self.data_plane.get_or_try_init(look_up).await?;
        Ok(self.client.request(method, &format!("{base}/{route}")))
    }

    /// Listens to one response.
    async fn listen(&self, route: &str, body: &Value, progress: &mut Progress) -> Result<Pause> {
        let request = self.request(Method::POST, route).await?.json(body);
        let gone = || Error::new(ErrorKind::Other, "the sandbox, or the command in it, is gone");
        let (mut response, mut events) =
            (send(request, Some(404)).await?.ok_or_else(gone)?, Events::default());
        while let Ok(chunk) = tokio::time::timeout(SILENCE, response.chunk()).await
            && let Some(chunk) = chunk.map_err(transport_failed)?
        {
            for event in events.feed(&chunk)? {
                if let Some(pause) = progress.hear(&event)? {
                    return Ok(pause);
                }
            }
        }
        Err(lost())
    }
}

impl Progress {
    fn hear(&mut self, event: &Event) -> Result<Option<Pause>> {
        let data: Value =
            serde_json::from_str(&event.data).map_err(|error| lost().with_source(error))?;
        match &event.name[..] {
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
    let heard = stream.len().checked_sub(chunk["offset"].as_u64()?.try_into().ok()?)?;
    stream.extend(STANDARD.decode(chunk["data"].as_str()?).ok()?.get(heard..).unwrap_or_default());
    Some(())
}

#[async_trait]
impl Transport for SandboxTransport {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        // The id makes a start that is sent again join the first, and not run twice.
        let (id, seconds) =
            (uuid::Uuid::now_v7().simple().to_string(), timeout.as_secs().saturating_add(1));
        let start = json!({
            "command": script, "command_id": id, "shell": "/bin/bash",
            "timeout_seconds": seconds, "idle_timeout_seconds": seconds.max(300), "ttl_seconds": 600,
        });
        let (mut progress, mut breaks) = (Progress::default(), 0);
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
                        return Err(lost().with_source(error));
                    }
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..250 << breaks))).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let size = bytes.len() as u64;
        let form =
            Form::new().part("file", Part::stream_with_length(bytes, size).file_name("file"));
        let request = self.request(Method::POST, "upload").await?;
        send(request.query(&[("path", path)]).multipart(form), None).await.map(drop)
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let request = self.request(Method::GET, "download").await?;
        let Some(response) = send(request.query(&[("path", path)]), Some(404)).await? else {
            return Ok(None);
        };
        response.bytes().await.map(Some).map_err(transport_failed)
    }
}
