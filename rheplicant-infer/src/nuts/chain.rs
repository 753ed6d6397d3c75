//! One chain, which tunes its metric and step size while it warms up.

use rheplicant::Stream;

use super::start::Frame;
use super::tree::{Integrator, Trajectory};
use super::{Nuts, Transition, Tuner};
use crate::target::Point;
use crate::{Evaluator, Result};

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Chain {
    pub point: Point,
    stream: Stream,
    trajectory: Trajectory,
    tuner: Tuner,
}

impl Chain {
    pub fn new(
        settings: &Nuts,
        warmup: usize,
        frame: &mut Frame,
        point: Point,
        stream: Stream,
    ) -> Result<Self> {
        let &Nuts { metric, target_accept, max_depth, .. } = settings;
        let tuner = Tuner::new(metric, target_accept, [warmup, 1], &point, frame.is_white());
        let mut chain =
            Self { trajectory: Trajectory::new(&point, max_depth), point, stream, tuner };
        chain.find_step_size(frame).map(|()| chain)
    }

    /// One transition, which also tunes the chain while it is warming up.
    pub fn step(&mut self, evaluator: &mut dyn Evaluator) -> Result<Transition> {
        let tuning = self.tuner.is_tuning();
        let jitter = if tuning { 1.0 } else { 0.9 + 0.2 * self.stream.uniform() };
        let (step_size, stream) = (self.tuner.step_size() * jitter, &mut self.stream);
        let mut integrator =
            Integrator { evaluator, mass: &mut self.tuner.mass, stream, step_size };
        let transition = self.trajectory.transition(&mut self.point, &mut integrator)?;
        if tuning {
            let useful = transition.moved && !(transition.diverged && transition.steps <= 4);
            let acceptance = [transition.acceptance, transition.symmetric_acceptance];
            self.tuner.tune(acceptance, useful.then_some(&self.point));
            if self.tuner.is_lost() {
                self.find_step_size(evaluator)?;
            }
        }
        Ok(transition)
    }

    fn find_step_size(&mut self, evaluator: &mut dyn Evaluator) -> Result<()> {
        let Self { point, stream, trajectory, tuner } = self;
        tuner.find_step_size(|mass, step_size| {
            trajectory.one_step(point, &mut Integrator { evaluator, mass, stream, step_size })
        })
    }
}
