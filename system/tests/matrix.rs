//! The conformance suite, on every backend, by itself and under a rule.

#![allow(clippy::unwrap_used, reason = "this is a test, though not under the default harness")]

mod support;

use std::sync::Arc;

use agentfs_conformance::Suite;
use agentfs_policy::{Mode, Operation, Permissions, Rule};
use futures::{FutureExt, TryFutureExt};

use support::{Need, Opening, TARGETS, Target};

/// Each is a backend that another target runs under a rule.
const SECOND_SERVERS: [&str; 12] = [
    "postgres_18",
    "pgbouncer",
    "valkey",
    "object_store_azurite",
    "remote",
    "langsmith",
    "docker",
    "ssh",
    "e2b",
    "daytona",
    "agentcore",
    "modal",
];

/// No case has such a name, but a wildcard rule might apply anywhere, so no shortcut is taken.
fn under_a_rule(opening: Opening) -> Opening {
    let rule = Rule::new([Operation::Read, Operation::Write], ["/**/.never"], Mode::Deny).unwrap();
    opening
        .map_ok(|backend| Arc::new(Permissions::new(backend, [rule]).keep_execute(true)) as _)
        .boxed()
}

fn suite(name: String, target: &'static Target, wrap: fn(Opening) -> Opening) -> Suite {
    let url = match target.need.meet() {
        Ok(url) => url,
        Err(reason) => return Suite::unavailable(name, reason),
    };
    let scoped_url = url.clone();
    let suite = Suite::new(name, move || wrap(target.fresh(&url)));
    if target.has_namespaces {
        suite.namespaces(move |namespace| wrap((target.open)(scoped_url.clone(), namespace)))
    } else {
        suite
    }
}

fn suites(target: &'static Target) -> Vec<Suite> {
    let mut suites = vec![suite(target.name.to_owned(), target, |opening| opening)];
    // A wrapper's own handling of rules is the same over any store, and a server is slow.
    let is_wrapper = ["history_", "draft_"].iter().any(|start| target.name.starts_with(start));
    let is_slow_wrapper = is_wrapper && !matches!(target.need, Need::Nothing);
    if !is_slow_wrapper && !SECOND_SERVERS.contains(&target.name) {
        suites.push(suite(format!("{}+rule", target.name), target, under_a_rule));
    }
    suites
}

fn main() -> std::process::ExitCode {
    let status = agentfs_conformance::run(
        TARGETS.iter().filter(|target| target.need.is_chosen()).flat_map(suites),
    );
    support::clean_up();
    status
}
