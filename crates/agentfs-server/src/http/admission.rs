//! From a request's token to its identity's files (rules Q1 and Q5).

use std::sync::Arc;

use agentfs_config::{Identity, Opened};
use axum::{
    body::{Body, BodyDataStream, Bytes},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{body, metadata, observe::Trace, refusal::Refusal, service::Service, slots::Slot};

pub(super) const THREAD: &str = "agentfs-thread";

/// A request that has been let in. Hold it for as long as any work for the request goes on.
pub(super) struct Caller {
    pub(super) opened: Arc<Opened>,
    pub(super) trace: Arc<Trace>,
    _slot: Slot,
}

/// Passes on the request with an `Arc<Caller>` in its extensions, and with all of its body read.
pub(super) async fn admit(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut body = body.into_data_stream();
    match enter(&service, &parts, &mut body).await {
        Ok((caller, bytes)) => {
            parts.extensions.insert(caller.clone());
            let response = next.run(Request::from_parts(parts, Body::from(bytes))).await;
            body::holding(response, caller)
        }
        Err(refusal) => {
            body::linger(body, &parts.headers);
            if refusal.status != StatusCode::UNAUTHORIZED {
                return refusal.into_response();
            }
            let challenge = metadata::challenge(&service, &parts);
            ([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response()
        }
    }
}

/// For a route that has no identity's files, and is still not for everyone.
pub(super) async fn require_token(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    service.authenticator.identify(request.headers()).await?;
    Ok(next.run(request).await)
}

async fn enter(
    service: &Service,
    parts: &Parts,
    body: &mut BodyDataStream,
) -> Result<(Arc<Caller>, Bytes), Refusal> {
    let trace = parts.extensions.get::<Arc<Trace>>().cloned().unwrap_or_default();
    let vars = service.authenticator.identify(&parts.headers).await?;
    trace.set_who(&vars);
    let slot = service.slots.take(&vars)?;
    let bytes = body::read(body, service.settings.max_body_bytes()).await?;

    let mut identity = Identity::new();
    for (name, value) in vars {
        identity = identity.var(name, value);
    }
    if let Some(thread) = thread(&parts.headers)? {
        identity = identity.thread(thread);
    }
    let opened = service.layout.bind(&identity).await?;
    Ok((Arc::new(Caller { opened, trace, _slot: slot }), bytes))
}

fn thread(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
    let mut values = headers.get_all(THREAD).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Refusal::bad_request("the request has two Agentfs-Thread headers"));
    }
    let id = std::str::from_utf8(value.as_bytes());
    id.map(Some).map_err(|_| Refusal::bad_request("Agentfs-Thread is not UTF-8"))
}
