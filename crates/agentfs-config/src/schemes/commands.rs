//! The backends that run commands on this machine, or on one that is the user's.

use std::path::PathBuf;

use agentfs_core::Result;
use agentfs_exec::{Cache, Home, Sandbox, SandboxBuilder, Shell, Way};
use agentfs_remote::{CommandPrefix, CommandSettings, Remote, RemoteBuilder};

use super::{site::Site, stores::open_dir};
use crate::{
    apply::Apply,
    commands::{Machine, MountsOption, Place},
    error::invalid,
    location::{CacheView, HomeView, Location},
    source::Source,
    url::Url,
};

/// Packages install their git hooks as they are installed, and would fail if they were refused.
const NO_HOOK_INSTALLS: [(&str, &str); 3] =
    [("HUSKY", "0"), ("HUSKY_SKIP_INSTALL", "1"), ("SKIP_INSTALL_SIMPLE_GIT_HOOKS", "1")];

fn command_settings(at: &mut Location, inherits_env: bool) -> Result<CommandSettings> {
    let url = &mut at.url;
    let mut settings = CommandSettings::new()
        .inherit_env(url.flag("inherit_env", inherits_env)?)
        .apply(url.number("max_output_bytes")?, CommandSettings::max_output_bytes)
        .apply(&at.view.env, |it, (name, value)| it.env(name, value));
    if let Some(timeout) = url.seconds("timeout")? {
        settings = settings.timeout(timeout)?;
    }
    if at.kind.workspace().is_some() && !at.allowances.allow_autorun {
        settings = settings.apply(NO_HOOK_INSTALLS, |it, (name, value)| it.env(name, value));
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
        Some("guard") => Some(MountsOption::By(Way::Guard)),
        Some("fuse") => Some(MountsOption::By(Way::Fuse)),
        Some("sync") => Some(MountsOption::By(Way::Sync)),
        Some("off") => Some(MountsOption::Off),
        Some(_) => return Err(invalid("the option mounts must be auto, guard, fuse, sync or off")),
    };
    let max_sync_bytes = url.number("max_sync_bytes")?;
    Ok(move |place| Some(Box::new(Machine { place, mounts, max_sync_bytes })))
}

pub(super) async fn shell(at: &mut Location, dir: PathBuf, site: &Site) -> Result<Source> {
    let commands = command_settings(at, false)?;
    Ok(Source::whole(Shell::new(open_dir(at, dir, site).await?, commands)))
}

pub(super) async fn sandbox(at: &mut Location, dir: PathBuf, site: &Site) -> Result<Source> {
    let commands = command_settings(at, false)?;
    let url = &mut at.url;
    let network = url.flag("network", false)?;
    let cpu = url.seconds("max_cpu_time")?;
    let memory = url.number("max_memory_bytes")?;
    let file = url.number("max_written_file_bytes")?;
    let processes = url.number("max_processes")?;
    let scratch = url.number("max_scratch_bytes")?;
    let is_lasting = url.flag("lasting", false)?;
    let machine = machine(url)?;

    let builder = Sandbox::builder(open_dir(at, dir, site).await?)
        .settings(at.settings)
        .commands(commands)
        .network(network)
        .lasting(is_lasting)
        .apply(cpu, SandboxBuilder::max_cpu_time)
        .apply(memory, SandboxBuilder::max_memory_bytes)
        .apply(file, SandboxBuilder::max_written_file_bytes)
        .apply(processes, SandboxBuilder::max_processes)
        .apply(scratch, SandboxBuilder::max_scratch_bytes)
        .apply(&at.view.programs, SandboxBuilder::programs)
        .apply(&at.view.hidden, SandboxBuilder::hide)
        .apply(at.view.home.as_ref().map(home), SandboxBuilder::home)
        .apply(&at.view.moved, |it, (mount, path)| it.move_mount(*mount, path))
        .apply(&at.view.links, |it, (path, target)| it.link(path, target))
        .apply(&at.view.read_only, |it, (dir, path)| it.read_only(dir, path.as_str()));
    let sandbox = builder.start().await?;
    Ok(Source { machine: machine(Place::Sandbox(sandbox.clone())), ..Source::whole(sandbox) })
}

fn home(view: &HomeView) -> Home {
    let cache = |CacheView { host_dir, path, works_read_only }: &CacheView| {
        Cache::new(host_dir, path).works_read_only(*works_read_only)
    };
    Home::new(&view.path, &view.store)
        .apply(&view.files, |it, (name, text)| it.file(name, text))
        .apply(view.caches.iter().map(cache), Home::cache)
        .apply(&view.mounts, Home::room_for)
}

/// Takes the options of every backend on another machine.
pub(super) fn build_remote(
    at: &mut Location,
    builder: RemoteBuilder,
    inherits_env: bool,
) -> Result<Remote> {
    let builder = builder
        .apply(at.url.text("staging")?, RemoteBuilder::staging)
        .gitignore(at.url.flag("gitignore", true)?)
        .settings(at.settings);
    Ok(builder.commands(command_settings(at, inherits_env)?).build())
}

/// Takes the last options of a URL that names another machine.
fn finish_remote(at: &mut Location, builder: RemoteBuilder) -> Result<Source> {
    let remote = build_remote(at, builder, false)?;
    let machine = machine(&mut at.url)?;
    at.url.finish()?;
    Ok(Source { machine: machine(Place::Remote(remote.clone())), ..Source::whole(remote) })
}

pub(super) fn remote(at: &mut Location) -> Result<Source> {
    let url = &mut at.url;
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
    finish_remote(at, builder)
}

#[cfg(feature = "langsmith")]
pub(super) fn langsmith(at: &mut Location) -> Result<Source> {
    let (name, root) = at.url.name_and_rest()?;
    let transport = agentfs_langsmith::Client::from_env()?.sandbox(&name)?;
    finish_remote(at, Remote::builder(transport).root(format!("/{root}")))
}
