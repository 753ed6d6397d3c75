//! An experiment file's `[calibration]`, turned into the library's calibration and solved.

mod folder;
mod numbered;
mod page;
mod reflection;
mod results;
mod spectrum;

use std::path::Path;

use rheplicant::{Dimension, Execution};
use rheplicant_calibrate::{Calibration, Error, Load, Settings, Source, Terms, Weighting};

use folder::Folder;
use reflection::Reflection;
pub use results::FILES;
use spectrum::{KELVIN, Measured, profile};

use crate::experiment::Item;
use crate::failure::{Failure, Result};

pub const SECTION: &str = "calibration";
const KEYS: &[&str] = &[
    "folder",
    "band",
    "spectra",
    "columns",
    "freq_unit",
    "t_load",
    "t_noise",
    "terms",
    "max_terms",
    "weighting",
    "report_at",
    "standards",
    "receiver",
    "loads",
    "antenna",
];
const HERTZ: Option<Dimension> = Some(Dimension::Frequency);

/// One night's measurements.
pub struct Night {
    document: Item,
    calibration: Calibration,
    antenna: Option<Source>,
    /// The channel whose solution is printed.
    shown: usize,
    description: String,
    notes: Vec<String>,
}

impl Night {
    /// `data` is the folder of the files, in place of the document's.
    pub fn read(document: Item, data: Option<&Path>, execution: Execution) -> Result<Self> {
        let section = document.keys(&["seed", SECTION])?.require(SECTION)?.keys(KEYS)?;
        let path = data.map(Into::into).or(section.optional("folder", Item::file)?);
        if let Some(path) = path.as_ref().filter(|path| !path.is_dir()) {
            return Err(Failure::in_file(
                path,
                "it is not a folder; give that of the measurements",
            ));
        }
        let mut folder = Folder::new(path, section.optional("freq_unit", freq_unit)?);
        let settings = settings(section, execution)?;
        let holds = [("ratio", None), ("temperature", Some(&settings))];
        let nominal = section.require("spectra")?.choice(&holds)?;

        let named = section.require("loads")?.entries()?;
        let mut read = |item, other: &[&str]| Measured::read(item, other, section, &mut folder);
        let loads = named.values().map(|item| read(item, &["temperature", "temperature_sd"]));
        let loads = loads.collect::<Result<Vec<_>>>()?;
        let antenna = section.optional("antenna", |item| read(item, &[]))?;
        let receiver = section.require("receiver")?;
        let receiver = Reflection::read(receiver, section.get("standards"), &mut folder)?;
        let freq = channels(section, loads.iter().chain(&antenna), &receiver)?;

        let receiver = receiver.on(&freq, "the receiver", &mut folder.notes)?;
        let load = |(name, measured): (&String, &Measured)| {
            let (item, name) = (measured.item, name.escape_debug().to_string());
            let sd = item.optional("temperature_sd", |item| item.quantity(KELVIN))?;
            Ok(Load {
                source: measured.on(&freq, &format!("`{name}`"), nominal, &mut folder)?,
                temperature: profile(item.require("temperature")?, KELVIN, &freq, &mut folder)?,
                temperature_sd: sd.unwrap_or(0.0),
                name,
            })
        };
        let loads = named.keys().zip(&loads).map(load).collect::<Result<Vec<_>>>()?;
        let antenna = antenna.map(|antenna| antenna.on(&freq, "the antenna", nominal, &mut folder));
        let antenna = antenna.transpose()?;
        let calibration =
            Calibration::new(&freq, &receiver, &loads, settings).map_err(|error| match &error {
                Error::Load { name, .. } => section.nearest(&["loads", name]).error(&error),
                _ => section.error(error),
            })?;

        let [low, high] = [freq[0], freq[freq.len() - 1]];
        let wanted = section.optional("report_at", |item| item.quantity(HERTZ))?;
        let distance = |at: &usize| (freq[*at] - wanted.unwrap_or(low.midpoint(high))).abs();
        let shown = (0..freq.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0);
        let stated = |load: &Load| format!("{} at {} K", load.name, load.temperature[shown]);
        let description = format!(
            "Calibration on {} channels from {:.3} to {:.3} MHz, by the loads {}.",
            freq.len(),
            low / 1e6,
            high / 1e6,
            loads.iter().map(stated).collect::<Vec<_>>().join(", ")
        );
        Ok(Self { calibration, antenna, shown, description, notes: folder.notes, document })
    }

