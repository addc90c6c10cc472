//! A URL as a hosting console prints it, which may have been meant for libpq, SQLAlchemy or Prisma.

use std::{str::FromStr, time::Duration};

use agentfs_core::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;
use sqlx::{ConnectOptions, postgres::PgConnectOptions};

/// The longest name that Postgres keeps whole.
const MAX_SCHEMA_BYTES: usize = 63;

/// All that a URL says.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) options: PgConnectOptions,
    pub(super) pool_size: usize,
    pub(super) idle_timeout: Duration,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) schema: Option<String>,
    /// The URL says that a pooler is in between, so there is no need to find out.
    pub(super) is_pooled: bool,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}

fn number<T: FromStr>(name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| invalid(format!("the option {name} must be a whole number")))
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut address = Self {
            options: PgConnectOptions::new_without_pgpass(),
            pool_size: 10,
            idle_timeout: Duration::from_secs(60),
            connect_timeout: None,
            schema: None,
            is_pooled: false,
        };
        // What sqlx reads. Of two values for one option it takes the later, so defaults go first.
        let mut passed = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match (name, &value[..]) {
                ("pool_size" | "connection_limit", _) => {
                    address.pool_size = number::<u16>(name, &value)?.max(1).into();
                }
                ("idle_timeout", _) => {
                    address.idle_timeout = Duration::from_secs(number::<u32>(name, &value)?.into());
                }
                ("connect_timeout", _) => {
                    // To libpq, 0 means no limit.
                    let span = Duration::from_secs(number::<u32>(name, &value)?.into());
                    address.connect_timeout = if span.is_zero() { None } else { Some(span) };
                }
                ("schema", _) => address.schema = Some(quote_schema(&value)?),
                ("pgbouncer", _) => address.is_pooled = value.eq_ignore_ascii_case("true"),
                // The system's certificates are always trusted. To libpq this also means to check.
                ("sslrootcert", "system") => passed.insert(0, "sslmode=verify-full"),
                ("ssl", "true" | "require") => passed.insert(0, "sslmode=require"),
                ("sslaccept", "strict") => passed.push("sslmode=verify-full"),
                ("channel_binding", "require") => tracing::warn!(
                    "channel_binding is not supported, and is ignored. To be sure of reaching the \
                     right Postgres server, use sslmode=verify-full"
                ),
                _ => passed.push(pair),
            }
        }
        let options = PgConnectOptions::from_str(&format!("{base}?{}", passed.join("&")))
            .map_err(|error| invalid("not a valid Postgres URL").with_source(error))?;
        // PgBouncer refuses a start-up parameter that it does not know, and we send no floats.
        address.options = options.extra_float_digits(None).disable_statement_logging();
        Ok(address)
    }
}

/// The name as an SQL identifier.
fn quote_schema(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > MAX_SCHEMA_BYTES || name.contains(char::is_control) {
        return Err(invalid("a schema's name has from 1 to 63 bytes, and no control character"));
    }
    Ok(format!("\"{}\"", name.replace('"', "\"\"")))
}
