//! A model as engines see it.

use rheplicant::{Array, Execution, Stream, device};

use super::Model;
use crate::latent::label;
use crate::likelihood::Scale;
use crate::linear::Jacobian;
use crate::target::{Point, no_start, value_and_gradient};
use crate::{Error, Evaluator, Factor, Function, Result, Runner, Site, Target, Values};

/// A latent without a prior still gets this much curvature, so that a solve is always defined.
const NO_PRIOR: f64 = 1e-12;

/// A model's density over standard coordinates, with or without their Jacobian.
pub(crate) struct View<'a> {
    pub model: &'a Model,
    pub jacobian: bool,
}

impl Model {
    /// The posterior over standard coordinates. A model is itself a [`Target`].
    pub fn target(&self) -> impl Target + '_ {
        self.clone()
    }

    fn worker(&self, jacobian: bool) -> Box<dyn Evaluator + '_> {
        Box::new(Worker {
            model: self,
            has_jacobian: jacobian,
            runners: Default::default(),
            jacobian: None,
        })
    }

    /// Refuses a model whose density is not finite at its starting values, and says why.
    pub fn check_start(&self) -> Result<()> {
        if self.scored().is_some() {
            return crate::annealed::Tempering::new(self)?.check_start().map(drop);
        }
        let target = self.target();
        let point = Point::new(&mut *target.evaluator()?, target.start())?;
        if point.value.is_finite() { Ok(()) } else { Err(no_start(&target, &point.x)) }
    }
}

impl Target for Model {
    fn sites(&self) -> &[Site] {
        Model::sites(self)
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        Ok(self.worker(true))
    }

    fn model(&self) -> Option<&Model> {
        Some(self)
    }

    fn prefers_batches(&self) -> bool {
        matches!(self.joint.execution, Execution::Gpu(_))
    }

    fn check_prior(&self) -> Result<()> {
        self.require_priors()?;
        self.require_no_penalty()?;
        match self.joint.jeffreys {
            Some(_) => Err(Error::ImproperPrior("the Jeffreys prior is not one".into())),
            None => Ok(()),
        }
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        for ((u, &level), prior) in point.iter_mut().zip(cube).zip(self.each_prior()) {
            *u = prior.as_ref().map_or(f64::NAN, |prior| prior.family.quantile(level));
        }
    }

    fn log_prior(&self, point: &[f64]) -> f64 {
        let tensor = |site: &Site| site.array(point).to_tensor(&device::cpu());
        let standard: Vec<_> = self.sites().iter().map(tensor).collect();
        let density = self.joint.space.standard_log_prior(&standard).to_array();
        density.map_or(f64::NAN, |density| density.at(0, 0))
    }

    fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        self.joint.space.standard(values)
    }

    fn start(&self) -> Vec<f64> {
        self.to_standard(&Values::new()).expect("the builder checked the starting values")
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        let draw = |prior: &Option<crate::Prior>| match prior {
            Some(prior) => prior.family.draw(stream),
            None => stream.normal(),
        };
        self.each_prior().map(draw).collect()
    }

    fn prior_precision(&self) -> Vec<f64> {
        let weight = self.joint.prior_weight.max(NO_PRIOR);
        let space = &self.joint.space;
        let each = |index: usize| {
            let has_prior = space.priors[index].is_some() || space.is_penalised(index);
            vec![if has_prior { weight } else { NO_PRIOR }; space.sites[index].range.len()]
        };
        self.all().into_iter().flat_map(each).collect()
    }

    fn cost(&self) -> usize {
        self.data().values().len() * if self.fallback().is_some() { 50 } else { 1 }
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        let (space, values) = (&self.joint.space, self.physical_flat(point).ok()?);
        if let Err(error) = self.field_notes(&values) {
            return Some(error.to_string());
        }
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Some(format!("`{}` is {}", label(self.sites(), index), values[index]));
        }
        let state = space.state.to_device(&device::cpu());
        let fault = space
            .bound(&space.fields(&values), &state)
            .and_then(|twin| state.diagnose(&twin))
            .err();
        let bad_noise = || {
            let precision = self.precision(&values).ok()?;
            let bad = precision
                .values()
                .iter()
                .find(|&&precision| !(0.0..f64::INFINITY).contains(&precision))?;
            let hint = if let Scale::Prediction { .. } = self.joint.likelihood.scale {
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

impl Model {
    fn each_prior(&self) -> impl Iterator<Item = &Option<crate::Prior>> {
        let priors = &self.joint.space.priors;
        self.sites()
            .iter()
            .zip(priors)
            .flat_map(|(site, prior)| site.range.clone().map(move |_| prior))
    }
}

impl Target for View<'_> {
    fn sites(&self) -> &[Site] {
        self.model.sites()
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        Ok(self.model.worker(self.jacobian))
    }

    fn start(&self) -> Vec<f64> {
        self.model.start()
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        self.model.draw_prior(stream)
    }

    fn prior_precision(&self) -> Vec<f64> {
        self.model.prior_precision()
    }

    fn cost(&self) -> usize {
        self.model.cost()
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        self.model.explain(point)
    }
}

struct Worker<'a> {
    model: &'a Model,
    has_jacobian: bool,
    runners: Runners,
    jacobian: Option<Jacobian>,
}

/// Each is made when it is first needed.
#[derive(Default)]
struct Runners {
    density: Option<Runner>,
    value: Option<Runner>,
    likelihood: Option<Runner>,
    physical: Option<Runner>,
}

fn runner<'a, 'b>(
    slot: &'a mut Option<Runner>,
    function: impl FnOnce() -> Result<&'b Function>,
) -> Result<&'a mut Runner> {
    match slot {
        Some(runner) => Ok(runner),
        empty => Ok(empty.insert(function()?.runner())),
    }
}

fn scalar(runner: &mut Runner, point: &[f64]) -> Result<f64> {
    let mut value = [0.0];
    runner.run(&[point], &mut [&mut value])?;
    Ok(value[0])
}

impl Evaluator for Worker<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let density = || self.model.standard_density(self.has_jacobian);
        value_and_gradient(runner(&mut self.runners.density, density)?, &[point], gradient)
    }

    fn value(&mut self, point: &[f64]) -> Result<f64> {
        let (model, jacobian) = (self.model, self.has_jacobian);
        let slot = &model.cache.standard_value[usize::from(jacobian)];
        let function = || slot.get(|| model.joint.standard_value(jacobian));
        scalar(runner(&mut self.runners.value, function)?, point)
    }

    fn log_likelihood(&mut self, point: &[f64]) -> Result<f64> {
        scalar(runner(&mut self.runners.likelihood, || self.model.flat_likelihood())?, point)
    }

    fn log_likelihoods(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let runner = runner(&mut self.runners.likelihood, || self.model.flat_likelihood())?;
        let rows = Array::new([out.len(), points.len() / out.len()], points.to_vec())?;
        out.copy_from_slice(runner.map_and_read(&[rows.into()], 0)?.1.values());
        Ok(())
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
        let runner = runner(&mut self.runners.physical, || self.model.physical())?;
        Ok(runner.run(&[point], &mut [values])?)
    }
}
