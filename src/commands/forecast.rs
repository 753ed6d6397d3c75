//! `rheplicant forecast`.

use std::process::ExitCode;

use clap::Args;
use rheplicant::Array;
use rheplicant_infer::{Covariance, Information, Model, Table, Values};
use rheplicant_plot::add_forecast;
use serde_json::{Map, json};

use super::Input;
use crate::data::npy;
use crate::failure::{Failure, Result};
use crate::output::{Destination, say, write_json};
use crate::pages::{self, REPORT};
use crate::summary_file::{FORMAT_VERSION, numbers};

const RESULTS: [&str; 4] = ["forecast.json", "prediction_sd.npy", "fisher.npy", "covariance.npy"];
/// Larger matrices are not written: each would pass 32 MiB.
const MAX_MATRIX: usize = 2048;

#[derive(Args)]
pub struct Forecast {
    #[command(flatten)]
    input: Input,
    /// Data whose grid, flags and weights to use. Its values play no part
    #[arg(long, value_name = "PATH")]
    data: Option<std::path::PathBuf>,
    /// Leave the priors out, to see what the data alone can do
    #[arg(long)]
    no_priors: bool,
    #[command(flatten)]
    destination: Destination,
}

struct Expected {
    fisher: Information,
    covariance: Covariance,
    prediction_sd: Array,
    /// The latents whose priors are left out.
    flat: Vec<String>,
}

impl Forecast {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.input.load_with_data(self.input.document()?, self.data.as_deref())?;
        let model = experiment.model()?;
        let at = experiment.fiducial(&model)?;
        let output = self
            .destination
            .open(&self.input.file, |name| name == REPORT || RESULTS.contains(&name))?;
        let Expected { fisher, covariance, prediction_sd, flat } =
            self.expected(&model, &at).map_err(|error| experiment.locate(error))?;

        let (sd, rms) = (covariance.sd(), root_mean_square(&prediction_sd));
        say(format_args!(
            "{}\n\n{}",
            experiment.describe_grid(),
            Table::forecast(model.sites(), &at, &sd)
        ));
        let mut notes =
            vec![format!("The prediction would be known to {rms:.3e} (RMS over the grid).")];
        if !flat.is_empty() {
            notes.push(format!(
                "These latents are taken to have flat priors: `{}`.",
                flat.join("`, `")
            ));
        }
        notes.iter().for_each(say);
        let page = pages::start(&experiment, "Forecast").verdict(
            true,
            "The data would constrain every latent, to the errors below.",
            &notes,
        );
        let page =
            add_forecast(page, &model, &at, &covariance, &prediction_sd, &experiment.units())
                .map_err(Failure::new)?;
        let latent = |site: &rheplicant_infer::Site| {
            let [at, sd] = [&at, &sd].map(|values| numbers(values[&site.name].values().to_vec()));
            let prior = !flat.contains(&site.name);
            let entry =
                json!({ "shape": site.dims(), "at": at, "sd": sd, "prior_included": prior });
            (site.name.clone(), entry)
        };
        let latents: Map<_, _> = model.sites().iter().map(latent).collect();
        let json = json!({
            "format_version": FORMAT_VERSION,
            "prediction_sd_rms": rms,
            "latents": latents,
        });
        let mut arrays = vec![prediction_sd];
        if model.sites().iter().all(|site| site.range.end <= MAX_MATRIX) {
            arrays.extend([fisher.matrix(), covariance.matrix()]);
        }
        let settings = json!({ "priors": !self.no_priors });
        output.publish(|folder| {
            write_json(&folder.join(RESULTS[0]), &json)?;
            pages::finish(page, &experiment, &settings, folder)?;
            RESULTS[1..].iter().zip(arrays).try_for_each(|(name, array)| {
                npy::write(&folder.join(name), &array.shape(), array.values())
            })
        })?;
        say(format_args!("Results are in {}. Start with {REPORT}.", output.folder().display()));
        Ok(ExitCode::SUCCESS)
    }

    fn expected(&self, model: &Model, at: &Values) -> rheplicant_infer::Result<Expected> {
        model.check_identifiable()?;
        let fisher = model.fisher(at)?;
        let (information, flat) = if self.no_priors {
            (fisher.clone(), at.keys().cloned().collect())
        } else {
            fisher.with_normal_priors()?
        };
        let covariance = information.covariance()?;
        Ok(Expected { fisher, prediction_sd: covariance.propagate()?, covariance, flat })
    }
}

fn root_mean_square(array: &Array) -> f64 {
    (array.values().iter().map(|value| value * value).sum::<f64>() / array.values().len() as f64)
        .sqrt()
}
