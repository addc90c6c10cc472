//! What a failure was, in words that hold no URL, and whether the script ran (rule P4).

use std::time::Duration;

use agentfs_core::{Error, ErrorKind};
use redis::RedisError;

pub(crate) fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "Redis cannot be reached. Try again")
}

pub(crate) fn lost() -> Error {
    let message = "the connection to Redis was lost, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// `broken` is the error for a connection that failed.
pub(crate) fn convert(error: RedisError, broken: fn() -> Error) -> Error {
    use ErrorKind::{Incompatible, InvalidConfig, NoSpace, Other, PermissionDenied, Unavailable};
    let refused_login = || Error::new(InvalidConfig, "Redis refused the user or password");
    match error.code() {
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => refused_login(),
        Some("NOAUTH" | "WRONGPASS") => refused_login(),
        Some("NOPERM") => Error::new(
            PermissionDenied,
            "the Redis user may not run this command, or scripts on the agentfs keys",
        ),
        Some("OOM") => Error::new(NoSpace, "Redis is out of memory"),
        Some("FORMAT") => Error::new(
            Incompatible,
            "a newer agentfs wrote this namespace. It was left untouched. Upgrade agentfs",
        ),
        Some("WRONGTYPE") => {
            Error::new(Incompatible, "another program's data is under an agentfs key")
        }
        Some("MOVED" | "ASK") => {
            Error::new(InvalidConfig, "the server is in a cluster: use a redis+cluster:// URL")
        }
        Some("LOADING" | "BUSY" | "TRYAGAIN") => {
            Error::busy("Redis is busy. Try again", Duration::ZERO)
        }
        Some("CLUSTERDOWN" | "MASTERDOWN" | "READONLY" | "MISCONF" | "NOREPLICAS") => {
            Error::new(Unavailable, "Redis is not ready. Try again")
        }
        Some("ERR") => explain_words(&error.to_string()),
        Some(code) => {
            Error::new(Other, format!("Redis failed with {code}. The log has its message"))
        }
        // The cluster client passes these on only as text.
        None if ["WRONGPASS", "NOAUTH"].iter().any(|code| error.to_string().contains(code)) => {
            refused_login()
        }
        None if error.to_string().contains("certificate") => {
            Error::new(InvalidConfig, "TLS with Redis failed: check its certificate")
        }
        None => broken(),
    }
    .with_source(error)
}

/// `ERR` is the code of whatever has no code of its own, such as each of Upstash's limits.
fn explain_words(message: &str) -> Error {
    use ErrorKind::{InvalidConfig, NoSpace, Other, TooLarge};
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["DB index"]) {
        Error::new(InvalidConfig, "Redis has no database of the number in the URL")
    } else if says(&["Error compiling script"]) {
        // Before version 7, the line that gives a script's flags is a syntax error.
        Error::new(InvalidConfig, "Redis cannot run our scripts. It must be version 7 or later")
    } else if says(&["max request size exceeded"]) {
        Error::new(TooLarge, "is larger than the Redis service takes in one request")
    } else if says(&["max single record size exceeded"]) {
        let message =
            "the namespace is full: its files are one key, whose size the Redis service limits";
        Error::new(NoSpace, message)
    } else if says(&[
        "capacity quota exceeded",
        "requests limit exceeded",
        "request limit exceeded",
    ]) {
        Error::new(NoSpace, "a quota of the Redis service is used up")
    } else if says(&["max concurrent connections exceeded", "max number of clients"]) {
        Error::busy("Redis has too many clients. Try again", Duration::ZERO)
    } else {
        Error::new(Other, "Redis failed with ERR. The log has its message")
    }
}
