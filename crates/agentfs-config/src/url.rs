//! A backend's URL, split into its scheme, its target and its options.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use agentfs_core::Result;
use agentfs_kit::Settings;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{invalid, within};

/// The option in which a URL's text carries [`Url::base`].
const BASE: &str = "relative_to";

/// The text of a URL, with one more option.
pub(crate) fn with_option(url: &str, name: &str, value: &str) -> String {
    let joint = if url.contains('?') { '&' } else { '?' };
    format!("{url}{joint}{name}={}", encode(value))
}

/// The text of a URL, with its relative paths starting at `dir`.
pub(crate) fn anchored(url: &str, dir: &Path) -> String {
    with_option(url, BASE, &dir.to_string_lossy())
}

/// Options are taken one by one, and any that is left over is an error.
#[derive(Clone)]
pub(crate) struct Url {
    pub(crate) scheme: String,
    /// What is between the scheme's colon and the `?`, still encoded.
    pub(crate) target: String,
    options: Vec<(String, String)>,
    /// The options that have been asked for, which the error for an unknown one lists.
    known: Vec<&'static str>,
    place: String,
    /// The directory of the config file that it is from, where its relative paths start.
    base: Option<PathBuf>,
    /// Whether it is opened for a process that stays, in which a disk's index is worth building.
    pub(crate) is_lasting: bool,
    /// Whether a database that is not there is an error, and is not made.
    pub(crate) must_exist: bool,
}

/// Makes any text fit to be a URL's path, or an option's name or value.
pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A `+` is itself, as in an e-mail address.
fn decode(text: &str) -> Result<String> {
    percent_decode_str(text)
        .decode_utf8()
        .map(Cow::into_owned)
        .map_err(|_| invalid("the URL has a % escape that is not UTF-8"))
}

