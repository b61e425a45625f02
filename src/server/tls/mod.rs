//! HTTPS: the handshake's settings, and the certificates from files and from ACME.

mod acme;
mod certificate;
mod files;
mod names;
mod stored;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use self::{acme::Acme, files::Files, names::Names};
use crate::{catalog::Catalog, settings::Settings, store::Store, tls_client::provider};

pub const ALPN_HTTP2: &[u8] = b"h2";
/// What a certificate authority asks for when it checks a name (RFC 8737).
pub const ALPN_ACME: &[u8] = b"acme-tls/1";

/// Chooses the cryptography for the whole process, its TLS clients included.
pub fn install_provider() {
    // An error means that one is installed already.
    let _ = provider().install_default();
}

pub struct Https {
    config: Arc<ServerConfig>,
    names: Arc<Names>,
    files: Files,
    acme: Option<Acme>,
    /// Where the server keeps the certificates that it makes and obtains.
    directory: PathBuf,
}

impl Https {
    /// Reads the operator's files, and writes nothing. Gives `None` if no setting asks for HTTPS.
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let tls = &settings.tls;
        let files = Files::open(tls)?;
        if files.is_unused() && !tls.acme {
            if tls.redirect_port.is_some() {
                bail!(
                    "FN_REDIRECT_PORT needs HTTPS: set FN_ACME, FN_TLS_CERT_DIR or FN_TLS_CERT_FILE"
                );
            }
            return Ok(None);
        }
        let names = Arc::new(Names::default());
        files.publish(&names);
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(names.clone());
        let http2 = (!tls.disable_http2).then_some(ALPN_HTTP2);
        let protocols = http2.into_iter().chain([&b"http/1.1"[..], b"http/1.0"]);
        let protocols = protocols.chain(tls.acme.then_some(ALPN_ACME));
        config.alpn_protocols = protocols.map(<[u8]>::to_vec).collect();

        let directory = settings.storage.directory().join("tls");
        let acme = tls
            .acme
            .then(|| Acme::new(settings, &directory, names.clone()));
        Ok(Some(Self {
            config: Arc::new(config),
            acme: acme.transpose()?,
            names,
            files,
            directory,
        }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.clone().into()
    }

    /// Puts the certificates in the data directory into service, once that directory is ours.
    pub fn open_stored(&mut self, catalog: &Catalog) -> anyhow::Result<()> {
        if !self.files.has_default() {
            let certificate = stored::for_localhost(&self.directory);
            let place = self.directory.display();
            let failure = || format!("cannot keep a certificate for localhost in {place}");
            self.names.set_default(certificate.with_context(failure)?);
        }
        if let Some(acme) = &mut self.acme {
            acme.open_stored(catalog);
        }
        Ok(())
    }

    /// Never ends.
    pub async fn keep_current(self, catalog: Catalog, store: Store) {
        let renewing = async {
            if let Some(acme) = self.acme {
                acme.keep_current(catalog, store).await;
            }
        };
        tokio::join!(self.files.keep_current(self.names), renewing);
    }
}
