//! PPTX.

use super::{
    drawing::{charts_and_diagrams, image_note, paragraphs},
    package::Package,
    text::{Text, one_line, table_row},
    xml::Element,
};
use crate::view::Extracted;

pub(super) fn read(package: &Package, main: &str, text: &mut Text) -> Extracted<()> {
    let presentation = package.tree(main)?;
    let relations = package.relations(main)?;
    // The parts' names say nothing of their order.
    let slides = presentation.child("sldIdLst").map(|it| it.find(&["sldId"])).unwrap_or_default();
    for (slide, number) in slides.iter().zip(1..) {
        let part = relations.target(slide.relation())?;
        let slide = package.tree(part)?;
        let hidden =
            if matches!(slide.attribute("show"), Some("0" | "false")) { ", hidden" } else { "" };
        text.marker(format_args!("Slide {number} of {}{hidden}", slides.len()))?;
        read_shapes(&slide, text)?;
        read_attachments(package, part, text)?;
    }
    Ok(())
}

fn read_shapes(slide: &Element, text: &mut Text) -> Extracted<()> {
    let mut shapes = slide.find(&["sp", "tr", "pic"]);
    shapes.sort_by_key(|shape| !is_title(shape));
    for shape in shapes {
        text.prose(&match &shape.name[..] {
            "tr" => table_row(shape.find(&["tc"]).into_iter().map(paragraphs)),
            "pic" => image_note(shape.child("nvPicPr/cNvPr")),
            _ if is_title(shape) => labelled("#", &one_line(&paragraphs(shape))),
            _ if role(shape) == Some("sldNum") => continue,
            _ => paragraphs(shape),
        })?;
    }
    Ok(())
}

fn read_attachments(package: &Package, slide: &str, text: &mut Text) -> Extracted<()> {
    let relations = package.relations(slide)?;
    for line in charts_and_diagrams(package, &relations)? {
        text.prose(&line)?;
    }
    for part in relations.of_kind("notesSlide") {
        for shape in package.tree(part)?.find(&["sp"]) {
            if !matches!(role(shape), Some("sldNum" | "sldImg" | "hdr" | "ftr" | "dt")) {
                text.prose(&labelled("Speaker notes:", &paragraphs(shape)))?;
            }
        }
    }
    for part in relations.of_kind("comments") {
        for comment in package.tree(part)?.find(&["cm"]) {
            let words = comment.child("text").map_or_else(|| paragraphs(comment), Element::text);
            text.prose(&labelled("Comment:", &words))?;
        }
    }
    Ok(())
}

fn labelled(label: &str, words: &str) -> String {
    if words.trim().is_empty() { String::new() } else { format!("{label} {words}") }
}

fn role(shape: &Element) -> Option<&str> {
    shape.child("nvSpPr/nvPr/ph")?.attribute("type")
}

fn is_title(shape: &Element) -> bool {
    matches!(role(shape), Some("title" | "ctrTitle"))
}
