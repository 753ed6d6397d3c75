//! `rheplicant train`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use rheplicant::{AnyOperator, Array, Assembly, Operator};
use rheplicant_infer::{Checkpoints, Driver};
use rheplicant_learn::{Emulator, History, Outcome, Stop, Surrogate, Task, TrainError, Trained};
use rheplicant_plot::{Chart, Figure, Ink, Quantity};
use serde_json::{Value, json};

use super::Input;
use crate::data::npy;
use crate::experiment::{Experiment, Lesson};
use crate::failure::{Failure, Result};
use crate::output::{say, write_json};
use crate::pages::{self, REPORT};
use crate::resume::{self, Resumable};

const WEIGHTS: &str = "weights.bpk";
const SUMMARY: &str = "training.json";
const PREDICTION: &str = "prediction.npy";
/// The most that a good emulator moves a posterior's means, in standard deviations.
const MAX_SHIFT: f64 = 0.2;

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    input: Input,
    /// The data to learn from, in place of the file's: text, .npy or a RHINO recording
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    resumable: Resumable,
}

/// A trained stage, and how good it is.
struct Product {
    stage: AnyOperator,
    history: History,
    settings: Value,
    measures: Value,
    findings: Vec<String>,
    accurate: bool,
    prediction: Option<Array>,
}

impl Train {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.input.load_with_data(self.input.document()?, self.data.as_deref())?;
        let (node, lesson) = experiment.lesson()?;
        let output = self.resumable.open(&self.input.file, |name| {
            [WEIGHTS, SUMMARY, PREDICTION, REPORT].contains(&name)
        })?;
        let key = experiment.train_key().child(1);
        let open = |folder: &Path| Checkpoints::for_training(folder, key).map_err(Failure::new);
        let driver = self.resumable.driver(&output, key, open)?;
        let mut product =
            learn(&experiment, node, lesson, driver).map_err(|error| match error {
                rheplicant_learn::Error::Model(error) => resume::failure(error, &output, |error| {
                    experiment.locate_in_training(error.into())
                }),
                error => experiment.locate_in_training(error),
            })?;
        product.settings["seed"] = experiment.seed.into();
        let Product { history, settings, findings, .. } = &product;
        let (good, headline) = match history.stop {
            Stop::Diverged => (false, "Training diverged. Do not rely on these weights."),
            _ if product.accurate => (true, "The network is accurate enough for this noise."),
            _ => (
                false,
                "The network is not accurate enough for this noise. Train a larger one, or for longer.",
            ),
        };
        let reasons = [&[history.to_string()], &findings[..]].concat();
        say(format_args!("{}\n\n{}\n\n{headline}", experiment.describe_data(), reasons.join("\n")));
        let summary = json!({
            "format_version": 1, "node": node, "accurate": good, "measures": product.measures,
            "settings": settings, "history": history,
        });
        let page = pages::start(&experiment, "Training")
            .verdict(good, headline, &reasons)
            .section("Loss")
            .figure(curves(history).map_err(Failure::new)?, "The loss at each check.");
        output.publish(|folder| {
            save(&product.stage, &folder.join(WEIGHTS)).map_err(Failure::new)?;
            if let Some(prediction) = &product.prediction {
                npy::write(&folder.join(PREDICTION), &prediction.shape(), prediction.values())?;
            }
            pages::finish(page, &experiment, settings, folder)?;
            write_json(&folder.join(SUMMARY), &summary)
        })?;
        let (folder, weights) = (output.folder(), output.folder().join(WEIGHTS));
        say(format_args!(
            "Results are in {}. To use the network, write {node} = {{ weights = {:?} }} under [twin].",
            folder.display(),
            weights.display().to_string()
        ));
        if history.stop == Stop::Diverged {
            Failure::new(history).report();
        }
        Ok(ExitCode::from(if good { 0 } else { 3 }))
    }
}

