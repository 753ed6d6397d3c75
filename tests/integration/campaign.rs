//! Streaming against the batch fit, which is written here as one dense Gaussian.

use std::f64::consts::TAU;

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use rheplicant::{Array, Axis, Field, Key, Mask, Stream, var};
use rheplicant_campaign::*;
use rheplicant_infer::{Auto, Exact, Latent, Model, NoiseModel, Nuts, Prior, Root, Target, Values};

use crate::support::*;

fn random(stream: &mut Stream, shape: [usize; 2]) -> Array {
    Array::from_fn(shape, |_, _| stream.normal())
}

fn below(stream: &mut Stream, count: usize) -> usize {
    (stream.uniform() * count as f64) as usize
}

pub fn log_normal(residual: &[f64], covariance: &Mat<f64>) -> f64 {
    let (factor, column) =
        (covariance.llt(Side::Lower).unwrap(), Mat::from_fn(residual.len(), 1, |i, _| residual[i]));
    let solved = factor.solve(&column);
    (0..residual.len())
        .map(|i| -0.5 * (residual[i] * solved[(i, 0)] + TAU.ln()) - factor.L()[(i, i)].ln())
        .sum()
}

/// `data = offset + design theta + patterns nuisance + noise`, with NaN under every flag.
#[derive(Clone)]
pub struct Case {
    design: Array,
    patterns: Array,
    offset: Array,
    sigma: Vec<f64>,
    data: Array,
    kept: Vec<bool>,
}

impl Case {
    pub fn new(stream: &mut Stream, [globals, nuisances]: [usize; 2]) -> Self {
        // Some nights have fewer cells than unknowns, and some are wholly flagged.
        let (cells, share) = (1 + below(stream, 12), [0.0, 0.3, 0.3, 0.3, 1.0][below(stream, 5)]);
        let kept: Vec<_> = (0..cells).map(|_| stream.uniform() >= share).collect();
        let mut masked = |width| {
            Array::from_fn(
                [cells, width],
                |i, _| if kept[i] { 2.0 * stream.normal() } else { f64::NAN },
            )
        };
        let [design, patterns, offset, data] = [globals, nuisances, 1, 1].map(&mut masked);
        let sigma = (0..cells).map(|_| 0.2 + stream.uniform()).collect();
        Self { design, patterns, offset, sigma, data, kept }
    }

    pub fn night(&self, id: impl ToString) -> Night {
        let flags = Mask::from_fn(self.data.shape(), |i, _| !self.kept[i]);
        let noise = NoiseModel::homoscedastic(Field::per_sample(&self.sigma[..])).flagged(flags);
        Night::new(&self.data, &noise).unwrap().id(id.to_string())
    }

    pub fn term(&self, parts: &Factorization, night: &Night) -> Term {
        let matrices = [("theta", self.design.clone()), ("air", self.patterns.clone())];
        Compressor::of_matrices(parts, matrices, Some(self.offset.clone()))
            .unwrap()
            .compress(night)
            .unwrap()
    }
}

/// The density of all the data. `covariance` is that of an element of the nuisance on two nights,
/// and `theta_sd` integrates the globals out about `theta`.
fn batch(
    cases: &[Case],
    theta: &[f64],
    theta_sd: f64,
    mean: f64,
    covariance: impl Fn(usize, usize) -> f64,
) -> f64 {
    let cells = cases
        .iter()
        .enumerate()
        .flat_map(|(e, case)| (0..case.kept.len()).filter(|&i| case.kept[i]).map(move |i| (e, i)));
    let cells: Vec<_> = cells.collect();
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let residual = |&(e, i): &(usize, usize)| {
        let Case { design, patterns, offset, data, .. } = &cases[e];
        data.at(i, 0)
            - offset.at(i, 0)
            - dot(design.row_values(i), theta)
            - mean * patterns.row_values(i).iter().sum::<f64>()
    };
    let matrix = Mat::from_fn(cells.len(), cells.len(), |a, b| {
        let [(e, i), (f, j)] = [cells[a], cells[b]];
        f64::from(a == b) * cases[e].sigma[i].powi(2)
            + covariance(e, f)
                * dot(cases[e].patterns.row_values(i), cases[f].patterns.row_values(j))
            + theta_sd.powi(2) * dot(cases[e].design.row_values(i), cases[f].design.row_values(j))
    });
    log_normal(&cells.iter().map(residual).collect::<Vec<_>>(), &matrix)
}

/// `theta` is declared before `air`, against the alphabet.
pub fn declare([globals, nuisances]: [usize; 2], air: Prior) -> FactorizationBuilder {
    Factorization::builder()
        .latent("theta", Latent::new(Prior::normal(0.0, 1.7)).shape([1, globals]))
        .latent("air", Latent::new(air).shape([1, nuisances]))
}

pub fn bag(sizes: [usize; 2]) -> Factorization {
    declare(sizes, Prior::normal(0.4, 2.5)).per_night("air").build().unwrap()
}

fn memory_of(parts: &Factorization, cases: &[Case]) -> Memory {
    let mut memory = Memory::new(parts);
    cases
        .iter()
        .enumerate()
        .for_each(|(id, case)| memory.remember(case.term(parts, &case.night(id))).unwrap());
    memory
}

