//! Posteriors from closures, and samplers from outside the library.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rheplicant::{Array, Key, var};
use rheplicant_infer::*;

use crate::samplers::{bits, block, plan};
use crate::shelf::runoff;
use crate::support::*;

#[expect(dead_code, reason = "its `main` is for the command line")]
#[path = "../../examples/custom_sampler.rs"]
mod example;

#[test]
fn a_sampler_from_outside_is_run_by_name_and_exported() {
    assert!(include_str!("../../examples/custom_sampler.rs").lines().count() < 60);
    let (mut engines, target) = (Registry::default(), example::thermometer().unwrap());
    engines.register("prior", example::PriorSampler { points: 50_000 }).unwrap();
    let posterior = engines.run("prior", &target, Key::new(1)).unwrap();
    // Four readings of precision 25 and a mean offset of 0.35, under a prior of precision 1.
    matches_moments("by name", &posterior.summary(), &[35.0 / 101.0], &[101f64.powf(-0.5)]);
    let instance = target.sample(example::PriorSampler { points: 50_000 }, Key::new(1)).unwrap();
    assert_eq!(bits(&instance), bits(&posterior));

    let sandbox = Sandbox::new();
    posterior.write_netcdf(sandbox.path("prior.nc")).unwrap();
    let file = rust_hdf5::H5File::open(sandbox.path("prior.nc")).unwrap();
    let read = |path: &str| file.dataset(path).unwrap().read_raw::<f64>().unwrap();
    assert_eq!(read("posterior/offset"), posterior.draws("offset").unwrap().values());
    let weighted = read("weighted/offset").into_iter().zip(read("weighted_stats/weight"));
    assert!((weighted.map(|(x, weight)| x * weight).sum::<f64>() - 35.0 / 101.0).abs() < 0.005);

    refused(engines.run("priour", &target, Key::new(1)), &["did you mean `prior`"]);
    refused(engines.register("nuts", Nuts::default()), &["`nuts`", "new"]);
}

#[test]
fn resampling_takes_each_point_its_share_of_times_in_a_shuffled_order() {
    let (sites, mut stream) = (Site::pack([("row", [1, 1])]), Key::new(1).stream());
    for seed in 0..20 {
        let mut logs: Vec<_> = (0..50).map(|_| 1e4 + 3.0 * stream.normal()).collect();
        (logs[0], logs[49]) = (f64::NAN, f64::NEG_INFINITY);
        let rows = Array::from_fn([50, 1], |row, _| row as f64);
        let posterior =
            Posterior::from_weighted("", &sites, rows, &logs, 1000, Key::new(seed)).unwrap();
        let (draws, weighted) =
            (posterior.draws("row").unwrap(), posterior.weighted.as_ref().unwrap());
        for (row, weight) in weighted.weights.iter().enumerate() {
            let count = draws.values().iter().filter(|&&value| value == row as f64).count();
            assert!((count as f64 - 1000.0 * weight).abs() < 1.0, "{row}: {count} for {weight}");
        }
        assert!(!draws.values().is_sorted() && !posterior.summary().converged());
    }
    let from = |logs: &[f64]| {
        Posterior::from_weighted("", &sites, Array::column([1.0, 2.0]), logs, 10, Key::new(0))
    };
    assert!(
        from(&[0.0]).is_err()
            && from(&[f64::NEG_INFINITY; 2]).is_err()
            && from(&[0.0, f64::INFINITY]).is_err()
    );
}

#[test]
fn a_missing_capability_is_refused_before_any_call() {
    let known = runoff(false);
    let engines = Registry::default();
    for name in ["nuts", "hmc", "laplace", "vi", "ensemble"] {
        refused(
            engines.run(name, &known.target, Key::new(0)),
            &[name, "needs a gradient", "`de_mczs`"],
        );
    }
    refused(engines.run("exact", &known.target, Key::new(0)), &["model of a twin", "`de_mczs`"]);
    let gradient = plan([block(&["a", "b", "sigma"], BlockEngine::Gradient, 1)], 10);
    refused(known.target.sample(gradient, Key::new(0)), &["needs a gradient"]);
    let able = engines.accepting(&known.target);
    assert!(Moves::ALL.iter().all(|moves| able.contains(&moves.name())) && able.contains(&"map"));
    assert_eq!(known.target.calls(), Calls::default());

    let declared =
        |prior: Prior| Custom::builder().latent("a", prior).log_likelihood(|x| -x[0] * x[0]);
    let flat = declared(Prior::flat(0.0, f64::INFINITY)).build().unwrap();
    let from_prior = Importance { proposal: Proposal::Prior, ..Importance::default() };
    refused(flat.sample(from_prior, Key::new(0)), &["proper prior", "`a`"]);
    assert_eq!(flat.sample(Importance::default(), Key::new(0)).unwrap().log_evidence, None);
    refused(declared(Prior::normal(var("x"), 1.0)).build(), &["`a`", "earlier latent `x`"]);
    refused(
        declared(Prior::normal(0.0, 1.0)).latent("b", Latent::unconstrained()).build(),
        &["`b` has no prior"],
    );
    refused(
        Custom::builder().latent("a", Prior::normal(0.0, 1.0)).build(),
        &["likelihood is missing"],
    );
    refused(Custom::builder().log_likelihood(|_| 0.0).build(), &["no latents"]);
}

