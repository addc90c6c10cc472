//! Many tenants on two replicas and one Postgres.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use reqwest::Method;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    caller::Caller,
    replica::{Issuer, Replica, until},
    support::Need,
};

const POOL_SIZE: i64 = 5;

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Private(Service::Postgres) =>
        q4_a_thousand_tenants_share_two_pools_and_nothing_else,
        q4_a_quota_holds_across_replicas_and_threads,
        q4_killing_a_replica_loses_no_acknowledged_write,
        q4_an_outage_is_503_and_passes,
    );
}

struct Fleet {
    replicas: [Replica; 2],
    issuer: Issuer,
    postgres: Server,
}

impl Fleet {
    fn start() -> Result<Self> {
        let postgres = Server::start(Service::Postgres, Setup::default())?;
        let (user, issuer) = (User::new(), Issuer::new("one"));
        let config = format!(
            "mounts = {{ '/memories/' = '${{DATABASE}}?namespace={{tenant}}&namespace={{user}}' }}
            threads = {{ store = '${{DATABASE}}?namespace={{tenant}}&namespace={{user}}&namespace=threads' }}
            quotas = [{{ path = '/memories/few/', max_files = 3 }}]
            tools = {{ add = ['copy'] }}
            {}",
            issuer.publish(&user)
        );
        let database = format!("{}?pool_size={POOL_SIZE}", postgres.url());
        let user = user.env("DATABASE", &database).configured(&config);
        Ok(Self { replicas: [(); 2].map(|()| Replica::start(&user)), issuer, postgres })
    }

    /// One tenant, at each of the replicas.
    fn tenant(&self, number: usize) -> [Caller; 2] {
        let token = self.issuer.token(&Issuer::claims(&format!("t{number}"), "same"));
        self.replicas.each_ref().map(|replica| replica.caller(&token).in_thread("same"))
    }
}

async fn q4_a_thousand_tenants_share_two_pools_and_nothing_else(_: String) -> Result<()> {
    let fleet = Fleet::start()?;
    let tenants = || stream::iter(0..1000).map(Ok);
    let write = async |number: usize| {
        let (callers, text) = (fleet.tenant(number), format!("mark {number}"));
        let write = json!({"file_path": "/scratch", "content": text});
        callers[number % 2].call("write_file", write).await?;
        assert_eq!(callers[1 - number % 2].put("/memories/a", &text).await, 201);
        anyhow::Ok(())
    };
    tenants().try_for_each_concurrent(32, write).await?;

    let read = async |number: usize| {
        let callers = fleet.tenant(number);
        let search = json!({"pattern": "mark", "output_mode": "content"});
        let found = callers[1 - number % 2].call("grep", search).await?;
        let marks: Vec<_> =
            found.lines().filter_map(|it| Some(it.split_once("mark ")?.1)).collect();
        assert_eq!(marks, [number.to_string(), number.to_string()], "{found}");
        anyhow::Ok(())
    };
    tenants().try_for_each_concurrent(32, read).await?;
    assert_eq!(fleet.tenant(1)[0].in_thread("other").get("/scratch").await, Err(404));

    let mut admin = PgConnection::connect(&fleet.postgres.admin_url()).await?;
    let query = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'agentfs'";
    let connections: i64 = sqlx::query_scalar(query).fetch_one(&mut admin).await?;
    assert!((2..=2 * POOL_SIZE).contains(&connections), "{connections}");
    Ok(())
}

async fn q4_a_quota_holds_across_replicas_and_threads(_: String) -> Result<()> {
    let fleet = Fleet::start()?;
    for tenant in 0..20 {
        let callers = fleet.tenant(tenant);
        callers[0].put("/memories/model", "").await;
        let put = async |number: usize| {
            let caller = callers[number % 2].in_thread(&number.to_string());
            let path = format!("/memories/few/{number}");
            if tenant % 2 == 0 {
                return caller.put(&path, "").await;
            }
            let copy = json!({"source": "/memories/model", "destination": path});
            match caller.call("copy", copy).await {
                Ok(_) => 201,
                Err(error) if error.to_string().contains("quota") => 507,
                Err(error) => panic!("{error}"),
            }
        };
        let mut statuses = join_all((0..8).map(put)).await;
        // Racers for the last room may all give way, and those who come after then get it.
        for number in 8..12 {
            statuses.push(put(number).await);
        }
        assert_eq!(statuses.iter().filter(|it| **it == 201).count(), 3, "{statuses:?}");
        for (number, status) in statuses.iter().enumerate() {
            let is_there = callers[0].get(&format!("/memories/few/{number}")).await.is_ok();
            assert_eq!(*status, if is_there { 201 } else { 507 });
        }
    }
    Ok(())
}

async fn q4_killing_a_replica_loses_no_acknowledged_write(_: String) -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenants: Vec<_> = (0..8).map(|number| fleet.tenant(number)).collect();
    let (done, unanswered) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = async |callers: &[Caller; 2], path: &'static str, first: usize| {
        let mut acknowledged = Vec::new();
        for number in first..first + 30 {
            let append =
                json!({"file_path": path, "content": format!("{number}\n"), "append": true});
            match callers[number % 2].call("write_file", append).await {
                Ok(_) => acknowledged.push(number.to_string()),
                Err(error) if error.is::<reqwest::Error>() => drop(unanswered.fetch_add(1, SeqCst)),
                Err(error) => panic!("{error}"),
            }
            done.fetch_add(1, SeqCst);
        }
        (callers[1].clone(), path, acknowledged)
    };
    let jobs = [("/scratch", 0), ("/scratch", 101), ("/memories/a", 0), ("/memories/a", 101)];
    let writers = tenants.iter().flat_map(|it| jobs.map(|(path, first)| work(it, path, first)));
    let kill = async {
        until("the load", async || (done.load(SeqCst) > 250).then_some(())).await;
        fleet.replicas[0].child.kill()
    };
    let (written, killed) = tokio::join!(join_all(writers), kill);
    killed?;

    assert!(unanswered.load(SeqCst) > 0, "the kill came too late");
    for (survivor, path, acknowledged) in written {
        let text = survivor.get(path).await.unwrap();
        for line in acknowledged {
            assert_eq!(text.lines().filter(|it| *it == line).count(), 1, "{line} in {path}");
        }
    }
    Ok(())
}

async fn q4_an_outage_is_503_and_passes(_: String) -> Result<()> {
    let mut fleet = Fleet::start()?;
    let ([known, _], [new, _]) = (fleet.tenant(1), fleet.tenant(2));
    assert_eq!(known.put("/memories/a", "kept").await, 201);
    fleet.postgres.crash();
    for request in [known.file(Method::GET, "/memories/a"), new.file(Method::GET, "/a")] {
        let response = request.send().await?;
        assert_eq!(response.status(), 503);
        assert!(!response.text().await?.contains("127.0.0.1"));
    }
    fleet.postgres.restart()?;
    assert_eq!(until("Postgres", async || known.get("/memories/a").await.ok()).await, "kept");
    assert_eq!(new.put("/a", "").await, 201);
    Ok(())
}
