//! What a Hamiltonian sampler records of each transition.

use crate::Posterior;
use crate::diagnostics::e_bfmi;

/// An energy error above this means that the integrator has lost the trajectory.
pub(crate) const DIVERGENCE: f64 = 1000.0;

/// What happened in one transition.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Transition {
    pub log_density: f64,
    pub energy: f64,
    pub step_size: f64,
    pub depth: usize,
    pub steps: usize,
    pub diverged: bool,
    pub moved: bool,
    /// The mean over the trajectory of `min(1, e^D)`, with `D` the drop in energy.
    pub acceptance: f64,
    /// The mean of `2 min(1, e^D) / (1 + e^D)`, which also counts a rise against the step size.
    pub symmetric_acceptance: f64,
}

/// The plain and the symmetric acceptance of a step over which the energy drops by `drop`.
pub(crate) fn acceptance(drop: f64) -> [f64; 2] {
    ratio_acceptance(drop.exp())
}

/// The same, from `e^drop`.
pub(super) fn ratio_acceptance(ratio: f64) -> [f64; 2] {
    [ratio.min(1.0), 2.0 * ratio.min(1.0) / (1.0 + ratio)]
}

impl Posterior {
    /// Records the transitions behind the draws under ArviZ's names, and what they say of the run.
    pub(crate) fn record_transitions(&mut self, all: &[Transition]) {
        let each = |value: fn(&Transition) -> f64| all.iter().map(value).collect::<Vec<_>>();
        self.record_chains(each(|t| t.log_density), all.iter().map(|t| t.diverged).collect());
        let energy = each(|t| t.energy);
        let lowest = energy.chunks(self.shape()[1]).map(e_bfmi).reduce(f64::min);
        self.notes.extend(lowest.filter(|&fraction| fraction < 0.3).map(|low| {
            format!(
                "A chain's E-BFMI is {low:.2}, under 0.3, so the tails may be poorly explored; \
                 reparameterise."
            )
        }));
        self.statistics.extend([
            ("energy", energy),
            ("acceptance_rate", each(|t| t.acceptance)),
            ("step_size", each(|t| t.step_size)),
            ("n_steps", each(|t| t.steps as f64)),
        ]);
    }
}
