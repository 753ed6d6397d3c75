//! Annealed Hamiltonian Monte Carlo (Remy et al. 2023), and Langevin dynamics: the samplers for fields
//! whose prior has corners, or only a score.

mod langevin;
mod tempered;
mod walker;

pub use langevin::Langevin;
pub(crate) use tempered::Tempering;

use crate::diagnostics::moments;
use crate::error::require;
use crate::latent::label;
use crate::nuts::{DualAverage, Frame, InverseMass, Moments, Origin, check_tuning};
use crate::posterior::check_draws;
use crate::target::{Point, no_start};
use crate::{Driver, Engine, Factor, Map, Metric, Posterior, Problem, Result, Target};
use tempered::Level;
use walker::Walker;

/// The first blur, in standard coordinates: twice the prior's widest standard deviation.
const WIDEST: f64 = 2.0;
/// The most values in all chains' positions.
const MAX_STATE: usize = 1 << 27;
/// The directions of a metric that is not dense.
const RANK: usize = 32;
/// Dual averaging expects the noise of one chain, and would overreact to the mean of many.
const GAIN: f64 = 0.3;

/// The settings of annealed HMC. Each of many chains cools through the same levels, and gives one draw.
///
/// At a level with the blur `t`, a score prior is blurred by `t` and the noise variance grows by `t^2`
/// times the mean squared row norm of the response. The last level has the true noise.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Annealed {
    /// The number of chains, and so of draws.
    pub draws: usize,
    /// The levels, whose blurs fall geometrically.
    pub levels: usize,
    /// The moves at each level.
    pub moves: usize,
    /// The further moves at the last.
    pub final_moves: usize,
    /// The mean number of steps in a move.
    pub steps: usize,
    /// How many times those last moves may be repeated, each time twice as long, if the chains still
    /// remember where they began them.
    pub retries: usize,
    /// The acceptance rate that the step size is tuned for.
    pub target_accept: f64,
    /// The search for the peak, around which the chains begin. Its `jacobian` is taken to be on.
    pub map: Map,
}

impl Default for Annealed {
    fn default() -> Self {
        Self {
            draws: 1000,
            levels: 30,
            moves: 5,
            final_moves: 20,
            steps: 10,
            retries: 4,
            target_accept: 0.75,
            map: Map::default(),
        }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct State {
    /// Levels, and then rounds of final moves.
    done: usize,
    /// Each chain's position, in standard coordinates.
    points: Vec<Vec<f64>>,
    step_size: DualAverage,
    /// The element that remembered most through the last round, if that was too much.
    unmixed: Option<usize>,
}

struct Run<'a> {
    settings: &'a Annealed,
    tempering: Tempering<'a>,
    peak: Vec<f64>,
    curvature: Option<Factor>,
    row_norm: f64,
    final_blur: f64,
}

impl Run<'_> {
    fn level(&self, index: usize) -> (Level, Origin) {
        let last = self.settings.levels - 1;
        // Without a score, nothing changes once the noise has grown by only a hundredth.
        let least =
            if self.final_blur > 0.0 { self.final_blur } else { 0.1 / self.row_norm.sqrt() };
        let blur = WIDEST * (least.min(WIDEST) / WIDEST).powf(index.min(last) as f64 / last as f64);
        let weight = if index < last { (1.0 + blur * blur * self.row_norm).recip() } else { 1.0 };
        let origin = self.tempering.origin(&self.peak, self.curvature.as_ref(), weight);
        (Level { weight, ..Level::cold(blur) }, origin)
    }

    fn start(&self, driver: &Driver) -> Result<State> {
        let ((level, origin), dim) = (self.level(0), self.peak.len());
        let width = if origin.factor.is_some() { level.weight.sqrt().recip() } else { 1.0 };
        let memory = || Ok(self.tempering.at(level));
        let points = driver.batches("", self.settings.draws, memory, |tempered, _, key| {
            let mut stream = key.stream();
            let propose = |attempt: usize| {
                (0..dim).map(|_| width * 0.8f64.powi(attempt as i32) * stream.normal()).collect()
            };
            let white = Point::first_finite(&mut Frame::new(tempered, &origin), propose)?;
            Ok(located(&origin, &white.ok_or_else(|| no_start(self.tempering.model, &self.peak))?))
        })?;
        Ok(State { done: 0, points, step_size: DualAverage::new(0.03), unmixed: None })
    }

