//! Schemes, layers and hooks that a program adds.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use agentfs_config::{Config, Identity, Opener, Plugins, Scheme, Source, Url};
use agentfs_core::{BackendExt, ErrorKind, Result, VirtualPath, async_trait};
use agentfs_kit::{Namespace, Settings, catalog, namespace_key};
use agentfs_policy::{ReadOnly, WriteHook};
use agentfs_state::State;

/// One store in memory, which counts how often it is opened.
#[derive(Clone, Default)]
struct Mine {
    files: State,
    opened: Arc<AtomicUsize>,
}

#[async_trait]
impl Scheme for Mine {
    async fn open(&self, url: &mut Url, settings: Settings) -> Result<Source> {
        url.text("table")?;
        self.opened.fetch_add(1, Ordering::Relaxed);
        Ok(Source::from_backend(self.files.clone().with_settings(settings)))
    }
}

impl Mine {
    fn opener(&self) -> Opener {
        Opener::new().plugins(Plugins::new().scheme("mine", self.clone()))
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

#[tokio::test]
async fn n5_tenants_share_one_opening_and_no_file() -> Result<()> {
    let mine = Mine::default();
    let toml = "backend = 'mine:?namespace={user}'\n\
                mounts = { '/wiki' = 'mine:?namespace=wiki&read_only=true' }";
    let layout = mine.opener().connect(&Config::from_toml(toml)?).await?;
    let bind = async |user| layout.bind(&Identity::new().var("user", user)).await;
    bind("ann").await?.backend.write_text("/a", "").await?;

    assert!(!bind("bob").await?.backend.exists("/a").await?);
    assert_eq!(bind("wiki").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    let refused = bind("ann").await?.backend.write_text("/wiki/a", "").await.unwrap_err();
    assert!(refused.message().contains("read-only"), "{refused}");
    assert_eq!(mine.opened.load(Ordering::Relaxed), 1);
    Ok(())
}

#[tokio::test]
async fn n5_no_spelling_of_a_store_shows_every_tenants_files() -> Result<()> {
    let toml = "backend = 'mine:data?namespace={user}'\n\
                mounts = { '/all' = 'mine:./data?read_only=true' }";
    let error = Mine::default().opener().connect(&Config::from_toml(toml)?).await.unwrap_err();
    assert!(error.message().contains("holds all the namespaces"), "{error}");
    Ok(())
}

#[tokio::test]
async fn n4_a_namespace_with_a_long_name_can_be_listed() -> Result<()> {
    let (mine, user) = (Mine::default(), "a".repeat(300));
    let opened =
        mine.opener().var("user", &user).open(&Config::new("mine:?namespace={user}")).await?;
    opened.backend.write_text("/a", "").await?;

    let store = mine.opener().open_store("mine:").await?;
    let namespace = Namespace::new([user])?;
    let key = namespace_key(&namespace);
    assert!(store.catalog.keys().await?.contains(&key));
    let spelling = store.catalog.files(catalog::NAMES)?.read_text(&key).await?;
    assert_eq!(catalog::namespace_of(&key, &spelling), Some(namespace));
    Ok(())
}

#[tokio::test]
async fn a_scheme_keeps_threads_and_has_the_options_of_every_backend() -> Result<()> {
    let config = Config::from_toml(
        "threads = { store = 'mine:?namespace=threads' }\n\
         mounts = { '/small' = 'mine:?namespace=small&max_file_bytes=3' }",
    )?;
    let opener = Mine::default().opener().thread("chat");
    opener.open(&config).await?.backend.write_text("/kept", "yes").await?;

    let files = opener.open(&config).await?.backend;
    assert_eq!(files.read_text("/kept").await?, "yes");
    assert_eq!(files.write_text("/small/a", "four").await.unwrap_err().kind(), ErrorKind::TooLarge);
    Ok(())
}

#[tokio::test]
async fn a_hook_sees_edits_and_binds_only_a_config_that_names_it() -> Result<()> {
    let opener = Opener::new().plugins(Plugins::new().hook("no-keys", NoKeys));
    let config = Config::from_toml("backend = 'state:'\nhooks = ['no-keys']")?;
    let files = opener.open(&config).await?.backend;
    files.write_text("/a", "key").await?;
    let veto = files.replace("/a", "key", "KEY").await.unwrap_err();
    assert!(veto.message().contains("it has a key"), "{veto}");
    opener.open(&Config::new("state:")).await?.backend.write_text("/a", "KEY").await?;
    Ok(())
}

#[tokio::test]
async fn the_first_layer_named_is_the_outermost() -> Result<()> {
    let built = Arc::new(Mutex::new(Vec::new()));
    let plugins = ["outer", "inner", "unused"].into_iter().fold(Plugins::new(), |plugins, name| {
        let built = built.clone();
        plugins.layer(name, move |inner| {
            built.lock().unwrap().push(name);
            ReadOnly::new(inner)
        })
    });
    let config = Config::from_toml("backend = 'state:'\nlayers = ['outer', 'inner']")?;
    let files = Opener::new().plugins(plugins).open(&config).await?.backend;
    assert_eq!(*built.lock().unwrap(), ["inner", "outer"]);
    assert!(files.write_text("/a", "").await.unwrap_err().message().contains("read-only"));
    Ok(())
}

#[tokio::test]
async fn a_name_that_is_missing_or_taken_is_bad_configuration() -> Result<()> {
    let with = |name| Plugins::new().scheme(name, Mine::default()).hook("no-keys", NoKeys);
    for (plugins, toml, says) in [
        (with("mine"), "backend = 'mien:'", "There are mine, state"),
        (with("mine"), "backend = 'mine:?tabel=a'", "no option \"tabel\""),
        (
            with("mine"),
            "backend = 'state:'\nhooks = ['keys']",
            "no hook \"keys\". It has [\"no-keys\"]",
        ),
        (with("mine"), "backend = 'state:'\nlayers = ['no-keys']", "no layer \"no-keys\""),
        (with("sqlite"), "backend = 'state:'", "\"sqlite\" cannot be added"),
        (with("s3"), "backend = 'state:'", "\"s3\" cannot be added"),
        (with("my store"), "backend = 'state:'", "cannot be added"),
    ] {
        let opener = Opener::new().plugins(plugins);
        let error = opener.open(&Config::from_toml(toml)?).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.message().contains(says), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_whole_store_is_not_opened_as_if_it_were_read_only() {
    let error = Mine::default().opener().open_store("mine:?read_only=true").await.unwrap_err();
    assert!(error.message().contains("no option \"read_only\""), "{error}");
}
