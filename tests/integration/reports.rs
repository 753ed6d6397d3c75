//! Plots and pages.

use std::path::Path;
use std::process::Command;

use rheplicant::{Array, Grid, Key, State};
use rheplicant_plot::{Chart, Colours, Ink, Quantity, waterfall};

use crate::public_data::edges_file;
use crate::support::*;

#[track_caller]
fn assert_shows(page: &str, parts: &[&str]) {
    let mut rest = page;
    for part in parts {
        rest = &rest
            [rest.find(part).unwrap_or_else(|| panic!("`{part}` is missing, or out of order"))..];
    }
    assert!(!page.contains("NaN") && !page.contains("<script"));
    assert!(
        page.split("href=\"").skip(1).all(|link| link.starts_with("data:"))
            && !page.contains("src=")
    );
}

#[test]
fn each_command_writes_a_page_with_all_its_parts() {
    let sandbox = Sandbox::new();
    sandbox.fit(&["joint.toml", "--set", "fit.draws=900"]);
    let parts = [
        "The fit converged",
        "load_150",
        "time (s)",
        "frequency (MHz)",
        "data (counts)",
        "model (counts)",
        "data − model (counts)",
        "Pulls",
        "t_unc (K)",
        "truth",
        "Estimates",
        "Draws",
        "correlation",
        "Traces",
        "Signal path",
        "auto.nuts.max_depth",
        "--set fit.draws = 900",
    ];
    assert_shows(&sandbox.read("fit/report.html"), &parts);
    sandbox.fit(&["edges.toml"]);
    assert_shows(
        &sandbox.read("fit/report.html"),
        &["data (K)", "residual (K)", "global signal (K)", "centre (MHz)"],
    );
    sandbox.fit(&["joint.toml", "--engine", "map"]);
    assert_shows(&sandbox.read("fit/report.html"), &["The fit converged", "t_rx (K)"]);
    sandbox.fit(&["tour.toml", "--set", "fit.sigma=0.1"]);
    assert_shows(&sandbox.read("fit/report.html"), &["verdict bad", "do not match the noise"]);
    assert_eq!(
        sandbox.call(&["run", "foreground.toml", "--out", "short", "--set", "fit.draws=4"]).status,
        3
    );
    assert_shows(&sandbox.read("short/report.html"), &["did not converge", "effective draws"]);

    for (command, parts) in [
        ("simulate", ["Simulation of tour.toml", "data (counts)"]),
        ("forecast", ["Expected errors", "sd of the model (counts)"]),
    ] {
        assert_eq!(sandbox.call(&[command, "tour.toml", "--out", command]).status, 0);
        assert_shows(
            &sandbox.read(&format!("{command}/report.html")),
            &[&parts[..], &["Signal path", "Settings"]].concat(),
        );
    }
}

fn hostile(sandbox: &Sandbox) {
    let name = "'</svg><script>'";
    let tour = sandbox
        .read("tour.toml")
        .replace("\"hot\"", name)
        .replace("hot.t_load", &format!("{name}.t_load"));
    sandbox.write(
        "hostile.toml",
        tour.replace("gamma_src.hot", &format!("gamma_src.{name}"))
            .replace("t_cos = { into", &format!("{name} = {{ into")),
    );
}

#[test]
fn a_hostile_name_stays_text() {
    let sandbox = Sandbox::new();
    hostile(&sandbox);
    assert!(sandbox.fit(&["hostile.toml"])["latents"].get("</svg><script>").is_some());
    for command in ["simulate", "forecast"] {
        assert_eq!(sandbox.call(&[command, "hostile.toml", "--out", command]).status, 0);
    }
    for page in
        ["fit", "simulate", "forecast"].map(|folder| sandbox.read(&format!("{folder}/report.html")))
    {
        assert_shows(&page, &["&#60;/svg&#62;&#60;script&#62;"]);
        assert_eq!(page.matches("<svg").count(), page.matches("</svg>").count());
    }
    for format in ["svg", "html", "mermaid"] {
        let outcome = sandbox.call(&["check", "hostile.toml", "--draw", format]);
        assert!(outcome.status == 0 && !outcome.stdout.contains("<script"));
    }
}

