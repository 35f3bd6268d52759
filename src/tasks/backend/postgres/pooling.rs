//! Finds out whether a pooler lends a connection's server process to other clients between transactions.
//!
//! `LISTEN` must not be tried there. It would stay on that process, where no `UNLISTEN` is sure to
//! reach it, and the pooler's other clients would get our notifications.

use std::sync::Arc;

use super::Client;
use super::connection::{Connection, column};
use super::settings::Settings;
use super::statement::Statement;
use crate::error::Error;
use crate::tasks::backend::server::Lane;

const PROCESS: &str = "select pg_catalog.pg_backend_pid()";
/// One round shows a quiet pooler. On a busy one, a round can pass by chance.
const ROUNDS: usize = 6;

/// `client` has the settings `for_calls`, and `connection` those `for_listening`.
pub(super) async fn is_shared(
    connection: &Connection,
    client: &Client,
    for_calls: &Arc<Settings>,
    for_listening: &Arc<Settings>,
) -> Result<bool, Error> {
    // The witness must be a client of the same pool.
    let witness = match Arc::ptr_eq(for_calls, for_listening) {
        true => None,
        false => Some(Connection::open(for_listening, None).await?),
    };
    let (own, mut is_shared) = (process_of(connection).await?, false);
    for _ in 0..ROUNDS {
        let witnessed = match &witness {
            Some(witness) => process_of(witness).await?,
            None => {
                let ask = Statement::new(PROCESS, vec![]);
                column(&ask.row(client, Lane::Work).await?, 0)?
            }
        };
        // A pooler that reuses its latest process gives ours to the witness. One that takes them in
        // turn cannot give us the same twice in a row.
        is_shared = witnessed == own
            || process_of(connection).await? != own
            || process_of(connection).await? != own;
        if is_shared {
            break;
        }
    }
    if let Some(witness) = witness {
        witness.close().await;
    }
    Ok(is_shared)
}

async fn process_of(connection: &Connection) -> Result<i32, Error> {
    column(&connection.query_one(PROCESS, &[]).await?, 0)
}
