//! Each check fires on a bad ledger, and stays quiet on the nearest good one.

mod story;

use std::fs;

use duewheel_soak::coverage::Coverage;
use duewheel_soak::history::History;
use duewheel_soak::ledger::FinalState::{Dead, Done, Unfinished};
use duewheel_soak::ledger::Operation::{Ack, Add, Bury, Cancel, Fail, Postpone, Renew, Snooze};
use duewheel_soak::ledger::{self, Entry, Fault, Ledger};
use duewheel_soak::{LEASE_MS, MAX_ATTEMPTS};
use story::Story;

const LOST: &str = "nothing acknowledged is lost";
const EARLY: &str = "nothing is early";
const CANCELLED: &str = "nothing cancelled runs";
const OVERLAP: &str = "no two live leases overlap";
const DEATH: &str = "no task dies without cause";
const LIMIT: &str = "no group passes its limit";
const ORDER: &str = "no group loses its order";
const BLOCKED: &str = "no group is left blocked";

const LEASE: i64 = LEASE_MS.cast_signed();

#[test]
fn an_acknowledged_task_must_be_finished_or_cancelled() {
    Story::running().done().passes();
    Story::added().breaks_only(LOST);
    Story::added().found(Unfinished, 0).breaks_only(LOST);
    Story::running().found(Done, 1).breaks_only(LOST);
    Story::added().refused(Cancel).breaks_only(LOST);
    Story::added().unanswered(Cancel).passes();
    Story::running().unanswered(Cancel).breaks_only(LOST);
    Story::new().unanswered(Add { delay_ms: 0 }).passes();
}

#[test]
fn an_acknowledged_ending_must_not_be_undone() {
    let again = |story: Story, attempt| story.step(LEASE).deliver(attempt).done();
    let fail = Fail { delay_ms: 0 };
    again(Story::running().applied(Ack), 2).breaks_only(LOST);
    again(Story::running().unanswered(Ack), 2).passes();
    again(Story::running().applied(Bury), 2).breaks_only(LOST);
    again(Story::running().applied(fail), 1).breaks_only(LOST);
    again(Story::running().applied(fail), 2).passes();
}

#[test]
fn a_delivery_one_millisecond_early_is_noticed() {
    let waits = [
        (Story::added(), 100, 1),
        (Story::added().applied(Postpone { delay_ms: 50 }), 150, 1),
        (Story::added().unanswered(Postpone { delay_ms: 50 }), 100, 1),
        (Story::running().applied(Snooze { delay_ms: 70 }), 70, 1),
        (Story::running().applied(Fail { delay_ms: 70 }), 70, 2),
    ];
    for (story, wait_ms, attempt) in waits {
        story
            .clone()
            .step(wait_ms - 1)
            .deliver(attempt)
            .done()
            .breaks_only(EARLY);
        story.step(wait_ms).deliver(attempt).done().passes();
    }
    Story::added()
        .step(100)
        .report_delivery(1, 1)
        .done()
        .breaks_only(EARLY);
}

#[test]
fn a_step_back_between_a_claim_and_its_delivery_is_not_earliness() {
    Story::added()
        .step(100)
        .step(-500)
        .deliver(1)
        .done()
        .passes();
    Story::added()
        .step(-500)
        .step(100)
        .deliver(1)
        .done()
        .breaks_only(EARLY);
}

#[test]
fn a_cancelled_task_must_not_run_or_remain() {
    let cancelled = Story::added().applied(Cancel);
    cancelled.clone().passes();
    cancelled
        .clone()
        .found(Done, 0)
        .unanswered(Ack)
        .breaks_only(CANCELLED);
    cancelled.step(100).deliver(1).breaks_only(CANCELLED);
    Story::running().applied(Cancel).breaks_only(CANCELLED);
    Story::added()
        .unanswered(Cancel)
        .step(100)
        .deliver(1)
        .done()
        .passes();
}

#[test]
fn a_lease_must_end_or_expire_before_the_next_begins() {
    let next = |story: Story| story.deliver(1).done();
    next(Story::running().step(LEASE - 1)).breaks_only(OVERLAP);
    next(Story::running().step(LEASE)).passes();
    // The heartbeat may have renewed it at the earlier time.
    next(Story::running().step(-LEASE).step(LEASE)).passes();
    next(Story::running().unanswered(Snooze { delay_ms: 0 })).passes();
    next(Story::running().with(Entry::Stopping { instance: 1 })).passes();
    next(Story::running().with(Entry::Stopping { instance: 2 })).breaks_only(OVERLAP);
}

