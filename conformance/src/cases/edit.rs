use agentfs_core::{BackendExt, EditOptions, ErrorKind::*, Replacement};

use crate::{
    case::BINARY,
    fixture::{Fixture, GBK, PNG, PROSE, fails, p, utf16le},
};

cases!(
    #[rules(E1)]
    async fn edit_needs_exactly_one_match_or_replace_all(fs: Fixture) {
        fs.write_text("/a", "one two two aaa").await?;
        assert!(fails(NoMatch, fs.replace("/a", "One", "x").await).contains("String not found"));
        let several = fails(AmbiguousMatch, fs.replace("/a", "two", "x").await);
        assert!(several.contains("appears 2 times") && several.contains("replace_all"));
        assert!(
            fails(AmbiguousMatch, fs.replace("/a", "aa", "x").await).contains("appears 2 times")
        );
        fails(InvalidInput, fs.replace("/a", "", "x").await);

        assert_eq!(fs.replace("/a", "one", "$0\\1").await?.replacements, 1);
        let all = EditOptions::new([Replacement::new("two", "two two").replace_all(true)]);
        assert_eq!(fs.edit(&p("/a"), all).await?.replacements, 2);
        assert_eq!(fs.read_text("/a").await?, "$0\\1 two two two two aaa");
    }

    #[rules(E1)]
    #[needs(BINARY)]
    async fn a_binary_file_cannot_be_edited(fs: Fixture) {
        fs.seed(&[("/a", PNG)]).await?;
        fails(NotText, fs.replace("/a", "needle", "x").await);
        assert_eq!(fs.read_bytes("/a").await?, PNG);
    }

    #[rules(E2)]
    async fn edit_keeps_line_ends_outside_the_span(fs: Fixture) {
        for (before, old, new, after) in [
            ("a\r\nb\r\nc\r\n", "a\nb", "a\nx\nB", "a\r\nx\r\nB\r\nc\r\n"),
            ("a\r\nb\r\n", "a\r\nb", "A\r\nb", "A\r\nb\r\n"),
            ("a\r\nb\nc\rd\n", "b", "B\nB", "a\r\nB\nB\nc\rd\n"),
            ("a\rb\r", "a\nb", "a\nx\nb", "a\rx\rb\r"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "\nb", "", "a\r\n"),
            ("\u{feff}a\n", "a", "b", "\u{feff}b\n"),
        ] {
            fs.write_bytes("/a", before).await?;
            fs.replace("/a", old, new).await?;
            assert_eq!(fs.read_bytes("/a").await?, after);
        }
    }

    #[rules(E2)]
    #[needs(BINARY)]
    async fn edit_keeps_the_encoding_and_stray_bytes(fs: Fixture) {
        let with_stray_byte = |end: &str| [PROSE.as_bytes(), b"\xff", end.as_bytes()].concat();
        for (before, old, new, after) in [
            (&utf16le("🦀=1\r\n")[..], "=1", "=二\nz", &utf16le("🦀=二\r\nz\r\n")[..]),
            (GBK, "数据库", "文件", &[b"\xce\xc4\xbc\xfe", &GBK[6..]].concat()),
            (b"x=1\n# caf\xe9\n", "x=1", "x=2", b"x=2\n# caf\xe9\n"),
            (&with_stray_byte(" a"), "\u{fffd} a", "\u{fffd} b", &with_stray_byte(" b")),
        ] {
            fs.seed(&[("/a", before)]).await?;
            fs.replace("/a", old, new).await?;
            assert_eq!(fs.read_bytes("/a").await?, after);
        }
    }

    #[rules(E2)]
    #[needs(BINARY)]
    async fn text_that_the_encoding_cannot_hold_is_refused(fs: Fixture) {
        fs.seed(&[("/a", GBK)]).await?;
        assert!(fails(InvalidInput, fs.replace("/a", "备份", "🦀").await).contains("GBK"));
        assert_eq!(fs.read_bytes("/a").await?, GBK);
    }

    #[rules(E3)]
    async fn several_replacements_apply_all_or_none(fs: Fixture) {
        fs.write_text("/a", "one two").await?;
        let edit =
            |last| EditOptions::new([Replacement::new("one", "1"), Replacement::new(last, "done")]);
        fails(NoMatch, fs.edit(&p("/a"), edit("three")).await);
        assert_eq!(fs.read_text("/a").await?, "one two");
        assert_eq!(fs.edit(&p("/a"), edit("1 two")).await?.replacements, 2);
        assert_eq!(fs.read_text("/a").await?, "done");
    }
);
