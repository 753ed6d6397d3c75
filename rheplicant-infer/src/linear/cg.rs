//! Preconditioned conjugate gradients: the loop around the steps of a [`System`].
//!
//! No eigenvalue of the system is below 1, so the norm of the residual bounds the error in posterior
//! standard deviations.

use rheplicant::slices::{add_scaled, dot, largest};
use rheplicant::{Array, Batch, Key};

use super::Factor;
use super::jacobian::set_point;
use super::system::System;
use crate::error::require;
use crate::{Error, Result, Runner};

/// The most iterations between two looks at the progress of a batch.
const MAX_UNWATCHED: usize = 32;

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

/// An approximation to the system's matrix.
#[derive(Clone)]
pub(super) struct Preconditioner {
    pub factor: Factor,
    /// Whether it is the matrix itself. Otherwise it is diagonal.
    pub exact: bool,
}

impl Preconditioner {
    /// Writes the preconditioned residual to `z`, and returns a bound on the error.
    fn apply(&self, r: &[f64], z: &mut [f64]) -> f64 {
        z.copy_from_slice(r);
        let weighted = self.factor.solve_both(z);
        if self.exact { weighted } else { dot(r, r) }.sqrt()
    }

    /// Moves `x` from the mean to a draw. The factor must be exact.
    pub fn scatter(&self, x: &mut [f64], key: Key) {
        let mut noise = vec![0.0; x.len()];
        key.stream().fill_normal(&mut noise);
        self.factor.solve(&mut noise);
        add_scaled(x, 1.0, &noise);
    }
}

/// Solves for several right-hand sides at once. They lie end to end, as do the solutions.
pub(super) struct Solver<'a> {
    system: &'a System,
    residual: Runner,
    noise: Runner,
    step: Runner,
    sweep: Option<Runner>,
    /// The point and the precision.
    at: (Vec<f64>, Array),
}

impl<'a> Solver<'a> {
    /// It must be told where the other latents are before it is used.
    pub fn new(system: &'a System) -> Self {
        Self {
            system,
            residual: system.residual.runner(),
            noise: system.noise.runner(),
            step: system.step.runner(),
            sweep: None,
            at: Default::default(),
        }
    }

    pub fn move_to(&mut self, point: &[f64], precision: &Array) -> Result<()> {
        self.at = (point.to_vec(), precision.clone());
        let runners = [&mut self.residual, &mut self.noise, &mut self.step];
        runners.into_iter().chain(&mut self.sweep).try_for_each(|runner| {
            set_point(runner, self.system.model.sites(), point, precision.clone())
        })
    }

    fn dim(&self) -> usize {
        self.system.residual.outputs()[0][1]
    }

    fn rows(&self, values: &[f64]) -> Result<Batch> {
        Ok(Array::new([values.len() / self.dim(), self.dim()], values.to_vec())?.into())
    }

    /// The gradient of the Gaussian's log density.
    pub fn gradient(&mut self, x: &[f64]) -> Result<Vec<f64>> {
        let rows = self.rows(x)?;
        Ok(self.residual.map(&[rows])?.swap_remove(0).read()?.into_values())
    }

    /// `A^T e1 + e2` for each key. Added to the right-hand side, it turns the mean into a draw.
    pub fn perturbations(&mut self, keys: &[Key]) -> Result<Vec<f64>> {
        let children = Key::batch(keys.iter().map(|key| key.child(0)));
        let mut sums = self.noise.map(&[children])?.swap_remove(0).read()?.into_values();
        let mut white = vec![0.0; self.dim()];
        for (sum, key) in sums.chunks_mut(white.len()).zip(keys) {
            key.child(1).stream().fill_normal(&mut white);
            add_scaled(sum, 1.0, &white);
        }
        Ok(sums)
    }

