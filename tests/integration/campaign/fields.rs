//! Priors on a whole field, in a campaign.

use crate::support::*;

const EXPERIMENT: &str = r#"seed = 3
grid = { time = { step = "10 s", count = 4 }, freq = { from = "50 MHz", to = "100 MHz", count = 24 } }
twin = { atmosphere.t_atm = "10 + 2*sin(3*x)", noise.sigma = 1 }
fit.without = ["noise"]

[campaign]

[latents]
"#;

fn declare_sky(sandbox: &Sandbox, before: &str, sky: &str) {
    let latents = format!("{before}\nsky = {{ into = \"atmosphere.t_atm\", {sky} }}\n");
    sandbox.write("own.toml", EXPERIMENT.to_owned() + &latents);
}

fn with_night() -> Sandbox {
    let sandbox = Sandbox::new();
    declare_sky(&sandbox, "", "prior = 'normal(10, 5)'");
    sandbox.line("simulate own.toml --out n", 0);
    sandbox
}

#[test]
fn one_night_under_a_field_prior_has_the_posterior_of_a_run() {
    let sandbox = with_night();
    let amplitude = "amp = { prior = 'log_uniform(0.3, 30)' }";
    let cases = [
        ("", "kind = 'matern', length = '20 MHz', mean = 10, weight = 0.3", "exact"),
        ("", "kind = 'gp', kernel = '4*matern52(20 MHz)', mean = 10", "exact"),
        (amplitude, "kind = 'gp', kernel = 'amp^2*matern52(20 MHz)', mean = 10", "inla"),
        ("", "kind = 'maxent', weight = 1", "map"),
    ];
    for (index, (before, prior, engine)) in cases.into_iter().enumerate() {
        declare_sky(&sandbox, before, &format!("prior = {{ {prior} }}"));
        let run = sandbox.fit(&["own.toml", "--data", "n/waterfall.npy", "--engine", engine]);
        sandbox.line(&format!("campaign add {index}.h5 own.toml --data n"), 0);
        let own = sandbox.fit_campaign(&format!("{index}.h5 own.toml --engine {engine}"), 0);
        let keys: &[_] = match engine {
            "map" => &["/latents/sky/mean"],
            _ => &["/latents/sky/mean", "/latents/sky/sd", "/log_evidence"],
        };
        for key in keys {
            let [got, want] = [&own, &run].map(|summary| numbers(summary.pointer(key).unwrap()));
            close(format!("{prior}: {key}"), &got, &want, 1e-4);
        }
        assert_eq!(own["log_evidence"].is_null(), run["log_evidence"].is_null());
        // The stored rows are not data.
        assert!(!sandbox.read("fit/summary.json").contains("for each datum"));
    }
}

#[test]
fn a_weight_left_to_the_data_and_a_nuisance_field_are_refused() {
    let sandbox = with_night();
    sandbox.line("campaign add a.h5 own.toml --data n", 0);
    for prior in [
        "kind = 'tv'",
        "kind = 'sparse', weight = 'morozov'",
        "kind = 'maxent'",
        "kind = 'matern', length = '20 MHz', mean = 10, weight = 'evidence'",
    ] {
        declare_sky(&sandbox, "", &format!("prior = {{ {prior} }}"));
        for command in ["campaign fit a.h5 own.toml", "campaign show a.h5 own.toml"] {
            sandbox.refuses_line(command, &["latents.sky.prior", "give `weight` as a number"]);
        }
    }
    sandbox.refuses_line("check own.toml", &["give `weight` as a number"]);

    let (amplitude, smooth) = (
        "amp = { prior = 'log_uniform(0.3, 30)' }",
        "prior = { kind = 'gp', kernel = 'amp^2*matern52(20 MHz)' }",
    );
    for (scope, words) in
        [("scope = 'per_night'", "normal prior"), ("scope = 'linked', tau = 3", "normal(mean, sd)")]
    {
        declare_sky(&sandbox, amplitude, &format!("{smooth}, {scope}"));
        sandbox.refuses_line("campaign add b.h5 own.toml --data n", &["latents.sky", words]);
    }
}
