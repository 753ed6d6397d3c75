//! The exact Gaussian posterior of latents that are linear and have normal priors.

use rheplicant::Array;
use rheplicant_compile::Linearity;

use super::cg::{Preconditioner, System};
use super::{Cg, Conditional};
use crate::latent::by_name;
use crate::target::{dot, largest};
use crate::{Driver, Error, Function, Model, Result, Runner, Site, Values};

/// A clamp that moves no residual by this many standard deviations has not been reached.
const DEPARTURE: f64 = 1e-3;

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
        let (anchor, mut conditional) = (point.clone(), self.conditional(settings));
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
        gaussian.check_linear(
            &mut conditional,
            &mut None,
            &gaussian.point,
            "at the posterior mean",
        )?;
        Ok(gaussian)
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
        let Some(scales) = self.prior_sd()? else { return Ok(None) };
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

    /// Independent draws, one in each row.
    pub fn draws(&self, count: usize, driver: impl Into<Driver>) -> Result<Array> {
        let (block, checks) =
            (&self.block, ((1 << 22) / self.block.model.data().values().len()).max(2));
        let start = || {
            let mut conditional = block.conditional(&self.settings);
            conditional.move_to(&self.anchor, &self.precision)?;
            Ok((conditional, None, block.model.physical()?.runner()))
        };
        let rows = driver.into().batches(
            "drawing",
            count,
            start,
            |(conditional, checker, physical), index, key| {
                let (mut point, mut values) = (self.point.clone(), vec![0.0; self.point.len()]);
                conditional.scatter(&mut point, &self.guide, key)?;
                if index.is_multiple_of(count.div_ceil(checks)) {
                    self.check_linear(conditional, checker, &point, "within the posterior")?;
                }
                physical.run(&[&point], &mut [&mut values])?;
                Ok(block.own(&values))
            },
        )?;
        Ok(Array::new([count, block.positions.len()], rows.into_iter().flatten().collect())?)
    }

    fn physical(&self, point: &[f64]) -> Result<Vec<f64>> {
        Ok(self.block.own(&self.block.model.physical_flat(point)?))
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

    /// Refuses if the real misfit at `point` leaves the linear one that was solved. `checker` keeps
    /// the real misfit's runner, and the linear misfit at the anchor, from call to call.
    fn check_linear(
        &self,
        conditional: &mut Conditional,
        checker: &mut Option<(Runner, Array)>,
        point: &[f64],
        place: &str,
    ) -> Result<()> {
        let (block, model) = (&self.block, &self.block.model);
        let (real, base) = match checker {
            _ if block.proven => return Ok(()),
            Some(checker) => checker,
            None => {
                let mut real = model.misfit()?.runner();
                real.set(model.sites().len(), self.precision.clone())?;
                checker.insert((real, conditional.misfit(&self.anchor)?))
            }
        };
        let step: Vec<_> = block.positions.iter().map(|&at| point[at] - self.anchor[at]).collect();
        let (change, found) =
            (conditional.jacobian.apply(&step)?, real.evaluate(&[point])?.swap_remove(0));
        let allowed = DEPARTURE + 1e-9 * largest(base.values());
        let mut departures = found
            .values()
            .iter()
            .zip(base.values())
            .zip(change)
            .map(|((real, base), change)| real - base - change);
        let Some(cell) =
            departures.position(|departure| departure.is_nan() || departure.abs() > allowed)
        else {
            return Ok(());
        };
        let (sample, channel) = (cell / found.shape()[1], cell % found.shape()[1]);
        Err(Error::Saturated {
            latents: model.names(&block.members),
            place: format!("{place}, at sample {sample}, channel {channel}"),
        })
    }
}
