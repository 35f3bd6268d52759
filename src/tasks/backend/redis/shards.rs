//! Asks every primary the same thing: the one server, or each shard of a Cluster.

use futures_util::future::join_all;

use super::address::Address;
use super::connection::Connection;
use super::discovery::cluster_nodes;
use super::pool::Pool;
use super::settings::Settings;
use crate::error::{Error, Kind};

pub(super) struct Answers<T> {
    pub answers: Vec<T>,
    /// One for each shard that did not answer, naming it.
    pub unreachable: Vec<Error>,
}

/// `connection` is to any node. The shards are asked together, so that those which hang cost one time
/// limit in all. It fails if none answers, or if one gives an error that is no outage.
pub(super) async fn ask_each<T, Fut>(
    mut connection: Connection,
    settings: &Settings,
    pool: &Pool,
    ask: impl Fn(Connection) -> Fut,
) -> Result<Answers<T>, Error>
where
    Fut: Future<Output = Result<T, Error>>,
{
    let primaries = primaries(&mut connection).await?;
    let (ask, first) = (&ask, &connection);
    let outcomes = primaries.iter().map(|primary| async move {
        let connection = match pool.get(primary) {
            _ if *primary == first.address => first.clone(),
            Some(shared) => shared,
            None => Connection::open(settings, primary, &settings.login).await?,
        };
        let outcome = ask(connection.clone()).await;
        match outcome {
            Ok(_) => pool.put(&connection),
            Err(_) => pool.remove(primary),
        }
        outcome
    });
    let (mut answers, mut outages) = (Vec::new(), Vec::new());
    for outcome in join_all(outcomes).await {
        match outcome {
            Ok(answer) => answers.push(answer),
            Err(error) if error.is_unavailable() => outages.push(error),
            Err(error) => return Err(error),
        }
    }
    if answers.is_empty() {
        return Err(outages.swap_remove(0));
    }
    let of_shard = |error| Kind::Unavailable.because("a shard of the Cluster is down", error);
    Ok(Answers {
        answers,
        unreachable: outages.into_iter().map(of_shard).collect(),
    })
}

/// Never empty: a node whose Cluster has yet to form stands for it.
async fn primaries(connection: &mut Connection) -> Result<Vec<Address>, Error> {
    let mut primaries = Vec::new();
    if connection.hello().await?.is_cluster {
        for nodes in cluster_nodes(connection).await? {
            let primary = nodes.into_iter().next();
            primaries.extend(primary.filter(|primary| !primaries.contains(primary)));
        }
    }
    if primaries.is_empty() {
        primaries.push(connection.address.clone());
    }
    Ok(primaries)
}
