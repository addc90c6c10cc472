//! Commands that see every mount and obey every rule. Each test runs by FUSE and by sync.

use std::{fs, thread};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::Service;

use crate::{
    Tests, add,
    binary::{User, eventually},
    processes::backend_of,
    support::{Login, Need, fresh_dir, unique},
};

pub(crate) const NO_ENV: &str = "[[permissions]]\noperations = ['read', 'write']\npaths = ['/workspace/**/.env']\nmode = 'deny'\n";

/// Adds each test for each of the ways. It is given the way, and the URL of the server that it needs.
macro_rules! in_ways {
    ($tests:ident, $ways:expr, $need:expr => $($test:ident),+ $(,)?) => {
        for way in $ways {
            let fuse = if way == "fuse" { Need::Fuse } else { Need::Nothing };
            $(let name = format!("{}::{way}::{}", &module_path!()["system::".len()..], stringify!($test));
            let needs = [$need, fuse, Need::Program("bwrap")];
            $tests.add_needing(name, needs, async move |url| $test(way, url));)+
        }
    };
}
pub(crate) use in_ways;

pub(crate) const EVERY_WAY: [&str; 3] = ["guard", "fuse", "sync"];
/// The ways that serve a draft, a quota, or a mount inside the workspace.
pub(crate) const SERVED: [&str; 2] = ["fuse", "sync"];

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        x6_commands_and_tools_see_each_others_changes_at_once,
        x6_git_and_sqlite_work_in_a_database,
        x6_a_disk_keeps_its_modes_links_and_large_files,
        x7_no_command_gets_or_changes_a_denied_file,
        x7_rules_bind_the_scratch_and_read_only_directories,
        x7_the_audit_has_what_a_command_changed_and_its_exit_code,
        f3_a_command_and_another_writer_both_keep_their_bytes,
        f5_a_kill_leaves_whole_files_no_process_and_no_mount,
        x8_a_job_in_the_background_writes_to_a_store,
        x8_a_mount_point_that_the_host_removes_is_made_again,
        x9_scratch_under_a_rule_is_bounded_too,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        x6_mounts_may_be_nested_read_only_or_hidden,
        x7_a_refusal_is_told_and_loses_nothing,
    );
    in_ways!(tests, EVERY_WAY, Need::Shared(Service::Minio) =>
        x6_a_script_on_s3_works_on_a_csv_in_postgres,
    );
    in_ways!(tests, EVERY_WAY, Need::Private(Service::Postgres) =>
        c3_a_mount_that_is_down_stops_no_command,
    );
    add!(tests, Need::Program("bwrap") =>
        x7_what_cannot_be_confined_does_not_start,
        x6_unconfined_commands_see_mounts_only_under_their_rules,
    );
}

/// `rest` is the config file's other keys, and then its tables.
pub(crate) fn confined(way: &str, rest: &str) -> User {
    User::new()
        .configured(&format!("backend = 'sandbox:.?mounts={way}'\nconfine_commands = true\n{rest}"))
}

fn database() -> String {
    format!("sqlite:{}/f.db", fresh_dir().display())
}

fn x6_commands_and_tools_see_each_others_changes_at_once(way: &str, _: String) -> Result<()> {
    let mut mcp = confined(way, &format!("mounts = {{'/m/' = '{}'}}\n{NO_ENV}", database())).mcp();
    for dir in ["/m", "/workspace", "/tmp", "/notes"] {
        let file = format!("{dir}/d/f");
        for round in 0..3 {
            mcp.script(&format!("test ! -e {file}"));
            mcp.write(&file, &format!("tool {round}\n"));
            assert_eq!(
                mcp.script(&format!("cat {file}; echo more >> {file}")),
                format!("tool {round}\n")
            );
            assert_eq!(mcp.read(&file).unwrap(), format!("1  tool {round}\n2  more"));
            mcp.write(&file, "same size\nx\n");
            assert_eq!(mcp.script(&format!("cat {file}; : > {file}")), "same size\nx\n");
            assert!(mcp.read(&file).unwrap().contains("empty"));
            mcp.call("delete", json!({"file_path": file})).unwrap();
        }
        mcp.script(&format!("cd {dir}; mkdir -p a/b e; echo 1 > a/b/c; mv a z; touch t"));
        assert_eq!(mcp.read(&format!("{dir}/z/b/c")).unwrap(), "1  1");
        mcp.script(&format!("cd {dir}; mkdir -p x/y; echo 1 | tee x/y/a > x/y/b; rm x/y/a"));
        mcp.call("delete", json!({"file_path": format!("{dir}/x")})).unwrap();
        mcp.script(&format!("cd {dir}; test ! -e x"));
        mcp.script(&format!("cd {dir}; rm z/b/c; rm t; mkdir t; echo 2 > t/u"));
        mcp.script(&format!("cd {dir}; test -d e -a -d z/b; rm -r z t; echo 3 > t"));
        assert!(mcp.read(&format!("{dir}/z/b/c")).is_err());
        assert_eq!(mcp.read(&format!("{dir}/t")).unwrap(), "1  3");
    }
    assert_eq!(mcp.close(), "");
    Ok(())
}

