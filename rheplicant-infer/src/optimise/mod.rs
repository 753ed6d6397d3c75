//! The optimiser: from several starts, a rough descent and then a polish to a stationary point.

mod adam;
mod corners;
mod descent;
mod evolution;
mod hessian;
mod lbfgs;
mod measure;
mod newton;
mod refine;

pub use adam::Adam;
pub use descent::{Descent, Rule};
pub use evolution::Evolution;
pub(crate) use hessian::{MAX_HESSIAN, white_hessian};
pub(crate) use measure::measure;

use refine::MAX_MEASURED;
use rheplicant::Key;
use rheplicant::slices::{dot, largest};

use crate::error::require;
use crate::target::{Point, no_start};
use crate::{Driver, Engine, Evaluator, Factor, Posterior, Problem, Result, Target};

/// The distance from the peak, in standard deviations, that the polish aims for.
const GOAL: f64 = 1e-6;
/// Ends within this much log-density of each other are on the same peak.
const SAME_HEIGHT: f64 = 0.01;
/// Where there are several peaks, the best is believed once this many starts have reached it.
const WITNESSES: usize = 3;
/// The most starts that a search adds up to by itself.
const MAX_SEARCH: usize = 256;
const MAX_POPULATIONS: usize = 32;

/// How the optimiser closes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Polish {
    /// Damped Gauss-Newton steps where the target has a curvature, and then L-BFGS if need be.
    #[default]
    GaussNewton,
    /// L-BFGS alone.
    Lbfgs,
    /// Differential evolution in place of both phases. A target without a gradient always takes it.
    Evolution,
}

/// The maximum of the posterior.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Map {
    /// The declared start, and then draws from the prior. `None` takes 64 for a small model, and
    /// fewer, down to 4, as it grows; it then adds more, up to 256, if they end on different peaks.
    pub starts: Option<usize>,
    /// The first-order descent, which runs unless Gauss-Newton steps are possible.
    pub descent: Descent,
    /// The second phase.
    pub polish: Polish,
    /// The settings of differential evolution. It makes 4 starts unless `starts` is set, and adds
    /// more, up to 32, if they end on different peaks.
    pub evolution: Evolution,
    /// The most steps of each method of the polish.
    pub max_steps: usize,
    /// How near the peak, in standard deviations, counts as converged.
    pub tolerance: f64,
    /// Whether to maximise the density of the standard coordinates, not of the physical values.
    pub jacobian: bool,
}

impl Default for Map {
    fn default() -> Self {
        Self {
            starts: None,
            descent: Descent::default(),
            polish: Polish::default(),
            evolution: Evolution::default(),
            max_steps: 200,
            tolerance: 1e-3,
            jacobian: false,
        }
    }
}

/// Where one start ended.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Optimum {
    /// In standard coordinates.
    pub point: Vec<f64>,
    /// The target's value there.
    pub log_density: f64,
    /// How far the peak still is, in standard deviations. Without a curvature it is the norm of the
    /// gradient, which bounds that distance where the likelihood is log-concave.
    pub distance: f64,
    /// Whether that distance is within the tolerance.
    pub converged: bool,
    /// A square root of the Fisher information plus the prior's precision.
    pub factor: Option<Factor>,
}

impl Optimum {
    /// Whether `other` is more than a standard deviation from here.
    pub(crate) fn is_apart(&self, other: &Self) -> bool {
        let gap: Vec<_> = self.point.iter().zip(&other.point).map(|(a, b)| a - b).collect();
        self.factor.as_ref().map_or(largest(&gap) > 0.1, |factor| {
            let white = factor.apply(&gap);
            dot(&white, &white) > 1.0
        })
    }
}

impl Map {
    /// The default settings, with differential evolution whether or not there is a gradient.
    pub fn evolving() -> Self {
        Self { polish: Polish::Evolution, ..Self::default() }
    }

    /// A chain's start need not be the peak to many digits, which evolution pays for one by one.
    /// Nor does it need a long descent where the curvature can be measured afterwards.
    pub(crate) fn for_start(&self, target: &dyn Target) -> Self {
        let mut map = self.clone();
        let is_measured = target.model().is_none() && target.dim() <= MAX_MEASURED;
        if is_measured && map.descent == Descent::default() {
            map.descent.steps = 5;
        }
        map.evolution.spread = map.evolution.spread.max(1e-3);
        map
    }

    fn evolves(&self, target: &dyn Target) -> bool {
        self.polish == Polish::Evolution || !target.has_gradient()
    }

