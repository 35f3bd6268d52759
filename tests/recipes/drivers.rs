//! Puts each recipe through the same transactions, begun and ended by its own driver.

use duewheel::postgres::Executor;
use duewheel::tasks::{Added, Error, Lease, Options, Store, Task, TaskQueue};
use duewheel_support::postgres_server::Database;

use crate::{with_deadpool, with_diesel_async, with_sea_orm, with_sqlx_0_8};

const PAYLOAD: &str = "it's $1 \\ \u{0} caf\u{e9}";

#[derive(Clone, Copy)]
enum Call<'a> {
    Add(&'a TaskQueue<String>),
    Ack(&'a Lease<String>),
}

#[derive(Clone, Copy)]
enum End {
    Commit,
    RollBack,
}

impl Call<'_> {
    /// Writes a row of the user's own, and then makes the call.
    async fn run(self, executor: &mut impl Executor) -> Result<(), Error> {
        let written = executor.query_text("select write_row()", &[]).await;
        assert_eq!(written.unwrap(), "written");
        match self {
            Self::Add(queue) => {
                let task = Task::new("A1", PAYLOAD.to_owned());
                assert_eq!(queue.add_in(executor, task).await?, Added::New);
                Ok(())
            }
            Self::Ack(lease) => lease.ack_in(executor).await,
        }
    }
}

/// `transact` connects to a URL, makes the call in a transaction, ends that, and gives the call's result.
async fn assert_calls_end_with_the_transaction(
    transact: impl AsyncFn(&str, Call<'_>, End) -> Result<(), Error>,
) {
    let database = Database::create();
    database.sql(
        "create table own_rows (note text);
         create function write_row() returns text language sql
           as $$ insert into own_rows values ('written') returning note $$",
    );
    let rows = || database.sql("select count(*) from own_rows");
    let url = &database.url();
    let store = Store::open(url).await.unwrap();
    let queue = store.queue("orders", Options::default()).await.unwrap();

    transact(url, Call::Add(&queue), End::RollBack)
        .await
        .unwrap();
    assert!(queue.status("A1").await.unwrap().is_none());
    assert_eq!(rows(), "0");

    transact(url, Call::Add(&queue), End::Commit).await.unwrap();
    let lease = queue.claim().await.unwrap().expect("the task is due");
    assert_eq!((lease.payload().as_str(), &*rows()), (PAYLOAD, "1"));

    transact(url, Call::Ack(&lease), End::RollBack)
        .await
        .unwrap();
    assert_eq!((queue.counts().await.unwrap().leased, &*rows()), (1, "1"));

    transact(url, Call::Ack(&lease), End::Commit).await.unwrap();
    assert_eq!((queue.counts().await.unwrap().done, &*rows()), (1, "2"));

    let stale = transact(url, Call::Ack(&lease), End::Commit).await;
    let error = stale.unwrap_err();
    assert!(error.is_lease_lost(), "{error}");
    assert_eq!(rows(), "2", "work committed with a stale ack");
    store.close().await.unwrap();
}

// Drivers differ on whether committing a failed transaction is an error. So these ignore how a
// transaction ended, and the assertions above read that from the database.

#[tokio::test]
async fn deadpool_commits_and_rolls_back_tasks_with_rows() {
    use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};

    assert_calls_end_with_the_transaction(async |url, call, end| {
        let manager = Manager::new(url.parse().unwrap(), NoTls);
        let pool = Pool::builder(manager).build().unwrap();
        let mut client = pool.get().await.unwrap();
        let mut tx = client.transaction().await.unwrap();
        let result = call.run(with_deadpool::executor(&mut tx)).await;
        let _ = match end {
            End::Commit => tx.commit().await,
            End::RollBack => tx.rollback().await,
        };
        result
    })
    .await;
}

#[tokio::test]
async fn sqlx_0_8_commits_and_rolls_back_tasks_with_rows() {
    assert_calls_end_with_the_transaction(async |url, call, end| {
        let pool = sqlx::PgPool::connect(url).await.unwrap();
        let mut tx = pool.begin().await.unwrap();
        let result = call.run(&mut with_sqlx_0_8::InTransaction(&mut tx)).await;
        let _ = match end {
            End::Commit => tx.commit().await,
            End::RollBack => tx.rollback().await,
        };
        result
    })
    .await;
}

#[tokio::test]
async fn diesel_async_commits_and_rolls_back_tasks_with_rows() {
    use diesel_async::{AsyncConnection, AsyncPgConnection};

    assert_calls_end_with_the_transaction(async |url, call, end| {
        let mut connection = AsyncPgConnection::establish(url).await.unwrap();
        let mut result = None;
        let transaction = connection.transaction(async |tx| {
            result = Some(call.run(&mut with_diesel_async::InTransaction(tx)).await);
            match end {
                End::Commit => Ok(()),
                End::RollBack => Err(diesel::result::Error::RollbackTransaction),
            }
        });
        let _ = transaction.await;
        result.expect("the transaction began")
    })
    .await;
}

#[tokio::test]
async fn sea_orm_commits_and_rolls_back_tasks_with_rows() {
    use sea_orm::TransactionTrait;

    assert_calls_end_with_the_transaction(async |url, call, end| {
        let connection = sea_orm::Database::connect(url).await.unwrap();
        let tx = connection.begin().await.unwrap();
        let result = call.run(&mut with_sea_orm::InTransaction(&tx)).await;
        let _ = match end {
            End::Commit => tx.commit().await,
            End::RollBack => tx.rollback().await,
        };
        result
    })
    .await;
}
