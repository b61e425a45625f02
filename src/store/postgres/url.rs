//! `postgres://…`, with the options for TLS that libpq and Fn's driver take.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Context;
use percent_encoding::percent_decode_str;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_postgres::config::{Config, Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls_client::{self, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that stalls in a transaction holds up the others for no longer than the first of these.
/// Queries have optional conditions, which only a plan for the given values can drop.
const SESSION: &str = "-c idle_in_transaction_session_timeout=5s -c statement_timeout=10s \
                       -c plan_cache_mode=force_custom_plan -c jit=off -c search_path=fnserver \
                       -c client_min_messages=error";

/// It displays without its user and password.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: Box<Config>,
    check: Check,
    roots: Option<PathBuf>,
    /// The files of a client's certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

impl FromStr for PostgresUrl {
    type Err = String;

    /// No error quotes the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        // Otherwise a part of the password would be taken for the host, the name or an option.
        let after_scheme = text.split_once("://").unwrap_or_default().1;
        let credentials = after_scheme.rsplit_once('@').unwrap_or_default().0;
        if credentials.contains(['@', '/', '?']) {
            return Err("write @, / and ? in a password or an option as %40, %2F and %3F".into());
        }
        let (mut mode, mut roots, mut certificate, mut key) = ("require", None, None, None);
        let mut others = Vec::new();
        for option in query.split('&').filter(|it| !it.is_empty()) {
            let path = |text| {
                Some(PathBuf::from(
                    &*percent_decode_str(text).decode_utf8_lossy(),
                ))
            };
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", value)) => roots = path(value),
                Some(("sslcert", value)) => certificate = path(value),
                Some(("sslkey", value)) => key = path(value),
                _ => others.push(option),
            }
        }
        let (ssl_mode, check) = match mode {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if query.contains("sslrootcert=system") => {
                (SslMode::Require, Check::AuthorityAndName)
            }
            "require" if roots.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Check::Authority),
            "verify-full" => (SslMode::Require, Check::AuthorityAndName),
            _ => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(format!("sslmode must be {modes}"));
            }
        };
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey must be given together".into());
        }
        let config = Config::from_str(&format!("{base}?{}", others.join("&")));
        let mut config = config.map_err(|cause| super::connection::describe(&cause))?;
        if config.get_hosts().is_empty() {
            return Err("expected postgres://USER:PASSWORD@HOST[:PORT]/DATABASE".into());
        }
        // PostgreSQL offers no TLS on a socket.
        let is_socket = matches!(config.get_hosts(), [Host::Unix(_)]);
        config.ssl_mode(if is_socket {
            SslMode::Disable
        } else {
            ssl_mode
        });
        let options = format!("{} {SESSION}", config.get_options().unwrap_or_default());
        let patience = config.get_connect_timeout().copied();
        config.connect_timeout(patience.unwrap_or(CONNECT_TIMEOUT));
        config.options(options.trim_start());
        if config.get_application_name().is_none() {
            config.application_name("fnserver");
        }
        Ok(Self {
            config: Box::new(config),
            check,
            roots,
            identity: certificate.zip(key),
        })
    }
}

impl PostgresUrl {
    /// Reads the certificates' files. Blocks.
    pub(super) fn tls(&self) -> anyhow::Result<MakeRustlsConnect> {
        let certificates = |option: &str, path: &PathBuf| {
            let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
            let none = || format!("{option}: no PEM certificate in {}", path.display());
            let found: Vec<_> = found.with_context(none)?;
            (!found.is_empty()).then_some(found).with_context(none)
        };
        let roots = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &self.roots {
                Some(path) => certificates("sslrootcert", path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            anyhow::Ok(roots)
        };
        let builder = tls_client::builder(match self.check {
            Check::Nothing => Trust::Anyone,
            Check::Authority => Trust::AnyName(roots()?),
            Check::AuthorityAndName => Trust::Named(roots()?),
        })?;
        Ok(MakeRustlsConnect::new(match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let none = || format!("sslkey: no PEM key in {}", key.display());
                let key = PrivateKeyDer::from_pem_file(key).with_context(none)?;
                builder.with_client_auth_cert(certificates("sslcert", chain)?, key)?
            }
        }))
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let name = self.config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{host}:{port}/{name}")
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn tls_is_required_unless_the_url_says_otherwise() {
        use {Check::*, SslMode::*};
        for (query, mode, check) in [
            ("", Require, Nothing),
            ("?sslmode=disable&connect_timeout=3", Disable, Nothing),
            ("?sslmode=prefer", Prefer, Nothing),
            ("?sslrootcert=/ca.pem", Require, Authority),
            ("?sslrootcert=system", Require, AuthorityAndName),
            ("?sslmode=verify-full", Require, AuthorityAndName),
        ] {
            let url = format!("postgresql://fn:a%40b@db/fn{query}");
            let url: PostgresUrl = url.parse().unwrap();
            assert_eq!((url.config.get_ssl_mode(), url.check), (mode, check));
            assert_eq!(url.config.get_password(), Some(&b"a@b"[..]));
            assert_eq!(url.to_string(), "postgres://db:5432/fn");
        }
    }

    #[test]
    fn no_part_of_a_password_is_ever_shown() {
        let parts = ["hunter", "@", "/", "?", ":", "#", "%", "=", "&", ",", "é"];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let password: String = (0..random.random_range(1..6))
                .map(|_| parts[random.random_range(0..parts.len())])
                .collect();
            let url = format!("postgres://fn:{password}@db/fn").parse::<PostgresUrl>();
            let shown = url.map_or_else(|cause| cause, |url| url.to_string());
            assert!(!shown.contains("hunter"), "{password}: {shown}");
        }
    }
}
