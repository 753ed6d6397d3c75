//! From a night's file to its term.

use std::path::Path;

use rheplicant::Axis;
use rheplicant_campaign::{Archive, Basis, Compressor, Digest, Error, Factorization, Night, Term};
use rheplicant_infer::Model;
use rheplicant_radio::SIDEREAL_DAY;

use super::fingerprint::{self, FREQ, REFERENCE};
use super::frame::{FRAME, Frame};
use super::{setting, table};
use crate::data::{Recording, Request};
use crate::experiment::{Experiment, Item, request};
use crate::failure::{Failure, Result};

const DAY: f64 = 86_400.0;

/// How the nights that share a prediction are compressed.
pub(super) struct Plan {
    model: Model,
    parts: Factorization,
    pub basis: Option<Basis>,
    pub compressor: Compressor,
}

impl Plan {
    /// It takes the basis of `stored`, if that has one.
    pub fn new(experiment: &Experiment, model: Model, stored: Option<&Archive>) -> Result<Self> {
        let (parts, blame) = (experiment.factorization(&model)?, |error| experiment.blame(error));
        let mut basis = None;
        if let Some(section) = setting(&experiment.document, "basis") {
            // The basis is the campaign's, so one night's flags and noise must not shape it.
            let bare = experiment.bare_model()?;
            let reduction = experiment.reduction(section, &bare)?;
            let old = stored.map(|archive| archive.basis(&bare, &parts)).transpose();
            let new = || Basis::new(&bare, &parts, &reduction);
            basis = Some(old.map_err(blame)?.flatten().map_or_else(new, Ok).map_err(blame)?);
        }
        Self::with(experiment, model, parts, basis)
    }

    fn with(
        experiment: &Experiment,
        model: Model,
        parts: Factorization,
        basis: Option<Basis>,
    ) -> Result<Self> {
        let blame = |error| experiment.blame(error);
        let compressor = match (&basis, setting(&experiment.document, "basis")) {
            (Some(basis), Some(section)) => {
                let own = basis.for_model(&model).map_err(|error| match error {
                    Error::OtherModel { .. } => section.error(
                        "one basis serves only nights with one prediction, and this night's \
                         sampling, thermistors or processing change it; calibrate and average each \
                         night with `rheplicant process`, and add those spectra",
                    ),
                    error => blame(error),
                })?;
                let tolerance = section.optional("frozen_tolerance", Item::number)?;
                let compressor = Compressor::reduced(&own).map_err(blame)?;
                compressor.frozen_tolerance(tolerance.unwrap_or(f64::INFINITY)).map_err(blame)?
            }
            _ if experiment.freezes_noise()? => {
                let level = model.predict(&experiment.reference(&model)?);
                let level = level.map_err(|error| experiment.locate(error))?;
                Compressor::linear(&model, &parts).map_err(blame)?.freeze_noise(level)
            }
            _ => Compressor::linear(&model, &parts).map_err(blame)?,
        };
        Ok(Self { model, parts, basis, compressor })
    }
}

impl Experiment {
    fn freezes_noise(&self) -> Result<bool> {
        Ok(setting(&self.document, "freeze_noise").map(Item::boolean).transpose()? == Some(true))
    }

    /// The data of `model`, with the templates.
    pub(super) fn night(&self, model: &Model) -> Result<Night> {
        let night = Night::of(model).map_err(|error| self.blame(error))?;
        let patterns = self.templates(model)?.into_iter();
        Ok(patterns.fold(night, |night, (name, pattern)| night.template(name, pattern)))
    }

    fn templates(&self, model: &Model) -> Result<Vec<(String, rheplicant::Array)>> {
        let grid = model.data_state().grid();
        let pattern = |(name, item): (&String, &Item)| {
            let field = item.field(grid, None, Axis::Freq)?.expand(grid.shape());
            Ok((name.clone(), item.blame(field.to_array())?))
        };
        let mut all = table(&self.document, "templates")?
            .into_iter()
            .map(pattern)
            .collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}

/// Compresses the files of an experiment. The first night's work serves every night like it.
pub struct Nights {
    /// As it was written.
    document: Item,
    request: Request,
    first: Experiment,
    plan: Plan,
    templates: Vec<(String, rheplicant::Array)>,
    /// Whether the processing, and so the prediction, depends on the data.
    processes: bool,
    inputs: Vec<(String, String)>,
    /// With no nights.
    pub archive: Archive,
}

impl Nights {
    /// `first` was made from `document`. It is refused unless its terms can join those `stored` in a file.
    pub fn new(
        document: Item,
        first: Experiment,
        stored: Option<(&Path, &Archive)>,
    ) -> Result<Self> {
        let (model, mut settings) =
            (first.night_model()?, fingerprint::settings(&document, first.state.grid())?);
        if first.freezes_noise()? && setting(&document, "basis").is_none() {
            let moves = |name: &str| {
                ["into", "bind"]
                    .iter()
                    .any(|key| document.nearest(&["latents", name]).get(key).is_some())
            };
            for (name, value) in first.reference(&model)?.iter().filter(|own| moves(own.0)) {
                settings.insert(format!("{REFERENCE}{name}"), fingerprint::numbers(value.values()));
            }
        }
        if let Some((path, stored)) = stored {
            stored.check_model(&settings).map_err(|error| Failure::in_file(path, error))?;
        }
        let templates = first.templates(&model)?;
        let plan = Plan::new(&first, model, stored.map(|stored| stored.1))?;
        let empty = Archive::new(plan.parts.layout());
        let archive = plan.basis.iter().try_fold(empty, Archive::with_basis);
        let mut archive = archive.map_err(|error| first.blame(error))?;
        archive.model = settings;
        archive.notes.insert("experiment".into(), document.sources().1);
        if let Some(recording) = &first.recording {
            let frame =
                serde_json::to_string(&Frame::of(&first, recording)).map_err(Failure::new)?;
            archive.notes.insert(FRAME.into(), frame);
        }
        if let Some((path, stored)) = stored {
            stored.check_joins(&archive).map_err(|error| Failure::in_file(path, error))?;
        }
        let input = |(product, file): (&String, &Item)| {
            Ok((product.clone(), fingerprint::contents(&file.file()?)?))
        };
        Ok(Self {
            request: document.optional("data", request)?.unwrap_or_default(),
            inputs: table(&document, "inputs")?.into_iter().map(input).collect::<Result<_>>()?,
            processes: first.twin.has_processing(),
            document,
            first,
            plan,
            templates,
            archive,
        })
    }

