//! One Hamiltonian move of a fixed length.

use rheplicant::Stream;

use super::tempered::Tempered;
use crate::Result;
use crate::nuts::{Frame, Integrator, InverseMass, Origin, Trajectory};
use crate::target::Point;

/// One thread's working memory. Its points are in the coordinates of `origin`.
pub(super) struct Walker<'a> {
    tempered: Tempered,
    origin: &'a Origin,
    mass: InverseMass,
    trajectory: Trajectory,
}

impl<'a> Walker<'a> {
    pub fn new(tempered: Tempered, origin: &'a Origin, mass: InverseMass) -> Self {
        let zeros = vec![0.0; origin.centre.len()];
        let blank = Point { x: zeros.clone(), gradient: zeros, value: 0.0 };
        Self { tempered, origin, mass, trajectory: Trajectory::new(&blank, 0) }
    }

    /// Flies `steps` steps from `point`, and lands there if a Metropolis `test` passes, or else
    /// wherever the density is finite. Returns the chance of passing, or `None` if it is not finite.
    pub fn step(
        &mut self,
        point: &mut Point,
        (step_size, steps): (f64, usize),
        test: bool,
        stream: &mut Stream,
    ) -> Result<Option<f64>> {
        let evaluator = &mut Frame::new(&mut self.tempered, self.origin);
        let mut integrator = Integrator { evaluator, mass: &mut self.mass, stream, step_size };
        let (end, mut drop) = self.trajectory.fly(point, steps, &mut integrator)?;
        if test && drop.is_finite() {
            drop += self.tempered.rise(self.origin, [&point.x, &end.x])?;
        }
        let chance = drop.is_finite().then(|| drop.exp().min(1.0));
        if chance.is_some_and(|chance| !test || stream.uniform() < chance) {
            point.clone_from(end);
        }
        Ok(chance)
    }
}
