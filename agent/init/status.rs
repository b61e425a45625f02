//! The smallest function there is: it answers every call with the same reply.

use crate::sys::{self, WORKING_DIRECTORY};

const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}";

pub fn serve() -> ! {
    sys::exit(answer_calls().err().unwrap_or(0))
}

fn answer_calls() -> sys::Result<()> {
    let unready = c"/tmp/iofs/status.sock";
    let socket = sys::listen(unready)?;
    sys::rename(
        WORKING_DIRECTORY,
        unready,
        WORKING_DIRECTORY,
        c"/tmp/iofs/lsnr.sock",
    )?;
    loop {
        let connection = sys::accept(socket)?;
        // The agent sends a status call in one small write.
        let _ = sys::read(connection, &mut [0; 4096]).and_then(|_| sys::write(connection, REPLY));
        sys::close(connection);
    }
}
