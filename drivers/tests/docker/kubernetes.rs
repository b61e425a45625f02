//! What is particular to the driver for Kubernetes, against a real cluster.

use fnserver_drivers::{
    ContainerSpec, DriverError, EngineEvent, Exit, Images, Kubernetes, KubernetesConfig,
    PullFailure, Result, Runtime, Watch, WatchSubject, Watched,
};
use futures_util::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

use crate::{cluster::*, registry::Registry, support::*};

fn idle() -> ContainerSpec {
    spec(&test_image(), &["TEST_NEVER_LISTEN=1"])
}

/// The node's processes that have this word in their command.
fn processes_with(word: &str) -> usize {
    let all = std::fs::read_dir("/proc").unwrap().flatten();
    let commands = all.filter_map(|it| std::fs::read_to_string(it.path().join("cmdline")).ok());
    (commands.filter(|command| command.split('\0').any(|it| it == word))).count()
}

/// A number in the cgroup of the pod's container. `file` begins with its controller.
fn limit(pod: &Value, file: &str) -> u64 {
    let (controller, file) = file.split_once('/').unwrap();
    let name = pod["metadata"]["name"].as_str().unwrap();
    let ours =
        format!(r#"labels."io.kubernetes.pod.name"=={name},labels."io.kubernetes.container.name""#);
    let id = ctr(&["containers", "list", "--quiet", &ours]);
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let path = format!("/sys/fs/cgroup/{controller}/kubepods/burstable/pod{uid}/{id}/{file}");
    std::fs::read_to_string(path)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_removal_outlasts_the_processes_of_a_pod_that_was_deleted_by_force() {
    let installation = Installation::new();
    let (driver, mut spec) = (installation.connect().await, idle());
    // kubelet would rewrite this word, if it were passed as it is.
    let word = format!("$(TEST_NEVER_LISTEN)$$-{}", spec.name);
    spec.argv.push(word.clone());
    let container = driver.launch(spec.clone());
    soon(container.started()).await.unwrap();
    container.set_frozen(true).await.unwrap();

    kubectl(&["delete", "pod", &spec.name, "--force", "--wait=false"]);
    assert_eq!(processes_with(&word), 1);
    soon(container.remove()).await;

    assert_eq!(processes_with(&word), 0);
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_frozen_pod_that_someone_deletes_ends_with_no_code_of_its_own() {
    let installation = Installation::new();
    let (driver, spec) = (installation.connect().await, idle());
    let container = driver.launch(spec.clone());
    soon(container.started()).await.unwrap();
    container.set_frozen(true).await.unwrap();

    kubectl(&["delete", "pod", &spec.name, "--wait=false"]);

    assert_eq!(soon(container.wait()).await, Exit::default());
    soon(container.remove()).await;
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn limits_move_both_ways_and_what_the_node_cannot_give_is_refused() {
    const TEBIBYTE: u64 = 1 << 40;
    let installation = Installation::new();
    let driver = installation.connect().await;
    let small = ContainerSpec {
        millicpus: 100,
        ..idle()
    };
    let container = driver.launch(small.clone());
    soon(container.started()).await.unwrap();
    for (mib, millicpus, pods_mib) in [(64, 200, 64), (24, 300, 64), (48, 50, 64), (96, 50, 96)] {
        let resized = container.resize(allowance(mib * MIB, millicpus));
        resized.await.unwrap();
        let pod = pod(&small.name).unwrap();
        let request = &pod["spec"]["containers"][0]["resources"]["requests"]["memory"];
        assert_eq!(*request, (pods_mib * MIB).to_string());
        assert_eq!(limit(&pod, "memory/memory.limit_in_bytes"), mib * MIB);
        assert_eq!(limit(&pod, "cpu/cpu.cfs_quota_us"), millicpus * 100);
    }
    let refusal = container.resize(allowance(TEBIBYTE, 0)).await;
    assert_contains(refusal.unwrap_err(), "would not resize");

    let too_large = ContainerSpec {
        memory_bytes: TEBIBYTE,
        ..idle()
    };
    let no_program = ContainerSpec {
        argv: vec!["/absent".into()],
        ..idle()
    };
    for (spec, cause) in [(too_large, "OutOfmemory"), (no_program, "/absent")] {
        let container = driver.launch(spec.clone());
        assert_contains(soon(container.started()).await.unwrap_err(), cause);
        soon(container.remove()).await;
        assert_eq!(pod(&spec.name), None);
    }
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_wrong_setting_is_refused_by_name() {
    type Change = fn(&mut KubernetesConfig);
    let changes: [(Change, _); 5] = [
        (|it| it.own_pod = "absent".into(), "FN_KUBERNETES_POD"),
        (|it| it.own_pod = "../secrets".into(), "FN_KUBERNETES_POD"),
        (
            |it| it.cri_socket = "/run/absent".into(),
            "FN_KUBERNETES_CRI_SOCKET",
        ),
        (
            |it| it.cgroup_root = "/run".into(),
            "FN_KUBERNETES_CGROUP_PATH",
        ),
        (
            |it| it.volumes_directory = "/srv".into(),
            "Mount a hostPath",
        ),
    ];
    let installation = Installation::new();
    for (change, advice) in changes {
        let mut config = installation.0.clone();
        change(&mut config);
        assert_contains(Kubernetes::connect(config).await.err().unwrap(), advice);
    }
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_pull_takes_the_credentials_and_gives_the_id_of_the_same_content() {
    let mut installation = Installation::new();
    let registry = Registry::start(script("tool", "docker-registry").as_ref()).await;
    let name = format!("{}/function:1", registry.address);
    let local = format!("docker.io/{}", test_image());
    let user = "--user=tester:open:sesame";
    ctr(&["images", "push", "--plain-http", user, &name, &local]);
    let kind = |pulled: Result<()>| match pulled {
        Err(DriverError::Pull { kind, .. }) => kind,
        other => panic!("{other:?}"),
    };

    let stranger = installation.connect().await;
    let refused = soon(stranger.pull_image(&name)).await;
    assert_eq!(kind(refused), PullFailure::Unauthorized);
    installation.0.auth = Some(registry.auth());
    let driver = installation.connect().await;
    let absent = soon(driver.pull_image(&format!("{name}0"))).await;
    assert_eq!(kind(absent), PullFailure::NotFound);
    assert_eq!(driver.inspect_image(&name).await, Ok(None));
    soon(driver.pull_image(&name)).await.unwrap();

    let pulled = driver.inspect_image(&name).await.unwrap().unwrap();
    assert_eq!(driver.inspect_image(&local).await, Ok(Some(pulled)));
}

type Events = BoxStream<'static, Result<Watched>>;

fn subject(kind: &str, filter: &[&str]) -> WatchSubject {
    WatchSubject {
        kind: kind.to_owned(),
        filter: filter.iter().map(|term| (*term).to_owned()).collect(),
    }
}

/// As `action name`, with its position and its object.
async fn next_event(events: &mut Events) -> (String, String, Value) {
    loop {
        let Watched { position, event } = soon(events.next()).await.unwrap().unwrap();
        if let Some(EngineEvent { action, name, body }) = event {
            let object = serde_json::from_slice(&body).unwrap();
            return (format!("{action} {name}"), position, object);
        }
    }
}

fn add_map(namespace: &str, name: &str, colour: &str) {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"colour": colour}});
    let version = format!("{namespace}.test/v1");
    create(&json!({"apiVersion": version, "kind": "Map", "metadata": metadata}));
}

/// Returns the name of a new custom kind.
fn define_maps(namespace: &str) -> String {
    let kind = format!("maps.{namespace}.test");
    create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": kind},
        "spec": {
            "group": format!("{namespace}.test"), "scope": "Namespaced",
            "names": {"plural": "maps", "kind": "Map"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }],
        },
    }));
    kubectl(&["wait", "--for=condition=Established", "crd", &kind]);
    kind
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_watch_filters_resumes_and_outlives_its_history() {
    let (installation, space) = (Installation::new(), unique());
    let driver = installation.connect().await;
    kubectl(&["create", "namespace", &space]);
    let kind = define_maps(&space);
    let (within, red) = (format!("namespace={space}"), "label=colour=red");
    let maps = subject(&kind, &[&within, red, "event=added", "event=deleted"]);
    add_map(&space, "before", "red");

    let mut events = driver.watch(&maps, None).await.unwrap();
    add_map(&space, "other", "blue");
    add_map(&space, "first", "red");
    let (event, position, object) = next_event(&mut events).await;
    assert_eq!(event, format!("added {space}/first"));
    assert_eq!(object["metadata"]["labels"]["colour"], "red");

    drop(events);
    kubectl(&["annotate", "-n", &space, &kind, "first", "a=b"]);
    kubectl(&["delete", "-n", &space, &kind, "first"]);
    let mut events = driver.watch(&maps, Some(&position)).await.unwrap();
    let (event, ..) = next_event(&mut events).await;
    assert_eq!(event, format!("deleted {space}/first"));

    // The API's history of a kind begins when that is defined, so this is answered with 410 Gone.
    let mut events = driver.watch(&maps, Some("version:1")).await.unwrap();
    let (event, _, object) = next_event(&mut events).await;
    assert_eq!(event, format!("resynced {space}/before"));
    assert_eq!(object["kind"], "Map");
    add_map(&space, "after", "red");
    let (event, ..) = next_event(&mut events).await;
    assert_eq!(event, format!("added {space}/after"));
}

