//! Matrix-free preconditioned conjugate gradients, in Burn operations.
//!
//! In standard coordinates the system is `(I + A^T A) x = rhs`. No eigenvalue is below 1, so the
//! norm of the residual bounds the error in posterior standard deviations.

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Field, Key};
use rheplicant_compile::Port;

use super::Factor;
use super::jacobian::set_point;
use crate::error::require;
use crate::latent::dimension;
use crate::target::dot;
use crate::{Error, Function, Model, Result, Runner, Site};

/// The settings of a linear solve. Errors are in posterior standard deviations.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Cg {
    /// The error at which to stop.
    pub tolerance: f64,
    /// The largest error that may be returned. Beyond it the solve is refused.
    pub required: f64,
    /// The most iterations, or `None` for ten for each unknown and at least 100.
    pub max_iterations: Option<usize>,
    /// Whether to precondition by the QR factor, where the block's sparsity makes that affordable.
    /// It ends the solve in a step or two, and gives widths, draws and the evidence directly.
    pub factorise: bool,
}

impl Default for Cg {
    fn default() -> Self {
        Self { tolerance: 1e-8, required: 1e-3, max_iterations: None, factorise: true }
    }
}

/// The compiled parts of the solver for one block. Each takes the point and the precision as slow
/// inputs, and flat vectors over the block as hot ones.
#[derive(Clone)]
pub(super) struct System {
    model: Model,
    block: Vec<usize>,
    /// `x -> rhs - M x`.
    residual: Function,
    /// `key -> A^T e1`, with `e1` white noise on the grid.
    noise: Function,
    /// `(x, r, z, p, rz) -> (x, r, p, rz)`: one iteration, given the preconditioned residual `z`.
    step: Function,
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
        let slow = &forward.ports()[..model.sites().len() + 1];
        let operator =
            Operator { forward: forward.clone(), adjoint: misfit.pullback(block)?, sites };
        let compile = |hot: Vec<Port>, body: Box<Body>| {
            let (operator, count) = (operator.clone(), slow.len());
            Function::new([slow, &hot].concat(), &model.joint.execution, move |inputs, device| {
                Ok(body(&operator, &inputs[..count], &inputs[count..], device)?
                    .iter()
                    .map(Field::tensor)
                    .collect())
            })
        };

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
            vec![Port::hot([1, 2])],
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
                let [x, r, z, p, last_rz] = std::array::from_fn(|i| Field::from(state[i].clone()));
                let rz = (&r * &z).sum();
                let p = z + &rz / last_rz * p;
                let q = &p + a.adjoint(point, a.forward(point, &p.tensor(), device)?, device)?;
                let length = &rz / (&p * &q).sum();
                Ok(vec![x + &length * &p, r - length * q, p, rz])
            }),
        )?;
        Ok(Self { model: model.clone(), block: block.to_vec(), residual, noise, step })
    }

    /// A solver, which must be told where the other latents are before it is used.
    pub fn solver(&self) -> Solver<'_> {
        Solver {
            system: self,
            residual: self.residual.runner(),
            noise: self.noise.runner(),
            step: self.step.runner(),
        }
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

/// An approximation to the system's matrix.
#[derive(Clone)]
pub(super) struct Preconditioner {
    pub factor: Factor,
    /// Whether it is the matrix itself.
    pub exact: bool,
}

pub(super) struct Solver<'a> {
    system: &'a System,
    residual: Runner,
    noise: Runner,
    step: Runner,
}

impl Solver<'_> {
    pub fn move_to(&mut self, point: &[f64], precision: &Array) -> Result<()> {
        let runners = [&mut self.residual, &mut self.noise, &mut self.step];
        runners.into_iter().try_for_each(|runner| {
            set_point(runner, self.system.model.sites(), point, precision.clone())
        })
    }

    /// The gradient of the Gaussian's log density.
    pub fn gradient(&mut self, x: &[f64]) -> Result<Vec<f64>> {
        Ok(self.residual.evaluate(&[x])?.swap_remove(0).into_values())
    }

    /// `A^T e1 + e2`. Added to the right-hand side, it turns the mean into a posterior draw.
    pub fn perturbation(&mut self, key: Key) -> Result<Vec<f64>> {
        let mut sum =
            self.noise.evaluate(&[&key.child(0).to_values()])?.swap_remove(0).into_values();
        let mut stream = key.child(1).stream();
        sum.iter_mut().for_each(|value| *value += stream.normal());
        Ok(sum)
    }

    /// The matrix's diagonal, estimated from perturbations, whose covariance is the matrix.
    pub fn jacobi(&mut self, dim: usize) -> Result<Preconditioner> {
        const PROBES: u64 = 16;
        let mut diagonal = vec![0.0; dim];
        for probe in 0..PROBES {
            diagonal
                .iter_mut()
                .zip(self.perturbation(Key::new(probe))?)
                .for_each(|(sum, e)| *sum += e * e / PROBES as f64);
        }
        diagonal.iter_mut().for_each(|value| *value = value.max(1.0));
        Ok(Preconditioner { factor: Factor::diagonal(&diagonal), exact: false })
    }

    /// Moves `x` to the solution, with `extra` added to the right-hand side. Returns the number of
    /// iterations, and a bound on the error.
    pub fn solve(
        &mut self,
        x: &mut [f64],
        extra: &[f64],
        guide: &Preconditioner,
        settings: &Cg,
    ) -> Result<(usize, f64)> {
        require(settings.tolerance > 0.0, "the CG tolerance", settings.tolerance, "above zero")?;
        require(
            settings.required > 0.0,
            "the required CG accuracy",
            settings.required,
            "above zero",
        )?;
        let (n, mut iterations, mut previous) = (x.len(), 0, f64::INFINITY);
        let (limit, goal) = (
            settings.max_iterations.unwrap_or(100.max(10 * n)),
            settings.tolerance.min(settings.required),
        );
        let (mut r, mut z, mut next) = (vec![0.0; n], vec![0.0; n], vec![0.0; 3 * n + 1]);
        let precondition = |r: &[f64], z: &mut [f64]| {
            z.copy_from_slice(r);
            let weighted = guide.factor.solve_both(z);
            if guide.exact { weighted } else { dot(r, r) }.sqrt()
        };
        // The recurrence drifts from the true residual, so each pass starts from the true one, and
        // only the true one can end the solve.
        let error = loop {
            self.residual.run(&[x], &mut [&mut r])?;
            crate::target::add_scaled(&mut r, 1.0, extra);
            let mut error = precondition(&r, &mut z);
            if error <= goal || iterations >= limit || !error.is_finite() || error > 0.5 * previous
            {
                break error;
            }
            previous = error;
            let (mut p, mut rz) = (vec![0.0; n], 1.0);
            while error > goal && iterations < limit {
                self.step.run(&[x, &r, &z, &p, &[rz]], &mut [&mut next])?;
                [&mut *x, &mut r, &mut p]
                    .into_iter()
                    .zip(next.chunks(n))
                    .for_each(|(old, new)| old.copy_from_slice(new));
                (rz, error, iterations) = (next[3 * n], precondition(&r, &mut z), iterations + 1);
            }
        };
        if error <= settings.required {
            return Ok((iterations, error));
        }
        let remedy = match error.is_finite() {
            true if iterations >= limit => "allow more iterations, or narrow the priors",
            true => {
                "float64 cannot do better here, so narrow the priors or use a better conditioned \
                 basis"
            }
            false => "the prediction or its derivative is not finite",
        };
        let latents = self.system.model.names(&self.system.block);
        Err(Error::NotConverged { latents, iterations, error, required: settings.required, remedy })
    }
}
