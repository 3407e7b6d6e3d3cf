//! A bound TCP port or Unix socket.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream, lookup_host};

const BACKLOG: u32 = 4096;
/// Finds a client that vanished while it waited for an answer, when nothing else is being sent.
const PROBES: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_mins(1))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

pub struct Listener(Bound);

enum Bound {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

impl Listener {
    /// `host` is a name, an address, or the path of a Unix socket if it ends in `.sock`.
    pub async fn bind(host: &str, port: u16, reuse_port: bool) -> io::Result<Self> {
        if host.strip_suffix(".sock").is_some() {
            if reuse_port {
                return Err(io::Error::other("a Unix socket has no port to reuse"));
            }
            return bind_unix(host.as_ref()).await.map(Self);
        }
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in lookup_host((host, port)).await? {
            outcome = outcome.or_else(|_| bind_tcp(address, reuse_port));
        }
        outcome.map(|listener| Self(Bound::Tcp(listener)))
    }

    pub fn url(&self, scheme: &str) -> io::Result<String> {
        Ok(match &self.0 {
            Bound::Tcp(listener) => format!("{scheme}://{}", listener.local_addr()?),
            Bound::Unix(_, file) => format!("unix://{}", file.path.display()),
        })
    }

    pub(crate) async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        match &self.0 {
            Bound::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                // Otherwise a token's frame may wait for the acknowledgement of the one before.
                let _ = socket.set_nodelay(true);
                let _ = SockRef::from(&socket).set_tcp_keepalive(&PROBES);
                Ok(Box::new(socket))
            }
            Bound::Unix(listener, _) => Ok(Box::new(listener.accept().await?.0)),
        }
    }
}

fn bind_tcp(address: SocketAddr, reuse_port: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    if reuse_port {
        socket.set_reuseport(true)?;
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn bind_unix(path: &Path) -> io::Result<Bound> {
    // A server that was killed leaves its socket behind, with nobody listening.
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    Ok(Bound::Unix(listener, SocketFile { path: path.into(), inode: path.metadata()?.ino() }))
}

/// Removes the socket when dropped, unless another has taken its place.
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|file| file.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