#[tokio::test]
#[ignore = "needs the cluster of `make test-kubernetes`"]
async fn a_watch_takes_any_kind_and_never_reports_a_servers_pods() {
    let (watcher, other) = (Installation::new(), Installation::new());
    let (driver, other_driver) = (watcher.connect().await, other.connect().await);
    let own = ContainerSpec {
        name: unique().replace("-test", ""),
        ..idle()
    };
    let mut streams = Vec::new();
    for kind in ["pods", "events", "events.events.k8s.io"] {
        let subject = subject(kind, &["namespace=default"]);
        streams.push(driver.watch(&subject, None).await.unwrap());
    }
    let container = other_driver.launch(own.clone());
    soon(container.started()).await.unwrap();
    soon(container.remove()).await;
    let (foreign, image) = (unique(), format!("--image={}", test_image()));
    kubectl(&[
        "run",
        &foreign,
        &image,
        "--image-pull-policy=Never",
        "--restart=Never",
    ]);

    for mut events in streams {
        let mut event = String::new();
        while !event.contains(&foreign) {
            (event, ..) = next_event(&mut events).await;
            assert!(!event.contains(&own.name), "{event}");
        }
    }
    kubectl(&["delete", "pod", &foreign, "--now", "--wait=false"]);

    for (kind, term, cause) in [
        ("pod", "event=added", "has no kind"),
        ("pods.absent.example", "event=added", "has no kind"),
        ("../pods", "event=added", "has no kind"),
        ("bindings", "event=added", "cannot be watched"),
        ("nodes", "namespace=default", "in no namespace"),
        ("pods", "namespace=a/b", "no valid namespace"),
        ("pods", "event=start", "added, modified or deleted"),
        ("pods", "image=a", "must begin with"),
        ("deployments.apps", "label=a b c", "unable to parse"),
        ("deployments.apps", "field=colour=red", "not a known field"),
    ] {
        match driver.watch(&subject(kind, &[term]), None).await.err() {
            Some(DriverError::Invalid(message)) => assert_contains(message, cause),
            other => panic!("{kind} {term}: {other:?}"),
        }
    }
}
