//! What a server's refusals are taken to mean.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{io::Write, net::TcpListener, thread};

use agentfs_core::{BackendExt, ErrorKind};
use agentfs_redis::RedisStore;

/// The URL of a server that answers each command with this error.
fn refusing(said: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut commands = redis::Parser::new();
            while commands.parse_value(&client).is_ok() {
                let _ = write!(client, "-ERR {said}\r\n");
            }
        }
    });
    url
}

#[tokio::test]
async fn upstashs_limits_are_named_and_only_an_old_server_is_called_old() {
    use ErrorKind::{InvalidConfig, NoSpace, Other, TooLarge};
    for (said, kind, cause) in [
        ("max request size exceeded. Limit: 10485760 bytes", TooLarge, "takes in one request"),
        ("max single record size exceeded", NoSpace, "the namespace is full"),
        ("max requests limit exceeded", NoSpace, "a quota of the Redis service"),
        ("something new", Other, "The log has its message"),
        ("Error compiling script (new function): user_script:1", InvalidConfig, "version 7"),
    ] {
        let files = RedisStore::connect_lazy(&refusing(said)).unwrap().scope(["n"]).unwrap();
        let error = files.write_bytes("/a", "the content").await.unwrap_err();
        assert!(error.kind() == kind && error.message().contains(cause), "{said}: {error:?}");
        assert_eq!(error.message().contains("version"), kind == InvalidConfig, "{error}");
    }
}
