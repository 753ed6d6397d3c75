//! The Gaussian that matches the posterior at its peak.

use std::f64::consts::TAU;

use faer::{ColRef, Mat, Side};

use crate::diagnostics::{MAX_PARETO_K, pareto_k};
use crate::latent::label;
use crate::nuts::peaks;
use crate::optimise::{MAX_HESSIAN, Tally, white_hessian};
use crate::posterior::check_size;
use crate::target::{add_scaled, dot};
use crate::{Driver, Engine, Error, Evaluator, Factor, Map, Posterior, Problem, Result, Target};

/// Eigenvalues of the Hessian are kept above this fraction of the largest.
const FLOOR: f64 = 1e-12;

/// Quick error bars and a first evidence. The Gaussian is over standard coordinates, so its draws
/// respect the priors' bounds. The first draw is the peak.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Laplace {
    /// The search for the peak. Its `jacobian` is taken to be on.
    pub map: Map,
    /// The number of draws.
    pub draws: usize,
    /// Whether to use the true Hessian, and not the Fisher information plus the prior's precision.
    /// `None` does so up to 500 unknowns.
    pub exact_hessian: Option<bool>,
    /// Whether to test the Gaussian against the posterior by importance weights, at one evaluation
    /// for each draw.
    pub verify: bool,
}

impl Default for Laplace {
    fn default() -> Self {
        Self { map: Map::default(), draws: 2000, exact_hessian: None, verify: true }
    }
}

/// What the true Hessian adds to the whitening by the Fisher information.
struct Correction {
    colour: Mat<f64>,
    half_log_det: f64,
    /// The element that moves most along a direction in which the peak is flat or a saddle.
    flat: Option<usize>,
}

fn correction(evaluator: &mut dyn Evaluator, peak: &[f64], factor: &Factor) -> Result<Correction> {
    let eigen = white_hessian(evaluator, peak, factor)?
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| Error::NoPeak)?;
    let (vectors, raw) = (eigen.U(), eigen.S().column_vector());
    let floor = FLOOR * raw[raw.nrows() - 1].max(1.0);
    let values: Vec<_> = raw.iter().map(|value| value.max(floor)).collect();
    let flat = (raw[0] < floor)
        .then(|| {
            (0..values.len())
                .max_by(|&a, &b| vectors[(a, 0)].abs().total_cmp(&vectors[(b, 0)].abs()))
        })
        .flatten();
    let colour =
        Mat::from_fn(values.len(), values.len(), |i, j| vectors[(i, j)] / values[j].sqrt());
    Ok(Correction {
        colour,
        half_log_det: 0.5 * values.iter().map(|value| value.ln()).sum::<f64>(),
        flat,
    })
}

impl Engine for Laplace {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("laplace")?;
        model.require_priors()?;
        let dim = model.target().dim();
        check_size(1, self.draws, dim)?;
        if self.exact_hessian == Some(true) && dim > MAX_HESSIAN {
            return Err(Error::TooLarge {
                task: "an exact Hessian",
                latents: model.names(&model.all()),
            });
        }
        self.map.check(model)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("laplace")?;
        self.check(model)?;
        let (target, dim) = (model.target(), model.target().dim());
        let ends = self.map.optimise(&target, &driver.child(0))?;
        let (doubt, peaks) = (Tally::new(&ends).doubt(), peaks(ends));
        let peak = &peaks[0];
        let factor = peak.factor.as_ref().ok_or_else(|| Error::TooLarge {
            task: "a Laplace fit",
            latents: model.names(&model.all()),
        })?;
        let exact = self.exact_hessian.unwrap_or(dim <= MAX_HESSIAN);
        let correction = exact
            .then(|| correction(&mut *target.evaluator()?, &peak.point, factor))
            .transpose()?;
        let log_height = factor.log_det() + correction.as_ref().map_or(0.0, |c| c.half_log_det)
            - 0.5 * dim as f64 * TAU.ln();

        let draws = driver.child(1).batches(
            "drawing",
            self.draws,
            || target.evaluator(),
            |evaluator, index, key| {
                let (mut point, mut values) = (vec![0.0; dim], vec![0.0; dim]);
                if index > 0 {
                    key.stream().fill_normal(&mut point);
                }
                let log_q = log_height - 0.5 * dot(&point, &point);
                if let Some(correction) = &correction {
                    point =
                        (&correction.colour * ColRef::from_slice(&point)).iter().copied().collect();
                }
                factor.solve(&mut point);
                add_scaled(&mut point, 1.0, &peak.point);
                let log_ratio = if self.verify {
                    evaluator.evaluate(&point, &mut values)? - log_q
                } else {
                    0.0
                };
                evaluator.physical(&point, &mut values).map(|()| (values, log_q, log_ratio))
            },
        )?;
        let (log_q, log_ratios): (Vec<_>, Vec<_>) =
            draws.iter().map(|draw| (draw.1, draw.2)).unzip();
        let mut posterior = Posterior::independent(
            "laplace",
            model.sites(),
            1,
            draws.into_iter().flat_map(|draw| draw.0).collect(),
        );
        posterior.statistics.insert("log_q", log_q);
        posterior.log_evidence = Some(peak.log_density - log_height);
        posterior.problems.extend(
            (!peak.converged).then_some(Problem::NotStationary { distance: peak.distance }),
        );
        posterior.problems.extend(
            correction
                .and_then(|c| c.flat)
                .map(|at| Problem::Flat { latent: label(model.sites(), at) }),
        );
        posterior
            .problems
            .extend((peaks.len() > 1).then_some(Problem::SeveralPeaks { count: peaks.len() }));
        posterior.problems.extend(doubt);
        let k = self.verify.then(|| pareto_k(&log_ratios[1..]));
        posterior.problems.extend(
            k.filter(|k| k.is_nan() || *k > MAX_PARETO_K)
                .map(|pareto_k| Problem::NotGaussian { pareto_k }),
        );
        posterior.pareto_k = k;
        posterior.notes.push(match k {
            Some(k) if k.is_finite() => format!(
                "This is a Gaussian approximation. Its Pareto k is {k:.2}, where over 0.7 is poor."
            ),
            _ => "This is a Gaussian approximation.".into(),
        });
        posterior.assess(model)
    }
}
