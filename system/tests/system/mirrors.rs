//! `upload --mirror`.

use anyhow::Result;

use crate::{Tests, add, binary::User, support::Need};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        b2_a_mirror_deletes_what_is_gone_and_skips_what_is_unchanged,
        b2_a_mirror_deletes_nothing_in_doubt,
    );
}

async fn b2_a_mirror_deletes_what_is_gone_and_skips_what_is_unchanged(_: String) -> Result<()> {
    for url in ["sqlite:a.db", "disk:store"] {
        let user = User::new().with(&["--backend", url]).made_by(
            "mkdir -p store site/dir/sub site/old; cd site
            for name in same edited file .hidden dir/sub/a old/a; do echo one > $name; done",
        );
        user.ok(&["write", "/site-notes", ""]);
        user.ok(&["upload", "--mirror", "site", "/site"]);
        let same = user.ok(&["--json", "glob", "same"]);
        user.on_host(
            "cd site; echo two > edited; touch -d 2001-01-01 edited; touch same
            rm -r file dir old .hidden; mkdir file; echo new > file/a; echo new > dir",
        );
        let summary = user.ok(&["upload", "--mirror", "site", "/site"]);
        assert_eq!(summary, "copied 3 files, 12 bytes; 1 unchanged, 4 deleted\n");
        user.ok(&["download", "/site", "back"]);
        user.on_host("diff -r site back; test ! -e store/site/old");
        assert_eq!(user.ok(&["--json", "glob", "same"]), same);
        user.ok(&["read", "/site-notes"]);
    }
    Ok(())
}

async fn b2_a_mirror_deletes_nothing_in_doubt(_: String) -> Result<()> {
    let layout = ["--backend", "sqlite:a.db?max_file_bytes=9", "--mount", "/m/=sqlite:m.db"];
    let user = User::new().with(&layout).made_by("mkdir site; ln -s elsewhere site/link");
    for path in ["/m/a", "/link/a", "/renamed"] {
        user.ok(&["write", path, "kept"]);
    }
    user.on_host("echo far too large > site/new");
    for source in ["site", "typo", "site/new"] {
        assert_eq!(user.run(&["upload", "--mirror", source, "/"]).status, 1);
    }
    assert_eq!(user.ok(&["glob", "*"]), "/link/a\n/m/a\n/renamed\n");
    user.on_host("rm site/new");
    user.ok(&["upload", "--mirror", "site", "/"]);
    assert_eq!(user.ok(&["glob", "*"]), "/link\n/m/a\n");

    let inside = User::new().with(&["--backend", "disk:."]).made_by("mkdir site; touch site/a b");
    assert!(
        inside.run(&["upload", "--mirror", "site", "/"]).stderr.contains("holds the directory")
    );
    Ok(())
}
