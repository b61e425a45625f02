//! A folder of apps and functions, as its `app.yaml` and `func.yaml` files describe it.

mod docker_ignore;
pub mod dockerfile;
mod expand;
mod fields;
pub mod files;
mod fn_build;
mod function;
mod git_ignore;
mod guess;
mod guess_lambda;
pub mod needed;
mod runtime;
pub mod scripts;
#[cfg(test)]
mod tests;
pub mod text;
pub mod units;
mod variant;
pub mod volume;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::{
    expand::Variables,
    function::{Code, EVERY_PATH, FunctionFile},
    runtime::Runtime,
    variant::Variant,
};
use self::{
    fields::{Reader, Warnings},
    yaml::{Problem, YamlNode},
};
use crate::model::{self, AppInput, DEFAULT_APP};

pub const FUNCTION_FILES: [&str; 3] = ["func.yaml", "func.yml", "func.json"];
const APP_FILES: [&str; 3] = ["app.yaml", "app.yml", "app.json"];
const APP_KEYS: &[&str] = &[
    "name",
    "config",
    "annotations",
    "syslog_url",
    "notify",
    "secrets",
];

pub struct Project {
    pub apps: Vec<App>,
    pub warnings: Vec<String>,
    /// For a folder with no func.yaml, what it was taken to be.
    pub guess: Option<String>,
    variables: Option<Variables>,
}

pub struct App {
    pub name: String,
    /// Without its secrets.
    pub input: AppInput,
    /// The names of the secrets that it needs.
    pub secrets: Vec<String>,
    pub functions: Vec<FunctionFile>,
    file: Option<PathBuf>,
}

impl Project {
    pub fn load(dir: &Path, app_name: Option<&str>) -> Result<Self> {
        Self::load_expanding(dir, app_name, None)
    }

    /// Reads every function in and under `dir`, or the one in a zip for Lambda. Each belongs to the nearest app file above it.
    pub fn load_expanding(
        dir: &Path,
        app_name: Option<&str>,
        variables: Option<Variables>,
    ) -> Result<Self> {
        let mut project = Self {
            apps: Vec::new(),
            warnings: Vec::new(),
            guess: None,
            variables,
        };
        if dir.is_file()
            && dir
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("zip"))
        {
            let zip = std::path::absolute(dir)?;
            let root = folder(zip.parent().unwrap_or(&zip))?;
            project.add_guessed(&guess_lambda::of_zip(&zip)?, &root, app_name)?;
            return Ok(project);
        }
        let root = folder(dir)?;
        for directory in files::directories(&root, false)? {
            let function_file = one_of(&directory, FUNCTION_FILES)?;
            if function_file.is_none() && one_of(&directory, APP_FILES)?.is_none() {
                continue;
            }
            let app = project.app_for(&directory, app_name)?;
            if let Some(file) = function_file {
                let function = project.read(&file, |node, warnings| {
                    FunctionFile::read(node, &directory, warnings)
                })?;
                project.apps[app].functions.push(function);
            }
        }
        if project.apps.is_empty() {
            project.add_guessed(&guess::func_yaml(&root)?, &root, app_name)?;
        }
        project.refuse_twins()?;
        Ok(project)
    }

    fn add_guessed(
        &mut self,
        description: &str,
        root: &Path,
        app_name: Option<&str>,
    ) -> Result<()> {
        let file = root.join(FUNCTION_FILES[0]);
        let function = yaml::parse(description)
            .and_then(|node| FunctionFile::read(&node, root, &mut Vec::new()))
            .map_err(|problem| located(&file, problem))?;
        let app = self.app_for(root, app_name)?;
        self.apps[app].functions.push(function);
        self.guess = Some(format!(
            "There is no func.yaml, so this is taken to be one. Save it to add settings.{}",
            guess::indented(description)
        ));
        Ok(())
    }

    /// A project that has no files.
    pub fn of(app: &str, function: FunctionFile, warnings: Vec<String>) -> Result<Self> {
        let mut app = App::named(app)
            .map_err(|cause| anyhow!("{cause}: {app:?}; use letters, digits, _ and -"))?;
        app.functions.push(function);
        Ok(Self {
            apps: vec![app],
            warnings,
            guess: None,
            variables: None,
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = &FunctionFile> {
        self.apps.iter().flat_map(|app| &app.functions)
    }

    /// The index of the directory's app, which is read on first use.
    fn app_for(&mut self, directory: &Path, name: Option<&str>) -> Result<usize> {
        let file = nearest_app_file(directory)?;
        if let Some(index) = self.apps.iter().position(|app| app.file == file) {
            return Ok(index);
        }
        let mut app = match &file {
            Some(file) => {
                self.read(file, |node, warnings| App::read(node, file, name, warnings))?
            }
            None => App::named(name.unwrap_or(DEFAULT_APP)).context("--app")?,
        };
        app.file = file;
        self.apps.push(app);
        Ok(self.apps.len() - 1)
    }

    fn read<T>(
        &mut self,
        file: &Path,
        interpret: impl FnOnce(&YamlNode, &mut Warnings) -> Result<T, Problem>,
    ) -> Result<T> {
        let mut warnings = Vec::new();
        let outcome = text::read(file).and_then(|mut source| {
            if file.extension().is_some_and(|ending| ending == "json") {
                source = text::join_surrogates(&source);
            }
            let mut node = yaml::parse(&source).map_err(|it| text::explain(it, &source))?;
            if let Some(variables) = self.variables {
                expand::file(&mut node, variables)?;
            }
            interpret(&node, &mut warnings)
        });
        let warnings = warnings.into_iter().map(|w| located(file, w).to_string());
        self.warnings.extend(warnings);
        // A misspelt key is often the reason for an error.
        outcome.map_err(|problem| {
            let warnings = self.warnings.iter().map(|w| format!("\nwarning: {w}"));
            anyhow!("{}{}", located(file, problem), warnings.collect::<String>())
        })
    }

    fn refuse_twins(&self) -> Result<()> {
        for (index, app) in self.apps.iter().enumerate() {
            if let Some(twin) = self.apps[..index].iter().find(|a| a.name == app.name) {
                let [one, other] = [twin, app].map(|app| match &app.file {
                    Some(file) => shown(file),
                    None => "the functions with no app.yaml".to_owned(),
                });
                bail!("{one} and {other} would both be the app {}", app.name);
            }
            for (index, function) in app.functions.iter().enumerate() {
                let earlier = &app.functions[..index];
                if let Some(twin) = earlier.iter().find(|f| f.name == function.name) {
                    let (one, other) = (shown(&twin.dir), shown(&function.dir));
                    bail!("{one} and {other} are both named {}", function.name);
                }
            }
        }
        Ok(())
    }
}

impl App {
    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    fn named(name: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            input: checked_app(&json!({ "name": name }))?,
            secrets: Vec::new(),
            functions: Vec::new(),
            file: None,
        })
    }

    fn read(
        node: &YamlNode,
        file: &Path,
        name: Option<&str>,
        warnings: &mut Warnings,
    ) -> Result<Self, Problem> {
        let mut reader = Reader::new(node, APP_KEYS, warnings)?;
        let written = reader.text("name")?;
        let folder = folder_name(file.parent().unwrap_or(file));
        let name = name.or(written).unwrap_or(&folder);
        let mut app = Self::named(name).map_err(|cause| {
            reader.problem(
                "name",
                format!("{cause}: {name:?}; use letters, digits, _ and -"),
            )
        })?;
        let url = reader.text("syslog_url")?.map(Value::from);
        let parts = [
            ("syslog_url", url),
            ("notify", reader.text("notify")?.map(Value::from)),
            ("config", reader.variables("config")?),
            ("annotations", reader.annotations()?),
        ];
        let mut fields = json!({ "name": name });
        for (key, value) in parts {
            if let Some(value) = value {
                fields[key] = value;
                app.input = checked_app(&fields).map_err(|cause| reader.problem(key, cause))?;
            }
        }
        app.secrets = reader.secret_names()?;
        Ok(app)
    }
}

