//! Holds a pod's namespaces open in the test cluster, which has no registry to give it Kubernetes' own.

fn main() {
    loop {
        std::thread::park();
    }
}
