//! Nuisances that drift, or whose priors are inferred, against the batch fit.

use rheplicant::{Array, Key, var};
use rheplicant_campaign::*;
use rheplicant_infer::{Latent, NoiseModel, Nuts, Prior, Target, Values};

use super::cases::*;
use crate::support::*;

#[test]
fn a_chain_with_gaps_equals_the_batch_and_minds_the_order() {
    for seed in 0..20 {
        let stream = &mut Key::new(seed).stream();
        let (sizes, tau) =
            ([1 + below(stream, 3), 1 + below(stream, 3)], 0.5 + 6.0 * stream.uniform());
        let cases: Vec<_> = (0..7).map(|_| Case::new(stream, sizes)).collect();
        let (times, theta): ([f64; 7], _) =
            ([4.0, -2.0, 11.0, 0.0, 1.0, 5.0, 7.0], random(stream, [1, sizes[0]]));
        let kept = (-1.0 / tau).exp();
        let phi = Array::from_fn([sizes[1]; 2], |i, j| f64::from(i == j) * kept);
        let matrix = Transition::new(phi, 0.6 * (1.0 - kept * kept).sqrt(), 0.6);
        for (transition, unit) in
            [(matrix, 1.0), (Transition::ornstein_uhlenbeck(0.37 * tau, 0.6), 0.37)]
        {
            let parts = theta_and_air(sizes, Prior::normal(0.0, 1.0))
                .linked("air", transition.about(1.5))
                .build()
                .unwrap();
            let mut memory = Memory::new(&parts);
            for (id, case) in cases.iter().enumerate() {
                memory.remember(case.term(&parts, &case.night(id).time(unit * times[id]))).unwrap();
            }
            let covariance = |e: usize, f: usize| 0.36 * kept.powf((times[e] - times[f]).abs());
            same(
                "log L",
                memory.log_likelihood(&at(&theta)).unwrap(),
                batch(&cases, theta.values(), 0.0, 1.5, covariance),
            );
            same(
                "evidence",
                memory.gaussian().unwrap().log_evidence,
                batch(&cases, &[], 1.7, 1.5, covariance),
            );

            // Without times, leaving a night out must leave its gap.
            let undated = memory_of(&parts, &cases).archive().clone().without(&[2]).unwrap();
            let mut rest = cases.clone();
            rest[2].kept.fill(false);
            let covariance = |e: usize, f: usize| 0.36 * kept.powf(e.abs_diff(f) as f64 / unit);
            let found =
                Memory::open(undated, &parts, None).unwrap().log_likelihood(&at(&theta)).unwrap();
            same("in order", found, batch(&rest, theta.values(), 0.0, 1.5, covariance));
        }
    }
}

#[test]
fn a_held_out_score_in_a_chain_is_what_the_night_adds_to_the_misfit() {
    let stream = &mut Key::new(5).stream();
    let parts = theta_and_air([2, 2], Prior::normal(0.0, 1.0))
        .linked("air", Transition::ornstein_uhlenbeck(3.0, 0.6))
        .build()
        .unwrap();
    let cases: Vec<_> = (0..6).map(|_| Case::new(stream, [2, 2])).collect();
    let memory = memory_of(&parts, &cases);
    let covariance = |e: usize, f: usize| 0.36 * (-(e.abs_diff(f) as f64) / 3.0).exp();
    // Twice the fall of the evidence from that of data which are all as expected.
    let misfit = |cases: &[Case]| {
        let quiet: Vec<_> =
            cases.iter().map(|case| Case { data: case.offset.clone(), ..case.clone() }).collect();
        2.0 * (batch(&quiet, &[], 1.7, 0.0, covariance) - batch(cases, &[], 1.7, 0.0, covariance))
    };
    for (night, score) in memory.held_out(&Values::new()).unwrap().iter().enumerate() {
        let mut rest = cases.clone();
        rest[night].kept.fill(false);
        let own = memory.archive().entries()[night].term.record.residual_chi2;
        close("chi2", &[score.chi2 + own, 1.0], &[misfit(&cases) - misfit(&rest), 1.0], 1e-8);
        assert_eq!(score.dof, cases[night].kept.iter().filter(|&&kept| kept).count().min(4));
    }
}

