//! Operators that need no physics.

use std::sync::Arc;

use burn::module::Module;

use super::Operator;
use crate::{Field, Result, State};

type Forward = dyn Fn(&State) -> Result<State> + Send + Sync;

#[derive(Clone)]
struct Closure(Arc<Forward>);

impl std::fmt::Debug for Closure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("closure")
    }
}

/// A closure as an operator. It has no parameters and no home node.
#[derive(Module, Debug)]
pub struct Lambda {
    #[module(skip)]
    closure: Closure,
}

impl Lambda {
    /// From a function on states.
    pub fn new(forward: impl Fn(&State) -> Result<State> + Send + Sync + 'static) -> Self {
        Self { closure: Closure(Arc::new(forward)) }
    }

    /// From a function on the data alone.
    pub fn on_data(change: impl Fn(&Field) -> Field + Send + Sync + 'static) -> Self {
        Self::new(move |state| state.with_data(change(state.data()?)))
    }
}

impl Operator for Lambda {
    fn forward(&self, state: &State) -> Result<State> {
        (self.closure.0)(state)
    }
}

/// Keeps the data as it is here, under `snapshot/<name>`. It has no home node.
#[derive(Module, Debug)]
pub struct Snapshot {
    name: String,
}

impl Snapshot {
    /// A snapshot called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

impl Default for Snapshot {
    fn default() -> Self {
        Self::new("raw")
    }
}

impl Operator for Snapshot {
    fn forward(&self, state: &State) -> Result<State> {
        state.checkpoint(&self.name)
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}