/// Works out [`Url::place`]: the URL without its password, and with only the options that decide
/// which store it leads to.
fn place_of(scheme: &str, target: &str, options: &[(String, String)]) -> String {
    const LOCATING: [&str; 9] =
        ["endpoint", "via", "checkpoints", "host", "port", "dbname", "schema", "user", "options"];
    let authority = target.strip_prefix("//").and_then(|rest| rest.split('/').next());
    let login = authority.and_then(|it| it.rsplit_once('@')).map_or("", |(login, _)| login);
    let user = login.split(':').next().unwrap_or_default();
    let mut place = format!("{scheme}:{}", target.replacen(login, user, 1));
    for name in LOCATING {
        for (_, value) in options.iter().filter(|(own, _)| own == name) {
            place += &format!("?{name}={value}");
        }
    }
    place
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let is_scheme = |(scheme, _): &(&str, &str)| {
            !scheme.is_empty()
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '_')
        };
        let (scheme, rest) = text.split_once(':').filter(is_scheme).ok_or_else(|| {
            invalid(
                "not a URL. It needs a scheme, as in state: or disk:///dir or \
                     sqlite:///dir/file.db",
            )
        })?;
        let (target, query) = rest.split_once('?').unwrap_or((rest, ""));
        refuse_variable(target)?;
        let option = |pair: &str| match pair.split_once('=') {
            // The one is filled in, and the other is a URL that may have a namespace.
            Some((name @ ("namespace" | "checkpoints"), value)) => {
                Ok((name.to_owned(), decode(value)?))
            }
            Some((name, value)) => {
                refuse_variable(value)
                    .map_err(|error| within(&format!("the option {name}"), error))?;
                Ok((decode(name)?, decode(value)?))
            }
            None => {
                Err(invalid("each option after ? must be name=value. Write a ? elsewhere as %3F"))
            }
        };
        let mut options: Vec<_> =
            query.split('&').filter(|pair| !pair.is_empty()).map(option).collect::<Result<_>>()?;
        let base =
            options.extract_if(.., |(name, _)| name == BASE).last().map(|(_, dir)| dir.into());
        let mut scheme = scheme.to_ascii_lowercase();
        // SQLAlchemy's URLs name a driver too, as in `postgresql+psycopg:`.
        if scheme.starts_with("postgresql+") || scheme.starts_with("postgres+") {
            scheme = "postgres".to_owned();
        }
        let place = place_of(&scheme, target, &options);
        let target = target.to_owned();
        Ok(Self {
            scheme,
            target,
            options,
            known: Vec::new(),
            place,
            base,
            is_lasting: false,
            must_exist: false,
        })
    }

    /// Every value of an option that may be repeated.
    pub(crate) fn all(&mut self, name: &'static str) -> Vec<String> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.options.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    /// Drops options that have no meaning here.
    #[cfg(feature = "postgres")]
    pub(crate) fn ignore(&mut self, names: &[&str]) {
        self.options.retain(|(name, _)| !names.contains(&name.as_str()));
    }

    pub(crate) fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        let mut values = self.all(name);
        if values.len() > 1 {
            return Err(invalid(format!("the option {name} is given twice")));
        }
        Ok(values.pop())
    }

    fn parsed<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            value
                .to_ascii_lowercase()
                .parse()
                .map_err(|_| invalid(format!("the option {name} must be {expected}")))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub(crate) fn flag(&mut self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(default))
    }

    pub(crate) fn number<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.parsed(name, "a whole number")
    }

    pub(crate) fn seconds(&mut self, name: &'static str) -> Result<Option<Duration>> {
        let span =
            |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|span| !span.is_zero());
        let check = |seconds| {
            span(seconds).ok_or_else(|| invalid(format!("the option {name} must be above 0")))
        };
        self.parsed(name, "a number of seconds")?.map(check).transpose()
    }

    /// The options that every backend takes.
    pub(crate) fn settings(&mut self) -> Result<Settings> {
        let mut settings = Settings::new();
        settings.max_file_bytes = self.number("max_file_bytes")?.unwrap_or(settings.max_file_bytes);
        settings.timeout = self.seconds("request_timeout")?.unwrap_or(settings.timeout);
        match self.text("encoding")? {
            Some(label) => settings.legacy_encoding(&label),
            None => Ok(settings),
        }
    }

    /// What it leads to, without the password and the options that only say how to go there.
    pub(crate) fn place(&self) -> &str {
        &self.place
    }

    /// The same for two URLs just when they have the same target, and the same options left.
    pub(crate) fn spelling(&self) -> String {
        let mut options: Vec<_> = self.options.iter().collect();
        options.sort();
        format!("{}:{} {options:?} {:?}", self.scheme, self.target, self.base)
    }

    /// Whether it is `scheme://name`, and not a path or nothing.
    pub(crate) fn has_name(&self) -> bool {
        self.target
            .strip_prefix("//")
            .is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/'))
    }

    /// Whether it has anything but slashes between the scheme and the options.
    pub(crate) fn has_target(&self) -> bool {
        !self.target.trim_matches('/').is_empty()
    }

    /// The values that an option has, without taking it.
    pub(crate) fn peek(&self, name: &str) -> impl Iterator<Item = &str> {
        self.options.iter().filter(move |(own, _)| own == name).map(|(_, value)| &value[..])
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(own, _)| own == name)
    }

    pub(crate) fn add(&mut self, name: &str, value: String) {
        self.options.push((name.to_owned(), value));
    }

    /// Adds a value that any which the user has given comes after, and so overrides.
    pub(crate) fn add_first(&mut self, name: &str, value: &str) {
        self.options.insert(0, (name.to_owned(), value.to_owned()));
    }

    /// Makes it name this directory instead.
    pub(crate) fn set_path(&mut self, dir: &Path) -> Result<()> {
        self.target = encode(dir.to_str().ok_or_else(|| invalid("the path is not UTF-8"))?);
        Ok(())
    }

    /// Fails if an option has not been taken. Call it before anything is created.
    pub(crate) fn finish(&self) -> Result<()> {
        let Some((name, _)) = self.options.first() else { return Ok(()) };
        Err(invalid(format!(
            "{}: has no option {name:?}. It has {}",
            self.scheme,
            self.known.join(", ")
        )))
    }

    /// The host path of `scheme:///absolute` or `scheme:relative`.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        host_path(&self.path_as_written()?, self.base.as_deref())
    }

    /// The host path that an option names.
    #[cfg(any(
        feature = "postgres",
        feature = "s3",
        feature = "gcs",
        feature = "azure",
        feature = "exec"
    ))]
    pub(crate) fn host_path(&self, text: &str) -> Result<PathBuf> {
        host_path(text.as_ref(), self.base.as_deref())
    }

    /// Takes an option that is itself a URL.
    pub(crate) fn url(&mut self, name: &'static str) -> Result<Option<String>> {
        let url = self.text(name)?;
        Ok(url.map(|url| self.base.as_ref().map(|dir| anchored(&url, dir)).unwrap_or(url)))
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

    /// The two parts of `scheme://first/rest`.
    #[cfg(any(feature = "s3", feature = "gcs", feature = "azure", feature = "exec"))]
    pub(crate) fn name_and_rest(&self) -> Result<(String, String)> {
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
}

/// A path from a config file in `base`, or with none, from the command line or a program.
pub(crate) fn host_path(written: &Path, base: Option<&Path>) -> Result<PathBuf> {
    let path = expand_home(written)?;
    Ok(base.map_or_else(|| path.clone(), |dir| dir.join(&path).components().collect()))
}

/// Reads a leading `~` as the home directory. No shell does so after a scheme or in a config file,
/// and nobody wants a folder of that name.
pub(crate) fn expand_home(path: &Path) -> Result<PathBuf> {
    let Ok(rest) = path.strip_prefix("~") else { return Ok(path.to_owned()) };
    let home =
        dirs::home_dir().ok_or_else(|| invalid("~ cannot be expanded, since HOME is not set"))?;
    Ok(home.join(rest))
}

/// Fails on a `{name}` where none is filled in. Taken as text, it would be shared by every user.
pub(crate) fn refuse_variable(text: &str) -> Result<()> {
    let is_name = |name: &str| {
        let name = name.trim();
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    if text
        .split('{')
        .skip(1)
        .any(|rest| rest.split_once('}').is_some_and(|(name, _)| is_name(name)))
    {
        return Err(invalid(
            "a {variable} is filled in only in a namespace, and in the audit's who. In a URL, a \
             plain brace is %7B",
        ));
    }
    Ok(())
}

/// In `{a}-{b}`, the values `x-y` and `z` would meet `x` and `y-z`.
pub(crate) fn check_one_variable(component: &str) -> Result<()> {
    if component.matches('{').count() > 1 {
        return Err(invalid(
            "two variables in one component could spell the same for two identities. Give each its \
             own, as in namespace={tenant}&namespace={user}",
        ));
    }
    Ok(())
}

/// Fills each `{name}` from `vars`. What is put in is not looked at again, so it is only ever data.
pub(crate) fn fill(template: &str, vars: &BTreeMap<String, String>) -> Result<String> {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').ok_or_else(|| invalid("a { is never closed"))?;
        let value = vars.get(name).ok_or_else(|| {
            invalid(format!(
                "the variable {name:?} is not set (on the command line, --var {name}=VALUE)"
            ))
        })?;
        filled.extend([before, value]);
        rest = after;
    }
    Ok(filled + rest)
}
