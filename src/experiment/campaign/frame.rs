//! What an experiment needs of a recording, besides its data. An archive keeps the first night's.

use std::path::Path;

use indexmap::IndexMap;
use rheplicant::{Array, Execution, Grid, Switch};
use rheplicant_campaign::{Archive, Memory};
use serde::{Deserialize, Serialize};

use super::fingerprint::{REFERENCE, settings};
use crate::data::Recording;
use crate::experiment::document::Value;
use crate::experiment::{Experiment, Item};
use crate::failure::{Failure, Result};

/// The archive's note that holds it.
pub const FRAME: &str = "first_night";

#[derive(Serialize, Deserialize)]
pub struct Frame {
    time: Vec<f64>,
    channels: usize,
    /// Only if the recording gave them.
    freq: Option<Vec<f64>>,
    switch: Option<Vec<String>>,
    /// A reading that is not finite is `None`.
    thermistors: IndexMap<String, Vec<Option<f64>>>,
    epoch: Option<f64>,
}

impl Frame {
    pub fn of(experiment: &Experiment, recording: &Recording) -> Self {
        let (grid, switch) = (experiment.state.grid(), experiment.state.main_switch());
        let positions = |switch: &Switch| {
            let names: Vec<_> = switch.names().collect();
            switch.index().iter().map(|&at| names[at].into()).collect()
        };
        let readings = |(name, kelvin): (&String, &Vec<f64>)| {
            (name.clone(), kelvin.iter().map(|&value| Some(value)).collect())
        };
        Self {
            time: grid.time().into(),
            channels: grid.shape()[1],
            freq: recording.freq.clone(),
            switch: switch.map(positions),
            thermistors: recording.thermistors.iter().map(readings).collect(),
            epoch: recording.epoch,
        }
    }

    fn recording(self, path: &Path) -> Result<Recording> {
        let shape = [self.time.len(), self.channels];
        Grid::check_size(shape).map_err(|error| Failure::in_file(path, error))?;
        let readings = |(name, kelvin): (String, Vec<Option<f64>>)| {
            (name, kelvin.into_iter().map(|value| value.unwrap_or(f64::NAN)).collect())
        };
        Ok(Recording {
            path: path.into(),
            values: Array::full(shape, 0.0),
            time: Some(self.time),
            freq: self.freq,
            switch: self.switch.map(Switch::new),
            thermistors: self.thermistors.into_iter().map(readings).collect(),
            epoch: self.epoch,
            ..Recording::default()
        })
    }
}

impl Experiment {
    /// The experiment of the `archive` at `path`, and the memory of its nights. No recording is read.
    pub fn of_archive(
        mut document: Item,
        path: &Path,
        archive: Archive,
        seed: Option<u64>,
        execution: Execution,
    ) -> Result<(Self, Memory)> {
        if let Value::Table(sections) = &mut document.value {
            sections.shift_remove("data");
        }
        let frame = archive.notes.get(FRAME).map(|text| serde_json::from_str::<Frame>(text));
        let frame = frame.transpose().map_err(|error| Failure::in_file(path, error))?;
        let recording = |_: &_| frame.map(|frame| frame.recording(path)).transpose();
        let experiment = Self::with_recording(document.clone(), recording, seed, execution)?;
        let mut found = settings(&document, experiment.state.grid())?;
        // The noise was frozen long ago, and the starting values are now free to change.
        found.extend(archive.model.clone().into_iter().filter(|own| own.0.starts_with(REFERENCE)));
        // An archive that a program wrote may have no settings to compare.
        if !archive.model.is_empty() {
            archive.check_model(&found).map_err(|error| Failure::in_file(path, error))?;
        }
        let model = experiment.bare_model()?;
        experiment.require_weights()?;
        let memory = Memory::open(archive, &experiment.factorization(&model)?, Some(&model));
        let memory = memory.map_err(|error| experiment.blame(error))?;
        Ok((experiment, memory))
    }
}
