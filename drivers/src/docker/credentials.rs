//! Registry credentials, from `FN_DOCKER_AUTH` or Docker's config file and the helpers it names.
//!
//! A helper can hang, on a locked keyring for one, so each runs as a child that is killed at
//! its deadline.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bollard::{BollardRequest, auth::DockerCredentials};
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

const HELPER_LIMIT: Duration = Duration::from_secs(15);
const MAX_HELPER_OUTPUT_BYTES: u64 = 64 * 1024;
const DOCKER_HUB: &str = "docker.io";
/// The name under which `docker login` files Docker Hub.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";
/// A login through the browser also files its tokens for Docker's web API, under keys that end so.
const TOKEN_KEYS: [&str; 2] = ["/access-token", "/refresh-token"];

/// What went wrong, with no secret in it.
type Problem = String;

pub(crate) enum Credentials {
    Given(ConfigFile),
    /// Read at each use, so that a `docker login` needs no restart.
    File(PathBuf),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigFile {
    auths: HashMap<String, Entry>,
    creds_store: String,
    cred_helpers: HashMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

impl Credentials {
    pub fn new(given: Option<&str>, config_dir: Option<PathBuf>) -> Result<Credentials, Problem> {
        let Some(text) = given else {
            let file = config_dir.map(|dir| Credentials::File(dir.join("config.json")));
            return Ok(file.unwrap_or(Credentials::Given(ConfigFile::default())));
        };
        let mut config = ConfigFile::parse(text)?;
        // The format of `.dockercfg`, which Fn accepts, is `auths` alone.
        if config.auths.is_empty() {
            config.auths = serde_json::from_str(text).unwrap_or_default();
        }
        for (server, entry) in &config.auths {
            entry.credentials(server)?;
        }
        Ok(Credentials::Given(config))
    }

    pub async fn for_registry(&self, registry: &str) -> Result<Option<DockerCredentials>, Problem> {
        self.config().await?.lookup(registry).await
    }

    /// For a build, whose base images may come from anywhere.
    pub async fn for_all_registries(&self) -> HashMap<String, DockerCredentials> {
        let warn = |problem: Problem| tracing::warn!(problem, "building without some credentials");
        let config = self.config().await.map_err(warn).unwrap_or_default();
        let servers = config.auths.keys().chain(config.cred_helpers.keys());
        let hosts: BTreeSet<_> = servers.map(|server| host_of(server)).collect();
        let found = join_all(hosts.into_iter().map(|host| config.lookup(host))).await;
        found
            .into_iter()
            .filter_map(|outcome| outcome.map_err(warn).ok()?)
            .filter_map(|credentials| Some((credentials.serveraddress.clone()?, credentials)))
            .collect()
    }

    async fn config(&self) -> Result<ConfigFile, Problem> {
        let path = match self {
            Credentials::Given(config) => return Ok(config.clone()),
            Credentials::File(path) => path,
        };
        let config = match tokio::fs::read_to_string(path).await {
            Ok(text) => ConfigFile::parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(ConfigFile::default()),
            Err(error) => Err(error.to_string()),
        };
        config.map_err(|problem| format!("{}: {problem}", path.display()))
    }
}

impl ConfigFile {
    fn parse(text: &str) -> Result<ConfigFile, Problem> {
        // The parser's own message may quote a password.
        serde_json::from_str(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            format!("not the JSON of a Docker config file (line {line}, column {column})")
        })
    }

    async fn lookup(&self, registry: &str) -> Result<Option<DockerCredentials>, Problem> {
        let host = host_of(registry);
        let server = login_key(host);
        let helper = entry_for(&self.cred_helpers, host).unwrap_or(&self.creds_store);
        let from_helper = match helper.as_str() {
            "" => Ok(None),
            helper => {
                ask_helper(&format!("docker-credential-{helper}"), server, HELPER_LIMIT).await
            }
        };
        if let Ok(Some(_)) = from_helper {
            return from_helper;
        }
        let written = entry_for(&self.auths, host).map(|entry| entry.credentials(server));
        match written.transpose()?.flatten() {
            Some(credentials) => Ok(Some(credentials)),
            None => from_helper,
        }
    }
}

impl Entry {
    fn credentials(&self, server: &str) -> Result<Option<DockerCredentials>, Problem> {
        let mut credentials = DockerCredentials {
            username: self.username.clone(),
            password: self.password.clone(),
            identitytoken: self.identitytoken.clone(),
            registrytoken: self.registrytoken.clone(),
            ..Default::default()
        };
        if !self.auth.is_empty() {
            let decoded = BASE64_STANDARD_NO_PAD.decode(self.auth.trim_end_matches('='));
            let text = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let Some((username, password)) = text.as_deref().and_then(|text| text.split_once(':'))
            else {
                return Err(format!(
                    "the 'auth' of '{server}' is not user:password in base64"
                ));
            };
            credentials.username = Some(username.to_owned());
            credentials.password = Some(password.to_owned());
        }
        if credentials == DockerCredentials::default() {
            return Ok(None);
        }
        credentials.serveraddress = Some(server.to_owned());
        Ok(Some(credentials))
    }
}

/// The engine decodes these headers as base64url, and takes one that it cannot decode for no
/// credentials at all. bollard writes standard base64.
pub(super) fn with_url_safe_headers(mut request: BollardRequest) -> BollardRequest {
    for name in ["x-registry-auth", "x-registry-config"] {
        if let Some(value) = request.headers_mut().get_mut(name)
            && let Ok(text) = value.to_str()
            && let Ok(url_safe) = text.replace('+', "-").replace('/', "_").parse()
        {
            *value = url_safe;
        }
    }
    request
}

/// An entry serves its own host and port, and no other. Of several, the one that `docker login`
/// writes wins, and then the shortest, so that the choice is the same every time.
fn entry_for<'a, T>(entries: &'a HashMap<String, T>, host: &str) -> Option<&'a T> {
    let is_token = |key: &str| TOKEN_KEYS.iter().any(|ending| key.ends_with(ending));
    entries
        .iter()
        .filter(|(key, _)| host_of(key) == host && !is_token(key))
        .min_by_key(|(key, _)| (*key != login_key(host), key.len(), *key))
        .map(|(_, entry)| entry)
}

