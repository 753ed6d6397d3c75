//! The pass back over the filter's tape, which gives the smoother and the gradient alike.
//!
//! It carries the gradient `r` of the later values' log-likelihood by the state's mean, and minus
//! its Hessian, `N` (Durbin & Koopman 2012, section 4.4). Unlike the textbook smoother it inverts
//! no covariance, so a state may be partly known.

use super::small::{matrix, product, sum, symmetric, vector};
use super::{Derivatives, Kalman, StateSpace, carve};

impl Kalman {
    pub(super) fn backward<const SMOOTH: bool>(
        &mut self,
        model: &impl StateSpace,
        mut each: impl FnMut(usize, &[f64], &[f64]),
        derivatives: &mut impl Derivatives,
    ) {
        let (n, steps, mut tape) = (model.dim(), model.steps(), &self.tape[..]);
        let ([r, row, side], [curvature, a, q, work, first, second]) = carve(&mut self.scratch, n);
        let mut pop = |len: usize| {
            let last;
            (tape, last) = tape.split_at(tape.len() - len);
            last
        };
        for step in (0..steps).rev() {
            let (mean, covariance) = pop(n + n * n).split_at(n);
            if step + 1 < steps {
                model.transition(step + 1, a, q);
                if !SMOOTH {
                    by_covariance(n, second, r, curvature);
                    product(n, work, a, covariance);
                    matrix(n, first, |i, j, _| {
                        r[i] * mean[j] + 2.0 * sum(n, |k| second[i * n + k] * work[k * n + j])
                    });
                    derivatives.transition(step + 1, a, first, second);
                }
                vector(n, side, |i| sum(n, |k| a[k * n + i] * r[k]));
                vector(n, r, |i| side[i]);
                product(n, work, curvature, a);
                symmetric(n, curvature, |i, j, _| sum(n, |k| a[k * n + i] * work[k * n + j]));
            }
            if SMOOTH {
                vector(n, side, |i| mean[i] + sum(n, |k| covariance[i * n + k] * r[k]));
                product(n, work, curvature, covariance);
                symmetric(n, first, |i, j, _| {
                    covariance[i * n + j] - sum(n, |k| covariance[i * n + k] * work[k * n + j])
                });
                each(step, side, first);
            }
            for index in (0..model.count(step)).rev() {
                let entry = pop(n + 2);
                let (gain, innovation, precision) = (&entry[..n], entry[n], entry[n + 1]);
                model.observation(step, index, row);
                vector(n, side, |i| sum(n, |k| curvature[i * n + k] * gain[k]));
                let pull = innovation * precision - sum(n, |k| gain[k] * r[k]);
                let weight = precision + sum(n, |k| gain[k] * side[k]);
                derivatives.observation(step, index, -pull, 0.5 * (pull * pull - weight));
                (0..n).for_each(|i| r[i] += row[i] * pull);
                symmetric(n, curvature, |i, j, old| {
                    old + row[i] * (weight * row[j] - side[j]) - side[i] * row[j]
                });
            }
        }
        by_covariance(n, second, r, curvature);
        derivatives.start(r, second);
    }
}

/// The gradient by the state's covariance.
#[inline(always)]
fn by_covariance(n: usize, out: &mut [f64], r: &[f64], curvature: &[f64]) {
    symmetric(n, out, |i, j, _| 0.5 * (r[i] * r[j] - curvature[i * n + j]));
}
