//! Inputs that could give a plausible wrong number. Each must give the right one, or be refused.

use crate::support::*;

/// A flat spectrum of 6 channels, whose level is the one latent.
const FLAT: &str = r#"
[grid]
time = { step = "2 s", count = 16 }
freq = { from = "60 MHz", to = "85 MHz", count = 6 }
[twin]
foregrounds = { amplitude = 1000, spectral_index = 0, ref_freq = "70 MHz" }
noise = { sigma = 2 }
[latents]
a = { into = "foregrounds.amplitude", prior = "normal(0, 1e6)" }
[fit]
without = ["noise"]
"#;

fn flat() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("flat.toml", FLAT);
    sandbox
}

fn with<'a>(start: &[&'a str], settings: &[&'a str]) -> Vec<&'a str> {
    start.iter().copied().chain(settings.iter().flat_map(|setting| ["--set", setting])).collect()
}

fn statistic(summary: &serde_json::Value, latent: &str, name: &str) -> f64 {
    numbers(&summary["latents"][latent][name])[0]
}

#[track_caller]
fn assert_recovers(summary: &serde_json::Value, latent: &str, truth: f64) {
    let [mean, sd] = ["mean", "sd"].map(|name| statistic(summary, latent, name));
    assert!((mean - truth).abs() < 4.5 * sd, "{latent} is {mean} +- {sd}, not {truth}");
}

/// The sd of 4000 independent draws is within 5% of the true one, at 4.5 standard errors.
#[track_caller]
fn assert_sd(summary: &serde_json::Value, expected: f64) {
    let sd = statistic(summary, "a", "sd");
    assert!((sd / expected - 1.0).abs() < 0.05, "{sd} is not {expected}");
}

#[test]
fn a_search_among_many_peaks_finds_the_best_or_says_that_it_may_not_have() {
    let sandbox = flat();
    let cable = [
        "grid.freq.count=128",
        "grid.time.count=1",
        "grid.switch=['antenna']",
        "twin.noise_wave={t_unc=200,gamma_rec={re=0.1}}",
        "twin.noise_wave.gamma_src={antenna={impedance=100,cable.length=8}}",
        "latents={l={into='noise_wave.gamma_src.antenna.cable.length',prior='uniform(1, 30)'}}",
    ];
    for seed in ["1", "2", "3", "4"] {
        assert_recovers(&sandbox.fit(&with(&["flat.toml", "--seed", seed], &cable)), "l", 8.0);
    }
    for engine in ["map", "laplace", "nuts"] {
        let few = [&cable[..], &["fit.map.starts=4"]].concat();
        let outcome = sandbox.call(&with(&["run", "flat.toml", "--engine", engine], &few));
        assert!(outcome.status == 3 && outcome.stdout.contains("of 4 starts reached the best"));
    }
}

#[test]
fn values_that_go_by_position_are_refused_beside_a_table_out_of_order() {
    let sandbox = flat();
    sandbox.write("down.csv", "freq [MHz],value,bp\n80,500,0.5\n70,900,0.9\n60,1000,1\n");
    sandbox.write("flags.csv", "1,0,0\n");
    let start = ["run", "flat.toml", "--data", "down.csv", "--set", "grid={}"];
    for setting in [
        "twin.bandpass={file='down.csv',column='bp'}",
        "twin.bandpass=[0.5,0.9,1]",
        "data.flags='flags.csv'",
    ] {
        sandbox.refuses(&with(&start, &[setting]), &["by position", "down.csv"]);
    }
    let outcome = sandbox.call(&start);
    assert!(outcome.status == 0 && outcome.stdout.contains("not used: `bp`"));
}

#[test]
fn the_site_and_the_ambient_temperature_are_refused_beside_samples_out_of_order() {
    let sandbox = flat();
    sandbox.write("back.csv", "time [s],freq [MHz],value\n4,70,1\n2,70,1\n0,70,1\n");
    let start = ["run", "flat.toml", "--data", "back.csv", "--set", "grid={}"];
    for setting in ["grid.temperature=[280,290,300]", "site={lst_hours=[1,2,3]}"] {
        sandbox.refuses(&with(&start, &[setting]), &["by position", "back.csv"]);
    }
}

#[test]
fn an_ambient_temperature_in_celsius_or_given_twice_is_refused() {
    let (sandbox, start) = (flat(), ["run", "flat.toml"]);
    sandbox.refuses(&with(&start, &["grid.temperature=20"]), &["grid.temperature", "Celsius"]);
    let twice = ["grid.temperature=290", "environment.temperature=300"];
    sandbox.refuses(&with(&start, &twice), &["grid.temperature", "[environment]"]);
}

#[test]
fn a_gap_is_refused_by_what_counts_steps() {
    let sandbox = flat();
    sandbox.write("gap.csv", "time [s],freq [MHz],value\n0,70,1\n2,70,1\n6,70,1\n8,70,1\n");
    let start = ["run", "flat.toml", "--data", "gap.csv", "--set", "grid={}"];
    let cycle = ["grid.switch=['antenna','load']", "twin.cal_loads.load=300"];
    sandbox.refuses(&with(&start, &cycle), &["gap", "`switch` column"]);
    sandbox.refuses(&with(&start, &["fit.correlation={along='time',ar1=0.5}"]), &["gap"]);
}

#[test]
fn the_noise_level_is_counted_once_and_in_its_own_unit() {
    let sandbox = flat();
    sandbox.write("mk.csv", "freq [MHz],value [mK],sigma\n60,1000,10\n70,1000,10\n");
    assert_sd(
        &sandbox.fit(&with(&["flat.toml", "--data", "mk.csv"], &["grid={}"])),
        0.01 / 2f64.sqrt(),
    );

    sandbox.write("two.csv", "freq [MHz],value\n60,1\n70,1\n");
    sandbox.write("covariance.csv", "0.04,0.01\n0.01,0.04\n");
    let start = ["run", "flat.toml", "--data", "two.csv", "--set", "grid={}"];
    let covariance = "fit.correlation={along='freq',covariance='covariance.csv'}";
    assert_sd(&sandbox.fit(&with(&start[1..], &[covariance])), 0.025f64.sqrt());
    sandbox.refuses(&with(&start, &[covariance, "fit.sigma=1"]), &["whole noise"]);
    sandbox.refuses(
        &with(&start, &["fit.correlation={along='freq',matrix='covariance.csv'}"]),
        &["diagonal"],
    );
}

#[test]
fn flags_for_samples_apply_to_simulated_data() {
    let sandbox = flat();
    sandbox.write("most.csv", "0\n".to_owned() + &"1\n".repeat(15));
    assert_sd(&sandbox.fit(&with(&["flat.toml"], &["data.flags='most.csv'"])), 2.0 / 6f64.sqrt());
    sandbox.write("all.csv", "1\n".repeat(16));
    sandbox.refuses(&with(&["run", "flat.toml"], &["data.flags='all.csv'"]), &["not flagged"]);
}

#[test]
fn a_forecast_needs_a_stated_point_and_fixed_priors() {
    let (sandbox, start) = (flat(), ["forecast", "flat.toml"]);
    sandbox.refuses(
        &with(&start, &["latents.s.prior='half_normal(10)'", "fit.sigma='s'"]),
        &["`init`"],
    );
    let tiers = "latents={m={prior='normal(0,9)',init=1},a={into='foregrounds.amplitude'}}";
    sandbox.refuses(&with(&start, &[tiers, "latents.a.prior='normal(m, 1)'"]), &["hierarchical"]);
}

#[test]
fn impossible_values_and_misplaced_keys_are_refused() {
    let sandbox = Sandbox::new();
    for (setting, part) in [
        ("twin.antenna_loss={efficiency=97,t_physical=290}", "percentage"),
        ("twin.noise_wave.gamma_src.hot.cable.loss=3", "decibels"),
        ("twin.noise_wave.gamma_src.hot={re=1,im=1}", "magnitude"),
        ("twin.noise={sigma=-1}", "negative"),
        ("latents.s={into='noise.sigma',prior='half_normal(9)'}", "remove `into`"),
        ("latents.c={into='global_signal.centre',prior='log_normal(78 MHz, 0.1)'}", "ln(78 MHz)"),
        ("fit={without=['noise'],engine='auto',blocks=[{latents=['t_rx']}]}", "own blocks"),
    ] {
        sandbox.refuses(&with(&["run", "tour.toml"], &[setting]), &[part]);
    }
}

#[test]
fn a_prior_that_mostly_saturates_the_digitiser_is_no_degeneracy() {
    let settings = [
        "twin.adc={scale=1,n_bits=12}",
        "latents.a.prior='uniform(0, 50000)'",
        "latents.b={into='foregrounds.spectral_index',prior='normal(0, 0.3)'}",
    ];
    assert_recovers(&flat().fit(&with(&["flat.toml"], &settings)), "a", 1000.0);
}

#[test]
fn a_power_of_the_time_has_a_gradient_at_the_first_sample() {
    for (twin, formula) in [("(t/30)^1.5", "(t/30)^p"), ("sqrt(t/1.5)", "sqrt(t/p)")] {
        let settings = [
            format!("twin.gain='1 + 0.1*{twin}'"),
            format!("latents.p={{prior='uniform(0.5, 3)',bind.gain.gain='1 + 0.1*{formula}'}}"),
        ];
        assert_recovers(
            &flat().fit(&with(&["flat.toml"], &[&settings[0], &settings[1]])),
            "p",
            1.5,
        );
    }
}
