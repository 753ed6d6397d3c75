//! A memory as engines see it.
//!
//! It is a model, unless globals set the prior of a nuisance. The filter then runs at each point.

use burn::tensor::Tensor;
use indexmap::IndexMap;
use rheplicant::{Execution, Field, Stream};
use rheplicant_compile::Port;
use rheplicant_infer::{Error, Evaluator, Factor, Model, Result, Site, Target};

use super::{Built, Memory};
use crate::chain::{Law, Scratch};
use crate::{Basis, Factorization, Function, Runner};

impl Memory {
    fn filtered<'a>(&'a self, prior: &'a dyn Target) -> Result<Box<dyn Evaluator + 'a>> {
        let built = self.built().map_err(|error| match error {
            crate::Error::Model(error) => error,
            other => Error::Processing(other.to_string()),
        })?;
        let Some([values, pullback]) = &built.inputs else { return built.model.evaluator() };
        let count = values.outputs()[0][1];
        Ok(Box::new(Filtered {
            built,
            parents: &self.parts.0.parents,
            prior: prior.evaluator()?,
            frozen: built.model.evaluator()?,
            runners: [values.runner(), pullback.runner()],
            law: built.law.clone(),
            values: vec![0.0; count],
            by_values: vec![0.0; count],
            by_point: vec![0.0; self.dim()],
            scratch: Scratch::default(),
        }))
    }
}

/// A memory, and its prior as a density of the physical values.
struct Physical<'a>(&'a Memory, Box<dyn Target + 'a>);

impl Target for Physical<'_> {
    fn sites(&self) -> &[Site] {
        self.0.sites()
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        self.0.filtered(&*self.1)
    }

    fn start(&self) -> Vec<f64> {
        self.0.start()
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        self.0.draw_prior(stream)
    }

    fn cost(&self) -> usize {
        self.0.cost()
    }
}

impl Target for Memory {
    fn sites(&self) -> &[Site] {
        self.parts.prior().sites()
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        match self.model() {
            Some(model) => model.evaluator(),
            None => self.filtered(self.parts.prior()),
        }
    }

    fn without_jacobian(&self) -> Option<Box<dyn Target + '_>> {
        match self.model() {
            Some(model) => model.without_jacobian(),
            None => Some(Box::new(Physical(self, self.parts.prior().without_jacobian()?))),
        }
    }

    fn redraw(&self, point: &mut [f64], stream: &mut Stream) {
        self.parts.prior().redraw(point, stream);
    }

    fn model(&self) -> Option<&Model> {
        self.built().ok().filter(|built| built.inputs.is_none()).map(|built| &built.model)
    }

    fn start(&self) -> Vec<f64> {
        self.parts.prior().start()
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        self.parts.prior().draw_prior(stream)
    }

    fn check_prior(&self) -> Result<()> {
        self.parts.prior().check_prior()
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        self.parts.prior().cube_to_point(cube, point);
    }

    fn log_prior(&self, point: &[f64]) -> f64 {
        self.parts.prior().log_prior(point)
    }

    fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        self.parts.prior().standard(values)
    }

    fn prior_precision(&self) -> Vec<f64> {
        self.parts.prior().prior_precision()
    }

    fn cost(&self) -> usize {
        let twin = self.basis.as_ref().map_or(0, |basis| basis.rows().values().len());
        twin + self.built().map_or(0, |built| built.chain.cost())
    }
}

