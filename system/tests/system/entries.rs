//! Modes, links, empty directories and odd names, through every way of changing many files.

use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    formats::fixture,
    history::project,
    one_tree::{EVERY_WAY, confined, in_ways},
    support::{Need, fresh_dir},
};

const MAKE: &str = "mkdir -p d/empty d/private; echo 1 | tee d/plain d/key > d/private/run
    chmod 600 d/key; chmod 755 d/private/run; chmod 700 d/private; ln -s private/run d/link";
const PICTURE: &str = "find d -printf '%p %y %m %l\\n' | sort; grep -r . d | sort";

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        p7_what_a_command_makes_in_a_store_lasts,
        p7_undo_brings_a_stores_modes_and_links_back,
        p7_a_script_that_is_not_executable_stays_so,
        p6_commands_and_undo_take_any_name,
    );
    add!(tests, Need::Nothing =>
        v10_a_second_run_follows_modes_and_copies_nothing_twice,
        v10_a_copy_keeps_a_directorys_mode_on_a_disk_as_in_a_draft,
        v10_upload_and_download_keep_modes_and_links_in_sqlite,
        n7_a_copy_and_an_export_keep_modes_and_links,
        p7_the_tools_never_see_a_record_or_write_through_a_link,
        y4_of_two_applies_at_once_one_wins_and_the_other_changes_nothing,
    );
    add!(tests, Need::Program("bwrap") => y4_a_directory_becomes_a_link_in_one_apply);
    add!(tests, Need::Shared(Service::Postgres) => v10_they_do_in_postgres);
    add!(tests, Need::Shared(Service::Redis) => v10_they_do_in_redis);
}

fn expected() -> String {
    User::new().made_by(MAKE).on_host(PICTURE)
}

fn p7_what_a_command_makes_in_a_store_lasts(way: &str, _: String) -> Result<()> {
    let user = confined(way, "mounts = {'/m/' = 'sqlite:~/m.db'}");
    user.ok(&[
        "exec",
        &format!("cd /m; mkdir e; {MAKE}; mv d e; mv e/d .; mv d/key k; mv k d/key"),
    ]);
    assert_eq!(user.ok(&["exec", &format!("cd /m; {PICTURE}")]), expected());
    user.ok(&["exec", "cd /m; rm -r d/*"]);
    assert_eq!(user.ok(&["exec", "cd /m; find . | sort; rmdir d e"]), ".\n./d\n./e\n");
    assert_eq!(user.ok(&["ls", "/m"]), "");
    Ok(())
}

fn p7_undo_brings_a_stores_modes_and_links_back(way: &str, _: String) -> Result<()> {
    let user = project(way, "");
    user.ok(&["exec", &format!("cd /memories; {MAKE}")]);
    for change in [
        &["delete", "/memories/d"][..],
        &["exec", "cd /memories; chmod 644 d/key; ln -sfn x d/link"],
    ] {
        user.ok(change);
        user.ok(&["undo"]);
        assert_eq!(
            user.ok(&["exec", &format!("cd /memories; {PICTURE}")]),
            expected(),
            "{change:?}"
        );
    }
    Ok(())
}

fn p6_commands_and_undo_take_any_name(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(r"mkdir d; echo 1 | tee d/$(printf 'r\351') > 'd/a\x2d'");
    user.ok(&["exec", "cp -r d copy; rm -r d"]);
    assert_eq!(user.on_host("cat copy/*"), "1\n1\n");
    user.ok(&["undo"]);
    assert_eq!(user.on_host(r"cat d/$(printf 'r\351') 'd/a\x2d'; ls"), "1\n1\nd\n");
    Ok(())
}

fn survives_a_round_trip(url: &str) -> Result<()> {
    let user = User::new().made_by(MAKE).with(&["--backend", url]);
    user.ok(&["upload", "d", "/d"]);
    user.ok(&["copy", "/d", "/e"]);
    assert_eq!(user.ok(&["move", "/e", "/f"]), "/f: 4 moved\n");
    user.on_host("rm -r d");
    user.ok(&["download", "/f", "d"]);
    assert_eq!(user.on_host(PICTURE), expected());
    Ok(())
}

async fn v10_upload_and_download_keep_modes_and_links_in_sqlite(_: String) -> Result<()> {
    survives_a_round_trip(&format!("sqlite:{}/f.db", fresh_dir().display()))
}

async fn v10_a_copy_keeps_a_directorys_mode_on_a_disk_as_in_a_draft(_: String) -> Result<()> {
    let user = User::new()
        .with(&["--backend", "disk:."])
        .made_by("mkdir -p d/shared d/sticky; chmod 775 d/shared; chmod 1777 d/sticky");
    user.ok(&["copy", "d", "direct"]);
    user.ok(&["--draft", "x", "copy", "d", "drafted"]);
    user.ok(&["--draft", "x", "apply"]);
    assert_eq!(user.on_host("stat -c %a direct/* drafted/*"), "775\n1777\n775\n1777\n");
    Ok(())
}

async fn v10_they_do_in_postgres(url: String) -> Result<()> {
    survives_a_round_trip(&format!("{url}?namespace={}", fastrand::u64(..)))
}

async fn v10_they_do_in_redis(url: String) -> Result<()> {
    survives_a_round_trip(&format!("{url}?namespace={}", fastrand::u64(..)))
}

