//! The `[twin]` section: one key for each node of the template that holds an operator.

use std::ops::RangeInclusive;

use rheplicant::Dimension::{self, Frequency, Impedance, Length, Temperature, Time};
use rheplicant::{AnyOperator, Array, Assembly, At, Axis, Field, Grid, Operator, device};
use rheplicant_learn::{Emulator, load_operator};
use rheplicant_radio::ForegroundFamily::*;
use rheplicant_radio::{
    Adc, AntennaLoss, Bandpass, BeamSpill, Cable, CalLoad, Foreground, Gain, Gamma, GlobalSignal,
    Noise, NoiseWave, RadiometerNoise, assemble, single_antenna,
};

use super::document::{Item, Value};

use crate::failure::Result;

type Reader = fn(&Entry) -> Result<Vec<At>>;

/// The key of a trained network's file, on any node.
const WEIGHTS: &str = "weights";

const NODES: [(&str, Reader); 10] = [
    ("global_signal", global_signal),
    ("foregrounds", |entry| {
        let one = |item| match entry.at(item).trained()? {
            Some(network) => Ok(At::node("foregrounds", network)),
            None => foreground(&entry.at(item)),
        };
        entry.item.each().iter().map(one).collect()
    }),
    ("beam_spill", beam_spill),
    ("antenna_loss", antenna_loss),
    ("cal_loads", cal_loads),
    ("noise_wave", noise_wave),
    ("bandpass", |entry| Ok(vec![Bandpass::new(entry.sole("bandpass", Axis::Freq)?).into()])),
    ("gain", |entry| Ok(vec![Gain::new(entry.sole("gain", Axis::Time)?).into()])),
    ("noise", noise),
    ("adc", adc),
];

pub fn twin(section: &Item, grid: &Grid) -> Result<Assembly> {
    let has_weights =
        |node: &&str| section.get(node).is_some_and(|item| item.get(WEIGHTS).is_some());
    let nodes = single_antenna().nodes().iter().map(|node| &*node.id);
    let known: Vec<_> = NODES.iter().map(|node| node.0).chain(nodes.filter(has_weights)).collect();
    let mut operators = Vec::new();
    for (node, item) in section.keys(&known)?.entries()? {
        let entry = Entry { item, grid };
        match (entry.trained()?, NODES.iter().find(|known| known.0 == node)) {
            (None, Some((_, read))) => operators.extend(read(&entry)?),
            (network, _) => operators.extend(network.map(|network| At::node(node, network))),
        }
    }
    section.blame(assemble(operators))
}

/// The unit of a parameter or setting, by its name.
pub fn unit_of(name: &str) -> Option<Dimension> {
    match name {
        "centre" | "width" | "ref_freq" | "channel_width" => Some(Frequency),
        "depth" | "amplitude" | "sigma" | "coefficients" => Some(Temperature),
        "integration_time" => Some(Time),
        "length" => Some(Length),
        "impedance" | "z0" => Some(Impedance),
        _ => name.starts_with("t_").then_some(Temperature),
    }
}

struct Entry<'a> {
    item: &'a Item,
    grid: &'a Grid,
}

impl<'a> Entry<'a> {
    fn at(&self, item: &'a Item) -> Self {
        Self { item, grid: self.grid }
    }

    fn number(&self, key: &str) -> Result<f64> {
        self.item.require(key)?.quantity(unit_of(key))
    }

    fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        self.item.get(key).map_or(Ok(default), |_| self.number(key))
    }

    fn spectrum(&self, key: &str) -> Result<Field> {
        self.item.require(key)?.field(self.grid, unit_of(key), Axis::Freq)
    }

    fn spectrum_or(&self, key: &str, default: f64) -> Result<Field> {
        self.item.get(key).map_or(Ok(default.into()), |_| self.spectrum(key))
    }

    /// As `spectrum`, for a part of a whole.
    fn fraction(&self, key: &str) -> Result<Field> {
        let field = self.spectrum(key)?;
        within(
            self.item.require(key)?,
            &field,
            0.0..=1.0,
            "a fraction between 0 and 1, not a percentage or decibels",
        )
        .map(|()| field)
    }

    /// The network that the entry names, if it does. An emulator's parameters may stand beside it.
    fn trained(&self) -> Result<Option<AnyOperator>> {
        let Some(file) = self.item.get(WEIGHTS) else { return Ok(None) };
        let mut network = file.blame(load_operator(file.file()?))?;
        let names =
            network.downcast::<Emulator>().map(|_| network.parameters()).unwrap_or_default();
        self.item.keys(&names.keys().map(String::as_str).chain([WEIGHTS]).collect::<Vec<_>>())?;
        for (name, item) in self.item.entries()?.iter().filter(|entry| entry.0 != WEIGHTS) {
            let value = Array::row(item.list(unit_of(name))?).to_tensor(&device::cpu());
            network = item.blame(network.bind(&device::cpu(), &[(name.clone(), value)].into()))?;
        }
        Ok(Some(network))
    }

    /// An operator's only parameter, with or without its name.
    fn sole(&self, key: &str, axis: Axis) -> Result<Field> {
        let item = if self.item.get(key).is_some() {
            self.item.keys(&[key])?.require(key)?
        } else {
            self.item
        };
        item.field(self.grid, unit_of(key), axis)
    }
}

fn within(item: &Item, field: &Field, range: RangeInclusive<f64>, expected: &str) -> Result<()> {
    match item.blame(field.to_array())?.values().iter().find(|value| !range.contains(value)) {
        Some(value) => Err(item.error(format!("this gives {value}, but must be {expected}"))),
        None => Ok(()),
    }
}

fn global_signal(entry: &Entry) -> Result<Vec<At>> {
    let models = [("gaussian", false), ("flattened_gaussian", true)];
    let keys = ["model", "depth", "centre", "width", "flattening"];
    let flattened =
        entry.item.keys(&keys)?.optional("model", |model| model.choice(&models))?.unwrap_or(false);
    let (depth, centre, width) =
        (entry.number("depth")?, entry.number("centre")?, entry.number("width")?);
    Ok(vec![match (flattened, entry.item.get("flattening")) {
        (true, _) => {
            GlobalSignal::flattened(depth, centre, width, entry.number("flattening")?).into()
        }
        (false, None) => GlobalSignal::gaussian(depth, centre, width).into(),
        (false, Some(item)) => {
            return Err(
                item.error("a Gaussian has no flattening; add model = \"flattened_gaussian\"")
            );
        }
    }])
}

fn foreground(entry: &Entry) -> Result<At> {
    let models = [
        ("power_law", None),
        ("log_polynomial", Some(LogPolynomial)),
        ("linlog", Some(LinLog)),
        ("edges_polynomial", Some(EdgesPolynomial)),
        ("physical", Some(Physical)),
        ("physical_linear", Some(PhysicalLinear)),
    ];
    let Some(family) = entry.item.optional("model", |model| model.choice(&models))?.flatten()
    else {
        entry.item.keys(&["model", "amplitude", "spectral_index", "ref_freq"])?;
        return Ok(Foreground::power_law(
            entry.number("amplitude")?,
            entry.number("spectral_index")?,
            entry.number("ref_freq")?,
        )
        .into());
    };
    let coefficients =
        entry.item.keys(&["model", "coefficients", "ref_freq"])?.require("coefficients")?;
    Ok(Foreground::smooth(
        family,
        coefficients.list(unit_of("coefficients"))?,
        entry.number("ref_freq")?,
    )
    .into())
}

fn beam_spill(entry: &Entry) -> Result<Vec<At>> {
    entry.item.keys(&["sky_fraction", "t_ground"])?;
    Ok(vec![BeamSpill::new(entry.fraction("sky_fraction")?, entry.spectrum("t_ground")?).into()])
}

fn antenna_loss(entry: &Entry) -> Result<Vec<At>> {
    entry.item.keys(&["efficiency", "t_physical"])?;
    Ok(vec![AntennaLoss::new(entry.fraction("efficiency")?, entry.spectrum("t_physical")?).into()])
}

