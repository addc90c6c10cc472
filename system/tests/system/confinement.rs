//! Commands that obey every rule, in each of the ways.

use std::{fs, thread};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Tests, add,
    binary::User,
    one_tree::{EVERY_WAY, NO_ENV, SERVED, confined, database, in_ways},
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        x7_no_command_gets_or_changes_a_denied_file,
        x7_rules_bind_the_scratch_and_read_only_directories,
        x7_the_audit_has_what_a_command_changed_and_its_exit_code,
        x9_scratch_under_a_rule_is_bounded_too,
    );
    in_ways!(tests, SERVED, Need::Nothing => x7_a_refusal_is_told_and_loses_nothing);
    add!(tests, Need::Program("bwrap") =>
        x7_what_cannot_be_confined_does_not_start,
        x6_unconfined_commands_see_mounts_only_under_their_rules,
    );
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

fn x9_scratch_under_a_rule_is_bounded_too(way: &str, _: String) -> Result<()> {
    let rule = NO_ENV.replace("/workspace", "");
    let mut mcp = confined(&format!("{way}&max_scratch_bytes=5000000"), &rule).mcp();
    mcp.script("head -c 9M /dev/zero > big; sleep .3");
    let reply =
        mcp.execute("for n in $(seq 300); do head -c 1M /dev/zero > /tmp/$n; sleep .02; done");
    assert!(reply.contains("passed 5000000 bytes"), "{reply}");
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
