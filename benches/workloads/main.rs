//! Times the benchmark workloads through the public API, and prints one line of JSON.
//!
//!     cargo bench --bench workloads -- WORKLOAD [N_TIME N_FREQ]
//!
//! The work and the fields are those of `peers/time_reference.py`. `first_s` is the first result,
//! with all tracing and compiling; `warm_s` is the median after it; `peak_mib` is the most memory
//! that the process held. `RHEPLICANT_DEVICE=gpu` selects the GPU, and needs `--features wgpu`.

mod campaign;
mod custom;
mod fields;
mod gp;
mod posteriordb;
mod samplers;
mod sky;
mod tour;
mod train;
mod twins;
mod vi;

use std::time::Instant;

use rheplicant::{Execution, device};
use rheplicant_infer::{Auto, Nuts};
use serde_json::{Value, json};
use tour::Tour;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn device_name() -> String {
    std::env::var("RHEPLICANT_DEVICE").unwrap_or("cpu".into())
}

fn execution() -> Result<Execution> {
    match &*device_name() {
        "cpu" => Ok(Execution::Compiled),
        "gpu" => Ok(device::gpu()?),
        other => Err(format!("RHEPLICANT_DEVICE is `{other}`; it must be cpu or gpu").into()),
    }
}

/// Times `job`, which does its work `repeats` times. Its first run counts from `start`.
fn clock(start: Instant, repeats: usize, mut job: impl FnMut() -> Result<()>) -> Result<Value> {
    job()?;
    let (first, mut runs) = (start.elapsed().as_secs_f64(), Vec::new());
    while runs.len() < 3 && runs.iter().sum::<f64>() < 10.0 || runs.iter().sum::<f64>() < 1.0 {
        let start = Instant::now();
        job()?;
        runs.push(start.elapsed().as_secs_f64());
    }
    runs.sort_by(f64::total_cmp);
    Ok(json!({ "first_s": first, "warm_s": runs[runs.len() / 2] / repeats as f64 }))
}

/// `times`, with the effective draws for each second.
fn efficiency(mut times: Value, posterior: &rheplicant_infer::Posterior) -> Value {
    let summary = posterior.summary();
    let ess = summary
        .latents
        .values()
        .flatten()
        .map(|element| element.ess_bulk)
        .fold(f64::INFINITY, f64::min);
    times["min_bulk_ess"] = ess.into();
    times["warm_ess_per_s"] = times["warm_s"].as_f64().map(|seconds| ess / seconds).into();
    times["converged"] = summary.converged().into();
    times
}

/// The most memory that the process has held, where the system tells.
fn peak_mib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: f64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .trim()
        .strip_suffix(" kB")?
        .parse()
        .ok()?;
    Some(kib / 1024.0)
}

fn main() -> Result<()> {
    let usage =
        "usage: workloads WORKLOAD [N_TIME N_FREQ]; docs/performance.md lists the workloads";
    // Cargo adds `--bench` to the arguments.
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let (workload, size) = match &args[..] {
        [] => ("gradient", [64, 8]),
        [workload] => (&**workload, [64, 8]),
        [workload, samples, channels] => (&**workload, [samples.parse()?, channels.parse()?]),
        _ => return Err(usage.into()),
    };
    let nuts = Nuts { warmup: Some(1000), ..Nuts::default() };
    let times = match workload {
        "forward" => tour::forward(size, 1),
        "forward_batch" => tour::forward(size, tour::BATCH as u64),
        "gradient_batch" => tour::gradients(size),
        "gradient" => tour::gradient(size),
        "custom" => custom::time(size),
        "draws" => tour::draws(size),
        "nuts" => tour::sample(size, 4, false, &nuts),
        "joint" => tour::sample(size, 7, true, &Auto { nuts, ..Auto::default() }),
        "vi" | "vi_full" => vi::time(size, workload == "vi_full"),
        "drift" => sky::drift(size),
        "regions" => sky::regions(size),
        "quadrature" | "synthesis" => sky::transform(size, workload == "synthesis"),
        "campaign" => campaign::time(size),
        "inla" => fields::inla(size),
        "plume" => gp::plume(),
        "markov" => gp::markov(size[0]),
        "train" => train::step(size),
        "evidence" | "evidence_jax" => samplers::evidence(),
        name if posteriordb::NAMES.iter().any(|known| known.0 == name) => samplers::nuts(name),
        name if twins::NAMES.contains(&name) => twins::gradient(name, size),
        _ => Err(usage.into()),
    }?;
    let mut line = json!({ "workload": workload, "size": size, "device": device_name(), "adapter": execution()?.to_string() });
    times.as_object().into_iter().flatten().for_each(|(key, value)| line[key] = value.clone());
    line["peak_mib"] = peak_mib().into();
    println!("{line}");
    Ok(())
}
