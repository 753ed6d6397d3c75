//! Reference cases, comparisons, and the twins that several tests share.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use burn::module::Module;
use rheplicant::{
    Array, Assembly, At, Execution, Field, Grid, Operator, Parameter, State, Switch, device,
    linspace, var,
};
use rheplicant_infer::{ModelBuilder, NoiseModel, Prior, Statistics, Summary};
use rheplicant_radio::*;
use serde_json::Value;

pub const WAVES: [&str; 4] = ["t_unc", "t_cos", "t_sin", "t_rx"];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A file or folder of the public data.
pub fn public_path(name: &str) -> PathBuf {
    let folder = PathBuf::from(std::env::var_os("RHEPLICANT_DATA").expect("set RHEPLICANT_DATA"));
    folder.join(name).canonicalize().unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// A Python that has the packages which read our results.
pub fn python() -> Command {
    Command::new(std::env::var_os("RHEPLICANT_PYTHON").expect("set RHEPLICANT_PYTHON"))
}

pub fn reference(name: &str) -> Value {
    let folder = std::env::var_os("RHEPLICANT_REFERENCE")
        .map_or(root().join("tests/reference"), PathBuf::from);
    read_json(&folder.join(format!("{name}.json")))
}

/// A sample file or folder, by the path that a reference case gives.
pub fn reference_sample(name: &Value) -> PathBuf {
    let folder = std::env::var_os("RHEPLICANT_REFERENCE");
    folder.map_or(root().join("tests/reference"), PathBuf::from).join("radio").join(text(name))
}

pub fn read_json(path: &Path) -> Value {
    let text =
        std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_str(&text).unwrap()
}

/// Every way to run a model in this build.
pub fn executions() -> Vec<Execution> {
    let devices = std::iter::once(device::cpu()).chain(device::ndarray().ok());
    let gpu = cfg!(feature = "wgpu").then(|| device::gpu().unwrap());
    std::iter::once(Execution::Compiled).chain(devices.map(Execution::OpByOp)).chain(gpu).collect()
}

/// The numbers of a JSON value, flattened, in either of the reference files' forms.
pub fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::Object(array) => numbers(&array["data"]),
        Value::String(text) => vec![text.parse().unwrap()],
        Value::Bool(flag) => vec![f64::from(*flag)],
        other => vec![other.as_f64().unwrap_or(f64::NAN)],
    }
}

pub fn number(value: &Value) -> f64 {
    let all = numbers(value);
    assert!(all.len() == 1 && !value.is_null(), "not a number: {value}");
    all[0]
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let entries = value.as_object().unwrap_or_else(|| panic!("not an object: {value}"));
    entries.iter()
}

pub fn dims(value: &Value) -> Vec<usize> {
    match value {
        Value::Object(array) => numbers(&array["shape"]).iter().map(|&len| len as usize).collect(),
        Value::Array(items) => [vec![items.len()], dims(&items[0])].concat(),
        _ => Vec::new(),
    }
}

pub fn array(value: &Value) -> Array {
    let values = numbers(value);
    let columns = dims(value).last().copied().unwrap_or(1);
    Array::new([values.len() / columns, columns], values).unwrap()
}

/// A list is a spectrum. A matrix lies along the axes on which it is longer than 1.
pub fn field(value: &Value) -> Field {
    if dims(value).len() == 1 { Field::per_channel(numbers(value)) } else { array(value).into() }
}

/// Asserts that no difference exceeds `rtol` times the largest expected value.
#[track_caller]
pub fn close(what: impl Display, got: &[f64], want: &[f64], rtol: f64) {
    assert_eq!(got.len(), want.len(), "{what}: lengths differ");
    let scale = want.iter().filter(|w| w.is_finite()).fold(0.0, |largest, w| w.abs().max(largest));
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        let agrees =
            got == want || (got - want).abs() <= rtol * scale || (got.is_nan() && want.is_nan());
        assert!(agrees, "{what}[{index}]: got {got}, want {want}, on a scale of {scale:e}");
    }
}

