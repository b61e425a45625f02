//! The files that Fission's servers and functions expect: the code, config maps and secrets.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use iofs::ContainerDir;

use crate::{
    FunctionSpec, StartError,
    container::{control, files},
    protocol::Shared,
};

const CONFIGS: &str = "/configs";
const SECRETS: &str = "/secrets";

pub fn share(directory: &ContainerDir) -> io::Result<Vec<Shared>> {
    // The binary environment copies each function to there, though it never runs the copy.
    let copy = directory.socket_dir().join(".userfunc");
    File::create_new(&copy)?.set_permissions(Permissions::from_mode(0o666))?;
    let mut shared = vec![
        (directory.socket_dir().to_owned(), "/userfunc", false),
        (copy, "/bin/userfunc", false),
    ];
    for target in [CONFIGS, SECRETS] {
        let source = directory.path().join(&target[1..]);
        files::create_directory(&source, 0o755)?;
        shared.push((source, target, true));
    }
    Ok(shared)
}

/// Puts the container's package at `/userfunc/{name}`, and writes the files that its config names.
pub fn place(
    directory: &ContainerDir,
    function: &FunctionSpec,
    name: &str,
    needs_one_file: bool,
) -> Result<(), StartError> {
    let (package, code) = (
        directory.control_dir().join("package"),
        directory.socket_dir().join(name),
    );
    let entries = fs::read_dir(package).and_then(|it| it.take(2).collect::<io::Result<Vec<_>>>());
    // The container can write there, so neither way follows a link that it has left.
    let placed = match &entries.map_err(StartError::directory)?[..] {
        [only] if only.file_type().is_ok_and(|it| it.is_file()) => copy_new(&only.path(), &code),
        _ if needs_one_file => {
            let cause = "an environment of version 1 takes a package of one file";
            return Err(StartError::Package(cause.into()));
        }
        _ => symlink(control::PACKAGE, code),
    };
    placed.map_err(StartError::directory)?;
    for (path, value) in function
        .env
        .iter()
        .filter(|(name, _)| name.starts_with('/'))
    {
        let text = content_of(path, value, function).map_err(StartError::AppFailed)?;
        write_under(directory.path(), path, text).map_err(StartError::directory)?;
    }
    Ok(())
}

fn copy_new(from: &Path, to: &Path) -> io::Result<()> {
    let mut copy = File::create_new(to)?;
    io::copy(&mut File::open(from)?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o755))
}

/// Config that is named by a path holds that file's text, or else the name of the secret that does.
fn content_of<'a>(
    path: &str,
    value: &'a str,
    function: &'a FunctionSpec,
) -> Result<&'a str, String> {
    let is_name = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        (1..=253).contains(&part.len())
            && !matches!(part, "." | "..")
            && part.chars().all(is_allowed)
    };
    let is_under = |top: &str| {
        let parts = path.strip_prefix(top).and_then(|it| it.strip_prefix('/'));
        parts.is_some_and(|it| it.split('/').count() == 3 && it.split('/').all(is_name))
    };
    if is_under(CONFIGS) {
        Ok(value)
    } else if is_under(SECRETS) {
        let missing = || format!("the value of the config {path} must be the name of a secret");
        function
            .secrets
            .get(value)
            .map(String::as_str)
            .ok_or_else(missing)
    } else {
        Err(format!(
            "the config {path:?} must be /configs/NAMESPACE/NAME/KEY or /secrets/NAMESPACE/NAME/KEY"
        ))
    }
}

fn write_under(top: &Path, path: &str, text: &str) -> io::Result<()> {
    let mut file = top.to_owned();
    for part in path.split('/').skip(1) {
        if !file.exists() {
            files::create_directory(&file, 0o755)?;
        }
        file.push(part);
    }
    files::write_for_all(&file, text)
}
