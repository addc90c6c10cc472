//! Commands under the guard, as an ordinary user, beside a person who works in the same project.

mod hiding;
mod sharing;

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::{User, eventually},
    history::PICTURE,
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("bwrap") =>
        f8_a_project_is_guarded_unless_a_layer_must_see_its_bytes,
        f9_calls_give_what_they_give_on_a_plain_disk,
        f9_pipes_terminals_and_sockets_work,
        h3_a_deleted_file_is_kept_by_a_link_unless_it_could_still_change,
        f12_a_kill_leaves_no_process_and_a_step_that_undoes,
        f12_what_a_job_writes_to_an_open_file_is_undone,
    );
    hiding::register(tests);
    sharing::register(tests);
}

/// `more` is the rest of the config file.
fn guarded(more: &str) -> User {
    let user = User::ordinary().with(&["--project", "."]);
    user.configured(&format!("project.mounts = 'guard'\n{more}"))
        .made_by("git config --global user.name Ann; git config --global user.email a@example.com")
}

async fn f8_a_project_is_guarded_unless_a_layer_must_see_its_bytes(_: String) -> Result<()> {
    let is_real = |config: &str, flags: &[&str]| {
        let user = User::ordinary().with(&["--project", "."]).configured(config).with(flags);
        let identity = "stat -c '%d %i' f";
        user.on_host(&format!("echo 1 > f; {identity}")) == user.ok(&["exec", identity])
    };
    let quota = |path| format!("quotas = [{{path = '{path}', max_files = 9}}]");
    assert!(is_real("", &[]) && is_real(&quota("/memories"), &[]));
    assert!(!is_real("", &["--draft", "d"]) && !is_real(&quota("/workspace"), &[]));
    let ran = guarded(&quota("/workspace")).run(&["exec", "true"]);
    assert!(ran.status == 2 && ran.stderr.contains("no draft, quota or hook"), "{ran:?}");
    Ok(())
}

async fn f9_calls_give_what_they_give_on_a_plain_disk(_: String) -> Result<()> {
    let script = format!("python3 - <<'END'\n{}END\n{PICTURE}", include_str!("calls.py"));
    let (user, plain) = (guarded(""), User::ordinary());
    let before = user.on_host(PICTURE);
    assert_eq!(user.mcp().script(&script), plain.on_host(&script));
    user.ok(&["undo"]);
    assert_eq!(user.on_host(PICTURE), before);
    Ok(())
}

async fn f9_pipes_terminals_and_sockets_work(_: String) -> Result<()> {
    let mut mcp = guarded("").mcp();
    let socket = "import socket; a, b = (socket.socket(socket.AF_UNIX) for _ in 'ab')
a.bind('s'); a.listen(); b.connect('s'); b.send(b'socket'); print(a.accept()[0].recv(9).decode())";
    let terminal = "import os, pty; child, ours = pty.fork()
print(os.read(ours, 8).decode()) if child else os.write(os.open('/dev/tty', os.O_WRONLY), b'terminal')";
    for (script, says) in [
        ("mkfifo p; (sleep .1; cat p) & echo pipe > p; wait", "pipe\n"),
        ("echo error > /dev/stderr; tee >(cat) <<< both > /dev/null; wait $!", "error\nboth\n"),
        ("timeout .1 bash -c 'trap \"exit 7\" TERM; echo > p' 2>/dev/null || echo $?", "124\n"),
        (&format!("python3 -c \"{socket}\""), "socket\n"),
        (&format!("python3 -c \"{terminal}\""), "terminal\n"),
        (
            "python3 -c 'import mmap; mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE | 0x4000); print(1)'",
            "1\n",
        ),
        ("unshare --user --map-root-user id -u", "0\n"),
        (
            "unshare -Upf sh -c 'printf own > /proc/self/comm; read n < /proc/self/comm; echo $n'",
            "own\n",
        ),
        ("for n in $(seq 50); do cp /bin/true t; ./t; done; flock l echo locked", "locked\n"),
    ] {
        assert_eq!(mcp.script(script), says, "{script}");
    }
    assert!(mcp.execute("echo > /dev/tty").contains("No such device"));
    Ok(())
}

async fn h3_a_deleted_file_is_kept_by_a_link_unless_it_could_still_change(_: String) -> Result<()> {
    let user = guarded("").made_by(
        "mkdir closed; for name in first plain open closed/f; do echo $name > $name; done; chmod 555 closed",
    );
    let before = user.on_host(PICTURE);
    user.mcp().execute("rm first plain; exec 3>>open; rm open; echo more >&3; rm closed/f");
    let kept =
        user.on_host("find ~/.local/share -name '*.whole' -exec cat {} +; stat -c %h closed/f");
    assert_eq!(kept, "plain\n1\n");
    user.ok(&["undo"]);
    assert_eq!(user.on_host(PICTURE), before);
    user.on_host("chmod 755 closed");
    Ok(())
}

async fn f12_a_kill_leaves_no_process_and_a_step_that_undoes(_: String) -> Result<()> {
    let user =
        guarded("").made_by("mkdir d; for n in $(seq 30); do echo $n > d/$n; done; : > lock");
    let before = user.on_host(PICTURE);
    for delay in [0, 15, 70] {
        let mut mcp = user.mcp();
        let command = "exec 3<lock 4>>d/1; flock 3; setsid sleep 60 & touch begun
            while :; do echo x >&4; sed -i s/$/x/ d/2*; mv d e; cp -r e d; rm -r e; done";
        mcp.start("execute", json!({"command": command}));
        eventually("the command has begun", || user.project.join("begun").exists());
        std::thread::sleep(std::time::Duration::from_millis(delay));
        mcp.kill();
        let lock = fs::File::open(user.project.join("lock"))?;
        eventually("every process has ended", || lock.try_lock().is_ok());
        user.ok(&["undo"]);
        assert_eq!(user.on_host(PICTURE), before);
    }
    Ok(())
}

async fn f12_what_a_job_writes_to_an_open_file_is_undone(_: String) -> Result<()> {
    let user = guarded("").made_by("echo old | tee log mapped > moved");
    let before = user.on_host(PICTURE);
    let mut mcp = user.mcp();
    // The map outlives its descriptor, and the file is renamed while it is open.
    mcp.script(
        "python3 -c \"import ctypes, os, time
log, moved, fd = (os.open(name, os.O_RDWR | os.O_APPEND) for name in ['log', 'moved', 'mapped'])
mmap = ctypes.CDLL(None).mmap; mmap.restype = ctypes.c_void_p
at = mmap(None, 4, 3, 1, fd, 0); os.close(fd); os.rename('moved', 'other'); count = 0
while not os.path.exists('/tmp/stop'):
    os.write(log, b'x'), os.write(moved, b'x'), ctypes.memset(at, count % 256, 1)
    count += 1; time.sleep(.002)
\" & echo $! > /tmp/job; until [ -e other ]; do sleep .02; done",
    );
    for _ in 0..3 {
        // Longer than the silence that ends a job's change.
        std::thread::sleep(std::time::Duration::from_millis(600));
        mcp.script("true");
        mcp.call("write_file", json!({"file_path": "log", "content": "t", "append": true}))
            .unwrap();
    }
    mcp.script("touch /tmp/stop; while kill -0 $(cat /tmp/job) 2>/dev/null; do sleep .02; done");
    drop(mcp);
    user.ok(&["undo", "--since", "0"]);
    assert_eq!(user.on_host(PICTURE), before);
    Ok(())
}
