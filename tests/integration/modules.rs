//! Modules that own their priors, and the operations on a model.

use std::f64::consts::TAU;

use burn::module::Module;
use rheplicant::{
    Array, At, Field, Grid, Key, Operator, Parameter, Pipeline, State, linspace, var,
};
use rheplicant_infer::*;
use rheplicant_radio::assemble;

use crate::support::*;

#[derive(Module, Debug)]
struct Plain {
    slope: Parameter,
}

#[derive(Module, Debug)]
struct Owning {
    slope: Uncertain,
}

impl Operator for Plain {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(self.slope.field() * state.grid().over_band(|x| x))
    }
}

impl Operator for Owning {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(self.slope.field() * state.grid().over_band(|x| x))
    }
}

fn owning() -> Owning {
    Owning { slope: Uncertain::new(0.5, Prior::normal(0.0, 1.0)) }
}

/// `y = 2 x + Normal(0, 0.1)` at 50 points.
fn line_data() -> (Vec<f64>, Vec<f64>) {
    let (x, mut stream) = (linspace(-1.0, 1.0, 50), Key::new(7).stream());
    (x.clone(), x.iter().map(|x| 2.0 * x + 0.1 * stream.normal()).collect())
}

fn line(module: impl Operator) -> ModelBuilder {
    Model::builder(assemble![At::node("uniform_sky", module)].unwrap(), &State::new(&grid(1, 50)))
        .observe(line_data().1.into(), NoiseModel::homoscedastic(0.1))
}

fn normal(x: f64, mean: f64, sd: f64) -> f64 {
    -0.5 * ((x - mean) / sd).powi(2) - (sd * TAU.sqrt()).ln()
}

fn at<const N: usize>(values: [(&str, Array); N]) -> Values {
    values.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn names(model: &Model) -> Vec<&str> {
    model.sites().iter().map(|site| &*site.name).collect()
}

#[test]
fn three_styles_give_one_density() {
    let (plain, path) = (|| line(Plain { slope: 0.5.into() }), "uniform_sky.slope");
    let styles = [
        plain().latent(path, Prior::normal(0.0, 1.0)).bind(path, var(path)),
        line(owning()),
        plain().free_all("uniform_sky", Prior::normal(0.0, 1.0)),
    ];
    let ((x, y), mut stream) = (line_data(), Key::new(0).stream());
    for (style, execution) in
        styles.iter().flat_map(|style| executions().into_iter().map(move |e| (style, e)))
    {
        let (model, slope) =
            (style.clone().execution(execution).build().unwrap(), 3.0 * stream.normal());
        let want = x.iter().zip(&y).map(|(x, &y)| normal(y, slope * x, 0.1)).sum::<f64>();
        let found = model.density(&at([(path, slope.into())])).unwrap().log_posterior;
        close("density", &[found], &[want + normal(slope, 0.0, 1.0)], 1e-12);
    }
    refused(plain().free_all("uniform_sk", Prior::normal(0.0, 1.0)).build(), &["`uniform_sky`"]);
}

#[test]
fn a_module_s_posterior_and_predictive_match_the_closed_form() {
    let (model, (x, y)) = (line(owning()).build().unwrap(), line_data());
    let variance = (1.0 + x.iter().map(|x| x * x).sum::<f64>() / 0.01).recip();
    let (mean, sd) =
        (variance * x.iter().zip(&y).map(|(x, y)| x * y).sum::<f64>() / 0.01, variance.sqrt());
    close("sd", &[sd], &[0.024], 0.01);
    let nuts = model.sample(Nuts { draws: 3000, ..Nuts::default() }, Key::new(1)).unwrap();
    for posterior in [nuts, model.sample(Vi { draws: 8000, ..Vi::default() }, Key::new(1)).unwrap()]
    {
        let summary = posterior.summary();
        matches_moments(&posterior.engine, &summary, &[mean], &[sd]);
        // The prediction at x = 1 is the slope.
        let predictive = model.posterior_predictive(&posterior, Key::new(2)).unwrap();
        let ends: Vec<_> = predictive.take(8000).map(|draw| draw.unwrap().1.at(0, 49)).collect();
        let predicted = Posterior::from_chains("", model.sites(), 1, Array::column(ends)).unwrap();
        for s in [elements(&summary)[0], elements(&predicted.summary())[0]] {
            println!("{}: {:.3} {:.3}", posterior.engine, (s.mean - mean) / sd, s.sd / sd - 1.0);
            assert!((s.mean - mean).abs() < 0.1 * sd && (s.sd - sd).abs() < 0.1 * sd, "{s:?}");
        }
    }
}

#[derive(Module, Debug)]
struct Network {
    layers: Vec<BayesianDense>,
}

impl Operator for Network {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let hidden = self.layers[0].apply(&state.grid().over_band(|x| x).transpose())?.tanh();
        state.with_data(self.layers[1].apply(&hidden)?.transpose())
    }
}