fn x6_a_script_on_s3_works_on_a_csv_in_postgres(way: &str, url: String) -> Result<()> {
    let postgres = Need::Shared(Service::Postgres).meet().map_err(anyhow::Error::msg)?;
    let skills = backend_of(Service::Minio, &url, &unique());
    let data = backend_of(Service::Postgres, &postgres, &unique());
    let mounts = format!("mounts = {{'/skills/' = '{skills}', '/memories/' = '{data}'}}");
    let user = confined(way, &mounts).logged_in(&Login::parse(&url));
    let script = "#!/usr/bin/env python3\nimport csv\n\
                  total = sum(int(row[1]) for row in csv.reader(open('/memories/sales.csv')))\n\
                  print(total, file=open('/memories/total', 'a'))\n";
    user.ok(&["write", "/skills/sum.py", script]);
    user.ok(&["write", "/memories/sales.csv", "a,1\nb,2\n"]);
    user.ok(&["exec", "python3 /skills/sum.py && /skills/sum.py"]);
    assert_eq!(User::new().ok(&["--backend", &data, "read", "/total"]), "3\n3\n");
    Ok(())
}

fn x6_git_and_sqlite_work_in_a_database(way: &str, _: String) -> Result<()> {
    let user = confined(way, &format!("mounts = {{'/m/' = '{}'}}", database()));
    let mut mcp = user.mcp();
    mcp.script("git config --global user.name A; git config --global user.email a@example.com");
    mcp.script(
        "git init -q /m/r; cd /m/r; mkdir src; for n in $(seq 20); do seq $n > src/$n; done",
    );
    mcp.script("cd /m/r; git add .; git commit -qm one; git mv src lib; git commit -qm two");
    mcp.script("cd /m/r; git gc -q");
    let insert = "python3 -c \"import sqlite3\ndb = sqlite3.connect('/m/db')\n\
                  db.executescript('pragma journal_mode = wal; create table if not exists t (x); \
                  insert into t values (zeroblob(9000))')\n\
                  print(*db.execute('select count(*), * from pragma_integrity_check, t').fetchone()[:2])\"";
    assert_eq!(mcp.script(insert) + &mcp.script(insert), "1 ok\n2 ok\n");
    drop(mcp);
    let mut again = user.mcp();
    let check = "cd /m/r; git fsck --no-progress; git status --short; git log --format=%s";
    assert_eq!(again.script(check) + &again.script(insert), "two\none\n3 ok\n");
    Ok(())
}

fn x6_a_disk_keeps_its_modes_links_and_large_files(way: &str, _: String) -> Result<()> {
    let user = confined(way, NO_ENV);
    let on_host = |script: &str| user.on_host(script);
    let describe =
        "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cksum big old; stat -c %Y old";
    on_host("mkdir -m 750 empty; echo 1 > old; chmod 444 old; ln -s old l; truncate -s 70M big");
    let mut mcp = user.mcp();
    assert_eq!(mcp.script(describe), on_host(describe));
    for change in [
        "echo 2 > new; mv -f new old; chmod 400 old; touch -d @1000000000 old; ln -sfn empty l",
        "echo end >> big; mkdir -p d/e; chmod 700 empty; echo x > d/run; chmod 751 d/run",
        "rm l; mkdir l; rm -r d; ln -s l d; rmdir empty",
    ] {
        assert_eq!(mcp.script(&format!("{change}; {describe}")), on_host(describe), "{change}");
    }
    mcp.script("echo 0 > f; ln f g");
    mcp.call(
        "edit_file",
        json!({"file_path": "/workspace/f", "old_string": "0", "new_string": "1"}),
    )
    .unwrap();
    assert_eq!(mcp.script("cat f g; rm f g"), "1\n0\n");
    on_host("echo 0 > a; ln a b; ln a c; ln a e");
    mcp.script("rm a b; echo 1 > a; echo 2 > b; rm c e");
    assert_eq!(on_host("cat a b; ls"), "1\n2\na\nb\nbig\nd\nl\nold\n");
    on_host("rm d; echo 3 > d; chmod 600 old; echo more >> big; rmdir l");
    assert_eq!(mcp.script(describe), on_host(describe));
    Ok(fs::remove_dir_all(&user.project)?)
}

