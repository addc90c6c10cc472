//! What lies on top of a page: its form's fields, and readers' notes.
//!
//! They are read from their values. Drawn, a value would have no name, and a tick no text.

use hayro_interpret::hayro_syntax::{
    object::{Array, Dict, Object},
    page::Page,
};

use crate::{
    extract::text::{Text, one_line},
    view::Extracted,
};

/// Fields may be each other's parents.
const MAX_PARENTS: usize = 16;

pub(super) fn read(page: &Page, text: &mut Text) -> Extracted<()> {
    let Some(annotations) = page.raw().get::<Array>("Annots") else { return Ok(()) };
    let mut last = None;
    for annotation in annotations.iter::<Dict>() {
        text.budget.check_time()?;
        let line = match value_of(&annotation, "Subtype").as_deref() {
            Some("Widget") => field(annotation),
            Some("Link" | "Popup") => None,
            _ => value_of(&annotation, "Contents").map(|words| format!("[Note: {words}]")),
        };
        // Each button of a group has the group's value.
        if line != last {
            text.prose(line.as_deref().unwrap_or_default())?;
        }
        last = line;
    }
    Ok(())
}

fn field(widget: Dict) -> Option<String> {
    let family = std::iter::successors(Some(widget), |it| it.get("Parent")).take(MAX_PARENTS);
    let family: Vec<_> = family.collect();
    let inherited = |key| family.iter().find_map(|it| value_of(it, key));
    let name = inherited("TU").or_else(|| inherited("T"))?;
    Some(format!("[Field {name}: {}]", inherited("V")?))
}

/// `None` if it is empty.
fn value_of(dict: &Dict, key: &str) -> Option<String> {
    let spelled = |value| match value {
        Object::String(text) => decode(text.as_bytes()),
        Object::Name(name) => name.as_str().to_owned(),
        _ => String::new(),
    };
    let value = match dict.get(key)? {
        Object::Array(choices) => Vec::from_iter(choices.iter().map(spelled)).join(", "),
        value => spelled(value),
    };
    Some(one_line(&value)).filter(|it| !it.is_empty())
}

/// UTF-16 or UTF-8 after a BOM, and otherwise PDF's own kin of Latin-1.
pub(super) fn decode(text: &[u8]) -> String {
    let character = |byte: &u8| match byte {
        0x80..=0xa0 => {
            "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž\u{fffd}€".chars().nth(usize::from(byte - 0x80))
        }
        _ => Some(char::from(*byte)),
    };
    match text {
        [0xfe, 0xff, rest @ ..] => String::from_utf16_lossy(&Vec::from_iter(
            rest.as_chunks().0.iter().map(|it| u16::from_be_bytes(*it)),
        )),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8_lossy(rest).into(),
        _ => text.iter().filter_map(character).collect(),
    }
}
