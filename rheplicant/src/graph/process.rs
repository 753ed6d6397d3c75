//! Runs a twin's processing on a recording, and keeps what it did for use on predictions.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use rheplicant_compile::{Function, Port};

use super::{Assembly, At};
use crate::operator::run_stage;
use crate::{Array, Error, Execution, Field, Key, Lambda, Mask, Operator, Result, State};

/// A recording after a twin's processing.
pub struct Processed {
    /// The data, with their grid, flags and weights.
    pub state: State,
    /// The first stage that changed the data but not the weights. They mean nothing after it.
    pub unweighed: Option<String>,
    /// The twin's instrument, followed by the same processing under the recording's own flags and
    /// weights. It predicts the processed data.
    pub twin: Assembly,
}

impl Assembly {
    /// Runs the processing stages on `recording`, which was taken on `state`. Flags and weights in
    /// that state count, and cells that are not finite are flagged first.
    pub fn process(&self, state: &State, recording: Array) -> Result<Processed> {
        let (instrument, processing) = (self.instrument()?, self.part(true)?);
        let (shape, mut now) = (recording.shape(), state.clone());
        if !recording.values().iter().all(|value| value.is_finite()) {
            now = now
                .mark(State::FLAGS, Mask::from_fn(shape, |t, n| !recording.at(t, n).is_finite()))?;
        }
        if let Some(mask) = instrument.protection(state)? {
            now = now.mark(State::PROTECTED, mask)?;
        }
        now = now.with_data(Field::per_cell(recording))?;
        let (mut frozen, mut unweighed) = (Vec::new(), None);
        for (name, stage) in processing.iter().flat_map(|processing| processing.stages().to_vec()) {
            // Only an average leaves the noise a fraction of the data.
            if !stage.keeps_fractional_noise() {
                now = now.with_absolute_weights()?;
            }
            let next = run_stage(&name, &stage, &now)?;
            if next.data_changes != now.data_changes {
                let weights = |state: &State| state.aux.get(State::WEIGHTS).map(Arc::as_ptr);
                unweighed = unweighed.or((weights(&next) == weights(&now)).then(|| name.clone()));
                frozen.push((name, stage, now.bare()));
            }
            now = next;
        }
        let node = processing
            .as_ref()
            .and_then(|part| part.lit().last().copied())
            .filter(|_| !frozen.is_empty());
        let replay = Lambda::new(move |start| {
            let end = frozen.iter().try_fold(start.clone(), |state, (name, stage, before)| {
                let before = before.for_engine(start.device()).with_data(state.data()?)?;
                run_stage(name, &stage.bind(start.device(), &IndexMap::new())?, &before)
            })?;
            Ok(end.without_aux(State::FLAGS).with_key(start.key()))
        });
        let twin =
            node.map_or(Ok(instrument.clone()), |node| instrument.with(At::node(node, replay)))?;
        Ok(Processed { state: now, unweighed, twin })
    }

    /// The twin without its processing: what gives the raw data.
    pub fn instrument(&self) -> Result<Self> {
        self.part(false)?.ok_or_else(|| {
            Error::setting(
                "the twin",
                "all processing",
                "an instrument too, with at least one source",
            )
        })
    }

    /// Whether any operator stands on a processing node.
    pub fn has_processing(&self) -> bool {
        self.part(true).is_ok_and(|part| part.is_some())
    }

    /// The cells that the stages protect. A trace finds them without computing a waterfall.
    fn protection(&self, state: &State) -> Result<Option<Mask>> {
        let (twin, state, found) = (self.clone().erase(), state.clone(), Arc::new(OnceLock::new()));
        let slot = found.clone();
        Function::<Error>::new(vec![Port::key()], &Execution::Compiled, move |key, device| {
            let start = state.for_engine(device).with_key(Some(Key::from_tensor(&key[0])?));
            let end = twin.bind(device, &IndexMap::new())?.forward(&start)?;
            _ = slot.set(end.mask(State::PROTECTED).cloned());
            Ok(Vec::new())
        })?;
        Ok(found.get().cloned().flatten())
    }
}
