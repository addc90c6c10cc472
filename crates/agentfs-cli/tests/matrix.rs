//! The conformance suite, on every backend, by itself and under a rule.

#![allow(clippy::unwrap_used, reason = "this is a test, though not under the default harness")]

mod support;

use std::sync::Arc;

use agentfs_conformance::Suite;
use agentfs_policy::{Mode, Operation, Permissions, Rule};
use futures::{FutureExt, TryFutureExt};

use support::{Opening, TARGETS, Target};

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
    match target.has_namespaces {
        true => {
            suite.namespaces(move |namespace| wrap((target.open)(scoped_url.clone(), namespace)))
        }
        false => suite,
    }
}

fn suites(target: &'static Target) -> [Suite; 2] {
    [
        suite(target.name.to_owned(), target, |opening| opening),
        suite(format!("{}+rule", target.name), target, under_a_rule),
    ]
}

fn main() -> std::process::ExitCode {
    let status = agentfs_conformance::run(
        TARGETS.iter().filter(|target| target.need.is_chosen()).flat_map(suites),
    );
    support::clean_up();
    status
}
