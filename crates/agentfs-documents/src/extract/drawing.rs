//! DrawingML, which Office's formats share: text in shapes, pictures, charts and diagrams.

use super::{
    package::{Package, Relations},
    sheets::numbers::show_as,
    text::{one_line, table_row},
    xml::Element,
};
use crate::view::Extracted;

/// The most empty cells that stand for one run of missing points in a chart's series.
const MAX_GAP: usize = 32;

/// One line for each paragraph beneath `parent`.
pub(super) fn paragraphs(parent: &Element) -> String {
    let line = |paragraph: &Element| {
        let depth = paragraph.child("pPr").and_then(|it| it.number("lvl")).unwrap_or(0_usize);
        let runs = paragraph.find(&["t", "br"]).into_iter();
        let words = runs.map(|run| if run.name == "br" { "\n".to_owned() } else { run.text() });
        "  ".repeat(depth.min(8)) + &words.collect::<String>()
    };
    Vec::from_iter(parent.find(&["p"]).into_iter().map(line)).join("\n")
}

/// `properties` may have the picture's description.
pub(super) fn image_note(properties: Option<&Element>) -> String {
    match properties.and_then(|it| it.attribute("descr")).filter(|it| !it.is_empty()) {
        Some(description) => format!("[Image: {}]", one_line(description)),
        None => "[Image]".to_owned(),
    }
}

/// A series' name, labels or values. One that is missing leaves a gap, so the others keep their columns.
fn points(list: &Element) -> Vec<String> {
    let code = list.find(&["formatCode"]).first().map(|it| it.text());
    let mut shown = Vec::from_iter(list.child("v").map(Element::text));
    for point in list.find(&["pt"]) {
        let gap = point.number("idx").unwrap_or(0_usize).saturating_sub(shown.len());
        shown.resize(shown.len() + gap.min(MAX_GAP), String::new());
        let value = point.child("v").map(Element::text).unwrap_or_default();
        shown.push(match (&code, value.parse()) {
            (Some(code), Ok(number)) => show_as(code, number),
            _ => value,
        });
    }
    shown
}

/// The text of those that a part names. They are parts of their own.
pub(super) fn charts_and_diagrams(
    package: &Package,
    relations: &Relations,
) -> Extracted<Vec<String>> {
    let mut lines = Vec::new();
    for part in relations.of_kind("chart") {
        let chart = package.tree(part)?;
        lines.push(format!("[Chart] {}", one_line(&paragraphs(&chart))));
        let mut last_labels = String::new();
        for series in chart.find(&["ser"]) {
            let values = |names| series.find(names).into_iter().flat_map(points);
            let labels = table_row([String::new()].into_iter().chain(values(&["cat", "xVal"])));
            if labels != last_labels {
                lines.push(labels.clone());
            }
            last_labels = labels;
            let name = values(&["tx"]).collect();
            lines.push(table_row([name].into_iter().chain(values(&["val", "yVal"]))));
        }
    }
    for part in relations.of_kind("diagramData") {
        lines.push(paragraphs(&package.tree(part)?));
    }
    Ok(lines)
}
