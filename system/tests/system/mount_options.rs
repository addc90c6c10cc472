//! A mount's own options and its place in the layout hold in the layers above it.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    history::project,
    one_tree::{EVERY_WAY, SERVED, confined, in_ways},
    support::Need,
};

const IN_DRAFT: &[&str] = &["--draft", "d"];
/// "price=£5 ½" in windows-1252, which a guess takes for windows-1250.
const PRICE: &[u8] = b"price=\xa35 \xbd\r\n";

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        t4_a_command_does_not_replace_a_file_that_is_too_large_for_it_to_see,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        y1_a_directory_that_holds_a_mount_still_shows_its_files,
        c2_a_directory_that_only_holds_a_mount_takes_files,
        y2_a_command_renames_a_directory,
    );
    add!(tests, Need::Nothing =>
        y1_each_mount_keeps_its_encoding,
        y1_a_mount_without_gitignore_hides_nothing,
        y1_no_gitignore_reaches_into_a_nested_mount,
        i3_text_under_a_documents_name_is_searched_in_its_mounts_encoding,
        t4_a_low_limit_holds_in_a_draft,
        t4_a_low_limit_stops_no_undo_on_a_disk,
        t4_a_raised_limit_holds_for_patches_notebooks_and_drafts,
        t4_a_raised_limit_holds_for_a_draft_of_a_store,
    );
}

fn y1_a_directory_that_holds_a_mount_still_shows_its_files(way: &str, _: String) -> Result<()> {
    let user = project(way, "mounts = {'/workspace/sub/m/' = 'sqlite:~/m.db'}")
        .made_by("mkdir sub; echo 1 | tee a b sub/a sub/b")
        .with(IN_DRAFT);
    user.ok(&["edit", "a", "1", "2"]);
    user.ok(&["exec", "echo 2 > sub/a; echo 2 > sub/m/a"]);
    assert_eq!(user.ok(&["grep", "-l", "1"]), "/workspace/b\n/workspace/sub/b\n");
    assert_eq!(user.ok(&["exec", "cat a b sub/a sub/b"]), "2\n1\n2\n1\n");
    assert_eq!(user.ok(&["apply"]), "M a\nM sub/a\nA sub/m/a\n3 changes applied\n");

    let user = User::new()
        .configured("backend = 'disk:.'\nmounts = {'/m/' = 'sqlite:~/m.db'}")
        .made_by("echo 1 | tee a b")
        .with(IN_DRAFT);
    user.ok(&["edit", "/a", "1", "2"]);
    assert_eq!(user.ok(&["grep", "-l", "1", "/"]), "/b\n");
    Ok(())
}

fn c2_a_directory_that_only_holds_a_mount_takes_files(way: &str, _: String) -> Result<()> {
    let direct =
        project(way, "mounts = {'/workspace/n/o/m/' = 'sqlite:~/m.db'}").made_by("echo 1 > a");
    let user = direct.clone().with(IN_DRAFT);
    user.ok(&["move", "a", "n/o/a"]);
    user.ok(&["write", "n/new/b", "2"]);
    user.ok(&["apply"]);
    assert_eq!(user.on_host("cat n/o/a n/new/b; rm -r n"), "1\n2");
    direct.ok(&["exec", "echo 3 > n/c"]);
    assert_eq!(user.on_host("cat n/c"), "3\n");
    Ok(())
}

fn y2_a_command_renames_a_directory(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by("mkdir old; echo 1 > old/a; echo 2 > old/b").with(IN_DRAFT);
    assert_eq!(user.mcp().script("mv old new; echo done"), "done\n");
    user.ok(&["apply"]);
    assert_eq!(user.on_host("ls; cat new/*"), "new\n1\n2\n");
    Ok(())
}

fn t4_a_command_does_not_replace_a_file_that_is_too_large_for_it_to_see(
    way: &str,
    _: String,
) -> Result<()> {
    let user = confined(way, "mounts = {'/m/' = 'sqlite:~/m.db?max_file_bytes=${LIMIT}'}");
    let unlimited = user.clone().env("LIMIT", "1000");
    unlimited.ok(&["write", "/m/log", "more than ten bytes"]);
    let ran = user.env("LIMIT", "10").run(&["exec", "echo x >> /m/log"]);
    assert!(ran.stderr.contains("/m/log"), "{ran:?}");
    assert_eq!(unlimited.ok(&["exec", "cat /m/log"]), "more than ten bytes");
    Ok(())
}

async fn y1_each_mount_keeps_its_encoding(_: String) -> Result<()> {
    for store in ["", "drafts.store = 'sqlite:~/drafts.db'"] {
        let user = User::new().made_by("mkdir uk jp").with(IN_DRAFT).configured(&format!(
            "{store}\n[mounts]\n\
             '/uk/' = 'disk:uk?encoding=windows-1252'\n'/jp/' = 'disk:jp?encoding=shift_jis'"
        ));
        fs::write(user.project.join("uk/a"), PRICE)?;
        fs::write(user.project.join("jp/a"), b"\xb1\xb2\r\n\xed\x40 nec \x87\x90\r\nprice=1\r\n")?;
        user.ok(&["edit", "/uk/a", "price", "£"]);
        user.ok(&["write", "--append", "/uk/a", "¾"]);
        user.ok(&["edit", "/jp/a", "price", "挿"]);
        assert!(user.ok(&["read", "/uk/a"]).contains("£=£5 ½"));
        assert_eq!(user.ok(&["grep", "=", "/"]), "/jp/a:3:挿=1\n/uk/a:1:£=£5 ½\n");
        assert_eq!(user.ok(&["grep", "-l", "½", "/uk/a"]), "/uk/a\n");
        user.ok(&["apply"]);
        assert_eq!(fs::read(user.project.join("uk/a"))?, b"\xa3=\xa35 \xbd\r\n\xbe");
        assert!(fs::read(user.project.join("jp/a"))?.ends_with(b"\x91\x7d=1\r\n"));
    }
    Ok(())
}

