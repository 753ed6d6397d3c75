//! Checkpoints: a run that is stopped, killed or out of disk continues to the same bits.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rheplicant::{Array, Key, Simulator};
use rheplicant_infer::{
    Auto, Block, Checkpoints, Driver, Dynamic, Engine, Error, Hmc, Importance, Laplace, Map,
    Metropolis, Model, Nested, NoiseModel, Nuts, Plan, Posterior, Prior, Replacement, Vi,
};

use crate::support::*;

fn model(seed: u64, width: f64) -> Model {
    let (twin, state) = noisy_tour([16, 2]);
    let data = Simulator::new(&twin, &state).unwrap().run(Key::new(seed)).unwrap();
    Model::builder(twin, &state)
        .observe(data, NoiseModel::of_stage("noise"))
        .free("noise_wave.t_rx", Prior::normal(100.0, width))
        .free("foregrounds.spectral_index", Prior::uniform(2.0, 3.0))
        .build()
        .unwrap()
}

fn bits(posterior: &Posterior) -> (Vec<Array>, String) {
    let draws = posterior.sites().iter().map(|site| posterior.draws(&site.name).unwrap());
    (draws.collect(), format!("{:?}", posterior.summary()))
}

/// Runs until the driver has asked `limit` times whether to stop, and says how often it asked.
fn attempt(
    engine: &dyn Engine,
    model: &Model,
    folder: &Path,
    limit: usize,
) -> (Result<Posterior, Error>, usize) {
    let (asked, key) = (Arc::new(AtomicUsize::new(0)), Key::new(1));
    let counter = asked.clone();
    let driver = Driver::from(key)
        .with_checkpoints(Checkpoints::open(folder, model, &"settings", key).unwrap())
        .with_stop(move || counter.fetch_add(1, Relaxed) >= limit);
    (engine.fit(model, &driver), asked.load(Relaxed))
}

#[test]
fn every_long_engine_resumes_to_the_same_bits_on_any_threads() {
    let (model, nuts) = (model(1, 100.0), Nuts { draws: 300, thin: 2, ..Nuts::default() });
    let dynamic = Some(Dynamic { ess: 2000.0, ..Dynamic::default() });
    let plan = Plan {
        nuts: Nuts { draws: 100, ..Nuts::default() },
        ..Plan::new([Block::new(["noise_wave.t_rx"]), Block::new(["foregrounds.spectral_index"])])
    };
    let engines: [(&str, &(dyn Engine + Sync)); 11] = [
        ("plan", &plan),
        ("de_mczs", &Metropolis { draws: 500, ..Metropolis::default() }),
        ("evolution", &Map::evolving()),
        ("importance", &Importance::default()),
        ("nuts", &nuts),
        ("auto", &Auto::default()),
        ("hmc", &Hmc { draws: 100, thin: 3, ..Hmc::default() }),
        ("vi", &Vi { draws: 4, ..Vi::default() }),
        ("laplace", &Laplace { draws: 4, ..Laplace::default() }),
        ("dynamic", &Nested { dynamic, ..Nested::default() }),
        (
            "slice",
            &Nested {
                replacement: Replacement::Slice,
                live: Some(100),
                collapse: false,
                ..Nested::default()
            },
        ),
    ];
    let pools = [1, 4].map(|n| rayon::ThreadPoolBuilder::new().num_threads(n).build().unwrap());
    for (name, engine) in engines {
        let folder = tempfile::tempdir().unwrap();
        let (whole, steps) =
            pools[0].install(|| attempt(engine, &model, &folder.path().join("whole"), usize::MAX));
        let whole = bits(&whole.unwrap());
        for tenths in [1, 3, 5] {
            let saved = folder.path().join(tenths.to_string());
            let (stopped, _) =
                pools[1].install(|| attempt(engine, &model, &saved, steps * tenths / 10));
            assert_eq!(stopped.err(), Some(Error::Stopped), "{name}");
            let (resumed, _) =
                pools[tenths % 3 % 2].install(|| attempt(engine, &model, &saved, usize::MAX));
            assert!(bits(&resumed.unwrap()) == whole, "{name}, stopped at {tenths} tenths");
        }
    }
}

