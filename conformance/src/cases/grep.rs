use std::time::Instant;

use agentfs_core::{
    BackendExt, ErrorKind::*, GlobOptions, GrepMode, GrepOptions, Result, SkipCause,
};

use crate::{
    case::BINARY,
    fixture::{Fixture, GBK, NOTHING, PNG, fails, lines, p, utf16le},
};

cases!(
    #[rules(S1)]
    async fn grep_is_literal_and_ordered_by_path_then_line(fs: Fixture) {
        fs.seed(&[
            ("/b", "a.c\nabc\nA.C\na.c a.c"),
            ("/a/z", "xa.c\n"),
            ("/a.md", "-e 'a.c' %_\\\n"),
            ("/ab", "a.c\n"),
        ])
        .await?;
        let all = ["/a.md:1:-e 'a.c' %_\\", "/a/z:1:xa.c", "/ab:1:a.c", "/b:1:a.c", "/b:4:a.c a.c"];
        assert_eq!(fs.grepped("/", GrepOptions::new("a.c")).await?, all);
        assert_eq!(fs.grepped("/a", GrepOptions::new("a.c")).await?, all[1..2]);
        assert_eq!(fs.grepped("/b", GrepOptions::new("a.c")).await?, all[3..]);
        assert_eq!(fs.grepped("/", GrepOptions::new("a.c").glob("*.md")).await?, all[..1]);
        assert_eq!(fs.grepped("/b", GrepOptions::new("a.c").glob("*.md")).await?, NOTHING);
        assert_eq!(fs.grepped("/", GrepOptions::new("-e 'a.c' %_\\")).await?, all[..1]);
        assert_eq!(fs.grepped("/", GrepOptions::new("a.c\nabc")).await?, NOTHING);
        assert_eq!(fs.search("a.c").await?.files[1].lines[0].match_start, Some(1));
    }

    #[rules(S1)]
    async fn regex_case_context_and_modes_are_options(fs: Fixture) {
        fs.write_text("/a", "1\nfn École()\n3\n4\n5\nfn other()\n7\n").await?;
        let grep = |options| fs.grepped("/", options);
        assert_eq!(grep(GrepOptions::new(r"fn (É|x)\w+").regex(true)).await?, ["/a:2:fn École()"]);
        assert_eq!(
            grep(GrepOptions::new("FN éCOLE").ignore_case(true)).await?,
            ["/a:2:fn École()"]
        );
        assert_eq!(
            grep(GrepOptions::new("fn ").context_lines(1)).await?,
            ["/a:1-1", "/a:2:fn École()", "/a:3-3", "/a:5-5", "/a:6:fn other()", "/a:7-7"]
        );
        for (mode, count) in [(GrepMode::Files, 1), (GrepMode::Count, 2)] {
            let found = fs.grep(&p("/"), GrepOptions::new("fn ").mode(mode)).await?;
            assert_eq!((found.files[0].count, found.files[0].lines.len()), (count, 0));
        }
        fails(InvalidInput, grep(GrepOptions::new("a)(b").regex(true)).await);
    }

    #[rules(S2)]
    #[needs(BINARY)]
    async fn grep_reads_every_encoding_and_no_binary(fs: Fixture) {
        fs.seed(&[
            ("/.d/.a", &b"needle"[..]),
            ("/gbk", GBK),
            ("/png", PNG),
            ("/u16", &utf16le("x\r\nneedle 备份\r\n")),
        ])
        .await?;
        assert_eq!(
            fs.grepped("/", GrepOptions::new("needle")).await?,
            ["/.d/.a:1:needle", "/u16:2:needle 备份"]
        );
        let found = fs.search("备份").await?;
        assert!(found.files.iter().map(|file| file.path.as_str()).eq(["/gbk", "/u16"]));
        assert!(!found.gaps.is_partial());
    }

    #[rules(S7)]
    #[needs(BINARY)]
    async fn text_that_was_taken_for_binary_or_guessed_is_named(fs: Fixture) {
        let no_bom = &utf16le("the needle, é\r\n")[2..];
        let log = "the needle, é\n\0\0\0\0after the crash\n".as_bytes();
        fs.seed(&[("/gbk", GBK), ("/log", log), ("/png", PNG), ("/wide", no_bom)]).await?;
        let named = async |pattern| {
            let skipped = fs.search(pattern).await?.gaps.skipped;
            Result::Ok(skipped.into_iter().map(|it| (it.path, it.cause)).collect::<Vec<_>>())
        };
        let taken_for_binary = ["/log", "/wide"].map(|path| (p(path), SkipCause::MaybeText));
        assert_eq!(named("needle").await?, taken_for_binary);
        assert!(named("é").await?.contains(&(p("/gbk"), SkipCause::GuessedEncoding)));
    }

    #[rules(S2)]
    async fn an_index_never_changes_the_answer(fs: Fixture) {
        let text = "q 重排 \u{212a}elvin mi\u{17f}t STRASSE colour";
        fs.seed(&[("/a", "stale words"), ("/b", ""), ("/c", "zz")]).await?;
        fs.replace("/a", "stale words", text).await?;
        for options in [
            GrepOptions::new("q"),
            GrepOptions::new("q "),
            GrepOptions::new("重"),
            GrepOptions::new("重排"),
            GrepOptions::new(text),
            GrepOptions::new("kelvin MIST").ignore_case(true),
            GrepOptions::new("(?i)strasse").regex(true),
            GrepOptions::new("colou?r|nothing").regex(true),
            GrepOptions::new("(absent)*colo(u)+r$").regex(true),
        ] {
            let pattern = options.pattern.clone();
            assert_eq!(fs.grepped("/", options).await?, [format!("/a:1:{text}")], "{pattern}");
        }
        assert_eq!(fs.grepped("/", GrepOptions::new("stale")).await?, NOTHING);
        assert_eq!(fs.grepped("/", GrepOptions::new("strasse")).await?, NOTHING);
    }

    #[rules(S3)]
    async fn the_cap_keeps_the_first_matches_and_says_if_more_exist(fs: Fixture) {
        fs.seed(&[("/b", "hit\n"), ("/a", "hit\n-\nhit\n"), ("/c", "miss\n")]).await?;
        let all = ["/a:1:hit", "/a:3:hit", "/b:1:hit"];
        for limit in 0..=4 {
            let found = fs.grep(&p("/"), GrepOptions::new("hit").limit(limit)).await?;
            assert_eq!(lines(&found), all[..limit.min(3)]);
            assert_eq!((found.gaps.capped, found.gaps.is_partial()), (limit < 3, limit < 3));
        }
        let cut = GrepOptions::new("hit").limit(1).context_lines(5);
        assert_eq!(fs.grepped("/", cut).await?, ["/a:1:hit", "/a:2--"]);
        let files =
            fs.grep(&p("/"), GrepOptions::new("hit").mode(GrepMode::Count).limit(2)).await?;
        assert_eq!((files.files.len(), files.gaps.capped), (2, false));
    }

    #[rules(S3)]
    async fn a_deadline_marks_the_result_partial(fs: Fixture) {
        fs.touch(&["/a"]).await?;
        assert!(
            fs.grep(&p("/"), GrepOptions::new("x").deadline(Instant::now())).await?.gaps.timed_out
        );
        assert!(
            fs.glob(&p("/"), GlobOptions::all().deadline(Instant::now())).await?.gaps.timed_out
        );
    }
);
