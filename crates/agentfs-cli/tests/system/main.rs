//! Tests of the whole: the binary, several processes, failing networks, and stored formats.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "these are tests, though not under the default harness"
)]

mod binary;
mod buckets;
mod budgets;
mod command_line;
mod commands;
mod formats;
mod hosted_buckets;
mod hosted_postgres;
mod layouts;
mod lifetimes;
mod lost_replies;
mod mcp;
mod migrations;
mod mounts;
mod outages;
mod processes;
mod relay;
mod scenarios;
#[path = "../support/mod.rs"]
mod support;
mod told;
mod transfers;

use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;

use support::Need;

struct Tests {
    runtime: Arc<Runtime>,
    trials: Vec<Trial>,
}

impl Tests {
    /// `test` is given the URL of the server that it needs. It has its thread to itself, and may
    /// block.
    fn add<F>(
        &mut self,
        name: impl Into<String>,
        need: Need,
        test: impl FnOnce(String) -> F + Send + 'static,
    ) where
        F: Future<Output = anyhow::Result<()>>,
    {
        let runtime = self.runtime.clone();
        let run = move || match need.meet() {
            Ok(url) => runtime
                .block_on(test(url))
                .map(|()| Completion::Completed)
                .map_err(|e| format!("{e:?}").into()),
            Err(reason) if std::env::var_os("CI").is_some() => Err(reason.into()),
            Err(reason) => Ok(Completion::ignored_with(reason)),
        };
        self.trials.extend(need.is_chosen().then(|| Trial::ignorable_test(name, run)));
    }
}

/// Adds tests that are named for their functions.
macro_rules! add {
    ($tests:ident, $need:expr => $($test:ident),+ $(,)?) => {
        $($tests.add(concat!(module_path!(), "::", stringify!($test)).trim_start_matches("system::"), $need, $test);)+
    };
}
use add;

fn main() -> std::process::ExitCode {
    let mut tests = Tests { runtime: Arc::new(Runtime::new().unwrap()), trials: Vec::new() };
    for register in [
        scenarios::register,
        command_line::register,
        processes::register,
        commands::register,
        buckets::register,
        formats::register,
        migrations::register,
        outages::register,
        lost_replies::register,
        mcp::register,
        layouts::register,
        budgets::register,
        lifetimes::register,
        hosted_postgres::register,
        hosted_buckets::register,
        transfers::register,
        told::register,
        mounts::register,
    ] {
        register(&mut tests);
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), tests.trials);
    support::clean_up();
    conclusion.exit_code()
}
