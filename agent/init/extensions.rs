//! Starts a Lambda function's extensions before its runtime, and tells the server how they fare.

use core::{
    ffi::{CStr, c_char},
    ptr,
};

use crate::{
    directory::for_each_entry,
    sys::{self, Fd},
    text::Text,
};

const DIRECTORY: &CStr = c"/opt/extensions/";

/// Returns once the server, which listens on `port`, has seen them all register.
pub fn start(port: u16, variables: &[*const c_char]) {
    let Ok(directory) = sys::open(DIRECTORY, sys::READ) else {
        return;
    };
    let mut count = 0;
    for_each_entry(directory, |name| {
        if sys::open_directory(directory, name).map(sys::close).is_ok() {
            return;
        }
        count += 1;
        // Not as a child, which the runtime would find without having started it.
        if sys::fork_sibling() == Ok(0) {
            let code = run(name, variables).unwrap_or(126);
            let line = Text::new("POST /extensions/ended/", code, " HTTP/1.0\r\nName: ");
            tell(port, &[line.bytes(), name.to_bytes()]);
            sys::exit(0)
        }
    });
    if count > 0 {
        let line = Text::new("POST /extensions/started/", count, " HTTP/1.0");
        tell(port, &[line.bytes()]);
    }
}

/// Returns its exit code.
fn run(name: &CStr, variables: &[*const c_char]) -> sys::Result {
    let mut path = [0u8; 512];
    let parts = DIRECTORY.to_bytes().iter().chain(name.to_bytes());
    path.iter_mut()
        .zip(parts)
        .for_each(|(to, from)| *to = *from);
    let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
    match sys::fork()? {
        0 => match sys::execute(path, [path.as_ptr(), ptr::null()].as_ptr(), variables) {
            sys::ENOENT => sys::exit(127),
            _ => sys::exit(126),
        },
        child => sys::wait(child),
    }
}

/// Sends a request with no body, and waits for its answer to begin.
fn tell(port: u16, head: &[&[u8]]) {
    let exchange = |server: Fd| {
        for part in head.iter().chain([&&b"\r\n\r\n"[..]]) {
            sys::write(server, part)?;
        }
        sys::read(server, &mut [0])
    };
    if let Ok(server) = sys::tcp_connect(port) {
        let _ = exchange(server);
        sys::close(server);
    }
}
