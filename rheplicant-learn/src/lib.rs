//! Networks that are trained through a twin: a [`Surrogate`] for a stage that is not known, an
//! [`Emulator`] for one that is slow, and a [`NeuralPosterior`] for many nights of one model.
//!
//! ```
//! use rheplicant::{Grid, Key, Lambda, Operator, State, linspace};
//! use rheplicant::{At, Kind, Node, SignalGraph, assemble};
//! use rheplicant_infer::NoiseModel;
//! use rheplicant_learn::{Surrogate, Training, train_only};
//!
//! let nodes = vec![Node::new("sky", Kind::Source, ""), Node::new("filter", Kind::Transform, "")];
//! let graph = SignalGraph::new("demo", nodes, &[("sky", "filter")])?;
//! let state = State::new(&Grid::new(linspace(0.0, 9.0, 10), linspace(60e6, 80e6, 16))?);
//! let sky = At::node("sky", Lambda::new(|state| state.with_data(100.0)));
//! let filter = At::node("filter", Surrogate::spectral(60e6, 80e6, Key::new(1))?);
//! let twin = assemble(&graph, [sky, filter])?;
//!
//! let data = state.with_data(state.grid().over_band(|x| 100.0 + 3.0 * x * x))?.into_data()?;
//! let task = train_only(&twin, "filter")?.on_data(&state, data, NoiseModel::homoscedastic(1.0))?;
//! let trained = task.fit(&Training::default(), Key::new(2))?;
//! assert!((trained.best.forward(&state)?.into_data()?.at(0, 15) - 103.0).abs() < 0.1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod emulator;
mod error;
mod network;
mod npe;
mod scaling;
mod score;
mod store;
mod surrogate;
mod trainee;
mod training;

pub use emulator::{Accuracy, Emulation, Emulator};
pub use error::{Error, Result, TrainError};
pub use network::{Activation, Architecture, Mlp};
pub use npe::{Coverage, Embedding, NeuralPosterior, Npe};
pub use scaling::Interval;
pub use score::{ScoreMatching, ScoreNetwork};
pub use store::{describe_weights, load_operator};
pub use surrogate::{Effect, Input, Surrogate, Wiring};
pub use trainee::{Task, Trainee, train_only};
pub use training::{Check, History, Outcome, Stop, Trained, Training};

type Function = rheplicant_compile::Function<rheplicant::Error>;
