//! `rheplicant inspect`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use rheplicant_campaign::Archive;
use serde_json::{Value, json};

use crate::data::{self, Kind};
use crate::experiment::Item;
use crate::failure::{Failure, Result};
use crate::output::say;

/// A longer list of numbers is left to `--json`.
const LONGEST: usize = 16;

#[derive(Args)]
pub struct Inspect {
    /// A Touchstone, RHINO, HEALPix, CST, table, .npy, weights, experiment, archive or result file, or a folder
    path: PathBuf,
    /// Print JSON, with every value of a sweep
    #[arg(long)]
    json: bool,
    /// The tuning of an early RHINO file that has several, counting from 0
    #[arg(long, value_name = "N")]
    tuning: Option<usize>,
}

impl Inspect {
    pub fn execute(self) -> Result<ExitCode> {
        let facts = if self.path.is_dir() { folder(&self.path)? } else { self.file()? };
        if self.json {
            say(facts);
        } else {
            let mut text = self.path.display().to_string();
            outline(&facts, 1, &mut text);
            say(text);
        }
        Ok(ExitCode::SUCCESS)
    }

    fn file(&self) -> Result<Value> {
        if Archive::is_archive(&self.path) {
            return Ok(super::campaign::facts(&Archive::read(&self.path).map_err(Failure::new)?));
        }
        let (path, kind) = (&*self.path, Kind::of(&self.path)?);
        let own = match kind {
            Kind::Touchstone => data::facts::touchstone(path, self.json)?,
            Kind::Hdf5 => data::facts::hdf5(path, self.tuning)?,
            Kind::Array => data::facts::array(path)?,
            Kind::Table => data::facts::table(path)?,
            Kind::Weights => rheplicant_learn::describe_weights(path).map_err(Failure::new)?,
            Kind::Maps => data::sphere::maps(path)?,
            Kind::FarField => data::sphere::far_field(path)?,
            Kind::Json => data::facts::result(path)?,
            Kind::Experiment => experiment(path)?,
            Kind::Report => json!({ "notices": ["open it in a browser"] }),
        };
        let mut facts = json!({ "kind": kind.name() });
        if let (Value::Object(facts), Value::Object(own)) = (&mut facts, own) {
            facts.extend(own);
        }
        Ok(facts)
    }
}

fn folder(path: &Path) -> Result<Value> {
    let entries = std::fs::read_dir(path).map_err(|error| Failure::in_file(path, error))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let file = |path: &PathBuf| {
        let kind =
            if path.is_dir() { "folder" } else { Kind::of(path).map_or("other", Kind::name) };
        (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), kind)
    };
    Ok(json!({ "kind": "folder", "files": paths.iter().map(file).collect::<Value>() }))
}

fn experiment(path: &Path) -> Result<Value> {
    let document = Item::read(path)?;
    let section = |(name, item): (&String, &Item)| {
        let keys = item.entries().into_iter().flat_map(|entries| entries.keys().cloned());
        (name.clone(), keys.collect::<Value>())
    };
    let sections: Value = document.entries()?.iter().map(section).collect();
    Ok(json!({ "sections": sections, "notices": ["`rheplicant check` validates it"] }))
}

/// One indented line for each fact.
fn outline(facts: &Value, depth: usize, text: &mut String) {
    let entries: Vec<_> = match facts {
        Value::Object(entries) => entries.iter().map(|(key, v)| (format!("{key}:"), v)).collect(),
        Value::Array(items) => (1..).zip(items).map(|(n, item)| (format!("{n}."), item)).collect(),
        _ => Vec::new(),
    };
    let is_prose = |item: &Value| item.as_str().is_some_and(|text| text.contains(' '));
    for (label, value) in entries {
        let line = match value {
            Value::Null => continue,
            Value::Array(items) if items.is_empty() => continue,
            Value::Array(items) if items.iter().any(|item| item.is_object() || is_prose(item)) => {
                None
            }
            Value::Array(items) if items.len() > LONGEST && !items[0].is_string() => {
                Some(format!("{} values", items.len()))
            }
            Value::Array(items) => Some(items.iter().map(plain).collect::<Vec<_>>().join(", ")),
            Value::Object(_) => None,
            other => Some(plain(other)),
        };
        *text += &format!("\n{:indent$}{label}", "", indent = 2 * depth);
        match line {
            Some(line) => *text += &format!(" {line}"),
            None => outline(value, depth + 1, text),
        }
    }
}

fn plain(value: &Value) -> String {
    match value {
        // A file's own text must not be able to steer the terminal.
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(items) if items.len() > LONGEST => format!("[{} values]", items.len()),
        other => other.to_string().trim_end_matches(".0").into(),
    }
}
