//! Reflection files: each fault that readers of them tend to have.

use rheplicant_radio::{Complex64, Touchstone};

use crate::support::*;

pub const ONE_PORT: &str =
    "! a load\n# MHz S RI R 50\n60 0.10 -0.20\n70 0.20 -0.10\n80 0.30 0.10\n";
pub const TWO_PORT: &str =
    "# MHz S RI R 50\n60 .1 .2 .3 .4 .5 .6 .7 .1\n70 .2 .1 .4 .3 .6 .5 .1 .7\n";
pub const VERSION_2: &str = "[Version] 2.1\n# MHz S RI\n[Number of Ports] 3\n[Begin Information]\n\
    [Anything] 1\n[End Information]\n[Reference] 50\n 75 49.8\n[Number of Frequencies] 2\n\
    [Matrix Format] Upper\n[Network Data]\n60 .1 0 .2 0 .3\n0 .4 0 .5 0 .6 0 70 .1 0\n\
    .2 0 .3 0 .4 0 .5 0 .6 0\n[End]\n";

fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<Touchstone, rheplicant_radio::FileError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    Touchstone::read_converted(folder.path().join(name))
}

fn parts<'a>(values: impl IntoIterator<Item = &'a Complex64>) -> Vec<f64> {
    values.into_iter().flat_map(|value| [value.re, value.im]).collect()
}

fn values(sweep: &Touchstone) -> Vec<f64> {
    parts(sweep.matrices().flatten())
}

fn notes(sweep: &Touchstone, part: &str) -> bool {
    sweep.notices().iter().any(|notice| notice.contains(part))
}

#[test]
fn spacing_case_line_ends_and_encoding_change_nothing() {
    for (name, clean) in [("a.s1p", ONE_PORT), ("a.s2p", TWO_PORT), ("a.ts", VERSION_2)] {
        let want = read(name, clean).unwrap();
        let spellings: [Vec<u8>; 9] = [
            clean.replace('\n', "\n \t").into(),
            clean.to_lowercase().into(),
            clean.to_uppercase().replace(' ', "\t").into(),
            clean.replace('\n', " ! note\r\n\r\n").into(),
            clean.replace('\n', "\r").into(),
            format!("\u{FEFF}{clean}").into(),
            [b"! 20 \xb0C\n", clean.as_bytes()].concat(),
            [0xFEFF].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
            clean.trim_end().into(),
        ];
        for spelling in spellings {
            let got = read(name, &spelling).unwrap();
            assert_eq!(
                (got.freq(), values(&got), got.z0(0)),
                (want.freq(), values(&want), want.z0(0))
            );
        }
    }
}

#[test]
fn a_named_exporter_changes_nothing_and_commented_impedances_are_used() {
    let named = read("a.s1p", format!("! Exported from HFSS 11.1\n{ONE_PORT}")).unwrap();
    assert_eq!(
        (values(&named), named.z0(2)[0]),
        (values(&read("a.s1p", ONE_PORT).unwrap()), 50.0.into())
    );

    let text = "# MHz S MA\n60 0 0\n! Gamma 0 9\n! Port Impedance 75 0\n70 0 0\n! Port Impedance150\n! 0\n";
    let sweep = read("a.s1p", text).unwrap();
    assert!(notes(&sweep, "in its comments"));
    close(
        "renormalised",
        &parts(&sweep.reflection(1, &[60e6, 70e6]).unwrap()),
        &[0.2, 0.0, 0.5, 0.0],
        1e-15,
    );
    refused(read("a.s1p", format!("{text}80 0 0\n")), &["one impedance for each"]);
    assert!(notes(
        &read("a.s1p", format!("! Port impedance 75 ohm\n{ONE_PORT}")).unwrap(),
        "75 ohm"
    ));
}

