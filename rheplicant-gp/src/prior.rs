//! A Gaussian process as the prior of a latent, in its whitened form `f = mean + scale L z`.

use std::sync::OnceLock;

use indexmap::IndexSet;
use rheplicant::{Axis, Error, Expr, Field, Grid, Result, Shape, var};
use rheplicant_infer::{FieldPrior, Latent};

use crate::cholesky::{self, JITTERS, diagonal, identity};
use crate::kernel::positive;
use crate::{Fields, Kernel, Points};

/// The most points along an axis.
const MAX_POINTS: usize = 4096;

/// The prior that a spectrum, a time series or a waterfall is a Gaussian process. It converts into
/// a [`Latent`], whose values are the field itself.
///
/// The kernel, the mean and the scale may read latents that were declared earlier.
#[derive(Clone, Debug)]
pub struct GpPrior {
    /// Down the rows, and across the columns.
    axes: [Option<Along>; 2],
    mean: Expr,
    scale: Expr,
}

/// The covariance along one axis.
#[derive(Clone, Debug)]
struct Along {
    /// The variances that multiply the whole kernel, which need no new factor when they change.
    variances: Vec<Expr>,
    kernel: Kernel,
    points: Points,
    /// The factor and its jitter, if the kernel reads no latent.
    fixed: OnceLock<Result<(Field, f64)>>,
}

impl GpPrior {
    /// For a row with a value at each of `points`.
    pub fn new(kernel: Kernel, points: Points) -> Self {
        Self::of([None, Some((kernel, points))])
    }

    /// For a spectrum, with lengths in hertz, or for a time series, with lengths in seconds.
    pub fn along(axis: Axis, kernel: Kernel, grid: &Grid) -> Self {
        let own = Some((kernel, line(axis, grid)));
        Self::of(if axis == Axis::Time { [own, None] } else { [None, own] })
    }

    /// For a waterfall, whose covariance is the product of a kernel in time and one in frequency.
    pub fn waterfall(time: Kernel, freq: Kernel, grid: &Grid) -> Self {
        Self::separable((time, line(Axis::Time, grid)), (freq, line(Axis::Freq, grid)))
    }

    /// For a table, whose covariance is the product of one between its rows and one between its
    /// columns.
    pub fn separable(rows: (Kernel, Points), columns: (Kernel, Points)) -> Self {
        Self::of([Some(rows), Some(columns)])
    }

    /// Sets the mean, which is otherwise 0.
    pub fn mean(self, mean: impl Into<Expr>) -> Self {
        Self { mean: mean.into(), ..self }
    }

    /// Multiplies the departure from the mean by a profile above zero, such as a power law.
    pub fn scale(self, scale: impl Into<Expr>) -> Self {
        Self { scale: scale.into(), ..self }
    }

    fn of(axes: [Option<(Kernel, Points)>; 2]) -> Self {
        let along = |(kernel, points): (Kernel, Points)| {
            let (variances, kernel) = kernel.factored();
            Along { variances, kernel, points, fixed: OnceLock::new() }
        };
        Self { axes: axes.map(|axis| axis.map(along)), mean: 0.0.into(), scale: 1.0.into() }
    }

    fn each(&self) -> impl Iterator<Item = (usize, &Along)> {
        self.axes.iter().enumerate().filter_map(|(axis, along)| Some((axis, along.as_ref()?)))
    }

    fn names(&self) -> IndexSet<&str> {
        let names = self.each().flat_map(|(_, along)| {
            along.variances.iter().flat_map(Expr::names).chain(along.kernel.names())
        });
        names.collect()
    }

    /// The scale with the variances in it, and the kernels' hyperparameters.
    fn unpack(&self, args: &[Field]) -> Result<(Field, Fields)> {
        let values = self.names().into_iter().map(String::from).zip(args[2..].to_vec()).collect();
        let mut scale = args[1].clone();
        for variance in self.each().flat_map(|(_, along)| &along.variances) {
            scale = scale * positive("variance", variance, &values)?.sqrt();
        }
        Ok((scale, values))
    }

    /// Applies `step`, which takes a factor and rows, along each axis.
    fn across_axes(
        &self,
        field: Field,
        values: &Fields,
        step: impl Fn(&Field, &Field) -> Result<Field>,
    ) -> Result<Field> {
        self.each().try_fold(field, |field, (axis, along)| match axis {
            0 => Ok(step(&along.factor(values)?, &field.transpose())?.transpose()),
            _ => step(&along.factor(values)?, &field),
        })
    }
}

fn line(axis: Axis, grid: &Grid) -> Points {
    let values = if axis == Axis::Time { grid.time() } else { grid.freq() };
    Points::line(values).expect("a grid's axes are finite and not empty")
}

impl Along {
    fn is_fixed(&self) -> bool {
        self.kernel.names().is_empty()
    }

