//! First-order steps.

use rheplicant::slices::{dot, largest};

use crate::error::require;
use crate::target::Point;
use crate::{Adam, Evaluator, Result};

/// How a gradient becomes a step.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// The gradient times the rate.
    Plain,
    /// Adam (Kingma & Ba 2015).
    Adam {
        /// The decay of the running mean of the gradient, and of its square.
        betas: [f64; 2],
        /// Added to the root mean square before dividing by it.
        epsilon: f64,
    },
}

impl Rule {
    /// Adam with its usual constants.
    pub const ADAM: Self = {
        let Adam { betas, epsilon, .. } = Adam::new(1.0);
        Self::Adam { betas, epsilon }
    };
}

/// A fixed number of first-order steps.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Descent {
    /// The rule.
    pub rule: Rule,
    /// The learning rate.
    pub rate: f64,
    /// The most steps.
    pub steps: usize,
    /// The gradient is scaled down to this norm first. Norms of 1e11 occur at prior medians.
    pub clip: Option<f64>,
    /// Stops after this many steps without improvement, and keeps the best point. With `None` every
    /// step is taken, and the last point is kept.
    pub patience: Option<usize>,
}

impl Default for Descent {
    fn default() -> Self {
        Self { rule: Rule::ADAM, rate: 1e-2, steps: 500, clip: Some(1.0), patience: Some(50) }
    }
}

impl Descent {
    pub(crate) fn check(&self) -> Result<()> {
        self.adam().check()?;
        require(self.steps > 0, "the number of steps", self.steps, "at least 1")?;
        self.clip
            .map_or(Ok(()), |clip| require(clip > 0.0, "the gradient clip", clip, "above zero"))
    }

    fn adam(&self) -> Adam {
        match self.rule {
            Rule::Plain => Adam::new(self.rate),
            Rule::Adam { betas, epsilon } => Adam { betas, epsilon, ..Adam::new(self.rate) },
        }
    }

    /// Returns the point reached, and the value before each step.
    pub(crate) fn climb(
        &self,
        evaluator: &mut dyn Evaluator,
        mut point: Point,
    ) -> Result<(Point, Vec<f64>)> {
        let (mut best, mut best_step, mut values) = (point.clone(), 0, Vec::new());
        let (adam, mut moments) = (self.adam(), vec![[0.0; 2]; point.x.len()]);
        for step in 1..=self.steps {
            values.push(point.value);
            let norm = dot(&point.gradient, &point.gradient).sqrt();
            let scale = self.clip.map_or(1.0, |clip| (clip / norm).min(1.0));
            let gains = adam.gains((step - 1) as f64);
            for ((x, gradient), moments) in
                point.x.iter_mut().zip(&point.gradient).zip(&mut moments)
            {
                let mut change = self.rate * gradient * scale;
                if self.rule != Rule::Plain {
                    (change, *moments) = adam.change(gradient * scale, *moments, gains);
                }
                *x += change;
            }
            point.update(evaluator)?;
            if point.value > best.value {
                best_step = step;
                best.clone_from(&point);
            }
            let stalled =
                |patience| step - best_step >= patience || largest(&point.gradient) < 1e-9;
            if !point.value.is_finite() || self.patience.is_some_and(stalled) {
                break;
            }
        }
        Ok((if self.patience.is_some() { best } else { point }, values))
    }
}
