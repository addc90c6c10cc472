//! Writes, preconditions and batches.

use agentfs_core::{
    BackendExt, Capability, DeleteOptions, DownloadOptions, EditOptions, ErrorKind::*,
    Precondition, Replacement, StatOptions, Upload, UploadOptions, Version, WriteOptions,
};

use crate::{
    case::{BINARY, DELETE, Need},
    fixture::{Fixture, GBK, PNG, fails, p, utf16le},
};

fn only_if(precondition: Precondition) -> WriteOptions {
    WriteOptions::new().precondition(precondition)
}

cases!(
    #[rules(W1)]
    async fn write_creates_parents_overwrites_and_appends(fs: Fixture) {
        fs.write_text("/a/b/c", "a long first text").await?;
        fs.write_text("/a/b/c", "one").await?;
        assert_eq!(fs.append_text("/a/b/c", "\r\ntwo").await?.size, 8);
        fs.append_text("/new/file", "first").await?;
        assert_eq!(fs.read_bytes("/a/b/c").await?, "one\r\ntwo");
        assert_eq!(fs.read_text("/new/file").await?, "first");
    }

    #[rules(W6)]
    async fn a_write_keeps_the_line_ends_and_the_bom(fs: Fixture) {
        for (before, text, after) in [
            ("a\r\nb\r\n", "x\ny\n", "x\r\ny\r\n"),
            ("a\r\nb\r\nc\n", "x\n", "x\r\n"),
            ("a\nb\nc\r\n", "x\n", "x\n"),
            ("a\nb\n", "x\r\n", "x\r\n"),
            ("a\rb\r", "x\ny\n", "x\ry\r"),
            ("10%\r100%", "x\n", "x\n"),
            ("\u{feff}a\n", "x\n", "\u{feff}x\n"),
            ("\u{feff}a\n", "\u{feff}x\n", "\u{feff}x\n"),
        ] {
            fs.write_bytes("/a", before).await?;
            fs.write_text("/a", text).await?;
            assert_eq!(fs.read_bytes("/a").await?, after, "{before:?}");
        }
    }

    #[rules(W6)]
    #[needs(BINARY)]
    async fn a_write_keeps_the_encoding(fs: Fixture) {
        fs.seed(&[("/wide", &utf16le("one\r\n")[..]), ("/gbk", GBK), ("/png", PNG)]).await?;
        for path in ["/wide", "/gbk", "/png"] {
            fs.write_text(path, "文件\n").await?;
        }
        assert_eq!(fs.read_bytes("/wide").await?, utf16le("文件\r\n"));
        assert_eq!(fs.read_bytes("/gbk").await?, &b"\xce\xc4\xbc\xfe\n"[..]);
        assert_eq!(fs.read_bytes("/png").await?, "文件\n");

        fs.write_bytes("/gbk", GBK).await?;
        assert!(fails(InvalidInput, fs.write_text("/gbk", "🦀").await).contains("GBK"));
        assert_eq!(fs.read_bytes("/gbk").await?, GBK);
    }

    #[rules(W1, E2)]
    #[needs(BINARY)]
    async fn append_keeps_the_encoding(fs: Fixture) {
        fs.seed(&[("/a", utf16le("one\n"))]).await?;
        fs.append_text("/a", "二\n").await?;
        assert_eq!(fs.read_bytes("/a").await?, utf16le("one\n二\n"));
    }

    #[rules(W1)]
    async fn create_only_refuses_a_file_that_exists(fs: Fixture) {
        fs.write(&p("/a"), "one", only_if(Precondition::Absent)).await?;
        let refusal =
            fails(AlreadyExists, fs.write(&p("/a"), "two", only_if(Precondition::Absent)).await);
        assert!(refusal.contains("already exists"));
        assert_eq!(fs.read_text("/a").await?, "one");
    }

    #[rules(W1)]
    #[needs(Need::Has(Capability::CreatedTime))]
    async fn overwriting_keeps_the_creation_time(fs: Fixture) {
        fs.write_text("/a", "one").await?;
        let before = fs.stat(&p("/a"), StatOptions::new()).await?;
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        fs.write_text("/a", "two").await?;
        let after = fs.stat(&p("/a"), StatOptions::new()).await?;
        assert!(
            before.created.is_some()
                && after.created == before.created
                && after.modified > before.modified
        );
    }

    #[rules(W1)]
    #[needs(Need::Lacks(Capability::Write))]
    async fn a_backend_that_cannot_write_refuses(fs: Fixture) {
        assert!(
            fs.write_text("/a", "x").await.is_err() && fs.write_bytes("/a", "x").await.is_err()
        );
        assert!(!fs.exists("/a").await?);
    }

    #[rules(W3)]
    #[needs(DELETE)]
    async fn a_failed_precondition_changes_nothing(fs: Fixture) {
        let path = p("/d/a");
        let stale = Precondition::Matches(fs.write_text("/d/a", "one").await?.version);
        let current =
            Precondition::Matches(fs.write(&path, "two", only_if(stale.clone())).await?.version);
        for wrong in [
            stale.clone(),
            Precondition::Matches(Version::new("")),
            Precondition::Matches(Version::new("'\0")),
        ] {
            let edit = EditOptions::new([Replacement::new("two", "x")]).precondition(wrong.clone());
            fails(PreconditionFailed, fs.edit(&path, edit).await);
            fails(PreconditionFailed, fs.write(&path, "x", only_if(wrong.clone())).await);
            fails(
                PreconditionFailed,
                fs.write(&path, "x", only_if(wrong.clone()).append(true)).await,
            );
            fails(
                PreconditionFailed,
                fs.delete(&path, DeleteOptions::new().precondition(wrong.clone())).await,
            );
            fails(PreconditionFailed, fs.write(&p("/e/missing"), "x", only_if(wrong)).await);
        }
        fails(IsADirectory, fs.delete(&p("/d"), DeleteOptions::new().precondition(stale)).await);
        assert_eq!((fs.read_text("/d/a").await?, fs.exists("/e").await?), ("two".into(), false));
        fs.delete(&path, DeleteOptions::new().precondition(current)).await?;
        assert!(!fs.exists("/d/a").await?);
    }

    #[rules(W3)]
    #[needs(DELETE)]
    async fn a_version_does_not_repeat_after_a_delete(fs: Fixture) {
        let mut seen = Vec::new();
        for text in ["a", "b", "c", "d"] {
            let version = fs.write_text("/a", text).await?.version;
            assert!(!seen.contains(&version));
            seen.push(version);
            fs.remove("/a").await?;
        }
    }

    #[rules(B1)]
    async fn batches_answer_for_each_item_in_order(fs: Fixture) {
        let upload = |path, text| Upload::new(p(path), text);
        let files = vec![
            upload("/z", "1"),
            upload("/z/under", "2"),
            upload("/d/a", "3"),
            upload("/d", "4"),
            upload("/z", "55"),
            upload("/d/a", "6").precondition(Precondition::Absent),
            upload("/", "7"),
        ];
        let answers = fs.upload(files, UploadOptions::new()).await;
        let answers: Vec<_> =
            answers.into_iter().map(|it| it.map(|file| file.size).map_err(|e| e.kind())).collect();
        assert_eq!(
            answers,
            [
                Ok(1),
                Err(NotADirectory),
                Ok(1),
                Err(IsADirectory),
                Ok(2),
                Err(AlreadyExists),
                Err(IsADirectory)
            ]
        );

        let answers =
            fs.download(&["/z", "/nope", "/d", "/d/a", "/z"].map(p), DownloadOptions::new()).await;
        let answers: Vec<_> =
            answers.into_iter().map(|it| it.map(|file| file.bytes).map_err(|e| e.kind())).collect();
        assert_eq!(
            answers,
            [Ok("55".into()), Err(NotFound), Err(IsADirectory), Ok("3".into()), Ok("55".into())]
        );
        assert!(fs.upload(Vec::new(), UploadOptions::new()).await.is_empty());
        assert!(fs.download(&[], DownloadOptions::new()).await.is_empty());
    }
);
