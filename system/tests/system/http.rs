//! `agentfs serve`: its files, its limits, what it tells its operator, and how it stops.

use std::io::{Read, Write};

use agentfs_config::{Config, Identity, Opener};
use agentfs_core::BackendExt;
use agentfs_server::HttpServer;
use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Tests, add,
    binary::User,
    replica::{ANN, BOB, Caller, Replica, TOKENS, status, until},
    support::Need,
};

const PRIVATE: &str = "backend = 'sqlite:files.db?namespace={user}'\n";

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        q6_bytes_go_in_and_out_and_no_browser_runs_them,
        q6_conditions_hold_and_one_of_many_racers_wins,
        q6_files_obey_the_rules_and_are_audited_and_undone,
        q6_a_slip_of_the_application_loses_nothing,
        q5_a_large_body_gets_413,
        q5_a_busy_tenant_gets_429_and_starves_nobody,
        q7_a_stop_lets_calls_finish,
        n6_scratch_is_each_identitys_own_until_it_is_idle,
        the_operator_sees_requests_and_no_secret,
        the_router_nests_in_a_service,
    );
    add!(tests, Need::Program("bwrap") => n5_each_tenant_has_a_sandbox_of_its_own);
}

fn start(config: &str) -> Replica {
    Replica::start(&User::new().configured(&format!("{config}\n{TOKENS}")))
}

async fn q6_bytes_go_in_and_out_and_no_browser_runs_them(_: String) -> Result<()> {
    for backend in ["sqlite:files.db?namespace={user}", "disk:.?namespace={user}", "state:"] {
        let replica = start(&format!("backend = '{backend}'"));
        let (ann, path) = (replica.caller(ANN), "/d/%E9%87%8D%20a%2Bb%25.html");
        let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
        let put = ann.file(Method::PUT, path).body(bytes.clone()).send().await?;
        assert_eq!(put.status(), if backend == "state:" { 202 } else { 201 });

        for method in [Method::GET, Method::HEAD] {
            let got = ann.file(method.clone(), path).send().await?;
            let header = |name: &str| got.headers()[name].to_str().unwrap();
            assert_eq!(header("etag"), put.headers()["etag"]);
            assert_eq!(header("content-length"), "3000000");
            assert_eq!(header("content-type"), "application/octet-stream");
            assert_eq!(header("x-content-type-options"), "nosniff");
            assert!(header("content-disposition").starts_with("attachment;"));
            assert!(header("content-security-policy").starts_with("sandbox"));
            assert!(header("cache-control").starts_with("private"));
            assert!(method == Method::HEAD || got.bytes().await? == bytes);
        }
        assert!(ann.call("ls", json!({"path": "/d"})).await?.contains("/d/重 a+b%.html"));
        let listing: Value = serde_json::from_str(&ann.get("/d/").await.unwrap())?;
        assert_eq!(listing["entries"][0]["etag"], put.headers()["etag"].to_str()?);
        assert_eq!(replica.caller(BOB).get(path).await, Err(404));
        assert_eq!(ann.put(path, "").await, if backend == "state:" { 202 } else { 204 });
        assert_eq!(status(ann.file(Method::DELETE, path)).await, 204);
        assert_eq!(ann.get(path).await, Err(404));
    }
    Ok(())
}

