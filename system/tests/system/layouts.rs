//! Where a layout meets its own files, its rules, its variables and a real host.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use anyhow::Result;
use serde_json::{Value, json};
use sqlx::{Connection, Executor};

use crate::{
    Tests, add,
    binary::User,
    support::{Need, fresh_dir},
};

pub(crate) const DENY_ENV: &str =
    "permissions = [{ operations = ['read', 'write'], paths = ['/**/.env'], mode = 'deny' }]";

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        n3_a_thread_belongs_to_its_variables,
        n3_a_thread_of_the_first_release_goes_to_the_first_to_open_it,
        a7_the_tools_cannot_touch_the_files_of_agentfs_itself,
        n3_a_forgotten_thread_still_belongs_to_a_server_that_is_running,
        a7_own_files_are_shielded_through_links_and_odd_names,
        a7_threads_are_shielded_in_a_run_that_has_none,
        p5_storage_that_is_deleted_under_a_server_is_an_error,
        a_rotated_audit_file_is_begun_again,
        a2_a_delete_under_a_rule_is_one_transaction,
        a3_a_denied_link_on_a_remote_is_not_named,
        a2_a_delete_under_a_rule_leaves_no_directory_on_a_remote,
        half_an_audit_line_spoils_no_later_record,
        a_tilde_is_the_home_directory,
        a_layout_that_is_not_what_it_seems_gets_a_warning,
        a_config_value_can_be_in_capitals_or_quotes,
        apparmor_is_named_when_it_stops_the_sandbox,
    );
    add!(tests, Need::Program("bwrap") =>
        k3_a_file_that_is_a_mount_point_can_be_edited,
        a_full_disk_leaves_sqlite_able_to_delete_and_to_start,
    );
}

fn as_user(user: &User, name: &str) -> User {
    user.clone().with(&["--thread", "t1", "--var", &format!("user={name}")])
}

async fn n3_a_thread_belongs_to_its_variables(_: String) -> Result<()> {
    let machine = User::new().with(&["--backend", "state:", "--mount", "/m/=state:"]);
    let users = [
        machine.clone().with(&["--thread", "t1"]),
        as_user(&machine, "ann"),
        as_user(&machine, "dan"),
    ];
    for (user, text) in users.iter().zip(["nobody", "ann", "dan"]) {
        assert_eq!(user.ok(&["glob", "*"]), "");
        user.ok(&["write", "/a", text]);
        user.ok(&["write", "/m/a", text]);
    }
    users[0].ok(&["forget"]);
    assert_eq!(users[0].run(&["forget"]).status, 1);
    users[1].ok(&["forget"]);
    assert_eq!(users[1].ok(&["glob", "*"]), "");
    assert_eq!(users[2].ok(&["grep", "n"]), "/a:1:dan\n/m/a:1:dan\n");
    Ok(())
}

async fn n3_a_thread_of_the_first_release_goes_to_the_first_to_open_it(_: String) -> Result<()> {
    let machine = User::new();
    let stored = crate::formats::fixture("v1/checkpoints");
    machine.ok(&["--backend", "sqlite:t.db", "upload", stored.to_str().unwrap(), "/"]);
    let flags = ["--backend", "state:?checkpoints=sqlite:t.db", "--thread", "chat"];
    let files = |variables: &[&str]| {
        machine.clone().with(&flags).with(variables).ok(&["glob", "*"]).lines().count()
    };
    let (ann, dan) = (["--var", "user=ann"], ["--var", "user=dan"]);
    assert_eq!([files(&ann), files(&dan), files(&[]), files(&ann)], [3, 0, 0, 3]);
    Ok(())
}

