//! `agentfs mount`.

use std::path::Path;

use agentfs_config::Opened;

use crate::terminal::Terminal;

/// Serves until a signal comes, or someone unmounts the directory.
#[cfg(target_os = "linux")]
pub(crate) async fn run(dir: &Path, opened: &Opened, terminal: Terminal) -> anyhow::Result<u8> {
    const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(100);

    let builder = agentfs_mount::MountBuilder::new(opened.backend.clone());
    let mounted = builder.max_file_bytes(opened.max_file_bytes).at(dir).await?;
    let print_refusals = || {
        for refusal in mounted.take_refusals() {
            terminal.note(refusal);
        }
    };
    let serve = async {
        terminal.note(format_args!("mounted at {}. Ctrl-C unmounts it", mounted.dir().display()));
        while mounted.is_mounted() {
            tokio::time::sleep(LOOK_EVERY).await;
            print_refusals();
        }
        Ok(0)
    };
    crate::signals::until_signal(serve).await?;
    print_refusals();
    mounted.unmount().await?;
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
pub(crate) async fn run(_: &Path, _: &Opened, _: Terminal) -> anyhow::Result<u8> {
    anyhow::bail!("a mount needs Linux")
}
