//! One transition: a trajectory that doubles until it turns back, and a draw from along it.

use std::mem::swap;

use rheplicant::Stream;
use rheplicant::slices::{add_scaled, dot};

use super::metric::InverseMass;
use super::transition::{DIVERGENCE, Transition, ratio_acceptance};
use crate::target::Point;
use crate::{Evaluator, Result};

/// A greater drop in energy, which only a chain far from its posterior meets, counts as this one, so
/// that weights can be added without logarithms.
const MAX_DROP: f64 = 600.0;

/// A momentum, and the velocity that it gives.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Motion {
    momentum: Vec<f64>,
    velocity: Vec<f64>,
}

/// The end of a trajectory, from which it grows.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Tip {
    point: Point,
    motion: Motion,
    /// The inverse mass times the gradient.
    acceleration: Vec<f64>,
}

/// A stretch of trajectory, in the order in which it was integrated.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Tree {
    first: Motion,
    last: Motion,
    momentum_sum: Vec<f64>,
    /// The sum over its points of `e^-energy`, relative to the start of the trajectory.
    weight: f64,
    sample: Point,
    sample_energy: f64,
}

/// The buffers of a chain's trajectories, so that a step allocates nothing.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Trajectory {
    /// The growing end, and then the other.
    tips: [Tip; 2],
    /// The whole trajectory, its newest half, and a spare for each level below.
    trees: Vec<Tree>,
}

/// All that stays fixed during one trajectory.
pub(crate) struct Integrator<'a> {
    pub evaluator: &'a mut dyn Evaluator,
    pub mass: &'a mut InverseMass,
    pub stream: &'a mut Stream,
    pub step_size: f64,
}

impl Trajectory {
    pub fn new(point: &Point, max_depth: usize) -> Self {
        let zeros = vec![0.0; point.x.len()];
        let motion = Motion { momentum: zeros.clone(), velocity: zeros.clone() };
        let tip = Tip { point: point.clone(), motion: motion.clone(), acceleration: zeros.clone() };
        let tree = Tree {
            first: motion.clone(),
            last: motion,
            momentum_sum: zeros,
            weight: 1.0,
            sample: point.clone(),
            sample_energy: 0.0,
        };
        Self { tips: [tip.clone(), tip], trees: vec![tree; max_depth + 2] }
    }

    /// Replaces `point` by the next draw.
    pub fn transition(
        &mut self,
        point: &mut Point,
        integrator: &mut Integrator,
    ) -> Result<Transition> {
        let max_depth = self.trees.len() - 2;
        let [growing, other] = &mut self.tips;
        let [whole, half, spares @ ..] = &mut self.trees[..] else {
            unreachable!("there are at least three trees")
        };
        let energy = growing.launch(point, integrator);
        other.copy(growing);
        whole.start(growing, 1.0, energy);
        let (mut record, mut forwards) =
            (Transition { step_size: integrator.step_size, ..Transition::default() }, true);
        while record.depth < max_depth {
            if integrator.stream.uniform() < 0.5 {
                forwards = !forwards;
                swap(growing, other);
                swap(&mut whole.first, &mut whole.last);
            }
            let mut growth =
                Growth { integrator, tip: growing, forwards, energy, record: &mut record };
            if !growth.build(growth.record.depth, half, spares)? {
                break;
            }
            record.depth += 1;
            // Favouring the new half moves the chain further, and leaves the target unchanged.
            let take = integrator.stream.uniform() * whole.weight < half.weight;
            record.moved |= take;
            if !whole.join(half, take, record.depth == 1) {
                break;
            }
        }
        swap(point, &mut whole.sample);
        record.acceptance /= record.steps as f64;
        record.symmetric_acceptance /= record.steps as f64;
        Ok(Transition { log_density: point.value, energy: whole.sample_energy, ..record })
    }

    /// The acceptance of a single step from `point`.
    pub fn one_step(&mut self, point: &Point, integrator: &mut Integrator) -> Result<f64> {
        let (_, drop) = self.fly(point, 1, integrator)?;
        Ok(if drop.is_finite() { drop.exp().min(1.0) } else { 0.0 })
    }

    /// The end of `steps` steps from `point`, and the drop in energy on the way.
    pub fn fly(
        &mut self,
        point: &Point,
        steps: usize,
        integrator: &mut Integrator,
    ) -> Result<(&Point, f64)> {
        let (before, mut drop) = (self.tips[0].launch(point, integrator), 0.0);
        for _ in 0..steps {
            drop = before - self.tips[0].leapfrog(integrator.step_size, integrator)?;
            if !drop.is_finite() {
                break;
            }
        }
        Ok((&self.tips[0].point, drop))
    }
}

struct Growth<'a, 'b> {
    integrator: &'a mut Integrator<'b>,
    tip: &'a mut Tip,
    forwards: bool,
    energy: f64,
    record: &'a mut Transition,
}

