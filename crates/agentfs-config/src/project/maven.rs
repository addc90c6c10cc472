//! Maven's mirrors and repositories, without its servers' passwords.
//!
//! Maven notes which repository each file came from, and will not use it for any other.

use quick_xml::{Reader, events::Event};

use super::{address::without_login, parts::Parts, user::User};

pub(super) const SETTINGS: &str = "~/.m2/settings.xml";
const SYSTEM_SETTINGS: &str = "/etc/maven/settings.xml";
/// The elements that are kept, with all that is in them.
const KEPT: [&str; 6] = [
    "settings/activeProfiles/",
    "settings/mirrors/",
    "settings/profiles/profile/activation/activeByDefault/",
    "settings/profiles/profile/id/",
    "settings/profiles/profile/pluginRepositories/",
    "settings/profiles/profile/repositories/",
];
/// What stands for an address that is withheld, since Maven refuses a mirror that has none.
const NOWHERE: &str = "https://withheld.invalid/";

/// `repository` is where commands find the local one, if that is not the usual place.
pub(super) fn pass_on(user: User, repository: Option<&str>, parts: &mut Parts) {
    let kept = |file| user.read_each(&[file]).first().and_then(|text| without_secrets(text));
    let local = repository.map(|dir| {
        format!("<localRepository>{}</localRepository>", quick_xml::escape::escape(dir))
    });
    let wrap = |inner: String| format!("<settings>{inner}</settings>\n");
    let own = String::from_iter(local.into_iter().chain(kept(SETTINGS)));
    // An empty file would be an error to Maven.
    parts.home_file(".m2/settings.xml", wrap(own));
    if let Some(system) = kept(SYSTEM_SETTINGS) {
        let name = ".m2/system-settings.xml";
        parts.home_file(name, wrap(system));
        parts.link(SYSTEM_SETTINGS, &parts.home.join(name).to_string_lossy());
    }
}

pub(super) fn local_repository(settings: &str) -> Option<String> {
    let mut found = None;
    walk(settings, |path, step| {
        if let ("settings/localRepository/", Step::Close(_, text)) = (path, step) {
            found = Some(text.replace("${user.home}", "~").replace("${env.HOME}", "~"));
        }
    })?;
    found
}

/// What is kept from inside `<settings>`.
fn without_secrets(settings: &str) -> Option<String> {
    let mut kept = String::new();
    walk(settings, |path, step| {
        let is_kept = KEPT.iter().any(|it| path.starts_with(it));
        if path == "settings/" || !(is_kept || KEPT.iter().any(|it| it.starts_with(path))) {
            return;
        }
        kept += &match step {
            Step::Open(name) => format!("<{name}>"),
            Step::Close("url", text) => {
                format!("{}</url>", without_login(text).as_deref().unwrap_or(NOWHERE))
            }
            Step::Close(name, text) => format!("{}</{name}>", if is_kept { text } else { "" }),
        };
    })?;
    Some(kept)
}

enum Step<'a> {
    Open(&'a str),
    /// With the element's text, if it has neither elements nor entities in it.
    Close(&'a str, &'a str),
}

/// Visits each element with its path, such as `settings/mirrors/`. Gives `None` if it is not XML.
fn walk(xml: &str, mut visit: impl FnMut(&str, Step)) -> Option<()> {
    let mut reader = Reader::from_str(xml);
    let (mut path, mut text) = (String::new(), None::<String>);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) => {
                let name = str::from_utf8(tag.local_name().into_inner()).ok()?;
                path += &format!("{name}/");
                visit(&path, Step::Open(name));
                text = Some(String::new());
            }
            Event::Text(piece) => {
                if let Some(text) = &mut text {
                    *text += str::from_utf8(&piece).ok()?;
                }
            }
            Event::GeneralRef(_) | Event::CData(_) => text = None,
            Event::End(tag) => {
                let name = str::from_utf8(tag.local_name().into_inner()).ok()?;
                visit(&path, Step::Close(name, text.take().unwrap_or_default().trim()));
                path.truncate(path.len().checked_sub(name.len() + 1)?);
            }
            Event::Eof => return path.is_empty().then_some(()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_kept_and_servers_and_properties_are_not() {
        let settings = "<settings xmlns='x'><!-- <localRepository>/no</localRepository> -->
            <localRepository>${user.home}/jars</localRepository>
            <servers><server><id>m</id><password>SECRET</password></server></servers>
            <mirrors><mirror><id>m</id><url>https://u:SECRET@a.example/m</url></mirror></mirrors>
            <profiles><profile><id>p</id><properties><key>SECRET</key></properties></profile></profiles>
            </settings>";
        assert_eq!(
            without_secrets(settings).unwrap(),
            "<mirrors><mirror><id>m</id><url>https://a.example/m</url></mirror></mirrors>\
             <profiles><profile><id>p</id></profile></profiles>"
        );
        assert_eq!(local_repository(settings).unwrap(), "~/jars");
        assert_eq!(without_secrets("<settings><mirrors>"), None);
    }
}
