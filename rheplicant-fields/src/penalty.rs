//! Priors of the form `exp(-weight * penalty)`.

use std::sync::Arc;

use rheplicant::{Array, Execution, Expr, Field, Shape};
use rheplicant_compile::{Function, Port};
use rheplicant_infer::{FieldPrior, Latent};

use crate::component::require_mean;
use crate::error::require;
use crate::{Component, Geometry, Result, Sparse};

#[derive(Clone, Debug)]
enum Kind {
    Quadratic(Box<Component>),
    /// The weighted sum of the rounded sizes of `terms x`, each of which takes so many differences.
    Absolute {
        terms: Arc<Sparse>,
        weights: Array,
        differences: i32,
    },
    Entropy {
        level: f64,
    },
}

/// How unlikely a field is. With a [weight](Self::weighted) it is the prior of a latent.
///
/// The formulas use the symbols of [`Geometry`], and `x` is the field less its [mean](Self::mean).
#[derive(Clone, Debug)]
pub struct Penalty {
    geometry: Geometry,
    kind: Kind,
    mean: Array,
    eps: f64,
}

impl Penalty {
    fn new(geometry: &Geometry, kind: Kind) -> Self {
        Self { geometry: geometry.clone(), kind, mean: 0.0.into(), eps: 1e-3 }
    }

    /// `x^T M (M^-1 R)^order x`, with `R = M + length^2 K`: a Gaussian, for smooth fields. Order 1
    /// is Matérn 1/2 on a line, and each further order adds a derivative.
    pub fn matern(geometry: &Geometry, length: f64, order: usize) -> Result<Self> {
        rheplicant::Error::require_positive("the length", length)?;
        let component = Component::wiener(geometry, order, length)?;
        Ok(Self::new(geometry, Kind::Quadratic(component.into())))
    }

    /// `sum W sqrt((D x)^2 + eps^2)`, for fields with steps (Rudin, Osher & Fatemi 1992). It leaves
    /// the field's overall level to the data.
    pub fn total_variation(geometry: &Geometry) -> Self {
        let (slopes, weights) = geometry.slopes();
        Self::absolute(geometry, slopes, &weights, 1)
    }

    /// `sum M sqrt(x^2 + eps^2)`, for a few bright cells.
    pub fn sparse(geometry: &Geometry) -> Self {
        Self::absolute(geometry, Sparse::identity(geometry.size()), geometry.weights(), 0)
    }

    /// `sum M sqrt((M^-1 K x)^2 + eps^2)`, for a few sharp bends. It too leaves the level free.
    pub fn sparse_laplacian(geometry: &Geometry) -> Self {
        Self::absolute(geometry, geometry.laplacian(), geometry.weights(), 2)
    }

    fn absolute(geometry: &Geometry, terms: Sparse, weights: &[f64], differences: i32) -> Self {
        let (terms, weights) = (Arc::new(terms), Array::row(weights));
        Self::new(geometry, Kind::Absolute { terms, weights, differences })
    }

    /// `sum M (x ln(x / level) - x + level)`, for a positive field of wide range (Marshall et al.
    /// 2002). The field tends to `level` where the data say nothing.
    pub fn max_entropy(geometry: &Geometry, level: f64) -> Result<Self> {
        let level = rheplicant::Error::require_positive("the level", level)?;
        Ok(Self::new(geometry, Kind::Entropy { level }))
    }

    /// Sets the size below which the corner of an absolute value is rounded. It is 0.001 otherwise.
    pub fn eps(self, eps: f64) -> Result<Self> {
        let has_corner = matches!(self.kind, Kind::Absolute { .. });
        require(has_corner, "eps", eps, "left out, as this penalty has no corner")?;
        Ok(Self { eps: rheplicant::Error::require_positive("eps", eps)?, ..self })
    }

    /// Sets what is taken from the field first, and so where the latent starts. It is 0 otherwise.
    pub fn mean(self, mean: impl Into<Array>) -> Result<Self> {
        let mean = mean.into();
        require_mean(&mean.clone().into(), self.geometry.shape())?;
        Ok(Self { mean, ..self })
    }

    /// The penalty of `field`, and its gradient.
    pub fn evaluate(&self, field: &Array) -> Result<(f64, Array)> {
        let (shape @ [rows, columns], this) = (self.geometry.shape(), self.clone());
        let found = format!("{} x {}", field.shape()[0], field.shape()[1]);
        require(field.shape() == shape, "the field", found, format!("{rows} x {columns}"))?;
        let function = Function::new(vec![Port::hot(shape)], &Execution::Compiled, move |x, _| {
            Ok::<_, rheplicant::Error>(vec![this.terms(&x[0].clone().into())?.sum().tensor()])
        })?;
        let mut outputs = function.gradient(&[0])?.runner().evaluate(&[field.values()])?;
        Ok((outputs[0].at(0, 0), outputs.swap_remove(1)))
    }

