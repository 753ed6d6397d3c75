//! `rheplicant campaign`, run as a user runs it.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn assert_recovers(summary: &Value, truth: &[(&str, &[f64])]) {
    for (name, values) in truth {
        let [mean, sd] = ["mean", "sd"].map(|key| numbers(&summary["latents"][name][key]));
        assert!(
            (0..values.len()).all(|i| (mean[i] - values[i]).abs() < 3.5 * sd[i]),
            "{name}: {mean:?} {sd:?}"
        );
    }
}

const TRUTH: [(&str, &[f64]); 2] = [("depth", &[0.5]), ("foreground", &[2500.0, -120.0, 15.0])];

#[test]
fn the_example_recovers_the_globals_and_singles_out_a_bad_night() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox.line("check campaign.toml", 0).contains("compress each night exactly, to 4 x 4")
    );
    sandbox.line("simulate campaign.toml --count 40 --out nights", 0);
    sandbox.line("campaign add season.h5 campaign.toml --data nights/waterfall-00007.npy", 0);
    sandbox.refuses_line(
        "campaign add season.h5 campaign.toml --data nights",
        &["waterfall-00007.npy", "count twice"],
    );
    assert!(
        sandbox
            .line("campaign add season.h5 campaign.toml --data nights --skip-known", 0)
            .contains("39 nights to season.h5, which now holds 40")
    );
    sandbox.line("simulate campaign.toml --seed 1 --set twin.global_signal.depth=1.5 --out bad", 0);
    std::fs::remove_dir_all(sandbox.path("nights")).unwrap();
    let sound = sandbox.fit_campaign("season.h5 campaign.toml", 0);
    assert_recovers(&sound, &TRUTH);
    assert!(sound["engine"] == "exact" && number(&sound["latents"]["depth"]["sd"]) < 0.02);
    assert!(sandbox.line("campaign show season.h5", 0).contains("No night is suspect"));

    sandbox.line("campaign add season.h5 campaign.toml --data bad", 0);
    for args in ["", " campaign.toml"] {
        let shown: Value = serde_json::from_str(
            &sandbox.line(&format!("campaign show season.h5{args} --json"), 0),
        )
        .unwrap();
        let suspects: Vec<_> = list(&shown["suspects"])
            .iter()
            .map(|own| (number(&own["night"]), text(&own["symptom"])))
            .collect();
        assert_eq!(suspects, [(40.0, "held_out")]);
    }
    let spoilt = sandbox.fit_campaign("season.h5 campaign.toml", 3);
    assert!(
        spoilt["converged"] == false && text(&spoilt["problems"][0]).contains("bad/waterfall.npy")
    );
    assert!(sandbox.read("fit/report.html").contains("The nights fail their checks"));
    let id = &text(&spoilt["campaign"]["nights"][40]["id"])[..12];
    assert_eq!(
        sandbox.fit_campaign(&format!("season.h5 campaign.toml --without {id}"), 0)["latents"],
        sound["latents"]
    );
    sandbox.line("campaign merge clean.h5 season.h5 --without bad/waterfall.npy", 0);
    assert_eq!(
        sandbox.fit_campaign("clean.h5 campaign.toml", 0)["log_evidence"],
        sound["log_evidence"]
    );
    sandbox.refuses_line("campaign show clean.h5 --without nothing", &["names 0 nights"]);

    // The priors of the globals are not in the terms, and any engine will do.
    let sd = number(&sound["latents"]["depth"]["sd"]);
    for engine in ["nuts", "laplace", "nested"] {
        let other = sandbox.fit_campaign(
            &format!(
                "clean.h5 campaign.toml --engine {engine} --set latents.depth.prior=uniform(0,2)"
            ),
            0,
        );
        assert!((number(&other["latents"]["depth"]["sd"]) / sd - 1.0).abs() < 0.1, "{engine}");
    }
    let floored =
        sandbox.fit_campaign("clean.h5 campaign.toml --set campaign.floors.depth=50mK", 3);
    assert!(text(&floored["problems"][0]).contains("systematic floor"));
}

