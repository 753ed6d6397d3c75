//! What an experiment says about a RHINO recording, and the thermistors that pass between them.

use indexmap::IndexMap;
use rheplicant::{Axis, Dimension};
use rheplicant_radio::{ANTENNA, RhinoOptions};

use super::Experiment;
use super::document::{Item, Value};
use crate::data::{Recording, RhinoRequest};
use crate::failure::Result;

/// The `[data.rhino]` section.
pub fn request(section: &Item) -> Result<RhinoRequest> {
    fn table<T>(item: &Item, read: fn(&Item) -> Result<T>) -> Result<IndexMap<String, T>> {
        item.entries()?.iter().map(|(key, value)| Ok((key.clone(), read(value)?))).collect()
    }
    section.keys(&["settle", "rename", "thermistors", "thermistor_unit", "tuning"])?;
    let rename = section.optional("rename", |item| table(item, |name| Ok(name.text()?.into())))?;
    let units = [("celsius", false), ("kelvin", true)];
    let options = RhinoOptions {
        freq_unit: None,
        settle: section.optional("settle", |item| item.quantity(Some(Dimension::Time)))?,
        rename: rename.unwrap_or_default(),
        thermistors: section.optional("thermistors", |item| table(item, Item::whole))?,
        kelvin: section.optional("thermistor_unit", |item| item.choice(&units))?.unwrap_or(false),
    };
    Ok(RhinoRequest { options, tuning: section.optional("tuning", Item::whole)? })
}

/// Replaces each `{ thermistor = "NAME" }` below `item` by that thermistor's readings.
pub fn fill_thermistors(item: &mut Item, recording: Option<&Recording>) -> Result<()> {
    if let Some(label) = item.get("thermistor").filter(|label| label.text().is_ok()) {
        item.keys(&["thermistor"])?;
        let read = recording.map(|recording| &recording.thermistors).filter(|all| !all.is_empty());
        let (name, all) = (label.text()?, read.ok_or_else(|| {
            label.error("no thermistors were read; give a RHINO recording as the data, and its columns as data.rhino.thermistors")
        })?);
        let unknown = || rheplicant::Error::unknown("thermistor", name, all.keys());
        let kelvin = label.blame(all.get(name).ok_or_else(unknown))?;
        let values = kelvin.iter().map(|&value| label.holding(Value::Float(value))).collect();
        let entries = [("values", Value::List(values)), ("along", Value::Text("time".into()))];
        let entries = entries.map(|(key, value)| (key.into(), label.holding(value)));
        item.value = Value::Table(entries.into());
    }
    match &mut item.value {
        Value::Table(entries) => {
            entries.values_mut().try_for_each(|e| fill_thermistors(e, recording))
        }
        Value::List(items) => items.iter_mut().try_for_each(|e| fill_thermistors(e, recording)),
        _ => Ok(()),
    }
}

impl Experiment {
    /// What thermistors would log, in kelvin at each sample: the environment's temperature for the
    /// antenna, and that of each load which is the same in every channel.
    pub fn thermistors(&self) -> IndexMap<String, Vec<f64>> {
        let grid = self.state.grid();
        let loads =
            self.document.get("twin").and_then(|twin| twin.get("cal_loads")?.entries().ok());
        let loads = loads.into_iter().flatten().filter_map(|(name, load)| {
            let kelvin =
                load.nearest(&["t_load"]).field(grid, Some(Dimension::Temperature), Axis::Freq);
            Some((name.clone(), kelvin.ok()?.to_array().ok()?))
        });
        let ambient = self.state.env("temperature").map(|kelvin| (ANTENNA.into(), kelvin.clone()));
        let columns = ambient.into_iter().chain(loads).filter(|(_, kelvin)| kelvin.shape()[1] == 1);
        // Under 1 K would read back as a failed probe.
        let columns =
            columns.filter(|(_, kelvin)| kelvin.values().iter().all(|&value| value > 1.0));
        let series =
            |kelvin: rheplicant::Array| (0..grid.shape()[0]).map(|t| kelvin.at(t, 0)).collect();
        columns.map(|(name, kelvin)| (name, series(kelvin))).collect()
    }
}
