//! A hidden `.env` with its names and none of its values, so that a program that loads it starts.

use std::sync::LazyLock;

use regex::Regex;

use crate::{area::Spot, git::read_file};

const MAX_BYTES: u64 = 1 << 20;
const HIDDEN: &str = "hidden-by-agentfs";

/// An assignment, or a key's armour. Both run over line ends, so that no line inside a value can
/// pass for a name.
static ENTRY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let armour = r"[^\n]*-----BEGIN (?s:.*?)(?:-----END [^\n]*|\z)";
    let quoted = r#""(?s:\\.|[^"\\])*"?|'[^']*'?|`[^`]*`?"#;
    let name = r"^\x{feff}?[ \t]*(?<export>export[ \t]+)?(?<name>[A-Za-z_][A-Za-z0-9_.-]*)";
    let value = format!(r"(?<value>{quoted}|{armour}|[^\n]*)");
    Regex::new(&format!(r"(?m){name}[ \t]*=[ \t]*{value}|^{armour}")).ok()
});

/// Gives `None` for any other kind of file. It blocks.
pub(crate) fn placeholders(spot: Spot<'_>) -> Option<String> {
    let name = spot.path.name().to_ascii_lowercase();
    let sets_variables = name.split(['.', '-', '_']).any(|word| matches!(word, "env" | "flaskenv"))
        || name.starts_with(".dev.vars");
    let file = Some(spot.on_host()).filter(|file| sets_variables && !file.is_symlink())?;
    without_values(&String::from_utf8_lossy(&read_file(&file, MAX_BYTES)?))
}

fn without_values(text: &str) -> Option<String> {
    let mut shown = String::new();
    for entry in ENTRY.as_ref()?.captures_iter(text) {
        let Some((name, value)) = entry.name("name").zip(entry.name("value")) else { continue };
        let name = name.as_str();
        let value = value.as_str().trim().trim_matches(['"', '\'', '`']);
        // The last line of some Base64 looks like an assignment of nothing.
        if value.trim_matches('=').is_empty() && name.contains(char::is_lowercase) {
            continue;
        }
        let export = if entry.name("export").is_some() { "export " } else { "" };
        shown += &format!("{export}{name}={}\n", placeholder(name, value));
    }
    Some(shown)
}

/// It has the value's type, since many programs parse a port or a URL as they start.
fn placeholder(name: &str, value: &str) -> String {
    /// Programs refuse any other word in their place.
    const COMMON: [&str; 10] = [
        "127.0.0.1",
        "debug",
        "development",
        "error",
        "info",
        "local",
        "localhost",
        "production",
        "test",
        "warn",
    ];
    const SCHEMES: [&str; 8] =
        ["amqp", "http", "mongodb", "mysql", "postgres", "redis", "smtp", "sqlite"];
    let value = value.split(" #").next().unwrap_or_default().trim();
    let scheme = value.split_once("://").map(|(scheme, _)| scheme);
    match scheme.filter(|scheme| SCHEMES.iter().any(|known| scheme.starts_with(known))) {
        Some(scheme) if scheme.len() < 24 => format!("{scheme}://localhost/{HIDDEN}"),
        _ if value.is_empty() => String::new(),
        _ if COMMON.contains(&value) && !is_password(name) => value.to_owned(),
        // Any free port, and one of anything else.
        _ if value.parse::<f64>().is_ok() => {
            if name.contains("PORT") { "0" } else { "1" }.to_owned()
        }
        _ if value.to_lowercase().parse::<bool>().is_ok() => "false".to_owned(),
        _ => HIDDEN.to_owned(),
    }
}

fn is_password(name: &str) -> bool {
    ["KEY", "PASS", "PWD", "SECRET", "TOKEN"].iter().any(|it| name.to_uppercase().contains(it))
}

#[cfg(test)]
mod tests {
    use super::without_values;

    #[test]
    fn a8_names_are_shown_and_values_keep_only_their_type() {
        let text = "\u{feff}KEY=sk-1\r\n# OLD=sk-0\nexport PORT = 8080 # web\nDEBUG='True'\nNONE=\n\
                    URL=\"postgres://ann:pw@db/shop\"\n";
        let shown = "KEY=hidden-by-agentfs\nexport PORT=0\nDEBUG=false\nNONE=\n\
                     URL=postgres://localhost/hidden-by-agentfs\n";
        assert_eq!(without_values(text).unwrap(), shown);
    }

    #[test]
    fn a8_a_common_word_is_kept_unless_it_is_a_password() {
        let shown = without_values("NODE_ENV=test\nDB_PASSWORD=test\nWORKERS=4\n").unwrap();
        assert_eq!(shown, "NODE_ENV=test\nDB_PASSWORD=hidden-by-agentfs\nWORKERS=1\n");
    }

    #[test]
    fn a8_no_line_of_a_value_passes_for_a_name() {
        for value in [
            "\"one\nSECRET=1\n\"",
            "'one\nSECRET=1\n'",
            "\"a \\\" b\nSECRET=1\"",
            "-----BEGIN KEY-----\nSECRET==\n-----END KEY-----",
            "c2VjcmV0\nc2VjcmV0SECRET==",
        ] {
            let shown = without_values(&format!("A={value}\nB=1\n")).unwrap();
            assert_eq!(shown, "A=hidden-by-agentfs\nB=1\n", "{value}");
        }
    }
}
