//! MCP and plain files over HTTP, for many tenants.
//!
//! A request passes [`observe`], then [`origins`], then [`admission`], and only then comes to
//! [`mcp`] or [`files`]. Nothing is kept between two requests but the identity's binding.

mod admission;
mod auth;
mod body;
mod conditions;
mod files;
mod listener;
mod mcp;
mod metadata;
mod metrics;
mod observe;
mod origins;
mod refusal;
mod service;
mod settings;
mod slots;

use std::{path::Path, sync::Arc};

use agentfs_config::{Config, Layout, Opener, is_too_wide};
use agentfs_core::Result;
use agentfs_kit::unblock;
use axum::{
    Router, extract::State, middleware::from_fn_with_state, response::Response, routing::get,
};
use tokio::net::TcpListener;

use crate::calls;
use auth::Authenticator;
use metrics::Metrics;
use service::Service;
use settings::{ServerSettings, invalid};
use slots::Slots;

/// A layout, served as its `[server]` table says: `/mcp`, `/files/PATH`, `/healthz` and `/metrics`.
///
/// ```
/// use agentfs_config::{Config, Opener};
/// use agentfs_server::HttpServer;
///
/// # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
/// let config = Config::from_toml(
///     r#"
///     backend = "state:"
///
///     [[server.tokens]]
///     token = "a long and random secret"
///     vars = { user = "ann" }
///     "#,
/// )?;
/// let server = HttpServer::start(Opener::new(), config).await?;
/// let app: axum::Router = axum::Router::new().nest("/agentfs", server.router());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct HttpServer(Arc<Service>);

impl HttpServer {
    /// Connects to the layout's stores and reads the signing keys. It fails if either cannot be
    /// done, or if tenants would share files that the configuration does not say they may.
    pub async fn start(opener: Opener, config: Config) -> Result<Self> {
        let (opener, mut config) = calls::prepare(opener, config);
        let has_default_workspace = config.clone().remove_default_workspace();
        if has_default_workspace && is_started_too_high().await? {
            return Err(invalid(
                "the default layout would serve all of / or of the home directory. Start in a \
                 project, or give --config",
            ));
        }
        let settings: ServerSettings = config.server()?;
        settings.check()?;
        let authenticator = Authenticator::start(&settings, &config).await?;
        if let Some(file) = authenticator.key_file() {
            config = config.own_file(file);
        }

        let layout = opener.connect(&config).await?;
        authenticator.check_sets(layout.variables())?;
        if authenticator.has_tenants() {
            layout.check_sharing()?;
        }
        if let Some(time) = settings.idle_timeout() {
            layout.set_max_idle(time);
        }

        let sample = layout.sample().await?;
        let instructions = sample.tools.instructions();
        let metrics = Metrics::new(sample.tools.definitions().iter().map(|tool| tool.name));
        // Ending a sandbox blocks.
        tokio::task::spawn_blocking(move || drop(sample));
        let slots = Slots::new(settings.max_calls());
        Ok(Self(Arc::new(Service {
            layout,
            settings,
            authenticator,
            slots,
            metrics,
            instructions,
        })))
    }

    /// The layout, through which the program itself can reach any identity's files.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The token that the server has made for this run, if its configuration has none.
    pub fn made_token(&self) -> Option<&str> {
        self.0.authenticator.made_token()
    }

    /// All the routes.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        let service = &self.0;
        let for_callers = mcp::routes(service).merge(files::routes());
        for_callers
            .route_layer(from_fn_with_state(service.clone(), admission::admit))
            .merge(metadata::routes())
            .route("/healthz", get(async || "ok\n"))
            .route(
                "/metrics",
                get(show_metrics)
                    .route_layer(from_fn_with_state(service.clone(), admission::require_token)),
            )
            .layer(origins::cors(&service.settings))
            .layer(from_fn_with_state(service.clone(), origins::guard))
            .layer(from_fn_with_state(service.clone(), observe::observe))
            .with_state(service.clone())
    }

    /// Listens on `address`, which is `HOST:PORT`. With only a token of its own making, only
    /// loopback will do.
    pub async fn listen(&self, address: &str) -> Result<TcpListener> {
        let failed = |cause| invalid(format!("cannot listen on {address}: {cause}"));
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
        for resolved in &addresses {
            self.check_address(*resolved)?;
        }
        listener::bind(&addresses).map_err(failed)
    }

    /// Serves until `stop` ends, and then gives the requests in progress 25 seconds to finish.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        let no_address = |cause| invalid("the listener has no address").with_source(cause);
        self.check_address(listener.local_addr().map_err(no_address)?)?;
        listener::serve(listener, self.router(), stop).await;
        Ok(())
    }

    fn check_address(&self, address: std::net::SocketAddr) -> Result<()> {
        if self.made_token().is_some() && !address.ip().to_canonical().is_loopback() {
            return Err(invalid(format!(
                "with no authentication in the config, {address} is not served. Listen \
                 on 127.0.0.1, or add [server.jwt] or [[server.tokens]] to the config"
            )));
        }
        Ok(())
    }
}

agentfs_kit::debug_only!(HttpServer {});

async fn show_metrics(State(service): State<Arc<Service>>) -> Response {
    service.metrics.show(service.slots.taken(), service.layout.bindings())
}

/// Whether the current directory is too wide to serve, as `/` and the home directory are.
async fn is_started_too_high() -> Result<bool> {
    unblock(|| Ok(is_too_wide(Path::new(".")))).await
}
