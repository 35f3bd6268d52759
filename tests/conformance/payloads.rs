//! What `add` accepts arrives as it was given.

use std::collections::BTreeMap;
use std::fmt::Debug;

use duewheel::tasks::{ErrorKind, Schedule, Task, TaskQueue};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Wrapper<T>(T);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Shape<T> {
    Unit,
    Newtype(T),
    Tuple(u8, T),
    Struct { field: T },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Flattened {
    id: u32,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

async fn queue<T>() -> TaskQueue<T> {
    let fixture = Fixture::open(Kind::Memory).await;
    fixture.jobs_with(lasting()).await
}

async fn refuses<T: Serialize + Clone>(payload: T, naming: &str) {
    let queue = queue().await;
    assert_refused(queue.add(Task::new("a", payload.clone())).await, naming);
    let hourly = Schedule::every(secs(3600));
    assert_refused(queue.schedule("a", hourly, payload).await, naming);
}

async fn delivers<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug>(payload: T) {
    let queue = queue().await;
    queue.add(Task::new("a", payload.clone())).await.unwrap();
    assert_eq!(*queue.claim().await.unwrap().unwrap().payload(), payload);
}

#[tokio::test]
async fn a_number_that_json_lacks_is_refused_wherever_it_is() {
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        refuses(number, "NaN").await;
        refuses(Some(number as f32), "NaN").await;
        refuses(vec![(1, Wrapper(number))], "NaN").await;
        refuses(BTreeMap::from([("price", number)]), "NaN").await;
        refuses(Shape::Newtype(number), "NaN").await;
        refuses(Shape::Tuple(1, number), "NaN").await;
        refuses(Shape::Struct { field: number }, "NaN").await;
    }
    delivers((f64::MAX, f64::MIN_POSITIVE, 0.1_f32, u128::MAX, i128::MIN)).await;
}

#[tokio::test]
async fn a_some_that_would_arrive_as_none_is_refused() {
    refuses(Some(None::<u8>), "`None`").await;
    refuses(vec![Some(())], "`None`").await;
    refuses(Some(Marker), "`None`").await;
    refuses(Some(Value::Null), "`None`").await;
    refuses(Some(Wrapper(None::<u8>)), "`None`").await;
    delivers((None::<Option<u8>>, Some(Some(1)), Some(vec![()]), Marker)).await;
    delivers([Some(Shape::Unit), Some(Shape::Newtype(None::<u8>))]).await;
}

#[tokio::test]
async fn an_object_with_one_key_twice_is_refused() {
    let with = |key: &str| Flattened {
        id: 1,
        rest: BTreeMap::from([(key.to_owned(), json!({"id": {"id": 2}}))]),
    };
    refuses(with("id"), "same key").await;
    delivers([with("ID"), with("id ")]).await;
}

#[tokio::test]
async fn an_errors_cause_is_printed_once() {
    let error = queue()
        .await
        .add(Task::new("a", f64::NAN))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let whole = format!("{:#}", anyhow::Error::from(error.clone()));
    assert_eq!(
        (whole.matches("NaN").count(), whole),
        (1, error.to_string())
    );
}
