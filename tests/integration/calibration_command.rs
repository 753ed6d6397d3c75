//! Receiver calibration from an experiment file: on a simulated night, and on EDGES's measurements.

use rheplicant::{Key, linspace};
use rheplicant_calibrate::{Line, SPECTRA, Standard, Sweep};
use rheplicant_radio::{Complex64, Touchstone};
use serde_json::Value;

use crate::calibration::{gamma, ratio, raw, sky, through, truth};
use crate::support::*;

const OFFSET: Line = Line { delay: 33e-12, impedance: 50.0, loss: 2.3e9 };
const CABLE: Line = Line { delay: 0.51356e-9, impedance: 49.613, loss: 2.737e9 };
const CHANNELS: usize = 701;

/// The examples, and in `night` a folder like EDGES-3's with other dates, grids and temperatures.
fn night(seed: u64) -> Sandbox {
    let (sandbox, mut stream) = (Sandbox::new(), Key::new(seed).stream());
    std::fs::create_dir_all(sandbox.path("night/raw_vna")).unwrap();
    let loads = [
        ("amb", "ambient", 288.0),
        ("hot", "hot", 371.5),
        ("open", "open", 288.0),
        ("short", "short", 288.0),
    ];
    for (file, name, kelvin) in loads.into_iter().chain([("ant", "antenna", f64::NAN)]) {
        let row = |freq: f64| {
            let value = ratio(name, freq, if file == "ant" { sky(freq) } else { kelvin });
            format!("{:12.6} {:12.6} 1\n", freq / 1e6, 300.0 + 1e3 * value + 0.1 * stream.normal())
        };
        let rows: String = linspace(50e6, 130e6, 801).into_iter().map(row).collect();
        sandbox.write(&format!("night/sp{file}.txt"), rows.replacen('\n', " 450 // temp.acq\n", 1));
    }
    let row = |freq: f64| {
        let all =
            ["ambient", "hot", "open", "short", "lna", "antenna"].map(|name| gamma(name, freq));
        format!("{:e}{}\n", freq / 1e6, all.map(|g| format!(" {:e} {:e}", g.re, g.im)).concat())
    };
    let rows: String = linspace(55e6, 125e6, CHANNELS).into_iter().map(row).collect();
    sandbox.write("night/s11_modelled.txt", format!("# freq, amb_real amb_imag\n{rows}"));
    let write = |name: &str, value: &dyn Fn(f64) -> Complex64| {
        let row = |f: f64| format!("{f} {:e} {:e}\n", raw(value(f), f).re, raw(value(f), f).im);
        let rows: String = linspace(45e6, 140e6, 201).into_iter().map(row).collect();
        sandbox.write(
            &format!("night/raw_vna/2024_041_03_{name}.s1p"),
            format!("# Hz S RI R 50\n{rows}"),
        );
    };
    for (file, name, _) in loads.into_iter().chain([("ant", "antenna", 0.0)]) {
        write(file, &|freq| gamma(name, freq));
    }
    write("lna", &|freq| {
        Line { delay: -CABLE.delay, ..CABLE }.reflection(gamma("lna", freq), freq)
    });
    for (name, ohms) in [("O", 1e15), ("S", 0.0), ("L", 49.8)] {
        for prefix in ["", "lna_"] {
            write(&format!("{prefix}{name}"), &|freq| through(OFFSET, ohms.into(), freq));
        }
    }
    for name in ["edges_calibration.toml", "edges_calibration_raw.toml"] {
        let text = sandbox.read(name).replace("306.5 K", "288 K").replace("393.22 K", "371.5 K");
        let text = text.replace("\"50 MHz\"", "\"55 MHz\"").replace("190 MHz", "125 MHz");
        let text = text.replace("\"0.3 K\"", "0");
        let (loads, antenna) = text.split_once("[calibration.antenna]").unwrap();
        let antenna = antenna.replace("open.", "ant.").replace("6, im = 7", "12, im = 13");
        sandbox.write(name, format!("{loads}[calibration.antenna]{antenna}"));
    }
    sandbox
}

fn columns(text: &str) -> Vec<Vec<f64>> {
    let numbers =
        |line: &str| line.split([',', ' ']).filter_map(|cell| cell.parse().ok()).collect();
    let rows: Vec<Vec<f64>> =
        text.lines().map(numbers).filter(|row: &Vec<_>| !row.is_empty()).collect();
    (0..rows[0].len()).map(|at| rows.iter().map(|row| row[at]).collect()).collect()
}

