//! What a function gets, and does not get, in a pod.

use http::Method;

use crate::{cluster::*, support::*};

pub const HANDLER: &str = "def handler(ctx, data):\n    return 'hello'\n";

/// The test function, once `other` knows of it too.
pub async fn deploy(api: &Api, other: &Api, mut fields: Value) -> Function {
    if fields.get("environment").is_none() {
        fields["image"] = function_image().into();
    }
    let function = api.deploy(fields).await;
    eventually("the other node to have the function", async || {
        other.get(&function.path()).await.status == 200
    })
    .await;
    function
}

/// Returns the environment's path.
pub async fn add_python(api: &Api, name: &str, pool_size: u32) -> String {
    let image = variable("CLUSTER_PYTHON_IMAGE");
    let environment = json!({"name": name, "image": image, "pool_size": pool_size});
    let created = api.post("/v2/environments", environment).await.expect(200);
    format!(
        "/v2/environments/{}",
        created.json()["id"].as_str().unwrap()
    )
}

/// The id of a package that is ready. `kind` is `source` or `deployment`.
pub async fn package(api: &Api, environment: &str, kind: &str, code: &str) -> Value {
    let path = format!("/v2/packages/upload?environment={environment}&kind={kind}");
    let upload = api.request(Method::POST, &path);
    let created = upload.body(zip_of(&[("func.py", code)])).await;
    let id = created.expect(200).json()["id"].take();
    eventually("the package", async || {
        let package = api
            .read(&format!("/v2/packages/{}", id.as_str().unwrap()))
            .await;
        assert_ne!(package["status"], "failed", "{package}");
        package["status"] == "ready"
    })
    .await;
    id
}

pub async fn pods_of(function: &Function) -> Vec<Value> {
    objects("pods", &format!("fnserver.function={}", function.id)).await
}

/// The manual's recipe.
pub async fn are_deployed_by_the_commands(cluster: &Cluster) {
    let (first, second) = cluster.both().await;
    let home = tempfile::tempdir().unwrap();
    let command = async |words: &str| {
        let mut command = fnserver();
        command.current_dir(&home).env("FN_API_URL", first.url(""));
        run(command
            .env("FN_API_TOKEN", &cluster.token)
            .args(words.split(' ')))
        .await
    };
    command("init --runtime python hello").await.success();
    let refusal = command("deploy hello").await.failure();
    assert_contains(refusal, "Kubernetes can neither build nor load");

    let image = variable("CLUSTER_PYTHON_IMAGE");
    let create = format!("environment create python --pool-size 1 --image {image}");
    command(&create).await.success();
    command("deploy hello").await.success();

    let reply = eventually_some("the other node to have the function", async || {
        let call = second.anonymous(Method::POST, "/invoke/default/hello");
        Some(call.body("Ada").await).filter(|reply| reply.status != 404)
    });
    assert_contains(reply.await.expect(200).text(), "Ada");
}

pub async fn run_in_restricted_pods_of_the_node_that_is_called(cluster: &Cluster) {
    let (first, second) = cluster.both().await;
    let function = deploy(&first, &second, json!({"memory": 64, "cpus": 500})).await;

    let report = second.report(&function).await;

    assert_eq!(report["uid"], 1000);
    assert_eq!(report["capabilities"], "0000000000000000");
    assert_eq!(report["no_new_privileges"], 1);
    assert_eq!(report["env"]["FNSERVER_SERVICE_HOST"], Value::Null);
    let ask = async |what, of| second.invoke(&function).test(what, of).await.text();
    assert_contains(ask("Read", "/proc/self/status").await, "Seccomp:\t2");
    let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    assert_contains(ask("Read", token).await, "No such file");
    assert_contains(ask("Write", "/file").await, "Read-only");
    assert_eq!(ask("Write", "/tmp/file").await, "ok");
    assert_eq!(ask("Read", "/sys/fs/cgroup/pids/pids.max").await, "1024\n");
    let [pod] = &pods_of(&function).await[..] else {
        panic!("expected one pod");
    };
    assert_eq!(pod["spec"]["nodeName"], NODES[1]);
    let (_, server) = cluster.server(NODES[1]).await;
    assert_eq!(
        pod["metadata"]["ownerReferences"][0]["uid"],
        server["metadata"]["uid"]
    );
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({
            "limits": {"cpu": "500m", "memory": "67108864"},
            "requests": {"cpu": "499m", "memory": "67108864"},
        })
    );
    second.await_states(&function, &["frozen"]).await;

    let reply = second.invoke(&function).test("Allocate", 200).await;
    let record = second.record(&function, reply.expect(502).call_id()).await;
    assert_contains(record["error"].to_string(), "memory");
    second.invoke(&function).await.expect(200);
    first.delete_app(&function.app_id).await;
    eventually("its pods to go", async || {
        pods_of(&function).await.is_empty()
    })
    .await;
}

