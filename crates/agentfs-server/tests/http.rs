//! What the server itself decides: its files, their conditions, and the size of a body.

#![cfg(feature = "http")]
#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod caller;

use std::io::{Read, Write};

use agentfs_config::{Config, Identity, Opener};
use agentfs_core::BackendExt;
use agentfs_server::HttpServer;
use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use caller::{ANN, BOB, Caller, TOKENS, raw, status};

const PRIVATE: &str = "backend = 'sqlite:DIR/files.db?namespace={user}'";

/// A server that ends with the test's runtime.
struct Served {
    url: String,
    _dir: TempDir,
}

impl Served {
    /// `DIR` in `config` stands for an empty directory.
    async fn start(config: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        let config = config.replace("DIR", dir.path().to_str().unwrap());
        let config = Config::from_toml(&format!("{config}\n{TOKENS}"))?;
        let server = HttpServer::start(Opener::new(), config).await?;
        let listener = server.listen("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(server.serve(listener, std::future::pending()));
        Ok(Self { url, _dir: dir })
    }

    fn caller(&self, token: &str) -> Caller {
        Caller { url: self.url.clone(), token: token.into(), thread: None }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn q6_bytes_go_in_and_out_and_no_browser_runs_them() -> Result<()> {
    for backend in ["sqlite:DIR/files.db?namespace={user}", "disk:DIR?namespace={user}", "state:"] {
        let server = Served::start(&format!("backend = '{backend}'")).await?;
        let (ann, path) = (server.caller(ANN), "/d/%E9%87%8D%20a%2Bb%25.html");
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
        assert_eq!(server.caller(BOB).get(path).await, Err(404));
        assert_eq!(ann.put(path, "").await, if backend == "state:" { 202 } else { 204 });
        assert_eq!(status(ann.file(Method::DELETE, path)).await, 204);
        assert_eq!(ann.get(path).await, Err(404));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn q6_conditions_hold_and_one_of_many_racers_wins() -> Result<()> {
    let server = Served::start(PRIVATE).await?;
    let ann = server.caller(ANN);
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

#[tokio::test(flavor = "multi_thread")]
async fn q6_a_slip_of_the_application_loses_nothing() -> Result<()> {
    let server = Served::start(PRIVATE).await?;
    let ann = server.caller(ANN);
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

fn status_line(stream: &mut impl Read) -> Result<String> {
    let mut line = [0; 12];
    stream.read_exact(&mut line)?;
    Ok(String::from_utf8(line.into())?)
}

#[tokio::test(flavor = "multi_thread")]
async fn q5_a_large_body_gets_413() -> Result<()> {
    let server = Served::start("[server]\nmax_body_bytes = 1000").await?;
    let ann = server.caller(ANN);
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

#[tokio::test(flavor = "multi_thread")]
async fn the_router_nests_in_a_service() -> Result<()> {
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