async fn q6_conditions_hold_and_one_of_many_racers_wins(_: String) -> Result<()> {
    let replica = start(PRIVATE);
    let ann = replica.caller(ANN);
    let on = |method, name: &str, value: &str| status(ann.file(method, "/a").header(name, value));
    assert_eq!(on(Method::PUT, "If-Match", "*").await, 412);
    assert_eq!(on(Method::PUT, "If-None-Match", "*").await, 201);
    let headers = ann.file(Method::GET, "/a").send().await?.headers().clone();
    let (tag, time) = (headers["etag"].to_str()?, headers["last-modified"].to_str()?);
    let long_ago = "Sat, 01 Jan 2000 00:00:00 GMT";
    for (method, name, value, expected) in [
        (Method::GET, "If-None-Match", tag, 304),
        (Method::HEAD, "If-None-Match", &format!("\"x\", W/{tag}"), 304),
        (Method::GET, "If-None-Match", "\"x\"", 200),
        (Method::GET, "If-Modified-Since", time, 304),
        (Method::GET, "If-Modified-Since", long_ago, 200),
        (Method::GET, "If-Match", "\"x\"", 412),
        (Method::PUT, "If-None-Match", "*", 412),
        (Method::PUT, "If-Match", &format!("W/{tag}"), 412),
        (Method::PUT, "If-Match", "", 412),
        (Method::PUT, "If-Unmodified-Since", long_ago, 412),
        (Method::DELETE, "If-Match", "\"x\"", 412),
    ] {
        assert_eq!(on(method, name, value).await, expected, "{name}: {value}");
    }
    let race =
        |n: u8| status(ann.file(Method::PUT, "/a").header("If-Match", tag).body(n.to_string()));
    let statuses = futures::future::join_all((0..12).map(race)).await;
    assert_eq!(statuses.iter().filter(|it| **it == 412).count(), 11, "{statuses:?}");
    let winner = statuses.iter().position(|it| *it == 204).unwrap();
    assert_eq!(ann.get("/a").await.unwrap(), winner.to_string());
    Ok(())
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

async fn q6_a_slip_of_the_application_loses_nothing(_: String) -> Result<()> {
    let replica = start(PRIVATE);
    let ann = replica.caller(ANN);
    assert_eq!(ann.put("/d/a", "kept").await, 201);
    for (request, expected) in [
        (ann.file(Method::DELETE, "/?recursive=true"), 403),
        (ann.file(Method::DELETE, "/d/"), 409),
        (ann.file(Method::PUT, "/d/"), 400),
        (ann.file(Method::PUT, "/d"), 409),
        (ann.file(Method::PUT, "/d/a/b"), 409),
        (ann.file(Method::PUT, "/d/a").header("Content-Range", "bytes 0-0/4"), 400),
        (ann.file(Method::PUT, "/d/a").header("Content-Encoding", "gzip"), 415),
        (ann.file(Method::PUT, "/d/x%2F..%2Fa"), 400),
        (ann.file(Method::PUT, "/d/%FF"), 400),
        (ann.file(Method::POST, "/d/a"), 405),
        (ann.in_thread("*").file(Method::PUT, "/d/a"), 400),
    ] {
        assert_eq!(status(request).await, expected);
    }
    let mut cut_short = raw(&ann, "PUT /files/d/a", "Content-Length: 10\r\n\r\nhalf")?;
    cut_short.shutdown(std::net::Shutdown::Write)?;
    cut_short.read_to_end(&mut Vec::new())?;
    assert_eq!(ann.get("/d/a").await.unwrap(), "kept");
    assert_eq!(status(ann.file(Method::DELETE, "/d?recursive=true")).await, 204);
    Ok(())
}

/// Begins a request. `rest` follows the usual headers.
fn raw(caller: &Caller, start: &str, rest: &str) -> Result<std::net::TcpStream> {
    let mut stream = std::net::TcpStream::connect(caller.url.trim_start_matches("http://"))?;
    let token = &caller.token;
    write!(stream, "{start} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\n{rest}")?;
    Ok(stream)
}

fn status_line(stream: &mut impl Read) -> Result<String> {
    let mut line = [0; 12];
    stream.read_exact(&mut line)?;
    Ok(String::from_utf8(line.into())?)
}

async fn q5_a_large_body_gets_413(_: String) -> Result<()> {
    let replica = start("[server]\nmax_body_bytes = 1000");
    let ann = replica.caller(ANN);
    assert_eq!(ann.put("/a", &"x".repeat(1000)).await, 202);
    let write = json!({"file_path": "/a", "content": "x".repeat(1000)});
    assert_eq!(status(ann.tool_request("write_file", write)).await, 413);

    let mut announced = raw(&ann, "PUT /files/a", "Content-Length: 99999999999\r\n\r\n")?;
    assert_eq!(status_line(&mut announced)?, "HTTP/1.1 413", "it must not wait for the body");
    let chunk = format!("Transfer-Encoding: chunked\r\n\r\n400\r\n{}\r\n", "x".repeat(0x400));
    assert_eq!(status_line(&mut raw(&ann, "PUT /files/a", &chunk)?)?, "HTTP/1.1 413");
    let mut eager = raw(&ann, "PUT /files/a", "Content-Length: 30000000\r\n\r\n")?;
    eager.write_all(&vec![0; 30_000_000])?;
    assert_eq!(
        status_line(&mut eager)?,
        "HTTP/1.1 413",
        "a client that sends all must be told too"
    );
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

async fn the_router_nests_in_a_service(_: String) -> Result<()> {
    let server = HttpServer::start(Opener::new(), Config::from_toml(TOKENS)?).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/agents", listener.local_addr()?);
    let app = axum::Router::new().nest("/agents", server.router());
    let service = tokio::spawn(axum::serve(listener, app).into_future());

    let ann = Caller { url: url.clone(), token: ANN.into(), thread: None };
    assert_eq!(ann.put("/a", "put").await, 202);
    assert_eq!(ann.call("read_file", json!({"file_path": "/a"})).await?, "1  put");
    let hers = server.layout().bind(&Identity::new().var("user", "ann")).await?;
    assert_eq!(hers.backend.read_text("/a").await?, "put");
    let refused = Caller { token: String::new(), ..ann }.file(Method::GET, "/a").send().await?;
    assert!(
        refused.headers()["www-authenticate"].to_str()?.contains(&format!("{url}/.well-known"))
    );
    service.abort();
    Ok(())
}
