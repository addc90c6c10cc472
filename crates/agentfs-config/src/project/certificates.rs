//! The certificates that the user trusts, and the variables that name them (rule J6).

use std::path::Path;

use super::{
    exposed::Exposure,
    parts::Parts,
    registries::{CONDA, NPM, PIP},
    settings::Settings,
    untrusted::is_within,
    user::{User, absolute, variable},
};

/// Each names a file, or a directory of files.
const VARIABLES: [&str; 16] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
/// The variables that files of settings can stand in for, each with those and the key.
const SETTINGS: [(&str, &[&str], &str); 3] = [
    ("CONDA_SSL_VERIFY", CONDA, "ssl_verify"),
    ("PIP_CERT", PIP, "cert"),
    ("npm_config_cafile", NPM, "cafile"),
];
/// Every sandbox has these.
const SYSTEM: [&str; 5] =
    ["/etc/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ssl/certs", "/usr"];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub(super) fn pass_on(user: User, parts: &mut Parts) {
    for name in VARIABLES {
        let in_file = || {
            let (_, files, key) = SETTINGS.iter().find(|(it, ..)| *it == name)?;
            Settings::parse(&user.read_each(files)).word(key).map(str::to_owned)
        };
        if let Some(path) = variable(name).or_else(in_file) {
            show(user, name, &path, parts);
        }
    }
}

/// Has the variable `name` lead to the certificates at the user's `path`. Those are copied, unless
/// commands see them anyway, since a private key may be in the same file or beside it.
pub(super) fn show(user: User, name: &str, path: &str, parts: &mut Parts) {
    let Some(path) = absolute(path) else { return };
    let Ok(real) = path.canonicalize() else { return };
    let is_system = |path: &Path| SYSTEM.iter().any(|dir| path.starts_with(dir));
    if is_within(&path, user.project) || (is_system(&path) && is_system(&real)) {
        return parts.env(name, &path.to_string_lossy());
    }
    let copy = format!(".config/certificates/{name}");
    let mut files = vec![(copy.clone(), real.clone())];
    for child in real.read_dir().into_iter().flatten().flatten() {
        files.push((format!("{copy}/{}", child.file_name().display()), child.path()));
    }
    let mut has_some = false;
    for (name, file) in files {
        if let Some(text) =
            user.read(&file).map(|text| certificates_in(&text)).filter(|it| !it.is_empty())
        {
            parts.home_file(&name, text);
            has_some = true;
        }
    }
    if has_some {
        parts.env(name, &parts.home.join(copy).to_string_lossy());
        parts.expose(Exposure::Certificates, name, &path);
    }
}

fn certificates_in(pem: &str) -> String {
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    bodies
        .filter(|body| !body.contains("-----"))
        .map(|body| format!("{BEGIN}{body}{END}\n"))
        .collect()
}
