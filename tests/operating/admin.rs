//! The admin as an HTTP service: its guards, its paths and its cache.

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use duewheel::admin::{Admin, Login};
use duewheel::tasks::{Schedule, State, Task};
use duewheel_support::redis_server::Redis;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use serde_json::{Value, json};
use tower_service::Service;

const JSON: (&str, &str) = ("content-type", "application/json");

pub struct Answer {
    pub status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

async fn send(
    admin: &Admin,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: String,
) -> Answer {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("host", "shop.test");
    let request = (headers.iter()).fold(request, |request, (name, value)| {
        request.header(*name, *value)
    });
    let Ok(response) = admin.clone().call(request.body(body).unwrap()).await;
    let (head, body) = response.into_parts();
    let text = to_bytes(Body::new(body), usize::MAX).await.unwrap();
    Answer {
        status: head.status.as_u16(),
        headers: head.headers,
        text: String::from_utf8_lossy(&text).into_owned(),
    }
}

pub async fn get(admin: &Admin, path: &str) -> Answer {
    send(admin, "GET", path, &[], String::new()).await
}

pub async fn post(admin: &Admin, call: &str, body: Value) -> Answer {
    send(
        admin,
        "POST",
        &format!("/api/{call}"),
        &[JSON],
        body.to_string(),
    )
    .await
}

async fn open() -> (Fixture, Queue, Admin) {
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.jobs().await;
    put_in_every_state(&queue).await;
    let admin = Admin::new(fixture.store.clone(), Login::external()).allow_changes();
    (fixture, queue, admin)
}

#[tokio::test]
async fn nothing_is_served_without_the_password() {
    const SECRET: &str = "open:sesame-0123";
    let fixture = Fixture::open(Kind::Sqlite).await;
    put_in_every_state(&fixture.jobs().await).await;
    let login = Login::password(format!("{SECRET}\n")).unwrap();
    let admin = Admin::new(fixture.store.clone(), login).allow_changes();
    assert!(!format!("{admin:?}").contains("sesame"));

    let basic = |login: String| format!("Basic {}", BASE64_STANDARD.encode(login));
    let strangers = [
        String::new(),
        "Bearer ".to_owned(),
        "Basic ?".to_owned(),
        format!("Bearer {}", &SECRET[..15]),
        format!("Bearer {SECRET}4"),
        basic(format!("{SECRET}:")),
    ];
    for (method, path) in [
        ("GET", "/"),
        ("GET", "/?file=page.js"),
        ("GET", "/api/task?queue=jobs&id=Due"),
        ("POST", "/api/backup"),
        ("POST", "/api/pause"),
    ] {
        let ask = async |headers: &[(&str, &str)]| {
            send(
                &admin,
                method,
                path,
                headers,
                json!({"queue": "jobs"}).to_string(),
            )
            .await
        };
        let refusal = ask(&[JSON]).await;
        assert_eq!(
            (refusal.status, &refusal.json()["error"]["kind"]),
            (401, &json!("denied"))
        );
        assert_eq!(
            refusal.headers["www-authenticate"],
            "Basic realm=\"duewheel\""
        );
        for login in &strangers {
            assert_eq!(
                ask(&[JSON, ("authorization", login)]).await.status,
                401,
                "{login}"
            );
        }
        assert!(!fixture.jobs().await.stats().await.unwrap().paused);
        for login in [
            format!("bearer {SECRET}"),
            basic(format!("anyone:{SECRET}")),
        ] {
            assert_eq!(
                ask(&[JSON, ("authorization", &login)]).await.status,
                200,
                "{path}"
            );
        }
    }
}

#[test]
fn a_weak_password_is_refused_without_being_quoted() {
    for secret in ["", "hunter2", "hunter2         ", "hunter2 hunter2 hunter2"] {
        let error = Login::password(secret).unwrap_err();
        assert!(error.is_invalid_input() && !format!("{error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn it_answers_under_any_path_and_cannot_be_framed() {
    let (_fixture, _, admin) = open().await;
    for base in ["", "/admin", "/api/v1/queues/dashboard"] {
        let page = send(
            &admin,
            "GET",
            &format!("{base}/"),
            &[("accept", "text/html")],
            String::new(),
        )
        .await;
        assert!(page.text.starts_with("<!doctype html>"), "{base}");
        assert_eq!(page.headers["x-frame-options"], "DENY");
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.contains("frame-ancestors 'none'") && policy.contains("default-src 'none'"));
        assert!(
            get(&admin, &format!("{base}/?file=page.js"))
                .await
                .text
                .contains("fetch(")
        );
        assert_eq!(
            get(&admin, &format!("{base}/api/queues")).await.json(),
            json!({"queues": ["jobs"]})
        );
        assert_eq!(
            get(&admin, &format!("{base}/api/nothing")).await.status,
            404
        );
    }
}

#[tokio::test]
async fn nothing_changes_unless_it_is_allowed_and_asked_for_by_its_own_page() {
    let (fixture, queue, admin) = open().await;
    let (before, read_only) = (
        everything(&queue).await,
        Admin::new(fixture.store.clone(), Login::external()),
    );
    let strangers = [
        &[JSON, ("origin", "https://other.test")][..],
        &[JSON, ("origin", "null")],
        &[
            JSON,
            ("origin", "https://shop.test"),
            ("sec-fetch-site", "same-site"),
        ],
        &[("content-type", "text/plain")],
        &[],
    ];
    let (task, whole) = (
        json!({"queue": "jobs", "id": "Waiting"}),
        json!({"queue": "jobs"}),
    );
    let calls = [
        ("remove", &task),
        ("run-now", &task),
        ("cancel", &task),
        ("revive-all", &whole),
        ("pause", &whole),
    ];
    for (call, body) in calls {
        assert_eq!(post(&read_only, call, body.clone()).await.status, 403);
        assert_eq!(
            get(&admin, &format!("/api/{call}?queue=jobs&id=Waiting"))
                .await
                .status,
            404
        );
        for headers in strangers {
            let answer = send(
                &admin,
                "POST",
                &format!("/api/{call}"),
                headers,
                body.to_string(),
            )
            .await;
            assert_eq!(answer.status, 403, "{call} with {headers:?}");
        }
    }
    assert_eq!(everything(&queue).await, before);
    assert!(!queue.stats().await.unwrap().paused);

    let own = [JSON, ("origin", "http://shop.test")];
    assert_eq!(
        send(&admin, "POST", "/api/run-now", &own, task.to_string())
            .await
            .status,
        200
    );
    assert_eq!(state(&queue, "Waiting").await, Some(State::Due));
}

#[tokio::test(start_paused = true)]
async fn values_are_read_as_people_and_their_languages_write_them() {
    let (_fixture, queue, admin) = open().await;
    for (rule, outcome) in [
        ("keep_first", "new"),
        ("keep-first", "duplicate"),
        ("KeepBest", "duplicate"),
        ("REPLACE", "replaced"),
        ("Supersede", "replaced"),
    ] {
        let task = json!({"queue": "jobs", "id": "a", "payload": 1, "at_ms": 4_102_444_799_999.5, "on_duplicate": rule});
        assert_eq!(post(&admin, "add", task).await.json()["outcome"], outcome);
    }
    post(
        &admin,
        "postpone",
        json!({"queue": "jobs", "id": "a", "by_ms": 1500.0}),
    )
    .await;
    assert_eq!(status(&queue, "a").await.due, past(4_102_444_801_500));
    for (brief, has_payload) in [("True", false), ("1", false), ("FALSE", true), ("0", true)] {
        let page = get(
            &admin,
            &format!("/api/tasks?queue=jobs&state=Due&brief={brief}"),
        )
        .await;
        assert_eq!(page.json()["tasks"][0]["payload"].is_string(), has_payload);
    }
}

#[tokio::test]
async fn bad_requests_are_refused_by_name() {
    let (_fixture, queue, admin) = open().await;
    let deep: Value = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let add = |name: &str, value: Value| {
        let mut body = json!({"queue": "jobs", "id": "new", "payload": 1});
        body[name] = value;
        post(&admin, "add", body)
    };
    for (answer, naming) in [
        (
            get(&admin, "/api/tasks?queue=jobs&state=gone").await,
            "unknown state",
        ),
        (
            get(&admin, "/api/tasks?queue=jobs&state=due&limit=9999").await,
            "at most 250",
        ),
        (
            get(&admin, "/api/tasks?queue=jobs&state=due&cursor=x").await,
            "bad cursor",
        ),
        (
            get(&admin, "/api/task?queue=jobs").await,
            "missing field `id`",
        ),
        (add("delay_ms", json!(5)).await, "unknown field `delay_ms`"),
        (add("after_ms", json!(u64::MAX)).await, "100 years"),
        (add("at_ms", json!(u64::MAX)).await, "100 years"),
        (add("after_ms", json!(-1)).await, "negative"),
        (add("on_duplicate", json!("keep")).await, "keep_first"),
        (add("group", json!("x".repeat(513))).await, "1 to 512 bytes"),
        (add("payload", deep).await, "recursion limit"),
        (
            add("payload", json!("x".repeat(3 << 20))).await,
            "up to 2097152 bytes",
        ),
        (post(&admin, "backup", json!({})).await, "only a sqlite"),
    ] {
        assert!(
            answer.status == 400 && answer.text.contains(naming),
            "{}",
            answer.text
        );
    }
    assert_eq!(counts(&queue).await, [1; 5]);
}

#[tokio::test(start_paused = true)]
async fn large_payloads_shorten_a_page_unless_it_leaves_them_out() {
    let fixture = Fixture::open(Kind::Memory).await;
    let queue = fixture.jobs_with(lasting()).await;
    let large = |id: u8| Task::new(id.to_string(), "x".repeat(600_000));
    queue.add_all((0..9).map(large)).await.unwrap();
    let admin = Admin::new(fixture.store.clone(), Login::external());
    for (brief, lengths) in [(true, 8..=8), (false, 1..=2)] {
        let page = get(
            &admin,
            &format!("/api/tasks?queue=jobs&state=due&limit=8&brief={brief}"),
        )
        .await
        .json();
        let length = page["tasks"].as_array().unwrap().len();
        assert!(lengths.contains(&length), "{length} tasks");
        let next = page["next"].as_str().unwrap();
        let rest = get(
            &admin,
            &format!("/api/tasks?queue=jobs&state=due&cursor={next}"),
        )
        .await;
        assert_eq!(rest.json()["tasks"][0]["id"], length.to_string());
    }
}

#[tokio::test]
async fn schedules_come_whole_unless_a_page_is_asked_for() {
    let (_fixture, queue, admin) = open().await;
    for number in 0..300 {
        queue
            .schedule(&format!("{number:03}"), Schedule::every(FAR), number)
            .await
            .unwrap();
    }
    let whole = get(&admin, "/api/schedules?queue=jobs").await.json();
    assert_eq!(whole["schedules"], json!(queue.schedules().await.unwrap()));
    let page = get(&admin, "/api/schedules?queue=jobs&cursor=&brief=true")
        .await
        .json();
    assert_eq!(page["schedules"][0]["payload"], "");
    let (length, next) = (
        page["schedules"].as_array().unwrap().len(),
        page["next"].as_str().unwrap(),
    );
    let rest = get(&admin, &format!("/api/schedules?queue=jobs&cursor={next}"))
        .await
        .json();
    assert_eq!(rest["schedules"][0], whole["schedules"][length]);
}

#[tokio::test]
async fn many_tabs_cost_the_store_what_one_does() {
    let redis = Redis::start("");
    let store = duewheel::tasks::Store::open(&redis.url()).await.unwrap();
    add(&store.queue("jobs", lasting()).await.unwrap(), task("a")).await;
    let admin = Admin::new(store, Login::external());
    let tabs =
        futures::future::join_all((0..100).map(|_| get(&admin, "/api/stats?cached=true"))).await;
    assert!(
        tabs.iter()
            .all(|tab| tab.json()["queues"][0]["counts"]["due"] == 1)
    );
    let commands: redis::InfoDict = redis.ask("INFO commandstats");
    let scans: String = commands.get("cmdstat_scan").unwrap();
    assert!(scans.starts_with("calls=1,"), "{scans}");
}

#[tokio::test]
async fn it_does_not_upgrade_an_old_queue_even_in_a_service() {
    let format_1 = include_bytes!("../fixtures/redis-format-1.rdb");
    let redis = Redis::start_from(format_1);
    let store = duewheel::tasks::Store::open(&redis.url()).await.unwrap();
    store.queue::<u32>("orders", lasting()).await.unwrap();
    let stats = get(&Admin::new(store, Login::external()), "/api/stats")
        .await
        .json();
    assert_eq!(stats["queues"][0]["counts"]["dead"], 2);
    assert_eq!(stats["queues"][1]["error"]["kind"], "incompatible");
    assert_eq!(
        redis.ask::<u32>("HGET duewheel:{%C3%A9mails}:meta format"),
        1
    );
}