fn learn(
    experiment: &Experiment,
    node: &str,
    lesson: Lesson,
    driver: Driver,
) -> rheplicant_learn::Result<Product> {
    let unit = experiment.units().data;
    match lesson {
        Lesson::Surrogate { task, architecture, training, against_stage, truth } => {
            let Trained { best, history } = kept(task.fit(&training, driver))?;
            let residuals = |task: &Task, twin: &Assembly| -> rheplicant_learn::Result<_> {
                Ok(task.model().fit(&task.weights(twin)?)?)
            };
            let fit = residuals(&task, &best)?;
            let error = truth.map(|truth| residuals(&truth, &best)).transpose()?;
            let (count, error) = (fit.count as f64, error.map(|fit| fit.residual_rms));
            let mut findings = vec![format!(
                "The residuals are {:.3e} {unit} RMS, and chi-squared is {:.4} for each datum.",
                fit.residual_rms,
                fit.chi2 / count
            )];
            findings.extend(error.map(|rms| {
                format!("The prediction is {rms:.3e} {unit} RMS from the noiseless simulation.")
            }));
            Ok(Product {
                stage: best.get(node)?,
                history,
                settings: json!({ "network": architecture, "training": training }),
                measures: json!({
                    "residual_rms": fit.residual_rms, "chi2": fit.chi2, "count": fit.count,
                    "error_rms": error,
                }),
                findings,
                // An error that adds less than chi-squared's own scatter could not be seen in data.
                accurate: if against_stage {
                    fit.chi2 < (2.0 * count).sqrt()
                } else {
                    fit.matches_noise()
                },
                prediction: Some(task.model().predict(&task.weights(&best)?)?),
            })
        }
        Lesson::Emulator { emulation, ranges, likelihood } => {
            let ((twin, noise), state) = (*likelihood, &experiment.state);
            let Trained { best, history } =
                kept(emulation.fit(&twin.get(node)?, state, ranges, driver))?;
            let accuracy =
                best.accuracy(&twin, node, state, noise, experiment.train_key().child(2))?;
            let findings = vec![
                format!(
                    "The error is {:.3e} {unit} RMS, which is {:.2e} of the noise.",
                    accuracy.rms, accuracy.rms_over_noise
                ),
                format!(
                    "It can move a posterior mean by {:.3} standard deviations, where {MAX_SHIFT} is \
                     allowed, and by {:.3} at the worst point tested.",
                    accuracy.shift, accuracy.worst_shift
                ),
            ];
            Ok(Product {
                stage: best.erase(),
                history,
                settings: json!(emulation),
                measures: json!(accuracy),
                findings,
                accurate: accuracy.shift <= MAX_SHIFT,
                prediction: None,
            })
        }
    }
}

/// The best weights, even of a run that diverged. Its history says so.
fn kept<T>(outcome: Outcome<T>) -> rheplicant_learn::Result<Trained<T>> {
    outcome.or_else(|error| match error {
        TrainError::Diverged(trained) => Ok(*trained),
        TrainError::Refused(error) => Err(error),
    })
}

fn save(stage: &AnyOperator, path: &Path) -> rheplicant_learn::Result<()> {
    match stage.downcast::<Emulator>() {
        Some(emulator) => emulator.save(path),
        None => stage.downcast::<Surrogate>().expect("a lesson makes one or the other").save(path),
    }
}

fn curves(history: &History) -> rheplicant_plot::Result<Figure> {
    let checks = history.checks.iter();
    // Under radiometer noise the loss can be negative.
    let positive = checks.clone().all(|check| !(check.training <= 0.0 || check.validation <= 0.0));
    let shown = |loss: f64| if positive { loss.log10() } else { loss };
    let steps: Vec<_> = checks.clone().map(|check| check.step as f64).collect();
    let (training, validation): (Vec<_>, Vec<_>) =
        checks.map(|check| (shown(check.training), shown(check.validation))).unzip();
    let loss = Quantity::new(if positive { "log10 of the loss" } else { "loss" }, "");
    Chart::new(Quantity::new("step", ""), loss, [560, 260])
        .line(&steps, &training, Ink::BLUE)
        .named("training")
        .line(&steps, &validation, Ink::RED)
        .named("validation")
        .draw()
}