    /// The recording, and its fingerprint. That is of its values, whatever the file's name or format.
    pub fn read(&self, path: &Path) -> Result<(Recording, String)> {
        let recording = Recording::read(path, &self.request)?;
        let id = Digest::default().numbers(recording.values.values()).to_string();
        Ok((recording, id))
    }

    /// Without a `time`, it has that of the recording, if the file tells.
    pub fn compress(&self, recording: Recording, id: String, time: Option<f64>) -> Result<Term> {
        let (path, time) =
            (recording.path.clone(), time.or(recording.epoch.map(|epoch| epoch / DAY)));
        let in_file = |error| Failure::in_file(&path, error);
        let (night, compressor) = if self.is_like_first(&recording) {
            let data = recording.fitted_to(self.first.state.grid().shape(), &self.request)?.values;
            let model = self.plan.model.with_data(&data).map_err(Error::from);
            let night = model.and_then(|model| Night::of(&model)).map_err(in_file)?;
            let patterns = self.templates.iter().cloned();
            (
                patterns.fold(night, |night, own| night.template(own.0, own.1)),
                self.plan.compressor.clone(),
            )
        } else {
            self.prepare(recording).map_err(|failure| failure.about(&path))?
        };
        let night = self.inputs.iter().fold(night, |night, (product, id)| night.input(product, id));
        let night =
            time.into_iter().fold(night.id(id).label(path.display().to_string()), Night::time);
        compressor.compress(&night).map_err(|error| self.first.blame(error))
    }

    fn is_like_first(&self, own: &Recording) -> bool {
        let is_like = |first: &Recording| {
            (&own.time, &own.freq, &own.switch, own.epoch)
                == (&first.time, &first.freq, &first.switch, first.epoch)
                && (&own.sigma, &own.weights, &own.flags)
                    == (&first.sigma, &first.weights, &first.flags)
                && (&own.thermistors, own.reordered) == (&first.thermistors, first.reordered)
        };
        !self.processes && self.first.recording.as_ref().is_some_and(is_like)
    }

    /// Refuses one `lst_hours` for recordings whose clocks start over a sidereal second apart.
    fn check_clock(&self, own: &Recording) -> Result<()> {
        let hours = self.document.get("site").and_then(|site| site.get("lst_hours"));
        let first = self.first.recording.as_ref().and_then(|first| first.epoch);
        let (Some(hours), Some(first), Some(own)) = (hours, first, own.epoch) else {
            return Ok(());
        };
        let days = (own - first) / SIDEREAL_DAY;
        let apart = (days - days.round()).abs() * DAY;
        if apart <= 1.0 {
            return Ok(());
        }
        Err(hours.error(format!(
            "this would serve every night, but this one starts {:.1} sidereal minutes from the \
             first; give the site's `longitude` in its place",
            apart / 60.0
        )))
    }

    /// A night with a twin of its own.
    fn prepare(&self, recording: Recording) -> Result<(Night, Compressor)> {
        self.check_clock(&recording)?;
        let (document, execution) = (self.document.clone(), self.first.execution.clone());
        let own = Experiment::with_recording(document, |_| Ok(Some(recording)), None, execution)?;
        let mut settings = self.archive.model.clone();
        settings.insert(FREQ.into(), fingerprint::channels(own.state.grid()));
        self.archive.check_model(&settings).map_err(Failure::new)?;
        let model = own.night_model()?;
        // A nuisance's prior may be a formula in the time.
        if own.state.grid().time() != self.first.state.grid().time() {
            let mut alone = Archive::new(own.factorization(&model)?.layout());
            alone.model = settings;
            self.archive.check_joins(&alone).map_err(Failure::new)?;
        }
        let night = own.night(&model)?;
        Ok((
            night,
            Plan::with(&own, model, self.plan.parts.clone(), self.plan.basis.clone())?.compressor,
        ))
    }
}
