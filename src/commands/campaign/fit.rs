//! `rheplicant campaign fit`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use rheplicant::Array;
use rheplicant_campaign::{Error, Memory, Smoothed};
use rheplicant_infer::{Checkpoints, Posterior, Summary, Values};
use rheplicant_plot::{Chart, FitReport, Ink, Page, Quantity};
use serde_json::{Value, json};

use super::findings::Findings;
use super::{Choice, facts, nights, read};
use crate::commands::Input;
use crate::commands::fitted::{is_result, publish};
use crate::experiment::Experiment;
use crate::failure::{Failure, Result};
use crate::output::say;
use crate::pages;
use crate::resume::{self, Resumable};
use crate::summary_file::summary_json;

/// The share of the draws that may leave the support of a basis.
const OUTSIDE: f64 = 0.01;
/// The most elements of a nuisance that get a plot.
const MOST_PLOTS: usize = 4;

#[derive(Args)]
pub struct Fit {
    /// The archive (HDF5)
    archive: PathBuf,
    #[command(flatten)]
    input: Input,
    /// The engine, in place of the file's
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    resumable: Resumable,
}

/// What is known of a fit besides its posterior.
struct Review<'a> {
    findings: Findings<'a>,
    problems: Vec<String>,
    smoothed: Vec<(&'a str, Smoothed)>,
    json: Value,
}

impl Fit {
    pub fn execute(self) -> Result<ExitCode> {
        let (archive, mut document) =
            (self.choice.apply(read(&self.archive)?)?, self.input.document()?);
        if archive.entries().is_empty() {
            return Err(Failure::in_file(&self.archive, Error::Empty));
        }
        if let Some(engine) = &self.engine {
            document.set("--engine", &format!("fit.engine={engine}"))?;
        }
        let (seed, execution) = (self.input.seed, self.input.execution()?);
        let (experiment, memory) =
            Experiment::of_archive(document, &self.archive, archive, seed, execution)?;
        let (choice, blame) = (experiment.engine()?, |error| experiment.blame(error));
        // It is quick, so a refusal comes before the long part.
        memory.survey(&experiment.limits(Values::new())?).map_err(blame)?;
        let output = self.resumable.open(&self.input.file, is_result)?;
        let posterior = {
            let key = experiment.fit_key();
            let failure = |error| resume::failure(error, &output, |error| experiment.locate(error));
            let open = |folder: &Path| {
                Checkpoints::open(folder, &memory, &choice.settings, key).map_err(failure)
            };
            match memory.sample(&*choice.engine, self.resumable.driver(&output, key, open)?) {
                Err(Error::Model(error)) => Err(failure(error)),
                result => result.map_err(blame),
            }?
        };
        let (summary, review) = (posterior.summary(), review(&experiment, &memory, &posterior)?);
        let count = nights(memory.archive().entries().len());
        say(format_args!("Data: {count}, from {}\n\n{summary}", self.archive.display()));
        review.findings.overview().iter().for_each(say);
        if !review.problems.is_empty() {
            say(format_args!(
                "The nights fail their checks. Do not use these numbers:\n- {}",
                review.problems.join("\n- ")
            ));
        }
        let is_sound = summary.converged() && review.problems.is_empty();
        let (mut json, mut settings) =
            (summary_json(&posterior, &summary, &Values::new(), None), choice.settings);
        settings["seed"] = experiment.seed.into();
        settings["without"] = self.choice.without.clone().into();
        json["converged"] = is_sound.into();
        json["problems"] = summary
            .problems
            .iter()
            .map(ToString::to_string)
            .chain(review.problems.clone())
            .collect();
        json["data_fingerprint"] = memory.archive().data_fingerprint().into();
        json["settings"] = settings.clone();
        json["campaign"] = review.json.clone();
        let page = review.page(&experiment, &memory, &posterior, &summary).map_err(Failure::new)?;
        publish(&output, &posterior, &json, |folder| {
            pages::finish(page, &experiment, &settings, folder)
        })
    }
}

