//! Evaluates one function many times, on plain slices.

use std::fmt::Display;
use std::sync::Arc;

use burn::tensor::{Device, Tensor};

use crate::array::{Array, size};
use crate::cpu::{Machine, Plan, zeros};
use crate::{Error, Function};

/// The working memory for one thread's calls of a [`Function`].
pub struct Runner<E> {
    function: Function<E>,
    engine: Engine,
    /// The total length of the hot inputs, and of the outputs.
    lengths: [usize; 2],
}

enum Engine {
    Compiled(Machine),
    /// With the current value of each slow input.
    OpByOp(Device, Vec<Option<Tensor<2>>>),
}

impl<E: From<Error> + Display + 'static> Runner<E> {
    pub(crate) fn compiled(function: Function<E>, plan: Arc<Plan>) -> Self {
        let slow = function.ports().iter().map(|port| port.slow.then(|| port.value())).collect();
        Self::new(function, Engine::Compiled(Machine::new(plan, slow)))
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
        Self { function, engine, lengths }
    }

    /// Gives the slow input `index` a new value.
    pub fn set(&mut self, index: usize, value: Array) -> Result<(), Error> {
        let port = self.function.ports().get(index).filter(|port| port.slow);
        if port.map(|port| port.shape) != Some(value.shape()) {
            let expected = format!("has {:?} as slow input {index}", port.map(|port| port.shape));
            return Err(Error::Call { expected, found: format!("{:?}", value.shape()) });
        }
        match &mut self.engine {
            Engine::Compiled(machine) => machine.set(index, value),
            Engine::OpByOp(device, slow) => slow[index] = Some(value.to_tensor(device)),
        }
        Ok(())
    }

    /// Evaluates the function. When it is compiled, this allocates nothing.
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
            Engine::Compiled(machine) => {
                return Ok(machine.run(inputs, outputs).ok_or_else(mismatch)?);
            }
            Engine::OpByOp(device, slow) => (device, slow),
        };
        let mut values = inputs.iter().copied().flatten().copied();
        let tensors = self.function.ports().iter().zip(slow).map(|(port, slow)| {
            let hot = || Array::row(values.by_ref().take(size(port.shape)).collect::<Vec<_>>());
            slow.clone().unwrap_or_else(|| { hot }().reshaped(port.shape).to_tensor(device))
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
