//! The engine and its settings, from `[fit]`.

use rheplicant_infer::{
    Auto, Cg, Driver, Engine, Exact, Map, Metric, Model, Nuts, Polish, Posterior, Start,
};

use super::document::Item;
use crate::failure::Result;

pub const KEYS: [&str; 13] = [
    "without",
    "sigma",
    "radiometer",
    "engine",
    "chains",
    "draws",
    "warmup",
    "target_accept",
    "max_depth",
    "metric",
    "start",
    "map",
    "cg",
];

#[derive(Clone)]
pub enum Choice {
    Auto(Auto),
    Exact(Exact),
    Nuts(Nuts),
    Map(Map),
}

impl Choice {
    pub fn read(fit: Option<&Item>) -> Result<Self> {
        let Some(fit) = fit else { return Ok(Self::Auto(Auto::default())) };
        let (map, cg) = (
            fit.optional("map", map)?.unwrap_or_default(),
            fit.optional("cg", cg)?.unwrap_or_default(),
        );
        let nuts = nuts(fit, &map)?;
        let exact = Exact { chains: nuts.chains, draws: nuts.draws, cg: cg.clone() };
        let auto = Self::Auto(Auto { nuts: nuts.clone(), cg });
        let engines = [
            ("auto", auto.clone()),
            ("exact", Self::Exact(exact)),
            ("nuts", Self::Nuts(nuts)),
            ("map", Self::Map(map)),
        ];
        Ok(fit.optional("engine", |engine| engine.choice(&engines))?.unwrap_or(auto))
    }

    pub fn fit(&self, model: &Model, driver: &Driver) -> rheplicant_infer::Result<Posterior> {
        let engine: &dyn Engine = match self {
            Self::Auto(engine) => engine,
            Self::Exact(engine) => engine,
            Self::Nuts(engine) => engine,
            Self::Map(engine) => engine,
        };
        engine.fit(model, driver)
    }

    /// What `run` would do. It refuses what `run` would refuse before it starts.
    pub fn describe(&self, model: &Model) -> rheplicant_infer::Result<String> {
        let (name, engine): (_, &dyn Engine) = match self {
            Self::Auto(auto) => {
                auto.check(model)?;
                let route = auto.route(model)?;
                return Ok(format!(
                    "`run` would use the engine `{}`, because {}.",
                    route.engine, route.reason
                ));
            }
            Self::Exact(engine) => ("exact", engine),
            Self::Nuts(engine) => ("nuts", engine),
            Self::Map(engine) => ("map", engine),
        };
        engine.check(model).map(|()| format!("`run` would use the engine `{name}`, as asked."))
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
