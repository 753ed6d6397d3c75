//! A solved calibration: as text, as JSON and as tables.

use std::fmt;
use std::io::Write;
use std::path::Path;

use rheplicant_calibrate::{Calibrated, LoadFit, SPECTRA, Solution, Terms, Weighting};
use rheplicant_infer::Table;
use serde_json::{Map, Value, json};

use super::{Night, SECTION};
use crate::data::npy;
use crate::failure::{Failure, Result};

const SOLUTION: &str = "solution.csv";
const COVARIANCE: &str = "solution_covariance.npy";
const CALIBRATED: &str = "calibrated.csv";
const MODES: &str = "calibrated_modes.npy";
pub const FILES: [&str; 4] = [SOLUTION, COVARIANCE, CALIBRATED, MODES];
pub const UNITS: [&str; 5] = ["", "K", "K", "K", "K"];

pub struct Results {
    pub(super) night: Night,
    pub solution: Solution,
    /// The mean and the standard deviation of each.
    pub(super) spectra: [[Vec<f64>; 2]; 5],
    pub(super) antenna: Option<Calibrated>,
}

impl Night {
    pub fn solve(self) -> Result<Results> {
        let mut solution = self.document.nearest(&[SECTION]).blame(self.calibration.solve())?;
        let antenna = self.antenna.as_ref().map(|source| solution.apply(source)).transpose();
        let antenna = self.document.nearest(&[SECTION, "antenna"]).blame(antenna)?;
        solution.notes.extend(self.notes.iter().cloned());
        if let Some(antenna) = &antenna {
            let blank = antenna.temperature.iter().filter(|value| value.is_nan()).count();
            solution.notes.extend((blank > 0).then(|| {
                format!(
                    "{blank} of the antenna's channels are flagged, or reflect all their power."
                )
            }));
            if !antenna.thermometers.iter().any(|&sd| sd > 0.0) {
                let note = "No load has a `temperature_sd`, so the errors take their temperatures as exact.";
                solution.notes.push(note.into());
            }
        }
        Ok(Results { night: self, spectra: solution.spectra(), solution, antenna })
    }
}

impl Results {
    pub fn problems(&self) -> Vec<String> {
        self.solution.problems.iter().map(ToString::to_string).collect()
    }

    pub(super) fn freq(&self) -> &[f64] {
        self.night.calibration.freq()
    }

    pub(super) fn overview(&self) -> [String; 2] {
        let Solution { terms: Terms { scale, waves }, evidences, .. } = &self.solution;
        let choice = match &evidences[..] {
            [best, next, ..] => format!(
                ", with spares: the evidence prefers {} and {}, by {:.1} in its logarithm",
                best.0.scale,
                best.0.waves,
                best.1 - next.1
            ),
            _ => String::new(),
        };
        let terms = format!(
            "The scale and offset have {scale} terms and the noise waves {waves}{choice}. \
             Weighting: {}.",
            self.weighting()
        );
        [self.night.description.clone(), terms]
    }

    fn weighting(&self) -> &str {
        match self.night.calibration.settings().weighting {
            Weighting::Noise => "noise",
            Weighting::Equal => "equal",
        }
    }

    /// The solution in one channel, and then how well it describes each load.
    pub(super) fn tables(&self) -> [Table; 2] {
        let at = self.night.shown;
        let table = |header: &[&str], rows: Vec<Vec<String>>| Table {
            header: header.iter().map(|&name| name.into()).collect(),
            rows: rows.into_iter().map(|cells| (None, cells)).collect(),
        };
        let spectrum = |k: usize| {
            let places = if UNITS[k].is_empty() { 6 } else { 4 };
            let [mean, sd] = self.spectra[k].each_ref().map(|all| format!("{:.places$}", all[at]));
            vec![heading(SPECTRA[k], UNITS[k]), mean, sd]
        };
        let load = |load: &LoadFit| {
            let [mean, rms] = load.moments();
            let numbers = [(mean, 3), (rms, 3), (load.chi2 / load.dof, 3), (load.widening, 2)];
            let cells = numbers.map(|(value, places)| format!("{value:.places$}"));
            [&[load.name.clone()][..], &cells].concat()
        };
        let place = format!("at {:.3} MHz", self.freq()[at] / 1e6);
        [
            table(&[&place, "mean", "sd"], (0..SPECTRA.len()).map(spectrum).collect()),
            table(
                &["load", "mean residual [K]", "RMS [K]", "chi-squared/dof", "noise widened by"],
                self.solution.loads.iter().map(load).collect(),
            ),
        ]
    }

