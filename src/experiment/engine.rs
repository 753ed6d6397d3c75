//! The engine and its settings, from `[fit]`.

use rheplicant_infer::{
    Auto, Block, BlockEngine, Cg, Collapsed, Driver, Engine, Exact, Laplace, Map, Metric, Model,
    Nuts, Plan, Polish, Posterior, Start,
};

use super::document::Item;
use crate::failure::Result;

pub const KEYS: &[&str] = &[
    "without",
    "sigma",
    "radiometer",
    "correlation",
    "jeffreys",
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
];

pub enum Choice {
    Auto(Box<Auto>),
    Named(&'static str, Box<dyn Engine>),
}

impl Choice {
    pub fn fit(&self, model: &Model, driver: &Driver) -> rheplicant_infer::Result<Posterior> {
        match self {
            Self::Auto(engine) => engine.fit(model, driver),
            Self::Named(_, engine) => engine.fit(model, driver),
        }
    }

    /// What `run` would do. It refuses what `run` would refuse before it starts.
    pub fn describe(&self, model: &Model) -> rheplicant_infer::Result<String> {
        match self {
            Self::Auto(auto) => auto.route(model).map(|route| {
                format!("`run` would use the engine `{}`, because {}.", route.engine, route.reason)
            }),
            Self::Named(name, engine) => engine
                .check(model)
                .map(|()| format!("`run` would use the engine `{name}`, as asked.")),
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

pub fn choose(fit: Option<&Item>) -> Result<Choice> {
    let Some(fit) = fit else { return Ok(Choice::Auto(Box::default())) };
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
        fit.optional("laplace", |table| table.keys(&["exact_hessian", "verify"]))?
    {
        update!(laplace, table, { exact_hessian: |item| item.boolean().map(Some), verify: Item::boolean });
    }
    let mut auto = Auto { nuts: nuts.clone(), cg: cg.clone(), ..Auto::default() };
    update!(auto, fit, { retries: Item::whole });

    let names = ["auto", "exact", "collapsed", "collapsed_nuts", "nuts", "plan", "laplace", "map"]
        .map(|name| (name, name));
    let name = fit
        .optional("engine", |engine| engine.choice(&names))?
        .unwrap_or(if blocks.is_some() { "plan" } else { "auto" });
    let engine: Box<dyn Engine> = match name {
        "auto" => return Ok(Choice::Auto(Box::new(auto))),
        "exact" => Box::new(Exact { chains: nuts.chains, draws: nuts.draws, cg }),
        "nuts" => Box::new(nuts),
        "plan" => Box::new(Plan {
            blocks: blocks.ok_or_else(|| {
                fit.error(
                    "a plan needs `blocks`, such as [{ latents = [\"a\"] }, { latents = [\"b\"] }]",
                )
            })?,
            nuts,
            cg,
        }),
        "laplace" => Box::new(laplace),
        "map" => Box::new(map),
        _ => Box::new(Collapsed(nuts)),
    };
    Ok(Choice::Named(name, engine))
}

fn block(table: &Item) -> Result<Block> {
    let mut block =
        Block::new(table.keys(&["latents", "engine", "steps"])?.require("latents")?.texts()?);
    update!(block, table, {
        engine: |item| item.choice(&[("conjugate", Some(BlockEngine::Conjugate)), ("gradient", Some(BlockEngine::Gradient))]),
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

fn map(table: &Item) -> Result<Map> {
    table.keys(&["starts", "polish", "max_steps", "tolerance", "jacobian", "rate", "steps"])?;
    let mut map = Map::default();
    update!(map, table, {
        starts: |item| item.whole().map(Some),
        polish: |item| item.choice(&[("gauss_newton", Polish::GaussNewton), ("lbfgs", Polish::Lbfgs)]),
        max_steps: Item::whole,
        tolerance: Item::number,
        jacobian: Item::boolean,
    });
    update!(map.descent, table, { rate: Item::number, steps: Item::whole });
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
