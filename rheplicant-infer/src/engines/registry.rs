//! Engines by name.

use indexmap::IndexMap;

use crate::error::require;
use crate::{
    Annealed, Auto, Collapsed, Driver, Engine, Ensemble, Exact, Hmc, Importance, Langevin, Laplace,
    Map, Metropolis, Moves, Nested, Nuts, Posterior, Result, Target, Vi,
};

/// Engines by name, so that a program's own configuration can choose one. The default holds each
/// built-in engine that needs no settings.
pub struct Registry(IndexMap<String, Box<dyn Engine>>);

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self(IndexMap::new());
        registry.insert("auto", Auto::default());
        registry.insert("exact", Exact::default());
        registry.insert("collapsed", Collapsed(Nuts::default()));
        registry.insert("nuts", Nuts::default());
        registry.insert("hmc", Hmc::default());
        Moves::ALL
            .into_iter()
            .for_each(|moves| registry.insert(moves.name(), Metropolis::new(moves)));
        registry.insert("importance", Importance::default());
        registry.insert("nested", Nested::default());
        registry.insert("annealed_hmc", Annealed::default());
        registry.insert("langevin", Langevin::default());
        registry.insert("laplace", Laplace::default());
        registry.insert("vi", Vi::default());
        registry.insert("ensemble", Ensemble::default());
        registry.insert("map", Map::default());
        registry.insert("differential_evolution", Map::evolving());
        registry
    }
}

impl Registry {
    fn insert(&mut self, name: &str, engine: impl Engine + 'static) {
        self.0.insert(name.into(), Box::new(engine));
    }

    /// Adds an engine, or a built-in one with other settings, under a name that is not in use.
    pub fn register(&mut self, name: &str, engine: impl Engine + 'static) -> Result<()> {
        let is_new = !name.is_empty() && !self.0.contains_key(name);
        require(is_new, "the engine's name", format!("`{name}`"), "new, and not empty")?;
        self.insert(name, engine);
        Ok(())
    }

    /// The engine called `name`.
    pub fn get(&self, name: &str) -> Result<&dyn Engine> {
        let unknown = || rheplicant::Error::unknown("engine", name, self.0.keys()).into();
        self.0.get(name).map(|engine| &**engine).ok_or_else(unknown)
    }

    /// The names of the engines that accept `target`.
    pub fn accepting(&self, target: &dyn Target) -> Vec<&str> {
        let able = self.0.iter().filter(|(_, engine)| engine.check(target).is_ok());
        able.map(|(name, _)| name.as_str()).collect()
    }

    /// Checks `target` with the engine called `name`, and fits it.
    pub fn run(
        &self,
        name: &str,
        target: &dyn Target,
        driver: impl Into<Driver>,
    ) -> Result<Posterior> {
        let engine = self.get(name)?;
        engine.check(target)?;
        let posterior = engine.fit(target, &driver.into())?;
        if posterior.fit.is_none() { posterior.assess(target) } else { Ok(posterior) }
    }
}
