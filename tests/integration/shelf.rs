//! A shelf of problems with known answers, and the one harness that holds any engine to them.

use std::f64::consts::{PI, TAU};

use rheplicant::{Array, Key, var};
use rheplicant_infer::*;
use serde_json::Value;

use crate::support::*;

const INF: f64 = f64::INFINITY;

type Derive = fn(&[f64]) -> Vec<f64>;

pub struct Known {
    pub name: String,
    pub target: Custom<'static>,
    /// The mean, the standard deviation and the error of that mean, for each quantity that is known.
    pub moments: Vec<[f64; 3]>,
    /// Those quantities from a draw, if they are not the draw itself.
    pub derive: Option<Derive>,
    pub log_evidence: Option<f64>,
}

impl Known {
    fn new(name: &str, declared: CustomBuilder<'static>, log_evidence: &Value) -> Self {
        let (name, target, log_evidence) =
            (name.into(), declared.build().unwrap(), log_evidence.as_f64());
        Self { name, target, moments: Vec::new(), derive: None, log_evidence }
    }

    /// Runs `engine`, and asserts that it [`agrees`](Self::agrees).
    #[track_caller]
    pub fn passes(&self, engine: impl Engine, seed: u64) -> Posterior {
        let posterior = self.target.sample(engine, Key::new(seed)).unwrap();
        self.agrees(&posterior);
        posterior
    }

    /// Asserts a clean verdict, 1000 effective draws, means within 4 combined Monte Carlo errors, widths
    /// within 10%, and any evidence that has an error within 3.5 of them.
    #[track_caller]
    pub fn agrees(&self, posterior: &Posterior) {
        let (what, mut summary) =
            (format!("{} by {}", self.name, posterior.engine), posterior.summary());
        assert!(summary.converged(), "{what}: {summary}");
        if let (Some(found), Some(error)) = (summary.log_evidence, summary.log_evidence_error) {
            let want = self.log_evidence.unwrap();
            assert!(
                (found - want).abs() < 3.5 * error,
                "{what}: ln Z = {found} +- {error}, not {want}"
            );
        }
        if let Some(derive) = self.derive {
            let ([chains, draws], count) = (posterior.shape(), self.moments.len());
            let values = (0..chains * draws).flat_map(|at| derive(posterior.draw(at))).collect();
            let (sites, values) = (
                Site::pack([("derived", [1, count])]),
                Array::new([chains * draws, count], values),
            );
            summary =
                Posterior::from_chains("", &sites, chains, values.unwrap()).unwrap().summary();
        }
        for (index, (s, [mean, sd, error])) in
            elements(&summary).iter().zip(&self.moments).enumerate()
        {
            let agrees = (s.mean - mean).abs() < 4.0 * s.mcse_mean.hypot(*error)
                && (s.sd / sd - 1.0).abs() < 0.1
                && s.ess_bulk >= 1000.0;
            assert!(agrees, "{what}: quantity {index} should be {mean} +- {sd}: {s:?}");
        }
    }
}

/// The log-likelihood of a straight line, with its gradient by intercept, slope and noise level.
fn line(x: Vec<f64>, y: Vec<f64>) -> impl Fn(&[f64], &mut [f64]) -> f64 {
    move |p, gradient| {
        let (count, precision) = (x.len() as f64, p[2].powi(-2));
        let [sum, moment, squares] = x.iter().zip(&y).fold([0.0; 3], |[a, b, c], (x, y)| {
            let residual = y - p[0] - p[1] * x;
            [a + residual, b + residual * x, c + residual * residual]
        });
        let by_sigma = (squares * precision - count) / p[2];
        gradient.copy_from_slice(&[sum * precision, moment * precision, by_sigma]);
        -0.5 * squares * precision - count * (p[2] * TAU.sqrt()).ln()
    }
}

