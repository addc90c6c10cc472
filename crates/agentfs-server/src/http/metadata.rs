//! Telling a client where to get a token: the protected-resource metadata of RFC 9728.

use std::sync::Arc;

use axum::{
    Router,
    extract::{OriginalUri, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

use super::{
    origins,
    refusal::json_body,
    service::{MCP_PATH, Service},
};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub(super) fn routes() -> Router<Arc<Service>> {
    Router::new().route(WELL_KNOWN, get(show)).route(&[WELL_KNOWN, MCP_PATH].concat(), get(show))
}

async fn show(State(service): State<Arc<Service>>, parts: Parts) -> Response {
    if service.authenticator.made_token().is_some() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let resource = parts.uri.path().strip_prefix(WELL_KNOWN).unwrap_or_default();
    let mut metadata = json!({
        "resource": base_url(&service, &parts) + resource,
        "resource_name": "agentfs",
        "bearer_methods_supported": ["header"],
    });
    if let Some(jwt) = &service.settings.jwt {
        metadata["authorization_servers"] = json!([jwt.issuer]);
    }
    json_body(&metadata)
}

/// The `WWW-Authenticate` of a 401.
pub(super) fn challenge(service: &Service, parts: &Parts) -> HeaderValue {
    let resource = if parts.uri.path().starts_with(MCP_PATH) { MCP_PATH } else { "" };
    let url = [&base_url(service, parts), WELL_KNOWN, resource].concat();
    let has_token = parts.headers.contains_key(header::AUTHORIZATION);
    let error = if has_token { "error=\"invalid_token\", " } else { "" };
    let challenge = format!("Bearer {error}resource_metadata=\"{url}\"");
    challenge.try_into().unwrap_or(HeaderValue::from_static("Bearer"))
}

/// Where the client sees our routes. What a request says of that misleads only its own sender.
fn base_url(service: &Service, parts: &Parts) -> String {
    if let Some(url) = service.settings.url() {
        return url.to_owned();
    }
    let is_tls = parts.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let host = origins::host(&parts.headers, &parts.uri);
    let host = host.as_ref().map_or("localhost", |host| host.as_str());
    let whole_path = parts.extensions.get::<OriginalUri>().map(|uri| uri.path());
    let nested_at = whole_path.and_then(|path| path.strip_suffix(parts.uri.path()));
    format!("{}://{host}{}", if is_tls { "https" } else { "http" }, nested_at.unwrap_or_default())
}
