//! Configuration as people really write and save it.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use agentfs_config::{Config, Opener};
use agentfs_core::{BackendExt, ErrorKind, Result};
use proptest::{prelude::*, test_runner::RngSeed};

async fn open(toml: &str) -> Result<agentfs_config::Opened> {
    Opener::new().open(&Config::from_toml(toml)?).await
}

#[tokio::test]
async fn a_mistake_is_named_and_a_password_is_not() {
    for (toml, says) in [
        ("bakend = 'state:'", "line 1: unknown field `bakend`"),
        ("\nbackend = 'postgres://u:hush@h", "line 2"),
        ("backend = 'pg://u:hush@h'", "backend: there is no scheme \"pg\""),
        ("backend = 'state:?namespace=a'", "no option \"namespace\""),
        ("backend = 'state:?max_file_bytes=lots'", "max_file_bytes must be a whole number"),
        ("backend = 'state:?encoding=klingon'", "klingon"),
        ("mounts = { '/a' = 'disk://dir' }", "mount /a/: write disk:///"),
        ("mounts = { '/a' = 'state:', '/a/' = 'state:' }", "given twice"),
        (
            "permissions = [{ operations = ['read'], paths = ['a'], mode = 'deny' }]",
            "permissions entry 1: the path \"a\"",
        ),
        (
            "permissions = [{ operations = ['exec'], paths = ['/'], mode = 'deny' }]",
            "unknown variant `exec`",
        ),
        ("quotas = [{ max_files = 1 }, { path = '/a' }]", "quotas entry 2"),
        ("quotas = [{ max_files = -1 }]", "line 1"),
        (
            "permissions = [{ operations = ['read'], paths = ['/{user}/**'], mode = 'deny' }]",
            "only in a namespace",
        ),
        ("backend = 'sqlite:{user}.db'", "only in a namespace"),
        ("backend = 'sqlite::memory:'", "use state:"),
        ("tools = { allow = ['cat'] }", "no tool \"cat\""),
        ("audit = { who = '{user}' }", "--var user="),
    ] {
        let error = open(toml).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidConfig && error.message().contains(says),
            "{error}"
        );
        assert!(!error.to_string().contains("hush"));
    }
}

#[tokio::test]
async fn a_file_saved_by_notepad_loads() -> Result<()> {
    let text = "\u{feff}# 配置\r\nbackend = 'state:'\r\n[[permissions]]\r\noperations = ['write']\r\npaths = ['/机密/**']\r\nmode = 'deny'\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let fs = Opener::new().open(&Config::from_file(&file)?).await?.backend;
        assert!(
            fs.write_text("/机密/a", "x").await.is_err() && fs.write_text("/a", "x").await.is_ok()
        );
    }
    Ok(())
}

#[tokio::test]
async fn t2_the_encoding_option_fixes_the_guess() -> Result<()> {
    let fs = open("backend = 'state:?encoding=koi8-r'").await?.backend;
    fs.write_bytes("/a", &b"caf\xe9"[..]).await?;
    assert_eq!(fs.read_text("/a").await?, "cafИ");
    Ok(())
}

/// A disk with `real/f`, an empty directory, and links, under the rest of a configuration.
async fn with_links(
    rest: &str,
) -> Result<(std::sync::Arc<dyn agentfs_core::Backend>, tempfile::TempDir)> {
    let dir = tempfile::tempdir().unwrap();
    ["real", "bin", "empty"]
        .iter()
        .try_for_each(|name| std::fs::create_dir(dir.path().join(name)))
        .unwrap();
    std::fs::write(dir.path().join("real/f"), b"5 \xa4").unwrap();
    for (link, target) in [("alias", "real"), ("bin/f", "../real/f"), ("dangling", "nowhere")] {
        std::os::unix::fs::symlink(target, dir.path().join(link)).unwrap();
    }
    let toml = format!("backend = 'disk://{}?encoding=iso-8859-15'\n{rest}", dir.path().display());
    Ok((open(&toml).await?.backend, dir))
}

#[tokio::test]
async fn a_quota_edits_in_the_backends_encoding_and_no_link_gets_round_it() -> Result<()> {
    let (fs, _dir) = with_links("quotas = [{ path = '/real', max_file_bytes = 5 }]").await?;
    fs.replace("/real/f", "5 €", "6 €").await?;
    assert!(fs.write_text("/alias/f", "far too long").await.is_err());
    assert_eq!(fs.read_bytes("/real/f").await?, &b"6 \xa4"[..]);
    Ok(())
}

#[tokio::test]
async fn c2_no_link_leads_to_what_a_mount_hides() -> Result<()> {
    let (fs, _dir) = with_links("mounts = { '/real' = 'state:' }").await?;
    assert!(fs.read_text("/alias/f").await.is_err() && fs.write_text("/bin/f", "x").await.is_err());
    Ok(())
}

#[tokio::test]
async fn k2_a_delete_across_mounts_follows_no_link_and_misses_none() -> Result<()> {
    let (fs, dir) = with_links("mounts = { '/alias/m' = 'state:' }").await?;
    assert_eq!((fs.remove("/alias").await?.files, fs.exists("/real/f").await?), (0, true));
    fs.remove("/").await?;
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 1);
    Ok(())
}

#[tokio::test]
async fn a3_a_rule_hides_no_directory_that_holds_nothing_denied() -> Result<()> {
    let (fs, _dir) = with_links(
        "permissions = [{ operations = ['read'], paths = ['/**/.env'], mode = 'deny' }]",
    )
    .await?;
    assert!(
        fs.list("/")
            .await?
            .iter()
            .map(ToString::to_string)
            .eq(["/alias/", "/bin/", "/empty/", "/real/"])
    );
    Ok(())
}

#[tokio::test]
async fn c2_a_large_glob_works_across_mounts() -> Result<()> {
    let fs = open("mounts = { '/m' = 'state:' }").await?.backend;
    fs.write_text("/m/599", "").await?;
    let numbers: Vec<_> = (0..600).map(|n| n.to_string()).collect();
    assert_eq!(fs.find(&format!("**/{{{}}}", numbers.join(","))).await?.len(), 1);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_url_opens_or_is_bad_configuration(rest in r"(\?|&|=|%|%ff|%2|/|:|é|\{|\}|-1|0|1e99|true|read_only|request_timeout|encoding){0,9}") {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let opened = runtime.block_on(Opener::new().open(&Config::new(format!("state:{rest}"))));
        prop_assert!(opened.is_ok() || opened.is_err_and(|error| error.kind() == ErrorKind::InvalidConfig));
    }
}