/// From a point to a row of all that the filter needs: the globals, any coefficients, and the law.
/// And from a point and a row of weights to that row's weighted sum, with its gradient.
pub(super) fn inputs(parts: &Factorization, basis: Option<&Basis>) -> crate::Result<[Function; 2]> {
    let (sites, transform) = (parts.prior().sites(), parts.prior().transform()?.clone());
    let ports: Vec<_> = sites.iter().map(|site| Port::hot(site.shape)).collect();
    let (own, basis) = (parts.clone(), basis.cloned());
    let values = Function::new(ports.clone(), &Execution::Compiled, move |point, device| {
        let physical = transform.call(point, device)?.into_iter().map(Field::from);
        let globals: IndexMap<_, _> = own.prior().init().keys().cloned().zip(physical).collect();
        let steps =
            basis.as_ref().map(|basis| basis.trace(|name| globals[name].clone())).transpose()?;
        let law = own.0.formulas.trace(&globals, own.grid())?;
        let row = |field: Field| {
            let [rows, columns] = field.shape();
            field.to_device(device).tensor().reshape([1, rows * columns])
        };
        Ok(vec![Tensor::cat(globals.into_values().chain(steps).chain(law).map(row).collect(), 1)])
    })?;
    let (inner, ports) = (values.clone(), [ports, vec![Port::hot(values.outputs()[0])]].concat());
    let weighted = Function::new(ports, &Execution::Compiled, move |inputs, device| {
        let (point, weights) = inputs.split_at(inputs.len() - 1);
        Ok(vec![(inner.call(point, device)?.swap_remove(0) * weights[0].clone()).sum_dim(1)])
    })?;
    Ok([values, weighted.gradient(&(0..sites.len()).collect::<Vec<_>>())?])
}

struct Filtered<'a> {
    built: &'a Built,
    parents: &'a [String],
    prior: Box<dyn Evaluator + 'a>,
    /// With the law at its starting values.
    frozen: Box<dyn Evaluator + 'a>,
    runners: [Runner; 2],
    law: Law,
    values: Vec<f64>,
    by_values: Vec<f64>,
    by_point: Vec<f64>,
    scratch: Scratch,
}

impl Filtered<'_> {
    fn filter(&mut self, point: &[f64], with_gradient: bool) -> Result<f64> {
        self.runners[0].run(&[point], &mut [&mut self.values])?;
        let (coordinates, law) = self.values.split_at(self.values.len() - self.law.values.len());
        self.law.values.copy_from_slice(law);
        if !self.law.is_valid() {
            return Ok(f64::NEG_INFINITY);
        }
        let by = with_gradient.then_some(&mut self.by_values[..]);
        let value = self.built.chain.evaluate(&self.law, coordinates, by, &mut self.scratch);
        if with_gradient {
            self.runners[1]
                .run(&[point, &self.by_values], &mut [&mut [0.0], &mut self.by_point])?;
        }
        Ok(value)
    }
}

impl Evaluator for Filtered<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let value = self.prior.evaluate(point, gradient)? + self.filter(point, true)?;
        crate::add_scaled(gradient, 1.0, &self.by_point);
        Ok(value)
    }

    fn value(&mut self, point: &[f64]) -> Result<f64> {
        Ok(self.prior.value(point)? + self.filter(point, false)?)
    }

    fn log_likelihood(&mut self, point: &[f64]) -> Result<f64> {
        // A prior that is a penalty counts as likelihood.
        Ok(self.prior.log_likelihood(point)? + self.filter(point, false)?)
    }

    /// The rows say nothing of the law's own globals, so their curvature comes from differences.
    fn curvature(&mut self, point: &[f64]) -> Result<Option<Factor>> {
        const STEP: f64 = 1e-4;
        let Some(factor) = self.frozen.curvature(point)? else { return Ok(None) };
        let (mut ridge, mut moved) = (vec![0.0; point.len()], point.to_vec());
        let parents =
            self.built.model.sites().iter().filter(|site| self.parents.contains(&site.name));
        for at in parents.flat_map(|site| site.range.clone()) {
            let mut slope = |step: f64| {
                moved[at] = point[at] + step;
                self.filter(&moved, true).map(|_| self.by_point[at])
            };
            let curvature = (slope(-STEP)? - slope(STEP)?) / (2.0 * STEP);
            (ridge[at], moved[at]) =
                (if curvature.is_finite() { curvature.abs() } else { 0.0 }, point[at]);
        }
        Ok(Some(factor.with_ridge(&ridge)))
    }

    fn physical(&mut self, point: &[f64], values: &mut [f64]) -> Result<()> {
        self.prior.physical(point, values)
    }
}
