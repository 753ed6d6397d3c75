//! The exact Gaussian posterior of latents that are linear and have normal priors.

use rheplicant::{Array, Key};
use rheplicant_compile::Linearity;

use super::cg::{Preconditioner, Solver, System};
use super::{Cg, Jacobian};
use crate::latent::by_name;
use crate::likelihood::Scale;
use crate::prior::Family;
use crate::target::{add_scaled, dot, largest, no_start};
use crate::{Driver, Error, Function, Model, Result, Site, Values};

/// A clamp that moves no residual by this many standard deviations has not been reached.
const DEPARTURE: f64 = 1e-3;

/// A group of latents whose posterior, given the others, is exactly Gaussian.
#[derive(Clone)]
pub struct LinearBlock {
    model: Model,
    block: Vec<usize>,
    sites: Vec<Site>,
    /// Where each of the block's unknowns lies in a point of the whole model.
    positions: Vec<usize>,
    /// The misfit without its clamps, and its derivative.
    misfit: Function,
    forward: Function,
    /// Whether linearity is known to hold everywhere.
    proven: bool,
    system: System,
}

impl Model {
    /// The latents `names` as a linear block. They need normal priors, a prediction that is jointly
    /// linear in them, and a noise level that does not depend on them.
    pub fn linear_block(&self, names: &[&str]) -> Result<LinearBlock> {
        let block = self.indices(names)?;
        self.require_conjugate(&block)?;
        LinearBlock::new(self, &block)
    }

    pub(crate) fn require_conjugate(&self, block: &[usize]) -> Result<()> {
        let is_normal = |&index: &usize| {
            self.joint.space.priors[index].as_ref().is_some_and(|p| p.family == Family::Normal)
        };
        if let Some(&index) = block.iter().find(|index| !is_normal(index)) {
            return Err(Error::NotGaussian(self.sites()[index].name.clone()));
        }
        let reads = |formula: &rheplicant::Expr| {
            block.iter().any(|&index| formula.names().contains(&&*self.sites()[index].name))
        };
        match &self.joint.likelihood.scale {
            Scale::Prediction { .. } => return Err(Error::VaryingNoise("the prediction".into())),
            Scale::Formula(sigma) if reads(sigma) => {
                return Err(Error::VaryingNoise(self.names(block)));
            }
            _ => self.require_linear(block, &Values::new())?,
        }
        // A latent that sets another's prior acts through it too, in standard coordinates.
        let is_hyper =
            self.joint.space.priors.iter().flatten().flat_map(|prior| prior.args()).any(reads);
        if is_hyper
            && (self.misfit()?.linearity(0, block).is_none_or(|kind| kind == Linearity::Nonlinear)
                || !matches!(self.joint.likelihood.scale, Scale::One))
        {
            return Err(Error::NotLinear {
                latents: self.names(block),
                evidence: ", which set another latent's prior".into(),
            });
        }
        Ok(())
    }
}

