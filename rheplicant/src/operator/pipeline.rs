//! Stages in series.

use super::{AnyOperator, Named, Operator, delegate_module, run_stage};
use crate::{CompositeError, Result, State};

/// Applies its stages in order, passing the whole state.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub(crate) stages: Named<AnyOperator>,
}

delegate_module!(Pipeline, stages);

impl Pipeline {
    /// From `(name, operator)` pairs, or from operators alone, which get their default names.
    pub fn new<T>(stages: impl IntoIterator<Item = T>) -> Result<Self>
    where
        Named<AnyOperator>: FromIterator<T>,
    {
        Self::checked(stages.into_iter().collect())
    }

    fn checked(stages: Named<AnyOperator>) -> Result<Self> {
        stages.check()?;
        for (position, (name, stage)) in stages.iter().enumerate() {
            let rule = stage.must_precede();
            if let Some((target, _)) =
                stages[..position].iter().find(|(name, _)| rule.nodes.contains(name))
            {
                let (stage, target) = (name.clone(), target.clone());
                return Err(CompositeError::Order { stage, target, because: rule.because }.into());
            }
        }
        Ok(Self { stages })
    }

    /// The stages, by index or by name.
    pub fn stages(&self) -> &Named<AnyOperator> {
        &self.stages
    }

    /// A copy with one stage replaced.
    pub fn replace(&self, name: &str, stage: impl Operator) -> Result<Self> {
        Self::checked(self.stages.clone().replaced(name, stage.erase())?)
    }

    /// The state after each stage.
    pub fn trace(&self, state: &State) -> Result<Named<State>> {
        let mut state = state.clone();
        let step = |(name, stage): &(String, AnyOperator)| {
            state = run_stage(name, stage, &state)?;
            Ok((name.clone(), state.clone()))
        };
        self.stages.iter().map(step).collect()
    }
}

impl Operator for Pipeline {
    fn forward(&self, state: &State) -> Result<State> {
        self.stages
            .iter()
            .try_fold(state.clone(), |state, (name, stage)| run_stage(name, stage, &state))
    }

    fn members(&self) -> Vec<(String, AnyOperator)> {
        self.stages.to_vec()
    }
}
