//! Refuses declarations that would give a plausible wrong answer.

use rheplicant::slices::largest;
use rheplicant::{Array, Expr};

use crate::model::binding::{Binding, Source};
use crate::model::{Fields, Space};
use crate::noise::Level;
use crate::{Error, NoiseModel, Result};

pub(super) fn is_name(name: &str) -> bool {
    !["", ".", "chain", "draw"].contains(&name) && !name.contains(char::is_control)
}

/// Refuses a factor or a record that has a name in use, or cannot be evaluated.
pub(super) fn check_terms(space: &Space, start: &[f64]) -> Result<()> {
    let (latents, mut names) = (space.fields(start), space.init.keys().collect::<Vec<_>>());
    for (kind, terms) in [("factor", &space.factors), ("record", &space.records)] {
        for term in terms {
            let name = &term.targets[0];
            let blame = |error| Error::Term { kind, name: name.clone(), error };
            if !is_name(name) || names.contains(&name) {
                let expected = "new, printable, not empty, and not `chain` or `draw`";
                return Err(blame(rheplicant::Error::setting("its name", name, expected)));
            }
            space.term(term, &latents, space.state.device()).map_err(blame)?;
            names.push(name);
        }
    }
    Ok(())
}

/// Refuses a value that does not fit its target, and a latent that nothing uses.
pub(super) fn check_bindings(space: &Space, noise: &NoiseModel, start: &[f64]) -> Result<()> {
    let bound = |binding: &Binding, latents: &Fields| {
        let values = binding.values(latents, &space.state).and_then(|values| {
            space.twin.bind(space.state.device(), &values)?;
            Ok(values.into_values().map(Array::from_tensor).collect::<Result<Vec<_>, _>>()?)
        });
        values.map_err(|error| Error::Binding { target: binding.targets.join("`, `"), error })
    };
    let latents = space.fields(start);
    let mut used: Vec<&str> = (0..space.sites.len())
        .flat_map(|index| space.args(index))
        .flat_map(Expr::names)
        .chain(space.factors.iter().flat_map(Binding::reads))
        .collect();
    if let Level::Inferred(sigma) = &noise.level {
        sigma.eval(&latents, Some(space.state.grid()))?;
        used.extend(sigma.names());
    }
    for binding in &space.bindings {
        let before = bound(binding, &latents)?;
        for name in binding.reads().into_iter().filter(|&name| latents.contains_key(name)) {
            // A closure may ignore a latent that it is handed, so move that latent and look.
            let mut matters = match &binding.source {
                Source::Formula(_) => true,
                Source::Closure(args, _) => args.iter().all(|arg| arg.as_name() != Some(name)),
            };
            for step in [0.37, -1.61] {
                let mut moved = latents.clone();
                moved[name] = &moved[name] + step * largest(space.init[name].values()).max(1.0);
                matters = matters || bound(binding, &moved)? != before;
            }
            used.extend(matters.then_some(name));
        }
    }
    match space.sites.iter().find(|site| !used.contains(&&*site.name)) {
        Some(site) => Err(Error::Unused(site.name.clone())),
        None => Ok(()),
    }
}
