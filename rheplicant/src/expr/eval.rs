//! Evaluates a formula in tensor code, so that it is differentiable and can be traced.

use std::f64::consts::{LOG10_E, PI};

use burn::tensor::Tensor;
use indexmap::IndexMap;

use super::{Expr, Term};
use crate::{Basis, Error, Field, Grid, Result};

type Unary = fn(&Field) -> Field;
type Binary = fn(&Field, &Field) -> Field;

const UNARY: [(&str, Unary); 15] = [
    ("neg", |x| -x),
    ("exp", Field::exp),
    ("ln", Field::ln),
    ("log10", |x| x.ln() * LOG10_E),
    ("sqrt", |x| power(x, &Field::scalar(0.5))),
    ("sin", Field::sin),
    ("cos", Field::cos),
    ("tan", |x| x.sin() / x.cos()),
    ("tanh", Field::tanh),
    ("abs", Field::abs),
    ("sigmoid", Field::sigmoid),
    ("softplus", Field::softplus),
    ("sum", Field::sum),
    ("mean", Field::mean),
    ("unit_mean", Field::complete_unit_mean),
];

const BINARY: [(&str, Binary); 5] = [
    ("+", |a, b| a + b),
    ("-", |a, b| a - b),
    ("*", |a, b| a * b),
    ("/", |a, b| a / b),
    ("^", power),
];

/// Each expands a list of coefficients across the band, or through the night.
const SERIES: [(&str, Basis, bool); 6] = [
    ("legendre", Basis::Legendre, false),
    ("polynomial", Basis::Polynomial, false),
    ("fourier", Basis::Fourier, false),
    ("legendre_t", Basis::Legendre, true),
    ("polynomial_t", Basis::Polynomial, true),
    ("fourier_t", Basis::Fourier, true),
];

impl Expr {
    /// The names that every formula knows. All but the first need a grid.
    pub const BUILT_IN: [&str; 4] = ["pi", "t", "freq", "x"];

    /// The value, given named `values`, which hide the grid's own names. Without a grid, a formula
    /// that needs one is refused.
    pub fn eval(&self, values: &IndexMap<String, Field>, grid: Option<&Grid>) -> Result<Field> {
        match &*self.0 {
            Term::Number(value, _) => Ok(Field::scalar(*value)),
            Term::Values(field) => Ok(field.clone()),
            Term::Name(name) => match (values.get(name), &**name, grid) {
                (Some(value), ..) => Ok(value.clone()),
                (_, "pi", _) => Ok(Field::scalar(PI)),
                (_, "t", Some(grid)) => Ok(grid.over_time(|t| t)),
                (_, "freq", Some(grid)) => Ok(grid.over_freq(|freq| freq)),
                (_, "x", Some(grid)) => Ok(grid.over_band(|x| x)),
                _ => {
                    let own = &Self::BUILT_IN[..if grid.is_some() { 4 } else { 1 }];
                    Err(Error::unknown(
                        "name",
                        name,
                        values.keys().map(String::as_str).chain(own.iter().copied()),
                    ))
                }
            },
            Term::Element(inner, index) => {
                let field = inner.eval(values, grid)?;
                let len: usize = field.shape().iter().product();
                if *index < len {
                    Ok(field.element(*index))
                } else {
                    Err(Error::setting("the index", index, format!("under {len}")))
                }
            }
            // Such a power is smooth at zero, and needs no guard.
            Term::Call(name, args)
                if name == "^"
                    && let [base, exponent] = &args[..]
                    && let Term::Number(exponent @ 1.0.., _) = *exponent.0 =>
            {
                Ok(base.eval(values, grid)?.pow(exponent))
            }
            Term::Call(name, args) => {
                let args =
                    args.iter().map(|arg| arg.eval(values, grid)).collect::<Result<Vec<_>>>()?;
                apply(name, &args, grid)
            }
        }
    }

    /// The value of a formula that is one number and needs no names.
    pub fn constant(&self) -> Result<f64> {
        let field = self.eval(&IndexMap::new(), None)?;
        match *field.to_array()?.values() {
            [value] => Ok(value),
            _ => Err(Error::shape("the value", field.describe(), "one number")),
        }
    }
}

/// A power whose gradient is zero, and not NaN, where the base is zero, as `t` is in the first sample.
fn power(base: &Field, exponent: &Field) -> Field {
    let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(Field::scalar);
    let is_negative = exponent.abs() - exponent;
    let at_zero = one.replace(exponent, &zero.replace(&is_negative, &infinity));
    at_zero.replace(base, &one.replace(base, base).pow(exponent))
}

fn apply(name: &str, args: &[Field], grid: Option<&Grid>) -> Result<Field> {
    if let (Some((_, function)), [a, b]) = (BINARY.iter().find(|entry| entry.0 == name), args) {
        let fits = |axis: usize| {
            a.shape()[axis] == b.shape()[axis] || a.shape()[axis].min(b.shape()[axis]) == 1
        };
        if !(fits(0) && fits(1)) {
            return Err(Error::shape(
                format!("one side of `{name}`"),
                a.describe(),
                format!("like the other, {}", b.describe()),
            ));
        }
        return Ok(function(a, b));
    }
    let unary = UNARY.iter().find(|entry| entry.0 == name);
    let series = SERIES.iter().find(|entry| entry.0 == name).zip(grid);
    match (unary, series, args) {
        (Some((_, function)), _, [x]) => Ok(function(x)),
        (_, Some((&(_, basis, in_time), grid)), [coefficients]) => {
            let count: usize = coefficients.shape().iter().product();
            let matrix = Field::from(
                basis.matrix_at(if in_time { grid.time() } else { grid.freq() }, count)?,
            );
            let values = matrix.matmul(&coefficients.tensor().reshape([count, 1]).into());
            Ok(if in_time { values } else { values.transpose() })
        }
        (None, None, _) => {
            let known = UNARY[1..]
                .iter()
                .map(|entry| entry.0)
                .chain(grid.into_iter().flat_map(|_| SERIES.map(|entry| entry.0)));
            Err(Error::unknown("function", name, known))
        }
        _ => Err(Error::setting(format!("the number of arguments of `{name}`"), args.len(), 1)),
    }
}

impl Field {
    /// Appends the one value that gives the whole a mean of 1: along time for a time series, and
    /// along frequency otherwise.
    pub fn complete_unit_mean(&self) -> Field {
        let axis = usize::from(self.spans() != [true, false]);
        let last = -self.tensor().sum_dim(axis) + (self.shape()[axis] + 1) as f64;
        Tensor::cat(vec![self.tensor(), last], axis).into()
    }
}
