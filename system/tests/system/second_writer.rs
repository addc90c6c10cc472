//! A person's programs at work in the same files as the agent's.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    process::{Child, ChildStdout, Stdio},
    thread,
};

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{Mcp, User, eventually},
    mounts::Mount,
    one_tree::{EVERY_WAY, SERVED, in_ways},
    projects::project,
    support::Need,
};

const QUOTA: &str = "quotas = [{max_files = 9999}]";

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, SERVED, Need::Program("python3") =>
        f7_a_command_never_damages_a_database_that_the_host_has_open,
        f7_a_draft_is_not_applied_to_a_database_that_the_host_has_open,
        f7_a_job_never_damages_a_database_that_the_host_opens_later,
    );
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        w2_appends_by_a_tool_a_job_and_the_host_are_all_kept,
        k5_a_write_or_a_new_mode_never_reaches_a_cache_and_is_undone,
    );
    add!(tests, Need::Fuse =>
        f7_transactions_on_both_sides_of_a_mount_take_turns,
        f7_a_database_in_wal_mode_belongs_to_the_side_that_came_first,
        f7_locks_cross_the_mount_and_a_wait_for_one_can_be_killed,
        f1_a_file_that_the_host_saves_in_place_is_read_whole,
        k5_links_that_programs_make_stay_links,
    );
    #[cfg(target_os = "linux")]
    add!(tests, Need::Fuse => f4_a_hidden_file_shows_by_name_as_its_stand_in);
}

/// Runs each line of its input on the database that it is given, and prints the rows or the error.
const CLIENT: &str = "
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
for line in sys.stdin:
    try: print(*(row[0] for row in db.execute(line).fetchall()), flush=True)
    except sqlite3.Error as error: print('failed:', error, flush=True)
";
const INSERT: &str = "insert into t values (1)";

