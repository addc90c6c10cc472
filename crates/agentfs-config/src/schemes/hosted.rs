//! The sandboxes that someone else runs. With a name, a URL attaches to one, and without, it has one
//! made.

use agentfs_core::{Result, VirtualPath};
use agentfs_remote::{Hosted, HostedBuilder};

use super::{
    Site,
    commands::{build_remote, machine},
    makes_sandbox,
};
use crate::{Source, commands::Place, invalid, side_stores, threads, url::Url};

/// The options that go into the making of a sandbox. With other values, a thread has another one.
const MAKING: [&str; 11] = [
    "image",
    "template",
    "snapshot",
    "interpreter",
    "region",
    "engine",
    "network",
    "max_memory_bytes",
    "max_processes",
    "arg",
    "root",
];

/// What a URL says of a sandbox, besides who runs it.
pub(super) struct SandboxPlan {
    /// What tells it from a thread's other sandboxes, if a thread may keep it.
    pub(super) key: Option<String>,
    pub(super) has_network: bool,
}

impl SandboxPlan {
    /// It must see the URL before any option is taken. `dir` is the host directory that it shares.
    pub(super) fn new(site: Site<'_>, url: &Url, dir: &str) -> Self {
        let options =
            MAKING.iter().flat_map(|name| url.peek(name).flat_map(|value| [*name, value]));
        let parts = [&url.scheme[..], site.prefix.as_str(), dir].into_iter().chain(options);
        Self { key: makes_sandbox(url).then(|| side_stores::key(parts)), has_network: true }
    }

    /// Takes the options for the sandbox's life and for its backend.
    pub(super) async fn open(
        self,
        site: Site<'_>,
        url: &mut Url,
        mut builder: HostedBuilder,
    ) -> Result<(agentfs_remote::Remote, Source)> {
        let mut root = url.text("root")?;
        if url.has_name() {
            let (name, path) = url.name_and_rest()?;
            if root.is_none() && !path.is_empty() {
                root = Some(format!("/{path}"));
            }
            builder = builder.attach(name);
        }
        if root.as_ref().is_some_and(|dir| !dir.starts_with('/') || dir.contains('\0')) {
            return Err(invalid("the option root must be an absolute path in the sandbox"));
        }
        if let Some(dir) = root {
            builder = builder.root(dir);
        }
        if let Some(lifetime) = url.seconds("lifetime")? {
            builder = builder.lifetime(lifetime)?;
        }
        builder = builder.renew(url.flag("renew", false)?);

        let mut own_files = Vec::new();
        if let Some(key) = self.key
            && let Some(notes) = threads::open_sandbox_notes(site.opener, site.config).await?
        {
            let file = VirtualPath::root().join(&format!("{key}.json"))?;
            builder = builder.remembered(notes.backend(None)?, file);
            own_files = notes.own_files;
        }
        let sandbox = builder.build();
        let settings = url.settings()?;
        // A sandbox's own variables are its image's, and none of ours.
        let remote =
            build_remote(url, sandbox.remote().has_network(self.has_network), settings, true)?;
        let machine = machine(url)?(Place::Hosted(remote.clone(), None));
        Ok((
            remote.clone(),
            Source { machine, own_files, hosted: Some(sandbox), ..Source::whole(remote) },
        ))
    }

    /// The same, for a URL that has no options left but those.
    pub(super) async fn finish(
        self,
        site: Site<'_>,
        mut url: Url,
        builder: HostedBuilder,
    ) -> Result<Source> {
        if !url.has_name() && url.has_target() {
            let scheme = &url.scheme;
            return Err(invalid(format!(
                "write {scheme}: alone for a new sandbox, or {scheme}://NAME for one that exists"
            )));
        }
        let (_, source) = self.open(site, &mut url, builder).await?;
        url.finish()?;
        Ok(source)
    }
}

/// Takes the option `image`, which a vendor may have its own word for.
#[cfg(any(feature = "docker", feature = "e2b", feature = "daytona", feature = "langsmith"))]
pub(super) fn image(url: &mut Url, own_word: Option<&'static str>) -> Result<Option<String>> {
    if !makes_sandbox(url) {
        return Ok(None);
    }
    match (url.text("image")?, own_word.map(|word| url.text(word)).transpose()?.flatten()) {
        (Some(_), Some(_)) => Err(invalid("the image is named twice")),
        (image, other) => Ok(image.or(other).filter(|name| !name.is_empty())),
    }
}

pub(super) async fn transport(site: Site<'_>, url: Url) -> Result<Source> {
    let missing =
        || invalid("transport: stands for a transport that a program gives, and none is given");
    let transport = site.opener.transport.clone().ok_or_else(missing)?;
    SandboxPlan::new(site, &url, "").finish(site, url, Hosted::around(transport)).await
}

#[cfg(feature = "e2b")]
pub(super) async fn e2b(site: Site<'_>, mut url: Url) -> Result<Source> {
    let mut plan = SandboxPlan::new(site, &url, "");
    plan.has_network = url.has_name() || url.flag("network", true)?;
    let mut account = agentfs_sandboxes::E2b::from_env()?.network(plan.has_network);
    if let Some(template) = image(&mut url, Some("template"))? {
        account = account.template(template);
    }
    plan.finish(site, url, Hosted::builder(account)).await
}

#[cfg(feature = "daytona")]
pub(super) async fn daytona(site: Site<'_>, mut url: Url) -> Result<Source> {
    let plan = SandboxPlan::new(site, &url, "");
    let named = image(&mut url, None)?;
    let mut account = agentfs_sandboxes::Daytona::from_env()?;
    if let Some(image) = named {
        account = account.image(image);
    }
    plan.finish(site, url, Hosted::builder(account)).await
}

#[cfg(feature = "agentcore")]
pub(super) async fn agentcore(site: Site<'_>, mut url: Url) -> Result<Source> {
    let plan = SandboxPlan::new(site, &url, "");
    let mut account = Box::pin(agentfs_sandboxes::AgentCore::from_env(url.text("region")?)).await?;
    if let Some(id) = url.text("interpreter")? {
        account = account.interpreter(&id)?;
    }
    plan.finish(site, url, Hosted::builder(account)).await
}

#[cfg(feature = "langsmith")]
pub(super) async fn langsmith(site: Site<'_>, mut url: Url) -> Result<Source> {
    let plan = SandboxPlan::new(site, &url, "");
    let mut account = agentfs_langsmith::Client::from_env()?.sandboxes();
    if let Some(snapshot) = image(&mut url, Some("snapshot"))? {
        account = account.snapshot(snapshot);
    }
    plan.finish(site, url, Hosted::builder(account)).await
}
