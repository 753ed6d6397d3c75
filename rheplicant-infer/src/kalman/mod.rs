//! The Kalman filter, its smoother and its gradient, in time and memory linear in the steps.
//!
//! The state moves as `x' = A x + Normal(0, Q)`, and is seen as `value = row . x + Normal(0,
//! variance)`. Matrices are row-major slices.
//!
//! ```
//! use rheplicant_infer::kalman::{Kalman, StateSpace};
//!
//! struct Walk(Vec<f64>);
//!
//! impl StateSpace for Walk {
//!     fn dim(&self) -> usize { 1 }
//!     fn steps(&self) -> usize { self.0.len() }
//!     fn start(&self, mean: &mut [f64], covariance: &mut [f64]) { (mean[0], covariance[0]) = (0.0, 1.0) }
//!     fn transition(&self, _: usize, a: &mut [f64], q: &mut [f64]) { (a[0], q[0]) = (1.0, 1.0) }
//!     fn observation(&self, step: usize, _: usize, row: &mut [f64]) -> (f64, f64) {
//!         row[0] = 1.0;
//!         (self.0[step], 1.0)
//!     }
//! }
//!
//! let mut means = [0.0; 2];
//! Kalman::default().smooth(&Walk(vec![1.0, 3.0]), |step, mean, _| means[step] = mean[0]);
//! assert!((means[0] - 1.0).abs() < 1e-12 && (means[1] - 2.0).abs() < 1e-12);
//! ```

mod backward;
mod forward;
pub mod small;

/// A linear Gaussian model of a sequence. A method must write all of its slices, except for entries
/// that are zero at every step.
pub trait StateSpace {
    /// The length of the state. If it is a constant, the loops are unrolled.
    fn dim(&self) -> usize;

    /// The number of states.
    fn steps(&self) -> usize;

    /// Writes the prior of the first state.
    fn start(&self, mean: &mut [f64], covariance: &mut [f64]);

    /// Writes `A` and `Q` of the move into `step`, which is at least 1.
    fn transition(&self, step: usize, a: &mut [f64], q: &mut [f64]);

    /// The number of values that are seen at `step`. Their noises are independent.
    fn count(&self, _step: usize) -> usize {
        1
    }

    /// Writes the row of one of them, and returns its value and the variance of its noise.
    fn observation(&self, step: usize, index: usize, row: &mut [f64]) -> (f64, f64);
}

/// Hears the derivatives of the log-likelihood, from the last step to the first. Those by a
/// covariance are symmetric, and count each entry on its own.
pub trait Derivatives {
    /// By the value of an observation, and by the variance of its noise.
    fn observation(&mut self, _step: usize, _index: usize, _by_value: f64, _by_variance: f64) {}

    /// By `A`, which is given too, and by `Q`, of the move into `step`.
    fn transition(&mut self, _step: usize, _a: &[f64], _by_a: &[f64], _by_q: &[f64]) {}

    /// By the prior of the first state.
    fn start(&mut self, _by_mean: &[f64], _by_covariance: &[f64]) {}
}

impl Derivatives for () {}

/// Working memory. It allocates only to grow, so keep it from call to call.
///
/// Each method returns the log-likelihood of all the values. That is NaN if rounding, or a
/// covariance that is not one, leaves a prediction without a positive variance.
#[derive(Clone, Debug, Default)]
pub struct Kalman {
    scratch: Vec<f64>,
    /// For each observation its gain, innovation and precision; after each step, the filtered state.
    tape: Vec<f64>,
}

impl Kalman {
    /// Runs the filter, in memory that does not grow with the steps.
    pub fn filter(&mut self, model: &impl StateSpace) -> f64 {
        self.filter_with(model, |_, _| ())
    }

    /// As [`filter`](Self::filter). `each` hears each value less its prediction from the earlier
    /// ones, and the variance of that difference.
    pub fn filter_with(&mut self, model: &impl StateSpace, each: impl FnMut(f64, f64)) -> f64 {
        self.forward::<false>(model, each)
    }

    /// Gives `each` a step, and the mean and covariance of its state given all the values, from the
    /// last step to the first (Rauch, Tung & Striebel 1965).
    pub fn smooth(
        &mut self,
        model: &impl StateSpace,
        each: impl FnMut(usize, &[f64], &[f64]),
    ) -> f64 {
        let log_likelihood = self.forward::<true>(model, |_, _| ());
        self.backward::<true>(model, each, &mut ());
        log_likelihood
    }

    /// Gives `derivatives` the gradient by every number of the model but its rows.
    pub fn gradient(&mut self, model: &impl StateSpace, derivatives: &mut impl Derivatives) -> f64 {
        let log_likelihood = self.forward::<true>(model, |_, _| ());
        self.backward::<false>(model, |_, _, _| (), derivatives);
        log_likelihood
    }
}

/// `V` vectors and `M` matrices of zeros, for a state of length `n`.
#[inline(always)]
fn carve<const V: usize, const M: usize>(
    scratch: &mut Vec<f64>,
    n: usize,
) -> ([&mut [f64]; V], [&mut [f64]; M]) {
    scratch.clear();
    scratch.resize(V * n + M * n * n, 0.0);
    let mut rest = &mut scratch[..];
    let mut take = |len: usize| rest.split_off_mut(..len).expect("the scratch was sized for all");
    (std::array::from_fn(|_| take(n)), std::array::from_fn(|_| take(n * n)))
}
