//! The life of a sandbox elsewhere, which is the same whoever runs it.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests,
    binary::{Mcp, User, eventually},
    support::{Need, fresh_dir},
};

/// A kind of sandbox, on one service.
#[derive(Clone)]
struct Kind {
    name: &'static str,
    scheme: &'static str,
    user: User,
}

const KINDS: [(&str, &str, Service); 5] = [
    ("busybox", "docker", Service::Docker),
    ("e2b", "e2b", Service::VendorMocks),
    ("daytona", "daytona", Service::VendorMocks),
    ("agentcore", "agentcore", Service::VendorMocks),
    ("langsmith", "langsmith", Service::LangsmithMock),
];

pub(crate) fn register(tests: &mut Tests) {
    macro_rules! named {
        ($($test:ident),+) => { [$((stringify!($test), $test as fn(Kind))),+] };
    }
    for (name, scheme, service) in KINDS {
        for (title, test) in named!(
            z1_it_is_made_on_first_use_and_removed_at_the_end,
            z2_it_lives_while_agentfs_does_and_not_long_after,
            z3_one_that_has_gone_is_an_error_and_never_a_new_one,
            z4_a_thread_attaches_again_until_it_is_forgotten,
            f6_a_script_reads_and_writes_a_sqlite_mount_under_its_rules
        ) {
            // One cannot be kept alive, and the other's shortest life is a minute.
            if title.starts_with("z2") && matches!(name, "agentcore" | "langsmith") {
                continue;
            }
            let run = async move |url: String| -> Result<()> {
                test(Kind { name, scheme, user: User::new().reaching(name, &url) });
                Ok(())
            };
            tests.add(format!("sandbox_lives::{scheme}::{title}"), Need::Shared(service), run);
        }
    }
}

impl Kind {
    fn url(&self, options: &str) -> String {
        let image = if self.name == "agentcore" { "" } else { "image=busybox" };
        format!("{}:?{image}&{options}", self.scheme)
    }

    fn of_new(&self, options: &str) -> User {
        self.user.clone().with(&["--backend", &self.url(options)])
    }

    fn attached_to(&self, id: &str) -> User {
        self.user.clone().with(&["--backend", &format!("{}://{id}", self.scheme)])
    }

    /// It asks the service, and so does not keep the sandbox alive.
    fn is_alive(&self, id: &str) -> bool {
        let script = match self.name {
            "busybox" => {
                format!("docker ps --all --quiet --filter id={id} | grep -q . && echo true; :")
            }
            "langsmith" => return self.attached_to(id).run(&["ls", "/"]).status == 0,
            _ => control(id, "None"),
        };
        self.user.on_host(&script).contains("true")
    }

    fn remove(&self, id: &str) {
        self.user.on_host(&match self.name {
            "busybox" => format!("docker rm --force {id}"),
            "langsmith" => python(&format!(
                "Request('$LANGSMITH_ENDPOINT/api/v2/sandboxes/boxes/{id}', \
                 headers={{'x-api-key': '$LANGSMITH_API_KEY'}}, method='DELETE')"
            )),
            _ => control(&format!("{id}/remove"), "b''"),
        });
    }
}

fn python(request: &str) -> String {
    format!("python3 -c \"from urllib.request import *; print(urlopen({request}).read())\"")
}

fn control(route: &str, body: &str) -> String {
    python(&format!("'$LANGSMITH_ENDPOINT/control/{route}', {body}"))
}

const PRINT_ID: &str = "echo ${SANDBOX_ID:-$(hostname)}";

fn id_of(mcp: &mut Mcp) -> String {
    mcp.script(PRINT_ID).trim().to_owned()
}

fn z1_it_is_made_on_first_use_and_removed_at_the_end(kind: Kind) {
    let mut mcp = kind.of_new("").mcp();
    // Calls that come together share one sandbox.
    let calls: Vec<_> =
        (0..4).map(|_| mcp.start("execute", json!({"command": PRINT_ID}))).collect();
    let replies: Vec<_> = calls.into_iter().map(|call| mcp.reply(call).unwrap()).collect();
    let id = id_of(&mut mcp);
    assert!(replies.iter().all(|reply| reply.contains(&id)), "{replies:?}");
    mcp.write("/workspace/a", "text\n");
    assert_eq!(mcp.script("pwd; cat a"), "/workspace\ntext\n");

    // Whoever attaches has the same files, and leaves it running.
    assert_eq!(kind.attached_to(&id).ok(&["read", "/workspace/a"]), "text\n");
    assert!(kind.is_alive(&id));
    assert_eq!(mcp.close(), "");
    assert!(!kind.is_alive(&id));
    let ran = kind.attached_to(&id).run(&["ls", "/"]);
    assert!(ran.status != 0 && ran.stderr.contains("sandbox of that name"), "{ran:?}");
}

