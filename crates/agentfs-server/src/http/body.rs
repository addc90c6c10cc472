//! Bodies, in and out, within an identity's limits (rule Q5).

use std::{sync::Arc, time::Duration};

use agentfs_core::ErrorKind;
use axum::{
    body::{Body, BodyDataStream, Bytes, HttpBody},
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::refusal::Refusal;

/// How long a client may pause in the middle of a body.
const MAX_PAUSE: Duration = Duration::from_secs(30);
const LINGER_TIME: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 64 << 10;

pub(super) async fn read(body: &mut BodyDataStream, max_bytes: usize) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("the request is over the limit of {max_bytes} bytes");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, ErrorKind::TooLarge.as_str(), message)
    };
    let stalled = |_| {
        let message = "the request's body stopped coming. Nothing was done";
        Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", message)
    };
    if HttpBody::size_hint(body).lower() > max_bytes as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = timeout(MAX_PAUSE, body.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|_| Refusal::bad_request("the request's body was cut short"))?;
        if bytes.len() + chunk.len() > max_bytes {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

/// Reads on, for a while, in a request that has been refused. Most clients send all of a body
/// before they look for an answer, and would see only a broken connection.
pub(super) fn linger(mut body: BodyDataStream, headers: &HeaderMap) {
    // A client that sent `Expect` is waiting, and a read would tell it to send the body.
    if !headers.contains_key(header::EXPECT) && !body.is_end_stream() {
        let drain = async move { while let Some(Ok(_)) = body.next().await {} };
        tokio::spawn(timeout(LINGER_TIME, drain));
    }
}

/// Keeps `held` until the client has taken most of a large response, so that a client which does
/// not read cannot pile such responses up in our memory.
pub(super) fn holding<T: Send + Sync + 'static>(response: Response, held: Arc<T>) -> Response {
    let Some(size) = response.body().size_hint().exact().filter(|size| *size > CHUNK_BYTES as u64)
    else {
        return response;
    };
    let (mut parts, body) = response.into_parts();
    parts.headers.insert(header::CONTENT_LENGTH, size.into());
    let in_chunks = move |whole: Bytes| {
        // Naming it moves it into this closure, which lives as long as the body does.
        let _held = &held;
        let starts = (0..whole.len()).step_by(CHUNK_BYTES);
        let chunk = move |start| whole.slice(start..whole.len().min(start + CHUNK_BYTES));
        stream::iter(starts.map(chunk).map(Ok::<_, axum::Error>))
    };
    let chunks = body.into_data_stream().map_ok(in_chunks).try_flatten();
    Response::from_parts(parts, Body::from_stream(chunks))
}
