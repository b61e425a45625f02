use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

#[tokio::test]
async fn with_no_docker_the_server_says_what_it_tried_and_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let socket = folder.path().join("docker.sock");
    let host = format!("unix://{}", socket.display());
    let builder = Server::builder().env("DOCKER_HOST", &host);

    let said = builder.clone().fail_to_start().await;
    for part in [&host, "DOCKER_HOST", "No such file", "start Docker"] {
        assert_contains(&said, part);
    }

    let _listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, PermissionsExt::from_mode(0o000)).unwrap();
    assert_contains(builder.unprivileged().fail_to_start().await, "docker group");
}

#[tokio::test]
async fn hot_calls_go_on_while_docker_is_cut_off_and_the_rest_recovers() {
    let proxy = DockerProxy::start();
    let server = Server::builder()
        .env("DOCKER_HOST", proxy.host())
        .start()
        .await;
    let hot = server.deploy(json!({"idle_timeout": 600})).await;
    let cold = server.deploy(json!({})).await;
    let doomed = server.deploy(json!({})).await;
    let instance = server.report(&hot).await["instance"].take();
    server.report(&doomed).await;

    proxy.cut();
    assert_eq!(server.report(&hot).await["instance"], instance);
    let refused = server.invoke(&cold).await;
    assert!(refused.status >= 500, "{refused:?}");
    assert_contains(refused.message(), "Docker");
    server.invoke(&doomed).test("Exit", 1).await.expect(502);

    proxy.restore();
    eventually("a cold start", async || {
        server.invoke(&cold).await.status == 200
    })
    .await;
    server.await_states(&doomed, &[]).await;
    assert_eq!(server.report(&hot).await["instance"], instance);
    server.finish().await;
}

#[tokio::test]
async fn docker_is_reached_over_tcp_with_certificates_on_both_sides() {
    // One certificate plays the authority, the engine and the client.
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ca.pem"), identity.cert.pem()).unwrap();
    fs::write(folder.path().join("cert.pem"), identity.cert.pem()).unwrap();
    fs::write(
        folder.path().join("key.pem"),
        identity.signing_key.serialize_pem(),
    )
    .unwrap();

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = format!("tcp://{}", listener.local_addr().unwrap());
    let _relay = AbortOnDropHandle::new(tokio::spawn(relay(listener, Arc::new(tls).into())));

    let server = Server::builder()
        .env("DOCKER_HOST", host)
        .env("DOCKER_TLS_VERIFY", 1)
        .env("DOCKER_CERT_PATH", folder.path().display())
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    server.invoke(&function).await.expect(200);
    server.finish().await;
}

async fn relay(listener: TcpListener, acceptor: TlsAcceptor) {
    while let Ok((client, _)) = listener.accept().await {
        let handshake = acceptor.accept(client);
        tokio::spawn(async move {
            let mut client = handshake.await?;
            let mut daemon = UnixStream::connect(docker_socket()).await?;
            tokio::io::copy_bidirectional(&mut client, &mut daemon).await
        });
    }
}