fn login_key(host: &str) -> &str {
    match host {
        DOCKER_HUB => DOCKER_HUB_SERVER,
        host => host,
    }
}

fn host_of(server: &str) -> &str {
    let address = server.split_once("://").map_or(server, |(_, rest)| rest);
    match address.split_once('/').map_or(address, |(host, _)| host) {
        "index.docker.io" | "registry-1.docker.io" | "hub.docker.com" => DOCKER_HUB,
        host => host,
    }
}

async fn ask_helper(
    program: &str,
    server: &str,
    limit: Duration,
) -> Result<Option<DockerCredentials>, Problem> {
    let (succeeded, output) = timeout(limit, run_helper(program, server))
        .await
        .map_err(|_| format!("{program} did not answer within {limit:?}"))?
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if !succeeded {
        if output.contains("credentials not found") {
            return Ok(None);
        }
        // The problem reaches a function's caller, and this text is for the operator alone.
        tracing::warn!(
            program,
            output = output.trim(),
            "a credential helper failed"
        );
        return Err(format!("{program} failed"));
    }
    let answer: HelperAnswer = serde_json::from_str(&output)
        .map_err(|_| format!("{program} gave an answer that cannot be read"))?;
    let mut credentials = DockerCredentials {
        serveraddress: Some(server.to_owned()),
        ..Default::default()
    };
    if answer.username == "<token>" {
        credentials.identitytoken = Some(answer.secret);
    } else {
        credentials.username = Some(answer.username);
        credentials.password = Some(answer.secret);
    }
    Ok(Some(credentials))
}

async fn run_helper(program: &str, server: &str) -> io::Result<(bool, String)> {
    let mut child = Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // A helper that exits without reading is judged by what it printed.
        let _ = input.write_all(server.as_bytes()).await;
    }
    let mut output = String::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(MAX_HELPER_OUTPUT_BYTES)
            .read_to_string(&mut output)
            .await?;
    }
    Ok((child.wait().await?.success(), output))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    /// The keys of the entries that a pull from `host` and a build are given.
    async fn chosen(keys: &[&str], host: &str) -> (Option<String>, Vec<String>) {
        let entries = keys
            .iter()
            .map(|key| (key, serde_json::json!({"username": key})));
        let text = serde_json::json!({"auths": HashMap::<_, _>::from_iter(entries)}).to_string();
        let credentials = Credentials::new(Some(&text), None).unwrap();
        let for_pull = credentials.for_registry(host).await.unwrap();
        let for_build = credentials.for_all_registries().await.into_values();
        (
            for_pull.and_then(|found| found.username),
            for_build.filter_map(|found| found.username).collect(),
        )
    }

    #[tokio::test]
    async fn the_key_of_a_login_wins_and_a_token_never_does() {
        let tokens = [
            "https://index.docker.io/v1/access-token",
            "https://index.docker.io/v1/refresh-token",
        ];
        let hub = [
            DOCKER_HUB_SERVER,
            "docker.io",
            "index.docker.io",
            tokens[0],
            tokens[1],
        ];
        let other = [
            "a.test",
            "http://a.test",
            "https://a.test",
            "https://a.test/v2/",
        ];
        // Each map has an order of its own.
        for _ in 0..20 {
            assert_eq!(chosen(&tokens, DOCKER_HUB).await, (None, vec![]));
            for (host, keys) in [(DOCKER_HUB, &hub[..]), ("a.test", &other)] {
                for first in 0..3 {
                    let winner = keys[first].to_owned();
                    let expected = (Some(winner.clone()), vec![winner]);
                    assert_eq!(chosen(&keys[first..], host).await, expected);
                }
            }
        }
    }

    async fn ask(script: &str, limit: Duration) -> Result<Option<DockerCredentials>, Problem> {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("helper");
        fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        ask_helper(program.to_str().unwrap(), "example.test", limit).await
    }

    #[tokio::test]
    async fn a_helper_may_know_not_know_fail_or_hang() {
        let script = r#"printf '{"Username": "<token>", "Secret": "%s %s"}' "$1" "$(cat)""#;
        let known = ask(script, HELPER_LIMIT).await.unwrap().unwrap();
        assert_eq!(known.identitytoken.unwrap(), "get example.test");

        let script = "echo credentials not found in native keychain; exit 1";
        assert_eq!(ask(script, HELPER_LIMIT).await, Ok(None));
        assert!(
            ask("exit 1", HELPER_LIMIT)
                .await
                .unwrap_err()
                .ends_with("failed")
        );
        let hung = ask("exec sleep 600", Duration::from_millis(50)).await;
        assert!(hung.unwrap_err().contains("did not answer"));
    }
}