async fn a7_the_tools_cannot_touch_the_files_of_agentfs_itself(_: String) -> Result<()> {
    let user = User::new().with(&["--config", "agentfs.toml", "--thread", "t"]);
    let config = "backend = 'state:?checkpoints=sqlite:threads.db'\naudit = { file = 'logs/[audit]' }\n\
                  mounts = { '/w/' = 'disk:.', '/m/' = 'sqlite:data/m.db' }";
    fs::write(user.project.join("agentfs.toml"), config)?;
    fs::create_dir(user.project.join("logs"))?;
    symlink("data/m.db", user.project.join("link"))?;
    let mut mcp = user.mcp();
    for path in ["/m/a", "/w/data/mine", "/scratch"] {
        mcp.call("write_file", json!({"file_path": path, "content": "kept"})).unwrap();
    }
    for path in ["data", "data/m.db", "data/m.db-wal", "logs", "agentfs.toml", "threads.db"] {
        mcp.call("delete", json!({"file_path": format!("/w/{path}")})).unwrap_err();
    }
    for path in ["/w/link", "/w/agentfs.toml", "/w/data/m.db-journal", "/w/logs/[audit]"] {
        mcp.call("write_file", json!({"file_path": path, "content": ""})).unwrap_err();
    }
    assert_eq!(user.ok(&["glob", "*"]), "/m/a\n/scratch\n/w/data/mine\n");
    Ok(())
}

async fn n3_a_forgotten_thread_still_belongs_to_a_server_that_is_running(_: String) -> Result<()> {
    let machine = User::new().with(&["--backend", "state:"]);
    let first = machine.clone().with(&["--thread", "t1"]);
    let mut mcp = first.mcp();
    mcp.call("write_file", json!({"file_path": "/old", "content": ""})).unwrap();
    first.ok(&["forget"]);
    mcp.call("write_file", json!({"file_path": "/secret", "content": ""})).unwrap();
    assert_eq!(as_user(&machine, "dan").ok(&["glob", "*"]), "");
    assert_eq!(first.ok(&["glob", "*"]), "/secret\n");
    Ok(())
}

async fn a7_own_files_are_shielded_through_links_and_odd_names(_: String) -> Result<()> {
    let user = User::new().with(&["--config", "etc/config"]);
    for dir in ["etc", "shown/v1", "shown/odd/a\\b"] {
        fs::create_dir_all(user.project.join(dir))?;
    }
    let config = "backend = 'disk:..'\naudit = { file = '../../etc/audit' }\n\
                  mounts = { '/m/' = 'sqlite:../odd/a\\b/m.db' }";
    fs::write(user.project.join("shown/v1/config"), config)?;
    symlink("v1", user.project.join("shown/current"))?;
    symlink("../shown/current/config", user.project.join("etc/config"))?;
    symlink("../shown/not-there-yet", user.project.join("etc/audit"))?;
    let mut mcp = user.mcp();
    mcp.call("write_file", json!({"file_path": "/m/a", "content": ""})).unwrap();
    for path in ["/current", "/v1", "/not-there-yet", "/odd"] {
        let refusal = mcp.call("delete", json!({"file_path": path})).unwrap_err();
        assert!(refusal.contains("denied"), "{path}: {refusal}");
    }
    mcp.call("write_file", json!({"file_path": "/v1/other", "content": ""})).unwrap();
    Ok(())
}

async fn a7_threads_are_shielded_in_a_run_that_has_none(_: String) -> Result<()> {
    for store in ["sqlite:threads.db", "disk:."] {
        let backend = format!("state:?checkpoints={store}");
        let user = User::new().with(&["--backend", &backend, "--mount", "/w/=disk:."]);
        as_user(&user, "ann").ok(&["write", "/a", "private"]);
        assert_eq!(user.ok(&["glob", "*"]), "");
    }
    Ok(())
}

async fn p5_storage_that_is_deleted_under_a_server_is_an_error(_: String) -> Result<()> {
    for (backend, tool) in [("sqlite:data/f.db", "write_file"), ("disk:data", "grep")] {
        let user = User::new().with(&["--backend", backend]);
        let data = user.project.join("data");
        fs::create_dir(&data)?;
        let mut mcp = user.mcp();
        let write = json!({"file_path": "/a", "content": "text"});
        mcp.call("write_file", write.clone()).unwrap();
        fs::remove_dir_all(&data)?;
        fs::create_dir(&data)?;
        let arguments = if tool == "grep" { json!({"pattern": "text"}) } else { write };
        let error = mcp.call(tool, arguments).unwrap_err();
        assert!(error.contains("was deleted"), "{error}");
    }
    Ok(())
}

