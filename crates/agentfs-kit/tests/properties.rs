//! Each fast path, held equal to a plain one. Set `PROPTEST_CASES` and `PROPTEST_RNG_SEED` to
//! search for longer.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::io::Cursor;

use agentfs_core::{
    Entry, ErrorKind, GrepOptions, GrepResult, ReadOptions, Replacement, Version, VirtualPath,
};
use agentfs_kit::{
    Glob, GrepCollector, LineSearch, Probe, Settings, Signature, Sketch, edit, read, read_stream,
};
use encoding_rs::{BIG5, EUC_KR, GBK, SHIFT_JIS, WINDOWS_1252};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

const TEXT: &str = "(a|b|k|K|S|\u{212a}|\u{17f}|é|É|重|排|表|🦀| |\\.|\n|\r|\r\n){0,40}";

fn config() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

fn path() -> VirtualPath {
    "/f".parse().unwrap()
}

fn grep(options: &GrepOptions, bytes: &[u8]) -> GrepResult {
    let mut found = GrepCollector::new(options);
    LineSearch::new(options, &Settings::new()).unwrap().search_into(&path(), bytes, &mut found);
    found.finish()
}

fn entry(bytes: &[u8]) -> Entry {
    Entry::file(path(), bytes.len() as u64, Version::new("1"))
}

fn shown(bytes: &[u8], settings: &Settings) -> Option<String> {
    let all = ReadOptions::new().limit(u64::MAX);
    read(entry(bytes), bytes.to_vec().into(), &all, settings)
        .unwrap()
        .text()
        .map(|it| it.text.clone())
}

/// Text as people save it: in any encoding, and sometimes with a stray byte.
fn file() -> impl Strategy<Value = Vec<u8>> {
    (TEXT, 0..10_usize, prop::option::weighted(0.3, (any::<Index>(), 0x80..=0xff_u8))).prop_map(
        |(text, form, stray)| {
            let utf16 = |order: fn(u16) -> [u8; 2]| {
                format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
            };
            let mut bytes: Vec<u8> = match form {
                0 => utf16(u16::to_le_bytes),
                1 => utf16(u16::to_be_bytes),
                2 => format!("\u{feff}{text}").into(),
                3..8 => {
                    [GBK, SHIFT_JIS, WINDOWS_1252, BIG5, EUC_KR][form - 3].encode(&text).0.into()
                }
                _ => text.clone().into(),
            };
            stray.into_iter().for_each(|(at, byte)| bytes.insert(at.index(bytes.len() + 1), byte));
            bytes
        },
    )
}

