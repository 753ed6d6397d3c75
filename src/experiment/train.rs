//! The `[train]` section: a network for one node, and what it learns from.

use rheplicant::Dimension::{Frequency, Temperature, Time};
use rheplicant::{Assembly, At, Dimension, Key, Kind, Operator};
use rheplicant_infer::NoiseModel;
use rheplicant_learn::{
    Activation, Architecture, Effect, Emulation, Error, Input, Interval, Surrogate, Task, Training,
    Wiring, train_only,
};

use super::Experiment;
use super::document::{Item, Value};
use super::twin::unit_of;
use crate::failure::{Failure, Result};

pub const KEYS: &[&str] = &[
    "node",
    "network",
    "steps",
    "rate",
    "batch",
    "validation",
    "check_every",
    "patience",
    "against",
    "inputs",
    "effect",
    "level",
    "scale",
    "extrapolate",
    "emulate",
    "simulations",
];
const SURROGATE_KEYS: [&str; 6] = ["against", "inputs", "effect", "level", "scale", "extrapolate"];

/// What `train` does.
pub enum Lesson {
    Surrogate {
        task: Box<Task>,
        architecture: Architecture,
        training: Training,
        against_stage: bool,
        /// The task of matching the stage that made the data, if they were simulated with one.
        truth: Option<Box<Task>>,
    },
    Emulator {
        emulation: Emulation,
        ranges: Vec<(String, Vec<Interval>)>,
        /// The twin and noise that the emulator's error is held against.
        likelihood: Box<(Assembly, NoiseModel)>,
    },
}

impl Experiment {
    pub fn train_key(&self) -> Key {
        Key::new(self.seed).child(5)
    }

    /// The node to train, and how.
    pub fn lesson(&self) -> Result<(&str, Lesson)> {
        let section = self.document.get("train").ok_or_else(|| {
            self.document.error("there is no [train] section; `rheplicant new surrogate` has one")
        })?;
        let node = section.require("node")?;
        let (lesson, foreign) = match section.get("emulate") {
            Some(_) => (Self::emulator as fn(_, _, _) -> _, &SURROGATE_KEYS[..]),
            None => (Self::surrogate as _, &["simulations"][..]),
        };
        if let Some(item) = foreign.iter().find_map(|key| section.get(key)) {
            return Err(item.error("this does not go with `emulate`, or needs it; remove it"));
        }
        Ok((node.text()?, lesson(self, section, node)?))
    }

    /// Points an error of training at the part of the experiment that it is about.
    pub fn locate_in_training(&self, error: Error) -> Failure {
        use rheplicant_infer::Error::{BadData, StageNoise, Stochastic, Twin};
        let section = self.document.nearest(&["train"]);
        match error {
            Error::Model(Twin(rheplicant::Error::Setting { ref name, .. })) => {
                let named = section.get(name).or(section.nearest(&["network"]).get(name));
                named.unwrap_or(section).error(error)
            }
            Error::Model(error @ (BadData { .. } | StageNoise { .. } | Stochastic(_))) => {
                self.locate(error)
            }
            error => section.error(error),
        }
    }

    fn emulator(&self, section: &Item, node: &Item) -> Result<Lesson> {
        let stage = node.blame(self.twin.get(node.text()?))?;
        let entry = |(name, item): (&String, &Item)| {
            item.blame(stage.resolve(name))?;
            let several = matches!(item.each().first(), Some(Item { value: Value::List(_), .. }));
            let each = if several { item.each() } else { std::slice::from_ref(item) };
            let ranges = each.iter().map(|item| interval(item, name, unit_of(name)));
            Ok((name.clone(), ranges.collect::<Result<_>>()?))
        };
        let usual = Emulation::default();
        let emulation = Emulation {
            simulations: section.optional("simulations", Item::whole)?.unwrap_or(usual.simulations),
            architecture: architecture(section, usual.architecture)?,
            training: training(section, usual.training)?,
            execution: self.execution.clone(),
        };
        // The noise is that of the raw data, so the error is judged before any processing.
        let (twin, noise) = self.likelihood()?;
        let twin = node.blame(twin.instrument())?;
        let ranges = section.require("emulate")?.entries()?.iter().map(entry);
        Ok(Lesson::Emulator {
            emulation,
            ranges: ranges.collect::<Result<_>>()?,
            likelihood: Box::new((twin, noise)),
        })
    }

