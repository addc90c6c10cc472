//! The modes and links of a copy on another machine, whose backend offers only files.
//!
//! Each request there is a script, so they are read all at once, and modes are set in batches.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    time::UNIX_EPOCH,
};

use agentfs_core::{
    Action, Backend, CallContext, ErrorKind, GlobOptions, Node, NodeKind, Nodes, Outcome, Result,
    Version, VirtualPath, async_trait,
};
use agentfs_remote::internal::RemoteCopy;
use tokio::sync::Mutex;

#[derive(Debug)]
pub(super) struct FarNodes {
    copy: RemoteCopy,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    links: HashMap<VirtualPath, PathBuf>,
    /// A change of mode gives a file a new version, so a mode holds for as long as that does.
    modes: HashMap<VirtualPath, (Option<Version>, u32)>,
    /// The modes that files are yet to be given.
    unset: HashMap<VirtualPath, u32>,
}

fn link() -> Node {
    Node::new(NodeKind::Link, 0o777, UNIX_EPOCH)
}

impl FarNodes {
    pub(super) fn new(copy: RemoteCopy) -> Self {
        Self { copy, known: Mutex::default() }
    }

    /// Sets the modes that have been asked for. What fails is tried again by the next call.
    pub(super) async fn flush(&self) -> Result<()> {
        let mut known = self.known.lock().await;
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (file, mode) in &known.unset {
            batches.entry(*mode).or_default().push(file.clone());
        }
        for (mode, files) in batches {
            self.copy.set_mode(&files, mode).await?;
        }
        known.unset.clear();
        Ok(())
    }

    async fn list_all(&self, dir: &VirtualPath) -> Result<Outcome> {
        self.flush().await?;
        let found = match self.copy.0.glob(dir, GlobOptions::all()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
            found => found?,
        };
        let links = self.copy.links(dir).await?;
        let mut known = self.known.lock().await;
        let is_known = |path, version| known.modes.get(path).is_some_and(|(at, _)| at == version);
        let unknown = found.files.iter().filter(|file| !is_known(&file.path, &file.version));
        let unknown = Vec::from_iter(unknown.map(|file| file.path.clone()));
        let modes = HashMap::<_, _>::from_iter(self.copy.modes(&unknown).await?);

        known.links.retain(|path, _| !path.starts_with(dir));
        let mut nodes = Vec::from_iter(links.iter().map(|(path, _)| (path.clone(), link())));
        known.links.extend(links);
        for file in &found.files {
            if let Some(mode) = modes.get(&file.path) {
                known.modes.insert(file.path.clone(), (file.version.clone(), *mode));
            }
            let mut node = Node::from(file);
            if let Some((_, mode)) = known.modes.get(&file.path) {
                (node.mode, node.is_implied) = (*mode, false);
            }
            nodes.push((file.path.clone(), node));
        }
        let named =
            |(path, node): (VirtualPath, _)| Some((path.relative_to(dir)?.to_owned(), Some(node)));
        let unnameable = found.gaps.skipped.len() + usize::from(found.gaps.timed_out);
        Ok(Outcome::Children {
            children: nodes.into_iter().filter_map(named).collect(),
            unnameable,
        })
    }
}

#[async_trait]
impl Nodes for FarNodes {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        _: CallContext,
    ) -> Result<Option<Outcome>> {
        if let Action::ListAll(_) = action {
            return self.list_all(path).await.map(Some);
        }
        let mut known = self.known.lock().await;
        Ok(match action {
            Action::ReadLink => known.links.get(path).cloned().map(Outcome::Target),
            Action::MakeLink(target) => {
                self.copy.set_link(path, Some(target.clone())).await?;
                known.links.insert(path.clone(), target);
                Some(Outcome::Node(link()))
            }
            Action::Remove if known.links.contains_key(path) => {
                self.copy.set_link(path, None).await?;
                known.links.remove(path);
                Some(Outcome::Done)
            }
            Action::Change(change) if let Some(mode) = change.mode => {
                // Its owner can always write it, or the next version could not be sent there.
                let mode = (mode & 0o777) | 0o600;
                known.unset.insert(path.clone(), mode);
                Some(Outcome::Node(Node::new(NodeKind::File, mode, UNIX_EPOCH)))
            }
            _ => None,
        })
    }
}
