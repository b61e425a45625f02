//! The files of a function that runs in an environment, and which of them decide its dependencies.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::archive::{Archive, Purpose};
use crate::{
    cli::{
        progress::Progress,
        project::{FunctionFile, Runtime, files, needed, shown},
    },
    model::PackageKind,
};

pub struct Source {
    dir: PathBuf,
    pub kind: PackageKind,
    pub files: Vec<PathBuf>,
    /// The files that its build needs, if that needs none of the code.
    pub dependencies: Option<Vec<PathBuf>>,
    pub is_only_dependencies: bool,
    /// Its one file is the package's archive already.
    pub is_packed: bool,
}

impl Source {
    pub fn of(
        function: &FunctionFile,
        runtime: Option<Runtime>,
        handler: Option<&str>,
        progress: Progress,
    ) -> Result<Self> {
        let dir = &function.dir;
        if let Some(archive) = &function.archive {
            return Ok(Self {
                dir: dir.clone(),
                kind: PackageKind::Deployment,
                files: vec![archive.strip_prefix(dir).unwrap_or(archive).to_owned()],
                dependencies: None,
                is_only_dependencies: false,
                is_packed: true,
            });
        }
        let files::Source {
            mut files,
            mut ignored_by_git,
        } = files::source(dir)?;
        let mut dependencies = None;
        if let Some(runtime) = runtime {
            dependencies = needed::add(dir, runtime, handler, &mut files)?;
        }
        warn_of_dotenv(dir, &files, ".fnignore", progress);
        // The environment's build makes `node_modules` itself.
        ignored_by_git.retain(|folder| {
            !folder.ends_with("node_modules") && !files.iter().any(|file| file.starts_with(folder))
        });
        for folder in ignored_by_git.iter().filter(|_| !function.build.is_empty()) {
            progress.warn(format_args!(
                "{} is not sent, since Git ignores it. If `build` writes there what the function \
             needs, add the line !{1}/ to .fnignore, and otherwise the line {1}/",
                shown(&dir.join(folder)),
                folder.display()
            ));
        }
        let needs_build = match runtime {
            Some(own) => own.needs_build(dir, &files) || own.is_python_project(dir, &files),
            None => Runtime::ALL.iter().any(|any| any.needs_build(dir, &files)),
        };
        Ok(Self {
            dir: dir.clone(),
            kind: match needs_build {
                true => PackageKind::Source,
                false => PackageKind::Deployment,
            },
            files,
            dependencies: dependencies.filter(|_| needs_build),
            is_only_dependencies: false,
            is_packed: false,
        })
    }

    /// Leaves only code that runs as it is. What is taken stays the same while the code changes, so
    /// the server builds it once.
    pub fn take_dependencies(&mut self) -> Option<Self> {
        let taken = self.dependencies.take()?;
        // Those at the top stay too, so that a lone folder is not taken for a wrapper.
        (self.files).retain(|file| file.iter().count() == 1 || !taken.contains(file));
        self.kind = PackageKind::Deployment;
        Some(Self {
            dir: self.dir.clone(),
            kind: PackageKind::Source,
            files: taken,
            dependencies: None,
            is_only_dependencies: true,
            is_packed: false,
        })
    }

    pub fn archive(&self) -> Result<Archive> {
        match &self.files[..] {
            [only] if self.is_packed => Archive::of_file(&self.dir.join(only)),
            files => Archive::of_folder(&self.dir, files, Purpose::Package),
        }
    }
}

pub fn warn_of_dotenv(dir: &Path, sent: &[PathBuf], ignore_file: &str, progress: Progress) {
    for file in sent.iter().filter(|file| files::is_dotenv(file)) {
        progress.warn(format_args!(
            "{} is sent with the code. If it holds secrets, list it in {ignore_file} and use \
             `fnserver secret set`",
            shown(&dir.join(file))
        ));
    }
}
