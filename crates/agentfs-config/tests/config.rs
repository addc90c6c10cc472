//! Configuration as people really write and save it.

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
        ("backend = 'state:?encoding=utf-16'", "ASCII-compatible"),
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
    let text = "\u{feff}# 配置\r\n[[permissions]]\r\noperations = ['write']\r\npaths = ['/机密/**']\r\nmode = 'deny'\r\n";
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_url_opens_or_is_bad_configuration(rest in r"(\?|&|=|%|%ff|%2|/|:|é|\{|\}|-1|0|1e99|true|read_only|request_timeout|encoding){0,9}") {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let opened = runtime.block_on(Opener::new().open(&Config::new(format!("state:{rest}"))));
        prop_assert!(opened.is_ok() || opened.is_err_and(|error| error.kind() == ErrorKind::InvalidConfig));
    }
}