fn shown(summary: &Value) -> [f64; 5] {
    SPECTRA.map(|name| number(&summary["calibration"]["at"][name]["mean"]))
}

#[test]
fn another_night_gives_its_own_receiver_and_sky_within_the_errors() {
    for example in ["edges_calibration.toml", "edges_calibration_raw.toml"] {
        let (mut solutions, mut skies) = (Vec::new(), Vec::new());
        for seed in 0..12 {
            let sandbox = night(seed);
            let summary = sandbox.fit(&[example, "--data", "night"]);
            assert_eq!((text(&summary["engine"]), &summary["converged"]), ("exact", &true.into()));
            let [solution, antenna] = ["solution", "calibrated"]
                .map(|name| columns(&sandbox.read(&format!("fit/{name}.csv"))));
            assert_eq!([solution[0].len(), antenna[0].len()], [CHANNELS; 2]);
            let square = |table: &[Vec<f64>], at: usize, truth: &dyn Fn(f64) -> f64| {
                let pull =
                    |row: usize| (table[at][row] - truth(table[0][row])) / table[at + 1][row];
                (0..CHANNELS).map(|row| pull(row).powi(2)).sum::<f64>() / CHANNELS as f64
            };
            solutions.push(
                (0..5).map(|k| square(&solution, 1 + 2 * k, &|f| truth(f)[k])).sum::<f64>() / 5.0,
            );
            skies.push(square(&antenna, 1, &sky));
        }
        // A night's mean square pull has the spread of at least three independent ones.
        let allowed = 3.0 * (2.0_f64 / 3.0 / 12.0).sqrt();
        for squares in [solutions, skies] {
            assert!(
                (squares.iter().sum::<f64>() / 12.0 - 1.0).abs() < allowed,
                "{example}: {squares:?}"
            );
        }
    }
}

#[test]
fn results_keep_the_contract_of_run() {
    let sandbox = night(1);
    let args = ["run", "edges_calibration.toml", "--data", "night", "--out", "fit"];
    let text = sandbox.read(args[1]).replace("loads.hot", "loads.\"<b>hot\"");
    sandbox.write(args[1], text);
    assert_eq!(sandbox.call(&["check", args[1], "--data", "night"]).status, 0);
    let summary = sandbox.fit(&args[1..4]);
    sandbox.refuses(&args, &["--force"]);
    let page = sandbox.read("fit/report.html");
    assert!(
        page.contains("&#60;b&#62;hot")
            && !page.contains("<b>hot")
            && sandbox.path("fit/posterior.nc").exists()
    );
    let covariance = sandbox.npy("fit/solution_covariance.npy");
    let sd: Vec<_> =
        SPECTRA.iter().flat_map(|name| numbers(&summary["latents"][name]["sd"])).collect();
    close("sd", &sd, &covariance.iter().step_by(36).map(|v| v.sqrt()).collect::<Vec<_>>(), 1e-9);
    let (modes, table) =
        (sandbox.npy("fit/calibrated_modes.npy"), columns(&sandbox.read("fit/calibrated.csv")));
    let sizes = modes.chunks(35).map(|row| row.iter().map(|v| v * v).sum::<f64>().sqrt());
    close("modes", &sizes.collect::<Vec<_>>(), &table[4], 1e-12);

    let swapped = ["--force", "--set", "calibration.loads.ambient.temperature=450 K"];
    let outcome = sandbox.call(&[&args[..], &swapped].concat());
    assert!(outcome.status == 3 && outcome.stdout.contains("Do not use"), "{}", outcome.stdout);
    assert_eq!(read_json(&sandbox.path("fit/summary.json"))["converged"], false);
    sandbox.fit(&["foreground.toml"]);
    assert!(!sandbox.path("fit/calibrated.csv").exists());
}

