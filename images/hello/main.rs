//! A whole function with no FDK: it greets whoever the request's body names.
//!
//! A function is an HTTP server on the unix socket that `FN_LISTENER` names. Each call is a
//! `POST /call`, and what the function prints becomes the call's log.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::{UnixListener, UnixStream},
    },
    path::Path,
    thread,
};

fn main() -> io::Result<()> {
    let address = env::var("FN_LISTENER").map_err(io::Error::other)?;
    let link = Path::new(address.trim_start_matches("unix:"));

    // The server connects as soon as the name appears, so the socket is made ready under another.
    let socket = link.with_file_name("hello.sock");
    let listener = UnixListener::bind(&socket)?;
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
    symlink("hello.sock", link)?;

    for stream in listener.incoming() {
        let stream = stream?;
        thread::spawn(move || serve(&stream));
    }
    Ok(())
}

/// Answers calls until the server closes the connection.
fn serve(mut stream: &UnixStream) -> io::Result<()> {
    let mut input = BufReader::new(stream);
    loop {
        let body = read_request(&mut input)?;
        let name = match body.trim() {
            "" => "World",
            name => name,
        };
        println!("greeting {name}");
        let greeting = format!("Hello, {name}!\n");
        let length = greeting.len();
        let head = format!("Content-Type: text/plain\r\nContent-Length: {length}");
        stream.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{greeting}").as_bytes())?;
    }
}

/// Returns the body, which comes either with a length or in chunks.
fn read_request(input: &mut impl BufRead) -> io::Result<String> {
    let (mut length, mut chunked) = (0, false);
    read_line(input)?;
    while let Some((name, value)) = read_line(input)?.split_once(':') {
        match name.to_ascii_lowercase().as_str() {
            "content-length" => length = value.trim().parse().map_err(io::Error::other)?,
            "transfer-encoding" => chunked = true,
            _ => {}
        }
    }
    let mut body = Vec::new();
    input.take(length).read_to_end(&mut body)?;
    while chunked {
        let size = u64::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?;
        input.take(size).read_to_end(&mut body)?;
        read_line(input)?;
        chunked = size > 0;
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    match input.read_until(b'\n', &mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
    }
}