/// The server's own rules, applied here where the line is known.
fn checked_app(fields: &Value) -> Result<AppInput> {
    let input = AppInput::deserialize(fields)?;
    model::App::create(input.clone())?;
    Ok(input)
}

/// The absolute path of a folder that must exist.
pub fn folder(dir: &Path) -> Result<PathBuf> {
    let path = (dir.canonicalize()).with_context(|| format!("cannot open {}", dir.display()))?;
    ensure!(path.is_dir(), "{} is not a folder", dir.display());
    Ok(path)
}

/// The folder's name, with `-` for whatever a function's name may not have.
pub fn plain_name(dir: &Path) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let name = folder_name(dir).replace(|c| !is_plain(c), "-");
    name.trim_matches('-').to_owned()
}

fn folder_name(dir: &Path) -> String {
    let name = dir.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Looks no higher than the top of a repository, nor in a folder that anyone can write, like /tmp.
fn nearest_app_file(directory: &Path) -> Result<Option<PathBuf>> {
    use std::os::unix::fs::PermissionsExt;

    const STICKY: u32 = 0o1000;
    for above in directory.ancestors() {
        let is_shared = (above.metadata()).is_ok_and(|m| m.permissions().mode() & STICKY != 0);
        if is_shared && above != directory {
            break;
        }
        let file = one_of(above, APP_FILES)?;
        if file.is_some() || above.join(".git").exists() {
            return Ok(file);
        }
    }
    Ok(None)
}

fn one_of(directory: &Path, names: [&str; 3]) -> Result<Option<PathBuf>> {
    let paths = names.into_iter().map(|name| directory.join(name));
    let mut found = paths.filter(|path| path.is_file());
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => {
            bail!("keep only one of {} and {}", shown(&one), shown(&other))
        }
        (only, _) => Ok(only),
    }
}

fn located(file: &Path, Problem { line, cause }: Problem) -> anyhow::Error {
    anyhow!("{}:{line}: {cause}", shown(file))
}

/// Relative to the working directory, if it lies under it.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    match path.strip_prefix(here) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
        relative => relative.unwrap_or(path).display().to_string(),
    }
}