    pub fn seed(&self) -> Result<Option<u64>> {
        self.document.optional("seed", Item::whole)
    }
}

fn freq_unit(item: &Item) -> Result<f64> {
    match item.blame(rheplicant::unit(item.text()?))? {
        (size, Dimension::Frequency) => Ok(size),
        _ => Err(item.expected("a unit such as MHz")),
    }
}

fn settings(section: &Item, execution: Execution) -> Result<Settings> {
    let terms = |item: &Item| match item.whole() {
        Ok(count) => Ok(Terms { scale: count, waves: count }),
        Err(_) if item.entries().is_err() => {
            Err(item.expected("a number of terms, or { scale = 7, waves = 7 }"))
        }
        Err(_) => {
            item.keys(&["scale", "waves"])?;
            Ok(Terms {
                scale: item.require("scale")?.whole()?,
                waves: item.require("waves")?.whole()?,
            })
        }
    };
    let is_auto = |item: &Item| item.choice(&[("auto", ())]).is_ok();
    let fixed = section.get("terms").filter(|item| !is_auto(item)).map(terms).transpose()?;
    let most = section.optional("max_terms", terms)?;
    let (usual, kelvin) = (Settings::default(), |item: &Item| item.quantity(KELVIN));
    let weightings = [("noise", Weighting::Noise), ("equal", Weighting::Equal)];
    let weighting = section.optional("weighting", |item| item.choice(&weightings))?;
    Ok(Settings {
        terms: fixed.or(most),
        choose_terms: fixed.is_none(),
        weighting: weighting.unwrap_or(usual.weighting),
        t_load: section.optional("t_load", kelvin)?.unwrap_or(usual.t_load),
        t_noise: section.optional("t_noise", kelvin)?.unwrap_or(usual.t_noise),
        execution,
    })
}

/// The first source's channels within the band, or else within all spectra and sweeps.
fn channels<'a>(
    section: &Item,
    sources: impl Iterator<Item = &'a Measured<'a>>,
    receiver: &'a Reflection,
) -> Result<Vec<f64>> {
    let mut axes: Vec<_> = sources
        .flat_map(|source| [&source.spectrum.freq, source.reflection.sweep.freq()])
        .collect();
    if axes.is_empty() {
        return Err(section
            .nearest(&["loads"])
            .expected("the loads, as in [calibration.loads.hot]"));
    }
    axes.push(receiver.sweep.freq());
    let ends = |axis: &[f64]| [axis[0], axis[axis.len() - 1]];
    let shared = axes
        .iter()
        .map(|axis| ends(axis))
        .fold(ends(axes[0]), |[low, high], [from, to]| [low.max(from), high.min(to)]);
    let [low, high] = match section.get("band") {
        Some(band) => {
            let end = |key| band.keys(&["from", "to"])?.require(key)?.quantity(HERTZ);
            [end("from")?, end("to")?]
        }
        None => shared,
    };
    // Files round their frequencies differently.
    let inside = |freq: &f64| (low * (1.0 - 5e-8)..=high * (1.0 + 5e-8)).contains(freq);
    let freq: Vec<_> = axes[0].iter().copied().filter(inside).collect();
    if freq.is_empty() {
        let [from, to] = ends(axes[0]).map(|freq| freq / 1e6);
        return Err(section.nearest(&["band"]).error(format!(
            "the first spectrum runs from {from} to {to} MHz, and has no channel within the band \
             and the other files; check the band and freq_unit"
        )));
    }
    Ok(freq)
}

/// The row of `own` for each channel, to within a hundredth of the narrowest channel.
fn rows_at(own: &[f64], freq: &[f64]) -> Result<Vec<usize>, String> {
    let slack = 0.01 * freq.windows(2).map(|pair| pair[1] - pair[0]).fold(freq[0], f64::min);
    let row = |&freq: &f64| {
        let row = own.partition_point(|&own| own < freq - slack);
        own.get(row).filter(|&&own| own <= freq + slack).map(|_| row).ok_or_else(|| {
            format!(
                "it has no row at {} MHz, where the first load has a channel; put the files on one \
                 frequency axis, or narrow the band",
                freq / 1e6
            )
        })
    };
    freq.iter().map(row).collect()
}
