//! `inspect`, and files that are cut short, of the wrong kind or past a limit.

use serde_json::{Value, json};

use crate::support::*;

const SWEEP: &str = "# MHz S RI R 49.8\n60 .1 .2 .3 .4 .5 .6 .7 .8\n";

#[track_caller]
fn inspect(sandbox: &Sandbox, name: &str) -> Value {
    let (plain, json) =
        (sandbox.call(&["inspect", name]), sandbox.call(&["inspect", name, "--json"]));
    assert_eq!([plain.status, json.status], [0, 0], "{name}: {}", json.stderr);
    let facts: Value = serde_json::from_str(&json.stdout).unwrap();
    assert!(plain.stdout.contains(text(&facts["kind"])), "{}", plain.stdout);
    facts
}

#[test]
fn inspect_gives_every_value_of_a_sweep_under_any_name() {
    let sandbox = Sandbox::new();
    for name in ["lna.S2P", "lna.txt"] {
        sandbox.write(name, SWEEP);
        let facts = inspect(&sandbox, name);
        assert_eq!(
            json!(["ports", "freq_hz", "z0", "s_re", "s_im"].map(|key| &facts[key])),
            json!([
                2,
                [60e6],
                [49.8, 49.8],
                [[[0.1, 0.5], [0.3, 0.7]]],
                [[[0.2, 0.6], [0.4, 0.8]]]
            ])
        );
    }
}

#[test]
fn inspect_names_the_columns_of_a_table_that_no_experiment_explains() {
    let sandbox = Sandbox::new();
    sandbox.write("sky.csv", "Night 3\r\nsource;nu;Tsky [K]\r\nant;60;1,5\r\nant;70;nan\r\n");
    let facts = inspect(&sandbox, "sky.csv");
    assert_eq!(facts["rows"], 2);
    assert_eq!(
        facts["columns"][2],
        json!({ "heading": "Tsky [K]", "numbers": 1, "range": [1.5, 1.5] })
    );
    assert!(text(&facts["notices"][0]).contains("`freq`"));
    sandbox.write("dump.txt", "BEGIN\n60 1 // first\n70 2\n80 3\nEND\n");
    assert_eq!(inspect(&sandbox, "dump.txt")["columns"][1]["range"], json!([1.0, 3.0]));
    sandbox.write("dump.txt", "60 1 5\n70 2 5\n80 3\n");
    sandbox.refuses(&["inspect", "dump.txt"], &["dump.txt:3:", "2 values"]);
    sandbox.write("sky.csv", "freq [MHz],value\n60,1\n70,2\n");
    assert_eq!(inspect(&sandbox, "sky.csv")["as_data"]["band_hz"], json!([60e6, 70e6]));
}

#[test]
fn inspect_knows_every_result_and_refuses_each_when_cut_short() {
    let sandbox = Sandbox::new();
    let summary = sandbox.fit(&["tour.toml"]);
    sandbox.call(&["simulate", "tour.toml", "--out", "npy"]);
    sandbox.call(&["simulate", "tour.toml", "--out", "rhino", "--format", "rhino"]);
    sandbox.call(&["train", "surrogate.toml", "--out", "net", "--set", "train.steps=2"]);
    let facts = [
        ("fit/summary.json", "/latents", summary["latents"].clone()),
        ("fit/posterior.nc", "/draws", summary["draws"].clone()),
        ("fit/posterior.nc", "/latents/t_unc/shape", json!([8])),
        ("npy/waterfall.npy", "/shape", json!([64, 8])),
        ("npy/freq.npy", "/values/max", json!(85e6)),
        ("npy/switch.npy", "/shape", json!([64])),
        ("rhino/waterfall.hdf5", "/positions/hot", json!({ "samples": 16, "settled": 16 })),
        ("net/weights.bpk", "/format_version", json!(1)),
    ];
    for (name, pointer, want) in facts {
        assert_eq!(inspect(&sandbox, name).pointer(pointer), Some(&want), "{name}");
        let (whole, cut) = (std::fs::read(sandbox.path(name)).unwrap(), name.replace('/', "/cut-"));
        for length in [5, whole.len() / 2, whole.len() - 3] {
            sandbox.write(&cut, &whole[..length]);
            sandbox.refuses(&["inspect", &cut], &[&cut]);
        }
    }
    assert_eq!(inspect(&sandbox, "fit")["files"]["report.html"], "HTML report");
    assert_eq!(
        inspect(&sandbox, "tour.toml")["sections"]["grid"],
        json!(["time", "freq", "switch"])
    );
}

#[test]
fn a_file_of_the_wrong_kind_or_cut_short_is_not_read_as_data() {
    let sandbox = Sandbox::new();
    let cases: [(&str, &[u8], &str); 6] = [
        ("lna.s2p", SWEEP.as_bytes(), "Touchstone"),
        ("lna.dat", SWEEP.as_bytes(), "Touchstone"),
        ("sky.xlsx", b"PK\x03\x04\x14\0", "workbook"),
        ("sky.png", b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("sky.h5", b"60 1\n", "not HDF5"),
        ("cut.csv", b"freq [MHz],value\n60,1.25e+03\n70,1.75e+03\n80,1.5", "cut short"),
    ];
    for (name, contents, cause) in cases {
        sandbox.write(name, contents);
        sandbox.refuses(&["run", "tour.toml", "--data", name], &[name, cause]);
    }
    sandbox.refuses(&["run", "lna.s2p"], &["wrong kind", "experiment file"]);
    sandbox.refuses(&["inspect", "absent.s1p"], &["check the path"]);
}

#[test]
fn input_past_a_limit_is_refused() {
    let sandbox = Sandbox::new();
    for (name, size) in [("big.s1p", 256 << 20), ("big.toml", 16 << 20), ("big.csv", 2 << 30)] {
        // It is sparse, and takes no room.
        std::fs::File::create(sandbox.path(name)).unwrap().set_len(size + 1).unwrap();
        sandbox.refuses(&["inspect", name], &[&format!("the limit is {size}")]);
    }
    let nested =
        |open: &str, close: &str| format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
    let keys = format!("{}a = 1", "a.".repeat(100_000));
    for deep in [format!("a = {}", nested("[", "]")), format!("a = {}", nested("{a=", "}")), keys] {
        sandbox.write("deep.toml", deep);
        sandbox.refuses(&["check", "deep.toml"], &["deep.toml", "80 levels"]);
    }
    sandbox.write("deep.toml", format!("grid.freq = [7e7]\ntwin.gain = '{}'", nested("(", ")")));
    sandbox.refuses(&["check", "deep.toml"], &["twin.gain"]);
    sandbox.write("deep.json", nested("[", "]"));
    sandbox.refuses(&["inspect", "deep.json"], &["recursion limit"]);
    for header in [&b"\x02\0\xff\xff\xff\xff{"[..], b"\x01\0\x40\0{'shape':(((((((((((("] {
        sandbox.write("deep.npy", [b"\x93NUMPY", header].concat());
        sandbox.refuses(&["inspect", "deep.npy"], &["not that of one plain array"]);
    }
    let counts = ["--set", "grid.time.count=60000000", "--set", "grid.freq.count=60000000"];
    sandbox.refuses(&[&["check", "tour.toml"], &counts[..]].concat(), &["cells"]);
}
