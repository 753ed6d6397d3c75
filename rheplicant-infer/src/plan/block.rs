//! A block of a plan, and the engine that it resolves to.

use rheplicant::Stream;
use serde::Serialize;

use super::Gibbs;
use crate::error::{quoted, require};
use crate::metropolis::MAX_UNKNOWNS;
use crate::{Error, Moves, Result, Target};

/// The steps of a block in each sweep, unless it says otherwise.
const STEPS: usize = 25;

/// How a block is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockEngine {
    /// By a draw from its Gaussian posterior.
    Conjugate,
    /// By NUTS.
    Gradient,
    /// By these moves, whose length is tuned in the warm-up. Each chain has an archive of its own.
    Metropolis(Moves),
    /// By resampling among its value and `steps` points from a Student's t around the peak.
    Importance,
    /// By the block's own closure.
    Gibbs,
}

impl BlockEngine {
    /// Its name in results and experiment files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Conjugate => "conjugate",
            Self::Gradient => "gradient",
            Self::Metropolis(moves) => moves.name(),
            Self::Importance => "importance",
            Self::Gibbs => "gibbs",
        }
    }
}

/// Latents that are updated together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Block {
    /// Their names.
    pub latents: Vec<String>,
    /// `None` takes the closure if there is one, conjugate if all are linear with normal priors,
    /// gradient if none is, and `de_mczs` if the posterior has no gradient.
    pub engine: Option<BlockEngine>,
    /// The steps in each sweep, unless the block is conjugate or has a closure. `None` takes 25.
    pub steps: Option<usize>,
    /// The closure of [`gibbs`](Self::gibbs) or [`hastings`](Self::hastings).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closure: Option<Gibbs>,
}

/// A block that has been checked against a target.
pub(super) struct Resolved {
    pub members: Vec<usize>,
    /// Where its unknowns lie in a point.
    pub positions: Vec<usize>,
    pub engine: BlockEngine,
    pub steps: usize,
}

impl Block {
    /// A block whose engine is derived from the model.
    pub fn new<S: Into<String>>(latents: impl IntoIterator<Item = S>) -> Self {
        let latents = latents.into_iter().map(Into::into).collect();
        Self { latents, engine: None, steps: None, closure: None }
    }

    /// The same block, drawn from its full conditional by `draw`. That gets the physical values of all
    /// latents as one flat list, and the chain's own generator. It returns the block's new values in
    /// the block's order, and they are always accepted.
    pub fn gibbs(
        self,
        draw: impl Fn(&[f64], &mut Stream) -> Vec<f64> + Send + Sync + 'static,
    ) -> Self {
        Self {
            closure: Some(Gibbs::new(true, move |all, stream| (draw(all, stream), 0.0))),
            ..self
        }
    }

    /// Likewise, but the values are a proposal for the Metropolis-Hastings test. With them comes
    /// `ln q(old | new) - ln q(new | old)`, for a density `q` of the physical values.
    pub fn hastings(
        self,
        propose: impl Fn(&[f64], &mut Stream) -> (Vec<f64>, f64) + Send + Sync + 'static,
    ) -> Self {
        Self { closure: Some(Gibbs::new(false, propose)), ..self }
    }

    /// `members` are the places of its latents among the target's.
    pub(super) fn resolve(&self, target: &dyn Target, members: Vec<usize>) -> Result<Resolved> {
        require(!members.is_empty(), "the list of latents", "empty", "one or more names")?;
        let setting = |name: &str| format!("{name} of the block of {}", quoted(&self.latents));
        let engine = self.engine.map_or_else(|| self.derived(target, &members), Ok)?;
        let positions: Vec<_> =
            members.iter().flat_map(|&at| target.sites()[at].range.clone()).collect();
        match engine {
            BlockEngine::Conjugate => {
                target.require_model("conjugate")?.require_gaussian(&members)?
            }
            BlockEngine::Gradient => target.require_gradient("gradient")?,
            BlockEngine::Gibbs => {}
            BlockEngine::Metropolis(_) | BlockEngine::Importance => {
                let (count, expected) =
                    (positions.len(), format!("at most {MAX_UNKNOWNS}; split it"));
                require(count <= MAX_UNKNOWNS, &setting("the size"), count, &expected)?;
            }
        }
        let (has_closure, name) = (self.closure.is_some(), setting("the closure"));
        let found = if has_closure { "given" } else { "missing" };
        let expected = "given by `gibbs` or `hastings` for the engine `gibbs`, and for no other";
        require(has_closure == (engine == BlockEngine::Gibbs), &name, found, expected)?;
        let has_steps = !matches!(engine, BlockEngine::Conjugate | BlockEngine::Gibbs);
        let steps = self.steps.unwrap_or(if has_steps { STEPS } else { 1 });
        let valid = self.steps.is_none() || (has_steps && (1..=10_000).contains(&steps));
        let expected = "between 1 and 10000, and left out for a conjugate block or a closure";
        require(valid, &setting("`steps`"), steps, expected)?;
        Ok(Resolved { members, positions, engine, steps })
    }

    fn derived(&self, target: &dyn Target, members: &[usize]) -> Result<BlockEngine> {
        let model = match target.model() {
            _ if self.closure.is_some() => return Ok(BlockEngine::Gibbs),
            Some(model) => model,
            None if target.has_gradient() => return Ok(BlockEngine::Gradient),
            None => return Ok(BlockEngine::Metropolis(Moves::DeMczs)),
        };
        let is_linear = |&index: &usize| model.require_gaussian(&[index]).is_ok();
        match members.iter().copied().filter(is_linear).collect::<Vec<_>>() {
            linear if linear.is_empty() => Ok(BlockEngine::Gradient),
            linear if linear == members => Ok(BlockEngine::Conjugate),
            linear => Err(Error::MixedBlock {
                block: quoted(&self.latents),
                linear: model.names(&linear),
            }),
        }
    }
}
