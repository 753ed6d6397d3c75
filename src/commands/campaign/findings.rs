//! What the stored terms say of the nights, in words and in JSON.

use rheplicant_campaign::{
    Archive, CoherentMode, HeldOut, Memory, Record, SIGNIFICANT, Suspect, Symptom,
};
use rheplicant_infer::{Table, Values};
use serde_json::{Value, json};

use super::nights;

/// A longer table shows only its first and last nights, and the suspects.
const MOST_ROWS: usize = 20;

pub struct Findings<'a> {
    archive: &'a Archive,
    pub suspects: Vec<Suspect>,
    held_out: Option<Vec<HeldOut>>,
    /// Of the nights that are not suspect.
    coherent: Option<CoherentMode>,
    /// Of the best fit, if there is one.
    misfit: Option<f64>,
}

fn short(record: &Record) -> String {
    record.id.chars().take(12).collect::<String>().replace(char::is_control, " ")
}

impl<'a> Findings<'a> {
    /// With no prior and no twin.
    pub fn alone(archive: &'a Archive) -> rheplicant_campaign::Result<Self> {
        Self::new(archive, archive.suspects()?, None)
    }

    /// `best` is empty if no fit was needed.
    pub fn at(memory: &'a Memory, best: &Values) -> rheplicant_campaign::Result<Self> {
        let misfit = (!best.is_empty()).then(|| memory.misfit(best)).transpose()?;
        let found =
            Self::new(memory.archive(), memory.suspects(best)?, memory.held_out(best).ok())?;
        Ok(Self { misfit, ..found })
    }

    fn new(
        archive: &'a Archive,
        suspects: Vec<Suspect>,
        held_out: Option<Vec<HeldOut>>,
    ) -> rheplicant_campaign::Result<Self> {
        let places: Vec<_> = suspects.iter().map(|suspect| suspect.night).collect();
        let coherent = match places.is_empty() {
            true => archive.coherent_mode(),
            false => archive.clone().without(&places)?.coherent_mode(),
        };
        Ok(Self { archive, suspects, held_out, coherent: coherent.ok(), misfit: None })
    }

    fn suspect(&self, night: usize) -> Option<&Suspect> {
        let place = self.suspects.binary_search_by_key(&night, |suspect| suspect.night);
        place.ok().map(|place| &self.suspects[place])
    }

    /// Why a fit of these nights should not be trusted.
    pub fn problems(&self) -> Vec<String> {
        let describe = |suspect: &Suspect| {
            let record = &self.archive.entries()[suspect.night].term.record;
            let symptom = match suspect.symptom {
                Symptom::Residuals => "has residuals that no value of the latents can fit",
                Symptom::HeldOut => "disagrees with the other nights",
            };
            let (name, sigma, id) = (record.name(), suspect.significance, short(record));
            format!("Night {name} {symptom} ({sigma:.0} sigma). Leave it out with --without {id}.")
        };
        let (count, all) = (self.suspects.len(), self.archive.entries().len());
        if count > 2 && 2 * count > all {
            return vec![format!(
                "{count} of the {all} nights are suspect, so the fault is probably not theirs. \
                 Check the twin and the noise level."
            )];
        }
        let mut problems: Vec<_> = self.suspects.iter().take(MOST_ROWS).map(describe).collect();
        if count > MOST_ROWS {
            problems.push(format!("In all, {count} nights are suspect."));
        }
        // A suspect night would explain it.
        if let Some(sigma) = self.misfit.filter(|&sigma| sigma > SIGNIFICANT && count == 0) {
            problems.push(format!(
                "The nights agree on something that the best fit cannot give ({sigma:.0} sigma). \
                 Check the twin and the priors."
            ));
        }
        let Some(mode) = &self.coherent else { return problems };
        if let Some(z) = mode.chi2_z.filter(|z| z.abs() > SIGNIFICANT) {
            let side = if z > 0.0 { "larger" } else { "smaller" };
            problems.push(format!(
                "Taken together, the residuals are {side} than the noise allows ({:.0} sigma). \
                 Check the noise level and the twin.",
                z.abs()
            ));
        }
        for (name, own) in mode.templates.iter().filter(|own| own.1.z.abs() > SIGNIFICANT) {
            problems.push(format!(
                "The nights share the pattern `{}` in their residuals ({:.0} sigma). Add it to the twin.",
                name.escape_debug(),
                own.z.abs()
            ));
        }
        problems
    }

    /// A line or two on the residuals of all the sound nights.
    pub fn overview(&self) -> Vec<String> {
        let Some(mode) = &self.coherent else { return Vec::new() };
        let count = nights(self.archive.entries().len() - self.suspects.len());
        let chi2 = mode
            .chi2_z
            .map(|z| format!("Chi-squared of {count} is {z:+.1} sigma from what the noise gives."));
        let templates = mode.templates.iter();
        let templates = templates
            .map(|(name, own)| format!("Template `{}`: {:+.1} sigma.", name.escape_debug(), own.z));
        chi2.into_iter().chain(templates).collect()
    }

    pub fn table(&self) -> Table {
        let (count, mut rows) = (self.archive.entries().len(), Vec::new());
        let number = |value: Option<f64>, places: usize| {
            value.map_or("-".into(), |value| format!("{value:.places$}"))
        };
        let shown: Vec<_> =
            self.suspects.iter().take(MOST_ROWS).map(|suspect| suspect.night).collect();
        for (night, record) in self.archive.records().enumerate() {
            if night < MOST_ROWS / 2 || night + MOST_ROWS / 2 >= count || shown.contains(&night) {
                let cells = [
                    record.label.clone(),
                    short(record),
                    record.n_observed.to_string(),
                    number(record.reduced_chi2(), 3),
                    number(self.held_out.as_ref().and_then(|all| all[night].z), 1),
                    self.suspect(night).map_or("", |_| "suspect").into(),
                ];
                rows.push((Some(String::new()), cells.into()));
            } else if rows.last().is_some_and(|row: &(Option<_>, _)| row.0.is_some()) {
                rows.push((None, vec!["...".into()]));
            }
        }
        let header = ["night", "fingerprint", "data", "chi2/dof", "held-out z", ""];
        Table { header: header.map(String::from).into(), rows }
    }

    pub fn json(&self) -> Value {
        let night = |(night, record): (usize, &Record)| {
            let (mut facts, entry) = (json!(record), &self.archive.entries()[night]);
            facts["projections"] = record.projections.iter().cloned().collect();
            facts["position"] = entry.position.into();
            facts["allowed"] = json!(entry.allowed);
            facts["held_out"] = json!(self.held_out.as_ref().map(|all| all[night]));
            facts["suspect"] = self.suspect(night).is_some().into();
            facts
        };
        json!({
            "suspects": self.suspects,
            "coherent_mode": self.coherent,
            "misfit_sigma": self.misfit,
            "nights": self.archive.records().enumerate().map(night).collect::<Value>(),
        })
    }
}
