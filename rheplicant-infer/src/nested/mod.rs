//! Nested sampling (Skilling 2006): the evidence, and a posterior of any shape, without gradients.

mod cluster;
mod ellipsoid;
mod guide;
mod insertions;
mod ledger;
mod modes;
mod outcome;
mod refill;
mod region;
mod replace;
mod run;
mod stop;
mod surface;
mod torus;
mod warm;

pub use modes::Mode;
pub use outcome::NestedRun;
pub use stop::Stop;

use rheplicant::Array;
use serde::Serialize;

use crate::engines::Marginal;
use crate::error::require;
use crate::{Driver, Engine, Error, Exact, Model, Posterior, Result, Site, Target};
use run::{Run, Setup};
use surface::Surface;
use warm::Warm;

const MAX_DIM: usize = 500;
const MAX_LIVE: usize = 100_000;
/// The draws of an earlier posterior that shape a warm start.
const WARM_DRAWS: usize = 1000;
/// The steps of the progress report.
const TICKS: usize = 100;

/// How a point above the contour is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Replacement {
    /// `Region` up to 10 unknowns, while over 1% of its draws succeed, and otherwise `Slice`.
    #[default]
    Auto,
    /// Uniform draws from ellipsoids around the live points.
    Region,
    /// A walk of slice steps from a live point.
    Slice,
}

/// The goal of a dynamic run, which adds batches of live points where they help most.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Dynamic {
    /// The effective number of draws to reach.
    pub ess: f64,
    /// The error of the log evidence to reach as well.
    pub evidence_error: Option<f64>,
    /// The live points of each batch.
    pub batch: usize,
}

impl Default for Dynamic {
    fn default() -> Self {
        Self { ess: 10_000.0, evidence_error: None, batch: 500 }
    }
}

/// The settings of nested sampling. Every latent needs a proper prior.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Nested {
    /// Live points, or `None` for 25 for each unknown and at least 500. The error of the log
    /// evidence falls as their square root.
    pub live: Option<usize>,
    /// The points replaced together in a round, or `None` for a tenth of the live ones.
    pub batch: Option<usize>,
    /// How new points are found.
    pub replacement: Replacement,
    /// The steps of a walk, or `None` for 3 for each unknown and at least 8. Too few bias the evidence.
    pub slice_steps: Option<usize>,
    /// The latents whose range wraps around, such as phases.
    pub periodic: Vec<String>,
    /// The first of these rules to be met ends the run.
    pub stop: Vec<Stop>,
    /// If given, batches are added after that until this goal is reached.
    pub dynamic: Option<Dynamic>,
    /// Whether latents that are linear, with normal priors, are integrated out first.
    pub collapse: bool,
    /// An earlier posterior to start from.
    pub warm: Option<WarmStart>,
}

impl Default for Nested {
    fn default() -> Self {
        Self {
            live: None,
            batch: None,
            replacement: Replacement::Auto,
            slice_steps: None,
            periodic: Vec::new(),
            stop: vec![Stop::Remaining(0.01)],
            dynamic: None,
            collapse: true,
            warm: None,
        }
    }
}

/// Draws of an earlier posterior. A run that starts from them skips the climb through the prior and
/// gives the same evidence, but can miss a mode that they missed.
#[derive(Clone, Debug, PartialEq)]
pub struct WarmStart {
    sites: Vec<Site>,
    draws: Array,
}

impl From<&Posterior> for WarmStart {
    fn from(posterior: &Posterior) -> Self {
        let total = posterior.shape().iter().product::<usize>();
        let shape = [total.min(WARM_DRAWS), posterior.draw(0).len()];
        let draws = Array::from_fn(shape, |row, at| posterior.draw(row * total / shape[0])[at]);
        Self { sites: posterior.sites().to_vec(), draws }
    }
}

impl Serialize for WarmStart {
    /// Settings are shown and compared, for which the mean is enough.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows: Vec<_> = self.draws.values().chunks(self.draws.shape()[1]).collect();
        ellipsoid::mean(&rows).serialize(serializer)
    }
}

impl Nested {
    fn live_points(&self, dim: usize) -> usize {
        self.live.unwrap_or((25 * dim).max(500))
    }

    fn batch_for(&self, live: usize) -> usize {
        self.batch.unwrap_or(live / 10).clamp(1, live / 2)
    }

    fn check_settings(&self, sampled: &dyn Target) -> Result<()> {
        let (dim, live) = (sampled.dim(), self.live_points(sampled.dim()));
        let expected = "at most 500, apart from those that are linear with normal priors";
        require(dim <= MAX_DIM, "the number of unknowns for nested sampling", dim, expected)?;
        let least = (4 * dim + 8).max(25);
        let sized = |name, count| {
            let expected = format!("between {least} and {MAX_LIVE}");
            require((least..=MAX_LIVE).contains(&count), name, count, &expected)
        };
        sized("the number of live points", live)?;
        let (batch, steps) = (self.batch.unwrap_or(1), self.slice_steps.unwrap_or(dim));
        require((1..=live / 2).contains(&batch), "batch", batch, "from 1 to half the live points")?;
        // A shorter walk biases the evidence in a way that no diagnostic can see.
        require(
            (dim..=10_000).contains(&steps),
            "slice_steps",
            steps,
            "from the number of unknowns to 10000",
        )?;
        require(!self.stop.is_empty(), "the list of stopping rules", "empty", "one or more rules")?;
        self.stop.iter().try_for_each(|rule| rule.check())?;
        if let Some(goal) = &self.dynamic {
            sized("the batch of a dynamic run", goal.batch)?;
            Stop::Ess(goal.ess).check()?;
            goal.evidence_error.map_or(Ok(()), |most| Stop::EvidenceError(most).check())?;
        }
        let is_plain = self.warm.is_none() || self.periodic.is_empty();
        require(is_plain, "a warm start", "given", "left out when a latent is periodic")?;
        self.periodic_axes(sampled).map(drop)
    }

