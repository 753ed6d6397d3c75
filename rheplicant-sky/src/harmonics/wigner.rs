//! Rotates the coefficients of one degree, for many rotations side by side.
//!
//! With `J` a quarter turn about y, `Rz(α) Ry(β) Rz(γ) = Rz(α + π/2) J Rz(β + π) J Rz(γ + π/2)`. Turns
//! about z are phases, so one Wigner matrix serves every rotation. It comes from the recursion of
//! Trapani & Navaza (2006).

use std::f64::consts::{FRAC_PI_2, PI};

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::{strided, strided_mut};
use crate::Rotation;

/// Arrays here have, for each order, a row of real parts and a row of imaginary parts, with a column
/// for each rotation.
pub(crate) struct Turner {
    columns: usize,
    /// `exp(i m angle)` for the three turns about z, in the order in which they are applied.
    phases: [Vec<f64>; 3],
    degree: usize,
    /// `d_mk(π/2)` for `k <= m`.
    triangle: Vec<f64>,
    /// The whole of it, doubled for `k > 0`. In each row the even `k` come before the odd.
    matrix: Vec<f64>,
    work: [Vec<f64>; 2],
}

impl Turner {
    pub fn new(lmax: usize, rotations: impl Iterator<Item = Rotation>) -> Self {
        let angles: Vec<_> = rotations.map(Rotation::euler).collect();
        let (columns, orders) = (angles.len(), lmax + 1);
        let phases = [(2, FRAC_PI_2), (1, PI), (0, FRAC_PI_2)].map(|(which, offset)| {
            let mut phases = vec![0.0; 2 * orders * columns];
            for (m, rows) in phases.chunks_exact_mut(2 * columns).enumerate() {
                for (column, angles) in angles.iter().enumerate() {
                    (rows[columns + column], rows[column]) =
                        (m as f64 * (angles[which] + offset)).sin_cos();
                }
            }
            phases
        });
        let [triangle, matrix] = [(); 2].map(|()| vec![0.0; orders * orders]);
        let work = [(); 2].map(|()| vec![0.0; 2 * orders * columns]);
        Self { columns, phases, degree: 0, triangle, matrix, work }
    }

    /// Readies the matrix of degree `l`.
    pub fn set_degree(&mut self, l: usize) {
        let (n, root) = (l + 1, |a: usize, b: usize| ((a * b) as f64).sqrt());
        let d = &mut self.triangle[..n * n];
        d[l * n] = (1..=l).map(|i| -((2 * i - 1) as f64 / (2 * i) as f64).sqrt()).product();
        for k in 1..=l {
            d[l * n + k] = -((l + 1 - k) as f64 / (l + k) as f64).sqrt() * d[l * n + k - 1];
        }
        for m in (1..=l).rev() {
            let (lower, upper) = d.split_at_mut(m * n);
            let (step, back) =
                (2.0 / root(l + m, l + 1 - m), root(l - m, l + m + 1) / root(l + m, l + 1 - m));
            // The top row has none above it, and `back` is zero there.
            let above = upper.get(n..n + m).unwrap_or(upper);
            for (k, out) in lower[(m - 1) * n..][..m].iter_mut().enumerate() {
                *out = step * f64::from(k as u32) * upper[k] - back * above[k];
            }
        }
        let column = |k: usize| k / 2 + k % 2 * n.div_ceil(2);
        let weight = |k: usize| if k == 0 { 1.0 } else { 2.0 };
        for m in 0..=l {
            for (k, value) in d[m * n..][..=m].iter().enumerate() {
                self.matrix[m * n + column(k)] = weight(k) * value;
                self.matrix[k * n + column(m)] = [1.0, -1.0][(m - k) % 2] * weight(m) * value;
            }
        }
        self.degree = l;
    }

    /// Rotates each column, after `fill` has written the real and imaginary parts of each order.
    /// Returns the same two rows of each order.
    pub fn turn(
        &mut self,
        mut fill: impl FnMut(usize, &mut [f64], &mut [f64]),
    ) -> impl Iterator<Item = (&[f64], &[f64])> {
        let (n, columns) = (self.degree + 1, self.columns);
        let [mut now, mut next] = self.work.each_mut().map(|work| &mut work[..2 * n * columns]);
        for (m, rows) in now.chunks_exact_mut(2 * columns).enumerate() {
            let (re, im) = rows.split_at_mut(columns);
            fill(m, re, im);
        }
        now[columns..2 * columns].fill(0.0);
        for phases in &self.phases[..2] {
            about_z(now, phases, columns);
            // Real parts mix only where `l + m + k` is even, and imaginary parts where it is odd.
            for (parity, part) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let other = (self.degree + parity + part) % 2;
                let [rows, inner] = [parity, other].map(|first| (n - first).div_ceil(2));
                matmul(
                    strided_mut(next, (2 * parity + part) * columns, [rows, columns], 4 * columns),
                    Accum::Replace,
                    strided(&self.matrix, parity * n + other * n.div_ceil(2), [rows, inner], 2 * n),
                    strided(now, (2 * other + part) * columns, [inner, columns], 4 * columns),
                    1.0,
                    Par::Seq,
                );
            }
            std::mem::swap(&mut now, &mut next);
        }
        about_z(now, &self.phases[2], columns);
        now.chunks_exact(2 * columns).map(move |rows| rows.split_at(columns))
    }
}

fn about_z(values: &mut [f64], phases: &[f64], columns: usize) {
    for (rows, phases) in values.chunks_exact_mut(2 * columns).zip(phases.chunks_exact(2 * columns))
    {
        let ((re, im), (cos, sin)) = (rows.split_at_mut(columns), phases.split_at(columns));
        for ((re, im), (cos, sin)) in re.iter_mut().zip(im).zip(cos.iter().zip(sin)) {
            (*re, *im) = (*re * cos + *im * sin, *im * cos - *re * sin);
        }
    }
}
