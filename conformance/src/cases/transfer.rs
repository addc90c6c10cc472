//! Moves and copies. A backend with no mover of its own is tested through the kit's fallback.

use agentfs_core::{
    BackendExt, Capability,
    ErrorKind::{
        AlreadyExists, InvalidInput, InvalidPath, IsADirectory, NotADirectory, NotFound,
        PermissionDenied,
    },
    Filter, Precondition, Result, StatOptions, TransferOptions, WriteOptions,
};

use crate::{
    case::{BINARY, DELETE},
    fixture::{Fixture, GBK, Hide, PNG, fails, hiding, p},
};

fn moving() -> TransferOptions {
    TransferOptions::moving()
}

fn copying() -> TransferOptions {
    TransferOptions::copying()
}

impl Fixture {
    async fn carry(&self, from: &str, to: &str, options: TransferOptions) -> Result<u64> {
        Ok(agentfs_kit::transfer(&**self, &p(from), &p(to), options).await?.files)
    }

    /// Each file as `path=text`.
    async fn contents(&self) -> Result<Vec<String>> {
        let mut contents = Vec::new();
        for path in self.all_files().await? {
            contents.push(format!("{path}={}", self.read_text(&path).await?));
        }
        Ok(contents)
    }
}

cases!(
    #[rules(V1, T1)]
    #[needs(DELETE, BINARY)]
    async fn a_move_and_a_copy_keep_every_byte(fs: Fixture) {
        let files = [("/a/empty", &b""[..]), ("/a/g b%+?#.txt", GBK), ("/a/.é/i.png", PNG)];
        fs.seed(&files).await?;
        assert_eq!(fs.carry("/a", "/new/b", moving()).await?, 3);
        assert_eq!(fs.carry("/new/b", "/c", copying()).await?, 3);
        for (path, bytes) in files {
            assert_eq!(fs.read_bytes(&path.replacen("/a", "/new/b", 1)).await?, bytes);
            assert_eq!(fs.read_bytes(&path.replacen("/a", "/c", 1)).await?, bytes);
        }
        assert_eq!(fs.names("/").await?, ["c/", "new/"]);
    }

    #[rules(V1, S2)]
    #[needs(DELETE)]
    async fn a_move_takes_whole_segments_and_is_found_by_search(fs: Fixture) {
        fs.seed(&[("/d/1", "needle"), ("/d0", "2"), ("/d.x", "3"), ("/dd/4", "4")]).await?;
        assert_eq!(fs.carry("/d", "/dd/d", moving()).await?, 1);
        assert_eq!(fs.carry("/d0", "/d", moving()).await?, 1);
        assert_eq!(fs.carry("/dd/d/1", "/e", copying()).await?, 1);
        assert_eq!(
            fs.contents().await?,
            ["/d=2", "/d.x=3", "/dd/4=4", "/dd/d/1=needle", "/e=needle"]
        );
        let found = fs.search("needle").await?.files;
        assert!(found.iter().map(|file| file.path.as_str()).eq(["/dd/d/1", "/e"]));
    }

    #[rules(V1, W1, W3)]
    #[needs(DELETE)]
    async fn a_copy_is_a_file_of_its_own(fs: Fixture) {
        // It is large enough for an append to be stored apart from the rest.
        let log = "line\n".repeat(60_000);
        fs.write_text("/a", &log).await?;
        fs.append_text("/a", "both\n").await?;
        fs.carry("/a", "/b", copying()).await?;
        fs.carry("/a", "/c", moving()).await?;
        let version = fs.stat(&p("/b"), StatOptions::new()).await?.version;
        let unchanged =
            WriteOptions::new().append(true).precondition(Precondition::unchanged(version));
        fs.write(&p("/b"), "copy\n", unchanged).await?;
        assert!(fs.read_text("/c").await? == log.clone() + "both\n");
        fs.remove("/c").await?;
        assert!(fs.read_text("/b").await? == log + "both\ncopy\n");
    }

    #[rules(V1, P2, P3, P4)]
    #[needs(DELETE)]
    async fn a_bad_move_or_copy_changes_nothing(fs: Fixture) {
        let long = format!("/d/{0}/{0}/{0}", "n".repeat(200));
        fs.seed(&[("/d/e/f", "1"), ("/f", "2"), (&long, "3")]).await?;
        let before = fs.contents().await?;
        for options in [moving(), copying(), moving().overwrite(true)] {
            let carry = |from, to| fs.carry(from, to, options.clone());
            assert!(fails(NotFound, carry("/none", "/x/y").await).starts_with("/none: "));
            for (from, to) in
                [("/d", "/d/e/x"), ("/d", "/d"), ("/f", "/f"), ("/d/e", "/d"), ("/", "/x")]
            {
                fails(InvalidInput, carry(from, to).await);
            }
            fails(NotADirectory, carry("/d", "/f/x").await);
            fails(NotADirectory, carry("/d/e/f", "/f/x/y").await);
            let too_long = format!("/{}", "n".repeat(250));
            fails(InvalidPath, fs.carry("/d", &too_long, options.clone()).await);
        }
        assert_eq!(fs.carry("/d", "/x/y", moving().dry_run(true)).await?, 2);
        assert_eq!(fs.contents().await?, before);
        assert_eq!(fs.names("/").await?, ["d/", "f"]);
    }

    #[rules(V2)]
    #[needs(DELETE)]
    async fn nothing_is_overwritten_unless_asked(fs: Fixture) {
        fs.seed(&[("/d/1", "a"), ("/e/2", "b"), ("/f", "c"), ("/g", "d")]).await?;
        for options in [moving(), copying()] {
            for (from, to) in [("/f", "/g"), ("/d", "/e"), ("/f", "/e"), ("/d", "/g")] {
                let message = fails(AlreadyExists, fs.carry(from, to, options.clone()).await);
                assert_eq!(message, format!("{to}: already exists"));
            }
            fails(IsADirectory, fs.carry("/f", "/e", options.clone().overwrite(true)).await);
            fails(NotADirectory, fs.carry("/d", "/g", options.overwrite(true)).await);
        }
        assert_eq!(fs.contents().await?, ["/d/1=a", "/e/2=b", "/f=c", "/g=d"]);
        fs.carry("/f", "/g", moving().overwrite(true)).await?;
        fs.carry("/g", "/d/1", copying().overwrite(true)).await?;
        assert_eq!(fs.contents().await?, ["/d/1=c", "/e/2=b", "/g=c"]);
    }

    #[rules(V2, P3)]
    #[needs(DELETE)]
    async fn overwriting_a_directory_merges_into_it(fs: Fixture) {
        let old = [("/e/both", "old"), ("/e/kept", "old"), ("/e/sub/kept", "old")];
        fs.seed(&old).await?;
        fs.seed(&[("/d/both", "new"), ("/d/sub/added", "new")]).await?;
        fs.seed(&[("/x/a", "new"), ("/x/sub", "new"), ("/y/a", "new"), ("/y/kept/z", "new")])
            .await?;
        fails(IsADirectory, fs.carry("/x", "/e", moving().overwrite(true)).await);
        fails(NotADirectory, fs.carry("/y", "/e", moving().overwrite(true)).await);
        assert_eq!(fs.remove("/x").await?.files + fs.remove("/y").await?.files, 4);

        assert_eq!(fs.carry("/d", "/e", moving().overwrite(true)).await?, 2);
        let merged = ["/e/both=new", "/e/kept=old", "/e/sub/added=new", "/e/sub/kept=old"];
        assert_eq!(fs.contents().await?, merged);
        assert_eq!(fs.names("/").await?, ["e/"]);
    }

    #[rules(V3)]
    #[needs(DELETE)]
    async fn racing_moves_lose_nothing(fs: Fixture) {
        for round in 0..3 {
            let [a, b, c] = ["a", "b", "c"].map(|name| format!("/{round}/{name}"));
            fs.seed(&[(&a, "first"), (&b, "second")]).await?;
            let _ = futures::join!(
                fs.carry(&a, &c, moving()),
                fs.carry(&b, &c, moving()),
                fs.append_text(&b, " more"),
            );
            let mut texts = String::new();
            for file in fs.list(&format!("/{round}")).await? {
                texts += &fs.read_text(file.path.as_str()).await?;
            }
            assert!(texts.contains("first") && texts.contains("second"), "{texts}");
            assert!(texts.contains("more") || !fs.capabilities().has(Capability::AtomicDelete));
        }
    }

    #[rules(V4, A3)]
    #[needs(DELETE)]
    async fn a_move_takes_no_hidden_file_and_a_copy_leaves_them_out(fs: Fixture) {
        fs.touch(&["/d/open", "/d/in/secret"]).await?;
        let hidden = |options: TransferOptions| options.context(hiding("/d/in/secret"));
        let message = fails(PermissionDenied, fs.carry("/d", "/e", hidden(moving())).await);
        assert!(!message.contains("secret"), "{message}");
        fails(PermissionDenied, fs.carry("/d/in/secret", "/e", hidden(copying())).await);
        assert_eq!(fs.carry("/d", "/e", hidden(copying())).await?, 1);
        assert_eq!(fs.names("/e").await?, ["open"]);
        assert_eq!(fs.all_files().await?, ["/d/in/secret", "/d/open", "/e/open"]);
    }

    #[rules(V4)]
    #[needs(DELETE)]
    async fn each_end_has_its_own_filter(fs: Fixture) {
        fs.touch(&["/d/a", "/d/b"]).await?;
        let hide = |path| Filter::default().and(Hide(p(path)));
        for mut options in [moving(), copying()] {
            options.destination_filter = hide("/e/b");
            fails(PermissionDenied, fs.carry("/d", "/e", options.clone()).await);
            fails(PermissionDenied, fs.carry("/d/a", "/e/b", options).await);
            assert_eq!(fs.names("/").await?, ["d/"]);
        }
        let mut options = moving();
        options.source_filter = hide("/e");
        options.destination_filter = hide("/d");
        assert_eq!(fs.carry("/d", "/e", options).await?, 2);
    }
);
