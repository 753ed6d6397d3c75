//! `rheplicant train`, and the experiments that use what it writes.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn succeed(sandbox: &Sandbox, command: &str) {
    let outcome = sandbox.call(&command.split(' ').collect::<Vec<_>>());
    assert_eq!(outcome.status, 0, "{command}\n{}{}", outcome.stdout, outcome.stderr);
}

/// Trains into the folder `net`, and returns the exit status and `training.json`.
#[track_caller]
fn train(sandbox: &Sandbox, file: &str, settings: &[&str]) -> (i32, Value) {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    let args: Vec<_> =
        ["train", file, "--out", "net", "--force"].into_iter().chain(settings).collect();
    let outcome = sandbox.call(&args);
    assert_ne!(outcome.status, 2, "{}", outcome.stderr);
    println!("{}", outcome.stdout);
    (outcome.status, read_json(&sandbox.path("net/training.json")))
}

#[test]
fn the_example_learns_its_ripple_from_the_waterfall_alone() {
    let (sandbox, quiet) = (Sandbox::new(), "--set twin.noise.sigma=0");
    succeed(&sandbox, "simulate surrogate.toml --out night");
    succeed(&sandbox, &format!("simulate surrogate.toml --out truth {quiet}"));
    // The twin that trains has never heard of the ripple.
    let blind = "train surrogate.toml --data night/waterfall.npy --set twin.bandpass=1 --out net";
    succeed(&sandbox, blind);
    let weights = "--set twin.bandpass.weights=net/weights.bpk";
    succeed(&sandbox, &format!("simulate surrogate.toml --out learnt {quiet} {weights}"));
    let [truth, learnt] =
        ["truth", "learnt"].map(|name| sandbox.npy(&format!("{name}/waterfall.npy")));
    let squares = learnt.iter().zip(&truth).map(|(a, b)| (a / b - 1.0).powi(2));
    let rms = (squares.sum::<f64>() / truth.len() as f64).sqrt();
    println!("the bandpass is learnt to {rms:.3e} RMS");
    assert!(rms < 1e-3);
    close("a new process", &learnt, &sandbox.npy("net/prediction.npy"), 1e-14);

    let bytes = || std::fs::read(sandbox.path("net/weights.bpk")).unwrap();
    let (first, again) = (bytes(), blind.split(' ').collect::<Vec<_>>());
    sandbox.refuses(&again, &["--force"]);
    let forced = [&again[..], &["--force"]].concat();
    assert_eq!(sandbox.call_with(&forced, &[("RAYON_NUM_THREADS", "1")]).status, 0);
    assert!(first == bytes());
}

#[test]
fn an_emulated_signal_gives_the_exact_models_posterior() {
    let sandbox = Sandbox::new();
    let (status, training) = train(&sandbox, "emulator.toml", &[]);
    assert_eq!(status, 0);
    assert!(number(&training["measures"]["shift"]) < 0.2);
    succeed(&sandbox, "simulate emulator.toml --out night");
    let common = ["emulator.toml", "--data", "night/waterfall.npy", "--set", "fit.draws=5000"];
    let weights = ["--set", "twin.global_signal.weights=net/weights.bpk"];
    let (exact, emulated) = (sandbox.fit(&common), sandbox.fit(&[&common[..], &weights].concat()));
    for (name, want) in entries(&exact["latents"]) {
        let [got, want] = [&emulated["latents"][name], want]
            .map(|latent| ["mean", "sd", "ess_bulk"].map(|key| number(&latent[key])));
        let (shift, error) = ((got[0] - want[0]) / want[1], (1.0 / got[2] + 1.0 / want[2]).sqrt());
        println!("{name}: {shift:+.3} sd, with a Monte Carlo error of {error:.3}");
        assert!(shift.abs() < 0.2 && error < 0.04, "{name}");
    }
    let simulate = [&["simulate", "emulator.toml"], &weights[..]].concat();
    for (setting, parts) in [
        ("twin.global_signal.depth=0.9", &["depth is 0.9", "0.2 to 0.8"][..]),
        ("grid.freq.count=32", &["the grid", "trained on"]),
        ("twin.global_signal.flattening=7", &["unknown key `flattening`"]),
    ] {
        sandbox.refuses(&[&simulate[..], &["--set", setting]].concat(), parts);
    }
}

