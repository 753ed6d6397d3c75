//! Variational inference (Kucukelbir et al. 2017), for one guide or for a batch of them.

mod guide;
mod outcome;
mod step;

pub use guide::Guide;

use std::ops::ControlFlow;

use rheplicant::{Array, Batch};
use rheplicant_compile::Port;

use crate::error::require;
use crate::latent::dimension;
use crate::model::View;
use crate::nuts::first_points;
use crate::posterior::check_size;
use crate::stepper::{Source, Stepper};
use crate::{Adam, Driver, Engine, Model, Posterior, Result, Start, Target};
use guide::Family;
use outcome::Trained;
use step::{Ascent, TALLY};

/// The points on a loss curve. Each costs one read from the device.
const CURVE: usize = 100;
/// The most parameters of all members' guides together. Each takes about 100 bytes.
const MAX_PARAMETERS: usize = 1 << 26;

/// An approximation of the posterior, fitted by Adam with a cosine decay.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Vi {
    /// The form of the approximation.
    pub guide: Guide,
    /// The number of steps. The parameters of the last quarter are averaged.
    pub steps: usize,
    /// The first learning rate.
    pub rate: f64,
    /// The draws behind each step, in opposite pairs, up to 64.
    pub particles: usize,
    /// The draws returned. They also give the last loss and Pareto k.
    pub draws: usize,
    /// For a point, the most steps of the optimiser's polish that follow.
    pub polish: usize,
    /// Where the guide begins. At the peak it takes Laplace's widths, and elsewhere 0.1.
    pub start: Start,
}

impl Default for Vi {
    fn default() -> Self {
        let (guide, start) = Default::default();
        Self { guide, steps: 2000, rate: 1e-2, particles: 8, draws: 2000, polish: 200, start }
    }
}

/// Several fits from independent starts, trained as one batch (Lakshminarayanan et al. 2017). The
/// result is their equal mixture: a draw for each point, or a chain for each Gaussian.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Ensemble {
    /// The number of fits, up to 1024.
    pub members: usize,
    /// The weight of the log prior, or of the divergence from the prior. For points, 0 gives the
    /// maximum of the likelihood.
    pub prior_weight: f64,
    /// Each fit. By default a point that starts at a draw from the prior, with a rate of 5e-3.
    pub each: Vi,
}

impl Default for Ensemble {
    fn default() -> Self {
        let each = Vi { guide: Guide::Point, rate: 5e-3, start: Start::Prior, ..Vi::default() };
        Self { members: 16, prior_weight: 1.0, each }
    }
}

/// How one fit went. The loss is minus the evidence lower bound, or minus a point's log density.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Loss {
    /// The mean over each of up to 100 equal stretches of steps.
    pub curve: Vec<f64>,
    /// The loss of the result.
    pub last: f64,
}

impl Vi {
    /// Fits any target, which is evaluated on the host.
    pub fn sample(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.alone().sample(target, driver).map(named)
    }

    fn alone(&self) -> Ensemble {
        Ensemble { members: 1, prior_weight: 1.0, each: self.clone() }
    }

    fn is_point(&self) -> bool {
        self.guide == Guide::Point
    }

    fn adam(&self) -> Adam {
        // A short memory, since the first gradients can be far larger than the last.
        Adam { betas: [0.9, 0.99], ..Adam::new(self.rate) }.cosine(self.steps)
    }

    /// The last steps, whose parameters are averaged.
    fn averaged(&self) -> usize {
        if self.is_point() { 1 } else { self.steps.div_ceil(4) }
    }
}

fn named(mut posterior: Posterior) -> Posterior {
    posterior.engine = "vi".into();
    posterior
}

impl Engine for Vi {
    fn check(&self, target: &dyn Target) -> Result<()> {
        self.alone().check(target)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.alone().fit(target, driver).map(named)
    }
}

impl Ensemble {
    /// Fits any target, which is evaluated on the host. The prior's weight must be 1.
    pub fn sample(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let weight = self.prior_weight;
        require(weight == 1.0, "prior_weight", weight, "1 for a target that is not a model")?;
        self.check_settings(target.dim())?;
        self.run(&Source::host(target), driver, &mut |_, _| ControlFlow::Continue(()))
    }

    /// Fits `model` stretch by stretch. After each, `watch` is given the steps taken so far and every
    /// member's loss, and may end the training.
    pub fn watch(
        &self,
        model: &Model,
        driver: &Driver,
        mut watch: impl FnMut(usize, &[Loss]) -> ControlFlow<()>,
    ) -> Result<Posterior> {
        self.check(model)?;
        let (weighted, jacobian) =
            (model.with_prior_weight(self.prior_weight), !self.each.is_point());
        let target = View { model: &weighted, jacobian };
        self.run(&Source::model(&target, &weighted, jacobian)?, driver, &mut watch)?.assess(model)
    }

