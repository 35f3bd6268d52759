//! The client that Redis and PostgreSQL share: many queues, slow links and few connections.

/// Runs each case on both servers.
macro_rules! on_both_servers {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use crate::client::rig::Rig;

            #[tokio::test]
            async fn redis() {
                super::$case(Rig::redis()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$case(Rig::postgres().await).await;
            }
        }
    )+};
}

mod few_connections;
mod many_queues;
mod passwords;
mod rig;
mod rounds;
mod slow_links;
