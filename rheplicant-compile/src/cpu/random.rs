//! Random draws in loops that vectorise.

use crate::number::random::{
    EDGE, central_quantile, halves, quantile_arguments, tail_quantile, threefry, unit,
};
use crate::program::Draw;

/// A call of [`fill`], to be compiled for each instruction set.
pub(crate) struct Fill<'a> {
    pub draw: Draw,
    pub key: [u32; 2],
    pub first: u64,
    pub values: &'a mut [f64],
}

impl pulp::WithSimd for Fill<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        fill(self.draw, self.key, self.first, self.values);
    }
}

/// Writes the draws numbered from `first`.
#[inline(always)]
pub(crate) fn fill(draw: Draw, key: [u32; 2], first: u64, values: &mut [f64]) {
    const BATCH: usize = 128;
    for (batch, values) in values.chunks_mut(BATCH).enumerate() {
        let first = first + (batch * BATCH) as u64;
        // The words get a loop of their own, so that it runs in 32-bit lanes.
        let (mut high, mut low) = ([0u32; BATCH], [0u32; BATCH]);
        for i in 0..values.len() {
            [high[i], low[i]] = threefry(key, halves(first + i as u64));
        }
        for ((value, high), low) in values.iter_mut().zip(high).zip(low) {
            *value = unit([high.into(), low.into()]);
        }
        if draw == Draw::Normal {
            to_normal::<BATCH>(values);
        }
    }
}

/// Replaces at most `N` uniform draws by the normal draws with those quantiles.
#[inline(always)]
fn to_normal<const N: usize>(values: &mut [f64]) {
    let (mut signed, mut logs) = ([0.0; N], [0.0; N]);
    for ((&u, x), w) in values.iter().zip(&mut signed).zip(&mut logs) {
        (*x, *w) = quantile_arguments(u);
    }
    let mut outliers = false;
    for ((value, &x), &w) in values.iter_mut().zip(&signed).zip(&logs) {
        *value = central_quantile(x, w);
        outliers |= w >= EDGE;
    }
    if outliers {
        for (i, value) in values.iter_mut().enumerate().filter(|&(i, _)| logs[i] >= EDGE) {
            *value = tail_quantile(signed[i], logs[i]);
        }
    }
}
