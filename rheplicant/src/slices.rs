//! Small operations on plain lists of numbers, which the crates of the workspace share.

use std::borrow::Borrow;

use pulp::Arch;
pub use rheplicant_compile::zeros;

use crate::Stream;

/// From this length it pays to choose the widest SIMD. The choice never changes a result.
const LONG: usize = 48;

/// The sum of products, over the length of the shorter list.
#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let (a, b) = (&a[..len], &b[..len]);
    if len < LONG { dot_in::<4>(a, b) } else { Arch::new().dispatch(|| dot_in::<16>(a, b)) }
}

/// With `N` running sums, so that the additions need not wait for each other.
#[inline(always)]
fn dot_in<const N: usize>(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<N>(), b.as_chunks::<N>());
    let (mut sums, mut count) = ([0.0; N], N);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..N {
            sums[lane] += a[lane] * b[lane];
        }
    }
    while count > 1 {
        count /= 2;
        for lane in 0..count {
            sums[lane] += sums[lane + count];
        }
    }
    a_rest.iter().zip(b_rest).fold(sums[0], |sum, (a, b)| sum + a * b)
}

/// `y += scale * x`, over the length of the shorter list.
#[inline]
pub fn add_scaled(y: &mut [f64], scale: f64, x: &[f64]) {
    let is_long = x.len() >= LONG;
    let mut add = || y.iter_mut().zip(x).for_each(|(y, x)| *y += scale * x);
    if is_long { Arch::new().dispatch(add) } else { add() }
}

/// The lists end to end.
pub fn joined(lists: Vec<Vec<f64>>) -> Vec<f64> {
    let mut all = zeros(lists.iter().map(Vec::len).sum());
    all.clear();
    lists.into_iter().for_each(|list| all.extend_from_slice(&list));
    all
}

/// The largest absolute value, or NaN if there is one.
#[inline]
pub fn largest(values: &[f64]) -> f64 {
    // The bits of a magnitude sort as it does, with NaN above infinity, and this vectorises.
    f64::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

/// The place of the greatest value.
pub fn highest(values: &[f64]) -> usize {
    values.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(index, _)| index)
}

/// The lowest and the highest value, leaving out NaN. With no values, neither is finite.
pub fn extent(values: impl IntoIterator<Item: Borrow<f64>>) -> [f64; 2] {
    let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
    values.into_iter().map(|value| *value.borrow()).fold([f64::INFINITY, f64::NEG_INFINITY], widen)
}

/// The logarithm of the sum of the exponentials.
#[inline]
pub fn log_sum_exp(logs: &[f64]) -> f64 {
    let most = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if most.is_finite() {
        most + logs.iter().map(|log| (log - most).exp()).sum::<f64>().ln()
    } else {
        most
    }
}

/// `N` different places in a list of `count` items, which must be at least `N`.
pub fn pick<const N: usize>(stream: &mut Stream, count: usize) -> [usize; N] {
    loop {
        let picks = [(); N].map(|()| (stream.uniform() * count as f64) as usize);
        if (1..N).all(|at| !picks[..at].contains(&picks[at])) {
            return picks;
        }
    }
}

/// Puts `items` in a random order.
pub fn shuffle<T>(items: &mut [T], stream: &mut Stream) {
    for last in (1..items.len()).rev() {
        let [other] = pick(stream, last + 1);
        items.swap(last, other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_product_ends_with_the_shorter_list() {
        let counts: Vec<f64> = (1..=99).map(f64::from).collect();
        for len in 0..=99 {
            let squares = (len * (len + 1) * (2 * len + 1) / 6) as f64;
            assert_eq!(dot(&counts[..len], &counts), squares);
            assert_eq!(dot(&counts, &counts[..len]), squares);
        }
    }
}
