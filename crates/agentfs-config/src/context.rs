//! For whom a configuration is opened, and the connections that all its mounts and identities share.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use agentfs_core::Result;
use agentfs_kit::{Namespace, catalog, namespace_key, unblock};
use agentfs_policy::{Approver, AuditSink, JsonLines, Tracing};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    host::make_private_dir,
    location::{Kind, Location},
    plugins::Plugins,
    schemes::{self, Site},
    source::Source,
    template::Vars,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Context {
    pub(crate) vars: Vars,
    pub(crate) thread: Option<String>,
    pub(crate) draft: Option<String>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) live_indexes: bool,
    pub(crate) plugins: Plugins,
    pub(crate) purpose: Purpose,
    pub(crate) connections: Arc<Connections>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Purpose {
    /// The one user of this run.
    #[default]
    Alone,
    /// One of a layout's identities.
    Tenant,
    /// Nobody, to find a layout's faults at the start. What it has to make goes in this directory.
    Trial(PathBuf),
}

#[derive(Default)]
pub(crate) struct Connections {
    /// By their [keys](Location::connection_key).
    sources: Mutex<HashMap<String, Arc<OnceCell<Source>>>>,
    audit: OnceCell<Arc<dyn AuditSink>>,
}

impl Context {
    /// Connections last as long as what is opened with them, and not as long as an opener does.
    pub(crate) fn unconnected(&self) -> Self {
        Self { connections: Arc::default(), ..self.clone() }
    }

    pub(crate) fn is_trial(&self) -> bool {
        matches!(self.purpose, Purpose::Trial(_))
    }

    /// The site of a URL that is mounted nowhere.
    pub(crate) fn site(&self) -> Site {
        let is_tenant = self.purpose == Purpose::Tenant;
        Site { live_index: self.live_indexes, is_tenant, ..Site::default() }
    }

    /// Opens this identity's part of `location`.
    pub(crate) async fn open(&self, location: &Location, mut site: Site) -> Result<Source> {
        let only_reads = location.read_only || site.only_reads;
        let mut namespace = location.namespace_for(&self.vars)?;
        let mut location = location.clone();
        // A sandbox's `/workspace` is the namespace's directory, where `disk:` would have it too.
        if let Kind::Sandbox(dir) | Kind::Container(dir) = &mut location.kind
            && let Some(namespace) = namespace.take()
        {
            let all = self.connect(Location::disk(&*dir), Site::default()).await?;
            self.record_name(&all, &namespace).await?;
            match &self.purpose {
                Purpose::Trial(instead) => dir.clone_from(instead),
                _ => dir.push(namespace_key(&namespace)),
            }
            make_private_dir(dir.clone()).await?;
            // An index for each of many tenants would use up the system's watches.
            site.live_index &= self.purpose == Purpose::Alone;
        }
        let read_only = location.read_only;
        let mut source = self.connect(location, site).await?;
        if let Some(for_readers) = source.for_readers.take().filter(|_| only_reads) {
            source = Arc::unwrap_or_clone(for_readers);
        }
        if let Some(namespace) = namespace.as_ref().filter(|_| !only_reads) {
            self.record_name(&source, namespace).await?;
        }
        let namespace = namespace.map(|it| it.components().to_vec()).unwrap_or_default();
        Ok(Source { namespace, read_only, ..source })
    }

    /// Many identities can use one opening of a store. Scratch and commands are each one's own.
    pub(crate) async fn connect(&self, location: Location, site: Site) -> Result<Source> {
        if !location.kind.is_store() && location.kind != Kind::Hub {
            return schemes::open(location, site, &self.plugins).await;
        }
        let key = location.connection_key();
        let slot = self.connections.sources.lock().entry(key).or_default().clone();
        slot.get_or_try_init(|| schemes::open(location, site, &self.plugins)).await.cloned()
    }

    /// Notes which namespace a key stands for, in a store that does not do so itself as it writes.
    async fn record_name(&self, store: &Source, namespace: &Namespace) -> Result<()> {
        match &store.catalog {
            Some(all) if store.knows_only_keys && !self.is_trial() => {
                catalog::record_name(&*all.files(catalog::NAMES)?, namespace).await
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn audit_sink(&self, file: Option<PathBuf>) -> Result<Arc<dyn AuditSink>> {
        let open = || async {
            let sink: Arc<dyn AuditSink> = match file {
                Some(file) => Arc::new(unblock(move || JsonLines::open(file)).await?),
                None => Arc::new(Tracing),
            };
            Ok(sink)
        };
        self.connections.audit.get_or_try_init(open).await.cloned()
    }
}

// The keys may hold passwords.
agentfs_kit::debug_only!(Connections {});
