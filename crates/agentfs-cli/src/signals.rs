//! The signals that ask a process to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts to listen at once. The future gives the exit status that a shell would for the signal.
pub(crate) fn next() -> io::Result<impl Future<Output = u8>> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = hang_up.recv() => 129,
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

/// Drops `work` on a signal to stop, which kills the commands that it is running.
pub(crate) async fn until_signal(
    work: impl Future<Output = anyhow::Result<u8>>,
) -> anyhow::Result<u8> {
    let signal = next()?;
    tokio::select! {
        status = work => status,
        status = signal => Ok(status),
    }
}
