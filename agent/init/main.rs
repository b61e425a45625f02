//! The first program of every container, either as its process 1 or under the engine's own init.
//!
//! - `init park PROGRAM...` waits for its release, then executes the program.
//! - `init exec PROGRAM...` executes a program that parks by itself, or needs no release.
//! - `init idle` does nothing until the server has gone.
//! - `init status` is the built-in status function.
//! - `init own UID GID PATH...` gives each tree to that user, unless its top is theirs already.
//! - `init wipe` deletes everything under `/wipe`.
#![no_std]
#![no_main]

mod directory;
mod extensions;
mod launch;
mod own;
mod reaper;
mod runtime;
mod status;
mod sys;
mod text;
mod warden;
mod wipe;
mod worker;

use launch::Program;
use runtime::Strings;

fn main(arguments: Strings, environment: Strings) -> ! {
    let program = Program {
        arguments: arguments.skip(2),
        environment,
    };
    match arguments.iter().nth(1).map(|mode| mode.to_bytes()) {
        Some(b"park") => launch::run(program, true),
        Some(b"exec") => launch::run(program, false),
        Some(b"idle") => warden::idle(),
        Some(b"status") => status::serve(),
        Some(b"own") => own::give(program.arguments),
        Some(b"wipe") => sys::exit((!wipe::empty(c"/wipe")).into()),
        _ => sys::exit(2),
    }
}