    /// The part of `summary.json` that only a calibration has.
    pub fn json(&self) -> Value {
        let (settings, at) = (self.night.calibration.settings(), self.night.shown);
        let mut shown = json!({ "freq": self.freq()[at] });
        for (name, [mean, sd]) in SPECTRA.into_iter().zip(&self.spectra) {
            shown[name] = json!({ "mean": mean[at], "sd": sd[at] });
        }
        let load = |load: &LoadFit| {
            let (LoadFit { chi2, dof, worst, widening, .. }, [mean, rms]) = (load, load.moments());
            let entry = json!({
                "residual_mean": mean, "residual_rms": rms, "chi2": chi2, "dof": dof,
                "chi2_per_dof": chi2 / dof, "worst_pull": worst, "widening": widening,
            });
            (load.name.clone(), entry)
        };
        let evidence = |(terms, log): &(Terms, f64)| json!({ "scale": terms.scale, "waves": terms.waves, "log_evidence": log });
        json!({
            "band": [self.freq().first(), self.freq().last()],
            "channels": self.freq().len(),
            "t_load": settings.t_load,
            "t_noise": settings.t_noise,
            "weighting": self.weighting(),
            "terms": { "scale": self.solution.terms.scale, "waves": self.solution.terms.waves },
            "at": shown,
            "loads": self.solution.loads.iter().map(load).collect::<Map<_, _>>(),
            "evidences": self.solution.evidences.iter().map(evidence).collect::<Vec<_>>(),
        })
    }

    pub fn write_tables(&self, folder: &Path) -> Result<()> {
        let array = |name, array: &rheplicant::Array| {
            npy::write(&folder.join(name), &array.shape(), array.values())
        };
        let pair = |k: usize| {
            let ([mean, sd], name) = (&self.spectra[k], SPECTRA[k]);
            [(heading(name, UNITS[k]), mean), (heading(&format!("{name}_sd"), UNITS[k]), sd)]
        };
        self.write_table(&folder.join(SOLUTION), (0..SPECTRA.len()).flat_map(pair).collect())?;
        array(COVARIANCE, &self.solution.covariance())?;
        let Some(antenna) = &self.antenna else { return Ok(()) };
        let flags = antenna.temperature.iter().map(|value| f64::from(value.is_nan())).collect();
        let columns = [
            ("value [K]", &antenna.temperature),
            ("sigma [K]", &antenna.sigma),
            ("sigma_noise [K]", &antenna.noise),
            ("sigma_solution [K]", &antenna.solution),
            ("sigma_thermometers [K]", &antenna.thermometers),
            ("flag", &flags),
        ];
        self.write_table(&folder.join(CALIBRATED), columns.map(|(a, b)| (a.into(), b)).into())?;
        array(MODES, &antenna.modes)
    }

    fn write_table(&self, path: &Path, columns: Vec<(String, &Vec<f64>)>) -> Result<()> {
        let write = || {
            let mut file = std::io::BufWriter::new(std::fs::File::create(path)?);
            write!(file, "freq [Hz]")?;
            columns.iter().try_for_each(|column| write!(file, ",{}", column.0))?;
            for (at, freq) in self.freq().iter().enumerate() {
                write!(file, "\n{freq}")?;
                columns.iter().try_for_each(|column| write!(file, ",{}", column.1[at]))?;
            }
            writeln!(file).and_then(|()| file.flush())
        };
        write().map_err(|error| Failure::in_file(path, error))
    }
}

fn heading(name: &str, unit: &str) -> String {
    if unit.is_empty() { name.into() } else { format!("{name} [{unit}]") }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.overview().join("\n"))?;
        self.tables().iter().try_for_each(|table| writeln!(f, "{table}"))?;
        self.solution.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let problems = self.problems();
        let verdict = if problems.is_empty() { "Solved." } else { "Do not use these numbers:" };
        f.write_str(verdict)?;
        problems.iter().try_for_each(|problem| write!(f, "\n- {problem}"))
    }
}
