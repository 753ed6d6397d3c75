//! Declares a model, and refuses declarations that would give a plausible wrong answer.

use std::sync::Arc;

use rheplicant::{
    AnyOperator, Array, Assembly, Execution, Expr, Field, Grid, Operator, Shape, State, var,
};

use super::jeffreys::Jeffreys;
use super::space::{Binding, Fields, Source, Space, fill};
use super::{Joint, Model, processing, stage_noise};
use crate::likelihood::Likelihood;
use crate::noise::Level;
use crate::{Error, Latent, NoiseModel, Result, Site, Values};

/// The declarations of a [`Model`]. Nothing is checked until [`build`](Self::build).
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

    /// Names a formula in the latents, for [`Model::recorded`] to report.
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

    /// Checks the declarations against the twin, and compiles it.
    pub fn build(mut self) -> Result<Model> {
        let (mut data, mut noise) = self.observed.take().ok_or(Error::NoData)?;
        noise.flags.extend(self.state.mask(State::FLAGS).cloned());
        self.resolve_targets()?;
        self.adopt()?;
        if let Some(mut twin) = self
            .twin
            .downcast::<Assembly>()
            .filter(|twin| self.is_raw && twin.has_processing())
            .cloned()
        {
            if let Level::Stage(node) = noise.level.clone() {
                noise.level = stage_noise::take(
                    &twin.instrument()?.erase(),
                    &node,
                    &self.state,
                    &self.bindings,
                )?
                .1;
                twin = twin.without(&node)?;
            }
            let processed;
            (self.twin, processed, data, noise) =
                processing::process(&twin, &self.state, data, noise, &self.bindings)?;
            (self.state, self.processed) = (self.state.without_aux(State::FLAGS), Some(processed));
        }
        let declared = Arc::new(self.clone().observe(Array::default(), noise.clone()));
        if let Level::Stage(node) = &noise.level {
            (self.twin, noise.level) =
                stage_noise::take(&self.twin, node, &self.state, &self.bindings)?;
        }
        let space = self.space()?;
        let start = space.flatten(&Values::new())?;
        space.standard(&start)?;
        check_terms(&space, &start)?;
        check_bindings(&space, &noise, &start)?;
        let predict = space.compile(&self.execution).map_err(|error| match error.cause() {
            rheplicant::Error::MissingKey => {
                Error::Stochastic(error.node().unwrap_or("the twin").into())
            }
            _ => error.into(),
        })?;
        let likelihood = Arc::new(Likelihood::new(&data, &noise, predict.outputs()[0])?);
        let joint = Arc::new(Joint {
            space,
            execution: self.execution,
            predict,
            likelihood,
            jeffreys: None,
            prior_weight: 1.0,
        });
        let model = Model { joint, noise, declared, cache: Arc::default() };
        if let Level::Inferred(_) = model.noise.level {
            model.score(&start)?;
        }
        for index in
            model.all().into_iter().filter(|&index| model.joint.space.declared_linear[index])
        {
            model.require_linear(&[index], &Values::new())?;
        }
        let Some((names, allow_inferred_noise)) = self.jeffreys else { return Ok(model) };
        let jeffreys = Jeffreys::new(
            &model,
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
            allow_inferred_noise,
        )?;
        Ok(model.with_joint(Joint { jeffreys: Some(jeffreys), ..(*model.joint).clone() }))
    }

    /// The latents with their shapes and starting values, which are checked against their priors.
    pub(crate) fn space(&self) -> Result<Arc<Space>> {
        let init = self.initial_values()?;
        let has_parent = |latent: &Latent| {
            latent.args().iter().flat_map(Expr::names).any(|name| init.contains_key(name))
        };
        let in_factor =
            |name: &str| self.factors.iter().any(|factor| factor.reads().contains(&name));
        Ok(Arc::new(Space {
            sites: Site::pack(init.iter().map(|(name, init)| (name, init.shape()))),
            declared_linear: self.latents.iter().map(|(_, latent)| latent.linear).collect(),
            regularised: self
                .latents
                .iter()
                .map(|(name, latent)| latent.regularised || has_parent(latent) || in_factor(name))
                .collect(),
            wholes: self.latents.iter().map(|(_, latent)| latent.whole.clone()).collect(),
            priors: self.latents.iter().map(|(_, latent)| latent.prior.clone()).collect(),
            twin: self.twin.clone(),
            state: self.state.clone(),
            bindings: self.bindings.clone(),
            factors: self.factors.clone(),
            records: self.records.clone(),
            init,
        }))
    }

    fn resolve_targets(&mut self) -> Result<()> {
        let mut seen = Vec::new();
        for binding in &mut self.bindings {
            crate::error::require(
                !binding.targets.is_empty(),
                "a binding's list of targets",
                "empty",
                "one or more paths",
            )?;
            for target in &mut binding.targets {
                *target = self
                    .twin
                    .resolve(target)
                    .map_err(|error| Error::Binding { target: target.clone(), error })?;
                if seen.contains(target) {
                    return Err(Error::BoundTwice(target.clone()));
                }
                seen.push(target.clone());
            }
        }
        Ok(())
    }

    fn initial_values(&self) -> Result<Values> {
        if self.latents.is_empty() {
            return Err(Error::NoLatents);
        }
        let (mut values, mut fields) = (Values::new(), Fields::new());
        for (name, latent) in &self.latents {
            if !is_name(name) || values.contains_key(name) {
                return Err(Error::BadName(name.clone()));
            }
            let init = self
                .initial_value(name, latent, &fields)
                .map_err(|error| Error::Latent { latent: name.clone(), error })?;
            fields.insert(name.clone(), init.clone().into());
            values.insert(name.clone(), init);
        }
        Ok(values)
    }

    fn initial_value(
        &self,
        name: &str,
        latent: &Latent,
        earlier: &Fields,
    ) -> rheplicant::Result<Array> {
        let leaf = self
            .bindings
            .iter()
            .find(|binding| binding.is_direct(name))
            .map(|binding| self.twin.parameter(&binding.targets[0]))
            .transpose()?;
        if let Some(whole) = &latent.whole {
            return whole.start(latent, leaf.as_ref(), earlier, self.state.grid());
        }
        let prior = latent
            .prior
            .as_ref()
            .map(|prior| prior.given(earlier, self.state.grid()))
            .transpose()?;
        let args = || prior.iter().flat_map(|prior| &prior.args).map(Field::shape);
        let known = latent.shape.or(latent.init.as_ref().or(leaf.as_ref()).map(Array::shape));
        let shape = known.or(prior.as_ref().map(|prior| prior.shape())).unwrap_or([1, 1]);
        Grid::check_size(shape).map_err(|_| {
            mismatch("its shape", shape, "neither empty nor larger than a grid may be".into())
        })?;
        let own = format!("one number or {} x {}, the latent's shape", shape[0], shape[1]);
        if let Some(arg) =
            args().find(|arg| (0..2).any(|axis| ![1, shape[axis]].contains(&arg[axis])))
        {
            return Err(mismatch("an argument of its prior", arg, own));
        }
        prior
            .as_ref()
            .map(|prior| prior.check().and_then(|()| prior.check_shape(shape)))
            .transpose()?;
        let zeros = || Array::full(shape, 0.0).into();
        let median = prior.map(|prior| prior.physical(&zeros()).to_array()).transpose()?;
        let init = latent.init.clone().or(median).or(leaf);
        let init = init.ok_or_else(|| {
            rheplicant::Error::setting(
                "its initial value",
                "missing",
                "given, since it has no prior",
            )
        })?;
        fill(&init, shape).ok_or_else(|| mismatch("its initial value", init.shape(), own))
    }
}

