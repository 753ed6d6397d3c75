//! Lets the data choose the weight of a penalty.

use std::any::Any;
use std::f64::consts::LN_10;

use rheplicant_infer::diagnostics::quantile;
use rheplicant_infer::{Cg, Latent, Model, Target, Values};

use crate::error::require;
use crate::penalty::Weighted;
use crate::root::root;
use crate::{Error, Result};

/// The powers of ten by which the search moves away from the declared weight.
const DECADES: [f64; 14] = [1., 2., 3., 4., 5., 6., 8., 10., 12., 15., 18., 21., 25., 30.];
/// The step, in the logarithm of the weight, over which the evidence's slope is taken.
const STEP: f64 = 1e-3;

/// A review of more unknowns than this solves by iteration, since a dense factor costs their cube.
const MAX_FACTORISED: usize = 1024;

const TOO_SMALL: &str = "Even the plainest field fits the data this well. Check that the noise \
                         level is not overstated, lower the discrepancy, or give the weight yourself";
const TOO_LARGE: &str = "No field fits the data that well. Check the twin and the noise level, raise \
                         the discrepancy, or give the weight yourself";

/// A rule for the weight of a [`Penalty`](crate::Penalty).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// Morozov's discrepancy principle: at the posterior's peak, the RMS of the residuals is this
    /// many times the noise. It needs a field with more cells than chi-squared scatters by, which is
    /// the square root of twice the number of data.
    Discrepancy(f64),
    /// The greatest evidence, for a linear model whose priors are all Gaussian.
    Evidence,
}

impl Default for Weighting {
    fn default() -> Self {
        Self::Discrepancy(1.0)
    }
}

/// A model with the weight that was chosen for it.
#[derive(Clone, Debug)]
pub struct Calibrated {
    /// The model.
    pub model: Model,
    /// The weight. Under noise of sd `sigma`, the peak minimises the sum of squared residuals plus
    /// `2 sigma^2 weight` times the penalty.
    pub weight: f64,
}

struct Search<'a> {
    rule: Weighting,
    model: &'a Model,
    name: &'a str,
    declared: &'a Weighted,
    /// The last peak, from which the next is sought.
    peak: Values,
    cg: Cg,
}

impl Weighting {
    /// Chooses the weight of the penalty on the latent `name`. The search starts from the weight that
    /// it has, and covers 30 powers of ten either way.
    pub fn calibrate(self, model: &Model, name: &str) -> Result<Calibrated> {
        let mut search = Search::new(self, model, name)?;
        let bracket = search.bracket()?;
        let tolerance = if is_exact(model)? { 1e-8 } else { 1e-3 };
        let weight = root(|at| search.excess(at), bracket, tolerance)?.exp();
        let rule = match self {
            Self::Discrepancy(c) => {
                format!("leaves residuals of {c} times the noise, and tends to smooth too much")
            }
            Self::Evidence => "has the greatest evidence".into(),
        };
        let note = format!("its weight is {weight:.5e}, which {rule}.");
        Ok(Calibrated { model: search.model_at(weight.ln(), Some(note))?, weight })
    }

    /// The model with its own weight, and a warning in its posteriors' notes if this rule would
    /// choose one that is over 100 times larger or smaller.
    pub fn review(self, model: &Model, name: &str) -> Result<Model> {
        let Ok(mut search) = Search::new(self, model, name) else { return Ok(model.clone()) };
        search.cg.factorise = model.dim() <= MAX_FACTORISED;
        let own = search.declared.weight;
        let is_far = |ends: &[(f64, f64); 2]| (ends[1].0 - own.ln()).abs() > 2.5 * LN_10;
        let far = search.bracket().ok().filter(is_far);
        match far.and_then(|ends| root(|at| search.excess(at), ends, 0.05).ok()).map(f64::exp) {
            Some(weight) => {
                let note = format!(
                    "its weight is {own:.3e}, but the data suggest {weight:.0e}. Check \
                     it, or leave it out to have it calibrated."
                );
                search.model_at(own.ln(), Some(note))
            }
            None => Ok(model.clone()),
        }
    }
}

impl<'a> Search<'a> {
    fn new(rule: Weighting, model: &'a Model, name: &'a str) -> Result<Self> {
        let prior = model.field_prior(name).and_then(|prior| (prior as &dyn Any).downcast_ref());
        let no_penalty = || {
            let expected = "a latent whose prior is a penalty with a weight";
            rheplicant::Error::setting(format!("`{name}`"), "something else", expected)
        };
        if let Weighting::Discrepancy(wanted) = rule {
            rheplicant::Error::require_positive("the discrepancy", wanted)?;
            let expected =
                "known, for the residuals to choose a weight; or give the weight yourself";
            require(!model.infers_noise(), "the noise level", "inferred", expected)?;
            require(model.n_data() > 0, "the number of data", 0, "at least 1")?;
        }
        let declared = prior.ok_or_else(no_penalty)?;
        Ok(Self { rule, model, name, declared, peak: Values::new(), cg: Cg::default() })
    }

