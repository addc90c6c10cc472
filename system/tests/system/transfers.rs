//! Moves and copies where they meet rules, mounts, real disks, outages and kills.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    thread,
    time::Instant,
};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::Service::{self, Azurite, Minio, Postgres};

use crate::{
    Tests, add,
    binary::User,
    processes::{backend_of, user_named, user_of},
    relay::{Relay, Verdict},
    support::{Login, Need, fresh_dir, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        v5_a_disk_keeps_modes_links_and_empty_directories,
        v5_a_link_never_costs_the_file_that_it_leads_to,
        v4_no_parent_and_no_link_leads_round_a_rule,
        v4_a_quota_counts_what_comes_in_and_the_audit_has_both_ends,
        v3_a_move_across_mounts_takes_all_or_nothing,
        v2_a_merge_from_another_mount_overwrites_no_source_and_follows_no_link,
        v4_a_remote_holds_links_to_the_rules,
        v3_a_move_on_sqlite_is_atomic_under_a_kill,
    );
    add!(tests, Need::Program("bwrap") => v5_the_systems_own_mounts_inside_a_disk_cost_no_file_and_no_mode);
    add!(tests, Need::Shared(Postgres) => v3_a_move_on_postgres_is_atomic_under_a_kill);
    add!(tests, Need::Shared(Minio) =>
        v3_an_outage_leaves_both_and_never_neither,
        v3_two_mounts_of_one_bucket_do_not_cost_the_file,
    );
    for service in [Minio, Azurite] {
        let name = format!("transfers::{}::v3_no_content_passes_the_client", service.name());
        tests
            .add(name, Need::Shared(service), async move |url| copies_on_the_server(service, &url));
    }
}

fn on_disk(config: &str, files: &[&str]) -> User {
    let user = User::new().configured(&format!("backend = 'disk:.'\n{config}"));
    for path in files.iter().map(|path| user.project.join(path)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "text\n").unwrap();
    }
    user
}

#[track_caller]
fn is_refused(user: &User, arguments: &[&str], says: &str) {
    let ran = user.run(arguments);
    assert!(ran.status == 1 && ran.stderr.contains(says), "{arguments:?}: {ran:?}");
}

fn all_files(user: &User) -> String {
    user.ok(&["glob", "{*,.*}"]).replace('\n', " ")
}

async fn v5_a_disk_keeps_modes_links_and_empty_directories(_: String) -> Result<()> {
    let user = on_disk("", &["a/run"]);
    let at = |path| user.project.join(path);
    fs::set_permissions(at("a/run"), fs::Permissions::from_mode(0o750))?;
    fs::create_dir(at("a/empty"))?;
    symlink("run", at("a/link"))?;
    // It is over the limit for a file that is read whole.
    fs::File::create(at("a/large"))?.set_len(65 << 20)?;

    assert_eq!(user.ok(&["move", "/a", "/b"]), "/b: 3 moved\n");
    assert_eq!(user.ok(&["copy", "/b", "/c"]), "/c: 3 copied\n");
    assert_eq!(fs::metadata(at("c/run"))?.permissions().mode() & 0o777, 0o750);
    assert_eq!(fs::read_link(at("c/link"))?.to_str(), Some("run"));
    assert_eq!(fs::metadata(at("c/large"))?.len(), 65 << 20);
    assert!(at("c/empty").is_dir() && !at("a").exists());
    Ok(())
}

