//! Environments, packages and builds, on the runtime that runs shell scripts.

pub mod builds;
mod functions;
mod packages;
mod pools;
mod recovery;

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use http::Method;

use crate::support::{Function, Request, Server, Value, eventually_some, image, json};

/// Creates an environment with no pool, unless `fields` give it one.
pub async fn environment(server: &Server, name: &str, fields: Value) -> Value {
    let mut body = json!({"name": name, "pool_size": 0});
    if fields.get("image").is_none() {
        body["image"] = image("images/env-binary").await.into();
    }
    let fields = fields.as_object().unwrap().clone();
    body.as_object_mut().unwrap().extend(fields);
    server
        .post("/v2/environments", body)
        .await
        .expect(200)
        .json()
}

/// The path of an environment or a package.
pub fn path(object: &Value) -> String {
    let is_package = object.get("sha256").is_some();
    let kind = if is_package {
        "packages"
    } else {
        "environments"
    };
    format!("/v2/{kind}/{}", object["id"].as_str().unwrap())
}

/// Polls an environment or a package until it `holds`.
pub async fn until(server: &Server, object: &Value, holds: impl Fn(&Value) -> bool) -> Value {
    eventually_some(&format!("a change to {object}"), async || {
        Some(server.read(&path(object)).await).filter(&holds)
    })
    .await
}

fn upload(server: &Server, query: &str, bytes: impl Into<reqwest::Body>) -> Request {
    let path = format!("/v2/packages/upload?{query}");
    server.request(Method::POST, &path).body(bytes)
}

/// A package of one shell script.
pub async fn script(server: &Server, environment: &str, commands: &str) -> Value {
    let literal = STANDARD.encode(format!("#!/bin/sh\n{commands}\n"));
    let body = json!({"environment": environment, "deployment": {"literal": literal}});
    server.post("/v2/packages", body).await.expect(200).json()
}

fn tar_gz(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive
            .append_data(&mut header, name, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

pub async fn deploy(server: &Server, package: &Value, mut fields: Value) -> Function {
    fields["environment"] = package["environment"].clone();
    fields["package"] = package["id"].clone();
    server.deploy(fields).await
}

async fn answer(server: &Server, function: &Function) -> String {
    let reply = server.invoke(function).await.expect(200);
    reply.text().trim().to_owned()
}

fn packages_directory(server: &Server) -> PathBuf {
    server.database().with_file_name("packages")
}

/// The names of the stored archives, sorted.
fn archives(server: &Server) -> Vec<String> {
    let entries = fs::read_dir(packages_directory(server).join("archives")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}
