//! Smooth functions of time or frequency as a few coefficients.

use std::f64::consts::TAU;
use std::str::FromStr;

use faer::MatRef;

use crate::grid::unit_range;
use crate::{Array, Error, Field, Result, linspace};

/// A family of functions. The first is 1 in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Legendre polynomials on -1 to 1, with `P(1) = 1`.
    Legendre,
    /// Powers on -1 to 1. Far worse conditioned than Legendre's, for the same span.
    Polynomial,
    /// `1, cos 2 pi x, sin 2 pi x, cos 4 pi x, ...` over one period, its end left out.
    Fourier,
}

impl FromStr for Basis {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "legendre" => Ok(Self::Legendre),
            "polynomial" => Ok(Self::Polynomial),
            "fourier" => Ok(Self::Fourier),
            _ => Err(Error::unknown("basis", name, ["legendre", "polynomial", "fourier"])),
        }
    }
}

impl Basis {
    /// A row for each of `samples` evenly spaced points, and a column for each of `count` functions.
    pub fn matrix(self, samples: usize, count: usize) -> Result<Array> {
        self.matrix_at(&linspace(-1.0, 1.0, samples), count)
    }

    /// As [`matrix`](Self::matrix), at real coordinates, so that it stays smooth across gaps.
    pub fn matrix_at(self, coordinates: &[f64], count: usize) -> Result<Array> {
        let samples = coordinates.len();
        if !(1..=samples).contains(&count) {
            let expected = format!("between 1 and the number of points, {samples}");
            return Err(Error::setting("the number of basis functions", count, expected));
        }
        let (x, mut last) = (unit_range(coordinates), [0.0; 2]);
        Ok(Array::from_fn([samples, count], |row, k| {
            let (x, order) = (x[row], k as f64);
            let phase =
                || TAU * k.div_ceil(2) as f64 * (x + 1.0) / 2.0 * (1.0 - 1.0 / samples as f64);
            let value = match self {
                _ if k == 0 => 1.0,
                Self::Legendre => {
                    ((2.0 * order - 1.0) * x * last[1] - (order - 1.0) * last[0]) / order
                }
                Self::Polynomial => x * last[1],
                Self::Fourier if k % 2 == 1 => phase().cos(),
                Self::Fourier => phase().sin(),
            };
            last = [last[1], value];
            value
        }))
    }
}

/// A basis for a waterfall: the products of functions of time and functions of frequency.
#[derive(Clone, Debug, PartialEq)]
pub struct SeparableBasis {
    time: Array,
    freq: Array,
}

impl SeparableBasis {
    /// From two basis matrices, each with a row for each point and no more columns than rows.
    pub fn new(time: Array, freq: Array) -> Result<Self> {
        for (name, [rows, columns]) in
            [("the time basis", time.shape()), ("the frequency basis", freq.shape())]
        {
            if !(1..=rows).contains(&columns) {
                return Err(Error::shape(
                    name,
                    format!("{rows} x {columns}"),
                    "non-empty and no wider than it is tall",
                ));
            }
        }
        Ok(Self { time, freq })
    }

    /// The waterfall `time * coefficients * freq^T`.
    pub fn expand(&self, coefficients: &Field) -> Result<Field> {
        self.check("the coefficient matrix", coefficients.shape(), 1)?;
        let [time, freq] = [&self.time, &self.freq].map(|basis| Field::from(basis.clone()));
        Ok(time.matmul(coefficients).matmul(&freq.transpose()))
    }

    /// The least-squares coefficients of a waterfall.
    pub fn fit(&self, values: &Array) -> Result<Array> {
        self.check("the waterfall", values.shape(), 0)?;
        let inverse = |basis| {
            let svd = view(basis)
                .thin_svd()
                .map_err(|_| Error::setting("a basis matrix", "not finite", "finite"))?;
            Ok::<_, Error>(svd.pseudoinverse())
        };
        let coefficients = inverse(&self.time)? * view(values) * inverse(&self.freq)?.transpose();
        Ok(Array::from_fn([coefficients.nrows(), coefficients.ncols()], |i, j| {
            coefficients[(i, j)]
        }))
    }

    fn check(&self, name: &str, [rows, columns]: [usize; 2], axis: usize) -> Result<()> {
        let (time, freq) = (self.time.shape()[axis], self.freq.shape()[axis]);
        if (rows, columns) == (time, freq) {
            return Ok(());
        }
        Err(Error::shape(name, format!("{rows} x {columns}"), format!("{time} x {freq}")))
    }
}

fn view(array: &Array) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice(array.values(), array.shape()[0], array.shape()[1])
}
