//! Which files hold secrets, by their names and then by a look at their content.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::area::{Spot, is_one_of, is_package};

/// What a name says of a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Suspect {
    /// It is a secret, whatever is in it.
    Always,
    /// It is a key, unless it has only what is public. Keynote's files end in `.key` too.
    UnlessPublic,
    /// It is ordinary, unless it has a key or a token in it.
    IfCredential,
}

/// A name with one of these as a word is there to be read.
const EXAMPLES: [&str; 9] =
    ["example", "examples", "sample", "template", "tpl", "tmpl", "dist", "defaults", "schema"];
/// Source code and prose, as in `.env.d.ts` and `secrets.py`.
const CODE: &[&str] = &[
    "c", "cjs", "cpp", "cs", "dart", "ex", "go", "h", "html", "java", "js", "jsx", "kt", "md",
    "mjs", "php", "pub", "py", "rb", "rs", "scala", "svelte", "swift", "ts", "tsx", "vue",
];
/// Translations are full of the word "password".
const LOCALES: [&str; 5] = ["i18n", "lang", "locale", "locales", "translations"];
/// What editors and people add to the name of a copy.
const COPIES: [&str; 9] = ["~", "#", " copy", ".bak", ".backup", ".old", ".orig", ".save", ".swp"];
/// Any file in these may hold a credential.
const DIRS: [&str; 7] = [".aws", ".azure", ".docker", ".gnupg", ".kube", ".secrets", ".ssh"];

/// Patterns are a literal, which a `*` may follow or precede.
const ALWAYS: &[&str] = &[
    ".env",
    ".env.*",
    ".env-*",
    ".env_*",
    "*.env",
    ".envrc",
    ".envrc.*",
    ".dev.vars*",
    ".flaskenv",
    "env.local",
    "..env*",
    "id_rsa*",
    "id_dsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "*.p8",
    "*.p12",
    "*.pfx",
    "*.ppk",
    "*.jks",
    ".netrc",
    "_netrc",
    ".pgpass",
    ".git-credentials",
    ".htpasswd",
    ".vault-token",
    ".s3cfg",
    ".secrets",
    "secrets.json",
    "secrets.toml",
    "secrets.yaml",
    "secrets.yml",
    "credentials.json",
    "*.tfstate",
    "kubeconfig",
    "*.kubeconfig",
    "*.secret",
];
const UNLESS_PUBLIC: &[&str] = &["*.pem", "*.key", "release.keystore"];
const IF_CREDENTIAL: &[&str] = &[
    ".npmrc",
    ".yarnrc*",
    ".pypirc",
    "pip.conf",
    ".my.cnf",
    ".boto",
    ".dockercfg",
    ".mcp.json",
    "mcp.json",
    "settings.local.json",
    "local.settings.json",
    "auth.json",
    "token.json",
    "tokens.json",
    "client_secret*",
    "secrets.*",
    "credentials*",
    "*.tfvars",
    "key.properties",
    "keystore.properties",
    "service-account*",
    "service_account*",
    "serviceaccount*",
    "*key.json",
    "*_key",
    "*-key",
    "*_rsa",
    "*_ed25519",
    "*.asc",
    "*key.txt",
    "token.txt",
    ".token",
];

static CREDENTIAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    // A value that starts with `$` or `<` stands for one that is elsewhere.
    let assignment = r#"(token|secret|password|\b_?auth\b|_key|key-data|apikey|"github.com")\w*["']?[ \t]*[:=][ \t]*["']?[^\s"'$<{]{6}"#;
    let bare_token = r"\A[\w.+/=-]{20,}\s*\z";
    let login = r"://[^/\s:@]+:[^/\s@$]+@";
    Regex::new(&format!(r"(?i-u)PRIVATE KEY|bearer [\w.-]{{8}}|{assignment}|{bare_token}|{login}"))
        .ok()
});

fn is_like(name: &str, pattern: &str) -> bool {
    let name = name.as_bytes();
    // Nearly every name is ruled out by one byte, which saves a call for each pattern.
    match pattern.as_bytes() {
        [b'*', end @ ..] => name.last() == end.last() && name.ends_with(end),
        [start @ .., b'*'] => name.first() == start.first() && name.starts_with(start),
        whole => name.first() == whole.first() && name == whole,
    }
}

impl Suspect {
    pub(crate) fn at(spot: Spot<'_>) -> Option<Self> {
        Self::of(spot.relative).filter(|_| spot.hides_secrets() && !spot.is_ref())
    }