#[test]
fn keywords_wrapped_rows_triangles_and_noise_are_understood() {
    let upper = read("a.ts", VERSION_2).unwrap();
    let first = |sweep: &Touchstone| {
        sweep.matrices().next().unwrap().iter().map(|s| s.re).collect::<Vec<_>>()
    };
    assert_eq!(first(&upper), [0.1, 0.2, 0.3, 0.2, 0.4, 0.5, 0.3, 0.5, 0.6]);
    assert_eq!(
        (upper.freq(), parts(upper.z0(1))),
        (&[60e6, 70e6][..], vec![50.0, 0.0, 75.0, 0.0, 49.8, 0.0])
    );
    let lower = read("a.ts", VERSION_2.replace("Upper", "Lower")).unwrap();
    assert_eq!(first(&lower), [0.1, 0.2, 0.4, 0.2, 0.3, 0.5, 0.4, 0.5, 0.6]);
    let wrapped =
        read("a.s3p", "# Hz S RI\n1 .1 0 .2 0 .3 0\n.4 0 .5 0 .6 0\n.7 0 .8 0 .9 0\n").unwrap();
    assert_eq!(first(&wrapped), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]);

    let noisy = read("a.s2p", format!("{TWO_PORT}65 0.7 0.5 0 0.4\n90 0.8 0.5 0 0.5\n")).unwrap();
    assert_eq!((first(&noisy), noisy.freq().len()), (vec![0.1, 0.5, 0.3, 0.7], 2));
    let noise: Vec<_> = noisy.noise().iter().map(|point| (point.freq, point.resistance)).collect();
    assert_eq!(noise, [(65e6, 20.0), (90e6, 25.0)]);
}

#[test]
fn a_reference_impedance_stays_real_and_is_renormalised() {
    let sweep = read("a.s1p", ONE_PORT.replace("R 50", "R 49.8")).unwrap();
    let impedance = 49.8 * (1.0 + Complex64::new(0.1, -0.2)) / (1.0 - Complex64::new(0.1, -0.2));
    let want = (impedance - 50.0) / (impedance + 50.0);
    close("one port", &parts(&sweep.reflection(1, &[60e6]).unwrap()), &parts([&want]), 1e-14);

    // A shunt resistor of 100 ohms, from its Z matrix at unequal references.
    let header = "[Version] 2.0\n# Hz Z RI\n[Number of Ports] 2\n[Two-Port Data Order] 12_21\n\
                  [Number of Frequencies] 1\n[Reference] 75 20\n[Network Data]\n";
    let shunt = read("a.ts", format!("{header}1 100 0 100 0 100 0 100 0\n")).unwrap();
    let want = [-0.2, 0.0, 0.8, 0.0, 0.8, 0.0, -0.2, 0.0];
    close("shunt", &values(&shunt.renormalise(50.0).unwrap()), &want, 1e-14);
    // A series resistor of 25 ohms, from its Y matrix.
    let series =
        read("a.ts", format!("{}1 .04 0 -.04 0 -.04 0 .04 0\n", header.replace(" Z ", " Y ")));
    close(
        "series",
        &values(&series.unwrap().renormalise(50.0).unwrap()),
        &want.map(f64::abs),
        1e-14,
    );

    let complex = read("a.s1p", ONE_PORT.replace("R 50", "R (50+5j)")).unwrap();
    refused(complex.reflection(1, &[60e6]), &["complex"]);
}

