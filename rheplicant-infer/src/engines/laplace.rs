//! The Gaussian that matches the posterior at its peak.

use std::f64::consts::TAU;

use faer::{ColRef, Mat, Side};
use rheplicant::slices::{add_scaled, dot};

use crate::diagnostics::{MAX_PARETO_K, pareto_k};
use crate::error::quoted;
use crate::latent::label;
use crate::nuts::peaks;
use crate::optimise::{MAX_HESSIAN, Tally, measure, white_hessian};
use crate::posterior::check_size;
use crate::target::physical_slopes;
use crate::{
    Driver, Engine, Error, Evaluator, Factor, Map, Optimum, Posterior, Problem, Result, Target,
};

/// Eigenvalues of the Hessian are kept above this fraction of the largest.
const FLOOR: f64 = 1e-12;

/// Quick error bars and a first evidence. The Gaussian is over standard coordinates, so its draws
/// respect the priors' bounds. The first draw is the peak.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Laplace {
    /// The search for the peak. Its own `jacobian` is not read.
    pub map: Map,
    /// The number of draws.
    pub draws: usize,
    /// Whether to use the true Hessian, and not the Fisher information plus the prior's precision.
    /// `None` does so up to 500 unknowns.
    pub exact_hessian: Option<bool>,
    /// Whether to test the Gaussian against the posterior by importance weights, at one evaluation
    /// for each draw.
    pub verify: bool,
    /// Without the Jacobian the Gaussian is over physical values, at their own peak: the classical
    /// error bars. Its draws may then cross the priors' bounds.
    pub jacobian: bool,
}

impl Default for Laplace {
    fn default() -> Self {
        Self { map: Map::default(), draws: 2000, exact_hessian: None, verify: true, jacobian: true }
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

/// The physical values as a linear function of the standard coordinates, at the peak.
struct Tangent {
    centre: Vec<f64>,
    slopes: Mat<f64>,
    log_det: f64,
}

impl Tangent {
    /// `peak` is that of the density without the Jacobian, and `target` has it.
    fn new(target: &dyn Target, peak: &Optimum) -> Result<Self> {
        let (mut evaluator, mut centre) = (target.evaluator()?, peak.point.clone());
        evaluator.physical(&peak.point, &mut centre)?;
        let log_det = evaluator.value(&peak.point)? - peak.log_density;
        Ok(Self { centre, slopes: physical_slopes(&mut *evaluator, &peak.point)?, log_det })
    }

    fn at(&self, step: &[f64]) -> Vec<f64> {
        let change = &self.slopes * ColRef::from_slice(step);
        change.iter().zip(&self.centre).map(|(change, centre)| centre + change).collect()
    }
}

fn too_large(task: &'static str, target: &dyn Target) -> Error {
    Error::TooLarge { task, latents: quoted(target.sites().iter().map(|site| &site.name)) }
}

impl Engine for Laplace {
    fn check(&self, target: &dyn Target) -> Result<()> {
        target.require_gradient("laplace")?;
        check_size(1, self.draws, target.dim())?;
        let is_dense =
            self.exact_hessian == Some(true) || !self.jacobian || target.model().is_none();
        if is_dense && target.dim() > MAX_HESSIAN {
            return Err(too_large("an exact Hessian", target));
        }
        target.check_posterior()?;
        self.map.check(target)
    }

    fn fit(&self, whole: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(whole)?;
        let physical = whole.without_jacobian().filter(|_| !self.jacobian);
        let (target, dim) = (physical.as_deref().unwrap_or(whole), whole.dim());
        let ends = self.map.optimise(target, &driver.child(0))?;
        let (doubt, mut peaks) = (Tally::new(&ends).doubt(), peaks(ends));
        if peaks[0].factor.is_none() && whole.model().is_none() {
            let (point, ridge) = (&peaks[0].point, target.prior_precision());
            peaks[0].factor = Some(measure(&mut *target.evaluator()?, point, &ridge, true)?);
        }
        let peak = &peaks[0];
        let factor = peak.factor.as_ref().ok_or_else(|| too_large("a Laplace fit", target))?;
        let exact = self.exact_hessian.unwrap_or(dim <= MAX_HESSIAN);
        let correction = exact
            .then(|| correction(&mut *target.evaluator()?, &peak.point, factor))
            .transpose()?;
        let log_height = factor.log_det() + correction.as_ref().map_or(0.0, |c| c.half_log_det)
            - 0.5 * dim as f64 * TAU.ln();

        let tangent = physical.is_some().then(|| Tangent::new(whole, peak)).transpose()?;
        let log_height = log_height - tangent.as_ref().map_or(0.0, |tangent| tangent.log_det);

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
                if let Some(tangent) = &tangent {
                    let values = tangent.at(&point);
                    let inside = self.verify.then(|| whole.standard(&values).ok()).flatten();
                    let value =
                        inside.map_or(Ok(f64::NEG_INFINITY), |point| evaluator.value(&point))?;
                    return Ok((values, log_q, value - log_q));
                }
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
            target.sites(),
            1,
            draws.into_iter().flat_map(|draw| draw.0).collect(),
        );
        posterior.statistics.insert("log_q", log_q);
        posterior.log_evidence =
            whole.check_prior().is_ok().then_some(peak.log_density - log_height);
        if let Some(Tangent { centre, slopes, .. }) = tangent {
            let root = slopes * factor.inverse_matrix();
            let root = correction.as_ref().map_or_else(|| root.clone(), |c| &root * &c.colour);
            posterior.exact = Some([centre, root.row_iter().map(|row| row.norm_l2()).collect()]);
        }
        posterior.problems.extend(
            (!peak.converged).then_some(Problem::NotStationary { distance: peak.distance }),
        );
        posterior.problems.extend(
            correction
                .and_then(|c| c.flat)
                .map(|at| Problem::Flat { latent: label(target.sites(), at) }),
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
        posterior.assess(whole)
    }
}
