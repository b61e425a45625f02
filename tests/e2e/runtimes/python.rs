use super::{Runtime, zip_of};
use crate::support::{assert_contains, json};

/// A wheel whose one module has a `VERSION`.
fn wheel(name: &str, version: &str) -> Vec<u8> {
    let info = |file: &str| format!("{name}-{version}.dist-info/{file}");
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
    let tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
    let module = format!("VERSION = '{version}'");
    zip_of(&[
        (&format!("{name}/__init__.py"), module.as_str()),
        (&info("METADATA"), &metadata),
        (&info("WHEEL"), tags),
        (&info("RECORD"), ""),
    ])
}

#[tokio::test]
async fn python_runs_an_fn_handler() {
    let python = Runtime::start("python").await;
    let last_words = "to stdout\nto stderr\n";
    python.check_probe("func.py", last_words).await;
    python.server.finish().await;
}

#[tokio::test]
async fn python_loads_a_package_as_if_nothing_was_imported_ahead() {
    let python = Runtime::start("python").await;
    let code = "import asyncio, queue, sqlite3, sys
from . import words
loop = asyncio.get_running_loop()
database = sqlite3.connect(':memory:')
def serve(ctx, data):
    database.execute('select 1')
    same_loop = loop is asyncio.get_running_loop()
    return f'{queue.OWNER} {words.TEXT} {same_loop} {sys.flags.optimize}'";
    let package = zip_of(&[
        ("shop/__init__.py", ""),
        ("shop/web.py", code),
        ("shop/words.py", "TEXT = open('data.txt').read()"),
        ("queue.py", "OWNER = 'package'"),
        ("data.txt", "data"),
    ]);
    let fields = json!({"handler": "shop.web.serve"});
    let function = python.deploy(package, fields).await;
    assert_eq!(python.answer(&function, "").await, "package data True 0");

    let config = json!({"config": {"PYTHONOPTIMIZE": "1"}});
    python.server.update(&function, config).await;
    assert_eq!(python.answer(&function, "").await, "package data True 1");
    python.server.finish().await;
}

#[tokio::test]
async fn python_says_why_a_handler_does_not_load() {
    let python = Runtime::start("python").await;
    for (code, explanations) in [
        ("\nimport absent", ["line 2", "No module named 'absent'"]),
        ("def handler(:", ["line 1", "SyntaxError"]),
        ("handle = 1", ["func.handler", "no attribute 'handler'"]),
    ] {
        let function = python.deploy(code, json!({})).await;
        let log = python.failure(&function).await;
        for explanation in explanations {
            assert_contains(&log, explanation);
        }
    }
    python.server.finish().await;
}

#[tokio::test]
async fn python_builds_install_requirements() {
    let python = Runtime::start("python").await;
    let code = "import fdk, httptools, os, shout
def handler(ctx, data):
    compiled = os.path.exists(shout.__cached__)
    return f'{shout.VERSION} {httptools.VERSION} {compiled} {os.path.exists(\"fdk\")}'";
    // The image has another httptools, and has imported it.
    let requirements = "--no-index\n--find-links wheels\nfdk>=0.1.50\nshout\nhttptools==99.0\n";
    let (shout, httptools) = (wheel("shout", "1.2"), wheel("httptools", "99.0"));
    let source = zip_of(&[
        ("func.py", code.as_bytes()),
        ("requirements.txt", requirements.as_bytes()),
        ("wheels/shout-1.2-py3-none-any.whl", &shout),
        ("wheels/httptools-99.0-py3-none-any.whl", &httptools),
    ]);
    let package = python.upload("source", source).await;
    let function = python.deploy_package(&package, json!({})).await;
    assert_eq!(python.answer(&function, "").await, "1.2 99.0 True False");

    let source = zip_of(&[("func.py", ""), ("requirements.txt", "--no-index\nabsent")]);
    let explanation = "No matching distribution found for absent";
    python.check_failed_build(source, explanation).await;
    python.server.finish().await;
}