#[test]
fn one_night_has_the_posterior_and_evidence_of_a_run() {
    let sandbox = Sandbox::new();
    sandbox.variant(&[("noise = { sigma", "flagging = { model = \"threshold\", above = 5800 }\naveraging = { time = \"40 s\", channels = 2 }\nnoise = { sigma")], "");
    for (file, format, name) in [("campaign.toml", "npy", "npy"), ("own.toml", "rhino", "hdf5")] {
        sandbox.line(&format!("simulate {file} --format {format} --out {name}"), 0);
        let data = format!("{name}/waterfall.{name}");
        let run = sandbox.fit(&[file, "--data", &data]);
        sandbox.line(&format!("campaign add {name}.h5 {file} --data {data}"), 0);
        let own = sandbox.fit_campaign(&format!("{name}.h5 {file}"), 0);
        close("evidence", &numbers(&own["log_evidence"]), &numbers(&run["log_evidence"]), 1e-9);
        for (latent, key) in
            [("depth", "mean"), ("depth", "sd"), ("foreground", "mean"), ("foreground", "sd")]
        {
            close(
                latent,
                &numbers(&own["latents"][latent][key]),
                &numbers(&run["latents"][latent][key]),
                1e-7,
            );
        }
    }
    // The fingerprint is of the values, and not of the file.
    sandbox.refuses_line("campaign add npy.h5 campaign.toml --data hdf5", &["count twice"]);
}

#[test]
fn another_model_is_refused_by_name_and_a_refusal_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate campaign.toml --count 4 --out n", 0);
    let add = |archive: &str, file: &str, night: usize| {
        format!("campaign add {archive} {file} --data n/waterfall-0000{night}.npy")
    };
    sandbox.line(&add("a.h5", "campaign.toml", 0), 0);
    let before = std::fs::read(sandbox.path("a.h5")).unwrap();
    for (setting, words) in [
        (
            "twin.global_signal.centre=76MHz",
            "`twin.global_signal.centre` was 75000000, and is now 76000000",
        ),
        ("twin.noise.sigma=2", "`twin.noise.sigma`"),
        ("grid.freq.to=101MHz", "`grid.freq`"),
        ("latents.air.prior=normal(3,0.6)", "the prior of `air`"),
        ("latents.air.scope=global", "list of globals"),
        ("campaign.templates.other=x", "`campaign.templates.other` was not given"),
    ] {
        sandbox.refuses_line(
            &format!("{} --set {setting}", add("a.h5", "campaign.toml", 1)),
            &["another model", words],
        );
        sandbox.refuses_line(
            &format!("campaign fit a.h5 campaign.toml --set {setting}"),
            &["another model", words],
        );
    }
    sandbox.write("short.csv", "1,2\n3,4\n");
    sandbox.refuses_line(
        &format!("{} short.csv", add("a.h5", "campaign.toml", 1)),
        &["short.csv", "2 x 2"],
    );
    sandbox.refuses_line(
        &format!("{} n/waterfall-00001.npy", add("a.h5", "campaign.toml", 1)),
        &["count twice"],
    );
    sandbox.refuses_line(&add("campaign.toml", "campaign.toml", 1), &["not a campaign archive"]);
    sandbox.refuses_line(&add("missing/a.h5", "campaign.toml", 1), &["folder is missing"]);
    sandbox.line(&format!("{} --set twin.noise.sigma=2", add("other.h5", "campaign.toml", 1)), 0);
    sandbox.refuses_line("campaign merge a.h5 other.h5", &["another model"]);
    sandbox.refuses_line("campaign merge a.h5 a.h5", &["count twice"]);
    assert_eq!(std::fs::read(sandbox.path("a.h5")).unwrap(), before);

    // Spelling, the seed, a global's prior and a value that a latent replaces are not the model.
    sandbox.variant(
        &[
            ("\"75 MHz\"", "75e6"),
            ("20270301", "5"),
            ("normal(0, 1)", "uniform(0, 2)"),
            ("0.5 K", "0.1 K"),
            ("2*pi*freq", "2 * pi * freq"),
        ],
        "",
    );
    sandbox.line(&add("b.h5", "own.toml", 1), 0);
    assert!(sandbox.line("campaign merge a.h5 b.h5", 0).contains("now holds 2"));

    // A file counts by its contents, unless each night records it as an input.
    let table = |value: &str| sandbox.write("gain.txt", format!("{value}\n").repeat(128));
    for (more, archive) in [("", "c.h5"), ("inputs = { bandpass = \"gain.txt\" }", "d.h5")] {
        sandbox.variant(
            &[("noise = { sigma", "bandpass = { file = \"gain.txt\" }\nnoise = { sigma")],
            more,
        );
        table("1.0");
        sandbox.line(&add(archive, "own.toml", 0), 0);
        table("1.00000001");
        sandbox.line(&add(archive, "own.toml", 1), if more.is_empty() { 2 } else { 0 });
    }
    sandbox.refuses_line(&add("d.h5", "own.toml", 2), &["same `bandpass`"]);
    sandbox.line(&format!("{} --allow-shared-inputs", add("d.h5", "own.toml", 2)), 0);
}

