//! The backends that run commands, and LangSmith's.

use agentfs_core::Result;
use agentfs_exec::{Sandbox, Shell, Way};
use agentfs_kit::Settings;
use agentfs_remote::{CommandPrefix, CommandSettings, Remote, RemoteBuilder};

use super::stores::open_dir;
use crate::{
    Source,
    commands::{Machine, MountsOption, Place},
    invalid,
    url::{Url, expand_home},
};

fn command_settings(url: &mut Url, inherits_env: bool) -> Result<CommandSettings> {
    let mut settings = CommandSettings::new().inherit_env(url.flag("inherit_env", inherits_env)?);
    if let Some(timeout) = url.seconds("timeout")? {
        settings = settings.timeout(timeout)?;
    }
    if let Some(bytes) = url.number("max_output_bytes")? {
        settings = settings.max_output_bytes(bytes);
    }
    for variable in url.all("env") {
        match variable.split_once('=') {
            Some((name, value)) if !name.is_empty() && !variable.contains('\0') => {
                settings = settings.env(name, value);
            }
            _ => return Err(invalid("the option env must be NAME=VALUE")),
        }
    }
    Ok(settings)
}

/// Takes the options that say how commands are shown the mounts. It gives a function, since options
/// must be taken before the backend that is their [`Place`] is made.
pub(super) fn machine(url: &mut Url) -> Result<impl FnOnce(Place) -> Option<Box<Machine>> + use<>> {
    let mounts = match url.text("mounts")?.map(|word| word.to_ascii_lowercase()).as_deref() {
        None => None,
        Some("auto") => Some(MountsOption::Auto),
        Some("fuse") => Some(MountsOption::By(Way::Fuse)),
        Some("sync") => Some(MountsOption::By(Way::Sync)),
        Some("off") => Some(MountsOption::Off),
        Some(_) => return Err(invalid("the option mounts must be auto, fuse, sync or off")),
    };
    let max_sync_bytes = url.number("max_sync_bytes")?;
    Ok(move |place| Some(Box::new(Machine { place, mounts, max_sync_bytes })))
}

pub(super) async fn shell(url: &mut Url, settings: Settings) -> Result<Source> {
    let commands = command_settings(url, false)?;
    let dir = url.path()?;
    Ok(Source::whole(Shell::new(open_dir(url, dir, settings).await?, commands)))
}

pub(super) async fn sandbox(url: &mut Url, settings: Settings) -> Result<Source> {
    let commands = command_settings(url, false)?;
    let network = url.flag("network", false)?;
    let mounts = url.all("ro");
    let cpu = url.seconds("max_cpu_time")?;
    let memory = url.number("max_memory_bytes")?;
    let file = url.number("max_written_file_bytes")?;
    let processes = url.number("max_processes")?;
    let scratch = url.number("max_scratch_bytes")?;
    let programs = url.all("programs");
    let hidden = url.all("hide");
    let links = url.all("link");
    let is_lasting = url.flag("lasting", false)?;
    let machine = machine(url)?;
    let dir = url.path()?;

    let mut builder = Sandbox::builder(open_dir(url, dir, settings).await?)
        .settings(settings)
        .commands(commands)
        .network(network)
        .lasting(is_lasting);
    if let Some(processes) = processes {
        builder = builder.max_processes(processes);
    }
    if let Some(bytes) = scratch {
        builder = builder.max_scratch_bytes(bytes);
    }
    for dir in &programs {
        builder = builder.programs(url.host_path(dir)?);
    }
    for path in &hidden {
        builder = builder.hide(url.host_path(path)?);
    }
    for link in &links {
        let (path, target) = link
            .rsplit_once(":/")
            .ok_or_else(|| invalid("the option link must be /PATH:/TARGET"))?;
        builder = builder.link(expand_home(path.as_ref())?, format!("/{target}"));
    }
    if let Some(time) = cpu {
        builder = builder.max_cpu_time(time);
    }
    if let Some(bytes) = memory {
        builder = builder.max_memory_bytes(bytes);
    }
    if let Some(bytes) = file {
        builder = builder.max_written_file_bytes(bytes);
    }
    let mut also_shown = Vec::new();
    for mount in &mounts {
        let (host_dir, path) = mount.rsplit_once(':').unwrap_or((mount, mount));
        let (host_dir, path) = (url.host_path(host_dir)?, expand_home(path.as_ref())?);
        also_shown.push((path.to_string_lossy().parse()?, host_dir.clone()));
        builder = builder.read_only(host_dir, path.to_string_lossy());
    }
    let sandbox = builder.start().await?;
    Ok(Source {
        machine: machine(Place::Sandbox(sandbox.clone())),
        also_shown,
        ..Source::whole(sandbox)
    })
}

/// Takes the options of every backend on another machine.
pub(super) fn build_remote(
    url: &mut Url,
    mut builder: RemoteBuilder,
    settings: Settings,
    inherits_env: bool,
) -> Result<Remote> {
    if let Some(dir) = url.text("staging")? {
        builder = builder.staging(dir);
    }
    let builder = builder.gitignore(url.flag("gitignore", true)?).settings(settings);
    Ok(builder.commands(command_settings(url, inherits_env)?).build())
}

/// Takes the last options of a URL that names another machine.
fn finish_remote(url: &mut Url, builder: RemoteBuilder, settings: Settings) -> Result<Source> {
    let remote = build_remote(url, builder, settings, false)?;
    let machine = machine(url)?;
    url.finish()?;
    Ok(Source { machine: machine(Place::Remote(remote.clone())), ..Source::whole(remote) })
}

pub(super) fn remote(url: &mut Url, settings: Settings) -> Result<Source> {
    let via = url.text("via")?.unwrap_or_default();
    let mut words = via.split_whitespace();
    let program = words
        .next()
        .ok_or_else(|| invalid("remote: needs the option via, such as via=docker exec -i NAME"))?;
    let transport = CommandPrefix::new(program, words).keep_shells(url.flag("keep_shells", false)?);
    let builder = Remote::builder(transport).root(url.path_as_written()?.to_string_lossy());
    if url.target.starts_with('~') {
        return Err(invalid("remote: needs the directory's path on the other machine, without ~"));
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
