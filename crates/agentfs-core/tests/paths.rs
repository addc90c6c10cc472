//! Parsing paths, and spelling a disk's names in them.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use agentfs_core::{ErrorKind, VirtualPath};

fn path(text: &str) -> VirtualPath {
    VirtualPath::parse(text).unwrap()
}

#[test]
fn p1_parsing_normalises_separators_and_nothing_else() {
    for (text, parsed) in [
        ("", "/"),
        (".", "/"),
        ("a/b", "/a/b"),
        (r"\a\.\b\", "/a/b"),
        ("//a///b/", "/a/b"),
        ("/ a /B ", "/ a /B "),
        ("/cafe\u{301}", "/cafe\u{301}"),
    ] {
        assert_eq!(path(text), parsed);
    }
}

#[test]
fn p2_traversal_is_refused() {
    for text in ["..", "/a/../b", r"a\..\b", "~", "~root/x", "/~/x", "./~/x"] {
        let error = VirtualPath::parse(text).unwrap_err();
        assert!(error.to_string().contains("Path traversal not allowed"), "{text}: {error}");
    }
}

#[test]
fn p2_limits_are_exact() {
    let name = "n".repeat(255);
    let longest = format!("/{name}/{name}/{name}/{}", "n".repeat(31));
    assert_eq!(path(&longest).as_str().len(), 800);
    for text in [&format!("{longest}n"), &format!("{name}n"), "C:/x", "/a\0", "/a\nb"] {
        assert_eq!(VirtualPath::parse(text).unwrap_err().kind(), ErrorKind::InvalidPath);
    }
}

#[test]
fn p2_odd_names_are_ordinary() {
    for text in ["/[...slug]", "/a..b", "/~$x.docx", "/a/~", "/...", "/C:"] {
        assert_eq!(path(text), text);
    }
}

#[test]
fn p4_an_invalid_path_is_quoted_briefly() {
    let error = VirtualPath::parse(&"\u{1b}".repeat(1 << 20)).unwrap_err().to_string();
    assert!(error.len() < 2000 && !error.contains('\u{1b}'));
}

#[test]
fn prefixes_are_whole_segments() {
    assert_eq!(path("/a/b/c").relative_to(&path("/a")), Some("b/c"));
    assert_eq!(path("/a").relative_to(&path("/")), Some("a"));
    assert_eq!(path("/a").relative_to(&path("/a")), Some(""));
    assert_eq!(path("/ab").relative_to(&path("/a")), None);
    assert_eq!(path("/a/b/c").ancestors().collect::<Vec<_>>(), ["/a/b", "/a"]);
}

#[test]
fn join_refuses_a_name_that_would_mean_another_file() {
    assert_eq!(path("/a").join(r"b\c").unwrap_err().kind(), ErrorKind::InvalidPath);
}

#[test]
fn p2_a_listed_name_may_be_a_tilde() {
    assert_eq!(VirtualPath::root().join("~").unwrap(), "/~");
    assert_eq!(path("/a/~/b").rebase(&path("/a"), &path("/")).unwrap(), "/~/b");
}

#[test]
fn p6_only_the_bytes_that_a_path_cannot_have_are_escaped() {
    for (name, spelled) in [
        (&b"r\xe9sum\xc3\xa9"[..], "r\u{10fee9}sum\u{e9}"),
        (b"a\\b/c\n", "a\u{10fe5c}b/c\u{10fe0a}"),
        ("\u{85}".as_bytes(), "\u{10fec2}\u{10fe85}"),
        ("\u{f05c}\u{10fe41}".as_bytes(), "\u{f05c}\u{10fe41}"),
        ("\u{10fe5c}".as_bytes(), "\u{10fef4}\u{10fe8f}\u{10feb9}\u{10fe9c}"),
    ] {
        assert_eq!(VirtualPath::escape(name), spelled);
        assert_eq!(VirtualPath::unescape(spelled), name);
    }
}

/// Every sequence of up to four of `pieces`.
fn sequences(pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let mut all = vec![Vec::new()];
    for _ in 0..4 {
        let longer = all.iter().flat_map(|start| pieces.iter().map(|it| [start, *it].concat()));
        all = longer.chain([Vec::new()]).collect();
    }
    all
}

#[test]
fn p6_names_and_spellings_are_one_to_one() {
    let text = "a . \u{e9} \u{10fe00} \u{10fe2e} \u{10fe2f} \u{10fe5c} \u{10fec3} \u{10fea9} \
                \u{10fef4}\u{10fe8f}\u{10feb9}\u{10fe9c}";
    let mut pieces = Vec::from_iter(text.split(' ').map(str::as_bytes));
    for spelled in sequences(&pieces) {
        let spelled = String::from_utf8(spelled).unwrap();
        let name = VirtualPath::unescape(&spelled);
        assert_eq!(VirtualPath::escape(&name), spelled);
        assert!(!name.contains(&0) && !name.contains(&b'/'), "{spelled:?}");
        assert_eq!(*name == *b"..", spelled == "..");
    }
    pieces.extend([&b"\\"[..], b"\n", b"\xc3", b"\xa9"]);
    for name in sequences(&pieces).iter().filter(|name| !matches!(&name[..], b"." | b"..")) {
        let spelled = VirtualPath::escape(name);
        assert_eq!(path("/").join(&spelled).unwrap().name(), spelled);
        assert_eq!(VirtualPath::unescape(&spelled), &name[..]);
    }
}

#[test]
fn p6_limits_count_the_bytes_on_the_disk() {
    let name = |bytes| VirtualPath::escape(&vec![0xe9; bytes]).into_owned();
    let three = format!("/{0}/{0}/{0}", name(255));
    assert!(path(&three).join(&name(31)).is_ok());
    for too_long in [path(&three).join(&name(32)), path("/").join(&name(256))] {
        assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidPath);
    }
}
