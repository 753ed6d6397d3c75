//! RHINO recordings: simulated, written by hand, and real.

use std::path::Path;

use indexmap::IndexMap;
use rheplicant::{Array, Operator};
use rheplicant_radio::{Foreground, RhinoFile, RhinoOptions, assemble};
use rust_hdf5::{H5File, VarLenUnicode};

use crate::support::*;

const WATERFALL: &str = "sdr/sdr_waterfall";
const THERMISTORS: &str = "temperatures/temperatures";
const EPOCH: f64 = 1.75e9;

type Datasets = IndexMap<&'static str, (Vec<u64>, Vec<f64>)>;

/// Nine samples a second apart. The first precedes the log, and the load is in from the sixth.
fn night() -> Datasets {
    let list = |values: Vec<f64>| (vec![values.len() as u64], values);
    let power = [9e9, 9e9, 10.0, 10.0, f64::NAN, 9e9, 305.0, 306.0, 307.0];
    IndexMap::from([
        (WATERFALL, (vec![9, 2], power.iter().flat_map(|&power| [2.0 * power; 2]).collect())),
        ("sdr/sdr_freqs", list(vec![60.0, 70.0])),
        ("sdr/sdr_times", list((0..9).map(|t| EPOCH + f64::from(t)).collect())),
        ("switches/switch_times", list(vec![EPOCH + 5.0, EPOCH + 1.0])),
        (THERMISTORS, (vec![2, 2], vec![20.0, 299.0 - 273.15, 20.0, 307.0 - 273.15])),
        ("temperatures/temperature_times", list(vec![EPOCH, EPOCH + 8.0])),
    ])
}

fn save(path: &Path, datasets: &Datasets) -> H5File {
    let file = H5File::options().no_locking().create(path).unwrap();
    ["sdr", "switches", "temperatures"]
        .iter()
        .for_each(|group| _ = file.create_group(group).unwrap());
    for (name, (shape, values)) in datasets {
        file.new_dataset::<f64>().shape(shape).create(name).unwrap().write_raw(values).unwrap();
    }
    file.write_vlen_strings("switches/switch_states", &["load", "rec_antenna"]).unwrap();
    file
}

const EXPERIMENT: &str = r#"
[twin]
foregrounds = { amplitude = 10, spectral_index = 0, ref_freq = "70 MHz" }
cal_loads.load.t_load = { thermistor = "load" }
gain = 1
[data]
file = "night.hd5f"
units.freq = "MHz"
rhino = { settle = "1 s", rename.rec_antenna = "antenna", thermistors = { antenna = 0, load = 1 } }
[latents]
gain = { into = "gain.gain", prior = "normal(0, 1e6)" }
[fit]
sigma = 1
"#;

fn sandbox(datasets: &Datasets) -> Sandbox {
    let sandbox = Sandbox::new();
    save(&sandbox.path("night.hd5f"), datasets).close().unwrap();
    sandbox.write("night.toml", EXPERIMENT);
    sandbox
}

#[test]
fn a_fit_uses_the_switch_log_the_thermistors_and_only_settled_finite_samples() {
    let summary = sandbox(&night()).fit(&["night.toml"]);
    let weight: f64 = [10f64, 10.0, 305.0, 306.0, 307.0].iter().map(|t| 2.0 * t * t).sum();
    close("gain", &numbers(&summary["latents"]["gain"]["mean"]), &[2.0], 1e-9);
    close("error", &numbers(&summary["latents"]["gain"]["sd"]), &[weight.powf(-0.5)], 1e-9);
}

