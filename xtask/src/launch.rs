//! The command line of each server, and how to tell that it is ready.

use std::{
    fs,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::{
    Service, Setup, machines,
    programs::{self, root, run},
};

/// Every server has a password, so that tests can check that none is ever shown.
const PASSWORD: &str = "hush0hush0hush00";
const NOBODY: u32 = 65534;

/// One process of a server.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) command: Command,
    pub(crate) port: u16,
    /// What stops it as a crash would. Postgres must take its other processes down with it.
    pub(crate) crash: Signal,
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// The processes of a server, and its URL.
pub(crate) fn plan(
    service: Service,
    program: &Path,
    dir: &Path,
    setup: &Setup,
) -> Result<(Vec<Node>, String)> {
    if setup.tls {
        make_certificates(dir)?;
    }
    let mut nodes = Vec::new();
    let mut addresses = Vec::new();
    for _ in 0..if service == Service::RedisCluster { 3 } else { 1 } {
        let port = free_port()?;
        let public = setup.proxy.as_ref().map_or(Ok(port), |proxy| proxy.forward(port))?;
        let mut command = Command::new(program);
        let mut crash = Signal::KILL;
        match service {
            Service::Postgres | Service::Postgres18 => {
                (command, crash) = (postgres(program, dir, port, setup.tls)?, Signal::QUIT);
            }
            Service::Pgbouncer => {
                let (initdb, package) = Service::Postgres.program();
                let behind = free_port()?;
                let server = postgres(&programs::install(initdb, package)?, dir, behind, false)?;
                nodes.push(Node { command: server, port: behind, crash: Signal::QUIT });
                pgbouncer(&mut command, dir, port, behind)?;
            }
            Service::Redis | Service::Valkey | Service::RedisCluster => {
                let ports = if setup.tls {
                    format!(
                        "0 --tls-port {port} --tls-auth-clients no --tls-cert-file tls.crt \
                         --tls-key-file tls.key"
                    )
                } else {
                    port.to_string()
                };
                words(
                    &mut command,
                    &format!("--bind 127.0.0.1 --port {ports} --requirepass {PASSWORD}"),
                )
                .args(["--save", ""]);
                if setup.durable {
                    words(
                        &mut command,
                        &format!(
                            "--appendonly yes --appendfsync always --appenddirname aof-{port}"
                        ),
                    );
                }
                if service == Service::RedisCluster {
                    let bus = free_port()?;
                    fs::write(dir.join(format!("bus-{port}")), bus.to_string())?;
                    words(
                        &mut command,
                        &format!(
                            "--cluster-enabled yes --cluster-config-file nodes-{port} \
                             --cluster-port {bus}"
                        ),
                    );
                    words(
                        &mut command,
                        &format!(
                            "--cluster-announce-ip 127.0.0.1 --cluster-announce-port {public} \
                             --cluster-announce-bus-port {bus}"
                        ),
                    );
                }
            }
            Service::Minio => {
                fs::create_dir_all(dir.join("data/agentfs"))?;
                words(
                    &mut command,
                    &format!("server --quiet --address 127.0.0.1:{port} --certs-dir certs data"),
                );
                command.envs([("MINIO_ROOT_USER", "agentfs"), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
                command.envs(
                    ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                        .map(|name| (name, "off")),
                );
            }
            Service::Azurite => {
                fs::write(dir.join("no_gc.cjs"), include_str!("azurite_no_gc.js"))?;
                command.env("NODE_OPTIONS", "--require ./no_gc.cjs");
                words(
                    &mut command,
                    &format!(
                        "--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --silent"
                    ),
                );
                // When it is busy, it closes as idle a connection on which a request is waiting.
                words(&mut command, "--blobKeepAliveTimeout 3600");
                words(&mut command, "--disableTelemetry --skipApiVersionCheck")
                    .env("AZURITE_ACCOUNTS", format!("agentfs:{PASSWORD}"));
            }
            Service::LangsmithMock => {
                command
                    .arg(root().join("crates/agentfs-langsmith/tests/mock.py"))
                    .args([&port.to_string(), PASSWORD]);
            }
            Service::VendorMocks | Service::ModalMock => {
                let script =
                    if service == Service::ModalMock { "mock_modal.py" } else { "serve.py" };
                command.arg(root().join("crates/agentfs-sandboxes/tests/mocks").join(script));
                command.args([&port.to_string(), PASSWORD]).args(&setup.real_image);
            }
            // Killed, it would leave its containers running.
            Service::Docker => (command, crash) = (machines::dockerd(program, dir)?, Signal::TERM),
            Service::Ssh => command = machines::sshd(program, dir, port)?,
        }
        command.current_dir(dir);
        nodes.push(Node { command, port, crash });
        addresses.push(format!("127.0.0.1:{public}"));
    }
    let address = addresses.join(",");
    let url = match service {
        Service::Postgres | Service::Postgres18 | Service::Pgbouncer => {
            format!("postgres://agentfs:{PASSWORD}@{address}/agentfs")
        }
        Service::Redis | Service::Valkey => {
            format!("redis{}://:{PASSWORD}@{address}", if setup.tls { "s" } else { "" })
        }
        Service::RedisCluster => format!("redis+cluster://:{PASSWORD}@{address}"),
        Service::Docker => machines::docker_host(dir),
        Service::Ssh => dir.join("ssh_config").display().to_string(),
        Service::Minio
        | Service::Azurite
        | Service::LangsmithMock
        | Service::VendorMocks
        | Service::ModalMock => {
            format!("http://agentfs:{PASSWORD}@{address}/agentfs")
        }
    };
    Ok((nodes, url))
}

fn words<'a>(command: &'a mut Command, text: &str) -> &'a mut Command {
    command.args(text.split(' '))
}

/// Postgres and PgBouncer refuse to run as root.
fn server_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

/// Its settings are the stock ones, but for so few sessions that clients must keep swapping them.
fn pgbouncer(command: &mut Command, dir: &Path, port: u16, behind: u16) -> Result<()> {
    let settings = format!(
        "[databases]\nagentfs = host=127.0.0.1 port={behind}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users.txt\n\
         pool_mode = transaction\ndefault_pool_size = 3\nmax_client_conn = 400\n"
    );
    fs::write(dir.join("pgbouncer.ini"), settings)?;
    fs::write(dir.join("users.txt"), format!("\"agentfs\" \"{PASSWORD}\"\n"))?;
    command.arg("pgbouncer.ini");
    if let Some(user) = server_user() {
        command.uid(user).gid(user);
    }
    Ok(())
}

/// Makes a database that belongs to a user who is no superuser.
fn postgres(initdb: &Path, dir: &Path, port: u16, tls: bool) -> Result<Command> {
    let user = server_user();
    for entry in fs::read_dir(dir)?.flatten().map(|entry| entry.path()).chain([dir.to_owned()]) {
        chown(entry, user, user)?;
    }
    let bin = initdb.canonicalize()?;
    let program = |name| {
        let mut command = Command::new(bin.with_file_name(name));
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        command.current_dir(dir).stdout(Stdio::null());
        command
    };
    run(words(
        &mut program("initdb"),
        "-D data -U postgres -E UTF8 --no-locale --no-sync --auth-local=trust \
         --auth-host=scram-sha-256",
    ))?;
    let script = format!(
        "CREATE USER agentfs PASSWORD '{PASSWORD}'\nCREATE DATABASE agentfs OWNER agentfs\n\
         ALTER USER postgres PASSWORD '{PASSWORD}'\n"
    );
    fs::write(dir.join("setup.sql"), script)?;
    run(words(
        &mut program("postgres"),
        "--single -F -D data -c log_min_messages=warning -c log_checkpoints=off postgres",
    )
    .stdin(fs::File::open(dir.join("setup.sql"))?))?;

    let mut command = program("postgres");
    words(
        &mut command,
        &format!(
            "-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c max_connections=400"
        ),
    );
    if tls {
        words(&mut command, "-c ssl=on -c ssl_cert_file=../tls.crt -c ssl_key_file=../tls.key");
    }
    Ok(command)
}

fn make_certificates(dir: &Path) -> Result<()> {
    let key = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in [
        "-subj /CN=authority -keyout ca.key -out ca.crt",
        &format!("-subj /CN=server -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key {leaf}"),
    ] {
        run(words(&mut Command::new("openssl"), &format!("{key} {rest}"))
            .current_dir(dir)
            .stderr(Stdio::null()))?;
    }
    Ok(())
}

/// What a new server needs once it listens.
pub(crate) fn initialise(service: Service, nodes: &[Node], dir: &Path) -> Result<()> {
    match service {
        Service::RedisCluster => {
            for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
                let mut commands = format!("CLUSTER ADDSLOTSRANGE {slots}");
                for other in nodes.iter().filter(|other| other.port < node.port) {
                    let bus = fs::read_to_string(dir.join(format!("bus-{}", other.port)))?;
                    commands += &format!("\r\nCLUSTER MEET 127.0.0.1 {} {bus}", other.port);
                }
                let replies = redis(node.port, &commands)?;
                ensure!(!replies.contains("-ERR"), "the cluster did not form: {replies}");
            }
            Ok(())
        }
        Service::Azurite => run(Command::new("node").args([
            "-e",
            include_str!("azurite_container.js"),
            &nodes[0].port.to_string(),
            PASSWORD,
        ])),
        Service::Docker => machines::import_images(dir),
        _ => Ok(()),
    }
}

fn converse(port: u16, request: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let mut reply = String::new();
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

fn redis(port: u16, commands: &str) -> io::Result<String> {
    converse(port, &format!("AUTH {PASSWORD}\r\n{commands}\r\nQUIT\r\n"))
}

/// Whether a node listens, or with `fully`, serves.
pub(crate) fn is_up(service: Service, port: u16, dir: &Path, fully: bool) -> bool {
    let has = |reply: io::Result<String>, text| reply.is_ok_and(|reply| reply.contains(text));
    if service == Service::Docker {
        return machines::docker_is_up(dir);
    }
    TcpStream::connect(("127.0.0.1", port)).is_ok()
        && match service {
            Service::Postgres | Service::Postgres18 | Service::Pgbouncer => {
                has(fs::read_to_string(dir.join("data/postmaster.pid")), "ready")
            }
            Service::Redis | Service::Valkey if fully => has(redis(port, "PING"), "PONG"),
            Service::RedisCluster if fully => has(redis(port, "CLUSTER INFO"), "cluster_state:ok"),
            Service::Minio => has(
                converse(port, "GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n"),
                " 200 ",
            ),
            _ => true,
        }
}
