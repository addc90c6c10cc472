//! The `agentfs` binary.

fn main() -> std::process::ExitCode {
    agentfs_cli::main(agentfs_cli::Plugins::new())
}
