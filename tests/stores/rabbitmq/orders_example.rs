//! The `orders_rabbitmq` example, as a real process.

use duewheel_support::example::{self, Example};

use super::support::SHARED;

#[test]
fn the_example_cancels_unpaid_orders_as_they_fall_due_and_spares_the_paid_one() {
    let mut example = Example::spawn(&example::build("orders_rabbitmq"), &[&SHARED.url()]);
    let output: Vec<_> = example.stdout.by_ref().collect();
    let (status, log) = example.finish();
    assert!(status.success(), "{log}");
    let expected = [
        "A1 placed, with 2000 ms to pay",
        "B2 placed, with 100 ms to pay",
        "C3 placed, with 500 ms to pay",
        "C3 paid",
        "B2 cancelled",
        "C3 is not pending, so its timeout is ignored",
        "A1 cancelled",
    ];
    assert_eq!(output, expected);
}
