//! HTTPS from a certificate and a key file.

use std::sync::Arc;

use anyhow::{Context, bail};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::settings::Access;

/// Chooses the cryptography for the whole process, its TLS clients included.
pub fn install_provider() {
    // An error means that one is installed already.
    let _ = provider().install_default();
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is far quicker to build than aws-lc"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn acceptor(access: &Access) -> anyhow::Result<Option<TlsAcceptor>> {
    let (chain_file, key_file) = match (&access.tls_cert_file, &access.tls_key_file) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => bail!("FN_TLS_CERT_FILE and FN_TLS_KEY_FILE must be set together"),
    };
    let no_chain = || {
        format!(
            "FN_TLS_CERT_FILE: no PEM certificate in {}",
            chain_file.display()
        )
    };
    let chain: Vec<_> = CertificateDer::pem_file_iter(chain_file)
        .and_then(Iterator::collect)
        .with_context(no_chain)?;
    if chain.is_empty() {
        bail!(no_chain());
    }
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("FN_TLS_KEY_FILE: no PEM key in {}", key_file.display()))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the key in FN_TLS_KEY_FILE cannot be used with FN_TLS_CERT_FILE")?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Some(TlsAcceptor::from(Arc::new(config))))
}
