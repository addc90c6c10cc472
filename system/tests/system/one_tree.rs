//! Commands that see every mount, in each of the ways.

use std::fs;

use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests,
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
        f3_a_command_and_another_writer_both_keep_their_bytes,
        f5_a_kill_leaves_whole_files_no_process_and_no_mount,
        x8_a_job_in_the_background_writes_to_a_store,
        x8_a_mount_point_that_the_host_removes_is_made_again,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        x6_mounts_may_be_nested_read_only_or_hidden,
    );
    in_ways!(tests, EVERY_WAY, Need::Shared(Service::Minio) =>
        x6_a_script_on_s3_works_on_a_csv_in_postgres,
    );
    in_ways!(tests, EVERY_WAY, Need::Private(Service::Postgres) =>
        c3_a_mount_that_is_down_stops_no_command,
    );
}

/// `rest` is the config file's other keys, and then its tables.
pub(crate) fn confined(way: &str, rest: &str) -> User {
    User::new()
        .configured(&format!("backend = 'sandbox:.?mounts={way}'\nconfine_commands = true\n{rest}"))
}

pub(crate) fn database() -> String {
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
