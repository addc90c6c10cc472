//! The numbers of Word's lists and headings. The file has only the rules, and people cite "4.2".

use std::collections::HashMap;

use super::xml::Element;

const DEPTHS: usize = 9;
const MAX_TEMPLATE_BYTES: usize = 64;

#[derive(Default)]
struct Level {
    start: u32,
    format: String,
    /// Such as `%1.%2)`.
    template: String,
    count: Option<u32>,
}

struct List {
    definition: String,
    /// The depths that start again when the list is first used, and from what.
    restarts: Vec<(usize, u32)>,
}

pub(super) struct Lists {
    lists: HashMap<String, List>,
    /// Lists with one definition go on from each other's counts.
    definitions: HashMap<String, [Level; DEPTHS]>,
}

impl Lists {
    pub(super) fn new(numbering: &Element) -> Self {
        let definition =
            |it: &Element| Some((it.attribute("abstractNumId")?.to_owned(), levels(it)));
        let list = |it: &Element| {
            let restart =
                |it: &Element| Some((it.number("ilvl")?, it.value("startOverride")?.parse().ok()?));
            let restarts = it.children().filter_map(restart).collect();
            let list = List { definition: it.value("abstractNumId")?.to_owned(), restarts };
            Some((it.attribute("numId")?.to_owned(), list))
        };
        Self {
            lists: numbering.children().filter_map(list).collect(),
            definitions: numbering.children().filter_map(definition).collect(),
        }
    }

    /// Counts one more item, and gives what is shown before it.
    pub(super) fn next_label(&mut self, list: &str, depth: usize) -> Option<String> {
        let list = self.lists.get_mut(list)?;
        let levels = self.definitions.get_mut(&list.definition)?;
        let restart = list.restarts.extract_if(.., |it| it.0 == depth).last().map(|it| it.1);
        let (level, deeper) = levels.get_mut(depth..)?.split_first_mut()?;
        level.count = Some(match (restart, level.count) {
            (Some(first), _) => first,
            (None, Some(count)) => count.saturating_add(1),
            (None, None) => level.start,
        });
        for deeper_level in deeper {
            deeper_level.count = None;
        }
        if level.format == "bullet" {
            return Some("-".to_owned());
        }
        let mut label = level.template.clone();
        for (level, number) in levels.iter().zip(1..) {
            label = label.replace(&format!("%{number}"), &level.spelled());
        }
        (!label.is_empty()).then_some(label)
    }
}

fn levels(definition: &Element) -> [Level; DEPTHS] {
    let mut levels: [Level; DEPTHS] = Default::default();
    for element in definition.children() {
        if let Some(level) = element.number("ilvl").and_then(|depth: usize| levels.get_mut(depth)) {
            let template = element.value("lvlText").unwrap_or_default();
            level.template = template[..template.floor_char_boundary(MAX_TEMPLATE_BYTES)].into();
            level.format = element.value("numFmt").unwrap_or_default().into();
            level.start = element.value("start").and_then(|it| it.parse().ok()).unwrap_or(1);
        }
    }
    levels
}

impl Level {
    fn spelled(&self) -> String {
        let number = self.count.unwrap_or(self.start);
        match (&self.format[..], number) {
            ("none", _) => String::new(),
            ("lowerLetter", 1..1000) => letters(number),
            ("upperLetter", 1..1000) => letters(number).to_uppercase(),
            ("lowerRoman", 1..4000) => roman(number),
            ("upperRoman", 1..4000) => roman(number).to_uppercase(),
            (
                "chineseCounting"
                | "chineseCountingThousand"
                | "japaneseCounting"
                | "taiwaneseCountingThousand",
                1..100,
            ) => chinese(number),
            ("decimalZero", _) => format!("{number:02}"),
            _ => number.to_string(),
        }
    }
}

/// After `z` come `aa` and `bb`.
fn letters(number: u32) -> String {
    char::from(b'a' + ((number - 1) % 26) as u8).to_string().repeat(number.div_ceil(26) as usize)
}

fn roman(mut number: u32) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut spelled = String::new();
    for (value, numeral) in values.into_iter().zip("m cm d cd c xc l xl x ix v iv i".split(' ')) {
        spelled += &numeral.repeat((number / value) as usize);
        number %= value;
    }
    spelled
}

fn chinese(number: u32) -> String {
    const DIGITS: [&str; 10] = ["", "一", "二", "三", "四", "五", "六", "七", "八", "九"];
    let tens = number as usize / 10;
    let ones = DIGITS[number as usize % 10];
    match tens {
        0 => ones.to_owned(),
        1 => format!("十{ones}"),
        _ => format!("{}十{ones}", DIGITS[tens]),
    }
}
