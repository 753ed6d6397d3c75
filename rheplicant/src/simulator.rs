//! A twin compiled for simulating many nights.

use indexmap::IndexMap;
use rheplicant_compile::{Function, Port, Runner};

use crate::{AnyOperator, Array, Batch, Error, Execution, Key, Operator, Result, Shape, State};

/// Simulates waterfalls from a twin. It gives the numbers of [`Operator::forward`], much faster.
pub struct Simulator {
    twin: AnyOperator,
    state: State,
    function: Function<Error>,
    runner: Runner<Error>,
}

impl Simulator {
    /// Compiles `twin` for the grid and switch of `state`.
    pub fn new(twin: &impl Operator, state: &State) -> Result<Self> {
        Self::with_execution(twin, state, &Execution::Compiled)
    }

    /// As [`new`](Self::new), with a choice of how to run.
    pub fn with_execution(
        twin: &impl Operator,
        state: &State,
        execution: &Execution,
    ) -> Result<Self> {
        let (twin, state) = (twin.clone().erase(), state.clone());
        let (traced, start) = (twin.clone(), state.clone());
        let function = Function::new(vec![Port::key()], execution, move |key, device| {
            let start = start.for_engine(device).with_key(Some(Key::from_tensor(&key[0])?));
            let end = traced.bind(device, &IndexMap::new())?.forward(&start)?;
            let data = end.data()?.expand(end.grid().shape());
            // The sum shows a NaN or an infinity anywhere, without a second pass.
            Ok(vec![data.tensor(), data.sum().tensor()])
        })?;
        Ok(Self { twin, state, runner: function.runner(), function })
    }

    /// Why the twin runs op by op although compiling was asked for.
    pub fn fallback(&self) -> Option<&str> {
        self.function.fallback()
    }

    /// One waterfall. A result that is not finite is an error naming the stage at fault.
    pub fn run(&mut self, key: Key) -> Result<Array> {
        let mut outputs = self.runner.evaluate(&[&key.to_values()])?;
        if !outputs[1].at(0, 0).is_finite() {
            self.explain(key, &outputs[0])?;
        }
        Ok(outputs.swap_remove(0))
    }

    /// One waterfall for each of a [batch of keys](Key::batch), as the rows of a batch. On a GPU they
    /// are simulated together, and stay there until they are read.
    pub fn run_batch(&mut self, keys: &Batch) -> Result<Batch> {
        let (mut outputs, sums) = self.runner.map_and_read(std::slice::from_ref(keys), 1)?;
        for (row, _) in sums.values().iter().enumerate().filter(|(_, sum)| !sum.is_finite()) {
            let words = Array::row(keys.read()?.row_values(row));
            self.run(Key::from_tensor(&words.to_tensor(&crate::device::cpu()))?)?;
        }
        Ok(outputs.swap_remove(0))
    }

    /// The samples and channels of a waterfall.
    pub fn shape(&self) -> Shape {
        self.function.outputs()[0]
    }

    fn explain(&self, key: Key, waterfall: &Array) -> Result<()> {
        self.state.clone().with_key(Some(key)).diagnose(&self.twin)?;
        // Float32 can overflow where no stage does in float64.
        let (values, channels) = (waterfall.values(), waterfall.shape()[1]);
        values.iter().position(|value| !value.is_finite()).map_or(Ok(()), |cell| {
            Err(Error::NotFinite {
                value: values[cell],
                sample: cell / channels,
                channel: cell % channels,
            })
        })
    }
}
