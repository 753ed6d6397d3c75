//! A reflection in an experiment file: read, corrected by its standards, and put on the channels.

use rheplicant::{Dimension, suggest};
use rheplicant_calibrate::{Line, Standard, Sweep};
use rheplicant_radio::{Complex64, Touchstone};

use super::folder::Folder;
use super::rows_at;
use crate::experiment::Item;
use crate::failure::{Failure, Result};

/// Against a 300 K load, an error this large in a strong reflection is kelvins.
const ROUGH: f64 = 3e-3;

pub struct Reflection<'a> {
    item: &'a Item,
    pub sweep: Sweep,
}

impl<'a> Reflection<'a> {
    /// `kits` is the table of standards.
    pub fn read(item: &'a Item, kits: Option<&Item>, folder: &mut Folder) -> Result<Self> {
        let mut sweep = sweep(item, &["standards", "behind", "smooth"], folder)?;
        if let Some(name) = item.get("standards") {
            let known =
                kits.map(Item::entries).transpose()?.into_iter().flat_map(|kits| kits.keys());
            let text = name.text()?;
            let kit = kits.and_then(|kits| kits.get(text)).ok_or_else(|| {
                name.error(format!("add [calibration.standards.{text}]; {}", suggest(text, known)))
            })?;
            sweep = name.blame(sweep.corrected(&standards(kit, folder)?))?;
        }
        for item in item.get("behind").map_or(&[][..], Item::each) {
            sweep = item.blame(sweep.behind(&line(item)?))?;
        }
        Ok(Self { item, sweep })
    }

    /// The values on the channels, and how they were found.
    pub fn on(&self, freq: &[f64], name: &str, notes: &mut Vec<String>) -> Result<Vec<Complex64>> {
        let (setting, rows) = (self.item.get("smooth"), rows_at(self.sweep.freq(), freq));
        let is_model = self.item.get("re").is_some() && rows.is_ok();
        if setting.map_or(is_model, |item| item.boolean().is_ok_and(|smooth| !smooth)) {
            return Ok(self
                .item
                .blame(rows)?
                .iter()
                .map(|&row| self.sweep.values()[row])
                .collect());
        }
        let terms = setting.filter(|item| item.boolean().is_err()).map(|item| {
            item.whole().map_err(|_| item.expected("true, false or a number of terms"))
        });
        let fit = self.item.blame(self.sweep.smoothed(freq, terms.transpose()?))?;
        let advice = if fit.residual > ROUGH { " That is rough: check the sweep." } else { "" };
        notes.push(format!(
            "The reflection of {name} is smoothed by {} terms after a delay of {:.2} ns, which \
             leaves {:.1e}.{advice}",
            fit.terms,
            fit.delay * 1e9,
            fit.residual
        ));
        Ok(fit.values)
    }
}

/// A Touchstone file, or two columns of a table. `item` may have the `other` keys too.
fn sweep(item: &Item, other: &[&str], folder: &mut Folder) -> Result<Sweep> {
    if item.get("re").or(item.get("im")).is_some() {
        item.keys(&[&["file", "freq", "re", "im"], other].concat())?;
        let (table, freq) = folder.table(item.require("file")?, item.get("freq"))?;
        let [re, im] = ["re", "im"].map(|key| table.column(item.require(key)?.whole()?));
        let values = re?.into_iter().zip(im?).map(|(re, im)| Complex64::new(re, im));
        return item.blame(Sweep::new(freq, values.collect()));
    }
    let file = match item.text() {
        Ok(_) => item,
        Err(_) => item.keys(&[&["file", "port"], other].concat())?.require("file")?,
    };
    let path = folder.file(file)?;
    let read = Touchstone::read(&path).map_err(Failure::new)?;
    let port = match item.optional("port", Item::whole)? {
        None if read.ports() > 1 => {
            return Err(item.error("the file has several ports; choose one, as in port = 1"));
        }
        port => port.unwrap_or(1),
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    for notice in read.notices() {
        let note = format!("{name}: {notice}.");
        folder.notes.extend((!folder.notes.contains(&note)).then_some(note));
    }
    let values = item.blame(read.reflection(port, read.freq()))?;
    // An analyser's sweep may start at 0 Hz, where no line is defined.
    let (freq, values) = read.freq().iter().zip(values).filter(|(freq, _)| **freq > 0.0).unzip();
    item.blame(Sweep::new(freq, values))
}

fn standards(kit: &Item, folder: &mut Folder) -> Result<[(Standard, Line, Sweep); 3]> {
    kit.keys(&["open", "short", "load", "offset"])?;
    let mut read = |name, key, unit, ideal: f64, end: fn(f64) -> Standard| {
        let item = kit.require(name)?;
        let reading = sweep(item, &[key, "offset"], folder)?;
        let value = item.optional(key, |value| value.quantity(unit))?.unwrap_or(ideal);
        let offset = item.get("offset").or(kit.get("offset")).map(line).transpose()?;
        Ok((end(value), offset.unwrap_or_default(), reading))
    };
    Ok([
        read("open", "capacitance", None, 0.0, Standard::Open)?,
        read("short", "inductance", None, 0.0, Standard::Short)?,
        read("load", "resistance", Some(Dimension::Impedance), 50.0, Standard::Load)?,
    ])
}

fn line(item: &Item) -> Result<Line> {
    item.keys(&["delay", "impedance", "loss"])?;
    let ohms = item.optional("impedance", |item| item.quantity(Some(Dimension::Impedance)))?;
    Ok(Line {
        delay: item.require("delay")?.quantity(Some(Dimension::Time))?,
        impedance: ohms.unwrap_or(Line::default().impedance),
        loss: item.optional("loss", Item::number)?.unwrap_or(0.0),
    })
}
