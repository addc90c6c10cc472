use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

/// What a [`Proxy`] does to the traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fault {
    /// Passes it on.
    #[default]
    None,
    /// Cuts the connection at every nth chunk from a client, which the server never sees.
    CutRequests(u64),
    /// Cuts the connection at every nth chunk from the server, which has done the work.
    DropReplies(u64),
    /// Swallows all traffic on a connection from then on, and leaves it open.
    Stall,
}

/// A TCP proxy on loopback. Its threads last as long as the process.
#[derive(Debug, Clone, Default)]
pub struct Proxy(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    fault: Mutex<Fault>,
    chunks: AtomicU64,
    faults: AtomicU64,
}

impl Proxy {
    /// Forwards a new port to `target`, and gives that port.
    pub fn forward(&self, target: u16) -> io::Result<u16> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        let proxy = self.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // If the server is down, dropping the client tells it so.
                let _ = TcpStream::connect(("127.0.0.1", target))
                    .and_then(|server| proxy.join(client, server));
            }
        });
        Ok(port)
    }

    /// Changes what happens from now on.
    pub fn set(&self, fault: Fault) {
        *self.0.fault.lock().unwrap_or_else(PoisonError::into_inner) = fault;
    }

    /// How many connections it has cut or stalled.
    pub fn faults(&self) -> u64 {
        self.0.faults.load(Ordering::Relaxed)
    }

    fn join(&self, client: TcpStream, server: TcpStream) -> io::Result<()> {
        for (from, to, is_reply) in
            [(client.try_clone()?, server.try_clone()?, false), (server, client, true)]
        {
            to.set_nodelay(true)?;
            let shared = self.0.clone();
            thread::spawn(move || {
                let _ = shared.pump(&from, &to, is_reply);
                let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            });
        }
        Ok(())
    }
}

impl Shared {
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, is_reply: bool) -> io::Result<()> {
        let mut chunk = vec![0; 64 << 10];
        let is_nth = |n| (self.chunks.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(n);
        while let count @ 1.. = from.read(&mut chunk)? {
            let fault = *self.fault.lock().unwrap_or_else(PoisonError::into_inner);
            let strikes = match fault {
                Fault::None => false,
                Fault::CutRequests(n) => !is_reply && is_nth(n),
                Fault::DropReplies(n) => is_reply && is_nth(n),
                Fault::Stall => true,
            };
            if strikes {
                self.faults.fetch_add(1, Ordering::Relaxed);
                return if fault == Fault::Stall {
                    io::copy(&mut from, &mut io::sink()).map(drop)
                } else {
                    Ok(())
                };
            }
            to.write_all(&chunk[..count])?;
        }
        Ok(())
    }
}
