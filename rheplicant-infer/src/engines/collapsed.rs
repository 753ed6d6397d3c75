//! NUTS on the nonlinear latents, with the linear ones integrated out and then drawn exactly.
//!
//! Given the others, `theta`, the linear latents are Gaussian with mean `m` and information `R^T R`,
//! so `ln p(theta) = ln p(theta, m) - ln det R` plus a constant. The first term's gradient is the
//! joint one at `m`, where the linear latents' own gradient vanishes.

use std::f64::consts::TAU;

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Field, Key, Stream};
use rheplicant_compile::{Linearity, Port};

use crate::likelihood::Scale;

use crate::linear::{Hierarchy, HierarchyWorker, Jacobian};
use crate::model::{Joint, Lazy, runner};
use crate::nuts::Origin;

use crate::target::{add_scaled, value_and_gradient};
use crate::{
    Driver, Engine, Error, Evaluator, Factor, Function, Model, Nuts, Posterior, Prior, Result,
    Runner, Site, Start, Target,
};

/// With more nonlinear unknowns than this, their dense covariance costs more than collapsing saves.
const MAX_KEPT: usize = 200;
/// The most arithmetic for a factor that has to be made anew at every step.
const MAX_REFACTOR: usize = 1 << 20;

/// A step to the mean that gains more log density than this is taken twice, for the sake of rounding.
const MAX_GAIN: f64 = 1e5;

/// NUTS with the linear latents integrated out. They are found from the model.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Collapsed(pub Nuts);

impl Collapsed {
    fn marginal(model: &Model) -> Result<Marginal> {
        let block = model.conjugate_group()?;
        let found = (!block.is_empty() && block.len() < model.sites().len())
            .then(|| Marginal::new(model, &block))
            .transpose()?;
        found.flatten().ok_or(Error::NothingToCollapse)
    }
}

impl Engine for Collapsed {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("collapsed")?;
        self.0.check(model)?;
        Self::marginal(model).map(drop)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("collapsed")?;
        self.0.check(model)?;
        Self::marginal(model)?.sample(&self.0, 0, driver)
    }
}

/// The posterior of the latents outside a linear block.
pub(crate) struct Marginal {
    model: Model,
    /// The model without the clamps that the block passes through.
    smooth: Model,
    block: Vec<usize>,
    sites: Vec<Site>,
    /// Where the kept and the integrated unknowns lie in a point of the whole model.
    kept: Vec<usize>,
    linear: Vec<usize>,
    /// A whole point near the peak. Each solve starts from its linear part.
    reference: Vec<f64>,
    information: Information,
    conditional: Lazy,
    /// The latents that are kept.
    others: Vec<usize>,
}

enum Information {
    /// The block's Jacobian and the noise do not depend on the other latents.
    Fixed(Factor),
    /// The Jacobian `F`, and `(point, v) -> |F v|^2 / 2` with its gradient by the kept latents.
    /// Summed over the columns `v` of `R^-1`, that gradient is the gradient of `ln det R`.
    Varying { forward: Function, spread: Function },
    /// The other latents move only the block's priors and the level of the noise.
    Hierarchical(Hierarchy),
}

impl Marginal {
    /// Gives `None` where the block's exact factor is out of reach, or too slow to keep remaking.
    pub fn new(model: &Model, block: &[usize]) -> Result<Option<Self>> {
        let others: Vec<_> =
            model.all().into_iter().filter(|index| !block.contains(index)).collect();
        let (smooth, kept) = (model.unclamped(block), model.positions(&others));
        if kept.len() > MAX_KEPT || smooth.misfit()?.linearity(0, block) != Some(Linearity::Affine)
        {
            return Ok(None);
        }
        let (forward, reference) = (smooth.misfit()?.pushforward(block)?, model.target().start());
        let mut jacobian =
            Jacobian::new(&smooth, &forward, block).through_fields(&smooth, block, false)?;
        let Some(factor) = factor_at(&smooth, &mut jacobian, &reference)? else {
            return Ok(None);
        };
        let information = if forward.linearity(0, &others) == Some(Linearity::Constant)
            && matches!(model.joint.likelihood.scale, Scale::One)
        {
            Information::Fixed(factor)
        } else if let Some(hierarchy) = Hierarchy::new(&smooth, block, &others)? {
            Information::Hierarchical(hierarchy)
        } else if factor.layout.width().pow(2) * model.data().values().len() <= MAX_REFACTOR {
            Information::Varying {
                spread: spread(&smooth, &forward, block)?.gradient(&others)?,
                forward,
            }
        } else {
            return Ok(None);
        };
        let (sites, linear) = (model.packed(&others), model.positions(block));
        Ok(Some(Self {
            model: model.clone(),
            smooth,
            block: block.to_vec(),
            sites,
            kept,
            linear,
            reference,
            information,
            conditional: Lazy::default(),
            others,
        }))
    }