async fn y1_a_mount_without_gitignore_hides_nothing(_: String) -> Result<()> {
    for (gitignore, found) in [(true, ""), (false, "/a.log\n")] {
        let user = User::new()
            .configured(&format!("backend = 'disk:.?gitignore={gitignore}'"))
            .made_by("git init -q; echo '*.log' > .gitignore")
            .with(IN_DRAFT);
        user.ok(&["write", "/a.log", "needle"]);
        assert_eq!(user.run(&["grep", "-l", "needle", "/"]).stdout, found);
    }
    Ok(())
}

async fn y1_no_gitignore_reaches_into_a_nested_mount(_: String) -> Result<()> {
    for inner in ["disk:~/m", "disk:~/m?gitignore=false", "sqlite:~/m.db"] {
        let user = User::new()
            .configured(&format!("backend = 'disk:.'\nmounts = {{'/out/m/' = '{inner}'}}"))
            .made_by("git init -q; mkdir ~/m; printf 'out/\\n*.log\\n' > .gitignore")
            .with(IN_DRAFT);
        for path in ["/a.log", "/out/a", "/out/m/a.log"] {
            user.ok(&["write", path, "needle"]);
        }
        assert_eq!(user.ok(&["grep", "-l", "needle", "/"]), "/out/m/a.log\n", "{inner}");
    }
    Ok(())
}

async fn i3_text_under_a_documents_name_is_searched_in_its_mounts_encoding(
    _: String,
) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.?encoding=windows-1252'\n[documents]");
    fs::write(user.project.join("a.xls"), PRICE)?;
    // The later searches find it in the cache.
    for root in ["/", "/", "/a.xls"] {
        assert_eq!(user.ok(&["grep", "£5", root]), "/a.xls:1:price=£5 ½\n");
    }
    Ok(())
}

async fn t4_a_low_limit_holds_in_a_draft(_: String) -> Result<()> {
    for backend in ["disk:.", "sqlite:~/a.db"] {
        let user = User::new()
            .configured(&format!("backend = '{backend}?max_file_bytes=10'"))
            .made_by("echo more than ten bytes > ~/long")
            .with(IN_DRAFT);
        let long = user.on_host("printf %s ~/long");
        user.ok(&["write", "/a", "eight by"]);
        for change in [
            &["write", "/b", "more than ten bytes"][..],
            &["write", "--append", "/a", "tes"],
            &["edit", "/a", "by", "bytes"],
            &["upload", &long, "/b"],
        ] {
            let ran = user.run(change);
            assert!(ran.status != 0 && ran.stderr.contains("limit"), "{ran:?}");
        }
        assert!(user.ok(&["apply"]).ends_with("\n1 change applied\n"));
    }
    Ok(())
}

async fn t4_a_low_limit_stops_no_undo_on_a_disk(_: String) -> Result<()> {
    let user = User::new()
        .configured("backend = 'disk:.?max_file_bytes=10'\n[history]")
        .made_by("echo more than ten bytes > a");
    user.ok(&["write", "/a", "short"]);
    user.ok(&["undo"]);
    assert_eq!(user.on_host("cat a"), "more than ten bytes\n");
    Ok(())
}

async fn t4_a_raised_limit_holds_for_patches_notebooks_and_drafts(_: String) -> Result<()> {
    let user = User::new().configured(
        "backend = 'disk:.?max_file_bytes=80000000&sync=false'\n\
         tools.add = ['apply_patch', 'str_replace_based_edit_tool']\n\
         [documents]",
    );
    let filler = "x".repeat(65 << 20);
    fs::write(user.project.join("log"), format!("one\n{filler}"))?;
    let patch = "*** Begin Patch\n*** Update File: /log\n@@\n-one\n+two\n*** End Patch";
    user.ok(&["call", "apply_patch", &json!({"input": patch}).to_string()]);
    let insert = json!({"command": "insert", "path": "/log", "insert_line": 1, "insert_text": "3"});
    user.ok(&["call", "str_replace_based_edit_tool", &insert.to_string()]);
    user.ok(&["--draft", "d", "edit", "/log", "3", "three"]);
    user.ok(&["--draft", "d", "apply"]);
    assert!(fs::read_to_string(user.project.join("log"))? == format!("two\nthree\n{filler}"));

    let notebook =
        |name| format!(r#"{{"cells":[],"nbformat":4,"metadata":{{"{name}":"{filler}"}}}}"#);
    fs::write(user.project.join("a.ipynb"), notebook("old"))?;
    user.ok(&["edit", "/a.ipynb", "\"old\"", "\"new\""]);
    assert!(fs::read_to_string(user.project.join("a.ipynb"))? == notebook("new"));
    Ok(fs::remove_dir_all(&user.project)?)
}

async fn t4_a_raised_limit_holds_for_a_draft_of_a_store(_: String) -> Result<()> {
    let direct = User::new()
        .configured("backend = 'sqlite:a.db?max_file_bytes=80000000'")
        .made_by("truncate -s 65M large");
    let user = direct.clone().with(IN_DRAFT);
    user.ok(&["upload", "large", "/a"]);
    user.ok(&["apply"]);
    user.ok(&["write", "/a", "short"]);
    direct.ok(&["download", "/a", "back"]);
    user.on_host("cmp large back");
    user.ok(&["apply"]);
    assert_eq!(direct.ok(&["grep", "short", "/"]), "/a:1:short\n");
    Ok(fs::remove_dir_all(&user.project)?)
}
