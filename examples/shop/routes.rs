//! The HTTP API and the page.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::Stop;
use crate::orders::{Error, Order, Orders, Result, Stock};
use crate::timeouts::Timeouts;

const DEFAULT_TIMEOUT_MS: u64 = 30 * 60 * 1000;
const COUPON: &str = "SAVE10";
/// The least time between two events, however busy the shop is.
const EVENT_GAP: Duration = Duration::from_millis(50);
/// How soon a page shows what another instance did.
const REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Shop {
    orders: Orders,
    timeouts: Timeouts,
    stop: Stop,
}

pub fn router(orders: Orders, timeouts: Timeouts, stop: Stop) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/events", get(events))
        .route("/stock", get(stock))
        .route("/orders", post(place))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/pay", post(pay))
        .route("/orders/{id}/extend", post(extend))
        .with_state(Shop {
            orders,
            timeouts,
            stop,
        })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)] // A misspelt timeout must not become the default.
struct NewOrder {
    id: String,
    timeout_ms: Option<u64>,
    quantity: Option<NonZeroU32>,
    coupon: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extension {
    by_ms: u64,
}

async fn place(State(shop): State<Shop>, Json(new): Json<NewOrder>) -> Response {
    let refuse = |rule| (StatusCode::UNPROCESSABLE_ENTITY, rule).into_response();
    // Clients drop "." and ".." from a URL's path, so such an order could never be paid.
    if matches!(new.id.as_str(), "" | "." | "..") || new.id.len() > 128 {
        return refuse("id must have 1 to 128 bytes and not be `.` or `..`");
    }
    if new.coupon.as_ref().is_some_and(|code| code != COUPON) {
        return refuse("the only coupon is SAVE10");
    }
    let wait = Duration::from_millis(new.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
    let quantity = new.quantity.map_or(1, NonZeroU32::get);
    // axum drops a handler whose client hangs up, which must not come between these two steps.
    let placing = tokio::spawn(async move {
        let order = (shop.orders.place(new.id, wait, quantity, new.coupon)).await?;
        shop.timeouts.add(&order).await;
        Ok::<_, Error>((StatusCode::CREATED, Json(order)))
    });
    placing.await.expect("it does not panic").into_response()
}

async fn pay(State(shop): State<Shop>, Path(id): Path<String>) -> Result<Json<Order>> {
    let order = shop.orders.pay(id).await?;
    shop.timeouts.cancel(&order).await;
    Ok(Json(order))
}

async fn extend(
    State(shop): State<Shop>,
    Path(id): Path<String>,
    Json(Extension { by_ms }): Json<Extension>,
) -> Result<Json<Order>> {
    let by = Duration::from_millis(by_ms);
    shop.orders.extend(id, by).await.map(Json)
}

async fn show(State(shop): State<Shop>, Path(id): Path<String>) -> Result<Json<Order>> {
    shop.orders.expire_if_due(id).await.map(Json)
}

async fn stock(State(shop): State<Shop>) -> Result<Json<Stock>> {
    shop.orders.stock().await.map(Json)
}

/// Each event is the whole view, so a page that missed some or reconnected is right again at once.
async fn events(State(Shop { orders, stop, .. }): State<Shop>) -> impl IntoResponse {
    let mut changes = orders.changes.subscribe();
    changes.mark_changed();
    let views = stream::unfold((orders, changes), |(orders, mut changes)| async {
        sleep(EVENT_GAP).await;
        let _ = timeout(REFRESH, changes.changed()).await;
        let event = orders.latest().await.map(|(left, latest)| {
            let view = json!({"stock": left.stock, "coupons": left.coupons, "orders": latest});
            Event::default().data(view.to_string())
        });
        Some((event, (orders, changes)))
    });
    Sse::new(views.take_until(stop.wait()))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Error::Unknown => StatusCode::NOT_FOUND,
            Error::Repeated | Error::Paid | Error::Lacking(_) => StatusCode::CONFLICT,
            Error::TooLate => StatusCode::GONE,
            Error::TooFar => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Database(_) => {
                tracing::warn!(error = %self, "a request failed");
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        (status, self.to_string()).into_response()
    }
}
