//! Exact compression of exchangeable nights, against the batch fit.

use std::f64::consts::TAU;

use rheplicant::{Array, Axis, Field, Key, Mask};
use rheplicant_campaign::*;
use rheplicant_infer::{Auto, Exact, Latent, Model, NoiseModel, Prior, Values};

use super::cases::*;
use crate::support::*;

#[test]
fn streaming_equals_the_batch_in_any_order_and_grouping() {
    for seed in 0..60 {
        let stream = &mut Key::new(seed).stream();
        let sizes = [1 + below(stream, 5), 1 + below(stream, 3)];
        let cases: Vec<_> = (0..1 + below(stream, 9)).map(|_| Case::new(stream, sizes)).collect();
        let (parts, theta) = (bag(sizes), random(stream, [1, sizes[0]]));
        let mut terms: Vec<_> =
            cases.iter().enumerate().map(|(id, case)| case.term(&parts, &case.night(id))).collect();
        let mut groups = vec![Archive::new(parts.layout()); 1 + below(stream, 4)];
        while !terms.is_empty() {
            let (term, group) =
                (terms.swap_remove(below(stream, terms.len())), below(stream, groups.len()));
            groups[group].add(term, Allow::default()).unwrap();
        }
        while groups.len() > 1 {
            let [a, b] = [(); 2].map(|()| groups.swap_remove(below(stream, groups.len())));
            groups.push(a.merge(b, Allow::default()).unwrap());
        }
        let memory = Memory::open(groups.remove(0), &parts, None).unwrap();
        let own = |e, f| f64::from(e == f) * 2.5 * 2.5;
        let likelihood = memory.log_likelihood(&at(&theta)).unwrap();
        same("log L", likelihood, batch(&cases, theta.values(), 0.0, 0.4, own));
        same(
            "evidence",
            memory.gaussian().unwrap().log_evidence,
            batch(&cases, &[], 1.7, 0.4, own),
        );
        let prior =
            theta.values().iter().map(|x| -0.5 * ((x / 1.7).powi(2) + TAU.ln()) - 1.7f64.ln());
        same("prior", memory.log_posterior(&at(&theta)).unwrap() - likelihood, prior.sum());

        // A chain with no memory is the same bag, and so is a prior that a global sets.
        let zero = Transition::new(Array::full([sizes[1]; 2], 0.0), 2.5, 2.5).about(0.4);
        let chain =
            theta_and_air(sizes, Prior::normal(0.0, 1.0)).linked("air", zero).build().unwrap();
        same("chain", memory_of(&chain, &cases).log_likelihood(&at(&theta)).unwrap(), likelihood);
    }
}

#[test]
fn a_twins_nights_give_the_posterior_and_evidence_of_one_long_night() {
    // With 40 channels the triangle is wide enough for the blocked factorisation.
    for channels in [5, 40] {
        let (samples, count) = (16, 3);
        let model = |samples: usize, data: Array, flags: Mask| {
            let (twin, state) = noisy_tour([samples, channels]);
            let twin = twin.without("gain").unwrap();
            let builder = Model::builder(twin, &state)
                .observe(data, NoiseModel::of_stage("noise").flagged(flags));
            WAVES
                .iter()
                .fold(builder, |builder, name| declare(builder, name, Prior::normal(10.0, 400.0)))
                .build()
                .unwrap()
        };
        let (twin, state) = noisy_tour([samples * count, channels]);
        let all = rheplicant::Simulator::new(&twin.without("gain").unwrap(), &state)
            .unwrap()
            .run(Key::new(1))
            .unwrap();
        let flag =
            |t: usize, n: usize| (t * 7 + n * 3).is_multiple_of(11) || (n == 2 && t < samples);
        let whole = model(samples * count, all.clone(), Mask::from_fn(all.shape(), flag));
        let parts = Factorization::of(&whole).unwrap().build().unwrap();
        let mut memory = Memory::new(&parts);
        for first in (0..count).map(|night| night * samples) {
            let data = Array::from_fn([samples, channels], |t, n| all.at(first + t, n));
            let own =
                model(samples, data, Mask::from_fn([samples, channels], |t, n| flag(first + t, n)));
            let term = Compressor::linear(&own, &parts)
                .unwrap()
                .compress(&Night::of(&own).unwrap())
                .unwrap();
            assert_eq!(
                term.record.residual_dof,
                own.n_data() - 4 * (channels - usize::from(first == 0))
            );
            memory.remember(term).unwrap();
        }
        let engine = Exact { draws: 4, ..Exact::default() };
        let [batch, streamed] = [
            whole.sample(engine.clone(), Key::new(1)).unwrap(),
            memory.sample(&engine, Key::new(1)).unwrap(),
        ];
        close("evidence", &[streamed.log_evidence.unwrap()], &[batch.log_evidence.unwrap()], 1e-9);
        for (got, want) in elements(&streamed.summary()).iter().zip(elements(&batch.summary())) {
            assert!(
                (got.mean - want.mean).abs() < 1e-6 * want.sd
                    && (got.sd / want.sd - 1.0).abs() < 1e-8
            );
        }
    }
}