    pub fn sample(mut self, nuts: &Nuts, retries: usize, driver: &Driver) -> Result<Posterior> {
        let origins: Vec<Origin> = match (&self.information, &nuts.start) {
            // The joint peak of a hierarchy lies far from the bulk of its hyperparameters.
            (Information::Hierarchical(_), Start::Map(_)) => {
                nuts.start.origins(&self, nuts.chains, &driver.child(0))?
            }
            _ => {
                let whole = nuts.start.origins(&self.model, nuts.chains, &driver.child(0))?;
                self.reference.clone_from(&whole[0].centre);
                whole.iter().map(|origin| origin.marginal(&self.kept)).collect()
            }
        };
        self.reference = {
            let mut worker = self.worker()?;
            worker.solve(&origins[0].centre)?;
            worker.point
        };
        let kept = nuts.sample_from(&self, &origins, retries, driver)?;

        let [chains, draws] = kept.shape();
        let values = self.complete(chains * draws, |index| kept.draw(index), &driver.child(2))?;
        let best = self.model.physical_flat(&if let Start::Map(_) = nuts.start {
            self.reference.clone()
        } else {
            self.worker()?.peak(&kept.best)?
        })?;
        let mut posterior = kept.with_draws("collapsed_nuts", self.model.sites(), values);
        posterior.best = best;
        posterior.assess(&self.model)
    }

    /// The same, with its solves starting from the linear latents' mean at the start.
    pub fn centred(mut self) -> Result<Self> {
        let peak = self.worker()?.peak(&self.start())?;
        if peak.iter().all(|value| value.is_finite()) {
            self.reference = peak;
        }
        Ok(self)
    }

    pub fn note(&self) -> String {
        format!("{} were integrated out, and then drawn exactly.", self.model.names(&self.block))
    }

    /// The physical values of the whole model at `count` points, with the linear latents drawn.
    pub fn complete<'a>(
        &self,
        count: usize,
        kept: impl Fn(usize) -> &'a [f64] + Sync,
        driver: &Driver,
    ) -> Result<Vec<f64>> {
        let check_every = (count * self.model.data().values().len()).div_ceil(1 << 26);
        let start = || {
            Ok((
                self.worker()?,
                self.model.physical()?.runner(),
                [&self.model, &self.smooth].map(|model| model.joint.predict.runner()),
            ))
        };
        let rows = driver.batches(
            "drawing",
            count,
            start,
            |(worker, physical, predictors), index, key| {
                let mut values = vec![0.0; self.reference.len()];
                physical.run(&[&worker.complete(kept(index), key)?], &mut [&mut values])?;
                if index.is_multiple_of(check_every) {
                    self.check_unsaturated(predictors, &values)?;
                }
                Ok(values)
            },
        )?;
        Ok(rows.concat())
    }

    /// From a whole point to the likelihood times the block's prior, and its gradient by the block.
    fn conditional(&self) -> Result<&Function> {
        let (block, smooth) = (self.block.clone(), &self.smooth);
        let density = move |joint: &Joint, standard: &[Tensor<2>], device: &Device| {
            let prior = |&index: &usize| {
                Prior::normal(0.0, 1.0)
                    .applied(Vec::new())
                    .standard_density(&standard[index].clone().into())
            };
            let likelihood = joint.data_terms(&joint.space.physical(standard)?, device)?;
            Ok(vec![block.iter().map(prior).fold(likelihood, |total, term| total + term)])
        };
        self.conditional.get(|| {
            smooth.flattened(&smooth.joint.function(Vec::new(), density)?.gradient(&self.block)?, 1)
        })
    }

    fn check_unsaturated(&self, [real, smooth]: &mut [Runner; 2], values: &[f64]) -> Result<()> {
        if self.model.joint.predict.linearity(0, &self.block) != Some(Linearity::Clamped) {
            return Ok(());
        }
        let (real, smooth) =
            (real.evaluate(&[values])?.swap_remove(0), smooth.evaluate(&[values])?.swap_remove(0));
        let (channels, weight) = (real.shape()[1], &self.model.joint.likelihood.weight);
        let differs = real
            .values()
            .iter()
            .zip(smooth.values())
            .enumerate()
            .filter(|(_, (a, b))| (*a - *b).abs() > 1e-12 * b.abs());
        match differs
            .map(|(cell, _)| (cell / channels, cell % channels))
            .find(|&(t, n)| weight.at(t, n) != 0.0)
        {
            Some((t, n)) => Err(Error::Saturated {
                latents: self.model.names(&self.block),
                place: format!("within the posterior, at sample {t}, channel {n}"),
            }),
            None => Ok(()),
        }
    }

    fn hierarchy(&self) -> Option<&Hierarchy> {
        if let Information::Hierarchical(hierarchy) = &self.information {
            Some(hierarchy)
        } else {
            None
        }
    }

    fn worker(&self) -> Result<Worker<'_>> {
        let varying = match &self.information {
            Information::Fixed(_) | Information::Hierarchical(_) => None,
            Information::Varying { forward, spread } => {
                Some((Jacobian::new(&self.smooth, forward, &self.block), spread.runner()))
            }
        };
        let (point, density) =
            (self.reference.clone(), self.smooth.standard_density(true)?.runner());
        Ok(Worker {
            marginal: self,
            density,
            conditional: None,
            varying,
            hierarchy: self.hierarchy().map(Hierarchy::worker),
            factor: None,
            gradient: point.clone(),
            step: vec![0.0; self.linear.len()],
            point,
        })
    }
}