#[test]
fn thermistors_become_loads_and_the_environment() {
    let options = RhinoOptions {
        freq_unit: Some(1e6),
        rename: [("rec_antenna".into(), "antenna".into())].into(),
        thermistors: Some([("antenna".into(), 0), ("load".into(), 1)].into()),
        ..RhinoOptions::default()
    };
    let sandbox = sandbox(&night());
    let night =
        RhinoFile::open(sandbox.path("night.hd5f"), None).unwrap().observation(&options).unwrap();
    let state = night.to_state(&["antenna", "load"]).unwrap();
    close("ambient", state.env("temperature").unwrap().values(), &[293.15; 8], 1e-15);
    let load = night.cal_loads(&["load"]).unwrap().remove(0);
    let twin = assemble![Foreground::power_law(10.0, 0.0, 70e6), load].unwrap();
    let blank = rheplicant::State::new(state.grid()).with_switch(None, night.switch.clone());
    let model = twin.forward(&blank.unwrap()).unwrap().into_data().unwrap();
    close("model", &[model.at(3, 0), model.at(4, 0), model.at(7, 1)], &[10.0, 304.0, 307.0], 1e-12);
    refused(night.cal_loads(&["hot"]), &["thermistor `hot`"]);
}

#[test]
fn a_bad_recording_is_refused_by_dataset() {
    type Change = fn(&mut Datasets);
    let cases: [(Change, &[&str]); 9] = [
        (|d| _ = d.shift_remove("sdr/sdr_times"), &["sdr_times` is missing"]),
        (|d| _ = d.shift_remove(WATERFALL), &["not a RHINO recording"]),
        (|d| d[WATERFALL].0 = vec![2, 9], &["sdr_waterfall` has 9", "sdr_freqs` has 2"]),
        (|d| d[WATERFALL].0 = vec![18], &["needs 2 axes"]),
        (|d| d["sdr/sdr_times"].1.swap(3, 4), &["must rise", "index 3"]),
        (|d| d["sdr/sdr_freqs"].1 = vec![60e6, 70e6], &["check the unit"]),
        (|d| d["switches/switch_times"].1 = vec![2e9, 3e9], &["after the last sample"]),
        (|d| d[THERMISTORS].1[3] = -273.0, &["row 1 of column 1"]),
        (|d| d["temperatures/temperature_times"].1[1] -= 0.5, &["by 0.5 s"]),
    ];
    for (change, parts) in cases {
        let mut datasets = night();
        change(&mut datasets);
        sandbox(&datasets).refuses(&["check", "night.toml"], parts);
    }
    let sandbox = sandbox(&night());
    for (setting, part) in [
        ("data.units={}", "units.freq = \"MHz\""),
        ("data.rhino.settle=60", "never settles"),
        ("data.rhino.thermistors={antenna=0}", "no column for `load`"),
        ("twin.cal_loads.load.t_load.thermistor=lod", "did you mean `load`"),
        ("twin.cal_loads={}", "`load`"),
    ] {
        sandbox.refuses(&["run", "night.toml", "--set", setting], &[part]);
    }
    let whole = std::fs::read(sandbox.path("night.hd5f")).unwrap();
    for length in [0, 100, whole.len() / 2, whole.len() - 1] {
        sandbox.write("night.hd5f", &whole[..length]);
        sandbox.refuses(&["check", "night.toml"], &["night.hd5f", "cut short"]);
    }
    let mut datasets = night();
    datasets.shift_remove(WATERFALL);
    let file = save(&sandbox.path("night.hd5f"), &datasets);
    file.new_dataset::<f64>().shape([1 << 20, 1 << 20]).chunk(&[64, 64]).create(WATERFALL).unwrap();
    file.close().unwrap();
    sandbox.refuses(&["check", "night.toml"], &["the limit is"]);
}

