//! A backend's URL, split into its scheme, its target and its options.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use agentfs_core::Result;
use percent_encoding::percent_decode_str;

use crate::{
    error::{invalid, within},
    host::host_path,
    template::refuse_variable,
};

/// A backend's URL: `scheme:target?name=value`.
///
/// Asking for an option takes it out, and any that is left over is an error.
#[derive(Clone)]
pub struct Url {
    pub(crate) scheme: String,
    pub(crate) target: String,
    pub(crate) options: Vec<(String, String)>,
    /// The options that have been asked for, which the error for an unknown one lists.
    known: Vec<&'static str>,
    /// The directory of the config file that it is from, where its relative paths start.
    pub(crate) base: Option<PathBuf>,
}

/// A `+` is itself, as in an e-mail address.
fn decode(text: &str) -> Result<String> {
    percent_decode_str(text)
        .decode_utf8()
        .map(Cow::into_owned)
        .map_err(|_| invalid("the URL has a % escape that is not UTF-8"))
}

fn parse_option(pair: &str) -> Result<(String, String)> {
    let (name, value) = pair.split_once('=').ok_or_else(|| {
        invalid("each option after ? must be name=value. Write a ? elsewhere as %3F")
    })?;
    // The one is filled in, and the other is a URL that may have a namespace.
    if !matches!(name, "namespace" | "checkpoints") {
        refuse_variable(value).map_err(within(format_args!("the option {name}")))?;
    }
    Ok((decode(name)?, decode(value)?))
}

pub(crate) fn is_scheme(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '_')
}

impl Url {
    /// One with no target.
    pub(crate) fn new(scheme: &str, options: Vec<(String, String)>, base: Option<&Path>) -> Self {
        let (scheme, base) = (scheme.to_ascii_lowercase(), base.map(Path::to_owned));
        Self { scheme, target: String::new(), options, known: Vec::new(), base }
    }

    pub(crate) fn parse(text: &str, base: Option<&Path>) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').filter(|it| is_scheme(it.0)).ok_or_else(|| {
            invalid(
                "not a URL. It needs a scheme, as in state: or disk:///dir or sqlite:///dir/file.db",
            )
        })?;
        let (target, query) = rest.split_once('?').unwrap_or((rest, ""));
        refuse_variable(target)?;
        let options = query.split('&').filter(|pair| !pair.is_empty()).map(parse_option);
        let mut url = Self::new(scheme, options.collect::<Result<_>>()?, base);
        // SQLAlchemy's URLs name a driver too, as in `postgresql+psycopg:`.
        if url.scheme.starts_with("postgresql+") || url.scheme.starts_with("postgres+") {
            url.scheme = "postgres".to_owned();
        }
        Ok(Self { target: target.to_owned(), ..url })
    }

    /// What is between the scheme's colon and the `?`, still percent-encoded.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The host path of `scheme:///absolute` or `scheme:relative`. In a config file, a relative
    /// path starts beside that file.
    pub fn path(&self) -> Result<PathBuf> {
        self.host_path(self.path_as_written()?)
    }

    /// The host path that an option's value names.
    pub fn host_path(&self, written: impl AsRef<Path>) -> Result<PathBuf> {
        host_path(written.as_ref(), self.base.as_deref())
    }

    pub(crate) fn path_as_written(&self) -> Result<PathBuf> {
        let scheme = &self.scheme;
        match self.target.strip_prefix("//") {
            Some(path) if path.starts_with('/') => decode(path).map(Into::into),
            None if !self.target.is_empty() => decode(&self.target).map(Into::into),
            _ => Err(invalid(format!(
                "write {scheme}:///absolute/path, with three slashes, or {scheme}:relative/path"
            ))),
        }
    }

    /// The two parts of `scheme://name/rest`, such as a bucket and a prefix.
    pub fn name_and_rest(&self) -> Result<(String, String)> {
        let target = self.target.strip_prefix("//").unwrap_or_default();
        let (name, rest) = target.split_once('/').unwrap_or((target, ""));
        if name.is_empty() || name.contains('@') {
            return Err(invalid(format!(
                "write {}://name, with any credentials in the environment",
                self.scheme
            )));
        }
        Ok((decode(name)?, decode(rest)?))
    }

    /// Whether it is `scheme://name`, and not a path or nothing.
    pub(crate) fn has_name(&self) -> bool {
        self.target.strip_prefix("//").is_some_and(|it| !it.is_empty() && !it.starts_with('/'))
    }

    /// Whether it has anything but slashes between the scheme and the options.
    pub(crate) fn has_target(&self) -> bool {
        !self.target.trim_matches('/').is_empty()
    }

    /// Takes every value of an option that may be repeated.
    pub fn all(&mut self, name: &'static str) -> Vec<String> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.options.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    /// Takes an option that may be given once.
    pub fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        let mut values = self.all(name);
        if values.len() > 1 {
            return Err(invalid(format!("the option {name} is given twice")));
        }
        Ok(values.pop())
    }

    fn parsed<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(|value| value.to_ascii_lowercase().parse()).transpose();
        parsed.map_err(|_| invalid(format!("the option {name} must be {expected}")))
    }

    /// Takes an option that is `true` or `false`.
    pub fn flag(&mut self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(default))
    }

    /// Takes an option that is a whole number.
    pub fn number<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.parsed(name, "a whole number")
    }

    /// Takes an option that is a number of seconds, above 0.
    pub fn seconds(&mut self, name: &'static str) -> Result<Option<Duration>> {
        let Some(seconds) = self.parsed(name, "a number of seconds")? else { return Ok(None) };
        let span = Duration::try_from_secs_f64(seconds).ok().filter(|span| !span.is_zero());
        span.map(Some).ok_or_else(|| invalid(format!("the option {name} must be above 0")))
    }

    /// Fails if an option has not been taken. Call it before anything is created.
    pub fn finish(&self) -> Result<()> {
        let Some((name, _)) = self.options.first() else { return Ok(()) };
        let (scheme, known) = (&self.scheme, self.known.join(", "));
        Err(invalid(format!("{scheme}: has no option {name:?}. It has {known}")))
    }

    /// The values that an option has, without taking it.
    pub(crate) fn peek(&self, name: &str) -> impl Iterator<Item = &str> {
        self.options.iter().filter(move |(own, _)| own == name).map(|(_, value)| &value[..])
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.peek(name).next().is_some()
    }

    /// Gives an option this value, unless it has one.
    pub(crate) fn default_to(&mut self, name: &str, value: impl ToString) {
        if !self.has(name) {
            self.options.push((name.to_owned(), value.to_string()));
        }
    }
}

// It may hold a password.
agentfs_kit::debug_only!(Url { scheme });
