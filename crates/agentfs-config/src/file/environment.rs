//! Filling each `${NAME}` in a config file's values from the environment.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

/// Where in the file a value is, and what is wrong with it.
pub(crate) type Fault = (Range<usize>, String);

/// The tools' descriptions are left as they are: they go to a model, and may well speak of a shell.
pub(crate) fn expand_table(table: &mut DeTable<'_>) -> Result<(), Fault> {
    for (key, value) in table.iter_mut() {
        if key.get_ref() != "descriptions" {
            expand_value(value.span(), value.get_mut())?;
        }
    }
    Ok(())
}

fn expand_value(span: Range<usize>, value: &mut DeValue<'_>) -> Result<(), Fault> {
    match value {
        DeValue::String(text) => {
            let expanded = expand(text, |name| std::env::var(name).ok());
            *text = expanded.map_err(|why| (span, why))?.into();
        }
        DeValue::Array(items) => {
            for item in items.iter_mut() {
                expand_value(item.span(), item.get_mut())?;
            }
        }
        DeValue::Table(table) => expand_table(table)?,
        _ => {}
    }
    Ok(())
}

/// What is put in is not looked at again. `$${` is a plain `${`.
fn expand(text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("${ must begin ${NAME}, a variable of the environment. Write a plain one \
                        as $${"
                .to_owned());
        };
        let value = look_up(name)
            .ok_or_else(|| format!("the environment has no variable {name}, or it is not UTF-8"))?;
        let is_whole_url = expanded.is_empty() && before.is_empty();
        expanded.extend([before, &value]);
        rest = after;
        // Whoever writes `${DATABASE_URL}?namespace=…` cannot know whether it has options already.
        if is_whole_url && let Some(options) = rest.strip_prefix(['?', '&']) {
            expanded.push(if value.contains('?') { '&' } else { '?' });
            rest = options;
        }
    }
    Ok(expanded + rest)
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::expand;

    fn look_up(name: &str) -> Option<String> {
        let all = [("BARE", "pg://h/d"), ("FULL", "pg://h/d?ssl=1"), ("ODD", "${BARE}")];
        all.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).to_owned())
    }

    #[test]
    fn values_are_put_in_once_and_options_are_joined() {
        for (text, expanded) in [
            ("${BARE}?namespace={user}", "pg://h/d?namespace={user}"),
            ("${BARE}&a=1", "pg://h/d?a=1"),
            ("${FULL}?a=1", "pg://h/d?ssl=1&a=1"),
            ("x:?a=${BARE}&b=${ODD}", "x:?a=pg://h/d&b=${BARE}"),
            ("$${BARE} $5 $", "${BARE} $5 $"),
        ] {
            assert_eq!(expand(text, look_up).unwrap(), expanded);
        }
    }

    #[test]
    fn a_missing_or_malformed_name_is_an_error() {
        assert!(expand("${NONE}", look_up).unwrap_err().contains("no variable NONE"));
        for text in ["${", "${}", "${A:-b}"] {
            assert!(expand(text, look_up).unwrap_err().contains("as $${"), "{text}");
        }
    }
}
