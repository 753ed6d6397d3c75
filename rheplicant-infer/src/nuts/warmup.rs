//! The warm-up of the Hamiltonian samplers, which tunes a metric and a step size.

use super::Metric;
use super::metric::{InverseMass, Moments};
use super::step_size::DualAverage;
use crate::Result;
use crate::error::require;
use crate::target::Point;

/// The shares of the warm-up that use short windows, and that tune only the step size.
const EARLY: f64 = 0.3;
const FINAL: f64 = 0.15;
const EARLY_WINDOW: usize = 10;
const LATE_WINDOW: usize = 80;
/// Draws between updates of a metric that is not diagonal.
const RESHAPE_EVERY: usize = 20;
/// The most draws behind a low-rank metric, whose cost grows as their square.
const LOW_RANK_DRAWS: usize = 100;

pub(crate) fn check_tuning(target_accept: f64, warmup: Option<usize>, thin: usize) -> Result<()> {
    let (accept, warmup) = (target_accept, warmup.unwrap_or(0));
    require(accept > 0.0 && accept < 1.0, "target_accept", accept, "between 0 and 1")?;
    require(warmup <= 10_000_000, "warmup", warmup, "at most 10000000")?;
    require((1..=10_000).contains(&thin), "thin", thin, "between 1 and 10000")
}

/// The metric and step size of one chain, or of several that share them.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Tuner {
    pub mass: InverseMass,
    step_size: DualAverage,
    metric: Metric,
    target_accept: f64,
    warmup: usize,
    taken: usize,
    /// The chains that give it draws.
    chains: usize,
    /// The estimator in use, and the younger one that replaces it when its window is full.
    moments: [Moments; 2],
    /// The draws of the estimator in use, if the metric needs them.
    window: Vec<Point>,
    late_window: usize,
}

impl Tuner {
    /// `white` says that the coordinates of `point` already have the posterior's scales.
    pub fn new(
        metric: Metric,
        target_accept: f64,
        [warmup, chains]: [usize; 2],
        point: &Point,
        white: bool,
    ) -> Self {
        let (dim, metric) = (point.x.len(), metric.resolved(point.x.len()));
        let unit = white || metric == Metric::Fixed;
        Self {
            mass: InverseMass::diagonal(
                point.gradient.iter().map(|g| if unit { 1.0 } else { g.abs().recip().min(1.0) }),
            ),
            step_size: DualAverage::new(0.1),
            moments: [Moments::new(dim), Moments::new(dim)],
            window: Vec::new(),
            late_window: LATE_WINDOW,
            taken: 0,
            target_accept,
            metric,
            warmup,
            chains,
        }
    }

    pub fn is_tuning(&self) -> bool {
        self.taken < self.warmup
    }

    pub fn step_size(&self) -> f64 {
        if self.is_tuning() { self.step_size.current() } else { self.step_size.average() }
    }

    /// Takes in one transition: its plain and symmetric acceptance, and the draws worth learning
    /// from. Says whether the metric changed.
    pub fn tune<'a>(
        &mut self,
        [plain, symmetric]: [f64; 2],
        draws: impl IntoIterator<Item = &'a Point>,
    ) -> bool {
        self.taken += 1;
        self.step_size.update(self.target_accept - if self.is_early() { plain } else { symmetric });
        if self.progress() >= 1.0 - FINAL || self.metric == Metric::Fixed {
            return false;
        }
        for point in draws {
            self.moments.iter_mut().for_each(|moments| moments.add(point));
            self.window.extend((self.metric != Metric::Diagonal).then(|| point.clone()));
        }
        self.learn()
    }

    /// Whether the step size should be sought anew, as it should at the start and once the metric
    /// has its first estimate, which can differ from the first guess by many powers of ten.
    pub fn is_lost(&self) -> bool {
        self.taken == 0 || (self.taken == 2 * EARLY_WINDOW && self.is_early())
    }

    /// Doubles or halves the step until its `acceptance`, in one step, crosses the target.
    pub fn find_step_size(
        &mut self,
        mut acceptance: impl FnMut(&mut InverseMass, f64) -> Result<f64>,
    ) -> Result<()> {
        let mut step = 0.1;
        let grow = acceptance(&mut self.mass, step)? > self.target_accept;
        for _ in 0..if grow { 20 } else { 100 } {
            step *= if grow { 2.0 } else { 0.5 };
            if (acceptance(&mut self.mass, step)? > self.target_accept) != grow {
                break;
            }
        }
        self.step_size = DualAverage::new(step);
        Ok(())
    }

    fn progress(&self) -> f64 {
        self.taken as f64 / self.warmup as f64
    }

    fn is_early(&self) -> bool {
        self.progress() < EARLY
    }

    fn learn(&mut self) -> bool {
        let size = if self.is_early() { EARLY_WINDOW } else { self.late_window };
        let left = (self.warmup as f64 * (1.0 - FINAL)) as usize - self.taken;
        if self.moments[1].count >= size * self.chains && left >= size {
            let fresh = Moments::new(self.mass.scales().len());
            self.moments[0] = std::mem::replace(&mut self.moments[1], fresh);
            self.window.drain(..self.window.len().saturating_sub(self.moments[0].count));
            self.late_window += if self.is_early() { 0 } else { size / 2 };
        }
        let is_cheap = self.metric == Metric::Diagonal && self.chains == 1;
        if self.moments[0].count < 3 || !(is_cheap || self.taken.is_multiple_of(RESHAPE_EVERY)) {
            return false;
        }
        self.mass.rescale(&self.moments[0]);
        let recent = &self.window[self.window.len().saturating_sub(LOW_RANK_DRAWS)..];
        match self.metric {
            Metric::Dense => self.mass.reshape(&self.window, |_| true),
            Metric::LowRank => self.mass.reshape(recent, |stretch| !(0.5..=2.0).contains(&stretch)),
            _ => {}
        }
        true
    }
}
