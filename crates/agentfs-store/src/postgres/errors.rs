//! What a failure was, in words that hold no URL or SQL, and whether the statement ran (rule P4).

use std::{io, time::Duration};

use agentfs_core::{Error, ErrorKind};

pub(super) fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "Postgres cannot be reached. Try again")
}

pub(super) fn pool_is_busy() -> Error {
    let message = "no connection to Postgres came free in time. Try again, or use a larger pool";
    Error::new(ErrorKind::Unavailable, message)
}

fn lost() -> Error {
    let message =
        "the connection to Postgres was lost, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidConfig, message)
}

fn busy(message: &'static str) -> Error {
    Error::busy(message, Duration::ZERO)
}

/// For a failure at a point where nothing can have been committed.
pub(super) fn before_commit(error: sqlx::Error) -> Error {
    explain(&error).unwrap_or_else(unreachable).with_source(error)
}

/// For a failure of the request that commits.
pub(super) fn at_commit(error: sqlx::Error) -> Error {
    explain(&error).unwrap_or_else(lost).with_source(error)
}

/// Gives `None` for a connection that broke.
fn explain(error: &sqlx::Error) -> Option<Error> {
    match error {
        sqlx::Error::Database(error) => explain_code(&error.code()?, error.message()),
        sqlx::Error::Io(error) => explain_io(error),
        sqlx::Error::Tls(_) => Some(invalid("TLS with Postgres could not be set up")),
        sqlx::Error::PoolTimedOut => Some(Error::new(
            ErrorKind::Unavailable,
            "the application's pool gave no connection to Postgres in time. Try again",
        )),
        _ => None,
    }
}

fn explain_io(error: &io::Error) -> Option<Error> {
    match error.kind() {
        io::ErrorKind::InvalidData => {
            Some(invalid("TLS with Postgres failed: check its certificate"))
        }
        io::ErrorKind::NotFound => Some(Error::new(
            ErrorKind::Unavailable,
            "Postgres cannot be reached: its socket, or a TLS file that the URL names, is missing",
        )),
        _ if error.to_string().contains("lookup address") => Some(Error::new(
            ErrorKind::Unavailable,
            "Postgres cannot be reached: its host name was not found",
        )),
        _ => None,
    }
}

fn explain_code(code: &str, message: &str) -> Option<Error> {
    use ErrorKind::{Incompatible, NoSpace, Other, PermissionDenied, Unavailable, Unsupported};
    // PgBouncer gives all its own errors one code.
    let code = match code {
        "08P01" if message.contains("authentication failed") => "28P01",
        "08P01" if message.contains("no such user") => "28P01",
        "08P01" if message.contains("no such database") => "3D000",
        "08P01" if message.contains("no more connections") => "53300",
        "08P01" if message.contains("query_wait_timeout") => "53300",
        "08P01" if message.contains("unsupported startup parameter") => {
            return Some(invalid(
                "the pooler refuses the URL's options. For a schema, use schema=NAME",
            ));
        }
        code => code,
    };
    Some(match code {
        "28000" | "28P01" => invalid("Postgres refused the user or password"),
        "3D000" => invalid("the Postgres database does not exist"),
        "3F000" => invalid("the Postgres search path names no schema"),
        "42501" => Error::new(
            PermissionDenied,
            "the Postgres user may not create or use the agentfs tables",
        ),
        "25006" => Error::new(PermissionDenied, "the Postgres server is read-only"),
        "53100" => Error::new(NoSpace, "the Postgres server's disk is full"),
        "53200" => Error::new(Unavailable, "the Postgres server is out of memory"),
        "22P05" | "22021" => Error::new(
            Unsupported,
            "has a character that the Postgres database's encoding lacks. Use a UTF8 database",
        ),
        "42P07" | "42P01" | "42883" | "42703" => {
            Error::new(Incompatible, "the agentfs tables in Postgres are not as agentfs made them")
        }
        "53300" => busy("Postgres has too many clients. Try again, or lower pool_size"),
        "57P03" => busy("Postgres is starting up or shutting down. Try again"),
        // For these, the server has rolled the statement back.
        "57014" => {
            Error::new(Unavailable, "Postgres cancelled the statement, as at a statement_timeout")
        }
        "40001" | "40P01" | "23505" | "55P03" => {
            Error::new(Unavailable, "Postgres is busy. Try again")
        }
        _ if code.starts_with("08") || code.starts_with("57") => return None,
        _ => {
            Error::new(Other, format!("Postgres failed with code {code}. The log has its message"))
        }
    })
}
