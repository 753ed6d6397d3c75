//! Turns the priors that modules own, and those given to whole modules, into latents.

use rheplicant::{Expr, var};

use super::ModelBuilder;
use super::binding::{Binding, Source};
use crate::modules::declarations;
use crate::{Error, Result};

impl ModelBuilder {
    /// Declares a latent for each such parameter that is not bound yet. The targets must be resolved.
    pub(super) fn adopt(&mut self) -> Result<()> {
        let (mut wanted, paths) = (declarations(&self.twin), self.twin.parameters());
        for (scope, latent) in std::mem::take(&mut self.scopes) {
            let within = |path: &&String| {
                path.strip_prefix(&scope).is_some_and(|rest| {
                    rest.is_empty() || rest.starts_with('.') || scope.is_empty()
                })
            };
            if !paths.keys().any(|path| within(&path)) {
                let known =
                    paths.keys().flat_map(|path| scopes(path)).filter(|scope| !scope.is_empty());
                let known: indexmap::IndexSet<_> =
                    known.map(|scope| scope.trim_end_matches('.')).collect();
                let error = rheplicant::Error::unknown("module", &scope, known);
                return Err(Error::Binding { target: scope, error });
            }
            wanted.extend(paths.keys().filter(within).map(|path| (path.clone(), latent.clone())));
        }
        for (path, latent) in &wanted {
            if self.binding_of(path).is_some() {
                continue;
            }
            let nearest = |name: &str| {
                let mut candidates = scopes(path).map(|scope| format!("{scope}{name}"));
                let other = candidates.find(|other| other != path && wanted.contains_key(other))?;
                Some(match self.binding_of(&other).map(|binding| &binding.source) {
                    Some(Source::Formula(value)) => value.clone(),
                    _ => var(&other),
                })
            };
            let mut latent = latent.clone();
            let value = self.twin.parameter(path)?;
            latent.rewrite_args(|arg: &Expr| arg.substitute(&nearest));
            (latent.shape, latent.init) = (Some(value.shape()), latent.init.or(Some(value)));
            self.latents.push((path.clone(), latent));
            self.bindings
                .push(Binding { targets: vec![path.clone()], source: Source::Formula(var(path)) });
        }
        Ok(())
    }

    fn binding_of(&self, path: &str) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.targets.iter().any(|target| target == path))
    }
}

/// The modules around `path`, from the inside out: `a.b.`, `a.` and the empty text for `a.b.c`.
fn scopes(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('.').map(|(dot, _)| &path[..=dot]).chain([""])
}
