//! What a program plugs in, under the HTTP server and above commands.

use agentfs_config::{Config, Opener, Plugins, Scheme, Source, Url};
use agentfs_core::{BackendExt, ExecuteOptions, VirtualPath, async_trait};
use agentfs_kit::Settings;
use agentfs_policy::WriteHook;
use agentfs_server::HttpServer;
use agentfs_state::State;
use anyhow::{Context, Result};

use crate::{
    Tests, add,
    caller::Caller,
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing => serve_gives_each_tenant_its_part_of_a_scheme);
    add!(tests, Need::Program("bwrap") => a_hook_binds_confined_commands_and_removes_others);
}

struct Memory;

#[async_trait]
impl Scheme for Memory {
    async fn open(&self, _: &mut Url, settings: Settings) -> agentfs_core::Result<Source> {
        Ok(Source::from_backend(State::new().with_settings(settings)))
    }
}

#[derive(Debug)]
struct NoKeys;

#[async_trait]
impl WriteHook for NoKeys {
    async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        if bytes.starts_with(b"KEY") { Err("it has a key".into()) } else { Ok(()) }
    }
}

fn opener() -> Opener {
    Opener::new().plugins(Plugins::new().scheme("memory", Memory).hook("no-keys", NoKeys))
}

async fn serve_gives_each_tenant_its_part_of_a_scheme(_: String) -> Result<()> {
    let token = |user: &str| user.repeat(12);
    let mut toml = "backend = 'memory:?namespace={user}'\nhooks = ['no-keys']\n".to_owned();
    for user in ["ann", "bob"] {
        toml += &format!("[[server.tokens]]\ntoken = '{}'\nvars.user = '{user}'\n", token(user));
    }
    let server = HttpServer::start(opener(), Config::from_toml(&toml)?).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let service = tokio::spawn(axum::serve(listener, server.router()).into_future());

    let caller = |user| Caller { url: url.clone(), token: token(user), thread: None };
    caller("ann").put("/a", "hers").await;
    assert_eq!(caller("ann").put("/a", "KEY").await, 403);
    assert_eq!(caller("ann").get("/a").await, Ok("hers".into()));
    assert_eq!(caller("bob").get("/a").await, Err(404));
    service.abort();
    Ok(())
}

async fn a_hook_binds_confined_commands_and_removes_others(_: String) -> Result<()> {
    let toml = format!("backend = 'sandbox://{}'\nhooks = ['no-keys']\n", fresh_dir().display());
    assert!(opener().open(&Config::from_toml(&toml)?).await?.backend.executor().is_none());

    let confined = Config::from_toml(&(toml + "confine_commands = true"))?;
    let files = opener().open(&confined).await?.backend;
    let commands = files.executor().context("there are no commands")?;
    commands.execute("echo fine > a", ExecuteOptions::new()).await?;
    // A refusal may fail the command, or the whole call.
    let said = format!("{:?}", commands.execute("echo KEY > b", ExecuteOptions::new()).await);
    assert!(said.contains("it has a key"), "{said}");
    assert_eq!(files.read_text("/workspace/a").await?, "fine\n");
    assert!(!files.read_text("/workspace/b").await.is_ok_and(|text| text.contains("KEY")));
    Ok(())
}
