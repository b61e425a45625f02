#![allow(clippy::unwrap_used)]

mod directories;
mod sockets;

use std::path::Path;

use fnserver_iofs::{Config, Root};
use tempfile::TempDir;

fn config(path: &Path) -> Config {
    Config {
        path: path.to_owned(),
        ..Config::default()
    }
}

fn new_root() -> (TempDir, Root) {
    let parent = tempfile::tempdir().unwrap();
    let root = Root::open(config(parent.path()), "one").unwrap();
    (parent, root)
}
