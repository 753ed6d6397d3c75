//! Adam (Kingma & Ba 2015) as a pure update, which can be traced into a compiled training step.

use std::f64::consts::PI;
use std::ops::{Add, Div, Mul};

use burn::tensor::Tensor;
use rheplicant::Field;

use crate::Result;
use crate::error::require;

/// The settings of Adam. It holds no state: the caller carries the moments and counts the steps.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Adam {
    /// The learning rate of the first step.
    pub rate: f64,
    /// The rate falls along half a cosine to zero over this many steps, or stays as it is.
    pub decay_steps: Option<usize>,
    /// The decay of the running mean of the gradient, and of its square.
    pub betas: [f64; 2],
    /// Added to the root mean square before dividing by it.
    pub epsilon: f64,
}

impl Adam {
    /// A constant rate, and the usual constants.
    pub const fn new(rate: f64) -> Self {
        Self { rate, decay_steps: None, betas: [0.9, 0.999], epsilon: 1e-8 }
    }

    /// The same, with a rate that falls to zero over `steps` steps.
    pub const fn cosine(self, steps: usize) -> Self {
        Self { decay_steps: Some(steps), ..self }
    }

    /// Refuses settings that cannot descend.
    pub fn check(&self) -> Result<()> {
        let Self { rate, decay_steps, betas, epsilon } = *self;
        require(
            rate > 0.0 && rate.is_finite(),
            "the learning rate",
            rate,
            "finite and above zero",
        )?;
        require(decay_steps != Some(0), "the number of steps", 0, "at least 1")?;
        require(epsilon >= 0.0, "the epsilon of Adam", epsilon, "at least 0")?;
        betas.into_iter().try_for_each(|beta| {
            require((0.0..1.0).contains(&beta), "a beta of Adam", beta, "at least 0 and under 1")
        })
    }

    /// One step down `gradient`: the new parameters and moments. The moments have the parameters'
    /// shape and start at zero. `taken` is one number, the count of earlier steps.
    pub fn step(
        &self,
        parameters: &Field,
        gradient: &Field,
        moments: [Field; 2],
        taken: &Field,
    ) -> (Field, [Field; 2]) {
        let (change, moments) = self.change(gradient.clone(), moments, self.gains(taken.clone()));
        (parameters - change, moments)
    }

    /// The rate over the bias of the first moment, and one over the bias of the second.
    pub(crate) fn gains<T: Real>(&self, taken: T) -> [T; 2] {
        let [first, second] = self.betas.map(|beta| {
            let forgotten = ((taken.clone() + 1.0) * beta.ln()).exp();
            (forgotten * -1.0 + 1.0).recip()
        });
        let first = first * self.rate;
        match self.decay_steps {
            Some(steps) => {
                let angle = (taken * (PI / steps as f64)).at_most(PI);
                [first * (angle.cos() * 0.5 + 0.5), second]
            }
            None => [first, second],
        }
    }

    /// The step along `gradient`, and the new moments.
    pub(crate) fn change<T: Real>(&self, gradient: T, old: [T; 2], gains: [T; 2]) -> (T, [T; 2]) {
        let ([mean, square], [first, second], [b1, b2]) = (old, gains, self.betas);
        let mean = mean * b1 + gradient.clone() * (1.0 - b1);
        let square = square * b2 + gradient.clone() * gradient * (1.0 - b2);
        let change = mean.clone() * first / ((square.clone() * second).sqrt() + self.epsilon);
        (change, [mean, square])
    }
}

/// What the update needs of a number, so that it serves tensor code and plain loops alike.
pub(crate) trait Real:
    Clone
    + Add<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    fn sqrt(self) -> Self;
    fn recip(self) -> Self;
    fn exp(self) -> Self;
    fn cos(self) -> Self;
    fn at_most(self, limit: f64) -> Self;
}

impl Real for f64 {
    fn sqrt(self) -> Self {
        self.sqrt()
    }

    fn recip(self) -> Self {
        self.recip()
    }

    fn exp(self) -> Self {
        self.exp()
    }

    fn cos(self) -> Self {
        self.cos()
    }

    fn at_most(self, limit: f64) -> Self {
        self.min(limit)
    }
}

impl Real for Field {
    fn sqrt(self) -> Self {
        self.map(Tensor::sqrt)
    }

    fn recip(self) -> Self {
        self.map(Tensor::recip)
    }

    fn exp(self) -> Self {
        self.map(Tensor::exp)
    }

    fn cos(self) -> Self {
        self.map(Tensor::cos)
    }

    fn at_most(self, limit: f64) -> Self {
        self.clamp(f64::NEG_INFINITY, limit)
    }
}
