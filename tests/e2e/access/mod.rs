//! Named tokens and their limits, the audit log, and secrets at rest.

mod apps;
mod audit;
mod deploying;
mod secrets;
mod tokens;
mod watches;

use std::{fs, path::Path};

use crate::support::*;

const ADMIN: &str = "the-api-token";

async fn guarded_server() -> Server {
    Server::builder().token(ADMIN).start().await
}

fn id(object: &Value) -> &str {
    object["id"].as_str().unwrap()
}

fn write(root: &Path, name: &str, text: &str) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Runs a subcommand whose arguments hold no spaces, with this token and no Docker of its own.
async fn as_holder(server: &Server, token: &str, line: &str) -> Output {
    let mut command = server.command();
    command.env("DOCKER_HOST", "unix:///no/docker.sock");
    run(command.env("FN_API_TOKEN", token).args(line.split(' '))).await
}

/// Whether any file of the database has this text.
fn is_on_disk(server: &Server, text: &str) -> bool {
    let entries = fs::read_dir(server.database().parent().unwrap()).unwrap();
    let files = entries.filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    let contents: Vec<_> = files.collect();
    assert!(!contents.is_empty());
    (contents.iter()).any(|bytes| String::from_utf8_lossy(bytes).contains(text))
}
