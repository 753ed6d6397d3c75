//! The operator trait, and the operators that are made of others.

mod branches;
mod erased;
mod generic;
mod named;
mod paths;
mod pipeline;

use burn::module::Module;

pub use branches::{Select, Sum};
pub use erased::AnyOperator;
pub use generic::{Lambda, Snapshot};
pub use named::Named;
pub(crate) use named::{delegate_module, unique_name};
use paths::visit_paths;
pub use pipeline::Pipeline;

use crate::state::Checks;
use crate::{Error, Field, Result, State};

/// One stage of a twin: a Burn module with a pure forward pass.
///
/// ```
/// use burn::module::Module;
/// use rheplicant::{Operator, Parameter, Result, State};
///
/// #[derive(Module, Debug)]
/// struct Offset {
///     level: Parameter,
/// }
///
/// impl Operator for Offset {
///     fn forward(&self, state: &State) -> Result<State> {
///         state.with_data(state.data()? + self.level.field())
///     }
/// }
/// ```
pub trait Operator: Module + Sync + 'static {
    /// Applies the stage. Random numbers must come from [`State::next_key`] or [`State::normal`].
    fn forward(&self, state: &State) -> Result<State>;

    /// The node of the template where the operator belongs.
    fn node(&self) -> Option<&str> {
        None
    }

    /// A name among the operators of one node. For a source at a selector it is the switch position.
    fn label(&self) -> Option<&str> {
        None
    }

    /// The nodes that the operator's output has to pass through.
    fn must_precede(&self) -> Precedence {
        Precedence::default()
    }

    /// The noise that the stage adds, so that a likelihood can stand in for it.
    fn noise(&self) -> Option<NoiseLaw> {
        None
    }

    /// Whether noise that is a fraction of the data still is so after this stage of processing. If
    /// not, the stage is given [absolute weights](State::with_absolute_weights).
    fn keeps_fractional_noise(&self) -> bool {
        false
    }

    /// The operators that this one is made of, with their names.
    fn members(&self) -> Vec<(String, AnyOperator)> {
        Vec::new()
    }

    /// This operator and all inside it, parents first, by their `/`-joined names.
    fn walk(&self) -> Vec<(String, AnyOperator)> {
        let nested = self.members().into_iter().flat_map(|(name, member)| {
            let join = move |path: String| {
                if path.is_empty() { name.clone() } else { format!("{name}/{path}") }
            };
            member.walk().into_iter().map(move |(path, operator)| (join(path), operator))
        });
        std::iter::once((String::new(), self.clone().erase())).chain(nested).collect()
    }

    /// Hides the operator's type, so that it can share a list with others.
    fn erase(self) -> AnyOperator {
        AnyOperator::new(self)
    }
}

/// A rule on where an operator may stand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Precedence {
    /// The nodes that must come after it.
    pub nodes: Vec<String>,
    /// One sentence, quoted when the rule is broken.
    pub because: String,
}

/// Independent Gaussian noise in each cell.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a tensor is large, and few of these exist")]
pub enum NoiseLaw {
    /// With this standard deviation.
    Additive(Field),
    /// With a standard deviation of this fraction of the signal.
    Fractional(f64),
}

/// Runs a member under its name, which any error or fallback inside it then carries.
pub(crate) fn run_stage(name: &str, operator: &impl Operator, state: &State) -> Result<State> {
    let run = || {
        let after = rheplicant_compile::stage(name, || operator.forward(state))??;
        if let (Checks::Outputs, Some(data)) = (state.checks, &after.data) {
            let array = data.to_array()?;
            if let Some(index) = array.values().iter().position(|value| !value.is_finite()) {
                let (value, channels) = (array.values()[index], array.shape()[1]);
                return Err(Error::NotFinite {
                    value,
                    sample: index / channels,
                    channel: index % channels,
                });
            }
        }
        Ok(after)
    };
    run().map_err(|error: Error| error.at(name))
}

impl State {
    /// Runs `twin` op by op, and fails at the first stage whose output is not finite.
    pub fn diagnose(&self, twin: &impl Operator) -> Result<()> {
        let mut state = self.clone();
        state.checks = Checks::Outputs;
        run_stage("the twin", twin, &state).map(drop)
    }
}