/// corehydro's regression. Its likelihood panics if it is called outside the priors.
pub fn runoff(has_gradient: bool) -> Known {
    let file = reference("engines/runoff");
    let bounds: Vec<_> = list(&file["uniform_priors"]).iter().map(numbers).collect();
    let latents = list(&file["names"]).iter().zip(&bounds);
    let declared = latents.fold(Custom::builder(), |declared, (name, bounds)| {
        declared.latent(text(name), Prior::uniform(bounds[0], bounds[1]))
    });
    let line = line(numbers(&file["x"]), numbers(&file["y"]));
    let checked = move |p: &[f64], gradient: &mut [f64]| {
        assert!(p.iter().zip(&bounds).all(|(&p, b)| b[0] < p && p < b[1]), "called at {p:?}");
        line(p, gradient)
    };
    let declared = match has_gradient {
        true => declared.with_gradient(checked),
        false => declared.log_likelihood(move |p| checked(p, &mut [0.0; 3])),
    };
    let exact = &file["exact"];
    let moments = numbers(&exact["mean"]).into_iter().zip(numbers(&exact["sd"]));
    let moments = moments.map(|(mean, sd)| [mean, sd, 0.0]).collect();
    Known { moments, ..Known::new("runoff", declared, &exact["log_evidence_with_constant"]) }
}

/// The numbers in a sentence of a reference file.
fn figures(sentence: &Value) -> Vec<f64> {
    let words = text(sentence).split(|c: char| !(c.is_ascii_digit() || "-.".contains(c)));
    words.filter_map(|word| word.parse().ok()).collect()
}

fn in_box(dim: usize, bounds: [f64; 2]) -> CustomBuilder<'static> {
    Custom::builder().latent("x", Latent::new(Prior::uniform(bounds[0], bounds[1])).shape([1, dim]))
}

fn log_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}

/// The problem of that name in `evidences.json`, in each of its dimensions up to `most`.
pub fn evidences(name: &str, most: usize) -> Vec<Known> {
    let file = &reference("engines/evidences")[name];
    let cases = file.get("cases").map_or(std::slice::from_ref(file), list);
    let dim = |case: &Value| case["dim"].as_u64().unwrap_or(2) as usize;
    let known = |case: &Value| {
        let (dim, prior, mut moments) = (dim(case), figures(&file["prior"]), Vec::new());
        let declared = match (name, &figures(&file["likelihood"])[..]) {
            ("gaussian_shells", &[radius, width, centre, ..]) => in_box(dim, [prior[0], prior[1]])
                .log_likelihood(move |x| {
                    let rest: f64 = x[1..].iter().map(|x| x * x).sum();
                    let distance = |centre: f64| ((x[0] - centre).powi(2) + rest).sqrt();
                    let shell =
                        |centre| Distribution::normal(radius, width).log_density(distance(centre));
                    log_add(shell(centre), shell(-centre))
                }),
            ("eggbox", &[base, across, up, power]) => in_box(dim, [prior[0], prior[1] * PI])
                .log_likelihood(move |x| {
                    (base + (x[0] / across).cos() * (x[1] / up).cos()).powf(power)
                }),
            ("correlated_gaussian", &[mean, variance, covariance]) => {
                let matrix =
                    Array::from_fn([dim; 2], |i, j| if i == j { variance } else { covariance });
                let gaussian = MultivariateNormal::new(vec![mean; dim], &matrix).unwrap();
                let each =
                    ["posterior_mean_each", "posterior_sd_each"].map(|key| number(&case[key]));
                moments = vec![[each[0], each[1], 0.0]; dim];
                let latent = Latent::new(Prior::normal(prior[0], prior[1])).shape([1, dim]);
                Custom::builder().latent("x", latent).with_gradient(move |x, gradient| {
                    gradient.copy_from_slice(&gaussian.gradient(x));
                    gaussian.log_density(x)
                })
            }
            ("unequal_modes", &[w0, m0, s0, w1, m1, s1]) => {
                let mean = w0 * m0 + w1 * m1;
                let square = w0 * (m0 * m0 + s0 * s0) + w1 * (m1 * m1 + s1 * s1);
                moments = vec![[mean, (square - mean * mean).sqrt(), 0.0]; dim];
                in_box(dim, [prior[0], prior[1]]).log_likelihood(move |x| {
                    let mode = |mean, sd| {
                        x.iter().map(move |&x| Distribution::normal(mean, sd).log_density(x))
                    };
                    log_add(
                        w0.ln() + mode(m0, s0).sum::<f64>(),
                        w1.ln() + mode(m1, s1).sum::<f64>(),
                    )
                })
            }
            ("plateau", &[inner, edge, outer]) => {
                let (mass, half) = (number(&case["inner_mass"]), prior[1]);
                let ring = (half.powi(4) - edge.powi(4)) / (half * half - edge * edge);
                moments = vec![
                    [0.0, ((mass * edge * edge + (1.0 - mass) * ring) / 3.0).sqrt(), 0.0];
                    dim
                ];
                in_box(dim, [prior[0], half]).log_likelihood(move |x| {
                    f64::ln(if x[0].abs().max(x[1].abs()) < edge { inner } else { outer })
                })
            }
            other => panic!("cannot read {other:?}"),
        };
        Known {
            moments,
            ..Known::new(&format!("{name} in {dim}"), declared, &case["log_evidence"])
        }
    };
    cases.iter().filter(|case| dim(case) <= most).map(known).collect()
}

