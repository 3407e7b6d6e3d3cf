use std::future::pending;
use std::io;
use std::sync::Arc;

use axum::{Router, middleware};
use futures::future::OptionFuture;
use penstock_process::{Port, connection_limit};
use tokio::task::JoinHandle;

use crate::access::Access;
use crate::access::{AccessConfig, PolicyRefusal};
use crate::admission::{self, Admission};
use crate::network::NetworkConfig;
use crate::service::Service;
use crate::{admin, relay, routes};

/// The bound sockets. The public one answers 503 until it is given a [`Service`].
pub struct Server {
    public: Port,
    admin: Option<Port>,
    config: NetworkConfig,
    access: Arc<Access>,
}

impl Server {
    pub async fn bind(config: NetworkConfig, access: AccessConfig) -> io::Result<Self> {
        let admin = access.admin_port.map(|port| config.on_port(port));
        let public = config.bind(connection_limit(1)).await?;
        let admin = OptionFuture::from(admin.as_ref().map(|admin| admin.bind(Port::ADMIN_LIMIT)))
            .await
            .transpose();
        let admin = admin.map_err(|cause| io::Error::other(format!("--admin-port: {cause}")))?;
        Ok(Self { public, admin, config, access: Access::start(access)? })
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
        let admin_router = admin::router(self.access.clone(), self.config.host.clone());
        let admin = self.admin.map(|port| tokio::spawn(port.serve(admin_router, pending())));
        let admitted = relay::admission::around(routes::router(), self.access.clone());
        let admission = Arc::new(Admission::new(self.access, &self.config));
        // Admission rewrites the path, so it wraps the whole router and not each route.
        let router = Router::new()
            .fallback_service(admitted)
            .layer(middleware::from_fn_with_state(admission, admission::admit));
        self.public.serve(router, shutdown).await;
        admin.inspect(JoinHandle::abort);
    }
}
