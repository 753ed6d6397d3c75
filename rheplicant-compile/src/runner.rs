//! Evaluates one function many times, on plain slices.

use std::fmt::Display;
use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use rayon::prelude::*;

use crate::array::{Array, size};
use crate::cpu::{self, zeros};
use crate::program::{Program, prune};
use crate::{Batch, Error, Function, Gpu, Port, gpu};

/// The working memory for one thread's calls of a [`Function`].
pub struct Runner<E> {
    function: Function<E>,
    engine: Engine,
    /// The total length of the hot inputs, and of the outputs.
    lengths: [usize; 2],
    /// The runners that share a batch among threads.
    crew: Vec<Self>,
}

/// What the runners of a compiled function share.
pub(crate) enum Plan {
    Cpu(Arc<cpu::Plan>),
    Gpu(Arc<gpu::Plan>),
    /// A host operation keeps the function off its GPU.
    Refused(Error),
}

impl Plan {
    pub fn new(program: &Program, ports: &[Port], gpu: Option<Gpu>) -> Self {
        let pruned = prune(program);
        let program = pruned.as_ref().unwrap_or(program);
        match gpu {
            None => {
                let folded = cpu::fold_sums(program);
                Self::Cpu(cpu::Plan::new(folded.as_ref().unwrap_or(program), ports).into())
            }
            // This follows differentiation, so a transpose has its own code and not the gradient of another's.
            Some(gpu) => program.in_tensor_code().map_or_else(Self::Refused, |plain| {
                Self::Gpu(gpu::Plan::new(gpu, plain.as_ref().unwrap_or(program), ports).into())
            }),
        }
    }
}

#[derive(Clone)]
enum Engine {
    Cpu(cpu::Machine),
    Gpu(gpu::Machine),
    Refused(Error),
    /// With the current value of each slow input.
    OpByOp(Device, Vec<Option<Tensor<2>>>),
}

