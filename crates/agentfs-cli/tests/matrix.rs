//! The conformance suite, on every backend.

#![allow(clippy::unwrap_used, reason = "this is a test, though not under the default harness")]

mod support;

use agentfs_conformance::Suite;

use support::{TARGETS, Target};

fn suite(target: &'static Target) -> Suite {
    let url = match target.need.meet() {
        Ok(url) => url,
        Err(reason) => return Suite::unavailable(target.name, reason),
    };
    let scoped_url = url.clone();
    let suite = Suite::new(target.name, move || target.fresh(&url));
    match target.has_namespaces {
        true => suite.namespaces(move |namespace| (target.open)(scoped_url.clone(), namespace)),
        false => suite,
    }
}

fn main() -> std::process::ExitCode {
    let status = agentfs_conformance::run(
        TARGETS.iter().filter(|target| target.need.is_chosen()).map(suite),
    );
    support::clean_up();
    status
}
