//! `cargo xtask`.

mod cargo;
mod clients;
mod dist;
mod matrix;
mod packaged;
mod python;
mod services;
mod venv;

use std::{env, process::ExitCode, thread};

use anyhow::{Context, Result, bail};
use xtask::{
    Server, Service, Setup,
    programs::{self, run},
};

use cargo::{WORKSPACE, command};
use services::Services;

const USAGE: &str = "\
cargo xtask COMMAND

  test [rust|python] [ARGS]   start the services and run the tests; ARGS go to the test runner
  test packaged               build and test examples/redb against the packaged crates
  lint                        rustfmt, clippy, rustdoc, ruff, mypy and actionlint
  features                    check that each feature builds alone
  dist [build|try]            build the archive and the wheel in target/packages, and try each
  services [COMMAND...]       start the services, and run COMMAND or wait for Enter
  matrix [FILTER]             print each rule by backend, from a run of the conformance suite
  real VENDOR [IMAGE]         run the conformance suite on e2b, daytona, agentcore, langsmith or modal
                              itself, with your key, in one sandbox that you pay for
  bench [ARGS]                measure the wheel beside deepagents and ripgrep

AGENTFS_TEST_SERVICES=postgres,redis starts only those. A service whose AGENTFS_TEST_* variable is
set is used as it is.";

const WORKFLOWS: [&str; 2] = [".github/workflows/ci.yml", ".github/workflows/release.yml"];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test", "rust", rest @ ..] => {
            Services::start(&Service::ALL).and_then(|it| test_rust(&it, rest))
        }
        ["test", "python", rest @ ..] => {
            Services::start(&Service::ALL).and_then(|it| python::test(&it, rest))
        }
        ["test", "packaged"] => packaged::test(),
        ["test"] => test_all(),
        ["real", vendor] => real(vendor, ""),
        ["real", vendor, image] => real(vendor, image),
        ["lint"] => lint(),
        ["features"] => features(),
        ["dist"] => dist::build().and_then(|()| dist::try_packages()),
        ["dist", "build"] => dist::build(),
        ["dist", "try"] => dist::try_packages(),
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

fn test_all() -> Result<()> {
    let services = thread::scope(|threads| {
        // Installing mostly waits for the network, so the build goes on beside it. Whatever fails in
        // these two is tried again where it is needed.
        threads.spawn(|| run(command("cargo").arg("test").args(WORKSPACE).arg("--no-run")).is_ok());
        threads.spawn(|| clients::install().is_ok());
        Services::start(&Service::ALL)
    })?;
    test_rust(&services, &[]).and(python::test(&services, &[])).and(packaged::test())
}

/// The matrix takes `real:IMAGE` in place of a mock's URL to mean the service in the environment.
fn real(vendor: &str, image: &str) -> Result<()> {
    let mut cargo = command("cargo");
    cargo.arg("test").args(WORKSPACE).args(["--test", "matrix", "--"]);
    let mut _relay = None;
    let (service, url) = match vendor {
        "e2b" | "daytona" | "agentcore" => (Service::VendorMocks, format!("real:{image}")),
        "langsmith" => (Service::LangsmithMock, format!("real:{image}")),
        "modal" => {
            venv::for_tests()?;
            let image = if image.is_empty() { "debian:stable-slim" } else { image };
            let setup = Setup { real_image: Some(image.to_owned()), ..Setup::default() };
            let relay = _relay.insert(Server::start(Service::ModalMock, setup)?);
            (Service::ModalMock, relay.url().to_owned())
        }
        _ => bail!("the vendor is one of e2b, daytona, agentcore, langsmith and modal"),
    };
    run(cargo.arg(format!("{vendor}::")).env(service.variable(), url))
}

fn test_rust(services: &Services, arguments: &[&str]) -> Result<()> {
    run(services.command("cargo").arg("test").args(WORKSPACE).arg("--no-fail-fast").args(arguments))
}

fn lint() -> Result<()> {
    run(command("cargo").args(["fmt", "--all", "--check"]))?;
    run(command("cargo").args(["fmt", "--check", "--manifest-path", "examples/redb/Cargo.toml"]))?;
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
    run(command(programs::install("actionlint", "actionlint")?).args(WORKFLOWS))
}

fn features() -> Result<()> {
    let config = [
        "",
        "disk",
        "sqlite",
        "postgres",
        "redis",
        "s3",
        "gcs",
        "azure",
        "exec",
        "langsmith",
        "docker",
        "e2b",
        "daytona",
        "agentcore",
        "documents",
    ]
    .map(|it| ("agentfs-config", it));
    for (package, feature) in config
        .into_iter()
        .chain(
            [
                "agentfs-store",
                "agentfs-remote",
                "agentfs-sandboxes",
                "agentfs-server",
                "agentfs-cli",
            ]
            .map(|it| (it, "")),
        )
        .chain([("agentfs-cli", "local")])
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
