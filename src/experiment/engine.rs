//! The engine and its settings, from `[fit]`.

use rheplicant_infer::{
    Auto, Block, BlockEngine, Cg, Collapsed, Engine, Ensemble, Exact, Guide, Hmc, Laplace, Length,
    Map, Metric, Model, Moves, Nuts, Plan, Polish, Start, Vi,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::document::Item;
use super::fields;
use super::samplers::{importance, metropolis};
use crate::failure::Result;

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

pub fn choose(fit: Option<&Item>) -> Result<Choice> {
    let Some(fit) = fit else { return Ok(Choice::auto(Auto::default())) };
    let (map, cg) = (
        fit.optional("map", map)?.unwrap_or_default(),
        fit.optional("cg", cg)?.unwrap_or_default(),
    );
    let nuts = nuts(fit, &map)?;
    let blocks: Option<Vec<_>> =
        fit.optional("blocks", |list| list.each().iter().map(block).collect())?;
    let mut laplace = Laplace { map: map.clone(), ..Laplace::default() };
    update!(laplace, fit, { draws: Item::whole });
    if let Some(table) =
        fit.optional("laplace", |table| table.keys(&["exact_hessian", "verify", "jacobian"]))?
    {
        update!(laplace, table, { exact_hessian: |item| item.boolean().map(Some), verify: Item::boolean, jacobian: Item::boolean });
    }
    let hmc = hmc(fit, &nuts)?;
    let [walk, adaptive, de_mcz, de_mczs] =
        Moves::ALL.map(|moves| metropolis(fit, moves, &nuts.start));
    let ([walk, adaptive, de_mcz, de_mczs], importance) =
        ([walk?, adaptive?, de_mcz?, de_mczs?], importance(fit, &map)?);
    let vi = vi(fit, "vi", Vi { start: nuts.start.clone(), ..Vi::default() })?;
    let ensemble = ensemble(fit, &nuts.start)?;
    let (annealed, langevin, inla) =
        (fields::annealed(fit, &map)?, fields::langevin(fit, &map)?, fields::inla(fit)?);
    let nested = fit.optional("nested", super::nested::settings)?.unwrap_or_default();
    let mut auto = Auto { nuts: nuts.clone(), cg: cg.clone(), ..Auto::default() };
    update!(auto, fit, { retries: Item::whole });

    let names = [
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
    ]
    .map(|name| (name, name));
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

fn nuts(fit: &Item, map: &Map) -> Result<Nuts> {
    let metrics = [
        ("auto", Metric::Auto),
        ("diagonal", Metric::Diagonal),
        ("dense", Metric::Dense),
        ("low_rank", Metric::LowRank),
        ("fixed", Metric::Fixed),
    ];
    let peak = Start::Map(Map { jacobian: true, ..map.clone() });
    let starts = [
        ("map", peak.clone()),
        ("declared", Start::Declared),
        ("median", Start::Median),
        ("prior", Start::Prior),
        ("uniform", Start::Uniform),
    ];
    let mut nuts = Nuts { start: peak, ..Nuts::default() };
    update!(nuts, fit, {
        chains: Item::whole,
        draws: Item::whole,
        thin: Item::whole,
        warmup: |item| item.whole().map(Some),
        target_accept: Item::number,
        max_depth: Item::whole,
        metric: |item| item.choice(&metrics),
        start: |item| item.choice(&starts),
    });
    Ok(nuts)
}

/// It shares the sampling keys with NUTS, but has its own default number of chains.
fn hmc(fit: &Item, nuts: &Nuts) -> Result<Hmc> {
    let Nuts { draws, thin, warmup, target_accept, metric, start, .. } = nuts.clone();
    let mut hmc = Hmc { draws, thin, warmup, target_accept, metric, start, ..Hmc::default() };
    update!(hmc, fit, { chains: Item::whole });
    let Some(table) = fit.get("hmc") else { return Ok(hmc) };
    table.keys(&["steps", "length", "jitter"])?;
    update!(hmc, table, {
        jitter: Item::boolean,
        length: |item| match item.text() {
            Ok(_) => item.choice(&[("auto", Length::Auto), ("chees", Length::Chees)]),
            Err(_) => item.number().map(Length::Time),
        },
    });
    match (table.get("steps"), table.get("length")) {
        (Some(steps), Some(_)) => Err(steps.error("give either `steps` or `length`; remove one")),
        (Some(steps), None) => Ok(Hmc { length: Length::Steps(steps.whole()?), ..hmc }),
        (None, _) => Ok(hmc),
    }
}

/// `vi` with the changes in the table `name`.
fn vi(fit: &Item, name: &str, mut vi: Vi) -> Result<Vi> {
    update!(vi, fit, { draws: Item::whole });
    let Some(table) = fit.get(name) else { return Ok(vi) };
    let keys = ["guide", "rank", "steps", "rate", "particles", "polish", "members", "prior_weight"];
    table.keys(&keys[..if name == "vi" { 6 } else { 8 }])?;
    let guides = [
        ("point", Guide::Point),
        ("mean_field", Guide::MeanField),
        ("low_rank", Guide::LowRank(table.optional("rank", Item::whole)?.unwrap_or(4))),
        ("full_rank", Guide::FullRank),
    ];
    update!(vi, table, {
        guide: |item| item.choice(&guides),
        steps: Item::whole,
        rate: Item::number,
        particles: Item::whole,
        polish: Item::whole,
    });
    match table.get("rank").filter(|_| !matches!(vi.guide, Guide::LowRank(_))) {
        Some(rank) => {
            Err(rank.error("only guide = \"low_rank\" has a rank; set that, or remove this"))
        }
        None => Ok(vi),
    }
}

fn ensemble(fit: &Item, start: &Start) -> Result<Ensemble> {
    let mut ensemble = Ensemble::default();
    ensemble.each = vi(fit, "ensemble", ensemble.each)?;
    update!(ensemble.each, fit, { start: |_| Ok(start.clone()) });
    if let Some(table) = fit.get("ensemble") {
        update!(ensemble, table, { members: Item::whole, prior_weight: Item::number });
    }
    Ok(ensemble)
}

fn map(table: &Item) -> Result<Map> {
    let own = ["starts", "polish", "max_steps", "tolerance", "jacobian", "rate", "steps"];
    table.keys(&[&own[..], &["population", "generations", "crossover", "spread"]].concat())?;
    let polishes = [
        ("gauss_newton", Polish::GaussNewton),
        ("lbfgs", Polish::Lbfgs),
        ("evolution", Polish::Evolution),
    ];
    let mut map = Map::default();
    update!(map, table, {
        starts: |item| item.whole().map(Some),
        polish: |item| item.choice(&polishes),
        max_steps: Item::whole,
        tolerance: Item::number,
        jacobian: Item::boolean,
    });
    update!(map.descent, table, { rate: Item::number, steps: Item::whole });
    update!(map.evolution, table, {
        population: |item| item.whole().map(Some),
        generations: Item::whole,
        crossover: Item::number,
        spread: Item::number,
    });
    Ok(map)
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
