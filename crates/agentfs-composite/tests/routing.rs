//! What conformance cannot see: which backend got what.

use agentfs_composite::Composite;
use agentfs_core::{BackendExt, ErrorKind, Result};
use agentfs_state::State;

#[tokio::test]
async fn c1_the_longest_prefix_wins_on_whole_segments() -> Result<()> {
    let (default, outer, inner) = (State::new(), State::new(), State::new());
    let fs = Composite::builder(default.clone())
        .mount("/a/b", inner.clone())
        .mount("/a/", outer.clone())
        .build()?;
    for (path, backend, seen) in
        [("/ab", default, "/ab"), ("/a/bc", outer, "/bc"), ("/a/b/c", inner, "/c")]
    {
        fs.write_text(path, path).await?;
        assert_eq!(backend.read_text(seen).await?, path);
    }
    assert_eq!(fs.read_text("/a/b/no").await.unwrap_err().to_string(), "/a/b/no: not found");
    Ok(())
}

#[test]
fn c1_a_bad_prefix_fails_at_construction() {
    for prefix in ["relative/", "/", "/a", "/x/../y"] {
        let built = Composite::builder(State::new())
            .mount("/a/", State::new())
            .mount(prefix, State::new())
            .build();
        assert!(
            built.is_err_and(|error| error.kind() == ErrorKind::InvalidConfig
                && error.message().contains(prefix))
        );
    }
}

#[tokio::test]
async fn c2_files_that_a_mount_hides_never_show_and_are_never_deleted() -> Result<()> {
    let default = State::new();
    for path in ["/a/m/hidden", "/a/shown", "/b"] {
        default.write_text(path, "x").await?;
    }
    let fs = Composite::builder(default.clone())
        .mount("/a/m", State::new())
        .mount("/b/m", State::new())
        .build()?;
    assert!(fs.find("*").await?.iter().map(ToString::to_string).eq(["/a/shown"]));
    assert!(fs.list("/").await?.iter().map(ToString::to_string).eq(["/a/", "/b/"]));
    assert_eq!(fs.remove("/").await?.files, 1);
    assert_eq!(default.find("*").await?.len(), 2);
    Ok(())
}
