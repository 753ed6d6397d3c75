//! A sampling plan: the latents in blocks, each updated in turn given the others.

mod block;
mod gibbs;
mod sweep;
mod update;

pub use block::{Block, BlockEngine};
pub use gibbs::Gibbs;

use std::cell::RefCell;

use crate::error::{quoted, require};
use crate::metropolis::MAX_ARCHIVE;
use crate::{Cg, Driver, Engine, Map, Nuts, Posterior, Result, Target};
use block::Resolved;
use sweep::{Record, State, Walker};
use update::Update;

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

    /// The engine of each block, once the plan has been checked against `target`.
    pub fn engines(&self, target: &dyn Target) -> Result<Vec<BlockEngine>> {
        Ok(self.resolve(target)?.into_iter().map(|block| block.engine).collect())
    }

    /// The posterior's peak. It is sought in all blocks at once, since alternating between
    /// correlated blocks can stall far from it, and by differential evolution if a block has
    /// Metropolis moves.
    pub fn estimate(&self, target: &dyn Target, driver: impl Into<Driver>) -> Result<Posterior> {
        let is_rough = |engine: &BlockEngine| matches!(engine, BlockEngine::Metropolis(_));
        let map = if self.engines(target)?.iter().any(is_rough) {
            Map::evolving()
        } else {
            Map::default()
        };
        map.fit(target, &driver.into())
    }

    fn warmup(&self) -> usize {
        self.nuts.warmup.unwrap_or(self.nuts.draws)
    }

    fn sweeps(&self) -> usize {
        self.warmup() + self.nuts.draws * self.nuts.thin
    }

    fn resolve(&self, target: &dyn Target) -> Result<Vec<Resolved>> {
        let names = || target.sites().iter().map(|site| &site.name);
        let index = |name: &String| {
            let unknown = || rheplicant::Error::unknown("latent", name, names());
            names().position(|known| known == name).ok_or_else(unknown)
        };
        let members = self.blocks.iter().map(|block| block.latents.iter().map(index).collect());
        let members = members.collect::<Result<Vec<Vec<_>>, _>>()?;
        for (index, name) in names().enumerate() {
            let count = members.iter().flatten().filter(|&&member| member == index).count();
            require(
                count == 1,
                &format!("latent `{name}`"),
                format!("in {count} blocks"),
                "in exactly one",
            )?;
        }
        self.blocks
            .iter()
            .zip(members)
            .map(|(block, members)| block.resolve(target, members))
            .collect()
    }
}

impl Engine for Plan {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let blocks = self.resolve(target)?;
        self.nuts.check_settings(target.dim())?;
        let archived = |block: &Resolved| match block.engine {
            BlockEngine::Metropolis(moves) if moves.has_archive() => block.positions.len(),
            _ => 0,
        };
        let most =
            MAX_ARCHIVE.checked_div(self.nuts.chains * blocks.iter().map(archived).sum::<usize>());
        let fits = most.is_none_or(|most| self.sweeps() <= most);
        require(
            fits,
            "the number of sweeps",
            self.sweeps(),
            "small enough to fit the archives in 2 GiB",
        )?;
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let (nuts, physical) = (&self.nuts, target.without_jacobian());
        let origins = nuts.start.origins(target, nuts.chains, &driver.child(0))?;
        let update = |(block, resolved)| Update::new(block, resolved, target, &origins[0]);
        let updates = self.blocks.iter().zip(self.resolve(target)?).map(update);
        let updates = updates.collect::<Result<Vec<_>>>()?;
        let targets = [target, physical.as_deref().unwrap_or(target)];
        let chain = |index: usize, key| {
            let walker = RefCell::new(Walker::new(
                self,
                targets,
                &updates,
                &origins[index % origins.len()],
            )?);
            let start = || walker.borrow_mut().start(index > 0, key);
            let last = driver.iterate(key, start, |state: &mut State| {
                walker.borrow_mut().sweep(state)?;
                driver.advance();
                Ok(state.sweeps < self.sweeps())
            })?;
            Ok(last.record)
        };
        let records = driver.child(1).share("sampling", 0..nuts.chains, self.sweeps(), chain)?;
        let all = |part: fn(&Record) -> &Vec<f64>| records.iter().flat_map(part).copied().collect();
        let is_gibbs = updates.iter().all(|update| update.engine == BlockEngine::Gibbs);
        let name = if is_gibbs { "gibbs" } else { "plan" };
        let mut posterior =
            Posterior::markov(name, target.sites(), nuts.chains, all(|chain| &chain.values));
        let diverged = records.iter().flat_map(|chain| &chain.diverged).copied().collect();
        posterior.record_chains(all(|chain| &chain.log_density), diverged);
        nuts.start.note(target, &origins, &mut posterior)?;
        for (index, update) in updates.iter().enumerate() {
            let accepted: f64 = records.iter().map(|chain| chain.acceptance[index]).sum();
            let rate = match &update.block.closure {
                Some(gibbs) if gibbs.is_exact => "not applicable".into(),
                _ => format!("{:.2}", accepted / (nuts.chains * nuts.draws * nuts.thin) as f64),
            };
            let whole = origins[0].factor.as_ref().filter(|_| updates.len() > 1);
            let coupling = whole.and_then(|whole| update.coupling(whole));
            let coupling = coupling
                .map_or(String::new(), |rho| format!(", correlation {rho:.3} with the rest"));
            let (names, engine) = (quoted(&update.block.latents), update.engine.name());
            posterior.notes.push(format!("Block {names}: {engine}, acceptance {rate}{coupling}."));
        }
        posterior.assess(target)
    }
}
