//! One chain, which tunes its metric and step size while it warms up.

use rheplicant::Stream;

use super::metric::{InverseMass, Moments};
use super::start::Frame;
use super::step_size::DualAverage;
use super::tree::{Integrator, Trajectory, Transition};
use super::{Metric, Nuts};
use crate::target::Point;
use crate::{Evaluator, Result};

/// The shares of the warm-up that use short windows, and that tune only the step size.
const EARLY: f64 = 0.3;
const FINAL: f64 = 0.15;
const EARLY_WINDOW: usize = 10;
const LATE_WINDOW: usize = 80;
/// Draws between updates of a metric that is not diagonal.
const RESHAPE_EVERY: usize = 20;
/// The most draws behind a low-rank metric, whose cost grows as their square.
const LOW_RANK_DRAWS: usize = 100;

pub(crate) struct Chain {
    pub point: Point,
    stream: Stream,
    trajectory: Trajectory,
    mass: InverseMass,
    step_size: DualAverage,
    metric: Metric,
    target_accept: f64,
    warmup: usize,
    taken: usize,
    /// The estimator in use, and the younger one that replaces it when its window is full.
    moments: [Moments; 2],
    /// The draws of the estimator in use, if the metric needs them.
    window: Vec<Point>,
    late_window: usize,
}

impl Chain {
    pub fn new(
        settings: &Nuts,
        warmup: usize,
        frame: &mut Frame,
        point: Point,
        stream: Stream,
    ) -> Result<Self> {
        let (dim, metric) = (point.x.len(), settings.metric.resolved(point.x.len()));
        let unit = frame.is_white() || metric == Metric::Fixed;
        let mut chain = Self {
            mass: InverseMass::diagonal(
                point.gradient.iter().map(|g| if unit { 1.0 } else { g.abs().recip().min(1.0) }),
            ),
            trajectory: Trajectory::new(&point, settings.max_depth),
            step_size: DualAverage::new(0.1),
            target_accept: settings.target_accept,
            moments: [Moments::new(dim), Moments::new(dim)],
            window: Vec::new(),
            late_window: LATE_WINDOW,
            taken: 0,
            point,
            stream,
            metric,
            warmup,
        };
        chain.find_step_size(frame).map(|()| chain)
    }

    /// One transition, which also tunes the chain while it is warming up.
    pub fn step(&mut self, evaluator: &mut dyn Evaluator) -> Result<Transition> {
        let tuning = self.taken < self.warmup;
        let step_size = if tuning {
            self.step_size.current()
        } else {
            self.step_size.average() * (0.9 + 0.2 * self.stream.uniform())
        };
        let mut integrator =
            Integrator { evaluator, mass: &mut self.mass, stream: &mut self.stream, step_size };
        let transition = self.trajectory.transition(&mut self.point, &mut integrator)?;
        self.taken += 1;
        if tuning {
            let progress = self.taken as f64 / self.warmup as f64;
            let acceptance = if progress < EARLY {
                transition.acceptance
            } else {
                transition.symmetric_acceptance
            };
            self.step_size.update(self.target_accept - acceptance);
            if progress < 1.0 - FINAL && self.metric != Metric::Fixed {
                self.learn(&transition, progress < EARLY);
            }
            // The first estimate can differ from the first guess by many powers of ten.
            if self.taken == 2 * EARLY_WINDOW && progress < EARLY {
                self.find_step_size(evaluator)?;
            }
        }
        Ok(transition)
    }

    fn learn(&mut self, transition: &Transition, early: bool) {
        if transition.moved && !(transition.diverged && transition.steps <= 4) {
            self.moments.iter_mut().for_each(|moments| moments.add(&self.point));
            self.window.extend((self.metric != Metric::Diagonal).then(|| self.point.clone()));
        }
        let size = if early { EARLY_WINDOW } else { self.late_window };
        let left = (self.warmup as f64 * (1.0 - FINAL)) as usize - self.taken;
        if self.moments[1].count >= size && left >= size {
            self.moments[0] =
                std::mem::replace(&mut self.moments[1], Moments::new(self.point.x.len()));
            self.window.drain(..self.window.len().saturating_sub(self.moments[0].count));
            self.late_window += if early { 0 } else { size / 2 };
        }
        if self.moments[0].count < 3
            || (self.metric != Metric::Diagonal && !self.taken.is_multiple_of(RESHAPE_EVERY))
        {
            return;
        }
        self.mass.rescale(&self.moments[0]);
        let recent = &self.window[self.window.len().saturating_sub(LOW_RANK_DRAWS)..];
        match self.metric {
            Metric::Dense => self.mass.reshape(&self.window, |_| true),
            Metric::LowRank => self.mass.reshape(recent, |stretch| !(0.5..=2.0).contains(&stretch)),
            _ => {}
        }
    }

    /// Doubles or halves the step until the acceptance of one step crosses the target.
    fn find_step_size(&mut self, evaluator: &mut dyn Evaluator) -> Result<()> {
        let mut integrator = Integrator {
            evaluator,
            mass: &mut self.mass,
            stream: &mut self.stream,
            step_size: 0.1,
        };
        let grow = self.trajectory.one_step(&self.point, &mut integrator)? > self.target_accept;
        for _ in 0..if grow { 20 } else { 100 } {
            integrator.step_size *= if grow { 2.0 } else { 0.5 };
            if (self.trajectory.one_step(&self.point, &mut integrator)? > self.target_accept)
                != grow
            {
                break;
            }
        }
        self.step_size = DualAverage::new(integrator.step_size);
        Ok(())
    }
}
