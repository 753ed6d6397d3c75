//! `rheplicant compare`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde::Serialize;

use super::fitted::SUMMARY;
use crate::failure::{Failure, Result};
use crate::output::say;

#[derive(Args)]
pub struct Compare {
    /// The result folders of runs on the same data, or their summary.json files
    #[arg(value_name = "RUN", num_args = 2.., required = true)]
    runs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    run: String,
    engine: String,
    converged: bool,
    log_evidence: f64,
    /// `None` for an approximation, whose error is not known.
    log_evidence_error: Option<f64>,
    /// Against the best run.
    log_bayes_factor: f64,
    log_bayes_factor_error: Option<f64>,
    /// If the models were equally probable beforehand.
    probability: f64,
    #[serde(skip)]
    data: String,
}

impl Row {
    fn read(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(SUMMARY) } else { path.into() };
        let summary = crate::data::facts::result(&file)?;
        let engine = summary["engine"].as_str().unwrap_or_default();
        if summary.get(crate::calibration::SECTION).is_some() {
            let problem = "a calibration's evidence is under its own widened noise; compare numbers \
                           of terms by `calibration.evidences` in this file";
            return Err(Failure::in_file(&file, problem));
        }
        let log_evidence = summary["log_evidence"].as_f64().ok_or_else(|| {
            Failure::in_file(&file, "this run has no evidence; run it again with --engine nested")
        })?;
        let data = summary["data_fingerprint"].as_str().ok_or_else(|| {
            Failure::in_file(&file, "this run does not record which data it fitted; run it again")
        })?;
        Ok(Self {
            // A name must not be able to steer the terminal.
            run: path.display().to_string().replace(char::is_control, " "),
            engine: engine.replace(char::is_control, " "),
            converged: summary["converged"] == true,
            log_evidence,
            log_evidence_error: summary["log_evidence_error"]
                .as_f64()
                .or((engine == "exact").then_some(0.0)),
            log_bayes_factor: 0.0,
            log_bayes_factor_error: Some(0.0),
            probability: 0.0,
            data: data.into(),
        })
    }

    fn cells(&self) -> [String; 7] {
        let error = |error: Option<f64>| error.map_or("?".into(), |error| format!("{error:.3}"));
        [
            self.run.clone(),
            self.engine.clone(),
            format!("{:.3}", self.log_evidence),
            error(self.log_evidence_error),
            format!("{:.3}", self.log_bayes_factor),
            error(self.log_bayes_factor_error),
            match self.probability {
                small if small < 1e-3 => format!("{small:.1e}"),
                probability => format!("{probability:.3}"),
            },
        ]
    }
}

impl Compare {
    pub fn execute(self) -> Result<ExitCode> {
        let mut rows = self.runs.iter().map(|run| Row::read(run)).collect::<Result<Vec<_>>>()?;
        if let Some(other) = rows.iter().find(|row| row.data != rows[0].data) {
            return Err(Failure::new(format!(
                "{} and {} fitted different data, flags or `factors`, so their evidences cannot be \
                 compared; give both the same file with --data, and the same factors",
                rows[0].run, other.run
            )));
        }
        rows.sort_by(|a, b| b.log_evidence.total_cmp(&a.log_evidence));
        let (best, error) = (rows[0].log_evidence, rows[0].log_evidence_error);
        for row in &mut rows[1..] {
            row.log_bayes_factor = row.log_evidence - best;
            row.log_bayes_factor_error = error.zip(row.log_evidence_error).map(|(a, b)| a.hypot(b));
        }
        let total: f64 = rows.iter().map(|row| row.log_bayes_factor.exp()).sum();
        rows.iter_mut().for_each(|row| row.probability = row.log_bayes_factor.exp() / total);
        say(if self.json { serde_json::json!(rows).to_string() } else { table(&rows) });
        Ok(ExitCode::from(if rows.iter().all(|row| row.converged) { 0 } else { 3 }))
    }
}

fn table(rows: &[Row]) -> String {
    let head = ["run", "engine", "ln Z", "+-", "ln B", "+-", "probability"].map(String::from);
    let all: Vec<_> = std::iter::once(head).chain(rows.iter().map(Row::cells)).collect();
    let width = |at: usize| all.iter().map(|cells| cells[at].chars().count()).max().unwrap_or(0);
    let pad = |(at, cell): (usize, &String)| match at {
        0 | 1 => format!("{cell:<0$}", width(at)),
        _ => format!("{cell:>0$}", width(at)),
    };
    let line =
        |cells: &[String; 7]| cells.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ");
    let mut lines: Vec<_> = all.iter().map(line).collect();
    lines.push("\nln B is the log Bayes factor against the first run. The probabilities assume equal prior odds.".into());
    if rows.iter().any(|row| row.log_evidence_error.is_none()) {
        lines.push("An error of ? marks an approximation. Check it with --engine nested.".into());
    }
    let failed = rows.iter().filter(|row| !row.converged);
    lines.extend(
        failed.map(|row| {
            format!("{} failed its diagnostics, so do not rely on its evidence.", row.run)
        }),
    );
    lines.join("\n")
}
