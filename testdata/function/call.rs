//! One call: the behaviours chosen by request header.

use std::{
    fs,
    io::{self, Read, Write},
    process, thread,
};

use crate::{
    Style, gateway,
    http::{BUFFER, Connection, Framing, Request},
    report, resources, start,
};

enum Body {
    Echo,
    Bytes(Vec<u8>),
    Filler(u64),
    Events(u64),
}

/// Returns whether the connection can take another request.
pub fn answer(request: &Request, connection: &mut Connection, style: Style) -> io::Result<bool> {
    let call = report::count_call();
    log(request)?;
    let _held = request.number("allocate").map(resources::allocate);
    resources::burn(request.millis("burn"));
    thread::sleep(request.millis("sleep"));
    if let Some(code) = request.number("exit") {
        process::exit(code as i32);
    }
    if request.has("hang-up") {
        return Ok(false);
    }
    if request.has("drop") {
        return connection.copy_body(&mut io::sink()).map(|_| false);
    }
    if request.has("malformed") {
        connection.output().write_all(b"this is not HTTP\r\n\r\n")?;
        return Ok(false);
    }

    if start::number("TEST_UNREADY") >= Some(call) {
        let reply = b"HTTP/1.1 503 Unready\r\nContent-Length: 0\r\n\r\n";
        return connection.output().write_all(reply).map(|()| true);
    }
    if let Some(protocol) = request.header("upgrade") {
        let head = format!("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n\r\n");
        connection.output().write_all(head.as_bytes())?;
        return connection.echo_raw().map(|()| false);
    }

    let body = choose_body(request, connection, call)?;
    write_head(request, connection, style, &body)?;
    write_body(request, connection, body)?;
    if request.has("truncate") {
        return Ok(false);
    }
    connection.end_body()?;

    thread::sleep(request.millis("delay"));
    if let Some(line) = request.option("log-after") {
        println!("{line}");
    }
    if let Some(code) = request.number("exit-after") {
        process::exit(code as i32);
    }
    Ok(!request.has("skip-body"))
}

fn log(request: &Request) -> io::Result<()> {
    request.options("log").for_each(|line| println!("{line}"));
    if let Ok(name) = std::env::var("TEST_LOG_HEADER") {
        println!("{}", request.header(&name).unwrap_or_default());
    }
    for line in request.options("log-err") {
        eprintln!("{line}");
    }
    if let Some(total) = request.number("log-flood") {
        let lines = format!("{}\n", "x".repeat(63)).repeat(BUFFER / 64);
        let mut output = io::stdout().lock();
        repeat(lines.as_bytes(), total, |piece| output.write_all(piece))?;
        output.flush()?;
    }
    Ok(())
}

/// Writes `block` over and over, `total` bytes in all.
fn repeat(
    block: &[u8],
    total: u64,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    (0..total)
        .step_by(block.len())
        .try_for_each(|done| write(&block[..(total - done).min(block.len() as u64) as usize]))
}

fn choose_body(request: &Request, connection: &mut Connection, call: u64) -> io::Result<Body> {
    let text = |text: String| Body::Bytes(text.into_bytes());
    let failure = |error: io::Error| text(format!("error: {error}"));
    let mut drain = || match request.has("skip-body") {
        true => Ok(0),
        false => connection.copy_body(&mut io::sink()),
    };
    let body = if let Some(paths) = request.option("call") {
        gateway::call(paths, request).map_or_else(failure, Body::Bytes)
    } else if request.has("report") {
        text(report::json(request, call, drain()?))
    } else if request.has("head") {
        let headers = request.headers.iter();
        let lines = headers.map(|(name, value)| format!("{name}: {value}\n"));
        text(format!("{}\n{}", request.line, lines.collect::<String>()))
    } else if let Some(reply) = request.option("reply") {
        text(reply.to_owned())
    } else if let Some(length) = request.number("reply-bytes") {
        Body::Filler(length)
    } else if let Some(count) = request.number("events") {
        Body::Events(count)
    } else if let Some(path) = request.option("read") {
        fs::read(path).map_or_else(failure, Body::Bytes)
    } else if let Some(path) = request.option("write") {
        write_file(path, request, connection).map_or_else(failure, |_| text("ok".into()))
    } else if let Some(count) = request.number("create-files") {
        text(resources::create_files(count).to_string())
    } else if let Some(count) = request.number("open-files") {
        text(resources::open_files(count).to_string())
    } else if let Some(count) = request.number("threads") {
        text(resources::run_threads(count).to_string())
    } else if request.has("buffer") {
        let mut whole = Vec::new();
        connection.copy_body(&mut whole)?;
        Body::Bytes(whole)
    } else if request.has("skip-body") {
        Body::Filler(0)
    } else {
        return connection.await_body().map(|()| Body::Echo);
    };
    if !request.has("skip-body") {
        connection.copy_body(&mut io::sink())?;
    }
    Ok(body)
}

fn write_file(path: &str, request: &Request, connection: &mut Connection) -> io::Result<u64> {
    let mut file = fs::File::create(path)?;
    match request.number("write-bytes") {
        Some(length) => io::copy(&mut io::repeat(b'x').take(length), &mut file),
        None => connection.copy_body(&mut file),
    }
}

fn write_head(
    request: &Request,
    connection: &mut Connection,
    style: Style,
    body: &Body,
) -> io::Result<()> {
    let output = connection.output();
    let status = request.option("status").unwrap_or("200");
    write!(output, "HTTP/1.1 {status} OK\r\n")?;
    if let Some(status) = start::number("TEST_OWN_STATUS") {
        write!(output, "Fn-Http-Status: {status}\r\n")?;
    }
    let mut typed = false;
    for header in request.options("header") {
        typed |= header.to_ascii_lowercase().starts_with("content-type:");
        write!(output, "{header}\r\n")?;
    }
    let (length, content_type) = match body {
        Body::Echo => (request.length(), request.header("content-type")),
        Body::Bytes(bytes) => (Some(bytes.len() as u64), None),
        Body::Filler(length) => (Some(*length), None),
        Body::Events(_) => (None, Some("text/event-stream")),
    };
    if !typed {
        let content_type = content_type.unwrap_or("text/plain");
        write!(output, "Content-Type: {content_type}\r\n")?;
    }
    if let Some(length) = request.number("header-bytes") {
        write!(output, "Filler: {}\r\n", "x".repeat(length as usize))?;
    }
    if style == Style::Ruby {
        write!(output, "Connection: close\r\n")?;
    }
    connection.begin_body(match length {
        _ if style == Style::Java => Framing::UntilClose,
        Some(length) if !request.has("chunked") => {
            Framing::Length(length + u64::from(request.has("truncate")))
        }
        _ => Framing::Chunked,
    })
}

fn write_body(request: &Request, connection: &mut Connection, body: Body) -> io::Result<()> {
    match body {
        Body::Echo => connection.echo_body(),
        Body::Bytes(bytes) => connection.write_body(&bytes),
        Body::Filler(length) => repeat(&[b'x'; BUFFER], length, |piece| {
            connection.write_body(piece)
        }),
        Body::Events(count) => (0..count).try_for_each(|event| {
            if event > 0 {
                thread::sleep(request.millis("interval"));
            }
            connection.write_body(format!("data: {event}\n\n").as_bytes())?;
            connection.output().flush()
        }),
    }
}
