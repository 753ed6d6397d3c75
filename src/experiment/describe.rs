//! What the output says about an experiment.

use std::path::Path;

use rheplicant::{Execution, device};
use rheplicant_plot::Units;

use super::{Experiment, Item, twin};

/// The device that does the work. A twin that has a `fallback` runs on the CPU.
pub fn describe_device(execution: &Execution, fallback: Option<&str>) -> String {
    fallback.map_or(execution.to_string(), |_| Execution::OpByOp(device::cpu()).to_string())
}

impl Experiment {
    pub fn device(&self, fallback: Option<&str>) -> String {
        describe_device(&self.execution, fallback)
    }

    pub fn name(&self) -> String {
        Path::new(self.document.sources().0)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    /// The experiment as it was written, cut short if it holds long lists of values.
    pub fn text(&self) -> String {
        let text = self.document.sources().1;
        text.char_indices()
            .nth(50_000)
            .map_or(text.clone(), |(end, _)| format!("{} ...", &text[..end]))
    }

    /// A latent has a unit if it goes straight into a parameter that has one.
    pub fn units(&self) -> Units {
        let unit = |(name, item): (&String, &Item)| {
            let path = item.get("into")?.each().first()?.text().ok()?;
            // A foreground's coefficients are all temperatures only in the linear families.
            let model =
                self.document.nearest(&["twin", "foregrounds", "model"]).text().unwrap_or_default();
            let mixed = path.ends_with("coefficients")
                && !["linlog", "edges_polynomial", "physical_linear"].contains(&model);
            Some((
                name.clone(),
                twin::unit_of(path.rsplit('.').next()?).filter(|_| !mixed)?.symbol().into(),
            ))
        };
        let latents = self
            .document
            .get("latents")
            .and_then(|section| section.entries().ok())
            .into_iter()
            .flatten()
            .filter_map(unit)
            .collect();
        let is_raw = self.twin.get("adc").is_ok() && self.twin.get("apply_cal").is_err();
        Units { data: if is_raw { "counts" } else { "K" }.into(), latents }
    }

    pub fn describe_grid(&self) -> String {
        let [samples, channels] = self.state.grid().shape();
        format!("Data: {samples} x {channels}")
    }

    pub fn describe_data(&self) -> String {
        match &self.recording {
            Some(recording) => {
                format!("{}, from {}", self.describe_grid(), recording.path.display())
            }
            None => format!("{}, simulated with seed {}", self.describe_grid(), self.seed),
        }
    }

    /// What a fit's reader should know about its data.
    pub fn notes(&self) -> Vec<String> {
        let shaped = self.weights.is_some()
            || self.document.get("fit").is_some_and(|fit| fit.get("correlation").is_some());
        match &self.recording {
            Some(recording) if !recording.unused.is_empty() => {
                vec![format!("These columns were not used: `{}`.", recording.unused.join("`, `"))]
            }
            None if shaped => vec![
                "The simulated noise is the twin's own, so it lacks the correlation or the \
                 weights that the fit assumes."
                    .into(),
            ],
            _ => Vec::new(),
        }
    }
}
