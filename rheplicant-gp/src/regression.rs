//! A Gaussian process that is seen directly, through Gaussian noise.

use rheplicant::{Array, Error, Expr, Field, Result};
use rheplicant_infer::Values;

use crate::cholesky::{self, identity};
use crate::markov::Form;
use crate::sparse::Projection;
use crate::{Fields, Kernel, MAX_VALUES, Points, dense, fields, require_size};

/// How a [`Regression`] works out its evidence and its predictions.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Method {
    /// `Markov` where that applies and is faster, and otherwise `Dense`. It takes the series of a
    /// periodic kernel only if the points are too many for `Dense`.
    #[default]
    Auto,
    /// By the Cholesky factor of the kernel matrix, in O(N^3), for up to 8192 points.
    Dense,
    /// By the Kalman filter, in O(N). The points must lie on a line, and the kernel be made of
    /// Matern, cosine, periodic, white and constant ones. It is exact, except that a periodic kernel
    /// is a series that leaves out 1e-10 of its variance.
    Markov,
    /// Through M inducing points, in O(N M^2). The evidence is then a lower bound (Titsias 2009).
    Sparse(Points),
}

/// Values that are a mean, plus a Gaussian process, plus independent Gaussian noise.
///
/// The names in its formulas are hyperparameters. Give their values as `at`, or give them priors in
/// a [`model`](Self::model).
#[derive(Clone, Debug)]
pub struct Regression {
    pub(crate) kernel: Kernel,
    pub(crate) points: Points,
    values: Array,
    noise: Expr,
    mean: Expr,
    pub(crate) method: Method,
}

/// The data, at some hyperparameters.
pub(crate) struct Given {
    /// A row of the values less the mean.
    pub residual: Field,
    /// The noise: one number, or a row.
    pub sd: Field,
}

