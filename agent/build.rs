//! Compiles the container init, which the library embeds. It uses no libc, so that it runs in any
//! image and builds with nothing but the toolchain that is building this crate.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=init");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let target = variable("TARGET");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args([
            "init/main.rs",
            "--edition=2024",
            "--crate-name=init",
            "--target",
            &target,
        ])
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        .args(["-Crelocation-model=static", "-Clink-args=-nostdlib -static"])
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("init"));
    if target.ends_with("musl") {
        rustc.arg("-Clink-self-contained=no");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(
        rustc.status().expect("rustc runs").success(),
        "the init did not compile"
    );
}