#[test]
fn a_waterfall_of_many_tiles_is_read_whole_however_it_is_stored() {
    let (sandbox, [samples, channels]) = (Sandbox::new(), [700, 1100]);
    let mut datasets = night();
    datasets.shift_remove(WATERFALL);
    datasets["sdr/sdr_freqs"] = (vec![1100], rheplicant::linspace(60.0, 70.0, channels));
    datasets["sdr/sdr_times"] = (vec![700], (0..samples).map(|t| EPOCH + t as f64).collect());
    let want = Array::from_fn([samples - 1, channels], |t, n| ((t + 1) * channels + n) as f64);
    for chunk in [None, Some([700, 30]), Some([33, 500])] {
        let file = save(&sandbox.path("tiles.h5"), &datasets);
        let cells = 0..(samples * channels) as i32;
        let written = match chunk {
            None => (file.new_dataset::<f64>().shape([700, 1100]).create(WATERFALL))
                .and_then(|dataset| dataset.write_raw(&cells.map(f64::from).collect::<Vec<_>>())),
            Some(chunk) => (file.new_dataset::<i32>().shape([700, 1100]).chunk(&chunk).deflate(1))
                .create(WATERFALL)
                .and_then(|dataset| dataset.write_raw(&cells.collect::<Vec<_>>())),
        };
        written.and_then(|()| file.close()).unwrap();
        let options = RhinoOptions { freq_unit: Some(1e6), ..RhinoOptions::default() };
        let night = RhinoFile::open(sandbox.path("tiles.h5"), None).unwrap().observation(&options);
        assert!(night.unwrap().waterfall == want, "{chunk:?}");
    }
}

fn complex(file: &H5File, name: &str, re: f64) {
    let dataset = file.new_dataset::<rust_hdf5::Complex64>().shape([2]).create(name).unwrap();
    dataset.write_raw(&[rust_hdf5::Complex64 { re, im: 0.1 }; 2]).unwrap();
}

#[test]
fn the_early_layout_has_tunings_with_their_own_reflections() {
    let sandbox = Sandbox::new();
    let file = H5File::options().no_locking().create(sandbox.path("early.hdf5")).unwrap();
    for (group, level) in [("f[60\n 80]", 0.25), ("f[80]", 0.5)] {
        file.create_group(group).unwrap();
        let put = |name, shape: &[u64], values: &[f64]| {
            let dataset = file.new_dataset::<f64>().shape(shape).create(&format!("{group}/{name}"));
            dataset.inspect(|dataset| dataset.write_raw(values).unwrap()).unwrap()
        };
        put("spectra", &[2, 1], &[level; 2]);
        put("spectra_frequencies", &[1], &[60e6]);
        put("times", &[2], &[30.0, 36.0]);
        put("s11_vna_freqs", &[2], &[50e6, 90e6]);
        let label = put("switch_times", &[1], &[30.0])
            .new_attr::<VarLenUnicode>()
            .shape(())
            .create("switch_state_0");
        label.unwrap().write_string("rec_antenna").unwrap();
        complex(&file, &format!("{group}/s11_ant"), level);
    }
    file.close().unwrap();
    refused(RhinoFile::open(sandbox.path("early.hdf5"), None), &["2 tuning"]);
    let file = RhinoFile::open(sandbox.path("early.hdf5"), Some(1)).unwrap();
    let night = file.observation(&RhinoOptions::default()).unwrap();
    assert_eq!((night.elapsed(), night.unix_epoch()), (vec![0.0, 6.0], None));
    assert_eq!((night.waterfall.values(), &night.settled[..]), (&[0.5; 2][..], &[false, true][..]));
    assert_eq!(file.reflection("s11_ant").unwrap().reflection(1, &[70e6]).unwrap()[0].re, 0.5);
}

#[test]
fn an_experiment_takes_a_reflection_from_a_rhino_file() {
    let sandbox = Sandbox::new();
    let file = H5File::options().no_locking().create(sandbox.path("vna.hd5f")).unwrap();
    let freq = file.new_dataset::<i64>().shape([2]).create("Frequencies").unwrap();
    freq.write_raw(&[50_000_000i64, 90_000_000]).unwrap();
    [("s11", 0.25), ("s21", 0.9)].into_iter().for_each(|(name, re)| complex(&file, name, re));
    file.close().unwrap();
    let [measured, stated] = ["{file='vna.hd5f'}", "{re=0.25,im=0.1}"].map(|gamma| {
        let setting = format!("twin.noise_wave.gamma_rec={gamma}");
        means(&sandbox.fit(&["tour.toml", "--set", &setting]))
    });
    close("means", &measured, &stated, 1e-9);
}

