//! The languages that deploy as source, and what each means by its files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Python,
    Node,
    Binary,
}

impl Runtime {
    pub const ALL: [Self; 3] = [Self::Python, Self::Node, Self::Binary];

    /// Also the name of its environment.
    pub fn name<'a>(self) -> &'a str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
            Self::Binary => "binary",
        }
    }

    /// Fn's and Lambda's names may end in a version, as in `nodejs20.x`. The environment's is what runs.
    pub(super) fn from_func_yaml(name: &str) -> Result<Self, String> {
        let lower = name.to_lowercase();
        match lower
            .trim_end_matches(".x")
            .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
        {
            "python" => Ok(Self::Python),
            "node" | "nodejs" => Ok(Self::Node),
            "binary" => Ok(Self::Binary),
            "docker" => Err("the runtime is docker, but there is no Dockerfile".into()),
            _ => Err(format!(
                "the runtime {name:?} is not one of python, node, binary, docker, go, java, \
                 kotlin, ruby and dotnet"
            )),
        }
    }

    /// The handler that a command of Fn's would start, as in `fdk /function/func.py handler`.
    pub(super) fn handler_in(self, entrypoint: &str) -> Option<String> {
        let words = entrypoint.split_whitespace();
        let words = words.map(|word| {
            word.trim_start_matches("/function/")
                .trim_start_matches("./")
        });
        match (self, &words.collect::<Vec<_>>()[..]) {
            (Self::Python, [fdk, file, function @ ..]) if fdk.ends_with("fdk") => {
                let module = file.strip_suffix(".py")?.replace('/', ".");
                Some(format!(
                    "{module}.{}",
                    function.first().unwrap_or(&"handler")
                ))
            }
            (Self::Node, ["node", file]) => {
                let endings = [".js", ".mjs", ".cjs", ""];
                let stem = endings.iter().find_map(|end| file.strip_suffix(end))?;
                Some(format!("{stem}.handler"))
            }
            (Self::Binary, [file]) => Some((*file).to_owned()),
            _ => None,
        }
    }

    /// Whether these files of `dir` make a Python project that has something to install.
    pub fn is_python_project(self, dir: &Path, files: &[PathBuf]) -> bool {
        let has = |name: &str| files.iter().any(|file| file == Path::new(name));
        let lists_some = |text: String| {
            let mut lines = text.lines().map(|line| line.replace(' ', ""));
            lines.any(|line| line.starts_with("dependencies=") && !line.contains("=[]"))
        };
        let project = has("pyproject.toml").then(|| text::read(&dir.join("pyproject.toml")));
        let is_listed = has("pylock.toml") || project.is_some_and(|it| it.is_ok_and(lists_some));
        self == Self::Python && (has("setup.py") || is_listed && !has("requirements.txt"))
    }

    /// Whether these files of `dir` must be built, and cannot run as they are.
    pub fn needs_build(self, dir: &Path, files: &[PathBuf]) -> bool {
        let has = |name: &str| files.iter().any(|file| file.starts_with(name));
        // The builder explains a file that cannot be read.
        let read = |name: &str| text::read(&dir.join(name)).ok();
        match self {
            Self::Python if has("requirements.txt") => {
                read("requirements.txt").is_none_or(|text| text.lines().any(asks_for_more))
            }
            Self::Node if has("package.json") && !has("node_modules") => read("package.json")
                .and_then(|text| serde_json::from_str::<Value>(&text).ok())
                .is_none_or(|manifest| {
                    let lists = ["dependencies", "optionalDependencies"].iter();
                    (lists.filter_map(|list| manifest[list].as_object())).any(|l| !l.is_empty())
                }),
            Self::Binary => has("build.sh"),
            _ => false,
        }
    }
}

/// The environment has the FDK, which `fn init` asks for as `fdk>=VERSION`.
fn asks_for_more(requirement: &str) -> bool {
    let requirement = requirement.split('#').next().unwrap_or_default();
    let requirement: String = requirement.split_whitespace().collect();
    let is_lower_bound = |version: &str| version.chars().all(|c| c.is_ascii_digit() || c == '.');
    !(matches!(requirement.as_str(), "" | "fdk")
        || requirement
            .strip_prefix("fdk>=")
            .is_some_and(is_lower_bound))
}
