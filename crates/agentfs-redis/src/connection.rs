//! One shared connection, which is replaced when it breaks or stalls.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::Traffic;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, FromRedisValue, IntoConnectionInfo,
    RedisError, RedisResult, ToRedisArgs, aio::MultiplexedConnection, cluster::ClusterClient,
    cluster_async::ClusterConnection, io::tcp::TcpSettings,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that is given up on after this long is taken to have stalled.
const STALLED: Duration = Duration::from_millis(250);

/// A Lua script, and the hash that the server knows it by.
pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(crate) fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }
}

pub(crate) struct Server {
    address: Address,
    current: Mutex<Option<Arc<Connection>>>,
    pub(crate) traffic: Traffic,
}

enum Address {
    Single(Box<Client>),
    Cluster(Box<ClusterClient>),
}

enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Server {
    pub(crate) fn new(url: &str) -> Result<Self> {
        // It fails only if the application has installed a provider, and then that one serves.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let address = Address::parse(url).map_err(|error| {
            Error::new(ErrorKind::InvalidConfig, "not a valid Redis URL").with_source(error)
        })?;
        Ok(Self { address, current: Mutex::default(), traffic: Traffic::new() })
    }

    pub(crate) async fn check(&self, timeout: Duration) -> Result<()> {
        let script = Script::new("#!lua flags=no-writes\nreturn 1");
        match tokio::time::timeout(
            timeout,
            self.run::<i64>(&script, &["agentfs".into()], Vec::<u8>::new()),
        )
        .await
        {
            Ok(Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => {
                Err(unreachable().with_source(error))
            }
            Ok(answer) => answer.map(drop),
            Err(elapsed) => Err(unreachable().with_source(elapsed)),
        }
    }

    /// Runs a script. If the connection breaks, the script is sent again on a new one, as the
    /// cluster client also does by itself. That is safe because each change leaves a receipt.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        arguments: impl ToRedisArgs,
    ) -> Result<T> {
        let command = |name, script| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(keys.len()).arg(keys).arg(&arguments);
            command
        };
        let attempt = async || {
            let connection =
                self.connection().await.map_err(|error| convert(error, unreachable))?;
            let mut watch =
                Watch { server: self, connection: &connection, since: Some(Instant::now()) };
            let answer = match connection.send(&command("EVALSHA", &script.hash[..])).await {
                // `EVAL` loads the script on the one node that needs it.
                Err(error) if error.code() == Some("NOSCRIPT") => {
                    connection.send(&command("EVAL", script.source)).await
                }
                answer => answer,
            };
            watch.since = None;
            // After a failover, the same name may lead to a new primary.
            if answer.as_ref().is_err_and(|error| matches!(error.code(), None | Some("READONLY"))) {
                self.discard(&connection);
            }
            answer.map_err(|error| convert(error, lost))
        };
        match attempt().await {
            Err(first) if first.kind() == ErrorKind::OutcomeUnknown => {
                attempt().await.or(Err(first))
            }
            answer => answer,
        }
    }

    fn current(&self) -> MutexGuard<'_, Option<Arc<Connection>>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connection(&self) -> RedisResult<Arc<Connection>> {
        if let Some(connection) = self.current().clone() {
            return Ok(connection);
        }
        let connected = Arc::new(match &self.address {
            Address::Single(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(CONNECT_TIMEOUT))
                    .set_response_timeout(None);
                Connection::Single(
                    client.get_multiplexed_async_connection_with_config(&config).await?,
                )
            }
            Address::Cluster(client) => Connection::Cluster(client.get_async_connection().await?),
        });
        Ok(self.current().get_or_insert(connected).clone())
    }

    fn discard(&self, connection: &Arc<Connection>) {
        self.current().take_if(|current| Arc::ptr_eq(current, connection));
    }
}

/// Discards a connection if a request on it is dropped after a long wait.
struct Watch<'a> {
    server: &'a Server,
    connection: &'a Arc<Connection>,
    since: Option<Instant>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= STALLED) {
            self.server.discard(self.connection);
        }
    }
}

impl Address {
    fn parse(url: &str) -> RedisResult<Self> {
        let tcp = || TcpSettings::default().set_nodelay(true);
        let Some((scheme, rest)) = url.split_once("+cluster://") else {
            return Client::open(url.into_connection_info()?.set_tcp_settings(tcp()))
                .map(Box::new)
                .map(Self::Single);
        };
        let (login, nodes) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let node = |node| format!("{scheme}://{login}{node}").into_connection_info();
        let nodes: Vec<ConnectionInfo> = nodes.split(',').map(node).collect::<RedisResult<_>>()?;
        let builder = ClusterClient::builder(nodes)
            .tcp_settings(tcp())
            .connection_timeout(CONNECT_TIMEOUT)
            .overall_response_timeout(None)
            .retries(4)
            .min_retry_wait(10)
            .max_retry_wait(200);
        builder.build().map(Box::new).map(Self::Cluster)
    }
}

impl Connection {
    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(&mut connection.clone()).await,
            Self::Cluster(connection) => command.query_async(&mut connection.clone()).await,
        }
    }
}

// The clients' own forms may show the password.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "Redis cannot be reached. Try again")
}

fn lost() -> Error {
    let message = "the connection to Redis was lost, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// `broken` is the error for a connection that failed.
fn convert(error: RedisError, broken: fn() -> Error) -> Error {
    use ErrorKind::{Incompatible, InvalidConfig, NoSpace, Other, PermissionDenied, Unavailable};
    let refused_login = || Error::new(InvalidConfig, "Redis refused the user or password");
    match error.code() {
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => refused_login(),
        Some("NOAUTH" | "WRONGPASS") => refused_login(),
        Some("NOPERM") => {
            Error::new(PermissionDenied, "the Redis user may not run scripts on the agentfs keys")
        }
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
        Some("ERR") if error.to_string().contains("DB index") => {
            Error::new(InvalidConfig, "Redis has no database of the number in the URL")
        }
        Some(code) => {
            Error::new(Other, format!("Redis failed with {code}. It must be version 7 or later"))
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
