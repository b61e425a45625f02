//! How long a function that has no process takes to answer: from a pool, and as a plain pod.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::sleep,
};

use crate::{cluster::*, functions::*, support::*};

const SAMPLES: usize = 7;
/// For kubelet to finish with the pod before, so that each sample has the machine to itself.
const REST: Duration = Duration::from_millis(1500);
/// Far below what an idle machine gives, since a loaded one must not fail a test.
const LEAST_GAIN: f64 = 10.0;

pub async fn from_a_pool_beat_a_plain_pod(cluster: &Cluster) {
    let (first, second) = cluster.both().await;
    let environments = first.list("/v2/environments?name=python").await;
    let environment = format!(
        "/v2/environments/{}",
        environments[0]["id"].as_str().unwrap()
    );
    let [mut plain, mut standby, mut pool] = [const { Vec::new() }; 3];
    for sample in 0..SAMPLES {
        plain.push(plain_pod().await);

        let function = deploy(&first, &second, json!({"standby": 1})).await;
        second.await_states(&function, &["parked"]).await;
        standby.push(first_call(&second, &function).await);
        first.delete_app(&function.app_id).await;

        let code = format!("{HANDLER}# {sample}");
        let package = package(&first, "python", "deployment", &code).await;
        let fields = json!({"environment": "python", "package": package});
        let function = deploy(&first, &second, fields).await;
        eventually("the pool", async || {
            second.read(&environment).await["status"]["ready"].as_u64() >= Some(1)
        })
        .await;
        pool.push(first_call(&second, &function).await);
        first.delete_app(&function.app_id).await;
    }
    let plain = summarize("a plain pod", plain);
    for (what, samples) in [("an image's standby", standby), ("Python's pool", pool)] {
        let gain = plain / summarize(what, samples);
        println!("  which is {gain:.0} times as fast");
        assert!(gain >= LEAST_GAIN);
    }
}

/// Returns the median.
fn summarize(what: &str, mut samples: Vec<Duration>) -> f64 {
    samples.sort();
    let [least, median, most] = [0, SAMPLES / 2, SAMPLES - 1].map(|at| samples[at]);
    println!("{what} answers in {median:.1?} (from {least:.1?} to {most:.1?})");
    median.as_secs_f64()
}

/// It must be served by a pod that was there before.
async fn first_call(api: &Api, function: &Function) -> Duration {
    sleep(REST).await;
    let before = api.read("/v2/containers").await;
    let began = Instant::now();
    api.invoke(function).await.expect(200);
    let took = began.elapsed();
    let now = api.containers_of(function).await;
    let used = now.iter().find(|it| it["served"] == 1).unwrap();
    let mut before = before["items"].as_array().unwrap().iter();
    assert!(before.any(|it| it["id"] == used["id"] && it["state"] == "parked"));
    took
}

/// The least that a pod can take: a static program, no scheduler, no Service and no probe, and the
/// clock starts only once the API has accepted it.
async fn plain_pod() -> Duration {
    let name = unique("plain");
    let directory = format!("/run/{name}");
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "nodeName": NODES[0],
            "automountServiceAccountToken": false,
            "containers": [{
                "name": "function", "image": function_image(), "imagePullPolicy": "Never",
                "env": [{"name": "FN_LISTENER", "value": "unix:/iofs/lsnr.sock"}],
                "volumeMounts": [{"name": "iofs", "mountPath": "/iofs"}],
            }],
            "volumes": [{"name": "iofs", "hostPath": {"path": directory}}],
        },
    });
    sleep(REST).await;
    let create = try_kubectl("create --validate=false --filename=-", &pod.to_string()).await;
    create.unwrap();
    let (began, mut status) = (Instant::now(), [0; 12]);
    within("the plain pod", async {
        let mut stream = loop {
            match UnixStream::connect(format!("{directory}/lsnr.sock")).await {
                Ok(stream) => break stream,
                Err(_) => sleep(Duration::from_millis(2)).await,
            }
        };
        let request = b"POST /call HTTP/1.1\r\nHost: pod\r\nContent-Length: 0\r\n\r\n";
        stream.write_all(request).await.unwrap();
        stream.read_exact(&mut status).await.unwrap();
    })
    .await;
    let took = began.elapsed();
    assert_eq!(&status, b"HTTP/1.1 200");
    kubectl(&format!("delete pod {name} --now --wait=false")).await;
    took
}