#[test]
fn stray_rows_are_sorted_with_a_notice_and_bad_ones_refused_by_line() {
    let strayed = read("a.s1p", "# Hz S RI\n1 .1 0\n3 .3 0\n2 .2 0\n4 .4 0\n").unwrap();
    assert_eq!(values(&strayed), [0.1, 0.0, 0.2, 0.0, 0.3, 0.0, 0.4, 0.0]);
    assert!(notes(&strayed, "line 4"));
    let cases: [(String, &[&str]); 13] = [
        (ONE_PORT.replace("70 ", "90 "), &[":5:", "falls"]),
        (ONE_PORT.replace("70 ", "60 "), &[":4:", "repeats line 3"]),
        (ONE_PORT.replace(" -0.10", ""), &[":4:", "2 numbers", "takes 3"]),
        (ONE_PORT.replace('.', ","), &[":3:", "decimal points"]),
        (ONE_PORT.replace("0.20 -", "nan -"), &[":4:", "`nan`"]),
        (ONE_PORT.replace("! a", "A"), &[":1:", "start a comment"]),
        (ONE_PORT.replace("R 50", "R 0"), &[":2:", "above zero"]),
        (ONE_PORT.replace("RI", "RI LIN"), &[":2:", "`LIN`"]),
        (ONE_PORT.replace("RI", "MA").replace("0.30", "-3.0"), &[":5:", "DB or RI"]),
        (format!("# GHz S RI\n{ONE_PORT}"), &[":3:", "contradicts"]),
        (format!("BEGIN\n{ONE_PORT}"), &[":6:", "cut short"]),
        (ONE_PORT[..ONE_PORT.len() - 2].into(), &[":5:", "cut short"]),
        ("\0\u{1}\u{2}".into(), &["binary"]),
    ];
    for (text, parts) in cases {
        refused(read("a.s1p", text), parts);
    }
    refused(read("a.ts", VERSION_2.replace(" .6 0\n[", "\n[")), &["line 13", "11 of its 13"]);
    refused(
        read("a.ts", VERSION_2.replace("Frequencies] 2", "Frequencies] 3")),
        &["is 3", "has 2"],
    );
    refused(
        read("a.ts", VERSION_2.replace("Ports] 3", "Ports] 99999999999")),
        &["limit is 1 to 128"],
    );
}

#[test]
fn a_magnitude_over_one_is_kept_and_an_unmeasured_column_is_not_data() {
    let open = read("a.s1p", "# MHz S MA\n60 1.015 0\n70 0.99 0\n").unwrap();
    assert_eq!(open.reflection(1, &[60e6]).unwrap(), [1.015.into()]);
    assert!(notes(&open, "1.015"));

    let text = "# MHz S DB R 75\n60 0 0 -200 45 -80 9 -20 0\n70 0 0 -200 45 -81 7 -20 0\n";
    let amplifier = read("a.s2p", text).unwrap();
    assert!(notes(&amplifier, "S11") && notes(&amplifier, "S21"));
    refused(amplifier.reflection(1, &[60e6]), &["S11", "did not measure"]);
    refused(amplifier.reflection(3, &[60e6]), &["no S33"]);
    close("S22", &parts(&amplifier.reflection(2, &[65e6]).unwrap()), &[0.3 / 1.02, 0.0], 1e-14);
    refused(amplifier.renormalise(50.0), &["not measured"]);
}

#[test]
fn interpolation_holds_the_ends_only_within_rounding_and_warns_when_coarse() {
    let sweep = read("a.s1p", ONE_PORT).unwrap();
    let ends = sweep.reflection(1, &[60e6 - 0.01, 65e6, 80e6 + 0.01]).unwrap();
    close("ends", &parts(&ends), &[0.1, -0.2, 0.15, -0.15, 0.3, 0.1], 1e-15);
    refused(sweep.reflection(1, &[80e6 + 216.0]), &["60 to 80 MHz", "by 216 Hz"]);
    assert!(sweep.coarseness(1, &[75e6]).unwrap().contains("45 degrees"));
    assert_eq!(sweep.coarseness(1, &[60e6, 70e6]), None);
}

/// A receiver whose reflection comes from `gamma_rec`, simulated.
fn simulated(sandbox: &Sandbox, gamma_rec: &str) -> Vec<f64> {
    let setting = format!("twin.noise_wave.gamma_rec={gamma_rec}");
    let outcome =
        sandbox.call(&["simulate", "tour.toml", "--out", "s", "--force", "--set", &setting]);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    sandbox.npy("s/waterfall.npy")
}

