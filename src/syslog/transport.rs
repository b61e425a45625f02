//! A connection to a syslog server.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use rustls::{RootCertStore, pki_types::ServerName};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, UdpSocket, UnixDatagram, UnixStream},
};
use tokio_rustls::TlsConnector;

use crate::{
    model::{SyslogAddress, SyslogUrl},
    tls_client::{self, Stream, Trust},
};

/// RFC 5425 puts the length first. Everywhere else a newline ends the message.
pub fn frame(url: &SyslogUrl, mut message: Vec<u8>) -> Vec<u8> {
    if let SyslogUrl::Tls(_) = url {
        return [format!("{} ", message.len()).as_bytes(), &message].concat();
    }
    message.push(b'\n');
    message
}

impl SyslogAddress {
    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    async fn connect_tcp(&self) -> io::Result<TcpStream> {
        TcpStream::connect((self.bare_host(), self.port)).await
    }

    async fn connect_tls(&self) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(self.bare_host().to_owned()).map_err(io::Error::other)?;
        let stream = self.connect_tcp().await?;
        let native = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(native.certs);
        let config = tls_client::builder(Trust::Named(roots)).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        Ok(Box::new(connector.connect(name, stream).await?))
    }

    async fn connect_udp(&self) -> io::Result<UdpSocket> {
        // UDP cannot tell which of a name's addresses listens, and IPv4 is the likelier.
        let remote = tokio::net::lookup_host((self.bare_host(), self.port))
            .await?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| io::Error::other("the name has no address"))?;
        let socket = match remote {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        socket.connect(remote).await?;
        Ok(socket)
    }
}

pub enum Transport {
    Stream(Box<dyn Stream>),
    Udp(UdpSocket),
    UnixDatagram(UnixDatagram),
}

impl Transport {
    pub async fn connect(url: &SyslogUrl) -> io::Result<Self> {
        Ok(match url {
            SyslogUrl::Tcp(address) => Self::Stream(Box::new(address.connect_tcp().await?)),
            SyslogUrl::Tls(address) => Self::Stream(address.connect_tls().await?),
            SyslogUrl::Udp(address) => Self::Udp(address.connect_udp().await?),
            SyslogUrl::Unix(path) => Self::Stream(Box::new(UnixStream::connect(path).await?)),
            SyslogUrl::UnixDatagram(path) => {
                let socket = UnixDatagram::unbound()?;
                socket.connect(path)?;
                Self::UnixDatagram(socket)
            }
        })
    }

    pub async fn send(&mut self, frames: &[&[u8]]) -> io::Result<()> {
        match self {
            Self::Stream(stream) => {
                stream.write_all(&frames.concat()).await?;
                stream.flush().await?;
            }
            Self::Udp(socket) => {
                for frame in frames {
                    socket.send(frame).await?;
                }
            }
            Self::UnixDatagram(socket) => {
                for frame in frames {
                    socket.send(frame).await?;
                }
            }
        }
        Ok(())
    }

    /// Ends when the other side hangs up, which a write would reveal only after losing its lines.
    pub async fn closed(&mut self) {
        match self {
            Self::Stream(stream) => drop(tokio::io::copy(stream, &mut tokio::io::sink()).await),
            Self::Udp(_) | Self::UnixDatagram(_) => std::future::pending().await,
        }
    }
}
