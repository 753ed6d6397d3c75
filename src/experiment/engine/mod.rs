//! The engine and its settings, from `[fit]`.

mod hamiltonian;
mod nested;
mod peak;
mod samplers;
mod variational;

use rheplicant_infer::{
    Auto, Block, BlockEngine, Cg, Collapsed, Engine, Exact, Map, Model, Moves, Plan, Polish, Vi,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::document::Item;
use super::fields;
use crate::failure::Result;
use hamiltonian::{hmc, nuts};
use peak::{laplace, map};
use samplers::{importance, metropolis};
use variational::{ensemble, vi};

/// Every key of `[fit]`.
pub const KEYS: &[&str] = &[
    "without",
    "sigma",
    "radiometer",
    "correlation",
    "jeffreys",
    "factors",
    "engine",
    "chains",
    "draws",
    "thin",
    "warmup",
    "target_accept",
    "max_depth",
    "metric",
    "start",
    "retries",
    "blocks",
    "map",
    "cg",
    "laplace",
    "metropolis",
    "importance",
    "hmc",
    "vi",
    "ensemble",
    "annealed",
    "langevin",
    "inla",
    "nested",
];

/// The values of `engine`.
pub const NAMES: &[&str] = &[
    "auto",
    "exact",
    "collapsed",
    "collapsed_nuts",
    "nuts",
    "hmc",
    "metropolis",
    "adaptive_metropolis",
    "de_mcz",
    "de_mczs",
    "importance",
    "differential_evolution",
    "plan",
    "laplace",
    "vi",
    "ensemble",
    "nested",
    "map",
    "rto",
    "annealed_hmc",
    "langevin",
    "inla",
];

pub struct Choice {
    name: &'static str,
    pub engine: Box<dyn Engine>,
    /// Every setting of the engine, defaults included.
    pub settings: Value,
    auto: Option<Auto>,
}

impl Choice {
    fn new(name: &'static str, engine: impl Engine + Serialize + 'static) -> Self {
        Self {
            name,
            settings: json!({ "engine": name, name: engine }),
            engine: Box::new(engine),
            auto: None,
        }
    }

    fn auto(auto: Auto) -> Self {
        Self { auto: Some(auto.clone()), ..Self::new("auto", auto) }
    }

    /// What `run` would do. It refuses what `run` would refuse before it starts.
    pub fn describe(&self, model: &Model) -> rheplicant_infer::Result<String> {
        match &self.auto {
            Some(auto) => auto.route(model).map(|route| {
                format!("`run` would use the engine `{}`, because {}.", route.engine, route.reason)
            }),
            None => self
                .engine
                .check(model)
                .map(|()| format!("`run` would use the engine `{}`, as asked.", self.name)),
        }
    }
}

/// Overwrites each named field of `$settings` from the key of that name, where there is one.
macro_rules! update {
    ($settings:expr, $table:ident, { $($field:ident: $read:expr),* $(,)? }) => {
        $(if let Some(value) = $table.optional(stringify!($field), $read)? {
            $settings.$field = value;
        })*
    };
}

pub(super) use update;

/// The settings of every engine are read, so that a mistake in any is found.
pub fn choose(fit: Option<&Item>) -> Result<Choice> {
    let Some(fit) = fit else { return Ok(Choice::auto(Auto::default())) };
    let (map, cg) = (
        fit.optional("map", map)?.unwrap_or_default(),
        fit.optional("cg", cg)?.unwrap_or_default(),
    );
    let nuts = nuts(fit, &map)?;
    let blocks: Option<Vec<_>> =
        fit.optional("blocks", |list| list.each().iter().map(block).collect())?;
    let laplace = laplace(fit, &map)?;
    let hmc = hmc(fit, &nuts)?;
    let [walk, adaptive, de_mcz, de_mczs] =
        Moves::ALL.map(|moves| metropolis(fit, moves, &nuts.start));
    let ([walk, adaptive, de_mcz, de_mczs], importance) =
        ([walk?, adaptive?, de_mcz?, de_mczs?], importance(fit, &map)?);
    let vi = vi(fit, "vi", Vi { start: nuts.start.clone(), ..Vi::default() })?;
    let ensemble = ensemble(fit, &nuts.start)?;
    let (annealed, langevin, inla) =
        (fields::annealed(fit, &map)?, fields::langevin(fit, &map)?, fields::inla(fit)?);
    let nested = fit.optional("nested", nested::settings)?.unwrap_or_default();
    let mut auto = Auto { nuts: nuts.clone(), cg: cg.clone(), ..Auto::default() };
    update!(auto, fit, { retries: Item::whole });

    let names: Vec<_> = NAMES.iter().map(|&name| (name, name)).collect();
    let name = fit
        .optional("engine", |engine| engine.choice(&names))?
        .unwrap_or(if blocks.is_some() { "plan" } else { "auto" });
    if let Some(blocks) = fit.get("blocks").filter(|_| name == "auto") {
        return Err(
            blocks.error("`auto` makes its own blocks; remove these, or set engine = \"plan\"")
        );
    }
    let no_blocks = || fit.error("a plan needs `blocks`, such as [{ latents = [\"a\", \"b\"] }]");
    Ok(match name {
        "auto" => Choice::auto(auto),
        "exact" | "rto" => {
            Choice::new("exact", Exact { chains: nuts.chains, draws: nuts.draws, cg })
        }
        "nuts" => Choice::new(name, nuts),
        "hmc" => Choice::new(name, hmc),
        "metropolis" => Choice::new(name, walk),
        "adaptive_metropolis" => Choice::new(name, adaptive),
        "de_mcz" => Choice::new(name, de_mcz),
        "de_mczs" => Choice::new(name, de_mczs),
        "importance" => Choice::new(name, importance),
        "differential_evolution" => Choice::new(name, Map { polish: Polish::Evolution, ..map }),
        "plan" => Choice::new(name, Plan { blocks: blocks.ok_or_else(no_blocks)?, nuts, cg }),
        "laplace" => Choice::new(name, laplace),
        "vi" => Choice::new(name, vi),
        "ensemble" => Choice::new(name, ensemble),
        "annealed_hmc" => Choice::new(name, annealed),
        "langevin" => Choice::new(name, langevin),
        "inla" => Choice::new(name, inla),
        "nested" => Choice::new(name, nested),
        "map" => Choice::new(name, map),
        _ => Choice::new("collapsed_nuts", Collapsed(nuts)),
    })
}

fn block(table: &Item) -> Result<Block> {
    let mut block =
        Block::new(table.keys(&["latents", "engine", "steps"])?.require("latents")?.texts()?);
    let engines =
        [BlockEngine::Conjugate, BlockEngine::Gradient, BlockEngine::Importance].into_iter();
    let engines = engines.chain(Moves::ALL.map(BlockEngine::Metropolis));
    let engines: Vec<_> = engines.map(|engine| (engine.name(), Some(engine))).collect();
    update!(block, table, {
        engine: |item| item.choice(&engines),
        steps: |item| item.whole().map(Some),
    });
    Ok(block)
}

fn cg(table: &Item) -> Result<Cg> {
    table.keys(&["tolerance", "required", "max_iterations", "factorise"])?;
    let mut cg = Cg::default();
    update!(cg, table, {
        tolerance: Item::number,
        required: Item::number,
        max_iterations: |item| item.whole().map(Some),
        factorise: Item::boolean,
    });
    Ok(cg)
}