    fn surrogate(&self, section: &Item, node: &Item) -> Result<Lesson> {
        let ((twin, noise), id) = (self.likelihood()?, node.text()?);
        let located = |error| self.locate_in_training(error);
        let stage = twin.get(id);
        let mut processing = ["flagging", "averaging", "apply_cal", "filters"].into_iter();
        if let Some(other) = processing.find(|&other| other != id && twin.get(other).is_ok()) {
            return Err(self.document.nearest(&["twin", other]).error(format!(
                "a surrogate learns from the data as they are given, with no processing; add \
                 \"{other}\" to fit.without, and give any flags as data.flags"
            )));
        }
        // A load has the address `cal_loads.hot`, and several on one node have `foregrounds_2`.
        let home = twin.instances().into_iter().find(|(_, ids)| ids.contains(&id)).map(|at| at.0);
        let (home, label) =
            id.split_once('.').map_or((home.unwrap_or(id), None), |(a, b)| (a, Some(b)));
        let nodes = twin.graph().nodes();
        let unknown =
            || rheplicant::Error::unknown("node", home, nodes.iter().map(|node| &node.id));
        let kind = node.blame(nodes.iter().find(|node| node.id == home).ok_or_else(unknown))?.kind;
        let wiring = Wiring {
            inputs: self.inputs(section)?,
            effect: effect(section, kind == Kind::Source)?,
            extrapolate: section.optional("extrapolate", Item::boolean)?.unwrap_or(false),
            label: stage.as_ref().map_or(label, |stage| stage.label()).map(Into::into),
        };
        let architecture = architecture(section, Architecture::default())?;
        let network = Surrogate::new(wiring, &architecture, self.train_key().child(0));
        let network = network.map_err(|error| located(error.into()))?;
        let pupil = node.blame(match &stage {
            Err(rheplicant::Error::Assembly(rheplicant::AssemblyError::Vacant { .. })) => {
                twin.with(At::node(home, network))
            }
            _ => twin.replace_node(id, network),
        })?;
        let trainee = node.blame(train_only(&pupil, id))?.execution(self.execution.clone());
        let on_stage = |stage| trainee.on_stage(&self.state, stage, noise.clone()).map_err(located);
        let against = |item: &Item| item.choice(&[("data", false), ("stage", true)]);
        let against_stage = section.optional("against", against)?.unwrap_or(false);
        let (task, truth) = if against_stage {
            (on_stage(node.blame(stage)?)?, None)
        } else {
            let task =
                trainee.on_data(&self.state, self.data()?, noise.clone()).map_err(located)?;
            (task, stage.ok().filter(|_| self.is_simulated()).map(on_stage).transpose()?)
        };
        Ok(Lesson::Surrogate {
            task: Box::new(task),
            architecture,
            training: training(section, Training::default())?,
            against_stage,
            truth: truth.map(Box::new),
        })
    }

    /// A list of axes, whose ranges are the grid's, or a table of ranges.
    fn inputs(&self, section: &Item) -> Result<Vec<(Input, Interval)>> {
        let (grid, item) = (self.state.grid(), section.get("inputs"));
        let [time, freq] = [(Input::Time, grid.time()), (Input::Freq, grid.freq())]
            .map(|(input, axis)| (input, Interval::around(axis.iter().copied())));
        let Some(table @ Item { value: Value::Table(entries), .. }) = item else {
            let axes = [("time", time), ("freq", freq.clone())];
            return item.map_or(Ok(vec![freq]), |item| {
                item.each().iter().map(|axis| axis.choice(&axes)).collect()
            });
        };
        table.keys(&["freq", "time", "data"])?;
        let entry = |(name, item): (&String, &Item)| {
            let (input, unit) = match &**name {
                "freq" => (Input::Freq, Frequency),
                "time" => (Input::Time, Time),
                _ => (Input::Data, Temperature),
            };
            Ok((input, interval(item, name, Some(unit))?))
        };
        entries.iter().map(entry).collect()
    }
}

fn interval(item: &Item, name: &str, unit: Option<Dimension>) -> Result<Interval> {
    let ends: Result<[f64; 2], _> = item.list(unit)?.try_into();
    let range = Interval::from(ends.map_err(|_| item.expected("a range, as [low, high]"))?);
    item.blame(range.check(name)).map(|()| range)
}

fn effect(section: &Item, is_source: bool) -> Result<Effect> {
    let names = if is_source { &["source"][..] } else { &["gain", "offset"] };
    let options: Vec<_> = names.iter().map(|&name| (name, name)).collect();
    let name = section.optional("effect", |item| item.choice(&options))?.unwrap_or(names[0]);
    let number = |key| section.require(key)?.quantity(Some(Temperature));
    let (effect, unused) = match name {
        "gain" => (Effect::Gain, &["level", "scale"][..]),
        "offset" => (Effect::Offset { scale: number("scale")? }, &["level"][..]),
        _ => (Effect::Source { level: number("level")?, scale: number("scale")? }, &[][..]),
    };
    match unused.iter().find_map(|key| section.get(key)) {
        Some(item) => Err(item.error(format!("the effect `{name}` does not use this; remove it"))),
        None => Ok(effect),
    }
}

pub fn architecture(section: &Item, usual: Architecture) -> Result<Architecture> {
    let Some(table) = section.get("network") else { return Ok(usual) };
    table.keys(&["width", "depth", "activation", "w0"])?;
    let options =
        [("tanh", Activation::Tanh), ("relu", Activation::Relu), ("sine", Activation::SIREN)];
    let activation = table.optional("activation", |item| item.choice(&options))?;
    Ok(Architecture {
        width: table.optional("width", Item::whole)?.unwrap_or(usual.width),
        depth: table.optional("depth", Item::whole)?.unwrap_or(usual.depth),
        activation: match (activation.unwrap_or(usual.activation), table.get("w0")) {
            (activation, None) => activation,
            (Activation::Sine { .. }, Some(w0)) => Activation::Sine { w0: w0.number()? },
            (_, Some(w0)) => return Err(w0.error("this needs activation = \"sine\"")),
        },
    })
}

pub fn training(section: &Item, usual: Training) -> Result<Training> {
    let whole = |key| section.optional(key, Item::whole);
    Ok(Training {
        steps: whole("steps")?.unwrap_or(usual.steps),
        rate: section.optional("rate", Item::number)?.unwrap_or(usual.rate),
        batch: whole("batch")?.or(usual.batch),
        validation: section.optional("validation", Item::number)?.unwrap_or(usual.validation),
        check_every: whole("check_every")?.unwrap_or(usual.check_every),
        patience: whole("patience")?.or(usual.patience),
    })
}
