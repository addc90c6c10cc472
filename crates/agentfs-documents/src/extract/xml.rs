//! XML as small trees, so that a sheet of a million rows is never held whole.
//!
//! Names are compared without their prefixes. Entities that a file declares are never expanded.

use std::{io::BufRead, str::FromStr};

use quick_xml::{
    Reader, XmlVersion,
    escape::resolve_predefined_entity,
    events::{BytesStart, Event},
};

use crate::{
    limits::Budget,
    view::{Extracted, Unreadable, broken},
};

/// It bounds every recursion over a tree.
const MAX_DEPTH: usize = 200;
const MAX_TREE_BYTES: usize = 128 << 20;
/// About what a node or an attribute takes beyond its text.
const OVERHEAD_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Element {
    pub(super) name: String,
    /// The names keep their prefixes.
    attributes: Vec<(String, String)>,
    pub(super) nodes: Vec<Node>,
}

#[derive(Debug)]
pub(super) enum Node {
    Element(Element),
    Text(String),
}

impl Element {
    fn new(tag: &BytesStart) -> Extracted<Self> {
        let mut attributes = Vec::new();
        // The check for duplicates takes the square of their number.
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(broken)?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(broken)?;
            attributes.push((String::from_utf8_lossy(attribute.key.as_ref()).into(), value.into()));
            if attributes.len() > MAX_TREE_BYTES / OVERHEAD_BYTES {
                return Err(Unreadable::TooComplex);
            }
        }
        let name = String::from_utf8_lossy(tag.local_name().as_ref()).into();
        Ok(Self { name, attributes, nodes: Vec::new() })
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|(key, _)| key.rsplit(':').next() == Some(name));
        found.map(|(_, value)| &value[..])
    }

    pub(super) fn number<T: FromStr>(&self, attribute: &str) -> Option<T> {
        self.attribute(attribute)?.parse().ok()
    }

    /// Its `r:id`, which it may have beside an `id` of its own.
    pub(super) fn relation(&self) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key.ends_with(":id")).map(|(_, value)| &value[..])
    }

    /// A `Fallback` repeats its sibling for older programs, so it is left out.
    pub(super) fn children(&self) -> impl Iterator<Item = &Self> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Element(element) if element.name != "Fallback" => Some(element),
            _ => None,
        })
    }

    /// Follows a path of children's names, such as `pPr/pStyle`.
    pub(super) fn child(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children().find(|it| it.name == name))
    }

    /// The `val` of the child at `path`.
    pub(super) fn value(&self, path: &str) -> Option<&str> {
        self.child(path)?.attribute("val")
    }

    /// The outermost elements beneath it that have one of these names, in order.
    pub(super) fn find(&self, names: &[&str]) -> Vec<&Self> {
        let mut found = Vec::new();
        for child in self.children() {
            if names.contains(&&child.name[..]) {
                found.push(child);
            } else {
                found.extend(child.find(names));
            }
        }
        found
    }

    /// Its own text, without its children's.
    pub(super) fn text(&self) -> String {
        let texts = self.nodes.iter().filter_map(|node| match node {
            Node::Text(text) => Some(&text[..]),
            Node::Element(_) => None,
        });
        texts.collect()
    }
}

/// Calls `visit` with each outermost element for which `is_whole` holds, as a tree. The elements
/// outside those come too, as they open, with nothing in them.
pub(super) fn stream(
    source: impl BufRead,
    budget: &Budget,
    is_whole: impl Fn(&str) -> bool,
    mut visit: impl FnMut(Element) -> Extracted<()>,
) -> Extracted<()> {
    let mut reader = Reader::from_reader(source);
    reader.config_mut().expand_empty_elements = true;
    let mut buffer = Vec::new();
    let mut open = Vec::<Element>::new();
    let mut depth = 0_usize;
    let mut tree_bytes = 0;
    for events in 0_u64.. {
        if events % 1024 == 0 {
            budget.check_time()?;
        }
        if open.is_empty() {
            tree_bytes = 0;
        }
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(broken)?;
        tree_bytes += event.len();
        if tree_bytes > MAX_TREE_BYTES || depth > MAX_DEPTH {
            return Err(Unreadable::TooComplex);
        }
        match event {
            Event::Start(tag) => {
                let element = Element::new(&tag)?;
                depth += 1;
                tree_bytes += OVERHEAD_BYTES * (1 + element.attributes.len());
                if !open.is_empty() || is_whole(&element.name) {
                    open.push(element);
                } else {
                    visit(element)?;
                }
            }
            Event::End(_) => {
                depth = depth.saturating_sub(1);
                let Some(mut element) = open.pop() else { continue };
                element.nodes.shrink_to_fit();
                match open.last_mut() {
                    Some(parent) => parent.nodes.push(Node::Element(element)),
                    None => visit(element)?,
                }
            }
            Event::Eof => break,
            event => {
                if let Some(parent) = open.last_mut() {
                    tree_bytes += OVERHEAD_BYTES;
                    parent.nodes.push(Node::Text(text_of(event)?));
                }
            }
        }
    }
    if depth > 0 { Err(broken("the XML is cut off")) } else { Ok(()) }
}

fn text_of(event: Event) -> Extracted<String> {
    Ok(match event {
        Event::Text(text) => text.xml10_content().map_err(broken)?.into(),
        Event::CData(text) => text.xml10_content().map_err(broken)?.into(),
        Event::GeneralRef(name) => match name.resolve_char_ref() {
            Ok(Some(character)) => character.into(),
            _ => resolve_predefined_entity(&name.decode().map_err(broken)?)
                .unwrap_or_default()
                .into(),
        },
        _ => String::new(),
    })
}
