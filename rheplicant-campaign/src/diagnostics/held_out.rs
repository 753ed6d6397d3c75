//! Each night against what all the others predict for it.

use rheplicant_infer::{Root, Values};

use super::misfit::{SIGNIFICANT, significance};
use crate::chain::{Filter, Law, Step, steps};
use crate::{Archive, DEPENDENT, Entry, Error, Memory, Result};

/// How well the prior and the other nights predict a night.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct HeldOut {
    /// The misfit.
    pub chi2: f64,
    /// The number of directions that the night constrains.
    pub dof: usize,
    /// `(chi2 - dof) / sqrt(2 dof)`, if there are any.
    pub z: Option<f64>,
}

/// A night that does not belong with the others.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Suspect {
    /// Its place in the archive.
    pub night: usize,
    /// What is wrong.
    pub symptom: Symptom,
    /// About how many standard deviations of a normal distribution would be as rare.
    pub significance: f64,
}

/// Why a night is suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    /// No value of the latents fits it.
    Residuals,
    /// It asks for other values than the rest do.
    HeldOut,
}

/// The nights as rows over the carried nuisances and the globals.
struct Nights {
    law: Law,
    steps: Vec<Step>,
    /// Each with the number of directions that it constrains.
    roots: Vec<(Root, usize)>,
    /// Over the globals.
    prior: Root,
}

/// Only the rows that span a night's range, and their number.
fn range(entry: &Entry) -> (Root, usize) {
    let mut root = entry.term.form.root.clone();
    let rank = root.drop_dependent(root.dim() - 1, DEPENDENT);
    root.take_corner();
    (root, rank)
}

impl Nights {
    /// For each night that is not `left_out`, its score, and whether the rest leave no direction free.
    ///
    /// A filter from each end meets at the night, so the work grows only as the nights do.
    fn scores(&self, left_out: &[bool]) -> Vec<Option<(HeldOut, bool)>> {
        let (others, width) = (self.prior.dim(), self.law.width);
        let night = |step: &Step| step.night.filter(|&night| !left_out[night]);
        let (mut later, mut filter) = (Vec::new(), Filter::null(&self.law, others));
        for step in self.steps.iter().rev() {
            later.extend(night(step).map(|_| filter.root.clone()));
            night(step).into_iter().for_each(|night| filter.observe(self.roots[night].0.rows()));
            filter.step(step.gap, true);
        }
        let (mut scores, mut filter) =
            (vec![None; left_out.len()], Filter::first(&self.law, others));
        filter
            .root
            .absorb(others, |i, j| j.checked_sub(width).map_or(0.0, |j| self.prior.rows()[i][j]));
        for (index, step) in self.steps.iter().enumerate() {
            if index > 0 {
                filter.step(step.gap, false);
            }
            let Some(night) = night(step) else { continue };
            let ((own, rank), dim) = (&self.roots[night], filter.root.dim() - 1);
            let (mut rest, later) =
                (filter.clone(), later.pop().expect("one was kept for each night"));
            rest.root.absorb(dim, |i, j| later.rows()[i][j]);
            let known = rest.root.drop_dependent(dim, DEPENDENT);
            rest.root.take_corner();
            rest.observe(own.rows());
            let dof = (rank + known).saturating_sub(rest.root.drop_dependent(dim, DEPENDENT));
            let chi2 = rest.root.take_corner().powi(2);
            let z = (dof > 0).then(|| (chi2 - dof as f64) / (2.0 * dof as f64).sqrt());
            scores[night] = Some((HeldOut { chi2, dof, z }, known == dim));
            filter.observe(own.rows());
        }
        scores
    }

