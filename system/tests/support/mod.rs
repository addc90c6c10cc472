//! Every backend, fresh for each test, on the servers that `cargo xtask` has started.

#![allow(dead_code, reason = "each of the two test binaries uses a part")]

pub(crate) mod elsewhere;
mod read_only_view;

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_composite::{Composite, Subtree};
use agentfs_core::{Backend, Result};
use agentfs_disk::Disk;
use agentfs_exec::{OneTree, Sandbox, Shell, Way};
use agentfs_history::{Draft, History};
use agentfs_kit::Namespace;
use agentfs_object_store::object_store::{
    ObjectStore, RetryConfig,
    aws::AmazonS3Builder,
    azure::{MicrosoftAzure, MicrosoftAzureBuilder},
    memory::InMemory,
};
use agentfs_policy::{Audit, Hooked, Limits, Mode, Operation, Permissions, Quota, Rule, WriteHook};
use agentfs_redis::RedisStore;
use agentfs_remote::{CommandPrefix, CommandSettings, Remote};
use agentfs_s3::aws_sdk_s3::{
    self,
    config::{BehaviorVersion, Credentials, Region},
};
use agentfs_state::{Checkpointer, State};
use agentfs_store::{PostgresStore, SqliteStore};
use futures::{FutureExt, future::BoxFuture};
use xtask::Service;

pub(crate) type Opening = BoxFuture<'static, Result<Arc<dyn Backend>>>;

/// What a test needs from the machine.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    Nothing,
    Program(&'static str),
    /// The right to mount by FUSE.
    Fuse,
    /// The server that all tests share.
    Shared(Service),
    /// The program, to start a server of its own.
    Private(Service),
}

impl Need {
    /// Whether `AGENTFS_TEST_SERVICES` leaves the test in.
    pub(crate) fn is_chosen(self) -> bool {
        let (Self::Shared(service) | Self::Private(service)) = self else { return true };
        env::var("AGENTFS_TEST_SERVICES")
            .ok()
            .is_none_or(|only| only.split(',').any(|name| name == service.name()))
    }

