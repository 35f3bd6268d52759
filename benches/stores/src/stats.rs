//! Percentiles.

/// By nearest rank, so the result is always one of the samples. There must be at least one.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}