fn x6_mounts_may_be_nested_read_only_or_hidden(way: &str, _: String) -> Result<()> {
    let (docs, outside) = (fresh_dir(), fresh_dir());
    fs::write(docs.join("a"), "docs\n")?;
    let user = confined(
        way,
        &format!(
        "permissions = [{{operations = ['read', 'write'], paths = ['/hidden/**'], mode = 'deny'}}]
        [mounts]
        '/workspace/in/side/' = 'state:'
        '/deep/docs/' = 'disk:{}?read_only=true'
        '/deep/docs/notes/' = 'state:'
        '/deep/er/disk/' = 'disk:{}'
        '/hidden/' = 'state:'",
        docs.display(), outside.display()
    ),
    );
    let mut mcp = user.mcp();
    mcp.script("for d in in/side /deep/docs/notes /deep/er/disk; do cp /deep/docs/a $d/b; done");
    for dir in ["/workspace/in/side", "/deep/docs/notes", "/deep/er/disk"] {
        assert_eq!(mcp.read(&format!("{dir}/b")).unwrap(), "1  docs");
    }
    assert!(mcp.execute("touch /deep/docs/new").contains("Read-only file system"));
    assert!(mcp.execute("echo x > /hidden/f").contains("/hidden/f: permission denied"));
    // A link on the way to a mount point would be followed on the host.
    for dir in ["/workspace/in", "/deep", "/deep/er"] {
        assert!(mcp.execute(&format!("mv {dir} {dir}2 2>&1")).contains("busy"), "{dir}");
    }
    assert_eq!(fs::read_dir(docs)?.count(), 1);
    Ok(())
}

pub(crate) fn try_to_reach_the_secret(user: &User) {
    fs::create_dir(user.project.join("app")).unwrap();
    fs::write(user.project.join("app/.env"), "SECRET\n").unwrap();
    fs::write(
        user.project.join("app/test_a.py"),
        "import unittest\nclass T(unittest.TestCase):\n  def test(self): pass\n",
    )
    .unwrap();
    let (mut mcp, host) = (user.mcp(), user.project.display());
    assert!(mcp.script("cd app; python3 -m unittest").ends_with("OK\n"));
    for command in [
        "cat app/.env".to_owned(),
        "grep -r . /workspace; find . -name .env".into(),
        "ln -s app/.env l; cat l; echo x > l".into(),
        "ln -s /workspace/app/.env /tmp/l; cat /tmp/l; echo x >> /tmp/l".into(),
        "ln app/.env hard; cat hard; echo x > hard".into(),
        "echo x > new; ln -f new app/.env; mv -f new app/.env".into(),
        "mv app out; cat out/.env; mv app /tmp/out; cat /tmp/out/.env".into(),
        format!("cat {host}/app/.env /proc/1/root{host}/app/.env; echo x > {host}/app/.env"),
        "tar cf - . | strings".into(),
        "chmod 0 app/.env; truncate -cs 0 app/.env; rm -rf app".into(),
    ] {
        let reply = mcp.execute(&command);
        assert!(!reply.contains("SECRET"), "{command}: {reply}");
        assert_eq!(
            fs::read_to_string(user.project.join("app/.env")).unwrap(),
            "SECRET\n",
            "{command}"
        );
    }
    let found = mcp.call("grep", json!({"pattern": "SECRET", "path": "/"})).unwrap();
    assert!(found.starts_with("No matches"), "{found}");
}

fn x7_no_command_gets_or_changes_a_denied_file(way: &str, _: String) -> Result<()> {
    try_to_reach_the_secret(&confined(way, NO_ENV));
    // The project is also inside a folder of programs, as one in /usr/src is.
    let mut user = User::new();
    let top = std::mem::replace(&mut user.project, fresh_dir()).canonicalize()?;
    user.project = top.join("src");
    fs::create_dir(&user.project)?;
    let backend = format!("backend = 'sandbox:.?mounts={way}&programs={}'", top.display());
    let user = user.configured(&format!("{backend}\nconfine_commands = true\n{NO_ENV}"));
    try_to_reach_the_secret(&user);
    assert_eq!(user.run(&["read", &format!("{}/app/.env", user.project.display())]).status, 1);
    Ok(())
}

