//! The exact Gaussian posterior of latents that are linear and have normal priors.

use std::sync::Arc;

use faer::Mat;
use rheplicant::slices::{dot, joined};
use rheplicant::{Array, Field};
use rheplicant_compile::Linearity;

use super::Cg;
use super::cg::Preconditioner;
use super::coloured::{MAX_DENSE, colouring};
use super::jacobian::{Triangles, set_point};
use super::system::System;
use crate::latent::by_name;
use crate::model::Lazy;
use crate::{Driver, Error, Function, Model, Result, Runner, Site, Values};

/// A clamp that moves no residual by this many standard deviations has not been reached.
const DEPARTURE: f64 = 1e-3;

/// Draws that need solves are made in batches of about this many cells in all, and of at most this
/// many unknowns.
const BATCH_CELLS: usize = 1 << 27;
const BATCH_UNKNOWNS: usize = 1 << 22;

/// A group of latents whose posterior, given the others, is exactly Gaussian.
#[derive(Clone)]
pub struct LinearBlock {
    pub(super) model: Model,
    pub(crate) members: Vec<usize>,
    sites: Vec<Site>,
    /// Where each of the block's unknowns lies in a point of the whole model.
    pub(super) positions: Vec<usize>,
    /// The misfit without its clamps, and its derivative.
    pub(super) misfit: Function,
    pub(super) forward: Function,
    /// Whether linearity is known to hold everywhere.
    proven: bool,
    pub(super) system: System,
    pub(super) triangles: Triangles,
    /// [`departures`](Self::departures), counted.
    counter: Arc<Lazy>,
}

impl Model {
    /// The latents `names` as a linear block. They need normal priors, a prediction that is jointly
    /// linear in them, and a noise level that does not depend on them.
    pub fn linear_block(&self, names: &[&str]) -> Result<LinearBlock> {
        let block = self.indices(names)?;
        self.require_conjugate(&block)?;
        LinearBlock::new(self, &block)
    }
}

impl LinearBlock {
    pub(crate) fn new(model: &Model, block: &[usize]) -> Result<Self> {
        let misfit = model.misfit()?.unclamped(block);
        let forward = misfit.pushforward(block)?;
        Ok(Self {
            model: model.clone(),
            members: block.to_vec(),
            sites: model.packed(block),
            positions: model.positions(block),
            proven: model
                .misfit()?
                .linearity(0, block)
                .is_some_and(|kind| kind <= Linearity::Affine),
            system: System::new(model, block, &misfit, &forward)?,
            triangles: Triangles::default(),
            counter: Arc::default(),
            misfit,
            forward,
        })
    }

    /// The block's latents, packed on their own.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The block's posterior, with the other latents as in `at` or at their starting values.
    pub fn solve(&self, at: &Values, settings: &Cg) -> Result<Gaussian> {
        let point = self.model.to_standard(at)?;
        let precision = self.model.precision(&self.model.physical_flat(&point)?)?;
        self.solve_at(point, precision, settings)
    }

    pub(super) fn solve_at(
        &self,
        mut point: Vec<f64>,
        precision: Array,
        settings: &Cg,
    ) -> Result<Gaussian> {
        let (anchor, mut conditional) = (point.clone(), self.conditional(settings)?);
        let (guide, iterations, error) = conditional.solve(&mut point, precision.clone())?;
        let gaussian = Gaussian {
            block: self.clone(),
            settings: settings.clone(),
            anchor,
            point,
            precision,
            guide: guide.clone(),
            iterations,
            error,
        };
        gaussian.check_linear(&mut None, &gaussian.point, "at the posterior mean")?;
        Ok(gaussian)
    }

