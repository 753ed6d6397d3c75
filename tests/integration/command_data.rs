//! Data files, as people save them.

use npyz::WriterBuilder;

use crate::support::*;

const LINE: &str = r#"
[twin]
foregrounds = { amplitude = 1, spectral_index = 0, ref_freq = "70 MHz" }
[latents]
level = { into = "foregrounds.amplitude", prior = "normal(0, 1e6)" }
[fit]
sigma = 1
"#;

fn mean(sandbox: &Sandbox, data: impl AsRef<[u8]>) -> f64 {
    sandbox.write("data.csv", data);
    number(&sandbox.fit(&["line.toml", "--data", "data.csv"])["latents"]["level"]["mean"])
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("line.toml", LINE);
    sandbox
}

#[test]
fn every_usual_spelling_of_a_table_gives_one_answer() {
    let clean = "freq [MHz],value [K],weight\n60,1.5,1\n70,4.5,2\n80,nan,0\n";
    let utf16: Vec<u8> =
        [0xFEFF].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let spellings = [
        clean.to_owned(),
        format!("\u{FEFF}Night 3, first look\r\n\r\n{}\r\n,,\r\n", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.to_uppercase().replace(',', "\t"),
        clean.replace(',', ";").replace('.', ","),
        format!("# {}", clean.replace(',', "   ")),
        "\"Weight\", \"Frequency (GHz)\", \"note\", \"Temperature_mK\"\n0,0.08,\"bad, \
         gone\",\n2,0.07,,4500\n1,0.06,,1.5D3\n"
            .into(),
        "freq,value,flag,weight\nMHz,K,,\n60,1.5,false,1\n# a remark\n70,4.5,no,2\n80,???,TRUE,1\n"
            .into(),
    ];
    let sandbox = sandbox();
    for data in spellings.iter().map(String::as_bytes).chain([&utf16[..]]) {
        close(String::from_utf8_lossy(data), &[mean(&sandbox, data)], &[3.5], 1e-9);
    }
}

#[test]
fn a_bad_table_is_refused_by_line() {
    let sandbox = sandbox();
    let cases: [(&str, &[&str]); 11] = [
        ("freq [MHz],value\n60,1\n#N/A,2\n", &["data.csv:3:", "`#N/A`"]),
        ("freq [MHz],value\n60,1\n\n70,NaN\n", &["data.csv:4:", "`NaN`", "flag the row"]),
        ("freq [MHz],value,weight\n60,1,1\n70,2\n", &["data.csv:3:", "2 cells"]),
        ("freq [MHz],value\n60,1\n70,2,5\n", &["data.csv:3:", "3 cells"]),
        ("freq [MHz];value\n60;1,234\n", &["data.csv:2:", "decimals or thousands"]),
        ("freq [MHz],value\n60,1\n60,2\n", &["data.csv:3:", "same cell as line 2"]),
        ("freq [MHz],value,weight\n60,1,-1\n", &["data.csv:2:", "weight must be above zero"]),
        ("freq,value\n60,1\n", &["data.csv:1:", "no unit", "units.freq"]),
        ("freq [MHz],valeu\n60,1\n", &["data.csv:1:", "no column `value`", "did you mean `valeu`"]),
        ("freq [MHz],value\n", &["data.csv:1:", "no rows"]),
        ("", &["data.csv", "no header"]),
    ];
    for (data, parts) in cases {
        sandbox.write("data.csv", data);
        sandbox.refuses(&["run", "line.toml", "--data", "data.csv"], parts);
    }
}

fn save<T: npyz::AutoSerialize>(
    sandbox: &Sandbox,
    name: &str,
    shape: &[u64],
    order: npyz::Order,
    values: impl IntoIterator<Item = T>,
) {
    let file = std::fs::File::create(sandbox.path(name)).unwrap();
    let mut writer = npyz::WriteOptions::new()
        .default_dtype()
        .shape(shape)
        .order(order)
        .writer(file)
        .begin_nd()
        .unwrap();
    writer.extend(values).and_then(|()| writer.finish()).unwrap();
}

#[test]
fn a_waterfall_is_the_same_as_an_array_a_matrix_or_a_long_table() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.call(&["simulate", "tour.toml", "--out", "night"]).status, 0);
    let [values, time, freq] =
        ["waterfall", "time", "freq"].map(|name| sandbox.npy(&format!("night/{name}.npy")));
    save(
        &sandbox,
        "fortran.npy",
        &[64, 8],
        npyz::Order::Fortran,
        (0..512).map(|i| values[i % 64 * 8 + i / 64]),
    );
    let rows = values
        .chunks(8)
        .map(|row| row.iter().map(|value| format!("{value:e} ")).collect::<String>() + "\n");
    sandbox.write("matrix.txt", rows.collect::<String>());
    let cell = |i: usize| {
        format!(
            "{},{},{},{}\n",
            values[i],
            time[i / 8],
            freq[i % 8],
            ["antenna", "ambient", "hot", "diode"][i / 8 % 4]
        )
    };
    sandbox.write(
        "long.csv",
        "value,time [s],freq [Hz],switch\n".to_owned()
            + &(0..512).rev().map(cell).collect::<String>(),
    );
    let simulated = means(&sandbox.fit(&["tour.toml"]));
    for data in ["night/waterfall.npy", "fortran.npy", "matrix.txt", "long.csv"] {
        close(data, &means(&sandbox.fit(&["tour.toml", "--data", data])), &simulated, 1e-12);
    }

    // A cell with no row, and NaN under a flag, are both just missing.
    sandbox.write(
        "long.csv",
        "value,time [s],freq [Hz],switch\n".to_owned()
            + &(0..512).filter(|&i| i != 11).map(cell).collect::<String>(),
    );
    save(
        &sandbox,
        "spoilt.npy",
        &[64, 8],
        npyz::Order::C,
        (0..512).map(|i| if i == 11 { f64::NAN } else { values[i] }),
    );
    save(&sandbox, "flags.npy", &[64, 8], npyz::Order::C, (0..512).map(|i| i == 11));
    let flagged = means(&sandbox.fit(&[
        "tour.toml",
        "--data",
        "spoilt.npy",
        "--set",
        "data.flags=flags.npy",
    ]));
    close("flags", &flagged, &means(&sandbox.fit(&["tour.toml", "--data", "long.csv"])), 1e-12);
    assert_ne!(flagged, simulated);
    sandbox.refuses(
        &["run", "tour.toml", "--data", "spoilt.npy"],
        &["spoilt.npy", "NaN at sample 1, channel 3", "flag it"],
    );
}

#[test]
fn an_axis_file_with_decimal_commas_or_in_megahertz_is_refused() {
    let sandbox = Sandbox::new();
    for (axis, cause) in [("60000000,5\n70000000,5\n", "mark decimals"), ("60\n70\n", "hertz")] {
        sandbox.write("axis.txt", axis);
        sandbox.refuses(&["check", "tour.toml", "--set", "grid.freq={file='axis.txt'}"], &[cause]);
    }
}

#[test]
fn a_bad_array_is_refused() {
    let sandbox = Sandbox::new();
    save(&sandbox, "turned.npy", &[8, 64], npyz::Order::C, [1f32; 512]);
    sandbox.refuses(
        &["run", "tour.toml", "--data", "turned.npy"],
        &["turned.npy", "8 x 64", "transpose"],
    );
    sandbox.write("cut.npy", &std::fs::read(sandbox.path("turned.npy")).unwrap()[..1000]);
    sandbox.refuses(&["run", "tour.toml", "--data", "cut.npy"], &["cut.npy", "cut short"]);
    sandbox.write("text.npy", "1 2 3");
    sandbox.refuses(&["run", "tour.toml", "--data", "text.npy"], &["not a .npy file"]);
}
