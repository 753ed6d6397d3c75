//! An experiment file, turned into the library's twin, model and engine.

mod campaign;
mod checks;
mod data;
mod describe;
mod document;
mod engine;
mod factors;
mod field_prior;
mod fields;
mod gp;
mod grid;
mod latents;
mod locate;
mod model;
mod noise;
mod order;
mod process;
mod rhino;
mod site;
mod spans;
mod train;
mod twin;
mod values;

use std::path::Path;

use rheplicant::{Array, Assembly, Execution, Key, Mask, Simulator, State};

pub use campaign::Nights;
pub use checks::Checks;
pub use data::data_file;
use data::request;
pub use describe::describe_device;
pub use document::Item;
use engine::Choice;
pub use engine::NAMES as ENGINES;
pub use train::Lesson;
pub use twin::{Form, Key as FormKey, forms};

use crate::data::{Recording, Request};
use crate::failure::Result;

pub struct Experiment {
    document: Item,
    pub seed: u64,
    pub state: State,
    pub twin: Assembly,
    recording: Option<Recording>,
    flags: Option<Mask>,
    weights: Option<Array>,
    execution: Execution,
}

impl Experiment {
    pub fn new(
        document: Item,
        data: Option<&Path>,
        seed: Option<u64>,
        execution: Execution,
    ) -> Result<Self> {
        let read = |request: &_| data.map(|path| Recording::read(path, request)).transpose();
        Self::with_recording(document, read, seed, execution)
    }

    fn with_recording(
        mut document: Item,
        read: impl FnOnce(&Request) -> Result<Option<Recording>>,
        seed: Option<u64>,
        execution: Execution,
    ) -> Result<Self> {
        document.keys(&[
            "seed",
            "grid",
            "environment",
            "site",
            "twin",
            "data",
            "latents",
            "fit",
            "checks",
            "train",
            campaign::SECTION,
        ])?;
        document.optional("fit", |fit| fit.keys(engine::KEYS))?;
        document.optional("train", |train| train.keys(train::KEYS))?;
        document.optional(campaign::SECTION, |section| section.keys(campaign::KEYS))?;
        let seed = seed.or(document.optional("seed", Item::whole)?).unwrap_or(0);
        let request = document.optional("data", request)?.unwrap_or_default();
        let recording = read(&request)?;
        let state = grid::state(&document, recording.as_ref())?;
        let state = twin::environment(&document, recording.as_ref(), state)?;
        let state = site::place(&document, state)?;
        let recording = recording
            .map(|recording| recording.fitted_to(state.grid().shape(), &request))
            .transpose()?;
        if let Some(recording) = &recording {
            order::check(&document, recording)?;
        }
        rhino::fill_thermistors(&mut document, recording.as_ref())?;
        let (flags, weights) = request.side_files(state.grid().shape())?;

        let flags = match document.get("data").and_then(|data| data.get("flags")) {
            Some(table) if table.entries().is_ok() => Some(spans::flags(table, state.grid())?),
            _ => flags,
        };
        let twin = twin::twin(&document, &state)?;
        Ok(Self { document, seed, state, twin, recording, flags, weights, execution })
    }

    /// The key of a simulated night. The first is the seed's own, and no other use shares a key.
    pub fn night_key(&self, night: u32) -> Key {
        let key = Key::new(self.seed);
        if night == 0 { key } else { key.child(3).child(night.into()) }
    }

    pub fn fit_key(&self) -> Key {
        Key::new(self.seed).child(2)
    }

    pub fn checks_key(&self) -> Key {
        Key::new(self.seed).child(4)
    }

    /// It gives raw data: the processing is left out.
    pub fn simulator(&self) -> Result<Simulator> {
        let simulator = |twin| Simulator::with_execution(&twin, &self.state, &self.execution);
        self.twin.instrument().and_then(simulator).map_err(|error| self.locate(error.into()))
    }

    pub fn has_latents(&self) -> bool {
        self.document.get("latents").is_some()
    }

    pub fn engine(&self) -> Result<Choice> {
        engine::choose(self.document.get("fit"))
    }

    pub fn checks(&self) -> Result<Checks> {
        Ok(self
            .document
            .optional("checks", |section| Checks::read(section, self.state.grid()))?
            .unwrap_or_default())
    }

    pub fn is_simulated(&self) -> bool {
        self.recording.is_none()
    }
}
