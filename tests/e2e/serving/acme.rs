//! Certificates from pebble, Let's Encrypt's authority for tests. It checks each name by connecting to
//! the server, and asks only its own DNS server, which says that every name is 127.0.0.1.

use std::{fs, os::unix::fs::MetadataExt, process::Stdio};

use nix::sys::signal::Signal;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use super::{secure::connect, tls::Identity};
use crate::{support::*, web::hosts::add_trigger};

/// The server renews after two thirds of it.
const LIFETIME_SECONDS: u32 = 18;

struct Pebble {
    directory: String,
    /// Of its own HTTPS.
    identity: Identity,
    /// What the certificates that it issues lead to, as PEM.
    root: String,
    dns: Api,
    process: Child,
    _dns_process: Child,
}

impl Pebble {
    /// It looks for every name's proof at `checked_port`.
    async fn start(checked_port: u16) -> Self {
        let programs = (tool("pebble").await, tool("pebble-challtestsrv").await);
        let [acme, admin, dns, dns_admin] = [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
        let spawn = |command: &mut Command| {
            command
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap()
        };
        // Later versions have one more listener to turn off.
        let usage = run(Command::new(&programs.1).arg("-h")).await.stderr;
        let dns_process = spawn(
            Command::new(programs.1)
                .args(["-dns01", &dns, "-management", &dns_admin])
                .args(["-defaultIPv4=127.0.0.1", "-defaultIPv6="])
                .args(["-http01=", "-https01=", "-tlsalpn01="])
                .args(usage.contains("-doh").then_some("-doh=")),
        );
        let identity = Identity::generate();
        let config = json!({"pebble": {
            "listenAddress": acme, "managementListenAddress": admin,
            "certificate": identity.certificate(), "privateKey": identity.key(),
            "httpPort": checked_port, "tlsPort": checked_port,
            "certificateValidityPeriod": LIFETIME_SECONDS,
            "retryAfter": {"authz": 1, "order": 1},
        }});
        let config_file = identity.key().with_file_name("pebble.json");
        fs::write(&config_file, config.to_string()).unwrap();
        let process = spawn(
            Command::new(programs.0)
                .args(["-dnsserver", &dns, "-strict", "-config"])
                .arg(config_file)
                .envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]),
        );
        for address in [&acme, &admin, &dns, &dns_admin] {
            eventually("pebble to listen", async || {
                TcpStream::connect(address).await.is_ok()
            })
            .await;
        }
        let root = Request(client(Some(&identity.pem)).get(format!("https://{admin}/roots/0")));
        Self {
            directory: format!("https://{acme}/dir"),
            root: root.await.expect(200).text(),
            identity,
            dns: Api::at(&format!("http://{dns_admin}"), None),
            process,
            _dns_process: dns_process,
        }
    }

    /// The certificate that the server presents for a name, if it is pebble's and valid.
    async fn served(&self, server: &Api, name: &str) -> Option<Vec<u8>> {
        let stream = connect(server, name, &self.root).await.ok()?;
        Some(stream.get_ref().1.peer_certificates()?[0].to_vec())
    }
}

fn log_lines(server: &Server, message: &str, host: &str) -> Vec<String> {
    let host = format!("\"{host}\"");
    let output = server.output();
    let lines = output
        .lines()
        .filter(|it| it.contains(message) && it.contains(&host));
    lines.map(str::to_owned).collect()
}

