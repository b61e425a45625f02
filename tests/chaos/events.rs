//! Faults while async calls and messages are being worked off. None of them may be lost.

use std::collections::BTreeSet;

use crate::{fixtures::*, support::*};

const ROUNDS: usize = 3;
const BATCH: usize = 100;

/// Killed containers fail the attempts that they had, so it takes enough retries to outlast them.
async fn deploy(server: &Server) -> Function {
    let fields = json!({"max_containers": 2, "retries": 20});
    server.deploy(fields).await
}

fn builder() -> Builder {
    Server::builder()
        .pure_defaults()
        .env("FN_RETRY_DELAY", "50ms")
}

async fn await_work(server: &Server, function: &Function) {
    let is_busy = async || server.states(function).await.contains(&"busy".to_owned());
    eventually("a call to be running", is_busy).await;
}

async fn kill_containers(server: &Server) {
    let victims = server.containers_labelled("fnserver.role=function").await;
    let mut command = vec!["kill"];
    command.extend(victims.iter().map(String::as_str));
    // The server may be first to remove some of them.
    let _ = try_docker(&command).await;
}

#[tokio::test]
#[ignore = "run by `make chaos`"]
async fn no_accepted_call_is_lost() {
    let mut server = builder().env("FN_PORT", free_port()).start().await;
    let function = deploy(&server).await;
    let mut calls = Vec::new();
    for _ in 0..ROUNDS {
        // The client is still submitting when the server dies.
        let (api, target) = (Api::clone(&server), function.clone());
        let (sender, mut answers) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            for _ in 0..3 * BATCH {
                let body = unique("body");
                let request = submit(&api, &target).test("Sleep", 30).body(body.clone());
                let Ok(reply) = request.try_send().await else {
                    return;
                };
                let id = reply.expect(202).call_id().to_owned();
                sender.send((id, body)).unwrap();
            }
        });
        for _ in 0..BATCH {
            calls.push(answers.recv().await.unwrap());
        }
        server.kill().await;
        while let Some(answer) = answers.recv().await {
            calls.push(answer);
        }
        server.start_again().await;
        await_work(&server, &function).await;
        kill_containers(&server).await;
    }

    let mut repeated = 0;
    for (id, body) in &calls {
        let call = await_state(&server, id, "succeeded").await;
        let result = server.get(&format!("/v2/async/{id}/result")).await;
        assert_eq!(result.expect(200).text(), *body);
        let attempts = call["calls"].as_array().unwrap();
        for attempt in attempts {
            let record = server.record(&function, attempt.as_str().unwrap()).await;
            assert!(record["status"] != "running" && record["status"] != "queued");
        }
        repeated += usize::from(attempts.len() > 1);
    }
    println!("{} calls were accepted, {repeated} ran again", calls.len());
    assert!(repeated > 0, "no fault hit a call");
    server.finish().await;
}

#[tokio::test]
#[ignore = "run by `make chaos`"]
async fn no_published_message_is_lost() {
    let mut broker = Broker::prepare();
    broker.start().await;
    broker.create_stream("in").await;
    broker.create_stream("out").await;
    let mut server = builder().env("FN_NATS_URL", broker.url()).start().await;
    let function = deploy(&server).await;
    let fields = json!({"type": "nats", "source": "in.a", "response_subject": "out.a"});
    create_trigger(&server, &function, fields).await.expect(200);

    let mut published = BTreeSet::new();
    for fault in 0..3 * ROUNDS {
        for _ in 0..BATCH {
            let body = unique("body");
            broker.publish("in.a", &[("Test-Sleep", "30")], &body).await;
            published.insert(body.into_bytes());
        }
        await_work(&server, &function).await;
        match fault % 3 {
            0 => kill_containers(&server).await,
            1 => {
                server.kill().await;
                server.start_again().await;
            }
            _ => {
                broker.kill().await;
                broker.start().await;
            }
        }
    }

    broker.await_settled("in").await;
    let responses = broker.messages("out", published.len() as u64).await;
    let answered = responses.iter().map(|response| response.payload.to_vec());
    assert_eq!(answered.collect::<BTreeSet<_>>(), published);
    let calls = server.records(&function).await.len();
    let (messages, responses) = (published.len(), responses.len());
    println!("{messages} messages made {calls} calls and {responses} responses");
    server.finish().await;
}
