//! The guide's recipe, from a request's `traceparent` to the span of the handler.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use duewheel::tasks::{Options, Store, Task};
use duewheel_support::postgres_server::Database;
use duewheel_support::wait::{PATIENCE, until_within};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::with_opentelemetry::{add_traced, expire};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[derive(Debug, Clone, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Exported {
    fn named(&self, name: &str) -> Option<SpanData> {
        (self.0.lock().unwrap().iter())
            .find(|span| span.name == name)
            .cloned()
    }
}

#[tokio::test]
async fn the_handler_joins_the_trace_of_the_request_after_a_restart() {
    let (spans, database) = (Exported::default(), Database::create());
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(spans.clone())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    // For the whole process, since a span that another test met first would stay switched off.
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    let open = async || {
        let store = Store::open(&database.url()).await.unwrap();
        store.queue("orders", Options::default()).await.unwrap()
    };

    let headers = HashMap::from([(
        "traceparent".to_owned(),
        format!("00-{TRACE}-00f067aa0ba902b7-01"),
    )]);
    let request = tracing::info_span!("POST /orders");
    request
        .set_parent(TraceContextPropagator::new().extract(&headers))
        .unwrap();
    add_traced(&open().await, Task::new("A1", 2))
        .instrument(request)
        .await
        .unwrap();

    let has_run = until_within(PATIENCE, async || spans.named("expire order").is_some());
    open().await.worker().run_until(has_run, expire).await;
    let [request, handler] =
        ["POST /orders", "expire order"].map(|name| spans.named(name).unwrap());
    assert_eq!(handler.span_context.trace_id().to_string(), TRACE);
    assert_eq!(handler.parent_span_id, request.span_context.span_id());
}
