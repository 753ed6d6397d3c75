//! Linear interpolation that never extrapolates.

use std::ops::{Add, Mul};

/// A target that the known points do not reach.
pub struct Outside {
    pub target: f64,
    pub overshoot: f64,
}

/// `value(i)`, known at `known[i]`, at each of `targets`. `known` rises strictly and is not empty.
/// A target that misses an end by no more than rounding takes the value there.
pub fn interpolate<T: Add<Output = T> + Mul<f64, Output = T>>(
    known: &[f64],
    value: impl Fn(usize) -> T,
    targets: &[f64],
) -> Result<Vec<T>, Outside> {
    let (low, high) = (known[0], known[known.len() - 1]);
    let largest = low.abs().max(high.abs());
    let slack = 1e-9 * (high - low) + 4.0 * (largest.next_up() - largest);
    let at = |&target: &f64| {
        let overshoot = (low - target).max(target - high);
        if overshoot > slack || target.is_nan() {
            return Err(Outside { target, overshoot });
        }
        Ok(match known.partition_point(|&x| x <= target) {
            0 => value(0),
            above if above == known.len() => value(above - 1),
            above => {
                let part = (target - known[above - 1]) / (known[above] - known[above - 1]);
                value(above - 1) * (1.0 - part) + value(above) * part
            }
        })
    };
    targets.iter().map(at).collect()
}
