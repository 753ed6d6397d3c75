//! Finds the place in an experiment file that an error is about.

use rheplicant::Operator;
use rheplicant_infer::Error;

use super::{Experiment, latents};
use crate::failure::Failure;

impl Experiment {
    /// Points a library's error at the part of the experiment that it is about.
    pub fn locate(&self, error: Error) -> Failure {
        let document = &self.document;
        let place = match &error {
            Error::Latent { latent, .. }
            | Error::Unused(latent)
            | Error::BadName(latent)
            | Error::NoPrior(latent)
            | Error::NoValue(latent)
            | Error::NotGaussian(latent) => document.nearest(&["latents", latent]),
            Error::Binding { target, .. } | Error::BoundTwice(target) => {
                let section = document.nearest(&["latents"]);
                latents::binder(section, &self.twin.clone().erase(), target).unwrap_or(section)
            }
            Error::BadData { .. } if let Some(recording) = &self.recording => {
                return Failure::in_file(&recording.path, error);
            }
            Error::Stochastic(node) => {
                return document
                    .nearest(&["fit"])
                    .error(format!("{error}: add without = [\"{node}\"] under [fit]"));
            }
            Error::Twin(inner) => match (inner.node(), inner.cause()) {
                (
                    _,
                    rheplicant::Error::SwitchPosition { .. } | rheplicant::Error::MissingSwitch(_),
                ) => document.nearest(&["grid", "switch"]),
                (Some(node), cause) => {
                    let key = match cause {
                        rheplicant::Error::Shape { name, .. }
                        | rheplicant::Error::Setting { name, .. } => name,
                        _ => "",
                    };
                    document.nearest(&[
                        "twin",
                        node.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_'),
                        key,
                    ])
                }
                (None, rheplicant::Error::MissingData) => document.nearest(&["twin"]),
                (None, rheplicant::Error::Setting { name, .. }) => document.nearest(&["fit", name]),
                (None, _) => document.nearest(&["fit"]),
            },
            Error::Term { name, .. } => document.nearest(&["fit", "factors", name]),
            Error::MixedBlock { .. } => document.nearest(&["fit", "blocks"]),
            Error::NotConverged { .. } => document.nearest(&["fit", "cg"]),
            Error::StageNoise { .. }
            | Error::Processing(_)
            | Error::VaryingNoise(_)
            | Error::NothingToCollapse => document.nearest(&["fit"]),
            _ => document.nearest(&["latents"]),
        };
        place.error(error)
    }
}