impl Growth<'_, '_> {
    /// Grows `2^depth` steps into `tree`. Gives false if they diverge or turn back on themselves.
    fn build(&mut self, depth: usize, tree: &mut Tree, spares: &mut [Tree]) -> Result<bool> {
        if depth == 0 {
            let step =
                if self.forwards { self.integrator.step_size } else { -self.integrator.step_size };
            let energy = self.tip.leapfrog(step, self.integrator)?;
            self.record.steps += 1;
            if !energy.is_finite() || energy - self.energy > DIVERGENCE {
                self.record.diverged = true;
                return Ok(false);
            }
            let weight = (self.energy - energy).min(MAX_DROP).exp();
            let [plain, symmetric] = ratio_acceptance(weight);
            self.record.acceptance += plain;
            self.record.symmetric_acceptance += symmetric;
            tree.start(self.tip, weight, energy);
            return Ok(true);
        }
        let (second, spares) = spares.split_first_mut().expect("there is a spare for each level");
        if !self.build(depth - 1, tree, spares)? || !self.build(depth - 1, second, spares)? {
            return Ok(false);
        }
        let take = self.integrator.stream.uniform() * (tree.weight + second.weight) < second.weight;
        Ok(tree.join(second, take, depth == 1))
    }
}

impl Tree {
    fn start(&mut self, tip: &Tip, weight: f64, energy: f64) {
        self.first.copy(&tip.motion);
        self.last.copy(&tip.motion);
        self.momentum_sum.copy_from_slice(&tip.motion.momentum);
        copy(&mut self.sample, &tip.point);
        (self.weight, self.sample_energy) = (weight, energy);
    }

    /// Appends `next`, and takes its sample if told to. Gives false at a U-turn: across the whole,
    /// or across either half extended by one step over the join. For single points those are one test.
    fn join(&mut self, next: &mut Tree, take: bool, are_points: bool) -> bool {
        let onward = |ends: [&Motion; 2], sum: &[f64], more: &[f64]| {
            let velocities = ends[0].velocity.iter().zip(&ends[1].velocity);
            let add = |[first, last]: [f64; 2], ((u, v), (a, b)): ((&f64, &f64), (&f64, &f64))| {
                [first + u * (a + b), last + v * (a + b)]
            };
            velocities
                .zip(sum.iter().zip(more))
                .fold([0.0; 2], add)
                .iter()
                .all(|&along| along > 0.0)
        };
        let continues = onward([&self.first, &next.last], &self.momentum_sum, &next.momentum_sum)
            && (are_points
                || onward([&self.first, &next.first], &self.momentum_sum, &next.first.momentum)
                    && onward([&self.last, &next.last], &next.momentum_sum, &self.last.momentum));
        add_scaled(&mut self.momentum_sum, 1.0, &next.momentum_sum);
        swap(&mut self.last, &mut next.last);
        self.weight += next.weight;
        if take {
            swap(&mut self.sample, &mut next.sample);
            self.sample_energy = next.sample_energy;
        }
        continues
    }
}

impl Tip {
    /// Puts the tip on `point` with a fresh momentum. Returns the energy.
    fn launch(&mut self, point: &Point, integrator: &mut Integrator) -> f64 {
        copy(&mut self.point, point);
        integrator.mass.draw_momentum(integrator.stream, &mut self.motion.momentum);
        integrator.mass.apply(&self.motion.momentum, &mut self.motion.velocity);
        integrator.mass.apply(&point.gradient, &mut self.acceleration);
        self.energy()
    }

    /// Returns the energy after the step.
    fn leapfrog(&mut self, step: f64, integrator: &mut Integrator) -> Result<f64> {
        self.kick(0.5 * step);
        add_scaled(&mut self.point.x, step, &self.motion.velocity);
        self.point.update(integrator.evaluator)?;
        integrator.mass.apply(&self.point.gradient, &mut self.acceleration);
        self.kick(0.5 * step);
        Ok(self.energy())
    }

    fn kick(&mut self, time: f64) {
        add_scaled(&mut self.motion.momentum, time, &self.point.gradient);
        add_scaled(&mut self.motion.velocity, time, &self.acceleration);
    }

    fn energy(&self) -> f64 {
        0.5 * dot(&self.motion.momentum, &self.motion.velocity) - self.point.value
    }

    fn copy(&mut self, other: &Self) {
        copy(&mut self.point, &other.point);
        self.motion.copy(&other.motion);
        self.acceleration.copy_from_slice(&other.acceleration);
    }
}

impl Motion {
    fn copy(&mut self, other: &Self) {
        self.momentum.copy_from_slice(&other.momentum);
        self.velocity.copy_from_slice(&other.velocity);
    }
}

fn copy(point: &mut Point, other: &Point) {
    point.x.copy_from_slice(&other.x);
    point.gradient.copy_from_slice(&other.gradient);
    point.value = other.value;
}
