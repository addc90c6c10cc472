//! The mistakes that models make, and whether one reply is enough to put each right.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod project;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use agentfs_policy::{Approval, ApprovalRequest, Approver, Mode, Operation, Permissions, Rule};
use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use serde_json::{Value, json};

use project::{Project, has};

#[tokio::test]
async fn e5_an_edit_that_misses_is_told_the_line_and_the_difference() {
    for (text, old, says) in [
        (
            "\tif ok {\n\t\treturn\n",
            "  if ok {\n    return",
            r#"3, which differs in tabs and spaces: "\tif ok {""#,
        ),
        (
            "def f():\n    pass\n",
            "3  def f():\n4      pass",
            "there, if you leave out the line numbers",
        ),
        ("alpha \nbeta\n", "alpha\nbeta", r#"3, which differs in spaces at its end: "alpha ""#),
        (
            "10\u{a0}km away\n",
            "10 km",
            r#"3, which differs in a no-break or invisible space: "10\u{a0}km"#,
        ),
        ("it\u{2019}s here\n", "it's", "3, which differs in curly quotes"),
        (
            "a cafe\u{301} here\n",
            "caf\u{e9} here",
            "3, which has the same letters in another Unicode form",
        ),
        ("one = 1\n    two = 2\n", "one = 1\n  two = 2\n", "4, which differs in its spaces"),
        (
            "let first = 1;\nlet second = 2;\n",
            "let first = 1;\nlet second = 3;",
            r#"4, which has other text: "let second = 2;""#,
        ),
        ("total = a + b; // sum\nnext();\n", "total = a + b;\nnext();", "3, which has other text"),
        ("x  = 1; // a \u{2014} b\n", "x = 1;", "3, which differs in its spaces"),
        (
            "let value = 1;\nfinish(value);\nlet values_len;\n",
            "let values = 1;\nfinish(value);",
            "line 3",
        ),
        ("first line\n", "first line\nsecond line", "The file ends on line 3"),
        ("the last line", "the last line\n", "The file ends on line 3"),
        ("}\n", "}\nsomething else altogether", "It must match the file exactly"),
    ] {
        let text = format!("// one\n// two\n{text}");
        let project = Project::new(&[("f", text.as_bytes())]);
        let reply = project.edit(old, "new").await;
        has(&reply, "String not found");
        has(&reply, says);
        assert_eq!(project.stored(), text);
    }
}

#[tokio::test]
async fn e5_an_edit_that_is_ambiguous_is_told_the_lines() {
    let project = Project::new(&[("f", format!("b b\na\nb\n{}", "c\n".repeat(17)).as_bytes())]);
    has(&project.edit("b", "x").await, "appears 3 times, on lines 1, 3.");
    has(
        &project.edit("c", "x").await,
        "17 times, on lines 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, and more.",
    );
}

#[tokio::test]
async fn m6_an_edit_that_changes_nothing_says_so_and_a_nul_is_refused() {
    let project = Project::new(&[("f", b"text\n")]);
    has(&project.edit("text", "text").await, "Nothing changed");
    has(&project.edit("other", "other").await, "String not found");
    has(&project.edit("text", "a\0b").await, "NUL");
    assert_eq!(project.stored(), "text\n");
}

#[tokio::test]
async fn m2_a_read_tells_of_crlf_and_a_bom() {
    let large = "a\r\n".repeat(1 << 20);
    let project = Project::new(&[
        ("crlf", b"a\r\n"),
        ("large", large.as_bytes()),
        ("both", b"\xef\xbb\xbfa\r\n"),
        ("wide", b"\xff\xfea\0"),
        ("plain", b"a\n"),
    ]);
    assert_eq!(project.read("crlf").await, "1  a\n[The file has CRLF line ends.]");
    has(&project.read("large").await, "CRLF");
    has(&project.read("both").await, "a BOM and CRLF");
    has(&project.read("wide").await, "in UTF-16LE, with a BOM");
    assert_eq!(project.read("plain").await, "1  a");
}

#[tokio::test]
async fn w6_a_rewrite_says_what_it_kept_that_a_read_would_not_show() {
    for (before, says) in [
        (&b"a\r\n"[..], "3 bytes to /w/f. It keeps its CRLF line ends. Set exact to drop that."),
        (b"\xef\xbb\xbfa\n", "BOM"),
        (b"\xff\xfea\0\n\0", "UTF-16LE"),
    ] {
        let project = Project::new(&[("f", before)]);
        has(&project.write("f", "b\n").await, says);
        let exact = json!({"file_path": "/w/f", "content": "c\n", "exact": true});
        assert_eq!(project.say("write_file", exact).await, "Wrote 2 bytes to /w/f.");
        assert_eq!(project.write("f", "d\n").await, "Wrote 2 bytes to /w/f.");
    }
}

#[tokio::test]
async fn m3_one_long_line_does_not_hide_the_rest() {
    // The second is streamed.
    for length in [100_000, 2_000_000] {
        let text = format!("before\n{}end\nafter\n", "é".repeat(length));
        let project = Project::new(&[("f", text.as_bytes())]);
        let clipped = "[Line 2 is clipped. Its rest is at offset=1, char_offset=100.]";
        let expected = format!("1  before\n2  {}\n{clipped}\n3  after", "é".repeat(100));
        assert_eq!(project.read("f").await, expected);
        let rest = json!({"file_path": "/w/f", "offset": 1, "char_offset": length});
        has(&project.say("read_file", rest).await, "2  end\n");
    }
}

#[tokio::test]
async fn m6_an_empty_search_names_its_real_cause_and_no_other() {
    let project = Project::new(&[
        (".gitignore", b"build\n"),
        ("build/out.js", b"built"),
        ("src/a.py", b"needle"),
        ("lib/ui/b.ts", b"needle"),
        ("k.bin", b"\0\x01needle"),
        ("app/[id].vue", b""),
    ]);
    std::os::unix::fs::symlink("../lib/ui", project.dir.join("src/ui")).unwrap();
    for (tool, arguments, says) in [
        ("glob", json!({"pattern": "*.rs"}), ""),
        ("grep", json!({"pattern": "absent"}), ""),
        ("glob", json!({"pattern": "missing/**"}), ""),
        ("glob", json!({"pattern": "missing/*"}), ""),
        ("glob", json!({"pattern": "*.[ch]"}), ""),
        ("glob", json!({"pattern": "**/[id].vue"}), "Brackets"),
        ("glob", json!({"pattern": "*.ts, *.py"}), "Put a list in braces: {*.ts,*.py}"),
        ("glob", json!({"pattern": "src", "path": "/w"}), "/w/src is a directory"),
        ("glob", json!({"pattern": "src/**/*.py"}), "starts from path: search /w for src/**/*.py"),
        (
            "glob",
            json!({"pattern": "/w/src/*.py", "path": "/w"}),
            "repeat it: search /w/src for *.py",
        ),
        (
            "glob",
            json!({"pattern": "src/ui/*.ts", "path": "/w"}),
            "Links were not followed: /w/src/ui",
        ),
        ("glob", json!({"pattern": "*.js"}), "There is a match among the files that git ignores"),
        ("grep", json!({"pattern": "built"}), "There is a match among the files that git ignores"),
        ("grep", json!({"pattern": "needle", "path": "/w/k.bin"}), "is a binary file"),
        ("grep", json!({"pattern": "needle", "glob": "*.go"}), "No file matches the glob"),
    ] {
        let reply = project.say(tool, arguments).await;
        has(&reply, says);
        assert_eq!(reply.lines().count(), 1 + usize::from(!says.is_empty()), "{reply}");
    }
}

#[derive(Debug, Default)]
struct Person(AtomicUsize);

#[agentfs_core::async_trait]
impl Approver for Person {
    async fn approve(&self, _: &ApprovalRequest) -> Approval {
        self.0.fetch_add(1, Ordering::Relaxed);
        Approval::Granted
    }
}

#[tokio::test]
async fn a5_looking_for_the_cause_of_an_empty_search_asks_nobody() {
    let (project, person) = (Project::new(&[("key", b"text")]), Arc::<Person>::default());
    let ask = Rule::new([Operation::Read], ["/w/key"], Mode::Interrupt).unwrap();
    let guarded = Permissions::new(project.tools.backend().clone(), [ask]).approver(person.clone());
    let reply = Tools::new(guarded).call("grep", json!({"pattern": "x", "path": "/w/key"})).await;
    assert!(!reply.is_error);
    assert_eq!(person.0.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn m6_a_path_that_was_not_meant_makes_no_file() {
    let project = Project::new(&[]);
    let on_host = format!("{}/src/a", project.dir.display());
    let write = async |path: &str| {
        project.say("write_file", json!({"file_path": path, "content": ""})).await
    };
    for (path, says) in [
        ("/w/dir/", "such as /w/dir/name"),
        ("file:///w/a", "Did you mean \"/w/a\"?"),
        ("'/w/a'", "Did you mean \"/w/a\"?"),
        (&on_host, "the host's path for /w/src/a"),
    ] {
        has(&write(path).await, says);
    }
    has(&project.say("glob", json!({"pattern": "*"})).await, "No files found");
    has(&write(&format!("/.{on_host}")).await, "Wrote");
    has(&write(&on_host).await, "Wrote");
}

#[tokio::test]
async fn m11_arguments_are_taken_where_their_meaning_is_plain() {
    let project = Project::new(&[("f", b"a\nb\nc\n"), ("g", b"")]);
    let edit = |old: &str, more: Value| json!({"path": "/w/f", "old_str": old, "new_str": "1", "more_edits": more});
    for (tool, arguments, says) in [
        ("read_file", json!({"path": "/w/f", "limit": 0}), "3  c"),
        ("grep", json!({"pattern": "b", "context": 1, "max_count": 0}), "1- a\n  2: b"),
        ("edit_file", edit("a", json!({"old_string": "b", "new_string": "2"})), "Made 2"),
        ("edit_file", edit("2", json!([r#"{"old_str": "c", "new_str": "3"}"#])), "Made 2"),
        ("read_file", json!({}), "the argument file_path is missing"),
        ("read_file", json!({"file_path": 7}), "file_path must be a string"),
        ("read_file", json!({"file_path": "/w/f", "limit": -1}), "limit must be 0 or more"),
        ("read_file", json!({"file_path": "/w/f", "limit": 1.5}), "limit must be a whole number"),
        ("read_file", json!({"name": "/w/f"}), "no argument \"name\". The arguments are file_path"),
        ("delete", json!({"file_path": "/w/f", "path": "/w/g"}), "file_path is given twice"),
        ("grep", json!({"pattern": "", "output_mode": "x"}), "one of files_with_matches, content"),
        (
            "edit_file",
            edit("3", json!([{"old_string": "1"}])),
            "more_edits[0].new_string is missing",
        ),
    ] {
        has(&project.say(tool, arguments).await, says);
    }
    assert_eq!(project.stored(), "1\n1\n3\n");
    assert!(project.say("ls", json!({"path": "/w", "after": "/w/f"})).await.starts_with("/w/g "));
    let tools = Tools::new(State::new());
    assert_eq!(tools.paths_of("delete", &json!({"filePath": "/a"})), ["/a"]);
}

fn png(width: u32) -> Vec<u8> {
    let (start, end) = (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xae\x42\x60\x82");
    [&start[..], &width.to_be_bytes(), &[0, 0, 0, 1, 8, 0, 0, 0, 0, 0, 0, 0, 0], end].concat()
}

#[tokio::test]
async fn m5_media_that_is_cut_off_is_not_shown() {
    let thumbnail = b"\xff\xd8\xff\xe1\0\x06\xff\xd8\xff\xd9";
    for (whole, mime_type) in [
        (png(1), "image/png"),
        ([&thumbnail[..], b"\xff\xda\0\x02scan\xff\xd9"].concat(), "image/jpeg"),
        (b"GIF89a\x01\0\x01\0data\0;".to_vec(), "image/gif"),
        (b"RIFF\x0c\0\0\0WEBPVP8 data".to_vec(), "image/webp"),
        (b"%PDF-1.7\n%%EOF".to_vec(), "application/pdf"),
    ] {
        let trailed = [&whole[..], &[0; 2048]].concat();
        let project = Project::new(&[("whole", &trailed), ("cut", &whole[..whole.len() - 1])]);
        assert_eq!(project.read("whole").await, format!("<{mime_type}>"));
        has(&project.read("cut").await, "cut off");
    }
}

#[tokio::test]
async fn m5_media_can_be_limited_by_type_and_size() {
    let heavy = [png(1), vec![0; 100]].concat();
    let files: [(_, &[u8]); 4] =
        [("fits", &png(80)), ("wide", &png(81)), ("heavy", &heavy), ("sound", b"ID3\x04\0\0")];
    let options = ToolOptions::new().media_types(["image/*"]).max_image_pixels(80);
    let project = Project::new(&files).with(options.max_image_bytes(100));
    assert_eq!(project.read("fits").await, "<image/png>");
    has(&project.read("wide").await, "81 by 1 pixels");
    has(&project.read("heavy").await, "over the limit of 100");
    has(&project.read("sound").await, "media_types");
}

#[tokio::test]
async fn m5_slides_are_known_whatever_the_order_of_their_parts() {
    let names = ["[Content_Types].xml", "_rels/.rels", "docProps/core.xml", "ppt/presentation.xml"];
    let deck = zip(&names.map(|name| (name, &b""[..])));
    let archive = zip(&[("readme", b""), ("deck.pptx", &deck)]);
    let project = Project::new(&[("deck", &deck), ("archive", &archive)]);
    has(&project.read("deck").await, "presentationml.presentation,");
    has(&project.read("archive").await, "application/zip");
}

/// Just the names and the offset of the directory. The other fields are zero.
fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut parts, mut directory) = (Vec::new(), Vec::new());
    for (name, bytes) in files {
        let (length, name) = ((name.len() as u16).to_le_bytes(), name.as_bytes());
        parts.extend([&b"PK\x03\x04"[..], &[0; 22], &length, &[0; 2], name, bytes].concat());
        directory.extend([&b"PK\x01\x02"[..], &[0; 24], &length, &[0; 16], name].concat());
    }
    let start = (parts.len() as u32).to_le_bytes();
    [&parts[..], &directory, b"PK\x05\x06", &[0; 12], &start, &[0; 2]].concat()
}

#[test]
fn definitions_suit_gemini_and_the_responses_api() {
    for tool in Tools::new(State::new()).definitions() {
        let (gemini, responses) = (tool.to_gemini(), tool.to_openai_responses());
        assert!(!gemini.to_string().contains("additionalProperties"));
        assert_eq!(gemini["parameters"]["required"], tool.input_schema["required"]);
        assert_eq!((&responses["name"], &responses["strict"]), (&json!(tool.name), &json!(false)));
    }
}
