//! `cargo xtask`.

mod matrix;
mod python;
mod semver;

use std::{
    env,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail};
use xtask::{
    Server, Service, Setup,
    programs::{self, root, run},
};

const USAGE: &str = "\
cargo xtask COMMAND

  test [rust|python] [ARGS]   start the services and run the tests; ARGS go to the test runner
  lint                        rustfmt, clippy, rustdoc, ruff, mypy, actionlint and `semver`
  semver                      check that the public API of the last release still holds
  features                    check that each feature builds alone
  services [COMMAND...]       start the services, and run COMMAND or wait for Enter
  matrix [FILTER]             print each rule by backend, from a run of the conformance suite
  bench [ARGS]                measure the wheel beside deepagents and ripgrep

AGENTFS_TEST_SERVICES=postgres,redis starts only those. A service whose AGENTFS_TEST_* variable is
set is used as it is.";

/// One set of packages and features for every command, so that nothing is built twice.
const WORKSPACE: [&str; 2] = ["--workspace", "--locked"];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test", "rust", rest @ ..] => {
            Services::start(&Service::ALL).and_then(|it| test_rust(&it, rest))
        }
        ["test", "python", rest @ ..] => {
            Services::start(&Service::ALL).and_then(|it| python::test(&it, rest))
        }
        ["test"] => Services::start(&Service::ALL)
            .and_then(|it| test_rust(&it, &[]).and(python::test(&it, &[]))),
        ["lint"] => lint(),
        ["semver"] => semver::check(),
        ["features"] => features(),
        ["services", command @ ..] => services(command),
        ["matrix", filter @ ..] => {
            Services::start(&Service::ALL).and_then(|it| matrix::print(&it, filter))
        }
        ["bench", rest @ ..] => python::bench(rest),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A command at the top of the checkout.
fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    // Cargo gave us these, and some build scripts would take them as a reason to build again.
    for (name, _) in env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        })
    }) {
        command.env_remove(name);
    }
    command.current_dir(root());
    command
}

fn target_dir() -> std::path::PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The servers of one run.
struct Services(Vec<(Service, Server)>);

impl Services {
    fn start(wanted: &[Service]) -> Result<Self> {
        let only = env::var("AGENTFS_TEST_SERVICES").ok();
        let is_chosen = |service: &&Service| {
            only.as_ref().is_none_or(|only| only.split(',').any(|name| name == service.name()))
        };
        let mut servers = Vec::new();
        for service in wanted
            .iter()
            .filter(is_chosen)
            .filter(|service| env::var_os(service.variable()).is_none())
        {
            let (program, package) = service.program();
            match programs::install(program, package)
                .and_then(|_| Server::start(*service, Setup::default()))
            {
                Ok(server) => servers.push((*service, server)),
                Err(error) if env::var_os("CI").is_some() => bail!("{}: {error:#}", service.name()),
                Err(error) => {
                    eprintln!("The tests on {} will be skipped: {error:#}", service.name())
                }
            }
        }
        Ok(Self(servers))
    }

    /// A command that can find the servers, and never asks a cloud for credentials.
    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = command(program);
        command.envs(self.0.iter().map(|(service, server)| (service.variable(), server.url())));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }
}

fn test_rust(services: &Services, arguments: &[&str]) -> Result<()> {
    run(services.command("cargo").arg("test").args(WORKSPACE).arg("--no-fail-fast").args(arguments))
}

fn lint() -> Result<()> {
    run(command("cargo").args(["fmt", "--all", "--check"]))?;
    run(command("cargo").arg("clippy").args(WORKSPACE).args([
        "--all-targets",
        "--",
        "-D",
        "warnings",
    ]))?;
    run(command("cargo")
        .arg("doc")
        .args(WORKSPACE)
        .arg("--no-deps")
        .env("RUSTDOCFLAGS", "-D warnings"))?;
    python::lint()?;
    run(command(programs::install("actionlint", "actionlint")?).arg(".github/workflows/ci.yml"))?;
    semver::check()
}

fn features() -> Result<()> {
    let config =
        ["", "disk", "sqlite", "postgres", "redis", "s3", "gcs", "azure", "exec", "langsmith"]
            .map(|it| ("agentfs-config", it));
    for (package, feature) in config.into_iter().chain([("agentfs-store", ""), ("agentfs-cli", "")])
    {
        let flags = [
            "clippy",
            "--locked",
            "--no-default-features",
            "--package",
            package,
            "--features",
            feature,
        ];
        run(command("cargo").args(flags).args(["--", "-D", "warnings"]))
            .with_context(|| format!("{package} with {feature:?}"))?;
    }
    Ok(())
}

fn services(arguments: &[&str]) -> Result<()> {
    let services = Services::start(&Service::ALL)?;
    if let [program, rest @ ..] = arguments {
        return run(services.command(program).args(rest));
    }
    for (service, server) in &services.0 {
        println!("export {}='{}'", service.variable(), server.url());
    }
    eprintln!("Press Enter to stop them.");
    Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
}