    fn model_at(&self, log_weight: f64, note: Option<String>) -> Result<Model> {
        let mut prior = Weighted::new(&self.declared.penalty, log_weight.exp())?;
        prior.note = note;
        Ok(self.model.with_prior(self.name, Latent::field(prior))?)
    }

    /// Positive where the weight is too great.
    fn excess(&mut self, log_weight: f64) -> Result<f64> {
        let Weighting::Discrepancy(wanted) = self.rule else {
            return Ok(
                self.log_evidence(log_weight - STEP)? - self.log_evidence(log_weight + STEP)?
            );
        };
        let model = self.model_at(log_weight, None)?;
        self.peak = if is_exact(&model)? {
            solve(&model, &self.cg)?.mean()?
        } else {
            // An error of one sd in the peak changes the root of chi-squared by at most 1.
            let tolerance = 1e-3 * (model.n_data() as f64).sqrt();
            model.peak(&self.peak, tolerance)?.ok_or(Error::NoPeak(log_weight.exp()))?
        };
        let fit = model.fit(&self.peak)?;
        Ok(((fit.chi2 / fit.count as f64).sqrt().max(1e-300) / wanted).ln())
    }

    fn log_evidence(&self, log_weight: f64) -> Result<f64> {
        let too_large = rheplicant_infer::Error::TooLarge {
            task: "the evidence",
            latents: format!("`{}`", self.name),
        };
        Ok(solve(&self.model_at(log_weight, None)?, &Cg::default())?
            .log_evidence()?
            .ok_or(too_large)?)
    }

    /// The logarithms of two weights on either side of the answer, with their excesses.
    fn bracket(&mut self) -> Result<[(f64, f64); 2]> {
        let start = self.declared.weight.ln();
        let (mut last, mut has_settled) = ((start, self.excess(start)?), false);
        let direction = if last.1 > 0.0 { -LN_10 } else { LN_10 };
        for at in DECADES.map(|decades| start + direction * decades) {
            let next = match self.excess(at) {
                Ok(excess) => (at, excess),
                // Far enough out, every solver fails. By then the answer has stopped changing.
                Err(_) if has_settled => break,
                Err(error) => return Err(error),
            };
            // Out there the evidence is flat, and its slope is rounding.
            let is_noise = self.rule == Weighting::Evidence && next.1.abs() < 1e-9;
            if (next.1 > 0.0) != (last.1 > 0.0) && !is_noise {
                return Ok([last, next]);
            }
            has_settled = (next.1 - last.1).abs() < 0.1 * next.1.abs();
            last = if is_noise { last } else { next };
        }
        let weight = last.0.exp();
        Err(match self.rule {
            Weighting::Evidence => Error::NoBestWeight(weight),
            Weighting::Discrepancy(wanted) => {
                let remedy = if last.1 > 0.0 { TOO_LARGE } else { TOO_SMALL };
                Error::NoRoot { wanted, weight, found: wanted * last.1.exp(), remedy }
            }
        })
    }
}

fn is_exact(model: &Model) -> Result<bool> {
    Ok(model.conjugate_latents()?.len() == model.sites().len())
}

fn solve(model: &Model, cg: &Cg) -> Result<rheplicant_infer::Gaussian> {
    let names: Vec<_> = model.sites().iter().map(|site| &*site.name).collect();
    Ok(model.linear_block(&names)?.solve(&Values::new(), cg)?)
}

/// The sd of the white noise on a series that is smooth but for a few steps, from the median absolute
/// deviation of its differences. Values that are not finite are left out.
pub fn noise_level(series: &[f64]) -> Result<f64> {
    /// That deviation, for noise of sd 1.
    const UNIT: f64 = 0.674_489_750_196_081_7 * std::f64::consts::SQRT_2;
    let steps = series.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| step.is_finite());
    let steps: Vec<_> = steps.collect();
    require(steps.len() > 1, "the number of finite differences", steps.len(), "at least 2")?;
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        quantile(&values, 0.5)
    };
    let middle = median(steps.clone());
    Ok(median(steps.iter().map(|step| (step - middle).abs()).collect()) / UNIT)
}
