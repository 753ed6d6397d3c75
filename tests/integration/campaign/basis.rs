//! The reduced basis, against the likelihood of the raw data.

use faer::Mat;
use rheplicant::{Array, Field, Key, Mask, State, Stream};
use rheplicant_campaign::*;
use rheplicant_infer::{Auto, Model, NoiseModel, Prior, Values};

use super::cases::log_normal;
use crate::support::*;

const SHAPE: [usize; 2] = [3, 24];
const SKY: &str = "2500*(freq/70e6)^-beta - depth*exp(-((freq - centre)/5e6)^2/2) + 0*t";

fn model(formula: &str, data: Array, noise: NoiseModel) -> Model {
    let priors = [
        ("depth", Prior::normal(0.5, 0.1)),
        ("beta", Prior::normal(2.5, 0.01)),
        ("centre", Prior::uniform(70e6, 76e6)),
        ("air", Prior::normal(3.0, 0.4)),
    ];
    let builder =
        Model::builder(Level::new(Array::full(SHAPE, 0.0)), &State::new(&grid(SHAPE[0], SHAPE[1])));
    let builder = builder.observe(data, noise).bind("level", formula.parse().unwrap());
    let used = priors.into_iter().filter(|(name, _)| formula.contains(name));
    used.fold(builder, |builder, (name, prior)| builder.latent(name, prior)).build().unwrap()
}

pub fn blank(formula: &str) -> Model {
    model(formula, Array::full(SHAPE, 0.0), NoiseModel::homoscedastic(0.1))
}

pub fn with_air() -> Model {
    blank(&format!("{SKY} + air*(1 + 0.3*x*t)"))
}

pub fn settings() -> Reduction {
    Reduction::new([("depth", [0.0, 1.0]), ("beta", [2.45, 2.55]), ("centre", [70e6, 76e6])])
}

pub fn nightly(model: &Model) -> Factorization {
    Factorization::of(model).unwrap().per_night("air").build().unwrap()
}

pub fn point(depth: f64, beta: f64, centre: f64) -> Values {
    [("depth", depth), ("beta", beta), ("centre", centre)]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
}

/// Data, and a noise level that is not in proportion to the basis's own.
pub fn observe(model: &Model, at: &Values, stream: &mut Stream) -> (Array, Array, Night) {
    let sigma = Array::from_fn(SHAPE, |_, _| 0.02 + 0.04 * stream.uniform());
    let clean = model.predict(at).unwrap();
    let data = Array::from_fn(SHAPE, |t, n| clean.at(t, n) + sigma.at(t, n) * stream.normal());
    let night =
        Night::new(&data, &NoiseModel::homoscedastic(Field::per_cell(sigma.clone()))).unwrap();
    (data, sigma, night)
}

#[test]
fn the_measured_truncation_is_the_gap_to_the_raw_likelihood() {
    let (model, stream) = (with_air(), &mut Key::new(1).stream());
    let parts = nightly(&model);
    let (data, sigma, night) = observe(&model, &point(0.6, 2.501, 74e6), stream);
    let raw = |at: &Values| {
        let mut more = at.clone();
        more.insert("air".into(), 4.0.into());
        let [mean, more] = [at, &more].map(|at| model.predict(at).unwrap().into_values());
        let pattern = |i: usize| 0.4 * (more[i] - mean[i]);
        let covariance = Mat::from_fn(mean.len(), mean.len(), |i, j| {
            f64::from(i == j) * sigma.values()[i].powi(2) + pattern(i) * pattern(j)
        });
        log_normal(
            &data.values().iter().zip(&mean).map(|(d, m)| d - m).collect::<Vec<_>>(),
            &covariance,
        )
    };
    for method in [Method::Svd, Method::Greedy] {
        let basis =
            Basis::new(&model, &parts, &Reduction { size: Some(7), method, ..settings() }).unwrap();
        let term = Compressor::reduced(&basis).unwrap().compress(&night).unwrap();
        let (measured, mut memory) =
            (term.record.approximation.clone().unwrap(), Memory::with_basis(&basis).unwrap());
        assert_eq!(term.joint.as_ref().unwrap().dim(), 8);
        memory.remember(term).unwrap();
        let gap = |at: Values| memory.log_likelihood(&at).unwrap() - raw(&at);
        let probes = [
            (0.5, 2.5, 73e6),
            (0.0, 2.5, 73e6),
            (1.0, 2.5, 73e6),
            (0.5, 2.45, 73e6),
            (0.5, 2.55, 73e6),
            (0.5, 2.5, 70e6),
            (0.5, 2.5, 76e6),
        ];
        let worst = probes.map(|(depth, beta, centre)| gap(point(depth, beta, centre)).abs());
        close(
            "at the probes",
            &[measured.truncation_error],
            &[worst.into_iter().fold(0.0, f64::max)],
            1e-5,
        );
        let slope = (gap(point(0.51, 2.5, 73e6)) - gap(point(0.49, 2.5, 73e6))) / 0.02;
        close("gradient", &[measured.truncation_gradient[0], 1.0], &[slope, 1.0], 1e-5);
        let limits = Limits { bias_tolerance: Some(0.0), ..Limits::default() };
        refused(memory.audit(&limits), &["truncation biases"]);
    }
}

