//! Lets the model's structure choose the engine.

use super::collapsed::Marginal;
use crate::{
    Annealed, Block, BlockEngine, Cg, Driver, Engine, Error, Exact, Map, Metropolis, Model, Nuts,
    Plan, Posterior, Result, Start, Target,
};

/// The engine that [`Auto`] picks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Its name.
    pub engine: &'static str,
    /// Why, in one clause.
    pub reason: String,
}

/// The exact and fastest route that the model allows. The first that applies is taken:
///
/// 1. `exact` if every latent is linear with a normal prior, under fixed noise;
/// 2. `nuts` if none is;
/// 3. `collapsed_nuts` if those that are can be integrated out cheaply;
/// 4. `nuts` if the whole model's curvature can be factorised, since whitened NUTS then outruns sweeps;
/// 5. `plan`, with the linear latents as one block and the rest as another.
///
/// Before all those, a field whose prior is a penalty or a score gets `annealed_hmc`, with one chain for
/// each of NUTS's draws.
///
/// If the posterior turns out to saturate a digitiser, `nuts` takes over. A target that is not a
/// twin's model gets `nuts`, or `de_mczs` if it has no gradient.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Auto {
    /// The settings of NUTS. Its numbers of chains and draws serve every route.
    pub nuts: Nuts,
    /// The linear solver.
    pub cg: Cg,
    /// How many times NUTS on a small model may start again, with shorter steps and more thinning,
    /// if its diagnostics fail.
    pub retries: usize,
}

impl Default for Auto {
    fn default() -> Self {
        Self { nuts: Nuts::default(), cg: Cg::default(), retries: 3 }
    }
}

enum Choice {
    Annealed,
    Exact,
    Nuts,
    Collapsed(Box<Marginal>),
    Plan(Vec<Block>),
}

impl Auto {
    /// What [`Model::sample`] would do, and why.
    pub fn route(&self, target: &dyn Target) -> Result<Route> {
        let (engine, reason) = match target.model() {
            Some(model) => return self.choose(model).map(|(_, route)| route),
            None if target.has_gradient() => ("nuts", "the likelihood has a gradient"),
            None => ("de_mczs", "the likelihood has no gradient"),
        };
        self.check(target).map(|()| Route { engine, reason: reason.into() })
    }

    /// A random walk takes about three steps for each unknown to forget where it was.
    fn blind(&self, target: &dyn Target) -> Metropolis {
        let (Nuts { chains, draws, thin, warmup, start, .. }, dim) =
            (self.nuts.clone(), target.dim());
        let (thin, warmup) = (thin.saturating_mul(3 * dim), warmup.unwrap_or(2000.max(300 * dim)));
        Metropolis { chains: chains.max(3), draws, thin, warmup, start, ..Metropolis::default() }
    }

    fn annealed(&self) -> Annealed {
        let map = if let Start::Map(map) = &self.nuts.start { map.clone() } else { Map::default() };
        Annealed { draws: self.nuts.draws, map, ..Annealed::default() }
    }

    fn choose(&self, model: &Model) -> Result<(Choice, Route)> {
        self.check(model)?;
        if let Some(name) = model.unnormalised() {
            let reason = format!("the prior on the field `{name}` is not Gaussian");
            return Ok((Choice::Annealed, Route { engine: "annealed_hmc", reason }));
        }
        let linear = model.conjugate_group()?;
        let others: Vec<_> =
            model.all().into_iter().filter(|index| !linear.contains(index)).collect();
        let (linear_names, other_names) = (model.names(&linear), model.names(&others));
        let (choice, engine, reason) = if others.is_empty() {
            (Choice::Exact, "exact", "every latent is linear and has a normal prior".into())
        } else if linear.is_empty() {
            let reason = match model.require_fixed_noise(&[]) {
                Err(_) => "the noise depends on the prediction",
                Ok(()) if model.joint.jeffreys.is_some() => "the Jeffreys prior is not normal",
                Ok(()) if !model.joint.space.factors.is_empty() => {
                    "no latent is linear, with a normal prior and no factor"
                }
                Ok(()) => "no latent is linear with a normal prior",
            };
            (Choice::Nuts, "nuts", reason.into())
        } else if let Some(marginal) = Marginal::new(model, &linear)? {
            let reason = format!(
                "{linear_names} can be integrated out and drawn exactly, which leaves NUTS only \
                 {other_names}"
            );
            (Choice::Collapsed(Box::new(marginal)), "collapsed_nuts", reason)
        } else if factorises(model)? {
            (
                Choice::Nuts,
                "nuts",
                format!(
                    "integrating out {linear_names} at every step would cost more than it saves"
                ),
            )
        } else {
            let block = |members: &[usize], engine, steps| Block {
                engine: Some(engine),
                steps,
                ..Block::new(model.packed(members).into_iter().map(|site| site.name))
            };
            let blocks = vec![
                block(&linear, BlockEngine::Conjugate, None),
                block(&others, BlockEngine::Gradient, Some(2)),
            ];
            (
                Choice::Plan(blocks),
                "plan",
                format!(
                    "{linear_names} can be drawn exactly given {other_names}, and the whole is \
                     too large to factorise"
                ),
            )
        };
        Ok((choice, Route { engine, reason }))
    }
}

/// The start alone would not do: a noise level of zero there has no finite curvature.
fn factorises(target: &dyn Target) -> Result<bool> {
    let (mut evaluator, start) = (target.evaluator()?, target.start());
    let nearby: Vec<_> = start.iter().map(|u| u + 0.1).collect();
    Ok(evaluator.curvature(&start)?.is_some() || evaluator.curvature(&nearby)?.is_some())
}

impl Engine for Auto {
    fn check(&self, target: &dyn Target) -> Result<()> {
        crate::error::require(self.retries <= 5, "retries", self.retries, "at most 5")?;
        if target.model().is_some_and(|model| model.unnormalised().is_some()) {
            self.annealed().check(target)
        } else if target.has_gradient() {
            self.nuts.check(target)
        } else {
            self.blind(target).check(target)
        }
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let Some(model) = target.model() else {
            let reason = self.route(target)?.reason;
            let posterior = match target.has_gradient() {
                true => self.nuts.sample_with_retries(target, self.retries, driver),
                false => self.blind(target).sample(target, self.retries, driver),
            };
            return Ok(chosen(posterior?, &reason));
        };
        let (choice, Route { mut reason, .. }) = self.choose(model)?;
        let (nuts, cg) = (self.nuts.clone(), self.cg.clone());
        let plain = || self.nuts.sample_with_retries(model, self.retries, driver)?.assess(model);
        let result = match choice {
            Choice::Exact => {
                Exact { chains: nuts.chains, draws: nuts.draws, cg }.fit(model, driver)
            }
            Choice::Nuts => plain(),
            Choice::Annealed => self.annealed().fit(model, driver),
            Choice::Collapsed(marginal) => marginal.sample(&nuts, self.retries, driver),
            Choice::Plan(blocks) => Plan { blocks, nuts, cg }.fit(model, driver),
        };
        let posterior = match result {
            Err(Error::Saturated { place, .. }) => {
                reason = format!("the prediction saturates {place}");
                plain()?
            }
            result => result?,
        };
        Ok(chosen(posterior, &reason))
    }
}

fn chosen(mut posterior: Posterior, reason: &str) -> Posterior {
    let note = format!("The engine `{}` was chosen because {reason}.", posterior.engine);
    posterior.notes.insert(0, note);
    posterior
}