fn eight_schools(data: &Value) -> CustomBuilder<'static> {
    let (y, sigma) = (numbers(&data["y"]), numbers(&data["sigma"]));
    let count = y.len();
    let declared = Custom::builder()
        .latent("z", Latent::new(Prior::normal(0.0, 1.0)).shape([1, count]))
        .latent("mu", Prior::normal(0.0, 5.0))
        .latent("tau", Prior::half_cauchy(5.0));
    declared.with_gradient(move |p, gradient| {
        let (mu, tau, mut total) = (p[count], p[count + 1], 0.0);
        for j in 0..count {
            let residual = y[j] - mu - tau * p[j];
            let pull = residual / (sigma[j] * sigma[j]);
            gradient[j] = pull * tau;
            gradient[count] += pull;
            gradient[count + 1] += pull * p[j];
            total -= 0.5 * pull * residual;
        }
        total
    })
}

fn gp_regression(data: &Value) -> CustomBuilder<'static> {
    let (x, y) = (numbers(&data["x"]), numbers(&data["y"]));
    let declared = Custom::builder()
        .latent("rho", Prior::gamma(25.0, 4.0))
        .latent("alpha", Prior::half_normal(2.0))
        .latent("sigma", Prior::half_normal(1.0));
    declared.with_gradient(move |p, gradient| {
        let (count, lag) = (x.len(), |i: usize, j: usize| ((x[i] - x[j]) / p[0]).powi(2));
        let kernel = Array::from_fn([count; 2], |i, j| p[1] * p[1] * (-0.5 * lag(i, j)).exp());
        let covariance =
            Array::from_fn([count; 2], |i, j| kernel.at(i, j) + p[2] * f64::from(i == j));
        let Ok(gaussian) = MultivariateNormal::new(vec![0.0; count], &covariance) else {
            return -INF;
        };
        let pull = gaussian.covariance_gradient(&y);
        for (i, j) in (0..count).flat_map(|i| (0..count).map(move |j| (i, j))) {
            gradient[0] += pull.at(i, j) * kernel.at(i, j) * lag(i, j) / p[0];
            gradient[1] += pull.at(i, j) * kernel.at(i, j) * 2.0 / p[1];
            gradient[2] += pull.at(i, j) * f64::from(i == j);
        }
        gaussian.log_density(&y)
    })
}

fn kilpisjarvi(data: &Value) -> CustomBuilder<'static> {
    let normal = |mean: &str, sd: &str| Prior::normal(number(&data[mean]), number(&data[sd]));
    Custom::builder()
        .latent("alpha", normal("pmualpha", "psalpha"))
        .latent("beta", normal("pmubeta", "psbeta"))
        .latent("sigma", Prior::flat(0.0, INF))
        .with_gradient(line(numbers(&data["x"]), numbers(&data["y"])))
}

fn garch(data: &Value) -> CustomBuilder<'static> {
    let (y, first) = (numbers(&data["y"]), number(&data["sigma1"]));
    let declared = Custom::builder()
        .latent("mu", Prior::flat(-INF, INF))
        .latent("alpha0", Prior::flat(0.0, INF))
        .latent("alpha1", Prior::flat(0.0, 1.0))
        .latent("beta1", Prior::flat(0.0, 1.0 - var("alpha1")));
    declared.with_gradient(move |p, gradient| {
        assert!(p[2] + p[3] <= 1.0, "called at {p:?}");
        let (mut variance, mut slopes, mut total) = (first * first, [0.0; 4], 0.0);
        for y in &y {
            let (residual, precision) = (y - p[0], variance.recip());
            let square = residual * residual;
            total -= 0.5 * (square * precision + variance.ln());
            let pull = 0.5 * (square * precision - 1.0) * precision;
            gradient.iter_mut().zip(slopes).for_each(|(own, slope)| *own += pull * slope);
            gradient[0] += residual * precision;
            let direct = [-2.0 * p[2] * residual, 1.0, square, variance];
            slopes = std::array::from_fn(|i| direct[i] + p[3] * slopes[i]);
            variance = p[1] + p[2] * square + p[3] * variance;
        }
        total
    })
}