async fn n7_a_copy_and_an_export_keep_modes_and_links(_: String) -> Result<()> {
    let user = User::new().made_by(&format!("mkdir a b c e; cd a; {MAKE}"));
    user.ok(&["store", "copy", "disk:a", "sqlite:a.db"]);
    user.ok(&["store", "export", "sqlite:a.db", "a.tar"]);
    user.ok(&["store", "import", "disk:b", "a.tar"]);
    user.ok(&["store", "import", "disk:c", fixture("v2/export.tar").to_str().unwrap()]);
    user.on_host(&format!("cp {} old.db", fixture("v1/records.db").display()));
    user.ok(&["store", "copy", "sqlite:old.db", "disk:e"]);
    for dir in ["b", "c", "e"] {
        assert_eq!(user.on_host(&format!("cd {dir}; {PICTURE}")), expected(), "{dir}");
    }
    assert!(user.ok(&["store", "copy", "disk:a", "sqlite:a.db"]).contains("copied 0 files"));
    Ok(())
}

async fn p7_the_tools_never_see_a_record_or_write_through_a_link(_: String) -> Result<()> {
    let user = User::new().made_by(MAKE).with(&["--backend", "sqlite:f.db"]);
    user.ok(&["upload", "d", "/d"]);
    assert_eq!(user.ok(&["glob", "**"]), "/d/key\n/d/link\n/d/plain\n/d/private/run\n");
    assert_eq!(user.ok(&["ls", "/d/empty"]), "");
    for (call, says) in [
        (&["read", "/d/link"][..], "is a link to private/run"),
        (&["write", "/d/link", "text"], "is a link to private/run"),
        (&["copy", "--overwrite", "/d/link", "/d/plain"], "a link never replaces"),
        (&["move", "--overwrite", "/d/plain", "/d/link"], "only a link replaces"),
        (&["read", "/d/.agentfs-entry/key"], "not found"),
        (&["write", "/d/.agentfs-entry/plain", "1 link"], "keeps for itself"),
    ] {
        let ran = user.run(call);
        assert!(ran.status != 0 && ran.stderr.contains(says), "{ran:?}");
    }
    user.ok(&["copy", "--overwrite", "/d/private/run", "/d/key"]);
    user.ok(&["download", "/d/key", "key"]);
    assert_eq!(user.on_host("stat -c %a key"), "711\n");
    assert!(user.ok(&["delete", "/d"]).contains("4"));
    assert_eq!(user.ok(&["ls", "/"]), "");
    Ok(())
}

async fn y4_of_two_applies_at_once_one_wins_and_the_other_changes_nothing(_: String) -> Result<()> {
    for _ in 0..10 {
        let user = User::new().configured("backend = 'disk:.'").made_by("echo 0 | tee f > g");
        for name in ["a", "b"] {
            for path in ["/f", "/g", &format!("/own-{name}")] {
                user.ok(&["--draft", name, "write", path, name]);
            }
        }
        let applies = ["a", "b"].map(|name| user.spawn(&["--draft", name, "apply"]));
        let won = applies.map(|mut apply| apply.wait().unwrap().success());
        let name = if won[0] { "a" } else { "b" };
        assert_ne!(won[0], won[1]);
        assert_eq!(user.on_host("ls; cat f g"), format!("f\ng\nown-{name}\n{name}{name}"));
    }
    Ok(())
}

async fn y4_a_directory_becomes_a_link_in_one_apply(_: String) -> Result<()> {
    let user =
        project("sync", "").made_by("mkdir -p d/sub; echo 1 > d/sub/f").with(&["--draft", "d"]);
    user.ok(&["exec", "rm -r d; ln -s /usr/share d"]);
    user.ok(&["apply"]);
    assert_eq!(user.on_host("readlink d"), "/usr/share\n");
    Ok(())
}

fn p7_a_script_that_is_not_executable_stays_so(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by("echo '#!/bin/sh' > lib.sh");
    user.ok(&["upload", "lib.sh", "/memories/uploaded.sh"]);
    user.ok(&["write", "/memories/written.sh", "#!/bin/sh"]);
    user.ok(&["exec", "cd /memories; cat /workspace/lib.sh | tee made.sh > run.sh; chmod +x run.sh; echo >> run.sh"]);
    user.ok(&["delete", "/memories/written.sh"]);
    user.ok(&["undo"]);
    assert_eq!(user.ok(&["exec", "stat -c %a /memories/*"]), "644\n755\n644\n755\n");
    Ok(())
}

async fn v10_a_second_run_follows_modes_and_copies_nothing_twice(_: String) -> Result<()> {
    let user = User::new().made_by(MAKE);
    let store = user.clone().with(&["--backend", "sqlite:f.db"]);
    store.ok(&["upload", "d", "/d"]);
    user.on_host("chmod 750 d/private d/empty; chmod 700 d/private/run");
    store.ok(&["upload", "--mirror", "d", "/d"]);
    store.ok(&["download", "/d", "out/d"]);
    assert_eq!(user.on_host(&format!("cd out; {PICTURE}")), user.on_host(PICTURE));
    let copy = ["store", "copy", "sqlite:f.db", "sqlite:g.db", "--compare-bytes"];
    user.ok(&copy);
    assert!(user.ok(&copy).contains("copied 0 files"));
    Ok(())
}