#[test]
fn a_twin_with_a_latent_for_each_sample_or_correlated_noise_is_compressed_exactly() {
    let (state, stream) = (rheplicant::State::new(&grid(9, 4)), &mut Key::new(2).stream());
    let flags = Mask::from_fn([9, 4], |t, n| (t + 2 * n) % 7 == 0);
    let white = NoiseModel::homoscedastic(Field::per_channel([0.3, 0.5, 0.2, 0.9])).flagged(flags);
    for noise in
        [white.clone(), white.clone().ar1(Axis::Time, 0.6), white.without_log_determinant()]
    {
        for execution in executions() {
            let model = Model::builder(Level::new(Array::full([9, 4], 0.0)), &state)
                .observe(random(stream, [9, 4]), noise.clone())
                .latent("slope", Prior::normal(0.0, 2.0))
                .latent("gain", Latent::new(Prior::normal(1.0, 2.0)).shape([9, 1]))
                .bind("level", "2500 + gain*(2 + x) + slope*t*x".parse().unwrap())
                .execution(execution);
            let model = model.build().unwrap();
            let parts = Factorization::of(&model).unwrap().build().unwrap();
            let term =
                Compressor::linear(&model, &parts).unwrap().compress(&Night::of(&model).unwrap());
            let at = Values::from([
                ("slope".into(), 0.7.into()),
                ("gain".into(), random(stream, [9, 1])),
            ]);
            same(
                "log L",
                term.unwrap().form.log_likelihood(&at).unwrap(),
                model.density(&at).unwrap().log_likelihood,
            );
        }
    }
}

#[test]
fn millikelvins_survive_a_long_campaign_under_thousands_of_kelvin() {
    let (cells, count, sigma) = (40_000, 5, 0.05);
    let x = |i: usize| 50.0 + 50.0 * i as f64 / cells as f64;
    let shapes = Array::from_fn([cells, 7], |i, k| match k {
        6 => -(-0.5 * ((x(i) - 78.0) / 6.0).powi(2)).exp(),
        _ => (x(i) / 75.0).powf(k as f64 - 2.5),
    });
    let truth = [2500.0, -900.0, 400.0, 300.0, -200.0, 30.0, 0.005];
    let parts = Factorization::builder()
        .latent("theta", Latent::new(Prior::normal(0.0, 1e6)).shape([1, 7]))
        .build()
        .unwrap();
    let data = Array::from_fn([1, cells], |_, i| {
        shapes.row_values(i).iter().zip(truth).map(|(a, b)| a * b).sum()
    });
    let (compressor, mut memory) =
        (Compressor::of_matrices(&parts, [("theta", shapes)], None).unwrap(), Memory::new(&parts));
    let night = Night::new(&data, &NoiseModel::homoscedastic(sigma)).unwrap();
    let term = compressor.compress(&night).unwrap();
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(alone.install(|| compressor.compress(&night).unwrap()), term);
    assert!(term.record.residual_chi2 < 1e-10 && term.record.residual_dof == cells - 7);
    (0..count * 1000).for_each(|_| {
        memory.remember_with(term.clone(), Allow { duplicate: true, ..Allow::default() }).unwrap()
    });
    // The data have no noise, so any error is rounding.
    assert!((memory.gaussian().unwrap().mean["theta"].at(0, 6) - 0.005).abs() < 1e-8);
    assert!(
        (memory.sample(&Auto::default(), Key::new(1)).unwrap().best()["theta"].at(0, 6) - 0.005)
            .abs()
            < 1e-8
    );
}
