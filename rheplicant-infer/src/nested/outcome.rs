//! From the points of a finished run to a posterior and its verdict.

use rheplicant::Array;
use serde::Serialize;

use super::Stop;
use super::ledger::{FORBIDDEN, Ledger};
use super::modes::{Mode, moments, partition};
use super::run::{Run, Setup};
use crate::engines::Marginal;
use crate::latent::label;
use crate::target::no_start;
use crate::{Driver, Posterior, Problem, Result, Site, Target};

/// The lowest points, which together weigh less than this, are left out of the posterior.
const NEGLIGIBLE: f64 = 1e-7;
/// Insertion ranks this unlikely get a note, and fail the run.
const SUSPECT: [f64; 2] = [0.01, 1e-4];
/// Quantiles this near 0 or 1 are too coarse to resolve a posterior.
const EDGE: f64 = 1e-13;

/// What a nested run found, besides its draws and its evidence.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NestedRun {
    /// The rule that ended it.
    pub stopped_by: Stop,
    /// The divergence of the posterior from the prior that was sampled, in nats.
    pub information: f64,
    /// The effective number of draws.
    pub ess: f64,
    /// Calls of the likelihood.
    pub evaluations: u64,
    /// The chance of insertion ranks this far from uniform.
    pub insertion_p_value: f64,
    /// The names of the elements that were sampled, and not integrated out.
    pub unknowns: Vec<String>,
    /// The separate modes, the heaviest first.
    pub modes: Vec<Mode>,
    /// The log-likelihood of every point, from the lowest up.
    #[serde(skip)]
    pub log_likelihood: Vec<f64>,
    /// The contour that each was drawn above. With these, runs can be merged.
    #[serde(skip)]
    pub birth: Vec<f64>,
}

/// What was sampled is `whole`, or else `marginal`.
pub(super) fn posterior(
    setup: &Setup,
    run: Run,
    whole: &dyn Target,
    marginal: Option<&Marginal>,
    driver: &Driver,
) -> Result<Posterior> {
    let (ledger, surface, sampled) =
        (Ledger::new(&run.points), setup.surface, setup.surface.target);
    if ledger.deaths.last().is_none_or(|top| top.height == FORBIDDEN) {
        return Err(no_start(sampled, &sampled.start()));
    }
    let mut mass = 0.0;
    let is_negligible = |death: &&super::ledger::Death| {
        mass += death.weight;
        mass < NEGLIGIBLE
    };
    let kept: Vec<_> = ledger.deaths.iter().skip_while(is_negligible).collect();
    let in_prior = |index| surface.in_prior(run.points.cube(index)).0.into_owned();
    let cubes: Vec<_> = kept.iter().map(|death| in_prior(death.index)).collect();
    let weights: Vec<_> = kept.iter().map(|death| death.weight).collect();
    let locate = |cube: &Vec<f64>| {
        let mut point = cube.clone();
        sampled.cube_to_point(cube, &mut point);
        point
    };
    let points: Vec<_> = cubes.iter().map(locate).collect();
    let (values, best) = physical(whole, marginal, &points, &driver.child(0))?;
    let values = Array::new([kept.len(), whole.dim()], values)?;

    let is_sampled = |site: &&Site| sampled.sites().iter().any(|own| own.name == site.name);
    let columns: Vec<_> =
        whole.sites().iter().filter(is_sampled).flat_map(|site| site.range.clone()).collect();
    let mode = |members: Vec<usize>| {
        let own = |&at: &usize| {
            (columns.iter().map(|&column| values.at(at, column)).collect(), weights[at])
        };
        let mut rows: Vec<_> = members.iter().map(own).collect();
        setup
            .periodic
            .iter()
            .for_each(|&axis| unwrap(&mut rows, axis, |row| cubes[members[row]][axis]));
        let ((mean, covariance), mass) =
            (moments(&rows), rows.iter().map(|row| row.1).sum::<f64>());
        let ess = mass * mass / rows.iter().map(|row| row.1 * row.1).sum::<f64>();
        Mode { mass, log_evidence: ledger.log_evidence + mass.ln(), mean, covariance, ess }
    };
    let mut modes: Vec<_> =
        partition(&cubes, &weights, &setup.periodic).into_iter().map(mode).collect();
    modes.sort_by(|a, b| b.mass.total_cmp(&a.mass));

    let log_weights: Vec<_> = weights.iter().map(|weight| weight.ln()).collect();
    let mut posterior = Posterior::from_weighted(
        "nested",
        whole.sites(),
        values,
        &log_weights,
        4000.max(ledger.effective_size() as usize),
        driver.key().child(1),
    )?;
    posterior.best = best;
    posterior.notes.extend(marginal.map(Marginal::note));
    (posterior.log_evidence, posterior.log_evidence_error) =
        (Some(ledger.log_evidence), Some(ledger.error()));
    let restore = |height: f64| if height == FORBIDDEN { f64::NEG_INFINITY } else { height };
    let report = NestedRun {
        stopped_by: run.stopped_by.unwrap_or(Stop::Plateau),
        information: ledger.information(),
        ess: ledger.effective_size(),
        evaluations: run.tally[0],
        insertion_p_value: run.insertions.p_value(),
        unknowns: (0..sampled.dim()).map(|at| label(sampled.sites(), at)).collect(),
        modes,
        log_likelihood: ledger.deaths.iter().map(|death| restore(death.height)).collect(),
        birth: ledger.deaths.iter().map(|death| restore(run.points.births[death.index])).collect(),
    };
    let edge = cubes[kept.len() - 1].iter().position(|&u| u.min(1.0 - u) < EDGE);
    posterior
        .problems
        .extend(edge.map(|at| Problem::BeyondPrior { latent: label(sampled.sites(), at) }));
    report.judge(&mut posterior, setup.settings.live_points(surface.dim()));
    posterior.note_undefined(run.tally[1]);
    posterior.nested = Some(report);
    Ok(posterior)
}