fn z2_it_lives_while_agentfs_does_and_not_long_after(kind: Kind) {
    let mut mcp = kind.of_new("lifetime=4").mcp();
    let (id, started) = (id_of(&mut mcp), Instant::now());
    while started.elapsed() < Duration::from_secs(7) {
        assert!(kind.is_alive(&id));
        std::thread::sleep(Duration::from_secs(1));
    }
    mcp.kill();
    eventually("the sandbox to end", || {
        std::thread::sleep(Duration::from_millis(500));
        !kind.is_alive(&id)
    });
}

fn z3_one_that_has_gone_is_an_error_and_never_a_new_one(kind: Kind) {
    let mut mcp = kind.of_new("").mcp();
    mcp.write("/workspace/a", "text\n");
    let id = id_of(&mut mcp);
    kind.remove(&id);
    for (tool, arguments) in [
        ("read_file", json!({"file_path": "/workspace/a"})),
        ("write_file", json!({"file_path": "/workspace/b", "content": "x".repeat(50_000)})),
        ("grep", json!({"pattern": "text"})),
        ("execute", json!({"command": "true"})),
    ] {
        let error = mcp.call(tool, arguments).unwrap_err();
        assert!(error.contains("sandbox has gone, and its files with it"), "{tool}: {error}");
    }
}

fn z4_a_thread_attaches_again_until_it_is_forgotten(kind: Kind) {
    let in_thread = |options: &str, thread: &str| kind.of_new(options).with(&["--thread", thread]);
    let id_in = |user: &User| user.ok(&["exec", PRINT_ID]).trim().to_owned();
    let user = in_thread("", "t");
    // Two processes that start a thread at once end up in one sandbox.
    let racing =
        [user.spawn(&["write", "/workspace/a", "1"]), user.spawn(&["write", "/workspace/b", "2"])];
    assert!(racing.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(user.ok(&["exec", "cat a b"]).trim(), "12");
    let (first, other) = (id_in(&user), in_thread("", "u"));
    assert_ne!(id_in(&other), first);
    other.ok(&["forget"]);

    kind.remove(&first);
    for _ in 0..2 {
        let ran = user.run(&["ls", "/workspace"]);
        assert!(ran.stderr.contains("has gone") && ran.stderr.contains("renew=true"), "{ran:?}");
    }
    let second = id_in(&in_thread("renew=true", "t"));
    assert!(second != first && second == id_in(&user));
    user.ok(&["forget"]);
    assert!(!kind.is_alive(&second));
}

fn f6_a_script_reads_and_writes_a_sqlite_mount_under_its_rules(kind: Kind) {
    let url = format!("sqlite:{}/f.db", fresh_dir().display());
    let store = User::new().with(&["--backend", &url]);
    store.ok(&["write", "/.env", "SECRET\n"]);
    store.ok(&["write", "/notes.md", "one\n"]);
    let config = |paths: &str| {
        format!(
            "backend = '{}'\nconfine_commands = true\nmounts = {{'/memories/' = '{url}'}}
            permissions = [{{operations = ['read', 'write'], paths = ['{paths}'], mode = 'deny'}}]",
            kind.url("")
        )
    };
    let mut mcp = kind.user.clone().configured(&config("/memories/.env")).mcp();
    mcp.write(
        "/workspace/run.sh",
        "cat /memories/notes.md; echo two >> /memories/notes.md; ls -A /memories\n",
    );
    let output = mcp.script("sh run.sh");
    assert!(output.starts_with("one\n") && !output.contains(".env"), "{output}");
    assert_eq!(store.ok(&["read", "/notes.md"]), "one\ntwo\n");
    assert!(mcp.execute("echo x > /memories/.env").contains("/memories/.env: permission denied"));
    let id = id_of(&mut mcp);
    drop(mcp);
    assert_eq!(store.ok(&["read", "/.env"]), "SECRET\n");
    assert!(!kind.is_alive(&id));

    // No rule can bind commands in the sandbox's own files, and it does not pretend to.
    let ran = kind.user.clone().configured(&config("/workspace/.env")).run(&["ls", "/"]);
    assert!(ran.stderr.contains("cannot be confined in that machine's own files"), "{ran:?}");
}
