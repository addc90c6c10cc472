//! The cache, rules, edits and limits. The wheel's tests have the formats, as real programs save them.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{
    io::{Cursor, Write},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use agentfs_core::{
    Backend, BackendExt, CallContext, EditOptions, ErrorKind, GrepMode, GrepOptions, Proposal,
    Proposed, ReadOptions, Replacement, Result, ToolCall, Upload, UploadOptions, VirtualPath,
    WriteOptions,
};
use agentfs_documents::Documents;
use agentfs_policy::{Audit, AuditRecord, AuditSink, Mode, Operation, Permissions, ReadOnly, Rule};
use agentfs_state::State;
use agentfs_tools::{ToolOptions, Tools};
use flate2::{Compression, write::ZlibEncoder};
use serde_json::json;

const REPORT: &[u8] = include_bytes!("fixtures/report.docx");

fn notebook(source: &str) -> String {
    json!({"cells": [{"cell_type": "code", "source": source}], "metadata": {"kernel": "py"}})
        .to_string()
}

async fn paths_with(files: &impl Backend, pattern: &str) -> Result<Vec<String>> {
    let found =
        files.grep(&VirtualPath::root(), GrepOptions::new(pattern).mode(GrepMode::Files)).await?;
    assert_eq!(found.gaps.skipped, []);
    Ok(found.files.iter().map(|file| file.path.to_string()).collect())
}

async fn shown(files: &impl Backend, path: &str) -> Result<String> {
    let read = files.read(&path.parse()?, ReadOptions::new()).await?;
    Ok(read.text().map(|window| window.text.clone()).unwrap_or_default())
}

#[derive(Debug, Default)]
struct Downloads(Mutex<usize>);

