//! The declarations of a model.

mod assemble;
mod checks;
mod start;

use std::sync::Arc;

use rheplicant::{AnyOperator, Array, Execution, Expr, Field, State, var};

pub(super) use start::mismatch;

use super::binding::{Binding, Source};
use crate::{Latent, NoiseModel};

/// The declarations of a [`Model`](super::Model). Nothing is checked until [`build`](Self::build).
#[derive(Clone)]
pub struct ModelBuilder {
    pub(super) twin: AnyOperator,
    pub(super) state: State,
    pub(super) observed: Option<(Array, NoiseModel)>,
    is_raw: bool,
    /// The state of the data, once they have been processed.
    pub(super) processed: Option<State>,
    pub(super) latents: Vec<(String, Latent)>,
    pub(super) bindings: Vec<Binding>,
    /// Declarations for all parameters under a path.
    pub(super) scopes: Vec<(String, Latent)>,
    pub(super) factors: Vec<Binding>,
    /// The values of the factors that are measurements.
    pub(super) measured: Vec<Array>,
    pub(super) records: Vec<Binding>,
    execution: Execution,
    pub(super) extra_cost: usize,
    /// The latents under the Jeffreys prior, and whether the noise level may be inferred.
    jeffreys: Option<(Vec<String>, bool)>,
}

impl ModelBuilder {
    pub(super) fn new(twin: AnyOperator, state: State) -> Self {
        Self {
            twin,
            state,
            observed: None,
            is_raw: false,
            processed: None,
            latents: Vec::new(),
            bindings: Vec::new(),
            scopes: Vec::new(),
            factors: Vec::new(),
            measured: Vec::new(),
            records: Vec::new(),
            execution: Execution::default(),
            extra_cost: 0,
            jeffreys: None,
        }
    }

    /// Gives the data, in the shape of the prediction, and their noise. The state's flags apply too.
    pub fn observe(self, data: Array, noise: NoiseModel) -> Self {
        Self { observed: Some((data, noise)), is_raw: false, ..self }
    }

    /// Gives raw data, on the state's grid, and their noise there. The twin's processing runs on
    /// them once. Its flags and weights reach the likelihood, and each prediction is processed alike.
    pub fn observe_raw(self, data: Array, noise: NoiseModel) -> Self {
        Self { is_raw: true, ..self.observe(data, noise) }
    }

    /// Declares a latent.
    pub fn latent(mut self, name: impl Into<String>, latent: impl Into<Latent>) -> Self {
        self.latents.push((name.into(), latent.into()));
        self
    }

    /// Declares a latent that is the parameter at `path`, and is named so.
    pub fn free(self, path: &str, latent: impl Into<Latent>) -> Self {
        self.latent(path, latent).bind(path, var(path))
    }

    /// Makes a latent of every parameter under `scope` that is not bound otherwise, such as all
    /// weights of a ready-made network. Each is named by its path, and starts at its own value.
    pub fn free_all(mut self, scope: &str, latent: impl Into<Latent>) -> Self {
        self.scopes.push((scope.into(), latent.into()));
        self
    }

    /// Sets the parameter at `path` to a formula in the latents, which must have its shape. The
    /// formula adds no Jacobian to the prior.
    pub fn bind(self, path: &str, value: Expr) -> Self {
        self.tie([path], value)
    }

    /// Sets several parameters to one value.
    pub fn tie<S: Into<String>>(self, paths: impl IntoIterator<Item = S>, value: Expr) -> Self {
        self.binding(paths, Source::Formula(value))
    }

    /// Sets parameters by tensor code, which takes the values of `latents` and returns one value for
    /// each of `paths`.
    pub fn bind_with<S: Into<String>>(
        self,
        latents: impl IntoIterator<Item = S>,
        paths: impl IntoIterator<Item = S>,
        values: impl Fn(&[Field]) -> rheplicant::Result<Vec<Field>> + Send + Sync + 'static,
    ) -> Self {
        self.binding(paths, Source::Closure(variables(latents), Arc::new(values)))
    }

    /// Adds the sum of a formula in the latents to the log density, as more data would.
    pub fn factor(mut self, name: &str, log_density: Expr) -> Self {
        self.factors
            .push(Binding { targets: vec![name.into()], source: Source::Formula(log_density) });
        self
    }

    /// As [`factor`](Self::factor), by tensor code that takes the values of `latents`.
    pub fn factor_with<S: Into<String>>(
        self,
        name: &str,
        latents: impl IntoIterator<Item = S>,
        log_density: impl Fn(&[Field]) -> rheplicant::Result<Field> + Send + Sync + 'static,
    ) -> Self {
        self.factor_of(name, variables(latents), log_density)
    }

    pub(super) fn factor_of(
        mut self,
        name: &str,
        args: Vec<Expr>,
        log_density: impl Fn(&[Field]) -> rheplicant::Result<Field> + Send + Sync + 'static,
    ) -> Self {
        let source = Source::Closure(args, Arc::new(move |args| Ok(vec![log_density(args)?])));
        self.factors.push(Binding { targets: vec![name.into()], source });
        self
    }

    /// Says that a factor works on about this many numbers. A costly model gets fewer starts, and
    /// is not run again unasked.
    pub fn costing(self, numbers: usize) -> Self {
        Self { extra_cost: self.extra_cost.saturating_add(numbers), ..self }
    }

    /// Names a formula in the latents, for [`Model::recorded`](super::Model::recorded) to report.
    pub fn record(mut self, name: &str, value: Expr) -> Self {
        self.records.push(Binding { targets: vec![name.into()], source: Source::Formula(value) });
        self
    }

    /// Gives these latents, which have no priors of their own, the Jeffreys prior: the square root of
    /// the determinant of their Fisher information. It is not normalised.
    ///
    /// With an inferred noise level it also multiplies that level's posterior by `sigma^-n` for `n`
    /// unknowns, so that is refused unless `allow_inferred_noise`.
    pub fn jeffreys<S: Into<String>>(
        self,
        latents: impl IntoIterator<Item = S>,
        allow_inferred_noise: bool,
    ) -> Self {
        Self {
            jeffreys: Some((latents.into_iter().map(Into::into).collect(), allow_inferred_noise)),
            ..self
        }
    }

    /// Chooses how the model runs. It is compiled otherwise.
    pub fn execution(self, execution: Execution) -> Self {
        Self { execution, ..self }
    }

    fn binding<S: Into<String>>(
        mut self,
        paths: impl IntoIterator<Item = S>,
        source: Source,
    ) -> Self {
        self.bindings
            .push(Binding { targets: paths.into_iter().map(Into::into).collect(), source });
        self
    }
}

fn variables<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Vec<Expr> {
    names.into_iter().map(|name| var(&name.into())).collect()
}
