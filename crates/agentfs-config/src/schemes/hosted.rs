//! The sandboxes that someone else runs. With a name, a URL attaches to one, and without, it has one
//! made.

use agentfs_core::{Result, VirtualPath};
use agentfs_remote::{Hosted, HostedBuilder, Remote};

use super::{
    commands::{build_remote, machine},
    site::Site,
};
use crate::{
    apply::Apply, commands::Place, error::invalid, key::key, location::Location, plugins::Plugins,
    source::Source,
};

/// The options that go into the making of a sandbox. With other values, a thread has another one.
const MAKING: &str = "image template snapshot interpreter region engine network max_memory_bytes \
    max_processes arg root";

/// What a URL says of a sandbox, besides who runs it.
pub(super) struct Lifecycle {
    /// Where a thread notes it, and what tells it from that thread's other sandboxes.
    notes: Option<(Source, String)>,
    pub(super) has_network: bool,
}

impl Lifecycle {
    /// It must see the URL before any option is taken. `dir` is the host directory that it shares.
    pub(super) fn new(at: &Location, site: &Site, dir: &str) -> Self {
        let options =
            MAKING.split(' ').flat_map(|name| at.url.peek(name).flat_map(move |it| [name, it]));
        let prefix = site.prefix.as_ref().map_or("/", VirtualPath::as_str);
        let key = key([&at.url.scheme[..], prefix, dir].into_iter().chain(options));
        Self { notes: site.notes.clone().zip(Some(key)), has_network: true }
    }

    /// Takes the options for the sandbox's life and for its backend.
    pub(super) fn open(
        self,
        at: &mut Location,
        mut builder: HostedBuilder,
    ) -> Result<(Remote, Source)> {
        let url = &mut at.url;
        let mut root = url.text("root")?;
        if url.has_name() {
            let (name, path) = url.name_and_rest()?;
            root = root.or_else(|| (!path.is_empty()).then(|| format!("/{path}")));
            builder = builder.attach(name);
        }
        if root.as_ref().is_some_and(|dir| !dir.starts_with('/') || dir.contains('\0')) {
            return Err(invalid("the option root must be an absolute path in the sandbox"));
        }
        if let Some(lifetime) = url.seconds("lifetime")? {
            builder = builder.lifetime(lifetime)?;
        }
        builder = builder.apply(root, HostedBuilder::root).renew(url.flag("renew", false)?);

        let mut own_files = Vec::new();
        if let Some((notes, key)) = self.notes {
            let file = VirtualPath::root().join(&format!("{key}.json"))?;
            builder = builder.remembered(notes.backend(None)?, file);
            own_files = notes.own_files;
        }
        let sandbox = builder.build();
        // A sandbox's own variables are its image's, and none of ours.
        let remote = build_remote(at, sandbox.remote().has_network(self.has_network), true)?;
        let machine = machine(&mut at.url)?(Place::Hosted(remote.clone(), None));
        let whole = Source::whole(remote.clone());
        Ok((remote, Source { machine, own_files, hosted: Some(sandbox), ..whole }))
    }

    /// The same, for a URL that has no options left but those.
    pub(super) fn finish(self, mut at: Location, builder: HostedBuilder) -> Result<Source> {
        if !at.url.has_name() && at.url.has_target() {
            let scheme = &at.url.scheme;
            return Err(invalid(format!(
                "write {scheme}: alone for a new sandbox, or {scheme}://NAME for one that exists"
            )));
        }
        let (_, source) = self.open(&mut at, builder)?;
        at.url.finish().map(|()| source)
    }
}

/// Takes the option `image`, which a vendor may have its own word for.
#[cfg(any(feature = "docker", feature = "e2b", feature = "daytona", feature = "langsmith"))]
pub(super) fn image(at: &mut Location, own_word: Option<&'static str>) -> Result<Option<String>> {
    if !at.kind.makes_sandbox() {
        return Ok(None);
    }
    match (at.url.text("image")?, own_word.map(|word| at.url.text(word)).transpose()?.flatten()) {
        (Some(_), Some(_)) => Err(invalid("the image is named twice")),
        (image, other) => Ok(image.or(other).filter(|name| !name.is_empty())),
    }
}

pub(super) fn transport(at: Location, site: Site, plugins: &Plugins) -> Result<Source> {
    let missing =
        || invalid("transport: stands for a transport that a program gives, and none is given");
    let transport = plugins.transport.clone().ok_or_else(missing)?;
    Lifecycle::new(&at, &site, "").finish(at, Hosted::around(transport))
}

#[cfg(feature = "e2b")]
pub(super) fn e2b(mut at: Location, site: Site) -> Result<Source> {
    let mut life = Lifecycle::new(&at, &site, "");
    life.has_network = at.url.has_name() || at.url.flag("network", true)?;
    let account = agentfs_sandboxes::E2b::from_env()?.network(life.has_network);
    let account = account.apply(image(&mut at, Some("template"))?, |it, name| it.template(name));
    life.finish(at, Hosted::builder(account))
}

#[cfg(feature = "daytona")]
pub(super) fn daytona(mut at: Location, site: Site) -> Result<Source> {
    let life = Lifecycle::new(&at, &site, "");
    let image = image(&mut at, None)?;
    let account = agentfs_sandboxes::Daytona::from_env()?.apply(image, |it, name| it.image(name));
    life.finish(at, Hosted::builder(account))
}

#[cfg(feature = "agentcore")]
pub(super) async fn agentcore(mut at: Location, site: Site) -> Result<Source> {
    let life = Lifecycle::new(&at, &site, "");
    let region = at.url.text("region")?;
    let mut account = Box::pin(agentfs_sandboxes::AgentCore::from_env(region)).await?;
    if let Some(id) = at.url.text("interpreter")? {
        account = account.interpreter(&id)?;
    }
    life.finish(at, Hosted::builder(account))
}

#[cfg(feature = "langsmith")]
pub(super) fn langsmith(mut at: Location, site: Site) -> Result<Source> {
    let life = Lifecycle::new(&at, &site, "");
    let account = agentfs_langsmith::Client::from_env()?.sandboxes();
    let account = account.apply(image(&mut at, Some("snapshot"))?, |it, name| it.snapshot(name));
    life.finish(at, Hosted::builder(account))
}
