//! The bounds that let users spawn, share and store these types. The compiler checks them.

use std::fmt::Debug;
use std::marker::PhantomPinned;
use std::rc::Rc;

use duewheel::tasks::{Consumer, Error, Lease, Monitor, Store, TaskQueue, Worker};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::*;
use futures::Stream;

const fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
const fn movable<T: Debug + Send + Sync + 'static>() {}
const fn stream<T: Stream<Item = Result<Lease<u32>, Error>> + Unpin>() {}
const fn unpin<T: Unpin>() {}
const fn error<T: std::error::Error>() {}

const _: () = {
    shared::<Store>();
    shared::<TaskQueue<Rc<PhantomPinned>>>();
    shared::<Error>();
    shared::<Monitor>();
    shared::<duewheel::tasks::Schedule>();
    error::<Error>();
    movable::<Lease<u32>>();
    movable::<Worker<u32>>();
    movable::<Consumer<u32>>();
    stream::<Consumer<u32>>();
    unpin::<Consumer<PhantomPinned>>();
};

on_every_store!(every_call_can_run_in_a_spawned_task,);

async fn every_call_can_run_in_a_spawned_task(fixture: Fixture) {
    let store = fixture.store.clone();
    let calls = async move {
        let queue = store.queue("jobs", lasting()).await?;
        queue.add_all([task("a"), task("b")]).await?;
        queue.reschedule("b", FAR).await?;
        queue.set_priority("b", 1).await?;
        let _ = queue.cancel("b").await?;
        queue.remove("b").await?;
        let lease = claim(&queue).await;
        lease.renew().await?;
        lease.bury("broken").await?;
        queue.revive("a").await?;
        queue.postpone("a", FAR).await?;
        claim(&queue).await.snooze(millis(0)).await?;
        let lease = claim(&queue).await;
        let failing = lease.fail_after(millis(0), Rc::new("not Send"));
        failing.await?;
        claim(&queue).await.retry_after(millis(0)).await?;
        drain(&queue).await;
        let done = queue.list(duewheel::tasks::State::Done, None, 9).await?;
        queue.pause().await?;
        queue.resume().await?;
        queue.stats().await?;
        queue.revive_all().await?;
        queue.purge(duewheel::tasks::State::Dead).await?;
        queue
            .schedule("daily", duewheel::tasks::Schedule::every(FAR), 1)
            .await?;
        queue.schedules().await?;
        queue.unschedule("daily").await?;
        store.now().await?;
        store.queues().await?;
        store.copy_to(&Store::open("memory:").await?).await?;
        store.delete_queue("jobs").await?;
        store.close().await?;
        Ok::<_, Error>(done.tasks.len())
    };
    assert_eq!(tokio::spawn(calls).await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn calls_can_be_spawned_with_a_borrowing_iterator_and_a_payload_that_is_not_sync() {
    let store = duewheel::tasks::Store::open("memory:").await.unwrap();
    let queue = store.queue("cells", Default::default()).await.unwrap();
    let work = tokio::spawn(async move {
        let ids = ["a".to_owned()];
        let task = |id: &String| duewheel::tasks::Task::new(id, std::cell::Cell::new(1));
        queue.add_all(ids.iter().map(task)).await.unwrap();
        let lease = queue.claim().await.unwrap().unwrap();
        lease.ack().await.unwrap();
        queue.counts().await.unwrap().done
    });
    assert_eq!(work.await.unwrap(), 1);
}