/// Four posteriors of stan-dev/posteriordb, from `$RHEPLICANT_DATA`: eight schools, a Gaussian process,
/// Kilpisjarvi and GARCH.
pub fn posteriordb() -> [Known; 4] {
    let file = read_json(&public_path("posteriordb.json"));
    let known = |name: &str, declare: fn(&Value) -> CustomBuilder<'static>| {
        let case = &file["posteriors"][name];
        let moments =
            |(_, own): (_, &Value)| ["mean", "sd", "mcse_mean"].map(|key| number(&own[key]));
        let moments = entries(&case["reference"]).map(moments).collect();
        Known { moments, ..Known::new(name, declare(&case["data"]), &Value::Null) }
    };
    let effects = |p: &[f64]| match *p {
        [ref z @ .., mu, tau] => z.iter().map(|z| mu + tau * z).chain([mu, tau]).collect(),
        _ => Vec::new(),
    };
    [
        Known {
            derive: Some(effects),
            ..known("eight_schools-eight_schools_noncentered", eight_schools)
        },
        known("gp_pois_regr-gp_regr", gp_regression),
        known("kilpisjarvi_mod-kilpisjarvi", kilpisjarvi),
        known("garch-garch11", garch),
    ]
}

pub fn chains(moves: Moves, thin: usize) -> Metropolis {
    Metropolis { thin, ..Metropolis::new(moves) }
}

#[test]
fn every_sampler_agrees_with_the_runoff_reference_from_one_closure() {
    let (smooth, blind) = (runoff(true), runoff(false));
    for (moves, seed) in Moves::ALL.into_iter().zip(0..) {
        smooth.passes(chains(moves, 3), seed);
        blind.passes(chains(moves, 3), seed);
    }
    // A plain random walk keeps the short steps that suit the peak, and would not arrive.
    for moves in [Moves::Adaptive, Moves::DeMcz, Moves::DeMczs] {
        blind.passes(Metropolis { start: Start::Prior, warmup: 10_000, ..chains(moves, 4) }, 1);
    }
    // The noise level has a heavy tail, so its width takes many draws to come within 10%.
    let nuts = Nuts { draws: 5000, ..Nuts::default() };
    smooth.passes(nuts.clone(), 1);
    smooth.passes(Hmc::default(), 1);
    let auto = Auto { nuts, ..Auto::default() };
    assert_eq!(smooth.passes(auto.clone(), 2).engine, "nuts");
    assert_eq!(blind.passes(auto, 2).engine, "de_mczs");
    assert_eq!([smooth.target.calls().nans, blind.target.calls().nans], [0, 0]);
}

#[test]
fn importance_sampling_gives_the_reference_evidences() {
    for known in
        [runoff(true), runoff(false)].into_iter().chain(evidences("correlated_gaussian", 10))
    {
        let posterior = known.passes(Importance::default(), 1);
        assert!((posterior.log_evidence.unwrap() - known.log_evidence.unwrap()).abs() < 0.05);
        assert_eq!(posterior.shape(), [1, 10_000]);
    }
    let from_prior = Importance { proposal: Proposal::Prior, ..Importance::default() };
    for known in evidences("plateau", 2).into_iter().chain(evidences("gaussian_shells", 2)) {
        assert!(known.passes(from_prior.clone(), 2).log_evidence_error.unwrap() < 0.03);
    }
    // The prior is far too wide here, and the verdict must say so.
    assert!(!runoff(false).target.sample(from_prior, Key::new(3)).unwrap().summary().converged());

    let known = runoff(true);
    let guess = known.target.sample(Vi { guide: Guide::FullRank, ..Vi::default() }, Key::new(4));
    let proposal = Proposal::around(&known.target, &guess.unwrap()).unwrap();
    known.passes(Importance { proposal, points: 30_000, ..Importance::default() }, 5);
}

