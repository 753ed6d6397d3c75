//! Precisions of the form `M (M^-1 (a M + b K))^order`, where one parameter sets `a` and `b`.

use std::f64::consts::PI;

use rheplicant::Field;

use crate::error::require;
use crate::{Geometry, Result, Sparse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Law {
    Car,
    Leroux,
    /// By its length, and not scaled.
    Wiener,
    /// By its range, in this many dimensions, and scaled to a variance of 1.
    Matern(usize),
}

#[derive(Debug)]
pub(crate) struct Pencil {
    law: Law,
    pub order: usize,
    pub mass: Vec<f64>,
    pub stiffness: Sparse,
}

impl Pencil {
    pub fn new(geometry: &Geometry, law: Law, order: usize) -> Result<Self> {
        require((1..=4).contains(&order), "the order", order, "between 1 and 4")?;
        let is_graph = matches!(law, Law::Car | Law::Leroux);
        let geometry = if is_graph { geometry.unweighted() } else { geometry.clone() };
        let (mut mass, stiffness) = (geometry.weights().to_vec(), geometry.stiffness());
        if law == Law::Car {
            mass = (0..mass.len()).map(|i| stiffness.at(i, i)).collect();
        }
        if let Some(cell) = mass.iter().position(|&weight| weight == 0.0) {
            let expected = "next to another under a CAR prior; use Leroux's, or Besag's";
            require(false, &format!("cell {cell}"), "alone", expected)?;
        }
        Ok(Self { law, order, mass, stiffness })
    }

    pub fn check(&self, value: f64) -> rheplicant::Result<()> {
        match self.law {
            Law::Car => require(value.abs() < 1.0, "rho", value, "between -1 and 1"),
            Law::Leroux => {
                require((0.0..1.0).contains(&value), "mixing", value, "from 0 to under 1")
            }
            Law::Wiener => rheplicant::Error::require_positive("the length", value).map(drop),
            Law::Matern(_) => rheplicant::Error::require_positive("the range", value).map(drop),
        }
    }

    /// `a` and `b`.
    pub fn coefficients(&self, parameter: &Field) -> [Field; 2] {
        let dimension = match self.law {
            Law::Car | Law::Leroux => return [1.0 - parameter, parameter.clone()],
            Law::Wiener => return [Field::scalar(1.0), parameter.square()],
            Law::Matern(dimension) => dimension as f64,
        };
        let order = self.order as f64;
        let length = parameter / (8.0 * order - 4.0 * dimension).sqrt();
        // The variance at a length of 1: Gamma(order - d/2) / Gamma(order) / (4 pi)^(d/2).
        let variance = match dimension {
            1.0 => (1..self.order).map(|k| 1.0 - 0.5 / k as f64).product::<f64>() / 2.0,
            _ => 0.25 / (PI * (order - 1.0)),
        };
        let scale = ((length.ln() * -dimension + variance.ln()) / order).exp();
        [scale.clone(), scale * length.square()]
    }

    /// The precision of order 1: `R = a M + b K`.
    pub fn first(&self, value: f64) -> Result<Sparse> {
        let [a, b] = self.coefficients(&Field::scalar(value)).map(|field| field.to_array());
        let (a, b) = (a?.at(0, 0), b?.at(0, 0));
        let mass = Sparse::diagonal(self.mass.iter().map(|weight| a * weight));
        Ok(mass.plus(&self.stiffness.clone().scaled(b)))
    }

    /// Roughly the condition number of `M^-1 R`: its top eigenvalue over that of a constant field.
    pub fn condition(&self, value: f64) -> Result<f64> {
        let [a, b] = self.coefficients(&Field::scalar(value));
        let trace: f64 = (0..self.mass.len()).map(|i| self.stiffness.at(i, i)).sum();
        let top = 2.0 * trace / self.mass.iter().sum::<f64>();
        Ok(1.0 + top * (b / a).to_array()?.at(0, 0).abs())
    }

    pub fn precision(&self, value: f64) -> Result<Sparse> {
        let first = self.first(value)?;
        let step = Sparse::diagonal(self.mass.iter().map(|weight| weight.recip())).times(&first);
        Ok((1..self.order).fold(first, |power, _| power.times(&step)))
    }
}
