//! Sharing a bucket with other programs.

use agentfs_core::{BackendExt, ErrorKind};
use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    support::{Login, Need, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Shared(Service::Minio) =>
        each_crate_reads_what_the_other_writes_and_no_cache_goes_stale,
        p3_markers_and_odd_keys_of_other_programs_are_tolerated,
        a_missing_bucket_is_named_as_the_cause,
    );
    add!(tests, Need::Nothing => p3_a_clash_that_another_program_made_hides_neither_file);
}

async fn each_crate_reads_what_the_other_writes_and_no_cache_goes_stale(url: String) -> Result<()> {
    let (login, prefix) = (Login::parse(&url), unique());
    let one = agentfs_s3::open(login.s3(), "agentfs", &prefix)?.scope(["a@b"])?;
    let other = agentfs_object_store::open(login.minio(), &prefix)?.scope(["a@b"])?;
    for (writer, reader, text) in
        [(&one, &other, "first\r\n"), (&other, &one, "second"), (&one, &other, "third")]
    {
        let written = writer.write_text("/d/100% é+.md", text).await?;
        assert_eq!(reader.search(text.trim()).await?.files.len(), 1);
        assert_eq!(reader.read_bytes("/d/100% é+.md").await?, text);
        assert_eq!(reader.list("/d").await?[0].version, Some(written.version));
    }
    let object = login
        .s3()
        .get_object()
        .bucket("agentfs")
        .key(format!("{prefix}/a@b,/d/100% é+.md"))
        .send()
        .await?;
    assert_eq!(object.body.collect().await?.into_bytes(), "third");
    Ok(())
}

async fn p3_markers_and_odd_keys_of_other_programs_are_tolerated(url: String) -> Result<()> {
    let (login, prefix) = (Login::parse(&url), unique());
    for key in ["d/", "d/empty/", "d/file", "odd/a\u{85}b"] {
        login.s3().put_object().bucket("agentfs").key(format!("{prefix}/{key}")).send().await?;
    }
    let s3 = agentfs_s3::open(login.s3(), "agentfs", &prefix)?;
    for fs in [&s3, &agentfs_object_store::open(login.minio(), &prefix)?] {
        assert!(fs.list("/d").await?.iter().map(ToString::to_string).eq(["/d/empty/", "/d/file"]));
        assert!(fs.find("*").await?.iter().map(ToString::to_string).eq(["/d/file"]));
        assert_eq!(fs.search("x").await?.gaps.skipped.len(), 1);
    }
    assert_eq!(s3.remove("/d").await?.files, 1);
    assert!(!s3.exists("/d").await?);
    Ok(())
}

async fn a_missing_bucket_is_named_as_the_cause(url: String) -> Result<()> {
    let error =
        agentfs_s3::open(Login::parse(&url).s3(), "no-such-bucket", "")?.check().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (ErrorKind::InvalidConfig, "the bucket does not exist".into())
    );
    Ok(())
}

async fn p3_a_clash_that_another_program_made_hides_neither_file(_: String) -> Result<()> {
    use agentfs_object_store::object_store::{ObjectStoreExt, memory::InMemory};
    let objects = std::sync::Arc::new(InMemory::new());
    objects.put(&"a".into(), "file".into()).await?;
    objects.put(&"a/b".into(), "below".into()).await?;
    let fs = agentfs_object_store::open(objects, "")?;
    assert!(fs.list("/").await?.iter().map(ToString::to_string).eq(["/a", "/a/"]));
    fs.write_text("/a/b", "changed").await?;
    assert_eq!(
        (fs.read_text("/a").await?, fs.read_text("/a/b").await?),
        ("file".into(), "changed".into())
    );
    Ok(())
}
