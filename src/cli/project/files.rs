//! Which of a folder's files count.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ignore::{
    DirEntry, WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};

use super::{APP_FILES, FUNCTION_FILES, text};

const MAX_ENTRIES: usize = 200_000;
const DOCKERIGNORE: &str = ".dockerignore";

/// What tools leave beside source, which is never part of a function.
pub fn is_scratch(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let names = [
        ".git",
        ".hg",
        ".DS_Store",
        "__pycache__",
        ".mypy_cache",
        ".ruff_cache",
    ];
    names.contains(&&*name)
        || name.starts_with(".#")
        || [".swp", ".swx", "~"].iter().any(|end| name.ends_with(end))
}

/// A server that was started in the folder keeps every function's secrets there.
fn is_server_data(path: &Path) -> bool {
    path.join("fn.db").exists()
}

/// The directories that may hold functions or their source, the root first.
pub fn directories(root: &Path, follow_links: bool) -> Result<Vec<PathBuf>> {
    let mut walk = source_walk(root, |path| {
        path.is_dir() && !path.ends_with("node_modules")
    });
    let entries = collect(root, walk.follow_links(follow_links))?;
    // A link that is not followed is listed, and is not entered.
    let paths = entries.into_iter().map(DirEntry::into_path);
    Ok(paths.collect())
}

/// A package's files, relative to `root`. Links are followed, so that functions can share code.
pub fn source(root: &Path) -> Result<Vec<PathBuf>> {
    let (rules, top) = (DockerIgnore::read(root)?, root.to_owned());
    let can_prune = rules.clone();
    let mut walk = source_walk(root, move |path| {
        let is_another_function = FUNCTION_FILES.iter().any(|name| path.join(name).exists());
        let is_about_deploying = (FUNCTION_FILES.iter().chain(&APP_FILES))
            .chain(&[".fnignore", ".gitignore", DOCKERIGNORE])
            .any(|name| path == top.join(name));
        !is_another_function && !is_about_deploying && !can_prune.excludes_all_of(path)
    });
    let entries = collect(root, walk.follow_links(true))?.into_iter();
    let files = entries.filter(|entry| entry.path().is_file());
    Ok(relative(root, files.filter(|e| !rules.excludes(e.path()))))
}

/// A Docker build's files, directories and links, relative to `root`.
pub fn build_context(root: &Path) -> Result<Vec<PathBuf>> {
    let rules = DockerIgnore::read(root)?;
    let (can_prune, dockerfile) = (rules.clone(), root.join("Dockerfile"));
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).filter_entry(move |entry| {
        let path = entry.path();
        !is_scratch(entry.file_name()) && !is_server_data(path) && !can_prune.excludes_all_of(path)
    });
    let entries = collect(root, &mut walk)?.into_iter().filter(|entry| {
        let is_ordinary = (entry.file_type())
            .is_some_and(|kind| kind.is_file() || kind.is_dir() || kind.is_symlink());
        entry.depth() > 0 && is_ordinary && entry.path() != dockerfile
    });
    let mut paths = relative(root, entries.filter(|e| !rules.excludes(e.path())));
    paths.push("Dockerfile".into());
    Ok(paths)
}

fn source_walk(root: &Path, keep: impl Fn(&Path) -> bool + Send + Sync + 'static) -> WalkBuilder {
    // In a repository, ignore files above its top do not count.
    let in_repository = root.ancestors().any(|above| above.join(".git").exists());
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false)
        .parents(true)
        .git_ignore(true)
        .require_git(in_repository)
        .add_custom_ignore_filename(".fnignore")
        .filter_entry(move |entry| {
            let path = entry.path();
            let is_virtualenv = || path.join("pyvenv.cfg").exists();
            !is_scratch(entry.file_name())
                && keep(path)
                && !is_server_data(path)
                && !is_virtualenv()
        });
    walk
}

fn collect(root: &Path, walk: &mut WalkBuilder) -> Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in walk.sort_by_file_name(OsStr::cmp).build() {
        match entry {
            // A dangling link, or a file that an editor has just moved.
            Err(e) if e.io_error().map(io::Error::kind) == Some(io::ErrorKind::NotFound) => {}
            other => entries.push(other?),
        }
        ensure!(
            entries.len() <= MAX_ENTRIES,
            "{} holds more than {MAX_ENTRIES} files; leave some out with an ignore file",
            root.display()
        );
    }
    Ok(entries)
}

fn relative(root: &Path, entries: impl Iterator<Item = DirEntry>) -> Vec<PathBuf> {
    let relative = |entry: DirEntry| Some(entry.path().strip_prefix(root).ok()?.to_owned());
    entries.filter_map(relative).collect()
}

/// Unlike Git's, Docker's patterns start at the top, and can restore part of an ignored directory.
#[derive(Clone)]
struct DockerIgnore {
    /// Each pattern, and whether it excludes. The last that matches decides.
    rules: Vec<(Gitignore, bool)>,
}

impl DockerIgnore {
    fn read(root: &Path) -> Result<Self> {
        let (path, mut rules) = (root.join(DOCKERIGNORE), Vec::new());
        if !path.is_file() {
            return Ok(Self { rules });
        }
        let content = text::read(&path).map_err(|problem| super::located(&path, problem))?;
        for (line, number) in content.lines().map(str::trim).zip(1..) {
            let pattern = line.trim_start_matches('!').trim().trim_start_matches("./");
            if pattern.trim_matches('/').is_empty() || line.starts_with('#') {
                continue;
            }
            let rule = GitignoreBuilder::new(root)
                .add_line(None, &format!("/{}", pattern.trim_matches('/')))
                .and_then(|builder| builder.build())
                .with_context(|| format!("{}:{number}", path.display()))?;
            rules.push((rule, !line.starts_with('!')));
        }
        Ok(Self { rules })
    }

    fn excludes(&self, path: &Path) -> bool {
        let matches = |rule: &Gitignore| rule.matched_path_or_any_parents(path, false).is_ignore();
        let last = self.rules.iter().rfind(|(rule, _)| matches(rule));
        last.is_some_and(|(_, excludes)| *excludes)
    }

    fn excludes_all_of(&self, path: &Path) -> bool {
        self.rules.iter().all(|(_, excludes)| *excludes) && self.excludes(path)
    }
}