#[test]
fn on_an_affine_model_the_three_tiers_agree() {
    let flags = Mask::from_fn(SHAPE, |t, n| n == 5 || t + n == 9);
    let stream = &mut Key::new(2).stream();
    let data =
        Array::from_fn(SHAPE, |t, n| if flags.at(t, n) { f64::NAN } else { 2.0 + stream.normal() });
    let model = model(
        "2 + depth*x + beta*x^2*t + air*cos(3*x)",
        data,
        NoiseModel::homoscedastic(0.3).flagged(flags),
    );
    let (night, at) = (
        Night::of(&model).unwrap(),
        Values::from([("depth".into(), 0.9.into()), ("beta".into(), 2.0.into())]),
    );
    let linked = Factorization::of(&model)
        .unwrap()
        .linked("air", Transition::ornstein_uhlenbeck(2.0, 0.4).about(3.0));
    let mut values = Vec::new();
    for parts in [nightly(&model), linked.build().unwrap()] {
        let basis = Basis::new(
            &model,
            &parts,
            &Reduction::new([("depth", [0.0, 1.0]), ("beta", [2.0, 3.0])]),
        )
        .unwrap();
        assert_eq!(basis.rows().shape()[0], 4);
        let tiers =
            [Compressor::reduced(&basis).unwrap(), Compressor::linear(&model, &parts).unwrap()];
        for pair in [[0, 0], [0, 1], [1, 1]] {
            let mut memory = Memory::with_basis(&basis).unwrap();
            for (id, tier) in pair.into_iter().enumerate() {
                memory
                    .remember(tiers[tier].compress(&night.clone().id(id.to_string())).unwrap())
                    .unwrap();
            }
            values.push(
                [
                    vec![memory.log_likelihood(&at).unwrap()],
                    memory.fisher(&at).unwrap().into_values(),
                ]
                .concat(),
            );
            refused(memory.fisher(&Values::new()), &["`depth` needs a value"]);
        }
    }
    values
        .chunks(3)
        .for_each(|alike| alike.iter().for_each(|own| close("tiers", own, &alike[2], 1e-11)));
    let parts = Factorization::of(&model).unwrap().build().unwrap();
    let mut all = at.clone();
    all.insert("air".into(), 3.0.into());
    let exact = Compressor::linear(&model, &parts)
        .unwrap()
        .compress(&night)
        .unwrap()
        .form
        .log_likelihood(&all);
    close(
        "raw",
        &[exact.unwrap()],
        &[night.log_likelihood(&model.predict(&at).unwrap()).unwrap()],
        1e-12,
    );
}

