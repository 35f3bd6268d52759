//! Runs a case on each store. A new store needs a line in both lists.

/// Makes a test for each store from each `async fn case(fixture: Fixture)`, named `case::store`.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use duewheel_support::stores::{Fixture, Kind};

            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$case(Fixture::open(Kind::Memory).await).await;
            }

            on_store!($case, sqlite, Sqlite);
            on_store!($case, redis, Redis);
            on_store!($case, redis_cluster, RedisCluster);
            on_store!($case, postgres, Postgres);
        }
    )+};
}

/// As `on_every_store!`, for the stores that outlive `close`.
macro_rules! on_durable_stores {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use duewheel_support::stores::{Fixture, Kind};

            on_store!($case, sqlite, Sqlite);
            on_store!($case, redis, Redis);
            on_store!($case, redis_cluster, RedisCluster);
            on_store!($case, postgres, Postgres);
        }
    )+};
}

macro_rules! on_store {
    ($case:ident, $test:ident, $kind:ident) => {
        #[tokio::test]
        async fn $test() {
            super::$case(Fixture::open(Kind::$kind).await).await;
        }
    };
}
