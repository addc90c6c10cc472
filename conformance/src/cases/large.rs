//! Large files and slow searches, for which a backend may have ways of its own.

use std::time::{Duration, Instant};

use agentfs_core::{BackendExt, Error, ErrorKind::*, GrepOptions, Precondition, WriteOptions};

use crate::{
    case::{BINARY, DELETE},
    fixture::{Fixture, GBK, NOTHING, fails, lines, p, utf16le},
};

/// About 300 kB, which is past the size at which the kit treats a file as large.
fn log() -> String {
    format!("{}\n", "-".repeat(99)).repeat(3000)
}

/// One line of `a` and `b`, in an order that does not repeat.
fn noise(bytes: usize) -> String {
    let states = std::iter::successors(Some(1_u64), |x| {
        Some(x.wrapping_mul(6_364_136_223_846_793_005) ^ 1 << 20)
    });
    states.take(bytes).map(|state| if state >> 63 == 0 { 'a' } else { 'b' }).collect()
}

cases!(
    #[rules(W1, S2)]
    #[needs(DELETE)]
    async fn appends_to_a_large_file_read_and_search_as_one_file(fs: Fixture) {
        let mut expected = log() + "sp";
        let first = fs.write_text("/d/log", &expected).await?;
        for text in ["li", "t", "", " 重排 \u{212a}elvin\0\n", &"x".repeat(70_000), "\nlast"] {
            expected += text;
            assert_eq!(fs.append_text("/d/log", text).await?.size, expected.len() as u64);
        }
        assert!(fs.read_bytes("/d/log").await? == expected);
        assert_eq!(fs.list("/d").await?[0].size, expected.len() as u64);
        for pattern in ["split", "t 重排", "kelvin", "last"] {
            let found = fs.grep(&p("/"), GrepOptions::new(pattern).ignore_case(true)).await?;
            assert_eq!(found.files.len(), 1, "{pattern}");
        }
        let stale =
            WriteOptions::new().append(true).precondition(Precondition::Matches(first.version));
        fails(PreconditionFailed, fs.write(&p("/d/log"), "x", stale).await);

        // What was appended must not outlive the content that it was appended to.
        fs.replace("/d/log", "last", "end").await?;
        fs.append_text("/d/log", "!").await?;
        assert!(fs.read_bytes("/d/log").await? == expected.replace("last", "end!"));
        fs.remove("/d").await?;
        fs.write_text("/d/log", &log()).await?;
        fs.append_text("/d/log", "new").await?;
        assert!(fs.read_bytes("/d/log").await? == log() + "new");
        assert_eq!(fs.grepped("/", GrepOptions::new("split")).await?, NOTHING);
    }

    #[rules(W1, T2)]
    #[needs(BINARY)]
    async fn an_append_to_a_large_file_is_in_its_encoding(fs: Fixture) {
        let gbk = [log().as_bytes(), GBK].concat();
        let binary = [b"\0", log().as_bytes()].concat();
        fs.seed(&[("/u16", &utf16le(&log())), ("/gbk", &gbk), ("/raw", &binary)]).await?;
        fs.append_text("/u16", "备份").await?;
        fs.append_text("/gbk", "备份").await?;
        assert!(fs.read_bytes("/u16").await? == utf16le(&(log() + "备份")));
        assert!(fs.read_bytes("/gbk").await? == [&gbk[..], b"\xb1\xb8\xb7\xdd"].concat());
        fails(NotText, fs.append_text("/raw", "x").await);
    }

    #[rules(S1, U1)]
    async fn a_long_line_can_be_kept_as_an_excerpt(fs: Fixture) {
        fs.write_text("/a", &format!("short hit\n{0}hit{0}\n", "é".repeat(5000))).await?;
        let found = fs.grep(&p("/"), GrepOptions::new("hit").max_line_bytes(100)).await?;
        let [short, long] = &found.files[0].lines[..] else { panic!("{found:?}") };
        assert_eq!((&short.text[..], short.excerpt_at), ("short hit", None));
        let (before, from_match) = long.text.split_at(long.match_start.unwrap());
        assert!(long.text.len() <= 100 && from_match.starts_with("hité"));
        assert_eq!(long.excerpt_at.unwrap() + before.chars().count() as u64, 5000);
    }

    #[rules(S3, U2)]
    async fn a_search_stops_inside_a_slow_line_and_gives_what_it_has(fs: Fixture) {
        fs.seed(&[("/a", "early\n".to_owned()), ("/z", noise(4 << 20))]).await?;
        // To the end of `/z` would take minutes. A slow store gets more time, until it reaches `/a`.
        for seconds in [0.5, 1.0, 2.0, 4.0, 8.0] {
            let deadline = Instant::now() + Duration::from_secs_f64(seconds);
            let options =
                GrepOptions::new("early|a[ab]{3000}[^ab]{2}").regex(true).deadline(deadline);
            let found = fs.grep(&p("/"), options).await?;
            assert!(
                found.gaps.timed_out || Instant::now() < deadline,
                "it ran on past its deadline"
            );
            if !found.files.is_empty() {
                assert_eq!(lines(&found), ["/a:1:early"]);
                return Ok(());
            }
        }
        let message = "what had been found by the deadline was dropped";
        Err::<(), _>(Error::new(Other, message))?;
    }
);
