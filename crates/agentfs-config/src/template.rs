//! Text with `{variables}` in it: a component of a namespace, or the audit's `who`.

use std::collections::BTreeMap;

use agentfs_core::Result;

use crate::error::invalid;

pub(crate) type Vars = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Template {
    /// Each variable, after the text that comes before it.
    fields: Vec<(String, String)>,
    tail: String,
}

impl Template {
    pub(crate) fn parse(mut text: &str) -> Result<Self> {
        let mut fields = Vec::new();
        while let Some((before, rest)) = text.split_once('{') {
            let (name, rest) =
                rest.split_once('}').ok_or_else(|| invalid("a { is never closed"))?;
            fields.push((before.to_owned(), name.to_owned()));
            text = rest;
        }
        Ok(Self { fields, tail: text.to_owned() })
    }

    /// In `{a}-{b}`, the values `x-y` and `z` would meet `x` and `y-z`.
    pub(crate) fn parse_component(text: &str) -> Result<Self> {
        if text.matches('{').count() > 1 {
            return Err(invalid(
                "two variables in one component could spell the same for two identities. Give each \
                 its own, as in namespace={tenant}&namespace={user}",
            ));
        }
        Self::parse(text)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(_, name)| &name[..])
    }

    /// What is put in is not looked at again, so it is only ever data.
    pub(crate) fn fill(&self, vars: &Vars) -> Result<String> {
        let mut filled = String::new();
        for (before, name) in &self.fields {
            let value = vars.get(name).ok_or_else(|| {
                invalid(format!(
                    "the variable {name:?} is not set (on the command line, --var {name}=VALUE)"
                ))
            })?;
            filled.extend([&before[..], value]);
        }
        Ok(filled + &self.tail)
    }

    pub(crate) fn as_written(&self) -> String {
        let fields = self.fields.iter().map(|(before, name)| format!("{before}{{{name}}}"));
        String::from_iter(fields) + &self.tail
    }

    /// How much of it is plain text.
    pub(crate) fn fixed_bytes(&self) -> usize {
        self.fields.iter().map(|(before, _)| before.len()).sum::<usize>() + self.tail.len()
    }

    /// Whether some value of a component's variable would give `text`.
    pub(crate) fn could_be(&self, text: &str) -> bool {
        let Some((before, _)) = self.fields.first() else { return text == self.tail };
        let value = text.strip_prefix(before).and_then(|it| it.strip_suffix(&self.tail));
        value.is_some_and(|value| !value.is_empty())
    }
}

/// Fails on a `{name}` where none is filled in. Taken as text, it would be shared by every user.
pub(crate) fn refuse_variable(text: &str) -> Result<()> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let mut in_braces = text.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
    if in_braces.any(|(name, _)| is_name(name.trim())) {
        return Err(invalid(
            "a {variable} is filled in only in a namespace, and in the audit's who. In a URL, a \
             plain brace is %7B",
        ));
    }
    Ok(())
}
