//! Parks, takes the function's variables at release, and executes the program as Docker would.

use core::{
    ffi::{CStr, c_char},
    ptr,
};

use crate::{
    extensions, reaper,
    runtime::Strings,
    sys::{self, Errno, Fd},
    text::Text,
    warden,
};

// Statics, because pages that are never touched cost a parked container nothing.
static mut MESSAGE: [u8; 4 << 20] = [0; _];
static mut VARIABLES: [*const c_char; 16_384] = [ptr::null(); _];

/// What the container is to run.
#[derive(Clone, Copy)]
pub struct Program {
    pub arguments: Strings,
    pub environment: Strings,
}

pub fn run(program: Program, park: bool) -> ! {
    launch(c"/.fnserver", program, |directory, events| {
        let is_first = sys::own_pid()? == 1;
        // Signalling everyone is only right directly under a container's own init. Elsewhere the
        // server finds that nothing reads its orders, and says so.
        let needs_warden = is_first || sys::parent()? == 1;
        // These come first, so that neither holds the output open once the function has died. The
        // function cannot be process 1, since the warden's signals would pass it by.
        if is_first || !park {
            reaper::step_aside()?;
        }
        if needs_warden {
            warden::spawn(program)?;
        }
        redirect_output(directory)?;
        if park {
            return await_release(directory, events);
        }
        lead_session(events)?;
        sys::write(events, b"started\n")?;
        Ok(&[])
    })
}

/// A worker parks and is released as a container is, through a directory of its own.
pub fn run_worker(directory: &CStr, program: Program) -> ! {
    launch(directory, program, |directory, events| {
        lead_session(events)?;
        redirect_output(directory)?;
        await_release(directory, events)
    })
}

/// `prepare` is given the directory and its events, and returns the variables to add.
fn launch(
    directory: &CStr,
    program: Program,
    prepare: impl FnOnce(Fd, Fd) -> sys::Result<&'static [u8]>,
) -> ! {
    let opened = sys::open(directory, sys::READ).and_then(|directory| {
        let events = sys::open_at(directory, c"events", sys::WRITE_WITHOUT_WAITING)?;
        Ok((directory, events))
    });
    let Ok((directory, events)) = opened else {
        sys::exit(126)
    };
    let errno = match prepare(directory, events) {
        Ok(message) => execute(program.arguments, message, program.environment),
        Err(errno) => errno,
    };
    let _ = sys::write(events, Text::new("failed ", errno, "\n").bytes());
    sys::exit(127)
}

/// So that the warden can end this process and its children, and no others.
fn lead_session(events: Fd) -> sys::Result {
    sys::new_session()?;
    sys::write(events, Text::new("pid ", sys::own_pid()?, "\n").bytes())
}

fn redirect_output(directory: Fd) -> sys::Result {
    let output = sys::open_at(directory, c"output", sys::WRITE)?;
    sys::duplicate(output, 1)?;
    sys::duplicate(output, 2)
}

/// Returns the release message: `NAME=value` entries that each end with a zero.
fn await_release(directory: Fd, events: Fd) -> sys::Result<&'static [u8]> {
    let release = sys::open_at(directory, c"release", sys::READ)?;
    sys::write(events, b"parked\n")?;
    let buffer = &raw mut MESSAGE;
    // SAFETY: there is one thread, and this runs once.
    let buffer = unsafe { &mut *buffer };
    let mut length = 0;
    while let count @ 1.. = sys::read(release, &mut buffer[length..])? {
        length += count;
    }
    match &buffer[..length] {
        // An empty entry ends a whole message.
        [.., 0, 0] => Ok(&buffer[..length - 1]),
        _ if length == buffer.len() => Err(sys::E2BIG),
        // The server went away.
        _ => sys::exit(0),
    }
}

fn execute(program: Strings, message: &'static [u8], inherited: Strings) -> Errno {
    let released = || {
        let entries = message.split_inclusive(|&byte| byte == 0);
        entries.filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
    };
    let kept = inherited
        .iter()
        .filter(|old| released().all(|new| name(new) != name(old)));
    let variables = &raw mut VARIABLES;
    // SAFETY: there is one thread, and this runs once.
    let variables = unsafe { &mut *variables };
    let mut search_path = &b""[..];
    for (index, variable) in kept.chain(released()).enumerate() {
        if index + 1 == variables.len() {
            return sys::E2BIG;
        }
        variables[index] = variable.as_ptr();
        search_path = variable
            .to_bytes()
            .strip_prefix(b"PATH=")
            .unwrap_or(search_path);
    }
    let port = released().find_map(|it| it.to_str().ok()?.strip_prefix("FN_EXTENSIONS_PORT="));
    if let Some(Ok(port)) = port.map(str::parse) {
        extensions::start(port, variables);
    }
    let Some(file) = program.iter().next() else {
        return sys::ENOENT;
    };
    let attempt = |path: &CStr| sys::execute(path, program.as_ptr(), variables);
    if file.to_bytes().contains(&b'/') {
        attempt(file)
    } else {
        search(search_path, file, attempt)
    }
}

fn name(variable: &CStr) -> Option<&[u8]> {
    variable.to_bytes().split(|&byte| byte == b'=').next()
}

/// Tries each directory of PATH, passing over those where the file is missing or not executable.
fn search(search_path: &[u8], file: &CStr, attempt: impl Fn(&CStr) -> Errno) -> Errno {
    let mut outcome = sys::ENOENT;
    for directory in search_path.split(|&byte| byte == b':') {
        let directory = if directory.is_empty() {
            b"."
        } else {
            directory
        };
        let mut path = [0u8; 4096];
        let parts = directory.iter().chain(b"/").chain(file.to_bytes());
        path.iter_mut()
            .zip(parts)
            .for_each(|(to, from)| *to = *from);
        match CStr::from_bytes_until_nul(&path).map_or(sys::ENOENT, &attempt) {
            sys::ENOENT | sys::ENOTDIR => {}
            sys::EACCES => outcome = sys::EACCES,
            other => return other,
        }
    }
    outcome
}
