//! A network as a stage of a twin. It maps chosen inputs, cell by cell, to one number.

use std::path::Path;

use burn::module::{Module, ModuleDisplay};
use burn::tensor::Tensor;
use rheplicant::{Array, Error, Field, Key, Operator, Result, State, delegate_module};
use serde::{Deserialize, Serialize};

use crate::error::{require, require_count};
use crate::network::most_rows;
use crate::store::{self, Contents};
use crate::{Architecture, Interval, Mlp};

/// The largest logarithm of a gain, either way.
const MAX_LOG_GAIN: f64 = 20.0;

/// Something that a surrogate reads from the state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The frequency, in hertz.
    Freq,
    /// The time, in seconds.
    Time,
    /// The data that arrive at the stage.
    Data,
    /// A reading of the environment, by name.
    Env(String),
    /// One column of a per-sample coordinate, by name.
    Coord(String, usize),
}

impl Input {
    fn name(&self) -> &str {
        match self {
            Self::Freq => "freq",
            Self::Time => "time",
            Self::Data => "data",
            Self::Env(name) | Self::Coord(name, _) => name,
        }
    }

    fn read(&self, state: &State) -> Result<Field> {
        let (table, column) = match self {
            Self::Freq => return Ok(state.freq()),
            Self::Time => return Ok(state.time()),
            Self::Data => return state.data().cloned(),
            Self::Env(name) => (state.env(name).filter(|table| table.shape()[1] == 1), 0),
            Self::Coord(name, column) => (state.coord(name), *column),
        };
        let table = table.filter(|table| column < table.shape()[1]).ok_or_else(|| {
            let expected = "in the state; set it with `with_env`, as one column, or `with_coord`";
            Error::setting(format!("the input {self:?}"), "missing", expected)
        })?;
        let values = Array::from_fn([table.shape()[0], 1], |row, _| table.at(row, column));
        Ok(Field::from(values).to_device(state.device()))
    }
}

/// What a surrogate does with its network's output `y`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Multiplies the data by `exp(y)`, with `y` clipped to -20 and 20.
    Gain,
    /// Adds `scale y` to the data.
    Offset {
        /// The expected size of the offset, in the units of the data.
        scale: f64,
    },
    /// Makes the data `level + scale y`.
    Source {
        /// The data before any training.
        level: f64,
        /// The expected size of the departures from it.
        scale: f64,
    },
}

/// How a network is connected to the state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// The network's inputs, in order, each with the values that it is meant for.
    pub inputs: Vec<(Input, Interval)>,
    /// What its output does.
    pub effect: Effect,
    /// Whether to accept inputs outside their intervals, where the network is untrained.
    pub extrapolate: bool,
    /// The stage's [label](Operator::label), such as the switch position of a load.
    pub label: Option<String>,
}

impl Wiring {
    /// With no label, and refusing to extrapolate.
    pub fn new(
        inputs: impl IntoIterator<Item = (Input, impl Into<Interval>)>,
        effect: Effect,
    ) -> Self {
        let inputs = inputs.into_iter().map(|(input, range)| (input, range.into())).collect();
        Self { inputs, effect, extrapolate: false, label: None }
    }

    fn check(&self) -> Result<()> {
        require_count("the number of inputs", self.inputs.len(), 64)?;
        if let Effect::Offset { scale } | Effect::Source { scale, .. } = self.effect {
            Error::require_positive("scale", scale)?;
        }
        if let Effect::Source { level, .. } = self.effect {
            require(level.is_finite(), "level", level, "finite")?;
        }
        self.inputs.iter().try_for_each(|(input, range)| range.check(input.name()))
    }
}

/// A Burn module as a source or a transform. It has no home node, and its parameters are the
/// module's.
///
/// The network is evaluated along only the axes on which its inputs vary.
#[derive(Clone, Debug)]
pub struct Surrogate<M = Mlp> {
    network: M,
    forward: fn(&M, Tensor<2>) -> Tensor<2>,
    wiring: Wiring,
}

delegate_module!(Surrogate<N>, network, N);

impl Surrogate {
    /// A stock network. Until it is trained its output is zero, so a transform does nothing.
    pub fn new(wiring: Wiring, architecture: &Architecture, key: Key) -> Result<Self> {
        wiring.check()?;
        Self::wrap(architecture.init(wiring.inputs.len(), 1, key)?, Mlp::forward, wiring)
    }

    /// A smooth gain for each channel from `f_min` to `f_max` (Hz), by the default architecture.
    pub fn spectral(f_min: f64, f_max: f64, key: Key) -> Result<Self> {
        let wiring = Wiring::new([(Input::Freq, [f_min, f_max])], Effect::Gain);
        Self::new(wiring, &Architecture::default(), key)
    }

    /// Writes a new file for [`load_operator`](crate::load_operator).
    pub fn save(&self, path: impl AsRef<Path>) -> crate::Result<()> {
        store::save(path.as_ref(), &self.network, Contents::Surrogate(self.wiring.clone()))
    }
}

impl<M> Surrogate<M> {
    /// Any module. `forward` takes a row of inputs for each cell, and gives one column.
    pub fn wrap(
        network: M,
        forward: fn(&M, Tensor<2>) -> Tensor<2>,
        wiring: Wiring,
    ) -> Result<Self> {
        wiring.check().map(|()| Self { network, forward, wiring })
    }

    /// The module.
    pub fn network(&self) -> &M {
        &self.network
    }
}

impl<M: Module + ModuleDisplay + Sync + 'static> Surrogate<M> {
    fn output(&self, state: &State) -> Result<Field> {
        let read = |(input, range): &(Input, Interval)| match self.wiring.extrapolate {
            true => Ok(range.unit(&input.read(state)?)),
            false => range.unit_inside(input.name(), &input.read(state)?, state),
        };
        let inputs = self.wiring.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let shape = [0, 1].map(|axis| inputs.iter().map(|x| x.shape()[axis]).fold(1, usize::max));
        let column = [shape[0] * shape[1], 1];
        let most = most_rows(self.clone().erase().parameters().into_values());
        let expected = format!("at most {most} for this network; use a smaller one, or fewer axes");
        require(column[0] <= most, "the number of cells that it reads", column[0], expected)?;
        let columns = inputs.iter().map(|input| input.expand(shape).tensor().reshape(column));
        let y = (self.forward)(&self.network, Tensor::cat(columns.collect(), 1));
        match y.dims() {
            found if found == column => Ok(y.reshape(shape).into()),
            [rows, columns] => Err(Error::shape(
                "the network's output",
                format!("{rows} x {columns}"),
                format!("{} x 1, one number for each row of inputs", column[0]),
            )),
        }
    }
}

impl<M: Module + ModuleDisplay + Sync + 'static> Operator for Surrogate<M> {
    fn forward(&self, state: &State) -> Result<State> {
        let y = self.output(state)?;
        state.with_data(match self.wiring.effect {
            Effect::Gain => state.data()? * y.clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN).exp(),
            Effect::Offset { scale } => state.data()? + y * scale,
            Effect::Source { level, scale } => {
                require_source(state, "the surrogate")?;
                y * scale + level
            }
        })
    }

    fn label(&self) -> Option<&str> {
        self.wiring.label.as_deref()
    }
}

/// Refuses to make data where that would discard the signal.
pub(crate) fn require_source(state: &State, name: &str) -> Result<()> {
    require(state.data().is_err(), name, "a source", "a transform here, where a signal arrives")
}
