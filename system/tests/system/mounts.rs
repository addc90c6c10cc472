//! Real programs in a mounted tree.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command},
};

use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    binary::{User, eventually},
    processes::backend_of,
    support::{Login, Need, fresh_dir, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    let layouts = [
        ("disk", "backend = 'disk:.'"),
        ("disk_under_a_quota", "backend = 'disk:.'\nquotas = [{max_files = 9999}]"),
        ("new_namespace_on_disk", "backend = 'disk:.?namespace=n'"),
        ("sqlite", "backend = 'sqlite:f.db'"),
    ];
    for (name, config) in layouts {
        let user = move || User::new().configured(config);
        let name = |test| format!("mounts::{name}::{test}");
        tests.add(name("f1_git_and_sqlite_work"), Need::Fuse, async move |_| {
            git_and_sqlite_work(&user())
        });
        tests.add(name("f1_the_shells_habits_work"), Need::Fuse, async move |_| {
            the_shells_habits_work(&user())
        });
        tests.add(name("f3_other_writers_are_seen"), Need::Fuse, async move |_| {
            other_writers_are_seen(&user())
        });
    }
    for (name, url) in [("disk", "disk:."), ("sqlite", "sqlite:f.db")] {
        let name = format!("mounts::{name}::f2_no_program_gets_round_a_rule");
        tests.add(name, Need::Fuse, async move |_| no_program_gets_round_a_rule(url));
    }
    add!(tests, Need::Fuse =>
        f2_f4_a_quota_and_a_read_only_mount_refuse_and_say_why,
        f1_a_new_namespace_has_room_and_is_not_made_by_a_look,
        f3_a_write_that_lost_a_race_is_kept_beside_the_winner,
        f3_an_open_file_never_hides_or_overwrites_another_writers,
        f5_a_kill_leaves_no_mount_and_each_file_whole,
        f5_a_mount_that_would_hide_or_hold_itself_is_refused,
    );
    add!(tests, Need::Shared(Service::Minio) => f1_a_script_on_s3_works_on_a_file_in_a_database);
}

/// `agentfs mount`, while it runs.
pub(crate) struct Mount {
    server: Child,
    stderr: BufReader<ChildStderr>,
    pub(crate) dir: PathBuf,
    user: User,
}