fn variables<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Vec<Expr> {
    names.into_iter().map(|name| var(&name.into())).collect()
}

fn is_name(name: &str) -> bool {
    !["", ".", "chain", "draw"].contains(&name) && !name.contains(char::is_control)
}

/// Refuses a factor or a record that has a name in use, or cannot be evaluated.
fn check_terms(space: &Space, start: &[f64]) -> Result<()> {
    let (latents, mut names) = (space.fields(start), space.init.keys().collect::<Vec<_>>());
    for (kind, terms) in [("factor", &space.factors), ("record", &space.records)] {
        for term in terms {
            let name = &term.targets[0];
            let blame = |error| Error::Term { kind, name: name.clone(), error };
            if !is_name(name) || names.contains(&name) {
                let expected = "new, printable, not empty, and not `chain` or `draw`";
                return Err(blame(rheplicant::Error::setting("its name", name, expected)));
            }
            space.term(term, &latents, space.state.device()).map_err(blame)?;
            names.push(name);
        }
    }
    Ok(())
}

pub(super) fn mismatch(name: &str, [rows, columns]: Shape, expected: String) -> rheplicant::Error {
    rheplicant::Error::shape(name, format!("{rows} x {columns}"), expected)
}

/// Refuses a value that does not fit its target, and a latent that nothing uses.
fn check_bindings(space: &Space, noise: &NoiseModel, start: &[f64]) -> Result<()> {
    let bound = |binding: &Binding, latents: &Fields| {
        let values = binding.values(latents, &space.state).and_then(|values| {
            space.twin.bind(space.state.device(), &values)?;
            Ok(values.into_values().map(Array::from_tensor).collect::<Result<Vec<_>, _>>()?)
        });
        values.map_err(|error| Error::Binding { target: binding.targets.join("`, `"), error })
    };
    let latents = space.fields(start);
    let mut used: Vec<&str> = (0..space.sites.len())
        .flat_map(|index| space.args(index))
        .flat_map(Expr::names)
        .chain(space.factors.iter().flat_map(Binding::reads))
        .collect();
    if let Level::Inferred(sigma) = &noise.level {
        sigma.eval(&latents, Some(space.state.grid()))?;
        used.extend(sigma.names());
    }
    for binding in &space.bindings {
        let before = bound(binding, &latents)?;
        for name in binding.reads().into_iter().filter(|&name| latents.contains_key(name)) {
            // A closure may ignore a latent that it is handed, so move that latent and look.
            let mut matters = match &binding.source {
                Source::Formula(_) => true,
                Source::Closure(args, _) => args.iter().all(|arg| arg.as_name() != Some(name)),
            };
            for step in [0.37, -1.61] {
                let mut moved = latents.clone();
                moved[name] = &moved[name]
                    + step * crate::target::largest(space.init[name].values()).max(1.0);
                matters = matters || bound(binding, &moved)? != before;
            }
            used.extend(matters.then_some(name));
        }
    }
    match space.sites.iter().find(|site| !used.contains(&&*site.name)) {
        Some(site) => Err(Error::Unused(site.name.clone())),
        None => Ok(()),
    }
}
