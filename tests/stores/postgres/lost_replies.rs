//! The server runs a call, and its reply never arrives.

use duewheel::tasks::{Added, Error, State};
use duewheel_support::postgres_server::{Database, shared_server};
use duewheel_support::proxy::Proxy;

use super::support::*;

struct Rig {
    proxied: Queue,
    direct: Queue,
    proxy: Proxy,
    /// Otherwise the connection stays open and silent.
    cuts: bool,
}

async fn with_each_ending(case: impl AsyncFn(Rig)) {
    let run = async |cuts| {
        let (database, proxy) = (Database::create(), Proxy::start(shared_server().port));
        let direct = jobs(&database.url()).await;
        let proxied = jobs(&format!(
            "{}?timeout_ms=2000",
            url_at(proxy.port, &database.name)
        ))
        .await;
        // Opens each of its connections.
        assert_works(&proxied, "first").await;
        case(Rig {
            proxied,
            direct,
            proxy,
            cuts,
        })
        .await;
    };
    run(true).await;
    run(false).await;
}

impl Rig {
    /// The call must leave the task `a` in `outcome`, and say that its outcome is unknown. A new
    /// connection would work meanwhile, so a store that sent it again would show its second answer.
    async fn lose_reply<T>(&self, call: impl Future<Output = Result<T, Error>>, outcome: State) {
        self.proxy.lose_replies();
        self.proxy.heal();
        let (answer, ()) = tokio::join!(call, async {
            self.wait_for(outcome).await;
            if self.cuts {
                self.proxy.cut();
            }
        });
        assert!(answer.is_err_and(|error| error.is_unavailable()));
    }

    async fn wait_for(&self, wanted: State) {
        let is_so = async || state(&self.direct, "a").await == Some(wanted);
        until_within(PATIENCE, is_so).await;
    }
}

#[tokio::test]
async fn an_add_is_not_called_a_duplicate_of_itself() {
    with_each_ending(async |rig| {
        rig.lose_reply(rig.proxied.add(task("a")), State::Due).await;
        let again = persist(async || rig.proxied.add(task("a")).await).await;
        assert_eq!(again, Added::Duplicate);
    })
    .await;
}

#[tokio::test]
async fn a_claim_is_given_back_and_other_leases_are_left_alone() {
    with_each_ending(async |rig| {
        rig.direct
            .add_all([task("other"), task("a")])
            .await
            .unwrap();
        let other = rig.direct.claim().await.unwrap().unwrap();
        rig.lose_reply(rig.proxied.claim(), State::Leased).await;
        rig.wait_for(State::Due).await;
        let lease = rig.direct.claim().await.unwrap().unwrap();
        assert_eq!((lease.id(), lease.attempt()), ("a", 1));
        other.ack().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn an_ack_is_not_called_a_lost_lease_and_can_be_repeated() {
    with_each_ending(async |rig| {
        rig.direct.add(task("a")).await.unwrap();
        let lease = persist(async || rig.proxied.claim().await).await.unwrap();
        rig.lose_reply(lease.ack(), State::Done).await;
        persist(async || lease.ack().await).await;
    })
    .await;
}