fn factor_at(model: &Model, jacobian: &mut Jacobian, point: &[f64]) -> Result<Option<Factor>> {
    jacobian.move_to(point, model.precision(&model.physical_flat(point)?)?)?;
    Ok(jacobian.factor()?.map(|factor| factor.with_unit_prior()))
}

fn spread(model: &Model, forward: &Function, block: &[usize]) -> Result<Function> {
    let (forward, tangents) =
        (forward.clone(), model.packed(block).iter().map(|site| Port::hot(site.shape)).collect());
    Ok(model.joint.function(tangents, move |joint, inputs, device| {
        let (point, tangents) = inputs.split_at(joint.space.sites.len());
        let precision = joint.precision_at(&joint.space.physical(point)?, device)?.tensor();
        let product =
            forward.call(&[point, &[precision], tangents].concat(), device)?.swap_remove(0);
        Ok(vec![Field::from(product).square().sum() * 0.5])
    })?)
}

impl Target for Marginal {
    fn sites(&self) -> &[Site] {
        &self.sites
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(self.worker()?))
    }

    fn start(&self) -> Vec<f64> {
        self.kept.iter().map(|&at| self.reference[at]).collect()
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        let whole = self.model.target().draw_prior(stream);
        self.kept.iter().map(|&at| whole[at]).collect()
    }

    fn prefers_batches(&self) -> bool {
        self.model.prefers_batches() && matches!(self.information, Information::Fixed(_))
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        self.model.quantiles(self.others.iter().copied(), cube, point);
    }

    fn cost(&self) -> usize {
        self.model.target().cost() + self.hierarchy().map_or(0, Hierarchy::cost)
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        let mut whole = self.model.target().start();
        self.kept.iter().zip(point).for_each(|(&at, &value)| whole[at] = value);
        self.model.target().explain(&whole)
    }
}

struct Worker<'a> {
    marginal: &'a Marginal,
    density: Runner,
    conditional: Option<Runner>,
    varying: Option<(Jacobian, Runner)>,
    hierarchy: Option<HierarchyWorker<'a>>,
    /// The latest factor, if it varies.
    factor: Option<Factor>,
    /// A whole point and the joint gradient, and a vector over the block.
    point: Vec<f64>,
    gradient: Vec<f64>,
    step: Vec<f64>,
}

