//! The `agentfs` binary.
//!
//! Apart from the MCP server, commands run on the main thread, which may block: the backends do
//! their work on the runtime's own threads.

mod args;
mod files;
mod harness;
mod mcp;
mod mount;
mod terminal;
mod transfer;

use std::{io, process::ExitCode, sync::Arc, time::Duration};

use agentfs_config::{Config, Opener};
use agentfs_core::ErrorKind;
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use args::{Cli, Command};
use terminal::Terminal;

const FAILED: u8 = 1;
const MISUSED: u8 = 2;
/// How long the exit waits for a remote command to be killed, or a change to be audited.
const LAST_WORK_TIME: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if cli.verbose { Level::DEBUG } else { Level::WARN };
    let targets =
        Targets::new().with_target("agentfs", level).with_target("agentfs::audit", Level::INFO);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
        .with(targets)
        .init();

    let terminal = Terminal { json: cli.json, verbose: cli.verbose };
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let outcome = run(cli, terminal).await;
            let _ = tokio::time::timeout(LAST_WORK_TIME, agentfs_kit::background::finished()).await;
            outcome
        });
        // Blocking work that nobody waits for must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_millis(250));
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return 0;
        }
        terminal.error(&error);
        let is_config = error
            .downcast_ref::<agentfs_core::Error>()
            .is_some_and(|e| e.kind() == ErrorKind::InvalidConfig);
        if is_config { MISUSED } else { FAILED }
    }))
}

/// Gives the exit status.
async fn run(cli: Cli, terminal: Terminal) -> anyhow::Result<u8> {
    if let Command::Completions { shell } = cli.command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "agentfs", &mut script);
        return terminal.bytes(&script).map(|()| 0);
    }
    let config = match (&cli.config, &cli.backend) {
        (Some(file), backend) => backend.iter().fold(Config::from_file(file)?, Config::backend),
        (None, Some(backend)) => Config::new(backend),
        (None, None) => Config::default_layout()?,
    };
    let mut config =
        cli.mount.into_iter().fold(config, |config, (prefix, url)| config.mount(prefix, url));
    let opener =
        cli.var.into_iter().fold(Opener::new(), |opener, (name, value)| opener.var(name, value));
    let opener =
        cli.thread.into_iter().fold(opener, Opener::thread).approver(Arc::new(mcp::Elicitation));
    let mut roots = None;
    if let Command::Mcp = cli.command {
        config = config.tool_defaults(mcp::tool_defaults());
        roots = mcp::Roots::instead_of_current_dir(&opener, &mut config);
    }
    if let Command::Forget = cli.command {
        let existed = opener.remove_thread(&config).await?;
        anyhow::ensure!(existed, "there is no such thread");
        return Ok(0);
    }
    let opened = match opener.open(&config).await {
        Ok(opened) => opened,
        Err(error) => {
            // Whoever is starting it needs the causes, and no model is listening yet.
            Terminal { verbose: true, ..terminal }.error(&root_cause(error));
            return Ok(MISUSED);
        }
    };
    match cli.command {
        Command::Mcp => until_signal(async { mcp::serve(opened, roots).await.map(|()| 0) }).await,
        Command::Mount { dir } => mount::run(&dir, &opened, terminal).await,
        Command::File(command) => files::run(command, &opened, terminal).await,
        Command::Transfer(command) => transfer::run(command, &opened, terminal).await,
        Command::Harness(command) => harness::run(command, &opened, terminal).await,
        Command::Completions { .. } | Command::Forget => Ok(0),
    }
}

/// The error, with only the last of its causes, since each of the others repeats the next.
fn root_cause(error: agentfs_core::Error) -> anyhow::Error {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let last =
        causes.last().map(ToString::to_string).filter(|cause| !error.to_string().contains(cause));
    let bare = agentfs_core::Error::new(error.kind(), error.to_string());
    last.into_iter().fold(bare, agentfs_core::Error::with_source).into()
}

/// Drops `work` on a signal to stop, which kills the commands that it is running.
async fn until_signal(work: impl Future<Output = anyhow::Result<u8>>) -> anyhow::Result<u8> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::select! {
        status = work => status,
        _ = hang_up.recv() => Ok(129),
        _ = interrupt.recv() => Ok(130),
        _ = terminate.recv() => Ok(143),
    }
}
