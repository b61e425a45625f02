//! Images and programs, obtained on first use by the scripts that the Makefile runs too.

use std::{
    collections::BTreeMap,
    io::{Cursor, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use zip::{ZipWriter, write::SimpleFileOptions};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The image of the test function. `testdata/function/main.rs` lists what it can do.
pub async fn test_image() -> String {
    image("testdata/function").await
}

/// The image built from a directory of the repository, such as `images/hello`.
pub async fn image(directory: &str) -> String {
    script("image", directory).await
}

/// The path of a program that `scripts/tool` knows, such as `docker-registry`.
pub async fn tool(name: &str) -> PathBuf {
    script("tool", name).await.into()
}

/// Runs a script once for each argument, and remembers what it printed.
async fn script(name: &'static str, argument: &str) -> String {
    type Answers = BTreeMap<(&'static str, String), Arc<OnceLock<String>>>;
    static ANSWERS: Mutex<Answers> = Mutex::new(BTreeMap::new());

    let argument = argument.to_owned();
    let key = (name, argument.clone());
    let answer = ANSWERS.lock().entry(key).or_default().clone();
    let run = move || {
        let mut command = Command::new(repository().join("scripts").join(name));
        let output = command.arg(&argument).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        let succeeded = output.status.success();
        assert!(succeeded, "scripts/{name} {argument} failed:\n{errors}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let task = tokio::task::spawn_blocking(move || answer.get_or_init(run).clone());
    task.await.unwrap()
}

/// A name that nothing else on the machine has, fit for Docker and for the API.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", rand::random::<u64>() >> 16)
}

/// No file in it is executable.
pub fn zip_of<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        let options = SimpleFileOptions::default().unix_permissions(0o644);
        archive.start_file(*name, options).unwrap();
        archive.write_all(content.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
