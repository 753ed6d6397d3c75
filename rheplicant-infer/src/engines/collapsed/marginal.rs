//! The posterior of the latents outside a linear block, as a target.

use burn::tensor::{Device, Tensor};
use rheplicant::slices::joined;
use rheplicant::{Field, Stream};
use rheplicant_compile::{Linearity, Port};

use crate::likelihood::Scale;
use crate::linear::{Hierarchy, Jacobian};
use crate::model::{Joint, Lazy};
use crate::nuts::Origin;
use crate::{
    Driver, Error, Evaluator, Factor, Function, Model, Nuts, Posterior, Prior, Result, Runner,
    Site, Start, Target,
};

/// With more nonlinear unknowns than this, their dense covariance costs more than collapsing saves.
const MAX_KEPT: usize = 200;
/// The most arithmetic for a factor that has to be made anew at every step.
const MAX_REFACTOR: usize = 1 << 20;

/// The posterior of the latents outside a linear block.
pub(crate) struct Marginal {
    model: Model,
    /// The model without the clamps that the block passes through.
    pub(super) smooth: Model,
    pub(super) block: Vec<usize>,
    sites: Vec<Site>,
    /// Where the kept and the integrated unknowns lie in a point of the whole model.
    pub(super) kept: Vec<usize>,
    pub(super) linear: Vec<usize>,
    /// A whole point near the peak. Each solve starts from its linear part.
    pub(super) reference: Vec<f64>,
    pub(super) information: Information,
    conditional: Lazy,
    /// The latents that are kept.
    others: Vec<usize>,
}

pub(super) enum Information {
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
        let (forward, reference) = (smooth.misfit()?.pushforward(block)?, model.start());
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
        let best = match nuts.start {
            Start::Map(_) => self.model.physical_flat(&self.reference)?,
            _ => self.best(&kept.best)?,
        };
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

    /// The physical values of the whole model, with the linear latents at their mean given `kept`.
    pub fn best(&self, kept: &[f64]) -> Result<Vec<f64>> {
        self.model.physical_flat(&self.worker()?.peak(kept)?)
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
        Ok(joined(rows))
    }

    /// From a whole point to the likelihood times the block's prior, and its gradient by the block.
    pub(super) fn conditional(&self) -> Result<&Function> {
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

    pub(super) fn hierarchy(&self) -> Option<&Hierarchy> {
        if let Information::Hierarchical(hierarchy) = &self.information {
            Some(hierarchy)
        } else {
            None
        }
    }
}

pub(super) fn factor_at(
    model: &Model,
    jacobian: &mut Jacobian,
    point: &[f64],
) -> Result<Option<Factor>> {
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
        let whole = self.model.draw_prior(stream);
        self.kept.iter().map(|&at| whole[at]).collect()
    }

    fn prefers_batches(&self) -> bool {
        self.model.prefers_batches() && matches!(self.information, Information::Fixed(_))
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        self.model.quantiles(self.others.iter().copied(), cube, point);
    }

    fn cost(&self) -> usize {
        self.model.cost() + self.hierarchy().map_or(0, Hierarchy::cost)
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        let mut whole = self.model.start();
        self.kept.iter().zip(point).for_each(|(&at, &value)| whole[at] = value);
        self.model.explain(&whole)
    }
}
