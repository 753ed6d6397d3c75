//! A component's precision, as a sparse matrix over its nodes.
//!
//! Each value of a component is one node, except that a BYM2 value is the sum of two.

use std::sync::Arc;

use rheplicant::Expr;

use super::{Fixed, Pencil};
use crate::error::require;
use crate::sparse::Null;
use crate::{Result, Sparse};

/// The most entries in the precision of a Kronecker product.
const MAX_ENTRIES: usize = 1 << 27;

#[derive(Clone, Debug)]
pub(crate) enum Structure {
    Iid(usize),
    Ar1(usize, Expr),
    Fixed(Arc<Fixed>),
    Pencil(Arc<Pencil>, Expr),
    Bym2(Arc<Fixed>, Expr),
    Product(Box<[Structure; 2]>),
}

impl Structure {
    /// The number of values.
    pub fn size(&self) -> usize {
        match self {
            Self::Iid(size) | Self::Ar1(size, _) => *size,
            Self::Fixed(fixed) | Self::Bym2(fixed, _) => fixed.matrix.shape()[0],
            Self::Pencil(pencil, _) => pencil.mass.len(),
            Self::Product(parts) => parts[0].size() * parts[1].size(),
        }
    }

    pub fn nodes(&self) -> usize {
        match self {
            Self::Bym2(..) => 2 * self.size(),
            Self::Product(parts) => parts[0].nodes() * parts[1].nodes(),
            _ => self.size(),
        }
    }

    pub fn parameters(&self) -> Vec<Expr> {
        match self {
            Self::Iid(_) | Self::Fixed(_) => Vec::new(),
            Self::Ar1(_, one) | Self::Pencil(_, one) | Self::Bym2(_, one) => vec![one.clone()],
            Self::Product(parts) => parts.iter().flat_map(Self::parameters).collect(),
        }
    }

    /// Refuses values of the parameters that make no field.
    pub fn check(&self, values: &[f64]) -> rheplicant::Result<()> {
        match (self, values) {
            (Self::Ar1(..), &[rho]) => require(rho.abs() < 1.0, "rho", rho, "between -1 and 1"),
            (Self::Pencil(pencil, _), &[value]) => pencil.check(value),
            (Self::Bym2(..), &[share]) => {
                require(share > 0.0 && share < 1.0, "mixing", share, "between 0 and 1")
            }
            (Self::Product(parts), _) => {
                let (first, second) = values.split_at(parts[0].parameters().len());
                parts[0].check(first).and(parts[1].check(second))
            }
            _ => Ok(()),
        }
    }

    /// It has the same pattern at all values of the parameters.
    pub fn precision(&self, values: &[f64]) -> Result<Sparse> {
        self.check(values)?;
        Ok(match self {
            Self::Iid(size) => Sparse::identity(*size),
            &Self::Ar1(size, _) => {
                let steps = (1..size).flat_map(|i| [(i, i - 1, -values[0]), (i, i, 1.0)]);
                let steps = Sparse::collect([size; 2], steps.chain([(0, 0, 1.0)]));
                let later = ((1.0 - values[0]) * (1.0 + values[0])).recip();
                steps.gram((0..size).map(|i| if i == 0 { 1.0 } else { later }))
            }
            Self::Fixed(fixed) => fixed.matrix.clone(),
            Self::Pencil(pencil, _) => pencil.precision(values[0])?,
            Self::Bym2(besag, _) => {
                let white = Sparse::identity(self.size()).scaled((1.0 - values[0]).recip());
                Sparse::join([&white, &besag.matrix.clone().scaled(values[0].recip())], [true; 2])
            }
            Self::Product(parts) => {
                let (first, second) = values.split_at(parts[0].parameters().len());
                let [a, b] = [parts[0].precision(first)?, parts[1].precision(second)?];
                let count = a.values().len().saturating_mul(b.values().len());
                let expected = format!("at most {MAX_ENTRIES}; use fewer nodes");
                require(count <= MAX_ENTRIES, "the size of the precision", count, expected)?;
                a.kronecker(&b)
            }
        })
    }

    /// Roughly how much a range or a mixing raises the condition number of that precision.
    pub fn condition(&self, values: &[f64]) -> Result<f64> {
        Ok(match self {
            Self::Pencil(pencil, _) => pencil.condition(values[0])?.powi(pencil.order as i32),
            Self::Product(parts) => {
                let (first, second) = values.split_at(parts[0].parameters().len());
                parts[0].condition(first)? * parts[1].condition(second)?
            }
            _ => 1.0,
        })
    }

    pub fn null(&self) -> Null {
        match self {
            Self::Fixed(fixed) => fixed.null.clone(),
            Self::Bym2(besag, _) => {
                Null::join([(&Null::none(self.size()), 1.0), (&besag.null, 1.0)].into_iter())
            }
            Self::Product(parts) => parts[0].null().kronecker(&parts[1].null()),
            _ => Null::none(self.size()),
        }
    }

    /// From the nodes to the values.
    pub fn readout(&self) -> Sparse {
        match self {
            Self::Bym2(..) => Sparse::join([&Sparse::identity(self.size()); 2], [false, true]),
            Self::Product(parts) => parts[0].readout().kronecker(&parts[1].readout()),
            _ => Sparse::identity(self.size()),
        }
    }
}
