//! An experiment file, turned into the library's twin, model and engine.

mod campaign;
mod checks;
mod describe;
mod document;
mod engine;
mod field_prior;
mod fields;
mod gp;
mod grid;
mod latents;
mod locate;
mod nested;
mod noise;
mod order;
mod process;
mod reflection_file;
mod rhino;
mod samplers;
mod site;
mod spans;
mod train;
mod twin;
mod values;

use std::path::{Path, PathBuf};

use rheplicant::{Array, Assembly, Dimension, Execution, Key, Mask, Operator, Simulator, State};
use rheplicant_infer::{Model, NoiseModel, Values};

pub use campaign::Nights;
pub use checks::Checks;
pub use document::Item;
use engine::Choice;
pub use train::Lesson;
pub use twin::{Form, Key as FormKey, forms};

use crate::data::{Column, Recording, Request, Role};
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

/// The data file that the experiment itself names.
pub fn data_file(document: &Item) -> Result<Option<PathBuf>> {
    document.get("data").and_then(|data| data.get("file")).map(Item::file).transpose()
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
        let state = twin::environment(&document, grid::state(&document, recording.as_ref())?)?;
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

    /// The device that does the work. A twin that has a `fallback` runs on the CPU.
    pub fn device(&self, fallback: Option<&str>) -> String {
        fallback.map_or(self.execution.to_string(), |_| {
            Execution::OpByOp(rheplicant::device::cpu()).to_string()
        })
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

    /// The twin to fit, and its noise with all flags and weights.
    fn likelihood(&self) -> Result<(Assembly, NoiseModel)> {
        let (twin, noise) =
            noise::noise(&self.document, &self.twin, self.state.grid(), self.recording.as_ref())?;
        Ok((twin, self.weighed(noise)))
    }

    /// `noise` with all flags and weights.
    fn weighed(&self, noise: NoiseModel) -> NoiseModel {
        let recording = self.recording.iter();
        let flags = recording.clone().flat_map(|recording| &recording.flags).chain(&self.flags);
        let weights = recording.flat_map(|recording| &recording.weights).chain(&self.weights);
        let noise = flags.cloned().fold(noise, NoiseModel::flagged);
        weights.cloned().fold(noise, NoiseModel::weighted)
    }

    /// The recorded data, or else a simulation.
    fn data(&self) -> Result<Array> {
        match &self.recording {
            Some(recording) => Ok(recording.values.clone()),
            None => {
                self.simulator()?.run(self.night_key(0)).map_err(|error| self.locate(error.into()))
            }
        }
    }

    /// The model of those data.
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
    fn night_model(&self) -> Result<Model> {
        let (twin, noise) = self.likelihood()?;
        let builder = Model::builder(twin.clone(), &self.state).execution(self.execution.clone());
        let builder = latents::declare(
            builder,
            self.document.require("latents")?,
            &twin.erase(),
            self.state.grid(),
        )?;
        let builder = latents::jeffreys(builder, self.document.get("fit"))?;
        let builder = latents::factors(builder, self.document.get("fit"))?;
        builder.observe_raw(self.data()?, noise).build().map_err(|error| self.locate(error))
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

    pub fn is_simulated(&self) -> bool {
        self.recording.is_none()
    }
}

/// The `[data]` section: how to read a data file.
fn request(section: &Item) -> Result<Request> {
    section.keys(&["file", "columns", "units", "flags", "weights", "rhino"])?;
    let columns = section.optional("columns", |columns| columns.keys(&Role::ALL.map(Role::key)))?;
    let with_units: Vec<_> =
        Role::ALL.into_iter().filter(|role| role.dimension().is_some()).map(Role::key).collect();
    let units = section.optional("units", |units| units.keys(&with_units))?;
    let size = |item: &Item, wanted: Option<Dimension>| match item
        .blame(rheplicant::unit(item.text()?))?
    {
        (size, found) if Some(found) == wanted => Ok(size),
        _ => {
            Err(item.expected(&format!("a unit such as {}", wanted.map_or("", Dimension::symbol))))
        }
    };
    let column = |role: Role| {
        let name = columns
            .and_then(|columns| columns.get(role.key()))
            .map(Item::text)
            .transpose()?
            .map(String::from);
        let unit = units
            .and_then(|units| units.get(role.key()))
            .map(|item| size(item, role.dimension()))
            .transpose()?;
        Ok(Column { role, name, unit })
    };
    let columns = Role::ALL.into_iter().map(column).collect::<Result<_>>()?;
    Ok(Request {
        columns,
        flags: section
            .get("flags")
            .filter(|flags| flags.entries().is_err())
            .map(Item::file)
            .transpose()?,
        weights: section.optional("weights", Item::file)?,
        rhino: section.optional("rhino", rhino::request)?,
    })
}