    fn check_settings(&self, dim: usize) -> Result<()> {
        let &Self { members, prior_weight, each: ref vi @ Vi { guide, steps, particles, .. } } =
            self;
        require((1..=1024).contains(&members), "members", members, "between 1 and 1024")?;
        require((1..=10_000_000).contains(&steps), "steps", steps, "between 1 and 10000000")?;
        require((1..=64).contains(&particles), "particles", particles, "between 1 and 64")?;
        let is_weight = prior_weight.is_finite() && prior_weight >= 0.0;
        let expected = "finite and above zero, or zero for points";
        require(
            is_weight && (vi.is_point() || prior_weight > 0.0),
            "prior_weight",
            prior_weight,
            expected,
        )?;
        vi.adam().check()?;
        guide.check(dim)?;
        let size = members * dimension(&guide.parts(dim));
        let expected = "at most 2^26; use fewer members or a smaller guide";
        require(size <= MAX_PARAMETERS, "the number of the guides' parameters", size, expected)?;
        if vi.is_point() { Ok(()) } else { check_size(members, vi.draws, dim) }
    }

    fn run(
        &self,
        source: &Source,
        driver: &Driver,
        watch: &mut dyn FnMut(usize, &[Loss]) -> ControlFlow<()>,
    ) -> Result<Posterior> {
        let (vi, members, execution) = (&self.each, self.members, &source.execution);
        let origins = vi.start.origins(source.target, usize::MAX, &driver.child(0))?;
        let starts = first_points(source.target, &origins, members, &driver.child(1))?;
        let mut stream = driver.key().child(2).stream();
        let first: Vec<_> =
            starts.iter().flat_map(|at| vi.guide.init(&at.x, &mut stream)).collect();
        let (particles, settling) =
            (if vi.is_point() { 1 } else { vi.particles }, vi.steps - vi.averaged());
        let family = Family::new(vi.guide, &origins[0], particles, execution)?;
        let ascent =
            Ascent::new(family, vi.adam(), [particles, settling], self.prior_weight, execution)?;
        let first = Array::new([members, first.len() / members], first)?;
        let mut state = ascent.start(first, driver.key().child(3));
        let ports = state.iter().map(|batch| Port::hot([1, batch.shape()[1]])).collect();
        let (mut stepper, blank) = (Stepper::new(source, ports, ascent)?, state[TALLY].clone());

        let stretch = vi.steps.div_ceil(CURVE);
        let mut losses = vec![Loss { curve: Vec::new(), last: f64::NAN }; members];
        let (mut taken, mut lost) = (0, vec![0; members]);
        let mut keeper = driver.keeper(driver.key().child(3));
        if let Some(saved) = keeper.load()? {
            let rows: Vec<Array>;
            (rows, taken, losses, lost) = saved;
            state = rows.into_iter().map(Batch::from).collect();
        }
        driver.begin("fitting", (vi.steps - taken).div_ceil(stretch));
        while taken < vi.steps {
            let steps = stretch.min(vi.steps - taken);
            state = stepper.iterate(state, steps)?;
            taken += steps;
            let tallies = std::mem::replace(&mut state[TALLY], blank.clone()).read()?;
            for ((loss, lost), tally) in
                losses.iter_mut().zip(&mut lost).zip(tallies.values().chunks(2))
            {
                loss.last = tally[0] / (steps as f64 - tally[1]);
                loss.curve.push(loss.last);
                *lost += if taken > settling { tally[1] as usize } else { 0 };
            }
            driver.advance();
            keeper.after_step(taken == vi.steps, || {
                let rows = state.iter().map(Batch::read).collect::<Result<Vec<_>, _>>()?;
                Ok((rows, taken, &losses, &lost))
            })?;
            if watch(taken, &losses).is_break() {
                break;
            }
        }
        let averaged = taken.saturating_sub(settling).max(1);
        Trained { settings: self, source, origins, state, averaged, losses, lost }
            .posterior(&driver.child(4))
    }
}

impl Engine for Ensemble {
    fn check(&self, target: &dyn Target) -> Result<()> {
        target.require_gradient(if self.members == 1 { "vi" } else { "ensemble" })?;
        let Some(model) = target.model() else { return self.check_settings(target.dim()) };
        if !self.each.is_point() {
            model.require_priors()?;
        }
        let (weight, is_plain) = (self.prior_weight, model.joint.jeffreys.is_none());
        require(is_plain || weight == 1.0, "prior_weight", weight, "1 under a Jeffreys prior")?;
        self.check_settings(model.dim())?;
        model.check_identifiable().map(drop)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let Some(model) = target.model() else { return self.sample(target, driver) };
        self.watch(model, driver, |_, _| ControlFlow::Continue(()))
    }
}