#[test]
fn a_checkpoint_saves_the_work_and_is_refused_when_changed_or_damaged() {
    let (folder, own, key) = (tempfile::tempdir().unwrap(), model(1, 100.0), Key::new(1));
    let (folder, nuts) = (folder.path(), Nuts { chains: 1, draws: 5000, ..Nuts::default() });
    assert!(attempt(&nuts, &own, folder, 5000).0.is_err());
    assert!(attempt(&nuts, &own, folder, usize::MAX).1 < 1500);

    refused(
        Checkpoints::open(folder, &model(2, 100.0), &"settings", key),
        &["the data has changed"],
    );
    refused(Checkpoints::open(folder, &model(1, 101.0), &"settings", key), &["the model"]);
    refused(Checkpoints::open(folder, &own, &"others", key), &["a setting"]);
    refused(Checkpoints::open(folder, &own, &"settings", Key::new(2)), &["the seed"]);

    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let largest = files.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let (intact, mut stream) = (std::fs::read(&largest).unwrap(), Key::new(3).stream());
    for truncate in [false, true, false, true] {
        let (mut bytes, at) = (intact.clone(), (stream.uniform() * intact.len() as f64) as usize);
        bytes[at] ^= 4;
        std::fs::write(&largest, &bytes[..if truncate { at } else { intact.len() }]).unwrap();
        refused(attempt(&nuts, &own, folder, usize::MAX).0, &["damaged", "remove that file"]);
    }
}

const LONG: [&str; 6] = [
    "foreground.toml",
    "--set",
    "fit.thin=30",
    "--set",
    "fit.engine=nuts",
    "--checkpoint-every=0.02",
];

/// Starts the command from a shell, after the shell's own `setup`.
fn start(sandbox: &Sandbox, setup: &str, args: &[&str]) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_rheplicant")]);
    shell
        .args(args)
        .current_dir(sandbox.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn results(sandbox: &Sandbox, folder: &str) -> Vec<(std::ffi::OsString, Vec<u8>)> {
    let entries = std::fs::read_dir(sandbox.path(folder)).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect();
    files.sort();
    files
}

fn run<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["run"], &LONG[..], more].concat()
}

#[test]
#[cfg(unix)]
fn a_process_that_is_killed_again_and_again_ends_with_the_same_files() {
    let (sandbox, mut stream) = (Sandbox::new(), Key::new(4).stream());
    let nested = [
        "run",
        "edges.toml",
        "--engine",
        "nested",
        "--set",
        "fit.nested.live=1500",
        "--checkpoint-every=0.02",
    ];
    for (number, args) in [run(&[]), nested.to_vec()].iter().enumerate() {
        let [whole, broken] = ["whole", "broken"].map(|name| format!("{name}{number}"));
        assert_eq!(sandbox.call(&[args, &["--out", &whole][..]].concat()).status, 0);
        let mut kills = 0;
        while !sandbox.path(&broken).join("summary.json").exists()
            || sandbox.path(&broken).join("checkpoints/run.state").exists()
        {
            let mut child =
                start(&sandbox, "", &[args, &["--out", &broken, "--resume"][..]].concat());
            // The waits grow, so that a slow machine also gets to the end.
            std::thread::sleep(Duration::from_secs_f64(stream.uniform() * 0.02 * f64::from(kills)));
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
            kills += 1;
        }
        for name in ["summary.json", "posterior.nc", "report.html"] {
            let [a, b] = [&whole, &broken]
                .map(|folder| std::fs::read(sandbox.path(folder).join(name)).unwrap());
            assert!(a == b, "{name} differs after {kills} kills");
        }
    }
}