async fn a_rotated_audit_file_is_begun_again(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'state:'\naudit = { file = 'audit' }");
    let mut mcp = user.mcp();
    fs::rename(user.home.join("audit"), user.home.join("audit.1"))?;
    mcp.call("write_file", json!({"file_path": "/after", "content": ""})).unwrap();
    assert!(fs::read_to_string(user.home.join("audit"))?.contains("/after"));
    Ok(())
}

async fn a2_a_delete_under_a_rule_is_one_transaction(_: String) -> Result<()> {
    let user = User::new().configured(&format!("backend = 'sqlite:f.db'\n{DENY_ENV}"));
    for name in ["a", "m", "z"] {
        user.ok(&["write", &format!("/d/{name}"), ""]);
    }
    // It stands for a kill half way.
    let stop = "CREATE TRIGGER stop BEFORE DELETE ON files WHEN old.path = '/d/m' BEGIN SELECT raise(ABORT, 'stop'); END";
    let url = format!("sqlite://{}", user.project.join("f.db").display());
    sqlx::SqliteConnection::connect(&url).await?.execute(stop).await?;
    assert_eq!(user.run(&["delete", "/d"]).status, 1);
    assert_eq!(user.ok(&["glob", "*"]), "/d/a\n/d/m\n/d/z\n");
    Ok(())
}

fn remote_under_a_rule() -> User {
    User::new().configured(&format!("backend = 'remote:.?via=env'\n{DENY_ENV}"))
}

async fn a3_a_denied_link_on_a_remote_is_not_named(_: String) -> Result<()> {
    let user = remote_under_a_rule();
    for name in [".env", "other"] {
        symlink("target", user.project.join(name))?;
    }
    for (dir, file) in [("hollow/deep", ".env"), ("shown/deep", "a")] {
        fs::create_dir_all(user.project.join(dir))?;
        fs::write(user.project.join(dir).join(file), "")?;
    }
    let listing = user.ok(&["call", "ls"]);
    assert!(
        listing.starts_with("/shown/\n[Links were not followed: /other")
            && !listing.contains("env"),
        "{listing}"
    );
    Ok(())
}

async fn a2_a_delete_under_a_rule_leaves_no_directory_on_a_remote(_: String) -> Result<()> {
    let user = remote_under_a_rule();
    for (dir, link) in [("d", "link"), ("protected", ".env")] {
        fs::create_dir_all(user.project.join(dir).join("empty"))?;
        fs::write(user.project.join(dir).join("a b"), "")?;
        symlink("nowhere", user.project.join(dir).join(link))?;
    }
    assert_eq!(user.ok(&["delete", "/d"]), "/d: 2 deleted\n");
    assert!(!user.project.join("d").exists());
    assert_eq!(user.run(&["delete", "/protected"]).status, 1);
    assert_eq!(fs::read_dir(user.project.join("protected"))?.count(), 3);
    Ok(())
}

