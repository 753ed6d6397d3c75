//! Numbers with units, formulas and profiles, as an experiment file writes them.

use indexmap::IndexMap;
use rheplicant::{Array, Axis, Dimension, Expr, Field, Grid};

use super::document::{Item, Value};
use crate::data::{read_array, states_unit};
use crate::failure::Result;

/// A frequency this low without a unit was almost surely meant in MHz.
pub const LOWEST_BARE_FREQUENCY: f64 = 1e4;

/// Why `formula` cannot be a quantity of this kind, if it is a constant that cannot.
pub fn unit_problem(formula: &Expr, wanted: Option<Dimension>) -> Option<String> {
    match (formula.dimension(), wanted) {
        (Some(found), Some(wanted)) if found != wanted => {
            Some(format!("this needs a unit such as {}, not {}", wanted.symbol(), found.symbol()))
        }
        (Some(_), None) => Some("this is a plain number; leave the unit out".into()),
        (None, Some(Dimension::Frequency)) => {
            let value = formula
                .constant()
                .ok()
                .filter(|&value| value != 0.0 && value.abs() < LOWEST_BARE_FREQUENCY)?;
            Some(format!(
                "{value} has no unit; write \"{value} MHz\", or \"{value} Hz\" if that is meant"
            ))
        }
        _ => None,
    }
}

impl Item {
    pub fn formula(&self) -> Result<Expr> {
        match &self.value {
            Value::Integer(value) => Ok((*value as f64).into()),
            Value::Float(value) => Ok((*value).into()),
            Value::Text(text) => self.blame(text.parse()),
            _ => Err(self.expected("a number, or a formula in quotes")),
        }
    }

    pub fn formula_in(&self, unit: Option<Dimension>) -> Result<Expr> {
        let formula = self.formula()?;
        unit_problem(&formula, unit).map_or(Ok(formula), |problem| Err(self.error(problem)))
    }

    /// One finite number, in base units.
    pub fn quantity(&self, unit: Option<Dimension>) -> Result<f64> {
        let value = self.blame(self.formula_in(unit)?.constant())?;
        if value.is_finite() {
            Ok(value)
        } else {
            Err(self.expected(&format!("a finite number, not {value}")))
        }
    }

    pub fn axis(&self) -> Result<Axis> {
        self.choice(&[("time", Axis::Time), ("freq", Axis::Freq)])
    }

    pub fn number(&self) -> Result<f64> {
        self.quantity(None)
    }

    pub fn list(&self, unit: Option<Dimension>) -> Result<Vec<f64>> {
        if self.each().is_empty() {
            return Err(self.expected("at least one value"));
        }
        self.each().iter().map(|item| item.quantity(unit)).collect()
    }

    /// A list of rows of plain numbers, or the name of a file that holds them.
    pub fn matrix(&self) -> Result<Array> {
        if let Value::Text(_) = self.value {
            return read_array(&self.file()?, None, None);
        }
        let rows = self.each().iter().map(|row| row.list(None)).collect::<Result<Vec<_>>>()?;
        match rows.first().map(Vec::len).filter(|&len| rows.iter().all(|row| row.len() == len)) {
            Some(columns) => self.blame(Array::new([rows.len(), columns], rows.concat())),
            None => {
                Err(self.expected("rows of one length, such as [[1, 0], [0, 1]], or a file's name"))
            }
        }
    }

    /// Finite values from a number, a formula in the grid's names, a list or a file. A list lies
    /// along `axis` unless it names another.
    pub fn values(&self, grid: &Grid, unit: Option<Dimension>, axis: Axis) -> Result<Field> {
        let along = |values: Vec<f64>, axis| {
            if axis == Axis::Time { Field::per_sample(values) } else { Field::per_channel(values) }
        };
        let field = match &self.value {
            Value::List(_) => along(self.list(unit)?, axis),
            Value::Table(_) => {
                self.keys(&["values", "file", "column", "along"])?;
                let named = self.optional("along", Item::axis)?;
                let array = match (self.get("values"), self.get("file")) {
                    (Some(values), None) => Array::row(values.list(unit)?),
                    (None, Some(file)) => {
                        read_array(&file.file()?, self.optional("column", Item::text)?, unit)?
                    }
                    _ => return Err(self.expected("one of `values` and `file`")),
                };
                if array.shape().contains(&1) {
                    along(array.into_values(), named.unwrap_or(axis))
                } else {
                    Field::per_cell(array)
                }
            }
            _ => self.blame(self.formula_in(unit)?.eval(&IndexMap::new(), Some(grid)))?,
        };
        let array = self.blame(field.to_array())?;
        match array.values().iter().position(|value| !value.is_finite()) {
            Some(index) => Err(self.error(format!(
                "value {index} is {}; every value must be finite",
                array.values()[index]
            ))),
            None => Ok(field),
        }
    }

    /// Refuses a table's column whose heading states one of `units`, since it must be `wanted`.
    pub fn refuse_units(&self, units: &[&str], wanted: &str) -> Result<()> {
        match (self.get("file"), self.get("column")) {
            (Some(file), Some(column)) if states_unit(&file.file()?, column.text()?, units)? => {
                Err(column.error(format!(
                    "its heading states another unit, but this must be {wanted}; convert the column"
                )))
            }
            _ => Ok(()),
        }
    }

    /// As `values`, and they must fit the grid.
    pub fn field(&self, grid: &Grid, unit: Option<Dimension>, axis: Axis) -> Result<Field> {
        let field = self.values(grid, unit, axis)?;
        self.blame(field.check("this", grid.shape())).map(|()| field)
    }
}