fn nested(seed: u64) -> Pipeline {
    let layer = |shape, index| {
        BayesianDense::hierarchical(
            shape,
            0.7,
            Prior::half_normal(1.0),
            Key::new(seed).child(index),
        )
        .unwrap()
    };
    let network = Network { layers: vec![layer([1, 4], 0), layer([4, 1], 1)] };
    let mixer = BayesianDense::new([3, 3], 0.5, Key::new(seed)).unwrap();
    Pipeline::new([("net", network.erase()), ("mix", mixer.erase())]).unwrap()
}

fn of_three(twin: impl Operator) -> ModelBuilder {
    Model::builder(twin, &State::new(&grid(1, 3)))
        .observe([0.0; 3].into(), NoiseModel::homoscedastic(1.0))
}

#[test]
fn names_nest_and_survive_cloning_and_checkpoints() {
    let model = of_three(nested(0)).build().unwrap();
    let layer =
        |index| ["scale", "weight", "bias"].map(|name| format!("net.layers.{index}.{name}"));
    assert_eq!(
        names(&model),
        [&layer(0)[..], &layer(1), &["mix.weight".into(), "mix.bias".into()]].concat()
    );
    // Each weight's prior takes the scale of its own layer.
    let traced = model.trace(&at([("net.layers.1.scale", 3.0.into())])).unwrap();
    for (name, sd) in
        [("net.layers.0.weight", 0.7), ("net.layers.1.weight", 3.0 / 2.0), ("mix.bias", 0.5)]
    {
        let want = traced[name].value.values().iter().map(|&w| normal(w, 0.0, sd)).sum();
        close(name, &[traced[name].log_density], &[want], 1e-12);
    }
    let restored =
        of_three(nested(1).clone().load_record(nested(0).into_record())).build().unwrap();
    let density = |model: &Model| model.density(&Values::new()).unwrap().log_posterior;
    assert_eq!((restored.init(), density(&restored)), (model.init(), density(&model)));
    assert_ne!(of_three(nested(1)).build().unwrap().init(), model.init());

    // A binding from outside wins, and the priors that named the parameter follow it.
    let shared = of_three(nested(0))
        .latent("s", Latent::new(Prior::exponential(1.0)).init(0.7).regularised());
    let shared =
        shared.tie(["net.layers.0.scale", "net.layers.1.scale"], var("s")).build().unwrap();
    let same = shared.trace(&at([("s", 3.0.into())])).unwrap();
    assert_eq!(
        (names(&shared).len(), &same["net.layers.1.weight"]),
        (7, &traced["net.layers.1.weight"])
    );
    refused(Pipeline::new([("a", owning().erase()), ("a", owning().erase())]), &["`a`"]);
    refused(
        of_three(nested(0)).latent("mix.bias", Prior::normal(0.0, 1.0)).build(),
        &["`mix.bias`", "new"],
    );
    refused(BayesianDense::new([0, 3], 1.0, Key::new(0)), &["0 x 3"]);
    let narrow = BayesianDense::new([2, 2], 1.0, Key::new(0)).unwrap();
    refused(
        of_three(Pipeline::new([owning().erase(), narrow.erase()]).unwrap()).build(),
        &["3 wide", "2 wide"],
    );
}

#[test]
#[ignore = "samples a small network"]
fn a_bayesian_network_s_band_covers_a_noisy_sine() {
    let (count, sigma, mut stream) = (600, 0.1, Key::new(0).stream());
    let y: Vec<_> = linspace(-1.0, 1.0, count)
        .iter()
        .map(|x| (3.0 * x).sin() + sigma * stream.normal())
        .collect();
    let layers = [([1, 8], 2.0), ([8, 1], 1.0)]
        .map(|(shape, sd)| BayesianDense::new(shape, sd, Key::new(1)).unwrap());
    let state = State::new(&Grid::new([0.0], linspace(6e7, 8e7, count)).unwrap());
    let model = |noise| {
        Model::builder(Network { layers: layers.to_vec() }, &state)
            .observe(y.clone().into(), noise)
            .build()
            .unwrap()
    };
    let (noise, is_held_out) = (NoiseModel::homoscedastic(sigma), |n: usize| !n.is_multiple_of(6));
    let training =
        model(noise.clone().flagged(rheplicant::Mask::from_fn([1, count], |_, n| is_held_out(n))));
    let nuts = Nuts {
        chains: 2,
        draws: 300,
        warmup: Some(300),
        max_depth: 7,
        start: Start::Declared,
        ..Nuts::default()
    };
    let (posterior, whole) = (training.sample(nuts, Key::new(2)).unwrap(), model(noise));
    let predictive = whole.posterior_predictive(&posterior, Key::new(3)).unwrap().with_noise();
    let draws: Vec<_> = predictive.take(1000).map(|draw| draw.unwrap().1).collect();
    let inside =
        |&n: &usize| (50..950).contains(&draws.iter().filter(|draw| draw.at(0, n) < y[n]).count());
    let held_out = || (0..count).filter(|&n| is_held_out(n));
    let share = held_out().filter(inside).count() as f64 / held_out().count() as f64;
    println!("{share}");
    assert!((0.8..0.97).contains(&share), "{share}");
}