#[agentfs_core::async_trait]
impl AuditSink for Downloads {
    async fn record(&self, records: &[AuditRecord]) {
        *self.0.lock().unwrap() += records.iter().filter(|it| it.operation == "download").count();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn i4_a_document_is_extracted_once_by_however_many() -> Result<()> {
    let (state, cache, downloads) = (State::new(), State::new(), Arc::new(Downloads::default()));
    state.write_bytes("/a.docx", REPORT).await?;
    let open = || {
        Documents::builder(Audit::new(state.clone(), downloads.clone()))
            .cache(cache.clone())
            .build()
    };
    for files in [open(), open()] {
        for found in
            futures::future::try_join_all((0..8).map(|_| paths_with(&files, "receipt"))).await?
        {
            assert_eq!(found, ["/a.docx"]);
        }
        assert!(shown(&files, "/a.docx").await?.contains("receipt"));
    }
    assert_eq!(*downloads.0.lock().unwrap(), 1);
    Ok(())
}

#[tokio::test]
async fn i4_the_cache_never_answers_for_a_changed_file_and_lets_old_text_go() -> Result<()> {
    let (state, cache) = (State::new(), State::new());
    let files = Documents::builder(state.clone()).cache(cache.clone()).build();
    for (now, before) in [("aaa", "bbb"), ("bbb", "aaa")] {
        state.write_text("/d/a.ipynb", &notebook(now)).await?;
        assert!(paths_with(&files, before).await?.is_empty());
        assert_eq!(paths_with(&files, now).await?, ["/d/a.ipynb"]);
        assert!(paths_with(&cache, before).await?.is_empty());
    }
    cache.remove("/1").await?;
    assert_eq!(paths_with(&files, "bbb").await?, ["/d/a.ipynb"]);
    files.remove("/d").await?;
    assert!(cache.is_empty());
    Ok(())
}

#[tokio::test]
async fn i4_a_cache_that_fails_costs_only_time() -> Result<()> {
    let files = Documents::builder(State::new()).cache(ReadOnly::new(State::new())).build();
    files.write_bytes("/a.DOCX", REPORT).await?;
    assert_eq!(paths_with(&files, "receipt").await?, ["/a.DOCX"]);
    Ok(())
}

#[tokio::test]
async fn i4_the_cache_shows_nothing_that_is_hidden() -> Result<()> {
    let cache = State::new();
    let files = Documents::builder(State::new()).cache(cache.clone()).build();
    files.write_bytes("/hr/a.docx", REPORT).await?;
    files.write_bytes("/hr/broken.docx", &REPORT[..99]).await?;
    shown(&files, "/hr/a.docx").await?;

    let ruled =
        Permissions::new(files, [Rule::new([Operation::Read], ["/hr/*.docx"], Mode::Deny)?]);
    assert!(paths_with(&ruled, "receipt").await?.is_empty());
    assert_eq!(shown(&ruled, "/hr/a.docx").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    let other = Documents::builder(State::new()).cache(cache).build();
    other.write_text("/hr/a.docx", "mine").await?;
    assert!(paths_with(&other, "receipt").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn i3_documents_and_text_share_one_order_and_one_cap() -> Result<()> {
    let files = Documents::builder(State::new()).build();
    for name in ["/a", "/c", "/d.pdf/e"] {
        files.write_text(name, "hit\nhit\n").await?;
        files.write_text(&format!("{name}.ipynb"), &notebook("hit\nhit")).await?;
    }
    for _ in 0..2 {
        let found = files.grep(&VirtualPath::root(), GrepOptions::new("hit").limit(5)).await?;
        let lines: Vec<_> =
            found.matches().map(|(path, line)| format!("{path}:{}", line.number)).collect();
        assert_eq!(lines, ["/a:1", "/a:2", "/a.ipynb:2", "/a.ipynb:3", "/c:1"]);
        assert!(found.gaps.capped);
    }
    for (root, count) in [("/d.pdf", 4), ("/a", 2), ("/a.ipynb", 2)] {
        assert_eq!(
            files.grep(&root.parse()?, GrepOptions::new("hit")).await?.matches().count(),
            count
        );
    }
    assert!(paths_with(&files, "cell_type").await?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn i7_edits_of_a_notebook_take_cells_first_and_lose_nothing() -> Result<()> {
    let (files, path) = (Documents::builder(State::new()).build(), "/a.ipynb".parse()?);
    files.write_text("/a.ipynb", &notebook("s = \"a\"\nEND")).await?;
    let edit =
        |old: &str, new: &str| files.edit(&path, EditOptions::new([Replacement::new(old, new)]));
    futures::future::try_join_all((0..8).map(|_| edit("END", "x\nEND"))).await?;
    edit("\"a\"\nx", "\"b\"").await?;
    edit("\"py\"", "\"r\"").await?;
    edit("END\n", "END\n").await?;
    assert_eq!(edit("data", "df").await.unwrap_err().kind(), ErrorKind::NoMatch);
    assert_eq!(edit("\"code\"", "5").await.unwrap_err().kind(), ErrorKind::NotText);
    assert_eq!(edit("x", "y").await.unwrap_err().kind(), ErrorKind::AmbiguousMatch);
    let expected = notebook(&format!("s = \"b\"\n{}END", "x\n".repeat(7))).replace("py\"", "r\"");
    assert_eq!(files.read_text("/a.ipynb").await?, expected);
    Ok(())
}

#[tokio::test]
async fn i7_a_documents_text_cannot_be_written_over_it() -> Result<()> {
    let files = Documents::builder(State::new()).build();
    files.write_bytes("/a.docx", REPORT).await?;
    files.write_text("/a.ipynb", &notebook("old")).await?;
    for path in ["/a.docx", "/a.ipynb"] {
        let refused = files.write_text(path, &shown(&files, path).await?).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotText);
    }
    let tools =
        Tools::new(files.clone()).with_options(ToolOptions::new().add_tools(["apply_patch"])?);
    let patch = "*** Begin Patch\n*** Update File: /a.ipynb\n@@\n+print(1)\n*** End Patch";
    let reply = tools.call("apply_patch", json!({"patch": patch})).await.to_text();
    assert!(reply.contains("would not be valid"), "{reply}");
    files.write_text("/a.ipynb", &notebook("new")).await?;
    let as_a_program = WriteOptions::new().context(CallContext::new().from_program(true));
    files.write(&"/a.docx".parse()?, "", as_a_program).await.map(drop)
}

#[tokio::test]
async fn i4_text_whose_file_has_gone_is_swept_after_a_day() -> Result<()> {
    let (state, cache) = (State::new(), State::new());
    let files = Documents::builder(state.clone()).cache(cache.clone()).build();
    for name in ["/a.docx", "/b.docx"] {
        state.write_bytes(name, REPORT).await?;
    }
    paths_with(&files, "receipt").await?;
    for entry in cache.find("**").await? {
        let old = Upload::new(entry.path.clone(), cache.read_bytes(entry.path.as_str()).await?);
        cache.upload_one(old.modified(SystemTime::UNIX_EPOCH), UploadOptions::new()).await?;
    }
    for (name, left) in [("/a.docx", 1), ("/b.docx", 0)] {
        state.remove(name).await?;
        assert_eq!(paths_with(&files, "receipt").await?.len(), left);
        assert_eq!(cache.find("**").await?.len(), left);
    }
    Ok(())
}

#[tokio::test]
async fn i1_an_output_that_is_only_html_shows_its_words() -> Result<()> {
    let html = "<script>if (a<b) go()</script><table><tr><td>R&amp;D</td>\n<td>7</td></tr></table>";
    let data = json!({"text/plain": "<IPython.core.display.HTML object>", "text/html": html});
    let cell = json!({"cell_type": "code", "source": "", "outputs": [{"data": data}]});
    let files = Documents::builder(State::new()).build();
    files.write_text("/a.ipynb", &json!({"cells": [cell]}).to_string()).await?;
    assert!(shown(&files, "/a.ipynb").await?.ends_with("output ---\nR&D | 7 |\n"));
    Ok(())
}

fn docx(body: &str) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let relations = r#"<r><r Id="1" Type="x/officeDocument" Target="word/document.xml"/></r>"#;
    for (name, text) in [("_rels/.rels", relations), ("word/document.xml", body)] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// One page, whose content is compressed twice. It can draw `/X`, which draws itself twice.
fn pdf(content: &[u8]) -> Vec<u8> {
    let deflate = |bytes: &[u8]| {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let stream = deflate(&deflate(content));
    let head = format!(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n\
         2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
         3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R/Resources<<\
         /XObject<</X 5 0 R>>/Font<</F 6 0 R>>>>>>endobj\n\
         5 0 obj<</Subtype/Form/BBox[0 0 9 9]/Length 11>>stream\n/X Do /X Do\nendstream endobj\n\
         6 0 obj<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>endobj\n\
         4 0 obj<</Filter[/FlateDecode/FlateDecode]/Length {}>>stream\n",
        stream.len()
    );
    [head.as_bytes(), &stream, b"\nendstream endobj\ntrailer<</Root 1 0 R>>\n%%EOF"].concat()
}

#[tokio::test]
async fn i2_words_are_whole_across_kerns_ligatures_accents_and_hyphens() -> Result<()> {
    let files = Documents::builder(State::new()).build();
    let content = br"BT /F 10 Tf 2 Tr 0 50 Td [(\256)20(ne)-300(caf\302)440(e)-300(re-)]TJ 0 -12 Td (fund)Tj ET";
    files.write_bytes("/a.pdf", pdf(content)).await?;
    assert_eq!(shown(&files, "/a.pdf").await?, "--- Page 1 of 1 ---\nfine café refund\n");
    files.write_bytes("/a.pdf", pdf(b"BT /F 10 Tf (10)Tj /F 7 Tf 4 Ts (12)Tj ET")).await?;
    assert!(shown(&files, "/a.pdf").await?.ends_with("\n10^12\n"));
    Ok(())
}

#[tokio::test]
async fn i2_words_numbers_do_not_run_together() -> Result<()> {
    let files = Documents::builder(State::new()).build();
    let body = r#"<p><r><t># 10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>6</t></r>
        <r><t> </t><sym font="Symbol" char="F06D"/><t>g, </t></r>
        <f><num><r><t>1</t></r></num><den><r><t>2</t></r></den></f></p>"#;
    files.write_bytes("/a.docx", docx(body)).await?;
    assert_eq!(shown(&files, "/a.docx").await?, "--- Document ---\n # 10^6 μg, 1/2\n");
    Ok(())
}

#[tokio::test]
async fn i6_past_each_limit_a_document_is_named_and_the_rest_are_searched() -> Result<()> {
    let paragraph = |text: &str| format!("<p><t>{text}</t></p>");
    for (name, bytes, limit) in [
        ("/a.docx", docx(&" ".repeat(2 << 20)), "max_expanded_bytes"),
        ("/a.pdf", pdf(&vec![b' '; 2 << 20]), "max_expanded_bytes"),
        ("/a.docx", docx(&paragraph(&"a".repeat(2000))), "max_text_bytes"),
        ("/a.ipynb", notebook(&"a".repeat(2000)).into(), "max_text_bytes"),
        ("/a.docx", docx(&"<p>".repeat(100_000)), "nested"),
        ("/a.pdf", pdf(b"/X Do"), "timeout"),
    ] {
        let timeout = Duration::from_millis(if limit == "timeout" { 200 } else { 60_000 });
        let files =
            Documents::builder(State::new()).max_expanded_bytes(1 << 20).max_text_bytes(1000);
        let files = files.timeout(timeout).build();
        files.write_bytes(name, bytes).await?;
        files.write_text("/z.txt", "hit").await?;
        let found = files.grep(&VirtualPath::root(), GrepOptions::new("hit")).await?;
        assert_eq!((found.files.len(), found.gaps.skipped.len()), (1, 1), "{name} {limit}");
        assert!(found.gaps.skipped[0].reason.contains(limit), "{:?}", found.gaps);
        assert_eq!(shown(&files, name).await.unwrap_err().kind(), ErrorKind::TooLarge);
    }
    Ok(())
}

#[tokio::test]
async fn i7_a_check_refuses_text_over_a_document_that_is_not_removed_first() -> Result<()> {
    let files = Documents::builder(State::new()).build();
    files.write_bytes("/report.docx", REPORT).await?;
    let path = VirtualPath::parse("/report.docx")?;
    let changes = [Proposed::Remove, Proposed::File("text".into())]
        .map(|change| Proposal { path: path.clone(), change });
    let context = CallContext::new().tool_call(ToolCall::new("apply_patch"));
    let refusals = files.check(&changes[1..], context.clone()).await;
    assert!(refusals.iter().map(|it| it.kind()).eq([ErrorKind::NotText]));
    assert!(files.check(&changes, context).await.is_empty());
    Ok(())
}