#[test]
fn priors_that_globals_set_are_exact_and_differentiable() {
    let stream = &mut Key::new(3).stream();
    let cases: Vec<_> = (0..8).map(|_| Case::new(stream, [2, 2])).collect();
    let hyper = || {
        Factorization::builder()
            .latent("theta", Latent::new(Prior::normal(0.0, 1.7)).shape([1, 2]))
            .latent("spread", Prior::log_normal(0.0, 0.5))
            .latent("centre", Prior::uniform(-2.0, 3.0))
            .latent("air", Latent::new(Prior::normal(var("centre"), var("spread"))).shape([1, 2]))
    };
    let phi = var("centre") * Array::new([2, 2], vec![0.3, 0.1, -0.2, 0.2]).unwrap();
    let turning =
        Transition::new(phi, var("spread"), 2.0 * var("spread")).initial_mean(var("centre"));
    let decaying =
        Transition::ornstein_uhlenbeck(var("spread") * 3.0, var("spread")).about(var("centre"));
    let all =
        [hyper().per_night("air"), hyper().linked("air", turning), hyper().linked("air", decaying)];
    for (index, parts) in all.into_iter().enumerate() {
        let parts = parts.build().unwrap();
        let (memory, point) = (memory_of(&parts, &cases), [0.3, -0.5, 0.8, 0.4]);
        let (mut evaluator, mut gradient) = (memory.evaluator().unwrap(), [0.0; 4]);
        let value = evaluator.evaluate(&point, &mut gradient).unwrap();
        // The square-root filter, which the engine's Kalman filter does not use.
        let density = |point: &[f64]| {
            memory.log_likelihood(&parts.prior().to_physical(point).unwrap()).unwrap()
                + memory.log_prior(point)
        };
        same("density", value, density(&point));
        let slope = |at: usize| {
            let moved = |step: f64| {
                density(&std::array::from_fn::<_, 4, _>(|i| point[i] + f64::from(i == at) * step))
            };
            (moved(1e-5) - moved(-1e-5)) / 2e-5
        };
        close("gradient", &gradient, &[0, 1, 2, 3].map(slope), 1e-7);
        if index == 0 {
            let at = parts.prior().to_physical(&point).unwrap();
            let own = |e, f| f64::from(e == f) * at["spread"].at(0, 0).powi(2);
            let want = batch(&cases, at["theta"].values(), 0.0, at["centre"].at(0, 0), own);
            same("pooled", memory.log_likelihood(&at).unwrap(), want);
        }
        refused(memory.fisher(&Values::new()), &["needs a value"]);
        refused(memory.gaussian(), &["no closed form"]);
    }
}

#[test]
fn nuts_infers_the_spread_of_a_nuisance_as_quadrature_does() {
    let parts = Factorization::builder()
        .latent("theta", Prior::normal(0.0, 1e3))
        .latent("spread", Prior::uniform(0.1, 2.0))
        .latent("air", Prior::normal(0.0, var("spread")))
        .per_night("air");
    let (parts, stream) = (parts.build().unwrap(), &mut Key::new(8).stream());
    let matrices = [("theta", Array::column([1.0, -1.0])), ("air", Array::column([1.0, 1.0]))];
    let (compressor, mut memory) =
        (Compressor::of_matrices(&parts, matrices, None).unwrap(), Memory::new(&parts));
    let (mut squares, mut halves, count, sigma) = (0.0, 0.0, 30, 1e-3);
    for _ in 0..count {
        let air = 0.7 * stream.normal();
        let data = [250.0, -250.0].map(|theta| theta + air + sigma * stream.normal());
        (squares, halves) =
            (squares + (0.5 * (data[0] + data[1])).powi(2), halves + 0.5 * (data[0] - data[1]));
        let night = Night::new(&Array::row(data), &NoiseModel::homoscedastic(sigma)).unwrap();
        memory.remember(compressor.compress(&night).unwrap()).unwrap();
    }
    let moment = |power: i32| {
        let weight = |s: f64| {
            (s * s + 0.5 * sigma * sigma).powf(-0.5 * count as f64)
                * (-0.5 * squares / (s * s + 0.5 * sigma * sigma)).exp()
        };
        (0..4000)
            .map(|k| 0.1 + 1.9 * (k as f64 + 0.5) / 4000.0)
            .map(|s| s.powi(power) * weight(s))
            .sum::<f64>()
    };
    let mean = moment(1) / moment(0);
    let sd = [sigma / (2.0 * count as f64).sqrt(), (moment(2) / moment(0) - mean * mean).sqrt()];
    let summary = memory.sample(&Nuts::default(), Key::new(1)).unwrap().summary();
    matches_moments("pooled", &summary, &[halves / count as f64, mean], &sd);
}