#[test]
fn a_lease_must_not_be_honoured_after_the_next_began() {
    let overtaken = Story::running().interleave(|story| story.step(LEASE).deliver(2).done());
    overtaken.clone().applied(Renew).breaks_only(OVERLAP);
    overtaken.refused(Ack).passes();
}

#[test]
fn a_stale_delivery_from_a_frozen_process_breaks_nothing() {
    let second = Story::added().step(100 + LEASE).deliver(2);
    second
        .interleave(|story| story.report_delivery(1, 0).refused(Renew))
        .done()
        .passes();
}

#[test]
fn a_dead_task_must_have_been_buried_or_have_failed() {
    let failed = Story::running().applied(Fail { delay_ms: 0 });
    Story::running()
        .found(Dead, MAX_ATTEMPTS)
        .breaks_only(DEATH);
    Story::running().unanswered(Bury).found(Dead, 1).passes();
    failed
        .clone()
        .found(Dead, MAX_ATTEMPTS - 1)
        .breaks_only(DEATH);
    failed.found(Dead, MAX_ATTEMPTS).passes();
}

#[test]
fn five_expiries_in_a_row_may_kill_a_task_and_fewer_may_not() {
    let after = |story: Story, leases, attempts| story.step(leases * LEASE).found(Dead, attempts);
    after(Story::running(), 5, 5).passes();
    after(Story::running(), 4, 5).breaks_only(DEATH);
    after(Story::running(), 9, 4).breaks_only(DEATH);
    let failed = Story::running().applied(Fail { delay_ms: 0 });
    after(failed.clone(), 9, 5).breaks_only(DEATH);
    after(failed, 9, 6).passes();
}

#[test]
fn only_a_failure_or_an_expiry_may_spend_an_attempt() {
    let snoozed = Story::running().applied(Snooze { delay_ms: 0 });
    snoozed.clone().deliver(2).done().breaks_only(DEATH);
    snoozed.step(LEASE).deliver(2).done().passes();
    Story::added()
        .step(100)
        .deliver(2)
        .done()
        .breaks_only(DEATH);
}

#[test]
fn a_group_s_lease_must_end_or_expire_before_its_next_begins() {
    let next = |story: Story| story.about(1).deliver(1).done();
    let first = Story::group([10, 20]).deliver(1);
    next(first.clone().done()).passes();
    let overtaken = first.interleave(next);
    overtaken.done().breaks_only(LIMIT);
}

#[test]
fn a_group_s_tasks_must_start_in_order_and_keep_their_turn() {
    let run = |story: Story, task, attempt| story.about(task).deliver(attempt).done();
    run(run(Story::group([10, 20]), 1, 1), 0, 1).breaks_only(ORDER);
    run(run(Story::group([20, 10]), 1, 1), 0, 1).passes();
    let postponed = Story::group([10, 20]).unanswered(Postpone { delay_ms: 50 });
    run(run(postponed, 1, 1), 0, 1).passes();

    let failed = Story::group([20, 10])
        .deliver(1)
        .applied(Fail { delay_ms: 0 });
    run(run(failed.clone(), 1, 1), 0, 2).breaks_only(ORDER);
    run(run(failed, 0, 2), 1, 1).passes();
}

#[test]
fn a_group_must_go_on_once_its_holder_has_gone() {
    let first = Story::group([10, 20]).deliver(1).done();
    first.about(1).found(Unfinished, 0).breaks_only(BLOCKED);
}

#[test]
fn a_fault_or_a_call_that_had_no_effect_is_reported() {
    let is_missing = |story: Story, name| {
        let history = History::new(&story.entries);
        let coverage = Coverage::new(&story.entries, &history, &[Fault::KillServer]);
        coverage.missing().contains(&name)
    };
    let killed = Story::added().with(Entry::Fault {
        fault: Fault::KillServer,
        instance: 1,
    });
    assert!(is_missing(killed.clone(), "KillServer"));
    assert!(!is_missing(killed.with(Entry::Unavailable), "KillServer"));
    assert!(is_missing(Story::added().refused(Cancel), "cancel"));
    assert!(!is_missing(Story::added().applied(Cancel), "cancel"));
}

#[test]
fn an_entry_cut_short_does_not_spoil_the_next() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let ledger = Ledger::open(file.path());
    ledger.write(Story::added().entries[2]);
    let whole = fs::read(file.path()).unwrap();
    for length in 0..whole.len() {
        fs::write(file.path(), &whole[..length]).unwrap();
        ledger.write(Entry::Dropped);
        assert!(matches!(ledger::read(file.path())[..], [Entry::Dropped]));
    }
}
