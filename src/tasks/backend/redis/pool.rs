//! The connections for the questions that concern no one queue, one for each server.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::address::Address;
use super::connection::Connection;

#[derive(Clone, Default)]
pub(super) struct Pool(Arc<Mutex<Vec<Connection>>>);

impl Pool {
    /// It does not track use, so it keeps a connection only while that cannot have been idle for long.
    fn usable(&self) -> MutexGuard<'_, Vec<Connection>> {
        let mut connections = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        connections.retain(|open| open.is_recent() && !open.is_broken());
        connections
    }

    pub fn get(&self, address: &Address) -> Option<Connection> {
        self.usable()
            .iter()
            .find(|open| open.address == *address)
            .cloned()
    }

    pub fn any(&self) -> Option<Connection> {
        self.usable().last().cloned()
    }

    pub fn put(&self, connection: &Connection) {
        let mut connections = self.usable();
        connections.retain(|open| open.address != connection.address);
        connections.push(connection.clone());
    }

    pub fn remove(&self, address: &Address) {
        self.usable().retain(|open| open.address != *address);
    }

    pub fn clear(&self) {
        self.usable().clear();
    }
}
