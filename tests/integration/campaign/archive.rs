//! The archive, which is a user's only copy.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rheplicant::Key;
use rheplicant_campaign::*;
use rheplicant_infer::{Posterior, Values};

use super::basis::{nightly, observe, point, settings, with_air};
use super::cases::{Case, bag};
use crate::support::*;

fn small() -> (Factorization, Archive) {
    let (parts, stream) = (bag([2, 1]), &mut Key::new(1).stream());
    let mut archive = Archive::new(parts.layout());
    for id in ["a", "b", "a"] {
        let case = Case::new(stream, [2, 1]);
        let night =
            case.night(id).label("nuit \"é\"\n\0").input("beam", "1").time(0.1 + stream.normal());
        archive
            .add(case.term(&parts, &night), Allow { duplicate: true, shared_inputs: true })
            .unwrap();
    }
    archive.notes.insert("site".into(), "Jodrell".into());
    (parts, archive)
}

#[test]
fn an_archive_comes_back_bit_for_bit() {
    let (sandbox, (parts, archive)) = (Sandbox::new(), small());
    let path = sandbox.path("season.json");
    archive.write(&path).unwrap();
    refused(archive.write(&path), &["exists already"]);
    let copy = Archive::read(&path).unwrap();
    assert_eq!(
        (copy.entries(), &copy.notes, copy.layout()),
        (archive.entries(), &archive.notes, archive.layout())
    );
    let total =
        |archive| Memory::open(archive, &parts, None).unwrap().marginal(&Values::new()).unwrap();
    assert_eq!(total(copy.clone()), total(archive));
    refused(Memory::open(copy, &bag([3, 1]), None), &["another model", "1 x 2", "1 x 3"]);
    Archive::new(parts.layout()).write(sandbox.path("empty.h5")).unwrap();
    assert!(Archive::read(sandbox.path("empty.h5")).unwrap().entries().is_empty());

    let (model, at, stream) = (with_air(), point(0.6, 2.5, 74e6), &mut Key::new(2).stream());
    let linked = Factorization::of(&model)
        .unwrap()
        .linked("air", Transition::ornstein_uhlenbeck(4.0, 0.4).about(3.0));
    for (name, parts) in [("bag.h5", nightly(&model)), ("chain.h5", linked.build().unwrap())] {
        let basis = Basis::new(&model, &parts, &settings()).unwrap();
        let (compressor, mut memory) =
            (Compressor::reduced(&basis).unwrap(), Memory::with_basis(&basis).unwrap());
        for _ in 0..3 {
            let term = compressor.compress(&observe(&model, &at, stream).2).unwrap();
            // As ranks send it.
            memory
                .remember(serde_json::from_str(&serde_json::to_string(&term).unwrap()).unwrap())
                .unwrap();
        }
        memory.archive().write(sandbox.path(name)).unwrap();
        let copy = Archive::read(sandbox.path(name)).unwrap();
        assert_eq!(copy.entries(), memory.archive().entries());
        refused(Memory::open(copy.clone(), &parts, None), &["needs the model"]);
        assert_eq!(
            Memory::open(copy, &parts, Some(&model)).unwrap().log_likelihood(&at),
            memory.log_likelihood(&at)
        );
    }
}

#[test]
fn a_flipped_bit_or_a_cut_anywhere_is_refused() {
    let sandbox = Sandbox::new();
    small().1.write(sandbox.path("good.h5")).unwrap();
    let (bytes, path) = (std::fs::read(sandbox.path("good.h5")).unwrap(), sandbox.path("bad.h5"));
    let is_refused = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        matches!(Archive::read(&path), Err(Error::Damaged { .. } | Error::File { .. }))
    };
    assert!(!is_refused(&bytes) && is_refused(&[&bytes[..], &[0]].concat()));
    // Every bit of the seal's text, and one bit of every seventh byte.
    for bit in (0..1200).chain((1200..8 * bytes.len()).step_by(57)) {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(is_refused(&flipped), "bit {bit}");
    }
    assert!((0..bytes.len()).rev().step_by(23).chain(0..200).all(|len| is_refused(&bytes[..len])));
    // A damaged archive is not replaced either, since it may yet be mended.
    refused(Archive::update(&path, |_| Ok(small().1)), &["bad.h5", "damaged"]);
    assert_eq!(std::fs::read(&path).unwrap(), &bytes[..199]);
    let mut later = bytes.clone();
    later["RHEPLICANT campaign archive\nformat_version ".len()] = b'7';
    sandbox.write("later.h5", later);
    refused(Archive::read(sandbox.path("later.h5")), &["format version 7", "later release"]);
}

