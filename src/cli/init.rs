//! `fnserver init`.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{self, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::json;

use super::{
    output::Output,
    project::{FUNCTION_FILES, Project, plain_name},
};

const PYTHON: (&str, &str) = ("func.py", include_str!("../../examples/templates/func.py"));

#[derive(clap::Args)]
pub struct Args {
    /// The function's folder, which is made if need be.
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// What the function is written in.
    #[arg(long, value_enum, default_value = "python")]
    runtime: Template,
    /// The function's name. By default it is the folder's.
    #[arg(long)]
    name: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    Python,
    Node,
    /// A script or a Linux program.
    Binary,
    /// An image of its own, from a Dockerfile.
    Docker,
    /// A handler in Python, as AWS Lambda calls it.
    LambdaPython,
    /// The same in Node.
    LambdaNode,
}

impl Template {
    fn contents(self) -> (&'static str, &'static [(&'static str, &'static str)]) {
        match self {
            Self::Python => ("python", &[PYTHON]),
            Self::Node => (
                "node",
                &[("func.js", include_str!("../../examples/templates/func.js"))],
            ),
            Self::Binary => (
                "binary",
                &[("func", include_str!("../../examples/templates/func.sh"))],
            ),
            Self::LambdaPython => (
                "python",
                &[(
                    "lambda_function.py",
                    include_str!("../../examples/templates/lambda_function.py"),
                )],
            ),
            Self::LambdaNode => (
                "node",
                &[(
                    "index.mjs",
                    include_str!("../../examples/templates/index.mjs"),
                )],
            ),
            Self::Docker => (
                "docker",
                &[
                    PYTHON,
                    (
                        "Dockerfile",
                        include_str!("../../examples/templates/Dockerfile"),
                    ),
                ],
            ),
        }
    }
}

pub fn run(args: Args, out: Output) -> Result<()> {
    let dir = &args.dir;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let name = match args.name {
        Some(name) => name,
        None => plain_name(&dir.canonicalize().or_else(|_| path::absolute(dir))?),
    };
    ensure!(
        (1..=255).contains(&name.len()) && name.chars().all(is_plain),
        "{name:?} cannot be the name; give --name, with letters, digits, _ and -"
    );
    let (runtime, sources) = args.runtime.contents();
    let (protocol, data) = match args.runtime {
        Template::LambdaPython | Template::LambdaNode => {
            ("protocol: lambda\n", r#"'{"name": "Ada"}'"#)
        }
        Template::Python | Template::Node | Template::Binary | Template::Docker => ("", "Ada"),
    };
    // Unquoted, these would read as no value, or the start of a list.
    let needs_quotes = name.eq_ignore_ascii_case("null") || name.starts_with('-');
    let written = if needs_quotes {
        format!("{name:?}")
    } else {
        name.clone()
    };
    let description = format!(
        "schema_version: 20180708\nname: {written}\nruntime: {runtime}\n{protocol}sleep: true\nworkers: 8\ntriggers:\n  \
         - name: {written}\n    type: http\n    source: /{name}\n"
    );
    let files = [sources, &[("func.yaml", &description)]].concat();
    let names: Vec<&str> = files.iter().map(|(name, _)| *name).collect();
    let mut paths = names
        .iter()
        .chain(&FUNCTION_FILES)
        .map(|name| dir.join(name));
    if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
        bail!("{} already exists; nothing was written", path.display());
    }

    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for (name, text) in &files {
        let mode = if text.starts_with("#!") { 0o777 } else { 0o666 };
        let (path, mut options) = (dir.join(name), OpenOptions::new());
        (options.write(true).create_new(true).mode(mode).open(&path))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let project = Project::load(dir, None)?;
    let app = project.apps.first().map_or("APP", |app| &app.name);
    let (dir, function) = (dir.to_string_lossy(), format!("{app}/{name}"));
    let next = format!(
        "Wrote {} in {dir}\n\nRun it:   fnserver dev {dir}\nCall it:  fnserver invoke {function} -d {data}",
        names.join(", ")
    );
    out.print(&json!({"name": function, "dir": dir, "files": names}), next)
}