async fn v5_a_link_never_costs_the_file_that_it_leads_to(_: String) -> Result<()> {
    let user = on_disk("", &["d/f"]);
    symlink("d/f", user.project.join("to-file"))?;
    symlink("d", user.project.join("to-dir"))?;
    symlink(&user.home, user.project.join("out"))?;
    fs::hard_link(user.project.join("d/f"), user.project.join("twin"))?;

    is_refused(&user, &["move", "/to-file", "/d/f", "--overwrite"], "never replaced by a link");
    is_refused(&user, &["move", "/to-dir/f", "/d/f", "--overwrite"], "both the source and");
    is_refused(&user, &["copy", "/d", "/to-dir/in"], "into itself");
    is_refused(&user, &["move", "/d/f", "/out/f"], "outside the root");
    is_refused(&user, &["copy", "/out", "/in"], "outside the root");
    user.ok(&["move", "/twin", "/d/f", "--overwrite"]);
    assert_eq!(all_files(&user), "/d/f ");
    assert_eq!(user.ok(&["read", "/to-file"]), "text\n");
    Ok(())
}

async fn v4_no_parent_and_no_link_leads_round_a_rule(_: String) -> Result<()> {
    let rules = "permissions = [
        {operations = ['read'], paths = ['/app/.env'], mode = 'deny'},
        {operations = ['write'], paths = ['/docs/**', '/site/*.js'], mode = 'deny'},
        {operations = ['read'], paths = ['/ask/secret'], mode = 'interrupt'},
    ]";
    let user = on_disk(rules, &["app/.env", "app/main.js", "docs/a", "ask/secret", "ask/open"]);
    symlink("app", user.project.join("to-app"))?;
    symlink("docs", user.project.join("to-docs"))?;
    for (verb, from, to) in [
        ("move", "/app", "/x"),
        ("move", "/app/.env", "/x"),
        ("copy", "/to-app/.env", "/x"),
        ("move", "/docs", "/x"),
        ("move", "/to-docs/a", "/x"),
        ("copy", "/app/main.js", "/to-docs/x"),
        ("copy", "/app", "/site"),
    ] {
        is_refused(&user, &[verb, from, to], "permission denied");
    }
    is_refused(&user, &["copy", "/ask", "/x"], "approval");
    user.ok(&["copy", "/to-app", "/app2"]);
    user.ok(&["copy", "/docs", "/docs2"]);
    assert_eq!(user.ok(&["ls", "/app2"]).lines().count(), 1);
    assert!(!user.project.join("x").exists() && !user.project.join("site").exists());
    Ok(())
}

async fn v4_a_quota_counts_what_comes_in_and_the_audit_has_both_ends(_: String) -> Result<()> {
    let log = fresh_dir().join("audit.jsonl");
    let config = format!("quotas = [{{path = '/q', max_files = 2}}]\naudit.file = {log:?}");
    let user = on_disk(&config, &["q/a", "q/b", "out/c"]);
    symlink("../out", user.project.join("q/to-out"))?;
    symlink("q", user.project.join("to-q"))?;
    is_refused(&user, &["copy", "/q/a", "/q/c"], "quota of 2 files");
    is_refused(&user, &["move", "/out", "/q/in"], "quota of 2 files");
    is_refused(&user, &["move", "/q/to-out/c", "/q/c"], "permission denied");
    is_refused(&user, &["move", "/out/c", "/to-q/c"], "permission denied");
    user.ok(&["copy", "/out/c", "/q/b", "--overwrite"]);
    user.ok(&["move", "/q/a", "/q/d/a"]);

    let last: Value = serde_json::from_str(fs::read_to_string(log)?.lines().last().unwrap())?;
    let fields = ["operation", "path", "destination", "outcome"].map(|name| last[name].clone());
    assert_eq!(json!(fields), json!(["move", "/q/a", "/q/d/a", "ok"]));
    Ok(())
}

