//! A sampling plan: the latents in blocks, each updated in turn given the others.

use faer::Side;

use super::sweep::{Update, Walker};
use crate::error::{quoted, require};
use crate::{
    Cg, Driver, Engine, Error, Factor, LinearBlock, Map, Model, Nuts, Posterior, Result, Target,
};

/// The NUTS transitions of a gradient block in each sweep, unless it says otherwise.
const STEPS: usize = 25;

/// How a block is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockEngine {
    /// By a draw from its Gaussian posterior.
    Conjugate,
    /// By NUTS.
    Gradient,
}

/// Latents that are updated together.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Block {
    /// Their names.
    pub latents: Vec<String>,
    /// `None` takes conjugate if all are linear with normal priors, and gradient if none is.
    pub engine: Option<BlockEngine>,
    /// The NUTS transitions in each sweep, for a gradient block. `None` takes 25.
    pub steps: Option<usize>,
}

impl Block {
    /// A block whose engine is derived from the model.
    pub fn new<S: Into<String>>(latents: impl IntoIterator<Item = S>) -> Self {
        Self { latents: latents.into_iter().map(Into::into).collect(), engine: None, steps: None }
    }
}

/// An ordered partition of the latents, sampled in sweeps.
///
/// A conjugate block's draw is a proposal, accepted so that the exact posterior is kept even where
/// the noise depends on the prediction or a digitiser saturates. Otherwise it is always accepted.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Plan {
    /// The blocks.
    pub blocks: Vec<Block>,
    /// The settings of gradient blocks, and the start. `draws` and `warmup` count sweeps.
    pub nuts: Nuts,
    /// The solver of conjugate blocks.
    pub cg: Cg,
}

impl Plan {
    /// A plan with the default settings.
    pub fn new(blocks: impl Into<Vec<Block>>) -> Self {
        Self { blocks: blocks.into(), nuts: Nuts::default(), cg: Cg::default() }
    }

    /// The engine of each block, once the plan has been checked against `model`.
    pub fn engines(&self, model: &Model) -> Result<Vec<BlockEngine>> {
        Ok(self.resolve(model)?.into_iter().map(|(_, engine)| engine).collect())
    }

    /// The posterior's peak. It is sought in all blocks at once, since alternating between
    /// correlated blocks can stall far from it.
    pub fn estimate(&self, model: &Model, driver: impl Into<Driver>) -> Result<Posterior> {
        self.resolve(model)?;
        model.sample(Map::default(), driver)
    }

    fn resolve(&self, model: &Model) -> Result<Vec<(Vec<usize>, BlockEngine)>> {
        let names: Vec<&str> =
            self.blocks.iter().flat_map(|block| &block.latents).map(String::as_str).collect();
        for site in model.sites() {
            let count = names.iter().filter(|&&name| name == site.name).count();
            names.iter().try_for_each(|name| model.joint.space.index(name).map(drop))?;
            require(
                count == 1,
                &format!("latent `{}`", site.name),
                format!("in {count} blocks"),
                "in exactly one",
            )?;
        }
        let resolve = |block: &Block| {
            let members =
                model.indices(&block.latents.iter().map(String::as_str).collect::<Vec<_>>())?;
            let linear: Vec<_> = members
                .iter()
                .copied()
                .filter(|&index| model.require_gaussian(&[index]).is_ok())
                .collect();
            let engine = match block.engine {
                Some(engine) => engine,
                None if linear.is_empty() => BlockEngine::Gradient,
                None if linear == members => BlockEngine::Conjugate,
                None => {
                    return Err(Error::MixedBlock {
                        block: quoted(&block.latents),
                        linear: model.names(&linear),
                    });
                }
            };
            if engine == BlockEngine::Conjugate {
                model.require_gaussian(&members)?;
            }
            let valid = block.steps.is_none_or(|steps| {
                engine == BlockEngine::Gradient && (1..=10_000).contains(&steps)
            });
            let name = format!("`steps` of the block of {}", quoted(&block.latents));
            require(
                valid,
                &name,
                block.steps.unwrap_or(0),
                "between 1 and 10000 for a gradient block, and left out for a conjugate one",
            )?;
            Ok((members, engine))
        };
        self.blocks.iter().map(resolve).collect()
    }
}