fn at(theta: &Array) -> Values {
    Values::from([("theta".into(), theta.clone())])
}

#[track_caller]
fn same(what: &str, got: f64, want: f64) {
    close(what, &[got, 1.0], &[want, 1.0], 1e-10);
}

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
        let chain = declare(sizes, Prior::normal(0.0, 1.0)).linked("air", zero).build().unwrap();
        same("chain", memory_of(&chain, &cases).log_likelihood(&at(&theta)).unwrap(), likelihood);
    }
}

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
            let parts = declare(sizes, Prior::normal(0.0, 1.0))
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
    let parts = declare([2, 2], Prior::normal(0.0, 1.0))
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
                .fold(builder, |builder, name| {
                    crate::support::declare(builder, name, Prior::normal(10.0, 400.0))
                })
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

#[test]
fn the_triangle_has_the_products_of_its_rows_at_every_size() {
    let stream = &mut Key::new(4).stream();
    for [count, dim] in [[1, 40], [3, 3], [37, 9], [700, 20], [100, 130], [300, 130]] {
        // The last column repeats the first, and another is empty.
        let rows = random(stream, [count, dim]);
        let entry = |i: usize, j: usize| if j == 1 { 0.0 } else { rows.at(i, j % (dim - 1)) };
        let mut root = Root::zero(dim);
        (0..2).for_each(|_| root.absorb(count, entry));
        assert_eq!(root.drop_dependent(dim, 1e-11), count.min(dim - 2));
        let got =
            Array::from_fn([dim; 2], |a, b| root.rows().iter().map(|row| row[a] * row[b]).sum());
        let want = Array::from_fn([dim; 2], |a, b| {
            (0..count).map(|i| 2.0 * entry(i, a) * entry(i, b)).sum()
        });
        close(format!("{count} x {dim}"), got.values(), want.values(), 1e-13);
    }
}

#[test]
fn forms_marginalise_in_any_units_and_refuse_what_diverges() {
    let columns = vec![("hertz".to_owned(), [1, 1]), ("kelvin".to_owned(), [1, 1])];
    let rows = Array::new([3, 2], vec![1e-12, 0.0, 0.0, 1e6, 0.0, 0.0]).unwrap();
    let form = Form::new(columns.clone(), &rows, &[1.0, 2.0, 1e9], 5e17).unwrap();
    assert_eq!(form.marginalise(&[]).unwrap(), form);
    same(
        "integral",
        form.marginalise(&["kelvin", "hertz"]).unwrap().parts().2,
        TAU.ln() + 1e6f64.ln(),
    );
    let flat = Form::new(columns, &Array::row([1.0, 1.0]), &[0.5], 0.0).unwrap();
    refused(flat.marginalise(&["kelvin", "hertz"]), &["`hertz` diverges"]);
    refused(flat.marginalise(&["kelvin", "kelvin"]), &["twice"]);
    refused(flat.marginalise(&["kelven"]), &["did you mean `kelvin`"]);
    refused(flat.log_likelihood(&Values::new()), &["`hertz` needs a value"]);
    refused(flat.clone().combine(&Form::null(Vec::new())), &["columns are none"]);
    let held = flat.with_prior("hertz", &[0.0], &[3.0]).unwrap().marginalise(&["hertz"]).unwrap();
    let at = Values::from([("kelvin".into(), 2.5.into())]);
    same("with a prior", held.log_likelihood(&at).unwrap(), -0.2 - 0.5 * 10f64.ln());
}

#[test]
fn a_memory_refuses_what_would_count_twice_and_is_left_as_it_was() {
    let (parts, stream) = (bag([2, 1]), &mut Key::new(6).stream());
    let case = Case::new(stream, [2, 1]);
    let term = |night: Night| case.term(&parts, &night);
    let mut memory = Memory::new(&parts);
    memory.remember(term(case.night("a").input("beam", "1"))).unwrap();
    let before = memory.marginal(&Values::new()).unwrap();
    let changed = |change: fn(&mut Term)| {
        let mut own = term(case.night("b"));
        change(&mut own);
        own
    };
    let linked = declare([2, 1], Prior::normal(0.0, 1.0))
        .linked("air", Transition::ornstein_uhlenbeck(2.0, 1.0))
        .build()
        .unwrap();
    for (term, words) in [
        (term(case.night("a")), "count twice"),
        (term(case.night("b").input("beam", "1")), "same `beam`"),
        (changed(|term| term.record.prior_share = [1, 2]), "share of the prior"),
        (changed(|term| term.record.estimator.log_determinant = false), "one way"),
        (changed(|term| term.record.residual_chi2 = f64::NAN), "not finite"),
        (case.term(&linked, &case.night("b")), "columns are `air`"),
    ] {
        refused(memory.remember(term), &[words]);
    }
    assert_eq!(
        (memory.marginal(&Values::new()).unwrap(), memory.archive().entries().len()),
        (before, 1)
    );
    memory.remember(term(case.night("b").input("beam", "2"))).unwrap();
    let both = Allow { duplicate: true, shared_inputs: true };
    memory.remember_with(term(case.night("a").input("beam", "1")), both).unwrap();

    let mut chain = Memory::new(&linked);
    chain.remember(case.term(&linked, &case.night("a").time(1.0))).unwrap();
    refused(
        chain.remember_with(case.term(&linked, &case.night("a").time(2.0)), both),
        &["count twice"],
    );
    refused(chain.remember(case.term(&linked, &case.night("b").time(1.0))), &["the time of `a`"]);
    refused(chain.remember(case.term(&linked, &case.night("b"))), &["every night or none"]);

    let modelled = declare([2, 1], Prior::normal(0.4, 2.5))
        .per_night("air")
        .represents("beam", ["theta"])
        .build()
        .unwrap();
    let mut memory = Memory::new(&modelled);
    ["a", "b"]
        .iter()
        .for_each(|id| memory.remember(term(case.night(id).input("beam", "1"))).unwrap());
    refused(Memory::open(memory.archive().clone(), &parts, None), &["same `beam`"]);
    let mut limits = Limits { floors: [("theta".to_owned(), 10.0)].into(), ..Limits::default() };
    refused(memory.audit(&limits), &["`theta`", "systematic floor"]);
    limits.modelled = vec!["beam".into()];
    assert!(memory.audit(&limits).unwrap().floors["theta"].below_floor);
    limits.modelled = vec!["bean".into()];
    refused(memory.audit(&limits), &["did you mean `beam`"]);
}

