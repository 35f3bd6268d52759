//! Takes tasks through a `Worker` and a `Consumer` side by side, and drops both on request.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::signal::unix::Signal;
use tokio::time::timeout;

use super::context::Context;
use super::handler::{Source, handle};

/// Shorter than many handlers, so that a shutdown gives tasks back.
const GRACE: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// A `next()` that takes longer is dropped, and another is started.
const NEXT_LIMIT: Duration = Duration::from_millis(25);
const CALLS_TO_DROP: u32 = 5;

pub async fn run(
    context: &Arc<Context>,
    shutdown: impl Future<Output = ()>,
    mut drop_requests: Signal,
) {
    let shutdown = shutdown.shared();
    loop {
        tokio::select! {
            () = work(context.clone(), shutdown.clone()) => return,
            () = consume(context) => {}
            _ = drop_requests.recv() => {
                context.calls_to_drop.store(CALLS_TO_DROP, SeqCst);
                // If this claims a task, the handler never sees it.
                drop(context.queue.claim().now_or_never());
            }
        }
    }
}

async fn work(context: Arc<Context>, shutdown: impl Future) {
    let worker = context
        .queue
        .worker()
        .shutdown_grace(GRACE)
        .retry_delays([RETRY_DELAY]);
    let handler = move |lease| {
        let context = context.clone();
        async move { handle(&context, lease, Source::Worker).await }
    };
    worker.run_until(shutdown, handler).await;
}

async fn consume(context: &Context) {
    let mut consumer = context.queue.consumer();
    loop {
        match timeout(NEXT_LIMIT, consumer.next()).await {
            Ok(Some(Ok(lease))) => _ = handle(context, lease, Source::Consumer).await,
            Ok(Some(Err(error))) => assert!(error.is_unavailable(), "could not claim: {error}"),
            Ok(None) => panic!("the consumer ended while the store was open"),
            Err(_) => {}
        }
    }
}