    /// The server's URL, if there is one, or else why the test cannot run.
    pub(crate) fn meet(self) -> Result<String, String> {
        match self {
            Self::Nothing => Ok(String::new()),
            Self::Program(program) => xtask::programs::find(program)
                .map(|_| String::new())
                .ok_or(format!("{program} is not installed")),
            Self::Fuse => std::fs::File::options()
                .write(true)
                .open("/dev/fuse")
                .map(|_| String::new())
                .map_err(|error| format!("/dev/fuse cannot be opened: {error}")),
            Self::Private(service) => Self::Program(service.program().0).meet(),
            Self::Shared(service) => env::var(service.variable())
                .map_err(|_| format!("{} is not set: run `cargo xtask test`", service.variable())),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) name: &'static str,
    pub(crate) need: Need,
    /// Opens the files of a namespace, given the server's URL.
    pub(crate) open: fn(String, Namespace) -> Opening,
    /// Whether that gives the same files each time.
    pub(crate) has_namespaces: bool,
}

impl Target {
    pub(crate) fn fresh(&self, url: &str) -> Opening {
        (self.open)(url.to_owned(), Namespace::new([unique()]).unwrap())
    }
}

macro_rules! targets {
    ($($name:ident, $need:expr, $has_namespaces:literal: |$url:pat_param, $namespace:pat_param| $open:expr;)*) => {
        pub(crate) const TARGETS: &[Target] = &[$(Target {
            name: stringify!($name),
            need: $need,
            has_namespaces: $has_namespaces,
            open: |$url, $namespace| async move { Ok(Arc::new($open) as _) }.boxed(),
        }),*];
    };
}

use Need::{Fuse, Nothing, Program, Shared};
use Service::{
    Azurite, Docker, LangsmithMock, Minio, ModalMock, Pgbouncer, Postgres, Postgres18, Redis,
    RedisCluster, Ssh, Valkey, VendorMocks,
};

targets! {
    state, Nothing, false: |_, _| State::new();
    thread, Nothing, false: |_, _| Checkpointer::in_memory().write_through("t")?;
    disk, Nothing, false: |_, _| Disk::open(fresh_dir())?;
    indexed_disk, Nothing, false: |_, _| quick_disk()?.live_index(agentfs_disk::IndexLimits::new().min_files(0));
    sqlite, Nothing, true: |_, namespace| SqliteStore::open(scratch().join("shared.db")).await?.scope(namespace)?;
    composite, Nothing, false: |_, _| nested("/m/", "/m/a0/a/").await?;
    subtree, Nothing, false: |_, _| Subtree::new(Disk::open(fresh_dir())?.sync(false), "/s")?;
    permissions, Nothing, false: |_, _| Permissions::new(State::new(), [Rule::new([Operation::Read, Operation::Write], ["/unused/**"], Mode::Deny)?]);
    quota, Nothing, false: |_, _| Quota::new(State::new(), Limits::new().max_files(9999).max_total_bytes(1 << 30));
    hooked, Nothing, false: |_, _| Hooked::new(State::new(), Lenient);
    audit, Nothing, false: |_, _| Audit::new(shell()?, Arc::new(agentfs_policy::Tracing));
    documents, Nothing, false: |_, _| agentfs_documents::Documents::builder(State::new()).build();
    read_only, Nothing, false: |_, _| agentfs_policy::ReadOnly::new(State::new());
    read_only_view, Nothing, false: |_, _| read_only_view::ReadOnlyView::new(State::new());
    postgres_18, Shared(Postgres18), true: |url, namespace| PostgresStore::connect(&format!("{url}?schema=In%20a%22schema")).await?.scope(namespace)?;
    pgbouncer, Shared(Pgbouncer), true: |url, namespace| PostgresStore::connect(&url).await?.scope(namespace)?;
    valkey, Shared(Valkey), true: |url, namespace| RedisStore::connect(&url).await?.scope(namespace)?;
    postgres, Shared(Postgres), true: |url, namespace| PostgresStore::connect(&url).await?.scope(namespace)?;
    redis, Shared(Redis), true: |url, namespace| RedisStore::connect(&url).await?.scope(namespace)?;
    redis_cluster, Shared(RedisCluster), true: |url, namespace| RedisStore::connect(&url).await?.scope(namespace)?;
    s3, Shared(Minio), true: |url, namespace| agentfs_s3::open(Login::parse(&url).s3(), "agentfs", "s3")?.scope(namespace)?;
    object_store_memory, Nothing, true: |_, namespace| agentfs_object_store::open(MEMORY.clone(), "")?.scope(namespace)?;
    object_store_minio, Shared(Minio), true: |url, namespace| agentfs_object_store::open(Login::parse(&url).minio(), "os")?.scope(namespace)?;
    object_store_azurite, Shared(Azurite), true: |url, namespace| agentfs_object_store::open_paged(Login::parse(&url).azure(), "")?.scope(namespace)?;
    shell, Nothing, false: |_, _| shell()?;
    sandbox, Program("bwrap"), false: |_, _| Sandbox::builder(Disk::open(fresh_dir())?).start().await?;
    lasting_sandbox, Program("bwrap"), false: |_, _| Sandbox::builder(Disk::open(fresh_dir())?).lasting(true).start().await?;
    one_tree_by_fuse, Fuse, false: |_, _| one_tree(Way::Fuse).await?;
    one_tree_by_sync, Program("bwrap"), false: |_, _| one_tree(Way::Sync).await?;
    remote, Program("bwrap"), false: |_, _| Remote::builder(bubblewrap(&fresh_dir())).root("/work").build();
    hub, Shared(LangsmithMock), false: |url, _| Login::parse(&url).langsmith().hub(&format!("acme/{}", unique()))?;
    langsmith, Shared(LangsmithMock), false: |url, _| elsewhere::fresh_dir_in("langsmith", &url).await?;
    docker, Shared(Docker), false: |url, _| elsewhere::fresh_dir_in("gnu", &url).await?;
    busybox, Shared(Docker), false: |url, _| elsewhere::fresh_dir_in("busybox", &url).await?;
    ssh, Shared(Ssh), false: |config, _| Remote::builder(SSH.get_or_init(|| ssh(&config).keep_shells(true)).clone()).root(fresh_dir().to_str().unwrap()).build();
    e2b, Shared(VendorMocks), false: |url, _| elsewhere::fresh_dir_in("e2b", &url).await?;
    daytona, Shared(VendorMocks), false: |url, _| elsewhere::fresh_dir_in("daytona", &url).await?;
    agentcore, Shared(VendorMocks), false: |url, _| elsewhere::fresh_dir_in("agentcore", &url).await?;
    modal, Shared(ModalMock), false: |url, _| elsewhere::fresh_dir_in("modal", &url).await?;
    history_disk, Nothing, false: |_, _| History::builder(shell()?, quick_disk()?).build();
    history_sqlite, Nothing, true: |_, namespace| history(namespace, sqlite_scopes().await?)?;
    history_postgres, Shared(Postgres), true: |url, namespace| history(namespace, postgres_scopes(&url).await?)?;
    history_s3, Shared(Minio), true: |url, namespace| history(namespace, s3_scopes(&url)?)?;
    draft_disk, Nothing, false: |_, _| Draft::builder(quick_disk()?, quick_disk()?).open().await?;
    draft_sqlite, Nothing, true: |_, namespace| draft(namespace, sqlite_scopes().await?).await?;
    draft_postgres, Shared(Postgres), true: |url, namespace| draft(namespace, postgres_scopes(&url).await?).await?;
    draft_s3, Shared(Minio), true: |url, namespace| draft(namespace, s3_scopes(&url)?).await?;
}

static SSH: std::sync::OnceLock<CommandPrefix> = std::sync::OnceLock::new();
static MEMORY: std::sync::LazyLock<Arc<InMemory>> = std::sync::LazyLock::new(Arc::default);

#[derive(Debug)]
struct Lenient;

#[agentfs_core::async_trait]
impl WriteHook for Lenient {
    async fn check(&self, _: &agentfs_core::VirtualPath, _: &[u8]) -> Result<(), String> {
        Ok(())
    }
}

fn quick_disk() -> Result<Disk> {
    Ok(Disk::open(fresh_dir())?.sync(false))
}

fn shell() -> Result<Shell> {
    Ok(Shell::new(quick_disk()?, CommandSettings::new()))
}

/// Gives the files of a namespace, in the part of a server that has this name.
type Scopes = Box<dyn Fn(&str, &Namespace) -> Result<Arc<dyn Backend>> + Send + Sync>;

fn in_part(part: &str, namespace: &Namespace) -> [String; 2] {
    [part.to_owned(), agentfs_kit::namespace_key(namespace)]
}

async fn sqlite_scopes() -> Result<Scopes> {
    let store = SqliteStore::open(scratch().join("shared.db")).await?;
    Ok(Box::new(move |part, namespace| Ok(Arc::new(store.scope(in_part(part, namespace))?))))
}

async fn postgres_scopes(url: &str) -> Result<Scopes> {
    let store = PostgresStore::connect(url).await?;
    Ok(Box::new(move |part, namespace| Ok(Arc::new(store.scope(in_part(part, namespace))?))))
}

fn s3_scopes(url: &str) -> Result<Scopes> {
    let store = agentfs_s3::open(Login::parse(url).s3(), "agentfs", "s3")?;
    Ok(Box::new(move |part, namespace| Ok(Arc::new(store.scope(in_part(part, namespace))?))))
}

fn history(namespace: Namespace, scopes: Scopes) -> Result<History> {
    Ok(History::builder(scopes("files", &namespace)?, scopes("journal", &namespace)?).build())
}

/// Every tenant has a layer of its own over one base.
async fn draft(namespace: Namespace, scopes: Scopes) -> Result<Draft> {
    let base = scopes("base", &Namespace::new(["shared"])?)?;
    Draft::builder(base, scopes("layer", &namespace)?).open().await
}

/// A hook sees every write, so all of the tree is served.
async fn one_tree(way: Way) -> Result<OneTree> {
    let sandbox = Sandbox::builder(Disk::open(fresh_dir())?.sync(false)).start().await?;
    OneTree::builder(Hooked::new(sandbox.clone(), Lenient)).way(way).in_sandbox(&sandbox).await
}

/// Memory, with a disk in it, with a database in that. Each outer one holds a file in the way.
async fn nested(outer: &str, inner: &str) -> Result<Composite> {
    use agentfs_core::BackendExt;
    let (state, disk) = (State::new(), Disk::open(fresh_dir())?);
    state.write_text("/m/hidden", "needle hit x ant\n").await?;
    disk.write_text("/a0/a/hidden", "needle hit x ant\n").await?;
    let sqlite = SqliteStore::open(fresh_dir().join("db")).await?;
    Composite::builder(state).mount(outer, disk).mount(inner, sqlite).build()
}

/// A machine of sorts, which shares only `dir` with this one.
pub(crate) fn bubblewrap(dir: &Path) -> CommandPrefix {
    let (dir, staging) = (dir.to_str().unwrap(), fresh_dir());
    let mut arguments = vec![
        "--unshare-all",
        "--die-with-parent",
        "--dev",
        "/dev",
        "--bind",
        dir,
        "/work",
        "--bind",
        staging.to_str().unwrap(),
        "/tmp",
    ];
    arguments.extend(
        ["/usr", "/bin", "/lib", "/lib64"].into_iter().flat_map(|dir| ["--ro-bind-try", dir, dir]),
    );
    CommandPrefix::new("bwrap", arguments)
}

pub(crate) fn ssh(config: &str) -> CommandPrefix {
    CommandPrefix::new("ssh", ["-F", config, "box"])
}

pub(crate) fn unique() -> String {
    format!("t{:016x}", fastrand::u64(..))
}

/// This process's directory, which [`clean_up`] removes.
fn scratch() -> PathBuf {
    env::temp_dir().join(format!("agentfs-tests-{}", std::process::id()))
}

pub(crate) fn fresh_dir() -> PathBuf {
    let dir = scratch().join(unique());
    std::fs::create_dir_all(&dir).unwrap();
    dir
}

pub(crate) fn clean_up() {
    tokio::runtime::Runtime::new().unwrap().block_on(agentfs_remote::close_all());
    let _ = std::fs::remove_dir_all(scratch());
}

/// The parts of `http://key:secret@host:port/bucket`. Clients get them as static settings, so that
/// none looks for credentials anywhere.
pub(crate) struct Login {
    pub(crate) key: String,
    pub(crate) secret: String,
    pub(crate) endpoint: String,
}

impl Login {
    pub(crate) fn parse(url: &str) -> Self {
        let parts: Vec<_> = url.strip_prefix("http://").unwrap().splitn(2, '@').collect();
        let (key, secret) = parts[0].split_once(':').unwrap();
        Self {
            key: key.into(),
            secret: secret.into(),
            endpoint: format!("http://{}", parts[1].split('/').next().unwrap()),
        }
    }