async fn v3_a_move_across_mounts_takes_all_or_nothing(_: String) -> Result<()> {
    let db = fresh_dir();
    let config = format!(
        "[mounts]\n'/db/' = 'sqlite://{0}/a.db?max_file_bytes=10'\n'/ro/' = 'disk://{0}?read_only=true'",
        db.display()
    );
    let user = on_disk(&config, &["d/a", "d/sub/b", "d/.gitignore"]);
    let at = |path| user.project.join(path);
    fs::write(at("d/.gitignore"), "sub\n")?;
    fs::write(at("d/z"), "more than ten bytes")?;
    is_refused(&user, &["move", "/d", "/db/d"], "over the limit");
    fs::remove_file(at("d/z"))?;
    symlink("sub", at("d/link"))?;
    user.on_host("chmod 700 d/sub; chmod 755 d/a; mkdir d/empty");
    is_refused(&user, &["move", "/d", "/ro/d"], "read-only");
    is_refused(&user, &["move", "/db", "/e"], "is a root");
    assert_eq!(user.ok(&["ls", "/db"]), "");

    assert_eq!(user.ok(&["move", "/d", "/db/d"]), "/db/d: 4 moved\n");
    assert!(!at("d").exists());
    user.ok(&["move", "/db/d", "/e"]);
    assert_eq!(user.on_host("cat e/link/b; stat -c %a e/a e/sub; ls e/empty"), "text\n755\n700\n");
    assert_eq!(user.ok(&["ls", "/db"]), "");
    Ok(())
}

async fn v2_a_merge_from_another_mount_overwrites_no_source_and_follows_no_link(
    _: String,
) -> Result<()> {
    let mounts = "[mounts]\n'/again/' = 'disk:docs'\n'/top/tmp/' = 'state:'";
    let user = on_disk(mounts, &["docs/sub/z", "docs/sub/sub/z", "docs/to/z", "src/a", "src/z"]);
    symlink("z", user.project.join("docs/to/a"))?;
    is_refused(&user, &["move", "/docs/sub", "/again", "--overwrite"], "the very same file");
    is_refused(&user, &["move", "/src", "/again/to", "--overwrite"], "/again/to/a: is a link");
    is_refused(&user, &["move", "/src", "/top", "--overwrite"], "holds scratch");
    assert_eq!(user.ok(&["glob", "{src,docs}/**"]).lines().count(), 5);
    Ok(())
}

async fn v4_a_remote_holds_links_to_the_rules(_: String) -> Result<()> {
    let rule = "permissions = [{operations = ['write'], paths = ['/hooks/run'], mode = 'deny'}]";
    let user = on_disk(rule, &["s/f"]);
    let url = format!("remote://{}?via=env", user.project.display());
    let user = user.with(&["--backend", &url]);
    symlink("f", user.project.join("s/run"))?;
    is_refused(&user, &["copy", "/s", "/hooks"], "is a link");
    user.ok(&["move", "/s", "/elsewhere"]);
    assert!(user.project.join("elsewhere/run").is_symlink());
    Ok(())
}

async fn v5_the_systems_own_mounts_inside_a_disk_cost_no_file_and_no_mode(_: String) -> Result<()> {
    let (user, other) = (on_disk("", &["a/f", "d/key"]), fresh_dir());
    let at = |path| user.project.join(path).display().to_string();
    fs::set_permissions(at("d/key"), fs::Permissions::from_mode(0o600))?;
    symlink("key", at("d/link"))?;
    let binds = ["--bind", &at("a"), &at("b"), "--bind", other.to_str().unwrap(), &at("other")];
    let user = user.clone().through(&[&["bwrap", "--dev-bind", "/", "/"], &binds[..]].concat());

    is_refused(&user, &["move", "/a/f", "/b/f", "--overwrite"], "is the source");
    is_refused(&user, &["move", "/a", "/b", "--overwrite"], "is the source");
    user.ok(&["move", "/d", "/other/d"]);
    assert_eq!(fs::metadata(other.join("d/key"))?.permissions().mode() & 0o777, 0o600);
    assert!(other.join("d/link").is_symlink() && !user.project.join("d").exists());
    assert_eq!(fs::read_to_string(at("a/f"))?, "text\n");
    Ok(())
}

fn upload_many(user: &User, count: usize) -> Result<()> {
    let tree = fresh_dir();
    (0..count).try_for_each(|n| fs::write(tree.join(n.to_string()), "text\n"))?;
    user.ok(&["upload", tree.to_str().unwrap(), "/0"]);
    Ok(())
}

