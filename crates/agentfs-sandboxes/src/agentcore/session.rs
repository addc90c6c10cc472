//! Starting, finding and using one session of the Code Interpreter.
//!
//! Its commands are said to run on a terminal, which merges the streams and alters their bytes, and to
//! lose their exit codes. So all three are printed as text that survives that. Its file tools reach
//! only the session's own directory, so files pass through there.

use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_kit::unblock;
use agentfs_remote::{
    Instance, Provider, Transport, TransportOutput, gone,
    http::{Refusal, fit_to_show, invalid},
    internal::{quote, remove_if_turned_away},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{AgentCore, NAME, events};

const MAX_LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// A command is said to have about 60 KB at most.
const MAX_COMMAND_BYTES: usize = 56_000;

#[derive(Debug)]
struct Session {
    account: AgentCore,
    id: String,
}

fn unused_name() -> String {
    format!(".agentfs-{}", uuid::Uuid::new_v4().simple())
}

/// Reads `CODE:STDOUT:STDERR:`, which comes after `mark`.
fn parse_output(printed: &str, mark: &str) -> Option<TransportOutput> {
    let mut answer = printed.rsplit_once(mark)?.1.to_owned();
    answer.retain(|c| !c.is_whitespace());
    let [code, stdout, stderr, _, ..] = answer.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(TransportOutput::new(
        STANDARD.decode(stdout).ok()?,
        STANDARD.decode(stderr).ok()?,
        code.parse().ok()?,
    ))
}

fn transfer_failed(why: &str) -> Error {
    let why = fit_to_show(why, &[]);
    Error::new(ErrorKind::Other, format!("a file could not be moved to or from {NAME} ({why})"))
}

#[async_trait]
impl Provider for AgentCore {
    fn name(&self) -> &str {
        NAME
    }

    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>> {
        if lifetime > MAX_LIFETIME {
            return Err(invalid("an AgentCore session lives for at most 28,800 seconds"));
        }
        let wanted = json!({
            "name": "agentfs", "sessionTimeoutSeconds": lifetime.as_secs(),
            "clientToken": uuid::Uuid::new_v4().to_string(),
        });
        let response = self.send(Method::PUT, "sessions/start", None, &wanted).await??;
        let about = self.service.json(response).await?;
        Ok(Box::new(Session { account: self.clone(), id: self.service.text(&about, "sessionId")? }))
    }

    async fn attach(&self, id: &str, _: Duration) -> Result<Option<Box<dyn Instance>>> {
        if !self.is_ready(id).await? {
            return Ok(None);
        }
        Ok(Some(Box::new(Session { account: self.clone(), id: id.to_owned() })))
    }

    fn fixed_lifetime(&self) -> Option<Duration> {
        Some(MAX_LIFETIME)
    }
}

impl Session {
    async fn invoke(&self, tool: &str, arguments: Value) -> Result<Vec<Value>> {
        let service = &self.account.service;
        let call = json!({"name": tool, "arguments": arguments});
        let results = async {
            let response =
                self.account.send(Method::POST, "tools/invoke", Some(&self.id), &call).await??;
            events::results(service, &service.bytes(response).await?)
        };
        match results.await {
            // It has several ways to say that a session has ended.
            Err(error)
                if !error.is_retryable()
                    && matches!(self.account.is_ready(&self.id).await, Ok(false)) =>
            {
                Err(gone(NAME).with_source(error))
            }
            results => results,
        }
    }

    /// Runs one command in the session's own directory.
    async fn execute(&self, command: &str) -> Result<TransportOutput> {
        let name = unused_name();
        // The mark is made of two words, so that an echo of this line is not taken for it.
        let wrapped = format!(
            "f=/tmp/{name}; {command} </dev/null >$f.1 2>$f.2; printf '%s=%s:' {name} $?; \
             base64 <$f.1; echo :; base64 <$f.2; echo :; rm -f $f.1 $f.2"
        );
        let results = self.invoke("executeCommand", json!({"command": wrapped})).await?;
        let printed: String =
            results.iter().filter_map(|it| it["structuredContent"]["stdout"].as_str()).collect();
        parse_output(&printed, &format!("{name}=")).ok_or_else(|| self.account.service.lost())
    }

    /// Puts bytes in the session's own directory, and gives their name there.
    async fn write(&self, bytes: Bytes) -> Result<String> {
        let name = unused_name();
        let blob = unblock(move || Ok(STANDARD.encode(bytes))).await?;
        let results =
            self.invoke("writeFiles", json!({"content": [{"path": name, "blob": blob}]})).await?;
        match results.iter().find(|result| result["isError"] == true) {
            Some(failed) => {
                Err(transfer_failed(failed["content"][0]["text"].as_str().unwrap_or_default()))
            }
            None => Ok(name),
        }
    }

    async fn read(&self, name: &str) -> Result<Bytes> {
        let mut results = self.invoke("readFiles", json!({"paths": [name]})).await?;
        let content =
            results.last_mut().map(|result| result["content"][0].take()).unwrap_or_default();
        unblock(move || {
            match (content["resource"]["blob"].as_str(), content["resource"]["text"].as_str()) {
                (Some(blob), _) => {
                    STANDARD.decode(blob).map(Into::into).map_err(|_| transfer_failed("bad base64"))
                }
                (_, Some(text)) => Ok(text.to_owned().into()),
                _ => Err(transfer_failed(content["text"].as_str().unwrap_or_default())),
            }
        })
        .await
    }
}

#[async_trait]
impl Transport for Session {
    async fn run(&self, script: &str, _: Duration) -> Result<TransportOutput> {
        let command = format!("sh -c {}", quote(script));
        if command.len() <= MAX_COMMAND_BYTES {
            return self.execute(&command).await;
        }
        let name = self.write(format!("rm -f \"$0\"\n{script}").into()).await?;
        let ran = self.execute(&format!("sh {name}")).await;
        remove_if_turned_away(self, &name, ran).await
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let name = self.write(bytes).await?;
        let moved = self.execute(&format!("mv {name} {}", quote(path))).await;
        let moved = remove_if_turned_away(self, &name, moved).await?;
        if moved.exit_code == 0 {
            Ok(())
        } else {
            Err(transfer_failed(&String::from_utf8_lossy(&moved.stderr)))
        }
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        // It gives a file as text if it can, and may then alter line ends. Base64 is safe from that.
        let name = unused_name();
        let path = quote(path);
        let copied = self
            .run(&format!("[ -f {path} ] || exit 44; base64 <{path} >{name}"), Duration::MAX)
            .await?;
        let encoded = match copied.exit_code {
            44 => return Ok(None),
            0 => self.read(&name).await,
            _ => Err(transfer_failed(&String::from_utf8_lossy(&copied.stderr))),
        };
        self.execute(&format!("rm -f {name}")).await?;
        let mut encoded = Vec::from(encoded?);
        unblock(move || {
            encoded.retain(|byte| !byte.is_ascii_whitespace());
            STANDARD
                .decode(encoded)
                .map(|bytes| Some(bytes.into()))
                .map_err(|_| transfer_failed("bad base64"))
        })
        .await
    }
}

#[async_trait]
impl Instance for Session {
    fn id(&self) -> &str {
        &self.id
    }

    /// Its lifetime is fixed when it starts.
    async fn keep_alive(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        let body = json!({"clientToken": uuid::Uuid::new_v4().to_string()});
        match self.account.send(Method::PUT, "sessions/stop", Some(&self.id), &body).await? {
            // It has ended already.
            Ok(_) | Err(Refusal { status: 404 | 409, .. }) => Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// It uploads a long script itself, in one call fewer.
    fn max_script_bytes(&self) -> usize {
        usize::MAX
    }
}
