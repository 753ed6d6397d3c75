//! The Gaussian that matches the nodes' posterior at given hyperparameters.

use super::Strategy;
use super::observations::{Observations, Terms, quadrature};
use super::system::{Given, System};
use crate::sparse::{Gaussian, dot};
use crate::{Error, Result};

const MAX_NEWTON: usize = 50;
/// A step is the last once its squared length, in standard deviations, is under this. The error that
/// it leaves is about the square again.
const LAST_STEP: f64 = 1e-8;

pub(super) struct Conditional {
    pub given: Given,
    /// The nodes at the peak, or at the mean once that is corrected.
    pub nodes: Vec<f64>,
    pub gaussian: Gaussian,
    /// Laplace's estimate of the log density of the data and the hyperparameters.
    pub log_density: f64,
}

impl System {
    /// The search for the peak begins at `start`.
    pub fn conditional(&self, point: &[f64], start: &[f64]) -> Result<Conditional> {
        let (given, family) = (self.given(point)?, &self.observations);
        let terms = |i: usize, eta| family.terms(self.data[i], given.arguments[i], eta);
        let (nodes, height, gaussian) = self.climb(&given, start.to_vec(), terms)?;
        let constant: f64 =
            self.observed().map(|(i, y)| family.constant(y, given.arguments[i])).sum();
        let log_density = given.log_density + height + constant - 0.5 * gaussian.log_det;
        Ok(Conditional { given, nodes, gaussian, log_density })
    }

    /// The predictors, and then the effects.
    pub fn outputs(&self, nodes: &[f64]) -> Vec<f64> {
        self.rows.apply(nodes).iter().zip(&self.offset).map(|(sum, offset)| sum + offset).collect()
    }

    /// Newton's method for the peak of the prior plus each datum's `terms`. Returns that peak, its
    /// height, and the Gaussian of its curvature.
    fn climb(
        &self,
        given: &Given,
        mut nodes: Vec<f64>,
        terms: impl Fn(usize, f64) -> Terms,
    ) -> Result<(Vec<f64>, f64, Gaussian)> {
        let (prior, count) = (self.pattern.values(&given.precision), self.data.len());
        let survey = |nodes: &[f64]| {
            let (eta, pull) = (self.outputs(nodes), given.precision.apply(nodes));
            let (mut slopes, mut curvatures) = (vec![0.0; count], vec![0.0; count]);
            let mut height = -0.5 * dot(nodes, &pull);
            for (i, _) in self.observed() {
                let [value, slope, curvature, _] = terms(i, eta[i]);
                (height, slopes[i], curvatures[i]) = (height + value, slope, curvature);
            }
            (height, combine(&self.rows.apply_transposed(&slopes), -1.0, &pull), curvatures)
        };
        let factorise = |curvatures: &[f64]| {
            let entries = combine(&prior, 1.0, &self.pairs.apply_transposed(curvatures));
            Gaussian::new(&self.pattern, entries, &given.null)
        };
        let (mut height, mut gradient, mut curvatures) = survey(&nodes);
        let mut gaussian = factorise(&curvatures)?;
        if let Observations::Gaussian(_) = self.observations {
            // The first step is exact, and the second removes its rounding.
            for _ in 0..2 {
                nodes = combine(&nodes, 1.0, &gaussian.solve(&gradient));
                (height, gradient, _) = survey(&nodes);
            }
            return Ok((nodes, height, gaussian));
        }
        for _ in 0..MAX_NEWTON {
            let step = gaussian.solve(&gradient);
            let distance = dot(&step, &gradient);
            let trial = |halvings: i32| {
                let moved = combine(&nodes, 0.5f64.powi(halvings), &step);
                let found = survey(&moved);
                // This near the peak, rounding may hide the rise.
                (found.0 >= height || (distance < 1e-3 && found.0.is_finite()))
                    .then_some((moved, found))
            };
            let Some(next) = (0..60).find_map(trial) else { break };
            (nodes, (height, gradient, curvatures)) = next;
            gaussian = factorise(&curvatures)?;
            if distance < LAST_STEP {
                return Ok((nodes, height, gaussian));
            }
        }
        Err(Error::Inla(format!("{MAX_NEWTON} steps did not reach the peak of the effects")))
    }

    /// Moves the nodes from the peak to the mean, and returns the variance of each output.
    pub fn correct(&self, state: &mut Conditional, strategy: Strategy) -> Result<Vec<f64>> {
        let mut covariance = state.gaussian.covariance();
        let places = covariance.iter_mut().zip(self.pattern.places());
        places.filter(|(_, (i, j))| i != j).for_each(|(value, _)| *value *= 2.0);
        let variances: Vec<_> = self.pairs.apply(&covariance).iter().map(|v| v.max(0.0)).collect();
        let Conditional { given, nodes, gaussian, .. } = state;
        let terms = |i: usize, eta| self.observations.terms(self.data[i], given.arguments[i], eta);
        match strategy {
            _ if matches!(self.observations, Observations::Gaussian(_)) => {}
            Strategy::Gaussian => {}
            Strategy::SimplifiedLaplace => {
                let (eta, mut skews) = (self.outputs(nodes), vec![0.0; self.data.len()]);
                self.observed().for_each(|(i, _)| skews[i] = terms(i, eta[i])[3] * variances[i]);
                *nodes = combine(nodes, 0.5, &gaussian.solve(&self.rows.apply_transposed(&skews)));
            }
            Strategy::Variational => {
                let rule = quadrature();
                let expected = |i: usize, eta: f64| {
                    rule.iter().fold([0.0; 4], |sums, (z, weight)| {
                        let own = terms(i, eta + z * variances[i].sqrt());
                        std::array::from_fn(|k| sums[k] + weight * own[k])
                    })
                };
                *nodes = self.climb(given, nodes.clone(), expected)?.0;
            }
        }
        Ok(variances)
    }
}

/// `a + scale * b`.
pub(super) fn combine(a: &[f64], scale: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + scale * b).collect()
}
