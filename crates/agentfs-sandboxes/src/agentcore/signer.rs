//! Signing requests, with credentials that are fetched again before they expire.

use std::time::{Duration, SystemTime};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_remote::http::invalid;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use reqwest::{Method, Url};
use tokio::sync::Mutex;

const SERVICE: &str = "bedrock-agentcore";
/// Credentials that name no end may still be replaced in their file.
const LONGEST_KEPT: Duration = Duration::from_secs(15 * 60);
/// Credentials are fetched again this long before they expire.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Signer {
    provider: Option<SharedCredentialsProvider>,
    region: String,
    /// With the time until which they are used.
    kept: Mutex<Option<(Credentials, SystemTime)>>,
}

fn no_credentials() -> Error {
    invalid(
        "there are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    )
}

impl Signer {
    pub(super) fn new(provider: Option<SharedCredentialsProvider>, region: String) -> Self {
        Self { provider, region, kept: Mutex::default() }
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut kept = self.kept.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = kept.as_ref().filter(|(_, until)| now < *until) {
            return Ok(credentials.clone());
        }
        let provider = self.provider.as_ref().ok_or_else(no_credentials)?;
        let fresh = provider.provide_credentials().await.map_err(|error| {
            match error {
                CredentialsError::CredentialsNotLoaded(_) => no_credentials(),
                _ => Error::new(
                    ErrorKind::PermissionDenied,
                    "the AWS credentials could not be fetched. A login may have expired",
                ),
            }
            .with_source(error)
        })?;
        let mut until = now + LONGEST_KEPT;
        if let Some(end) = fresh.expiry().and_then(|expiry| expiry.checked_sub(MARGIN)) {
            until = until.min(end);
        }
        *kept = Some((fresh.clone(), until));
        Ok(fresh)
    }

    /// The headers that sign a request.
    pub(super) async fn sign(
        &self,
        method: &Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Vec<(String, String)>> {
        let identity = self.credentials().await?.into();
        let signed = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let parameters = SigningParams::builder()
                .identity(&identity)
                .region(&self.region)
                .name(SERVICE)
                .time(SystemTime::now())
                .settings(SigningSettings::default())
                .build()?;
            let request = SignableRequest::new(
                method.as_str(),
                url.as_str(),
                headers.iter().copied(),
                SignableBody::Bytes(body),
            )?;
            let (instructions, _) = sign(request, &parameters.into())?.into_parts();
            Ok(instructions.headers().map(|(name, value)| (name.into(), value.into())).collect())
        };
        signed().map_err(|error| invalid("the request could not be signed").with_source(error))
    }
}
