//! Declaring models: bindings, priors, noise, and every refusal.

use rheplicant::{Array, Assembly, At, Field, Key, Lambda, Mask, Operator, Simulator, State, var};
use rheplicant_infer::*;
use rheplicant_radio::*;

use crate::support::{Level, close, grid, matches_moments, refused};

fn twin() -> Assembly {
    let spill = BeamSpill::new(0.9, 290.0);
    assemble![
        Foreground::power_law(1000.0, 2.5, 70e6),
        spill,
        AntennaLoss::new(0.9, 290.0),
        Bandpass::new(Field::per_channel([1.0; 3])),
        Adc::new(0.5, 16)
    ]
    .unwrap()
}

fn builder(twin: Assembly) -> ModelBuilder {
    Model::builder(twin, &State::new(&grid(3, 3)))
        .observe(Array::full([3, 3], 400.0), NoiseModel::homoscedastic(1.0))
}

fn normal() -> Prior {
    Prior::normal(1.0, 1.0)
}

fn at(name: &str, value: impl Into<Array>) -> Values {
    Values::from([(name.into(), value.into())])
}

#[test]
fn direct_derived_tied_and_distributed_bindings_reach_the_twin() {
    let model = builder(twin())
        .latent("log_amp", Prior::normal(7.0, 1.0))
        .bind("foregrounds.amplitude", var("log_amp").exp())
        .latent("ambient", Prior::normal(250.0, 9.0))
        .tie(["beam_spill.t_ground", "antenna_loss.t_physical"], var("ambient"))
        .latent("pair", Latent::new(normal()).init([0.8, 0.7]))
        .bind_with(["pair"], ["beam_spill.sky_fraction", "antenna_loss.efficiency"], |pair| {
            Ok(vec![pair[0].element(0), pair[0].element(1)])
        })
        .free("bandpass.bandpass", Prior::normal(2.0, 1.0));
    let want = assemble![
        Foreground::power_law(7f64.exp(), 2.5, 70e6),
        BeamSpill::new(0.8, 260.0),
        AntennaLoss::new(0.7, 260.0)
    ];
    let want = want.unwrap().forward(&State::new(&grid(3, 3))).unwrap().into_data().unwrap();
    close(
        "prediction",
        model.build().unwrap().predict(&at("ambient", 260.0)).unwrap().values(),
        want.values(),
        1e-14,
    );
}

#[test]
fn unsound_declarations_are_refused() {
    let (base, amplitude) = (builder(twin()), "foregrounds.amplitude");
    let one = base.clone().free(amplitude, normal());
    refused(base.clone().build(), &["no latents"]);
    refused(one.clone().latent(amplitude, normal()).build(), &["must be new"]);
    refused(one.clone().latent("idle", normal()).build(), &["`idle` has no effect"]);
    refused(one.clone().bind(amplitude, 2.0.into()).build(), &["bound twice"]);
    refused(one.clone().bind("adc.scale", var("scael")).build(), &["adc.scale", "no name `scael`"]);
    refused(
        base.clone().free("foregrounds.amplitud", normal()).build(),
        &["did you mean `foregrounds.amplitude`"],
    );
    refused(base.clone().free("adc.n_bits", normal()).build(), &["no parameter `adc.n_bits`"]);
    refused(
        one.clone().bind("bandpass.bandpass", var(amplitude)).build(),
        &["bandpass.bandpass", "1 x 1", "1 x 3"],
    );
    refused(
        one.clone().bind("bandpass.bandpass", var(amplitude) * var("t")).build(),
        &["3 x 1", "1 x 3"],
    );
    refused(
        base.clone().free(amplitude, Prior::normal(Field::per_channel([1.0; 2]), 1.0)).build(),
        &["argument of its prior"],
    );
    refused(
        base.clone().free(amplitude, Prior::normal(0.0, -1.0)).build(),
        &[amplitude, "sd is -1"],
    );
    refused(
        base.clone().free(amplitude, Prior::log_uniform(0.0, 1.0)).build(),
        &["both bounds positive"],
    );
    refused(
        base.clone().free(amplitude, Latent::new(Prior::uniform(0.0, 1.0)).init(2.0)).build(),
        &[amplitude, "inside the prior"],
    );
    let two = base.clone().latent("a", normal()).latent("b", normal());
    refused(
        two.clone()
            .bind_with(["a", "b"], [amplitude], |values| Ok(vec![values[0].clone()]))
            .build(),
        &["`b` has no effect"],
    );
    refused(
        two.bind_with(["a", "b"], [amplitude], |values| Ok(values.to_vec())).build(),
        &["number of values is 2"],
    );
    refused(
        base.clone().free("foregrounds.spectral_index", Latent::new(normal()).linear()).build(),
        &["not linear in `foregrounds.spectral_index`"],
    );
    refused(
        base.free(amplitude, Latent::unconstrained())
            .build()
            .unwrap()
            .sample(Auto::default(), Key::new(0)),
        &["no prior"],
    );
    refused(
        one.clone().observe(Array::full([1, 3], 0.0), NoiseModel::homoscedastic(1.0)).build(),
        &["1 x 3", "3 x 3"],
    );
    refused(
        one.clone().observe(Array::full([3, 3], 0.0), NoiseModel::homoscedastic(f64::NAN)).build(),
        &["sigma is NaN"],
    );
    refused(one.build().unwrap().predict(&at("amplitude", 1.0)), &["no latent `amplitude`"]);
}

