//! What a node finds in PostgreSQL at its start, and how it gets there.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;

async fn refusal(config: StoreConfig) -> String {
    Store::open(config).await.err().unwrap().to_string()
}

#[tokio::test]
async fn tls_is_required_and_checked_as_the_url_says() {
    let (mut server, directory) = (PostgresServer::start().await, TempDir::new().unwrap());
    let to = |url: String| config(directory.path(), Some(url));
    let plain = refusal(to(server.url_with(""))).await;
    assert!(plain.contains("add sslmode=disable"), "{plain}");
    let wrong = refusal(to(server.url().replace("fn:fn", "fn:hunter2"))).await;
    assert!(
        wrong.contains("password authentication failed") && !wrong.contains("hunter2"),
        "{wrong}"
    );

    let [own, other] = ["server", "other"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let [chain, key] = ["crt", "key"].map(|it| server.directory().join(format!("{name}.{it}")));
        fs::write(&chain, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();
        chain.display().to_string()
    });
    server.crash();
    server.start_with(&["ssl=on"]).await;
    for (host, options, fault) in [
        ("127.0.0.1", String::new(), None),
        (
            "127.0.0.1",
            format!("sslmode=verify-ca&sslrootcert={own}"),
            None,
        ),
        (
            "localhost",
            format!("sslmode=verify-full&sslrootcert={own}"),
            None,
        ),
        (
            "127.0.0.1",
            format!("sslmode=verify-full&sslrootcert={own}"),
            Some("not valid for name"),
        ),
        (
            "localhost",
            format!("sslrootcert={other}"),
            Some("invalid peer certificate"),
        ),
        (
            "localhost",
            "sslrootcert=/nowhere".into(),
            Some("no PEM certificate in /nowhere"),
        ),
    ] {
        let config = to(server.url_with(&options).replace("127.0.0.1", host));
        if let Some(fault) = fault {
            let said = refusal(config).await;
            assert!(said.contains(fault), "{options}: {said}");
            continue;
        }
        let store = Store::open(config).await.unwrap();
        let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                         WHERE application_name = 'fnserver'";
        assert_eq!(server.sql(encrypted).await, ["t"], "{options}");
        store.close().await;
    }
}

#[tokio::test]
async fn a_node_with_another_key_or_an_older_format_is_refused() {
    let server = PostgresServer::start().await;
    let (mut one, other) = (
        Opened::on(Some(&server)).await,
        Opened::on(Some(&server)).await,
    );
    one.add_function().await;
    one.shared()
        .unwrap()
        .put_file("a/b", Some("hunter2".into()))
        .await
        .unwrap();
    let readable = "SELECT count(*) FROM (SELECT secrets FROM fnserver.definitions UNION ALL
                    SELECT secrets FROM fnserver.files) AS it WHERE secrets LIKE '%hunter2%'";
    let [first, second] = [1, 2].map(|byte| Some(SecretsKey::from([byte; 32])));
    for (current, old, count) in [(&first, &None, "0"), (&second, &first, "0")] {
        let (current, old) = (current.clone(), old.clone());
        one.config.secrets_keys = SecretsKeys { current, old };
        one.reopen().await;
        assert_eq!(server.sql(readable).await, [count]);
    }
    let apps = one.definitions().load().await.unwrap().apps;
    assert_eq!(apps[0].secrets.expose()["S"], "hunter2");
    assert_eq!(
        one.shared().unwrap().files("a/").await.unwrap()["b"],
        "hunter2"
    );
    let behind = other.definitions().changes_of_others().await;
    assert_eq!(behind, Err(StoreError::Outdated));

    other.close().await;
    let mut config = other.config.clone();
    assert!(
        refusal(config.clone())
            .await
            .contains("its secrets are encrypted:")
    );
    config.secrets_keys.current = first;
    assert!(refusal(config.clone()).await.contains("with another key"));
    server
        .sql("UPDATE fnserver.installation SET format = 99")
        .await;
    assert!(refusal(config).await.contains("newer fnserver (format 99"));
}

#[tokio::test]
async fn fns_tables_are_adopted_once_as_its_sqlite_file_is_and_left_intact() {
    let fns = include_str!("../../../testdata/databases/fn-26.sql");
    let (server, directory) = (PostgresServer::start().await, TempDir::new().unwrap());
    let file = rusqlite::Connection::open(directory.path().join("fn.db")).unwrap();
    file.execute_batch(fns).unwrap();
    drop(file);
    let in_its_dialect = fns
        .replace("(26, 0)", "(26, false)")
        .replace("char(10)", "chr(10)");
    server
        .sql(&in_its_dialect.replace("AS blob", "AS text"))
        .await;
    let everything = "SELECT apps::text FROM apps UNION ALL SELECT fns::text FROM fns
                      UNION ALL SELECT triggers::text FROM triggers ORDER BY 1";
    let before = server.sql(everything).await;

    let sorted = async |store: &Store| {
        let mut all = store.definitions().load().await.unwrap();
        all.apps.sort_by_key(|it| it.id);
        all.functions.sort_by_key(|it| it.id);
        all.triggers.sort_by_key(|it| it.id);
        all
    };
    let from_file = Store::open(config(directory.path(), None)).await.unwrap();
    let mut node = Opened::on(Some(&server)).await;
    let adopted = sorted(&node).await;
    assert!(!adopted.triggers.is_empty());
    assert_eq!(adopted, sorted(&from_file).await);
    node.definitions()
        .delete_app(adopted.apps[0].id)
        .await
        .unwrap();
    node.reopen().await;
    assert_eq!(sorted(&node).await.apps, adopted.apps[1..]);
    assert_eq!(server.sql(everything).await, before);
}

#[tokio::test]
async fn a_move_that_was_cut_short_lets_no_node_in_and_can_be_made_again() {
    let (server, old) = (PostgresServer::start().await, Opened::on(None).await);
    let function = old.add_function().await;
    let record = old.record(&function, CallStatus::Success, "log").await;
    let queued = old.submit(&function, "key").await.unwrap();
    let as_node = config(old.config.path.parent().unwrap(), Some(server.url()));
    let moving = || {
        let path = old.config.path.clone();
        Move::begin(StoreConfig {
            path,
            ..as_node.clone()
        })
    };
    assert!(
        moving()
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("stop it")
    );
    old.close().await;
    drop(moving().await.unwrap());
    assert!(
        refusal(as_node.clone())
            .await
            .contains("run `fnserver migrate` again")
    );
    moving().await.unwrap().finish().await.unwrap();
    let again = moving().await.err().unwrap().to_string();
    assert!(again.contains("has an installation already"), "{again}");

    let node = Opened::load(&as_node).await;
    assert_eq!(node.installation_id(), old.installation_id());
    assert_eq!(
        node.journal().log(record.id).await.unwrap().unwrap(),
        b"log"
    );
    assert_eq!(
        node.queue().request(queued).await.unwrap(),
        payload("request")
    );
}
