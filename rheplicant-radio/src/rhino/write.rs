//! A simulated night in the current RHINO layout.

use std::path::Path;

use indexmap::IndexMap;
use rheplicant::{Error, Label, State};
use rust_hdf5::{H5Dataset, H5File, VarLenUnicode};

use super::Observation;
use super::layout::{BAND, LABEL, Layout, SETTLE, SWITCH_STATES, TIME_ZERO, UNITS, ZERO_CELSIUS};
use crate::{ANTENNA, FileError};

/// Writes `waterfall`, which holds the state's samples by its channels, with the state's switch.
/// `thermistors` has a temperature in kelvin at each sample, by label. Never replaces a file, and
/// leaves none half written.
///
/// Attributes record what the layout leaves unsaid, so [`RhinoFile`](super::RhinoFile) reads the
/// file back without options.
pub fn write_rhino(
    path: impl AsRef<Path>,
    state: &State,
    waterfall: &[f64],
    thermistors: &IndexMap<String, Vec<f64>>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    let failed = |error: &dyn std::fmt::Display| {
        FileError::file(path, format!("cannot write a RHINO recording: {error}"))
    };
    let epoch = match state.meta(Observation::EPOCH) {
        Some(&Label::Number(epoch)) => epoch,
        _ => 0.0,
    };
    let time: Vec<_> = state.grid().time().iter().map(|time| time + epoch).collect();
    let [samples, channels] = state.grid().shape();
    if !time.is_sorted_by(|a, b| a < b) {
        return Err(failed(&Error::setting("the time axis", "out of order", "rising")));
    }
    if let Some(freq) = state.grid().freq().iter().find(|freq| !BAND.contains(freq)) {
        return Err(failed(&Error::setting("a channel", format!("{freq} Hz"), "1 MHz to 10 GHz")));
    }
    let sizes = thermistors.iter().map(|(label, series)| (&**label, series.len(), samples));
    let mut sizes = sizes.chain([("the waterfall", waterfall.len(), samples * channels)]);
    if let Some((name, found, due)) = sizes.find(|(_, found, due)| found != due) {
        return Err(failed(&Error::shape(name, format!("{found} long"), format!("{due} long"))));
    }
    std::fs::File::create_new(path).map_err(|error| failed(&error))?;
    write(path, state, &time, epoch, waterfall, thermistors).map_err(|error| {
        _ = std::fs::remove_file(path);
        failed(&error)
    })
}

fn write(
    path: &Path,
    state: &State,
    time: &[f64],
    epoch: f64,
    waterfall: &[f64],
    thermistors: &IndexMap<String, Vec<f64>>,
) -> rust_hdf5::Result<()> {
    let (file, at) = (H5File::options().best_effort_locking().create(path)?, Layout::new(None));
    let put = |name: &str, shape: &[usize], values: &[f64]| {
        let shape: Vec<_> = shape.iter().map(|&len| len as u64).collect();
        let dataset = file.new_dataset::<f64>().shape(shape).create(&name[1..])?;
        dataset.write_raw(values).map(|()| dataset)
    };
    let list = |name: &str, values: &[f64]| put(name, &[values.len()], values);
    let note = |dataset: &H5Dataset, key: &str, text: &str| {
        dataset.new_attr::<VarLenUnicode>().shape(()).create(key)?.write_string(text)
    };
    let number = |dataset: H5Dataset, key, value: f64| {
        dataset.new_attr::<f64>().shape(()).create(key)?.write_numeric(&value)
    };

    file.create_group("sdr")?;
    put(&at.waterfall, &state.grid().shape(), waterfall)?;
    let megahertz: Vec<_> = state.grid().freq().iter().map(|freq| freq / 1e6).collect();
    note(&list(&at.freq, &megahertz)?, UNITS, "MHz")?;
    number(list(&at.time, time)?, TIME_ZERO, epoch)?;

    let (names, index) = match state.main_switch() {
        Some(switch) => (switch.names().collect(), switch.index()),
        None => (vec![ANTENNA], &[0][..]),
    };
    let moves = (0..index.len()).filter(|&t| t == 0 || index[t] != index[t - 1]);
    let (times, labels): (Vec<_>, Vec<_>) = moves.map(|t| (time[t], names[index[t]])).unzip();
    file.create_group("switches")?;
    file.write_vlen_strings(&SWITCH_STATES[1..], &labels)?;
    number(list(&at.switch_times, &times)?, SETTLE, 0.0)?;

    if !thermistors.is_empty() {
        let row = |t: usize| thermistors.values().map(move |kelvin| kelvin[t] - ZERO_CELSIUS);
        let table: Vec<_> = (0..time.len()).flat_map(row).collect();
        file.create_group("temperatures")?;
        list(&at.temperature_times, time)?;
        let dataset = put(&at.temperatures, &[time.len(), thermistors.len()], &table)?;
        for (column, label) in thermistors.keys().enumerate() {
            note(&dataset, &format!("{LABEL}{column}"), label)?;
        }
    }
    file.close()
}
