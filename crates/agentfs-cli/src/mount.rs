//! `agentfs mount`.

use std::path::Path;

use agentfs_config::Opened;

use crate::terminal::Terminal;

/// Serves until a signal comes, or someone unmounts the directory.
#[cfg(target_os = "linux")]
pub(crate) async fn run(dir: &Path, opened: &Opened, terminal: Terminal) -> anyhow::Result<u8> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(100);

    // Every file that a program has open is open here too. Where that is refused, fewer can be.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let builder = agentfs_mount::MountBuilder::new(opened.backend.clone());
    let mounted = builder.max_file_bytes(opened.max_file_bytes).at(dir).await?;
    let tell = || {
        mounted.take_refusals().iter().for_each(|refusal| terminal.note(format_args!("{refusal}")))
    };
    let serve = async {
        terminal.note(format_args!("mounted at {}. Ctrl-C unmounts it", mounted.dir().display()));
        while mounted.is_mounted() {
            tokio::time::sleep(LOOK_EVERY).await;
            tell();
        }
        Ok(0)
    };
    crate::until_signal(serve).await?;
    tell();
    mounted.unmount().await?;
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
pub(crate) async fn run(_: &Path, _: &Opened, _: Terminal) -> anyhow::Result<u8> {
    anyhow::bail!("a mount needs Linux")
}
