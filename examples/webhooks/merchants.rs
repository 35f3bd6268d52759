//! A server on a loopback port that plays every merchant, and the client that calls it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::{Json, Router, routing::post};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::Payment;

/// How the merchant treats a notification.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Behavior {
    Healthy,
    /// Fails two requests in three.
    Flaky,
    /// Fails every request.
    Down,
    /// Refuses for good.
    Gone,
    /// Never answers.
    Hanging,
}

#[derive(Clone)]
pub struct Merchants {
    client: Client<HttpConnector, String>,
    url: String,
    /// How long a merchant has to answer.
    patience: Duration,
}

impl Merchants {
    pub async fn start(patience: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/", listener.local_addr()?);
        let app = Router::new().route("/", post(answer).with_state(Arc::default()));
        tokio::spawn(axum::serve(listener, app).into_future());
        let client = Client::builder(TokioExecutor::new()).build_http();
        Ok(Self {
            client,
            url,
            patience,
        })
    }

    /// A crash can repeat a notification, so it carries the id by which a merchant would drop that.
    pub async fn notify(&self, payment: &Payment) -> Result<StatusCode> {
        let request = Request::post(&self.url)
            .header("content-type", "application/json")
            .body(serde_json::to_string(payment)?)?;
        let answer = timeout(self.patience, self.client.request(request)).await;
        Ok(answer.context("the merchant did not answer")??.status())
    }
}

/// How many flaky requests each merchant has had.
type Counts = State<Arc<Mutex<HashMap<String, u32>>>>;

async fn answer(counts: Counts, Json(payment): Json<Payment>) -> StatusCode {
    let Payment {
        id,
        merchant,
        behavior,
    } = payment;
    tracing::info!(id, merchant, ?behavior, "a merchant got a request");
    match behavior {
        Behavior::Healthy => StatusCode::OK,
        Behavior::Flaky => {
            let mut counts = counts.lock().unwrap();
            let count = counts.entry(merchant).or_default();
            *count += 1;
            match *count % 3 {
                0 => StatusCode::OK,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            }
        }
        Behavior::Down => StatusCode::SERVICE_UNAVAILABLE,
        Behavior::Gone => StatusCode::GONE,
        Behavior::Hanging => std::future::pending().await,
    }
}