#[test]
fn unsound_declarations_and_nights_are_refused() {
    let (normal, drift) = (
        || Prior::normal(0.0, 1.0),
        |tau: rheplicant::Expr| Transition::ornstein_uhlenbeck(tau, 1.0),
    );
    let usual = || declare([1, 2], normal());
    for (builder, words) in [
        (usual().per_night("air").per_night("theta"), "needs a global"),
        (usual().latent("free", Latent::unconstrained().init(1.0)), "`free` has no prior"),
        (declare([1, 1], Prior::uniform(0.0, 1.0)).per_night("air"), "normal prior"),
        (usual().per_night("aire"), "did you mean `air`"),
        (usual().per_night("air").per_night("air"), "two scopes"),
        (usual().linked("air", drift(var("air").exp())), "not global"),
        (usual().linked("air", drift((-1.0).into())), "above zero"),
        (usual().linked("air", Transition::new(0.5, 1.0, 1.0)), "2 x 2"),
        (
            usual()
                .latent("b", normal())
                .linked("air", drift(1.0.into()))
                .linked("b", drift(1.0.into())),
            "second linked",
        ),
        (usual().latent("b", Prior::normal(var("air"), 1.0)).per_night("air"), "not global"),
        (usual().per_night("air").represents("beam", ["air"]), "must be a global"),
        (declare([5000, 1], normal()), "at most 4096"),
    ] {
        refused(builder.build(), &[words]);
    }
    let parts = Factorization::builder().latent("theta", normal()).build().unwrap();
    let of = |column: [f64; 3]| {
        Compressor::of_matrices(&parts, [("theta", Array::column(column))], None).unwrap()
    };
    let (data, radiometer) = (Array::row([1.0, 2.0, 4.0]), NoiseModel::radiometer(25.0, 4.0));
    let night = Night::new(&data, &NoiseModel::homoscedastic(1.0)).unwrap();
    refused(Night::new(&data, &NoiseModel::homoscedastic(f64::NAN)), &["sigma"]);
    refused(Night::new(&data, &NoiseModel::inferred(var("theta"))), &["inferred"]);
    refused(of([1.0, f64::NAN, 1.0]).compress(&night), &["not finite"]);
    refused(of([1.0; 3]).compress(&night.clone().template("short", 1.0.into())), &["`short`"]);
    refused(Compressor::of_matrices(&parts, [("other", data.clone())], None), &["`other`"]);
    // A template that the design can imitate leaves only rounding, which must not be scaled up.
    let inside = of([0.1, 0.7, 0.3]).compress(&night.template("same", Array::row([0.3, 2.1, 0.9])));
    assert_eq!(inside.unwrap().record.projections[0].1, 0.0);

    let varying = Night::new(&data, &radiometer).unwrap();
    refused(of([1.0; 3]).compress(&varying), &["freeze the noise"]);
    let frozen = of([1.0; 3]).freeze_noise(Array::row([2.0; 3])).compress(&varying).unwrap();
    assert_eq!(frozen.record.estimator.noise_frozen_at, "reference");
    same(
        "frozen",
        frozen.form.log_likelihood(&at(&2.0.into())).unwrap(),
        varying.log_likelihood(&Array::row([2.0; 3])).unwrap(),
    );

    let errors = [(1, vec![2.0, 6.0]), (4, vec![1.0, 3.0])];
    assert!(
        shrinkage_power(&errors)
            .unwrap()
            .to_string()
            .contains("-0.500. That is -1/2 by construction")
    );
    refused(shrinkage_power(&errors[..1]), &["two or more"]);
    refused(Memory::new(&parts).archive().coherent_mode(), &["no nights"]);
}