    fn periodic_axes(&self, sampled: &dyn Target) -> Result<Vec<usize>> {
        let range = |name: &String| {
            let names = sampled.sites().iter().map(|site| &site.name);
            let site = sampled.sites().iter().find(|site| site.name == *name);
            let unknown = || rheplicant::Error::unknown("latent to make periodic", name, names);
            Ok(site.ok_or_else(unknown)?.range.clone())
        };
        let ranges = self.periodic.iter().map(range).collect::<Result<Vec<_>>>()?;
        let mut axes: Vec<_> = ranges.into_iter().flatten().collect();
        axes.sort_unstable();
        axes.dedup();
        Ok(axes)
    }

    /// What to sample in place of `target`.
    fn reduce<'a>(&self, target: &'a dyn Target) -> Result<Reduced<'a>> {
        target.check_prior()?;
        let Some(model) = target.model().filter(|_| self.collapse) else {
            return Ok(Reduced::Whole);
        };
        let linear = model.conjugate_group()?;
        Ok(match linear.len() {
            0 => Reduced::Whole,
            all if all == model.sites().len() => Reduced::Linear(model),
            _ => match Marginal::new(model, &linear)? {
                Some(marginal) => Reduced::Marginal(Box::new(marginal.centred()?)),
                None => Reduced::Whole,
            },
        })
    }

    fn warm(&self, whole: &dyn Target, sampled: &dyn Target) -> Result<Option<Warm>> {
        let Some(WarmStart { sites, draws }) = &self.warm else { return Ok(None) };
        let (name, [count, width]) = ("the posterior of a warm start", draws.shape());
        require(
            sites == whole.sites(),
            name,
            "of other latents",
            "of the same latents, in the same order",
        )?;
        let is_sampled = |site: &&Site| sampled.sites().iter().any(|own| own.name == site.name);
        let kept: Vec<_> =
            sites.iter().filter(is_sampled).flat_map(|site| site.range.clone()).collect();
        // Draws outside the present priors say nothing about this posterior.
        let inside = draws.values().chunks(width).filter_map(|draw| whole.standard(draw).ok());
        let points: Vec<Vec<_>> =
            inside.map(|point| kept.iter().map(|&at| point[at]).collect()).collect();
        let found = format!("{count} draws, of which {} lie inside the priors", points.len());
        let expected = "more than two such draws for each unknown";
        require(points.len() > 2 * kept.len(), name, found, expected)?;
        Ok(Some(Warm::new(sampled, &points)))
    }

    /// Samples `whole`, or what a `marginal` leaves of it.
    fn sample(
        &self,
        whole: &dyn Target,
        marginal: Option<&Marginal>,
        driver: &Driver,
    ) -> Result<Posterior> {
        let sampled = marginal.map_or(whole, |marginal| marginal);
        self.check_settings(sampled)?;
        let surface = Surface::new(sampled, self.warm(whole, sampled)?);
        let (periodic, rounds) = (self.periodic_axes(sampled)?, driver.child(0).inner());
        let setup = Setup { settings: self, surface: &surface, periodic, driver: rounds };
        driver.begin("nesting", TICKS);
        let mut shown = 0;
        let step = |run: &mut Run| {
            while shown < (run.progress() * TICKS as f64) as usize {
                shown += 1;
                driver.advance();
            }
            run.step(&setup)
        };
        let run = driver.iterate(setup.driver.key(), || Ok(Run::new(&setup)), step)?;
        outcome::posterior(&setup, run, whole, marginal, &driver.child(1))?.assess(whole)
    }
}

enum Reduced<'a> {
    Whole,
    Marginal(Box<Marginal>),
    Linear(&'a Model),
}

impl Engine for Nested {
    fn check(&self, target: &dyn Target) -> Result<()> {
        match self.reduce(target)? {
            Reduced::Whole => self.check_settings(target),
            Reduced::Marginal(marginal) => self.check_settings(&*marginal),
            Reduced::Linear(model) => Exact::default().check(model),
        }?;
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let reduced = self.reduce(target)?;
        target.check_posterior()?;
        let plain = || self.sample(target, None, driver);
        let result = match reduced {
            Reduced::Whole => plain(),
            Reduced::Linear(model) => exactly(model, driver),
            Reduced::Marginal(marginal) => self.sample(target, Some(&marginal), &driver.child(2)),
        };
        if let Err(Error::Saturated { .. }) = result { plain() } else { result }
    }
}

fn exactly(model: &Model, driver: &Driver) -> Result<Posterior> {
    let mut posterior = Exact::default().fit(model, driver)?;
    if posterior.log_evidence.is_none() {
        return Err(Error::TooLarge { task: "the evidence", latents: model.names(&model.all()) });
    }
    let note = "Every latent is linear with a normal prior, so the evidence is exact.";
    posterior.notes.insert(0, note.into());
    Ok(posterior)
}

/// `ln(e^a + e^b)`.
fn log_add(a: f64, b: f64) -> f64 {
    if a == f64::NEG_INFINITY { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}
