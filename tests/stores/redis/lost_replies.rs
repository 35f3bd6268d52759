//! The server runs a call, and its reply never arrives.

use duewheel::Cancel;
use duewheel::tasks::{Added, Error, Options, State, Store, Task};
use duewheel_support::proxy::Proxy;
use futures::future::join_all;

use super::support::*;

/// How the caller finds out.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Closed,
    Silent,
}

struct Rig {
    proxied: Queue,
    direct: Queue,
    proxy: Proxy,
    ending: Ending,
    _server: Redis,
}

async fn with_each_ending(options: Options, case: impl AsyncFn(Rig)) {
    let servers = [Ending::Closed, Ending::Silent].map(|ending| (ending, Redis::start("")));
    let cases = servers.map(async |(ending, server)| {
        let proxy = Proxy::start(server.port);
        let rig = Rig {
            proxied: jobs_with(&hasty_url(proxy.port), options.clone()).await,
            direct: jobs(&server.url()).await,
            proxy,
            ending,
            _server: server,
        };
        case(rig).await;
    });
    join_all(cases).await;
}

impl Rig {
    /// The call's answer, or `None` if it said that the outcome is unknown. A new connection would
    /// work meanwhile, so a client that sent the call again would show its second answer.
    async fn lose_reply<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
        has_run: impl AsyncFn() -> bool,
    ) -> Option<T> {
        self.proxy.lose_replies();
        self.proxy.heal();
        let (answer, ()) = tokio::join!(eventually(call), async {
            until(has_run).await;
            if self.ending == Ending::Closed {
                self.proxy.cut();
            }
        });
        let answer = answer.inspect_err(|error| assert!(error.is_unavailable(), "{error}"));
        answer.ok()
    }
}

#[tokio::test]
async fn an_add_is_not_called_a_duplicate_of_itself() {
    with_each_ending(lasting(), async |rig| {
        let is_stored = async || state(&rig.direct, "a").await.is_some();
        let answer = rig.lose_reply(rig.proxied.add(task("a")), is_stored).await;
        assert!(matches!(answer, None | Some(Added::New)), "{answer:?}");
        let again = persist(async || rig.proxied.add(task("a")).await).await;
        assert_eq!(again, Added::Duplicate);
        assert_eq!(drain(&rig.direct).await, ["a"]);
    })
    .await;
}

#[tokio::test]
async fn a_claim_is_given_back_and_other_leases_are_left_alone() {
    with_each_ending(lasting().max_attempts(1), async |rig| {
        rig.direct.add_all(numbered(500)).await.unwrap();
        drop(claim_many(&rig.direct, 500).await);
        // Claims have a connection of their own, which must be open to lose the reply.
        assert!(persist(async || rig.proxied.claim().await).await.is_none());
        add(&rig.direct, task("a")).await;
        let is_claimed = async || status(&rig.direct, "a").await.attempts > 0;
        let answer = rig.lose_reply(rig.proxied.claim(), is_claimed).await;
        assert!(answer.is_none(), "{answer:?}");
        until(async || state(&rig.direct, "a").await == Some(State::Due)).await;
        assert_eq!(counts(&rig.direct).await, [0, 1, 500, 0, 0]);
        let lease = claim(&rig.direct).await;
        assert_eq!((lease.id(), lease.attempt()), ("a", 1));
    })
    .await;
}

#[tokio::test]
async fn a_cancel_that_won_never_says_not_found() {
    with_each_ending(lasting(), async |rig| {
        // With the payload `()`, the first request is the one that cancels.
        let store = Store::open(&hasty_url(rig.proxy.port)).await.unwrap();
        let units = store.queue::<()>("jobs", lasting()).await.unwrap();
        for id in ["a", "other"] {
            units.add(Task::new(id, ()).after(FAR)).await.unwrap();
        }
        let is_gone = async || state(&rig.direct, "a").await.is_none();
        let answer = rig.lose_reply(units.cancel("a"), is_gone).await;
        let is_true = matches!(answer, None | Some(Cancel::Cancelled(())));
        assert!(is_true, "{answer:?}");
        // The next call does not get the lost call's answer.
        let other = persist(async || units.status("other").await).await;
        assert_eq!(other.unwrap().state, State::Waiting);
    })
    .await;
}

#[tokio::test]
async fn an_ack_is_not_called_a_lost_lease_and_can_be_repeated() {
    with_each_ending(lasting(), async |rig| {
        add(&rig.direct, task("a")).await;
        let lease = persist(async || rig.proxied.claim().await).await.unwrap();
        let is_done = async || state(&rig.direct, "a").await == Some(State::Done);
        rig.lose_reply(lease.ack(), is_done).await;
        persist(async || lease.ack().await).await;
        assert_eq!(counts(&rig.direct).await, [0, 0, 0, 1, 0]);
    })
    .await;
}
