//! The command under `mpirun`.
#![cfg(feature = "mpi")]

use std::process::{Command, Output};

use crate::support::*;

const BINARY: &str = env!("CARGO_BIN_EXE_rheplicant");

/// `timeout` turns a hang into the status 124.
fn mpirun(sandbox: &Sandbox, args: &[&str]) -> Output {
    let mut command = Command::new("timeout");
    command.args(["120", "mpirun", "--allow-run-as-root", "--oversubscribe"]).args(args);
    // The ranks are all on this machine, and need no network.
    command.envs([("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_pml", "ob1")]);
    command.env("OMPI_MCA_mpi_yield_when_idle", "1");
    command.current_dir(sandbox.path("")).output().unwrap()
}

fn on(ranks: usize, sandbox: &Sandbox, args: &[&str]) -> Output {
    mpirun(sandbox, &[&["-n", &ranks.to_string(), BINARY], args].concat())
}

fn files(sandbox: &Sandbox, folder: &str) -> Vec<Vec<u8>> {
    let mut paths: Vec<_> = std::fs::read_dir(sandbox.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn one_two_and_four_ranks_write_the_same_files() {
    let sandbox = Sandbox::new();
    let slice = "fit.nested={replacement='slice', live=200}";
    for args in [
        &["run", "joint.toml"][..],
        &["run", "edges.toml", "--engine", "nested"],
        &["run", "foreground.toml", "--engine", "nested", "--set", slice],
        &["simulate", "tour.toml", "--count", "7"],
    ] {
        let [one, two, four] = [1, 2, 4].map(|ranks| {
            let output = on(ranks, &sandbox, &[args, &["--out", "out"]].concat());
            assert!(output.status.success(), "{args:?} on {ranks}: {output:?}");
            let written = files(&sandbox, "out");
            std::fs::remove_dir_all(sandbox.path("out")).unwrap();
            (written, output.stdout)
        });
        assert!(one == two && one == four, "{args:?}");
    }
}

#[test]
fn a_run_stopped_on_some_ranks_resumes_on_others() {
    let sandbox = Sandbox::new();
    for settings in [
        "fit={without=['noise'], thin=20}",
        "fit={without=['noise'], engine='nested', nested.live=2000}",
    ] {
        let args =
            |more: &[&'static str]| [&["run", "edges.toml", "--set", settings], more].concat();
        assert_eq!(sandbox.call(&args(&["--out", "whole", "--force"])).status, 0);
        let stopped = on(2, &sandbox, &args(&["--out", "parts", "--force", "--time-limit", "0.1"]));
        assert_eq!(stopped.status.code(), Some(130), "{stopped:?}");
        assert!(on(3, &sandbox, &args(&["--out", "parts", "--resume"])).status.success());
        assert!(files(&sandbox, "parts") == files(&sandbox, "whole"));
    }
}

#[test]
fn a_failing_rank_ends_the_job_with_its_error() {
    let sandbox = Sandbox::new();
    let rank = |more: &[&'static str]| {
        [&["-n", "1", BINARY, "run", "joint.toml", "--out", "out"], more].concat()
    };
    for (fault, message) in
        [(["--data", "missing.npy"], "missing.npy"), (["--seed", "5"], "differs from the first")]
    {
        let output = mpirun(&sandbox, &[rank(&[]), vec![":"], rank(&fault)].concat());
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && text.contains("rank 1") && text.contains(message),
            "{output:?}"
        );
        assert!(!sandbox.path("out/summary.json").exists());
    }
}
