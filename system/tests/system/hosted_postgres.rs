//! Postgres as it is hosted: behind a pooler, asleep, full, and with a web API in front.

use std::{
    io,
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use xtask::{Server, Service, Setup};

use crate::{
    Tests, add,
    binary::User,
    formats::fixture,
    relay::{holds, refusing},
    support::{Need, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Shared(Service::Postgres) =>
        urls_work_as_consoles_print_them,
        a_server_that_is_slow_to_wake_is_waited_for,
        supabases_pooler_is_waited_for_while_it_is_full,
        supabases_pooler_says_that_it_knows_no_such_project,
    );
    add!(tests, Need::Shared(Service::Pgbouncer) => a_schema_works_through_a_pooler_whose_refusals_are_named);
    add!(tests, Need::Private(Service::Postgres) =>
        the_tables_are_closed_to_the_web_in_a_new_database_and_an_old,
        the_pool_has_a_size_and_lets_idle_connections_go,
        too_many_clients_and_a_narrow_encoding_are_named,
        c3_a_refused_role_is_an_error_and_its_cause_is_logged,
        the_systems_certificates_can_be_named,
        a_failover_is_waited_out_and_a_replica_is_not,
    );
}

fn user(url: &str, options: &str) -> User {
    User::new().with(&["--backend", &format!("{url}?namespace=n&{options}")])
}

async fn server_and_admin() -> Result<(Server, PgConnection)> {
    let server = Server::start(Service::Postgres, Setup::default())?;
    let admin = PgConnection::connect(&server.admin_url()).await?;
    Ok((server, admin))
}

async fn urls_work_as_consoles_print_them(url: String) -> Result<()> {
    let path = format!("/{}", unique());
    user(&url, "").ok(&["write", &path, "same"]);
    for (scheme, options) in [
        ("postgresql:", "sslmode=prefer&channel_binding=require"),
        ("postgres:", "pgbouncer=true&connection_limit=1&pool_timeout=10&schema=public"),
        ("postgresql+psycopg:", "connect_timeout=10"),
        ("postgres:", "supa=base-pooler.x"),
    ] {
        assert_eq!(user(&url.replace("postgres:", scheme), options).ok(&["read", &path]), "same");
    }
    assert!(user(&url, "sslmoed=require").run(&["ls"]).stderr.contains("has no option"));
    Ok(())
}

async fn the_systems_certificates_can_be_named(_: String) -> Result<()> {
    let server = Server::start(Service::Postgres, Setup { tls: true, ..Setup::default() })?;
    let user = user(server.url(), "sslrootcert=system");
    assert!(user.run(&["ls"]).stderr.contains("certificate"), "it must also mean verify-full");
    user.env("SSL_CERT_FILE", server.authority().to_str().unwrap()).ok(&["write", "/a", ""]);
    Ok(())
}

async fn a_server_that_is_slow_to_wake_is_waited_for(url: String) -> Result<()> {
    let address = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = url.replace(&address, &listener.local_addr()?.to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&address).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                thread::spawn(move || {
                    thread::sleep(Duration::from_secs(3));
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(std::net::Shutdown::Both)
                });
            }
        }
    });
    user(&url, "").ok(&["write", &format!("/{}", unique()), ""]);
    let hasty = user(&url, "request_timeout=1").run(&["write", "/a", ""]);
    assert!(hasty.stderr.ends_with("If it is waking up, try again\n"), "{hasty:?}");
    Ok(())
}