#[test]
fn a_twin_that_draws_noise_or_sets_flags_is_refused_at_any_depth() {
    let noisy = Lambda::new(|state| Noise::new(1.0).forward(state));
    let model =
        |stage: At| builder(twin().with(stage).unwrap()).free("adc.scale", normal()).build();
    assert_eq!(
        model(At::node("ionosphere", noisy)).unwrap_err(),
        Error::Stochastic("ionosphere".into())
    );
    let flagger =
        Lambda::new(|state| state.clone().mark(State::FLAGS, Mask::per_channel([true; 3])));
    refused(model(At::node("flagging", flagger)), &["flag the observations once"]);
}

#[test]
fn what_lies_under_a_flag_changes_nothing() {
    let data = |hidden: f64| {
        Array::from_fn(
            [3, 3],
            |t, n| if (t, n) == (1, 2) { hidden } else { 400.0 + (t * n) as f64 },
        )
    };
    let flags = Mask::from_fn([3, 3], |t, n| (t, n) == (1, 2));
    let base = builder(twin()).free("foregrounds.amplitude", Prior::normal(900.0, 300.0));
    for noise in [NoiseModel::homoscedastic(2.0), NoiseModel::radiometer(100.0, 1.0)] {
        let masks = [
            noise.clone().flagged(flags.clone()),
            noise.clone().weighted(data(0.0).map(|value| f64::from(value != 0.0))),
        ];
        let fit = |(hidden, noise): (f64, &NoiseModel)| {
            let model = base.clone().observe(data(hidden), noise.clone()).build().unwrap();
            model
                .sample(Auto::default(), Key::new(1))
                .unwrap()
                .draws("foregrounds.amplitude")
                .unwrap()
        };
        let fits: Vec<_> = [0.0, f64::NAN, 1e30, f64::INFINITY]
            .into_iter()
            .zip(masks.iter().cycle())
            .map(fit)
            .collect();
        assert!(fits.iter().all(|draws| *draws == fits[0]));
        refused(
            base.clone().observe(data(f64::NAN), noise).build(),
            &["NaN at sample 1, channel 2", "flag it"],
        );
    }
}

#[test]
fn the_noise_of_a_stage_is_carried_to_the_data() {
    let noisy = twin().with(Noise::new(Field::per_channel([2.0, 4.0, 6.0]))).unwrap();
    let model = |twin: Assembly, path| {
        builder(twin)
            .observe(Array::full([3, 3], 1.0), NoiseModel::of_stage("noise"))
            .free(path, normal())
            .build()
    };
    let sigma = |twin| {
        model(twin, "foregrounds.amplitude").map(|model| model.sigma(&Values::new()).unwrap())
    };
    close("additive", sigma(noisy.clone()).unwrap().values(), &[1.0, 2.0, 3.0], 1e-15);
    let radiometer =
        model(twin().with(RadiometerNoise::new(50.0, 2.0)).unwrap(), "foregrounds.amplitude")
            .unwrap();
    close(
        "fractional",
        radiometer.sigma(&Values::new()).unwrap().values(),
        radiometer.predict(&Values::new()).unwrap().map(|mu| 0.1 * mu).values(),
        1e-14,
    );
    refused(model(noisy.clone(), "adc.scale"), &["`adc.scale` is bound"]);
    refused(
        sigma(noisy.with(At::node("emi", Lambda::on_data(Field::square))).unwrap()),
        &["more than scale"],
    );
    refused(
        sigma(noisy.with(At::node("filters", Lambda::on_data(|data| data - data.mean()))).unwrap()),
        &["more than scale"],
    );
}

