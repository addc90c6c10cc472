//! `docker:`, with or without a host directory as its `/workspace`.

use std::sync::Arc;

use agentfs_composite::Composite;
use agentfs_core::{Result, VirtualPath};
use agentfs_exec::{HostCopy, OneTree};
use agentfs_safeguards::Allowances;
use agentfs_sandboxes::{Docker, Hosted};

use super::{
    Site, has_workspace_dir,
    hosted::{SandboxPlan, image},
    stores::open_dir,
};
use crate::{Source, commands::Place, invalid, mounts, opener::Purpose, url::Url};

const WORKSPACE: &str = "/workspace";

pub(super) async fn open(site: Site<'_>, mut url: Url) -> Result<Source> {
    if has_workspace_dir(&url) {
        return Box::pin(with_workspace(site, url)).await;
    }
    let mut plan = SandboxPlan::new(site, &url, "");
    let docker = provider(site, &mut url, &mut plan).await?;
    plan.finish(site, url, Hosted::builder(docker)).await
}

async fn provider(site: Site<'_>, url: &mut Url, plan: &mut SandboxPlan) -> Result<Docker> {
    let engine = url.text("engine")?.unwrap_or_default();
    let mut words = engine.split_whitespace();
    let mut docker = Docker::new().engine(words.next().unwrap_or("docker"), words);
    if !url.has_name() {
        let image = image(url, None)?.ok_or_else(|| {
            invalid(
                "write docker:?image=NAME for a new container, or docker://NAME for one that runs",
            )
        })?;
        plan.has_network = url.flag("network", false)?;
        docker = docker.image(image).network(plan.has_network).pull(url.flag("pull", false)?);
        if let Some(bytes) = url.number("max_memory_bytes")? {
            docker = docker.max_memory_bytes(bytes);
        }
        if let Some(processes) = url.number("max_processes")? {
            docker = docker.max_processes(processes);
        }
        for argument in url.all("arg") {
            docker = docker.argument(argument);
        }
    }
    // A layout's trial has checked once for all its tenants.
    if site.opener.purpose != Purpose::Tenant {
        docker.check().await?;
    }
    Ok(docker)
}

/// The tools have the directory as a disk. Commands have it too, unless they are to be confined: they
/// then have a copy of every mount, since nothing could stand between them and the real thing.
async fn with_workspace(site: Site<'_>, mut url: Url) -> Result<Source> {
    let Site { opener, config, prefix, allowances } = site;
    let dir = url.path()?;
    let workspace = VirtualPath::parse(WORKSPACE)?;
    if url.has("root") {
        return Err(invalid("the option root cannot go with a host directory"));
    }
    let dir = std::path::absolute(&dir).unwrap_or(dir);
    let mut plan = SandboxPlan::new(site, &url, &dir.to_string_lossy());
    let mut docker = provider(site, &mut url, &mut plan).await?;

    let is_guarded = allowances != Allowances::ALL && config.keeps_commands_unasked();
    let is_confined =
        prefix.is_root() && (config.confine_commands || opener.draft.is_some() || is_guarded);
    let copy = if is_confined {
        let others = mounts::entries(config)?.into_iter().map(|(prefix, _)| prefix);
        let others = others.filter(|prefix| *prefix != workspace);
        let copy = HostCopy::new([workspace.clone()].into_iter().chain(others)).await?;
        // The copy ends with this process, so no later run could use the container.
        plan.key = None;
        for (host_dir, at) in copy.shares() {
            docker = docker.share(host_dir, at.as_str());
        }
        Some(copy)
    } else {
        docker = docker.share(&dir, WORKSPACE);
        None
    };

    // The container's files and the directory's have the same settings.
    let mut for_disk = url.clone();
    let (remote, mut source) = plan.open(site, &mut url, Hosted::builder(docker)).await?;
    let settings = for_disk.settings()?;
    url.add("gitignore", for_disk.flag("gitignore", true)?.to_string());
    let files = Composite::builder(remote.clone())
        .mount(WORKSPACE, open_dir(&mut url, dir, settings).await?)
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
