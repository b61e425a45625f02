use std::process::ExitCode;

use fnserver::{server, settings::Settings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    server::run(Settings::from_process().unwrap_or_else(|error| error.exit()))
}
