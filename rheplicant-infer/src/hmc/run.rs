//! The transitions of all chains: tuning ones, and then those that are kept.

use super::TEACHERS;
use super::length::Pacer;
use super::lockstep::Lockstep;
use crate::Result;
use crate::nuts::{Transition, Tuner};
use crate::target::Point;

/// All that changes in a run, but for the chains' own rows.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Run {
    pub tuner: Tuner,
    pub pacer: Pacer,
    pub taken: usize,
    /// By draw, and then by chain.
    pub values: Vec<f64>,
    pub transitions: Vec<Transition>,
}

impl Run {
    /// One transition, which begins a new draw or replaces the last one.
    pub fn draw(&mut self, lockstep: &mut Lockstep, is_new: bool) -> Result<()> {
        let step_size = self.tuner.step_size();
        let flight = lockstep.fly(step_size, self.pacer.steps(step_size, false))?;
        lockstep.take(&flight);
        let [chains, dim] = lockstep.points[0].shape();
        let end = self.transitions.len() + if is_new { chains } else { 0 };
        self.transitions.resize(end, Transition::default());
        self.values.resize(end * dim, 0.0);
        for (chain, next) in flight.transitions().enumerate() {
            let at = end - chains + chain;
            let step_size = if next.diverged { step_size } else { next.step_size };
            let diverged = self.transitions[at].diverged || next.diverged;
            self.transitions[at] = Transition { diverged, step_size, ..next };
            self.values[at * dim..][..dim].copy_from_slice(flight.draw(chain));
        }
        Ok(())
    }

    pub fn warm_up(&mut self, lockstep: &mut Lockstep) -> Result<()> {
        let Self { tuner, pacer, .. } = self;
        let (step_size, steps) = (tuner.step_size(), pacer.steps(tuner.step_size(), true));
        let (before, flight) = (lockstep.points[0].clone(), lockstep.fly(step_size, steps)?);
        lockstep.take(&flight);
        let teachers: Vec<_> = flight.transitions().take(TEACHERS).collect();
        if pacer.is_tuned() {
            let (ends, momenta) = (flight.tips[0].read()?, flight.tips[3].read()?);
            let chances: Vec<_> = teachers.iter().map(|t| t.acceptance).collect();
            pacer.tune(
                [&before.read()?, &ends, &momenta],
                &chances,
                &mut tuner.mass,
                (step_size, steps),
            );
        }
        let positions = lockstep.points[0].read()?;
        let gradients = lockstep.points[1].read()?;
        let point = |(chain, t): (usize, &Transition)| {
            let [x, gradient] = [&positions, &gradients].map(|all| all.row_values(chain).to_vec());
            t.moved.then_some(Point { x, gradient, value: t.log_density })
        };
        let points: Vec<_> = teachers.iter().enumerate().filter_map(point).collect();
        if tuner.tune(flight.acceptance(), &points) {
            lockstep.set_mass(&mut tuner.mass)?;
        }
        Ok(())
    }
}
