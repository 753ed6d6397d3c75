//! Tests that need what the repository does not hold: public data in `$RHEPLICANT_DATA`, or a Python
//! with ArviZ in `$RHEPLICANT_PYTHON`.

use crate::support::*;

pub fn edges_file() -> String {
    public_path("spectra/edges2018_figure1_plotdata.csv").display().to_string()
}

#[test]
#[ignore = "needs the EDGES spectrum in $RHEPLICANT_DATA"]
fn edges_gives_the_reference_evidences() {
    let (sandbox, file) = (Sandbox::new(), reference("edges2018"));
    let text = sandbox.read("edges.toml");
    let plain: Vec<_> = text.lines().filter(|line| !line.contains("global_signal")).collect();
    sandbox.write("plain.toml", plain.join("\n"));
    let free = ["--set", "latents.sigma.prior=log_uniform(0.005, 0.5)", "--set", "fit.sigma=sigma"];
    for (noise, settings) in [("fixed_sigma", &[][..]), ("free_sigma", &free)] {
        for (experiment, key) in
            [("edges.toml", "ln_Z_with_signal"), ("plain.toml", "ln_Z_without_signal")]
        {
            let summary = sandbox.fit(
                &[&[experiment, "--data", &edges_file(), "--engine", "nested"], settings].concat(),
            );
            let error = summary["log_evidence_error"].as_f64().unwrap_or(0.0);
            let miss = number(&summary["log_evidence"]) - number(&file["bayesian"][noise][key]);
            assert!(
                error <= 0.3 && miss.abs() < 3.0 * error + 1e-3,
                "{noise}, {key}: {miss} +- {error}"
            );
        }
    }
}

#[test]
#[ignore = "needs the EDGES spectrum in $RHEPLICANT_DATA"]
fn edges_gives_the_reference_posterior_for_any_seed() {
    let (sandbox, file) = (Sandbox::new(), reference("edges2018"));
    for seed in 0..20 {
        let summary =
            sandbox.fit(&["edges.toml", "--data", &edges_file(), "--seed", &seed.to_string()]);
        for (name, key, unit) in [
            ("depth", "A_K", 1.0),
            ("centre", "nu0_MHz", 1e6),
            ("width", "w_MHz", 1e6),
            ("flattening", "tau", 1.0),
        ] {
            let (got, want) =
                (&summary["latents"][name], &file["bayesian"]["fixed_sigma"]["posterior"][key]);
            let [mean, sd] = ["mean", "sd"].map(|key| number(&want[key]) * unit);
            assert!(
                (number(&got["mean"]) - mean).abs() < 0.15 * sd
                    && (number(&got["sd"]) / sd - 1.0).abs() < 0.1,
                "seed {seed}: {name} is {got}"
            );
        }
        close(
            "rms",
            &[number(&summary["residual_rms"])],
            &[number(&file["least_squares"]["linearised_physical"]["with_signal"]["rms_K"])],
            1e-3,
        );
    }
}

#[test]
#[ignore = "needs the EDGES spectrum in $RHEPLICANT_DATA"]
fn edges_with_an_inferred_noise_level_or_correlated_noise() {
    let (sandbox, file) = (Sandbox::new(), reference("edges2018"));
    let fit = |settings: &[&str]| {
        sandbox.fit(&[&["edges.toml", "--data", &edges_file()], settings].concat())["latents"]
            .clone()
    };
    let free =
        fit(&["--set", "latents.sigma.prior=log_uniform(0.005, 0.5)", "--set", "fit.sigma=sigma"]);
    for (name, key) in [("sigma", "sigma_K"), ("depth", "A_K"), ("flattening", "tau")] {
        let [mean, sd] = ["mean", "sd"]
            .map(|moment| number(&file["bayesian"]["free_sigma"]["posterior"][key][moment]));
        assert!(
            (number(&free[name]["mean"]) - mean).abs() < 0.15 * sd
                && (number(&free[name]["sd"]) / sd - 1.0).abs() < 0.1,
            "{name} is {}",
            free[name]
        );
    }
    // Against a feature many channels wide, AR(1) noise acts as white noise of this much more spread.
    let limit = (1.42f64 / 0.58).sqrt();
    let widening =
        number(&fit(&["--set", "fit.correlation={along='freq', ar1=0.42}"])["depth"]["sd"])
            / number(&free["depth"]["sd"]);
    assert!((widening / limit - 1.0).abs() < 0.12, "{widening}");
}

#[test]
#[ignore = "needs a Python with ArviZ in $RHEPLICANT_PYTHON"]
fn arviz_reads_the_posterior_and_agrees_with_the_summary() {
    let sandbox = Sandbox::new();
    let matrix = "latents.pair={size=[2,3], regularised=true, prior='normal(1, 1)', \
                  bind={'gain.gain'='1 + 1e-4*sum(pair) + 0.02*sin(2*pi*t/60)'}}";
    for args in [
        &["tour.toml"][..],
        &["edges.toml"],
        &[
            "foreground.toml",
            "--engine",
            "nuts",
            "--set",
            matrix,
            "--set",
            "fit={without='noise', chains=300, draws=8, warmup=200}",
        ],
    ] {
        assert_ne!(sandbox.call(&[&["run", "--out", "fit", "--force"], args].concat()).status, 2);
        assert!(
            python()
                .arg(root().join("tests/compare_with_arviz.py"))
                .arg(sandbox.path("fit"))
                .status()
                .unwrap()
                .success(),
            "{args:?}"
        );
    }
}
