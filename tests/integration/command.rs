//! The command, run as a user runs it.

use serde_json::Value;

use crate::support::*;

#[test]
fn the_tour_simulates_the_reference_waterfall() {
    let (sandbox, file) = (Sandbox::new(), reference("radio/tour_twin"));
    let case =
        list(&file["cases"]).iter().find(|case| case["state"].get("seed").is_some()).unwrap();
    // A regenerated case may have another seed and size, which the example then takes.
    let [samples, channels] = array(&case["out"]["data"]).shape();
    let settings = [
        format!("seed={}", case["state"]["seed"]),
        format!("grid.time.count={samples}"),
        format!("grid.freq.count={channels}"),
    ];
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    assert_eq!(
        sandbox
            .call(
                &["simulate", "tour.toml", "--out", "night"]
                    .into_iter()
                    .chain(settings)
                    .collect::<Vec<_>>()
            )
            .status,
        0
    );
    close(
        "waterfall",
        &sandbox.npy("night/waterfall.npy"),
        &numbers(&case["out"]["data"]),
        number(&file["rtol"]),
    );
    close("freq", &sandbox.npy("night/freq.npy"), &numbers(&case["state"]["freq"]), 1e-15);
}

fn assert_recovers_truth(summary: &Value) {
    for (name, latent) in
        entries(&summary["latents"]).filter(|(_, latent)| latent.get("truth").is_some())
    {
        let [mean, sd, truth] = ["mean", "sd", "truth"].map(|key| numbers(&latent[key]));
        assert!(
            (0..mean.len()).all(|i| (mean[i] - truth[i]).abs() < 4.0 * sd[i]),
            "{name}: {latent}"
        );
    }
}

#[test]
fn the_tour_recovers_the_noise_waves_exactly() {
    let summary = Sandbox::new().fit(&["tour.toml"]);
    assert_eq!(
        (&summary["format_version"], &summary["engine"], &summary["converged"]),
        (&1.into(), &"exact".into(), &true.into())
    );
    assert_recovers_truth(&summary);
    let range = |name: &str| {
        numbers(&summary["latents"][name]["sd"])
            .iter()
            .fold([f64::INFINITY, 0.0], |[low, high], sd| [sd.min(low), sd.max(high)])
    };
    for (name, want) in WAVES.into_iter().zip([[1.2, 10.2], [0.55, 3.3], [0.58, 7.2], [0.73, 2.4]])
    {
        assert!(
            range(name).iter().zip(want).all(|(got, want)| (got / want - 1.0).abs() < 0.06),
            "{name}: {:?}",
            range(name)
        );
        assert!(summary["latents"][name]["r_hat"].is_null());
    }
    assert!(
        (number(&summary["chi2_per_dof"]) - 1.0).abs()
            < 4.0 * (2.0 / number(&summary["dof"])).sqrt()
    );
}

#[test]
fn the_other_examples_converge_on_their_simulations() {
    let sandbox = Sandbox::new();
    for example in ["foreground.toml", "edges.toml"] {
        let summary = sandbox.fit(&[example]);
        assert_eq!(summary["divergences"], 0);
        assert!(
            entries(&summary["latents"])
                .all(|(_, latent)| numbers(&latent["r_hat"]).iter().all(|&r_hat| r_hat < 1.01))
        );
        assert_recovers_truth(&summary);
    }
    let peak = sandbox.fit(&["foreground.toml", "--engine", "map"]);
    assert!(
        peak["latents"]["fg_beta"]["sd"].is_null()
            && (number(&peak["latents"]["fg_beta"]["mean"]) - 2.55).abs() < 0.01
    );
}

#[test]
fn a_seed_fixes_every_bit_whatever_the_thread_count() {
    let sandbox = Sandbox::new();
    let run = |threads, seed| {
        let outcome = sandbox.call_with(
            &["run", "foreground.toml", "--out", "a", "--force", "--seed", seed],
            &[("RAYON_NUM_THREADS", threads)],
        );
        assert_eq!(outcome.status, 0);
        sandbox.read("a/summary.json")
    };
    assert_eq!(run("1", "5"), run("3", "5"));
    assert_ne!(run("1", "5"), run("1", "6"));
}

#[test]
fn results_are_never_overwritten_unasked() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        assert_eq!(sandbox.call(&["run", "tour.toml"]).status, 0);
    }
    let before = sandbox.read("runs/tour-002/summary.json");
    sandbox.refuses(
        &["run", "foreground.toml", "--out", "runs/tour-002"],
        &["already here", "--force"],
    );
    sandbox.refuses(
        &[
            "run",
            "tour.toml",
            "--out",
            "runs/tour-002",
            "--force",
            "--engine",
            "exact",
            "--set",
            "fit.draws=0",
        ],
        &["draws"],
    );
    assert_eq!(sandbox.read("runs/tour-002/summary.json"), before);

    assert_eq!(
        sandbox.call(&["simulate", "tour.toml", "--out", "nights", "--count", "3"]).status,
        0
    );
    let nights = [0, 1].map(|night| sandbox.npy(&format!("nights/waterfall-0000{night}.npy")));
    assert_ne!(nights[0], nights[1]);
    sandbox.write("nights/notes.txt", "mine");
    assert_eq!(sandbox.call(&["simulate", "tour.toml", "--out", "nights", "--force"]).status, 0);
    assert_eq!(
        (sandbox.npy("nights/waterfall.npy"), sandbox.read("nights/notes.txt")),
        (nights[0].clone(), "mine".into())
    );
    assert!(!sandbox.path("nights/waterfall-00002.npy").exists());
}

