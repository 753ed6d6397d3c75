//! What operators need to know of a grid's axes.

pub(crate) use rheplicant::slices::extent;
use rheplicant::{Error, Result, State};

/// The distance from each value to the next.
pub(crate) fn steps(axis: &[f64]) -> impl Iterator<Item = f64> {
    axis.windows(2).map(|pair| (pair[1] - pair[0]).abs())
}

/// The median step, if there is a step.
pub(crate) fn usual_step(axis: &[f64]) -> Option<f64> {
    let mut steps: Vec<_> = steps(axis).collect();
    steps.sort_unstable_by(f64::total_cmp);
    let last = steps.len().checked_sub(1)?;
    Some((steps[last / 2] + steps[last.div_ceil(2)]) / 2.0)
}

/// The usual time from one sample to the next.
pub(crate) fn cadence(time: &[f64]) -> Result<f64> {
    usual_step(time).filter(|&step| step > 0.0).ok_or_else(|| {
        Error::setting("the time axis", "without a step", "two or more different times")
    })
}

/// `ln(freq / ref_freq)` for each channel.
pub fn log_ratios(state: &State, ref_freq: f64) -> Result<Vec<f64>> {
    Error::require_positive("ref_freq", ref_freq)?;
    let log =
        |&freq: &f64| Ok((Error::require_positive("a channel's frequency", freq)? / ref_freq).ln());
    state.grid().freq().iter().map(log).collect()
}