fn x7_rules_bind_the_scratch_and_read_only_directories(way: &str, _: String) -> Result<()> {
    let extra = fresh_dir();
    fs::write(extra.join("open"), "open\n")?;
    fs::write(extra.join("a.key"), "SECRET\n")?;
    let mut mcp = User::new()
        .configured(&format!(
            "backend = 'sandbox:.?lasting=true&mounts={way}&ro={}:/opt/extra'\nconfine_commands = true
            permissions = [{{operations = ['read', 'write'], paths = ['/**/*.key'], mode = 'deny'}}]",
            extra.display()
        ))
        .mcp();
    assert_eq!(
        mcp.script("cat /opt/extra/*; mkdir /new; echo 1 > /new/a; cp /new/a /tmp"),
        "open\n"
    );
    assert_eq!(mcp.read("/new/a").unwrap() + &mcp.read("/tmp/a").unwrap(), "1  11  1");
    // Making the kernel look again must not take a job's directory or its mounts from under it.
    mcp.script("mkfifo /tmp/go /tmp/at; cd /new; (read < /tmp/go; /bin/pwd > /tmp/at) &");
    assert_eq!(mcp.script("ls /new; echo > /tmp/go; cat /tmp/at"), "a\n/new\n");
    for file in ["/b.key", "/tmp/b.key"] {
        assert!(mcp.execute(&format!("echo x > {file}")).contains(&format!("Refused: {file}")));
        assert!(mcp.execute(&format!("cat {file}")).ends_with("[exit code 1]"));
    }
    Ok(())
}

fn x7_a_refusal_is_told_and_loses_nothing(way: &str, _: String) -> Result<()> {
    let mut mcp = confined(
        way,
        &format!(
            "mounts = {{'/m/' = '{}'}}
        quotas = [{{path = '/m', max_total_bytes = 10}}, {{path = '/workspace/q', max_files = 1}}]
        permissions = [{{operations = ['write'], paths = ['/workspace/ask'], mode = 'interrupt'}}]",
            database()
        ),
    )
    .mcp();
    mcp.script("echo small > /m/f; seq 100 > large; mkdir q; echo 1 > q/one");
    for (command, says) in [
        ("seq 100 > /m/f; true", "/m/f: would pass the quota"),
        ("mv large /m/", "/m/large: would pass the quota"),
        ("touch q/two", "/workspace/q/two: would pass the quota"),
        ("mv large q/", "would pass the quota"),
        ("mv large /m/ && ln -s /m/large large", "/m/large: would pass the quota"),
        ("mv large q/1 && : > large", "would pass the quota"),
        (
            "mv q/one q/two && echo 2 > q/one && mv large q/1; mv q/two q/one",
            "would pass the quota",
        ),
        ("mv large /m/ && echo more >> /m/large && echo new > large", "would pass the quota"),
        ("echo x > ask", "/workspace/ask: needs a person's approval"),
    ] {
        let reply = mcp.execute(command);
        assert!(reply.contains("[Refused: ") && reply.contains(says), "{command}: {reply}");
        assert_eq!(
            mcp.script("cat /m/* q/*; ls; wc -l < large"),
            "small\n1\nlarge\nq\n100\n",
            "{command}"
        );
    }
    mcp.script("mv /m/f /m/g; mv q/one q/two");
    assert_eq!(mcp.read("/m/g").unwrap() + &mcp.read("/workspace/q/two").unwrap(), "1  small1  1");
    Ok(())
}

fn x7_the_audit_has_what_a_command_changed_and_its_exit_code(way: &str, _: String) -> Result<()> {
    for has_text in [false, true] {
        let log = fresh_dir().join("audit");
        let user = confined(way, &format!("audit = {{file = {log:?}, command_text = {has_text}}}"));
        fs::write(user.project.join("old"), "")?;
        let (mut mcp, command) = (user.mcp(), "echo x > new; rm old; exit 3");
        mcp.write("/workspace/by-tool", "");
        mcp.execute(command);
        let log = fs::read_to_string(log)?;
        let records: Vec<Value> =
            log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let of = |operations: &'static [&str]| {
            records.iter().filter(move |it| operations.iter().any(|op| it["operation"] == *op))
        };
        let [ran] = of(&["execute"]).collect::<Vec<_>>()[..] else { panic!("{log}") };
        assert_eq!(
            (&ran["exit_code"], ran["command"].as_str()),
            (&json!(3), has_text.then_some(command))
        );
        let changes = of(&["write", "upload", "delete"]).filter(|it| it["outcome"] == "ok");
        let changes: Vec<_> = changes
            .map(|it| (it["path"].as_str().unwrap(), it["trace_id"] == ran["trace_id"]))
            .collect();
        assert_eq!(
            changes,
            [("/workspace/by-tool", false), ("/workspace/new", true), ("/workspace/old", true)],
            "{log}"
        );
    }
    Ok(())
}

