use std::collections::HashMap;

use duewheel::tasks::{Added, Error, Lease, Task, TaskQueue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Call this in the request's span. The task takes that span's `traceparent` with it.
pub async fn add_traced(queue: &TaskQueue<u32>, mut task: Task<u32>) -> Result<Added, Error> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    for (name, value) in headers {
        task = task.header(name, value);
    }
    queue.add(task).await
}

/// The worker's handler. Its span joins the trace of the request that added the task.
pub async fn expire(lease: Lease<u32>) -> Result<(), Error> {
    let header = |name: &str| Some((name.to_owned(), lease.header(name)?.to_owned()));
    let headers = ["traceparent", "tracestate"].into_iter().filter_map(header);
    let request = TraceContextPropagator::new().extract(&HashMap::<_, _>::from_iter(headers));
    let span = info_span!("expire order", order = lease.id());
    // This fails only if traces are switched off.
    let _ = span.set_parent(request);
    let work = async {
        tracing::info!(items = lease.payload(), "releasing the stock");
        Ok(())
    };
    work.instrument(span).await
}
