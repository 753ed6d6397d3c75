//! The settings that a night's term depends on, in a form that layout and spelling do not change.
//!
//! Archives store it, so it must not change. It leaves out the engine, the priors that are applied
//! later, the values that latents replace, and what may differ from night to night.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rheplicant::Grid;
use rheplicant_campaign::Digest;

use super::{SECTION, table};
use crate::experiment::document::{Item, Value};
use crate::failure::{Failure, Result};

pub type Settings = BTreeMap<String, String>;

pub const FREQ: &str = "grid.freq";
/// The keys of the point at which the noise is frozen.
pub const REFERENCE: &str = "reference.";

const PATHS: &[&str] = &[
    "twin",
    "environment",
    "site.latitude",
    "site.longitude",
    "grid.switch",
    "grid.dwell",
    "grid.temperature",
    "fit.without",
    "fit.sigma",
    "fit.radiometer",
    "fit.correlation",
    "campaign.templates",
    "campaign.freeze_noise",
    "campaign.basis.support",
    "campaign.basis.size",
    "campaign.basis.method",
    "campaign.basis.bank",
];

/// `document` is as it was written, with no thermistor's readings in it.
pub fn settings(document: &Item, grid: &Grid) -> Result<Settings> {
    let path =
        |(product, file): (&String, &Item)| Ok((file.file()?.canonicalize().ok(), product.clone()));
    let inputs = table(document, "inputs")?.into_iter().map(path).collect::<Result<_>>()?;
    let mut walk = Walk { inputs, found: Settings::new() };
    for &path in PATHS {
        let item = path.split('.').try_fold(document, |item, key| item.get(key));
        item.map(|item| walk.visit(path, item)).transpose()?;
    }
    let mut replaced = Vec::new();
    for (name, latent) in document.require("latents")?.entries()? {
        for (key, item) in ["into", "bind"].iter().filter_map(|key| Some((key, latent.get(key)?))) {
            walk.visit(&format!("latents.{name}.{key}"), item)?;
        }
        let bound = format!("latents.{name}.bind.");
        replaced
            .extend(walk.found.keys().filter_map(|key| key.strip_prefix(&bound)).map(String::from));
        replaced
            .extend(latent.optional("into", Item::texts)?.into_iter().flatten().map(String::from));
    }
    let removed =
        document.get("fit").and_then(|fit| fit.get("without")).map(Item::texts).transpose()?;
    replaced
        .extend(removed.into_iter().flatten().filter(|&node| node != "noise").map(String::from));
    // A key above a parameter that has a plain value is short for that parameter.
    let within = |inner: &str, outer: &str| format!("{inner}.").starts_with(&format!("{outer}."));
    walk.found.retain(|key, _| {
        let Some(key) = key.strip_prefix("twin.") else { return true };
        !replaced.iter().any(|path| within(key, path) || within(path, key))
    });
    walk.found.retain(|key, value| *key != format!("{SECTION}.freeze_noise") || value != "false");
    walk.found.insert(FREQ.into(), channels(grid));
    Ok(walk.found)
}

pub fn channels(grid: &Grid) -> String {
    numbers(grid.freq())
}

pub fn numbers(values: &[f64]) -> String {
    list(values.iter().map(|&value| number(value)).collect())
}

/// To 13 figures, since a formula may round otherwise on another machine.
fn number(value: f64) -> String {
    format!("{value:.12e}").parse().unwrap_or(value).to_string()
}

fn list(items: Vec<String>) -> String {
    match &items[..] {
        [only] => only.clone(),
        [first, .., last] if items.len() > 8 => {
            let digest = Digest::default().bytes(items.join(",").as_bytes()).to_string();
            format!("{} values from {first} to {last} ({})", items.len(), &digest[..16])
        }
        _ => format!("[{}]", items.join(", ")),
    }
}

/// The hash of a file, or of the files in a folder.
pub fn contents(path: &Path) -> Result<String> {
    let read = || {
        let mut files = match path.is_dir() {
            true => {
                path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?
            }
            false => path.metadata().map(|_| vec![path.to_owned()])?,
        };
        files.sort();
        let mut files = files.iter().filter(|file| file.is_file());
        files.try_fold(Digest::default(), |digest, file| digest.read(std::fs::File::open(file)?))
    };
    let unreadable =
        |error| Failure::in_file(path, format!("cannot read it: {error}; check the path"));
    read().map(|digest| digest.to_string()).map_err(unreadable)
}

struct Walk {
    /// The files that each night records for itself, with the names of their products.
    inputs: Vec<(Option<PathBuf>, String)>,
    found: Settings,
}

impl Walk {
    fn visit(&mut self, path: &str, item: &Item) -> Result<()> {
        let is_plain = |item: &Item| !matches!(item.value, Value::Table(_) | Value::List(_));
        match &item.value {
            Value::Table(entries) if entries.is_empty() => {
                _ = self.found.insert(path.into(), "{}".into())
            }
            Value::Table(entries) => entries
                .iter()
                .try_for_each(|(key, item)| self.visit(&format!("{path}.{key}"), item))?,
            Value::List(items) if !items.iter().all(is_plain) => (items.iter().zip(1..))
                .try_for_each(|(item, n)| self.visit(&format!("{path}.{n}"), item))?,
            _ => {
                let each = item.each().iter().map(|item| self.plain(path, item));
                let mut each = each.collect::<Result<Vec<_>>>()?;
                if path == "fit.without" {
                    each.sort();
                }
                self.found.insert(path.into(), list(each));
            }
        }
        Ok(())
    }

    fn plain(&self, path: &str, item: &Item) -> Result<String> {
        if let Ok(value) = item.formula().and_then(|formula| item.blame(formula.constant())) {
            return Ok(number(value));
        }
        let Ok(text) = item.text() else { return Ok(item.boolean()?.to_string()) };
        // A bare word, such as a switch position, is no file even if one has that name.
        let is_file =
            text.contains(['.', '/']) || [".file", ".folder"].iter().any(|key| path.ends_with(key));
        let file = item.file()?.canonicalize().ok().filter(|_| is_file);
        Ok(match (&file, self.inputs.iter().find(|input| input.0 == file)) {
            (Some(_), Some((_, product))) => format!("the input `{product}`"),
            (Some(file), None) => format!("a file with the hash {}", &contents(file)?[..16]),
            (None, _) => text.split_whitespace().collect(),
        })
    }
}
