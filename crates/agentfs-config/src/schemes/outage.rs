//! Starting while a server is down.

use agentfs_core::Result;

/// Finds a wrong password or a missing bucket at start-up. A server that is merely down fails only
/// its own paths, until it is back (rule C3).
#[cfg_attr(not(feature = "full"), allow(dead_code, reason = "some schemes are left out"))]
pub(super) async fn tolerate_outage(check: impl Future<Output = Result<()>>) -> Result<()> {
    match tokio::time::timeout(std::time::Duration::from_secs(5), check).await {
        Ok(Err(error)) if error.is_retryable() => agentfs_kit::log_failure(&error),
        Ok(checked) => checked?,
        Err(_) => tracing::warn!("the storage is slow to answer. Calls will wait for it"),
    }
    Ok(())
}
