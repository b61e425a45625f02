//! The Linux system calls that the init makes.

use core::{
    arch::asm,
    ffi::{CStr, c_char},
};

pub type Fd = usize;
pub type Errno = usize;
pub type Result<T = usize> = core::result::Result<T, Errno>;

pub const ENOENT: Errno = 2;
pub const EINTR: Errno = 4;
pub const E2BIG: Errno = 7;
pub const EACCES: Errno = 13;
pub const EBUSY: Errno = 16;
pub const ENOTDIR: Errno = 20;

pub const SIGKILL: usize = 9;
pub const SIGCHLD: usize = 17;

pub const READ: usize = 0;
pub const WRITE: usize = 1;
/// A FIFO with no reader, as after the server has died, then fails to open.
pub const WRITE_WITHOUT_WAITING: usize = WRITE | NON_BLOCKING;
pub const WORKING_DIRECTORY: Fd = -100isize as usize;

const NON_BLOCKING: usize = 0o4000;
const CLOSE_ON_EXEC: usize = 0o2000000;
const UNIX: u16 = 1;
const IPV4: u16 = 2;
const STREAM: usize = 1;

/// Declares each number on x86-64 and on AArch64.
macro_rules! numbers {
    ($($name:ident = $x86_64:literal | $aarch64:literal;)*) => {
        $(const $name: usize = if cfg!(target_arch = "x86_64") { $x86_64 } else { $aarch64 };)*
    };
}

numbers! {
    SYS_READ = 0 | 63;
    SYS_WRITE = 1 | 64;
    SYS_CLOSE = 3 | 57;
    SYS_RT_SIGPROCMASK = 14 | 135;
    SYS_NANOSLEEP = 35 | 101;
    SYS_GETPID = 39 | 172;
    SYS_SOCKET = 41 | 198;
    SYS_CONNECT = 42 | 203;
    SYS_ACCEPT = 43 | 202;
    SYS_SENDMSG = 46 | 211;
    SYS_BIND = 49 | 200;
    SYS_LISTEN = 50 | 201;
    SYS_CLONE = 56 | 220;
    SYS_EXECVE = 59 | 221;
    SYS_WAIT4 = 61 | 260;
    SYS_KILL = 62 | 129;
    SYS_FCNTL = 72 | 25;
    SYS_UMASK = 95 | 166;
    SYS_GETPPID = 110 | 173;
    SYS_SETSID = 112 | 157;
    SYS_GETSID = 124 | 156;
    SYS_RT_SIGTIMEDWAIT = 128 | 137;
    SYS_PRCTL = 157 | 167;
    SYS_GETDENTS64 = 217 | 61;
    SYS_EXIT_GROUP = 231 | 94;
    SYS_OPENAT = 257 | 56;
    SYS_MKDIRAT = 258 | 34;
    SYS_FCHOWNAT = 260 | 54;
    SYS_UNLINKAT = 263 | 35;
    SYS_RENAMEAT = 264 | 38;
    SYS_DUP3 = 292 | 24;
    SYS_STATX = 332 | 291;
    DIRECTORY_ONLY = 0o200000 | 0o40000;
    NO_FOLLOW = 0o400000 | 0o100000;
}

/// Private, since it is only as sound as the pointers that the wrappers below give it.
fn call<const N: usize>(number: usize, given: [usize; N]) -> Result {
    let [a, b, c, d, e] = core::array::from_fn(|i| given.get(i).copied().unwrap_or(0));
    loop {
        let result: isize;
        // SAFETY: every wrapper passes pointers that are valid for what its call does with them.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b,
                in("rdx") c, in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _);
            #[cfg(target_arch = "aarch64")]
            asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
                in("x3") d, in("x4") e);
        }
        match result {
            0.. => return Ok(result as usize),
            _ if result.unsigned_abs() == EINTR => {}
            _ => return Err(result.unsigned_abs()),
        }
    }
}

pub fn open_at(directory: Fd, path: &CStr, access: usize) -> Result<Fd> {
    call(
        SYS_OPENAT,
        [directory, path.as_ptr() as usize, access | CLOSE_ON_EXEC],
    )
}

pub fn open(path: &CStr, access: usize) -> Result<Fd> {
    open_at(WORKING_DIRECTORY, path, access)
}

/// Does not wait for a writer. If there is none, the first read finds the end.
pub fn open_fifo_to_read(path: &CStr) -> Result<Fd> {
    const SET_FLAGS: usize = 4;
    let fifo = open(path, READ | NON_BLOCKING)?;
    call(SYS_FCNTL, [fifo, SET_FLAGS, 0])?;
    Ok(fifo)
}

pub fn read(fd: Fd, buffer: &mut [u8]) -> Result {
    call(SYS_READ, [fd, buffer.as_mut_ptr() as usize, buffer.len()])
}

