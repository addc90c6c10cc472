//! Values as people type them into a config file: a word in capitals, or a number in quotes.

use std::{any::type_name, fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IntoDeserializer, Visitor},
};

/// Names a character in a line of TOML that looks right, and is not. Pasting brings those in.
pub(crate) fn lookalike_in(line: &str) -> Option<String> {
    line.chars().find_map(|c| {
        let what = match c {
            '\u{2018}'..='\u{201f}' => "a curly quote",
            '\u{a0}' | '\u{202f}' => "a no-break space",
            '\u{200b}'..='\u{200f}' | '\u{feff}' => "an invisible character",
            _ => return None,
        };
        Some(format!("The line has {what} (U+{:04X}). Type it again", u32::from(c)))
    })
}

/// A whole number or a flag, in quotes or not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Plain<T>(pub T);

/// One of an enum's words, in any case.
#[derive(Clone)]
pub(crate) struct Word<T>(pub(crate) T);

struct AsText(&'static str);

impl Visitor<'_> for AsText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.trim().to_ascii_lowercase())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<String, E> {
        Ok(flag.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

impl<'de, T: FromStr> Deserialize<'de> for Plain<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = if type_name::<T>() == "bool" { "true or false" } else { "a whole number" };
        let text = deserializer.deserialize_any(AsText(expected))?;
        let parsed = text.replace('_', "").parse();
        parsed.map(Self).map_err(|_| de::Error::custom(format!("expected {expected}")))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer.deserialize_any(AsText("a word"))?.into_deserializer())
            .map(Self)
    }
}
