//! `rheplicant run`.

use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use rheplicant_infer::{Checkpoints, Sensitivity};

use super::fitted::{is_result, publish};
use super::{Fitting, Input, calibrate};
use crate::failure::{Failure, Result};
use crate::output::say;
use crate::pages;
use crate::resume::{self, Resumable};
use crate::summary_file::summary_json;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fitting: Fitting,
    #[command(flatten)]
    resumable: Resumable,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode> {
        if let Some(night) = calibrate::night(&self.input, &self.fitting)? {
            return calibrate::run(night, &self.input, &self.resumable.destination);
        }
        let experiment = self.fitting.load(&self.input)?;
        let (choice, model) = (experiment.engine()?, experiment.model()?);
        let checks = experiment.checks()?;
        let output = self.resumable.open(&self.input.file, is_result)?;
        // It is quick, so a refusal comes before the long part.
        let sensitivity = checks
            .prior_sensitivity
            .then(|| model.prior_sensitivity())
            .transpose()
            .map_err(|error| experiment.locate(error))?;
        let mut posterior = {
            let (key, locate) = (experiment.fit_key(), |error| experiment.locate(error));
            let failure = |error| resume::failure(error, &output, locate);
            let open = |folder: &Path| {
                Checkpoints::open(folder, &model, &choice.settings, key).map_err(failure)
            };
            choice
                .engine
                .fit(&model, &self.resumable.driver(&output, key, open)?)
                .map_err(failure)?
        };
        if let Some((latent, shift)) = sensitivity.as_ref().map(Sensitivity::worst) {
            posterior.notes.push(format!(
                "The priors move the peak most in `{latent}`, by {shift:+.3} standard deviations."
            ));
        }
        posterior.notes.extend(experiment.notes());
        let summary = posterior.summary();
        let device = experiment.device(model.fallback());
        say(format_args!("{}\nDevice: {device}\n\n{summary}", experiment.describe_data()));
        let (truth, mut settings) = (experiment.truth()?, choice.settings);
        settings["seed"] = experiment.seed.into();
        settings["device"] = device.into();
        let mut json = summary_json(&posterior, &summary, &truth, sensitivity.as_ref());
        json["data_fingerprint"] = model.data_fingerprint().into();
        json["settings"] = settings.clone();
        let page =
            pages::fit(&experiment, &model, &posterior, &summary, &truth).map_err(Failure::new)?;
        publish(&output, &posterior, &json, |folder| {
            checks.write_predictive(folder, &model, &posterior, experiment.checks_key())?;
            pages::finish(page, &experiment, &settings, folder)
        })
    }
}