#[test]
fn the_optimisers_and_laplace_match_the_runoff_reference() {
    let mode = &reference("engines/runoff")["mode"];
    let (smooth, blind, twin) =
        (runoff(true), runoff(false), crate::hmc::runoff().build().unwrap());
    let count = twin.n_data() as f64;
    let cases: [(&dyn Target, Map, &str); 4] = [
        (&smooth.target, Map::default(), "map"),
        (&blind.target, Map::default(), "differential_evolution"),
        (&twin, Map::default(), "map"),
        (&twin, Map::evolving(), "differential_evolution"),
    ];
    for (target, map, name) in cases {
        let peak = map.fit(target, &Key::new(1).into()).unwrap();
        assert!(peak.summary().converged() && peak.engine == name, "{}", peak.summary());
        for (found, want) in peak.draw(0).iter().zip(numbers(&mode["point"])) {
            assert!((found - want).abs() < 1e-5, "{name}: {found} is not {want}");
        }
        let point = target.standard(peak.draw(0)).unwrap();
        let height = target.evaluator().unwrap().log_likelihood(&point).unwrap();
        close(name, &[height + 0.5 * count * TAU.ln()], &[number(&mode["log_likelihood"])], 1e-8);
    }
    for target in [&smooth.target as &dyn Target, &twin] {
        let classical = Laplace { jacobian: false, ..Laplace::default() };
        let posterior = classical.fit(target, &Key::new(1).into()).unwrap();
        let (found, widths) = (elements(&posterior.summary()), numbers(&mode["laplace_sd"]));
        for (s, sd) in found.iter().zip(&widths) {
            close("width", &[s.sd], &[*sd], 1e-3);
        }
        let scatter =
            (0..2000).map(|at| (posterior.draw(at)[0] - found[0].mean).powi(2)).sum::<f64>();
        close("draws", &[(scatter / 2000.0).sqrt()], &widths[..1], 0.07);
    }
}

#[test]
fn laplace_is_exact_for_the_gaussians_of_the_reference() {
    for known in evidences("correlated_gaussian", 50) {
        let found = known.passes(Laplace::default(), 1).log_evidence.unwrap();
        assert!((found - known.log_evidence.unwrap()).abs() < 1e-4, "{}: {found}", known.name);
        // In physical units it is the same Gaussian.
        let classical =
            known.target.sample(Laplace { jacobian: false, ..Laplace::default() }, Key::new(1));
        assert!((classical.unwrap().log_evidence.unwrap() - found).abs() < 1e-4);
    }
}

#[test]
fn chains_without_gradients_cross_the_harder_reference_problems() {
    for moves in Moves::ALL {
        evidences("plateau", 2)[0]
            .passes(Metropolis { start: Start::Median, ..chains(moves, 4) }, 1);
        evidences("correlated_gaussian", 10).last().unwrap().passes(chains(moves, 5), 2);
    }
    // Only differences of past states hop between the peaks, and a random walk must not pass.
    let peaks = &evidences("unequal_modes", usize::MAX)[0];
    let start = Start::Map(Map { starts: Some(120), jacobian: true, ..Map::default() });
    for moves in [Moves::DeMcz, Moves::DeMczs] {
        peaks.passes(Metropolis { start: start.clone(), chains: 8, ..chains(moves, 20) }, 3);
    }
    let stuck =
        peaks.target.sample(Metropolis { start, ..chains(Moves::RandomWalk, 1) }, Key::new(3));
    assert!(!stuck.unwrap().summary().converged());
}

#[test]
#[ignore = "needs posteriordb.json in $RHEPLICANT_DATA"]
fn public_posteriors_agree_with_stan() {
    for (known, target_accept) in posteriordb().iter().zip([0.95, 0.8, 0.8, 0.9]) {
        known.passes(Nuts { target_accept, draws: 2500, ..Nuts::default() }, 1);
        for moves in [Moves::Adaptive, Moves::DeMczs] {
            known.passes(Metropolis { warmup: 5000, ..chains(moves, 2 * known.target.dim()) }, 2);
        }
    }
}

#[test]
#[ignore = "needs posteriordb.json in $RHEPLICANT_DATA"]
fn public_kilpisjarvi_needs_few_gradients_under_a_full_metric() {
    let [_, _, known, _] = posteriordb();
    for metric in [Metric::Dense, Metric::LowRank] {
        for start in [Start::default(), Start::Declared] {
            let posterior = known.passes(Nuts { metric, start, ..Nuts::default() }, 1);
            let least =
                elements(&posterior.summary()).iter().map(|s| s.ess_bulk).fold(INF, f64::min);
            let cost = posterior.statistic("n_steps").unwrap().iter().sum::<f64>() / least;
            println!("{metric:?}: {cost:.1} gradients for each effective draw");
            assert!(cost < 30.0, "{metric:?}: {cost}");
        }
    }
}
