//! Runs an engine's step for every row of a batch, on any target.

use burn::tensor::{Device, Tensor};
use rayon::prelude::*;
use rheplicant::{Array, Batch, Execution};
use rheplicant_compile::Port;

use crate::{Evaluator, Function, Model, Result, Runner, Target};

/// A target, for engines that work on batches.
pub(crate) struct Source<'a> {
    pub target: &'a dyn Target,
    pub execution: Execution,
    /// For a model: the density with its gradient, and the physical values, as functions of a row.
    pub functions: Option<[Function; 2]>,
}

impl<'a> Source<'a> {
    /// A target that is evaluated on the host.
    pub fn host(target: &'a dyn Target) -> Self {
        Self { target, execution: Execution::default(), functions: None }
    }

    /// `target` must be the view of `model` with this `jacobian`.
    pub fn model(target: &'a dyn Target, model: &Model, jacobian: bool) -> Result<Self> {
        let functions = [model.flat_density(jacobian)?.clone(), model.flat_physical()?];
        Ok(Self { target, execution: model.joint.execution.clone(), functions: Some(functions) })
    }

    /// The log density of each row of `points`.
    pub fn density(&self, points: &Batch) -> Result<Array> {
        let outputs = match &self.functions {
            Some([density, _]) => density.runner().map(std::slice::from_ref(points))?,
            None => evaluate(&mut self.evaluators()?, &points.read()?, self.target.dim())?.into(),
        };
        Ok(outputs[0].read()?)
    }

    /// The physical values of each row of `points`.
    pub fn physical(&self, points: &Batch) -> Result<Array> {
        if let Some([_, physical]) = &self.functions {
            return Ok(physical.runner().map(std::slice::from_ref(points))?[0].read()?);
        }
        let (points, mut evaluator) = (points.read()?, self.target.evaluator()?);
        let (mut values, dim) = (points.values().to_vec(), self.target.dim());
        let mut rows = points.values().chunks(dim).zip(values.chunks_mut(dim));
        rows.try_for_each(|(point, values)| evaluator.physical(point, values))?;
        Ok(Array::new(points.shape(), values)?)
    }

    fn evaluators(&self) -> Result<Vec<Box<dyn Evaluator + 'a>>> {
        (0..rayon::current_num_threads()).map(|_| self.target.evaluator()).collect()
    }
}

/// One row's step, in tensor code, around one call of the target. `state` holds the hot inputs and
/// then the slow ones.
pub(crate) trait Step: Clone + Send + Sync + 'static {
    /// The points to evaluate, a row for each, and then whatever `finish` should be handed.
    fn propose(&self, state: &[Tensor<2>], device: &Device) -> rheplicant::Result<Vec<Tensor<2>>>;

    /// The new hot inputs. `found` holds the log density and the gradient at each point.
    fn finish(
        &self,
        state: &[Tensor<2>],
        handed: &[Tensor<2>],
        found: [Tensor<2>; 2],
        device: &Device,
    ) -> rheplicant::Result<Vec<Tensor<2>>>;
}

/// For a model the whole step is one function, and rows never leave the device. Any other target is
/// evaluated on the host, between two functions.
pub(crate) struct Stepper<'a> {
    step: Runner,
    host: Option<Host<'a>>,
}

struct Host<'a> {
    propose: Runner,
    evaluators: Vec<Box<dyn Evaluator + 'a>>,
    dim: usize,
}

impl<'a> Stepper<'a> {
    pub fn new(source: &Source<'a>, ports: Vec<Port>, step: impl Step) -> Result<Self> {
        let Some([density, _]) = source.functions.clone() else {
            return Self::split(source, ports, step);
        };
        let whole = Function::new(ports, &source.execution, move |state, device| {
            let proposed = step.propose(state, device)?;
            let each = |row| density.call(&[proposed[0].clone().narrow(0, row, 1)], device);
            let rows = (0..proposed[0].dims()[0]).map(each).collect::<Result<Vec<_>, _>>()?;
            let found =
                [0, 1].map(|i| Tensor::cat(rows.iter().map(|row| row[i].clone()).collect(), 0));
            step.finish(state, &proposed[1..], found, device)
        })?;
        Ok(Self { step: whole.runner(), host: None })
    }

    fn split(source: &Source<'a>, ports: Vec<Port>, step: impl Step) -> Result<Self> {
        let (count, first) = (ports.len(), step.clone());
        let propose = Function::new(ports.clone(), &source.execution, move |x, device| {
            first.propose(x, device)
        })?;
        let [points, dim] = propose.outputs()[0];
        let added = [&[[points, 1], [points, dim]], &propose.outputs()[1..]].concat();
        let ports = ports.into_iter().chain(added.into_iter().map(Port::hot)).collect();
        let finish = Function::new(ports, &source.execution, move |x, device| {
            step.finish(
                &x[..count],
                &x[count + 2..],
                [x[count].clone(), x[count + 1].clone()],
                device,
            )
        })?;
        let host = Host { propose: propose.runner(), evaluators: source.evaluators()?, dim };
        Ok(Self { step: finish.runner(), host: Some(host) })
    }

    /// Gives a slow input a new value.
    pub fn set(&mut self, index: usize, value: &Array) -> Result<()> {
        self.host.iter_mut().try_for_each(|host| host.propose.set(index, value.clone()))?;
        Ok(self.step.set(index, value.clone())?)
    }

    pub fn iterate(&mut self, state: Vec<Batch>, steps: usize) -> Result<Vec<Batch>> {
        let Some(host) = &mut self.host else { return Ok(self.step.iterate(&state, steps)?) };
        (0..steps).try_fold(state, |state, _| {
            let proposed = host.propose.map(&state)?;
            let found = evaluate(&mut host.evaluators, &proposed[0].read()?, host.dim)?;
            Ok(self.step.map(&[&state[..], &found, &proposed[1..]].concat())?)
        })
    }
}

/// The log densities and the gradients of `points`, whose rows each hold one or more points.
fn evaluate(
    evaluators: &mut [Box<dyn Evaluator + '_>],
    points: &Array,
    dim: usize,
) -> Result<[Batch; 2]> {
    let ([rows, width], count) = (points.shape(), points.values().len() / dim);
    let (mut values, mut gradients) = (vec![0.0; count], vec![0.0; count * dim]);
    let mut jobs: Vec<_> =
        points.values().chunks(dim).zip(gradients.chunks_mut(dim)).zip(&mut values).collect();
    let shares = jobs.par_chunks_mut(count.div_ceil(evaluators.len()));
    shares.zip(evaluators).try_for_each(|(jobs, evaluator)| {
        jobs.iter_mut().try_for_each(|((point, gradient), value)| {
            evaluator.evaluate(point, gradient).map(|found| **value = found)
        })
    })?;
    Ok([
        Array::new([rows, width / dim], values)?.into(),
        Array::new([rows, width], gradients)?.into(),
    ])
}
