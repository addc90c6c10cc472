//! The servers that tests can ask for.

use crate::Proxy;

/// A kind of server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Service {
    Postgres,
    Postgres18,
    /// In transaction mode, with a Postgres of its own behind it.
    Pgbouncer,
    Redis,
    Valkey,
    RedisCluster,
    Minio,
    Azurite,
    LangsmithMock,
    /// An engine of its own, with no networking, and the images `busybox` and `gnu`.
    Docker,
    Ssh,
    /// E2B, Daytona and AgentCore.
    VendorMocks,
    ModalMock,
}

impl Service {
    /// Every service.
    pub const ALL: [Self; 13] = [
        Self::Postgres,
        Self::Postgres18,
        Self::Pgbouncer,
        Self::Redis,
        Self::Valkey,
        Self::RedisCluster,
        Self::Minio,
        Self::Azurite,
        Self::LangsmithMock,
        Self::Docker,
        Self::Ssh,
        Self::VendorMocks,
        Self::ModalMock,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Postgres18 => "postgres-18",
            Self::Pgbouncer => "pgbouncer",
            Self::Redis => "redis",
            Self::Valkey => "valkey",
            Self::RedisCluster => "redis-cluster",
            Self::Minio => "minio",
            Self::Azurite => "azurite",
            Self::LangsmithMock => "langsmith-mock",
            Self::Docker => "docker",
            Self::Ssh => "ssh",
            Self::VendorMocks => "vendor-mocks",
            Self::ModalMock => "modal-mock",
        }
    }

    /// The variable in which tests find its URL.
    pub fn variable(self) -> String {
        format!("AGENTFS_TEST_{}", self.name().to_uppercase().replace('-', "_"))
    }

    /// Its program, and the package that has it.
    pub fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Postgres => ("initdb", "postgresql"),
            Self::Redis | Self::RedisCluster => ("redis-server", "redis-server"),
            Self::Postgres18 => ("postgres-18/bin/initdb", "postgresql=18"),
            Self::Pgbouncer => ("pgbouncer", "system:pgbouncer"),
            Self::Valkey => ("valkey-server", "valkey-server"),
            Self::Minio => ("minio", "minio-server"),
            Self::Azurite => ("azurite-blob", "npm:azurite@3"),
            Self::LangsmithMock | Self::VendorMocks => ("python3", "python"),
            Self::Docker => ("dockerd", "system:docker.io"),
            Self::Ssh => ("sshd", "system:openssh-server"),
            Self::ModalMock => ("venv/bin/python", "system:python3-venv"),
        }
    }
}

/// How a server is set up.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    /// Clients reach it through this proxy.
    pub proxy: Option<Proxy>,
    /// Postgres and Redis speak TLS, with a certificate from [`Server::authority`](crate::Server::authority).
    pub tls: bool,
    /// Redis syncs every write.
    pub durable: bool,
    /// Modal's relay leads to the real service, and a sandbox of this image there.
    pub real_image: Option<String>,
}
