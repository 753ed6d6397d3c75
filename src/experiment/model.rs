//! The model that an experiment declares: its twin, noise, data and latents.

use rheplicant::{Array, Assembly, Operator};
use rheplicant_infer::{Model, NoiseModel, Values};

use super::{Experiment, Item, factors, fields, latents, noise};
use crate::failure::Result;

impl Experiment {
    /// The model of the recorded or simulated data.
    pub fn model(&self) -> Result<Model> {
        let model = self.night_model()?;
        match model.n_data() {
            0 => Err(self
                .document
                .nearest(&["data"])
                .error("there are no data that are not flagged; check the flags and weights")),
            _ => fields::calibrate(model, self.document.require("latents")?),
        }
    }

    /// The same, though every datum may be flagged.
    pub(super) fn night_model(&self) -> Result<Model> {
        let (twin, noise) = self.likelihood()?;
        let builder = Model::builder(twin.clone(), &self.state).execution(self.execution.clone());
        let builder = latents::declare(
            builder,
            self.document.require("latents")?,
            &twin.erase(),
            self.state.grid(),
        )?;
        let builder = factors::declare(builder, self.document.get("fit"))?;
        builder.observe_raw(self.data()?, noise).build().map_err(|error| self.locate(error))
    }

    /// The twin to fit, and its noise with all flags and weights.
    pub(super) fn likelihood(&self) -> Result<(Assembly, NoiseModel)> {
        let (twin, noise) =
            noise::noise(&self.document, &self.twin, self.state.grid(), self.recording.as_ref())?;
        Ok((twin, self.weighed(noise)))
    }

    /// `noise` with all flags and weights.
    pub(super) fn weighed(&self, noise: NoiseModel) -> NoiseModel {
        let recording = self.recording.iter();
        let flags = recording.clone().flat_map(|recording| &recording.flags).chain(&self.flags);
        let weights = recording.flat_map(|recording| &recording.weights).chain(&self.weights);
        let noise = flags.cloned().fold(noise, NoiseModel::flagged);
        weights.cloned().fold(noise, NoiseModel::weighted)
    }

    /// The recorded data, or else a simulation.
    pub(super) fn data(&self) -> Result<Array> {
        match &self.recording {
            Some(recording) => Ok(recording.values.clone()),
            None => {
                self.simulator()?.run(self.night_key(0)).map_err(|error| self.locate(error.into()))
            }
        }
    }

    /// The twin's own value for each latent that goes straight into a parameter.
    pub fn twin_values(&self) -> Result<Values> {
        let (twin, mut values) = (self.twin.clone().erase(), Values::new());
        for (name, item) in self.document.require("latents")?.entries()? {
            let path = item.optional("into", Item::texts)?.and_then(|paths| paths.first().copied());
            values.extend(path.and_then(|path| Some((name.clone(), twin.parameter(path).ok()?))));
        }
        Ok(values)
    }

    /// Where a forecast is made: at the twin's values, and elsewhere at those that the file states.
    pub fn fiducial(&self, model: &Model) -> Result<Values> {
        let (own, mut values) = (self.twin_values()?, model.init().clone());
        for (name, item) in self.document.require("latents")?.entries()? {
            if !own.contains_key(name) && item.get("init").is_none() {
                return Err(item.error(
                    "the twin has no value for this latent; give the one to forecast at as `init`",
                ));
            }
        }
        values.extend(own);
        Ok(values)
    }

    /// The twin's values, if the data were simulated from them.
    pub fn truth(&self) -> Result<Values> {
        if self.is_simulated() { self.twin_values() } else { Ok(Values::new()) }
    }
}
