//! `/files/PATH`: an identity's files as bytes, for the application around the agent (rule Q6).

use std::sync::Arc;

use agentfs_core::{
    Backend, BackendExt, CallContext, DeleteOptions, DownloadOptions, Entry, ErrorKind, LsOptions,
    StatOptions, Upload, UploadOptions, VirtualPath,
};
use agentfs_kit::{CallContextExt, background::see_through};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, FromRequestParts, Query},
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::{
    admission::Caller,
    conditions::{Conditions, etag, last_modified},
    refusal::{Refusal, json_body},
    service::Service,
};

const PREFIX: &str = "/files";
const ENTRIES_IN_PAGE: usize = 1000;

pub(super) fn routes() -> Router<Arc<Service>> {
    // The body's size has been checked by then.
    let methods =
        get(get_bytes).head(head).put(put).delete(delete).layer(DefaultBodyLimit::disable());
    Router::new()
        .route("/files", methods.clone())
        .route("/files/", methods.clone())
        .route("/files/{*path}", methods)
}

/// What a request is about.
struct Target {
    caller: Arc<Caller>,
    path: VirtualPath,
    ends_in_slash: bool,
    conditions: Conditions,
    options: Options,
    context: CallContext,
}

#[derive(Deserialize)]
struct Options {
    after: Option<String>,
    #[serde(default)]
    recursive: bool,
}

impl<S: Sync> FromRequestParts<S> for Target {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let caller = parts.extensions.remove::<Arc<Caller>>();
        let caller = caller.ok_or_else(|| Refusal::forbidden("the request has no identity"))?;
        let encoded = parts.uri.path().strip_prefix(PREFIX).unwrap_or_default();
        let text = percent_decode_str(encoded).decode_utf8();
        let text = text.map_err(|_| Refusal::bad_request("the path is not UTF-8"))?;
        let Query(options) = Query::try_from_uri(&parts.uri)
            .map_err(|rejection| Refusal::bad_request(rejection.body_text()))?;
        Ok(Self {
            path: VirtualPath::parse(&text)?,
            ends_in_slash: text.ends_with('/'),
            conditions: Conditions::of(&parts.headers),
            options,
            context: CallContext::new().trace_id(&*caller.trace.id),
            caller,
        })
    }
}

impl Target {
    fn files(&self) -> &dyn Backend {
        &*self.caller.opened.backend
    }

    async fn stat(&self) -> agentfs_core::Result<Entry> {
        self.files().stat(&self.path, StatOptions::new().context(self.context.clone())).await
    }
}

async fn get_bytes(target: Target) -> Result<Response, Refusal> {
    if !target.conditions.is_empty() {
        let entry = target.stat().await?;
        if !entry.is_dir && target.conditions.is_cached(&entry)? {
            return Ok((StatusCode::NOT_MODIFIED, file_headers(&entry)).into_response());
        }
    }
    let options = DownloadOptions::new().context(target.context.clone());
    match target.files().download_one(&target.path, options).await {
        Ok(file) => {
            // The file may have changed since the check above. This fails if `If-Match` or
            // `If-Unmodified-Since` no longer holds.
            target.conditions.is_cached(&file.entry)?;
            Ok((file_headers(&file.entry), Body::from(file.bytes)).into_response())
        }
        Err(error) if error.kind() == ErrorKind::IsADirectory => list(&target).await,
        Err(error) => Err(error.into()),
    }
}

async fn head(target: Target) -> Result<Response, Refusal> {
    let entry = target.stat().await?;
    if entry.is_dir {
        return list(&target).await;
    }
    let is_cached = target.conditions.is_cached(&entry)?;
    let mut headers = file_headers(&entry);
    headers.insert(header::CONTENT_LENGTH, entry.size.into());
    Ok((if is_cached { StatusCode::NOT_MODIFIED } else { StatusCode::OK }, headers).into_response())
}

