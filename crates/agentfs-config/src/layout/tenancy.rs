//! Seeing to it that no choice of variables leads one identity to another's files (rule N5).

use std::collections::{BTreeMap, BTreeSet};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::Namespace;

use crate::{
    Config, invalid, mounts, schemes, threads,
    url::{Url, check_one_variable},
    within,
};

type Vars = BTreeMap<String, String>;

/// A server has many addresses and users, so any two URLs of one of these kinds may be one store.
const SERVERS: [&str; 2] = ["postgres", "redis"];

/// What a configuration's URLs say about who has which files.
#[derive(Debug, Default)]
pub(super) struct Tenancy {
    /// The variables that each identity must give, since the opener has not set them.
    pub(super) variables: BTreeSet<String>,
    pub(super) shared_mounts: Vec<VirtualPath>,
    pub(super) has_own_sandboxes: bool,
    uses: Vec<StoreUse>,
}

/// One URL's use of a store.
#[derive(Debug)]
struct StoreUse {
    /// How an error names it.
    entry: String,
    role: Role,
    /// What tells its store from others. It ends in `/`, so a store inside another starts with it.
    store: String,
    /// Whether the store's namespaces are directories, which show to whoever has the whole of it.
    is_tree: bool,
    namespace: Vec<Component>,
}

/// What a store is used for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    /// Files that the tools see.
    Mount,
    /// Threads, history, drafts or documents' text. These keep each identity's records apart by
    /// themselves, under a hash.
    Records,
}

/// Some text, with at most one variable in it.
#[derive(Debug)]
struct Component {
    before: String,
    variable: Option<String>,
    after: String,
}

impl Config {
    /// Fails unless an identity with these variables could be bound. It blocks.
    pub(crate) fn admit(&self, vars: &Vars) -> Result<()> {
        Tenancy::of(self, &Vars::new())?.admit(vars)
    }
}

impl Tenancy {
    /// It blocks. `fixed` has the variables that are the same for all.
    pub(super) fn of(config: &Config, fixed: &Vars) -> Result<Self> {
        let mut tenancy = Self::default();
        let mut shares_machine = false;
        let mut has_private_mount = false;
        for (prefix, text) in mounts::entries(config)? {
            let entry = mounts::entry_name(&prefix);
            let mut url = Url::parse(text).map_err(|error| within(&entry, error))?;
            shares_machine |= prefix.is_root()
                && schemes::copies_mounts_to_named_machine(&url, config.confine_commands);
            if schemes::is_each_identitys_own(&url) {
                has_private_mount = true;
                continue;
            }
            let is_writable = !config.read_only && !url.flag("read_only", false)?;
            let used = StoreUse::of(&entry, Role::Mount, text)?;
            let is_shared = used.variables().all(|name| fixed.contains_key(name));
            has_private_mount |= !is_shared;
            if is_writable && is_shared {
                tenancy.shared_mounts.push(prefix);
            }
            tenancy.has_own_sandboxes |=
                schemes::has_workspace_dir(&url) && !used.namespace.is_empty();
            tenancy.uses.push(used);
        }
        if shares_machine && has_private_mount {
            return Err(invalid(
                "every identity would have the same sandbox, and its own mounts would be copied \
                 there for the others to read. Have a sandbox made for each, or add mounts=off",
            ));
        }
        for text in threads::named_stores(config)? {
            tenancy.uses.push(StoreUse::of("threads", Role::Records, &text)?);
        }
        let history = config.history.as_ref().and_then(|entry| entry.store.as_ref());
        let cache = config.documents.as_ref().and_then(|entry| entry.cache.as_ref());
        for (entry, text) in
            [("history", history), ("drafts", config.drafts.store.as_ref()), ("documents", cache)]
        {
            if let Some(text) = text {
                tenancy.uses.push(StoreUse::of(entry, Role::Records, text)?);
            }
        }
        for (ours, theirs) in tenancy.pairs() {
            ours.check_apart_from(theirs)?;
        }

        let who = config.audit.as_ref().and_then(|entry| entry.who.as_deref()).unwrap_or_default();
        let in_who = who.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let named = tenancy.uses.iter().flat_map(StoreUse::variables).chain(in_who);
        tenancy.variables = named.filter(|it| !fixed.contains_key(*it)).map(Into::into).collect();
        Ok(tenancy)
    }

    /// Fails if every identity could change a mount that `config` does not say they share.
    pub(super) fn check_sharing(&self, config: &Config) -> Result<()> {
        let listed = config.shared_on_purpose()?;
        let Some(mount) = self.shared_mounts.iter().find(|mount| !listed.contains(mount)) else {
            return Ok(());
        };
        let prefix = mount.dir_prefix();
        Err(invalid(format!(
            "every tenant could change the files at {prefix}, and see the others'. Add to its URL \
             a namespace with a variable, as in namespace={{tenant}}, or read_only=true. If it is \
             meant, put shared = [{prefix:?}] under [server]"
        )))
    }

