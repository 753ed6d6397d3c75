//! Kernels in tensor code, which the compiler fuses and differentiates.

use std::f64::consts::{PI, TAU};

use rheplicant::{Array, Error, Expr, Field, Result};
use rheplicant_infer::Values;

use super::{Kernel, Node, Profile};
use crate::points::Side;
use crate::{Fields, Points, fields, require_size};

/// Under a square root, it keeps the gradient finite where two points coincide.
const TINY: f64 = 1e-100;

impl Kernel {
    /// The covariance between each of `rows` and each of `columns`, with the hyperparameters `at`.
    pub fn matrix(&self, rows: &Points, columns: &Points, at: &Values) -> Result<Array> {
        let values = fields(at);
        columns.check_like(rows)?;
        require_size(rows.count(), columns.count(), "fewer points")?;
        self.check(&values)?;
        self.between(&rows.down(), &columns.across(), &values)?.to_array()
    }

    /// Refuses hyperparameters outside their ranges. It reads them, so they must be on the host.
    pub(crate) fn check(&self, values: &Fields) -> Result<()> {
        let require = |name: &str, arg: &Expr, valid: fn(f64) -> bool, expected: &str| {
            let array = arg.eval(values, None)?.to_array()?;
            match array.values().iter().find(|&&value| !(value.is_finite() && valid(value))) {
                Some(value) => Err(Error::setting(format!("the kernel's {name}"), value, expected)),
                None => Ok(()),
            }
        };
        let above_zero = |name, arg| require(name, arg, |x| x > 0.0, "finite and above zero");
        self.nodes().into_iter().try_for_each(|node| match node {
            Node::Constant(arg) => {
                require("variance", arg, |x| x >= 0.0, "finite and not negative")
            }
            Node::Stationary(Profile::Cosine, period) => above_zero("period", period),
            Node::Stationary(Profile::Periodic(smoothness), period) => {
                above_zero("period", period).and(above_zero("smoothness", smoothness))
            }
            Node::Stationary(Profile::RationalQuadratic(alpha), length) => {
                above_zero("length", length).and(above_zero("alpha", alpha))
            }
            Node::Stationary(_, length) | Node::Dot { length, .. } => above_zero("length", length),
            Node::Mixing(weights) => require("mixing matrix", weights, |_| true, "finite"),
            _ => Ok(()),
        })
    }

    /// The covariance, in the shape that the two sides broadcast to.
    pub(crate) fn between(&self, a: &Side, b: &Side, values: &Fields) -> Result<Field> {
        let shape = [0, 1].map(|axis| a.axes[0].shape()[axis].max(b.axes[0].shape()[axis]));
        let covariance = self.eval(a, b, values)?;
        if (0..2).any(|axis| ![1, shape[axis]].contains(&covariance.shape()[axis])) {
            let expected = "one value for each pair of points";
            return Err(Error::shape("the kernel", covariance.describe(), expected));
        }
        Ok(covariance.expand(shape))
    }

    fn eval(&self, a: &Side, b: &Side, values: &Fields) -> Result<Field> {
        let gaps = || a.axes.iter().zip(&b.axes).map(|(a, b)| a - b).collect::<Vec<_>>();
        Ok(match &*self.0 {
            Node::Constant(variance) => positive("variance", variance, values)?,
            Node::White => {
                let apart = total(gaps().iter().map(Field::abs));
                Field::scalar(1.0).replace(&apart, &0.0.into())
            }
            Node::Stationary(profile, length) => profile.eval(&gaps(), length, values)?,
            Node::Dot { centre, length, offset, degree } => {
                let centres = per_axis("centre", &centre.eval(values, None)?, a.axes.len())?;
                let lengths = scales(length, values, a.axes.len())?;
                let unit = |side: &Side, k: usize| (&side.axes[k] - &centres[k]) / &lengths[k];
                let dot = total((0..a.axes.len()).map(|k| unit(a, k) * unit(b, k))) + *offset;
                (0..*degree).fold(Field::scalar(1.0), |power, _| power * &dot)
            }
            Node::Mixing(weights) => {
                let weights = weights.eval(values, None)?;
                let (a, b) = (loadings(&weights, a)?, loadings(&weights, b)?);
                total(a.into_iter().zip(b).map(|(a, b)| a * b))
            }
            Node::Custom(args, custom) => {
                let args: Result<Vec<_>> = args.iter().map(|arg| arg.eval(values, None)).collect();
                let args = args?;
                rheplicant_compile::stage("the kernel", || (custom.0)(&a.axes, &b.axes, &args))??
            }
            Node::On(axis, inner) => inner.eval(&a.only(*axis)?, &b.only(*axis)?, values)?,
            Node::Sum(x, y) => x.eval(a, b, values)? + y.eval(a, b, values)?,
            Node::Product(x, y) => x.eval(a, b, values)? * y.eval(a, b, values)?,
        })
    }
}

