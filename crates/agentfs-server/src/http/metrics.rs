//! `/metrics`. It asks for no token, so no label tells of a tenant or a path.

use std::time::Duration;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::{EncodeLabelSet, text::encode},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECONDS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];

/// Times, by the value of one label.
type Timings = Family<[(&'static str, &'static str); 1], Histogram>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    status: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CallLabels {
    tool: &'static str,
    outcome: &'static str,
}

pub(super) struct Metrics {
    registry: Registry,
    tools: Vec<&'static str>,
    requests: Family<RequestLabels, Counter>,
    request_times: Timings,
    calls: Family<CallLabels, Counter>,
    call_times: Timings,
    unfinished: Gauge,
    bindings: Gauge,
}

impl Metrics {
    pub(super) fn new(tools: impl Iterator<Item = &'static str>) -> Self {
        let timings = || Timings::new_with_constructor(|| Histogram::new(SECONDS));
        let request_times = timings();
        let call_times = timings();
        let requests = Family::default();
        let calls = Family::default();
        let unfinished = Gauge::default();
        let bindings = Gauge::default();

        let mut registry = Registry::with_prefix("agentfs");
        registry.register("requests", "HTTP requests", requests.clone());
        registry.register("request_seconds", "Time until an answer began", request_times.clone());
        registry.register("tool_calls", "Tool calls", calls.clone());
        registry.register("tool_call_seconds", "Time of a tool call", call_times.clone());
        registry.register("unfinished_requests", "Requests being served", unfinished.clone());
        registry.register("bindings", "Identities and threads kept in memory", bindings.clone());
        let tools = tools.collect();
        Self { registry, tools, requests, request_times, calls, call_times, unfinished, bindings }
    }

    /// A caller must not be able to add labels by making names up.
    pub(super) fn tool_label(&self, name: &str) -> &'static str {
        self.tools.iter().find(|tool| **tool == name).unwrap_or(&"other")
    }

    pub(super) fn count_request(&self, route: &'static str, status: u16, time: Duration) {
        self.requests.get_or_create(&RequestLabels { route, status }).inc();
        self.request_times.get_or_create(&[("route", route)]).observe(time.as_secs_f64());
    }

    pub(super) fn count_call(&self, tool: &'static str, outcome: &'static str, time: Duration) {
        self.calls.get_or_create(&CallLabels { tool, outcome }).inc();
        self.call_times.get_or_create(&[("tool", tool)]).observe(time.as_secs_f64());
    }

    pub(super) fn show(&self, unfinished: usize, bindings: usize) -> Response {
        self.unfinished.set(unfinished as i64);
        self.bindings.set(bindings as i64);
        let mut text = String::new();
        match encode(&mut text, &self.registry) {
            Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