    /// One level, or one round of final moves. Says whether another is needed.
    fn advance(&self, state: &mut State, driver: &Driver) -> Result<bool> {
        let &Annealed { draws, levels, retries, target_accept, .. } = self.settings;
        let ((level, origin), round) = (self.level(state.done), state.done.checked_sub(levels));
        let memory = || Ok(self.tempering.at(level));
        let mut points = driver.batches("", draws, memory, |tempered, chain, _| {
            Point::new(
                &mut Frame::new(tempered, &origin),
                origin.whiten(state.points[chain].clone()),
            )
        })?;
        let mass = metric(&points);
        let moves = if round.is_some() { self.settings.final_moves } else { self.settings.moves };
        let length = (self.settings.steps << round.unwrap_or(0)) as f64;
        for driver in (0..moves as u64).map(|index| driver.child(index)) {
            let walker = || Ok(Walker::new(self.tempering.at(level), &origin, mass.clone()));
            let moved = driver.batches("", draws, walker, |walker, chain, key| {
                let (mut point, mut stream) = (points[chain].clone(), key.stream());
                // Short steps free a chain from a stiff place, and varied lengths prevent resonance.
                let size = state.step_size.current() * (0.4 + 0.9 * stream.uniform());
                let steps = (length * (0.5 + stream.uniform())).round().max(1.0) as usize;
                let chance = walker.step(&mut point, (size, steps), true, &mut stream)?;
                Ok((point, chance.unwrap_or(0.0)))
            })?;
            let acceptance = moved.iter().map(|(_, chance)| chance).sum::<f64>() / draws as f64;
            state.step_size.update(GAIN * (target_accept - acceptance));
            points = moved.into_iter().map(|(point, _)| point).collect();
        }
        let points: Vec<_> = points.iter().map(|point| located(&origin, point)).collect();
        state.unmixed = round.and_then(|_| remembered(&state.points, &points));
        (state.points, state.done) = (points, state.done + 1);
        Ok(round.is_none_or(|round| state.unmixed.is_some() && round < retries))
    }
}

fn located(origin: &Origin, white: &Point) -> Vec<f64> {
    let mut point = white.x.clone();
    origin.locate(&white.x, &mut point);
    point
}

/// The metric that the chains' positions and gradients give.
fn metric(points: &[Point]) -> InverseMass {
    let dim = points[0].x.len();
    let (mut mass, mut sums) = (InverseMass::diagonal((0..dim).map(|_| 1.0)), Moments::new(dim));
    points.iter().for_each(|point| sums.add(point));
    if points.len() < 3 * dim || Metric::Auto.resolved(dim) != Metric::Dense {
        return InverseMass::principal(points, &sums, RANK);
    }
    mass.rescale(&sums);
    mass.reshape(points, |_| true);
    mass
}

/// The element whose values `after` some moves depend most on those `before`, or whose mean is still
/// shifting, if that is more than chance and a tenth of a standard deviation allow.
fn remembered(before: &[Vec<f64>], after: &[Vec<f64>]) -> Option<usize> {
    let (count, dim) = (before.len() as f64, before[0].len());
    let allowed = 0.1 + ((2.0 * (dim as f64).ln()).sqrt() + 1.5) / count.sqrt();
    let memory = |element: usize| {
        let [old, new] =
            [before, after].map(|all| all.iter().map(|x| x[element]).collect::<Vec<_>>());
        let ((old_mean, old_variance), (mean, variance)) = (moments(&old), moments(&new));
        let products = old.iter().zip(&new).map(|(old, new)| (old - old_mean) * (new - mean));
        let correlation = products.sum::<f64>() / count / (old_variance * variance).sqrt();
        correlation.max((mean - old_mean).abs() / (2.0 * variance).sqrt())
    };
    let worst =
        (0..dim).map(|element| (element, memory(element))).max_by(|a, b| a.1.total_cmp(&b.1));
    worst.filter(|(_, memory)| memory.is_nan() || *memory > allowed).map(|(element, _)| element)
}

impl Engine for Annealed {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("annealed_hmc")?;
        check_tuning(self.target_accept, None, 1)?;
        check_draws(1, self.draws, target.dim())?;
        let most = MAX_STATE / target.dim();
        let expected = format!("between 20 and {most} for this model");
        require((20..=most).contains(&self.draws), "draws", self.draws, &expected)?;
        require((2..=10_000).contains(&self.levels), "levels", self.levels, "between 2 and 10000")?;
        let counts =
            [("moves", self.moves), ("final_moves", self.final_moves), ("steps", self.steps)];
        for (name, count) in counts {
            require((1..=10_000).contains(&count), name, count, "between 1 and 10000")?;
        }
        require(self.retries <= 8, "retries", self.retries, "at most 8")?;
        model.require_priors_or_scores()?;
        self.map.check(model)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let model = target.require_model("annealed_hmc")?;
        let tempering = Tempering::new(model)?;
        let peak = tempering.peak(&self.map, &driver.child(0))?;
        let run = Run {
            settings: self,
            curvature: tempering.curvature(&peak)?,
            row_norm: tempering.row_norm(&peak)?,
            final_blur: tempering.final_blur(&peak)?,
            tempering,
            peak,
        };
        driver.begin("annealing", self.levels + 1 + self.retries);
        let (quiet, key) = (driver.inner().child(1), driver.key().child(2));
        let state = driver.iterate(
            key,
            || run.start(&quiet.child(0)),
            |state: &mut State| {
                driver.advance();
                run.advance(state, &quiet.child(1 + state.done as u64))
            },
        )?;

        let (mut evaluator, mut values) = (target.evaluator()?, state.points.concat());
        for (point, values) in state.points.iter().zip(values.chunks_mut(target.dim())) {
            evaluator.physical(point, values)?;
        }
        let mut posterior = Posterior::independent("annealed_hmc", model.sites(), 1, values);
        evaluator.physical(&run.peak, &mut posterior.best)?;
        let latent = state.unmixed.map(|element| label(model.sites(), element));
        posterior.problems.extend(latent.map(|latent| Problem::Unmixed { latent }));
        posterior.assess(model)
    }
}
