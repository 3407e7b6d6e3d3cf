//! Binding a port, and accepting its connections.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

const BACKLOG: u32 = 4096;
/// Accepting fails while the process is out of descriptors, which only time cures.
const PAUSE: Duration = Duration::from_millis(100);
/// Finds a client that vanished while it waited for an answer, when nothing else is being sent.
const PROBES: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_mins(1))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

pub fn bind_tcp(address: SocketAddr, reuse_port: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    if reuse_port {
        socket.set_reuseport(true)?;
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The next connection, set up for streams of tokens.
pub fn poll_tcp(listener: &TcpListener, context: &mut Context) -> Poll<io::Result<TcpStream>> {
    let (socket, _) = ready!(listener.poll_accept(context))?;
    // Otherwise a token's frame may wait for the acknowledgement of the one before.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&PROBES);
    Poll::Ready(Ok(socket))
}

/// A connection holds one for as long as it is open.
pub struct Draining(watch::Receiver<()>);

impl Draining {
    /// Resolves when the connection should close, once it has no request in flight.
    pub async fn begun(&mut self) {
        let _ = self.0.changed().await;
    }
}

/// Starts each connection until `stop` resolves. Then it drops `accept`, which should own the
/// listener, and waits for the connections to end.
pub async fn serve<Socket>(
    mut accept: impl FnMut(&mut Context) -> Poll<io::Result<Socket>>,
    start: impl Fn(Socket, Draining),
    stop: impl Future<Output = ()>,
) {
    let (draining, mut stop) = (watch::Sender::new(()), pin!(stop));
    loop {
        let accepted = tokio::select! {
            accepted = poll_fn(&mut accept) => accepted,
            () = &mut stop => break,
        };
        match accepted {
            Ok(socket) => start(socket, Draining(draining.subscribe())),
            Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                sleep(PAUSE).await;
            }
        }
    }
    drop(accept);
    draining.send_replace(());
    draining.closed().await;
}
