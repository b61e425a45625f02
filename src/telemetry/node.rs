//! The gauges of the node, which are read from the agent at each scrape.

use agent::{ContainerState, Snapshot, budget::BUDGET};
use metrics::gauge;

const STATES_IN_FN: [(ContainerState, &str); 4] = [
    (ContainerState::Starting, "fn_container_start_total"),
    (ContainerState::Idle, "fn_container_idle_total"),
    (ContainerState::Frozen, "fn_container_paused_total"),
    (ContainerState::Busy, "fn_container_busy_total"),
];

pub fn measure(node: &Snapshot) {
    let Snapshot { used, total, .. } = node;
    let free_memory = total.memory_bytes.saturating_sub(used.memory_bytes);
    let free_cpu = total.millicpus.saturating_sub(used.millicpus);
    let saved_memory = node.containers.iter().map(|one| one.saved_memory_bytes);
    for (name, value) in [
        ("fn_queued", node.waiting_calls as u64),
        ("fn_running", node.running_calls() as u64),
        ("fn_client_memory_bytes", BUDGET.used() as u64),
        ("fn_saved_memory_bytes", saved_memory.sum()),
        ("fn_util_mem_used", used.memory_bytes),
        ("fn_util_mem_avail", free_memory),
        ("fn_util_cpu_used", used.millicpus),
        ("fn_util_cpu_avail", free_cpu),
    ] {
        gauge!(name).set(value as f64);
    }

    let count = |state| {
        let containers = node.containers.iter();
        containers.filter(|one| one.state == state).count() as f64
    };
    for state in ContainerState::ALL {
        gauge!("fn_containers", "state" => state.name()).set(count(state));
    }
    for (state, name) in STATES_IN_FN {
        gauge!(name).set(count(state));
    }
}