fn review<'a>(
    experiment: &Experiment,
    memory: &'a Memory,
    posterior: &Posterior,
) -> Result<Review<'a>> {
    let (best, layout, blame) =
        (posterior.best(), memory.archive().layout(), |error| experiment.blame(error));
    let (findings, limits) =
        (Findings::at(memory, &best).map_err(blame)?, experiment.limits(best.clone())?);
    let (audit, mut problems) = (memory.survey(&limits).map_err(blame)?, findings.problems());
    problems.extend(
        memory.breaches(&audit, &limits).iter().map(|breach| format!("The audit fails: {breach}.")),
    );
    let outside = memory.outside_support(posterior).map_err(blame)?;
    problems.extend(outside.iter().filter(|own| own.1 > OUTSIDE).map(|(latent, _)| {
        format!("`{latent}` leaves the support of the basis. Compress the nights on a wider one.")
    }));
    let truncation = memory.truncation(&best).map_err(blame)?;
    if truncation > 1.0 {
        problems.push(format!(
            "At the best fit the basis loses {truncation:.1} sigma of the prediction. Compress the \
             nights on a larger basis, or a narrower support."
        ));
    }
    let smooth =
        |(name, _): &'a (String, _)| Ok((&**name, memory.smooth(name, &best).map_err(blame)?));
    let smoothed: Vec<_> =
        layout.linked.iter().chain(&layout.pooled).map(smooth).collect::<Result<_>>()?;
    let rows = |array: &Array| array.values().chunks(array.shape()[1]).collect::<Value>();
    let moments = |(name, own): &(&str, Smoothed)| {
        (
            name.to_string(),
            json!({ "mean": rows(&own.mean), "sd": rows(&own.variance.map(f64::sqrt)) }),
        )
    };
    let mut json = findings.json();
    json["archive"] = facts(memory.archive());
    json["bias_ratios"] = json!(audit.bias_ratios);
    json["floors"] = json!(audit.floors);
    json["truncation_sigma"] = truncation.into();
    json["smoothed"] = smoothed.iter().map(moments).collect();
    Ok(Review { findings, problems, smoothed, json })
}

impl Review<'_> {
    fn page(
        &self,
        experiment: &Experiment,
        memory: &Memory,
        posterior: &Posterior,
        summary: &Summary,
    ) -> rheplicant_plot::Result<Page> {
        let headline = match (summary.converged(), self.problems.is_empty()) {
            (true, true) => "The fit converged, and the nights agree with it and with each other.",
            (true, false) => "The nights fail their checks. Do not use these numbers.",
            (false, _) => "The fit did not converge. Do not use these numbers.",
        };
        let problems =
            summary.problems.iter().map(ToString::to_string).chain(self.problems.clone());
        let reasons = problems
            .chain(summary.overview())
            .chain(self.findings.overview())
            .chain(summary.notes.clone());
        let is_sound = summary.converged() && self.problems.is_empty();
        let page = pages::start(experiment, "Campaign").verdict(
            is_sound,
            headline,
            &reasons.collect::<Vec<_>>(),
        );

        let (entries, table, units) =
            (memory.archive().entries(), self.findings.table(), experiment.units());
        let first = entries.iter().map(|entry| entry.position).fold(f64::INFINITY, f64::min);
        let time: Vec<_> = entries.iter().map(|entry| entry.position - first).collect();
        let chart = |quantity| Chart::new(Quantity::new("night", ""), quantity, [720, 280]);
        let chi2: Vec<_> =
            entries.iter().map(|entry| entry.term.record.reduced_chi2().unwrap_or(0.0)).collect();
        let [at, level] = [&time, &chi2]
            .map(|all| self.findings.suspects.iter().map(|own| all[own.night]).collect::<Vec<_>>());
        let residuals = chart(Quantity::new("chi-squared per degree of freedom", ""));
        let residuals = residuals.dots(&time, &chi2, Ink::BLUE).dots(&at, &level, Ink::RED);
        let mut page = page
            .section("Nights")
            .figure(residuals.draw()?, "What no latent can fit. Red marks a suspect night.");
        for (name, own) in &self.smoothed {
            for element in 0..own.mean.shape()[1].min(MOST_PLOTS) {
                let [low, mean, high] = [-1.0, 0.0, 1.0].map(|sign| {
                    let value = |night| {
                        own.mean.at(night, element) + sign * own.variance.at(night, element).sqrt()
                    };
                    (0..time.len()).map(value).collect::<Vec<_>>()
                });
                let label = if own.mean.shape()[1] == 1 {
                    name.to_string()
                } else {
                    format!("{name}[{element}]")
                };
                let drift = chart(Quantity::new(
                    label,
                    units.latents.get(*name).cloned().unwrap_or_default(),
                ));
                let drift = drift.bars(&time, &low, &high, Ink::GREY).dots(&time, &mean, Ink::BLUE);
                page = page.figure(
                    drift.draw()?,
                    "On each night, given all of them and the best globals.",
                );
            }
        }
        let model = memory.factorization().prior();
        FitReport { model, posterior, summary, truth: &Values::new(), units: &units }
            .add_details(page.table(&table.cells()))
    }
}
