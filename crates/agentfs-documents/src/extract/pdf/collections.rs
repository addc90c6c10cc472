//! The characters of fonts that only say which of Adobe's collections they follow.
//!
//! Chinese from TeX is mostly set so. `hayro` looks a collection up only for a font that is not
//! embedded.

use std::{cell::OnceCell, collections::HashMap, sync::OnceLock};

use hayro_interpret::{
    font::OutlineGlyph,
    hayro_cmap::{BfString, CMap, CMapName, load_embedded},
    hayro_syntax::{
        Pdf,
        object::{self, Array, Dict, Name, Object},
    },
};

const COLLECTIONS: [&str; 4] = ["GB1", "CNS1", "Japan1", "Korea1"];
static CHARACTERS: [OnceLock<Option<CMap>>; 4] = [const { OnceLock::new() }; 4];

struct Font {
    /// From a code on the page to a number in the collection.
    encoding: CMap,
    characters: &'static CMap,
}

pub(super) struct Collections<'a> {
    pdf: &'a Pdf,
    /// By name. Most files never need them.
    fonts: OnceCell<HashMap<String, Font>>,
}

impl<'a> Collections<'a> {
    pub(super) fn new(pdf: &'a Pdf) -> Self {
        Self { pdf, fonts: OnceCell::new() }
    }

    pub(super) fn text_of(&self, glyph: &OutlineGlyph) -> Option<BfString> {
        let fonts = self.fonts.get_or_init(|| {
            self.pdf
                .objects()
                .into_iter()
                .filter_map(Object::into_dict)
                .filter_map(|it| font(&it))
                .collect()
        });
        let font = fonts.get(&glyph.font_data()?.postscript_name?)?;
        let number = [2, 1, 4]
            .into_iter()
            .find_map(|bytes| font.encoding.lookup_cid_code(glyph.char_code(), bytes))?;
        font.characters.lookup_bf_string(number)
    }
}

fn font(dict: &Dict) -> Option<(String, Font)> {
    let descendant = dict.get::<Array>("DescendantFonts")?.iter::<Dict>().next()?;
    let collection = descendant.get::<Dict>("CIDSystemInfo")?.get::<object::String>("Ordering")?;
    let index = COLLECTIONS.iter().position(|it| it.as_bytes() == collection.as_bytes())?;
    let characters =
        CHARACTERS[index].get_or_init(|| load(&format!("Adobe-{}-UCS2", COLLECTIONS[index])));
    let encoding = match dict.get::<Name>("Encoding")?.as_str() {
        "Identity-H" | "Identity-V" => CMap::identity_h(),
        name => load(name)?,
    };
    // A subset's name starts with six letters and a plus.
    let name = dict.get::<Name>("BaseFont")?;
    let name = name
        .as_str()
        .split_at_checked(7)
        .filter(|(tag, _)| tag.ends_with('+'))
        .map_or(name.as_str(), |it| it.1);
    Some((name.to_owned(), Font { encoding, characters: characters.as_ref()? }))
}

fn load(name: &str) -> Option<CMap> {
    CMap::parse(load_embedded(CMapName::from_bytes(name.as_bytes()))?, load_embedded)
}