    /// The matrix's diagonal, estimated from perturbations, whose covariance is the matrix.
    pub fn jacobi(&mut self) -> Result<Preconditioner> {
        const PROBES: usize = 16;
        let keys: [Key; PROBES] = std::array::from_fn(|probe| Key::new(probe as u64));
        let mut diagonal = vec![0.0; self.dim()];
        for probe in self.perturbations(&keys)?.chunks(self.dim()) {
            diagonal.iter_mut().zip(probe).for_each(|(sum, e)| *sum += e * e / PROBES as f64);
        }
        diagonal.iter_mut().for_each(|value| *value = value.max(1.0));
        Ok(Preconditioner { factor: Factor::diagonal(&diagonal), exact: false })
    }

    /// Moves `x` to the solutions, with `extra` added to the right-hand sides. Returns the number of
    /// iterations, and a bound on the largest error.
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
        let (n, mut iterations, mut previous) = (self.dim(), 0, f64::INFINITY);
        let limit = settings.max_iterations.unwrap_or(100.max(10 * n));
        let (goal, mut z) = (settings.tolerance.min(settings.required), vec![0.0; n]);
        // The recurrence drifts from the true residual, so each pass starts from the true one, and
        // only the true one can end the solve.
        let error = loop {
            let mut r = self.gradient(x)?;
            add_scaled(&mut r, 1.0, extra);
            let error = largest(&r.chunks(n).map(|r| guide.apply(r, &mut z)).collect::<Vec<_>>());
            if error <= goal || iterations >= limit || !error.is_finite() || error > 0.5 * previous
            {
                break error;
            }
            previous = error;
            let pass = if guide.exact { Self::pass_by_factor } else { Self::pass_by_diagonal };
            iterations += pass(self, x, &mut r, guide, goal, limit - iterations)?;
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

    /// Iterates until the recurrence reaches `goal`, or `limit` times. Returns how many times. The
    /// factor is on the host, and ends the pass in a step or two.
    fn pass_by_factor(
        &mut self,
        x: &mut [f64],
        r: &mut [f64],
        guide: &Preconditioner,
        goal: f64,
        limit: usize,
    ) -> Result<usize> {
        let (n, mut most) = (self.dim(), 0);
        let (mut z, mut next) = (vec![0.0; n], vec![0.0; 3 * n + 1]);
        for (x, r) in x.chunks_mut(n).zip(r.chunks_mut(n)) {
            let (mut p, mut rz, mut iterations) = (vec![0.0; n], 1.0, 0);
            while guide.apply(r, &mut z) > goal && iterations < limit {
                self.step.run(&[x, r, &z, &p, &[rz]], &mut [&mut next])?;
                let olds = [&mut *x, &mut *r, &mut p].into_iter();
                olds.zip(next.chunks(n)).for_each(|(old, new)| old.copy_from_slice(new));
                (rz, iterations) = (next[3 * n], iterations + 1);
            }
            most = iterations.max(most);
        }
        Ok(most)
    }

    /// The same for a diagonal, which takes many steps. All solves advance together, and stay on
    /// the model's device.
    fn pass_by_diagonal(
        &mut self,
        x: &mut [f64],
        r: &mut [f64],
        guide: &Preconditioner,
        goal: f64,
        limit: usize,
    ) -> Result<usize> {
        let (sites, count) = (self.system.model.sites(), x.len() / self.dim());
        let vectors = [self.rows(x)?, self.rows(r)?, self.rows(&vec![0.0; x.len()])?];
        let numbers = [1.0, 0.0].map(|value| Array::full([count, 1], value).into());
        let mut state = [&vectors[..], &numbers].concat();
        let sweep = match &mut self.sweep {
            Some(sweep) => sweep,
            empty => {
                let sweep = empty.insert(self.system.sweep()?.runner());
                set_point(sweep, sites, &self.at.0, self.at.1.clone()).map(|()| sweep)?
            }
        };
        sweep.set(sites.len() + 1, guide.factor.variances().into())?;
        sweep.set(sites.len() + 2, goal.into())?;
        let (mut asked, mut taken) = (0, 0);
        while taken == asked && asked < limit {
            let steps = (asked / 8).clamp(1, MAX_UNWATCHED).min(limit - asked);
            state = sweep.iterate(&state, steps)?;
            (asked, taken) = (asked + steps, largest(state[4].read()?.values()) as usize);
        }
        x.copy_from_slice(state[0].read()?.values());
        Ok(taken)
    }
}
