//! The traits that callers rely on. These tests fail by not compiling.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::marker::PhantomPinned;

use duewheel::delay_queue::{self, Expired, Key};
use duewheel::{Cancel, DelayMap, DelayQueue, Due, InsertError, SharedDelayMap, delay_map};

#[test]
fn containers_and_their_results_cross_threads() {
    fn portable<T: Send + Sync + Unpin + Debug + 'static>() {}
    portable::<DelayQueue<String>>();
    portable::<DelayMap<String, String>>();
    portable::<SharedDelayMap<String, String>>();
    portable::<(Key, Expired<String>, Due<String, String>, Cancel<String>)>();
}

#[test]
fn streams_are_unpin_whatever_they_hold() {
    fn unpin<T: Unpin>() {}
    unpin::<DelayQueue<PhantomPinned>>();
    unpin::<DelayMap<u8, PhantomPinned>>();
    unpin::<SharedDelayMap<u8, PhantomPinned>>();
}

#[test]
fn values_need_only_be_send_to_be_shared_and_awaited_in_a_task() {
    struct OnlySend(#[expect(dead_code)] Cell<u8>);
    fn shareable(_: &(impl Clone + Send + Sync)) {}
    fn spawnable(_: impl Future + Send) {}

    let shared = SharedDelayMap::<u8, OnlySend>::new();
    shareable(&shared);
    spawnable(shared.recv());
    spawnable(shared.recv_many(&mut Vec::new(), 1));
    spawnable(DelayQueue::<OnlySend>::new().recv_many(&mut Vec::new(), 1));
    spawnable(DelayMap::<u8, OnlySend>::new().recv_many(&mut Vec::new(), 1));
    spawnable(DelayQueue::<OnlySend>::new().next_due());
    spawnable(DelayMap::<u8, OnlySend>::new().next_due());
}

#[test]
fn debug_asks_nothing_of_the_values() {
    struct Opaque;
    fn debug<T: Debug>() {}
    debug::<delay_queue::NextDue<Opaque>>();
    debug::<delay_queue::Drain<Opaque>>();
    debug::<delay_map::NextDue<Opaque, Opaque>>();
    debug::<delay_map::Drain<Opaque, Opaque>>();
}

#[test]
fn an_insert_error_can_be_boxed() {
    fn boxable<E: Error + Send + Sync + 'static>() {}
    boxable::<InsertError<String, String>>();
}
