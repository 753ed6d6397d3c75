//! The fixed maps between physical values and the numbers of order 1 that a network sees.

use rheplicant::{Array, Field, Result, State, math};
use serde::{Deserialize, Serialize};

use crate::error::require;

/// How far past an interval's ends, in its half-widths, rounding may carry a value.
const SLACK: f64 = 1e-9;

/// The values of one input that a network is trained on. It sees them as -1 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The least.
    pub low: f64,
    /// The greatest.
    pub high: f64,
}

impl From<[f64; 2]> for Interval {
    fn from([low, high]: [f64; 2]) -> Self {
        Self { low, high }
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {}", self.low, self.high)
    }
}

impl Interval {
    /// The least interval that holds these values.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Self {
        rheplicant::slices::extent(values).into()
    }

    /// Refuses an interval that is empty or not finite. `name` is that of the input.
    pub fn check(&self, name: &str) -> Result<()> {
        let (width, name) = (self.high - self.low, format!("the range of `{name}`"));
        require(width > 0.0 && width.is_finite(), &name, self, "finite, with its low end first")
    }

    /// The value that a network sees as `unit`.
    pub(crate) fn at(&self, unit: f64) -> f64 {
        self.low + 0.5 * (unit + 1.0) * (self.high - self.low)
    }

    pub(crate) fn unit(&self, values: &Field) -> Field {
        (values - self.low) * (2.0 / (self.high - self.low)) - 1.0
    }

    /// As `unit`, with an error for a value outside. An engine, which must not stop there, gets NaN.
    pub(crate) fn unit_inside(&self, name: &str, values: &Field, state: &State) -> Result<Field> {
        let unit = self.unit(values);
        if state.checks_values()
            && let Some(at) = unit.to_array()?.values().iter().position(|x| x.abs() > 1.0 + SLACK)
        {
            let expected = format!("within {self}, the network's range; train it on a wider one");
            require(false, name, values.to_array()?.values()[at], expected)?;
        }
        Ok(unit.map(|x| math::fill(x.clone(), x.abs().greater_elem(1.0 + SLACK), f64::NAN)))
    }
}

/// The mean and standard deviation of each column of a table. A deviation of zero becomes 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub mean: Vec<f64>,
    pub sd: Vec<f64>,
}

impl Moments {
    pub fn of(table: &Array) -> Self {
        let [rows, columns] = table.shape();
        let average = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = vec![0.0; columns];
            for row in table.values().chunks(columns) {
                sums.iter_mut().zip(row).enumerate().for_each(|(i, (sum, &x))| *sum += term(i, x));
            }
            sums.into_iter().map(|sum| sum / rows as f64)
        };
        // Taken about the first row, the mean of a constant column is exact.
        let first = table.row_values(0);
        let mean: Vec<_> = average(&|i, x| x - first[i]).zip(first).map(|(a, b)| a + b).collect();
        let sd = average(&|i, x| (x - mean[i]).powi(2));
        let sd = sd.map(|variance| if variance > 0.0 { variance.sqrt() } else { 1.0 }).collect();
        Self { mean, sd }
    }

    pub fn standardise(&self, table: &Array) -> Array {
        Array::from_fn(table.shape(), |row, i| (table.at(row, i) - self.mean[i]) / self.sd[i])
    }

    /// Refuses stored moments that are not those of `len` columns.
    pub fn check(&self, name: &str, len: usize) -> Result<()> {
        let fits = [self.mean.len(), self.sd.len()] == [len; 2] && self.sd.iter().all(|&s| s > 0.0);
        require(fits, name, "damaged", format!("{len} means and as many widths above zero"))
    }
}