pub fn write(fd: Fd, bytes: &[u8]) -> Result {
    call(SYS_WRITE, [fd, bytes.as_ptr() as usize, bytes.len()])
}

pub fn close(fd: Fd) {
    let _ = call(SYS_CLOSE, [fd]);
}

pub fn duplicate(fd: Fd, onto: Fd) -> Result {
    call(SYS_DUP3, [fd, onto])
}

pub fn read_directory(fd: Fd, buffer: &mut [u8]) -> Result {
    call(
        SYS_GETDENTS64,
        [fd, buffer.as_mut_ptr() as usize, buffer.len()],
    )
}

pub fn create_directory(path: &CStr, mode: usize) -> Result {
    call(
        SYS_MKDIRAT,
        [WORKING_DIRECTORY, path.as_ptr() as usize, mode],
    )
}

/// Removes a file or an empty directory.
pub fn remove(directory: Fd, name: &CStr) -> Result {
    const REMOVE_DIRECTORY: usize = 0x200;
    let unlink = |flags| call(SYS_UNLINKAT, [directory, name.as_ptr() as usize, flags]);
    unlink(0).or_else(|_| unlink(REMOVE_DIRECTORY))
}

pub fn rename(directory: Fd, name: &CStr, to_directory: Fd, to_name: &CStr) -> Result {
    call(
        SYS_RENAMEAT,
        [
            directory,
            name.as_ptr() as usize,
            to_directory,
            to_name.as_ptr() as usize,
        ],
    )
}

/// Fails for anything else, a link to a directory included.
pub fn open_directory(parent: Fd, name: &CStr) -> Result<Fd> {
    open_at(parent, name, READ | DIRECTORY_ONLY | NO_FOLLOW)
}

pub fn owner(path: &CStr) -> Result {
    const WANT_UID: usize = 8;
    const UID_FIELD: usize = 5;
    let mut status = [0u32; 64];
    let (path, buffer) = (path.as_ptr() as usize, status.as_mut_ptr() as usize);
    call(SYS_STATX, [WORKING_DIRECTORY, path, 0, WANT_UID, buffer])?;
    Ok(status[UID_FIELD] as usize)
}

/// Changes a link itself, and not what it points to.
pub fn set_owner(directory: Fd, name: &CStr, [uid, gid]: [usize; 2]) -> Result {
    const LINK_ITSELF: usize = 0x100;
    call(
        SYS_FCHOWNAT,
        [directory, name.as_ptr() as usize, uid, gid, LINK_ITSELF],
    )
}

fn unix_address(path: &CStr) -> [u8; 110] {
    let mut address = [0u8; 110];
    address[..2].copy_from_slice(&UNIX.to_ne_bytes());
    address[2..][..path.count_bytes()].copy_from_slice(path.to_bytes());
    address
}

pub fn connect(path: &CStr) -> Result<Fd> {
    connect_to(UNIX, &unix_address(path))
}

fn connect_to(family: u16, address: &[u8]) -> Result<Fd> {
    let socket = call(SYS_SOCKET, [family.into(), STREAM | CLOSE_ON_EXEC])?;
    let connected = call(
        SYS_CONNECT,
        [socket, address.as_ptr() as usize, address.len()],
    );
    connected.map(|_| socket).inspect_err(|_| close(socket))
}

fn loopback_address(port: u16) -> [u8; 16] {
    let mut address = [0u8; 16];
    address[..2].copy_from_slice(&IPV4.to_ne_bytes());
    address[2..4].copy_from_slice(&port.to_be_bytes());
    address[4..8].copy_from_slice(&[127, 0, 0, 1]);
    address
}

/// Listens on a port of 127.0.0.1 that the kernel chooses.
pub fn tcp_listener() -> Result<Fd> {
    /// The kernel lowers it to its own limit.
    const BACKLOG: usize = 4096;
    let address = loopback_address(0);
    let socket = tcp_socket(IPV4.into())?;
    call(SYS_BIND, [socket, address.as_ptr() as usize, address.len()])
        .and_then(|_| call(SYS_LISTEN, [socket, BACKLOG]))
        .map(|_| socket)
        .inspect_err(|_| close(socket))
}

pub fn tcp_connect(port: u16) -> Result<Fd> {
    connect_to(IPV4, &loopback_address(port))
}

pub fn tcp_socket(family: usize) -> Result<Fd> {
    call(SYS_SOCKET, [family, STREAM | NON_BLOCKING])
}

