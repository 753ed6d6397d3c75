//! Runs the Rust examples of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal),* $(,)?) => {
        $(#[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {})*
    };
}

pages! {
    readme: "../README.md",
    data_files: "../docs/data-files.md",
    tour: "../docs/tour.md",
    writing_operators: "../docs/writing-operators.md",
    operators: "../docs/operators.md",
    engines: "../docs/engines.md",
    field_priors: "../docs/field-priors.md",
    latent_gaussian: "../docs/latent-gaussian.md",
    samplers: "../docs/samplers.md",
    evidence: "../docs/evidence.md",
    long_runs: "../docs/long-runs.md",
    modules: "../docs/modules.md",
    checks: "../docs/checks.md",
    surrogates: "../docs/surrogates.md",
    calibration: "../docs/calibration.md",
    campaigns: "../docs/campaigns.md",
    results: "../docs/results.md",
    sky: "../docs/sky.md",
    sky_files: "../docs/maps-and-beams.md",
    gpu: "../docs/gpu.md",
    processing: "../docs/processing.md",
    gaussian_processes: "../docs/gaussian-processes.md",
    projectors: "../docs/projectors.md",
}