async fn list(target: &Target) -> Result<Response, Refusal> {
    let mut options = LsOptions::new().limit(ENTRIES_IN_PAGE).context(target.context.clone());
    options.after.clone_from(&target.options.after);
    let page = target.files().ls(&target.path, options).await?;
    let describe = |entry: &Entry| {
        json!({
            "path": entry.path,
            "is_dir": entry.is_dir,
            "size": entry.size,
            "modified": last_modified(entry).map(httpdate::fmt_http_date),
            "etag": entry.version.as_ref().map(etag),
        })
    };
    let entries: Vec<_> = page.entries.iter().map(describe).collect();
    let skipped = page.skipped.iter().map(|it| json!({"path": it.path, "reason": it.reason}));
    let listing =
        json!({"entries": entries, "next": page.next, "skipped": Vec::from_iter(skipped)});
    Ok(([(header::CACHE_CONTROL, "no-store")], json_body(&listing)).into_response())
}

async fn put(mut target: Target, headers: HeaderMap, bytes: Bytes) -> Result<Response, Refusal> {
    if target.ends_in_slash {
        return Err(Refusal::bad_request("a file's path does not end in /"));
    }
    // Either would store, as the whole file, bytes that are not.
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(Refusal::bad_request("a PUT takes a whole file, and no Content-Range"));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        let message = "a PUT takes the file's own bytes, with no Content-Encoding";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", message));
    }

    let current = match target.stat().await {
        Ok(entry) => Some(entry),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        // The rules may let a caller write what it cannot see.
        Err(error) if error.is_filtered() && target.conditions.is_empty() => None,
        Err(error) => return Err(error.into()),
    };
    let precondition = target.conditions.pin(&target.path, current.as_ref())?;
    let is_scratch =
        target.files().capabilities().mount_of(&target.path).is_some_and(|it| it.is_scratch);
    let written = see_through(target.context.nest_waiting(), async move {
        let file = Upload::new(target.path.clone(), bytes).precondition(precondition);
        target.files().upload_one(file, UploadOptions::new().context(target.context.clone())).await
    });
    let tag = etag(&written.await?.version);
    let status = match current {
        // It is there for now, and is not stored.
        _ if is_scratch => StatusCode::ACCEPTED,
        Some(_) => StatusCode::NO_CONTENT,
        None => StatusCode::CREATED,
    };
    Ok((status, [(header::ETAG, tag)]).into_response())
}

async fn delete(mut target: Target) -> Result<StatusCode, Refusal> {
    let Target { path, conditions, options, .. } = &target;
    // An application that joins an empty name to a directory must not lose all that is in it.
    if target.files().capabilities().holds_mount(path) {
        return Err(Refusal::forbidden(format!("{path} is a root. Delete what is in it instead")));
    }
    let current = target.stat().await?;
    if current.is_dir && !options.recursive {
        let message = format!("{path} is a directory. ?recursive=true deletes all that is in it");
        return Err(Refusal::new(StatusCode::CONFLICT, ErrorKind::IsADirectory.as_str(), message));
    }
    let precondition = conditions.pin(path, Some(&current))?;
    let deleted = see_through(target.context.nest_waiting(), async move {
        let options =
            DeleteOptions::new().precondition(precondition).context(target.context.clone());
        target.files().delete(&target.path, options).await
    });
    deleted.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A model or another user wrote the file, so a browser must only save it, and no cache share it.
fn file_headers(file: &Entry) -> HeaderMap {
    let name = utf8_percent_encode(file.path.name(), NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, Some("application/octet-stream".to_owned())),
        (header::CONTENT_DISPOSITION, Some(format!("attachment; filename*=UTF-8''{name}"))),
        (header::CONTENT_SECURITY_POLICY, Some("sandbox; default-src 'none'".to_owned())),
        (header::CACHE_CONTROL, Some("private, no-cache".to_owned())),
        (header::VARY, Some("Authorization, Agentfs-Thread".to_owned())),
        (header::ETAG, file.version.as_ref().map(etag)),
        (header::LAST_MODIFIED, last_modified(file).map(httpdate::fmt_http_date)),
    ];
    let checked =
        |(name, value): (_, Option<String>)| Some((name, HeaderValue::try_from(value?).ok()?));
    headers.into_iter().filter_map(checked).collect()
}