#[tokio::test]
async fn certificates_are_obtained_renewed_and_kept_and_a_failure_says_why() {
    let port = free_port();
    let mut pebble = Pebble::start(port).await;
    let own = Identity::named(&["127.0.0.1", "own.test"]);
    let mut server = own
        .serve()
        .env("FN_PORT", port)
        .env("FN_ACME_DIRECTORY", &pebble.directory)
        .env("FN_ACME_CA_FILE", pebble.identity.certificate().display())
        .env("FN_ACME", true)
        .env("FN_ACME_EMAIL", "admin@fn.test")
        .env("FN_PUBLIC_LB_URL", "https://fn.test")
        .env("NO_PROXY", "127.0.0.1")
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let unknown = pebble
        .dns
        .post("/set-servfail", json!({"host": "lost.test."}));
    unknown.await.expect(200);
    for host in ["lost.test", "own.test", "site.localhost", "site.test"] {
        add_trigger(&server, &function, json!({"host": host}))
            .await
            .expect(200);
    }

    eventually_some("fn.test", async || pebble.served(&server, "fn.test").await).await;
    let first = eventually_some("site.test", async || {
        pebble.served(&server, "site.test").await
    })
    .await;
    let renewed = eventually_some("a renewal", async || {
        pebble
            .served(&server, "site.test")
            .await
            .filter(|it| *it != first)
    })
    .await;

    let failures = log_lines(&server, "cannot obtain a certificate", "lost.test");
    assert_contains(&failures[0], "port 443 of lost.test");
    assert_contains(&failures[0], "urn:ietf:params:acme:error");
    assert!(failures.len() <= 2, "{failures:#?}");
    for host in ["own.test", "site.localhost"] {
        assert_eq!(log_lines(&server, "obtain", host), [""; 0]);
    }

    // With the authority gone, a restart serves what was stored.
    pebble.process.kill().await.unwrap();
    server.restart().await;
    assert_eq!(pebble.served(&server, "site.test").await, Some(renewed));
    eventually("the cause", async || {
        let failures = log_lines(&server, "cannot obtain a certificate", "lost.test");
        failures.iter().any(|it| it.contains("FN_ACME_DIRECTORY"))
    })
    .await;
    let stored = fs::read_dir(server.home().join("data/tls"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    for (path, mode) in [
        ("", 0o700),
        ("account.json", 0o600),
        ("certificates/site.test", 0o600),
    ] {
        assert_eq!(
            stored.join(path).metadata().unwrap().mode() & 0o777,
            mode,
            "{path}"
        );
    }
    server.finish().await;
}

#[tokio::test]
async fn of_nodes_that_share_a_database_one_orders_and_all_prove_and_serve() {
    let (database, port) = (PostgresServer::start().await, free_port());
    let (pebble, own) = (Pebble::start(port).await, Identity::named(&["127.0.0.1"]));
    let node = (own.serve().env("FN_DB_URL", database.url()))
        .env("FN_ACME_DIRECTORY", &pebble.directory)
        .env("FN_ACME_CA_FILE", pebble.identity.certificate().display())
        .env("FN_ACME", true)
        .env("NO_PROXY", "127.0.0.1");
    // The authority reaches only this node, and this node cannot reach the authority.
    let reached = node.clone().env("FN_PORT", port);
    let reached = reached.env("FN_ACME_CA_FILE", own.certificate().display());
    let (reached, ordering) = tokio::join!(reached.start(), node.start());
    let data = json!({"volumes": [{"name": "data", "path": "/data"}]});
    let function = ordering.deploy(data).await;
    // Nodes speak TLS to each other too.
    reached.read(&function.path()).await;
    reached.invoke(&function).await.expect(200);
    reached.signal(Signal::SIGSTOP);
    (add_trigger(&ordering, &function, json!({"host": "site.test"})).await).expect(200);
    let is_held = "SELECT 1 FROM fnserver.leases WHERE name = 'certificate/site.test'";
    eventually("an order", async || !database.sql(is_held).await.is_empty()).await;
    reached.signal(Signal::SIGCONT);

    eventually("one certificate on both", async || {
        let served = pebble.served(&reached, "site.test").await;
        served.is_some() && served == pebble.served(&ordering, "site.test").await
    })
    .await;
    assert_eq!(log_lines(&reached, "obtained", "site.test"), [""; 0]);
    reached.finish().await;
    ordering.finish().await;
}
