//! The HTTP API and the page.

use std::time::Duration;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::{StatusCode, header::CONTENT_TYPE, request::Parts};
use axum::response::sse::{Event, Sse};
use axum::response::{Html, IntoResponse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use crate::Stop;
use crate::error::{Error, Result};
use crate::orders::{Order, Orders, RequestKey, Stock};
use crate::view::SharedView;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const COUPON: &str = "SAVE10";
const EVENT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct Shop {
    orders: Orders,
    view: SharedView,
    stop: Stop,
}

pub fn router(orders: Orders, stop: Stop) -> Router {
    let script = ([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"));
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(script))
        .route("/view", get(view))
        .route("/events", get(events))
        .route("/stock", get(stock))
        .route("/orders", post(place))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/pay", post(pay))
        .route("/orders/{id}/extend", post(extend))
        .with_state(Shop {
            view: SharedView::new(orders.clone()),
            orders,
            stop,
        })
}

/// The numbers are read by hand, so that a wrong one gets a plain message and not the parser's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)] // A misspelt timeout must not become the default.
struct NewOrder {
    id: String,
    timeout_ms: Option<Value>,
    quantity: Option<Value>,
    coupon: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extension {
    by_ms: Value,
}

impl FromRequestParts<Shop> for RequestKey {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &Shop) -> Result<Self> {
        let rule = "an Idempotency-Key must have 1 to 128 ASCII characters";
        match request
            .headers
            .get("idempotency-key")
            .map(|key| key.to_str())
        {
            None => Ok(Self(None)),
            Some(Ok(key)) if (1..=128).contains(&key.len()) => Ok(Self(Some(key.to_owned()))),
            Some(_) => Err(Error::Invalid(rule)),
        }
    }
}

fn check_id(id: &str) -> Result<()> {
    let is_zero_width = |c| matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
    let is_blank = |c: char| c.is_whitespace() || c.is_control() || is_zero_width(c);
    match id {
        _ if id.chars().all(is_blank) => Err(Error::Invalid("the id must not be blank")),
        _ if id.len() > 128 => Err(Error::Invalid("the id must have at most 128 bytes")),
        // Clients drop these from a URL's path, so such an order could never be paid.
        "." | ".." => Err(Error::Invalid("the id must not be `.` or `..`")),
        _ => Ok(()),
    }
}

fn read_quantity(number: Value) -> Result<u32> {
    let quantity = number.as_u64().and_then(|whole| whole.try_into().ok());
    let rule = "the quantity must be a whole number from 1 up to the stock";
    quantity.filter(|&n| n > 0).ok_or(Error::Invalid(rule))
}

fn read_millis(number: Value) -> Result<Duration> {
    let rule = "the time must be a whole number of milliseconds, from 0 up to 10 years";
    (number.as_u64().map(Duration::from_millis)).ok_or(Error::Invalid(rule))
}

async fn place(
    State(shop): State<Shop>,
    key: RequestKey,
    Json(new): Json<NewOrder>,
) -> Result<impl IntoResponse> {
    check_id(&new.id)?;
    if new.coupon.as_ref().is_some_and(|code| code != COUPON) {
        return Err(Error::Invalid("the only coupon is SAVE10"));
    }
    let wait = new.timeout_ms.map_or(Ok(DEFAULT_TIMEOUT), read_millis)?;
    let quantity = new.quantity.map_or(Ok(1), read_quantity)?;
    (shop
        .orders
        .place(new.id.clone(), wait, quantity, new.coupon, key))
    .await?;
    Ok((StatusCode::CREATED, Json(shop.orders.find(new.id).await?)))
}

async fn pay(State(shop): State<Shop>, Path(id): Path<String>) -> Result<Json<Order>> {
    shop.orders.pay(id.clone()).await?;
    shop.orders.find(id).await.map(Json)
}

async fn extend(
    State(shop): State<Shop>,
    Path(id): Path<String>,
    key: RequestKey,
    Json(Extension { by_ms }): Json<Extension>,
) -> Result<Json<Order>> {
    let by = read_millis(by_ms)?;
    shop.orders.extend(id.clone(), by, key).await?;
    shop.orders.find(id).await.map(Json)
}

async fn show(State(shop): State<Shop>, Path(id): Path<String>) -> Result<Json<Order>> {
    shop.orders.find(id).await.map(Json)
}

async fn stock(State(shop): State<Shop>) -> Result<Json<Stock>> {
    shop.orders.database.read(Stock::read).await.map(Json)
}

async fn view(State(shop): State<Shop>) -> Result<impl IntoResponse> {
    let json = shop.view.json().await?;
    Ok(([(CONTENT_TYPE, "application/json")], json))
}

/// Each event is the whole view, so a client that missed some or reconnected is right again at once.
async fn events(State(shop): State<Shop>) -> impl IntoResponse {
    let views = stream::unfold(shop.view, |view| async {
        sleep(EVENT_INTERVAL).await;
        let event = view.json().await.map(|json| Event::default().data(json));
        Some((event, view))
    });
    Sse::new(views.take_until(shop.stop.wait()))
}