const DATA: [f64; 3] = [1.2, 0.4, 2.1];

/// `mu ~ Normal(0, 2)`, `tau ~ HalfNormal(1)`, `theta ~ Normal(mu, tau)`, data `~ Normal(theta, sigma)`.
fn hierarchy() -> Model {
    Model::builder(Level::new(Field::per_channel([0.0; 3])), &State::new(&grid(1, 3)))
        .observe(DATA.into(), NoiseModel::inferred(var("sigma")))
        .latent("mu", Prior::normal(0.0, 2.0))
        .latent("tau", Prior::half_normal(1.0))
        .latent("theta", Latent::new(Prior::normal(var("mu"), var("tau"))).shape([1, 3]))
        .latent("sigma", Prior::log_normal(0.0, 1.0))
        .bind_with(["theta"], ["level"], |theta| Ok(theta.to_vec()))
        .build()
        .unwrap()
}

#[test]
fn each_operation_changes_the_density_by_its_own_term() {
    let (model, mut stream) = (hierarchy(), Key::new(5).stream());
    for _ in 0..4 {
        let [mu, tau, sigma] = [stream.normal(), stream.normal().exp(), stream.normal().exp()];
        let white = [(); 3].map(|()| stream.normal());
        let theta = white.map(|white| mu + tau * white);
        let point = at([
            ("mu", mu.into()),
            ("tau", tau.into()),
            ("sigma", sigma.into()),
            ("theta", theta.into()),
            ("theta_white", white.into()),
        ]);
        let density = |model: &Model| {
            let own: Values =
                names(model).into_iter().map(|name| (name.into(), point[name].clone())).collect();
            let (density, traced) = (model.density(&own).unwrap(), model.trace(&own).unwrap());
            let parts: f64 = traced.values().map(|site| site.log_density).sum();
            close("trace", &[parts + density.log_likelihood], &[density.log_posterior], 1e-12);
            density.log_posterior
        };
        let of_theta: f64 = theta.iter().map(|&theta| normal(theta, mu, tau)).sum();
        let cases = [
            (model.fix("mu", mu), -normal(mu, 0.0, 2.0)),
            (model.fix("sigma", sigma), sigma.ln() - normal(sigma.ln(), 0.0, 1.0)),
            (model.observe("theta", theta), 0.0),
            (model.observe("tau", tau), 0.0),
            (model.observe("theta", theta).unwrap().fix("mu", mu), -normal(mu, 0.0, 2.0)),
            (
                model.fix("mu", mu).unwrap().fix("tau", tau).unwrap().fix("theta", theta),
                -of_theta - normal(mu, 0.0, 2.0) - normal(tau, 0.0, 1.0) - 2f64.ln(),
            ),
            (model.factor("pull", -var("theta") * var("tau")), -tau * theta.iter().sum::<f64>()),
            (model.record("twice", 2.0 * var("mu")), 0.0),
            (model.non_centre("theta"), 3.0 * tau.ln()),
            (
                model.non_centre("theta").unwrap().factor("pull", var("theta").element(1)),
                3.0 * tau.ln() + theta[1],
            ),
        ];
        for (index, (changed, change)) in cases.into_iter().enumerate() {
            close(index, &[density(&changed.unwrap())], &[density(&model) + change], 1e-11);
        }
    }
}

