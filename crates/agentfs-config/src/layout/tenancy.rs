//! Seeing to it that no choice of variables leads one identity to another's files (rule N5).

use std::{collections::BTreeSet, path::Path};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::Namespace;

use crate::{
    error::invalid,
    location::{Kind, Location},
    resolved::Resolved,
    template::{Template, Vars},
};

/// What a configuration's URLs say about who has which files.
#[derive(Debug, Default)]
pub(crate) struct Tenancy {
    /// The variables that each identity must give, since the opener has not set them.
    pub(super) variables: BTreeSet<String>,
    pub(super) has_own_sandboxes: bool,
    /// The first mount that all identities could change, unless the configuration says they may.
    shared_by_accident: Option<VirtualPath>,
    uses: Vec<StoreUse>,
}

/// One URL's use of a store.
#[derive(Debug)]
struct StoreUse {
    /// How an error names it.
    entry: String,
    /// It has files that the tools see. If not, it has threads, history, drafts or documents' text,
    /// which keep each identity's records apart by themselves, under a hash.
    is_mount: bool,
    /// What tells its store from others. It ends in `/`, so a store inside another starts with it.
    store: String,
    /// Whether the store's namespaces are directories, which show to whoever has the whole of it.
    is_tree: bool,
    namespace: Vec<Template>,
}

impl Tenancy {
    /// It blocks. `fixed` has the variables that are the same for all.
    pub(crate) fn of(config: &Resolved, fixed: &Vars) -> Result<Self> {
        let mut tenancy = Self::default();
        let mut has_private_mount = false;
        for mount in &config.mounts {
            let location = &mount.location;
            if location.kind.is_each_identitys_own() {
                has_private_mount = true;
                continue;
            }
            let is_shared = location.variables().all(|name| fixed.contains_key(name));
            let is_writable = !config.read_only && !location.read_only;
            has_private_mount |= !is_shared;
            if is_shared && is_writable && !config.shared_on_purpose.contains(&mount.prefix) {
                tenancy.shared_by_accident.get_or_insert_with(|| mount.prefix.clone());
            }
            tenancy.has_own_sandboxes |=
                location.kind.workspace().is_some() && !location.namespace.is_empty();
            tenancy.uses.push(StoreUse::of(mount.name(), true, location));
        }
        if has_private_mount && copies_mounts_to_one_machine(config) {
            return Err(invalid(
                "every identity would have the same sandbox, and its own mounts would be copied \
                 there for the others to read. Have a sandbox made for each, or add mounts=off",
            ));
        }
        let named = &config.stores;
        let of_threads = config.thread_stores().into_iter().map(|store| ("threads", store));
        for (entry, store) in of_threads.chain([
            ("history", named.history.as_ref()),
            ("drafts", named.drafts.as_ref()),
            ("documents", named.documents.as_ref()),
        ]) {
            tenancy.uses.extend(store.map(|store| StoreUse::of(entry.to_owned(), false, store)));
        }
        for (ours, theirs) in tenancy.pairs() {
            ours.check_apart_from(theirs)?;
        }

        let who = config.audit.as_ref().and_then(|audit| audit.who.as_ref());
        let templates = tenancy.uses.iter().flat_map(|it| &it.namespace).chain(who);
        let named = templates.flat_map(Template::variables);
        tenancy.variables = named.filter(|it| !fixed.contains_key(*it)).map(Into::into).collect();
        Ok(tenancy)
    }

    /// Fails if every identity could change a mount that the configuration does not say they share.
    pub(crate) fn check_sharing(&self) -> Result<()> {
        let Some(mount) = &self.shared_by_accident else { return Ok(()) };
        let prefix = mount.dir_prefix();
        Err(invalid(format!(
            "every tenant could change the files at {prefix}, and see the others'. Add to its URL \
             a namespace with a variable, as in namespace={{tenant}}, or read_only=true. If it is \
             meant, put shared = [{prefix:?}] under [server]"
        )))
    }

    /// Fails unless an identity with these variables may be bound.
    pub(crate) fn admit(&self, vars: &Vars) -> Result<()> {
        let refuse = |why: String| Error::new(ErrorKind::PermissionDenied, why);
        if let Some(name) = self.variables.iter().find(|name| !vars.contains_key(*name)) {
            return Err(refuse(format!("the identity has no variable {name:?}")));
        }
        if let Some((name, _)) = vars.iter().find(|(_, value)| value.is_empty()) {
            return Err(refuse(format!("the identity's variable {name:?} is empty")));
        }
        for used in self.uses.iter().filter(|used| !used.namespace.is_empty()) {
            Namespace::new(used.fill(vars)?)
                .map_err(|error| refuse(format!("the identity cannot be used: {error}")))?;
        }
        // With `{user}` and `shared` on one store, it is the user named "shared" who gives way.
        for (ours, theirs) in self.pairs() {
            if ours.competes_with(theirs)
                && ours.has_variables()
                && ours.fixed_bytes() <= theirs.fixed_bytes()
                && theirs.could_be(&ours.fill(vars)?)
            {
                return Err(refuse(format!(
                    "the identity cannot be used: its namespace for {} is one that {} has",
                    ours.entry, theirs.entry
                )));
            }
        }
        Ok(())
    }