impl Mount {
    pub(crate) fn start(user: &User) -> Self {
        let dir = fresh_dir().canonicalize().unwrap();
        let mut server = user.spawn(&["mount", dir.to_str().unwrap()]);
        let (mut stderr, mut first) =
            (BufReader::new(server.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut first).unwrap();
        assert!(first.contains("mounted at"), "{first}");
        Self { server, stderr, dir, user: user.clone() }
    }

    /// Gives whether the script succeeded, and all that it printed.
    fn try_run(&self, script: &str) -> (bool, String) {
        let script = format!("exec 2>&1; set -e; cd \"$0\"\n{script}");
        let ran = self.user.command("bash").args(["-c", &script]).arg(&self.dir).output().unwrap();
        (ran.status.success(), String::from_utf8_lossy(&ran.stdout).into_owned())
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        let (is_ok, output) = self.try_run(script);
        assert!(is_ok, "{script}\n{output}");
        output
    }

    /// Gives what it has said since it started.
    pub(crate) fn stop(mut self) -> String {
        Command::new("kill").arg(self.server.id().to_string()).status().unwrap();
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        assert!(self.server.wait().unwrap().success() && !is_mounted(&self.dir), "{said}");
        said
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = self.server.kill().and(self.server.wait());
    }
}

fn is_mounted(dir: &Path) -> bool {
    fs::read_to_string("/proc/self/mountinfo").unwrap().contains(dir.to_str().unwrap())
}

fn git_and_sqlite_work(user: &User) -> Result<()> {
    let mount = Mount::start(user);
    mount.run(
        r#"git init -q repo && cd repo && git config user.name A && git config user.email a@example.com
        mkdir src; for n in $(seq 20); do seq $n > src/$n; done
        git add . && git commit -qm one && git checkout -qb next
        git mv src lib && echo more >> lib/1 && git commit -qam two && git gc -q
        git checkout -q - && test -f src/20 && test ! -e lib
        cd .. && python3 -c '
import sqlite3
for mode in ["delete", "wal"]:
    first, second = sqlite3.connect(mode), sqlite3.connect(mode)
    first.execute(f"pragma journal_mode = {mode}")
    first.execute("create table t (x)")
    for n in range(10):
        with [first, second][n % 2] as db:
            db.execute("insert into t values (zeroblob(9000))")
    first.close(), second.close()'"#,
    );
    assert_eq!(mount.stop(), "");

    let check = r#"cd repo && git fsck --no-progress && git status --short && git log --format=%s next
        cd .. && for db in delete wal; do python3 -c '
import sqlite3, sys
print(*sqlite3.connect(sys.argv[1]).execute("select count(*), * from t, pragma_integrity_check").fetchone()[::2])' $db; done"#;
    assert_eq!(Mount::start(user).run(check), "two\none\n10 ok\n10 ok\n");
    Ok(())
}

fn the_shells_habits_work(user: &User) -> Result<()> {
    let mount = Mount::start(user);
    for (script, prints) in [
        ("echo a > f; echo b >> f; sed -i s/a/c/ f; cat f", "c\nb\n"),
        ("mkdir -p d/e; ls d; echo x > d/e/g; rm d/e/g; ls d; rmdir d/e; ls d", "e\ne\n"),
        ("echo x > d/x; rmdir d 2>/dev/null || echo kept; mv d d2; cat d2/x", "kept\nx\n"),
        ("a=$(stat -c %y .); sleep .02; echo > new; test \"$a\" != \"$(stat -c %y .)\"", ""),
        ("for n in $(seq 30); do echo text > t; : > t; stat -c %s t; done | uniq; rm t", "0\n"),
        ("mkdir full; : > full/y; mv -T d2 full 2>/dev/null || ls full", "y\n"),
        (
            "printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run; ln -s run l; ./l",
            "ran\nran\n",
        ),
        ("exec 3<>open; rm open; echo still >&3; stat -L -c %s,%h /dev/fd/3", "6,0\n"),
        ("exec 3>log; echo 1 >&3; mv log old; echo 2 >&3; exec 3>&-; cat old", "1\n2\n"),
        ("touch -d @1000000000 f; cp -p f g; mv g h; stat -c %Y h", "1000000000\n"),
        ("truncate -s 3 f; truncate -s 5 f; od -An -c f | tr -s ' '", " c \\n b \\0 \\0\n"),
        (
            "mkdir big; cd big; seq 700 | xargs touch; ls | wc -l; cd ..; rm -r big; test ! -e big",
            "700\n",
        ),
        ("tar cf - d2 run | (mkdir t; cd t; tar xf -); diff -r d2 t/d2; t/run", "ran\n"),
    ] {
        assert_eq!(mount.run(script), prints, "{script}");
    }
    assert_eq!(mount.stop(), "");
    assert_eq!(user.ok(&["read", "/old"]), "1\n2\n");
    assert_eq!(Mount::start(user).run("./run"), "ran\n");
    Ok(())
}

fn other_writers_are_seen(user: &User) -> Result<()> {
    let mount = Mount::start(user);
    mount.run("echo old > f; cat f; test ! -e g; exec 3>>log; echo 1 >&3");
    for (path, text) in [("/f", "new\n"), ("/g", "made\n")] {
        user.ok(&["write", path, text]);
    }
    eventually("the changes show", || mount.try_run("cat f g").1 == "new\nmade\n");
    Ok(())
}

fn no_program_gets_round_a_rule(url: &str) -> Result<()> {
    let user = User::new().with(&["--backend", url]);
    for path in ["/app/.env", "/app/main", "/docs/rules"] {
        user.ok(&["write", path, if path.ends_with("env") { "SECRET\n" } else { "text\n" }]);
    }
    let log = fresh_dir().join("audit.jsonl");
    let ruled = user.clone().configured(&format!(
        "audit.file = {log:?}\npermissions = [
            {{operations = ['read', 'write'], paths = ['/app/**/.env'], mode = 'deny'}},
            {{operations = ['write'], paths = ['/docs/**'], mode = 'deny'}}]"
    ));
    let mount = Mount::start(&ruled);
    assert_eq!(mount.run("ls -A app; grep -rh . ."), "main\ntext\ntext\n");
    for script in [
        "cat app/.env",
        "ln -s app/.env l; cat l",
        "ln app/.env hard",
        "mv app out",
        "echo x > app/.env",
        "echo x > new; mv -f new app/.env",
        "mkdir pre; echo x > pre/.env; mv pre app/pre",
        "echo x >> docs/rules",
        "ln docs/rules mine",
        "truncate -s 0 docs/rules",
        "chmod 777 docs/rules",
        "mkdir docs/more",
        "rm -f docs/rules",
        "mv docs gone",
        "mkdir made; ln -s x made/.env; mv made app/made",
    ] {
        let (is_ok, output) = mount.try_run(script);
        assert!(!is_ok && !output.contains("SECRET"), "{script}: {output}");
    }
    mount.run("echo changed > app/main");
    assert!(mount.stop().contains("/app/.env: permission denied"));
    assert_eq!(
        user.ok(&["read", "/app/.env"]) + &user.ok(&["read", "/docs/rules"]),
        "SECRET\ntext\n"
    );
    let is_change = |line: &&str| line.contains("\"write\"") || line.contains("\"upload\"");
    let log = fs::read_to_string(log)?;
    assert!(
        log.lines().filter(is_change).any(|it| it.contains("/app/main") && it.contains("\"ok\""))
    );
    Ok(())
}