#[test]
fn every_engine_sees_a_factor_or_refuses_it() {
    let model = hierarchy().fix("sigma", 0.5).unwrap().fix("tau", 0.8).unwrap();
    // A measurement of `mu`, 3 +- 0.4, beside its prior and the three data.
    let pulled = model.factor("pull", "-0.5*((mu - 3)/0.4)^2".parse().unwrap()).unwrap();
    let scatter = 0.25 + 0.64;
    let variance = 1.0 / (0.25 + 1.0 / 0.16 + 3.0 / scatter);
    let mean = variance * (3.0 / 0.16 + DATA.iter().sum::<f64>() / scatter);
    let engines: [&dyn Engine; 4] = [
        &Auto::default(),
        &Hmc::default(),
        &Laplace::default(),
        &Vi { guide: Guide::FullRank, ..Vi::default() },
    ];
    for engine in engines {
        let summary = engine.fit(&pulled, &Key::new(1).into()).unwrap().summary();
        let mu = summary.latents["mu"][0];
        assert!(summary.converged() && (mu.mean - mean).abs() < 4.5 * mu.mcse_mean, "{summary}");
        assert!((mu.sd - variance.sqrt()).abs() < 4.5 * mu.mcse_sd, "{summary}");
    }
    refused(pulled.sample(Exact::default(), Key::new(0)), &["factor", "`mu`"]);
    refused(
        model.factor("pull", -var("theta")).unwrap().linear_block(&["mu"]),
        &["factor", "`mu`"],
    );
    // Observing a latent multiplies the evidence by its prior there.
    let evidence = |model: Result<Model>| {
        model.unwrap().sample(Exact::default(), Key::new(0)).unwrap().log_evidence.unwrap()
    };
    let want = evidence(model.fix("mu", 1.0)) + normal(1.0, 0.0, 2.0);
    close("evidence", &[evidence(model.observe("mu", 1.0))], &[want], 1e-12);
}

#[test]
fn records_follow_the_draws_and_new_data_survive_an_operation() {
    let model = hierarchy().fix("sigma", 0.5).unwrap().with_data(&[5.0, 5.0, 5.0].into()).unwrap();
    let model = model.fix("tau", 0.8).unwrap();
    let white = model.non_centre("theta").unwrap();
    let recorded = white.recorded(&white.sample(Exact::default(), Key::new(1)).unwrap()).unwrap();
    let (of_mu, share) = (1.0 / (0.25 + 3.0 / (0.25 + 0.64)), 0.25 / (0.25 + 0.64));
    let mu = of_mu * 15.0 / (0.25 + 0.64);
    let (mean, sd) =
        ([5.0 + share * (mu - 5.0); 3], [f64::sqrt(share * (0.64 + share * of_mu)); 3]);
    matches_moments("theta", &recorded.summary(), &mean, &sd);
    close("best", recorded.best()["theta"].values(), &mean, 1e-8);
    refused(white.recorded(&recorded), &["list of latents"]);
    refused(model.recorded(&recorded), &["records"]);
}

#[test]
fn an_observed_value_bounds_the_latents_of_its_prior() {
    let model = of_three(Level::new(0.0))
        .latent("top", Latent::new(Prior::uniform(0.0, 4.0)).init(3.0))
        .free("level", Prior::uniform(0.0, var("top")));
    let seen = model.build().unwrap().observe("level", 2.0).unwrap();
    let density = |top: f64| seen.density(&at([("top", top.into())])).unwrap().log_posterior;
    close("inside", &[density(2.5) - density(3.0)], &[(3.0f64 / 2.5).ln()], 1e-12);
    assert_eq!(density(1.5), f64::NEG_INFINITY);
}

#[test]
fn a_bad_operation_names_its_latent() {
    let model = hierarchy();
    refused(model.fix("thet", 0.0), &["`theta`"]);
    refused(model.fix("theta", [0.0; 2]), &["`theta`", "1 x 2", "1 x 3"]);
    refused(model.fix("mu", f64::NAN), &["`mu`", "finite"]);
    refused(model.fix("theta", 0.0), &["`mu` has no effect"]);
    refused(model.observe("tau", -1.0), &["`tau`", "inside"]);
    refused(model.non_centre("tau"), &["`tau`", "normal or log-normal"]);
    refused(model.record("mu", var("tau")), &["record `mu`", "new"]);
    refused(model.factor("pull", var("nu")), &["factor `pull`", "`nu`"]);
}

#[test]
fn an_experiment_file_takes_factors() {
    let sandbox = Sandbox::new();
    let beta =
        |fit: serde_json::Value| ["mean", "sd"].map(|key| number(&fit["latents"]["fg_beta"][key]));
    let call = ["foreground.toml", "--engine", "laplace", "--set"];
    let [mean, sd] = beta(sandbox.fit(&[&call[..], &["fit.draws=40000"]].concat()));
    // A second measurement as good as the first, and four of its errors away.
    let pull = format!("fit.factors.lab=-0.5*((fg_beta - {})/{sd})^2", mean + 4.0 * sd);
    let [moved, _] = beta(sandbox.fit(&[&call[..], &[&pull]].concat()));
    assert!((moved - mean - 2.0 * sd).abs() < 0.1 * sd, "{moved} {mean} {sd}");
    sandbox.refuses(
        &[&["run"], &call[..], &["fit.factors.lab=fg_bet"]].concat(),
        &["factor `lab`", "fg_beta"],
    );
}
