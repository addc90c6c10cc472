//! A zip of XML parts, and the relations by which Office's parts name each other.

use std::{
    collections::BTreeMap,
    io::{BufReader, Cursor, Read},
};

use zip::ZipArchive;

use super::xml::{self, Element};
use crate::{
    limits::Budget,
    view::{Extracted, Unreadable, broken},
};

pub(super) struct Package<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    /// Each part's index, by its name in lower case, since programs differ in that.
    parts: BTreeMap<String, usize>,
    budget: &'a Budget,
}

/// The parts that one part names, by their ids: for each, its kind and its name.
pub(super) struct Relations(BTreeMap<String, (String, String)>);

impl Relations {
    pub(super) fn target(&self, id: Option<&str>) -> Extracted<&str> {
        let found = id.and_then(|id| self.0.get(id)).ok_or(Unreadable::Broken)?;
        Ok(&found.1)
    }

    pub(super) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.0.values().filter(move |it| it.0 == kind).map(|it| &it.1[..])
    }
}

impl<'a> Package<'a> {
    pub(super) fn open(bytes: &'a [u8], budget: &'a Budget) -> Extracted<Self> {
        let zip = ZipArchive::new(Cursor::new(bytes)).map_err(broken)?;
        let name_of = |index| {
            Some((zip.name_for_index(index)?.ok()?.replace('\\', "/").to_lowercase(), index))
        };
        let parts = (0..zip.len()).filter_map(name_of).collect();
        Ok(Self { zip, parts, budget })
    }

    pub(super) fn has(&self, part: &str) -> bool {
        self.parts.contains_key(&part.to_lowercase())
    }

    /// As [`xml::stream`], with the names of the elements that are wanted whole.
    pub(super) fn stream(
        &self,
        part: &str,
        whole: &[&str],
        visit: impl FnMut(Element) -> Extracted<()>,
    ) -> Extracted<()> {
        self.read(part, |name| whole.contains(&name), visit)
    }

    pub(super) fn tree(&self, part: &str) -> Extracted<Element> {
        let mut root = None;
        let keep = |element| {
            root = Some(element);
            Ok(())
        };
        self.read(part, |_| true, keep)?;
        root.ok_or(Unreadable::Broken)
    }

    /// Those of the package itself, if `part` is empty.
    pub(super) fn relations(&self, part: &str) -> Extracted<Relations> {
        let (dir, name) = part.rsplit_once('/').unwrap_or(("", part));
        let list = resolve(dir, &format!("_rels/{name}.rels"));
        let mut relations = BTreeMap::new();
        if self.has(&list) {
            for relation in self.tree(&list)?.children() {
                let [id, kind, target] =
                    ["Id", "Type", "Target"].map(|it| relation.attribute(it).unwrap_or_default());
                let kind = kind.rsplit('/').next().unwrap_or_default();
                let target = resolve(dir, target);
                // The others are links, or parts that a careless program has dropped.
                if self.has(&target) {
                    relations.insert(id.to_owned(), (kind.to_owned(), target));
                }
            }
        }
        Ok(Relations(relations))
    }

    fn read(
        &self,
        part: &str,
        is_whole: impl Fn(&str) -> bool,
        visit: impl FnMut(Element) -> Extracted<()>,
    ) -> Extracted<()> {
        let index = *self.parts.get(&part.to_lowercase()).ok_or(Unreadable::Broken)?;
        // Clones share the directory, and each has a position of its own.
        let mut zip = self.zip.clone();
        let file = zip.by_index(index).map_err(broken)?;
        // A part that is larger than it says is cut off there, and so is found broken.
        let size = file.size();
        self.budget.expand(size)?;
        xml::stream(BufReader::new(file.take(size.saturating_add(1))), self.budget, is_whole, visit)
    }
}

/// The name of the part that `target` leads to from the directory `dir`.
fn resolve(dir: &str, target: &str) -> String {
    let dir = if target.starts_with('/') { "" } else { dir };
    let mut names = Vec::new();
    for name in dir.split('/').chain(target.split('/')) {
        match name {
            "" | "." => {}
            ".." => {
                names.pop();
            }
            _ => names.push(name),
        }
    }
    names.join("/")
}
