//! `agentfs serve`: its files, its limits, what it tells its operator, and how it stops.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    caller::{ANN, BOB, TOKENS, raw, status},
    replica::{Replica, until},
    support::Need,
};

const PRIVATE: &str = "backend = 'sqlite:files.db?namespace={user}'\n";

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        q6_files_obey_the_rules_and_are_audited_and_undone,
        q5_a_busy_tenant_gets_429_and_starves_nobody,
        q7_a_stop_lets_calls_finish,
        n6_scratch_is_each_identitys_own_until_it_is_idle,
        the_operator_sees_requests_and_no_secret,
    );
    add!(tests, Need::Program("bwrap") => n5_each_tenant_has_a_sandbox_of_its_own);
}

fn start(config: &str) -> Replica {
    Replica::start(&User::new().configured(&format!("{config}\n{TOKENS}")))
}

async fn q6_files_obey_the_rules_and_are_audited_and_undone(_: String) -> Result<()> {
    let user = User::new().configured(&format!(
        "{PRIVATE}
        permissions = [
            {{ operations = ['read', 'write'], paths = ['/secret/**'], mode = 'deny' }},
            {{ operations = ['read'], paths = ['/inbox/**'], mode = 'deny' }},
            {{ operations = ['write'], paths = ['/ask/**'], mode = 'interrupt' }},
        ]
        quotas = [{{ max_total_bytes = 10 }}]
        audit = {{ file = 'audit.jsonl' }}
        history = {{ store = 'sqlite:files.db?namespace={{user}}&namespace=history' }}
        {TOKENS}"
    ));
    let replica = Replica::start(&user);
    let (ann, bob) = (replica.caller(ANN), replica.caller(BOB));
    assert_eq!((ann.put("/secret/a", "").await, ann.get("/secret/a").await), (403, Err(403)));
    assert_eq!((ann.put("/inbox/a", "").await, ann.get("/inbox/a").await), (201, Err(403)));
    assert_eq!(ann.put("/ask/a", "").await, 403);
    assert_eq!((ann.put("/a", "123456").await, ann.put("/b", "123456").await), (201, 507));
    assert_eq!(bob.put("/b", "123456").await, 201);

    let put = ann.file(Method::PUT, "/a").body("new").send().await?;
    let id = put.headers()["x-request-id"].to_str()?;
    let audit = std::fs::read_to_string(user.home.join("audit.jsonl"))?;
    let is_its = |line: &str| ["upload", id, "user=ann"].iter().all(|part| line.contains(part));
    assert!(audit.lines().any(is_its), "{audit}");
    user.ok(&["--var", "user=ann", "undo", "--call", id]);
    assert_eq!(ann.get("/a").await.unwrap(), "123456");
    Ok(())
}

async fn q5_a_busy_tenant_gets_429_and_starves_nobody(_: String) -> Result<()> {
    let replica = start("[server]\nmax_calls = 2\nmax_body_bytes = 50_000_000");
    let (ann, bob) = (replica.caller(ANN), replica.caller(BOB));
    assert_eq!(ann.put("/large", &"x".repeat(40_000_000)).await, 202);
    let slow_sender = raw(&ann, "PUT /files/a", "Content-Length: 1\r\n\r\n")?;
    let slow_reader = raw(&ann, "GET /files/large", "\r\n")?;
    replica.reaches("unfinished_requests", 2).await;

    let refused = ann.in_thread("another").tool_request("ls", json!({})).send().await?;
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str()?), (429, "1"));
    assert_eq!(bob.put("/a", "").await, 202);
    drop((slow_sender, slow_reader));
    replica.reaches("unfinished_requests", 0).await;

    let one_after_another = async || {
        for _ in 0..100 {
            ann.call("ls", json!({})).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(one_after_another(), one_after_another())?;
    Ok(())
}

async fn q7_a_stop_lets_calls_finish(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "shell:."]);
    let mut replica = Replica::start(&user);
    let caller = replica.caller(&replica.made_token);
    let command = "touch begun; until [ -e go ]; do sleep 0.05; done; echo finished";
    let stop = async {
        until("the command", async || user.project.join("begun").exists().then_some(())).await;
        user.on_host(&format!("kill -TERM {}", replica.child.id()));
        let health = async || caller.request(Method::GET, "/healthz").send().await.err();
        until("the listener to close", health).await;
        user.on_host("touch go");
    };
    let (reply, ()) = tokio::join!(caller.call("execute", json!({"command": command})), stop);
    assert!(reply?.starts_with("finished"));
    assert_eq!(replica.child.wait()?.code(), Some(0));
    Ok(())
}

async fn n6_scratch_is_each_identitys_own_until_it_is_idle(_: String) -> Result<()> {
    let replica = start("[server]\nidle_timeout = 3");
    let (ann, bob) = (replica.caller(ANN), replica.caller(BOB));
    let callers = [ann.in_thread("t"), bob.in_thread("t"), ann, bob];
    for (number, caller) in callers.iter().enumerate() {
        let saved = if caller.thread.is_some() { 201 } else { 202 };
        assert_eq!(caller.put("/a", &number.to_string()).await, saved);
        assert_eq!(caller.get("/a").await.unwrap(), number.to_string());
    }
    replica.reaches("bindings", 0).await;
    assert_eq!(callers[2].get("/a").await, Err(404));
    assert_eq!(callers[0].get("/a").await.unwrap(), "0", "a thread is stored");
    Ok(())
}

async fn n5_each_tenant_has_a_sandbox_of_its_own(_: String) -> Result<()> {
    let user =
        User::new().configured(&format!("backend = 'sandbox:.?namespace={{user}}'\n{TOKENS}"));
    let replica = Replica::start(&user);
    let run = async |token, command| {
        replica.caller(token).call("execute", json!({"command": command})).await
    };
    run(ANN, "echo hers | tee /workspace/a /tmp/a").await?;
    let seen = run(BOB, "echo his > /workspace/b; cat /workspace/* /tmp/a ../*/a; true").await?;
    assert!(seen.contains("his") && !seen.contains("hers"), "{seen}");
    assert_eq!(replica.caller(ANN).get("/workspace/a").await.unwrap(), "hers\n");
    assert_eq!(user.on_host("ls */*; ls"), "ann,/a\nbob,/b\nann,\nbob,\n");
    Ok(())
}

async fn the_operator_sees_requests_and_no_secret(_: String) -> Result<()> {
    let replica = start(PRIVATE);
    let ann = replica.caller(ANN);
    assert_eq!(status(replica.caller("").request(Method::GET, "/healthz")).await, 200);
    ann.call("ls", json!({})).await?;
    ann.call("read_file", json!({"file_path": "/none"})).await.unwrap_err();
    ann.call("made_up", json!({})).await.unwrap_err();
    assert_eq!(replica.caller("a-wrong-secret").get("/a").await, Err(401));

    let line = replica.logged("tool=\"ls\"").await;
    assert!(line.contains("status=200") && line.contains("who=\"user=ann\""), "{line}");
    assert!(!line.contains("secret") && !replica.logged("status=401").await.contains("secret"));
    let metrics = replica.metrics().await;
    for line in [
        "agentfs_requests_total{route=\"mcp\",status=\"200\"} 3",
        "agentfs_requests_total{route=\"files\",status=\"401\"} 1",
        "agentfs_tool_calls_total{tool=\"read_file\",outcome=\"error\"} 1",
        "agentfs_tool_call_seconds_count{tool=\"other\"} 1",
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    assert!(!metrics.contains("ann") && !metrics.contains("made_up"));
    Ok(())
}