#[test]
fn calls_and_nans_are_counted_and_stay_inside_the_support() {
    let [calls, nans] = [0, 0].map(AtomicU64::new);
    // The likelihood presses against the bounds, where rounding soon puts a value on them.
    let declared = |second: Prior| {
        let custom = Custom::builder().latent("a", Prior::uniform(1.0, 2.0)).latent("b", second);
        custom.log_likelihood(|x| {
            assert!(1.0 < x[0] && x[0] < 2.0 && 0.0 < x[1] && x[1] < 1.0, "{x:?}");
            calls.fetch_add(1, Relaxed);
            nans.fetch_add(u64::from(x[1] < 0.01), Relaxed);
            if x[1] < 0.01 { f64::NAN } else { -(x[0] - 1.0).ln() }
        })
    };
    for second in [Prior::beta(1.0, 0.02), Prior::uniform(0.0, 2.0 - var("a"))] {
        let (custom, before) =
            (declared(second).build().unwrap(), [&calls, &nans].map(|count| count.load(Relaxed)));
        let posterior =
            custom.sample(Metropolis { start: Start::Prior, ..Metropolis::default() }, Key::new(1));
        let (points, nans) = (calls.load(Relaxed) - before[0], nans.load(Relaxed) - before[1]);
        assert!(nans > 0 && custom.calls() == Calls { points, nans });
        let posterior = posterior.unwrap();
        assert!(
            posterior.notes.concat().contains(&format!("{points} points. At {nans} it was NaN"))
        );
        assert!(posterior.draws("b").unwrap().values().iter().all(|&b| b >= 0.01));
    }
}

#[test]
fn a_likelihood_that_is_nowhere_finite_ends_in_an_error_that_names_the_point() {
    let custom =
        Custom::builder().latent("gain", Prior::uniform(1.0, 3.0)).log_likelihood(|_| f64::NAN);
    let (custom, engines) = (custom.build().unwrap(), Registry::default());
    for name in ["auto", "metropolis", "de_mcz", "importance", "map"] {
        refused(engines.run(name, &custom, Key::new(0)), &["gain = 2", "log-likelihood is NaN"]);
    }
    let declared = Metropolis { start: Start::Declared, ..Metropolis::new(Moves::Adaptive) };
    refused(custom.sample(declared, Key::new(0)), &["gain = 2"]);
}

#[test]
fn a_batched_likelihood_gives_the_same_runs() {
    let (largest, each) =
        (AtomicUsize::new(0), |x: &[f64]| -8.0 * (x[0] - x[1]).powi(2) - x[1].powi(4));
    let declared = || {
        Custom::builder().latent("a", Prior::cauchy(0.0, 1.0)).latent("b", Prior::gamma(2.0, 2.0))
    };
    let batched = declared().batched(|points, out| {
        largest.fetch_max(out.len(), Relaxed);
        out.iter_mut().zip(points.chunks(2)).for_each(|(out, x)| *out = each(x));
    });
    let targets = [batched.build().unwrap(), declared().log_likelihood(each).build().unwrap()];
    for (name, batch) in [("map", 20), ("de_mczs", 20), ("importance", 4096)] {
        let [first, second] = targets
            .each_ref()
            .map(|target| Registry::default().run(name, target, Key::new(1)).unwrap());
        assert!(bits(&first) == bits(&second) && largest.load(Relaxed) == batch, "{name}");
    }
}

#[test]
fn a_custom_posterior_takes_a_prior_on_a_whole_field() {
    use rheplicant_gp::{GpPrior, Kernel, Points};
    let prior = GpPrior::new(Kernel::matern12(2.0), Points::line([0.0, 1.0]).unwrap()).mean(3.0);
    let declared = Custom::builder().latent("field", Latent::field(prior));
    let custom = declared.log_likelihood(|x| Distribution::normal(x[0], 1.0).log_density(5.0));
    let posterior = custom.build().unwrap().sample(Importance::default(), Key::new(1)).unwrap();
    // One end is seen, and the other follows by their correlation.
    let rho = (-0.5f64).exp();
    let sd = [0.5f64.sqrt(), (1.0 - 0.5 * rho * rho).sqrt()];
    matches_moments("field", &posterior.summary(), &[4.0, 3.0 + rho], &sd);
    let miss =
        posterior.log_evidence.unwrap() - Distribution::normal(3.0, 2f64.sqrt()).log_density(5.0);
    assert!(miss.abs() < 4.0 * posterior.log_evidence_error.unwrap(), "{miss}");
}
