use agentfs_core::{ErrorKind::*, GlobOptions};

use crate::fixture::{Fixture, NOTHING, fails, p};

cases!(
    #[rules(G1)]
    async fn glob_matches_names_and_paths(fs: Fixture) {
        fs.touch(&[
            "/a.rs",
            "/b.md",
            "/src.rs",
            "/src/a.rs",
            "/src/c/d.rs",
            "/src/c/é.md",
            "/x.rs/[y]",
        ])
        .await?;
        for (root, pattern, found) in [
            ("/", "*.rs", &["/a.rs", "/src.rs", "/src/a.rs", "/src/c/d.rs"][..]),
            ("/", "/*.rs", &["/a.rs", "/src.rs"]),
            ("/", "src/*.rs", &["/src/a.rs"]),
            ("/", "./src/**/*.rs", &["/src/a.rs", "/src/c/d.rs"]),
            ("/", "**/c/*", &["/src/c/d.rs", "/src/c/é.md"]),
            ("/", "src/**", &["/src/a.rs", "/src/c/d.rs", "/src/c/é.md"]),
            ("/", "?.md", &["/b.md", "/src/c/é.md"]),
            ("/", "[b-d].*", &["/b.md", "/src/c/d.rs"]),
            ("/", "/[!a].*", &["/b.md"]),
            ("/", "{b.md,src/{a,c/d}.rs}", &["/b.md", "/src/a.rs", "/src/c/d.rs"]),
            ("/", "[[]y]", &["/x.rs/[y]"]),
            ("/", "*.RS", &[]),
            ("/", "nowhere/*.rs", &[]),
            ("/", "a.rs/*", &[]),
            ("/src", "/*.rs", &["/src/a.rs"]),
            ("/src", "c/*.rs", &["/src/c/d.rs"]),
        ] {
            assert_eq!(
                fs.globbed(root, GlobOptions::new(pattern)).await?,
                found,
                "{pattern} in {root}"
            );
        }
        fails(NotADirectory, fs.globbed("/a.rs", GlobOptions::all()).await);
    }

    #[rules(G2)]
    async fn a_wildcard_matches_a_leading_dot_unless_asked_not_to(fs: Fixture) {
        fs.touch(&["/.github/ci.yml", "/.hid.yml", "/a.yml"]).await?;
        for pattern in ["*.yml", "**/*.yml"] {
            let found = fs.globbed("/", GlobOptions::new(pattern)).await?;
            assert_eq!(found, ["/.github/ci.yml", "/.hid.yml", "/a.yml"], "{pattern}");
        }
        for (pattern, found) in [
            ("*.yml", &["/.github/ci.yml", "/a.yml"][..]),
            ("**/*.yml", &["/a.yml"]),
            (".*", &["/.hid.yml"]),
            (".github/*", &["/.github/ci.yml"]),
            ("?hid.yml", &NOTHING),
        ] {
            let options = GlobOptions::new(pattern).skip_dot_names(true);
            assert_eq!(fs.globbed("/", options).await?, found, "{pattern}");
        }
        assert_eq!(fs.globbed("/.github", GlobOptions::new("**/*")).await?, ["/.github/ci.yml"]);
    }

    #[rules(G2)]
    async fn traversal_and_runaway_patterns_are_errors(fs: Fixture) {
        for pattern in ["../*", "a/{b,..}/c", &"{a,b}".repeat(40)] {
            fails(InvalidInput, fs.globbed("/", GlobOptions::new(pattern)).await);
        }
    }

    #[rules(G1, S3)]
    async fn a_capped_glob_keeps_the_first_files(fs: Fixture) {
        fs.touch(&["/c", "/a/z", "/b"]).await?;
        for (limit, capped) in [(0, true), (2, true), (3, false)] {
            let found = fs.glob(&p("/"), GlobOptions::all().limit(limit)).await?;
            assert!(
                found
                    .files
                    .iter()
                    .map(|file| file.path.as_str())
                    .eq(["/a/z", "/b", "/c"].into_iter().take(limit))
            );
            assert_eq!((found.gaps.capped, found.gaps.is_partial()), (capped, capped));
        }
    }
);