#[test]
fn a_ripple_too_faint_for_one_night_shows_in_all() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate campaign.toml --count 30 --out n --set twin.ground_pickup={coupling=\"0.001*(1+sin(2*pi*freq/12.5e6))\",t_ground=40}", 0);
    sandbox.line("campaign add a.h5 campaign.toml --data n", 0);
    let summary = sandbox.fit_campaign("a.h5 campaign.toml", 3);
    assert!(list(&summary["campaign"]["suspects"]).is_empty());
    assert!(
        text(&summary["problems"][0]).contains("share the pattern `ripple`"),
        "{}",
        summary["problems"]
    );
}

#[test]
fn a_drift_is_followed_and_its_spread_and_time_scale_are_inferred() {
    let sandbox = Sandbox::new();
    let air =
        "air = { into = \"atmosphere.t_atm\", prior = \"normal(3, 0.5)\", scope = \"per_night\" }";
    let drift = "spread = { prior = \"log_uniform(0.05, 5)\" }\nmemory = { prior = \"log_uniform(1, 25)\" }\n\
                 air = { into = \"atmosphere.t_atm\", prior = \"normal(3, spread)\", scope = \"linked\", tau = \"memory\" }";
    sandbox.variant(&[(air, drift), ("count = 32", "count = 4")], "");
    sandbox.line("simulate own.toml --count 80 --out n", 0);
    sandbox.line("campaign add a.h5 own.toml --data n --time 10", 0);
    let summary = sandbox.fit_campaign("a.h5 own.toml", 0);
    assert_recovers(&summary, &[TRUTH[0], TRUTH[1], ("spread", &[0.5]), ("memory", &[5.0])]);
    // A night's mean, less that of the first, shows its air to 0.06 K.
    let level = |night: usize| {
        sandbox.npy(&format!("n/waterfall-{night:05}.npy")).iter().sum::<f64>() / 512.0
    };
    let smoothed = numbers(&summary["campaign"]["smoothed"]["air"]["mean"]);
    assert!(
        (1..80).all(|night| (smoothed[night] - smoothed[0] - level(night) + level(0)).abs() < 0.05)
    );
    assert!(sandbox.line("campaign show a.h5 own.toml", 0).contains("No night is suspect"));
    sandbox.line("simulate own.toml --seed 4 --out more", 0);
    sandbox.refuses_line(
        "campaign add a.h5 own.toml --data more --time 12",
        &["the time of", "00002"],
    );
    sandbox.refuses_line("campaign add a.h5 own.toml --data more", &["every night or none"]);
    sandbox.refuses_line(
        "check own.toml --set latents.air.scope=per_night",
        &["latents.air.tau", "linked"],
    );
}

#[test]
fn a_nonlinear_twin_needs_a_basis_and_radiometer_noise_a_reference() {
    let sandbox = Sandbox::new();
    let centre = (
        "[latents]",
        "[latents]\ncentre = { into = \"global_signal.centre\", prior = \"uniform(70 MHz, 80 MHz)\" }",
    );
    let radiometer =
        ("{ sigma = \"1 K\" }", "{ channel_width = \"400 kHz\", integration_time = \"10 s\" }");
    sandbox.variant(&[radiometer], "");
    sandbox.line("simulate own.toml --count 12 --out n", 0);
    sandbox.refuses_line("campaign add a.h5 own.toml --data n", &["freeze_noise = true"]);
    sandbox.variant(&[radiometer], "freeze_noise = true");
    sandbox.line("campaign add a.h5 own.toml --data n", 0);
    assert_recovers(&sandbox.fit_campaign("a.h5 own.toml", 0), &TRUTH);

    sandbox.variant(&[radiometer, centre], "");
    sandbox
        .refuses_line("campaign add b.h5 own.toml --data n", &["not linear", "[campaign.basis]"]);
    sandbox.variant(&[radiometer, centre], "basis.support = { centre = [\"70 MHz\", \"80 MHz\"], depth = [0, 1], foreground = [-200, 2600] }");
    sandbox.line("campaign add b.h5 own.toml --data n/waterfall-00003.npy", 0);
    sandbox.line("campaign add b.h5 own.toml --data n --skip-known", 0);
    assert_recovers(
        &sandbox.fit_campaign("b.h5 own.toml", 0),
        &[TRUTH[0], TRUTH[1], ("centre", &[75e6])],
    );
    sandbox.refuses_line(
        "campaign add c.h5 own.toml --data n --set twin.averaging={channels=2}",
        &["rheplicant process"],
    );
}