    /// From an anchor and the precision, which are slow, and a point: 1 in each cell where the real
    /// misfit leaves the one linearised at the anchor, or the number of such cells.
    fn departures(&self, counted: bool) -> Result<Function> {
        let (real, count) = (self.model.misfit()?.clone(), self.model.sites().len());
        let (linear, forward, members) =
            (self.misfit.clone(), self.forward.clone(), self.members.clone());
        let ports = [&forward.ports()[..=count], &real.ports()[..count]].concat();
        Ok(Function::new(ports, &real.execution(), move |inputs, device| {
            let (anchor, point) = inputs.split_at(count + 1);
            let steps = members.iter().map(|&index| point[index].clone() - anchor[index].clone());
            let call = |function: &Function, inputs: &[_]| {
                function.call(inputs, device).map(|mut outputs| Field::from(outputs.swap_remove(0)))
            };
            let change = call(&forward, &anchor.iter().cloned().chain(steps).collect::<Vec<_>>())?;
            let (base, found) =
                (call(&linear, anchor)?, call(&real, &[point, &anchor[count..]].concat())?);
            let allowed = base.abs() * 1e-9 + DEPARTURE;
            let departs = (found - base - change).abs().zip(&allowed, |gap, allowed| {
                gap.ones_like().mask_fill(gap.lower_equal(allowed), 0.0)
            });
            Ok(vec![if counted { departs.sum() } else { departs }.tensor()])
        })?)
    }

    pub(super) fn own(&self, point: &[f64]) -> Vec<f64> {
        self.positions.iter().map(|&at| point[at]).collect()
    }

    pub(super) fn place(&self, own: &[f64], point: &mut [f64]) {
        self.positions.iter().zip(own).for_each(|(&at, &value)| point[at] = value);
    }
}

/// The posterior of a [`LinearBlock`]. Flat vectors follow the block's sites.
pub struct Gaussian {
    block: LinearBlock,
    settings: Cg,
    /// Where the model was linearised, and its mean: both in its own standard coordinates.
    anchor: Vec<f64>,
    pub(crate) point: Vec<f64>,
    precision: Array,
    guide: Preconditioner,
    /// The iterations that conjugate gradients took for the mean.
    pub iterations: usize,
    /// A bound on the mean's error, in posterior standard deviations.
    pub error: f64,
}

impl Gaussian {
    /// The posterior mean.
    pub fn mean(&self) -> Result<Values> {
        Ok(by_name(&self.block.sites, &self.physical(&self.point)?))
    }

    /// The standard deviation of each unknown. It needs the QR factor, as the next two do.
    pub fn sd(&self) -> Result<Option<Values>> {
        let Some(scales) = self.prior_sd()? else {
            let sd = |root: Mat<f64>| root.row_iter().map(|row| row.norm_l2()).collect::<Vec<_>>();
            return Ok(self.field_root()?.map(|root| by_name(&self.block.sites, &sd(root))));
        };
        let sd: Vec<_> = self
            .guide
            .factor
            .variances()
            .iter()
            .zip(scales)
            .map(|(variance, scale)| variance.sqrt() * scale)
            .collect();
        Ok(Some(by_name(&self.block.sites, &sd)))
    }

    /// The covariance matrix.
    pub fn covariance(&self) -> Result<Option<Array>> {
        if let Some(root) = self.field_root()? {
            let matrix = &root * root.transpose();
            return Ok(Some(Array::from_fn([root.nrows(); 2], |i, j| matrix[(i, j)])));
        }
        Ok(self.prior_sd()?.map(|scales| {
            let columns: Vec<_> =
                (0..scales.len()).map(|index| self.guide.factor.covariance_column(index)).collect();
            Array::from_fn([scales.len(); 2], |i, j| columns[i][j] * scales[i] * scales[j])
        }))
    }

    /// The log-likelihood with the block integrated out under its prior.
    pub fn log_evidence(&self) -> Result<Option<f64>> {
        let (model, mean) = (&self.block.model, self.block.own(&self.point));
        let [log_likelihood, ..] = model.score(&model.physical_flat(&self.point)?)?;
        let known = self.guide.exact && model.require_fixed_noise(&self.block.members).is_ok();
        Ok(known.then(|| log_likelihood - 0.5 * dot(&mean, &mean) - self.guide.factor.log_det()))
    }

    /// The log density of the data and the other latents' standard coordinates, with the block
    /// integrated out.
    pub fn log_marginal(&self) -> Result<Option<f64>> {
        let volume = 0.5 * self.block.positions.len() as f64 * std::f64::consts::TAU.ln();
        let joint = crate::Target::evaluator(&self.block.model)?.value(&self.point)?;
        let known =
            self.guide.exact && self.block.model.require_fixed_noise(&self.block.members).is_ok();
        Ok(known.then(|| joint + volume - self.guide.factor.log_det()))
    }

