//! Branches in parallel: added together, or chosen by a switch.

use super::{AnyOperator, Named, Operator, delegate_module, run_stage};
use crate::{CompositeError, Error, Field, Mask, Result, State};

/// Adds the data of its branches. Incoming data is dropped.
#[derive(Clone, Debug)]
pub struct Sum {
    pub(crate) branches: Named<AnyOperator>,
}

/// Takes each sample from the branch that the switch names. Incoming data is dropped.
#[derive(Clone, Debug)]
pub struct Select {
    pub(crate) branches: Named<AnyOperator>,
    /// The switch position of each branch.
    pub(crate) positions: Vec<String>,
    pub(crate) selector: String,
}

delegate_module!(Sum, branches);
delegate_module!(Select, branches);

impl Sum {
    /// From `(name, operator)` pairs, or from operators alone, which get their default names.
    pub fn new<T>(branches: impl IntoIterator<Item = T>) -> Result<Self>
    where
        Named<AnyOperator>: FromIterator<T>,
    {
        let branches: Named<AnyOperator> = branches.into_iter().collect();
        branches.check().map(|()| Self { branches })
    }

    /// The branches, by index or by name.
    pub fn branches(&self) -> &Named<AnyOperator> {
        &self.branches
    }

    /// A copy with one branch replaced.
    pub fn replace(&self, name: &str, branch: impl Operator) -> Result<Self> {
        Ok(Self { branches: self.branches.clone().replaced(name, branch.erase())? })
    }
}

impl Select {
    /// From `(switch position, operator)` pairs, or from operators alone under their default names.
    pub fn new<T>(branches: impl IntoIterator<Item = T>) -> Result<Self>
    where
        Named<AnyOperator>: FromIterator<T>,
    {
        let Sum { branches } = Sum::new(branches)?;
        let positions = branches.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { branches, positions, selector: "switch_state".into() })
    }

    /// Follows the state's switch for `selector`, where a state has several.
    pub fn driven_by(self, selector: impl Into<String>) -> Self {
        Self { selector: selector.into(), ..self }
    }

    /// The branches, by index or by name.
    pub fn branches(&self) -> &Named<AnyOperator> {
        &self.branches
    }

    /// The switch position that chooses each branch.
    pub fn positions(&self) -> &[String] {
        &self.positions
    }

    /// A copy with one branch replaced.
    pub fn replace(&self, name: &str, branch: impl Operator) -> Result<Self> {
        Ok(Self { branches: self.branches.clone().replaced(name, branch.erase())?, ..self.clone() })
    }
}

impl Operator for Sum {
    fn forward(&self, state: &State) -> Result<State> {
        let (state, parts) = run_branches(&self.branches, state, None)?;
        state.with_data(
            parts.into_iter().reduce(|sum, part| sum + part).ok_or(CompositeError::Empty)?,
        )
    }

    fn members(&self) -> Vec<(String, AnyOperator)> {
        self.branches.to_vec()
    }
}

impl Operator for Select {
    fn forward(&self, state: &State) -> Result<State> {
        let switch = state
            .switch(&self.selector)
            .ok_or_else(|| Error::MissingSwitch(self.positions.clone()))?;
        let chosen = switch.resolve(&self.positions, "source")?;
        let (state, parts) = run_branches(&self.branches, state, Some(&chosen))?;
        // Steady branches form a table read by row, which lets the compiler keep later work on it.
        let steady = |part: &Field| part.shape()[0] == 1;
        let table: Vec<_> =
            parts.iter().map(|part| if steady(part) { part.clone() } else { 0.0.into() }).collect();
        let mut data = Field::stack(&table).to_device(state.device()).rows(&chosen);
        for (branch, part) in parts.iter().enumerate().filter(|(_, part)| !steady(part)) {
            let samples: Vec<_> = chosen.iter().map(|&at| f64::from(at == branch)).collect();
            data = data.replace(&Field::per_sample(samples), part);
        }
        state.with_data(data)
    }

    fn members(&self) -> Vec<(String, AnyOperator)> {
        self.branches.to_vec()
    }
}

/// Runs each branch on its own subkey. Returns their data, and the state with the key advanced and
/// with the masks they set: everywhere, or on the samples for which they are `chosen`.
fn run_branches(
    branches: &Named<AnyOperator>,
    input: &State,
    chosen: Option<&[usize]>,
) -> Result<(State, Vec<Field>)> {
    let (mut merged, mut parts) = (input.clone(), Vec::new());
    for (index, (name, branch)) in branches.iter().enumerate() {
        let mut start = input.clone();
        start.data = None;
        (start.key, merged.key) = merged.key.map(|key| key.split()).unzip();
        let end = run_stage(name, branch, &start)?;
        if let Some(what) = start.first_change(&end) {
            return Err(CompositeError::LostWrite { branch: name.clone(), what }.into());
        }
        for kind in [State::FLAGS, State::PROTECTED] {
            let Some(mask) = end.mask(kind).filter(|&mask| Some(mask) != start.mask(kind)) else {
                continue;
            };
            let own = |chosen: &[usize]| {
                Mask::from_fn(input.grid().shape(), |t, n| chosen[t] == index && mask.at(t, n))
            };
            merged = merged.mark(kind, chosen.map_or_else(|| mask.clone(), own))?;
        }
        parts.push(end.data.ok_or_else(|| CompositeError::NoData(name.clone()))?);
    }
    Ok((merged, parts))
}
