//! Tests of the whole: the binary, several processes, failing networks, and stored formats.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "these are tests, though not under the default harness"
)]

mod binary;
mod buckets;
mod budgets;
#[path = "../../../crates/agentfs-server/tests/caller/mod.rs"]
#[allow(dead_code, reason = "the server's own tests use the rest")]
mod caller;
mod command_line;
mod commands;
mod confinement;
mod containers;
mod defaults;
mod doctor;
mod documents;
mod drafts;
mod entries;
mod erasures;
mod fleet;
mod formats;
mod guard;
mod history;
mod hosted_buckets;
mod hosted_postgres;
mod hosted_redis;
mod http;
mod identities;
mod indexes;
mod lasting;
mod layouts;
mod lifetimes;
mod links;
mod lost_replies;
mod mcp;
mod migrations;
mod mirrors;
mod mount_options;
mod mounts;
mod names;
mod one_tree;
mod outages;
mod plugins;
mod processes;
mod projects;
mod purges;
mod random_commands;
mod relay;
mod remote_ignores;
mod remote_mounts;
mod replica;
mod replies;
mod safeguards;
mod sandbox_lives;
mod scenarios;
mod second_writer;
mod stores;
#[path = "../support/mod.rs"]
mod support;
mod synced;
mod tokens;
mod toolchains;
mod transfers;
mod vendors;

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
        self.add_needing(name, [need], test);
    }

    /// `test` is given the URL of the first.
    fn add_needing<F, const N: usize>(
        &mut self,
        name: impl Into<String>,
        needs: [Need; N],
        test: impl FnOnce(String) -> F + Send + 'static,
    ) where
        F: Future<Output = anyhow::Result<()>>,
    {
        let runtime = self.runtime.clone();
        let run = move || match needs.iter().rev().try_fold(String::new(), |_, need| need.meet()) {
            Ok(url) => runtime
                .block_on(test(url))
                .map(|()| Completion::Completed)
                .map_err(|e| format!("{e:?}").into()),
            Err(reason) if std::env::var_os("CI").is_some() => Err(reason.into()),
            Err(reason) => Ok(Completion::ignored_with(reason)),
        };
        self.trials.extend(
            needs.iter().all(|need| need.is_chosen()).then(|| Trial::ignorable_test(name, run)),
        );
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
        plugins::register,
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
        links::register,
        mount_options::register,
        hosted_postgres::register,
        hosted_redis::register,
        hosted_buckets::register,
        transfers::register,
        replies::register,
        mounts::register,
        names::register,
        one_tree::register,
        confinement::register,
        remote_mounts::register,
        random_commands::register,
        indexes::register,
        synced::register,
        second_writer::register,
        lasting::register,
        projects::register,
        toolchains::register,
        guard::register,
        safeguards::register,
        defaults::register,
        entries::register,
        erasures::register,
        history::register,
        drafts::register,
        identities::register,
        doctor::register,
        tokens::register,
        http::register,
        fleet::register,
        stores::register,
        purges::register,
        mirrors::register,
        documents::register,
        containers::register,
        sandbox_lives::register,
        vendors::register,
        remote_ignores::register,
    ] {
        register(&mut tests);
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), tests.trials);
    support::clean_up();
    conclusion.exit_code()
}