    /// Independent draws, one in each row.
    pub fn draws(&self, count: usize, driver: impl Into<Driver>) -> Result<Array> {
        let (block, driver) = (&self.block, driver.into());
        let (dim, checks) =
            (block.positions.len(), ((1 << 22) / block.model.data().values().len()).max(2));
        let solved = if self.guide.exact { Vec::new() } else { self.solve_draws(count, &driver)? };
        let start = || Ok((None, block.model.physical()?.runner()));
        let rows = driver.batches("drawing", count, start, |(counter, physical), index, key| {
            let (mut point, mut values) = (self.point.clone(), vec![0.0; self.point.len()]);
            let mut own = block.own(&point);
            if self.guide.exact {
                self.guide.scatter(&mut own, key);
            } else {
                own.copy_from_slice(&solved[index * dim..][..dim]);
            }
            block.place(&own, &mut point);
            if index.is_multiple_of(count.div_ceil(checks)) {
                self.check_linear(counter, &point, "within the posterior")?;
            }
            physical.run(&[&point], &mut [&mut values])?;
            Ok(block.own(&values))
        })?;
        Ok(Array::new([count, dim], joined(rows))?)
    }

    /// The draws in standard coordinates, end to end, where there is no exact factor to make them.
    fn solve_draws(&self, count: usize, driver: &Driver) -> Result<Vec<f64>> {
        let (block, mut draws) = (&self.block, Vec::new());
        let batch = (BATCH_CELLS / block.model.data().values().len()).max(16);
        let batch = batch.min(BATCH_UNKNOWNS / block.positions.len()).max(1);
        let mut conditional = block.conditional(&self.settings)?;
        conditional.move_to(&self.anchor, &self.precision)?;
        driver.begin("solving", count.div_ceil(batch));
        let keys: Vec<_> = (0..count as u64).map(|index| driver.key().child(index)).collect();
        for keys in keys.chunks(batch) {
            draws.extend(conditional.perturbed(&self.point, &self.guide, keys)?);
            driver.advance();
        }
        Ok(draws)
    }

    fn physical(&self, point: &[f64]) -> Result<Vec<f64>> {
        Ok(self.block.own(&self.block.model.physical_flat(point)?))
    }

    /// A square root of the covariance, if a prior on a whole field mixes the standard coordinates.
    fn field_root(&self) -> Result<Option<Mat<f64>>> {
        let (block, dim) = (&self.block, self.block.positions.len());
        let is_field = |&index: &usize| block.model.joint.space.wholes[index].is_some();
        if !(self.guide.exact && dim <= MAX_DENSE && block.members.iter().any(is_field)) {
            return Ok(None);
        }
        let colouring = colouring(&block.model, &block.members, &self.point)?;
        Ok(Some(colouring * self.guide.factor.inverse_matrix()))
    }

    /// The prior width of each unknown, if the factor is exact and the block's priors independent.
    fn prior_sd(&self) -> Result<Option<Vec<f64>>> {
        let (model, members) = (&self.block.model, &self.block.members);
        let values = model.physical_flat(&self.point)?;
        let widths = members
            .iter()
            .map(|&index| model.joint.space.normal_sd(index, &values, members))
            .collect::<Result<Option<Vec<_>>>>()?;
        Ok(widths.filter(|_| self.guide.exact).map(|widths| widths.concat()))
    }

    /// Refuses if the real misfit at `point` leaves the linear one that was solved. `counter` keeps
    /// a runner from call to call.
    fn check_linear(&self, counter: &mut Option<Runner>, point: &[f64], place: &str) -> Result<()> {
        let (block, model) = (&self.block, &self.block.model);
        let anchored = |function: &Function| {
            let mut runner = function.runner();
            set_point(&mut runner, model.sites(), &self.anchor, self.precision.clone())
                .map(|()| runner)
        };
        let counter = match counter {
            _ if block.proven => return Ok(()),
            Some(counter) => counter,
            None => counter.insert(anchored(block.counter.get(|| block.departures(true))?)?),
        };
        if counter.evaluate(&[point])?[0].at(0, 0) == 0.0 {
            return Ok(());
        }
        let cells = anchored(&block.departures(false)?)?.evaluate(&[point])?.swap_remove(0);
        let cell = cells.values().iter().position(|&departs| departs != 0.0).unwrap_or(0);
        let (sample, channel) = (cell / cells.shape()[1], cell % cells.shape()[1]);
        Err(Error::Saturated {
            latents: model.names(&block.members),
            place: format!("{place}, at sample {sample}, channel {channel}"),
        })
    }
}
