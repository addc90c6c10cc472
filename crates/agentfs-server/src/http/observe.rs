//! The log line and the measurements of each request.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, header},
    middleware::Next,
    response::Response,
};
use uuid::Uuid;

use super::{service::Service, settings::Vars};

/// What nginx logs for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// What becomes known about a request as it is handled.
pub(super) struct Trace {
    /// It is also the call's id in the audit and the history.
    pub(super) id: String,
    who: OnceLock<String>,
    tool: OnceLock<&'static str>,
}

impl Default for Trace {
    fn default() -> Self {
        Self {
            id: Uuid::new_v4().simple().to_string(),
            who: OnceLock::new(),
            tool: OnceLock::new(),
        }
    }
}

impl Trace {
    pub(super) fn set_who(&self, vars: &Vars) {
        let pairs = vars.iter().map(|(name, value)| format!("{name}={value}"));
        self.who.get_or_init(|| pairs.collect::<Vec<_>>().join("&"));
    }

    pub(super) fn set_tool(&self, tool: &'static str) {
        self.tool.get_or_init(|| tool);
    }
}

/// It is written when it is dropped, so a request that is abandoned has one too.
struct LogLine {
    service: Arc<Service>,
    trace: Arc<Trace>,
    method: Method,
    path: String,
    started: Instant,
    status: u16,
}

pub(super) async fn observe(
    State(service): State<Arc<Service>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut record = LogLine {
        service,
        trace: Arc::default(),
        method: request.method().clone(),
        path: request.uri().path().to_owned(),
        started: Instant::now(),
        status: CLIENT_LEFT,
    };
    request.extensions_mut().insert(record.trace.clone());
    let mut response = next.run(request).await;
    record.status = response.status().as_u16();
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Ok(id) = record.trace.id.parse() {
        headers.insert("x-request-id", id);
    }
    response
}

impl Drop for LogLine {
    fn drop(&mut self) {
        let Self { service, trace, method, path, started, status } = self;
        let first = path.split('/').nth(1).unwrap_or_default();
        let known = ["mcp", "files", "healthz", "metrics"].into_iter().find(|it| *it == first);
        let route = known.unwrap_or("other");
        let time = started.elapsed();
        service.metrics.count_request(route, *status, time);
        // Probes come every few seconds, and would drown the rest.
        if matches!(route, "healthz" | "metrics") && *status == 200 {
            return;
        }
        tracing::info!(
            target: "agentfs::request",
            id = %trace.id,
            %method,
            path,
            status,
            ms = %format_args!("{:.1}", time.as_secs_f64() * 1000.0),
            who = trace.who.get(),
            tool = trace.tool.get(),
        );
    }
}