/// A program that keeps a database open. It ends as a dev server does, without closing it.
struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Client {
    fn open(user: &User, dir: &Path) -> Self {
        let mut command = user.command("python3");
        command.args(["-c", CLIENT]).arg(dir.join("dev.db"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Makes a database of one row in the project.
    fn create(user: &User, journal: &str) -> Self {
        fs::write(user.project.join("client.py"), CLIENT).unwrap();
        let mut client = Self::open(user, &user.project);
        assert_eq!(client.ask(&format!("pragma journal_mode = {journal}")), journal);
        assert_eq!([client.ask("create table t (n)"), client.ask(INSERT)], ["", ""]);
        client
    }

    fn ask(&mut self, sql: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{sql}").unwrap();
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn close(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}

/// How many rows the project's database has. It must be sound.
#[track_caller]
fn rows(user: &User) -> usize {
    let mut client = Client::open(user, &user.project);
    assert_eq!(client.ask("pragma integrity_check"), "ok");
    client.ask("select count(*) from t").parse().unwrap()
}

fn by_command(mcp: &mut Mcp, sql: &str) -> String {
    mcp.execute(&format!("echo '{sql}' | python3 client.py dev.db"))
}

fn f7_a_command_never_damages_a_database_that_the_host_has_open(
    way: &str,
    _: String,
) -> Result<()> {
    for (journal, policy) in [("wal", ""), ("delete", ""), ("wal", QUOTA), ("delete", QUOTA)] {
        let user = project(way, policy);
        let (mut host, mut mcp) = (Client::create(&user, journal), user.mcp());
        by_command(&mut mcp, "select count(*) from t");
        let reply = by_command(&mut mcp, INSERT);
        let locks_suffice = (way, journal, policy) == ("fuse", "delete", "");
        let is_refused = reply.contains("a database that another program has open");
        assert_eq!(is_refused, !locks_suffice, "{journal} {policy}: {reply}");
        assert_eq!(host.ask(INSERT), "");
        drop(host);
        let committed = 2 + usize::from(locks_suffice);
        assert_eq!(rows(&user), committed, "{journal} {policy}");

        assert_eq!(
            by_command(&mut mcp, INSERT).trim_start(),
            "[exit code 0]",
            "{journal} {policy}"
        );
        assert_eq!(rows(&user), committed + 1, "{journal} {policy}");
    }
    Ok(())
}

fn f7_a_draft_is_not_applied_to_a_database_that_the_host_has_open(
    way: &str,
    _: String,
) -> Result<()> {
    for journal in ["wal", "delete"] {
        let user = project(way, "").with(&["--draft", "d"]);
        let mut host = Client::create(&user, journal);
        let reply = by_command(&mut user.mcp(), INSERT);
        let ran = user.run(&["apply"]);
        // Sync does not let the change into the draft at all.
        let said = if way == "sync" { reply } else { format!("{ran:?}") };
        assert!(said.contains("a database that another program has open"), "{said}");
        assert_eq!([host.ask(INSERT), host.ask(INSERT)], ["", ""]);
        drop(host);
        assert_eq!(rows(&user), 3, "{journal}");
    }
    Ok(())
}

fn f7_a_job_never_damages_a_database_that_the_host_opens_later(way: &str, _: String) -> Result<()> {
    for (journal, policy) in [("wal", ""), ("delete", ""), ("wal", QUOTA), ("delete", QUOTA)] {
        // The host is kept waiting there, which another test covers.
        if (way, journal, policy) == ("fuse", "wal", "") {
            continue;
        }
        let user = project(way, policy);
        Client::create(&user, journal).close();
        let mut mcp = user.mcp();
        mcp.script(
            "job() { echo 'select count(*) from t'; until [ -e go ]; do sleep .05; done
                     echo 'insert into t values (2)'; }
             (job | python3 client.py dev.db > /tmp/said; touch /tmp/ended) &
             until [ -s /tmp/said ]; do sleep .05; done",
        );
        let mut host = Client::open(&user, &user.project);
        assert_eq!(host.ask(INSERT), "");
        mcp.execute("touch go; until [ -e /tmp/ended ]; do sleep .05; done");
        assert_eq!(host.ask(INSERT), "");
        mcp.close();
        drop(host);
        let locks_suffice = (way, policy) == ("fuse", "");
        assert_eq!(rows(&user), 3 + usize::from(locks_suffice), "{journal} {policy}");
    }
    Ok(())
}

fn mounted_disk() -> (User, Mount) {
    let user = User::new().configured("backend = 'disk:.'");
    let mount = Mount::start(&user);
    (user, mount)
}

async fn f7_transactions_on_both_sides_of_a_mount_take_turns(_: String) -> Result<()> {
    let (user, mount) = mounted_disk();
    Client::create(&user, "delete").close();
    thread::scope(|scope| {
        for dir in [&user.project, &mount.dir, &mount.dir] {
            let mut client = Client::open(&user, dir);
            scope.spawn(move || {
                client.ask("pragma synchronous = off");
                for _ in 0..100 {
                    assert_eq!(client.ask("insert into t values (randomblob(900))"), "");
                }
            });
        }
    });
    assert_eq!(rows(&user), 301);
    Ok(())
}

async fn f7_a_database_in_wal_mode_belongs_to_the_side_that_came_first(_: String) -> Result<()> {
    let (user, mount) = mounted_disk();
    let host = Client::create(&user, "wal");
    assert!(Client::open(&user, &mount.dir).ask(INSERT).starts_with("failed"));
    drop(host);

    let mut inside = [(); 2].map(|()| Client::open(&user, &mount.dir));
    assert_eq!(inside.each_mut().map(|client| client.ask(INSERT)), ["", ""]);
    let is_locked =
        "import fcntl; fcntl.lockf(open('dev.db-shm'), fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 128)";
    assert!(!user.command("python3").args(["-c", is_locked]).output()?.status.success());
    let mut host = Client::open(&user, &user.project);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| host.ask(INSERT));
        assert_eq!(inside[0].ask(INSERT), "");
        drop(inside);
        assert_eq!(waiting.join().unwrap(), "");
    });
    drop(host);
    assert_eq!(rows(&user), 5);
    assert!(
        mount.stop().contains("/dev.db-shm: is part of a database that another program has open")
    );
    Ok(())
}

async fn f7_locks_cross_the_mount_and_a_wait_for_one_can_be_killed(_: String) -> Result<()> {
    let (user, mount) = mounted_disk();
    let file = File::create(user.project.join("lock"))?;
    file.lock()?;
    let refused = "flock -n lock true || echo $?; timeout -s KILL .2 flock lock true || echo $?";
    assert_eq!(mount.run(&format!("({refused}) 2>/dev/null")), "1\n137\n");
    thread::scope(|scope| {
        let script =
            "touch asked; flock lock sh -c 'touch held; until [ -e go ]; do sleep .05; done'";
        scope.spawn(|| mount.run(script));
        eventually("the program has asked", || user.project.join("asked").exists());
        file.unlock().unwrap();
        eventually("it has the lock", || user.project.join("held").exists());
        assert!(file.try_lock().is_err());
        user.on_host("touch go");
    });
    eventually("it has let go", || file.try_lock().is_ok());
    Ok(())
}

async fn f1_a_file_that_the_host_saves_in_place_is_read_whole(_: String) -> Result<()> {
    let (user, mount) = mounted_disk();
    let (real, shown) = (user.project.join("f"), mount.dir.join("f"));
    for text in ["short", "a longer text", "tiny", "the longest text of all"] {
        fs::write(&real, text)?;
        assert_eq!(fs::read_to_string(&shown)?, text);
    }
    let opened = File::open(&shown)?;
    opened.metadata()?;
    let text = "saved between the program's open and its read";
    fs::write(&real, text)?;
    let read = std::io::read_to_string(opened)?;
    assert!(read == text || read == "the longest text of all", "{read}");
    Ok(())
}

fn w2_appends_by_a_tool_a_job_and_the_host_are_all_kept(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by("echo first > old");
    let mut host = File::options().append(true).open(user.project.join("old"))?;
    let mut mcp = user.mcp();
    mcp.script(
        "(echo job >&3; touch /tmp/begun; until [ -e /tmp/go ]; do sleep .05; done
          echo job >&3; echo job >> new; touch /tmp/ended) 3>> old &
         until [ -e /tmp/begun ]; do sleep .05; done",
    );
    // Each crosses a page, where an append to a file that nobody has open replaces it.
    let line = "tool".repeat(2000) + "\n";
    mcp.write("/tmp/go", "");
    let wait =
        mcp.start("execute", json!({"command": "until [ -e /tmp/ended ]; do sleep .05; done"}));
    for name in ["old", "new"] {
        let append = json!({"file_path": name, "content": line, "append": true});
        mcp.call("write_file", append).unwrap();
    }
    assert_eq!(mcp.reply(wait), Ok("[exit code 0]".into()));
    writeln!(host, "host")?;
    let count = "for f in old new; do cut -c-4 $f | sort | uniq -c | xargs; done";
    assert_eq!(user.on_host(count), "1 firs 1 host 2 job 1 tool\n1 job 1 tool\n");
    Ok(())
}

