//! What a failure was, in words that hold no URL or SQL, and whether the statement ran (rule P4).

use std::{io, time::Duration};

use agentfs_core::{Error, ErrorKind};

const READ_ONLY: &str = "25006";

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

fn refused_login() -> Error {
    invalid("Postgres refused the user or password")
}

fn no_database() -> Error {
    invalid("the Postgres database does not exist")
}

fn too_many_clients() -> Error {
    busy("Postgres has too many clients. Try again, or lower pool_size")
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
        sqlx::Error::Database(error) => {
            let (code, message) = (error.code()?, error.message());
            explain_pooler(&code, message).or_else(|| explain_code(&code, message))
        }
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

/// Gives the failure of a change that met a server which took changes when we first connected.
pub(super) fn during_failover(error: &sqlx::Error) -> Option<Error> {
    let is_read_only = error.as_database_error()?.code()? == READ_ONLY;
    is_read_only.then(|| busy("Postgres has become read-only, as it does in a failover. Try again"))
}

/// A pooler gives all its own errors one code: `08P01` for PgBouncer, and `XX000` for Supabase's,
/// whose wording has changed between releases.
fn explain_pooler(code: &str, message: &str) -> Option<Error> {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    Some(match code {
        "08P01" if says(&["authentication failed", "no such user"]) => refused_login(),
        "08P01" if says(&["no such database"]) => no_database(),
        "08P01" if says(&["no more connections", "query_wait_timeout"]) => too_many_clients(),
        "08P01" if says(&["unsupported startup parameter"]) => {
            invalid("the pooler refuses the URL's options. For a schema, use schema=NAME")
        }
        "XX000" if says(&["max client", "max pools"]) => too_many_clients(),
        "XX000" if says(&["to check out"]) => {
            busy("the pooler had no connection to Postgres free in time. Try again")
        }
        "XX000" if says(&["tenant or user not found", "tenant/user", "no tenant identifier"]) => {
            invalid(
                "the pooler knows no such project or user. On Supabase the user is NAME.PROJECT, \
                 and the host must be that of the project's region",
            )
        }
        _ => return None,
    })
}

/// Gives `None` for a connection that broke.
fn explain_code(code: &str, message: &str) -> Option<Error> {
    use ErrorKind::{Incompatible, NoSpace, Other, PermissionDenied, Unavailable, Unsupported};
    Some(match code {
        "28000" | "28P01" => refused_login(),
        "3D000" => no_database(),
        "3F000" => invalid("the Postgres search path names no schema"),
        "42501" => Error::new(
            PermissionDenied,
            "the Postgres user may not create or use the agentfs tables",
        ),
        READ_ONLY => Error::new(PermissionDenied, "the Postgres server is read-only"),
        "53100" => Error::new(NoSpace, "the Postgres server's disk is full"),
        "53200" => Error::new(Unavailable, "the Postgres server is out of memory"),
        "22P05" | "22021" => Error::new(
            Unsupported,
            "has a character that the Postgres database's encoding lacks. Use a UTF8 database",
        ),
        "42P07" | "42P01" | "42883" | "42703" => {
            Error::new(Incompatible, "the agentfs tables in Postgres are not as agentfs made them")
        }
        "53300" => too_many_clients(),
        "57P03" => busy("Postgres is starting up or shutting down. Try again"),
        // For these, the server has rolled the statement back.
        "57014" => {
            Error::new(Unavailable, "Postgres cancelled the statement, as at a statement_timeout")
        }
        "40001" | "40P01" | "23505" | "55P03" => {
            Error::new(Unavailable, "Postgres is busy. Try again")
        }
        // Supabase's pooler has lost its own connection.
        "XX000" if message.contains("EDBHANDLEREXITED") => return None,
        _ if code.starts_with("08") || code.starts_with("57") => return None,
        _ => {
            Error::new(Other, format!("Postgres failed with code {code}. The log has its message"))
        }
    })
}
