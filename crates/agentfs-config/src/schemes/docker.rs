//! `docker:`, with or without a host directory as its `/workspace`.

use std::{path::PathBuf, sync::Arc};

use agentfs_composite::Composite;
use agentfs_core::{Result, VirtualPath};
use agentfs_exec::{HostCopy, OneTree};
use agentfs_sandboxes::{Docker, Hosted};

use super::{
    hosted::{Lifecycle, image},
    site::Site,
    stores::open_dir,
};
use crate::{apply::Apply, commands::Place, error::invalid, location::Location, source::Source};

const WORKSPACE: &str = "/workspace";

pub(super) async fn open(mut at: Location, site: Site) -> Result<Source> {
    let mut life = Lifecycle::new(&at, &site, "");
    let docker = provider(&mut at, &site, &mut life).await?;
    life.finish(at, Hosted::builder(docker))
}

async fn provider(at: &mut Location, site: &Site, life: &mut Lifecycle) -> Result<Docker> {
    let engine = at.url.text("engine")?.unwrap_or_default();
    let mut words = engine.split_whitespace();
    let mut docker = Docker::new().engine(words.next().unwrap_or("docker"), words);
    if at.kind.makes_sandbox() {
        let image = image(at, None)?.ok_or_else(|| {
            invalid(
                "write docker:?image=NAME for a new container, or docker://NAME for one that runs",
            )
        })?;
        life.has_network = at.url.flag("network", false)?;
        docker = docker
            .image(image)
            .network(life.has_network)
            .pull(at.url.flag("pull", false)?)
            .apply(at.url.number("max_memory_bytes")?, Docker::max_memory_bytes)
            .apply(at.url.number("max_processes")?, Docker::max_processes)
            .apply(at.url.all("arg"), Docker::argument);
    }
    if !site.is_tenant {
        docker.check().await?;
    }
    Ok(docker)
}

/// The tools have the directory as a disk. Commands have it too, unless they are to be confined: they
/// then have a copy of every mount, since nothing could stand between them and the real thing.
pub(super) async fn with_workspace(mut at: Location, dir: PathBuf, site: Site) -> Result<Source> {
    let workspace = VirtualPath::parse(WORKSPACE)?;
    if at.url.has("root") {
        return Err(invalid("the option root cannot go with a host directory"));
    }
    let dir = std::path::absolute(&dir).unwrap_or(dir);
    let mut life = Lifecycle::new(&at, &site, &dir.to_string_lossy());
    let docker = provider(&mut at, &site, &mut life).await?;

    let (docker, copy) = match &site.copied {
        Some(prefixes) => {
            let others = prefixes.iter().filter(|prefix| **prefix != workspace);
            let copy = HostCopy::new([&workspace].into_iter().chain(others).cloned()).await?;
            (
                docker.apply(copy.shares(), |it, (dir, path)| it.share(dir, path.as_str())),
                Some(copy),
            )
        }
        None => (docker.share(&dir, WORKSPACE), None),
    };

    // The container's files and the directory's ignore the same.
    let gitignore = at.url.clone().flag("gitignore", true)?;
    let (remote, mut source) = life.open(&mut at, Hosted::builder(docker))?;
    at.url.default_to("gitignore", gitignore);
    let files = Composite::builder(remote.clone())
        .mount(WORKSPACE, open_dir(&mut at, dir, &site).await?)
        .build()?;

    let place = match copy {
        Some(copy) => {
            source.whole = Some(Arc::new(files));
            Place::Container(remote, copy)
        }
        None => {
            // Whatever safeguards the tools are to have go above this.
            let files = Arc::new(files);
            let shown =
                OneTree::builder(files.clone()).confine(false).already_shared(workspace.clone());
            source.whole = Some(Arc::new(shown.on_remote(&remote).await?.with_files(files)));
            Place::Hosted(remote, Some(workspace))
        }
    };
    if let Some(machine) = &mut source.machine {
        machine.place = place;
    }
    Ok(source)
}