    /// Adds to `suspects`. A rogue night spoils the prediction of the others, so the worst go first.
    fn search(&self, suspects: &mut Vec<Suspect>) {
        loop {
            let mut left_out = vec![false; self.roots.len()];
            suspects.iter().for_each(|suspect| left_out[suspect.night] = true);
            let scores = self.scores(&left_out).into_iter().enumerate();
            let scores = scores.filter_map(|(night, score)| Some((night, score?.0)));
            let far: Vec<_> =
                scores.filter(|(_, own)| significance(own.chi2, own.dof) > SIGNIFICANT).collect();
            let Some(worst) = far.iter().map(|(_, own)| own.chi2).max_by(f64::total_cmp) else {
                break;
            };
            for &(night, own) in far.iter().filter(|(_, own)| own.chi2 >= 0.5 * worst) {
                let significance = significance(own.chi2, own.dof);
                suspects.push(Suspect { night, symptom: Symptom::HeldOut, significance });
            }
        }
        suspects.sort_by_key(|suspect| suspect.night);
    }
}

impl Archive {
    fn misfits(&self) -> Vec<Suspect> {
        let each = self.records().enumerate().map(|(night, record)| Suspect {
            night,
            symptom: Symptom::Residuals,
            significance: significance(record.residual_chi2, record.residual_dof),
        });
        each.filter(|suspect| suspect.significance > SIGNIFICANT).collect()
    }

    /// Whether the nights can be compared with each other without a prior or a twin.
    pub fn stands_alone(&self) -> bool {
        self.layout().carried().is_empty() && self.basis_facts().is_none()
    }

    /// The nights that nothing fits and, if the archive [stands alone](Self::stands_alone), those
    /// that disagree with the others.
    pub fn suspects(&self) -> Result<Vec<Suspect>> {
        let (mut suspects, law) = (self.misfits(), Law { decays: true, ..Law::default() });
        if self.stands_alone() {
            let (steps, roots) = (steps(self, &law)?, self.entries().iter().map(range).collect());
            let prior = Root::zero(self.running_parts()[0].root.dim());
            Nights { law, steps, roots, prior }.search(&mut suspects);
        }
        Ok(suspects)
    }
}

impl Memory {
    /// With no prior on the globals.
    fn nights(&self, at: &Values) -> Result<Nights> {
        let (archive, at) = (self.archive(), self.complete(at)?);
        if archive.entries().is_empty() {
            return Err(Error::Empty);
        }
        let (law, tangent) = (self.law(&at)?, self.tangent(&at)?);
        let linear = |entry: &Entry| match (range(entry), entry.term.record.approximation.is_some())
        {
            (exact, false) => exact,
            ((root, rank), true) => {
                let rows: Vec<_> =
                    root.rows().iter().map(|row| archive.spread(row, law.width, true)).collect();
                (tangent.apply(&rows, law.width), rank)
            }
        };
        let roots = archive.entries().iter().map(linear).collect();
        let prior = Root::zero(archive.running_parts()[0].root.dim());
        Ok(Nights { steps: steps(archive, &law)?, roots, prior, law })
    }

    /// Each night's score, in the order of adding. It finds one rogue night, but not an error that
    /// all share.
    ///
    /// A basis, a transition and a prior that is not normal are taken as they are `at` a point, which
    /// should be the best fit. A global left out has its reference or starting value.
    pub fn held_out(&self, at: &Values) -> Result<Vec<HeldOut>> {
        let nights = self.nights(at)?;
        let nights = Nights { prior: self.prior_rows(&self.complete(at)?)?, ..nights };
        let scores = nights.scores(&vec![false; self.archive().entries().len()]);
        let check = |((score, is_proper), record): ((HeldOut, bool), &crate::Record)| match score {
            _ if !score.chi2.is_finite() => Err(Error::NotFinite("a held-out score")),
            _ if !is_proper => Err(Error::Indispensable(record.name())),
            _ => Ok(score),
        };
        scores.into_iter().flatten().zip(self.archive().records()).map(check).collect()
    }

    /// The nights that nothing fits, and those that disagree with the others. `at` is as for
    /// [`held_out`](Self::held_out).
    pub fn suspects(&self, at: &Values) -> Result<Vec<Suspect>> {
        let mut suspects = self.archive().misfits();
        // A prior that is far from the data would make a suspect of a lone night.
        self.nights(at)?.search(&mut suspects);
        Ok(suspects)
    }
}
