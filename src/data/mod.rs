//! Data files: delimited text and NumPy arrays.

mod columns;
pub mod npy;
mod table;
mod waterfall;

use std::fs;
use std::path::{Path, PathBuf};

use rheplicant::{Array, Dimension, Mask, Shape, Switch};

pub use columns::{Column, Role};
use table::Table;

use crate::failure::{Failure, Result};

/// Text past this size takes minutes to read, and belongs in a `.npy` file.
const MAX_TEXT_BYTES: u64 = 2 << 30;

/// How to read a data file.
pub struct Request {
    /// One for each role.
    pub columns: Vec<Column>,
    pub flags: Option<PathBuf>,
    pub weights: Option<PathBuf>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            columns: Role::ALL.map(|role| Column { role, name: None, unit: None }).into(),
            flags: None,
            weights: None,
        }
    }
}

/// Observed data, in base units, with whatever else its file tells.
#[derive(Default)]
pub struct Recording {
    pub path: PathBuf,
    pub values: Array,
    pub time: Option<Vec<f64>>,
    pub freq: Option<Vec<f64>>,
    pub switch: Option<Switch>,
    pub sigma: Option<Array>,
    pub weights: Option<Array>,
    pub flags: Vec<Mask>,
    /// Whether the samples, and the channels, had to be sorted.
    pub reordered: [bool; 2],
    /// The headings of the columns that were not read.
    pub unused: Vec<String>,
}

impl Recording {
    pub fn read(path: &Path, request: &Request) -> Result<Self> {
        let bare = |values: Array| {
            let unit = request
                .columns
                .iter()
                .find(|column| column.role == Role::Value)
                .and_then(|column| column.unit);
            Self {
                path: path.into(),
                values: unit.map_or(values.clone(), |unit| values.map(|value| value * unit)),
                ..Self::default()
            }
        };
        if npy::is_npy(path) {
            return npy::read(path).map(bare);
        }
        let text = read_text(path, MAX_TEXT_BYTES)?;
        let named = request.columns.iter().any(|column| column.name.is_some());
        match Table::with_header(path, &text, &request.columns, &[Role::Freq, Role::Value]) {
            Ok(table) => waterfall::gather(path, &table),
            Err(missing) if named || !table::starts_with_numbers(&text) => Err(missing),
            Err(_) => table::matrix(path, &text).map(bare),
        }
    }

    /// Checks the data against the grid.
    pub fn fitted_to(self, shape: Shape, request: &Request) -> Result<Self> {
        if let (Some(path), Some(_)) = (&request.weights, &self.weights) {
            return Err(Failure::in_file(
                path,
                "the data file has weights of its own; keep one set",
            ));
        }
        Ok(Self { values: on_grid(self.values, shape, &self.path, false)?, ..self })
    }
}

impl Request {
    /// The flags and the weights that have files of their own.
    pub fn side_files(&self, shape: Shape) -> Result<(Option<Mask>, Option<Array>)> {
        let read = |path: &PathBuf| on_grid(read_array(path, None, None)?, shape, path, true);
        let mask =
            |flags: Array| Mask::from_fn(shape, |sample, channel| flags.at(sample, channel) != 0.0);
        Ok((
            self.flags.as_ref().map(read).transpose()?.map(mask),
            self.weights.as_ref().map(read).transpose()?,
        ))
    }
}

/// A list of values is a spectrum, unless the grid has one channel. With `repeat`, a spectrum may
/// stand for every sample, and a time series for every channel.
fn on_grid(array: Array, shape: Shape, path: &Path, repeat: bool) -> Result<Array> {
    let [rows, columns] = array.shape();
    let is_list = rows.min(columns) == 1;
    match rows * columns {
        _ if array.shape() == shape => Ok(array),
        len if is_list
            && len == shape[1]
            && (shape[0] == 1 || (repeat && (rows == 1 || len != shape[0]))) =>
        {
            Ok(Array::row(array.into_values()))
        }
        len if is_list && len == shape[0] && (shape[1] == 1 || repeat) => {
            Ok(Array::column(array.into_values()))
        }
        _ => {
            let remedy = if [columns, rows] == shape {
                "transpose it"
            } else {
                "correct [grid], or the file"
            };
            let problem = format!(
                "it holds {rows} x {columns} values, but the grid is {} samples by {} channels",
                shape[0], shape[1]
            );
            Err(Failure::in_file(path, format!("{problem}; {remedy}")))
        }
    }
}

/// A whole file of numbers, or one named `column` of a table, whose header may give a `unit`.
pub fn read_array(path: &Path, column: Option<&str>, unit: Option<Dimension>) -> Result<Array> {
    match (npy::is_npy(path), column) {
        (true, None) => npy::read(path),
        (true, Some(_)) => {
            Err(Failure::in_file(path, "a .npy file has no named columns; remove `column`"))
        }
        (false, None) => table::matrix(path, &read_text(path, MAX_TEXT_BYTES)?),
        (false, Some(name)) => {
            let role = [Role::Freq, Role::Time, Role::Value]
                .into_iter()
                .find(|role| role.dimension() == unit)
                .unwrap_or(Role::Weight);
            let (text, wanted) = (
                read_text(path, MAX_TEXT_BYTES)?,
                [Column { role, name: Some(name.into()), unit: None }],
            );
            let table = Table::with_header(path, &text, &wanted, &[])?;
            Ok(Array::row(table.numbers(role, |_| false)?.unwrap_or_default()))
        }
    }
}

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let size = file_size(path)?;
    if size > limit {
        return Err(Failure::in_file(
            path,
            format!(
                "it has {size} bytes, and the limit is {limit}; keep large arrays in .npy files"
            ),
        ));
    }
    let bytes = fs::read(path).map_err(|error| unreadable(path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn file_size(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path).map_err(|error| unreadable(path, error))?;
    if metadata.is_file() {
        Ok(metadata.len())
    } else {
        Err(unreadable(path, "it is not a regular file"))
    }
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::in_file(path, format!("cannot read it: {error}; check the path"))
}
