//! A point of a target, and the error for a start that is not finite.

use crate::latent::label;
use crate::{Error, Evaluator, Result, Target};

/// A position with its log density and gradient.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Point {
    pub x: Vec<f64>,
    pub gradient: Vec<f64>,
    /// Minus infinity if the density or any part of its gradient is not finite.
    pub value: f64,
}

impl Point {
    pub fn new(evaluator: &mut dyn Evaluator, x: Vec<f64>) -> Result<Self> {
        let mut point = Self { gradient: vec![0.0; x.len()], x, value: 0.0 };
        point.update(evaluator).map(|()| point)
    }

    pub fn update(&mut self, evaluator: &mut dyn Evaluator) -> Result<()> {
        let value = evaluator.evaluate(&self.x, &mut self.gradient)?;
        let finite =
            value.is_finite() && self.gradient.iter().fold(true, |all, g| all & g.is_finite());
        self.value = if finite { value } else { f64::NEG_INFINITY };
        Ok(())
    }

    /// The point `length` times `direction` further on.
    pub fn moved(
        &self,
        evaluator: &mut dyn Evaluator,
        direction: &[f64],
        length: f64,
    ) -> Result<Self> {
        Self::new(evaluator, self.x.iter().zip(direction).map(|(x, d)| x + length * d).collect())
    }

    /// The first of up to 100 proposals that is finite.
    pub fn first_finite(
        evaluator: &mut dyn Evaluator,
        mut propose: impl FnMut(usize) -> Vec<f64>,
    ) -> Result<Option<Self>> {
        let mut points = (0..100).map(|attempt| Self::new(evaluator, propose(attempt)));
        points
            .find(|point| point.as_ref().map_or(true, |point| point.value.is_finite()))
            .transpose()
    }
}

/// The error for a target that is not finite at or around `point`.
pub(crate) fn no_start(target: &dyn Target, point: &[f64]) -> Error {
    let from_gradient = || {
        if !target.has_gradient() {
            return Some(format!(
                "the log density is {}",
                target.evaluator().ok()?.value(point).ok()?
            ));
        }
        let mut gradient = vec![0.0; point.len()];
        let value = target.evaluator().ok()?.evaluate(point, &mut gradient).ok()?;
        Some(match gradient.iter().position(|g| !g.is_finite()) {
            Some(index) => format!(
                "the log density is {value} and its gradient by `{}` is {}",
                label(target.sites(), index),
                gradient[index]
            ),
            None => format!("the log density is {value}"),
        })
    };
    Error::NoStart { cause: target.explain(point).or_else(from_gradient).unwrap_or_default() }
}
