//! Keeping web pages out, unless the configuration names them (rule Q3).

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Uri, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use super::{refusal::Refusal, service::Service, settings::ServerSettings};

pub(super) async fn guard(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let host = host(request.headers(), request.uri());
    let is_allowed = |origin: &HeaderValue| {
        let origin = origin.to_str().unwrap_or_default();
        let its_host = origin.split_once("://").map(|(_, host)| host);
        host.as_ref().zip(its_host).is_some_and(|(ours, its)| ours == its)
            || service.settings.origins().any(|allowed| allowed == origin)
    };
    if !request.headers().get_all(header::ORIGIN).iter().all(is_allowed) {
        return Err(Refusal::forbidden("this Origin is not among the server's allowed_origins"));
    }
    Ok(next.run(request).await)
}

/// Lets the allowed pages read their answers. They send tokens, and never cookies.
pub(super) fn cors(settings: &ServerSettings) -> CorsLayer {
    let origins = settings.origins().filter_map(|origin| origin.parse::<HeaderValue>().ok());
    CorsLayer::new()
        .allow_origin(origins.collect::<Vec<_>>())
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
}

/// HTTP/2 has the host in the URI, and not in a header.
pub(super) fn host(headers: &HeaderMap, uri: &Uri) -> Option<Authority> {
    match headers.get(header::HOST) {
        Some(host) => host.as_bytes().try_into().ok(),
        None => uri.authority().cloned(),
    }
}
