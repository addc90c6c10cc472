//! One layout, bound for many identities.

use std::sync::Arc;

use agentfs_config::{Config, Identity, Layout, Opener};
use agentfs_core::{BackendExt, ErrorKind};
use anyhow::Result;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        n5_no_name_leads_to_anothers_files,
        n5_a_layout_in_which_identities_could_meet_is_refused,
        n6_bindings_are_bounded_and_scratch_is_not_lost_to_that,
        each_identity_has_its_own_history,
        a_thread_that_has_only_a_history_can_be_forgotten,
    );
    add!(tests, Need::Program("bwrap") => an_erased_sandbox_begins_again_empty);
}

/// `DIR` stands for a new directory.
async fn connect(toml: &str) -> agentfs_core::Result<Layout> {
    let toml = toml.replace("DIR", fresh_dir().to_str().unwrap());
    Opener::new().connect(&Config::from_toml(&toml)?).await
}

fn user(name: &str) -> Identity {
    Identity::new().var("user", name)
}

async fn n5_no_name_leads_to_anothers_files(_: String) -> Result<()> {
    let long = "长".repeat(200);
    let names =
        ["a", "A", "a,", "a/b", "../a", ".", "{user}", "a&namespace=b", "%61", "=names", &long];
    for store in ["sqlite://DIR/a.db", "disk://DIR"] {
        let layout = connect(&format!(
            "backend = '{store}?namespace={{user}}'\nmounts = {{ '/all' = '{store}?namespace=all' }}\nserver.shared = ['/all']"
        ))
        .await?;
        for name in names {
            let files = &layout.bind(&user(name)).await?.backend;
            assert!(files.find("**").await?.is_empty(), "{name}");
            files.write_text("/mine", name).await?;
        }
        for identity in [user("all"), user(""), user("a*"), Identity::new().var("other", "a")] {
            assert_eq!(
                layout.bind(&identity).await.unwrap_err().kind(),
                ErrorKind::PermissionDenied
            );
        }
    }
    Ok(())
}

async fn n5_a_layout_in_which_identities_could_meet_is_refused(_: String) -> Result<()> {
    for (backend, mount, says) in [
        ("disk://DIR?namespace={user}", "disk://DIR?read_only=true", "holds all the namespaces"),
        (
            "sqlite://DIR/a?namespace={user}",
            "sqlite://DIR/a?namespace={team}",
            "the same namespace",
        ),
        ("docker://box", "sqlite://DIR/a?namespace={user}", "the same sandbox"),
        ("e2b://box", "state:", "the same sandbox"),
        ("remote://DIR?via=env&mounts=sync", "state:", "the same sandbox"),
    ] {
        let toml = format!("backend = '{backend}'\nmounts = {{ '/m' = '{mount}' }}");
        let error = connect(&toml).await.unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
    }
    for (mount, store) in [
        ("sqlite://DIR/a?read_only=true", "sqlite://DIR/a"),
        ("sqlite://DIR/a?namespace={team}", "sqlite://DIR/a?namespace={team}"),
        ("s3://bucket?read_only=true", "s3://bucket/records"),
        ("postgres://reader@127.0.0.1:1/d?namespace=a", "postgresql://localhost:1/d?namespace=a"),
    ] {
        for table in ["threads", "history"] {
            let toml =
                format!("mounts = {{ '/m' = '{mount}' }}\n{table} = {{ store = '{store}' }}");
            let error = connect(&toml).await.unwrap_err().to_string();
            assert!(error.contains(&format!("could show every identity's {table}")), "{error}");
        }
    }
    Ok(())
}

async fn n6_bindings_are_bounded_and_scratch_is_not_lost_to_that(_: String) -> Result<()> {
    let layout = connect("threads = { store = 'sqlite://DIR/a.db' }").await?;
    let held = layout.bind(&user("held")).await?;
    for number in 0..100 {
        drop(layout.bind(&user("ann").thread(number.to_string())).await?);
    }
    layout.bind(&user("bob").thread("*")).await.unwrap_err();
    assert_eq!(layout.bindings(), 33);
    for number in 0..1200 {
        drop(layout.bind(&user(&number.to_string())).await?);
    }
    assert_eq!(layout.bindings(), 1000);
    assert!(Arc::ptr_eq(&held, &layout.bind(&user("held")).await?));

    let layout = connect("backend = 'state:'").await?;
    layout.bind(&user("ann")).await?.backend.write_text("/a", "only here").await?;
    for number in 0..1200 {
        drop(layout.bind(&user(&number.to_string())).await?);
    }
    assert_eq!(layout.bind(&user("ann")).await?.backend.read_text("/a").await?, "only here");
    Ok(())
}

async fn an_erased_sandbox_begins_again_empty(_: String) -> Result<()> {
    let dir = fresh_dir();
    let layout =
        connect(&format!("backend = 'sandbox://{}?namespace={{user}}'", dir.display())).await?;
    for path in ["/workspace/a", "/tmp/a"] {
        layout.bind(&user("ann")).await?.backend.write_text(path, "old").await?;
    }
    User::new().ok(&["store", "erase", &format!("disk://{}", dir.display()), "--yes"]);

    let files = &layout.bind(&user("ann")).await?.backend;
    assert!(files.find("**/a").await?.is_empty());
    files.write_text("/workspace/b", "new").await?;
    Ok(())
}

async fn a_thread_that_has_only_a_history_can_be_forgotten(_: String) -> Result<()> {
    for backend in ["state:", "sqlite://DIR/b.db"] {
        let toml = format!(
            "backend = '{backend}'\nmounts = {{ '/m' = 'sqlite://DIR/a.db' }}\n\
             threads = {{ store = 'sqlite://DIR/t.db' }}\nhistory = {{ store = 'disk://DIR/h' }}"
        );
        let config = Config::from_toml(&toml.replace("DIR", fresh_dir().to_str().unwrap()))?;
        let opener = Opener::new().thread("t");
        opener.open(&config).await?.backend.write_text("/m/a", "").await?;
        assert!(opener.remove_thread(&config).await?);
        assert!(!opener.remove_thread(&config).await?);
        assert!(opener.open(&config).await?.history.unwrap().log(9).await?.is_empty());
    }
    Ok(())
}

async fn each_identity_has_its_own_history(_: String) -> Result<()> {
    let toml =
        "backend = 'sqlite://DIR/a.db?namespace={user}'\nhistory = { store = 'disk://DIR/h' }";
    let layout = connect(toml).await?;
    let (ann, bob) = (layout.bind(&user("ann")).await?, layout.bind(&user("bob")).await?);
    ann.backend.write_text("/a", "").await?;
    assert_eq!(ann.history.as_ref().unwrap().log(9).await?.len(), 1);
    assert!(bob.history.as_ref().unwrap().log(9).await?.is_empty());
    Ok(())
}