fn add(sandbox: &Sandbox, archive: &str, nights: impl IntoIterator<Item = usize>) -> Child {
    Command::new(env!("CARGO_BIN_EXE_rheplicant"))
        .args(["campaign", "add", archive, "campaign.toml", "--set", "grid.time.count=2", "--data"])
        .args(nights.into_iter().map(|night| format!("nights/waterfall-{night:05}.npy")))
        .current_dir(sandbox.0.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn with_nights(count: usize) -> Sandbox {
    let (sandbox, count) = (Sandbox::new(), count.to_string());
    let args = [
        "simulate",
        "campaign.toml",
        "--set",
        "grid.time.count=2",
        "--out",
        "nights",
        "--count",
        &count,
    ];
    assert_eq!(sandbox.call(&args).status, 0);
    sandbox
}

#[test]
#[cfg(unix)]
fn writers_at_the_same_time_lose_no_night() {
    let sandbox = with_nights(25);
    assert!(add(&sandbox, "season.h5", [24]).wait().unwrap().success());
    std::os::unix::fs::symlink("season.h5", sandbox.path("link.h5")).unwrap();
    // Half of them make a new file, and the others reach one file by two names.
    let names = ["season.h5", "fresh.h5", "link.h5", "fresh.h5"];
    let mut writers: Vec<_> =
        (0..12).map(|k| add(&sandbox, names[k % 4], [2 * k, 2 * k + 1])).collect();
    while writers.iter_mut().any(|writer| writer.try_wait().unwrap().is_none()) {
        assert_eq!(Archive::read(sandbox.path("season.h5")).unwrap().entries().len() % 2, 1);
    }
    assert!(writers.iter_mut().all(|writer| writer.wait().unwrap().success()));
    let counts = ["season.h5", "fresh.h5"]
        .map(|name| Archive::read(sandbox.path(name)).unwrap().entries().len());
    assert!(counts == [13, 12] && sandbox.path("link.h5").is_symlink());
}

#[test]
#[ignore = "starts and kills a hundred processes"]
fn a_killed_add_leaves_the_old_archive_or_the_new() {
    // With many nights stored and one to add, much of the time goes to writing.
    let (sandbox, stream) = (with_nights(401), &mut Key::new(1).stream());
    let (path, partial) = (sandbox.path("season.h5"), sandbox.path(".season.h5.partial"));
    assert!(add(&sandbox, "season.h5", 0..400).wait().unwrap().success());
    let (old, before, start) =
        (std::fs::read(&path).unwrap(), Archive::read(&path).unwrap(), Instant::now());
    assert!(add(&sandbox, "season.h5", [400]).wait().unwrap().success());
    let (whole, after) = (start.elapsed(), Archive::read(&path).unwrap());
    let (mut outcomes, mut in_writing) = ([0; 2], 0);
    for trial in 0..200 {
        std::fs::write(&path, &old).unwrap();
        _ = std::fs::remove_file(&partial);
        let mut writer = add(&sandbox, "season.h5", [400]);
        // A hundred moments in the whole run, and a hundred from when the new file is begun.
        while trial >= 100 && !partial.exists() && writer.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        std::thread::sleep(whole.mul_f64(stream.uniform() * if trial < 100 { 1.1 } else { 0.4 }));
        writer.kill().and_then(|()| writer.wait()).unwrap();
        let left = Archive::read(&path).unwrap();
        outcomes
            [[&before, &after].iter().position(|own| own.entries() == left.entries()).unwrap()] +=
            1;
        in_writing += usize::from(partial.exists());
        if partial.exists() && in_writing < 4 {
            assert!(
                add(&sandbox, "season.h5", [400]).wait().unwrap().success() && !partial.exists()
            );
            assert_eq!(Archive::read(&path).unwrap().entries(), after.entries());
        }
    }
    println!("{outcomes:?} left the old and the new; {in_writing} were killed while writing");
    assert!(in_writing > 0);
}

fn fixture(name: &str) -> String {
    root().join("tests/fixtures").join(name).display().to_string()
}

/// These files were written by the first release. Never make them again.
#[test]
fn files_of_format_version_1_still_open_fit_and_grow() {
    let sandbox = Sandbox::new();
    for name in ["linear", "reduced"] {
        let (archive, experiment) =
            (fixture(&format!("{name}-v1.h5")), fixture(&format!("{name}-v1.toml")));
        let outcome = sandbox.call(&["campaign", "fit", &archive, &experiment, "--out", name]);
        assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
        let (now, then) = (
            read_json(&sandbox.path(&format!("{name}/summary.json"))),
            read_json(Path::new(&fixture(&format!("{name}-v1.json")))),
        );
        for (latent, want) in entries(&then["latents"]) {
            let column = |from: &serde_json::Value, key: &str| numbers(&from[key]);
            let (got, sd, error) =
                (&now["latents"][latent], column(want, "sd"), column(want, "mcse_mean"));
            for (i, mean) in column(want, "mean").iter().enumerate() {
                let tolerance = 4.5 * error[i].hypot(column(got, "mcse_mean")[i]) + 1e-6 * sd[i];
                assert!((column(got, "mean")[i] - mean).abs() < tolerance, "{name}: {latent}");
            }
        }
        std::fs::write(sandbox.path("copy.h5"), std::fs::read(&archive).unwrap()).unwrap();
        assert_eq!(
            sandbox
                .call(&["simulate", &experiment, "--seed", "99", "--out", "new", "--force"])
                .status,
            0
        );
        let outcome = sandbox.call(&["campaign", "add", "copy.h5", &experiment, "--data", "new"]);
        assert!(outcome.stdout.contains("now holds 5"), "{}", outcome.stderr);
    }
    let facts = |name: &str| {
        serde_json::from_str::<serde_json::Value>(
            &sandbox.call(&["inspect", &fixture(name), "--json"]).stdout,
        )
        .unwrap()
    };
    let (archive, posterior) = (facts("linear-v1.h5"), facts("posterior-v1.nc"));
    assert_eq!((&archive["kind"], &archive["nights"]), (&"campaign archive".into(), &4.into()));
    assert_eq!(
        (&posterior["draws"], &posterior["latents"]["foreground"]["size"]),
        (&50.into(), &3.into())
    );
    // These numbers are as ArviZ reads them.
    let posterior = Posterior::read_netcdf(fixture("posterior-v1.nc")).unwrap();
    assert_eq!(posterior.log_evidence, Some(580.3855079355735));
    assert_eq!(posterior.draws("depth").unwrap().at(1, 0), 0.512027089842978);
    assert_eq!(
        posterior.draws("foreground").unwrap().row_values(199),
        [2499.9973725323853, -120.0206004817836, 14.928985750571607]
    );
}

#[test]
#[ignore = "needs a Python with h5py and ArviZ in $RHEPLICANT_PYTHON"]
fn h5py_opens_an_archive_and_arviz_the_old_posterior() {
    let sandbox = with_nights(3);
    assert!(add(&sandbox, "season.h5", 0..3).wait().unwrap().success());
    let script = "
import hashlib, json, sys
import arviz, h5py, numpy as np
for path in ['season.h5', sys.argv[1]]:
    raw = open(path, 'rb').read()
    assert f'sha256 {hashlib.sha256(raw[512:]).hexdigest()}'.encode() in raw[:512]
    with h5py.File(path) as file:
        assert file.attrs['format_version'] == 1
        manifest, nights = json.loads(file['manifest'][0]), [json.loads(text) for text in file['nights']]
        r, total = file['linear/R'][:], file['running/linear/R'][0]
        assert manifest['nights'] == len(nights) == len(r) and nights[0]['residual_dof'] > 0
        assert np.allclose(np.einsum('nki,nkj->ij', r, r), total.T @ total, rtol=1e-10, atol=0)
draws = arviz.from_netcdf(sys.argv[2]).posterior
assert draws.attrs['format_version'] == '1' and draws['foreground'].shape == (4, 50, 3)
";
    let mut python =
        Command::new(std::env::var_os("RHEPLICANT_PYTHON").expect("set RHEPLICANT_PYTHON"));
    python.args(["-c", script, &fixture("linear-v1.h5"), &fixture("posterior-v1.nc")]);
    assert!(python.current_dir(sandbox.0.path()).status().unwrap().success());
}