    /// Each use with each other, both ways round.
    fn pairs(&self) -> impl Iterator<Item = (&StoreUse, &StoreUse)> {
        let all = self.uses.iter().flat_map(|ours| self.uses.iter().map(move |it| (ours, it)));
        all.filter(|(ours, theirs)| !std::ptr::eq(*ours, *theirs))
    }
}

/// Whether the default backend would copy the other mounts to a machine that exists already.
fn copies_mounts_to_one_machine(config: &Resolved) -> bool {
    let Location { kind, url, .. } = config.backend();
    let copies = match url.peek("mounts").next() {
        Some(way) => !way.eq_ignore_ascii_case("off"),
        None => config.confine_commands || !matches!(&url.scheme[..], "remote" | "langsmith"),
    };
    *kind == Kind::Machine && copies
}

impl StoreUse {
    /// It blocks.
    fn of(entry: String, is_mount: bool, location: &Location) -> Self {
        let Location { kind, url, place, namespace, .. } = location;
        let store = match (kind, kind.host_dir()) {
            (_, Some(path)) => real_path(path),
            (Kind::Sqlite(path), _) => real_path(path),
            (Kind::Bucket, _) => format!("{}:{}", url.scheme, url.target),
            // A server has many addresses and users, so any two URLs of its kind may be one store.
            (Kind::Postgres | Kind::Redis, _) => format!("{kind:?}"),
            // So may any two of a scheme whose spellings are not known here.
            (Kind::Plugin, _) => format!("{}:", url.scheme),
            _ => place.clone(),
        };
        let store = format!("{}/", store.trim_end_matches('/'));
        let is_tree = kind.host_dir().is_some() || matches!(kind, Kind::Bucket | Kind::Plugin);
        Self { entry, is_mount, store, is_tree, namespace: namespace.clone() }
    }

    fn has_variables(&self) -> bool {
        self.namespace.iter().flat_map(Template::variables).next().is_some()
    }

    /// How much of its namespace is plain text. Of two uses that could have the same namespace, the
    /// one with less gives way.
    fn fixed_bytes(&self) -> usize {
        self.namespace.iter().map(Template::fixed_bytes).sum()
    }

    fn fill(&self, vars: &Vars) -> Result<Vec<String>> {
        self.namespace.iter().map(|component| component.fill(vars)).collect()
    }

    /// Whether some variables would give it this namespace.
    fn could_be(&self, namespace: &[String]) -> bool {
        self.namespace.len() == namespace.len()
            && self.namespace.iter().zip(namespace).all(|(own, text)| own.could_be(text))
    }

    /// Whether the two choose their namespaces in one store, and in different ways.
    fn competes_with(&self, other: &Self) -> bool {
        self.store == other.store && self.namespace != other.namespace
    }

    /// Fails if this would show `other`'s files, whatever the variables are.
    fn check_apart_from(&self, other: &Self) -> Result<()> {
        let ours = &self.entry;
        let theirs = &other.entry;
        let is_above =
            self.is_tree && self.namespace.is_empty() && other.store.starts_with(&self.store);
        let is_same = self.store == other.store && self.namespace == other.namespace;
        if self.is_mount && !other.is_mount && (is_above || is_same) {
            return Err(invalid(format!(
                "{ours} could show every identity's {theirs}. Give that store a directory or a \
                 namespace of its own, as in &namespace={theirs}"
            )));
        }
        if is_above && self.is_mount && other.has_variables() {
            return Err(invalid(format!(
                "{ours} holds all the namespaces of {theirs}, so each identity would see the \
                 others' files. Give them directories apart"
            )));
        }
        if self.competes_with(other)
            && self.has_variables()
            && self.fixed_bytes() == other.fixed_bytes()
            && other.could_be(&Vec::from_iter(self.namespace.iter().map(Template::as_written)))
        {
            return Err(invalid(format!(
                "{ours} and {theirs} could have the same namespace for two identities. Add a \
                 component to one, as in &namespace=NAME"
            )));
        }
        Ok(())
    }
}

fn real_path(path: &Path) -> String {
    path.canonicalize().as_deref().unwrap_or(path).to_string_lossy().into_owned()
}