async fn a_schema_works_through_a_pooler_whose_refusals_are_named(url: String) -> Result<()> {
    let (path, schema) = (format!("/{}", unique()), format!("schema={}", unique()));
    user(&url, &schema).ok(&["write", &path, "apart"]);
    assert_eq!(user(&url, &schema).ok(&["read", &path]), "apart");
    assert!(user(&url, "").run(&["read", &path]).stderr.contains("not found"));
    for (url, options, cause) in [
        (url.replacen('@', "wrong@", 1), "", "user or password"),
        (format!("{url}2"), "", "does not exist"),
        (url.clone(), "options=-csearch_path%3Dx", "use schema="),
    ] {
        let ran = user(&url, options).run(&["ls"]);
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
    Ok(())
}

async fn the_tables_are_closed_to_the_web_in_a_new_database_and_an_old(_: String) -> Result<()> {
    let (server, mut admin) = server_and_admin().await?;
    admin.execute("CREATE ROLE anon; CREATE ROLE authenticated").await?;
    let mut owner = PgConnection::connect(server.url()).await?;
    owner
        .execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO anon, authenticated, PUBLIC")
        .await?;
    owner.execute(AssertSqlSafe(std::fs::read_to_string(fixture("v1/postgres.sql"))?)).await?;

    let open = "SELECT count(*) FROM pg_tables, unnest(ARRAY['anon', 'authenticated']) AS role \
                WHERE tablename LIKE 'agentfs%' \
                AND has_table_privilege(role, format('%I.%I', schemaname, tablename), 'SELECT, INSERT, UPDATE, DELETE')";
    assert_eq!(sqlx::query_scalar::<_, i64>(open).fetch_one(&mut admin).await?, 6);
    for options in ["", "schema=new"] {
        user(server.url(), options).ok(&["write", "/a", "hush"]);
        assert_eq!(sqlx::query_scalar::<_, i64>(open).fetch_one(&mut admin).await?, 0);
    }
    Ok(())
}

async fn connections(admin: &mut PgConnection) -> Result<i64> {
    let count = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'agentfs'";
    Ok(sqlx::query_scalar(count).fetch_one(admin).await?)
}

async fn the_pool_has_a_size_and_lets_idle_connections_go(_: String) -> Result<()> {
    let (server, mut admin) = server_and_admin().await?;
    let mut mcp = user(server.url(), "pool_size=2&idle_timeout=3").mcp();
    let ids: Vec<_> = (0..40)
        .map(|n| mcp.start("write_file", json!({"file_path": format!("/{n}"), "content": ""})))
        .collect();
    for id in ids {
        mcp.reply(id).unwrap();
    }
    assert!(connections(&mut admin).await? <= 2);
    for _ in 0..100 {
        if connections(&mut admin).await? == 0 {
            return mcp.call("ls", json!({})).map(drop).map_err(anyhow::Error::msg);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    anyhow::bail!("the idle connections were kept")
}

async fn too_many_clients_and_a_narrow_encoding_are_named(_: String) -> Result<()> {
    let (server, mut admin) = server_and_admin().await?;
    admin
        .execute("CREATE DATABASE agentfs1 OWNER agentfs ENCODING LATIN1 TEMPLATE template0")
        .await?;
    let latin1 = user(&format!("{}1", server.url()), "");
    latin1.ok(&["write", "/café", "重排"]);
    assert!(latin1.run(&["write", "/重排", ""]).stderr.contains("Use a UTF8 database"));

    admin.execute("ALTER ROLE agentfs CONNECTION LIMIT 0").await?;
    let full = user(server.url(), "request_timeout=1").run(&["ls"]);
    assert!(full.status == 1 && full.stderr.contains("too many clients"), "{full:?}");
    // One that is turned away only for a while gets in.
    let waiting = user(server.url(), "").spawn(&["write", "/a", ""]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let raised = admin.execute("ALTER ROLE agentfs CONNECTION LIMIT 5").await;
    assert!(waiting.wait_with_output()?.status.success(), "{raised:?}");
    Ok(())
}

async fn c3_a_refused_role_is_an_error_and_its_cause_is_logged(_: String) -> Result<()> {
    let (server, mut admin) = server_and_admin().await?;
    let mut mcp = user(server.url(), "").with(&["--mount", "/m/=state:"]).mcp();
    mcp.call("write_file", json!({"file_path": "/a", "content": "needle"})).unwrap();
    admin.execute("REVOKE ALL ON agentfs_files FROM agentfs").await?;
    for (tool, arguments) in [
        ("grep", json!({"pattern": "needle"})),
        ("glob", json!({"pattern": "*"})),
        ("ls", json!({})),
    ] {
        let refusal = mcp.call(tool, arguments).unwrap_err();
        assert!(
            refusal.contains("Postgres user") && !refusal.contains("agentfs_files"),
            "{refusal}"
        );
    }
    assert!(mcp.close().contains("permission denied for table agentfs_files"));
    Ok(())
}

/// A stand-in for Supabase's pooler. It refuses the first `times` messages that hold `trigger`.
fn supabase(url: &str, trigger: &'static str, times: usize, message: &str) -> User {
    let fields = format!("SFATAL\0CXX000\0M{message}\0\0");
    let error = [&b"E"[..], &(fields.len() as u32 + 4).to_be_bytes(), fields.as_bytes()].concat();
    let seen = AtomicUsize::new(0);
    let url = refusing(url, move |sent| {
        let is_refused = holds(sent, trigger) && seen.fetch_add(1, Ordering::SeqCst) < times;
        is_refused.then(|| error.clone())
    });
    user(&url, "sslmode=disable&pgbouncer=true")
}

const IN_THE_GREETING: &str = "client_encoding";

async fn supabases_pooler_is_waited_for_while_it_is_full(url: String) -> Result<()> {
    for (trigger, message) in [
        (IN_THE_GREETING, "(EMAXCONN) max client connections reached, limit: 200"),
        (IN_THE_GREETING, "(EMAXCONNSESSION) max clients reached in session mode"),
        (IN_THE_GREETING, "Max client connections reached"),
        ("agentfs_put(", "(ECHECKOUTTIMEOUT) unable to check out connection from the pool"),
    ] {
        let path = format!("/{}", unique());
        // That is more often than a server which is down is tried.
        supabase(&url, trigger, 5, message).ok(&["write", &path, "in"]);
        assert_eq!(user(&url, "").ok(&["read", &path]), "in");
    }
    Ok(())
}

async fn supabases_pooler_says_that_it_knows_no_such_project(url: String) -> Result<()> {
    for message in ["(ENOTFOUND) tenant/user postgres.abc not found", "Tenant or user not found"] {
        let ran = supabase(&url, IN_THE_GREETING, usize::MAX, message).run(&["ls"]);
        assert!(ran.status == 2 && ran.stderr.contains("the user is NAME.PROJECT"), "{ran:?}");
    }
    Ok(())
}

/// As on Aurora, the old primary keeps its connections and refuses changes. Those made later, to the
/// same name, reach a server that takes them.
async fn a_failover_is_waited_out_and_a_replica_is_not(_: String) -> Result<()> {
    let (server, mut admin) = server_and_admin().await?;
    let mut set_read_only = async |value: &str| {
        let set = format!("ALTER SYSTEM SET default_transaction_read_only = {value}");
        admin.execute(AssertSqlSafe(set)).await?;
        admin.execute("SELECT pg_reload_conf()").await?;
        admin.execute("SELECT pg_sleep(0.5)").await
    };
    let mut mcp = user(server.url(), "").mcp();
    mcp.write("/a", "before");

    set_read_only("on").await?;
    let waiting = mcp.start("write_file", json!({"file_path": "/a", "content": "after"}));
    let on_replica = user(server.url(), "").run(&["write", "/b", ""]);
    assert!(on_replica.stderr.contains("the Postgres server is read-only"), "{on_replica:?}");
    set_read_only("off").await?;
    mcp.reply(waiting).unwrap();
    assert_eq!(user(server.url(), "").ok(&["read", "/a"]), "after");
    Ok(())
}