/// Asserts an error whose message holds each of `parts`.
#[track_caller]
pub fn refused<T>(result: Result<T, impl Display>, parts: &[&str]) {
    let Err(error) = result else { panic!("no error, but expected one with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "`{message}` lacks one of {parts:?}");
}

/// Every mean in a `summary.json`.
pub fn means(summary: &Value) -> Vec<f64> {
    entries(&summary["latents"]).flat_map(|(_, latent)| numbers(&latent["mean"])).collect()
}

pub fn elements(summary: &Summary) -> Vec<Statistics> {
    summary.latents.values().flatten().copied().collect()
}

/// Asserts convergence, and means and widths within 4.5 Monte Carlo errors of the true ones.
#[track_caller]
pub fn matches_moments(what: impl Display, summary: &Summary, mean: &[f64], sd: &[f64]) {
    assert!(summary.converged(), "{what}: {summary}");
    let found = elements(summary);
    assert_eq!(found.len(), mean.len());
    for (index, s) in found.iter().enumerate() {
        assert!(
            (s.mean - mean[index]).abs() < 4.5 * s.mcse_mean,
            "{what}: mean {index} should be {}: {s:?}",
            mean[index]
        );
        assert!(
            (s.sd - sd[index]).abs() < 4.5 * s.mcse_sd,
            "{what}: sd {index} should be {}: {s:?}",
            sd[index]
        );
    }
}

/// The switch position that a reference case numbers so.
pub fn position(index: usize) -> String {
    if index == 0 { ANTENNA.into() } else { format!("load{index}") }
}

pub fn switched(state: State, indices: &Value) -> rheplicant::Result<State> {
    state.with_switch(
        None,
        Switch::new(numbers(indices).iter().map(|&index| position(index as usize))),
    )
}

/// Noise waves from an object with the reference files' parameter names.
pub fn noise_wave(p: &Value) -> NoiseWave {
    let (re, im) = (array(&p["gamma_src_re"]), array(&p["gamma_src_im"]));
    let rows = re.values().chunks(re.shape()[1]).zip(im.values().chunks(re.shape()[1])).enumerate();
    let receiver = NoiseWave::new(Gamma::new(field(&p["gamma_rec_re"]), field(&p["gamma_rec_im"])));
    rows.fold(receiver, |waves, (index, (re, im))| {
        waves.source(position(index), Gamma::new(Field::per_channel(re), Field::per_channel(im)))
    })
    .t_unc(field(&p["t_unc"]))
    .t_cos(field(&p["t_cos"]))
    .t_sin(field(&p["t_sin"]))
    .t_rx(field(&p["t_rx"]))
}

/// The noiseless tour, from the `twin` object of an inference case.
pub fn tour(p: &Value) -> (Assembly, State) {
    let n = |key: &str| number(&p[key]);
    let stages: [At; 8] = [
        GlobalSignal::gaussian(n("signal_depth"), n("signal_centre_hz"), n("signal_width_hz"))
            .into(),
        Foreground::power_law(n("fg_amplitude"), n("fg_index"), n("fg_ref_freq_hz")).into(),
        BeamSpill::new(n("sky_fraction"), n("t_ground")).into(),
        AntennaLoss::new(n("efficiency"), n("t_physical")).into(),
        noise_wave(p).into(),
        Bandpass::new(field(&p["bandpass"])).into(),
        Gain::new(Field::per_sample(numbers(&p["gain"]))).into(),
        Adc::new(n("adc_scale"), n("adc_bits") as u32).into(),
    ];
    let loads = numbers(&p["t_loads"])
        .into_iter()
        .zip(1..)
        .map(|(t_load, index)| CalLoad::new(position(index), t_load).into());
    let grid = Grid::new(numbers(&p["time_s"]), numbers(&p["freq_hz"])).unwrap();
    (
        assemble(stages.into_iter().chain(loads)).unwrap(),
        switched(State::new(&grid), &p["switch"]).unwrap(),
    )
}

/// A twin like the tour's on any grid, with noise of 0.5 in its output.
pub fn noisy_tour([samples, channels]: [usize; 2]) -> (Assembly, State) {
    let grid = grid(samples, channels);
    let waves = NoiseWave::new(Gamma::resistive(45.0))
        .source(ANTENNA, Gamma::open().cable(2.0, 0.92))
        .source("ambient", Gamma::resistive(10.0))
        .source("hot", Gamma::resistive(0.0).cable(0.4, 0.98))
        .source("diode", Gamma::resistive(150.0).cable(1.1, 0.95))
        .t_unc(grid.over_band(|x| 250.0 + 20.0 * x))
        .t_cos(grid.over_band(|x| 30.0 * x.cos()))
        .t_sin(grid.over_band(|x| 8.0 * x * x - 40.0))
        .t_rx(grid.over_band(|x| 290.0 + 5.0 * x));
    let twin = assemble![
        GlobalSignal::gaussian(0.5, 75e6, 5e6),
        Foreground::power_law(2500.0, 2.55, 70e6),
        CalLoad::new("ambient", 300.0),
        CalLoad::new("hot", 400.0),
        CalLoad::new("diode", 1200.0),
        waves,
        Gain::new(grid.over_time(|t| 1.0 + 0.02 * t.sin())),
        Noise::new(2.0),
        Adc::new(0.25, 12),
    ];
    (twin.unwrap(), State::new(&grid).cycle([ANTENNA, "ambient", "hot", "diode"]))
}

/// Declares that twin's noise waves and foreground.
pub fn tour_latents(model: ModelBuilder) -> ModelBuilder {
    let model =
        WAVES.iter().fold(model, |model, name| declare(model, name, Prior::normal(0.0, 400.0)));
    let model = declare(model, "fg_log_amp", Prior::normal(2400f64.ln(), 0.5));
    declare(model, "fg_beta", Prior::normal(2.5, 0.3))
}

/// Declares one of the tour's usual latents.
pub fn declare(model: ModelBuilder, name: &str, prior: Prior) -> ModelBuilder {
    let model = model.latent(name, prior);
    match name {
        "fg_log_amp" => model.bind("foregrounds.amplitude", var(name).exp()),
        "fg_beta" => model.bind("foregrounds.spectral_index", var(name)),
        _ => model.bind(&format!("noise_wave.{name}"), var(name)),
    }
}

pub fn noise_model(noise: &Value) -> NoiseModel {
    match noise.get("sigma") {
        Some(sigma) => NoiseModel::homoscedastic(field(sigma)),
        None => NoiseModel::radiometer(
            number(&noise["channel_width"]),
            number(&noise["integration_time"]),
        )
        .floor(noise["floor"].as_f64().unwrap_or(0.0)),
    }
}

pub fn flagged(noise: NoiseModel, flags: &Value) -> NoiseModel {
    if flags.is_null() {
        return noise;
    }
    let flags = array(flags);
    noise.flagged(rheplicant::Mask::from_fn(flags.shape(), |t, n| flags.at(t, n) != 0.0))
}

pub fn grid(samples: usize, channels: usize) -> Grid {
    Grid::new(linspace(0.0, 10.0, samples), linspace(60e6, 85e6, channels)).unwrap()
}

/// A source that is its own parameter.
#[derive(Module, Debug)]
pub struct Level {
    pub level: Parameter,
}

impl Level {
    pub fn new(level: impl Into<Parameter>) -> Self {
        Self { level: level.into() }
    }
}

impl Operator for Level {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(self.level.field())
    }
}

/// A scratch folder in which to run the command.
pub struct Sandbox(pub tempfile::TempDir);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// It starts with a copy of each example experiment.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for example in std::fs::read_dir(root().join("examples")).unwrap().flatten() {
            std::fs::copy(example.path(), sandbox.0.path().join(example.file_name())).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn call(&self, args: &[&str]) -> Outcome {
        self.call_with(args, &[])
    }

    pub fn call_with(&self, args: &[&str], environment: &[(&str, &str)]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rheplicant"));
        let output = command
            .args(args)
            .envs(environment.iter().copied())
            .current_dir(self.0.path())
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().expect("killed by a signal"), stdout, stderr }
    }

    /// Runs a fit that must converge, and returns its `summary.json`.
    #[track_caller]
    pub fn fit(&self, args: &[&str]) -> Value {
        let outcome = self.call(&[&["run", "--out", "fit", "--force"], args].concat());
        assert_eq!(outcome.status, 0, "{args:?}\n{}{}", outcome.stdout, outcome.stderr);
        read_json(&self.path("fit/summary.json"))
    }

    /// Asserts exit status 2, with each of `parts` in the message.
    #[track_caller]
    pub fn refuses(&self, args: &[&str], parts: &[&str]) {
        let Outcome { status, stderr, .. } = self.call(args);
        assert!(
            status == 2 && parts.iter().all(|part| stderr.contains(part)),
            "{args:?} gave {status}, and should name {parts:?}:\n{stderr}"
        );
    }

    pub fn npy(&self, name: &str) -> Vec<f64> {
        npyz::NpyFile::new(std::fs::File::open(self.path(name)).unwrap())
            .unwrap()
            .into_vec()
            .unwrap()
    }
}
