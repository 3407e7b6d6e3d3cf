use std::sync::Arc;

use penstock_process::Handshake;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{Error, ServerConfig};

use super::error::NetworkError;

/// What a session keeps of an answer that its client has not taken.
const UNSENT_BYTES: usize = 16 << 10;

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Errors never quote the text, which may hold a key.
    pub fn from_pem(certificates: &str, key: &str) -> Result<Self, NetworkError> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(certificates.as_bytes()).collect();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| NetworkError("the certificate file holds no PEM certificate".into()))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            NetworkError("the key file holds no PEM private key without a passphrase".into())
        })?;
        #[expect(deprecated, reason = "ring is the one provider in the build")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        match config {
            Ok(config) => Ok(Self(Arc::new(config).into())),
            Err(Error::InconsistentKeys(_)) => {
                Err(NetworkError("the key does not belong to the first certificate".into()))
            }
            Err(cause) => Err(NetworkError(format!("the pair cannot be used: {cause}"))),
        }
    }

    pub(super) fn handshake(self) -> Handshake {
        Box::new(move |socket| {
            let accept = self.0.accept_with(socket, |it| it.set_buffer_limit(Some(UNSENT_BYTES)));
            Box::pin(async { Ok(Box::new(accept.await?) as _) })
        })
    }
}
