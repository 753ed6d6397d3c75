//! A model as engines see it.

use rheplicant::{Array, Execution, Stream, device};

use super::{Chart, Model};
use crate::latent::{describe, label};
use crate::likelihood::Scale;
use crate::linear::Jacobian;
use crate::target::{Point, no_start, value_and_gradient};
use crate::{Error, Evaluator, Factor, Function, Result, Runner, Site, Target, Values};

/// A model's density over standard coordinates, with or without their Jacobian.
pub(crate) struct View<'a> {
    pub model: &'a Model,
    pub jacobian: bool,
}

impl Model {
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
        let point = Point::new(&mut *self.evaluator()?, self.start())?;
        if point.value.is_finite() { Ok(()) } else { Err(no_start(self, &point.x)) }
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
        self.joint.space.require_proper()?;
        self.require_no_penalty()?;
        match self.joint.jeffreys {
            Some(_) => Err(Error::ImproperPrior("the Jeffreys prior is not one".into())),
            None => Ok(()),
        }
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        self.quantiles(0..self.sites().len(), cube, point);
    }

    fn log_prior(&self, point: &[f64]) -> f64 {
        self.chart().map_or(f64::NAN, |chart| chart.log_density(point))
    }

    fn redraw(&self, point: &mut [f64], stream: &mut Stream) {
        self.chart().into_iter().for_each(|chart| chart.redraw(point, stream));
    }

    fn without_jacobian(&self) -> Option<Box<dyn Target + '_>> {
        Some(Box::new(View { model: self, jacobian: false }))
    }

    fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        self.joint.space.standard(values)
    }

    fn start(&self) -> Vec<f64> {
        self.to_standard(&Values::new()).expect("the builder checked the starting values")
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        self.chart().map_or_else(|_| vec![f64::NAN; self.dim()], |chart| chart.draw(stream))
    }

    fn prior_precision(&self) -> Vec<f64> {
        self.joint.space.prior_precision(self.joint.prior_weight)
    }

    fn cost(&self) -> usize {
        let twin = self.data().values().len() * if self.fallback().is_some() { 50 } else { 1 };
        twin.saturating_add(self.declared.extra_cost)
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
        Some(format!("with {}, {cause}", describe(self.sites(), &values)))
    }
}

impl Model {
    fn chart(&self) -> Result<&Chart> {
        self.cache.chart.get(|| Chart::new(&self.joint.space))
    }

    /// As `cube_to_point`, for these latents laid end to end.
    pub(crate) fn quantiles(
        &self,
        latents: impl Iterator<Item = usize>,
        cube: &[f64],
        point: &mut [f64],
    ) {
        match self.chart() {
            Ok(chart) => chart.quantiles(latents, cube, point),
            Err(_) => point.fill(f64::NAN),
        }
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

pub(crate) fn runner<'a, 'b>(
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
        if model.is_bare() {
            return super::bare::by_differences(self, point);
        }
        let mut values = vec![0.0; point.len()];
        self.physical(point, &mut values)?;
        let jacobian = match &mut self.jacobian {
            Some(jacobian) => jacobian,
            empty => {
                let derivative = model
                    .cache
                    .fisher
                    .get(|| model.joint.misfit(true, true)?.pushforward(&model.all()))?;
                empty.insert(Jacobian::new(model, derivative, &model.all()).through_fields(
                    model,
                    &model.all(),
                    true,
                )?)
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