fn f3_a_command_and_another_writer_both_keep_their_bytes(way: &str, _: String) -> Result<()> {
    let url = database();
    let (user, other) = (
        confined(way, &format!("mounts = {{'/m/' = '{url}'}}")).unguarded(),
        User::new().with(&["--backend", &url]),
    );
    let mut mcp = user.mcp();
    mcp.script("echo 0 > /m/log; echo 0 > /m/f");
    let command = "python3 -c \"import os, time
log, f = open('/m/log', 'a'), open('/m/f', 'r+')
open('begun', 'w')
while not os.path.exists('go'): time.sleep(.02)
log.write('2'), log.close(), f.write('ours'), f.close()\"";
    let id = mcp.start("execute", json!({"command": command}));
    eventually("the command began", || user.project.join("begun").exists());
    other.ok(&["write", "/log", "1", "--append"]);
    other.ok(&["write", "/f", "theirs"]);
    fs::write(user.project.join("go"), "")?;
    let reply = mcp.reply(id).unwrap();
    if way == "sync" {
        let draft = crate::synced::parked(&reply);
        assert_eq!(mcp.script("cat /m/log /m/f; echo"), "0\n1theirs\n");
        assert_eq!(user.ok(&["--draft", &draft, "download", "/m/f", "-"]), "ours");
        assert_eq!(user.ok(&["--draft", &draft, "download", "/m/log", "-"]), "0\n12");
        return Ok(());
    }
    assert!(reply.contains("What the program wrote is in /m/f.conflict-"), "{reply}");
    assert_eq!(mcp.script("cat /m/log /m/f /m/f.conflict-*; echo"), "0\n12theirsours\n");
    Ok(())
}

fn f5_a_kill_leaves_whole_files_no_process_and_no_mount(way: &str, _: String) -> Result<()> {
    for lasting in [false, true] {
        let temp = fresh_dir().canonicalize()?;
        let user =
            User::new().unguarded().env("TMPDIR", temp.to_str().unwrap()).configured(&format!(
                "backend = 'sandbox:.?mounts={way}&lasting={lasting}'\nmounts = {{'/m/' = '{}'}}",
                database()
            ));
        let mut mcp = user.mcp();
        mcp.write("/m/f", "whole\n");
        let command = "setsid flock lock sleep 60 & python3 -c \"import os, time
for name in ['/m/f', '/m/new']: os.write(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), b'half')
open('begun', 'w'), time.sleep(60)\"";
        mcp.start("execute", json!({"command": command}));
        let is_free =
            || fs::File::open(user.project.join("lock")).is_ok_and(|it| it.try_lock().is_ok());
        eventually("the command began", || user.project.join("begun").exists() && !is_free());
        mcp.child.kill()?;
        eventually("the processes ended", is_free);
        let mounts = || fs::read_to_string("/proc/self/mountinfo").unwrap();
        eventually("the mount went", || !mounts().contains(temp.to_str().unwrap()));
        assert_eq!(user.ok(&["grep", "-E", ".", "/m"]), "/m/f:1:whole\n");
        eventually("nothing is left", || fs::read_dir(&temp).unwrap().count() == 0);
    }
    Ok(())
}

fn x8_a_job_in_the_background_writes_to_a_store(way: &str, _: String) -> Result<()> {
    let user = User::new().unguarded().configured(&format!(
        "backend = 'sandbox:.?mounts={way}&lasting=true'\nmounts = {{'/m/' = '{}'}}",
        database()
    ));
    let mut mcp = user.mcp();
    mcp.script("mkfifo /tmp/in /tmp/done; (while read -r n < /tmp/in; do echo $n; echo > /tmp/done; done) >> /m/log &");
    mcp.script("echo 1 > /tmp/in; read < /tmp/done");
    assert_eq!(mcp.read("/m/log").unwrap(), "1  1");
    mcp.call("write_file", json!({"file_path": "/m/log", "content": "tool\n", "append": true}))
        .unwrap();
    mcp.script(
        "(until [ -e go ]; do sleep .02; done; echo 2 > /tmp/in; read < /tmp/done; : > done) &",
    );
    fs::write(user.project.join("go"), "")?;
    eventually("the job wrote", || user.project.join("done").exists());
    drop(mcp);
    assert_eq!(user.ok(&["read", "/m/log"]), "1\ntool\n2\n");
    Ok(())
}

