//! Finds the Lambda handler in a zip, or in a folder that has no func.yaml.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use regex::Regex;
use zip::ZipArchive;

use super::{guess::indented, plain_name, shown, text};

const PYTHON: &str = r"(?m)^def (lambda_handler)\(|^def (\w+)\(\s*_?event\b[^()]*?,\s*_?(?:context|ctx)\b|^(\w+) *= *Mangum\(";
/// As people write it, and as esbuild does.
const NODE: &str = r"\bexports\.(handler|lambdaHandler) *=|(?m)^export +(?:const|let|async function|function) +(handler|lambdaHandler)\b|\b(handler|lambdaHandler): ?\(\) ?=>";
/// What AWS's console makes. A zip that has one of these has no need of another.
const USUAL_HANDLERS: [&str; 2] = ["lambda_function.lambda_handler", "index.handler"];
const MAX_MODULE_BYTES: u64 = 32 << 20;

pub fn head(name: &str) -> String {
    format!("name: {name:?}\nprotocol: lambda")
}

pub fn is_for_lambda(dockerfile: &str) -> bool {
    let signs = [
        "public.ecr.aws/lambda/",
        "amazon/aws-lambda-",
        "awslambdaric",
        "aws-lambda-ric",
    ];
    let mut lines = dockerfile
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    lines.any(|line| signs.iter().any(|sign| line.contains(sign)))
}

/// The text of a func.yaml for each handler that there may be.
pub fn of_folder(name: &str, root: &Path, files: &[PathBuf]) -> Result<Vec<String>> {
    let paths = files.iter().filter_map(|path| path.to_str());
    descriptions(name, paths, |path| {
        Some(text::read_as_well_as_possible(&root.join(path)).ok()?.0)
    })
}

pub fn of_zip(path: &Path) -> Result<String> {
    let archive = File::open(path)
        .map_err(Into::into)
        .and_then(ZipArchive::new);
    let mut archive = archive.with_context(|| format!("cannot read {}", shown(path)))?;
    let names: Vec<String> = archive
        .file_names()
        .map(|it| Ok(it?.into()))
        .collect::<Result<_>>()?;
    let name = plain_name(&path.with_extension(""));
    let found = descriptions(&name, names.iter().map(String::as_str), |name| {
        let mut bytes = Vec::new();
        let mut file = archive.by_name(name).ok()?.take(MAX_MODULE_BYTES);
        file.read_to_end(&mut bytes).ok()?;
        Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    })?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let whole =
        |description: &str| format!("{description}\narchive: {}", serde_json::json!(file_name));
    match &found[..] {
        [only] => Ok(whole(only)),
        [] => bail!(
            "no handler was found in {}. Write this in a func.yaml beside it, with its own runtime \
             and handler, and deploy that folder:{}",
            shown(path),
            indented(&whole(&described(&name, "python", "app.handler")))
        ),
        several => {
            let choices: Vec<_> = several.iter().map(|it| indented(&whole(it))).collect();
            bail!(
                "{} has several handlers. Write one of these in a func.yaml beside it, and deploy \
                 that folder:{}",
                shown(path),
                choices.join("\nor:")
            )
        }
    }
}

fn described(name: &str, runtime: &str, handler: &str) -> String {
    format!("{}\nruntime: {runtime}\nhandler: {handler:?}", head(name))
}

/// Libraries are in folders of their own, so the handlers that are nearest to the top count.
fn descriptions<'a>(
    name: &str,
    paths: impl Iterator<Item = &'a str>,
    mut read: impl FnMut(&str) -> Option<String>,
) -> Result<Vec<String>> {
    let (python, node) = (Regex::new(PYTHON)?, Regex::new(NODE)?);
    let is_test = |path: &&str| path.split('/').any(|part| part.starts_with("test"));
    let paths: Vec<_> = paths.filter(|path| !is_test(path)).collect();
    let mut found = Vec::new();
    for depth in 0..2 {
        for path in paths
            .iter()
            .filter(|path| path.matches('/').count() == depth)
        {
            let (module, runtime, pattern) = match path.rsplit_once('.') {
                Some((module, "py")) => (module, "python", &python),
                Some((module, "js" | "mjs" | "cjs" | "ts")) => (module, "node", &node),
                _ => continue,
            };
            for names in pattern.captures_iter(&read(path).unwrap_or_default()) {
                let export = names
                    .iter()
                    .skip(1)
                    .flatten()
                    .next()
                    .map_or("", |it| it.as_str());
                found.push((runtime, format!("{module}.{export}")));
            }
        }
        if !found.is_empty() {
            break;
        }
    }
    found.dedup();
    if found.iter().any(|it| USUAL_HANDLERS.contains(&&*it.1)) {
        found.retain(|it| USUAL_HANDLERS.contains(&&*it.1));
    }
    Ok(found
        .iter()
        .map(|(runtime, handler)| described(name, runtime, handler))
        .collect())
}
