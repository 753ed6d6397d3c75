//! What INLA finds: a mixture of Gaussians, one for each point of the design.

use indexmap::IndexMap;
use rheplicant::Array;
use rheplicant_infer::{Driver, Posterior};

use super::Strategy;
use super::conditional::combine;
use super::design::Design;
use super::observations::quadrature;
use super::system::System;
use crate::Result;

/// The points whose results are held in memory together.
const BATCH: usize = 16;

/// The posterior mean and standard deviation of each element of something.
#[derive(Clone, Debug, PartialEq)]
pub struct Marginals {
    /// The means.
    pub mean: Array,
    /// The standard deviations.
    pub sd: Array,
}

/// The posterior of a [`LatentGaussian`](crate::LatentGaussian).
pub struct InlaFit {
    /// Each hyperparameter and each effect, by name.
    pub marginals: IndexMap<String, Marginals>,
    /// The linear predictor of each datum, missing ones included.
    pub predictor: Marginals,
    /// The log of the evidence.
    pub log_evidence: f64,
    /// Watanabe's information criterion, on the scale of a deviance: less is better.
    pub waic: f64,
    /// Its effective number of parameters.
    pub effective_parameters: f64,
    /// Why the integral over the hyperparameters may be poor.
    pub warning: Option<&'static str>,
    system: System,
    design: Design,
    start: Vec<f64>,
    strategy: Strategy,
}

/// The running mean and variance of each element of a mixture.
#[derive(Default)]
struct Mixture {
    weight: f64,
    moments: Vec<[f64; 2]>,
}

impl Mixture {
    fn add(&mut self, weight: f64, part: &[[f64; 2]]) {
        self.moments.resize(part.len(), [0.0; 2]);
        self.weight += weight;
        let share = weight / self.weight;
        for ([mean, variance], [own, spread]) in self.moments.iter_mut().zip(part) {
            let gap = own - *mean;
            *mean += share * gap;
            *variance = (1.0 - share) * (*variance + share * gap * gap) + share * spread;
        }
    }
}

impl InlaFit {
    pub(super) fn new(
        system: System,
        design: Design,
        start: Vec<f64>,
        strategy: Strategy,
        driver: &Driver,
    ) -> Result<Self> {
        let (count, rule) = (system.data.len(), quadrature());
        // The moments of the predictors, the hyperparameters and the effects; and for each datum
        // those of its log-likelihood, and the mean of its likelihood.
        let describe = |point: &[f64]| -> Result<_> {
            let mut state = system.conditional(point, &start)?;
            let variances = system.correct(&mut state, strategy)?;
            let means = system.outputs(&state.nodes).into_iter();
            let mut moments: Vec<_> = means.zip(variances).map(<[f64; 2]>::from).collect();
            let score = |(i, y): (usize, f64)| {
                let ([eta, variance], arg) = (moments[i], state.given.arguments[i]);
                let (family, sd) = (&system.observations, variance.sqrt());
                let constant = family.constant(y, arg);
                let logs = rule.map(|(z, w)| (family.terms(y, arg, eta + z * sd)[0] + constant, w));
                let mean: f64 = logs.iter().map(|(log, w)| w * log).sum();
                let spread = logs.iter().map(|(log, w)| w * (log - mean).powi(2)).sum();
                ([mean, spread], log_sum(logs.into_iter()))
            };
            let (logs, densities): (Vec<_>, Vec<_>) = system.observed().map(score).unzip();
            moments.splice(count..count, state.given.values.iter().map(|&value| [value, 0.0]));
            Ok((moments, logs, densities))
        };
        let (mut all, mut logs) = (Mixture::default(), Mixture::default());
        let mut densities = vec![f64::NEG_INFINITY; system.observed().count()];
        for points in design.points.chunks(BATCH) {
            let job = |_: &mut (), index: usize, _| Ok(describe(&points[index].0));
            let parts = driver.batches("integrating", points.len(), || Ok(()), job)?;
            for (part, &(_, weight)) in parts.into_iter().zip(points) {
                let part = part?;
                all.add(weight, &part.0);
                logs.add(weight, &part.1);
                for (sum, own) in densities.iter_mut().zip(part.2) {
                    *sum = log_sum([(*sum, 1.0), (own, weight)].into_iter());
                }
            }
        }
        let marginals = |first: usize, shape: [usize; 2]| {
            let at = |i, j| all.moments[first + i * shape[1] + j];
            let [mean, variance] = [0, 1].map(|k| Array::from_fn(shape, |i, j| at(i, j)[k]));
            Marginals { mean, sd: variance.map(f64::sqrt) }
        };
        let named = system.sites.iter();
        let named =
            named.map(|site| (site.name.clone(), marginals(count + site.range.start, site.shape)));
        let effective_parameters = logs.moments.iter().map(|[_, variance]| variance).sum();
        Ok(Self {
            marginals: named.collect(),
            predictor: marginals(0, [1, count]),
            log_evidence: design.log_evidence,
            warning: design.warning,
            waic: 2.0 * (effective_parameters - densities.iter().sum::<f64>()),
            effective_parameters,
            system,
            design,
            start,
            strategy,
        })
    }

    /// Joint draws of the hyperparameters and the effects.
    pub fn draws(&self, count: usize, driver: impl Into<Driver>) -> Result<Posterior> {
        let (system, driver) = (&self.system, driver.into());
        self.design.posterior(&system.sites, count, &driver, |point, count, key| {
            let mut state = system.conditional(point, &self.start)?;
            system.correct(&mut state, self.strategy)?;
            let (sampler, mut stream) = (state.gaussian.sampler(), key.stream());
            let mut values = Vec::new();
            for _ in 0..count {
                let outputs = system.outputs(&combine(&state.nodes, 1.0, &sampler(&mut stream)));
                values.extend(state.given.values.iter().chain(&outputs[system.data.len()..]));
            }
            Ok(values)
        })
    }
}

impl std::fmt::Debug for InlaFit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "InlaFit of {:?}", self.marginals.keys())
    }
}

/// The logarithm of a weighted sum, from each term's logarithm and weight.
fn log_sum(terms: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let top = terms.clone().map(|term| term.0).fold(f64::MIN, f64::max);
    top + terms.map(|(log, weight)| weight * (log - top).exp()).sum::<f64>().ln()
}