    /// The end of every start, the best first.
    pub fn optimise(&self, target: &dyn Target, driver: &Driver) -> Result<Vec<Optimum>> {
        let affordable = (1 << 23) / target.cost().saturating_mul(target.dim().min(32)).max(1);

        self.check_settings(target)?;
        let (usual, most) = match self.evolves(target) {
            true => (4, MAX_POPULATIONS),
            false => (affordable.clamp(4, 64), MAX_SEARCH),
        };
        let (declared, ridge) = (target.start(), target.prior_precision());
        let climb = |index: usize, key: Key| {
            let (mut evaluator, mut stream) = (target.evaluator()?, key.stream());
            let propose = |attempt| {
                if index + attempt == 0 { declared.clone() } else { target.draw_prior(&mut stream) }
            };
            let start = Point::first_finite(&mut *evaluator, propose)?;
            start.map(|start| self.climb(&mut *evaluator, start, &ridge)).transpose()
        };
        // A start is saved whole, as a loop of one step.
        let one = |index, key| {
            if self.evolves(target) {
                let end = self.evolution.run(target, index, self.tolerance, (driver, key));
                return end.inspect(|_| driver.advance());
            }
            let step = |end: &mut _| climb(index, key).map(|found| *end = found).map(|()| false);
            driver.iterate(key, || Ok(None), step).inspect(|_| driver.advance())
        };
        let (mut done, mut wanted) = (0, self.starts.unwrap_or(usual));
        let mut ends = Vec::<Optimum>::new();
        while done < wanted {
            ends.extend(driver.share("optimising", done..wanted, 1, one)?.into_iter().flatten());
            self.refine(target, &mut ends)?;
            ends.sort_by(|a, b| b.log_density.total_cmp(&a.log_density));
            // Of ends that tie to rounding, one that has converged goes first.
            let best = ends.first().ok_or_else(|| no_start(target, &declared))?.log_density;
            let first = ends.iter().position(|end| end.converged && end.log_density > best - 1e-4);
            ends.swap(0, first.unwrap_or(0));
            done = wanted;
            if self.starts.is_none() && !Tally::new(&ends).is_complete() {
                wanted = (2 * done).min(most);
            }
        }
        Ok(ends)
    }

    fn optimum(&self, point: Point, factor: Option<Factor>) -> Optimum {
        let distance = distance(&point, factor.as_ref());
        let converged = distance <= self.tolerance;
        Optimum { point: point.x, log_density: point.value, distance, converged, factor }
    }

    pub(crate) fn check_settings(&self, target: &dyn Target) -> Result<()> {
        if self.evolves(target) {
            self.evolution.check(target.dim())?;
        }
        let starts = self.starts.unwrap_or(1);
        require(
            (1..=10_000).contains(&starts),
            "the number of starts",
            starts,
            "between 1 and 10000",
        )?;
        require(self.tolerance > 0.0, "the optimiser's tolerance", self.tolerance, "above zero")?;
        self.descent.check()
    }

    pub(crate) fn climb(
        &self,
        evaluator: &mut dyn Evaluator,
        mut point: Point,
        ridge: &[f64],
    ) -> Result<Optimum> {
        let mut curvature =
            if self.polish == Polish::GaussNewton { evaluator.curvature(&point.x)? } else { None };
        match curvature.take() {
            Some(first) => {
                curvature = newton::climb(evaluator, &mut point, first, ridge, self.max_steps)?
            }
            None => point = self.descent.climb(evaluator, point)?.0,
        }
        let mut factor = curvature.map(|factor| factor.with_ridge(ridge));
        if distance(&point, factor.as_ref()) > self.tolerance {
            point = lbfgs::climb(evaluator, point, factor.as_ref(), self.max_steps)?;
            factor = evaluator.curvature(&point.x)?.map(|factor| factor.with_ridge(ridge));
        }
        Ok(self.optimum(point, factor))
    }
}

/// How the ends of a search, the best first, fell among the peaks.
pub(crate) struct Tally {
    starts: usize,
    peaks: usize,
    /// How many reached the best.
    best: usize,
}

impl Tally {
    pub fn new(ends: &[Optimum]) -> Self {
        let mut heights: Vec<_> =
            ends.iter().filter(|end| end.converged).map(|end| end.log_density).collect();
        heights.dedup_by(|lower, upper| *upper - *lower < SAME_HEIGHT);
        let best = ends.iter().filter(|end| end.log_density > ends[0].log_density - SAME_HEIGHT);
        Self { starts: ends.len(), peaks: heights.len(), best: best.count() }
    }

    /// By Boender and Rinnooy Kan's estimate, `n` starts that found `w` peaks leave less than half a
    /// peak unseen once `n > 2 w^2 + 3 w + 2`.
    fn is_complete(&self) -> bool {
        let enough = self.peaks < 2 || self.starts > (2 * self.peaks + 3) * self.peaks + 2;
        self.peaks == 0 || (enough && self.best >= WITNESSES)
    }

    pub fn doubt(&self) -> Option<Problem> {
        let &Self { starts, peaks, best } = self;
        (peaks > 1 && best < WITNESSES).then_some(Problem::RarePeak {
            peaks,
            reached: best,
            starts,
        })
    }
}

fn distance(point: &Point, factor: Option<&Factor>) -> f64 {
    let mut whitened = point.gradient.clone();
    factor.into_iter().for_each(|factor| factor.solve_transposed(&mut whitened));
    dot(&whitened, &whitened).sqrt()
}

impl Engine for Map {
    fn check(&self, target: &dyn Target) -> Result<()> {
        self.check_settings(target)?;
        target.model().map_or(Ok(()), |model| model.check_identifiable().map(drop))
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let physical = target.without_jacobian().filter(|_| !self.jacobian);
        let ends = self.search(physical.as_deref().unwrap_or(target), target.model(), driver)?;
        let mut values = ends[0].point.clone();
        target.evaluator()?.physical(&ends[0].point, &mut values)?;
        let name = if self.evolves(target) { "differential_evolution" } else { "map" };
        let mut posterior = Posterior::point(name, target.sites(), values);
        let tally = Tally::new(&ends);
        posterior
            .notes
            .push(format!("{} of {} starts reached this peak.", tally.best, tally.starts));
        posterior.problems.extend(tally.doubt());
        posterior.problems.extend(
            (!ends[0].converged).then_some(Problem::NotStationary { distance: ends[0].distance }),
        );
        posterior.assess(target)
    }
}
