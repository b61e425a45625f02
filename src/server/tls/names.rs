//! Chooses the certificate for the name that a client asks for.

use std::{collections::HashMap, fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{ALPN_ACME, certificate::Certificate};

#[derive(Default)]
pub struct Names(RwLock<Served>);

#[derive(Default)]
struct Served {
    /// The operator's, by each of their names, the one that lasts longest first.
    files: HashMap<String, Vec<Arc<Certificate>>>,
    /// From ACME.
    issued: HashMap<String, Arc<Certificate>>,
    /// For a client that asks for no name, or for one that has no certificate.
    default: Option<Arc<Certificate>>,
    /// The name that a certificate authority is checking, and the proof that it expects.
    challenge: Option<(String, Arc<CertifiedKey>)>,
    /// The proofs for the orders of all nodes, by name.
    shared_proofs: HashMap<String, Arc<CertifiedKey>>,
}

/// Withdraws the proof when dropped.
pub struct Challenge<'a>(&'a Names);

impl Names {
    pub fn set_default(&self, certificate: Arc<Certificate>) {
        self.0.write().default = Some(certificate);
    }

    pub fn set_files<'a>(&self, certificates: impl Iterator<Item = &'a Arc<Certificate>>) {
        let mut certificates: Vec<_> = certificates.collect();
        certificates.sort_by_key(|certificate| std::cmp::Reverse(certificate.not_after));
        let mut files = HashMap::<_, Vec<_>>::new();
        for certificate in certificates {
            for name in &certificate.names {
                let alike = files.entry(name.clone()).or_default();
                alike.push(certificate.clone());
            }
        }
        self.0.write().files = files;
    }

    pub fn set_issued(&self, issued: HashMap<String, Arc<Certificate>>) {
        self.0.write().issued = issued;
    }

    pub fn set_shared_proofs(&self, proofs: HashMap<String, Arc<CertifiedKey>>) {
        self.0.write().shared_proofs = proofs;
    }

    /// Whether one of the operator's own certificates is good for the name.
    pub fn has_file_for(&self, name: &str, now: Timestamp) -> bool {
        self.0.read().files_for(name).any(|it| it.is_valid_at(now))
    }

    pub fn prove(&self, name: &str, proof: CertifiedKey) -> Challenge<'_> {
        self.0.write().challenge = Some((name.to_owned(), Arc::new(proof)));
        Challenge(self)
    }
}

impl Drop for Challenge<'_> {
    fn drop(&mut self) {
        self.0.0.write().challenge = None;
    }
}

impl Served {
    /// Those for exactly this name, and then wildcards.
    fn files_for(&self, name: &str) -> impl Iterator<Item = &Arc<Certificate>> + Clone + use<'_> {
        let wildcard = name
            .split_once('.')
            .map(|(_, parent)| format!("*.{parent}"));
        let wildcards = wildcard.and_then(|wildcard| self.files.get(&wildcard));
        self.files.get(name).into_iter().chain(wildcards).flatten()
    }

    /// An expired certificate is better than the default, since the client's error then says why.
    fn choose(&self, name: &str, now: Timestamp) -> Option<&Arc<Certificate>> {
        let mut fitting = self.files_for(name).chain(self.issued.get(name));
        let valid = fitting.clone().find(|it| it.is_valid_at(now));
        valid.or(fitting.next()).or(self.default.as_ref())
    }
}

impl ResolvesServerCert for Names {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // Rustls has put it in lower case.
        let name = hello
            .server_name()
            .unwrap_or_default()
            .trim_end_matches('.');
        let served = self.0.read();
        if hello.alpn().is_some_and(|offered| offered.eq([ALPN_ACME])) {
            let own = served.challenge.as_ref().filter(|it| it.0 == name);
            return (own.map(|it| &it.1).or(served.shared_proofs.get(name))).cloned();
        }
        Some(served.choose(name, Timestamp::now())?.key.clone())
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Names")
    }
}

#[cfg(test)]
mod tests {
    use super::{super::certificate::specimen, *};

    #[test]
    fn the_most_exact_certificate_that_is_valid_is_chosen() {
        let make = |name, years| {
            let (chain, key) = specimen(&[name], years);
            Arc::new(Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap())
        };
        let now: Timestamp = "2030-06-01T00:00:00Z".parse().unwrap();
        let (past, present, longer) = ([2020, 2021], [2030, 2031], [2030, 2032]);
        let files = [
            make("a.example.test", present),
            make("a.example.test", longer),
            make("a.example.test", [2031, 2040]),
            make("b.example.test", past),
            make("*.example.test", longer),
            make("old.test", past),
            make("renewed.test", past),
        ];
        let (issued, default) = (make("renewed.test", present), make("localhost", present));
        let names = Names::default();
        names.set_files(files.iter());
        names.set_issued([("renewed.test".to_owned(), issued.clone())].into());
        names.set_default(default.clone());

        for (name, expected, has_file) in [
            ("a.example.test", &files[1], true),
            ("b.example.test", &files[4], true),
            ("deep.c.example.test", &default, false),
            ("example.test", &default, false),
            ("old.test", &files[5], false),
            ("renewed.test", &issued, false),
            ("", &default, false),
        ] {
            assert!(
                Arc::ptr_eq(names.0.read().choose(name, now).unwrap(), expected),
                "{name}"
            );
            assert_eq!(names.has_file_for(name, now), has_file, "{name}");
        }
    }
}
