//! States, operators and signal graphs: the parts of a digital twin that know no physics.
//!
//! An [`Operator`] is a Burn module with a pure `State -> State` forward pass. [`assemble`] places
//! operators on a [`SignalGraph`], and the result is itself an operator. Units are seconds, hertz
//! and kelvin.
//!
//! ```
//! use rheplicant::{Field, Grid, Lambda, Operator, Pipeline, State, linspace};
//!
//! let grid = Grid::new(linspace(0.0, 6.0, 4), linspace(60e6, 80e6, 2))?;
//! let twin = Pipeline::new([
//!     ("sky", Lambda::new(|state| state.with_data(state.freq() / 1e6)).erase()),
//!     ("gain", Lambda::on_data(|data| data * Field::per_sample([1.0, 1.0, 2.0, 2.0])).erase()),
//! ])?;
//! assert_eq!(twin.forward(&State::new(&grid))?.into_data()?.at(3, 1), 160.0);
//! # Ok::<(), rheplicant::Error>(())
//! ```

mod basis;
mod complex;
mod draw;
mod error;
mod expr;
mod field;
mod graph;
mod grid;
mod mask;
mod operator;
mod parameter;
mod simulator;
#[doc(hidden)]
pub mod slices;
mod state;
mod switch;

pub use basis::{Basis, SeparableBasis};
/// The version of Burn that operators are written against.
pub use burn;
pub use complex::Complex;
pub use draw::{Drawing, Theme, escape};
pub use error::{AssemblyError, CompositeError, Error, Result, quoted, require, suggest};
pub use expr::{Dimension, Expr, unit, var};
pub use field::Field;
pub use graph::{Assembly, At, Kind, Node, Processed, SignalGraph, assemble};
pub use grid::{Axis, Grid, linspace};
pub use mask::Mask;
pub use operator::{
    AnyOperator, Lambda, Named, NoiseLaw, Operator, Pipeline, Precedence, Select, Snapshot, Sum,
};
pub use parameter::{Parameter, Varies};
pub use rheplicant_compile::{Array, Batch, Execution, Gpu, Key, Shape, Stream, device, math};
pub use simulator::Simulator;
pub use state::{Aux, Label, State};
pub use switch::Switch;
