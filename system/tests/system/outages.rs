//! Networks that fail, servers that restart, wrong passwords and TLS. Each test has its own server.

use std::{collections::HashMap, sync::Arc, time::Duration};

use agentfs_composite::Composite;
use agentfs_core::{Backend, BackendExt, ErrorKind};
use agentfs_kit::{Settings, StorageBackend};
use anyhow::Result;
use xtask::{Fault, Proxy, Server, Service, Setup};

use crate::{
    Tests,
    binary::User,
    processes::user_of,
    support::{Login, Need},
};

const SECRET: &str = "hush0hush0hush00";

pub(crate) fn register(tests: &mut Tests) {
    use Service::{Minio, Postgres, Redis, RedisCluster};
    for (name, service) in [
        ("postgres", Postgres),
        ("redis", Redis),
        ("redis-cluster", RedisCluster),
        ("s3", Minio),
        ("object_store", Minio),
    ] {
        tests.add(
            format!("outages::{name}::e4_each_change_applies_at_most_once"),
            Need::Private(service),
            move |_| endure(name, service),
        );
    }
    for service in [Postgres, Redis, RedisCluster, Minio] {
        tests.add(
            format!("outages::{}::a_wrong_password_is_refused_and_not_shown", service.name()),
            Need::Shared(service),
            async move |url| {
                let ran = user_of(service, &url.replacen('@', "wrong@", 1)).run(&["ls"]);
                assert!(
                    ran.status == 2
                        && ran.stderr.contains("refused")
                        && !ran.stderr.contains("wrong"),
                    "{ran:?}"
                );
                Ok(())
            },
        );
    }
    for service in [Postgres, Redis] {
        tests.add(
            format!("outages::{}::tls_checks_the_certificate", service.name()),
            Need::Private(service),
            async move |_| tls(service),
        );
    }
}

fn open(name: &str, url: &str) -> agentfs_core::Result<StorageBackend> {
    let fs = match name {
        "postgres" => agentfs_store::PostgresStore::connect_lazy(url)?.scope(["n"]),
        "s3" => agentfs_s3::open(Login::parse(url).s3(), "agentfs", "")?.scope(["n"]),
        "object_store" => agentfs_object_store::open(Login::parse(url).minio(), "")?.scope(["n"]),
        _ => agentfs_redis::RedisStore::connect_lazy(url)?.scope(["n"]),
    };
    Ok(fs?.with_settings(Settings::new().timeout(Duration::from_secs(2))))
}

/// Makes changes from three tasks, and gives how each ended, by the line that it adds.
async fn change(
    fs: &StorageBackend,
    phase: &str,
    count: usize,
) -> HashMap<String, Result<(), ErrorKind>> {
    let task = async |task: usize| {
        let mut outcomes = Vec::new();
        for n in 0..count {
            let line = format!("{phase}-{task}-{n}");
            let change = async {
                match n % 2 {
                    0 => fs.replace("/f", "TOP\n", &format!("TOP\n{line}\n")).await.map(drop),
                    _ => fs.append_text("/f", &format!("{line}\n")).await.map(drop),
                }
            };
            let outcome = tokio::time::timeout(Duration::from_secs(60), change)
                .await
                .unwrap_or_else(|_| panic!("{line} hung"));
            assert!(!format!("{outcome:?} {fs:?}").contains(SECRET));
            outcomes.push((line, outcome.map_err(|error| error.kind())));
        }
        outcomes
    };
    futures::future::join_all((0..3).map(task)).await.into_iter().flatten().collect()
}

/// Nothing is done to help it: it must find a working connection by itself.
async fn recovers(fs: &dyn Backend) -> Result<String> {
    for _ in 0..30 {
        match fs.read_text("/f").await {
            Err(error) if error.is_retryable() => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            text => return Ok(text?),
        }
    }
    anyhow::bail!("it did not recover")
}

async fn endure(name: &str, service: Service) -> Result<()> {
    let proxy = Proxy::default();
    let mut server = Server::start(
        service,
        Setup { proxy: Some(proxy.clone()), durable: true, ..Setup::default() },
    )?;
    let fs = open(name, server.url())?;
    recovers(&fs).await.unwrap_err();
    fs.write_text("/f", "TOP\n").await?;

    let mut outcomes = HashMap::new();
    for (phase, fault, count) in [
        ("cut", Fault::CutRequests(23), 20),
        ("drop", Fault::DropReplies(23), 30),
        ("stall", Fault::Stall, 1),
    ] {
        let before = proxy.faults();
        proxy.set(fault);
        outcomes.extend(change(&fs, phase, count).await);
        proxy.set(Fault::None);
        assert!(proxy.faults() > before, "{phase} did nothing");
        recovers(&fs).await?;
    }

    let (busy, crash) = (fs.clone(), Arc::new(tokio::sync::Notify::new()));
    let during = tokio::spawn({
        let crash = crash.clone();
        async move {
            let first = change(&busy, "before", 4).await;
            crash.notify_one();
            [first, change(&busy, "during", 2).await]
        }
    });
    crash.notified().await;
    server.crash();
    outcomes.extend(during.await?.into_iter().flatten());

    let outage = fs.read_text("/f").await.unwrap_err();
    assert!(outage.is_retryable() && !outage.to_string().contains("127.0.0.1"), "{outage:?}");
    let wider =
        Composite::builder(agentfs_state::State::new()).mount("/down", fs.clone()).build()?;
    wider.write_text("/up", "TOP").await?;
    let found = wider.search("TOP").await?;
    assert_eq!((found.files.len(), found.gaps.skipped[0].path.as_str()), (1, "/down"), "rule C3");

    server.restart()?;
    let text = recovers(&fs).await?;
    for (line, outcome) in &outcomes {
        let allowed = match outcome {
            Ok(()) => 1..=1,
            Err(ErrorKind::OutcomeUnknown) => 0..=1,
            Err(ErrorKind::Unavailable) => 0..=0,
            Err(other) => panic!("{line} failed with {other:?}"),
        };
        let count = text.lines().filter(|own| own == line).count();
        assert!(
            allowed.contains(&count),
            "{line} ended in {outcome:?}, and is there {count} times"
        );
    }
    assert!(outcomes.values().filter(|outcome| outcome.is_ok()).count() > outcomes.len() / 2);
    Ok(())
}

fn tls(service: Service) -> Result<()> {
    let server = Server::start(service, Setup { tls: true, ..Setup::default() })?;
    let verify = if service == Service::Postgres { "&sslmode=verify-full" } else { "" };
    let user = User::new().with(&["--backend", &format!("{}?namespace=n{verify}", server.url())]);
    let distrusting = user.run(&["ls"]);
    assert!(distrusting.status == 2 && distrusting.stderr.contains("TLS"), "{distrusting:?}");
    let user = user.env("SSL_CERT_FILE", server.authority().to_str().unwrap());
    user.ok(&["write", "/f", "over TLS"]);
    assert_eq!(user.ok(&["read", "/f"]), "over TLS");
    Ok(())
}
