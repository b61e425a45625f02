//! Finds the web app or the Lambda handler in a folder that has no func.yaml.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regex::Regex;
use serde_json::Value;

use super::{files, guess_lambda, plain_name, shown, text};

/// An app's file is near the top, and a large project has many others.
const DEEPEST_MODULE: usize = 3;
const PYTHON_APP: &str = r"(?m)^(\w+) *(?::[^=\n]+)?= *(?:\w+\.)?(?:FastAPI|Flask|Starlette|Quart|Litestar|Bottle|get_wsgi_application|create_app)\(";
const PYTHON_FACTORY: &str = r"(?m)^def (create_app)\((?:\w+[^,)=]*=[^,)]+,? *)*\)";
const NODE_FRAMEWORKS: [&str; 4] = ["express", "fastify", "koa", "hono"];
const NODE_ENDINGS: [&str; 5] = ["js", "mjs", "cjs", "ts", "mts"];

/// The text of the func.yaml that the folder would need. The error says what to write.
pub fn func_yaml(root: &Path) -> Result<String> {
    let name = Some(plain_name(root)).filter(|name| !name.is_empty());
    let name = name.as_deref().unwrap_or("web");
    let head = format!("name: {name:?}\nprotocol: http");
    let files = files::source(root)?.files;
    let mut found: Vec<_> = (python_apps(root, &files)?
        .into_iter()
        .map(|it| ("python", it)))
    .chain(node_app(root, &files).map(|it| ("node", it)))
    .map(|(runtime, handler)| format!("{head}\nruntime: {runtime}\nhandler: {handler:?}"))
    .collect();
    let dockerfile = text::read(&root.join("Dockerfile")).ok();
    if dockerfile
        .as_deref()
        .is_some_and(guess_lambda::is_for_lambda)
    {
        return Ok(guess_lambda::head(name));
    } else if dockerfile.is_none() && found.is_empty() {
        found = guess_lambda::of_folder(name, root, &files)?;
    }
    let has_port = |text: &str| text.lines().any(|line| line.trim().starts_with("EXPOSE "));
    let missing = format!("there is no func.yaml in or under {}", shown(root));
    match (&found[..], dockerfile) {
        (_, Some(dockerfile)) if !found.is_empty() || has_port(&dockerfile) => Ok(head),
        (_, Some(_)) => bail!(
            "{missing}. If its Dockerfile makes a web server, write this in one; for a function \
             that uses one of Fn's FDKs, leave out the second line:{}",
            indented(&head)
        ),
        ([only], None) => Ok(only.clone()),
        ([], None) => bail!(
            "{missing}, and no web app was found, nor a handler for Lambda. `fnserver init` writes a function. For an app \
             that is `app` in main.py, write this in func.yaml; for Node, change the runtime:{}",
            indented(&format!("{head}\nruntime: python\nhandler: main.app"))
        ),
        (several, None) => {
            let choices: Vec<_> = several.iter().map(|it| indented(it)).collect();
            let choices = choices.join("\nor:");
            bail!("{missing}, and it has several apps. Write one of these in it:{choices}")
        }
    }
}

pub fn indented(text: &str) -> String {
    text.lines().flat_map(|line| ["\n  ", line]).collect()
}

/// Their handlers. A function that makes an app counts only if nothing has made one.
fn python_apps(root: &Path, files: &[PathBuf]) -> Result<Vec<String>> {
    let is_test = |path: &Path| {
        let mut parts = path.iter().map(|part| part.to_string_lossy());
        parts.any(|part| part.starts_with("test") || part == "conftest.py")
    };
    let is_packaged = root.join("pyproject.toml").exists();
    let modules = (files.iter())
        .filter(|path| path.iter().count() <= DEEPEST_MODULE && !is_test(path))
        .filter_map(|path| {
            // The runtime imports from there too.
            let within = path.strip_prefix("src").ok().filter(|_| is_packaged);
            let module = within.unwrap_or(path).to_str()?.strip_suffix(".py")?;
            let (source, _) = text::read_as_well_as_possible(&root.join(path)).ok()?;
            let module = module.trim_end_matches("/__init__").replace('/', ".");
            Some((module, source))
        });
    let patterns = [Regex::new(PYTHON_APP)?, Regex::new(PYTHON_FACTORY)?];
    let mut found = [Vec::new(), Vec::new()];
    for (module, source) in modules {
        for (pattern, found) in patterns.iter().zip(&mut found) {
            let names = pattern.captures_iter(&source);
            found.extend(names.map(|name| format!("{module}.{}", &name[1])));
        }
    }
    let [apps, factories] = found;
    Ok(if apps.is_empty() { factories } else { apps })
}

/// Its handler. The runtime also serves a file that only listens.
fn node_app(root: &Path, files: &[PathBuf]) -> Option<String> {
    let manifest = text::read(&root.join("package.json")).ok()?;
    let manifest: Value = serde_json::from_str(&manifest).ok()?;
    let needs = |name: &&str| manifest["dependencies"].get(name).is_some();
    NODE_FRAMEWORKS.into_iter().find(needs)?;
    let start = manifest["scripts"]["start"].as_str().unwrap_or_default();
    let named = start.split_whitespace().chain(manifest["main"].as_str());
    let named = named.map(|path| PathBuf::from(path.trim_start_matches("./")));
    let usual = [
        "server",
        "app",
        "index",
        "src/server",
        "src/app",
        "src/index",
    ];
    let usual = (usual.iter()).flat_map(|stem| NODE_ENDINGS.map(|end| format!("{stem}.{end}")));
    let is_module = |path: &PathBuf| {
        files.contains(path)
            && NODE_ENDINGS
                .iter()
                .any(|end| path.extension() == Some(end.as_ref()))
    };
    let entry = named.chain(usual.map(PathBuf::from)).find(is_module)?;
    Some(format!("{}.app", entry.with_extension("").display()))
}
