//! A synchronous standby that is away. A call that timed out may have committed on the primary
//! alone, so its repeat finds nothing to write, and a commit that wrote nothing waits for no standby.

use std::fmt::Debug;

use duewheel::tasks::{Error, State};
use duewheel_support::postgres_server::Postgres;
use duewheel_support::tasks::FAR;
use duewheel_support::wait::within;

use super::support::*;

/// Ends each wait for the standby, as a cancelled statement or a restart does.
const END_WAITS: &str =
    "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'";

/// Repeats `call` until the primary shows its effect, and then once more. Gives any answers.
async fn answers_without_the_standby<T: Debug>(
    primary: &Postgres,
    call: impl AsyncFn() -> Result<T, Error>,
    is_on_primary: impl AsyncFn() -> bool,
) -> Vec<String> {
    let mut answers = Vec::new();
    let mut has_repeated = false;
    let repeat = async {
        while !has_repeated {
            has_repeated = is_on_primary().await;
            match call().await {
                Ok(answer) => answers.push(format!("{answer:?}")),
                Err(error) => assert!(error.is_unavailable(), "{error}"),
            }
            primary.sql(END_WAITS);
        }
    };
    within(PATIENCE, repeat).await;
    answers
}

#[tokio::test]
async fn a_repeated_call_succeeds_only_once_its_effect_is_on_the_standby() {
    let primary = Postgres::start("synchronous_standby_names = '*'");
    let mut standby = primary.start_standby();
    let observer = jobs(&primary.url()).await;
    let queue = jobs(&format!("{}?{HASTY}", primary.url())).await;
    observer
        .add_all([task("acked"), task("cancelled").after(FAR)])
        .await
        .unwrap();
    let lease = persist(async || queue.claim().await).await.unwrap();
    standby.kill();

    let add = async || queue.add(task("added")).await;
    let ack = async || lease.ack().await;
    let cancel = async || queue.cancel("cancelled").await;
    let is = async |id, expected| state(&observer, id).await == expected;
    // One at a time, since a call that writes would make the others of its round wait too.
    let answers = [
        answers_without_the_standby(&primary, add, async || is("added", Some(State::Due)).await)
            .await,
        answers_without_the_standby(&primary, ack, async || is("acked", Some(State::Done)).await)
            .await,
        answers_without_the_standby(&primary, cancel, async || is("cancelled", None).await).await,
    ];
    assert!(
        answers.iter().all(Vec::is_empty),
        "add, ack and cancel answered {answers:?}"
    );

    standby.restart();
    persist(add).await;
    persist(ack).await;
    assert_eq!(persist(cancel).await, duewheel::Cancel::NotFound);
    drop(primary);
    standby.sql("select pg_promote()");
    let promoted = jobs(&standby.url()).await;
    assert_eq!(state(&promoted, "added").await, Some(State::Due));
    assert_eq!(state(&promoted, "acked").await, Some(State::Done));
    assert_eq!(state(&promoted, "cancelled").await, None);
}
