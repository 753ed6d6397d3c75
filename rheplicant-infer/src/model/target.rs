//! A model as engines see it.

use rheplicant::{Stream, device};

use super::Model;
use crate::latent::label;
use crate::likelihood::Scale;
use crate::linear::Jacobian;
use crate::target::{Point, no_start, value_and_gradient};
use crate::{Evaluator, Factor, Result, Runner, Site, Target, Values};

/// A latent without a prior still gets this much curvature, so that a solve is always defined.
const NO_PRIOR: f64 = 1e-12;

/// A model's density over standard coordinates, with or without their Jacobian.
pub(crate) struct View<'a> {
    pub model: &'a Model,
    pub jacobian: bool,
}

impl Model {
    /// The posterior over standard coordinates, for engines.
    pub fn target(&self) -> impl Target + '_ {
        View { model: self, jacobian: true }
    }

    /// Refuses a model whose density is not finite at its starting values, and says why.
    pub fn check_start(&self) -> Result<()> {
        let target = self.target();
        let point = Point::new(&mut *target.evaluator()?, target.start())?;
        if point.value.is_finite() { Ok(()) } else { Err(no_start(&target, &point.x)) }
    }
}

impl Target for View<'_> {
    fn sites(&self) -> &[Site] {
        self.model.sites()
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        let density = self.model.standard_density(self.jacobian)?.runner();
        Ok(Box::new(Worker { model: self.model, density, physical: None, jacobian: None }))
    }

    fn start(&self) -> Vec<f64> {
        self.model.to_standard(&Values::new()).expect("the builder checked the starting values")
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        let draw = |prior: &Option<crate::Prior>| match prior {
            Some(prior) => prior.family.draw(stream),
            None => stream.normal(),
        };
        self.each_prior().map(draw).collect()
    }

    fn prior_precision(&self) -> Vec<f64> {
        let weight = self.model.joint.prior_weight.max(NO_PRIOR);
        self.each_prior().map(|prior| if prior.is_some() { weight } else { NO_PRIOR }).collect()
    }

    fn cost(&self) -> usize {
        self.model.data().values().len() * if self.model.fallback().is_some() { 50 } else { 1 }
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        let (space, values) = (&self.model.joint.space, self.model.physical_flat(point).ok()?);
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Some(format!("`{}` is {}", label(self.sites(), index), values[index]));
        }
        let state = space.state.to_device(&device::cpu());
        let fault = space
            .bound(&space.fields(&values), &state)
            .and_then(|twin| state.diagnose(&twin))
            .err();
        let bad_noise = || {
            let precision = self.model.precision(&values).ok()?;
            let bad = precision
                .values()
                .iter()
                .find(|&&precision| !(0.0..f64::INFINITY).contains(&precision))?;
            let hint = if let Scale::Prediction { .. } = self.model.joint.likelihood.scale {
                " (radiometer noise may need a floor)"
            } else {
                ""
            };
            Some(format!("the noise level is {}{hint}", bad.recip()))
        };
        let cause = fault.map(|error| error.to_string()).or_else(bad_noise)?;
        let shown = values
            .iter()
            .enumerate()
            .take(6)
            .map(|(index, value)| format!("{} = {value}", label(self.sites(), index)));
        Some(format!(
            "with {}{}, {cause}",
            shown.collect::<Vec<_>>().join(", "),
            if values.len() > 6 { ", ..." } else { "" }
        ))
    }
}

impl View<'_> {
    fn each_prior(&self) -> impl Iterator<Item = &Option<crate::Prior>> {
        let priors = &self.model.joint.space.priors;
        self.model
            .sites()
            .iter()
            .zip(priors)
            .flat_map(|(site, prior)| site.range.clone().map(move |_| prior))
    }
}

struct Worker<'a> {
    model: &'a Model,
    density: Runner,
    physical: Option<Runner>,
    jacobian: Option<Jacobian>,
}

impl Evaluator for Worker<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        value_and_gradient(&mut self.density, &[point], gradient)
    }

    fn curvature(&mut self, point: &[f64]) -> Result<Option<Factor>> {
        let model = self.model;
        let mut values = vec![0.0; point.len()];
        self.physical(point, &mut values)?;
        let jacobian = match &mut self.jacobian {
            Some(jacobian) => jacobian,
            empty => {
                let derivative = model
                    .cache
                    .fisher
                    .get(|| model.joint.misfit(true, true)?.pushforward(&model.all()))?;
                empty.insert(Jacobian::new(model, derivative, &model.all()))
            }
        };
        jacobian.move_to(point, model.precision(&values)?)?;
        jacobian.factor()
    }

    fn physical(&mut self, point: &[f64], values: &mut [f64]) -> Result<()> {
        let runner = match &mut self.physical {
            Some(runner) => runner,
            empty => empty.insert(self.model.physical()?.runner()),
        };
        Ok(runner.run(&[point], &mut [values])?)
    }
}
