use std::time::Duration;

use axum::{Router, routing::get};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

/// Call this first in `main`.
pub fn install() -> Result<PrometheusHandle, BuildError> {
    let seconds = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
    let builder = PrometheusBuilder::new().set_buckets(&seconds)?;
    builder.install_recorder()
}

/// Merge this into your router.
pub fn routes(prometheus: PrometheusHandle) -> Router {
    let upkeep = prometheus.clone();
    // Without this, the exporter keeps every sample until the next scrape.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Router::new().route("/metrics", get(async move || prometheus.render()))
}
