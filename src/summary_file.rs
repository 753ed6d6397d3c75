//! The contents of `summary.json`. Numbers are in kelvin, hertz and seconds, and NaN becomes null.

use rheplicant::Array;
use rheplicant_infer::{Posterior, Sensitivity, Statistics, Summary, Values};
use serde_json::{Map, Value, json};

pub const FORMAT_VERSION: u32 = 1;

/// `truth` holds the values that a simulation used, for the latents that have one.
pub fn summary_json(
    posterior: &Posterior,
    summary: &Summary,
    truth: &Values,
    sensitivity: Option<&Sensitivity>,
) -> Value {
    let latent = |(site, elements): (&rheplicant_infer::Site, &Vec<Statistics>)| {
        let column = |pick: fn(&Statistics) -> f64| numbers(elements.iter().map(pick).collect());
        let mut entry = json!({
            "shape": site.dims(),
            "mean": column(|s| s.mean),
            "sd": column(|s| s.sd),
            "q05": column(|s| s.quantiles[0]),
            "median": column(|s| s.quantiles[1]),
            "q95": column(|s| s.quantiles[2]),
            "mcse_mean": column(|s| s.mcse_mean),
            "r_hat": column(|s| s.r_hat),
            "ess_bulk": column(|s| s.ess_bulk),
            "ess_tail": column(|s| s.ess_tail),
        });
        if let Some(truth) = truth.get(&site.name) {
            entry["truth"] = numbers(truth.values().to_vec());
            entry["truth_quantile"] = posterior
                .draws(&site.name)
                .ok()
                .map(|draws| numbers(share_below(&draws, truth)))
                .into();
        }
        if let Some(sensitivity) = sensitivity {
            entry["prior_shift_sigma"] =
                numbers(sensitivity.shift_sigma[&site.name].values().to_vec());
            entry["prior_criterion_sd"] =
                numbers(sensitivity.criterion_std[&site.name].values().to_vec());
        }
        (site.name.clone(), entry)
    };
    json!({
        "format_version": FORMAT_VERSION,
        "engine": summary.engine,
        "converged": summary.converged(),
        "problems": summary.problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "notes": summary.notes,
        "chains": summary.shape[0],
        "draws": summary.shape[1],
        "divergences": posterior.statistic("diverging").map(|flags| flags.iter().sum::<f64>() as u64),
        "residual_rms": summary.fit.map(|fit| fit.residual_rms),
        "chi2": summary.fit.map(|fit| fit.chi2),
        "dof": summary.fit.map(|fit| fit.dof),
        "chi2_per_dof": summary.fit.map(|fit| fit.chi2 / fit.dof as f64),
        "log_evidence": summary.log_evidence,
        "log_evidence_error": summary.log_evidence_error,
        "pareto_k": posterior.pareto_k,
        "nested": posterior.nested,
        "losses": posterior.losses,
        "latents": posterior.sites().iter().zip(summary.latents.values()).map(latent).collect::<Map<_, _>>(),
    })
}

/// For each element, the fraction of the draws that lie below its true value.
fn share_below(draws: &Array, truth: &Array) -> Vec<f64> {
    let mut shares = vec![0.0; truth.values().len()];
    for draw in draws.values().chunks(shares.len()) {
        shares
            .iter_mut()
            .zip(draw.iter().zip(truth.values()))
            .for_each(|(share, (value, truth))| *share += f64::from(value < truth));
    }
    shares.into_iter().map(|count| count / draws.shape()[0] as f64).collect()
}

/// One number, a list, or null if there is nothing to report.
pub fn numbers(values: Vec<f64>) -> Value {
    match values[..] {
        [only] => only.into(),
        _ if values.iter().all(|value| value.is_nan()) => Value::Null,
        _ => values.into(),
    }
}
