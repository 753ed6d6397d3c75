//! Calibration by a fixed number of first-order steps on a loss, in physical units and without priors.

use rheplicant::Field;

use crate::error::require;
use crate::latent::by_name;
use crate::target::Point;
use crate::{Descent, Evaluator, Model, Result, Rule, Runner, Values};

impl Descent {
    /// Exactly `steps` steps of `rule`, with no clipping and no early stop.
    pub fn fixed(rule: Rule, rate: f64, steps: usize) -> Self {
        Self { rule, rate, steps, clip: None, patience: None }
    }

    /// Minimises the mean squared residual from the starting values. Returns the values reached, and
    /// the loss before each step.
    pub fn calibrate(&self, model: &Model) -> Result<(Values, Vec<f64>)> {
        let count = model.joint.likelihood.count as f64;
        self.calibrate_with(model, move |prediction, data| {
            (prediction - data).square().sum() / count
        })
    }

    /// As [`calibrate`](Self::calibrate), with the sum of `loss(prediction, data)` as the loss. Both
    /// are zero under flags.
    pub fn calibrate_with(
        &self,
        model: &Model,
        loss: impl Fn(&Field, &Field) -> Field + Send + Sync + 'static,
    ) -> Result<(Values, Vec<f64>)> {
        self.check()?;
        let data = Field::from(model.data().clone());
        let perfect =
            rheplicant_compile::stage("the loss", || loss(&data, &data).sum().to_array())??
                .at(0, 0);
        let gain = model.joint.function(Vec::new(), move |joint, values, device| {
            let prediction = joint
                .likelihood
                .unflagged(&joint.predict.call(values, device)?.swap_remove(0).into(), 0.0);
            Ok(vec![-loss(&prediction, &joint.likelihood.data.to_tensor(device).into()).sum()])
        })?;
        let mut evaluator = Gain(gain.gradient(&model.all())?.runner());
        let start = Point::new(&mut evaluator, model.joint.space.flatten(&Values::new())?)?;
        let found = format!("{perfect} for a perfect fit and {} at the start", -start.value);
        require(
            perfect.is_finite() && start.value.is_finite() && perfect <= -start.value,
            "the loss",
            found,
            "finite, and least for a perfect fit; negate a score",
        )?;
        let (end, gains) = self.climb(&mut evaluator, start)?;
        require(
            end.value.is_finite(),
            "the loss",
            format!("not finite after {} steps", gains.len()),
            "finite; lower the learning rate",
        )?;
        Ok((by_name(model.sites(), &end.x), gains.into_iter().map(|gain| -gain).collect()))
    }
}

/// Minus the loss, since the optimiser climbs.
struct Gain(Runner);

impl Evaluator for Gain {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        crate::target::value_and_gradient(&mut self.0, &[point], gradient)
    }
}
