//! Takes raw data, and their noise, through a twin's processing. Its flags and weights are then
//! fixed, and the prediction passes through the same stages under them.

use rheplicant::{AnyOperator, Array, Assembly, Field, Operator, Processed, State};

use super::binding::Binding;
use crate::likelihood::weights;
use crate::noise::Level;
use crate::{Error, NoiseModel, Result};

/// The twin that predicts the processed data, those data with their state, and their noise.
pub(super) fn process(
    twin: &Assembly,
    state: &State,
    data: Array,
    noise: NoiseModel,
    bindings: &[Binding],
) -> Result<(AnyOperator, State, Array, NoiseModel)> {
    let instrument = twin.instrument()?.erase().parameters();
    if let Some(target) = bindings
        .iter()
        .flat_map(|binding| &binding.targets)
        .find(|target| !instrument.contains_key(*target))
    {
        return Err(Error::Processing(format!(
            "`{target}` is bound to a latent, but the data are processed only once; bind a stage of the instrument"
        )));
    }
    let Processed { state: end, unweighed, twin } = twin.process(&noise.weigh(state)?, data)?;
    if let Some(stage) = unweighed {
        return Err(Error::Processing(format!(
            "`{stage}` ties the noise of the cells together, or does not say what it does to it; fit without that stage"
        )));
    }
    if noise.correlation.is_some() && end.grid() != state.grid() {
        return Err(Error::Processing("correlated noise cannot be followed to another grid; fit without averaging or switch ratios".into()));
    }
    let (level, floor) = match noise.level {
        Level::Radiometer { .. } if end.fractional_noise().is_some() => (noise.level, noise.floor),
        Level::Inferred(_) => (noise.level, 0.0),
        _ => (Level::Fixed(Field::scalar(1.0)), 0.0),
    };
    let flags = end.mask(State::FLAGS).cloned().into_iter().collect();
    let noise = NoiseModel { level, floor, flags, weights: Some(end.weights()), ..noise };
    Ok((twin.erase(), end.bare(), end.into_data()?, noise))
}

impl NoiseModel {
    /// `state` with the flags and weights of this noise, ready for [`Assembly::process`]. A level
    /// that is inferred is left out of the weights.
    pub fn weigh(&self, state: &State) -> Result<State> {
        let mut state = self
            .flags
            .iter()
            .try_fold(state.clone(), |state, flags| state.mark(State::FLAGS, flags.clone()))?;
        let sigma = match &self.level {
            Level::Fixed(sigma) => {
                sigma.check("sigma", state.grid().shape()).and_then(|()| sigma.to_array())?
            }
            Level::Radiometer { channel_width, integration_time } => {
                state = state
                    .with_fractional_noise((channel_width * integration_time).sqrt().recip())?;
                1.0.into()
            }
            Level::Inferred(_) => 1.0.into(),
            Level::Stage(node) => {
                return Err(Error::StageNoise {
                    node: node.clone(),
                    reason: "it has not been taken from a twin; use `NoiseModel::resolve`".into(),
                });
            }
        };
        // Flags stay a mask, which is an eighth of the size, unless they hide a bad sigma.
        let shape = state.grid().shape();
        let roots = weights(&sigma, &Self { flags: Vec::new(), ..self.clone() }, shape)
            .or_else(|_| weights(&sigma, self, shape))?;
        Ok(state.with_weights(roots.map(|root| root * root))?)
    }

    /// Whether the level is known without any latent.
    pub fn is_known(&self) -> bool {
        !matches!(self.level, Level::Inferred(_))
    }

    /// The same noise, with a level of its own in place of [a stage's](Self::of_stage).
    pub fn resolve(self, twin: &Assembly, state: &State) -> Result<Self> {
        let Level::Stage(node) = &self.level else { return Ok(self) };
        let level = super::stage_noise::take(&twin.instrument()?.erase(), node, state, &[])?.1;
        Ok(Self { level, ..self })
    }
}
