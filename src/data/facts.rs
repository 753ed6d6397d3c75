//! What `inspect` says about each kind of file.

use std::path::Path;

use rayon::prelude::*;
use rheplicant_radio::{Complex64, Observation, RhinoFile, RhinoOptions, Touchstone};
use rust_hdf5::H5File;
use serde_json::{Value, json};

use super::survey::Survey;
use super::{Recording, Request, npy, read_text};
use crate::failure::{Failure, Result};

/// For results in JSON.
const MAX_BYTES: u64 = 256 << 20;

/// The least, greatest and mean of the finite values, and how many others there are.
pub(super) fn extent(values: &[f64]) -> Value {
    type Tally = (usize, f64, f64, f64);
    const NONE: Tally = (0, f64::MAX, f64::MIN, 0.0);
    let join = |a: Tally, b: Tally| {
        let (low, high) = (if b.1 < a.1 { b.1 } else { a.1 }, if b.2 > a.2 { b.2 } else { a.2 });
        (a.0 + b.0, low, high, a.3 + b.3)
    };
    let tally = |part: &[f64]| {
        part.iter().filter(|v| v.is_finite()).fold(NONE, |all, &v| join(all, (1, v, v, v)))
    };
    // Fixed parts, joined in order, give one mean for any number of threads.
    let parts: Vec<_> = values.par_chunks(1 << 16).map(tally).collect();
    let (count, low, high, sum) = parts.into_iter().fold(NONE, join);
    let [low, high, mean] = [low, high, sum / count as f64].map(|v| (count > 0).then_some(v));
    json!({ "min": low, "max": high, "mean": mean, "not_finite": values.len() - count })
}

fn ends(axis: &[f64]) -> Value {
    json!([axis.first(), axis.last()])
}

/// With `whole`, every value is included.
pub fn touchstone(path: &Path, whole: bool) -> Result<Value> {
    let sweep = Touchstone::read_converted(path).map_err(Failure::new)?;
    let points = 0..sweep.freq().len();
    let re = |values: &[Complex64]| values.iter().map(|value| value.re).collect::<Value>();
    let im = |values: &[Complex64]| values.iter().map(|value| value.im).collect::<Value>();
    let mut facts = json!({
        "ports": sweep.ports(),
        "points": points.len(),
        "band_hz": ends(sweep.freq()),
        "z0": re(sweep.z0(0)),
        "z0_im": sweep.z0(0).iter().any(|z0| z0.im != 0.0).then(|| im(sweep.z0(0))),
        "z0_varies": points.clone().any(|point| sweep.z0(point) != sweep.z0(0)),
        "noise_points": sweep.noise().len(),
        "notices": sweep.notices(),
    });
    if whole {
        facts["freq_hz"] = sweep.freq().into();
        for (name, part) in [("re", re as fn(&[Complex64]) -> Value), ("im", im)] {
            let rows =
                |matrix: &[Complex64]| matrix.chunks(sweep.ports()).map(part).collect::<Value>();
            facts[format!("s_{name}")] = sweep.matrices().map(rows).collect();
            if facts["z0_varies"] == true {
                facts[format!("z0_{name}_by_point")] =
                    points.clone().map(|at| part(sweep.z0(at))).collect();
            }
        }
    }
    Ok(facts)
}

pub fn hdf5(path: &Path, tuning: Option<usize>) -> Result<Value> {
    let file = RhinoFile::open(path, tuning).map_err(Failure::new)?;
    if let Some(facts) = posterior(path).map_err(|error| Failure::in_file(path, error))? {
        return Ok(facts);
    }
    let reflection = |name: String| {
        let sweep = file.reflection(&name)?;
        let (freq, notices) = (sweep.freq(), sweep.notices());
        Ok((name, json!({ "points": freq.len(), "band_hz": ends(freq), "notices": notices })))
    };
    let reflections =
        file.reflections().and_then(|names| names.into_iter().map(reflection).collect());
    let reflections: serde_json::Map<_, _> = reflections.map_err(Failure::new)?;
    if !reflections.is_empty() && file.tunings().is_none() {
        return Ok(json!({ "kind": "RHINO reflections", "reflections": reflections }));
    }
    let read = |freq_unit| file.observation(&RhinoOptions { freq_unit, ..RhinoOptions::default() });
    let (unit, night) = file
        .fitting_unit()
        .map_or((None, read(None)), |(unit, size)| (Some(unit), read(Some(size))));
    let mut facts = recording(&night.map_err(Failure::new)?);
    facts["layout"] = file.tunings().map_or("current", |_| "early").into();
    facts["tunings"] = file.tunings().into();
    facts["thermistor_columns"] = file.thermistor_count().into();
    facts["reflections"] = (!reflections.is_empty()).then_some(reflections).into();
    let advice = |unit| {
        format!(
            "the frequencies have no unit, and only {unit} fits them; state it as data.units.freq"
        )
    };
    facts["notices"] = unit.map(advice).into_iter().collect();
    Ok(facts)
}

