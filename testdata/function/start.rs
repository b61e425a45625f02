//! Start-up: the behaviours chosen by config, and the socket handshake.

use std::{
    env, fs, io, iter,
    net::TcpListener,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, PermissionsExt, symlink},
            net::UnixListener,
        },
    },
    path::Path,
    process, thread,
    time::Duration,
};

use crate::{Style, report, resources};

const REAL_SOCKET: &str = "phonylsnr.sock";

unsafe extern "C" {
    #[link_name = "listen"]
    safe fn set_backlog(socket: i32, backlog: i32) -> i32;
    safe fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

pub fn text(name: &str) -> Option<String> {
    env::var(name).ok()
}

pub fn number(name: &str) -> Option<u64> {
    text(name).map(|value| value.parse().expect("the variable holds a number"))
}

pub fn millis(name: &str) -> Option<Duration> {
    number(name).map(Duration::from_millis)
}

pub fn listen(style: Style) -> io::Result<Box<dyn Iterator<Item = io::Result<OwnedFd>>>> {
    misbehave();
    if let Some(address) = text("FN_LISTENER") {
        let listener = listen_as_fdk(&address, style)?;
        return Ok(Box::new(iter::repeat_with(move || {
            Ok(listener.accept()?.0.into())
        })));
    }
    let port = text("PORT").expect("FN_LISTENER or PORT is set");
    let listener = TcpListener::bind(text("TEST_ADDRESS").unwrap_or(format!("0.0.0.0:{port}")))?;
    Ok(Box::new(iter::repeat_with(move || {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        Ok(stream.into())
    })))
}

extern "C" fn on_sigterm(_: i32) {
    println!("SIGTERM");
    if text("TEST_ON_SIGTERM").as_deref() == Some("exit") {
        process::exit(0);
    }
}

fn listen_as_fdk(address: &str, style: Style) -> io::Result<UnixListener> {
    let link = Path::new(address.trim_start_matches("unix:"));
    if text("TEST_LITTER").is_some() {
        let nested = link.with_file_name("litter/nested");
        let mut folders = fs::DirBuilder::new();
        folders.recursive(true).mode(0o700).create(&nested)?;
        fs::write(nested.join("file"), "litter")?;
    }
    let socket = link.with_file_name(REAL_SOCKET);
    let listener = UnixListener::bind(&socket)?;
    if style == Style::Java && set_backlog(listener.as_raw_fd(), 1) != 0 {
        return Err(io::Error::last_os_error());
    }
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
    let target = text("TEST_SOCKET_LINK");
    symlink(target.as_deref().unwrap_or(REAL_SOCKET), link)?;
    Ok(listener)
}

pub fn misbehave() {
    if text("TEST_ON_SIGTERM").is_some() {
        signal(15, on_sigterm);
    }
    if let Some(line) = text("TEST_START_LOG") {
        println!("{line}");
    }
    if let Some(mib) = number("TEST_START_ALLOCATE") {
        resources::allocate(mib).leak();
    }
    if let Some(delay) = millis("TEST_START_DELAY") {
        thread::sleep(delay);
    }
    if let Some(code) = number("TEST_START_EXIT") {
        process::exit(code as i32);
    }
    if let Some(period) = millis("TEST_TICK") {
        thread::spawn(move || report::tick(period));
    }
    while text("TEST_NEVER_LISTEN").is_some() {
        thread::park();
    }
}
