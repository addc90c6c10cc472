//! Relays on loopback, which make a real server misbehave as hosted ones do.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub(crate) enum Verdict {
    Pass,
    /// The server gets the request, and the client never hears back.
    LoseReply,
    /// The server never sees the request. This is a status, with any headers after it, and a body.
    Answer(&'static str, String),
    /// The same, but this is the whole response.
    Raw(Vec<u8>),
}

pub(crate) struct Relay {
    /// The server's URL, with the relay's address in it.
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Relay {
    /// `judge` is given the request's line and headers. Its threads last as long as the process.
    pub(crate) fn to(url: &str, judge: impl Fn(&str) -> Verdict + Send + Sync + 'static) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let shared = Arc::new((server, judge, requests.clone()));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (server, judge, requests) = &*shared;
                    serve(client, server, |head| {
                        requests.lock().unwrap().push(head.lines().next().unwrap().to_owned());
                        judge(head)
                    })
                });
            }
        });
        Self { url, requests }
    }

    /// The first line of each request since the last time.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn serve(mut client: TcpStream, server: &str, judge: impl Fn(&str) -> Verdict) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&client), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let verdict = judge(&head);
    if let Verdict::Raw(response) = verdict {
        return client.write_all(&response);
    }
    if let Verdict::Answer(status, body) = verdict {
        let length = body.len();
        return write!(
            client,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
    }
    let mut server = TcpStream::connect(server)?;
    server.write_all(
        &[head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes(), &body].concat(),
    )?;
    let (mut server, mut status) = (BufReader::new(server), String::new());
    server.read_line(&mut status)?;
    if matches!(verdict, Verdict::Pass) {
        write!(client, "{status}Connection: close\r\n")?;
        io::copy(&mut server, &mut client)?;
    }
    Ok(())
}

/// A relay for any protocol. Gives the server's URL, with the relay's address in it.
///
/// `refuse` sees each piece that a client sends. If it gives an answer, the client gets that, the
/// server never sees the piece, and the connection ends.
pub(crate) fn refusing(
    url: &str,
    refuse: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
) -> String {
    let address = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url.replace(&address, &listener.local_addr().unwrap().to_string());
    let refuse = Arc::new(refuse);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, refuse) = (TcpStream::connect(&address).unwrap(), refuse.clone());
            thread::spawn(move || {
                thread::scope(|threads| {
                    threads.spawn(|| io::copy(&mut &server, &mut &client));
                    let _ = pass_on(&client, &server, &*refuse);
                    let _ = server.shutdown(Shutdown::Both);
                });
            });
        }
    });
    url
}

fn pass_on(
    mut client: &TcpStream,
    mut server: &TcpStream,
    refuse: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> io::Result<()> {
    let mut piece = vec![0; 64 << 10];
    while let count @ 1.. = client.read(&mut piece)? {
        match refuse(&piece[..count]) {
            Some(answer) => return client.write_all(&answer),
            None => server.write_all(&piece[..count])?,
        }
    }
    Ok(())
}

pub(crate) fn holds(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}
