//! A partner's server on a loopback port, and the client that calls it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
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

/// How the partner treats a notification.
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
pub struct Partner {
    client: Client<HttpConnector, String>,
    url: String,
    /// How long it has to answer.
    patience: Duration,
}

impl Partner {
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

    /// A crash can repeat a notification, so it carries the id by which a partner would drop that.
    pub async fn notify(&self, payment: &Payment) -> Result<StatusCode> {
        let request = Request::post(&self.url)
            .header("content-type", "application/json")
            .body(serde_json::to_string(payment)?)?;
        let answer = timeout(self.patience, self.client.request(request)).await;
        Ok(answer.context("the partner did not answer")??.status())
    }
}

async fn answer(flaky_requests: State<Arc<AtomicU32>>, Json(payment): Json<Payment>) -> StatusCode {
    tracing::info!(id = payment.id, behavior = ?payment.partner, "the partner got a request");
    match payment.partner {
        Behavior::Healthy => StatusCode::OK,
        Behavior::Flaky => match flaky_requests.fetch_add(1, Ordering::Relaxed) % 3 {
            2 => StatusCode::OK,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        },
        Behavior::Down => StatusCode::SERVICE_UNAVAILABLE,
        Behavior::Gone => StatusCode::GONE,
        Behavior::Hanging => std::future::pending().await,
    }
}
