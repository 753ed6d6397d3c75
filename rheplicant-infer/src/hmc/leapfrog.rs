//! One chain's transition in tensor code.
//!
//! A *point* is a position in white coordinates, its gradient and its log density. A *tip* is a
//! point followed by a momentum, a force, a step size and the energy at launch. Momentum and force
//! are in the coordinates in which the metric is the identity. A trajectory that diverges stops
//! where it is, with a step size of zero.

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Key, Result};
use rheplicant_compile::Port;

use crate::nuts::{DIVERGENCE, InverseMass};
use crate::rows::{choose, is_finite, join, next_key};
use crate::stepper::Step;
use crate::whitening::Whitening;

/// The values that [`land`] records before the draw.
pub(super) const RECORD: usize = 5;
/// The tensors in a point, and in a tip.
pub(super) const POINT: usize = 3;
pub(super) const TIP: usize = 7;

pub(super) fn tip_ports(dim: usize) -> [Port; TIP] {
    [dim, dim, 1, dim, dim, 1, 1].map(|width| Port::hot([1, width]))
}

/// The values of a [`Root`]: scales and, unless `rank` is zero, that many directions and gains.
pub(super) fn root_values(mass: &mut InverseMass, rank: usize) -> Vec<Array> {
    let (scales, dim) = (Array::row(mass.scales()), mass.scales().len());
    let kept = mass.strongest(rank);
    let directions = Array::from_fn([rank, dim], |k, i| kept.get(k).map_or(0.0, |(u, _)| u[i]));
    let gains = Array::from_fn([1, rank], |_, k| kept.get(k).map_or(0.0, |u| u.1.sqrt() - 1.0));
    if rank == 0 { vec![scales] } else { vec![scales, directions, gains] }
}

/// A square root `A` of the inverse mass `A A^T`.
#[derive(Clone, Copy)]
pub(super) struct Root<'a>(pub &'a [Tensor<2>]);

impl Root<'_> {
    fn velocity(self, momentum: &Tensor<2>) -> Tensor<2> {
        self.stretch(momentum.clone()) * self.0[0].clone()
    }

    fn force(self, gradient: &Tensor<2>) -> Tensor<2> {
        self.stretch(gradient.clone() * self.0[0].clone())
    }

    fn stretch(self, x: Tensor<2>) -> Tensor<2> {
        let [_, directions, gains] = self.0 else { return x };
        let (down, up) = (directions.clone().transpose() * gains.clone(), directions.clone());
        let [rank, dim] = directions.dims();
        // The product of the two slow matrices is made only when they change.
        x.clone()
            + if 2 * rank > dim { x.matmul(down.matmul(up)) } else { x.matmul(down).matmul(up) }
    }
}

fn energy(momentum: &Tensor<2>, log_density: &Tensor<2>) -> Tensor<2> {
    (momentum.clone() * momentum.clone()).sum_dim(1) * 0.5 - log_density.clone()
}

/// What a tip adds to `point`, with a fresh momentum and a step size jittered by 10%.
pub(super) fn launch(
    point: &[Tensor<2>],
    [key, step]: [&Tensor<2>; 2],
    root: Root,
    device: &Device,
) -> Result<Vec<Tensor<2>>> {
    let key = Key::from_tensor(key)?;
    let momentum = key.child(0).normal(point[0].dims(), device);
    let step = step.clone() * (key.child(1).uniform([1, 1], device) * 0.2 + 0.9);
    let energy = energy(&momentum, &point[2]);
    Ok(vec![momentum, root.force(&point[1]), step, energy])
}

/// One step of a tip, which is followed by the metric's [`Root`].
#[derive(Clone)]
pub(super) struct Leapfrog(pub Whitening);

impl Step for Leapfrog {
    fn propose(&self, tip: &[Tensor<2>], device: &Device) -> Result<Vec<Tensor<2>>> {
        let momentum = tip[3].clone() + tip[4].clone() * (tip[5].clone() * 0.5);
        let position = tip[0].clone() + Root(&tip[TIP..]).velocity(&momentum) * tip[5].clone();
        Ok(vec![self.0.locate(&position, device)?, position, momentum])
    }

    fn finish(
        &self,
        tip: &[Tensor<2>],
        handed: &[Tensor<2>],
        [log_density, gradient]: [Tensor<2>; 2],
        device: &Device,
    ) -> Result<Vec<Tensor<2>>> {
        let (point, momentum) =
            ([handed[0].clone(), self.0.pull(&gradient, device)?, log_density], &handed[1]);
        let (force, step, launched) = (Root(&tip[TIP..]).force(&point[1]), &tip[5], &tip[6]);
        let momentum = momentum.clone() + force.clone() * (step.clone() * 0.5);
        let error = energy(&momentum, &point[2]) - launched.clone();
        let sound = is_finite(&error).bool_and(error.lower_equal_elem(DIVERGENCE));
        let motion = [&momentum, &force, step].map(|x| choose(&sound, x, &x.zeros_like()));
        Ok(point.into_iter().chain(motion).chain([launched.clone()]).collect())
    }
}

/// Accepts or rejects `tip`. Gives the chain's new point, its next key and a record: the log
/// density, the energy, the drop in energy, the step size, whether it moved, and then the `draw`.
pub(super) fn land(
    point: &[Tensor<2>],
    tip: &[Tensor<2>],
    key: &Tensor<2>,
    draw: impl Fn(&Tensor<2>) -> Result<Tensor<2>>,
    device: &Device,
) -> Result<Vec<Tensor<2>>> {
    let (step, before, after) = (&tip[5], &tip[6], energy(&tip[3], &tip[2]));
    let drop =
        (before.clone() - after.clone()).mask_fill(step.clone().equal_elem(0.0), f64::NEG_INFINITY);
    let chance = Key::from_tensor(key)?.child(2).uniform([1, 1], device);
    let moved = chance.log().lower(drop.clone());
    let point: Vec<_> = tip.iter().zip(point).map(|(new, old)| choose(&moved, new, old)).collect();
    let (energy, moved) =
        (choose(&moved, &after, before), choose(&moved, &step.ones_like(), &step.zeros_like()));
    let record = join([point[2].clone(), energy, drop, step.clone(), moved, draw(&point[0])?]);
    Ok([point, vec![next_key(key), record]].concat())
}