    /// Fails unless an identity with these variables may be bound.
    pub(super) fn admit(&self, vars: &Vars) -> Result<()> {
        let refuse = |why: String| Error::new(ErrorKind::PermissionDenied, why);
        if let Some(name) = self.variables.iter().find(|name| !vars.contains_key(*name)) {
            return Err(refuse(format!("the identity has no variable {name:?}")));
        }
        if let Some((name, _)) = vars.iter().find(|(_, value)| value.is_empty()) {
            return Err(refuse(format!("the identity's variable {name:?} is empty")));
        }
        for used in self.uses.iter().filter(|used| !used.namespace.is_empty()) {
            Namespace::new(used.fill(vars))
                .map_err(|error| refuse(format!("the identity cannot be used: {error}")))?;
        }
        // With `{user}` and `shared` on one store, it is the user named "shared" who gives way.
        for (ours, theirs) in self.pairs() {
            if ours.competes_with(theirs)
                && ours.variables().next().is_some()
                && ours.fixed_bytes() <= theirs.fixed_bytes()
                && theirs.could_be(&ours.fill(vars))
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

impl StoreUse {
    fn of(entry: &str, role: Role, text: &str) -> Result<Self> {
        let read = || {
            let mut url = Url::parse(text)?;
            let is_dir =
                matches!(&url.scheme[..], "disk" | "shell") || schemes::has_workspace_dir(&url);
            let is_tree = is_dir || schemes::is_bucket(&url);
            let store = if is_dir && !url.flag("virtual_mode", true)? {
                "/".to_owned()
            } else if is_dir || url.scheme == "sqlite" {
                let path = url.path()?;
                path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
            } else if is_tree {
                format!("{}:{}", url.scheme, url.target)
            } else if let Some(kind) = SERVERS.iter().find(|kind| url.scheme.starts_with(**kind)) {
                (*kind).to_owned()
            } else {
                url.place().to_owned()
            };
            let store = format!("{}/", store.trim_end_matches('/'));
            let namespace = url.all("namespace").into_iter().map(|it| Component::parse(&it));
            Ok(Self {
                entry: entry.into(),
                role,
                store,
                is_tree,
                namespace: namespace.collect::<Result<_>>()?,
            })
        };
        read().map_err(|error| within(entry, error))
    }

    fn variables(&self) -> impl Iterator<Item = &str> {
        self.namespace.iter().filter_map(|component| component.variable.as_deref())
    }

    fn is_mount(&self) -> bool {
        self.role == Role::Mount
    }

    /// How much of its namespace is plain text. Of two uses that could have the same namespace, the
    /// one with less gives way.
    fn fixed_bytes(&self) -> usize {
        self.namespace.iter().map(|it| it.before.len() + it.after.len()).sum()
    }

    fn fill(&self, vars: &Vars) -> Vec<String> {
        self.namespace.iter().map(|component| component.fill(vars)).collect()
    }

    /// Whether some variables would give it this namespace.
    fn could_be(&self, namespace: &[String]) -> bool {
        self.namespace.len() == namespace.len()
            && self.namespace.iter().zip(namespace).all(|(own, text)| own.could_be(text))
    }

    /// Whether the two choose their namespaces in one store, and in different ways.
    fn competes_with(&self, other: &Self) -> bool {
        self.store == other.store && self.template() != other.template()
    }

    /// Its namespace as it was written, with `{name}` for each variable.
    fn template(&self) -> Vec<String> {
        self.fill(&self.variables().map(|name| (name.to_owned(), format!("{{{name}}}"))).collect())
    }

    /// Fails if this would show `other`'s files, whatever the variables are.
    fn check_apart_from(&self, other: &Self) -> Result<()> {
        let ours = &self.entry;
        let theirs = &other.entry;
        let is_above =
            self.is_tree && self.namespace.is_empty() && other.store.starts_with(&self.store);
        let is_same = self.store == other.store && self.template() == other.template();
        if self.is_mount() && !other.is_mount() && (is_above || is_same) {
            return Err(invalid(format!(
                "{ours} could show every identity's {theirs}. Give that store a directory or a \
                 namespace of its own, as in &namespace={theirs}"
            )));
        }
        if is_above && self.is_mount() && other.variables().next().is_some() {
            return Err(invalid(format!(
                "{ours} holds all the namespaces of {theirs}, so each identity would see the \
                 others' files. Give them directories apart"
            )));
        }
        if self.competes_with(other)
            && self.variables().next().is_some()
            && self.fixed_bytes() == other.fixed_bytes()
            && other.could_be(&self.template())
        {
            return Err(invalid(format!(
                "{ours} and {theirs} could have the same namespace for two identities. Add a \
                 component to one, as in &namespace=NAME"
            )));
        }
        Ok(())
    }
}

impl Component {
    fn parse(template: &str) -> Result<Self> {
        let Some((before, rest)) = template.split_once('{') else {
            return Ok(Self { before: template.into(), variable: None, after: String::new() });
        };
        let (name, after) = rest.split_once('}').ok_or_else(|| invalid("a { is never closed"))?;
        check_one_variable(template)?;
        Ok(Self { before: before.into(), variable: Some(name.into()), after: after.into() })
    }

    fn fill(&self, vars: &Vars) -> String {
        let value = self.variable.as_ref().and_then(|name| vars.get(name));
        format!("{}{}{}", self.before, value.map_or("", String::as_str), self.after)
    }

    fn could_be(&self, text: &str) -> bool {
        let middle = text.strip_prefix(&self.before).and_then(|it| it.strip_suffix(&self.after));
        middle.is_some_and(|value| value.is_empty() == self.variable.is_none())
    }
}
