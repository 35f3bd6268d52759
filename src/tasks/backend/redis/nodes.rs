//! The store's clients: one for its server, or one for each node of a Cluster that has any of its queues.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::address::Address;
use super::discovery::Discovery;
use super::queue::Queue;
use super::session::Session;
use super::subscriber::Subscriber;
use crate::client::closing::Closing;
use crate::tasks::backend::server::{self, Lane};

pub(super) type Client = server::Client<Session, Queue>;

pub(super) struct Nodes {
    pub closing: Closing,
    /// Each lane starts from a copy, in which the node that last answered comes first.
    discovery: Arc<Mutex<Discovery>>,
    is_cluster: bool,
    /// By node. Outside a Cluster there is one, which follows failovers by itself.
    clients: Mutex<HashMap<Option<Address>, Arc<Client>>>,
    sentinel_primary: watch::Receiver<Option<Address>>,
    runtime: Handle,
}

impl Nodes {
    pub fn start(discovery: Discovery, is_cluster: bool, runtime: Handle) -> Self {
        let (closing, (name_primary, sentinel_primary)) =
            (Closing::default(), watch::channel(None));
        runtime.spawn(closing.interrupts(discovery.clone().follow_sentinels(name_primary)));
        Self {
            closing,
            discovery: Arc::new(Mutex::new(discovery)),
            is_cluster,
            clients: Mutex::default(),
            sentinel_primary,
            runtime,
        }
    }

    pub fn discovery(&self) -> MutexGuard<'_, Discovery> {
        (self.discovery.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// For a queue whose node is not known yet. Any will do, since it redirects.
    pub fn any(&self) -> Arc<Client> {
        let first = self.discovery().candidates[0].clone();
        self.at(&first)
    }

    pub fn at(&self, address: &Address) -> Arc<Client> {
        let home = self.is_cluster.then(|| address.clone());
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&home) {
            return client.clone();
        }
        // A Cluster's addresses may change with each restart.
        clients.retain(|_, client| Arc::strong_count(client) > 1);
        let client = Arc::new(self.start_client(home.as_ref()));
        clients.insert(home, client.clone());
        client
    }

    fn start_client(&self, home: Option<&Address>) -> Client {
        let (name_server, server) = watch::channel(None);
        let session = |lane| {
            let name_server = (lane == Lane::Work).then(|| name_server.clone());
            Session::new(
                &self.discovery,
                home,
                self.sentinel_primary.clone(),
                name_server,
            )
        };
        let settings = self.discovery().settings.clone();
        let client = Client::start(session, settings.timeout, &self.closing, &self.runtime);
        let lookout = client.lookout.clone();
        let subscriber = Subscriber { settings, lookout };
        self.runtime
            .spawn(self.closing.interrupts(subscriber.run(server)));
        client
    }
}
