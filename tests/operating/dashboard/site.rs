//! A store with its admin, for one case.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::middleware::from_fn_with_state;
use duewheel::admin::{Admin, Login};
use duewheel::tasks::{Options, State, Store, Task, TaskQueue};
use duewheel_support::browser::Page;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::gateway::{self, Gateway};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const WAITING: &str = "#queue=orders&state=waiting";
pub const DEAD: &str = "#queue=orders&state=dead";

pub struct Site {
    pub store: Store,
    /// `orders`, in which `order-1` to `order-3` are waiting.
    pub queue: TaskQueue<Value>,
    /// The admin is at `/admin`, and a read-only one at `/api/look`.
    pub url: String,
    pub gateway: Arc<Gateway>,
}

impl Site {
    pub async fn start() -> Self {
        Self::on("memory:").await
    }

    pub async fn on(store_url: &str) -> Self {
        let store = Store::open(store_url).await.unwrap();
        store.set_instance("web-1").unwrap();
        let gateway = Arc::<Gateway>::default();
        let admin = || Admin::new(store.clone(), Login::external());
        let app = axum::Router::new()
            .nest_service("/admin", admin().allow_changes())
            .nest_service("/api/look", admin())
            .layer(from_fn_with_state(gateway.clone(), gateway::pass));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        let queue = store.queue("orders", options()).await.unwrap();
        queue.add_all((1..=3).map(order)).await.unwrap();
        Self {
            store,
            queue,
            url,
            gateway,
        }
    }

    pub async fn open(&self, name: &str) -> TaskQueue<Value> {
        self.store.queue(name, options()).await.unwrap()
    }

    /// As following a link does. Only the first visit loads the page.
    pub async fn visit(&self, page: &Page, place: &str) {
        let url = format!("{}/admin{place}", self.url);
        page.browser.goto(&url).await.unwrap();
    }

    pub async fn state(&self, id: &str) -> Option<State> {
        Some(self.queue.status(id).await.unwrap()?.state)
    }

    pub async fn due(&self, id: &str) -> SystemTime {
        self.queue.status(id).await.unwrap().unwrap().due
    }
}

pub fn now_ms() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

fn options() -> Options {
    Options::default().lease(HOUR)
}

pub fn task(id: impl Into<String>) -> Task<Value> {
    Task::new(id.into(), json!({"items": 2}))
}

pub fn order(number: u32) -> Task<Value> {
    task(format!("order-{number}")).after(HOUR)
}

pub fn late(id: impl Into<String>, by: Duration) -> Task<Value> {
    task(id).at(SystemTime::now() - by)
}

pub async fn bury(queue: &TaskQueue<Value>, task: Task<Value>, reason: &str) {
    queue.add(task.priority(9)).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    lease.bury(reason).await.unwrap();
}