    /// The prior `exp(-weight * penalty)`. [`Weighting`](crate::Weighting) can choose the weight.
    pub fn weighted(&self, weight: f64) -> Result<Latent> {
        Ok(Latent::field(Weighted::new(self, weight)?))
    }

    fn terms(&self, field: &Field) -> rheplicant::Result<Field> {
        let x = field - Field::from(self.mean.clone());
        let x = Field::from(x.tensor().reshape([1, self.geometry.size()]));
        Ok(match &self.kind {
            Kind::Quadratic(component) => {
                let length = component.structure.parameters()[0].constant()?;
                let precision = component.structure.precision(&[length]);
                precision.map_err(crate::Error::in_model)?.gather(&x) * x
            }
            Kind::Absolute { terms, weights, .. } => {
                (terms.gather(&x).square() + self.eps.powi(2)).sqrt() * Field::from(weights.clone())
            }
            Kind::Entropy { level } => {
                (&x * (&x / *level).ln() - &x + *level)
                    * Field::from(Array::row(self.geometry.weights()))
            }
        })
    }
}

/// A penalty as a prior.
#[derive(Clone, Debug)]
pub(crate) struct Weighted {
    pub penalty: Penalty,
    pub weight: f64,
    /// How the weight was chosen.
    pub note: Option<String>,
    /// The prior itself, if it is Gaussian.
    gaussian: Option<Component>,
    /// Otherwise, roughly how far it lets the field stray.
    spread: f64,
}

impl Weighted {
    pub fn new(penalty: &Penalty, weight: f64) -> Result<Self> {
        rheplicant::Error::require_positive("the weight", weight)?;
        let (geometry, mut gaussian, mut spread) = (&penalty.geometry, None, 1.0);
        match &penalty.kind {
            Kind::Quadratic(unit) => {
                let centred = (**unit).clone().mean(penalty.mean.clone());
                gaussian = Some(centred.sd((2.0 * weight).sqrt().recip()));
            }
            Kind::Absolute { terms, weights, differences } => {
                let cells = geometry.size() as f64;
                let slope: f64 = terms.entries().map(|(i, _, t)| weights.at(0, i) * t.abs()).sum();
                // Each difference that is summed up again lets the field wander further.
                let growth = f64::from(*differences) / geometry.dimension() as f64 - 0.5;
                spread = 2.0 * cells / (weight * slope) * cells.powf(growth).max(1.0);
            }
            Kind::Entropy { .. } => {}
        }
        Ok(Self { penalty: penalty.clone(), weight, note: None, gaussian, spread })
    }

    fn mean(&self) -> Field {
        self.penalty.mean.clone().into()
    }
}

impl FieldPrior for Weighted {
    fn shape(&self) -> Shape {
        self.penalty.geometry.shape()
    }

    fn args(&self) -> Vec<Expr> {
        self.gaussian.as_ref().map_or(Vec::new(), Component::args)
    }

    fn colour(&self, u: &Field, args: &[Field]) -> rheplicant::Result<Field> {
        match (&self.gaussian, &self.penalty.kind) {
            (Some(gaussian), _) => gaussian.colour(u, args),
            (_, Kind::Entropy { level }) => Ok(self.mean() + u.exp() * *level),
            _ => Ok(self.mean() + u * self.spread),
        }
    }

    fn whiten(&self, x: &Field, args: &[Field]) -> rheplicant::Result<Field> {
        match (&self.gaussian, &self.penalty.kind) {
            (Some(gaussian), _) => gaussian.whiten(x, args),
            (_, Kind::Entropy { level }) => Ok(((x - self.mean()) / *level).ln()),
            _ => Ok((x - self.mean()) / self.spread),
        }
    }

    fn log_det(&self, u: &Field, args: &[Field]) -> rheplicant::Result<Field> {
        match (&self.gaussian, &self.penalty.kind) {
            (Some(gaussian), _) => gaussian.log_det(u, args),
            (_, Kind::Entropy { level }) => Ok(u + level.ln()),
            _ => Ok(Field::scalar(self.spread.ln() * self.penalty.geometry.size() as f64)),
        }
    }

    fn is_penalty(&self) -> bool {
        self.gaussian.is_none()
    }

    fn penalty(&self, x: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(self.penalty.terms(x)? * self.weight)
    }

    fn check(&self, args: &[Field]) -> rheplicant::Result<Vec<String>> {
        self.gaussian.as_ref().map(|gaussian| gaussian.check(args)).transpose()?;
        Ok(self.note.iter().cloned().collect())
    }
}
