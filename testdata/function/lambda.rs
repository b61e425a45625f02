//! A runtime for Lambda that echoes its events, apart from these JSON strings:
//!
//! | Event | Effect |
//! |---|---|
//! | `"exit"` | Exits with 3 |
//! | `"hang"` | Never answers |
//! | `"skip"` | Asks for the next event without answering |
//! | `"wrong id"` | Answers for another call |
//! | `"flood"` | Answers with 7 MiB |
//! | `"linger"` | Answers, and prints `lingered` a second later |
//! | `"last"` | Answers, and exits |
//!
//! Under `/opt/extensions` it is an extension, which prints each of its events.

use std::{
    env,
    io::{self, Write},
    net::TcpStream,
    process, thread,
    time::Duration,
};

use crate::{
    http::{Connection, Request},
    start,
};

struct Client(Connection);

impl Client {
    fn ask(&mut self, line: &str, headers: &str, body: &[u8]) -> io::Result<(Request, Vec<u8>)> {
        let (output, length) = (self.0.output(), body.len());
        write!(output, "{line} HTTP/1.1\r\nHost: lambda\r\n{headers}")?;
        write!(output, "Content-Length: {length}\r\n\r\n")?;
        output.write_all(body)?;
        let (head, mut body) = (self.0.next_request(None)?, Vec::new());
        self.0.copy_body(&mut body)?;
        Ok((head, body))
    }
}

pub fn run(address: &str) -> io::Result<()> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    let client = Client(Connection::new(stream));
    let program = env::args().next().unwrap_or_default();
    match program.strip_prefix("/opt/extensions/") {
        Some(name) => extend(client, name),
        None => serve(client),
    }
}

fn serve(mut client: Client) -> io::Result<()> {
    start::misbehave();
    loop {
        let (head, event) = client.ask("GET /2018-06-01/runtime/invocation/next", "", &[])?;
        let id = head.header("lambda-runtime-aws-request-id").unwrap_or("");
        let mut answer = |id: &str, result: &[u8]| {
            let line = format!("POST /2018-06-01/runtime/invocation/{id}/response");
            client.ask(&line, "", result).map(drop)
        };
        match &event[..] {
            b"\"exit\"" => process::exit(3),
            b"\"hang\"" => thread::sleep(Duration::MAX),
            b"\"skip\"" => {}
            b"\"wrong id\"" => answer("other", &event)?,
            b"\"flood\"" => answer(id, &vec![b'1'; 7 << 20])?,
            b"\"last\"" => return answer(id, &event),
            b"\"linger\"" => {
                answer(id, &event)?;
                thread::sleep(Duration::from_secs(1));
                println!("lingered");
            }
            _ => answer(id, &event)?,
        }
    }
}

fn extend(mut client: Client, name: &str) -> io::Result<()> {
    // So that a runtime which did not wait for this would start first.
    thread::sleep(Duration::from_millis(100));
    println!("{name} registers");
    let (name, events) = (
        format!("Lambda-Extension-Name: {name}\r\n"),
        br#"{"events": ["INVOKE", "SHUTDOWN"]}"#,
    );
    let (head, _) = client.ask("POST /2020-01-01/extension/register", &name, events)?;
    let id = head.header("lambda-extension-identifier").unwrap_or("");
    let id = format!("Lambda-Extension-Identifier: {id}\r\n");
    loop {
        let (_, event) = client.ask("GET /2020-01-01/extension/event/next", &id, &[])?;
        let event = String::from_utf8_lossy(&event);
        println!("{event}");
        if event.contains("SHUTDOWN") {
            return Ok(());
        }
    }
}