/// Sends one byte on a unix socket, with a descriptor if one is given.
pub fn send(socket: Fd, byte: u8, descriptor: Option<Fd>) -> Result {
    const SOCKET_LEVEL: u32 = 1;
    const RIGHTS: u32 = 1;
    const NO_SIGNAL: usize = 0x4000;
    #[repr(C)]
    struct Control(usize, u32, u32, u32);
    let control = descriptor.map(|fd| Control(20, SOCKET_LEVEL, RIGHTS, fd as u32));
    let (control_at, control_bytes) = match &control {
        Some(control) => (&raw const *control as usize, size_of::<Control>()),
        None => (0, 0),
    };
    let data = [&raw const byte as usize, 1];
    // The kernel's `msghdr`.
    let message = [
        0,
        0,
        data.as_ptr() as usize,
        1,
        control_at,
        control_bytes,
        0,
    ];
    call(SYS_SENDMSG, [socket, message.as_ptr() as usize, NO_SIGNAL])
}

/// Keeps other processes of the same user from tracing this one, or taking its descriptors.
pub fn forbid_tracing() -> Result {
    const SET_DUMPABLE: usize = 4;
    call(SYS_PRCTL, [SET_DUMPABLE, 0])
}

/// Listens on a unix socket that anyone may connect to.
pub fn listen(path: &CStr) -> Result<Fd> {
    let address = unix_address(path);
    call(SYS_UMASK, [0])?;
    let socket = call(SYS_SOCKET, [UNIX.into(), STREAM])?;
    call(SYS_BIND, [socket, address.as_ptr() as usize, address.len()])?;
    call(SYS_LISTEN, [socket, 8])?;
    Ok(socket)
}

pub fn accept(socket: Fd) -> Result<Fd> {
    call(SYS_ACCEPT, [socket])
}

/// Returns zero in the child.
pub fn fork() -> Result {
    call(SYS_CLONE, [SIGCHLD])
}

/// The new process is a child of this one's parent.
pub fn fork_sibling() -> Result {
    const SAME_PARENT: usize = 0x8000;
    call(SYS_CLONE, [SAME_PARENT | SIGCHLD])
}

/// Returns the child's exit code.
pub fn wait(pid: usize) -> Result {
    Ok(wait_with(pid, 0)?.1)
}

/// Returns a child that has ended, if one has, and its exit code. It fails if there is no child.
pub fn reap() -> Result<Option<(usize, usize)>> {
    const NO_HANG: usize = 1;
    Ok(Some(wait_with(-1isize as usize, NO_HANG)?).filter(|&(ended, _)| ended != 0))
}

/// As in a shell, the code of a process that a signal ended is 128 more than the signal's number.
fn wait_with(pid: usize, options: usize) -> Result<(usize, usize)> {
    let mut status = 0u32;
    let ended = call(SYS_WAIT4, [pid, &raw mut status as usize, options])?;
    let code = match status & 0x7f {
        0 => status >> 8,
        signal => 128 + signal,
    };
    Ok((ended, code as usize))
}

pub struct Signals(u64);

impl Signals {
    pub const fn of(numbers: &[usize]) -> Self {
        match numbers {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn block(&self) -> Result {
        const ADD: usize = 0;
        call(SYS_RT_SIGPROCMASK, [ADD, &raw const self.0 as usize, 0, 8])
    }

    /// Takes the next of them, once they are blocked.
    pub fn wait(&self) -> Result {
        call(SYS_RT_SIGTIMEDWAIT, [&raw const self.0 as usize, 0, 0, 8])
    }
}

pub fn sleep_a_millisecond() {
    let time: [usize; 2] = [0, 1_000_000];
    let _ = call(SYS_NANOSLEEP, [time.as_ptr() as usize]);
}

pub fn own_pid() -> Result {
    call(SYS_GETPID, [])
}

pub fn parent() -> Result {
    call(SYS_GETPPID, [])
}

pub fn new_session() -> Result {
    call(SYS_SETSID, [])
}

pub fn session(pid: usize) -> Result {
    call(SYS_GETSID, [pid])
}

pub fn signal_group(leader: usize, number: usize) {
    signal(leader.wrapping_neg(), number);
}

pub fn signal(pid: usize, signal: usize) {
    let _ = call(SYS_KILL, [pid, signal]);
}

/// Signals every process in the pid namespace but the caller and the namespace's init.
pub fn signal_everyone(number: usize) {
    signal(-1isize as usize, number);
}

/// Returns only on failure. Both lists end with a null pointer.
pub fn execute(path: &CStr, argv: *const *const c_char, environment: &[*const c_char]) -> Errno {
    let arguments = [
        path.as_ptr() as usize,
        argv as usize,
        environment.as_ptr() as usize,
    ];
    call(SYS_EXECVE, arguments).err().unwrap_or(0)
}

pub fn exit(code: usize) -> ! {
    loop {
        let _ = call(SYS_EXIT_GROUP, [code]);
    }
}