#[test]
fn failed_diagnostics_exit_3_with_results() {
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.call(&["run", "foreground.toml", "--out", "short", "--set", "fit.draws=20"]);
    assert!(outcome.status == 3 && outcome.stdout.contains("NOT CONVERGED"));
    assert_eq!(read_json(&sandbox.path("short/summary.json"))["converged"], false);
}

#[test]
fn a_wrong_noise_level_is_pointed_out() {
    let summary = Sandbox::new().fit(&["tour.toml", "--set", "fit.sigma=2"]);
    assert!(summary["notes"].to_string().contains("smaller than the noise model allows"));
}

#[test]
fn check_reports_and_draws() {
    let sandbox = Sandbox::new();
    let report = sandbox.call(&["check", "foreground.toml"]).stdout;
    assert!(
        ["receiver_input (switch)", "fg_beta     1 x 1, not linear", "engine `nuts`"]
            .iter()
            .all(|part| report.contains(part)),
        "{report}"
    );
    assert!(
        sandbox
            .call(&["check", "tour.toml", "--draw", "svg", "--theme", "dark"])
            .stdout
            .starts_with("<svg")
    );
}

#[test]
fn a_mistake_in_the_file_is_pointed_at() {
    let sandbox = Sandbox::new();
    let tour = sandbox.read("tour.toml");
    let cases: [(&str, &str, &[&str]); 16] = [
        ("spectral_index", "spectal_index", &["unknown key", "did you mean `spectral_index`"]),
        ("[latents]", "[latent]", &["did you mean `latents`"]),
        ("\"250 + 20*x\"", "[250, 260]", &["2 values along frequency", "8 channels"]),
        ("\"1 + 0.02*sin(2*pi*t/60)\"", "\"1 + 0.02*x\"", &["gain", "each time sample"]),
        ("\"hot\", \"diode\"]", "\"warm\"]", &["`warm` has no source"]),
        ("\"70 MHz\"", "70", &["70 MHz"]),
        ("\"70 MHz\"", "70 MHz", &["not valid TOML", "quotes"]),
        ("\"75 MHz\"", "\"75 s\"", &["unit such as Hz"]),
        ("count = 64", "count = 99999999999", &["between 1 and"]),
        ("n_bits = 12", "n_bits = 0", &["n_bits is 0"]),
        ("sigma = 2", "sigma = nan", &["finite"]),
        ("noise_wave.t_cos", "noise_wave.tcos", &["did you mean `noise_wave.t_cos`"]),
        ("t_rx\", prior = \"normal(0, 100)", "t_rx\", prior = \"normal(0)", &["normal(mean, sd)"]),
        (
            "t_rx\", prior = \"normal(0, 100)",
            "t_rx\", prior = \"uniform(5, 1)",
            &["latent `t_rx`", "above zero"],
        ),
        ("into = \"noise_wave.t_rx\", ", "", &["`t_rx` has no effect"]),
        (
            "[fit]\nwithout = [\"noise\"]",
            "[fit]\nsigma = 0.5",
            &["draws random numbers", "without = [\"noise\"]"],
        ),
    ];
    for (old, new, parts) in cases {
        let place =
            format!("bad.toml:{}:", tour[..tour.find(old).unwrap()].matches('\n').count() + 1);
        sandbox.write("bad.toml", tour.replacen(old, new, 1));
        for command in ["run", "check"] {
            sandbox.refuses(&[command, "bad.toml"], &[&[&*place], parts].concat());
        }
    }
    assert!(
        !sandbox.path("runs").exists() || sandbox.path("runs").read_dir().unwrap().next().is_none()
    );
}

#[test]
fn a_fit_that_cannot_work_says_why() {
    let sandbox = Sandbox::new();
    sandbox.refuses(&["run", "missing.toml"], &["missing.toml", "cannot read"]);
    sandbox
        .refuses(&["run", "tour.toml", "--engine", "nust"], &["--engine", "did you mean `nuts`"]);
    sandbox.refuses(
        &["run", "tour.toml", "--set", "fit.chians=2"],
        &["--set", "did you mean `chains`"],
    );
    sandbox
        .refuses(&["run", "foreground.toml", "--engine", "exact"], &["not linear in `fg_log_amp`"]);
    sandbox.refuses(
        &["run", "tour.toml", "--set", "fit.cg={factorise=false, max_iterations=3}"],
        &["conjugate gradients", "`t_unc`", "more iterations"],
    );
    let impossible = "latents.fg_log_amp.bind={'foregrounds.amplitude'='ln(fg_log_amp - 100)'}";
    sandbox.refuses(
        &["run", "foreground.toml", "--set", impossible],
        &["finite density", "at `foregrounds`", "initial values"],
    );
}

#[test]
fn the_ndarray_device_gives_the_same_posterior_or_says_it_is_missing() {
    let sandbox = Sandbox::new();
    let args = ["tour.toml", "--device", "ndarray"];
    if cfg!(feature = "ndarray") {
        let [plain, compiled] = [&args[..], &args[..1]]
            .map(|args| numbers(&sandbox.fit(args)["latents"]["t_unc"]["mean"]));
        close("mean", &plain, &compiled, 1e-9);
    } else {
        sandbox.refuses(&[&["run"], &args[..]].concat(), &["--features ndarray"]);
    }
}
