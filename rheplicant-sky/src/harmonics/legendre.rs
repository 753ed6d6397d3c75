//! The sums over latitude: for one order `m`, matrix products with the Legendre functions.
//!
//! A ring and its mirror image differ only in the sign of the terms with odd `l - m`. So only the
//! northern rings are tabulated, and even and odd terms are summed apart.

use std::f64::consts::PI;
use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::{strided, strided_mut};
use crate::healpix::Ring;

/// The functions are held times 2^400. Then `sin^m`, where their recursion starts, stays a normal
/// number on every ring that an order reaches.
pub(super) const SCALE: f64 = f64::from_bits((1023 + 400) << 52);
/// The most rings in one table, which stays in the second-level cache.
const BAND: usize = 64;

/// By how much `m` must pass `l sin θ` for a function to be under 1e-16.
fn margin(order: f64) -> f64 {
    11.0 * order.cbrt() + 8.0
}

pub(super) struct Legendre {
    lmax: usize,
    rings: Vec<Ring>,
    cos: Vec<f64>,
    /// The highest order that matters on each ring.
    pub reach: Vec<usize>,
    /// For each order, the function of the lowest degree on each ring.
    starts: Vec<f64>,
    /// For each order, `c` in `λ_l = c_l (cos θ λ_(l-1) - λ_(l-2) / c_(l-1))` and `c_l / c_(l-1)`.
    steps: Vec<Vec<[f64; 2]>>,
}

impl Legendre {
    /// `rings` run from the pole to the equator.
    pub fn new(rings: Vec<Ring>, lmax: usize) -> Self {
        let mut starts = vec![SCALE / (4.0 * PI).sqrt(); rings.len()];
        for m in 1..=lmax {
            let factor = -((2 * m + 1) as f64 / (2 * m) as f64).sqrt();
            for ring in &rings {
                starts.push(factor * ring.sin * starts[starts.len() - rings.len()]);
            }
        }
        let steps = |m: usize| {
            let step = |last: &mut f64, l: usize| {
                let c = ((4 * l * l - 1) as f64 / (l * l - m * m) as f64).sqrt();
                Some([c, c / std::mem::replace(last, c)])
            };
            (m + 1..=lmax).scan(f64::INFINITY, step).collect()
        };
        let reach = |ring: &Ring| {
            let turning = (lmax as f64 + 0.5) * ring.sin;
            lmax.min((turning + margin(turning)) as usize)
        };
        Self {
            cos: rings.iter().map(|ring| ring.cos).collect(),
            reach: rings.iter().map(reach).collect(),
            steps: (0..=lmax).map(steps).collect(),
            lmax,
            rings,
            starts,
        }
    }

    /// The rings that order `m` reaches, in bands.
    pub fn bands(&self, m: usize) -> impl Iterator<Item = Range<usize>> {
        let (first, end) = (self.reach.partition_point(|&reach| reach < m), self.rings.len());
        (first + 1..=end)
            .rev()
            .step_by(BAND)
            .map(move |end| end.saturating_sub(BAND).max(first)..end)
    }

    /// Writes the scaled functions of order `m`: a row for each degree, a column for each ring.
    pub fn tabulate(&self, m: usize, band: Range<usize>, table: &mut Vec<f64>) {
        let width = band.len();
        table.resize(table.len().max((self.lmax + 1 - m) * width), 0.0);
        table[..width].copy_from_slice(&self.starts[m * self.rings.len()..][band.clone()]);
        pulp::Arch::new().dispatch(Recursion {
            table,
            cos: &self.cos[band],
            steps: &self.steps[m],
        });
    }

    /// For even and for odd `l - m`: the first row of a band's table that matters, and how many do.
    fn rows(&self, m: usize, band: &Range<usize>) -> [(usize, usize); 2] {
        let lowest = (m as f64 - margin(m as f64)) / self.rings[band.end - 1].sin - 0.5;
        let skipped = (lowest as usize).clamp(m, self.lmax) - m;
        [0, 1].map(|parity| {
            let first = skipped / 2 * 2 + parity;
            (first, (self.lmax + 1 - m).saturating_sub(first).div_ceil(2))
        })
    }

    /// Adds to `sums`, which has a row for each degree, the sums over the rings. Ring `r` has a row
    /// of even terms and then one of odd terms at `rings[r * stride]`.
    pub fn analyse(
        &self,
        m: usize,
        rings: &[f64],
        stride: usize,
        sums: &mut [f64],
        table: &mut Vec<f64>,
    ) {
        let columns = sums.len() / (self.lmax + 1 - m);
        for band in self.bands(m) {
            self.tabulate(m, band.clone(), table);
            let width = band.len();
            for (parity, (first, count)) in self.rows(m, &band).into_iter().enumerate() {
                matmul(
                    strided_mut(sums, first * columns, [count, columns], 2 * columns),
                    Accum::Add,
                    strided(table, first * width, [count, width], 2 * width),
                    strided(
                        rings,
                        band.start * stride + parity * columns,
                        [width, columns],
                        stride,
                    ),
                    SCALE.recip(),
                    Par::Seq,
                );
            }
        }
    }

    /// The transpose: writes the two rows of each ring that the order reaches, end to end.
    pub fn synthesise(&self, m: usize, terms: &[f64], rings: &mut [f64], table: &mut Vec<f64>) {
        let columns = terms.len() / (self.lmax + 1 - m);
        for band in self.bands(m) {
            self.tabulate(m, band.clone(), table);
            let width = band.len();
            for (parity, (first, count)) in self.rows(m, &band).into_iter().enumerate() {
                let start = (2 * band.start + parity) * columns;
                matmul(
                    strided_mut(rings, start, [width, columns], 2 * columns),
                    Accum::Replace,
                    strided(table, first * width, [count, width], 2 * width).transpose(),
                    strided(terms, first * columns, [count, columns], 2 * columns),
                    SCALE.recip(),
                    Par::Seq,
                );
            }
        }
    }
}

/// Fills a table from its first row. The compiler vectorises it across the rings.
struct Recursion<'a> {
    table: &'a mut [f64],
    cos: &'a [f64],
    steps: &'a [[f64; 2]],
}

impl pulp::WithSimd for Recursion<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        let mut rows = self.table.chunks_exact_mut(self.cos.len());
        let Some(first) = rows.next() else { return };
        let (mut last, mut before) = (&*first, &*first);
        for (row, &[c, ratio]) in rows.zip(self.steps) {
            for ((value, cos), (last, before)) in
                row.iter_mut().zip(self.cos).zip(last.iter().zip(before))
            {
                *value = c * cos * last - ratio * before;
            }
            (last, before) = (row, last);
        }
    }
}
