//! What commands have of `/etc`. The rest of it may hold secrets.

use std::{fs, io, path::Path};

use super::bubblewrap::HOST_NAME;

pub(super) const SHOWN: [&str; 24] = [
    "alternatives",
    "ca-certificates",
    "chromium.d/default-flags",
    "crypto-policies",
    "fonts",
    "group",
    "ld.so.cache",
    "localtime",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "pki/tls/openssl.d",
    "protocols",
    "resolv.conf",
    "services",
    "ssl/ca-bundle.pem",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
];

/// Writes the host's `/etc/hosts` to `file`, with the sandbox's own name, which servers look up.
pub(super) fn write_hosts(file: &Path) -> io::Result<()> {
    let mut hosts = fs::read("/etc/hosts").unwrap_or_else(|_| b"127.0.0.1 localhost".into());
    hosts.extend(format!("\n127.0.0.1 {HOST_NAME}\n").bytes());
    fs::write(file, hosts)
}