#[test]
#[cfg(unix)]
fn a_full_disk_or_ctrl_c_leaves_a_checkpoint_to_resume() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.call(&run(&["--out", "whole"])).status, 0);
    // No file may pass 100 blocks, which the growing checkpoint soon does.
    let full = start(&sandbox, "trap '' XFSZ; ulimit -f 100;", &run(&["--out", "full"]))
        .wait_with_output()
        .unwrap();
    let message = String::from_utf8_lossy(&full.stderr);
    assert!(full.status.code() == Some(2) && message.contains("make room"), "{message}");
    assert!(
        results(&sandbox, "full/checkpoints")
            .iter()
            .all(|(name, _)| name.to_string_lossy().ends_with(".state"))
    );
    sandbox.refuses(&run(&["--out", "full"]), &["unfinished", "--resume", "--force"]);
    sandbox.refuses(&run(&["--out", "full", "--resume", "--set", "fit.draws=999"]), &["a setting"]);
    sandbox.refuses(
        &run(&["--out", "full", "--resume", "--set", "twin.noise.sigma=3"]),
        &["the data"],
    );
    assert_eq!(sandbox.call(&run(&["--out", "full", "--resume"])).status, 0);
    assert!(results(&sandbox, "full") == results(&sandbox, "whole"));
    sandbox.refuses(&run(&["--out", "full", "--resume"]), &["has finished"]);

    sandbox.refuses(&run(&["--resume"]), &["no folder", "--out"]);
    let endless = run(&["--set", "fit.thin=10000"]);
    let child = start(&sandbox, "", &endless);
    while !sandbox.path("runs/foreground-001/checkpoints/run.state").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    sandbox.refuses(&[&endless[..], &["--resume"]].concat(), &["another run is using"]);
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(130)
            && String::from_utf8_lossy(&output.stderr).contains("--resume")
    );
    assert_eq!(
        sandbox.call(&[&endless[..], &["--resume", "--time-limit", "0.05"]].concat()).status,
        130
    );
}

#[test]
fn training_resumes_to_the_same_weights() {
    let sandbox = Sandbox::new();
    let train = |more: &[&'static str]| [&["train", "surrogate.toml"], more].concat();
    let status = sandbox.call(&train(&["--out", "whole"])).status;
    let mut limit = 0.01;
    while !sandbox.path("parts/checkpoints/run.state").exists() {
        let outcome = sandbox.call(
            &[&train(&["--out", "parts", "--time-limit"])[..], &[&limit.to_string()]].concat(),
        );
        assert_eq!(outcome.status, 130, "{}", outcome.stderr);
        limit *= 1.5;
    }
    sandbox
        .refuses(&train(&["--out", "parts", "--resume", "--set", "twin.noise.sigma=3"]), &["task"]);
    assert_eq!(sandbox.call(&train(&["--out", "parts", "--resume"])).status, status);
    assert_eq!(sandbox.read("parts/training.json"), sandbox.read("whole/training.json"));
    assert_eq!(sandbox.npy("parts/prediction.npy"), sandbox.npy("whole/prediction.npy"));
}

#[test]
fn a_saved_posterior_reloads_with_its_axes_and_its_verdict() {
    let matrix = rheplicant_infer::Latent::new(Prior::normal(0.0, 1.0)).shape([2, 3]);
    let target = rheplicant_infer::Custom::builder()
        .latent("z/last", Prior::uniform(0.0, 1.0))
        .latent("a matrix", matrix)
        .with_gradient(|x, gradient| {
            gradient.fill(1.0);
            x.iter().sum()
        })
        .build()
        .unwrap();
    let cut = Nested { stop: vec![rheplicant_infer::Stop::Iterations(5)], ..Nested::default() };
    let engines: [&dyn Engine; 3] =
        [&Nuts { chains: 9, draws: 5, ..Nuts::default() }, &cut, &Map::default()];
    let (folder, mut stream) = (tempfile::tempdir().unwrap(), Key::new(5).stream());
    let path = folder.path().join("posterior.nc");
    for engine in engines {
        let saved = engine.fit(&target, &Key::new(1).into()).unwrap();
        saved.write_netcdf(&path).unwrap();
        let read = Posterior::read_netcdf(&path).unwrap();
        assert_eq!(
            (read.sites(), read.shape(), bits(&read).0),
            (saved.sites(), saved.shape(), bits(&saved).0)
        );
        assert_eq!(
            (read.log_evidence, read.statistic("diverging")),
            (saved.log_evidence, saved.statistic("diverging"))
        );
        assert_eq!(read.summary().to_string(), saved.summary().to_string());
    }
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..(stream.uniform() * 0.5 * bytes.len() as f64) as usize])
        .unwrap();
    refused(Posterior::read_netcdf(&path), &["cannot read", "posterior.nc"]);
}