fn cal_loads(entry: &Entry) -> Result<Vec<At>> {
    let load = |(name, item): (&String, _)| {
        let load = entry.at(item);
        match load.trained()? {
            Some(network) if network.label() == Some(name) => {
                return Ok(At::node("cal_loads", network));
            }
            Some(_) => return Err(item.error("these weights were not trained for this load")),
            None => {}
        }
        if let Value::Table(_) = item.value {
            item.keys(&["t_load"])?;
        }
        Ok(CalLoad::new(name, load.sole("t_load", Axis::Freq)?).into())
    };
    entry.item.entries()?.iter().map(load).collect()
}

fn noise_wave(entry: &Entry) -> Result<Vec<At>> {
    entry.item.keys(&["t_unc", "t_cos", "t_sin", "t_rx", "gamma_rec", "gamma_src"])?;
    let mut waves = NoiseWave::new(gamma(&entry.at(entry.item.require("gamma_rec")?))?)
        .t_unc(entry.spectrum_or("t_unc", 0.0)?)
        .t_cos(entry.spectrum_or("t_cos", 0.0)?)
        .t_sin(entry.spectrum_or("t_sin", 0.0)?)
        .t_rx(entry.spectrum_or("t_rx", 0.0)?);
    for (name, item) in entry.item.require("gamma_src")?.entries()? {
        waves = waves.source(name, gamma(&entry.at(item))?);
    }
    Ok(vec![waves.into()])
}

fn gamma(entry: &Entry) -> Result<Gamma> {
    let item = entry.item.keys(super::reflection_file::keys(entry.item))?;
    let mut gamma =
        match (item.get("end"), item.get("impedance"), item.get("re").or(item.get("im"))) {
            _ if item.get("file").is_some() => super::reflection_file::gamma(item, entry.grid)?,
            (Some(end), None, None) => end.choice(&[
                ("open", Gamma::open()),
                ("short", Gamma::short()),
                ("matched", Gamma::matched()),
            ])?,
            (None, Some(_), None) => Gamma::resistive(entry.number("impedance")?)
                .reference_impedance(entry.number_or("z0", 50.0)?),
            (None, None, Some(_)) => {
                let (re, im) = (entry.spectrum_or("re", 0.0)?, entry.spectrum_or("im", 0.0)?);
                // A measured open or short can come out a little over 1.
                within(
                    item,
                    &(re.square() + im.square()).sqrt(),
                    0.0..=1.1,
                    "a reflection coefficient of magnitude at most 1.1",
                )?;
                Gamma::new(re, im)
            }
            _ => {
                return Err(
                    item.expected("exactly one of `end`, `impedance`, `file`, or `re` with `im`")
                );
            }
        };
    if let (Some(z0), None) = (item.get("z0"), item.get("impedance")) {
        return Err(z0.error("this applies only to an `impedance`; remove it"));
    }
    for cable in item.get("cable").map_or(&[][..], Item::each) {
        let cable = entry.at(cable.keys(&["length", "loss", "velocity_factor"])?);
        gamma = gamma.behind(Cable::new(
            cable.number("length")?,
            cable.item.get("loss").map_or(Ok(1.0.into()), |_| cable.fraction("loss"))?,
            cable.number_or("velocity_factor", 1.0)?,
        ));
    }
    Ok(gamma)
}

fn noise(entry: &Entry) -> Result<Vec<At>> {
    let entries = entry.item.keys(&["sigma", "channel_width", "integration_time"])?.entries()?;
    Ok(vec![match (entries.contains_key("sigma"), entries.len()) {
        (true, 1) => {
            let sigma = entry.spectrum("sigma")?;
            within(entry.item, &sigma, 0.0..=f64::MAX, "a sigma that is not negative")?;
            Noise::new(sigma).into()
        }
        (false, 1..) => {
            RadiometerNoise::new(entry.number("channel_width")?, entry.number("integration_time")?)
                .into()
        }
        _ => {
            return Err(entry
                .item
                .expected("either `sigma`, or `channel_width` with `integration_time`"));
        }
    }])
}

fn adc(entry: &Entry) -> Result<Vec<At>> {
    let n_bits = entry.item.keys(&["scale", "n_bits"])?.require("n_bits")?.whole()?;
    Ok(vec![Adc::new(entry.number("scale")?, n_bits).into()])
}
