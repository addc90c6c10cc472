//! Sandboxes elsewhere: in the tests' own Docker engine, and in the vendors' mocks.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_remote::{Hosted, HostedBuilder, Remote, Transport, TransportOutput};
use agentfs_sandboxes::{AgentCore, Daytona, Docker, E2b};
use aws_config::{Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::Mutex;

use super::{Login, unique};

/// The engine at `host`.
pub(crate) fn docker(host: &str) -> Docker {
    Docker::new().engine("docker", ["--host", host])
}

/// A new sandbox of a kind, on the service at `url`. `image` is for a vendor.
pub(crate) fn plan(kind: &str, url: &str, image: &str) -> Result<HostedBuilder> {
    if let "busybox" | "gnu" = kind {
        return Ok(Hosted::builder(docker(url).image(kind)));
    }
    let login = Login::parse(url);
    let at = format!("{}/{kind}", login.endpoint);
    Ok(match kind {
        "e2b" => Hosted::builder(
            E2b::new(&login.secret)?
                .api_url(&at)?
                .sandbox_url(&format!("{at}/envd"))?
                .template(image),
        ),
        "daytona" => Hosted::builder(Daytona::new(&login.secret)?.api_url(&at)?.image(image)),
        "agentcore" => {
            let credentials = Credentials::new(&login.key, &login.secret, None, None, "test");
            let config = SdkConfig::builder()
                .credentials_provider(SharedCredentialsProvider::new(credentials));
            let config = config.region(Region::new("us-east-1")).endpoint_url(at).build();
            Hosted::builder(AgentCore::new(&config)?.interpreter(image)?)
        }
        "langsmith" => Hosted::builder(login.langsmith().sandboxes().snapshot(image)),
        _ => Hosted::around(std::sync::Arc::new(ModalRelay(at, reqwest::Client::new()))),
    })
}

/// The same on the vendor's own service, for `cargo xtask real`.
async fn plan_for_real(kind: &str, image: Option<&str>) -> Result<HostedBuilder> {
    let image = image.into_iter();
    Ok(match kind {
        "e2b" => Hosted::builder(image.fold(E2b::from_env()?, E2b::template)),
        "daytona" => Hosted::builder(image.fold(Daytona::from_env()?, Daytona::image)),
        "agentcore" => Hosted::builder(
            { image }.try_fold(AgentCore::from_env(None).await?, AgentCore::interpreter)?,
        ),
        _ => Hosted::builder(
            image.fold(agentfs_langsmith::Client::from_env()?.sandboxes(), |it, name| {
                it.snapshot(name)
            }),
        ),
    })
}

/// An empty directory, in the one sandbox of its kind that a whole run shares.
pub(crate) async fn fresh_dir_in(kind: &'static str, url: &str) -> Result<Remote> {
    static SHARED: LazyLock<Mutex<HashMap<&str, Hosted>>> = LazyLock::new(Mutex::default);
    let mut shared = SHARED.lock().await;
    if !shared.contains_key(kind) {
        let plan = match url.strip_prefix("real:") {
            Some(image) => plan_for_real(kind, Some(image).filter(|it| !it.is_empty())).await?,
            None => plan(kind, url, "base")?,
        };
        shared.insert(kind, plan.root("/tmp/cases").build());
    }
    let (sandbox, dir) = (shared[kind].clone(), format!("/tmp/cases/{}", unique()));
    sandbox.ready().await?;
    drop(shared);
    // A mock turns a request away now and then.
    while let Err(error) = sandbox.run(&format!("mkdir {dir}"), Duration::from_secs(30)).await {
        error.retry_after().ok_or(error)?;
    }
    Ok(Remote::builder(sandbox).root(dir).build())
}

/// The way to the wheel's `ModalTransport`, which `mock_modal.py` holds.
#[derive(Debug)]
struct ModalRelay(String, reqwest::Client);

impl ModalRelay {
    async fn post(&self, route: &str, query: (&str, &str), body: Bytes) -> Result<Option<Bytes>> {
        let failed = |error| Error::new(ErrorKind::Other, "the relay failed").with_source(error);
        let request = self.1.post(format!("{}/{route}", self.0)).query(&[query]).body(body);
        let response = request.send().await.map_err(failed)?;
        let is_found = response.status() != 404;
        Ok(Some(response.bytes().await.map_err(failed)?).filter(|_| is_found))
    }
}

#[async_trait]
impl Transport for ModalRelay {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        let answer = self
            .post("run", ("timeout", &timeout.as_secs_f64().to_string()), script.to_owned().into())
            .await?;
        let (stdout, stderr, code): (String, String, i32) =
            serde_json::from_slice(&answer.unwrap()).unwrap();
        Ok(TransportOutput::new(
            STANDARD.decode(stdout).unwrap(),
            STANDARD.decode(stderr).unwrap(),
            code,
        ))
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.post("upload", ("path", path), bytes).await.map(drop)
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        self.post("download", ("path", path), Bytes::new()).await
    }
}
