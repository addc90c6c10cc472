//! Links, where they meet moves, drafts and undo.

use anyhow::Result;

use crate::{
    Tests, add,
    binary::User,
    history::project,
    one_tree::{EVERY_WAY, SERVED, in_ways},
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        h5_a_move_that_replaced_something_stays_if_its_old_place_is_taken,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        x6_a_link_to_a_directory_can_be_pointed_at_another,
        y2_a_file_replaces_a_directory_that_holds_a_link,
        y4_a_move_that_is_left_out_keeps_its_source,
    );
    add!(tests, Need::Nothing =>
        v5_a_move_by_copying_writes_through_no_link,
        y1_no_link_takes_a_move_into_another_mount,
    );
}

fn x6_a_link_to_a_directory_can_be_pointed_at_another(way: &str, _: String) -> Result<()> {
    for flags in [&[][..], &["--draft", "d"]] {
        let user = project(way, "").made_by("mkdir v1 v2; ln -s v1 now").with(flags);
        user.ok(&["exec", "set -e; echo 1 > v1/a; ln -sfn v2 now; echo 2 > now/a"]);
        assert_eq!(user.ok(&["exec", "readlink now; cat v1/a v2/a"]), "v2\n1\n2\n");
    }
    Ok(())
}

fn y2_a_file_replaces_a_directory_that_holds_a_link(way: &str, _: String) -> Result<()> {
    let user =
        project(way, "").made_by("mkdir d; echo 1 > d/a; ln -s a d/link").with(&["--draft", "d"]);
    user.ok(&["exec", "rm -r d; echo 2 > d"]);
    user.ok(&["apply"]);
    assert_eq!(user.on_host("ls; cat d"), "d\n2\n");
    Ok(())
}

fn y4_a_move_that_is_left_out_keeps_its_source(way: &str, _: String) -> Result<()> {
    for (before, change, after) in [
        ("echo 1 > a", "mv a b; ln -s b a", "a\nnew\n1\n"),
        ("echo 1 > a; ln -s a b", "rm b; mv a b", "a\nb@\nnew\n1\n"),
        ("echo 1 > a; echo 2 > b", "mv a b", "a\nb\nnew\n1\n"),
        ("echo 1 > c; ln -s c a", "mv a b", "a@\nc\nnew\n1\n"),
        ("echo 1 > a; echo 2 > c", "mv a b; mv c a", "a\nc\nnew\n1\n"),
        // Two empty files are no move.
        ("echo 1 | tee a > b; : > c", "rm c; : > b", "a\nb\nnew\n1\n"),
        // Nor is a backup.
        ("echo 1 > a; echo 2 > c", "cp a b; cp c a; echo 3 >> c", "a\nc\nnew\n2\n"),
        ("echo 1 > a", "mv a b; echo 2 > a", "a\nnew\n2\n"),
    ] {
        let user = project(way, "").made_by(before).with(&["--draft", "d"]);
        user.ok(&["exec", &format!("set -e; {change}; echo new > new")]);
        user.ok(&["apply", "--without", "/workspace/b"]);
        assert_eq!(user.on_host("ls -F; cat a"), after, "{change}");
    }
    Ok(())
}

fn h5_a_move_that_replaced_something_stays_if_its_old_place_is_taken(
    way: &str,
    _: String,
) -> Result<()> {
    for replaced in ["ln -s c b", "echo old > b"] {
        let user = project(way, "").made_by(&format!("echo moved > a; {replaced}"));
        user.ok(&["move", "a", "b", "--overwrite"]);
        user.on_host("echo mine > a");
        let undo = user.run(&["undo"]);
        assert!(undo.status == 1 && undo.stderr.contains("cannot be moved back"), "{undo:?}");
        assert_eq!(user.on_host("cat a b"), "mine\nmoved\n");
    }
    Ok(())
}

async fn v5_a_move_by_copying_writes_through_no_link(_: String) -> Result<()> {
    let across_mounts =
        User::new().configured("backend = 'disk:.'\nmounts = {'/from/' = 'sqlite:~/from.db'}");
    let in_stored_draft = User::new()
        .configured("backend = 'disk:.'\ndrafts.store = 'sqlite:~/drafts.db'")
        .with(&["--draft", "d"]);
    for user in [across_mounts, in_stored_draft] {
        user.on_host("echo kept > a; ln -s a link; ln -s none broken");
        user.ok(&["write", "/from/b", "new"]);
        for (verb, to) in [("move", "/link"), ("copy", "/link"), ("move", "/broken")] {
            let ran = user.run(&[verb, "/from/b", to, "--overwrite"]);
            assert!(ran.status == 1 && ran.stderr.contains("is a link"), "{ran:?}");
        }
        assert_eq!(user.ok(&["grep", "-l", "new", "/"]), "/from/b\n");
    }
    Ok(())
}

async fn y1_no_link_takes_a_move_into_another_mount(_: String) -> Result<()> {
    for flags in [&[][..], &["--draft", "d"]] {
        let user = User::new()
            .configured("backend = 'disk:.'\nmounts = {'/s/m/' = 'disk:~/m'}")
            .made_by("mkdir -p s d/m ~/m; ln -s s link; echo new > d/m/a; echo kept > ~/m/a")
            .with(flags);
        let moved = user.run(&["move", "/d", "/link", "--overwrite"]);
        assert!(moved.status == 1 && moved.stderr.contains("denied"), "{moved:?}");
        assert_eq!(user.ok(&["grep", "e", "/"]), "/d/m/a:1:new\n/s/m/a:1:kept\n");
    }
    Ok(())
}
