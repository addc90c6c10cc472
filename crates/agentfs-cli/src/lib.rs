//! The `agentfs` command, for a program that adds backends, layers or hooks of its own.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let plugins = agentfs_cli::Plugins::new().layer("read-only", agentfs_policy::ReadOnly::new);
//!     agentfs_cli::main(plugins)
//! }
//! ```
//!
//! Apart from the servers, commands run on the main thread, which may block: the backends do
//! their work on the runtime's own threads.

mod args;
mod batches;
mod doctor;
mod erase;
mod features;
mod files;
mod harness;
mod history;
mod mount;
mod pager;
mod progress;
mod serve;
mod signals;
mod status;
mod store;
mod terminal;
mod transfer;

use std::{io, process::ExitCode, time::Duration};

pub use agentfs_config::Plugins;
use agentfs_config::{Allowances, Config, Opened, Opener};
use agentfs_core::ErrorKind;
use clap::{CommandFactory, Parser};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use args::{Cli, Command};
use status::{FAILED, MISUSED};
use terminal::Terminal;

/// How long the exit waits for a remote command to be killed, or a change to be audited.
const LAST_WORK_TIME: Duration = Duration::from_secs(30);

/// Runs the command that the process's arguments name. It starts a Tokio runtime, so call it from a
/// plain `main`. It logs to stderr, unless the program has set a `tracing` subscriber already.
pub fn main(plugins: Plugins) -> ExitCode {
    let cli = Cli::parse();
    let level = if cli.verbose { Level::DEBUG } else { Level::WARN };
    let targets = Targets::new()
        .with_target("agentfs", level)
        .with_target("agentfs::audit", Level::INFO)
        .with_target("agentfs::request", Level::INFO);

    let _ = tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_ansi(false).with_writer(io::stderr))
        .with(targets)
        .try_init();

    let terminal = Terminal { json: cli.json, verbose: cli.verbose };
    match run_in_runtime(cli, plugins, terminal) {
        Ok(status) => ExitCode::from(status),
        Err(error) => ExitCode::from(report_failure(&error, terminal)),
    }
}

fn run_in_runtime(cli: Cli, plugins: Plugins, terminal: Terminal) -> anyhow::Result<u8> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let outcome = Box::pin(run(cli, plugins, terminal)).await;
        agentfs_config::finish(LAST_WORK_TIME).await;
        outcome
    });
    // Blocking work that nobody waits for must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(250));
    outcome
}

/// Prints the error, and gives the exit status. A reader that has closed its pipe is no failure.
fn report_failure(error: &anyhow::Error, terminal: Terminal) -> u8 {
    if let Some(cause) = error.downcast_ref::<io::Error>()
        && cause.kind() == io::ErrorKind::BrokenPipe
    {
        return 0;
    }
    terminal.error(error);
    let is_config = error
        .downcast_ref::<agentfs_core::Error>()
        .is_some_and(|e| e.kind() == ErrorKind::InvalidConfig);
    if is_config { MISUSED } else { FAILED }
}

/// Gives the exit status.
async fn run(cli: Cli, plugins: Plugins, terminal: Terminal) -> anyhow::Result<u8> {
    if let Command::Completions { shell } = cli.command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "agentfs", &mut script);
        return terminal.bytes(&script).map(|()| 0);
    }
    let opener = opener(&cli).plugins(plugins);
    if let Command::Store(command) = cli.command {
        return store::run(command, &opener, terminal).await;
    }
    let config = config(&cli);
    if let Command::Doctor = cli.command {
        return doctor::run(&opener, config, cli.project.is_some(), terminal).await;
    }
    let config = config?;
    match cli.command {
        Command::Mcp => serve::over_stdio(opener, config, terminal).await,
        Command::Serve { listen } => serve::over_http(opener, config, &listen, terminal).await,
        Command::Erase { yes } => erase::run(&opener, &config, yes, terminal).await,
        Command::Forget => {
            let existed = opener.remove_thread(&config).await?;
            anyhow::ensure!(existed, "there is no such thread");
            Ok(0)
        }
        command => match opener.open(&config).await {
            Ok(opened) => run_on(&opened, command, terminal).await,
            Err(error) => Ok(terminal.cannot_start(&error)),
        },
    }
}

async fn run_on(opened: &Opened, command: Command, terminal: Terminal) -> anyhow::Result<u8> {
    match command {
        Command::Mount { dir } => mount::run(&dir, opened, terminal).await,
        Command::File(command) => files::run(command, opened, terminal).await,
        Command::History(command) => history::run(command, opened, terminal).await,
        Command::Transfer(command) => transfer::run(command, opened, terminal).await,
        Command::Harness(command) => harness::run(command, opened, terminal).await,
        // These open what they need themselves.
        Command::Mcp
        | Command::Serve { .. }
        | Command::Store(_)
        | Command::Doctor
        | Command::Erase { .. }
        | Command::Forget
        | Command::Completions { .. } => Ok(0),
    }
}

fn config(cli: &Cli) -> anyhow::Result<Config> {
    let mut config = match (&cli.config, &cli.backend) {
        (Some(file), Some(backend)) => Config::from_file(file)?.backend(backend),
        (Some(file), None) => Config::from_file(file)?,
        (None, Some(backend)) => Config::new(backend),
        (None, None) => Config::default_layout(),
    };
    if let Some(dir) = &cli.project {
        config = config.project(dir);
    }
    if cli.network {
        let message = "--network is for --project. A sandbox: URL takes ?network=true";
        let misused = agentfs_core::Error::new(ErrorKind::InvalidConfig, message);
        anyhow::ensure!(cli.project.is_some(), misused);
        config = config.project_network(true);
    }
    if let Some(image) = &cli.image {
        let message = "--image is for --project. Otherwise give --backend 'docker:?image=NAME'";
        let misused = agentfs_core::Error::new(ErrorKind::InvalidConfig, message);
        anyhow::ensure!(cli.project.is_some(), misused);
        config = config.project_image(image);
    }
    config = config
        .allow(Allowances { show_secrets: cli.show_secrets, allow_autorun: cli.allow_autorun });
    for (prefix, url) in &cli.mount {
        config = config.mount(prefix, url);
    }
    Ok(config)
}

fn opener(cli: &Cli) -> Opener {
    let mut opener = Opener::new();
    for (name, value) in &cli.var {
        opener = opener.var(name, value);
    }
    if let Some(thread) = &cli.thread {
        opener = opener.thread(thread);
    }
    if let Some(draft) = &cli.draft {
        opener = opener.draft(draft);
    }
    opener
}