    fn matrix(&self, values: &Fields) -> Result<Field> {
        let (points, count) = (&self.points, self.points.count());
        if count > MAX_POINTS {
            let expected =
                format!("at most {MAX_POINTS}; average the data, or bind a series to it");
            return Err(Error::setting("the number of points under a GP prior", count, expected));
        }
        let matrix = self.kernel.between(&points.down(), &points.across(), values)?;
        // Jitter that came and went as a latent moved would make the density jump.
        Ok(match self.is_fixed() {
            true => matrix,
            false => identity(count) * (diagonal(&matrix).mean() * JITTERS[1]) + matrix,
        })
    }

    /// On the host, with the jitter.
    fn checked(&self, values: &Fields) -> Result<(Field, f64)> {
        let factor = || cholesky::checked(&self.matrix(values)?);
        match self.is_fixed() {
            true => self.fixed.get().cloned().unwrap_or_else(|| {
                // Not `get_or_init`: tensor code may use the thread pool, whose jobs may come here.
                let found = factor();
                self.fixed.get_or_init(|| found).clone()
            }),
            false => factor().map(|(factor, jitter)| (factor, jitter + JITTERS[1])),
        }
    }

    fn factor(&self, values: &Fields) -> Result<Field> {
        match self.is_fixed() {
            true => Ok(self.checked(values)?.0),
            false => cholesky::factor(&self.matrix(values)?),
        }
    }
}

impl FieldPrior for GpPrior {
    fn shape(&self) -> Shape {
        self.axes.each_ref().map(|along| along.as_ref().map_or(1, |along| along.points.count()))
    }

    fn args(&self) -> Vec<Expr> {
        let names = self.names().into_iter().map(var);
        [self.mean.clone(), self.scale.clone()].into_iter().chain(names).collect()
    }

    fn colour(&self, standard: &Field, args: &[Field]) -> Result<Field> {
        let (scale, values) = self.unpack(args)?;
        let unit = self.across_axes(standard.clone(), &values, |u, rows| Ok(rows.matmul(u)))?;
        Ok(&args[0] + scale * unit)
    }

    fn whiten(&self, field: &Field, args: &[Field]) -> Result<Field> {
        let (scale, values) = self.unpack(args)?;
        self.across_axes((field - &args[0]) / scale, &values, cholesky::whiten)
    }

    fn log_det(&self, _: &Field, args: &[Field]) -> Result<Field> {
        let ((scale, values), shape) = (self.unpack(args)?, self.shape());
        self.each().try_fold(scale.ln().expand(shape).sum(), |total, (axis, along)| {
            Ok(total + diagonal(&along.factor(&values)?).ln().sum() * shape[1 - axis] as f64)
        })
    }

    fn root(&self, args: &[Field]) -> Result<Option<Field>> {
        let ((scale, values), shape) = (self.unpack(args)?, self.shape());
        let count = shape[0] * shape[1];
        let scale = Field::from(scale.expand(shape).tensor().reshape([1, count]));
        let kronecker = self.each().try_fold(scale, |root, (axis, along)| {
            let factor = along.factor(&values)?;
            if shape[axis] == count {
                return Ok(root * factor);
            }
            let place = |cell: usize| [cell / shape[1], cell % shape[1]][axis];
            let places: Vec<_> = (0..count).map(place).collect();
            Ok(root * factor.transpose().rows(&places).transpose().rows(&places))
        });
        kronecker.map(Some)
    }

    fn check(&self, args: &[Field]) -> Result<Vec<String>> {
        let shape = self.shape();
        for (name, arg) in [("the mean", &args[0]), ("the scale", &args[1])] {
            if (0..2).any(|axis| ![1, shape[axis]].contains(&arg.shape()[axis])) {
                let expected =
                    format!("one number or {} x {}, as the field is", shape[0], shape[1]);
                return Err(Error::shape(name, arg.describe(), expected));
            }
        }
        let (scale, values) = self.unpack(args)?;
        if let Some(mean) = args[0].to_array()?.values().iter().find(|mean| !mean.is_finite()) {
            return Err(Error::setting("the mean", mean, "finite"));
        }
        let mut sd = 0.0;
        for &scale in scale.to_array()?.values() {
            if !(scale > 0.0 && scale.is_finite()) {
                let found = if scale.is_nan() { "negative".into() } else { scale.to_string() };
                let expected = "finite and above zero, or the kernel matrix cannot be factorised";
                return Err(Error::setting("the variance or the scale", found, expected));
            }
            sd = scale.max(sd);
        }
        let mut jitter = 0.0;
        for (_, along) in self.each() {
            along.kernel.check(&values)?;
            let (factor, own) = along.checked(&values)?;
            sd *= (factor.square().sum().to_array()?.at(0, 0) / along.points.count() as f64).sqrt();
            jitter += own;
        }
        let note = format!(
            "its kernel matrix has a jitter of {jitter:.0e} of its variance, which allows a \
             roughness of {:.1e} from point to point.",
            sd * f64::sqrt(jitter)
        );
        Ok(Vec::from_iter((jitter > 0.0).then_some(note)))
    }
}

impl From<GpPrior> for Latent {
    fn from(prior: GpPrior) -> Self {
        Self::field(prior)
    }
}