#[test]
fn a_campaign_on_a_basis_has_the_posterior_of_its_mean_night() {
    let (template, truth, stream) =
        (blank(SKY), point(0.6, 2.501, 74e6), &mut Key::new(3).stream());
    let parts = Factorization::of(&template).unwrap().build().unwrap();
    let basis = Basis::new(&template, &parts, &settings()).unwrap();
    let (compressor, mut memory) =
        (Compressor::reduced(&basis).unwrap(), Memory::with_basis(&basis).unwrap());
    let (clean, mut mean) = (template.predict(&truth).unwrap(), Array::full(SHAPE, 0.0));
    for _ in 0..25 {
        let data = Array::from_fn(SHAPE, |t, n| clean.at(t, n) + 0.5 * stream.normal());
        mean = Array::from_fn(SHAPE, |t, n| mean.at(t, n) + data.at(t, n) / 25.0);
        memory
            .remember(
                compressor
                    .compress(&Night::new(&data, &NoiseModel::homoscedastic(0.5)).unwrap())
                    .unwrap(),
            )
            .unwrap();
    }
    let posterior = memory.sample(&Auto::default(), Key::new(4)).unwrap();
    let batch = model(SKY, mean, NoiseModel::homoscedastic(0.1))
        .sample(Auto::default(), Key::new(5))
        .unwrap();
    assert!(posterior.summary().converged(), "{}", posterior.summary());
    for (got, want) in elements(&posterior.summary()).iter().zip(elements(&batch.summary())) {
        assert!(
            (got.mean - want.mean).abs() < 4.5 * got.mcse_mean.hypot(want.mcse_mean),
            "{got:?} {want:?}"
        );
        assert!(
            (got.sd - want.sd).abs() < 4.5 * got.mcse_sd.hypot(want.mcse_sd),
            "{got:?} {want:?}"
        );
    }
    let best = posterior.best();
    assert!(
        memory.outside_support(&posterior).unwrap().is_empty()
            && memory.truncation(&best).unwrap() < 0.01
    );
    assert!(memory.suspects(&best).unwrap().is_empty());

    // A night whose trough lies elsewhere is within the basis, so only the others can tell.
    memory
        .remember(
            compressor.compress(&observe(&template, &point(0.6, 2.501, 70.5e6), stream).2).unwrap(),
        )
        .unwrap();
    assert!(memory.held_out(&best).unwrap()[25].z.unwrap() > 50.0);

    let narrow =
        Reduction::new([("depth", [0.0, 0.55]), ("beta", [2.45, 2.55]), ("centre", [70e6, 76e6])]);
    let other = Basis::new(&template, &parts, &narrow).unwrap();
    let term = Compressor::reduced(&other)
        .unwrap()
        .compress(&observe(&template, &truth, stream).2)
        .unwrap();
    refused(memory.remember(term.clone()), &["another reduced basis"]);
    let mut memory = Memory::with_basis(&other).unwrap();
    memory.remember(term).unwrap();
    let notes = memory.sample(&Auto::default(), Key::new(4)).unwrap().notes;
    assert!(notes.iter().any(|note| note.contains("`depth` lie outside the support")), "{notes:?}");
}

#[test]
fn frozen_noise_is_measured_and_unsound_bases_are_refused() {
    let (sky, parts) =
        (blank(SKY), |model: &Model| Factorization::of(model).unwrap().build().unwrap());
    let basis = Basis::new(&sky, &parts(&sky), &settings()).unwrap();
    let centre = sky.predict(&Values::new()).unwrap();
    let night = Night::new(&centre, &NoiseModel::radiometer(1e4, 1.0)).unwrap();
    let frozen = Night::new(
        &centre,
        &NoiseModel::homoscedastic(Field::per_cell(centre.map(|mean| mean / 100.0))),
    )
    .unwrap();
    let change = |beta| {
        let prediction = sky.predict(&point(0.5, beta, 73e6)).unwrap();
        (night.log_likelihood(&prediction).unwrap() - frozen.log_likelihood(&prediction).unwrap())
            .abs()
    };
    let compressor = Compressor::reduced(&basis).unwrap();
    let found = compressor.compress(&night).unwrap().record.approximation.unwrap().frozen_error;
    close("frozen", &[found], &[change(2.45).max(change(2.55))], 1e-5);
    refused(
        compressor.frozen_tolerance(0.5 * found).unwrap().compress(&night),
        &["narrow the support"],
    );

    refused(Compressor::linear(&sky, &parts(&sky)), &["reduced basis"]);
    let flat = Values::from([("depth".into(), 0.0.into())]);
    for (settings, words) in [
        (Reduction { size: Some(2), ..settings() }, "at least 3"),
        (Reduction { size: Some(60), ..settings() }, "all that the bank holds"),
        (
            Reduction { reference: flat.clone(), ..settings() },
            "`centre` changes the prediction in no way",
        ),
        (
            Reduction { extra: vec![centre.clone(), centre.clone()], ..settings() },
            "extra direction 1",
        ),
        (Reduction { bank: Bank::Draws(usize::MAX), ..settings() }, "size of the bank"),
        (Reduction::new([("depth", [0.0, 1.0])]), "`beta` needs a support"),
        (Reduction::new([("depth", [0.6, 1.0])]), "outside its support"),
    ] {
        refused(Basis::new(&sky, &parts(&sky), &settings), &[words]);
    }
    let blind =
        Basis::new(&sky, &parts(&sky), &Reduction { reference: flat, seeded: false, ..settings() });
    refused(blind.unwrap().fidelity().unwrap().refuse_above(1.0), &["`centre` has no effect"]);
    let gain = blank(&format!("air*({SKY})"));
    refused(Basis::new(&gain, &nightly(&gain), &settings()), &["`air`", "depends on the globals"]);
    refused(basis.for_model(&blank(&SKY.replace("5e6", "5.001e6"))), &["another model"]);
}