impl Engine for Plan {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("plan")?;
        self.resolve(model)?;
        self.nuts.check(model)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("plan")?;
        self.check(model)?;
        let (target, nuts) = (model.target(), &self.nuts);
        let origins = nuts.start.origins(&target, nuts.chains, &driver.child(0))?;
        let update = |((members, engine), block): ((Vec<usize>, BlockEngine), &Block)| match engine
        {
            BlockEngine::Conjugate => Ok(Update::Conjugate(LinearBlock::new(model, &members)?)),
            BlockEngine::Gradient => {
                Update::gradient(model, &members, &origins[0].centre, block.steps.unwrap_or(STEPS))
            }
        };
        let updates = self
            .resolve(model)?
            .into_iter()
            .zip(&self.blocks)
            .map(update)
            .collect::<Result<Vec<_>>>()?;
        let warmup = nuts.warmup.unwrap_or(nuts.draws);
        let chains = driver.child(1).run(
            "sampling",
            0..nuts.chains,
            warmup + nuts.draws * nuts.thin,
            |index, key| {
                let mut walker = Walker::new(
                    self,
                    model,
                    &updates,
                    (&origins[index % origins.len()], index > 0),
                    warmup,
                    key,
                )?;
                let mut sweep = || walker.sweep().inspect(|_| driver.advance());
                (0..warmup).try_for_each(|_| sweep().map(drop))?;
                (0..nuts.draws)
                    .map(|_| {
                        (1..nuts.thin).try_fold(sweep()?, |earlier, _| Ok(sweep()?.after(&earlier)))
                    })
                    .collect::<Result<Vec<_>>>()
            },
        )?;
        let sweeps: Vec<_> = chains.into_iter().flatten().collect();
        let mut posterior = Posterior::markov(
            "plan",
            model.sites(),
            nuts.chains,
            sweeps.iter().flat_map(|sweep| &sweep.values).copied().collect(),
        );
        posterior.record_chains(
            sweeps.iter().map(|sweep| sweep.log_density).collect(),
            sweeps.iter().map(|sweep| sweep.diverged).collect(),
        );
        nuts.start.note(&target, &origins, &mut posterior)?;
        for (index, (block, update)) in self.blocks.iter().zip(&updates).enumerate() {
            let rate = sweeps.iter().map(|sweep| sweep.acceptance[index]).sum::<f64>()
                / sweeps.len() as f64;
            let engine = if let Update::Conjugate(_) = update { "conjugate" } else { "gradient" };
            let coupling = origins[0]
                .factor
                .as_ref()
                .and_then(|whole| coupling(whole, update))
                .filter(|_| updates.len() > 1);
            let coupling = coupling
                .map_or(String::new(), |rho| format!(", correlation {rho:.3} with the rest"));
            posterior.notes.push(format!(
                "Block {}: {engine}, acceptance {rate:.2}{coupling}.",
                quoted(&block.latents)
            ));
        }
        posterior.assess(model)
    }
}

/// The largest canonical correlation between a small gradient block and all the other latents.
/// Sweeps forget their past at the rate of its square.
fn coupling(whole: &Factor, update: &Update) -> Option<f64> {
    let Update::Gradient { positions, origin, .. } = update else { return None };
    let given_rest = origin.factor.as_ref().filter(|_| positions.len() <= 200)?.to_matrix();
    let widening = &given_rest * whole.covariance_of(positions) * given_rest.transpose();
    let widest = *widening.self_adjoint_eigenvalues(Side::Lower).ok()?.last()?;
    Some((1.0 - widest.recip()).max(0.0).sqrt())
}
