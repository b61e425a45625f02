//! Jobs, such as builds: only their own failures are theirs.

use std::{collections::BTreeMap, fs};

use super::harness::*;
use crate::{Blame, JobError, JobOutcome, JobSpec};

async fn job(node: &Harness, program: Program) -> JobOutcome<bool> {
    let spec = JobSpec {
        workdir: None,
        name: "build".into(),
        image: node.image(program),
        argv: Vec::new(),
        env: BTreeMap::new(),
        limits: LIMITS,
        timeout: secs(10),
        input: node.folder(),
        max_disk_bytes: None,
    };
    node.agent
        .run_job(spec, |work| work.join("input").is_dir())
        .await
}

fn taking(seconds: u64, code: i64) -> Program {
    Program::starting_with([
        Step::Print("working".into()),
        Step::Sleep(secs(seconds)),
        Step::Exit(code),
    ])
}

#[test]
fn a_job_succeeds_fails_or_times_out_with_its_log() {
    run(async |node| {
        assert!(job(node, taking(9, 0)).await.result.unwrap());
        let failed = job(node, taking(1, 3)).await;
        assert!(matches!(failed.result, Err(JobError::Failed(_))));
        assert_eq!(failed.log, b"working");
        let slow = job(node, taking(11, 0)).await;
        assert!(matches!(slow.result, Err(JobError::Timeout(_))));
        assert_eq!(slow.log, b"working");
    });
}

#[test]
fn every_operation_of_a_job_that_fails_or_stalls_is_the_nodes_fault() {
    for operation in [Operation::InspectImage, Operation::Create, Operation::Start] {
        for fault in engine_faults() {
            run(async |node| {
                node.fake.inject(operation, 1, fault);
                let error = job(node, taking(0, 0)).await.result.unwrap_err();
                assert_eq!(error.blame(), Blame::Node, "{operation:?}: {error}");
                assert!(job(node, taking(0, 0)).await.result.unwrap());
            });
        }
    }
}

#[test]
fn a_slow_start_is_not_taken_from_a_jobs_time() {
    run(async |node| {
        let delayed = |step| Program {
            before_init: vec![step],
            ..taking(9, 0)
        };
        assert!(
            job(node, delayed(Step::Sleep(secs(20))))
                .await
                .result
                .unwrap()
        );
        assert_eq!(
            job(node, delayed(Step::Hang))
                .await
                .result
                .unwrap_err()
                .blame(),
            Blame::Node
        );
    });
}

#[test]
fn late_news_of_a_jobs_end_is_no_timeout() {
    run(async |node| {
        node.fake.inject(Operation::Wait, 1, Fault::Delay(secs(3)));
        assert!(job(node, taking(9, 0)).await.result.unwrap());

        node.fake
            .inject(Operation::Wait, Fake::ALWAYS, Fault::Stall);
        node.fake
            .inject(Operation::Ping, Fake::ALWAYS, Fault::Stall);
        assert_eq!(
            job(node, taking(1, 0)).await.result.unwrap_err().blame(),
            Blame::Node
        );
    });
}

#[test]
fn a_job_whose_directory_is_deleted_has_neither_failed_nor_succeeded() {
    for code in [0, 1] {
        run(async |node| {
            let (outcome, ()) = tokio::join!(job(node, taking(2, code)), async {
                sleep(secs(1)).await;
                fs::remove_dir_all(&node.root).unwrap();
            });
            assert_eq!(outcome.result.unwrap_err().blame(), Blame::Node);
        });
    }
}

#[test]
fn a_job_that_is_dropped_during_a_stalled_start_leaves_nothing() {
    run(async |node| {
        node.fake.inject(Operation::Create, 1, Fault::Stall);
        assert!(
            tokio::time::timeout(secs(1), job(node, taking(0, 0)))
                .await
                .is_err()
        );
        assert_eq!(node.reserved_bytes(), LIMITS.memory_bytes);
    });
}

#[test]
fn a_job_that_is_killed_is_run_once_more() {
    run(async |node| {
        let (outcome, ()) = tokio::join!(job(node, taking(2, 0)), async {
            sleep(secs(1)).await;
            node.fake.kill(&node.fake.containers()[0].spec.name);
        });
        assert!(outcome.result.unwrap());
        let by_itself = job(node, taking(0, 137)).await.result.unwrap_err();
        assert_eq!(by_itself.blame(), Blame::Function);
        assert_eq!(node.fake.count(Operation::Create), 4);
    });
}
