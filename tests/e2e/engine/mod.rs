//! The server and Docker: reaching it, images, networks, shared directories and leftovers.

mod connection;
mod directories;
mod images;
mod leftovers;
mod networks;
#[path = "../../../drivers/tests/docker/registry.rs"]
pub mod registry;
mod warnings;

/// Runs a `docker` command when the test ends, however it ends.
struct Finally(Vec<String>);

fn finally(arguments: &[&str]) -> Finally {
    Finally(arguments.iter().map(|word| (*word).to_owned()).collect())
}

impl Drop for Finally {
    fn drop(&mut self) {
        let _ = std::process::Command::new("docker").args(&self.0).output();
    }
}

/// The file that every container's init is linked from.
fn init_of(server: &crate::support::Server) -> std::path::PathBuf {
    let name = format!("fnserver-{}", server.installation());
    let mut files = std::fs::read_dir(server.iofs().join(name))
        .unwrap()
        .flatten();
    let init = files.find(|it| it.file_name().to_string_lossy().starts_with("init-"));
    init.unwrap().path()
}
