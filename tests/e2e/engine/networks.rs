use super::finally;
use crate::support::*;

#[tokio::test]
async fn networks_are_checked_at_start_and_filled_evenly() {
    let mut names = [unique("fnserver-test"), unique("fnserver-test")];
    names.sort();
    let _networks = finally(&["network", "rm", &names[0], &names[1]]);
    let builder = Server::builder().env("FN_DOCKER_NETWORKS", names.join(" "));
    docker(&["network", "create", "--internal", &names[0]]).await;
    assert_contains(
        builder.clone().fail_to_start().await,
        &format!("no network '{}'", names[1]),
    );

    docker(&["network", "create", "--internal", &names[1]]).await;
    let server = builder.start().await;
    for _ in &names {
        let function = server.deploy(json!({"idle_timeout": 600})).await;
        server.invoke(&function).await.expect(200);
    }
    let mut used = Vec::new();
    for container in server.containers_labelled("fnserver.role=function").await {
        used.push(
            docker(&[
                "inspect",
                "--format={{.HostConfig.NetworkMode}}",
                &container,
            ])
            .await,
        );
    }
    used.sort();
    assert_eq!(used, names);
    server.finish().await;
}
