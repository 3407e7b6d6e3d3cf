use std::future::pending;
use std::io;
use std::sync::Arc;

use axum::{Router, middleware};
use futures::future::OptionFuture;
use tokio::task::JoinHandle;

use crate::access::Access;
use crate::access::{AccessConfig, PolicyRefusal};
use crate::admission::{self, Admission};
use crate::network::NetworkConfig;
use crate::network::{Connections, Listener, public_limit};
use crate::service::Service;
use crate::{admin, relay, routes};

const ADMIN_CONNECTIONS: usize = 128;

/// The bound sockets. The public one answers 503 until it is given a [`Service`].
pub struct Server {
    public: Port,
    admin: Option<Port>,
    access: Arc<Access>,
}

struct Port {
    listener: Listener,
    config: NetworkConfig,
}

impl Server {
    pub async fn bind(config: NetworkConfig, access: AccessConfig) -> io::Result<Self> {
        let admin = access.admin_port.map(|port| config.on_port(port));
        let public = Port::bind(config).await?;
        let admin = OptionFuture::from(admin.map(Port::bind)).await.transpose();
        let admin = admin.map_err(|cause| io::Error::other(format!("--admin-port: {cause}")))?;
        Ok(Self { public, admin, access: Access::start(access)? })
    }

    /// Where it listens, with the port that was picked.
    pub fn url(&self) -> io::Result<String> {
        self.public.url()
    }

    pub fn admin_url(&self) -> io::Result<Option<String>> {
        self.admin.as_ref().map(Port::url).transpose()
    }

    /// The call that ends the loading state. It blocks while the policy's grammars compile.
    pub fn opener(&self) -> impl FnOnce(Service) -> Result<(), PolicyRefusal> + use<> {
        let access = self.access.clone();
        move |service| access.open(service)
    }

    /// Accepts connections until `shutdown` resolves, then finishes the requests in flight. The
    /// admin port answers until they are done.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let admin_router = admin::router(self.access.clone());
        let admin = self
            .admin
            .map(|port| tokio::spawn(port.serve(admin_router, ADMIN_CONNECTIONS, pending())));
        let admitted = relay::admission::around(routes::router(), self.access.clone());
        let admission = Arc::new(Admission::new(self.access, &self.public.config));
        // Admission rewrites the path, so it wraps the whole router and not each route.
        let router = Router::new()
            .fallback_service(admitted)
            .layer(middleware::from_fn_with_state(admission, admission::admit));
        self.public.serve(router, public_limit(), shutdown).await;
        admin.inspect(JoinHandle::abort);
    }
}

impl Port {
    async fn bind(config: NetworkConfig) -> io::Result<Self> {
        Ok(Self { listener: Listener::bind(&config).await?, config })
    }

    fn url(&self) -> io::Result<String> {
        self.listener.url(if self.config.tls.is_some() { "https" } else { "http" })
    }

    async fn serve(self, router: Router, most: usize, shutdown: impl Future<Output = ()>) {
        let connections = Connections::new(router, &self.config, most);
        let listener = self.listener;
        let start = |socket, draining| connections.start(socket, draining);
        penstock_process::serve(move |context| listener.poll_accept(context), start, shutdown)
            .await;
    }
}