    /// Every file of a search comes here, so the common answer must be quick.
    pub(crate) fn of(relative: &str) -> Option<Self> {
        let (dir, name) = relative.rsplit_once('/').unwrap_or(("", relative));
        if name.rsplit_once('.').is_some_and(|(_, extension)| CODE.contains(&extension)) {
            return None;
        }
        let name = name.to_ascii_lowercase();
        let name = name.trim_start_matches('#');
        let name = COPIES.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        let is_any = |patterns: &[&str]| patterns.iter().any(|pattern| is_like(name, pattern));
        let suspect = if is_any(ALWAYS) || name.contains(".env.") {
            Self::Always
        } else if is_any(UNLESS_PUBLIC) {
            Self::UnlessPublic
        } else if is_any(IF_CREDENTIAL)
            || name.contains("-adminsdk-")
            || dir.split('/').any(|it| is_one_of(it, &DIRS))
        {
            Self::IfCredential
        } else {
            return None;
        };
        let is_example = !name.ends_with(".local")
            && name.split(['.', '-', '_']).any(|word| EXAMPLES.contains(&word));
        let is_text = name.ends_with(".json") && dir.split('/').any(|it| LOCALES.contains(&it));
        (!is_example && !is_text && !is_package(dir)).then_some(suspect)
    }

    /// Whether a file of such a name, with these bytes, is a secret.
    pub(crate) fn holds_for(self, bytes: &[u8]) -> bool {
        let has = |text: &str| bytes.windows(text.len()).any(|it| it == text.as_bytes());
        match self {
            Self::Always => true,
            Self::UnlessPublic if bytes.starts_with(b"PK\x03\x04") => false,
            Self::UnlessPublic => !has("-----BEGIN ") || has("PRIVATE") || has("Static key"),
            Self::IfCredential => CREDENTIAL.as_ref().is_none_or(|it| it.is_match(bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Suspect;

    fn is_secret(path: &str, text: &str) -> bool {
        Suspect::of(path).is_some_and(|suspect| suspect.holds_for(text.as_bytes()))
    }

    #[test]
    fn a8_the_usual_homes_of_secrets_are_known() {
        let key = "-----BEGIN OPENSSH PRIVATE KEY-----\n";
        for (path, text) in [
            (".env", ""),
            ("api/.env.production.local", ""),
            (".ENV", ""),
            (".env~", ""),
            ("#.env#", ""),
            (".env copy", ""),
            ("prod.env.bak", ""),
            ("db.env.local", ""),
            (".env.dist.local", ""),
            ("terraform.tfstate.backup", ""),
            ("secrets.prod.yaml", "api_token: abcdefgh"),
            ("docker/db.env", ""),
            ("config/master.key", "0123abcd"),
            ("deploy.pem", key),
            ("deploy_key", key),
            (".ssh/work", key),
            (".aws/credentials", "aws_secret_access_key = abcdefgh"),
            (".docker/config.json", r#"{"auths": {"r.example": {"auth": "YW5uOnB3"}}}"#),
            (".npmrc", "//registry.example/:_authToken=abcdefgh"),
            ("pip.conf", "index-url = https://ann:pw@pypi.example/simple"),
            ("shop-firebase-adminsdk-1.json", r#"{"private_key": "-----BEGIN PRIVATE KEY"}"#),
            (".mcp.json", r#"{"env": {"GITHUB_TOKEN": "ghp_abcdefgh"}}"#),
            ("api_key.txt", "sk-abcdefghijklmnopqrstuvwxyz\n"),
            ("vendor/.env", ""),
        ] {
            assert!(is_secret(path, text), "{path}");
        }
    }

    #[test]
    fn a8_examples_certificates_and_dependencies_are_no_secrets() {
        for (path, text) in [
            (".env.example", "KEY=1"),
            (".env.local.sample", "KEY=1"),
            ("example.env", "KEY=1"),
            ("src/.env.d.ts", ""),
            ("id_rsa.pub", "ssh-rsa AAAA"),
            ("ca.pem", "-----BEGIN CERTIFICATE-----\n"),
            ("talk.key", "PK\x03\x04"),
            (".venv/lib/python3.11/site-packages/certifi/cacert.pem", "# Issuer"),
            ("node_modules/ws/test/key.pem", "-----BEGIN PRIVATE KEY-----"),
            (".npmrc", "save-exact=true\n//registry.example/:_authToken=${NPM_TOKEN}"),
            ("locales/en/auth.json", r#"{"password": "Password"}"#),
            ("ClientSecret/client_secret.cs", "string secret = Read();"),
            ("src/credentials.py", "password = input()"),
        ] {
            assert!(!is_secret(path, text), "{path}");
        }
    }
}