impl Worker<'_> {
    fn factor<'a>(marginal: &'a Marginal, latest: &'a Option<Factor>) -> Option<&'a Factor> {
        if let Information::Fixed(factor) = &marginal.information {
            Some(factor)
        } else {
            latest.as_ref()
        }
    }

    /// Sets the kept latents, and moves the linear ones to their mean.
    fn solve(&mut self, kept: &[f64]) -> Result<()> {
        self.place(kept)?;
        self.newton_step().map(drop)
    }

    fn place(&mut self, kept: &[f64]) -> Result<()> {
        self.point.copy_from_slice(&self.marginal.reference);
        self.marginal.kept.iter().zip(kept).for_each(|(&at, &value)| self.point[at] = value);
        if let Some((jacobian, _)) = &mut self.varying {
            self.factor = factor_at(&self.marginal.smooth, jacobian, &self.point)?;
        }
        if let Some(hierarchy) = &mut self.hierarchy {
            self.factor = hierarchy.factor(&self.point)?;
        }
        Ok(())
    }

    fn conditional(&mut self) -> Result<(&mut Runner, &[f64], &mut [f64])> {
        let runner = runner(&mut self.conditional, || self.marginal.conditional())?;
        Ok((runner, &self.point, &mut self.step))
    }

    /// The integral over the block, given the log of its integrand at `point` and, in `step`, the
    /// gradient there. Moves to the mean, and says whether the answer is free of cancellation.
    fn integrate(&mut self, value: f64) -> (f64, bool) {
        let Some(factor) = Self::factor(self.marginal, &self.factor) else {
            return (f64::NAN, true);
        };
        let gain = 0.5 * factor.solve_both(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| self.point[at] += step);
        let peak = value + gain;
        let volume = 0.5 * self.step.len() as f64 * TAU.ln() - factor.log_det();
        (peak + volume, gain < MAX_GAIN.max(peak.abs()))
    }

    /// One step reaches the mean, but for rounding. Returns the log density there.
    fn newton_step(&mut self) -> Result<f64> {
        let Some(factor) = Self::factor(self.marginal, &self.factor) else { return Ok(f64::NAN) };
        let value = value_and_gradient(&mut self.density, &[&self.point], &mut self.gradient)?;
        self.step
            .iter_mut()
            .zip(&self.marginal.linear)
            .for_each(|(step, &at)| *step = self.gradient[at]);
        let gain = 0.5 * factor.solve_both(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| self.point[at] += step);
        Ok(value + gain)
    }

    /// The whole point, with the linear latents at their mean.
    fn peak(&mut self, kept: &[f64]) -> Result<Vec<f64>> {
        self.solve(kept)?;
        self.newton_step().map(|_| self.point.clone())
    }

    /// The whole point, with the linear latents drawn.
    fn complete(&mut self, kept: &[f64], key: Key) -> Result<Vec<f64>> {
        let mut point = self.peak(kept)?;
        key.stream().fill_normal(&mut self.step);
        Self::factor(self.marginal, &self.factor).ok_or(Error::NoPeak)?.solve(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| point[at] += step);
        Ok(point)
    }
}

impl Evaluator for Worker<'_> {
    fn evaluate(&mut self, kept: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.solve(kept)?;
        let value = self.newton_step()?;
        gradient
            .iter_mut()
            .zip(&self.marginal.kept)
            .for_each(|(own, &at)| *own = self.gradient[at]);
        if let (Some(hierarchy), Some(factor)) = (&mut self.hierarchy, &self.factor) {
            hierarchy.less_log_det(factor, &self.point, gradient)?;
            return Ok(value - factor.log_det());
        }
        let (Some((_, spread)), Some(factor)) = (&mut self.varying, &self.factor) else {
            return Ok(value);
        };
        let mut term = vec![0.0; kept.len()];
        for column in factor.inverse_columns() {
            value_and_gradient(spread, &[&self.point, &column], &mut term)?;
            add_scaled(gradient, -1.0, &term);
        }
        Ok(value - factor.log_det())
    }

    fn log_likelihood(&mut self, kept: &[f64]) -> Result<f64> {
        self.place(kept)?;
        let mut once = || {
            let (runner, point, gradient) = self.conditional()?;
            value_and_gradient(runner, &[point], gradient).map(|value| self.integrate(value))
        };
        match once()? {
            (integral, true) => Ok(integral),
            _ => Ok(once()?.0),
        }
    }

    fn log_likelihoods(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let each = || points.chunks(self.marginal.kept.len());
        let mut settled = vec![false; out.len()];
        if self.marginal.prefers_batches() {
            let mut rows = Vec::with_capacity(out.len() * self.point.len());
            for kept in each() {
                self.place(kept)?;
                rows.extend(&self.point);
            }
            let rows = Array::new([out.len(), self.point.len()], rows)?.into();
            let (found, gradients) = self.conditional()?.0.map_and_read(&[rows], 1)?;
            for (at, &value) in found[0].read()?.values().iter().enumerate() {
                self.step.copy_from_slice(gradients.row_values(at));
                (out[at], settled[at]) = self.integrate(value);
            }
        }
        let mut rest = each().zip(out).zip(settled).filter(|(_, settled)| !settled);
        rest.try_for_each(|((kept, out), _)| self.log_likelihood(kept).map(|value| *out = value))
    }
}