pub async fn are_built_resized_and_given_volumes(cluster: &Cluster) {
    let api = cluster.api(NODES[0]).await;
    let environment = add_python(&api, "resized", 1).await;
    let built = package(&api, "resized", "source", HANDLER).await;
    eventually("the pool", async || {
        api.read(&environment).await["status"]["ready"] == 1
    })
    .await;
    let pool = objects("pods", "fnserver.environment=resized").await;
    let fields = json!({"environment": "resized", "package": built, "memory": 300});
    let python = deploy(&api, &api, fields).await;
    assert_eq!(api.invoke(&python).await.expect(200).text(), "hello");
    let claimed = api.containers_of(&python).await[0]["id"].take();
    assert!(pool.iter().any(|pod| claimed == name(pod)));
    let limit = "jsonpath={.spec.containers[0].resources.limits.memory}";
    let limit = format!("get pod {} --output={limit}", claimed.as_str().unwrap());
    assert_eq!(kubectl(&limit).await, (300 * MIB).to_string());
    api.delete_app(&python.app_id).await;
    api.put(&environment, json!({"pool_size": 0}))
        .await
        .expect(200);

    let workers = deploy(&api, &api, json!({"workers": 2, "max_containers": 1})).await;
    let held = api.invoke(&workers).hold();
    api.await_states(&workers, &["busy"]).await;
    let (second, first) = (api.report(&workers).await, held.release().await.json());
    assert_ne!(first["instance"], second["instance"]);
    assert_eq!(first["network_namespace"], second["network_namespace"]);
    api.delete_app(&workers.app_id).await;

    let volumes = json!([{"name": "data", "path": "/data"}]);
    let fields = json!({"image": function_image(), "volumes": volumes});
    let site = api.deploy_web(fields).await;
    let write = api.request(Method::POST, &site.at("/")).body("rows");
    assert_eq!(write.test("Write", "/data/file").await.text(), "ok");
    let archive = format!("/v2/apps/{}/volumes/data/archive", site.app_id);
    let exported = api.get(&archive).await.expect(200).body;
    let import = api.request(Method::PUT, &archive).body(exported);
    import.await.expect(204);
    let read = api.visit(&site, "/").test("Read", "/data/file");
    assert_eq!(read.await.text(), "rows");
    api.delete_app(&site.app_id).await;
}

pub async fn are_refused_what_a_pod_cannot_have(cluster: &Cluster) {
    let (api, server) = cluster.server(NODES[0]).await;
    let app = api.create_app(json!({})).await;
    let function = json!({"name": "f", "app_id": app["id"], "image": "a", "sandbox": "docker"});
    let refused = api.post("/v2/fns", function).await;
    refused.expect_error(400, "sandbox docker is not possible on Kubernetes");
    for route in ["build", "load"] {
        let path = format!("/v2/images/{route}?name=localhost/fn-a:1");
        let refused = api.request(Method::POST, &path).body("a").await;
        refused.expect_error(400, "Kubernetes can neither build nor load");
    }

    let in_its_pod = format!("exec {} -- /app/fnserver", name(&server));
    let another = "--port=0 --db-url=sqlite3:///tmp/other/fn.db --tmp-noexec --max-open-files=9";
    let refusal = try_kubectl(&format!("{in_its_pod} {another}"), "").await;
    assert_contains(refusal.unwrap_err(), "FN_TMP_NOEXEC, FN_MAX_OPEN_FILES");
    let findings = kubectl(&format!("{in_its_pod} doctor")).await;
    assert_contains(findings, "a container answered through /iofs");

    let can = "auth can-i --as=system:serviceaccount:fnserver:fnserver";
    for action in [
        "get secrets",
        "create pods --subresource=exec",
        "list pods --all-namespaces",
    ] {
        let answer = try_kubectl(&format!("{can} {action}"), "").await;
        assert_eq!(answer, Err("no".to_owned()), "{action}");
    }
}
