//! Small formulas, for bindings, the arguments of priors and the profiles in experiment files.

mod eval;
mod parse;
mod substitute;
mod units;

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

pub use units::{Dimension, unit};

use crate::{Array, Field};

/// A formula in numbers, named values and the grid's `t` (s), `freq` (Hz) and `x` (-1 to 1 across
/// the band).
///
/// Build one with [`var`] and arithmetic, or parse one: `"exp(log_amp) * (freq / 70 MHz)^-2.5"`.
#[derive(Clone, Debug)]
pub struct Expr(Arc<Term>);

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a tensor is large, and few of these exist")]
enum Term {
    /// In seconds, hertz, kelvin, metres or ohms, with the kind of unit it was written in.
    Number(f64, Option<Dimension>),
    Values(Field),
    Name(String),
    /// An operator is a function whose name is its sign.
    Call(String, Vec<Expr>),
    Element(Expr, usize),
}

/// The value called `name`.
pub fn var(name: &str) -> Expr {
    Expr(Arc::new(Term::Name(name.into())))
}

impl Expr {
    /// A function of the formula language, by name, applied to `args`.
    pub fn call(function: &str, args: impl Into<Vec<Expr>>) -> Self {
        Self(Arc::new(Term::Call(function.into(), args.into())))
    }

    /// The exponential.
    pub fn exp(self) -> Self {
        Self::call("exp", [self])
    }

    /// The natural logarithm.
    pub fn ln(self) -> Self {
        Self::call("ln", [self])
    }

    /// This to a power.
    pub fn pow(self, exponent: impl Into<Expr>) -> Self {
        Self::call("^", [self, exponent.into()])
    }

    /// The element at a row-major `index`, counted from 0.
    pub fn element(self, index: usize) -> Self {
        Self(Arc::new(Term::Element(self, index)))
    }

    /// The function's name and arguments, if the formula is one call.
    pub fn as_call(&self) -> Option<(&str, &[Expr])> {
        match &*self.0 {
            Term::Call(name, args) => Some((name, args)),
            _ => None,
        }
    }

    /// The name, if the formula is nothing else.
    pub fn as_name(&self) -> Option<&str> {
        match &*self.0 {
            Term::Name(name) => Some(name),
            _ => None,
        }
    }

    /// What the unit measures, if the formula is one number with a unit.
    pub fn dimension(&self) -> Option<Dimension> {
        match &*self.0 {
            Term::Number(_, dimension) => *dimension,
            Term::Call(name, args) if name == "neg" => args.first()?.dimension(),
            _ => None,
        }
    }

    /// Every name that the formula reads.
    pub fn names(&self) -> Vec<&str> {
        match &*self.0 {
            Term::Name(name) => vec![name],
            Term::Call(_, args) => args.iter().flat_map(Self::names).collect(),
            Term::Element(inner, _) => inner.names(),
            Term::Number(..) | Term::Values(_) => Vec::new(),
        }
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Self {
        Self(Arc::new(Term::Number(value, None)))
    }
}

impl From<Field> for Expr {
    fn from(values: Field) -> Self {
        Self(Arc::new(Term::Values(values)))
    }
}

impl From<Array> for Expr {
    fn from(values: Array) -> Self {
        Field::from(values).into()
    }
}

macro_rules! arithmetic {
    ($($Trait:ident $method:ident $sign:literal),*) => {$(
        impl<T: Into<Expr>> $Trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::call($sign, [self, other.into()])
            }
        }
        impl $Trait<Expr> for f64 {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr {
                Expr::call($sign, [self.into(), other])
            }
        }
    )*};
}

arithmetic!(Add add "+", Sub sub "-", Mul mul "*", Div div "/");

impl Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        Self::call("neg", [self])
    }
}
