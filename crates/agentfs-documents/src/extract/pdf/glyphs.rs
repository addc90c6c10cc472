//! Running a page, and taking down its glyphs instead of drawing them.

use std::panic::{self, AssertUnwindSafe};

use hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps,
    InterpreterCache, InterpreterSettings, RenderContent, SoftMask, TransformExt,
    font::{Glyph, GlyphRun, PositionedGlyph},
    hayro_cmap::{BfString, WritingMode},
    hayro_syntax::{
        object::{self, Dict},
        page::Page,
    },
    interpret_page,
    kurbo::{Affine, BezPath, Rect, Vec2},
};

use super::{
    annotations::decode,
    collections::Collections,
    lines::{Line, Lines, Placed},
};
use crate::{
    limits::Budget,
    view::{Extracted, Unreadable},
};

pub(super) const DAMAGED: &str = "[This page is damaged, so some of its text may be missing.]";
const UNITS_PER_EM: f64 = 1000.0;
/// A scan may have a page number or a stamp on it.
const STAMP_BYTES: usize = 200;
/// Bullets and mathematical signs are often unknown, and are no loss to a search.
const FEW_GLYPHS: usize = 40;
const MAX_GLYPHS: usize = 1_000_000;
const MAX_NESTING: usize = 10_000;

pub(super) struct Drawn {
    pub(super) lines: Vec<Line>,
    /// What to say of the page, if much of it cannot be read.
    pub(super) gap: Option<&'static str>,
}

pub(super) fn read<'a>(
    page: &Page<'a>,
    fonts: &InterpreterCache<'a>,
    collections: &Collections,
    budget: &Budget,
) -> Extracted<Drawn> {
    let (width, height) = page.render_dimensions();
    let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
    let transform = page.initial_transform(true).to_kurbo();
    let settings =
        InterpreterSettings { render_content: RenderContent::PAGE, ..Default::default() };
    let mut context = Context::new(transform, bounds, fonts, page.xref(), settings);
    let mut recorder = GlyphRecorder {
        collections,
        budget,
        lines: Lines::default(),
        glyphs: 0,
        unknown_glyphs: 0,
        image_area: 0.0,
        spans: 0,
        actual_text: None,
    };
    let run = AssertUnwindSafe(|| interpret_page(page, &mut context, &mut recorder));
    let is_damaged = match panic::catch_unwind(run).map_err(|it| it.downcast::<Unreadable>()) {
        Ok(()) => page.page_stream().is_none() && page.raw().contains_key("Contents"),
        Err(Ok(why)) => return Err(*why),
        // One page's fault need not cost the others.
        Err(Err(_)) => true,
    };

    let gap = if is_damaged {
        Some(DAMAGED)
    } else if recorder.unknown_glyphs > FEW_GLYPHS.max(recorder.glyphs / 8) {
        Some("[Some of this page is in a font that does not say what its characters are.]")
    } else if recorder.lines.bytes() < STAMP_BYTES && recorder.image_area > bounds.area() / 2.0 {
        Some("[This page is an image. Any text in that is not read.]")
    } else {
        None
    };
    Ok(Drawn { lines: recorder.lines.finish(), gap })
}

struct GlyphRecorder<'b> {
    collections: &'b Collections<'b>,
    budget: &'b Budget,
    lines: Lines,
    glyphs: usize,
    unknown_glyphs: usize,
    image_area: f64,
    /// How many marked spans are open.
    spans: usize,
    /// A span may say what its glyphs spell. This is how many spans were open around such a one,
    /// and its text.
    actual_text: Option<(usize, String)>,
}

impl GlyphRecorder<'_> {
    /// The interpreter cannot be told to stop, so this unwinds out of it, to [`read`].
    fn check_limits(&self) {
        let check = || {
            if self.glyphs > MAX_GLYPHS || self.spans > MAX_NESTING {
                return Err(Unreadable::TooComplex);
            }
            self.budget.check_text(self.lines.bytes()).and(self.budget.check_time())
        };
        if let Err(why) = check() {
            panic::resume_unwind(Box::new(why));
        }
    }

    fn text_of(&mut self, glyph: &Glyph) -> String {
        if let Some((_, text)) = &mut self.actual_text {
            return std::mem::take(text);
        }
        let known = glyph.as_unicode().or_else(|| match glyph {
            Glyph::Outline(glyph) => self.collections.text_of(glyph),
            Glyph::Type3(glyph) => as_in_tex(glyph.char_code()).map(BfString::String),
        });
        match known {
            Some(BfString::Char(character)) => character.into(),
            Some(BfString::String(text)) => text,
            None => {
                self.unknown_glyphs += 1;
                String::new()
            }
        }
    }
}

/// Fonts that are drawn as bitmaps mostly come from TeX, which has ASCII and two places for ligatures.
fn as_in_tex(code: u32) -> Option<String> {
    match code {
        11..=15 | 27..=31 => {
            Some(["ff", "fi", "fl", "ffi", "ffl"][(code as usize - 11) % 16].to_owned())
        }
        32..=126 | 192..=255 => char::from_u32(code).map(String::from),
        _ => None,
    }
}

fn place(glyph: &PositionedGlyph, page: Affine, is_vertical: bool) -> Placed {
    let [a, b, c, d, x, y] = (page * glyph.transform()).as_coeffs();
    let right = Vec2::new(a, b);
    let up = Vec2::new(c, d);
    let units = match &**glyph {
        Glyph::Outline(glyph) => glyph.advance_width(),
        Glyph::Type3(glyph) => glyph.advance_width(),
    };
    let width = units.map_or(UNITS_PER_EM / 2.0, f64::from) * right.length();
    let mut size = up.length() * UNITS_PER_EM;
    // Such a font may have any scale.
    if matches!(**glyph, Glyph::Type3(_)) && width > 0.0 && !(0.15..1.5).contains(&(width / size)) {
        size = width * 2.0;
    }
    let (direction, width) = if is_vertical { (-up, size) } else { (right, width) };
    Placed { origin: Vec2::new(x, y), direction: direction.normalize(), width, size }
}

impl<'a> Device<'a> for GlyphRecorder<'_> {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, _: &DrawMode) {
        self.glyphs += run.glyphs().len();
        self.check_limits();
        let is_vertical = run.writing_mode() == WritingMode::Vertical;
        let glyphs = run
            .glyphs()
            .iter()
            .map(|it| (self.text_of(it), place(it, props.transform, is_vertical)));
        let glyphs: Vec<_> = glyphs.collect();
        self.lines.add_run(&glyphs);
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        self.check_limits();
        let pixels = f64::from(image.width()) * f64::from(image.height());
        self.image_area += props.transform.determinant().abs() * pixels;
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        self.check_limits();
        let text = properties.and_then(|it| it.get::<object::String>("ActualText"));
        if self.actual_text.is_none()
            && let Some(text) = text
        {
            self.actual_text = Some((self.spans, decode(text.as_bytes())));
        }
        self.spans += 1;
    }

    fn end_marked_content(&mut self) {
        self.spans = self.spans.saturating_sub(1);
        self.actual_text.take_if(|(around, _)| *around == self.spans);
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {
        self.check_limits();
    }

    fn push_clip_path(&mut self, _: &ClipPath) {
        self.check_limits();
    }

    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode) {
        self.check_limits();
    }

    fn pop_clip(&mut self) {}

    fn pop_transparency_group(&mut self) {}
}