#[test]
fn a_network_can_stand_on_an_empty_node_or_for_a_load() {
    let sandbox = Sandbox::new();
    let source = ["train.level=390", "train.scale=10", "train.steps=1000"];
    for node in ["cal_loads.hot", "ground_pickup"] {
        let (status, _) = train(
            &sandbox,
            "surrogate.toml",
            &[&source[..], &[&format!("train.node={node}")]].concat(),
        );
        let weights =
            format!("--set twin.{node}={{weights='net/weights.bpk'}} --set twin.noise.sigma=0");
        succeed(&sandbox, &format!("simulate surrogate.toml --out night --force {weights}"));
        close(node, &sandbox.npy("night/waterfall.npy"), &sandbox.npy("net/prediction.npy"), 1e-14);
        assert!(status == 0 || node == "ground_pickup");
    }
}

#[test]
fn a_diverged_or_poor_network_is_written_with_status_3() {
    let sandbox = Sandbox::new();
    let (status, training) =
        train(&sandbox, "surrogate.toml", &["train.rate=50", "train.steps=200"]);
    assert_eq!((status, text(&training["history"]["stop"])), (3, "diverged"));
    succeed(&sandbox, "check surrogate.toml --set twin.bandpass.weights=net/weights.bpk");
    for file in ["surrogate.toml", "emulator.toml"] {
        let (status, training) = train(&sandbox, file, &["train.steps=5"]);
        assert_eq!((status, &training["accurate"]), (3, &false.into()));
    }
}

#[test]
fn bad_training_sections_are_refused_at_their_place() {
    let sandbox = Sandbox::new();
    sandbox.refuses(&["train", "tour.toml"], &["no [train] section"]);
    for (file, setting, parts) in [
        ("surrogate", "train.step=5", &["did you mean `steps`"][..]),
        ("surrogate", "train.node=bandpas", &["train.node", "did you mean `bandpass`"]),
        ("surrogate", "train.node=astro_sum", &["train.node", "junction"]),
        ("surrogate", "train.node=global_signal", &["`level` is missing"]),
        ("surrogate", "train.rate=0", &["train.rate", "above zero"]),
        ("surrogate", "train.validation=0.999", &["train.validation", "64 rows"]),
        ("surrogate", "train.network.width=0", &["train.network.width"]),
        ("surrogate", "train.inputs=[]", &["number of inputs"]),
        ("surrogate", "train.inputs={ data = [0, 100] }", &["data is", "0 to 100"]),
        ("surrogate", "train.effect=source", &["train.effect", "`gain`"]),
        ("surrogate", "train.simulations=10", &["train.simulations", "`emulate`"]),
        ("surrogate", "fit.without=[]", &["without"]),
        ("surrogate", "twin.bandpass.weights=tour.toml", &["tour.toml", "not a file of weights"]),
        ("emulator", "train.emulate.centre=[70, 80]", &["train.emulate.centre", "MHz"]),
        ("emulator", "train.emulate.depth=[1, 0]", &["train.emulate.depth", "low end first"]),
        ("emulator", "train.emulate.dept=[0, 1]", &["did you mean `depth`"]),
        ("emulator", "train.simulations=1e12", &["train.simulations"]),
    ] {
        sandbox.refuses(&["train", &format!("{file}.toml"), "--set", setting], parts);
    }
    assert!(std::fs::read_dir(sandbox.path("runs")).unwrap().next().is_none());
}

#[test]
fn the_manuals_training_sections_train() {
    let (sandbox, page) = (Sandbox::new(), root().join("docs/surrogates.md"));
    let page = std::fs::read_to_string(page).unwrap();
    let blocks: Vec<_> = page.split("```toml\n# Added to ").skip(1).collect();
    assert_eq!(blocks.len(), 2);
    for block in blocks {
        let (file, block) = block.split_once("\n[train]\n").unwrap();
        let lines = block.lines().take_while(|line| *line != "```");
        let settings: Vec<_> = lines.map(|line| format!("train.{line}")).collect();
        assert_eq!(
            train(&sandbox, file, &settings.iter().map(String::as_str).collect::<Vec<_>>()).0,
            0
        );
    }
}

#[test]
fn training_sees_the_raw_data_and_not_their_processing() {
    let (sandbox, calibration) = (Sandbox::new(), "twin.apply_cal.gain=2");
    let args = ["train", "surrogate.toml", "--set", calibration];
    sandbox.refuses(&args, &["apply_cal", "fit.without"]);
    let measures = |file, settings: &[&str]| {
        let settings = [&["train.steps=20"][..], settings].concat();
        train(&sandbox, file, &settings).1["measures"].clone()
    };
    let without = [calibration, "fit.without=['noise','apply_cal']"];
    assert_eq!(measures("surrogate.toml", &without), measures("surrogate.toml", &[]));
    let processed = [calibration, "twin.averaging.channels=2"];
    assert_eq!(measures("emulator.toml", &processed), measures("emulator.toml", &[]));
}
