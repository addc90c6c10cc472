//! Paths, listings and deletes.

use std::time::{Duration, SystemTime};

use agentfs_core::{
    BackendExt, Capability, DeleteOptions, ErrorKind::*, GlobOptions, GrepOptions, LsOptions,
    StatOptions,
};

use crate::{
    case::{DELETE, Need},
    fixture::{Fixture, NOTHING, fails, p},
};

cases!(
    #[rules(P1, P2)]
    async fn names_are_data_and_are_never_normalised(fs: Fixture) {
        let mut paths = [
            "/n/A",
            "/n/a",
            "/n/ a ",
            "/n/caf\u{e9}",
            "/n/cafe\u{301}",
            "/n/[...slug]/p.tsx",
            "/n/a..b",
            "/n/~$x.docx",
            "/n/100%",
            "/n/a%2Fb",
            "/n/a+b",
            "/n/a b",
            "/n/_",
            "/n/*",
            "/n/?#&=",
            "/n/it's \"so\"",
            "/n/$(true);`true`",
            "/n/-rf",
            "/n/{a,b}",
            "/n/文档/说明.md",
            "/n/🦀",
            "/n/<a>",
        ];
        fs.seed(&paths.map(|path| (path, path))).await?;
        for path in paths {
            assert_eq!(fs.read_text(path).await?, path);
        }
        paths.sort_unstable();
        assert_eq!(fs.all_files().await?, paths);
        assert_eq!(fs.names("/n").await?.len(), paths.len());
        assert_eq!(fs.names("/n/文档").await?, ["说明.md"]);
        assert_eq!(fs.search("/n/").await?.files.len(), paths.len());
    }

    #[rules(P2)]
    async fn a_long_path_works(fs: Fixture) {
        let path = format!("/{0}/{0}/{0}", "n".repeat(255));
        fs.write_text(&path, "deep").await?;
        assert_eq!(fs.read_text(&path).await?, "deep");
        assert_eq!(fs.all_files().await?, [path]);
    }

    #[rules(P3)]
    async fn a_path_is_a_file_or_a_directory(fs: Fixture) {
        fs.touch(&["/d/a"]).await?;
        fails(IsADirectory, fs.write_text("/d", "y").await);
        fails(IsADirectory, fs.write_text("/", "y").await);
        fails(IsADirectory, fs.append_text("/d", "y").await);
        fails(IsADirectory, fs.read_text("/d").await);
        fails(IsADirectory, fs.read_bytes("/").await);
        fails(IsADirectory, fs.replace("/d", "x", "y").await);
        fails(NotADirectory, fs.write_text("/d/a/b", "y").await);
        fails(NotADirectory, fs.write_text("/d/a/b/c", "y").await);
        fails(NotFound, fs.read_text("/d/a/b").await);
        assert_eq!(fs.all_files().await?, ["/d/a"]);
    }

    #[rules(P3)]
    #[needs(DELETE, Need::Lacks(Capability::EmptyDirectories))]
    async fn a_directory_goes_with_its_last_file(fs: Fixture) {
        fs.touch(&["/d/e/a"]).await?;
        fs.remove("/d/e/a").await?;
        assert!(!fs.exists("/d").await?);
        fs.write_text("/d", "now a file").await?;
    }

    #[rules(P4)]
    async fn a_failure_names_the_whole_path(fs: Fixture) {
        let path = p("/no/such.txt");
        for error in [
            fs.stat(&path, StatOptions::new()).await.unwrap_err(),
            fs.list("/no/such.txt").await.unwrap_err(),
            fs.read_text("/no/such.txt").await.unwrap_err(),
            fs.read_bytes("/no/such.txt").await.unwrap_err(),
            fs.replace("/no/such.txt", "a", "b").await.unwrap_err(),
            fs.glob(&path, GlobOptions::all()).await.unwrap_err(),
            fs.grep(&path, GrepOptions::new("a")).await.unwrap_err(),
        ] {
            assert_eq!((error.kind(), &*error.to_string()), (NotFound, "/no/such.txt: not found"));
        }
        assert!(!fs.exists("/no").await?);
    }

    #[rules(L1)]
    async fn ls_gives_direct_children_in_byte_order(fs: Fixture) {
        assert_eq!(fs.names("/").await?, NOTHING);
        fs.touch(&[
            "/d/b", "/d/a/x", "/d/a/y/z", "/d/a.txt", "/d/a0", "/d/B", "/d/é", "/d/.hid", "/d0",
        ])
        .await?;
        assert_eq!(fs.names("/d").await?, [".hid", "B", "a.txt", "a/", "a0", "b", "é"]);
        assert_eq!(fs.names("/").await?, ["d/", "d0"]);
        assert!(fails(NotADirectory, fs.list("/d0").await).contains("not_a_directory"));
    }

    #[rules(L1)]
    async fn ls_stat_glob_and_write_agree_on_a_file(fs: Fixture) {
        let written = fs.write_text("/d/a", "héllo").await?;
        let file = fs.stat(&p("/d/a"), StatOptions::new()).await?;
        assert_eq!((file.is_dir, file.size, written.size), (false, 6, 6));
        assert_eq!(file.version, Some(written.version));
        assert_eq!(fs.list("/d").await?, fs.find("a").await?);
        assert_eq!(fs.list("/d").await?, [file]);
        assert_eq!(fs.stat(&p("/d"), StatOptions::new()).await?, agentfs_core::Entry::dir(p("/d")));
    }

    #[rules(L1)]
    #[needs(Need::Has(Capability::ModifiedTime))]
    async fn the_modification_time_is_now(fs: Fixture) {
        fs.touch(&["/d/a"]).await?;
        let modified = fs.list("/d").await?[0].modified.unwrap();
        let slack = Duration::from_secs(600);
        assert!((SystemTime::now() - slack..SystemTime::now() + slack).contains(&modified));
    }

    #[rules(L1)]
    async fn ls_pages_cover_a_directory_once(fs: Fixture) {
        fs.touch(&["/d/a", "/d/b/1", "/d/b/2", "/d/b!", "/d/b0", "/d/c/d/e", "/d/f"]).await?;
        for limit in 1..=7 {
            let mut names = Vec::new();
            let mut options = LsOptions::new().limit(limit);
            loop {
                let page = fs.ls(&p("/d"), options.clone()).await?;
                assert!((1..=limit).contains(&page.entries.len()));
                names.extend(page.entries.iter().map(|entry| entry.listed_name()));
                let Some(next) = page.next else { break };
                options = options.after(next);
            }
            assert_eq!(names, ["a", "b!", "b/", "b0", "c/", "f"]);
        }
        assert!(fs.ls(&p("/d"), LsOptions::new().after("z")).await?.entries.is_empty());
    }

    #[rules(L1, G1, S1, D1)]
    #[needs(DELETE)]
    async fn a_directory_of_2500_files_is_exact(fs: Fixture) {
        let paths: Vec<_> = (0..2500).map(|n| format!("/big/{n:04}.txt")).collect();
        let content = |n: usize| if n.is_multiple_of(100) { "hay needle\n" } else { "hay\n" };
        fs.seed(&paths.iter().zip(0..).map(|(path, n)| (path, content(n))).collect::<Vec<_>>())
            .await?;
        fs.touch(&["/big0"]).await?;
        assert!(fs.list("/big").await?.iter().map(|entry| entry.path.as_str()).eq(&paths));
        assert_eq!(fs.globbed("/", GlobOptions::new("*.txt")).await?, paths);
        assert_eq!(fs.search("needle").await?.files.len(), 25);
        assert!(fs.search("hay").await?.files.iter().map(|file| file.path.as_str()).eq(&paths));
        assert_eq!(fs.remove("/big").await?.files, 2500);
        assert_eq!(fs.all_files().await?, ["/big0"]);
    }

    #[rules(D1)]
    #[needs(DELETE)]
    async fn delete_is_recursive_and_exact(fs: Fixture) {
        fs.touch(&["/a/1", "/a/.b/2", "/ab", "/a.txt", "/a0/3", "/a_/4", "/a%/5"]).await?;
        assert_eq!(fs.delete(&p("/a"), DeleteOptions::new().dry_run(true)).await?.files, 2);
        assert_eq!(fs.remove("/a").await?.files, 2);
        assert_eq!(fs.remove("/a%").await?.files, 1);
        assert_eq!(fs.remove("/a_").await?.files, 1);
        assert_eq!(fs.remove("/a.txt").await?.files, 1);
        assert_eq!(fs.all_files().await?, ["/a0/3", "/ab"]);
        assert!(fails(NotFound, fs.remove("/a").await).contains("not found"));
    }

    #[rules(D1)]
    #[needs(DELETE)]
    async fn deleting_the_root_empties_it(fs: Fixture) {
        assert_eq!(fs.remove("/").await?.files, 0);
        fs.touch(&["/a", "/.b/c"]).await?;
        assert_eq!(fs.remove("/").await?.files, 2);
        assert_eq!(fs.names("/").await?, NOTHING);
        fs.touch(&["/a"]).await?;
    }

    #[rules(P3, L1, W1, E1, D1, G1, S1, C2)]
    #[needs(DELETE)]
    async fn random_operations_match_a_model(fs: Fixture) {
        for seed in 0..3 {
            crate::model::check(&fs, seed, 150).await?;
            fs.remove("/").await?;
        }
    }
);
