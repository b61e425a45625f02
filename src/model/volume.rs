//! Volumes: directories that belong to an app and outlive its containers, and where functions see
//! them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, Refusal, Time, refusal::require, rule::Rule};

pub(super) const MAX_VOLUMES_OF_APP: usize = 256;
const MAX_MOUNTS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 1024;
/// Every container needs these as they are, with all that is below them.
const RESERVED_TREES: [&str; 5] = ["/proc", "/sys", "/dev", "/tmp/iofs", "/.fnserver"];

/// One of an app's volumes. The app holds it under its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// When a function first named it.
    pub created_at: Time,
    /// The node that has its files, if there are several nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Id>,
    /// The engine has been asked to remove it, and has not answered yet.
    #[serde(skip)]
    pub is_being_removed: bool,
}

/// Where a function sees one of its app's volumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Mount {
    /// The volume's name in the app. A new name makes a new, empty volume.
    #[schema(max_length = 64, example = "data")]
    pub name: String,
    /// An absolute path in the container.
    #[schema(max_length = 1024, example = "/data")]
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

/// None by default, and replaced whole.
#[derive(Clone, Copy)]
pub(super) struct Mounts;

impl Rule for Mounts {
    type Input = Vec<Mount>;
    type Value = Vec<Mount>;

    fn default(&self) -> Vec<Mount> {
        Vec::new()
    }

    fn merge(
        &self,
        field: &str,
        old: &Vec<Mount>,
        given: Option<Vec<Mount>>,
    ) -> Result<Vec<Mount>, Refusal> {
        let Some(mounts) = given.filter(|mounts| mounts != old) else {
            return Ok(old.clone());
        };
        require!(
            mounts.len() <= MAX_MOUNTS,
            "{field} may list at most {MAX_MOUNTS} volumes"
        );
        for (index, Mount { name, path, .. }) in mounts.iter().enumerate() {
            check_name(name)?;
            check_path(name, path)?;
            for earlier in &mounts[..index] {
                require!(earlier.name != *name, "{field} lists {name:?} twice");
                require!(earlier.path != *path, "{field} has two volumes at {path:?}");
            }
        }
        Ok(mounts)
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let shown = &name[..name.floor_char_boundary(2 * MAX_NAME_BYTES)];
    require!(
        !name.contains(['/', '\\']) && !name.starts_with(['.', '~']),
        "Invalid volume name {shown:?}: volumes are never host paths. Give a name, such as \
         \"data\", and the server keeps the files"
    );
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    require!(
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_allowed),
        "Invalid volume name {shown:?}: it must be 1 to {MAX_NAME_BYTES} ASCII letters, digits, \
         '_', '.' and '-', and start with a letter or a digit"
    );
    Ok(())
}

fn check_path(name: &str, path: &str) -> Result<(), Refusal> {
    require!(
        path.len() <= MAX_PATH_BYTES && !path.contains(|c: char| c.is_control() || c == ':'),
        "Invalid path for volume {name:?}: it must be at most {MAX_PATH_BYTES} bytes, without \
         ':' or control characters"
    );
    let is_within = |tree: &&str| {
        let rest = path.strip_prefix(tree);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    require!(
        path != "/" && path != "/tmp" && !RESERVED_TREES.iter().any(is_within),
        "Invalid path {path:?} for volume {name:?}: a container needs that path for itself. \
         Choose another, such as /data"
    );
    let is_clean = |rest: &str| rest.split('/').all(|part| !matches!(part, "" | "." | ".."));
    require!(
        path.strip_prefix('/').is_some_and(is_clean),
        "Invalid path {path:?} for volume {name:?}: it must be absolute, as /data is, with no \
         '.', '..', '//' or final '/'"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn check(mounts: &[(&str, &str)]) -> Result<(), String> {
        let mounts = mounts.iter().map(|&(name, path)| Mount {
            name: name.into(),
            path: path.into(),
            read_only: false,
        });
        let merged = Mounts.merge("volumes", &Vec::new(), Some(mounts.collect()));
        merged.map(drop).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn bad_names_and_paths_are_refused_with_the_cause() {
        for path in ["/data", "/tmp/cache", "/tmp/iofs2", "/device", "/a b/é"] {
            assert_eq!(check(&[("A_b.c-1", path)]), Ok(()));
        }
        let refused = |mounts: &[(&str, &str)], cause: &str| {
            let message = check(mounts).unwrap_err();
            assert!(message.contains(cause), "{message}");
        };
        for name in ["/srv/data", "./data", ".", "~", "a/b", r"C:\data"] {
            refused(&[(name, "/data")], "never host paths");
        }
        for name in ["", "-a", "a b", "é", &"a".repeat(65)] {
            refused(&[(name, "/data")], "1 to 64");
        }
        for path in ["", "data", "/data/", "//data", "/a/../proc", "/./a"] {
            refused(&[("a", path)], "must be absolute");
        }
        for path in ["/", "/tmp", "/proc", "/sys/fs", "/tmp/iofs", "/.fnserver/a"] {
            refused(&[("a", path)], "needs that path");
        }
        refused(&[("a", "/a\n")], "control characters");
        refused(&[("a", "/a:ro")], "without ':'");
        refused(&[("a", "/a"), ("a", "/b")], "lists \"a\" twice");
        refused(&[("a", "/a"), ("b", "/a")], "two volumes at \"/a\"");
        refused(&[("a", "/a"); 17], "at most 16");
    }

    #[test]
    fn no_random_path_that_passes_leads_to_a_reserved_one() {
        let pieces = ["/", "/", "/", ".", "..", "tmp", "iofs", "proc", "a", "é"];
        let (mut random, mut valid) = (StdRng::seed_from_u64(13), 0);
        for _ in 0..20_000 {
            let length = random.random_range(0..7);
            let piece = |_| pieces[random.random_range(0..pieces.len())];
            let text: String = (0..length).map(piece).collect();
            if check(&[("a", &text)]).is_err() {
                continue;
            }
            let path = Path::new(&text);
            assert!(path.is_absolute(), "{text}");
            assert!(path.components().all(|part| part != Component::ParentDir));
            for tree in RESERVED_TREES.map(Path::new) {
                assert!(!path.starts_with(tree) && !tree.starts_with(path), "{text}");
            }
            valid += 1;
        }
        assert!(valid > 500, "{valid}");
    }
}