/// With every datum flagged the posterior is the prior, whose moments and density are known.
#[test]
fn every_prior_has_its_own_moments_and_density() {
    use std::f64::consts::{E, PI, TAU};
    let spread = 0.25f64.exp();
    let cases = [
        ("normal(2, 3)", 2.0, 3.0, -0.5 / 9.0 - (3.0 * TAU.sqrt()).ln()),
        (
            "log_normal(0, 0.5)",
            spread.sqrt(),
            (spread * (spread - 1.0)).sqrt(),
            -(0.5 * TAU.sqrt()).ln(),
        ),
        (
            "half_normal(2)",
            2.0 * (2.0 / PI).sqrt(),
            2.0 * (1.0 - 2.0 / PI).sqrt(),
            -0.125 - 0.5 * TAU.ln(),
        ),
        ("exponential(4)", 0.25, 0.25, 4f64.ln() - 4.0),
        ("uniform(-1, 5)", 2.0, 3f64.sqrt(), -6f64.ln()),
        (
            "log_uniform(exp(-1), exp(1))",
            (E - 1.0 / E) / 2.0,
            ((E * E - E.powi(-2)) / 4.0 - ((E - 1.0 / E) / 2.0).powi(2)).sqrt(),
            -2f64.ln(),
        ),
    ];
    for (text, mean, sd, density_at_one) in cases {
        let model = Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
            .observe(0.0.into(), NoiseModel::homoscedastic(f64::INFINITY));
        let model = model.free("level", text.parse::<Prior>().unwrap()).build().unwrap();
        close(
            text,
            &[model.density(&at("level", 1.0)).unwrap().log_posterior],
            &[density_at_one],
            1e-14,
        );
        let nuts = Nuts { draws: 4000, target_accept: 0.95, ..Nuts::default() };
        matches_moments(text, &model.sample(nuts, Key::new(3)).unwrap().summary(), &[mean], &[sd]);

        // The two densities differ by the Jacobian of the map between their coordinates.
        let (target, u) = (&model, model.to_standard(&at("level", 1.0)).unwrap()[0]);
        let value = |u: f64| model.to_physical(&[u]).unwrap()[0].at(0, 0);
        let slope = (value(u + 1e-6) - value(u - 1e-6)) / 2e-6;
        close(
            text,
            &[target.evaluator().unwrap().evaluate(&[u], &mut [0.0]).unwrap()],
            &[density_at_one + slope.ln()],
            1e-8,
        );
        let mut stream = Key::new(4).stream();
        let draws = Array::from_fn([2000, 1], |_, _| value(target.draw_prior(&mut stream)[0]));
        matches_moments(
            text,
            &Posterior::from_chains("prior", model.sites(), 2, draws).unwrap().summary(),
            &[mean],
            &[sd],
        );
    }
}

#[test]
fn a_prior_may_depend_on_an_earlier_latent() {
    // With mean ~ N(0, 2), level ~ N(mean, 1) and a datum of 3 +- 1, everything is Gaussian.
    let model = Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
        .observe(3.0.into(), NoiseModel::homoscedastic(1.0));
    let model = model
        .latent("mean", Prior::normal(0.0, 2.0))
        .free("level", Prior::normal(var("mean"), 1.0))
        .build()
        .unwrap();
    let (mean, sd) = ([2.0, 2.5], [(4.0f64 / 3.0).sqrt(), (5.0f64 / 6.0).sqrt()]);
    matches_moments(
        "nuts",
        &model.sample(Nuts::default(), Key::new(1)).unwrap().summary(),
        &mean,
        &sd,
    );
    let exact = model.sample(Exact::default(), Key::new(1)).unwrap();
    matches_moments("exact", &exact.summary(), &mean, &sd);
    close(
        "evidence",
        &[exact.log_evidence.unwrap()],
        &[-0.75 - 0.5 * (6.0 * std::f64::consts::TAU).ln()],
        1e-12,
    );
}

#[test]
fn an_inferred_noise_level_has_its_conjugate_posterior() {
    // Under flat priors on the level and on ln(sigma), sigma^2 is scaled inverse chi-squared.
    let (state, n) = (State::new(&grid(10, 4)), 40.0);
    let data = Simulator::new(&Noise::new(2.0), &state.with_data(5.0).unwrap())
        .unwrap()
        .run(Key::new(8))
        .unwrap();
    let mean = data.values().iter().sum::<f64>() / n;
    let variance = data.values().iter().map(|d| (d - mean).powi(2)).sum::<f64>() / (n - 3.0);
    let model = Model::builder(Level::new(0.0), &state)
        .observe(data, NoiseModel::inferred(var("variance").pow(0.5)));
    let model = model
        .free("level", Prior::normal(0.0, 1e4))
        .latent("variance", Prior::log_uniform(1e-3, 1e3))
        .build()
        .unwrap();
    let summary = model.sample(Auto::default(), Key::new(2)).unwrap().summary();
    matches_moments(
        "sigma",
        &summary,
        &[mean, variance],
        &[(variance / n).sqrt(), variance * (2.0 / (n - 5.0)).sqrt()],
    );
}

#[test]
fn an_operator_that_cannot_be_compiled_gives_the_same_posterior_and_is_named() {
    let fit = |stage: Lambda| {
        let model = builder(twin().with(At::node("emi", stage)).unwrap())
            .free("bandpass.bandpass", Prior::normal(1.0, 0.5))
            .build()
            .unwrap();
        model.sample(Auto::default(), Key::new(0)).unwrap()
    };
    let slow = fit(Lambda::on_data(|data| data.expand([3, 3]).map(|x| x.cumsum(1))));
    let fast = fit(Lambda::on_data(|data| {
        data.matmul(&Array::from_fn([3, 3], |i, j| f64::from(i <= j)).into())
    }));
    assert!(
        slow.notes.iter().any(|note| note.contains("`emi` uses the tensor operation CumSum")),
        "{:?}",
        slow.notes
    );
    let [slow, fast] = [slow, fast].map(|posterior| {
        posterior.summary().latents[0].iter().flat_map(|s| [s.mean, 1e3 * s.sd]).collect::<Vec<_>>()
    });
    close("posterior", &slow, &fast, 1e-8);
}
