//! One shared connection, which is replaced when it breaks or stalls.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::Traffic;
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, FromRedisValue, IntoConnectionInfo,
    RedisResult, ToRedisArgs, Value,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
    io::tcp::TcpSettings,
};

use crate::errors::{convert, lost, unreachable};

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
        let keys = ["agentfs".to_owned()];
        let request = self.run::<i64>(&script, &keys, Vec::<u8>::new());
        let answer = tokio::time::timeout(timeout, request).await;
        match answer {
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
            let mut guard =
                StallGuard { server: self, connection: &connection, since: Some(Instant::now()) };
            let answer = match connection.send(&command("EVALSHA", &script.hash[..])).await {
                // `EVAL` loads the script on the one node that needs it.
                Err(error) if error.code() == Some("NOSCRIPT") => {
                    connection.send(&command("EVAL", script.source)).await
                }
                answer => answer,
            };
            guard.since = None;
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

    /// The names of the keys that match, on every node. `timeout` is for each request.
    pub(crate) async fn find_keys(
        &self,
        pattern: &str,
        timeout: Duration,
    ) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for primary in self.primaries(timeout).await? {
            let mut cursor = 0;
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
                let (next, page): (u64, Vec<Vec<u8>>) = primary.ask(scan).await?;
                names.extend(page.into_iter().filter_map(|name| String::from_utf8(name).ok()));
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(names)
    }

    /// Each node that takes writes. `timeout` is for each request.
    pub(crate) async fn primaries(&self, timeout: Duration) -> Result<Vec<Primary>> {
        let connection = read_within(timeout, self.connection()).await?;
        let slots = read_within(timeout, connection.slot_of_each_node()).await?;
        let primary = |slot| Primary { connection: connection.clone(), slot, timeout };
        Ok(slots.into_iter().map(primary).collect())
    }

    async fn connection(&self) -> RedisResult<Arc<Connection>> {
        if let Some(connection) = self.current.lock().clone() {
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
        Ok(self.current.lock().get_or_insert(connected).clone())
    }

    /// Forgets `connection`, unless another request has already replaced it.
    fn discard(&self, connection: &Arc<Connection>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, connection));
    }
}

/// One node, for the commands that have no key.
pub(crate) struct Primary {
    connection: Arc<Connection>,
    slot: u16,
    timeout: Duration,
}

impl Primary {
    pub(crate) async fn ask<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        read_within(self.timeout, self.connection.send_to(self.slot, command)).await
    }
}

async fn read_within<T>(
    timeout: Duration,
    request: impl Future<Output = RedisResult<T>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, request).await {
        Ok(answer) => answer.map_err(|error| convert(error, unreachable)),
        Err(elapsed) => Err(unreachable().with_source(elapsed)),
    }
}

/// Discards a connection if a request on it is dropped after a long wait.
struct StallGuard<'a> {
    server: &'a Server,
    connection: &'a Arc<Connection>,
    /// When the request was sent. It is `None` once the answer has come.
    since: Option<Instant>,
}

impl Drop for StallGuard<'_> {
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

    /// One hash slot of each primary, by which a command that has no key can be sent there.
    async fn slot_of_each_node(&self) -> RedisResult<Vec<u16>> {
        if let Self::Single(_) = self {
            return Ok(vec![0]);
        }
        // Each range is its first slot, its last, its primary, and then the replicas.
        let ranges: Vec<Vec<Value>> = self.send(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let mut primaries = Vec::new();
        let mut slots = Vec::new();
        for range in &ranges {
            if let [first, _, primary, ..] = &range[..]
                && !primaries.contains(&primary)
            {
                primaries.push(primary);
                slots.push(redis::from_redis_value_ref(first)?);
            }
        }
        Ok(slots)
    }

    async fn send_to<T: FromRedisValue>(&self, slot: u16, command: Cmd) -> RedisResult<T> {
        let Self::Cluster(connection) = self else { return self.send(&command).await };
        let node = SingleNodeRoutingInfo::SpecificNode(Route::new(slot, SlotAddr::Master));
        let reply =
            connection.clone().route_command(command, RoutingInfo::SingleNode(node)).await?;
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }
}

// The clients' own forms may show the password.
agentfs_kit::debug_only!(Server {});
