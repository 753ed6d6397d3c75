//! The steps of matrix-free conjugate gradients, in Burn operations.
//!
//! In standard coordinates the system is `(I + A^T A) x = rhs`.

use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Field, Key};
use rheplicant_compile::Port;

use crate::latent::dimension;
use crate::model::Lazy;

use crate::{Function, Model, Result, Site};

/// The compiled parts of the solver for one block. Each takes the point and the precision as slow
/// inputs, and flat vectors over the block as hot ones.
#[derive(Clone)]
pub(super) struct System {
    pub model: Model,
    pub block: Vec<usize>,
    /// `x -> rhs - M x`.
    pub residual: Function,
    /// `key -> A^T e1`, with `e1` white noise on the grid.
    pub noise: Function,
    /// `(x, r, z, p, rz) -> (x, r, p, rz)`: one iteration, given the preconditioned residual `z`.
    pub step: Function,
    /// `(x, r, p, rz, iterations)` to the same: one iteration under a diagonal preconditioner,
    /// unless the residual is small enough. That diagonal's inverse and that goal are slow inputs.
    sweep: Arc<Lazy>,
    operator: Operator,
}

impl System {
    /// `misfit` must be affine in the `block`, and `forward` its pushforward.
    pub fn new(
        model: &Model,
        block: &[usize],
        misfit: &Function,
        forward: &Function,
    ) -> Result<Self> {
        let sites = model.packed(block);
        let vector = Port::hot([1, dimension(&sites)]);

        let operator =
            Operator { forward: forward.clone(), adjoint: misfit.pullback(block)?, sites };
        let compile = |ports, body| operator.compile(ports, body);

        let (misfit, members, grid) = (misfit.clone(), block.to_vec(), misfit.outputs()[0]);
        let residual = compile(
            vec![vector.clone()],
            Box::new(move |a, point, x, device| {
                let mut moved = point.to_vec();
                members.iter().zip(a.split(&x[0])).for_each(|(&index, part)| moved[index] = part);
                let misfit = misfit.call(&moved, device)?.swap_remove(0);
                Ok(vec![-a.adjoint(point, misfit, device)? - Field::from(x[0].clone())])
            }),
        )?;
        let noise = compile(
            vec![Port::key()],
            Box::new(move |a, point, key, device| {
                Ok(vec![a.adjoint(
                    point,
                    Key::from_tensor(&key[0])?.normal(grid, device),
                    device,
                )?])
            }),
        )?;
        let step = compile(
            [vec![vector; 4], vec![Port::hot([1, 1])]].concat(),
            Box::new(|a, point, state, device| {
                Ok(a.iteration(point, std::array::from_fn(|i| state[i].clone().into()), device)?
                    .into())
            }),
        )?;
        let (model, block) = (model.clone(), block.to_vec());
        Ok(Self { model, block, residual, noise, step, sweep: Arc::default(), operator })
    }

    pub fn sweep(&self) -> Result<&Function> {
        let shape = [1, dimension(&self.operator.sites)];
        let settings = [shape, [1, 1]].map(|shape| Port::slow(Array::full(shape, 0.0)));
        let state = [shape, shape, shape, [1, 1], [1, 1]].map(Port::hot);
        let body: Box<Body> = Box::new(|a, point, inputs, device| {
            let [inverse, goal, x, r, p, rz, count] =
                std::array::from_fn(|i| Field::from(inputs[i].clone()));
            let going =
                r.square().sum().zip(&goal.square(), |error, goal| error.greater(goal).float());
            let next = a.iteration(
                point,
                [x.clone(), r.clone(), &r * inverse, p.clone(), rz.clone()],
                device,
            )?;
            let state =
                [x, r, p, rz].into_iter().zip(next).map(|(old, new)| old.replace(&going, &new));
            Ok(state.chain([count.replace(&going, &(&count + 1.0))]).collect())
        });
        self.sweep.get(|| self.operator.compile([&settings[..], &state].concat(), body))
    }
}

type Body = dyn Fn(&Operator, &[Tensor<2>], &[Tensor<2>], &Device) -> rheplicant::Result<Vec<Field>>
    + Send
    + Sync;

/// `A` and its transpose, between flat vectors and the grid.
#[derive(Clone)]
struct Operator {
    forward: Function,
    adjoint: Function,
    sites: Vec<Site>,
}

impl Operator {
    /// A function of the point and the precision, and then of `ports`.
    fn compile(&self, ports: Vec<Port>, body: Box<Body>) -> rheplicant::Result<Function> {
        let (this, count) = (self.clone(), self.forward.ports().len() - self.sites.len());
        let ports = [&self.forward.ports()[..count], &ports].concat();
        Function::new(ports, &self.forward.execution(), move |inputs, device| {
            Ok(body(&this, &inputs[..count], &inputs[count..], device)?
                .iter()
                .map(Field::tensor)
                .collect())
        })
    }

    /// `(x, r, z, p, rz) -> (x, r, p, rz)`.
    fn iteration(
        &self,
        point: &[Tensor<2>],
        [x, r, z, p, last_rz]: [Field; 5],
        device: &Device,
    ) -> rheplicant::Result<[Field; 4]> {
        let rz = (&r * &z).sum();
        let p = z + &rz / last_rz * p;
        let q = &p + self.adjoint(point, self.forward(point, &p.tensor(), device)?, device)?;
        let length = &rz / (&p * &q).sum();
        Ok([x + &length * &p, r - length * q, p, rz])
    }

    fn split(&self, flat: &Tensor<2>) -> impl Iterator<Item = Tensor<2>> {
        self.sites.iter().map(|site| {
            flat.clone().narrow(1, site.range.start, site.range.len()).reshape(site.shape)
        })
    }

    fn forward(
        &self,
        point: &[Tensor<2>],
        x: &Tensor<2>,
        device: &Device,
    ) -> rheplicant::Result<Tensor<2>> {
        let inputs: Vec<_> = point.iter().cloned().chain(self.split(x)).collect();
        Ok(self.forward.call(&inputs, device)?.swap_remove(0))
    }

    fn adjoint(
        &self,
        point: &[Tensor<2>],
        y: Tensor<2>,
        device: &Device,
    ) -> rheplicant::Result<Field> {
        let parts =
            self.adjoint.call(&[point, &[y]].concat(), device)?.into_iter().zip(&self.sites);
        Ok(Tensor::cat(parts.map(|(part, site)| part.reshape([1, site.range.len()])).collect(), 1)
            .into())
    }
}