async fn half_an_audit_line_spoils_no_later_record(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'state:'\naudit = { file = 'log' }");
    fs::write(user.home.join("log"), r#"{"format":1,"ti"#)?;
    user.ok(&["ls"]);
    user.ok(&["ls"]);
    let log = fs::read_to_string(user.home.join("log"))?;
    let parses: Vec<_> =
        log.lines().map(|line| serde_json::from_str::<Value>(line).is_ok()).collect();
    assert_eq!(parses, [false, true, true]);
    Ok(())
}

async fn a_tilde_is_the_home_directory(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'sqlite:~/m.db'\naudit = { file = '~/log' }");
    user.ok(&["write", "/a", "x"]);
    assert!(user.home.join("m.db").exists() && user.home.join("log").exists());
    assert_eq!(fs::read_dir(&user.project)?.count(), 0);
    Ok(())
}

async fn a_layout_that_is_not_what_it_seems_gets_a_warning(_: String) -> Result<()> {
    let warning = |user: User, command: &[&str]| user.run(command).stderr;
    assert_eq!(warning(User::new().configured(DENY_ENV), &["ls"]), "");
    let acme = User::new().with(&["--backend", "sqlite:f.db?namespace=acme"]);
    assert!(warning(acme, &["delete", "/", "--all"]).contains("add components"));
    if Need::Program("bwrap").meet().is_ok() {
        let nested = User::new().with(&["--mount", "/workspace/=sandbox:."]);
        assert!(warning(nested, &["ls"]).contains("/workspace/workspace/"));
    }
    Ok(())
}

async fn a_config_value_can_be_in_capitals_or_quotes(_: String) -> Result<()> {
    let user = User::new().configured(
        "backend = 'disk:.?sync=FALSE'\nread_only = 'False'\nquotas = [{ max_file_bytes = '1_0' }]\n\
         permissions = [{ operations = ['Write'], paths = ['/no'], mode = 'DENY' }]",
    );
    user.ok(&["write", "/a", "0123456789"]);
    assert!(user.run(&["write", "/a", "0123456789!"]).stderr.contains("limit of 10 bytes"));
    assert!(user.run(&["write", "/no", ""]).stderr.contains("permission denied"));
    let wrong = User::new().configured("quotas = [{ max_files = 'many' }]").run(&["ls"]);
    assert!(
        wrong.status == 2 && wrong.stderr.contains("line 1: expected a whole number"),
        "{wrong:?}"
    );
    Ok(())
}

/// The message is the one that bubblewrap prints on Ubuntu 24.04.
async fn apparmor_is_named_when_it_stops_the_sandbox(_: String) -> Result<()> {
    let bin = fresh_dir();
    let script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n";
    // Written by a child, so that no thread of ours that forks holds it open for writing.
    let write = ["-c", "printf %s \"$1\" > \"$2\"", "sh", script];
    std::process::Command::new("sh").args(write).arg(bin.join("bwrap")).status()?;
    fs::set_permissions(bin.join("bwrap"), fs::Permissions::from_mode(0o755))?;
    let ran = User::new().env("PATH", bin.to_str().unwrap()).run(&["--backend", "sandbox:.", "ls"]);
    assert!(ran.status == 2 && ran.stderr.contains("AppArmor"), "{ran:?}");
    Ok(())
}

async fn k3_a_file_that_is_a_mount_point_can_be_edited(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:."]);
    let (real, shown) = (user.home.join("real"), user.project.join("f"));
    fs::write(&real, "a long line")?;
    fs::write(&shown, "")?;
    let bind = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--bind",
        real.to_str().unwrap(),
        shown.to_str().unwrap(),
    ];
    let user = user.through(&bind);
    for (old, new, after) in
        [("long ", "", "a line"), ("line", "much longer one", "a much longer one")]
    {
        user.ok(&["edit", "/f", old, new]);
        assert_eq!(fs::read_to_string(&real)?, after);
    }
    assert!(user.run(&["delete", "/f"]).stderr.contains("mount point"));
    assert_eq!(fs::read_dir(&user.project)?.count(), 1);
    Ok(())
}

async fn a_full_disk_leaves_sqlite_able_to_delete_and_to_start(_: String) -> Result<()> {
    let user = User::new();
    let small_disk = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--size",
        "20000000",
        "--tmpfs",
        user.home.to_str().unwrap(),
    ];
    let mut mcp = user.clone().through(&small_disk).mcp();
    let mut write = |n: usize| {
        mcp.call(
            "write_file",
            json!({"file_path": format!("/memories/d/{n}"), "content": "x".repeat(300_000)}),
        )
    };
    let stored = (0..100).take_while(|n| write(*n).is_ok()).count();
    assert!((50..100).contains(&stored) && write(stored).unwrap_err().contains("full"), "{stored}");
    mcp.call("delete", json!({"file_path": "/memories/d"})).unwrap();
    mcp.call("write_file", json!({"file_path": "/memories/a", "content": "x".repeat(300_000)}))
        .unwrap();

    let fill = ["sh", "-c", "cat /dev/zero > ~/filler 2>/dev/null; exec \"$@\"", "sh"];
    fs::write(user.project.join("a"), "still here")?;
    let mut mcp = user.clone().through(&[&small_disk[..], &fill].concat()).mcp();
    assert_eq!(
        mcp.call("read_file", json!({"file_path": "/workspace/a"})).unwrap(),
        "1  still here"
    );
    assert!(mcp.call("ls", json!({"path": "/memories"})).unwrap_err().contains("full"));
    Ok(())
}
