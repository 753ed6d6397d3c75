//! Penalties, scores and Markov random fields in experiment files.

use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;
use rheplicant::Key;
use rheplicant_fields::Geometry;
use serde_json::Value;

use crate::support::*;

/// The starter, cut down to 32 samples that span the same steps, with `prior` on its gain.
fn small(sandbox: &Sandbox, hypers: &str, prior: &str) {
    let text =
        sandbox.read("gain_steps.toml").replace("\"4 s\", count = 256", "\"32 s\", count = 32");
    let text = text
        .replace("{ kind = \"tv\", mean = 1, weight = 2000 }", prior)
        .replace("draws = 500", "");
    let kept = text.lines().filter(|line| !line.starts_with("spectral_index"));
    let text = kept.collect::<Vec<_>>().join("\n");
    sandbox.write("small.toml", text.replace("[latents]", &format!("[latents]\n{hypers}")));
}

fn truth(time: f64) -> f64 {
    let steps = [(250.0, 0.02), (510.0, -0.03), (810.0, 0.012)];
    1.0 + steps.iter().map(|&(at, size)| if time > at { size } else { 0.0 }).sum::<f64>()
}

/// The RMS error of the gain, and that of its errors over their sds.
fn errors(summary: &Value, step: f64) -> [f64; 2] {
    let [mean, sd] = ["mean", "sd"].map(|key| numbers(&summary["latents"]["gain"][key]));
    let error = |i: usize| mean[i] - truth(step * i as f64);
    let rms = |f: &dyn Fn(usize) -> f64| {
        ((0..sd.len()).map(|i| f(i).powi(2)).sum::<f64>() / sd.len() as f64).sqrt()
    };
    [rms(&error), rms(&|i| error(i) / sd[i])]
}

#[test]
#[ignore = "anneals for several seconds"]
fn the_starter_finds_the_gain_steps() {
    let summary = Sandbox::new().fit(&["gain_steps.toml"]);
    assert_eq!(summary["engine"], "annealed_hmc");
    let gain = numbers(&summary["latents"]["gain"]["mean"]);
    let jumps: Vec<_> =
        (1..gain.len()).filter(|&i| (gain[i] - gain[i - 1]).abs() > 0.003).collect();
    assert_eq!(jumps, [63, 128, 203]);
    // One sample alone measures the gain to 0.002.
    let [error, pull] = errors(&summary, 4.0);
    println!("error {error:.5}, or {pull:.2} sd");
    assert!(error < 0.0008 && pull < 1.5);
}