fn recording(night: &Observation) -> Value {
    let position = |(place, name)| {
        let samples =
            || night.switch.index().iter().zip(&night.settled).filter(|(at, _)| **at == place);
        let settled = samples().filter(|(_, settled)| **settled).count();
        (name, json!({ "samples": samples().count(), "settled": settled }))
    };
    let thermistors = night.thermistors.iter().map(|(label, kelvin)| (label, extent(kelvin)));
    json!({
        "kind": "RHINO recording",
        "shape": night.waterfall.shape(),
        "band_hz": ends(&night.freq),
        "time_s": ends(&night.elapsed()),
        "epoch_unix_s": night.unix_epoch(),
        "local_epoch": night.local_epoch,
        "values": extent(night.waterfall.values()),
        "transitions": night.transitions.len(),
        "samples_before_first_transition": night.dropped,
        "positions": night.switch.names().enumerate().map(position).collect::<Value>(),
        "thermistors_k": (!night.thermistors.is_empty()).then(|| thermistors.collect::<Value>()),
    })
}

/// The shape of each variable, if the file is a posterior.
fn posterior(path: &Path) -> rust_hdf5::Result<Option<Value>> {
    let file = H5File::options().best_effort_locking().open(path)?;
    let Ok(draws) = file.root_group().group("posterior") else { return Ok(None) };
    let mut facts = json!({ "kind": "posterior", "engine": draws.attr_string("engine").ok() });
    for (key, axis) in [("chains", "chain"), ("draws", "draw")] {
        facts[key] = file.dataset(&format!("posterior/{axis}"))?.total_elements()?.into();
    }
    for (key, group) in [("latents", "posterior"), ("statistics", "sample_stats")] {
        let Ok(members) = file.root_group().group(group) else { continue };
        for name in members.dataset_names()? {
            // Those with one axis are the dimensions themselves.
            if let [_, _, shape @ ..] = &file.dataset(&format!("{group}/{name}"))?.shape()?[..] {
                facts[key][name] = json!({ "shape": shape, "size": shape.iter().fold(1, |n: u64, &len| n.saturating_mul(len)) });
            }
        }
    }
    Ok(Some(facts))
}

pub fn array(path: &Path) -> Result<Value> {
    let file = npy::open(path)?;
    let (shape, kind) = (file.shape().to_vec(), file.dtype().descr());
    let values = npy::values(path, file)?;
    Ok(
        json!({ "shape": shape, "type": kind.trim_matches('\''), "values": values.as_deref().map(extent) }),
    )
}

pub fn table(path: &Path) -> Result<Value> {
    let Survey { rows, columns } = Survey::read(path)?;
    let columns = columns.iter().map(|column| {
        let range = (column.finite > 0).then_some(column.range);
        json!({ "heading": column.heading, "numbers": column.finite, "range": range })
    });
    let mut facts = json!({ "rows": rows, "columns": columns.collect::<Value>() });
    match Recording::read(path, &Request::default()) {
        Ok(data) => {
            facts["as_data"] = json!({
                "shape": data.values.shape(),
                "band_hz": data.freq.as_deref().map(ends),
                "time_s": data.time.as_deref().map(ends),
                "values": extent(data.values.values()),
                "positions": data.switch.map(|switch| switch.names().collect::<Value>()),
                "unused": data.unused,
            });
        }
        Err(failure) => {
            facts["notices"] = json!([format!("as data, with no [data] section: {failure}")])
        }
    }
    Ok(facts)
}

/// `summary.json`, `forecast.json` or `training.json`, as it stands.
pub fn result(path: &Path) -> Result<Value> {
    let facts: Value = serde_json::from_str(&read_text(path, MAX_BYTES)?).map_err(|error| {
        Failure::on_line(path, error.line(), format!("it is cut short or is not JSON ({error})"))
    })?;
    match facts.get("format_version") {
        Some(_) => Ok(facts),
        None => Err(Failure::in_file(path, "it has no `format_version`, so it is not a result")),
    }
}
