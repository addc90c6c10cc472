//! `mcp` and `serve`.

use agentfs_config::{Config, Opener};
use agentfs_server::StdioServer;
use anyhow::Result;

use crate::{signals::until_signal, terminal::Terminal};

pub(crate) async fn over_stdio(opener: Opener, config: Config, terminal: Terminal) -> Result<u8> {
    match StdioServer::open(opener, config).await {
        Ok(server) => until_signal(async { Ok(server.serve().await.map(|()| 0)?) }).await,
        Err(error) => Ok(terminal.cannot_start(&error)),
    }
}

#[cfg(feature = "serve")]
pub(crate) async fn over_http(
    opener: Opener,
    config: Config,
    address: &str,
    terminal: Terminal,
) -> Result<u8> {
    let server = match agentfs_server::HttpServer::start(opener, config).await {
        Ok(server) => server,
        Err(error) => return Ok(terminal.cannot_start(&error)),
    };
    let listener = server.listen(address).await?;
    let first_signal = crate::signals::next()?;
    if let Some(token) = server.made_token() {
        terminal.note(format_args!("the config has no token, so this run's is {token}"));
    }
    terminal.note(format_args!("listening on http://{}", listener.local_addr()?));

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let second_signal = async {
        first_signal.await;
        let signal = crate::signals::next()?;
        terminal.note("stopping when the unfinished requests end, or at a second signal");
        drop(stop);
        Ok(signal.await)
    };
    tokio::select! {
        served = server.serve(listener, async { drop(stopped.await) }) => Ok(served.map(|()| 0)?),
        status = second_signal => status,
    }
}

#[cfg(not(feature = "serve"))]
pub(crate) async fn over_http(_: Opener, _: Config, _: &str, _: Terminal) -> Result<u8> {
    Err(agentfs_config::MissingFeature("serve").needed_by("HTTP").into())
}