fn is_atomic_under_kills(user: &User) -> Result<()> {
    const FILES: usize = 2000;
    upload_many(user, FILES)?;
    let started = Instant::now();
    user.ok(&["move", "/0", "/1"]);
    let (one_move, mut dir) = (started.elapsed(), "/1".to_owned());
    // The kills are spread over the time that a move takes.
    for round in 2..14 {
        let mut child = user.spawn(&["move", &dir, &format!("/{round}")]);
        thread::sleep(one_move * round / 12);
        child.kill().and(child.wait())?;
        // A server may still be making the move, and a listing in pages would then see both sides.
        // Creating a file waits for it.
        user.ok(&["write", "/last", ""]);
        user.ok(&["delete", "/last"]);
        let files = user.ok(&["glob", "*"]);
        dir = files.lines().next().unwrap().rsplit_once('/').unwrap().0.to_owned();
        let together = files.lines().filter(|file| file.starts_with(&format!("{dir}/")));
        assert_eq!((together.count(), files.lines().count()), (FILES, FILES), "round {round}");
    }
    Ok(())
}

async fn v3_a_move_on_sqlite_is_atomic_under_a_kill(_: String) -> Result<()> {
    is_atomic_under_kills(&User::new().with(&["--backend", "sqlite:f.db"]))
}

async fn v3_a_move_on_postgres_is_atomic_under_a_kill(url: String) -> Result<()> {
    is_atomic_under_kills(&user_of(Postgres, &url))
}

fn copies_on_the_server(service: Service, url: &str) -> Result<()> {
    let name = unique();
    upload_many(&user_named(service, url, &name), 3)?;
    let relay = Relay::to(url, |head| {
        let (head, refusal) = (head.to_lowercase(), Verdict::Answer("400 Content", String::new()));
        let is_listing = head.contains("list-type=") || head.contains("comp=list");
        let is_copy = head.contains("-copy-source:");
        match head.split(' ').next() {
            Some("get") if !is_listing => refusal,
            Some("put") if !is_copy && !head.contains("content-length: 0\r") => refusal,
            _ => Verdict::Pass,
        }
    });
    assert_eq!(user_named(service, &relay.url, &name).ok(&["move", "/0", "/1"]), "/1: 3 moved\n");
    let user = user_named(service, url, &name);
    assert_eq!(all_files(&user), "/1/0 /1/1 /1/2 ");
    assert_eq!(user.ok(&["read", "/1/2"]), "text\n");
    Ok(())
}

async fn v3_an_outage_leaves_both_and_never_neither(url: String) -> Result<()> {
    for (refused, says, left) in [
        ("PUT ", "The source is as it was", "/0/0 /0/1 /0/2 "),
        ("DELETE ", "is now in both places", "/0/1 /1/0 /1/1 /1/2 "),
    ] {
        let name = unique();
        let user = user_named(Minio, &url, &name);
        upload_many(&user, 3)?;
        let relay = Relay::to(&url, move |head| {
            if head.starts_with(refused) && head.contains("/1?") {
                Verdict::Answer("403 Forbidden", String::new())
            } else {
                Verdict::Pass
            }
        });
        is_refused(&user_named(Minio, &relay.url, &name), &["move", "/0", "/1"], says);
        assert_eq!(all_files(&user), left);
    }
    Ok(())
}

async fn v3_two_mounts_of_one_bucket_do_not_cost_the_file(url: String) -> Result<()> {
    let bucket = backend_of(Minio, &url, &unique());
    let user = User::new().logged_in(&Login::parse(&url));
    let user = user.with(&["--backend", &bucket, "--mount", &format!("/again/={bucket}")]);
    user.ok(&["write", "/f", "text\n"]);
    is_refused(&user, &["move", "/f", "/again/f", "--overwrite"], "the very same file");
    assert_eq!(user.ok(&["read", "/f"]), "text\n");
    Ok(())
}