impl<E: From<Error> + Display + 'static> Runner<E> {
    pub(crate) fn compiled(function: Function<E>, plan: &Plan) -> Self {
        let slow = function.ports().iter().map(|port| port.slow.then(|| port.value())).collect();
        let engine = match plan {
            Plan::Cpu(plan) => Engine::Cpu(cpu::Machine::new(plan.clone(), slow)),
            Plan::Gpu(plan) => Engine::Gpu(gpu::Machine::new(plan.clone(), slow)),
            Plan::Refused(error) => Engine::Refused(error.clone()),
        };
        Self::new(function, engine)
    }

    pub(crate) fn op_by_op(function: Function<E>, device: &Device) -> Self {
        let slow = function
            .ports()
            .iter()
            .map(|port| port.slow.then(|| port.value().to_tensor(device)))
            .collect();
        Self::new(function, Engine::OpByOp(device.clone(), slow))
    }

    fn new(function: Function<E>, engine: Engine) -> Self {
        let hot = function.ports().iter().filter(|port| !port.slow).map(|port| size(port.shape));
        let lengths = [hot.sum(), function.outputs().iter().map(|&shape| size(shape)).sum()];
        Self { function, engine, lengths, crew: Vec::new() }
    }

    /// Gives the slow input `index` a new value.
    pub fn set(&mut self, index: usize, value: Array) -> Result<(), Error> {
        let port = self.function.ports().get(index).filter(|port| port.slow);
        if port.map(|port| port.shape) != Some(value.shape()) {
            let expected = format!("has {:?} as slow input {index}", port.map(|port| port.shape));
            return Err(Error::Call { expected, found: format!("{:?}", value.shape()) });
        }
        self.crew.iter_mut().try_for_each(|runner| runner.set(index, value.clone()))?;
        match &mut self.engine {
            Engine::Cpu(machine) => machine.set(index, value),
            Engine::Gpu(machine) => machine.set(index, value),
            Engine::Refused(error) => return Err(error.clone()),
            Engine::OpByOp(device, slow) => slow[index] = Some(value.to_tensor(device)),
        }
        Ok(())
    }

    /// Evaluates the function. When it is compiled for the CPU, only host operations allocate.
    ///
    /// `inputs` hold the hot inputs in order, row-major, and `outputs` receive the outputs. One
    /// slice may cover several neighbours, but none may be split between slices.
    pub fn run(&mut self, inputs: &[&[f64]], outputs: &mut [&mut [f64]]) -> Result<(), E> {
        let found: [usize; 2] =
            [inputs.iter().map(|s| s.len()).sum(), outputs.iter().map(|s| s.len()).sum()];
        let expected = self.lengths;
        let mismatch = || Error::Call {
            expected: format!("takes and returns {expected:?} values, in whole arrays"),
            found: format!("{found:?}"),
        };
        if found != expected {
            return Err(mismatch().into());
        }
        let (device, slow) = match &mut self.engine {
            Engine::Gpu(machine) => return Ok(machine.run(inputs, outputs)?),
            Engine::Cpu(machine) => {
                return Ok(machine.run(inputs, outputs).ok_or_else(mismatch)?);
            }
            Engine::Refused(error) => return Err(error.clone().into()),
            Engine::OpByOp(device, slow) => (device, slow),
        };
        let mut values = inputs.iter().copied().flatten().copied();
        let tensors = self.function.ports().iter().zip(slow).map(|(port, slow)| {
            let hot = || Array::row(values.by_ref().take(size(port.shape)).collect::<Vec<_>>());
            slow.clone().unwrap_or_else(|| port.tensor(&{ hot }().reshaped(port.shape), device))
        });
        let results = self.function.call(&tensors.collect::<Vec<_>>(), device)?;
        let mut targets = outputs.iter_mut().flat_map(|slice| slice.iter_mut());
        for (result, &shape) in results.into_iter().zip(self.function.outputs()) {
            let result = Array::new(shape, Array::from_tensor(result)?.into_values())?;
            result.values().iter().zip(&mut targets).for_each(|(&value, target)| *target = value);
        }
        Ok(())
    }

    /// [`run`](Self::run) into new arrays.
    pub fn evaluate(&mut self, inputs: &[&[f64]]) -> Result<Vec<Array>, E> {
        let shapes = self.function.outputs().to_vec();
        let mut values: Vec<_> = shapes.iter().map(|&shape| zeros(size(shape))).collect();
        self.run(inputs, &mut values.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>())?;
        Ok(values
            .into_iter()
            .zip(shapes)
            .map(|(values, shape)| Array::row(values).reshaped(shape))
            .collect())
    }
}

