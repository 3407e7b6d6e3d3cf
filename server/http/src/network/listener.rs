//! A bound TCP port or Unix socket.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use penstock_process::{bind_tcp, poll_tcp};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream, lookup_host};

use super::NetworkConfig;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

impl Listener {
    pub async fn bind(config: &NetworkConfig) -> io::Result<Self> {
        if config.host.strip_suffix(".sock").is_some() {
            if config.reuse_port {
                return Err(io::Error::other("a Unix socket has no port to reuse"));
            }
            return bind_unix(config.host.as_ref()).await;
        }
        let host = config.host.trim_start_matches('[').trim_end_matches(']');
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in lookup_host((host, config.port)).await? {
            outcome = outcome.or_else(|_| bind_tcp(address, config.reuse_port));
        }
        outcome.map(Self::Tcp)
    }

    pub fn url(&self, scheme: &str) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => format!("{scheme}://{}", listener.local_addr()?),
            Self::Unix(_, file) => format!("unix://{}", file.path.display()),
        })
    }

    pub fn poll_accept(&self, context: &mut Context) -> Poll<io::Result<Box<dyn Socket>>> {
        match self {
            Self::Tcp(tcp) => poll_tcp(tcp, context).map_ok(|socket| Box::new(socket) as _),
            Self::Unix(unix, _) => unix.poll_accept(context).map_ok(|(it, _)| Box::new(it) as _),
        }
    }
}

async fn bind_unix(path: &Path) -> io::Result<Listener> {
    // A server that was killed leaves its socket behind, with nobody listening.
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    Ok(Listener::Unix(listener, SocketFile { path: path.into(), inode: path.metadata()?.ino() }))
}

/// Removes the socket when dropped, unless another has taken its place.
pub struct SocketFile {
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
