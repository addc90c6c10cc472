//! A change that is made, and whose reply never comes, on the backends that have no receipts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use agentfs_core::{Backend, BackendExt, Bytes, Error, ErrorKind, async_trait};
use agentfs_remote::{CommandPrefix, Remote, Transport, TransportOutput};
use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    relay::{Relay, Verdict},
    support::{Login, Need, fresh_dir, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing => e4_a_lost_reply_from_a_remote_applies_nothing_twice);
    add!(tests, Need::Shared(Service::LangsmithMock) => e4_a_lost_reply_from_the_hub_applies_nothing_twice);
}

/// While `lose` is set, the next change is made and its reply is lost.
async fn each_change_applies_once(fs: &dyn Backend, lose: &AtomicBool) -> Result<()> {
    let is_honest = |answer: agentfs_core::Result<()>| {
        assert!(!lose.load(Ordering::SeqCst), "no reply was lost");
        assert!(
            answer.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown),
            "{answer:?}"
        );
    };
    fs.write_text("/f", "a").await?;
    lose.store(true, Ordering::SeqCst);
    is_honest(fs.append_text("/f", "b").await.map(drop));
    lose.store(true, Ordering::SeqCst);
    is_honest(fs.replace("/f", "a", "aa").await.map(drop));
    assert_eq!(fs.read_text("/f").await?, "aab");
    lose.store(true, Ordering::SeqCst);
    assert_eq!(fs.remove("/f").await?.files, 1);
    assert!(!lose.load(Ordering::SeqCst) && !fs.exists("/f").await?);
    Ok(())
}

#[derive(Debug)]
struct Lossy(CommandPrefix, Arc<AtomicBool>);

#[async_trait]
impl Transport for Lossy {
    async fn run(&self, script: &str, timeout: Duration) -> agentfs_core::Result<TransportOutput> {
        let output = self.0.run(script, timeout).await?;
        // Only the scripts that change a file take its directory's lock.
        if script.contains("lock 9 \"") && self.1.swap(false, Ordering::SeqCst) {
            return Err(Error::new(ErrorKind::OutcomeUnknown, "the connection was cut"));
        }
        Ok(output)
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> agentfs_core::Result<()> {
        self.0.upload(path, bytes).await
    }

    async fn download(&self, path: &str) -> agentfs_core::Result<Option<Bytes>> {
        self.0.download(path).await
    }
}

async fn e4_a_lost_reply_from_a_remote_applies_nothing_twice(_: String) -> Result<()> {
    let lose = Arc::<AtomicBool>::default();
    let transport = Lossy(CommandPrefix::new("env", [""; 0]), lose.clone());
    each_change_applies_once(
        &Remote::builder(transport).root(fresh_dir().to_str().unwrap()).build(),
        &lose,
    )
    .await
}

async fn e4_a_lost_reply_from_the_hub_applies_nothing_twice(url: String) -> Result<()> {
    let lose = Arc::<AtomicBool>::default();
    let armed = lose.clone();
    let relay = Relay::to(&url, move |request| {
        if request.contains("/commits ") && armed.swap(false, Ordering::SeqCst) {
            Verdict::LoseReply
        } else {
            Verdict::Pass
        }
    });
    each_change_applies_once(&Login::parse(&relay.url).langsmith().hub(&unique())?, &lose).await
}
