//! A process that stays beside the function. It stops and continues the others on the server's
//! word, for servers that may not write the cgroup's freezer, and ends them if the server dies.

use crate::sys::{self, Fd};

const SIGKILL: usize = 9;
const SIGCONT: usize = 18;
const SIGSTOP: usize = 19;

pub fn spawn() -> sys::Result<()> {
    // Signalling everyone is only right directly under a container's own init.
    if sys::parent()? != 1 {
        return Ok(());
    }
    let orders = sys::open(c"/.fnserver/warden", sys::READ)?;
    // Forked twice, so that the function finds no child that it did not start.
    match sys::fork()? {
        0 if sys::fork() == Ok(0) => obey(orders),
        0 => sys::exit(0),
        child => sys::wait(child)?,
    };
    sys::close(orders);
    Ok(())
}

fn obey(orders: Fd) -> ! {
    // Out of reach of a function that signals its own process group.
    let _ = sys::new_session();
    let mut order = [0];
    while sys::read(orders, &mut order) == Ok(1) {
        sys::signal_everyone(if order == *b"F" { SIGSTOP } else { SIGCONT });
    }
    sys::signal_everyone(SIGKILL);
    sys::exit(0)
}