/// The values of all latents at `points`, end to end, and then at the last, which is the best.
fn physical(
    whole: &dyn Target,
    marginal: Option<&Marginal>,
    points: &[Vec<f64>],
    driver: &Driver,
) -> Result<(Vec<f64>, Vec<f64>)> {
    if let Some(marginal) = marginal {
        let values = marginal.complete(points.len(), |index| &points[index], driver)?;
        // A draw of the linear latents would raise chi-squared by about one for each of them.
        return Ok((values, marginal.best(&points[points.len() - 1])?));
    }
    let (mut evaluator, mut values) = (whole.evaluator()?, points.concat());
    let mut rows = points.iter().zip(values.chunks_mut(whole.dim()));
    rows.try_for_each(|(point, values)| evaluator.physical(point, values))?;
    let best = values[values.len() - whole.dim()..].to_vec();
    Ok((values, best))
}

/// Moves a periodic value by whole periods to the side of the seam where the best row is.
fn unwrap(rows: &mut [(Vec<f64>, f64)], axis: usize, level: impl Fn(usize) -> f64) {
    let by_level = |a: &usize, b: &usize| level(*a).total_cmp(&level(*b));
    let (Some(low), Some(high)) =
        ((0..rows.len()).min_by(by_level), (0..rows.len()).max_by(by_level))
    else {
        return;
    };
    let (period, centre) = (
        (rows[high].0[axis] - rows[low].0[axis]) / (level(high) - level(low)),
        level(rows.len() - 1),
    );
    for (at, row) in rows.iter_mut().enumerate().filter(|_| low != high) {
        row.0[axis] -= period * (level(at) - centre).round();
    }
}

impl NestedRun {
    fn judge(&self, posterior: &mut Posterior, live: usize) {
        let &Self { stopped_by, information, evaluations, insertion_p_value: p_value, .. } = self;
        let (notes, rule) = (&mut posterior.notes, stopped_by.name());
        notes.push(format!(
            "The rule `{rule}` ended the run after {evaluations} calls of the likelihood. The \
             information is {information:.1} nats."
        ));
        if self.modes.len() > 1 {
            let masses: Vec<_> =
                self.modes.iter().take(8).map(|mode| format!("{:.3}", mode.mass)).collect();
            let more = if self.modes.len() > masses.len() { ", ..." } else { "" };
            notes.push(format!(
                "There are {} separate modes, with the masses {}{more}. A mean over all of them may lie in none.",
                self.modes.len(),
                masses.join(", ")
            ));
        }
        let is_thin = |mode: &&Mode| mode.mass * (live as f64) < 2.0 * self.unknowns.len() as f64;
        notes.extend(self.modes.iter().find(is_thin).map(|mode| {
            format!(
                "A mode of mass {:.3} held under two live points for each unknown, so that mass is \
                 uncertain, and others may have been lost. Use more live points.",
                mode.mass
            )
        }));
        if p_value < SUSPECT[1] {
            posterior.problems.push(Problem::NotUniform { p_value });
        } else if p_value < SUSPECT[0] {
            notes.push(format!(
                "The insertion ranks are a little uneven (p = {p_value:.1e}). Check the evidence with another seed."
            ));
        }
        posterior
            .problems
            .extend(stopped_by.is_budget().then_some(Problem::Incomplete { budget: rule }));
    }
}
