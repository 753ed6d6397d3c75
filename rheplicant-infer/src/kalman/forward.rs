//! The filter.

use std::f64::consts::TAU;

use super::small::{matrix, product, sum, symmetric, vector};
use super::{Kalman, StateSpace, carve};

impl Kalman {
    pub(super) fn forward<const RECORD: bool>(
        &mut self,
        model: &impl StateSpace,
        mut each: impl FnMut(f64, f64),
    ) -> f64 {
        let (n, steps, tape) = (model.dim(), model.steps(), &mut self.tape);
        let ([mean, row, gain, side], [covariance, a, q, work]) = carve(&mut self.scratch, n);
        if RECORD {
            let seen: usize = (0..steps).map(|step| model.count(step)).sum();
            tape.clear();
            tape.reserve_exact(seen * (n + 2) + steps * (n + n * n));
        }
        model.start(mean, covariance);
        let (mut total, mut variances) = (0.0, 1.0);
        for step in 0..steps {
            if step > 0 {
                model.transition(step, a, q);
                vector(n, side, |i| sum(n, |k| a[i * n + k] * mean[k]));
                vector(n, mean, |i| side[i]);
                product(n, work, a, covariance);
                symmetric(n, covariance, |i, j, _| {
                    q[i * n + j] + sum(n, |k| work[i * n + k] * a[j * n + k])
                });
            }
            for index in 0..model.count(step) {
                let (value, noise) = model.observation(step, index, row);
                vector(n, side, |i| sum(n, |k| covariance[i * n + k] * row[k]));
                let variance = noise + sum(n, |k| row[k] * side[k]);
                let innovation = value - sum(n, |k| row[k] * mean[k]);
                let precision = if variance > 0.0 { variance.recip() } else { f64::NAN };
                vector(n, gain, |i| side[i] * precision);
                (0..n).for_each(|i| mean[i] += gain[i] * innovation);
                // Joseph's form, which keeps its digits when the noise is far below the prior.
                matrix(n, work, |i, j, _| covariance[i * n + j] - gain[i] * side[j]);
                vector(n, side, |i| noise * gain[i] - sum(n, |k| work[i * n + k] * row[k]));
                symmetric(n, covariance, |i, j, _| {
                    0.5 * (work[i * n + j]
                        + side[i] * gain[j]
                        + work[j * n + i]
                        + side[j] * gain[i])
                });
                // One logarithm serves many steps.
                total += innovation * innovation * precision;
                variances *= TAU * variance;
                if !(1e-100..1e100).contains(&variances) {
                    (total, variances) = (total + f64::ln(variances), 1.0);
                }
                each(innovation, variance);
                if RECORD {
                    tape.extend_from_slice(&gain[..n]);
                    tape.extend_from_slice(&[innovation, precision]);
                }
            }
            if RECORD {
                tape.extend_from_slice(&mean[..n]);
                tape.extend_from_slice(&covariance[..n * n]);
            }
        }
        -0.5 * (total + f64::ln(variances))
    }
}