#[test]
fn tables_of_ratios_under_a_header_give_the_same_solution() {
    let sandbox = night(2);
    let want = shown(&sandbox.fit(&["edges_calibration.toml", "--data", "night"]));
    for name in ["amb", "hot", "open", "short", "ant"] {
        let path = format!("night/sp{name}.txt");
        let table = columns(&sandbox.read(&path).replace(" 450 ", " "));
        let row = |(freq, value): (&f64, &f64)| format!("{freq};{}\r\n", (value - 300.0) / 1e3);
        let rows: String = table[0].iter().zip(&table[1]).map(row).collect();
        sandbox.write(
            &path,
            format!("\u{feff}Night 41\r\nfreq [MHz];Q\r\n{}", rows.replace('.', ",")),
        );
    }
    let settings =
        ["--set", "calibration.spectra=ratio", "--set", "calibration.columns={value='Q'}"];
    let found =
        sandbox.fit(&[&["edges_calibration.toml", "--data", "night"][..], &settings].concat());
    close("solution", &shown(&found), &want, 1e-9);
}

#[test]
fn bad_measurements_are_refused_by_place() {
    let sandbox = night(3);
    let refuses = |example: &str, settings: &[&str], parts: &[&str]| {
        let settings: Vec<_> =
            settings.iter().map(|setting| format!("--set=calibration.{setting}")).collect();
        let file = format!("edges_calibration{example}.toml");
        let args =
            ["run", &file, "--data", "night"].into_iter().chain(settings.iter().map(|s| &**s));
        sandbox.refuses(&args.collect::<Vec<_>>(), parts);
    };
    sandbox.refuses(&["run", "edges_calibration.toml"], &["spamb.txt", "--data"]);
    sandbox.refuses(&["run", "edges_calibration.toml", "--data", "tour.toml"], &["not a folder"]);
    sandbox.refuses(&["simulate", "edges_calibration.toml"], &["`run` and `check`"]);
    refuses("", &["term=3"], &["term", "terms"]);
    refuses("", &["terms=1000"], &["between 1 and 48"]);
    refuses("", &["receiver.re=14"], &["s11_modelled.txt", "no column 14"]);
    refuses("", &["band={from='300 MHz',to='400 MHz'}"], &["band", "50 to 130 MHz"]);
    refuses("", &["loads.hot.temperature=288"], &["hot or a cold load"]);
    refuses("", &["loads.hot.temperature=-20"], &["loads.hot", "kelvin"]);
    refuses("", &["loads={}"], &["loads"]);
    refuses(
        "_raw",
        &["band={from='50 MHz',to='130 MHz'}", "receiver.smooth=900"],
        &["smoothing terms"],
    );
    refuses("_raw", &["standards.switch.open=raw_vna/*_O.s1p"], &["2 files match"]);
    refuses("_raw", &["standards.switch.open=raw_vna/*03_S.s1p"], &["which file is which"]);
    refuses("_raw", &["receiver.standards=reciever"], &["reciever", "receiver"]);
    let clean = sandbox.read("night/sphot.txt");
    for (text, parts) in [
        (clean[..clean.len() - 8].into(), ["sphot.txt:801", "2 cells"]),
        (clean.replace('.', ","), ["sphot.txt:1", "decimal points"]),
        (clean.replace(" 60.000000", " 59.000000"), ["sphot.txt:101", "sort the rows"]),
        (clean.replace(" 60.000000", " 60.030000"), ["loads.hot.spectrum", "no row at 60 MHz"]),
        (format!("BEGIN\n{clean}"), ["sphot.txt", "no END"]),
        (String::new(), ["sphot.txt", "complete"]),
    ] {
        sandbox.write("night/sphot.txt", text);
        refuses("", &[], &parts);
    }
}

fn public(name: &str) -> String {
    public_path(&format!("calibration/{name}")).display().to_string()
}

fn public_columns(name: &str) -> Vec<Vec<f64>> {
    columns(&std::fs::read_to_string(public(name)).unwrap())
}

#[test]
#[ignore = "needs the EDGES calibrations in $RHEPLICANT_DATA"]
fn public_measurements_give_the_joint_fits() {
    for (example, folder, channels, freq, want) in [
        ("", "edges3_2022", 2868, 75.006104e6, [1.2390, -6.721, 189.31, -0.593, 10.607]),
        ("_2015", "edges_low_2015", 1024, 75.012207e6, [1.4934, -1.574, 183.28, -9.456, 10.635]),
    ] {
        let summary = Sandbox::new().fit(&[
            &format!("edges_calibration{example}.toml"),
            "--data",
            &public(folder),
        ]);
        assert_eq!(summary["calibration"]["channels"], channels);
        close("freq", &numbers(&summary["calibration"]["at"]["freq"]), &[freq], 1e-12);
        for ((found, want), digit) in
            shown(&summary).into_iter().zip(want).zip([1e-4, 1e-3, 1e-2, 1e-3, 1e-3])
        {
            assert!((found - want).abs() <= 0.5 * digit, "{folder}: {found} for {want}");
        }
        let widening = |name: &str| number(&summary["calibration"]["loads"][name]["widening"]);
        assert!(widening("ambient") < 2.0 && widening("open") > 4.0, "{}", summary["calibration"]);
    }
}

