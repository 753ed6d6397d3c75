//! `rheplicant check`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use rheplicant::Theme;
use rheplicant_infer::Model;

use super::{Fitting, Input, calibrate};
use crate::experiment::Experiment;
use crate::failure::Result;
use crate::output::say;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fitting: Fitting,
    /// Print only a drawing of the signal path
    #[arg(long, value_enum, value_name = "FORMAT")]
    draw: Option<Format>,
    /// The drawing's colours: light or dark
    #[arg(long, default_value = "light", requires = "draw")]
    theme: Theme,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Mermaid,
    Svg,
    Html,
}

impl Check {
    pub fn execute(self) -> Result<ExitCode> {
        if let Some(night) = calibrate::night(&self.input, &self.fitting)? {
            return calibrate::check(night, self.draw.is_some());
        }
        let experiment = self.fitting.load(&self.input)?;
        let drawing = experiment.twin.draw().theme(self.theme);
        match self.draw {
            Some(Format::Mermaid) => say(drawing.mermaid()),
            Some(Format::Svg) => say(drawing.svg()),
            Some(Format::Html) => say(drawing.html()),
            None => report(&experiment)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn report(experiment: &Experiment) -> Result<()> {
    say(format_args!("{}\n\nSignal path", experiment.describe_data()));
    say(experiment.twin.draw().text());
    if !experiment.has_latents() {
        experiment
            .simulator()?
            .run(experiment.night_key(0))
            .map_err(|error| experiment.locate(error.into()))?;
        say("\nThere are no latents, so this experiment can be simulated but not fitted.");
        return Ok(());
    }
    let (engine, model) = (experiment.engine()?, experiment.model()?);
    experiment.checks()?;
    let describe = || {
        say(format_args!("\nLatents\n{}", latents(&model)?));
        model.check_start()?;
        match model.check_identifiable()? {
            Some(report) => say(format_args!(
                "\nIdentifiable: {report}.{}",
                report.prior_only_note().map_or(String::new(), |note| format!(" {note}"))
            )),
            None => say("\nIdentifiability was not tested: the latents are regularised, or too \
                         many touch every datum."),
        }
        model.fallback().into_iter().for_each(|reason| {
            say(format_args!("The model runs op by op, which is slow, because {reason}."))
        });
        say(format_args!("\n{}", engine.describe(&model)?));
        Ok(())
    };
    describe().map_err(|error| experiment.locate(error))?;
    experiment.describe_campaign(&model)?.into_iter().for_each(say);
    Ok(())
}

fn latents(model: &Model) -> rheplicant_infer::Result<String> {
    let width = model.sites().iter().map(|site| site.name.chars().count()).max().unwrap_or(0);
    let line = |site: &rheplicant_infer::Site| {
        let kind = if model.is_linear(&[&site.name])? { "linear" } else { "not linear" };
        Ok(format!(
            "  {:width$}  {} x {}, {kind}",
            site.name.escape_debug().to_string(),
            site.shape[0],
            site.shape[1]
        ))
    };
    Ok(model.sites().iter().map(line).collect::<rheplicant_infer::Result<Vec<_>>>()?.join("\n"))
}