impl Regression {
    /// `values` has one for each point; leave out those that are flagged. `noise` is a standard
    /// deviation: one number, a row with one for each point, or a formula.
    pub fn new(
        kernel: Kernel,
        points: Points,
        values: impl Into<Vec<f64>>,
        noise: impl Into<Expr>,
    ) -> Result<Self> {
        let values = values.into();
        if values.len() != points.count() {
            let expected = format!("{}, one for each point", points.count());
            return Err(Error::setting("the number of values", values.len(), expected));
        }
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let expected = "finite; leave a flagged point out";
            return Err(Error::setting(format!("value {at}"), values[at], expected));
        }
        let (values, noise) = (Array::row(values), noise.into());
        Ok(Self { kernel, points, values, noise, mean: 0.0.into(), method: Method::Auto })
    }

    /// Sets the mean, which is otherwise 0. Here and in the noise, `x0`, `x1` and so on are the
    /// coordinates of a point.
    pub fn mean(self, mean: impl Into<Expr>) -> Self {
        Self { mean: mean.into(), ..self }
    }

    /// Sets the method.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// The hyperparameters.
    pub(crate) fn names(&self) -> Vec<String> {
        let is_free = |name: &&str| {
            *name != "pi" && (0..self.points.axes()).all(|axis| *name != format!("x{axis}"))
        };
        let mut names = self.kernel.names();
        names.extend(self.mean.names().into_iter().chain(self.noise.names()).filter(is_free));
        names.into_iter().map(String::from).collect()
    }

    /// The mean at any coordinates. A list with a value for each datum cannot give that.
    pub(crate) fn mean_at(&self, axes: &[Field], values: &Fields) -> Result<Field> {
        let one: Vec<_> = axes.iter().map(|axis| axis.element(0)).collect();
        pointwise("the mean", &self.mean, &one, values).map_err(|_| {
            let expected = "a number or a formula in the coordinates, for a prediction; or take it \
                            from the values first";
            Error::setting("the mean", "a list", expected)
        })?;
        pointwise("the mean", &self.mean, axes, values)
    }

    pub(crate) fn given(&self, values: &Fields) -> Result<Given> {
        let axes = self.points.across().axes;
        let mean = pointwise("the mean", &self.mean, &axes, values)?;
        Ok(Given {
            residual: Field::from(self.values.clone()) - mean,
            sd: pointwise("the noise", &self.noise, &axes, values)?,
        })
    }

    /// The hyperparameters on the host and the data there, if they are in their ranges.
    pub(crate) fn checked(&self, at: &Values) -> Result<(Fields, Given)> {
        let values = fields(at);
        self.kernel.check(&values)?;
        let data = self.given(&values)?;
        if let Some(sd) = data.sd.to_array()?.values().iter().find(|sd| !(0.0..1e150).contains(*sd))
        {
            return Err(Error::setting("the noise", sd, "finite and not negative"));
        }
        match data.residual.to_array()?.values().iter().position(|value| !value.is_finite()) {
            Some(at) => {
                Err(Error::setting(format!("the mean at point {at}"), "not finite", "finite"))
            }
            None => Ok((values, data)),
        }
    }

    /// The Markov form and the times, if that is the method.
    pub(crate) fn markov(&self, values: &Fields) -> Result<Option<(Form, &[f64])>> {
        let form = || Form::new(&self.kernel, &self.points, values);
        let squared = self.points.count().saturating_pow(2);
        let pays = |form: &Form| {
            squared > MAX_VALUES || (!form.is_series && squared > 100 * form.dim().pow(3))
        };
        let form = match self.method {
            Method::Markov => Some(form()?),
            Method::Auto => form().ok().filter(pays),
            _ => None,
        };
        Ok(form.zip(self.points.as_line()))
    }

    /// Roughly how many numbers one evidence works on.
    pub(crate) fn cost(&self) -> usize {
        let ones = self.names().into_iter().map(|name| (name, Field::scalar(1.0))).collect();
        let width = match (&self.method, self.markov(&ones)) {
            (_, Ok(Some((form, _)))) => 10 * form.dim().pow(2),
            (Method::Sparse(inducing), _) => inducing.count(),
            _ => self.points.count(),
        };
        self.points.count().saturating_mul(width).saturating_mul(1 + width / 256)
    }

    /// The points whose kernel matrix is factorised, and that matrix, with the noise if they are
    /// the data's own.
    pub(crate) fn centres(&self, data: &Given, values: &Fields) -> Result<(&Points, Field)> {
        let matrix =
            |points: &Points| self.kernel.between(&points.down(), &points.across(), values);
        let count = self.points.count();
        if let Method::Sparse(inducing) = &self.method {
            inducing.check_like(&self.points)?;
            require_size(count.max(inducing.count()), inducing.count(), "fewer inducing points")?;
            return Ok((inducing, matrix(inducing)?));
        }
        require_size(
            count,
            count,
            "the sparse method, or the Markov one for evidence and `predict`",
        )?;
        Ok((&self.points, matrix(&self.points)? + identity(count) * data.sd.square()))
    }

    /// The log evidence, or its bound, in tensor code.
    pub(crate) fn log_evidence(&self, values: &Fields) -> Result<Field> {
        let data = self.given(values)?;
        // A negative noise level would otherwise pass as its square.
        let barrier =
            Field::scalar(0.0).replace(&(data.sd.abs() - &data.sd), &f64::NAN.into()).sum();
        if let Some((form, times)) = self.markov(values)? {
            return Ok(form.log_evidence(times, &data)? + barrier);
        }
        let (centres, matrix) = self.centres(&data, values)?;
        if let Method::Sparse(_) = self.method {
            let inducing = (centres, &cholesky::factor(&matrix)?);
            return Ok(
                Projection::new((&self.kernel, &self.points), inducing, &data, values)?.bound
            );
        }
        Ok(dense::log_density(&matrix, &data.residual)? + barrier)
    }

    /// Refuses hyperparameters at which there is no evidence, and gives the jitter that they take.
    pub(crate) fn jitter(&self, at: &Values) -> Result<f64> {
        let (values, data) = self.checked(at)?;
        match self.markov(&values)? {
            Some(_) => Ok(0.0),
            None => Ok(cholesky::checked(&self.centres(&data, &values)?.1)?.1),
        }
    }
}

/// A formula's value at points with these coordinates: one number, or a row.
fn pointwise(name: &str, formula: &Expr, axes: &[Field], values: &Fields) -> Result<Field> {
    let coordinates = axes.iter().enumerate().map(|(k, axis)| (format!("x{k}"), axis.clone()));
    let value = formula.eval(&values.clone().into_iter().chain(coordinates).collect(), None)?;
    let [_, count] = axes[0].shape();
    if [[1, 1], [1, count]].contains(&value.shape()) {
        return Ok(value);
    }
    let ([rows, columns], expected) = (value.shape(), format!("one number or 1 x {count}"));
    Err(Error::shape(name, format!("{rows} x {columns}"), expected))
}