#[test]
#[ignore = "needs the EDGES calibrations in $RHEPLICANT_DATA"]
fn public_hot_cable_loss_gives_the_teams_scale() {
    let loss = "calibration.loads.hot.losses={efficiency={file='hot_load_loss.txt',column=2},t_physical=296}";
    let summary = Sandbox::new().fit(&[
        "edges_calibration_2015.toml",
        "--data",
        &public("edges_low_2015"),
        "--set",
        loss,
    ]);
    let team = public_columns("edges_low_2015/specal_alan.txt");
    let row = team[0].iter().position(|&mhz| mhz > 75.0).unwrap();
    // Without the loss it is 7e-3 away.
    assert!(
        (shown(&summary)[0] - team[3][row]).abs() < 5e-4,
        "{:?} for {}",
        shown(&summary),
        team[3][row]
    );
}

#[test]
#[ignore = "needs the EDGES calibrations in $RHEPLICANT_DATA"]
fn public_raw_sweeps_give_the_teams_reflections_and_solution() {
    let read = |name: &str| {
        let file = Touchstone::read(public(&format!("edges3_2022/raw_vna/2022_319_14_{name}.s1p")))
            .unwrap();
        Sweep::new(file.freq().into(), file.s(1, 1).unwrap()).unwrap()
    };
    let models = public_columns("edges3_2022/s11_modelled.txt");
    let freq: Vec<_> = models[0].iter().map(|mhz| mhz * 1e6).collect();
    for (at, name) in ["amb", "hot", "open", "short", "lna"].into_iter().enumerate() {
        let (prefix, cable) = if name == "lna" { ("lna_", CABLE) } else { ("", Line::default()) };
        let kit =
            [("O", Standard::Open(0.0)), ("S", Standard::Short(0.0)), ("L", Standard::Load(49.8))]
                .map(|(file, end)| (end, OFFSET, read(&format!("{prefix}{file}"))));
        let sweep = read(name).corrected(&kit).unwrap().behind(&cable).unwrap();
        let gap = |values: &[Complex64], team: &[Vec<f64>]| {
            let gaps = values
                .iter()
                .enumerate()
                .map(|(at, g)| g - Complex64::new(team[0][at], team[1][at]));
            gaps.map(Complex64::norm).fold(0.0, f64::max)
        };
        let corrected =
            gap(sweep.values(), &public_columns(&format!("edges3_2022/s11{name}.csv"))[1..]);
        let smooth = gap(&sweep.smoothed(&freq, None).unwrap().values, &models[1 + 2 * at..]);
        println!("{name}: corrected to {corrected:.1e}, and smoothed to {smooth:.1e}");
        assert!(corrected < 1e-4 && smooth < 5e-4, "{name}: {corrected:e}, {smooth:e}");
    }
    let (sandbox, folder) = (Sandbox::new(), public("edges3_2022"));
    let plain = sandbox.fit(&["edges_calibration.toml", "--data", &folder]);
    let args = ["edges_calibration_raw.toml", "--data", &folder];
    let chosen = sandbox.fit(&args);
    // The team's seven terms leave structure in the cables.
    let misfit = |summary: &Value| number(&summary["calibration"]["loads"]["open"]["chi2_per_dof"]);
    assert!(misfit(&chosen) < 1.3 && misfit(&plain) > 1.7);
    let alike = ["--set=calibration.terms=7", "--set=calibration.weighting=equal"];
    let found = shown(&sandbox.fit(&[&args[..], &alike].concat()));
    for (name, found) in SPECTRA.into_iter().zip(found) {
        let [mean, sd] = ["mean", "sd"].map(|key| number(&plain["calibration"]["at"][name][key]));
        assert!((found - mean).abs() < sd, "{name}: {found} for {mean} +- {sd}");
    }
}
