//! The stores that a layout keeps beside its files: for history, drafts, and documents' text.

use std::path::{Path, PathBuf};

use agentfs_composite::{RealFiles, Subtree};
use agentfs_core::{Result, VirtualPath};

use crate::{
    context::Context,
    error::{invalid, within},
    host::{data_dir, database_files, make_private_dir},
    key::{key, pairs},
    location::{Kind, Location},
    mounts::{self, Places},
    resolved::Resolved,
    source::Source,
};

#[derive(Clone, Copy)]
pub(crate) struct SideStores<'a> {
    pub(crate) context: &'a Context,
    pub(crate) config: &'a Resolved,
    pub(crate) places: &'a Places,
    /// The project's part of our data, if the stores are a project's.
    pub(crate) project: Option<&'a Path>,
}

impl<'a> SideStores<'a> {
    pub(crate) fn new(context: &'a Context, config: &'a Resolved, places: &'a Places) -> Self {
        Self { context, config, places, project: config.project_data() }
    }

    /// The same, for the history of the real files, which the default layout shares with a project.
    pub(crate) fn of_real_files(self) -> Self {
        Self { project: self.config.history_home.as_deref(), ..self }
    }

    pub(crate) async fn history(&self) -> Result<Source> {
        self.open("history", self.config.stores.history.clone()).await
    }

    pub(crate) async fn drafts(&self) -> Result<Source> {
        self.open("drafts", self.config.drafts_store().cloned()).await
    }

    pub(crate) async fn open(&self, name: &str, named: Option<Location>) -> Result<Source> {
        let (location, context) = self.locate(name, named).map_err(within(name))?;
        open_side_store(name, location, &context, self.places).await.map_err(within(name))
    }

    /// Where a store is, and the context to open it in.
    pub(crate) fn locate(
        &self,
        name: &str,
        named: Option<Location>,
    ) -> Result<(Location, Context)> {
        match named {
            Some(location) => Ok((location, self.context.clone())),
            // A default store is one identity's own, and must close when that is evicted.
            None => Ok((self.default_location(name)?, self.context.unconnected())),
        }
    }

    /// A directory in the user's data, for this project or this very layout.
    fn default_location(&self, name: &str) -> Result<Location> {
        // Files that end with the process need no record that outlasts it.
        let is_in_memory = self.places.values().all(|place| place.starts_with("state:"));
        let mut location = Location::state();
        if !self.context.is_trial() && (!is_in_memory || self.context.thread.is_some()) {
            location = Location::disk(match self.project {
                Some(dir) => dir.join(name),
                None => data_dir()?.join("layouts").join(key(pairs(self.places))).join(name),
            });
            // Two more syncs would double the time of an edit. A draft's files are the only copy.
            location.url.default_to("sync", name == "drafts");
        }
        // A draft must hold any file that a mount can, and a journal's own files may be larger than
        // a mount's low limit.
        let limit = &mut location.settings.max_file_bytes;
        *limit = self.config.max_file_bytes().max(*limit);
        Ok(location)
    }

    /// The directory of a store for these variables and these mounts, in whatever thread or draft.
    pub(crate) fn top_for_all_threads(&self) -> Result<VirtualPath> {
        VirtualPath::parse(&key(pairs(self.places).chain(pairs(&self.context.vars))))
    }

    /// A store may be shared, but each project, thread and set of variables has its own directory.
    pub(crate) fn top(&self) -> Result<VirtualPath> {
        let project = self.project.and_then(Path::file_name).and_then(|it| it.to_str());
        let whose = [project, self.context.thread.as_deref()].map(Option::unwrap_or_default);
        VirtualPath::parse(&key(whose.into_iter().chain(pairs(&self.context.vars))))
    }

    pub(crate) fn part(&self, store: &Source, dir: &str) -> Result<Subtree> {
        part_of(store, &self.top()?.join(dir)?)
    }
}

pub(crate) fn part_of(store: &Source, dir: &VirtualPath) -> Result<Subtree> {
    Ok(Subtree::new(store.backend(None)?, dir.as_str())?.real_files(RealFiles::AsTheyAre))
}

/// `places` are those of the layout's own mounts, with which it may share nothing.
pub(crate) async fn open_side_store(
    name: &str,
    location: Location,
    context: &Context,
    places: &Places,
) -> Result<Source> {
    if let Kind::Disk(dir) = &location.kind {
        make_private_dir(dir.clone()).await?;
    }
    // A draft's files keep the modes that they will be applied with.
    let location = if name == "drafts" { location } else { location.private() };
    let alone = Resolved::of_backend(location);
    let mount = &alone.mounts[0];
    let source = Box::pin(mounts::open(context, &alone, mount)).await?;
    let place = mounts::place(&mount.location, &source, &*source.backend(None)?);
    if mount.location.kind != Kind::State && places.values().any(|it| *it == place) {
        return Err(invalid(
            "its store is also mounted. Give it a file, a prefix or a namespace of its own",
        ));
    }
    Ok(source)
}

/// Where on this host the named stores are. Other runs use them, whether or not this one does.
pub(crate) async fn own_files(context: &Context, config: &Resolved) -> Result<Vec<PathBuf>> {
    let stores = &config.stores;
    let mut own = Vec::new();
    let cache = config.documents_cache();
    let of_threads =
        config.thread_stores().into_iter().flatten().filter(|it| it.kind == Kind::Plugin);
    for store in
        Vec::from_iter(stores.history.iter().chain(&stores.drafts).chain(&cache).chain(of_threads))
    {
        match &store.kind {
            Kind::Sqlite(file) => own.extend(database_files(file.clone()).await?),
            Kind::Disk(dir) => own.push(dir.clone()),
            // Only its scheme knows where that is.
            Kind::Plugin => {
                own.extend(context.connect(store.clone(), context.site()).await?.own_files)
            }
            _ => {}
        }
    }
    Ok(own)
}
