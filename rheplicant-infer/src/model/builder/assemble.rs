//! Turns the declarations into a model.

use std::sync::Arc;

use rheplicant::{Array, Assembly, Expr, Operator, State};

use super::ModelBuilder;
use super::checks::{check_bindings, check_terms};
use crate::likelihood::Likelihood;
use crate::model::jeffreys::Jeffreys;
use crate::model::{Joint, Model, Space, processing, stage_noise};
use crate::noise::Level;
use crate::{Error, Latent, NoiseModel, Result, Site, Values};

impl ModelBuilder {
    /// Checks the declarations against the twin, and compiles it.
    pub fn build(mut self) -> Result<Model> {
        let (data, mut noise) = self.observed.take().ok_or(Error::NoData)?;
        noise.flags.extend(self.state.mask(State::FLAGS).cloned());
        self.resolve_targets()?;
        self.adopt()?;
        let (data, mut noise) = self.process(data, noise)?;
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

    /// Runs the twin's processing on raw data, and makes the twin predict the outcome.
    fn process(&mut self, data: Array, mut noise: NoiseModel) -> Result<(Array, NoiseModel)> {
        let twin = self.twin.downcast::<Assembly>();
        let Some(mut twin) = twin.filter(|twin| self.is_raw && twin.has_processing()).cloned()
        else {
            return Ok((data, noise));
        };
        if let Level::Stage(node) = noise.level.clone() {
            let instrument = twin.instrument()?.erase();
            (_, noise.level) = stage_noise::take(&instrument, &node, &self.state, &self.bindings)?;
            twin = twin.without(&node)?;
        }
        let (twin, processed, data, noise) =
            processing::process(&twin, &self.state, data, noise, &self.bindings)?;
        (self.twin, self.processed) = (twin, Some(processed));
        self.state = self.state.clone().without_aux(State::FLAGS);
        Ok((data, noise))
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
}
