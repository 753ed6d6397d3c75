//! Data files: delimited text, NumPy arrays and RHINO recordings.

mod cells;
mod columns;
pub mod facts;
mod header;
mod kind;
mod matrix;
pub mod npy;
mod rhino;
pub mod sphere;
mod survey;
mod table;
mod waterfall;

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rheplicant::{Array, Dimension, Mask, Shape, Switch};

pub use cells::lines;
use columns::Heading;
pub use columns::{Column, Role};
pub use kind::Kind;
pub use rhino::RhinoRequest;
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
    pub rhino: Option<RhinoRequest>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            columns: Role::ALL.map(|role| Column { role, name: None, unit: None }).into(),
            flags: None,
            weights: None,
            rhino: None,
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
    /// For each label, a temperature in kelvin at every sample.
    pub thermistors: IndexMap<String, Vec<f64>>,
    /// The Unix time at which `time` is zero.
    pub epoch: Option<f64>,
}

impl Recording {
    pub fn read(path: &Path, request: &Request) -> Result<Self> {
        let bare =
            |values| Self { path: path.into(), values: request.scaled(values), ..Self::default() };
        let kind = Kind::of(path)?;
        if kind != Kind::Hdf5 && request.rhino.is_some() {
            notice(path, "it is not a RHINO recording, so [data.rhino] does not apply");
        }
        let text = match kind {
            Kind::Array => return npy::read(path).map(bare),
            Kind::Hdf5 => return rhino::read(path, request),
            Kind::Table => read_numbers(path)?,
            other => return Err(other.misplaced(path, "a table, a .npy file or a RHINO recording")),
        };
        let named = request.columns.iter().any(|column| column.name.is_some());
        match Table::with_header(path, &text, &request.columns, &[Role::Freq, Role::Value]) {
            Ok(table) => waterfall::gather(path, &table),
            Err(missing) if named || !cells::starts_with_numbers(&text) => Err(missing),
            Err(_) => matrix::read(path, &text).map(bare),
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
    fn unit(&self, role: Role) -> Option<f64> {
        self.columns.iter().find(|column| column.role == role)?.unit
    }

    /// Values that have no unit of their own, in base units.
    fn scaled(&self, values: Array) -> Array {
        match self.unit(Role::Value) {
            Some(unit) if unit != 1.0 => values.map(|value| value * unit),
            _ => values,
        }
    }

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
    match (Kind::of(path)?, column) {
        (Kind::Array, None) => npy::read(path),
        (Kind::Array, Some(_)) => {
            Err(Failure::in_file(path, "a .npy file has no named columns; remove `column`"))
        }
        (Kind::Table, None) => matrix::read(path, &read_numbers(path)?),
        (Kind::Table, Some(name)) => Ok(Array::row(named_column(path, name, unit)?.0)),
        (other, _) => Err(other.misplaced(path, "a table or a .npy file")),
    }
}

/// A column of a table, times the size of whichever of `units` its heading states.
pub fn read_column(path: &Path, name: &str, units: &[(&str, f64)]) -> Result<Vec<f64>> {
    match Kind::of(path)? {
        Kind::Table => (),
        other => return Err(other.misplaced(path, "a table with named columns")),
    }
    let (values, heading) = named_column(path, name, None)?;
    let size = heading.map_or(Ok(1.0), |heading| header::size_among(units, &heading));
    let size = size.map_err(|problem| Failure::in_file(path, problem))?;
    Ok(values.into_iter().map(|value| value * size).collect())
}

/// Whether the heading of a table's column states one of `units`.
pub fn states_unit(path: &Path, name: &str, units: &[&str]) -> Result<bool> {
    let heading = named_column(path, name, None)?.1;
    Ok(heading.is_some_and(|heading| units.iter().any(|unit| heading.states(unit))))
}

fn named_column(
    path: &Path,
    name: &str,
    unit: Option<Dimension>,
) -> Result<(Vec<f64>, Option<Heading>)> {
    let role = [Role::Freq, Role::Time, Role::Value]
        .into_iter()
        .find(|role| role.dimension() == unit)
        .unwrap_or(Role::Weight);
    let (text, wanted) =
        (read_numbers(path)?, [Column { role, name: Some(name.into()), unit: None }]);
    let table = Table::with_header(path, &text, &wanted, &[])?;
    Ok((table.numbers(role, |_| false)?.unwrap_or_default(), table.heading(role).cloned()))
}

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    rheplicant_radio::read_text(path, limit).map_err(Failure::new)
}

/// The text of a table that does not seem cut short.
fn read_numbers(path: &Path) -> Result<String> {
    let text = read_text(path, MAX_TEXT_BYTES)?;
    match rheplicant_radio::cut_short(&text) {
        Some(problem) => Err(Failure::on_line(path, lines(&text).count(), problem)),
        None => Ok(text),
    }
}

/// Tells the user, on standard error, how a file was understood.
pub fn notice(path: &Path, text: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "note: {}: {text}", path.display());
}

fn file_size(path: &Path) -> Result<u64> {
    rheplicant_radio::file_size(path).map_err(Failure::new)
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::in_file(path, format!("cannot read it: {error}; check the path"))
}
