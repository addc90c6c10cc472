//! Bytes, encodings, lines and reads.

use agentfs_core::{BackendExt, Capability, Content, ErrorKind::*, GrepOptions, ReadOptions};
use agentfs_kit::{CallContextExt, TextForm};

use crate::{
    case::{BINARY, Need},
    fixture::{Fixture, GBK, PNG, PROSE, fails, p, utf16le},
};

cases!(
    #[rules(T1)]
    async fn text_is_stored_unchanged(fs: Fixture) {
        let texts = ["", "a\r\nb\rc\n\n", "no end", "\u{feff}bom", "nul \0 inside", " é中🦀 "];
        for (index, text) in texts.into_iter().enumerate() {
            let new = format!("/{index}");
            fs.write_text(&new, text).await?;
            assert_eq!(fs.read_bytes(&new).await?, text);
            fs.write_bytes("/a", text).await?;
            assert_eq!(fs.read_bytes("/a").await?, text);
        }
    }

    #[rules(T1)]
    #[needs(BINARY)]
    async fn any_bytes_are_stored_exactly(fs: Fixture) {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [1, 1000, 3 << 20] {
            let bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(size).collect();
            fs.seed(&[("/a", &bytes)]).await?;
            assert!(fs.read_bytes("/a").await? == bytes, "{size} bytes came back changed");
        }
    }

    #[rules(T1)]
    #[needs(Need::Lacks(Capability::BinaryFiles))]
    async fn bytes_that_cannot_be_stored_are_refused(fs: Fixture) {
        fails(Unsupported, fs.write_bytes("/a", PNG).await);
        assert!(!fs.exists("/a").await?);
    }

    #[rules(T2)]
    #[needs(BINARY)]
    async fn content_decides_the_encoding(fs: Fixture) {
        for (bytes, text, encoding) in [
            (&b"\xef\xbb\xbfhi\n"[..], "hi\n", "UTF-8"),
            (&utf16le("h🦀\r\n"), "h🦀\n", "UTF-16LE"),
            (b"\xfe\xff\0h\0i", "hi", "UTF-16BE"),
            (GBK, "数据库已经完成备份，请先检查配置文件。\n", "GBK"),
            (b"# \xc4\xbf\xc2\xbc\xc3\xfb\n", "# 目录名\n", "GBK"),
            (b"Le caf\xe9 est d\xe9j\xe0 pr\xeat.\n", "Le café est déjà prêt.\n", "windows-1252"),
            (b"item,price\npen,\xa30.50\n", "item,price\npen,£0.50\n", "windows-1252"),
            (&[PROSE.as_bytes(), b"\xff"].concat(), &format!("{PROSE}\u{fffd}"), "UTF-8"),
        ] {
            fs.seed(&[("/a.png", bytes)]).await?;
            let window = fs.window("/a.png", ReadOptions::new()).await?;
            assert_eq!(
                (&*window.text, TextForm::of(&window.extensions).encoding),
                (text, encoding)
            );
        }
        // Several encodings spell this alike.
        fs.seed(&[("/a", b"Besan\xe7on\n")]).await?;
        assert_eq!(fs.read_text("/a").await?, "Besançon\n");
    }

    #[rules(T2)]
    #[needs(BINARY)]
    async fn a_guess_is_marked_and_a_call_can_name_the_encoding(fs: Fixture) {
        fs.seed(&[("/old", &b"\xcf\xf0\xe8\xe2\xe5\xf2\n"[..]), ("/new", "é\n".as_bytes())])
            .await?;
        let guessed = fs.window("/old", ReadOptions::new()).await?;
        assert!(TextForm::of(&guessed.extensions).encoding_is_guess);
        let mut options = ReadOptions::new();
        options.context.set_encoding(Some("windows-1253"));
        for (path, text) in [("/old", "Οπθβες\n"), ("/new", "é\n")] {
            let window = fs.window(path, options.clone()).await?;
            assert_eq!(
                (&*window.text, TextForm::of(&window.extensions).encoding_is_guess),
                (text, false)
            );
        }
    }

    #[rules(T3)]
    async fn read_and_grep_number_lines_alike(fs: Fixture) {
        for (text, shown, number) in [
            ("a\r\nb\r\nhit\r\n", "a\nb\nhit\n", 3),
            ("a\rb\rhit", "a\nb\nhit", 3),
            ("a\rb\nhit\n", "a\rb\nhit\n", 2),
            ("a\u{c}b\u{2028}c\u{85}\nhit", "a\u{c}b\u{2028}c\u{85}\nhit", 2),
        ] {
            fs.write_bytes("/a", text).await?;
            let window = fs.window("/a", ReadOptions::new()).await?;
            assert_eq!((&*window.text, window.total_lines), (shown, number));
            assert_eq!(
                fs.grepped("/", GrepOptions::new("^hit$").regex(true)).await?,
                [format!("/a:{number}:hit")]
            );
        }
    }

    #[rules(T4)]
    async fn a_file_over_the_limit_is_refused(fs: Fixture) {
        fs.write_text("/a", "old").await?;
        fails(TooLarge, fs.write_bytes("/a", vec![0; (64 << 20) + 1]).await);
        assert_eq!(fs.read_text("/a").await?, "old");
    }

    #[rules(R1)]
    async fn read_gives_a_window_of_lines(fs: Fixture) {
        let written = fs.write_text("/a", "1\n2\n\n4\n5").await?;
        for (offset, limit, text, first, last, next) in [
            (0, 2000, "1\n2\n\n4\n5", 1, 5, None),
            (1, 2, "2\n\n", 2, 3, Some(3)),
            (3, 2, "4\n5", 4, 5, None),
            (4, u64::MAX, "5", 5, 5, None),
            (2, 0, "", 0, 0, Some(2)),
        ] {
            let it = fs.window("/a", ReadOptions::new().offset(offset).limit(limit)).await?;
            assert_eq!((&*it.text, it.first_line, it.last_line), (text, first, last));
            assert_eq!((it.total_lines, it.next_offset), (5, next));
        }
        assert!(
            fails(InvalidInput, fs.window("/a", ReadOptions::new().offset(5)).await)
                .contains("5 lines")
        );
        assert_eq!(
            fs.read(&p("/a"), ReadOptions::new()).await?.entry.version,
            Some(written.version)
        );
    }

    #[rules(R1)]
    async fn read_defaults_to_2000_lines_and_reads_an_empty_file(fs: Fixture) {
        fs.seed(&[("/long", "x\n".repeat(2001)), ("/empty", String::new())]).await?;
        assert_eq!(fs.window("/long", ReadOptions::new()).await?.next_offset, Some(2000));
        let empty = fs.window("/empty", ReadOptions::new()).await?;
        assert_eq!((&*empty.text, empty.total_lines, empty.next_offset), ("", 0, None));
    }

    #[rules(R1, M3)]
    async fn small_windows_add_up_to_the_file(fs: Fixture) {
        let text = format!("short\n{}\n\nend", "长line".repeat(9));
        fs.write_text("/a", &text).await?;
        let mut whole = String::new();
        let mut options = ReadOptions::new().max_text_bytes(16);
        loop {
            let window = fs.window("/a", options.clone()).await?;
            assert!((1..=17).contains(&window.text.len()));
            whole += &window.text;
            let Some(next) = window.next_offset else { break };
            options = options.offset(next).char_offset(window.next_char_offset);
        }
        assert_eq!(whole, text);
    }

    #[rules(R2, M5)]
    #[needs(BINARY)]
    async fn a_binary_file_comes_whole_with_its_type(fs: Fixture) {
        for (bytes, mime_type) in [
            (PNG, "image/png"),
            (b"%PDF-1.4\n1 0 obj\n", "application/pdf"),
            (b"ID3\x04\0\0\0\0\0\0", "audio/mpeg"),
            (b"\0\0\0\x18ftypmp42\0\0\0\0", "video/mp4"),
            (b"\x01\0\x02", "application/octet-stream"),
        ] {
            fs.seed(&[("/a.txt", bytes)]).await?;
            let Content::Binary(file) = fs.read(&p("/a.txt"), ReadOptions::new()).await?.content
            else {
                panic!("{mime_type} was read as text");
            };
            assert_eq!((&file.bytes[..], &*file.mime_type), (bytes, mime_type));
            let refusal = fails(
                TooLarge,
                fs.read(&p("/a.txt"), ReadOptions::new().max_binary_bytes(2)).await,
            );
            assert!(refusal.contains(mime_type) && refusal.contains(&bytes.len().to_string()));
        }
    }
);
