//! A source in an experiment file: its spectrum, its reflection and its losses.

use rheplicant::{Array, Dimension};
use rheplicant_calibrate::{Loss, Settings, Source};

use super::folder::Folder;
use super::reflection::Reflection;
use super::rows_at;
use crate::data::{Recording, Request, Role};
use crate::experiment::Item;
use crate::failure::Result;

pub const KELVIN: Option<Dimension> = Some(Dimension::Temperature);
const ROLES: [Role; 5] = [Role::Freq, Role::Value, Role::Sigma, Role::Weight, Role::Flag];

/// A source, as its files have it.
pub struct Measured<'a> {
    pub item: &'a Item,
    pub spectrum: Spectrum,
    pub reflection: Reflection<'a>,
}

pub struct Spectrum {
    pub freq: Vec<f64>,
    /// NaN under a flag.
    values: Vec<f64>,
    sigma: Option<Vec<f64>>,
    weights: Option<Vec<f64>>,
}

impl<'a> Measured<'a> {
    /// `item` may have the `other` keys too.
    pub fn read(
        item: &'a Item,
        other: &[&str],
        section: &Item,
        folder: &mut Folder,
    ) -> Result<Self> {
        item.keys(&[&["spectrum", "reflection", "losses"], other].concat())?;
        let (file, columns) = (item.require("spectrum")?, section.get("columns"));
        columns.map(|columns| columns.keys(&ROLES.map(Role::key))).transpose()?;
        let is_numbered = |columns: &&Item| {
            columns.entries().is_ok_and(|all| all.values().any(|item| item.text().is_err()))
        };
        let spectrum = match columns.filter(is_numbered) {
            Some(columns) => numbered(file, columns, folder)?,
            None => headed(file, columns, folder)?,
        };
        let kits = section.get("standards");
        let reflection = Reflection::read(item.require("reflection")?, kits, folder)?;
        Ok(Self { item, spectrum, reflection })
    }

    /// The source on the channels `freq`. With `nominal` settings its values are temperatures.
    pub fn on(
        &self,
        freq: &[f64],
        name: &str,
        nominal: Option<&Settings>,
        folder: &mut Folder,
    ) -> Result<Source> {
        let Spectrum { freq: own, values, sigma, weights } = &self.spectrum;
        let rows = self.item.nearest(&["spectrum"]).blame(rows_at(own, freq))?;
        let pick = |all: &Vec<f64>, zero: f64, unit: f64| {
            rows.iter().map(|&row| (all[row] - zero) / unit).collect()
        };
        let (zero, unit) = nominal.map_or((0.0, 1.0), |nominal| (nominal.t_load, nominal.t_noise));
        let loss = |item: &Item| {
            item.keys(&["efficiency", "t_physical"])?;
            Ok(Loss {
                efficiency: profile(item.require("efficiency")?, None, freq, folder)?,
                t_physical: item.require("t_physical")?.quantity(KELVIN)?,
            })
        };
        let losses = self.item.get("losses").map_or(&[][..], Item::each);
        Ok(Source {
            ratio: pick(values, zero, unit),
            sigma: sigma.as_ref().map(|sigma| pick(sigma, 0.0, unit)),
            weights: weights.as_ref().map(|weights| pick(weights, 0.0, 1.0)),
            losses: losses.iter().map(loss).collect::<Result<_>>()?,
            reflection: self.reflection.on(freq, name, &mut folder.notes)?,
        })
    }
}

/// One number, or a numbered column of a table, on the channels `freq`.
pub fn profile(
    item: &Item,
    unit: Option<Dimension>,
    freq: &[f64],
    folder: &mut Folder,
) -> Result<Vec<f64>> {
    if item.entries().is_err() {
        return Ok(vec![item.quantity(unit)?; freq.len()]);
    }
    item.keys(&["file", "freq", "column"])?;
    let (table, own) = folder.table(item.require("file")?, item.get("freq"))?;
    let values = table.column(item.require("column")?.whole()?)?;
    Ok(item.blame(rows_at(&own, freq))?.into_iter().map(|row| values[row]).collect())
}

fn numbered(file: &Item, columns: &Item, folder: &mut Folder) -> Result<Spectrum> {
    let (table, freq) = folder.table(file, columns.get("freq"))?;
    let column = |item: &Item| table.column(item.whole()?);
    let mut values = column(columns.require("value")?)?;
    let flags = columns.optional("flag", column)?.unwrap_or_default();
    values.iter_mut().zip(flags).filter(|pair| pair.1 != 0.0).for_each(|pair| *pair.0 = f64::NAN);
    let (sigma, weights) =
        (columns.optional("sigma", column)?, columns.optional("weight", column)?);
    Ok(Spectrum { freq, values, sigma, weights })
}

fn headed(file: &Item, columns: Option<&Item>, folder: &mut Folder) -> Result<Spectrum> {
    let mut request = Request::default();
    for column in &mut request.columns {
        let name = columns.and_then(|columns| columns.get(column.role.key()));
        column.name = name.map(Item::text).transpose()?.map(String::from);
        column.unit = folder.freq_unit.filter(|_| column.role == Role::Freq);
    }
    let Recording { values, freq, sigma, weights, flags, .. } =
        Recording::read(&folder.file(file)?, &request)?;
    let freq = freq.filter(|_| values.shape()[0] == 1).ok_or_else(|| {
        file.expected(
            "one spectrum under a header; for bare numbers add columns = { freq = 1, value = 2 } \
             to [calibration]",
        )
    })?;
    let value =
        |at| if flags.iter().any(|mask| mask.at(0, at)) { f64::NAN } else { values.at(0, at) };
    let [sigma, weights] = [sigma, weights].map(|array| array.map(Array::into_values));
    Ok(Spectrum { values: (0..freq.len()).map(value).collect(), freq, sigma, weights })
}