impl Side<'_> {
    fn only(&self, axis: usize) -> Result<Self> {
        let missing =
            || Error::setting("the kernel's axis", axis, format!("under {}", self.axes.len()));
        Ok(Self { axes: vec![self.axes.get(axis).ok_or_else(missing)?.clone()], ..*self })
    }
}

impl Profile {
    fn eval(&self, gaps: &[Field], length: &Expr, values: &Fields) -> Result<Field> {
        let lengths = scales(length, values, gaps.len())?;
        let scaled = || gaps.iter().zip(&lengths).map(|(gap, length)| gap * (1.0 / length));
        // With one length, the distances do not depend on it, and are worked out once.
        let is_shared = length.eval(values, None)?.shape() == [1, 1];
        let squared = || match is_shared {
            true => total(gaps.iter().map(Field::square)) * (1.0 / lengths[0].square()),
            false => total(scaled().map(|gap| gap.square())),
        };
        Ok(match self {
            Self::Rbf => (squared() * -0.5).exp(),
            Self::Matern(order) => {
                let root = (2.0 * *order as f64 + 1.0).sqrt();
                let s = match gaps {
                    [gap] => gap.abs() * (root / &lengths[0]),
                    _ if is_shared => {
                        (total(gaps.iter().map(Field::square)) + TINY).sqrt() * (root / &lengths[0])
                    }
                    _ => (squared() + TINY).sqrt() * root,
                };
                match order {
                    0 => (-s).exp(),
                    1 => (&s + 1.0) * (-s).exp(),
                    _ => (&s * (&s / 3.0 + 1.0) + 1.0) * (-s).exp(),
                }
            }
            Self::RationalQuadratic(alpha) => {
                let alpha = positive("alpha", alpha, values)?;
                ((squared() * (0.5 / &alpha)).ln1p() * -alpha).exp()
            }
            Self::Periodic(smoothness) => {
                let sines = total(scaled().map(|turns| (turns * PI).sin().square()));
                (sines * (-2.0 / positive("smoothness", smoothness, values)?.square())).exp()
            }
            Self::Cosine => (total(scaled()) * TAU).cos(),
        })
    }
}

fn total(terms: impl Iterator<Item = Field>) -> Field {
    terms.reduce(|sum, term| sum + term).unwrap_or_else(|| 0.0.into())
}

/// NaN in place of a negative value, so that an engine rejects the point.
fn not_negative(value: &Field) -> Field {
    value.replace(&(value.abs() - value), &f64::NAN.into())
}

/// A hyperparameter that is one number, and not negative.
pub(crate) fn positive(name: &str, arg: &Expr, values: &Fields) -> Result<Field> {
    match arg.eval(values, None)? {
        value if value.shape() == [1, 1] => Ok(not_negative(&value)),
        value => Err(Error::shape(format!("the kernel's {name}"), value.describe(), "one number")),
    }
}

/// A length or a period for each axis.
pub(crate) fn scales(length: &Expr, values: &Fields, axes: usize) -> Result<Vec<Field>> {
    per_axis("length or period", &not_negative(&length.eval(values, None)?), axes)
}

fn per_axis(name: &str, value: &Field, axes: usize) -> Result<Vec<Field>> {
    match value.shape().iter().product::<usize>() {
        1 => Ok(vec![value.clone(); axes]),
        count if count == axes => Ok((0..axes).map(|axis| value.element(axis)).collect()),
        count => {
            let expected = format!("one number, or one for each of the {axes} axes");
            Err(Error::shape(format!("the kernel's {name}"), format!("{count} values"), expected))
        }
    }
}

/// Each column of the mixing matrix, at the outputs of one side and in its shape.
fn loadings(weights: &Field, side: &Side) -> Result<Vec<Field>> {
    let ([count, rank], name) = (weights.shape(), "the output of a point");
    let unset = || Error::setting(name, "not set", "set by `on_outputs` for a mixing kernel");
    let outputs = side.outputs.ok_or_else(unset)?;
    if let Some(output) = outputs.iter().find(|&&output| output >= count) {
        return Err(Error::setting(
            name,
            output,
            format!("under {count}, the mixing matrix's rows"),
        ));
    }
    let (rows, shape) = (weights.rows(outputs).tensor(), side.axes[0].shape());
    Ok((0..rank).map(|column| rows.clone().narrow(1, column, 1).reshape(shape).into()).collect())
}