fn slice(text: &str, start: Index, chars: usize) -> String {
    text.chars().skip(start.index(text.chars().count() + 1)).take(chars).collect()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn s2_a_signature_never_rules_out_a_match(
        bytes in file(), start: Index, chars in 1..8_usize, upper: bool, ignore_case: bool,
        shape in prop::sample::select(&["", "X", "(X)+b?", "a*X|kkk", "(?i)X", "^.*X[ab]?", "(?:X){1,2}\\b", "(abk)?X",
            "zzz|X", "(X|zzz)(a|bb|)", "[abk]X[ab]?", "(zzz|X)+", "(a|X|b)?(X|k)", "[a-z]?X|[éÉ重]{2}", "[aé重]X[bÉ排][ 🦀]"][..]),
    ) {
        let settings = Settings::new();
        let literal = slice(&shown(&bytes, &settings).unwrap_or_default(), start, chars).replace('\n', "");
        let literal = if upper { literal.to_uppercase() } else { literal };
        let pattern = if shape.is_empty() { literal } else { shape.replace('X', &regex_syntax::escape(&literal)) };
        let options = GrepOptions::new(pattern).regex(!shape.is_empty()).ignore_case(ignore_case);
        if !grep(&options, &bytes).files.is_empty() {
            let probe = Probe::new(&options);
            prop_assert!(Signature::of(&bytes).is_none_or(|it| probe.admits(it.as_bytes())));
            // These files are small enough to be one part.
            for sketch in Sketch::of_parts(&bytes).unwrap_or_default() {
                let mut ones = Vec::new();
                sketch.for_each_one(|bit| ones.push(bit));
                let has = |bit: &u32| ones.contains(&(*bit as usize % sketch.size()));
                prop_assert!(Sketch::bits_for_text(&probe).iter().any(|bits| bits.iter().all(has)));
            }
        }
    }

    #[test]
    fn s1_grep_finds_the_lines_that_read_shows(bytes in file(), pattern in "(a|b|k|é|重|\r){1,3}") {
        let settings = Settings::new();
        let text = shown(&bytes, &settings).unwrap_or_default();
        let expected: Vec<_> = (1..).zip(text.split_terminator('\n')).filter(|(_, line)| line.contains(&pattern)).collect();
        let found = grep(&GrepOptions::new(&pattern), &bytes).files.pop();
        let lines = found.map(|file| file.lines).unwrap_or_default();
        prop_assert_eq!(lines.iter().map(|line| (line.number, &line.text[..])).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn t4_a_stream_reads_and_searches_as_the_whole_does(
        tail in file(), before_edge in 0..40_usize, filler in "[x\r\n]", offset in 0..4_u64, char_offset in 0..3_u64,
        clip in proptest::option::of(0..20_usize),
    ) {
        // The interesting bytes straddle the edge of the first chunk.
        let (bom, rest) = tail.split_at(encoding_rs::Encoding::for_bom(&tail).map_or(0, |(_, length)| length));
        let bytes = [bom, filler.as_bytes(), &b"x".repeat(65_535 - before_edge), rest].concat();
        let (settings, mut options) = (Settings::new(), ReadOptions::new().offset(offset).char_offset(char_offset));
        options.clip_lines_over = clip;
        let whole = read(entry(&bytes), bytes.clone().into(), &options, &settings).map_err(|e| e.to_string());
        prop_assert!(whole == read_stream(entry(&bytes), Cursor::new(&bytes), &options, &settings).map_err(|e| e.to_string()));
        let search = GrepOptions::new("a").context_lines(1);
        let mut streamed = GrepCollector::new(&search);
        LineSearch::new(&search, &settings).unwrap().search_stream_into(&path(), Cursor::new(&bytes), &mut streamed).unwrap();
        prop_assert!(grep(&search, &bytes) == streamed.finish());
    }

    #[test]
    fn e5_a_miss_names_only_a_line_that_exists(text in TEXT, old in TEXT) {
        if let Err(error) = edit(&path(), text.as_bytes(), &[Replacement::new(old, "x")], &Settings::new())
            && let Some((_, rest)) = error.message().split_once("The nearest is line ")
        {
            let line: usize = rest.split(',').next().unwrap().parse().unwrap();
            prop_assert!((1..=text.split(['\r', '\n']).count()).contains(&line), "{error}");
        }
    }

    #[test]
    fn e2_text_as_shown_matches_and_only_its_bytes_change(bytes in file(), start: Index, chars in 1..6_usize, label in "gbk|shift_jis|big5|latin1") {
        let settings = Settings::new().legacy_encoding(&label).unwrap();
        let Some(text) = shown(&bytes, &settings) else { return Ok(()) };
        let old = slice(&text, start, chars);
        prop_assume!(!old.is_empty());
        let all = |old: &str, new: &str| [Replacement::new(old, new).replace_all(true)];
        // Putting a mark before each match, and taking the marks out, must give the same bytes
        // back.
        match edit(&path(), &bytes, &all(&old, &format!("@{old}")), &settings) {
            Ok((marked, count)) => {
                prop_assert_eq!(count as usize, text.matches(&old).count());
                prop_assert_eq!(shown(&marked, &settings), Some(text.replace(&old, &format!("@{old}"))));
                prop_assert_eq!(edit(&path(), &marked, &all("@", ""), &settings).unwrap().0, bytes);
            }
            Err(error) => prop_assert!(error.message().contains("broken character") && text.contains('\u{fffd}') || error.message().contains("mistaken"), "{error}"),
        }
    }

    #[test]
    fn e1_overlapping_matches_are_all_counted(text in "[ab]{0,40}", old in "[ab]{1,6}") {
        let expected = (0..text.len()).filter(|at| text[*at..].starts_with(&old)).count();
        match edit(&path(), text.as_bytes(), &[Replacement::new(&old, "x")], &Settings::new()) {
            Ok((bytes, _)) => prop_assert_eq!((expected, bytes), (1, text.replace(&old, "x").into())),
            Err(error) if error.kind() == ErrorKind::NoMatch => prop_assert_eq!(expected, 0),
            Err(error) => prop_assert!(error.message().contains(&format!("appears {expected} times")), "{error}"),
        }
    }

    #[test]
    fn c2_a_glob_means_the_same_from_a_directory_below(
        pattern in r"(a|b|\.|\*|\*\*|\?|/|/|\[|\]|!|-|\{|\}|,|\\|é){1,12}", dir in r"(a|b|\.a|é)(/(a|b))?", rest in r"((a|b|\.a)/){0,2}(a|b|ab|\.b|é|,|\[)",
    ) {
        let Ok(glob) = Glob::new(&pattern) else { return Ok(()) };
        let matches = glob.matches(&format!("{dir}/{rest}"));
        prop_assert_eq!(glob.below(&dir).is_some_and(|below| Glob::new(&below).unwrap().matches(&rest)), matches);
        prop_assert!(!matches || glob.may_match_under(&dir));
    }

    #[test]
    fn p1_a_parsed_path_parses_to_itself(text in r"(/|\\|\.|~|a|C:|é| |\x00){0,12}") {
        if let Ok(path) = VirtualPath::parse(&text) {
            prop_assert_eq!(VirtualPath::parse_exact(path.as_str()).unwrap(), path);
        }
    }
}

#[test]
fn e2_an_edit_never_tips_a_file_into_another_encoding() {
    // What would be left is valid UTF-8 for other characters.
    let bytes = GBK.encode("这是一个测试文件的内容\n目录\n").0;
    let refusal =
        edit(&path(), &bytes, &[Replacement::new("这是一个测试文件的内容", "")], &Settings::new());
    assert!(refusal.unwrap_err().message().contains("mistaken for UTF-8"));
}

#[test]
fn s2_a_signature_does_rule_files_out() {
    let signature = Signature::of(include_bytes!("properties.rs")).unwrap();
    let absent = (0..100).map(|n| Probe::new(&GrepOptions::new(format!("zq{n}xj vw{n}"))));
    assert!(absent.filter(|probe| probe.admits(signature.as_bytes())).count() < 5);
}

#[test]
fn input_past_a_limit_is_refused_before_it_costs_much() {
    let (settings, huge) = (Settings::new().max_file_bytes(1 << 20), "x".repeat(1 << 20));
    let explosion = [Replacement::new("x", &huge).replace_all(true)];
    assert_eq!(
        edit(&path(), huge.as_bytes(), &explosion, &settings).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    let periodic = [Replacement::new(&huge[..1 << 19], "")];
    assert!(
        edit(&path(), huge.as_bytes(), &periodic, &settings)
            .unwrap_err()
            .message()
            .contains("524289 times")
    );
    for pattern in [huge.clone(), "{a,".repeat(9999) + &"}".repeat(9999), "a/".repeat(128)] {
        assert_eq!(Glob::new(&pattern).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert!(!Glob::new(&("*a".repeat(99) + "b*")).unwrap().matches(&"a".repeat(255)));
    for options in [
        GrepOptions::new(&huge),
        GrepOptions::new(r"(\w{999}){999}").regex(true),
        GrepOptions::new("a").context_lines(1001),
    ] {
        assert_eq!(
            LineSearch::new(&options, &settings).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn s2_alternatives_and_small_classes_narrow_a_search() {
    let admits = |pattern: &str, text: &str| {
        let signature = Signature::of(text.as_bytes()).unwrap();
        Probe::new(&GrepOptions::new(pattern).regex(true)).admits(signature.as_bytes())
    };
    for (pattern, with, without) in [
        ("quokka|wombat", "a wombat", "a quoll"),
        ("(foo|bar)_baz", "bar_baz", "qux_baz"),
        ("gr[ae]y", "grey", "groy"),
        ("a[ \u{a0}]b[ \u{a0}]c[ \u{a0}]d", "a b\u{a0}c d", "a b c_d"),
        ("colou?r", "color", "colon"),
        ("(?i)ПРИВЕТ", "привет", "пока"),
        ("[a-f][a-f][a-f](quokka|wombat)", "abcwombat", "abc"),
    ] {
        assert!(admits(pattern, with) && !admits(pattern, without), "{pattern}");
    }
    let many = Vec::from_iter((0..500).map(|n| format!("{n}word"))).join("|");
    assert!(admits("quokka|.", "x") && admits(&many, "499word"));
}
