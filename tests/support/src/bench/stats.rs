//! Percentiles.

/// By nearest rank, so the result is always one of the samples. There must be at least one.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

/// The median of one of the figures that each round gave.
pub fn median_of<const N: usize>(rounds: &[[f64; N]], index: usize) -> f64 {
    let samples: Vec<_> = rounds.iter().map(|round| round[index]).collect();
    percentile(&samples, 50)
}