    pub(crate) fn s3(&self) -> aws_sdk_s3::Client {
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .credentials_provider(Credentials::new(&self.key, &self.secret, None, None, "test"))
            .region(Region::new("us-east-1"))
            .endpoint_url(&self.endpoint)
            .force_path_style(true);
        aws_sdk_s3::Client::from_conf(config.build())
    }

    pub(crate) fn minio(&self) -> Arc<dyn ObjectStore> {
        let builder = AmazonS3Builder::new()
            .with_access_key_id(&self.key)
            .with_secret_access_key(&self.secret);
        let builder =
            builder.with_region("us-east-1").with_endpoint(&self.endpoint).with_allow_http(true);
        Arc::new(builder.with_bucket_name("agentfs").with_retry(no_retries()).build().unwrap())
    }

    pub(crate) fn azure(&self) -> MicrosoftAzure {
        let builder =
            MicrosoftAzureBuilder::new().with_account(&self.key).with_access_key(&self.secret);
        let builder =
            builder.with_endpoint(format!("{}/{}", self.endpoint, self.key)).with_allow_http(true);
        builder.with_container_name("agentfs").with_retry(no_retries()).build().unwrap()
    }

    pub(crate) fn langsmith(&self) -> agentfs_langsmith::Client {
        agentfs_langsmith::Client::new(&self.endpoint, &self.secret).unwrap()
    }
}

fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}