impl<E: From<Error> + Display + Send + 'static> Runner<E> {
    /// Evaluates the function for each row of `inputs`, which hold one batch for each hot input.
    /// Returns one batch for each output.
    pub fn map(&mut self, inputs: &[Batch]) -> Result<Vec<Batch>, E> {
        self.batch(inputs, 1, None).map(|(outputs, _)| outputs)
    }

    /// As [`map`](Self::map), and also reads the output numbered `wanted`. On a GPU that saves a trip.
    pub fn map_and_read(
        &mut self,
        inputs: &[Batch],
        wanted: usize,
    ) -> Result<(Vec<Batch>, Array), E> {
        if wanted >= self.function.outputs().len() {
            let expected = format!("has {} outputs", self.function.outputs().len());
            return Err(Error::Call { expected, found: format!("output {wanted} to read") }.into());
        }
        let (outputs, read) = self.batch(inputs, 1, Some(wanted))?;
        let read = read.map_or_else(|| outputs[wanted].read(), Ok)?;
        Ok((outputs, read))
    }

    /// Applies the function `steps` times to each row of `state`. Its outputs must have the sizes
    /// of its hot inputs, which they replace at each step.
    pub fn iterate(&mut self, state: &[Batch], steps: usize) -> Result<Vec<Batch>, E> {
        let [inputs, outputs] = self.widths();
        if inputs != outputs {
            let expected = "must return what it takes to be iterated".into();
            return Err(
                Error::Call { expected, found: format!("{inputs:?} -> {outputs:?}") }.into()
            );
        }
        if steps == 0 { Ok(state.to_vec()) } else { Ok(self.batch(state, steps, None)?.0) }
    }

    /// The size of each hot input, and of each output.
    fn widths(&self) -> [Vec<usize>; 2] {
        let hot = self.function.ports().iter().filter(|port| !port.slow);
        let outputs = self.function.outputs().iter().copied();
        [hot.map(|port| size(port.shape)).collect(), outputs.map(size).collect()]
    }

    /// The outputs, and the `wanted` one on the host if reading it has cost no trip of its own.
    fn batch(
        &mut self,
        inputs: &[Batch],
        steps: usize,
        wanted: Option<usize>,
    ) -> Result<(Vec<Batch>, Option<Array>), E> {
        let [expected, widths] = self.widths();
        let count = inputs.first().map_or(0, |batch| batch.shape()[0]);
        let found: Vec<_> = inputs.iter().map(Batch::shape).collect();
        if count == 0 || !found.iter().copied().eq(expected.iter().map(|&width| [count, width])) {
            let expected = format!("takes batches of one height, with widths {expected:?}");
            return Err(Error::Call { expected, found: format!("{found:?}") }.into());
        }
        if let Engine::Gpu(machine) = &mut self.engine {
            return Ok(machine.batch(inputs, steps, wanted)?);
        }
        let inputs = inputs.iter().map(Batch::read).collect::<Result<Vec<_>, _>>()?;
        let mut outputs: Vec<_> = widths.iter().map(|width| zeros(count * width)).collect();
        let share = count.div_ceil(rayon::current_num_threads());
        let mut shares: Vec<Vec<&mut [f64]>> = Vec::new();
        shares.resize_with(count.div_ceil(share), Vec::new);
        for (values, width) in outputs.iter_mut().zip(&widths) {
            shares
                .iter_mut()
                .zip(values.chunks_mut(share * width))
                .for_each(|(all, part)| all.push(part));
        }
        if let [only] = &mut shares[..] {
            self.rows(&inputs, 0, only, steps)?;
        } else {
            while self.crew.len() < shares.len() {
                self.crew.push(Self::new(self.function.clone(), self.engine.clone()));
            }
            let jobs = self.crew.par_iter_mut().zip(&mut shares).enumerate();
            jobs.try_for_each(|(number, (runner, out))| {
                runner.rows(&inputs, number * share, out, steps)
            })?;
        }
        let batch = |(values, width)| Array::row(values).reshaped([count, width]).into();
        Ok((outputs.into_iter().zip(widths).map(batch).collect(), None))
    }

    /// Fills `outputs` from the rows of `inputs` that begin at `first`.
    fn rows(
        &mut self,
        inputs: &[Array],
        first: usize,
        outputs: &mut [&mut [f64]],
        steps: usize,
    ) -> Result<(), E> {
        let [_, widths] = self.widths();
        let mut rows: Vec<_> =
            outputs.iter_mut().zip(widths).map(|(out, width)| out.chunks_mut(width)).collect();
        let (mut state, mut next) =
            (Vec::new(), vec![0.0; if steps > 1 { self.lengths[1] } else { 0 }]);
        let mut out = Vec::new();
        for row in first.. {
            out.clear();
            out.extend(rows.iter_mut().filter_map(Iterator::next));
            if out.is_empty() {
                break;
            }
            state.clear();
            inputs.iter().for_each(|input| state.extend_from_slice(input.row_values(row)));
            for _ in 1..steps {
                self.run(&[&state], &mut [&mut next])?;
                std::mem::swap(&mut state, &mut next);
            }
            self.run(&[&state], &mut out)?;
        }
        Ok(())
    }
}
