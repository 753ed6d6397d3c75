//! Priors on a whole latent at once, such as a smooth spectrum.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use indexmap::IndexMap;
use rheplicant::{Expr, Field, Grid, Result, Shape};

use crate::{Latent, Prior};

/// A prior that ties the elements of a latent together. [`Latent::field`] declares one.
///
/// The latent is the field itself, in physical units. Engines move in standard coordinates of the
/// same shape, which are independent standard normals unless the prior
/// [is a penalty](Self::is_penalty). If [`colour`](Self::colour) is also affine in them, a linear
/// latent is solved exactly.
///
/// The methods that return a field are tensor code, and are compiled with the model.
pub trait FieldPrior: Any + Debug + Send + Sync {
    /// The shape of the field.
    fn shape(&self) -> Shape;

    /// The hyperparameters: numbers, or formulas in the latents declared earlier. The other methods
    /// get their values as `args`.
    fn args(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// The field at these standard coordinates. At zero it is the latent's default start.
    fn colour(&self, standard: &Field, args: &[Field]) -> Result<Field>;

    /// The inverse of [`colour`](Self::colour).
    fn whiten(&self, field: &Field, args: &[Field]) -> Result<Field>;

    /// Terms whose sum is the log-determinant of the Jacobian of [`colour`](Self::colour).
    fn log_det(&self, standard: &Field, args: &[Field]) -> Result<Field>;

    /// For a Gaussian prior, the square matrix `M` by which a flat row `z` of standard coordinates
    /// gives `mean + z M`. With it, a linear latent is integrated out even while its hyperparameters
    /// are sampled.
    fn root(&self, _args: &[Field]) -> Result<Option<Field>> {
        Ok(None)
    }

    /// Whether the density comes from [`penalty`](Self::penalty). The standard coordinates then
    /// need only be unbounded and of order 1, and nothing can be drawn from the prior.
    fn is_penalty(&self) -> bool {
        false
    }

    /// Terms whose sum is minus the log density of the field, up to a constant.
    fn penalty(&self, _field: &Field, _args: &[Field]) -> Result<Field> {
        Ok(Field::scalar(0.0))
    }

    /// Whether the density integrates to 1. If not, there is no evidence, and [`Auto`](crate::Auto)
    /// anneals. The penalty is then taken to be convex, so in a linear model the search for the peak
    /// makes one start unless it is told to make more.
    fn is_normalised(&self) -> bool {
        !self.is_penalty()
    }

    /// Whether the density has a value. A penalty without one gives its [`score`](Self::score).
    fn has_value(&self) -> bool {
        true
    }

    /// The gradient of the log density of the standard coordinates, once white noise of sd `blur` has
    /// been added to them.
    fn score(&self, standard: &Field, _blur: &Field) -> Result<Field> {
        Ok(-standard)
    }

    /// Refuses hyperparameters that make no prior, or says what a reader should know of them. It
    /// runs on the host, and may read their values.
    fn check(&self, _args: &[Field]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Latent {
    /// A latent with a prior on the whole of it, which also gives it its shape. It is
    /// [regularised](Self::regularised).
    pub fn field(prior: impl FieldPrior) -> Self {
        Self {
            prior: (!prior.is_penalty()).then(|| Prior::normal(0.0, 1.0)),
            regularised: true,
            whole: Some(Whole { args: prior.args(), prior: Arc::new(prior) }),
            ..Self::default()
        }
    }

    /// The formulas that its prior reads.
    pub(crate) fn args(&self) -> &[Expr] {
        args(&self.prior, &self.whole)
    }

    /// Applies `change` to each of those.
    pub(crate) fn rewrite_args(&mut self, change: impl Fn(&Expr) -> Expr) {
        self.prior = self.prior.as_ref().map(|prior| prior.map(&change));
        let formulas = self.whole.iter_mut().flat_map(|whole| &mut whole.args);
        formulas.for_each(|arg| *arg = change(arg));
    }
}

/// A field prior with its hyperparameters, which the operations on a model may rewrite. The
/// latent's own [`Prior`] is then that of the standard coordinates.
#[derive(Clone, Debug)]
pub(crate) struct Whole {
    pub prior: Arc<dyn FieldPrior>,
    pub args: Vec<Expr>,
}

pub(crate) fn args<'a>(prior: &'a Option<Prior>, whole: &'a Option<Whole>) -> &'a [Expr] {
    let own = || prior.as_ref().map(Prior::args);
    whole.as_ref().map(|whole| &whole.args[..]).or_else(own).unwrap_or_default()
}

impl Whole {
    pub fn given(&self, earlier: &IndexMap<String, Field>, grid: &Grid) -> Result<Given<'_>> {
        let args = self.args.iter().map(|arg| arg.eval(earlier, Some(grid)));
        Ok(Given { prior: &*self.prior, args: args.collect::<Result<_>>()? })
    }
}

/// A field prior whose hyperparameters have values.
pub(crate) struct Given<'a> {
    prior: &'a dyn FieldPrior,
    args: Vec<Field>,
}

impl Given<'_> {
    pub fn check(&self) -> Result<Vec<String>> {
        self.prior.check(&self.args)
    }

    pub fn physical(&self, standard: &Field) -> Result<Field> {
        self.shaped(self.prior.colour(standard, &self.args)?)
    }

    pub fn standard(&self, field: &Field) -> Result<Field> {
        self.shaped(self.prior.whiten(field, &self.args)?)
    }

    pub fn root(&self) -> Result<Option<Field>> {
        self.prior.root(&self.args)
    }

    /// The log density of the field.
    pub fn density(&self, field: &Field) -> Result<Field> {
        if !self.prior.has_value() {
            let expected =
                "one with a value; or use the engine `annealed_hmc`, `langevin` or `map`";
            return Err(rheplicant::Error::setting("the prior", "only a score", expected));
        }
        if self.prior.is_penalty() {
            return Ok(-self.prior.penalty(field, &self.args)?.sum());
        }
        let standard = self.standard(field)?;
        let constant = 0.5 * std::f64::consts::TAU.ln();
        Ok((standard.square() * -0.5 - constant).sum() - self.log_det(&standard)?)
    }

    pub fn log_det(&self, standard: &Field) -> Result<Field> {
        Ok(self.prior.log_det(standard, &self.args)?.sum())
    }

    fn shaped(&self, field: Field) -> Result<Field> {
        let [rows, columns] = self.prior.shape();
        let expected = format!("{rows} x {columns}, as it declares");
        match field.shape() == [rows, columns] {
            true => Ok(field),
            false => Err(rheplicant::Error::shape("the prior's field", field.describe(), expected)),
        }
    }
}