fn k5_a_write_or_a_new_mode_never_reaches_a_cache_and_is_undone(
    way: &str,
    _: String,
) -> Result<()> {
    let user = project(way, "").made_by(
        "echo ok > ~/cached; chmod 644 ~/cached; for f in a b c d; do ln ~/cached $f; done",
    );
    let picture = "for f in ~/cached ?; do echo $(stat -c %a $f) $(cat $f); done";
    let before = user.on_host(picture);
    user.ok(&["exec", "ls -l; echo x >> a; chmod 755 b; ln c e; echo y >> e; rm c"]);
    assert_eq!(user.on_host(picture), "644 ok\n644 ok x\n755 ok\n644 ok\n644 ok y\n");
    let ran = user.run(&["undo"]);
    assert!(ran.status == 0 && !format!("{ran:?}").contains("link"), "{ran:?}");
    assert_eq!(user.on_host(picture), before);
    Ok(())
}

async fn k5_links_that_programs_make_stay_links(_: String) -> Result<()> {
    let (user, mount) = mounted_disk();
    user.on_host("echo ok > ~/cached; ln ~/cached c");
    let script = "echo 1 > a; ln a b; mv b d; echo 2 >> a; cat d; ln c e; echo 3 >> e; cat c";
    assert_eq!(mount.run(script), "1\n2\nok\n3\n");
    assert_eq!(fs::metadata(user.project.join("a"))?.nlink(), 2);
    // A name that the host gives it later is outside too.
    user.on_host("ln a ~/later");
    mount.run("echo 4 >> a");
    assert_eq!(user.on_host("cat ~/cached ~/later"), "ok\n1\n2\n");
    Ok(())
}

#[cfg(target_os = "linux")]
async fn f4_a_hidden_file_shows_by_name_as_its_stand_in(_: String) -> Result<()> {
    use std::sync::Arc;

    use agentfs_core::{
        Action, Backend, BackendExt, CallContext, Error, Outcome, VirtualPath, async_trait,
    };
    use agentfs_kit::{Change, Layer, Layered, StandIn};

    #[derive(Debug)]
    struct Hiding(agentfs_disk::Disk);

    #[async_trait]
    impl Layer for Hiding {
        fn inner(&self) -> &dyn Backend {
            &self.0
        }

        fn allow_change(&self, path: &VirtualPath, _: Change) -> agentfs_core::Result<()> {
            if path.name() == ".env" { Err(Error::permission_denied(path)) } else { Ok(()) }
        }

        fn allow_read(&self, _: &VirtualPath) -> agentfs_core::Result<()> {
            Ok(())
        }

        async fn perform(
            self: &Arc<Self>,
            path: &VirtualPath,
            action: Action,
            context: CallContext,
        ) -> agentfs_core::Result<Option<Outcome>> {
            if action.writes() {
                self.allow_change(path, Change::Write)?;
            } else if path.name() == ".env" {
                let mut error = Error::not_found(path);
                error.extensions.set(Some(StandIn("KEY=placeholder\n".into())));
                return Err(error);
            }
            let mut outcome = self.0.perform_on_nodes(path, action, context).await?;
            if let Some(Outcome::Children { children, .. }) = &mut outcome {
                children.retain(|(name, _)| name != ".env");
            }
            Ok(outcome)
        }
    }

    let user = User::new().made_by("echo KEY=secret > .env; touch app");
    let hiding = Layered::new(Hiding(agentfs_disk::Disk::open(&user.project)?));
    let mounted = agentfs_mount::MountBuilder::new(hiding).at_temporary_dir().await?;
    let run = |script| user.on_host(&format!("cd {}; {script}", mounted.dir().display()));
    assert_eq!(run("ls -A; stat -c '%a %s' .env"), "app\n444 16\n");
    assert!(mounted.take_refusals().is_empty());
    assert_eq!(run("cat .env; ls -A"), "KEY=placeholder\napp\n");
    let told = mounted.take_refusals();
    assert!(matches!(&told[..], [it] if it.extensions.get::<StandIn>().is_some()), "{told:?}");
    run("! echo x >> .env; ! rm -f .env; ! mv .env moved");
    assert_eq!(user.on_host("ls -A; cat .env"), ".env\napp\nKEY=secret\n");
    Ok(mounted.unmount().await?)
}
