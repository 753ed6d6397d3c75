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

#[test]
fn one_two_and_four_ranks_write_the_same_archive_and_fit() {
    let sandbox = Sandbox::new();
    // On two ranks there are more nights than they take on at a time, and on four the last are uneven.
    sandbox.line("simulate campaign.toml --count 131 --out n --set grid.time.count=2", 0);
    let basis = "campaign.basis.support={depth=[0,1],foreground=[-200,2600]}";
    for (tier, setting) in [("exact", "seed=1"), ("basis", basis)] {
        let [one, two, four] = [1, 2, 4].map(|ranks| {
            let name = format!("{tier}-{ranks}.h5");
            let own = [&name, "campaign.toml", "--set", "grid.time.count=2", "--set", setting];
            let added =
                on(ranks, &sandbox, &[&["campaign", "add"], &own[..], &["--data", "n"]].concat());
            assert!(String::from_utf8_lossy(&added.stdout).contains("now holds 131"), "{added:?}");
            let fit = (tier == "exact").then(|| {
                let more = ["--engine", "nuts", "--out", "fit", "--force"];
                let fitted = on(ranks, &sandbox, &[&["campaign", "fit"], &own[..], &more].concat());
                assert!(fitted.status.success(), "{fitted:?}");
                sandbox.read("fit/summary.json")
            });
            (std::fs::read(sandbox.path(&name)).unwrap(), fit)
        });
        assert!(one == two && one == four, "{tier}");
    }
}

#[test]
fn a_bad_night_or_another_model_on_one_rank_adds_nothing() {
    let sandbox = Sandbox::new();
    sandbox.line("simulate campaign.toml --count 4 --out n", 0);
    let rank = |more: &[&'static str]| {
        [&["-n", "1", BINARY, "campaign", "add", "a.h5", "campaign.toml", "--data", "n"], more]
            .concat()
    };
    // The second rank has the last of these nights.
    let missing = ["bad/waterfall.npy", "missing.npy"];
    sandbox.line("simulate campaign.toml --seed 1 --out bad", 0);
    for (first, second, message) in [
        (rank(&[]), rank(&["--set", "twin.noise.sigma=2"]), "differs from the first"),
        (rank(&[]), rank(&missing[..1]), "differs from the first"),
        (rank(&missing), rank(&missing), "missing.npy"),
    ] {
        let output = mpirun(&sandbox, &[first, vec![":"], second].concat());
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && text.contains(message), "{output:?}");
        assert!(!sandbox.path("a.h5").exists());
    }
}