#[test]
fn each_kind_of_prior_and_each_engine_fits_a_gain() {
    let (sandbox, mut stream) = (Sandbox::new(), Key::new(1).stream());
    let row = |_| {
        (0..32).map(|_| (1.0 + 0.02 * stream.normal()).to_string()).collect::<Vec<_>>().join(",")
            + "\n"
    };
    sandbox.write("gains.csv", (0..400).map(row).collect::<String>());
    let identity =
        |i| (0..32).map(|j| if i == j { "1" } else { "0" }).collect::<Vec<_>>().join(",") + "\n";
    sandbox.write("precision.csv", (0..32).map(identity).collect::<String>());
    let sd = "s = { prior = { kind = \"pc_sd\", above = 0.05, chance = 0.01 } }\n";
    let with = |other: &str| format!("{sd}p = {{ prior = {{ kind = {other} }} }}");
    for (hypers, prior, engine, used) in [
        ("", r#""matern", length = "300 s", mean = 1, weight = "evidence""#, "rto", "exact"),
        ("", r#""matern", length = "300 s", order = 2, mean = 1"#, "langevin", "langevin"),
        ("", r#""tv", mean = 1, weight = 200"#, "auto", "annealed_hmc"),
        ("", r#""sparse", of = "laplacian", eps = 1, mean = 1, weight = 1"#, "map", "map"),
        ("", r#""maxent", level = 1, weight = 1e4"#, "nuts", "nuts"),
        (
            "",
            r#""score", examples = "gains.csv", steps = 10, network = { width = 4 }"#,
            "map",
            "map",
        ),
        ("", r#""precision", file = "precision.csv", sd = 0.02, mean = 1"#, "auto", "exact"),
        ("", r#""rw1", on = "circle", sd = 0.02, mean = 1.003"#, "auto", "exact"),
        (sd, r#""iid", sd = "s", mean = 1"#, "inla", "inla"),
        (
            &with(r#""pc_persistence", above = 0.5, chance = 0.8"#),
            r#""ar1", rho = "p", sd = "s", mean = 1"#,
            "inla",
            "inla",
        ),
        (
            &with(r#""pc_range", below = "50 s", chance = 0.05, dimension = 1"#),
            r#""spde", range = "p", order = 1, sd = "s", mean = 1"#,
            "inla",
            "inla",
        ),
        (
            &with(r#""pc_mixing", below = 0.5, chance = 0.7, size = "time""#),
            r#""bym2", mixing = "p", sd = "s", mean = 1"#,
            "inla",
            "inla",
        ),
    ] {
        small(&sandbox, hypers, &format!("{{ kind = {prior} }}"));
        let summary = sandbox.fit(&["small.toml", "--engine", engine]);
        assert_eq!(summary["engine"], used, "{prior}");
        let gain = numbers(&summary["latents"]["gain"]["mean"]);
        close(
            prior,
            &gain,
            &(0..32).map(|i| truth(32.0 * f64::from(i))).collect::<Vec<_>>(),
            0.012,
        );
    }
}

#[test]
fn a_waterfall_prefers_the_prior_that_is_smooth_along_the_right_axis() {
    let sandbox = Sandbox::new();
    // The air's temperature is the same in every channel, and swings quickly in time.
    let evidence = |prior: &str| {
        let text = format!(
            "[grid]\ntime = {{ step = 1, count = 12 }}\nfreq = {{ from = \"60 MHz\", to = \"67 MHz\", count = 8 }}
[twin]\nforegrounds = {{ amplitude = 2500, spectral_index = 2.55, ref_freq = \"70 MHz\" }}
atmosphere_field = {{ tau_zenith = 1, t_atm = \"280 + 0*x + 10*sin(2*t)\" }}\nnoise = {{ sigma = 1 }}
[latents]\nair = {{ into = \"atmosphere_field.t_atm\", prior = {{ sd = \"8 K\", mean = 280, {prior} }} }}
[fit]\nwithout = [\"noise\"]\ndraws = 20"
        );
        sandbox.write("air.toml", text);
        number(&sandbox.fit(&["air.toml"])["log_evidence"])
    };
    let product = |rows: &str, columns: &str| {
        let [rows, columns] =
            [rows, columns].map(|rho| format!("{{ kind = \"ar1\", rho = {rho} }}"));
        evidence(&format!("kind = \"kronecker\", rows = {rows}, columns = {columns}"))
    };
    close("white", &[product("0", "0")], &[evidence("kind = \"iid\"")], 1e-10);
    assert!(product("0", "0.99") > product("0.99", "0") + 100.0);
    let spde = |range: &str| evidence(&format!("kind = \"spde\", range = {range}"));
    assert!(spde(r#"["1 s", "20 MHz"]"#) > spde(r#"["20 s", "1 MHz"]"#) + 100.0);
}

#[test]
fn each_channel_of_a_sky_is_a_map_with_its_own_prior() {
    let sandbox = Sandbox::new();
    let write = |prior: &str| {
        // The noise is so great that the posterior is the prior.
        let text = format!(
            "site = {{ latitude = 53, lst_hours = 0 }}
[grid]\ntime = {{ step = \"6 h\", count = 4 }}\nfreq = [\"70 MHz\", \"71 MHz\"]
[twin]\nbeam = {{ fwhm = 80, ref_freq = \"70 MHz\", nside = 2 }}\nnoise = {{ sigma = 1e7 }}
observed_astro_sky = {{ model = \"free\", sky.temperature = \"2000 + 1500*cos(b)^4\" }}
[latents.map]\ninto = \"observed_astro_sky.sky.temperature\"
prior = {{ kind = \"matern\", weight = 1, {prior} }}\n[fit]\nwithout = [\"noise\"]\ndraws = 200"
        );
        sandbox.write("sky.toml", text);
    };
    write("length = 0.5, on = \"sphere\"");
    let sphere = Geometry::sphere(2).unwrap();
    let mut precision = Mat::from_fn(48, 48, |i, j| f64::from(i == j) * 2.0 * sphere.weights()[i]);
    sphere.stiffness().entries().for_each(|(i, j, value)| precision[(i, j)] += 0.5 * value);
    let covariance = precision.llt(faer::Side::Lower).unwrap().inverse();
    let want: Vec<_> = (0..96).map(|cell| covariance[(cell / 2, cell / 2)].sqrt()).collect();
    close("sd", &numbers(&sandbox.fit(&["sky.toml"])["latents"]["map"]["sd"]), &want, 1e-6);

    write("length = [3, \"5 MHz\"]");
    sandbox.refuses(&["check", "sky.toml"], &["latents.map.prior", "HEALPix"]);
    write("length = [3, \"5 MHz\"], on = \"axes\"");
    assert_eq!(sandbox.call(&["check", "sky.toml"]).status, 0);
}

#[test]
fn priors_that_cannot_work_are_refused_with_what_to_try() {
    let sandbox = Sandbox::new();
    let row =
        |i: u32| (0..32).map(|j| (1 + i * j % 7).to_string()).collect::<Vec<_>>().join(",") + "\n";
    sandbox.write("gains.csv", (0..40).map(row).collect::<String>());
    for (prior, engine, parts) in [
        (
            r#""tv", mean = 1, discrepancy = 0.1"#,
            "auto",
            &["latents.gain.prior", "no weight", "discrepancy"][..],
        ),
        (r#""tv", mean = 1, discrepancy = 50"#, "auto", &["no weight", "overstated"]),
        (
            r#""score", examples = "gains.csv", steps = 1"#,
            "nuts",
            &["latents.gain", "score", "annealed_hmc"],
        ),
        (r#""score""#, "auto", &["examples", "weights"]),
        (r#""tv", weight = -1"#, "auto", &["prior.weight", "above zero"]),
        (r#""tv", weight = "morosov""#, "auto", &["morozov"]),
        (r#""tv", weight = 200"#, "exact", &["normal prior"]),
        (r#""tv", on = "sphere""#, "auto", &["HEALPix", "32"]),
        (r#""matern", length = "5 MHz""#, "auto", &["prior.length", "unit"]),
        (r#""ar1", rho = 1.5, sd = 1"#, "auto", &["rho", "between"]),
        (r#""rw2", mean = 1"#, "auto", &["`sd`"]),
    ] {
        small(&sandbox, "", &format!("{{ kind = {prior} }}"));
        sandbox.refuses(&["check", "small.toml", "--engine", engine], parts);
    }
}
