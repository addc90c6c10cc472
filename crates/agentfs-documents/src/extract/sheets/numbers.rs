//! Numbers and dates, as a cell's format shows them.

use std::collections::HashMap;

use ssfmt::{DateSystem, FormatOptions, NumberFormat};

/// Excel's own limit.
const MAX_CODE_CHARS: usize = 255;

#[derive(Default)]
pub(super) struct Numbers {
    /// The id of each cell style's format.
    pub(super) styles: Vec<u32>,
    /// The formats that the workbook defines, by their ids.
    pub(super) codes: HashMap<u32, String>,
    parsed: HashMap<u32, Option<NumberFormat>>,
    options: FormatOptions,
}

impl Numbers {
    /// As old Macs did.
    pub(super) fn count_days_from_1904(&mut self) {
        self.options.date_system = DateSystem::Date1904;
    }

    pub(super) fn show(&mut self, value: f64, style: usize) -> String {
        let id = self.styles.get(style).copied().unwrap_or(0);
        let format = self.parsed.entry(id).or_insert_with(|| {
            let code = self.codes.get(&id).map(String::as_str).or_else(|| built_in(id))?;
            let is_usable =
                code.chars().count() <= MAX_CODE_CHARS && !code.eq_ignore_ascii_case("general");
            if is_usable { NumberFormat::parse(code).ok() } else { None }
        });
        let shown = format
            .as_ref()
            .filter(|format| can_show(format, value))
            .and_then(|it| it.try_format(nudged(value, it), &self.options).ok());
        shown.filter(|it| !it.trim().is_empty()).unwrap_or_else(|| general(value))
    }
}

/// A sheet rounds 1.005 up, though its float is just under that. And `ssfmt` does not round a
/// whole number that a format scales, as 1,999 to thousands.
fn nudged(value: f64, format: &NumberFormat) -> f64 {
    let must_be_exact = format.is_date_format() || format.has_condition() || value.abs() >= 1e13;
    if must_be_exact { value } else { value * (1.0 + 2.0 * f64::EPSILON) }
}

/// A number in a format of its own, as a chart has them.
pub(in crate::extract) fn show_as(code: &str, value: f64) -> String {
    let codes = HashMap::from([(0, code.to_owned())]);
    Numbers { codes, ..Numbers::default() }.show(value, 0)
}

/// Dates end with the year 9999, and whole numbers are exact only so far.
fn can_show(format: &NumberFormat, value: f64) -> bool {
    if format.is_date_format() { (0.0..2_958_466.0).contains(&value) } else { value.abs() < 1e15 }
}

/// To 15 digits, as a sheet keeps them, so that 0.1 + 0.2 is 0.3.
fn general(value: f64) -> String {
    // Such as an account's number, which is searched for by its digits.
    if value.fract() == 0.0 && value.abs() < 1e19 {
        return value.to_string();
    }
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-9..1e15).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:E}")
    }
}

/// How some of these look depends on the reader's country, which the file does not say. Those dates
/// are given year first, and those amounts with no currency.
fn built_in(id: u32) -> Option<&'static str> {
    match id {
        14 | 27..=31 | 36 | 50..=54 | 57 | 58 => Some("yyyy-mm-dd"),
        22 => Some("yyyy-mm-dd h:mm"),
        32..=35 | 55 | 56 => Some("h:mm:ss"),
        47 => Some("mm:ss.0"),
        5 | 6 | 41 | 42 => Some("#,##0;(#,##0)"),
        7 | 8 | 43 | 44 => Some("#,##0.00;(#,##0.00)"),
        _ => ssfmt::format_code_from_id(id),
    }
}