#[test]
fn a_night_that_saturates_the_digitiser_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate tour.toml --count 2 --out n", 0);
    sandbox.line("campaign add a.h5 tour.toml --data n", 0);
    sandbox.line("simulate tour.toml --set twin.adc.n_bits=9 --out loud", 0);
    sandbox.refuses_line(
        "campaign add b.h5 tour.toml --set twin.adc.n_bits=9 --data loud",
        &["saturates", "flag"],
    );
}

#[test]
fn a_twin_that_is_wrong_within_its_basis_fails_the_fit() {
    let sandbox = Sandbox::new();
    let centre = "[latents]\ncentre = { into = \"global_signal.centre\", prior = \"uniform(70 MHz, 80 MHz)\" }";
    let support = "basis.support = { centre = [\"70 MHz\", \"80 MHz\"], depth = [0, 1], foreground = [-200, 2600] }";
    // Each night alone is too noisy to show that the trough is too wide, and then quiet enough.
    for (sigma, count, words) in [
        ("50 mK", 100, "the best fit cannot give"),
        ("5 mK", 10, "10 of the 10 nights are suspect"),
    ] {
        let changes = [("[latents]", centre), ("count = 32", "count = 2"), ("1 K", sigma)];
        sandbox.variant(&changes, support);
        let wide = "--set twin.global_signal.width=5.5MHz";
        sandbox.line(&format!("simulate own.toml --count {count} --out n --force {wide}"), 0);
        sandbox.line(&format!("campaign add {count}.h5 own.toml --data n"), 0);
        let summary = sandbox.fit_campaign(&format!("{count}.h5 own.toml --engine map"), 3);
        assert!(text(&summary["problems"][0]).contains(words), "{}", summary["problems"]);
        assert!(sandbox.line(&format!("campaign show {count}.h5 own.toml"), 0).contains(words));
    }
}

#[test]
fn a_folder_gives_only_the_nights_that_simulate_wrote() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate campaign.toml --count 3 --out n", 0);
    std::fs::rename(sandbox.path("n/waterfall-00002.npy"), sandbox.path("n/waterfall-flags.npy"))
        .unwrap();
    assert!(sandbox.line("campaign add a.h5 campaign.toml --data n", 0).contains("Added 2 nights"));
    sandbox.refuses_line("campaign add b.h5 campaign.toml --data n --time nan", &["its time"]);
}

#[test]
fn another_site_is_another_model_but_another_start_is_not() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate campaign.toml --count 2 --out n", 0);
    let add = |night: usize, site: &str| {
        format!(
            "campaign add a.h5 campaign.toml --data n/waterfall-0000{night}.npy --set site={site}"
        )
    };
    sandbox.line(&add(0, "{latitude=53,lst_hours=1}"), 0);
    sandbox.refuses_line(&add(1, "{latitude=-53,lst_hours=1}"), &["`site.latitude` was 53"]);
    sandbox.line(&add(1, "{latitude=53,lst_hours=2}"), 0);
}

#[test]
fn nights_in_one_call_cannot_give_a_nuisance_two_priors() {
    let sandbox = Sandbox::new();
    let air = "air = { into = \"atmosphere.t_atm\", prior = \"normal(3, 0.5)\"";
    let timed = "air = { bind = { \"atmosphere.t_atm\" = \"mean(air)\" }, size = \"time\", prior = \"normal(3 + t/100, 0.5)\"";
    sandbox.variant(&[(air, timed), ("count = 32", "count = 4")], "");
    for (seed, step) in [(1, 10), (2, 20)] {
        let options = format!("--format rhino --seed {seed} --set grid.time.step={step}s");
        sandbox.line(&format!("simulate own.toml {options} --out {step}"), 0);
    }
    sandbox.refuses_line("campaign add a.h5 own.toml --data 10 20", &["the prior of `air`"]);
}

#[test]
#[ignore = "needs a Python in $RHEPLICANT_PYTHON"]
fn ten_times_the_nights_take_little_more_memory() {
    let sandbox = Sandbox::new();
    let script = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let [few, many] = ["100", "1000"].map(|count| {
        sandbox.line(&format!("simulate campaign.toml --count {count} --out {count}"), 0);
        let python = std::env::var_os("RHEPLICANT_PYTHON").expect("set RHEPLICANT_PYTHON");
        let output = std::process::Command::new(python)
            .args(["-c", script, env!("CARGO_BIN_EXE_rheplicant"), "campaign", "add"])
            .args([&format!("{count}.h5"), "campaign.toml", "--data", count])
            .env("RAYON_NUM_THREADS", "2")
            .current_dir(sandbox.0.path())
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().unwrap()
    });
    assert!(many < 1.2 * few, "{few} and {many}");
}