impl LinearBlock {
    pub(crate) fn new(model: &Model, block: &[usize]) -> Result<Self> {
        let misfit = model.misfit()?.unclamped(block);
        let forward = misfit.pushforward(block)?;
        let members = || block.iter().map(|&index| &model.sites()[index]);
        Ok(Self {
            model: model.clone(),
            block: block.to_vec(),
            sites: Site::pack(members().map(|site| (&site.name, site.shape))),
            positions: members().flat_map(|site| site.range.clone()).collect(),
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
        let mut point = self.model.to_standard(at)?;
        let precision = self.model.precision(&self.model.physical_flat(&point)?)?;
        let mut jacobian = Jacobian::new(&self.model, &self.forward, &self.block);
        jacobian.move_to(&point, precision.clone())?;
        let mut solver = self.system.solver(&point, &precision)?;
        let guide = match settings.factorise.then(|| jacobian.factor()).transpose()?.flatten() {
            Some(factor) => {
                Preconditioner { factor: factor.with_ridge(&vec![1.0; factor.dim()]), exact: true }
            }
            None => solver.jacobi(self.positions.len())?,
        };
        let mut mean = self.own(&point);
        let (iterations, error) =
            solver.solve(&mut mean, None, &guide, settings).map_err(|error| match error {
                Error::NotConverged { error, .. } if !error.is_finite() => {
                    no_start(&self.model.target(), &point)
                }
                error => error,
            })?;
        let anchor = point.clone();
        self.place(&mean, &mut point);
        let gaussian = Gaussian {
            block: self.clone(),
            settings: settings.clone(),
            anchor,
            point,
            precision,
            guide,
            iterations,
            error,
        };
        gaussian.check_linear(&[&gaussian.point], "at the posterior mean").map(|()| gaussian)
    }

    fn own(&self, point: &[f64]) -> Vec<f64> {
        self.positions.iter().map(|&at| point[at]).collect()
    }

    fn place(&self, own: &[f64], point: &mut [f64]) {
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
        Ok(self
            .guide
            .exact
            .then(|| log_likelihood - 0.5 * dot(&mean, &mean) - self.guide.factor.log_det()))
    }

    /// Independent draws, one in each row.
    pub fn draws(&self, count: usize, driver: impl Into<Driver>) -> Result<Array> {
        let (block, driver) = (&self.block, driver.into());
        // Batches share one set of buffers. Each draw has a key of its own, whatever its batch.
        let batch = if self.guide.exact { 256 } else { 4 };
        let checks = ((1 << 22) / block.model.data().values().len()).max(2);
        let batches = driver.run("drawing", 0..count.div_ceil(batch), batch, |number, _| {
            let mut solver = (!self.guide.exact)
                .then(|| block.system.solver(&self.anchor, &self.precision))
                .transpose()?;
            let (mut physical, mut values) =
                (block.model.physical()?.runner(), vec![0.0; self.point.len()]);
            let (mut rows, mut checked) = (Vec::new(), Vec::new());
            for index in number * batch..count.min((number + 1) * batch) {
                let point = self.draw(driver.key().child(index as u64), solver.as_mut())?;
                physical.run(&[&point], &mut [&mut values])?;
                rows.extend(block.positions.iter().map(|&at| values[at]));
                checked.extend((index < checks).then_some(point));
                driver.advance();
            }
            self.check_linear(
                &checked.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                "within the posterior",
            )
            .map(|()| rows)
        })?;
        Ok(Array::new([count, block.positions.len()], batches.concat())?)
    }

    /// The model's point with the block drawn: from the exact factor, or else by a perturbed solve.
    fn draw(&self, key: Key, solver: Option<&mut Solver>) -> Result<Vec<f64>> {
        let (mut own, mut point) = (self.block.own(&self.point), self.point.clone());
        if let Some(solver) = solver {
            let extra = solver.perturbation(key)?;
            solver.solve(&mut own, Some(&extra), &self.guide, &self.settings)?;
        } else {
            let mut noise = vec![0.0; own.len()];
            key.stream().fill_normal(&mut noise);
            self.guide.factor.solve(&mut noise);
            add_scaled(&mut own, 1.0, &noise);
        }
        self.block.place(&own, &mut point);
        Ok(point)
    }

    fn physical(&self, point: &[f64]) -> Result<Vec<f64>> {
        Ok(self.block.own(&self.block.model.physical_flat(point)?))
    }

    /// The prior width of each unknown, if the factor is exact and the block's priors independent.
    fn prior_sd(&self) -> Result<Option<Vec<f64>>> {
        let space = &self.block.model.joint.space;
        let values = space.fields(&self.block.model.physical_flat(&self.point)?);
        let mut widths = Vec::new();
        for (&index, site) in self.block.block.iter().zip(&self.block.sites) {
            let Some(prior) = &space.priors[index] else { return Ok(None) };
            let names = prior.args().iter().flat_map(|arg| arg.names()).collect::<Vec<_>>();
            if !self.guide.exact || self.block.sites.iter().any(|site| names.contains(&&*site.name))
            {
                return Ok(None);
            }
            let earlier = values
                .iter()
                .take(index)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect();
            widths.extend(
                prior.given(&earlier, space.state.grid())?.args[1]
                    .expand(site.shape)
                    .to_array()?
                    .values(),
            );
        }
        Ok(Some(widths))
    }

    /// Refuses if, at any of `points`, the real misfit leaves the linear one that was solved.
    fn check_linear(&self, points: &[&[f64]], place: &str) -> Result<()> {
        let (block, model) = (&self.block, &self.block.model);
        if block.proven || points.is_empty() {
            return Ok(());
        }
        let [mut real, mut linear] = [model.misfit()?, &block.misfit].map(Function::runner);
        [&mut real, &mut linear]
            .into_iter()
            .try_for_each(|runner| runner.set(model.sites().len(), self.precision.clone()))?;
        let base = linear.evaluate(&[&self.anchor])?.swap_remove(0);
        let mut jacobian = Jacobian::new(model, &block.forward, &block.block);
        jacobian.move_to(&self.anchor, self.precision.clone())?;
        let allowed = DEPARTURE + 1e-9 * largest(base.values());
        for point in points {
            let step: Vec<_> =
                block.positions.iter().map(|&at| point[at] - self.anchor[at]).collect();
            let (change, found) = (jacobian.apply(&step)?, real.evaluate(&[point])?.swap_remove(0));
            let mut departures = found
                .values()
                .iter()
                .zip(base.values())
                .zip(change)
                .map(|((real, base), change)| real - base - change);
            if let Some(cell) =
                departures.position(|departure| departure.is_nan() || departure.abs() > allowed)
            {
                let (sample, channel) = (cell / found.shape()[1], cell % found.shape()[1]);
                return Err(Error::Saturated {
                    latents: model.names(&block.block),
                    place: format!("{place}, at sample {sample}, channel {channel}"),
                });
            }
        }
        Ok(())
    }
}
