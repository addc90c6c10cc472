//! The backends that run commands, and LangSmith's.

use agentfs_core::Result;
use agentfs_exec::{CommandPrefix, CommandSettings, Remote, RemoteBuilder, Sandbox, Shell};
use agentfs_kit::Settings;

use super::stores::open_dir;
use crate::{
    Source, invalid,
    url::{Url, expand_home},
};

fn command_settings(url: &mut Url) -> Result<CommandSettings> {
    let mut settings = CommandSettings::new().inherit_env(url.flag("inherit_env", false)?);
    settings = url.seconds("timeout")?.into_iter().try_fold(settings, CommandSettings::timeout)?;
    settings = url
        .number("max_output_bytes")?
        .into_iter()
        .fold(settings, CommandSettings::max_output_bytes);
    url.all("env").iter().try_fold(settings, |settings, variable| match variable.split_once('=') {
        Some((name, value)) if !name.is_empty() && !variable.contains('\0') => {
            Ok(settings.env(name, value))
        }
        _ => Err(invalid("the option env must be NAME=VALUE")),
    })
}

pub(super) async fn shell(url: &mut Url, settings: Settings) -> Result<Source> {
    let (commands, dir) = (command_settings(url)?, url.path()?);
    Ok(Source::whole(Shell::new(open_dir(url, dir, settings).await?, commands)))
}

pub(super) async fn sandbox(url: &mut Url, settings: Settings) -> Result<Source> {
    let (commands, network, mounts) =
        (command_settings(url)?, url.flag("network", false)?, url.all("ro"));
    let cpu = url.seconds("max_cpu_time")?;
    let (memory, file) = (url.number("max_memory_bytes")?, url.number("max_written_file_bytes")?);
    let dir = url.path()?;

    let mut builder = Sandbox::builder(open_dir(url, dir, settings).await?)
        .settings(settings)
        .commands(commands)
        .network(network);
    builder = cpu.into_iter().fold(builder, |builder, time| builder.max_cpu_time(time));
    builder = memory.into_iter().fold(builder, |builder, bytes| builder.max_memory_bytes(bytes));
    builder =
        file.into_iter().fold(builder, |builder, bytes| builder.max_written_file_bytes(bytes));
    for mount in &mounts {
        let (host_dir, path) = mount.rsplit_once(':').unwrap_or((mount, mount));
        builder = builder.read_only(
            expand_home(host_dir.as_ref())?,
            expand_home(path.as_ref())?.to_string_lossy(),
        );
    }
    builder.start().await.map(Source::whole)
}

/// Takes the last options of a URL that names another machine.
fn finish_remote(url: &mut Url, builder: RemoteBuilder, settings: Settings) -> Result<Source> {
    let builder = url.text("staging")?.into_iter().fold(builder, RemoteBuilder::staging);
    let builder = builder.settings(settings).commands(command_settings(url)?);
    url.finish()?;
    Ok(Source::whole(builder.build()))
}

pub(super) fn remote(url: &mut Url, settings: Settings) -> Result<Source> {
    let via = url.text("via")?.unwrap_or_default();
    let mut words = via.split_whitespace();
    let program = words
        .next()
        .ok_or_else(|| invalid("remote: needs the option via, such as via=docker exec -i NAME"))?;
    let builder =
        Remote::builder(CommandPrefix::new(program, words)).root(url.path()?.to_string_lossy());
    if url.target.starts_with('~') {
        return Err(invalid("remote: needs the directory's path on the far side, without ~"));
    }
    finish_remote(url, builder, settings)
}

#[cfg(feature = "langsmith")]
pub(super) fn hub(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    let (first, rest) = url.name_and_rest()?;
    let hub = agentfs_langsmith::Client::from_env()?
        .hub([first, rest].join("/").trim_end_matches('/'))?;
    Ok(Source::whole(hub.with_settings(settings)))
}

#[cfg(feature = "langsmith")]
pub(super) fn langsmith(url: &mut Url, settings: Settings) -> Result<Source> {
    let (name, root) = url.name_and_rest()?;
    let transport = agentfs_langsmith::Client::from_env()?.sandbox(&name)?;
    finish_remote(url, Remote::builder(transport).root(format!("/{root}")), settings)
}
