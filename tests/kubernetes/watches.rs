//! A watch trigger on Kubernetes' objects, with the permission that the manual gives it.

use std::{collections::BTreeSet, fs};

use crate::{cluster::*, functions::*, support::*};

const WATCHER: &str = "\
def handler(ctx, data):
    headers = ctx.Headers()
    print('saw', headers.get('fn-trigger-action'), headers.get('fn-trigger-object'))
";

/// What the function has logged, in calls on either node.
async fn seen(apis: &[Api], function: &Function) -> Vec<String> {
    let (mut ids, mut lines) = (BTreeSet::new(), Vec::new());
    for api in apis {
        for record in api.records(function).await {
            let id = record["id"].as_str().unwrap();
            if record["status"] == "success" && ids.insert(id.to_owned()) {
                lines.push(api.call_log(function, id).await.trim().to_owned());
            }
        }
    }
    lines.sort();
    lines
}

pub async fn and_warm_calls_outlast_a_restart_of_the_api(cluster: &Cluster) {
    let apis = &<[Api; 2]>::from(cluster.both().await);
    let api = &apis[0];
    add_python(api, "watcher", 0).await;
    let package = package(api, "watcher", "deployment", WATCHER).await;
    let fields = json!({"environment": "watcher", "package": package});
    let function = deploy(api, api, fields).await;
    let warm = deploy(api, api, json!({"idle_timeout": 300})).await;
    let trigger = |kind: &str| {
        let trigger = json!({
            "name": "maps", "app_id": function.app_id, "fn_id": function.id, "type": "watch",
            "source": kind, "filter": ["namespace=fnserver", "label=colour=red"],
        });
        api.post("/v2/triggers", trigger)
    };
    trigger("configmap").await.expect_error(400, "has no kind");
    let trigger = trigger("configmaps").await.expect(200).json();
    let trigger = format!("/v2/triggers/{}", trigger["id"].as_str().unwrap());
    let await_status = async |part: &str| {
        eventually(&format!("a status with {part}"), async || {
            let mut statuses = String::new();
            for api in apis {
                statuses += &api.get(&trigger).await.text();
            }
            statuses.contains(part)
        })
        .await;
    };
    await_status("forbidden").await;
    await_status(r#""standing_by":true"#).await;

    kubectl("create role watcher --verb=list,watch --resource=configmaps").await;
    kubectl("create rolebinding watcher --role=watcher --serviceaccount=fnserver:fnserver").await;
    await_status(r#""status":{"active":true}"#).await;
    let add = async |name: &str| {
        let metadata = json!({"name": name, "labels": {"colour": "red"}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let create = "create --validate=false --filename=-";
        eventually("the API", async || {
            try_kubectl(create, &map.to_string()).await.is_ok()
        })
        .await;
    };
    add("before").await;
    eventually("a call", async || seen(apis, &function).await.len() == 1).await;

    api.invoke(&warm).await.expect(200);
    let switch = format!("{}/api-down", variable("CLUSTER"));
    fs::write(&switch, "").unwrap();
    await_status("cannot be reached").await;
    api.invoke(&warm).await.expect(200);
    let cold = deploy(api, api, json!({})).await;
    api.invoke(&cold).await.expect_error(503, "Kubernetes");
    fs::remove_file(&switch).unwrap();
    add("after").await;

    eventually("a call", async || seen(apis, &function).await.len() > 1).await;
    let mut seen = seen(apis, &function).await;
    // Which of the two depends on whether the watch or the object came first after the restart.
    seen.iter_mut()
        .for_each(|it| *it = it.replace("resynced", "added"));
    seen.sort();
    assert_eq!(
        seen,
        ["saw added fnserver/after", "saw added fnserver/before"]
    );
    eventually("a new pod", async || api.invoke(&cold).await.status == 200).await;
}