#[test]
fn the_page_of_a_large_fit_stays_small() {
    let sandbox = Sandbox::new();
    sandbox.fit(&[
        "tour.toml",
        "--set",
        "grid.time.count=4096",
        "--set",
        "grid.freq.count=1024",
        "--set",
        "fit.draws=200",
    ]);
    assert!(sandbox.read("fit/report.html").len() < 5_000_000);
}

#[test]
fn any_numbers_can_be_plotted() {
    let mut stream = Key::new(0).stream();
    let odd = [
        0.0,
        -0.0,
        1.0,
        1.0 + f64::EPSILON,
        5e-324,
        1e-300,
        7.824e7,
        7.824e7 + 1e-3,
        1e300,
        -1e300,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    for len in (0..4).cycle().take(600) {
        let [x, y] = [(); 2].map(|()| {
            (0..len)
                .map(|_| odd[(stream.uniform() * odd.len() as f64) as usize])
                .collect::<Vec<_>>()
        });
        let chart = Chart::new(Quantity::new("x", "Hz"), Quantity::new("y", "K"), [200, 100])
            .line(&x, &y, Ink::BLUE)
            .band(&x, &x, &y, Ink::RED);
        assert!(!chart.draw().unwrap().svg().contains("NaN"), "{x:?} {y:?}");
    }
    let narrow = Chart::new(Quantity::new("x", "Hz"), Quantity::new("y", "K"), [400, 200]).dots(
        &[78.0001e6, 78.0003e6],
        &[1e-4, 3e-4],
        Ink::BLUE,
    );
    assert_shows(&narrow.draw().unwrap().svg(), &["y (µK)", "x − 7.8e7 Hz (Hz)"]);
}

#[test]
fn an_uneven_axis_is_not_drawn_as_if_it_were_even() {
    let picture = |time: [f64; 3]| {
        let state = State::new(&Grid::new(time, [60e6, 70e6]).unwrap());
        waterfall(&state, &Array::full([3, 2], 1.0), &Quantity::default(), Colours::Diverging)
            .unwrap()
            .svg()
    };
    assert!(
        picture([0.0, 1.0, 2.0]).contains("time (s)")
            && picture([0.0, 1.0, 900.0]).contains("sample number")
            && picture([2.0, 1.0, 0.0]).contains("sample number")
    );
}

/// The page as Chromium parsed it, and what it wrote to the console.
fn browse(page: &Path) -> (String, Vec<String>) {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    // Chromium will not start as root with its sandbox on.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0 {
        chromium.arg("--no-sandbox");
    }
    let output = chromium
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(page)
        .output()
        .expect("cannot start Chromium");
    let console = String::from_utf8_lossy(&output.stderr)
        .lines()
        .filter(|line| line.contains(":CONSOLE"))
        .map(String::from)
        .collect();
    (String::from_utf8(output.stdout).unwrap(), console)
}

#[test]
#[ignore = "needs Chromium, and the EDGES spectrum in $RHEPLICANT_DATA"]
fn reports_open_in_chromium_with_a_silent_console() {
    let sandbox = Sandbox::new();
    hostile(&sandbox);
    for args in [&["tour.toml"][..], &["edges.toml", "--data", &edges_file()], &["hostile.toml"]] {
        sandbox.fit(args);
        let (page, console) = browse(&sandbox.path("fit/report.html"));
        assert!(console.is_empty(), "{args:?}: {console:?}");
        assert_shows(&page, &["The fit converged", "<svg", "Settings"]);
    }
    // The same check must notice a page that is broken.
    sandbox.write(
        "broken.html",
        sandbox.read("fit/report.html").replacen("<rect width=\"", "<rect width=\"wide", 1),
    );
    assert!(!browse(&sandbox.path("broken.html")).1.is_empty());
}
