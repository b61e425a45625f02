use super::{Runtime, zip_of};
use crate::support::{assert_contains, json};

/// Listens as the FDKs do.
const OWN_SERVER: &str = "const fs = require('fs');
exports.handle = (answer) => {
  const socket = process.env.FN_LISTENER.slice('unix:'.length);
  require('http').createServer((_, reply) => reply.end(answer())).listen(`${socket}.tmp`, () => {
    fs.chmodSync(`${socket}.tmp`, '666');
    fs.symlinkSync('lsnr.sock.tmp', socket);
  });
};";

#[tokio::test]
async fn node_runs_an_exported_function() {
    let node = Runtime::start("node").await;
    node.check_probe("func.js", "to stdout\nto stderr\n").await;
    node.server.finish().await;
}

#[tokio::test]
async fn node_loads_es_modules() {
    let node = Runtime::start("node").await;
    let lone = "import os from 'node:os'; export default async (input) => [input, os.EOL];";
    let function = node.deploy(lone, json!({})).await;
    assert_eq!(
        node.answer(&function, "{\"a\": 1}").await,
        r#"[{"a":1},"\n"]"#
    );
    assert_eq!(node.answer(&function, "text").await, r#"["text","\n"]"#);

    let code = "const { word } = await import('./word.js');
export const serve = () => `${word} ${process.noDeprecation}`;";
    let package = zip_of(&[
        ("package.json", r#"{"type": "module"}"#),
        ("src/web.js", code),
        ("src/word.js", "export const word = 'awaited';"),
    ]);
    let config = json!({"NODE_OPTIONS": "--no-deprecation"});
    let fields = json!({"handler": "src/web.serve", "config": config});
    let function = node.deploy(package, fields).await;
    assert_eq!(node.answer(&function, "").await, "awaited true");
    node.server.finish().await;
}

#[tokio::test]
async fn node_leaves_the_socket_to_code_that_brings_an_fdk() {
    let node = Runtime::start("node").await;
    for code in [
        "require('fdk').handle(() => 'own'); exports.handler = () => 'exported';",
        "setTimeout(() => require('fdk').handle(() => 'own'), 20);",
    ] {
        let package = zip_of(&[("func.js", code), ("node_modules/fdk.js", OWN_SERVER)]);
        let function = node.deploy(package, json!({})).await;
        assert_eq!(node.answer(&function, "").await, "own");
    }
    node.server.finish().await;
}

#[tokio::test]
async fn node_says_why_a_handler_does_not_load() {
    let node = Runtime::start("node").await;
    for (code, explanations) in [
        ("\nrequire('absent')", ["func:2", "Cannot find module"]),
        ("exports.main = () => 1", ["'handler'", "It exports: main"]),
        ("function handler() {}", ["'handler'", "fdk.handle"]),
    ] {
        let function = node.deploy(code, json!({})).await;
        let log = node.failure(&function).await;
        for explanation in explanations {
            assert_contains(&log, explanation);
        }
    }
    node.server.finish().await;
}

#[tokio::test]
async fn node_builds_install_dependencies() {
    let node = Runtime::start("node").await;
    let manifest = r#"{"dependencies": {"shout": "file:vendor/shout"}}"#;
    let library = r#"{"name": "shout", "version": "1.0.0"}"#;
    let shout = "module.exports = (text) => text.toUpperCase();";
    let source = zip_of(&[
        ("func.js", "exports.handler = require('shout');"),
        ("package.json", manifest),
        ("vendor/shout/package.json", library),
        ("vendor/shout/index.js", shout),
    ]);
    let package = node.upload("source", source).await;
    let function = node.deploy_package(&package, json!({})).await;
    assert_eq!(node.answer(&function, "quiet").await, "QUIET");

    let source = zip_of(&[("func.js", ""), ("package.json", "{")]);
    node.check_failed_build(source, "EJSONPARSE").await;
    node.server.finish().await;
}
