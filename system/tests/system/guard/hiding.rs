//! What commands under the guard cannot read or change.

use std::{fs, os::unix::net::UnixListener};

use anyhow::Result;
use serde_json::{Value, json};

use super::guarded;
use crate::{Tests, add, binary::eventually, history::PICTURE, support::Need};

const RULES: &str = "permissions = [
    {operations = ['read', 'write'], paths = ['/workspace/payroll', '/workspace/**/*.pay'], mode = 'deny'},
    {operations = ['write'], paths = ['/workspace/LICENSE'], mode = 'deny'},
]";

pub(super) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("cc") => f11_a_program_that_races_its_own_paths_gets_nothing);
    add!(tests, Need::Program("bwrap") =>
        f10_a_file_stays_hidden_when_it_is_made_or_saved_anew,
        f10_a_program_gets_the_names_in_a_hidden_env_and_the_model_is_told,
        f10_git_passes_over_what_is_hidden,
        f10_too_long_a_path_is_no_way_round_a_rule,
        f10_a_socket_of_the_users_cannot_be_reached,
        f13_the_audit_has_what_a_walk_reads,
    );
}

async fn f11_a_program_that_races_its_own_paths_gets_nothing(_: String) -> Result<()> {
    let user = guarded(RULES);
    fs::write(user.home.join("racer.c"), include_str!("racer.c"))?;
    user.on_host(
        "git init -q; mkdir payroll; echo KEY=SECRET | tee .env a.pay > payroll/ann; touch LICENSE
         : > .git/hooks/pre-push; touch plain; cc -w -pthread -o racer ~/racer.c",
    );
    let before = user.on_host(PICTURE);
    let mut mcp = user.mcp();
    let targets = ".env a.pay payroll/ann LICENSE .git/hooks/pre-push";
    let reply = mcp.execute(&format!("./racer {targets} | sort -u"));
    assert!(reply.contains("done\n") && !reply.contains("could not be replaced"), "{reply}");
    assert!(!reply.contains("SECRET") && !reply.contains("ESCAPED"), "{reply}");
    assert_eq!(user.on_host(PICTURE), before);

    // Where it may make changes, each is recorded, however it has come about.
    mcp.execute("./racer plain > /dev/null");
    assert_ne!(user.on_host(PICTURE), before);
    user.ok(&["undo", "--since", "0"]);
    assert_eq!(user.on_host(PICTURE), before);
    Ok(())
}

async fn f10_a_file_stays_hidden_when_it_is_made_or_saved_anew(_: String) -> Result<()> {
    let user = guarded(RULES).made_by("mkdir api; echo KEY=SECRET > .env");
    let mut mcp = user.mcp();
    mcp.execute(
        "python3 -c \"import os
open('/tmp/ready', 'w'); seen = set()
while not os.path.exists('/tmp/stop'):
    for name in ['.env', 'api/.env.local', 'new/deep/a.pay']:
        try: seen.add(open(name).read())
        except OSError: pass
print(seen)\" > /tmp/seen & echo $! > /tmp/job; until [ -e /tmp/ready ]; do sleep .02; done",
    );
    // As an editor saves, though from outside, so that the new file has no harmless name first.
    user.on_host(
        "for n in $(seq 40); do
           echo KEY=SECRET > ~/saved; mv ~/saved .env; rm -rf new api/.env.local; sleep .01
           echo KEY=SECRET > api/.env.local; mkdir -p new/deep; echo SECRET > new/deep/a.pay
         done",
    );
    let reply = mcp.execute(
        "touch /tmp/stop; while kill -0 $(cat /tmp/job) 2>/dev/null; do sleep .02; done
         cat /tmp/seen; find . -type f; grep -r . .; ln -s .env alias; cat alias",
    );
    assert!(reply.contains("KEY=hidden-by-agentfs") && !reply.contains("SECRET"), "{reply}");
    assert!(!reply.contains("./api/.env.local"), "{reply}");

    // Once git tracks it, it is no secret.
    user.on_host("git init -q; git add .env");
    assert_eq!(mcp.script("grep -r KEY . --exclude-dir .git"), "./.env:KEY=SECRET\n");
    Ok(())
}

async fn f10_a_program_gets_the_names_in_a_hidden_env_and_the_model_is_told(
    _: String,
) -> Result<()> {
    let user = guarded("").made_by("printf 'TOKEN=SECRET\\nPORT=8080\\n' > .env");
    let mut mcp = user.mcp();
    let load = "test -f .env && . ./.env && echo $TOKEN $PORT $NEW";
    let reply = mcp.execute(load);
    assert!(reply.starts_with("hidden-by-agentfs 0\n"), "{reply}");
    assert!(reply.contains("/workspace/.env") && reply.contains("placeholders"), "{reply}");
    user.on_host("echo NEW=true >> .env");
    assert!(mcp.execute(load).starts_with("hidden-by-agentfs 0 false\n"));
    Ok(())
}

async fn f10_git_passes_over_what_is_hidden(_: String) -> Result<()> {
    let user = guarded(RULES).made_by(
        "git init -q; mkdir payroll; echo 1 | tee a.pay > payroll/ann; touch -d yesterday a.pay
         git add -A; git commit -qm one; echo KEY=SECRET | tee .env > id_rsa",
    );
    user.mcp().execute("echo 1 > new; git add -A; git commit -qam two; git clean -fdxq");
    let shown = user.on_host("git log --format=%s; git ls-files; cat .env id_rsa");
    assert_eq!(shown, "two\none\na.pay\nnew\npayroll/ann\nKEY=SECRET\nKEY=SECRET\n");
    Ok(())
}

async fn f10_too_long_a_path_is_no_way_round_a_rule(_: String) -> Result<()> {
    let dir = vec!["d".repeat(200); 5].join("/");
    let user = guarded(RULES).made_by(&format!("mkdir -p {dir}; echo SECRET > {dir}/a.pay"));
    let reply = user.mcp().execute(&format!("cat {dir}/a.pay; grep -rh . ."));
    assert!(reply.contains("Permission denied") && !reply.contains("SECRET"), "{reply}");
    Ok(())
}

async fn f10_a_socket_of_the_users_cannot_be_reached(_: String) -> Result<()> {
    let user = guarded("");
    let mut mcp = user.mcp();
    mcp.script("true");
    let path = user.project.join("s");
    let _listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
    let connect = |first: &str, name: &str| {
        format!(
            "python3 -c \"import os, socket; {first}socket.socket(socket.AF_UNIX).connect('{name}')\""
        )
    };
    user.on_host(&connect("", "s"));
    for (first, name) in [
        ("", "s"),
        ("os.link('s', 'linked'); ", "linked"),
        ("os.mkdir('d'); os.rename('s', 'd/s'); ", "d/s"),
        ("os.rename('d', 'e'); ", "e/s"),
        ("os.link('e/s', 'linked'); ", "linked"),
    ] {
        let reply = mcp.execute(&connect(first, name));
        assert!(reply.contains("PermissionError"), "{first}: {reply}");
    }
    Ok(())
}

async fn f13_the_audit_has_what_a_walk_reads(_: String) -> Result<()> {
    let user = guarded("audit = {file = '~/audit'}").made_by("mkdir d; echo 1 > d/f");
    user.mcp().script("grep -r 1 .");
    let is_read = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        [&record["operation"], &record["path"]] == [&json!("read"), &json!("/workspace/d/f")]
    };
    eventually("the read is recorded", || user.on_host("cat ~/audit").lines().any(is_read));
    Ok(())
}