fn simulated() -> Sandbox {
    let sandbox = Sandbox::new();
    let settings = ["--set", "grid.time.from=100", "--set", "grid.temperature=280+t/100"];
    for format in ["rhino", "npy"] {
        let args = ["simulate", "tour.toml", "--format", format, "--out", format];
        let outcome = sandbox.call(&[&args[..], &settings].concat());
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    }
    sandbox
}

#[test]
fn a_simulated_recording_reads_back_as_the_night_it_was() {
    let sandbox = simulated();
    let file = RhinoFile::open(sandbox.path("rhino/waterfall.hdf5"), None).unwrap();
    let night = file.observation(&RhinoOptions::default()).unwrap();
    assert_eq!(night.waterfall.values(), sandbox.npy("npy/waterfall.npy"));
    assert_eq!((night.elapsed(), night.unix_epoch()), (sandbox.npy("npy/time.npy"), None));
    let ambient: Vec<_> = night.time.iter().map(|t| 280.0 + t / 100.0).collect();
    close("ambient", &night.thermistors["antenna"], &ambient, 1e-15);
    close("hot", &night.thermistors["hot"], &[400.0; 64], 1e-15);

    // The recording alone gives the grid and the switch.
    let args = ["tour.toml", "--data", "rhino/waterfall.hdf5", "--set", "grid={}"];
    let direct = sandbox.fit(&["tour.toml", "--set", "grid.time.from=100"]);
    close("means", &means(&sandbox.fit(&args)), &means(&direct), 1e-9);
    sandbox.refuses(&["simulate", "tour.toml", "--out", "rhino"], &["--force"]);
    let backwards = ["simulate", "tour.toml", "--format", "rhino", "--set", "grid.time.step=-2"];
    sandbox.refuses(&backwards, &["rising"]);
}

#[test]
#[ignore = "needs a Python with h5py in $RHEPLICANT_PYTHON"]
fn h5py_opens_a_simulated_recording() {
    let script = "import h5py, numpy as np\n\
        f = h5py.File('rhino/waterfall.hdf5')\n\
        assert (f['sdr/sdr_waterfall'][:] == np.load('npy/waterfall.npy')).all()\n\
        assert np.allclose(f['sdr/sdr_freqs'][:] * 1e6, np.load('npy/freq.npy'), rtol=1e-15)\n\
        assert list(f['switches/switch_states'].asstr()[:]) == list(np.load('npy/switch.npy'))\n\
        assert abs(f['temperatures/temperatures'][0, 0] - 7.85) < 1e-9";
    let sandbox = simulated();
    assert!(
        python().args(["-c", script]).current_dir(sandbox.0.path()).status().unwrap().success()
    );
}

#[test]
#[ignore = "needs the public data in $RHEPLICANT_DATA"]
fn public_rhino_bench_recording_is_read() {
    let file = RhinoFile::open(public_path("rhino/2025_02_25_121451.hdf5"), None).unwrap();
    let labels = ["rec_antenna", "rec_load_term", "rec_noise_diode"];
    let thermistors = Some(labels.iter().map(|&label| (label.into(), 0)).collect());
    let night = file.observation(&RhinoOptions { thermistors, ..RhinoOptions::default() }).unwrap();
    let values = night.waterfall.values();
    assert_eq!((night.waterfall.shape(), night.dropped), ([21, 2048], 0));
    close("mean", &[values.iter().sum::<f64>() / values.len() as f64], &[0.02184077], 1e-6);
    close("band", &[night.freq[0], night.freq[2047]], &[59e6, 61e6], 1e-4);
    assert!(
        night.switch.names().eq(labels)
            && night.switch.index().iter().copied().eq((0..21).map(|t| t / 7))
    );
    assert!(night.thermistors[0].iter().all(|kelvin| (293.0..295.0).contains(kelvin)));
    assert_eq!(file.reflections().unwrap(), ["s11_ant", "s11_load", "s11_noise_diode"]);
    assert_eq!(file.reflection("s11_ant").unwrap().freq().len(), 101);
}
