//! The folder of one night's measurements: finds its files, and reads each table once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::numbered::Numbered;
use crate::experiment::Item;
use crate::failure::Result;

pub struct Folder {
    /// Without it, names are relative to the experiment file.
    path: Option<PathBuf>,
    /// The size of the unit of frequency in tables that state none.
    pub freq_unit: Option<f64>,
    tables: HashMap<PathBuf, Numbered>,
    /// What the readers said of the files.
    pub notes: Vec<String>,
}

impl Folder {
    pub fn new(path: Option<PathBuf>, freq_unit: Option<f64>) -> Self {
        Self { path, freq_unit, tables: HashMap::new(), notes: Vec::new() }
    }

    /// The file that `item` names. In its last part, `*` and `?` must pick out one file.
    pub fn file(&self, item: &Item) -> Result<PathBuf> {
        let path = match &self.path {
            Some(folder) => folder.join(item.text()?),
            None => item.file()?,
        };
        if path.exists() {
            return Ok(path);
        }
        let pattern = path.file_name().unwrap_or_default().to_string_lossy();
        let parent = Path::new(".").join(&path).with_file_name("");
        let names = std::fs::read_dir(parent).into_iter().flatten().flatten();
        let mut found: Vec<_> = names
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with('.') && matches(&pattern, name))
            .collect();
        found.sort();
        match &found[..] {
            [name] => Ok(path.with_file_name(name)),
            [] => Err(item.error(format!(
                "there is no file {}; correct the name, or give its folder with --data",
                path.display()
            ))),
            [first, second, ..] => Err(item.error(format!(
                "{} files match, such as `{first}` and `{second}`; write more of the name",
                found.len()
            ))),
        }
    }

    /// The table that `file` names, and its frequencies in hertz from the column `freq`, or the first.
    pub fn table(&mut self, file: &Item, freq: Option<&Item>) -> Result<(&Numbered, Vec<f64>)> {
        let unit = self.freq_unit.ok_or_else(|| {
            file.error("numbered columns have no units; add freq_unit = \"MHz\" to [calibration]")
        })?;
        let path = self.file(file)?;
        if !self.tables.contains_key(&path) {
            self.tables.insert(path.clone(), Numbered::read(&path)?);
        }
        let table = &self.tables[&path];
        Ok((table, table.frequencies(freq.map_or(Ok(1), Item::whole)?, unit)?))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    // Whether the pattern so far matches each leading part of the name.
    let mut reached: Vec<_> = (0..=name.chars().count()).map(|len| len == 0).collect();
    for wanted in pattern.chars() {
        let mut next = vec![reached[0] && wanted == '*'];
        for (at, found) in name.chars().enumerate() {
            next.push(match wanted {
                '*' => next[at] || reached[at + 1],
                _ => reached[at] && (wanted == '?' || wanted == found),
            });
        }
        reached = next;
    }
    reached.last() == Some(&true)
}