async fn f2_f4_a_quota_and_a_read_only_mount_refuse_and_say_why(_: String) -> Result<()> {
    let config = "backend = 'disk:.'\nquotas = [{path = '/q', max_total_bytes = 10}]\n\
                  [mounts]\n'/ro/' = 'state:?read_only=true'";
    let user = User::new().configured(config);
    let mount = Mount::start(&user);
    mount.run("mkdir q; echo small > q/f; seq 100 > large");
    for script in ["cp large q/f", "cp large q/new", "mv large q/", "ln large q/", "touch ro/f"] {
        assert!(!mount.try_run(script).0, "{script}");
    }
    let said = mount.stop();
    assert!(
        said.contains("/q/new: would pass the quota") && said.contains("it is read-only"),
        "{said}"
    );
    assert_eq!(user.ok(&["grep", "-E", ".", "/q"]), "/q/f:1:small\n");
    Ok(())
}

async fn f3_a_write_that_lost_a_race_is_kept_beside_the_winner(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sqlite:f.db"]);
    let mount = Mount::start(&user);
    let other =
        format!("{} --backend sqlite:{}/f.db", *crate::binary::BINARY, user.project.display());
    // The other writer must not inherit the handle, since its closing would save the file.
    mount.run(&format!(
        r#"echo 0 > log; echo 0 > f; python3 -c '
import os
log, f = os.open("log", os.O_WRONLY | os.O_APPEND), os.open("f", os.O_WRONLY)
os.system("{other} write /log 1 --append; {other} write /f theirs")
os.write(log, b"2"), os.write(f, b"ours"), os.close(log)
try: os.close(f)
except OSError: pass
else: raise SystemExit("it was not told")'"#
    ));
    assert!(mount.stop().contains("What the program wrote is in /f.conflict-"));
    assert_eq!(
        user.ok(&["download", "/log", "-"]) + &user.ok(&["download", "/f", "-"]),
        "0\n12theirs"
    );
    assert!(user.ok(&["grep", "ours"]).starts_with("/f.conflict-"));
    Ok(())
}

async fn f3_an_open_file_never_hides_or_overwrites_another_writers(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sqlite:f.db"]);
    let mount = Mount::start(&user);
    let other =
        format!("{} --backend sqlite:{}/f.db", *crate::binary::BINARY, user.project.display());
    let script = format!(
        r#"echo 1 > log; echo old > f; python3 -c '
import os
log, f = os.open("log", os.O_WRONLY | os.O_APPEND), os.open("f", os.O_RDONLY)
os.system("{other} write /log theirs --append; {other} write /f new")
os.rename("log", "moved"), os.write(log, b" ours"), os.close(log)
print(open("f").read(3))'"#
    );
    assert_eq!(mount.run(&script), "new\n");
    mount.stop();
    assert_eq!(user.ok(&["download", "/moved", "-"]), "1\ntheirs ours");
    Ok(())
}

async fn f5_a_kill_leaves_no_mount_and_each_file_whole(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "sqlite:f.db"]);
    user.ok(&["write", "/f", "whole\n"]);
    let mut mount = Mount::start(&user);
    mount.try_run(&format!(
        r#"python3 -c '
import os
for name in ["f", "new"]:
    os.write(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), b"half")
os.kill({}, 9)'"#,
        mount.server.id()
    ));
    mount.server.wait()?;
    eventually("the mount goes", || !is_mounted(&mount.dir));
    assert_eq!(user.ok(&["grep", "-E", "."]), "/f:1:whole\n");
    Ok(())
}

async fn f5_a_mount_that_would_hide_or_hold_itself_is_refused(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "disk:."]);
    fs::create_dir(user.project.join("inside"))?;
    for (dir, says) in
        [("inside", "would show"), (".", "is not empty"), ("none", "cannot be mounted")]
    {
        let ran = user.run(&["mount", dir]);
        assert!(ran.status == 2 && ran.stderr.contains(says), "{ran:?}");
    }
    Ok(())
}

async fn f1_a_script_on_s3_works_on_a_file_in_a_database(url: String) -> Result<()> {
    Need::Fuse.meet().map_err(anyhow::Error::msg)?;
    let skills = format!("/skills/={}", backend_of(Service::Minio, &url, &unique()));
    let user = User::new().logged_in(&Login::parse(&url));
    let user = user.with(&["--backend", "sqlite:f.db", "--mount", &skills]);
    let script =
        "#!/usr/bin/env python3\nprint(sum(int(row.split(',')[1]) for row in open('sales.csv')))\n";
    user.ok(&["write", "/skills/sum.py", script]);
    user.ok(&["write", "/sales.csv", "a,1\nb,2\n"]);
    let mount = Mount::start(&user);
    mount.run("skills/sum.py > total; mv total skills/");
    mount.stop();
    assert_eq!(user.ok(&["read", "/skills/total"]), "3\n");
    Ok(())
}

async fn f1_a_new_namespace_has_room_and_is_not_made_by_a_look(_: String) -> Result<()> {
    let user = User::new().configured("backend = 'disk:.?namespace=n'");
    let (succeeded, printed) = Mount::start(&user).try_run("df .; ls -l");
    assert!(succeeded, "{printed}");
    assert_eq!(user.on_host("ls"), "");
    Ok(())
}