#[test]
fn an_experiment_takes_a_reflection_from_a_file_at_50_ohms() {
    let sandbox = Sandbox::new();
    sandbox.write("lna.s1p", "# MHz S RI R 75\n50 0 0\n90 0 0\n");
    sandbox.write("lna.s2p", "# MHz S RI\n50 1 0 0 0 0 0 0 .1\n90 1 0 0 0 0 0 .4 .1\n");
    let cable = "cable={length=1.5}";
    let pairs = [
        (format!("{{file='lna.s1p',{cable}}}"), format!("{{impedance=75,{cable}}}")),
        ("{file='lna.s2p',port=2}".into(), "{re='(freq-50e6)/1e8',im=0.1}".into()),
    ];
    for (file, stated) in pairs {
        close(&file, &simulated(&sandbox, &file), &simulated(&sandbox, &stated), 1e-13);
    }
    sandbox.write("narrow.s1p", ONE_PORT);
    sandbox.write("loud.s1p", "# MHz S RI\n50 -20 30\n90 -20 30\n");
    for (gamma, parts) in [
        ("{file='narrow.s1p'}", &["gamma_rec", "60 to 80 MHz"][..]),
        ("{file='loud.s1p'}", &["at most 1.1"]),
        ("{file='lna.s2p'}", &["did not measure"]),
        ("{file='lna.s1p',end='open'}", &["exactly one of"]),
        ("{file='s/freq.npy'}", &["wrong kind"]),
    ] {
        sandbox.refuses(
            &["check", "tour.toml", "--set", &format!("twin.noise_wave.gamma_rec={gamma}")],
            parts,
        );
    }
}

#[test]
#[ignore = "needs the public data in $RHEPLICANT_DATA"]
fn public_touchstone_files_give_the_expected_values() {
    let (folder, sandbox) = (public_path("touchstone"), Sandbox::new());
    let expected = read_json(&folder.join("expected.json"));
    assert_eq!(entries(&expected["files"]).count() + 1, folder.read_dir().unwrap().count());
    for (name, want) in entries(&expected["files"]) {
        let path = folder.join(name);
        let args = ["inspect", path.to_str().unwrap(), "--json"];
        if let Some(result) = want.get("right_result") {
            let line = text(result).split(' ').find(|word| word.parse::<usize>().is_ok()).unwrap();
            sandbox.refuses(&args, &[&format!("{name}:{line}:"), "8 numbers", "takes 9"]);
            continue;
        }
        let (want, outcome) =
            (want.get("read_directly_as_hz_db_degrees").unwrap_or(want), sandbox.call(&args));
        let got: serde_json::Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let (freq, ports) = (numbers(&got["freq_hz"]), number(&want["ports"]) as usize);
        assert_eq!((&got["ports"], freq.len()), (&want["ports"], number(&want["points"]) as usize));
        let pairs = |re: Vec<f64>, im: Vec<f64>| {
            re.iter().zip(im).flat_map(|(&re, im)| [re, im]).collect::<Vec<_>>()
        };
        for (end, at) in [("first", 0), ("last", freq.len() - 1)] {
            close(name, &freq[at..=at], &numbers(&want[format!("f_{end}_hz")]), 1e-15);
            let s = pairs(numbers(&got["s_re"][at]), numbers(&got["s_im"][at]));
            close(name, &s, &numbers(&want[format!("s_{end}")]), 1e-13);
        }
        let z0_im = if got["z0_im"].is_null() { vec![0.0; ports] } else { numbers(&got["z0_im"]) };
        assert_eq!(pairs(numbers(&got["z0"]), z0_im), numbers(&want["z0_first"]), "{name}");
        if let Some(largest) = want.get("max_abs_s11") {
            let s11 =
                |at: usize| number(&got["s_re"][at][0][0]).hypot(number(&got["s_im"][at][0][0]));
            close(name, &[(0..freq.len()).map(s11).fold(0.0, f64::max)], &numbers(largest), 1e-13);
            assert_eq!(got["z0_varies"], want["z0_varies_with_frequency"], "{name}");
            assert_eq!(got["noise_points"], want["noise_points"], "{name}");
            assert_eq!(outcome.stdout.contains("sorted"), want["frequencies_increasing"] == false);
        }
    }
    let raw = public_path("calibration/edges3_2022/raw_vna").read_dir().unwrap().flatten();
    let points: Vec<_> =
        raw.map(|file| Touchstone::read(file.path()).unwrap().freq().len()).collect();
    assert!(points.len() > 1 && points.iter().all(|&count| count == points[0]));
}
