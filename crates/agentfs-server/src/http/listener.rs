//! Accepting connections, and stopping gracefully. axum's own loop never closes an idle connection,
//! and waits without end when it stops.

use std::{io, net::SocketAddr, pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};

/// It is over the 60 s of most load balancers, so that they are the ones to close.
const MAX_IDLE: Duration = Duration::from_secs(75);
/// It is under the 30 s after which Kubernetes kills.
const GRACE: Duration = Duration::from_secs(25);
/// When a replica dies, all its clients come to the others at once.
const BACKLOG: u32 = 4096;

/// Listens on the first of the addresses that will do.
pub(super) fn bind(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in addresses {
        outcome = bind_one(*address);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(super) async fn serve(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let mut stop = pin!(stop);
    let graceful = GracefulShutdown::new();
    let mut connections = JoinSet::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(MAX_IDLE);
    loop {
        let accepted = tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                // It fails only if the client has gone already.
                let _ = stream.set_nodelay(true);
                let service = TowerToHyperService::new(router.clone());
                connections
                    .spawn(graceful.watch(http.serve_connection(TokioIo::new(stream), service)));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Most likely no file descriptor is left, until some connection ends.
                tracing::warn!("a connection could not be accepted: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    if tokio::time::timeout(GRACE, graceful.shutdown()).await.is_err() {
        tracing::warn!("some requests had not finished after {GRACE:?}, and were cancelled");
    }
    connections.shutdown().await;
}
