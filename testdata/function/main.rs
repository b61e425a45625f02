//! The test function: an echo that speaks http-stream as the FDKs do, and misbehaves on request.
//! Without `FN_LISTENER` it is a plain web server on `PORT`, which answers an `Upgrade` with 101 and
//! then echoes raw bytes. Under Lambda's protocol it is a runtime or an extension: see `lambda.rs`.
//!
//! # Request headers
//!
//! Each is also understood behind a trigger's `Fn-Http-H-` prefix. Times are in milliseconds.
//! These act first, in this order, and can be combined:
//!
//! | Header | Effect |
//! |---|---|
//! | `Test-Log: TEXT`, `Test-Log-Err: TEXT` | A line on stdout, on stderr. Repeatable |
//! | `Test-Log-Flood: N` | N bytes of output |
//! | `Test-Allocate: MIB` | Touches that much memory, and holds it until the reply is sent |
//! | `Test-Burn: MS` | Uses that much CPU time |
//! | `Test-Sleep: MS` | Sleeps |
//! | `Test-Exit: CODE` | Exits |
//! | `Test-Hang-Up: 1` | Closes the connection without reading the body, and without a reply |
//! | `Test-Drop: 1` | Reads the body, and closes the connection without a reply |
//! | `Test-Malformed: 1` | Replies with something that is not HTTP |
//!
//! One of these replaces the echo. The request's body is read to its end first.
//!
//! | Header | Reply |
//! |---|---|
//! | `Test-Call: PATH…` | The whole reply to a PUT of the first path under `FN_GATEWAY_URL`, or after a `!` under its address alone. The other paths go with it as `Test-Call`, and each `Test-Pass: NAME: VALUE` as that header and as itself |
//! | `Test-Report: 1` | JSON about the process and the request: see `report.rs` |
//! | `Test-Head: 1` | The request's line and headers |
//! | `Test-Reply: TEXT` | That text |
//! | `Test-Buffer: 1` | The echo, but only once the whole body has come, as FDKs do it |
//! | `Test-Reply-Bytes: N` | N bytes |
//! | `Test-Events: N` | N server-sent events, `Test-Interval: MS` apart |
//! | `Test-Read: PATH` | The file's contents, or `error: …` |
//! | `Test-Write: PATH` | Writes the body, or `Test-Write-Bytes: N` bytes: `ok` or `error: …` |
//! | `Test-Create-Files: N` | How many of N files could be created in `/tmp` |
//! | `Test-Open-Files: N` | How many of N files could be open at once |
//! | `Test-Threads: N` | How many of N threads could run at once |
//!
//! These shape the reply, or follow it:
//!
//! | Header | Effect |
//! |---|---|
//! | `Test-Status: CODE` | The status on the socket. A trigger's is `Test-Header: Fn-Http-Status: CODE` |
//! | `Test-Header: NAME: VALUE` | A reply header. Repeatable |
//! | `Test-Header-Bytes: N` | A reply header with a value of N bytes |
//! | `Test-Chunked: 1` | Chunks in place of a length |
//! | `Test-Truncate: 1` | Closes the connection before the promised end |
//! | `Test-Skip-Body: 1` | Replies without reading the body, and closes the connection |
//! | `Test-Log-After: TEXT` | A line on stdout, `Test-Delay: MS` after the reply |
//! | `Test-Exit-After: CODE` | Exits, `Test-Delay: MS` after the reply |
//!
//! # Config variables
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_START_LOG=TEXT` | Prints a line at start |
//! | `TEST_START_ALLOCATE=MIB` | Touches that much memory at start |
//! | `TEST_START_DELAY=MS` | Waits before listening |
//! | `TEST_START_EXIT=CODE` | Exits in place of listening |
//! | `TEST_NEVER_LISTEN=1` | Runs for ever without a socket |
//! | `TEST_ADDRESS=IP:PORT` | Listens there, whatever `PORT` says |
//! | `TEST_UNREADY=N` | Answers its first N calls with 503 |
//! | `TEST_OWN_STATUS=CODE` | Gives every reply that `Fn-Http-Status` |
//! | `TEST_LOG_HEADER=NAME` | Prints that header of each request |
//! | `TEST_ON_SIGTERM=exit`, `ignore` | Prints `SIGTERM`, and then does that |
//! | `TEST_SOCKET_LINK=PATH` | Points `lsnr.sock` there |
//! | `TEST_LITTER=1` | Leaves private, nested folders in the socket's directory |
//! | `TEST_TICK=MS` | Counts ticks in the background, which the report shows |
//! | `TEST_IDLE_CLOSE=MS` | Closes connections that are idle for that long |
//! | `TEST_READ_BYTES=N` | Reads that many bytes at a time, so that a body can stay unread |
//! | `TEST_STYLE=close` | Closes the connection after each reply, without saying so |
//! | `TEST_STYLE=java` | One connection at a time, backlog 1; closing the connection ends the body |
//! | `TEST_STYLE=ruby` | `Connection: close`; dies of a connection that is dropped or left idle |

mod call;
mod gateway;
mod http;
mod lambda;
mod report;
mod resources;
mod start;

use std::{net::TcpStream, process, thread, time::Duration};

use http::Connection;

/// How long the Ruby style waits for a request before it dies.
const RUBY_PATIENCE: Duration = Duration::from_secs(1);

/// How connections are treated.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    KeepAlive,
    Close,
    Java,
    Ruby,
}

fn main() -> std::io::Result<()> {
    if let Some(address) = start::text("AWS_LAMBDA_RUNTIME_API") {
        return lambda::run(&address);
    }
    let style = match start::text("TEST_STYLE").as_deref() {
        None => Style::KeepAlive,
        Some("close") => Style::Close,
        Some("java") => Style::Java,
        Some("ruby") => Style::Ruby,
        Some(other) => panic!("unknown TEST_STYLE {other}"),
    };
    let patience = match style {
        Style::Ruby => Some(RUBY_PATIENCE),
        _ => start::millis("TEST_IDLE_CLOSE"),
    };
    for socket in start::listen(style)? {
        // Reading, writing and timeouts are the same system calls for either kind of socket.
        let stream = TcpStream::from(socket?);
        match style {
            Style::Java | Style::Ruby => serve(stream, style, patience),
            _ => drop(thread::spawn(move || serve(stream, style, patience))),
        }
    }
    Ok(())
}

fn serve(stream: TcpStream, style: Style, patience: Option<Duration>) {
    report::count_connection();
    let mut connection = Connection::new(stream);
    while let Ok(request) = connection.next_request(patience) {
        let reusable = call::answer(&request, &mut connection, style);
        if style != Style::KeepAlive || !matches!(reusable, Ok(true)) {
            return;
        }
    }
    if style == Style::Ruby {
        eprintln!("a connection brought no request");
        process::exit(1);
    }
}