fn x8_a_mount_point_that_the_host_removes_is_made_again(way: &str, _: String) -> Result<()> {
    let user = confined(&format!("{way}&lasting=true"), "mounts = {'/notes/' = 'state:'}")
        .unguarded()
        .env("TMPDIR", fresh_dir().to_str().unwrap());
    let mut mcp = user.mcp();
    mcp.script("echo 1 > /notes/a");
    // As a cleaner of temporary files would.
    user.on_host("find $TMPDIR -xdev -name notes -empty -delete");
    let reply = mcp.execute("cat /notes/a");
    assert!(reply.starts_with("1\n") && reply.contains("removed on the host"), "{reply}");
    Ok(())
}

fn x9_scratch_under_a_rule_is_bounded_too(way: &str, _: String) -> Result<()> {
    let rule = NO_ENV.replace("/workspace", "");
    let mut mcp = confined(&format!("{way}&max_scratch_bytes=5000000"), &rule).mcp();
    mcp.script("head -c 9M /dev/zero > big; sleep .3");
    let reply =
        mcp.execute("for n in $(seq 300); do head -c 1M /dev/zero > /tmp/$n; sleep .02; done");
    assert!(reply.contains("passed 5000000 bytes"), "{reply}");
    Ok(())
}

fn c3_a_mount_that_is_down_stops_no_command(way: &str, _: String) -> Result<()> {
    let mut server = xtask::Server::start(Service::Postgres, xtask::Setup::default())?;
    let url = format!("{}?namespace=n&request_timeout=1", server.url());
    let mut mcp = confined(way, &format!("mounts = {{'/m/' = '{url}'}}")).mcp();
    mcp.script("echo kept > /m/f");
    server.crash();
    let reply = mcp.execute("echo works; echo x > /m/g");
    assert!(reply.starts_with("works\n") && reply.contains("[Refused: /m"), "{reply}");
    server.restart()?;
    eventually("the mount is back", || mcp.execute("cat /m/f") == "kept\n[exit code 0]");
    Ok(())
}

async fn x7_what_cannot_be_confined_does_not_start(_: String) -> Result<()> {
    for (backend, says) in [
        ("shell:.", "such as sandbox:"),
        ("state:", "such as sandbox:"),
        ("sandbox:.?mounts=off", "mounts=off"),
        ("remote:.?via=env", "that machine's own files"),
    ] {
        let user = User::new()
            .configured(&format!("backend = '{backend}'\nconfine_commands = true\n{NO_ENV}"));
        let ran = user.run(&["exec", ": > ran"]);
        assert!(ran.status == 2 && ran.stderr.contains(says), "{ran:?}");
        assert!(!user.project.join("ran").exists());
    }
    Ok(())
}

async fn x6_unconfined_commands_see_mounts_only_under_their_rules(_: String) -> Result<()> {
    let disk = fresh_dir();
    fs::write(disk.join(".env"), "SECRET\n")?;
    fs::write(disk.join("a"), "mounted\n")?;
    let layout = |options: &str| {
        User::new().configured(&format!(
            "backend = 'sandbox:.{options}'\nkeep_execute = true\nmounts = {{'/d/' = 'disk:{}'}}
            permissions = [{{operations = ['read'], paths = ['/**/.env'], mode = 'deny'}}]",
            disk.display()
        ))
    };
    let user = layout("");
    fs::write(user.project.join(".env"), "own\n")?;
    assert_eq!(user.ok(&["exec", "cat .env; grep -rh . /d"]), "own\nmounted\n");
    assert!(user.ok(&["tools"]).contains("and /d/ at the same path"));
    assert!(layout("?mounts=off").ok(&["tools"]).contains("cannot see the file tools' /d/"));
    // Several start at once, and each makes the same mount points.
    thread::scope(|threads| {
        (0..4).for_each(|_| drop(threads.spawn(|| user.ok(&["exec", "cat /d/a"]))))
    });
    Ok(())
}
