//! Skies and beams in experiment files.

use rheplicant::{Array, linspace};
use rheplicant_sky::{Frame, HealpixMaps, MapLabel, PixelOrder, lst_deg};

use crate::sky_beams::export;
use crate::sky_maps::{inspect, map_of, pixel_angles, unit_vector};
use crate::support::*;

const EXPERIMENT: &str = r#"
seed = 3
site = { latitude = 30, lst_hours = 22 }
[grid]
time = { step = "3 h", count = 8 }
freq = { from = "60 MHz", to = "80 MHz", count = 3 }
[twin]
beam = { fwhm = 50, ref_freq = "70 MHz", nside = 8 }
observed_astro_sky.sky = { amplitude = "100 + 50*cos(dec)*cos(ra)", spectral_index = 2.5, ref_freq = "70 MHz" }
"#;
const SKY: &str = "twin.observed_astro_sky";
const FREQ: [f64; 3] = [60e6, 70e6, 80e6];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("base.toml", EXPERIMENT);
    sandbox
}

fn command<'a>(verb: &'a str, file: &'a str, settings: &[&'a str]) -> Vec<&'a str> {
    let sets = settings.iter().flat_map(|setting| ["--set", setting]);
    [verb, file, "--out", "out", "--force"].into_iter().chain(sets).collect()
}

#[track_caller]
fn output(sandbox: &Sandbox, args: &[&str], name: &str) -> Vec<f64> {
    let outcome = sandbox.call(args);
    assert_eq!(outcome.status, 0, "{args:?}\n{}", outcome.stderr);
    assert!(!outcome.stdout.contains("op by op"), "{}", outcome.stdout);
    sandbox.npy(name)
}

#[track_caller]
fn simulate(sandbox: &Sandbox, settings: &[&str]) -> Vec<f64> {
    output(sandbox, &command("simulate", "base.toml", settings), "out/waterfall.npy")
}

/// The experiment's waterfall by quadrature, from the boresight's (ra, dec) in degrees at each time.
fn expected(boresight: impl Fn(f64) -> [f64; 2]) -> Vec<f64> {
    let at = |t: usize, n: usize| {
        let power =
            |theta: f64| 0.0625f64.powf((theta.to_degrees() / 50.0 * FREQ[n] / 70e6).powi(2));
        let thetas = linspace(0.0, std::f64::consts::PI, 2001);
        let sum = |k| thetas.iter().map(|&a| power(a) * a.sin() * a.cos().powi(k)).sum::<f64>();
        let [ra, dec] = boresight(10_800.0 * t as f64).map(f64::to_radians);
        (100.0 + 50.0 * sum(1) / sum(0) * ra.cos() * dec.cos()) * (FREQ[n] / 70e6).powf(-2.5)
    };
    Array::from_fn([8, 3], at).into_values()
}

fn clock(t: f64) -> f64 {
    330.0 + 360.0 * t / 86_164.090_5
}

fn save(sandbox: &Sandbox, name: &str, maps: HealpixMaps, unit: &str) {
    let label = |n| MapLabel { name: format!("T{n}"), unit: unit.into() };
    let labels = (0..maps.labels().len()).map(label).collect();
    maps.with_labels(labels).unwrap().write(sandbox.path(name)).unwrap();
}

#[test]
fn the_drift_scan_example_recovers_its_indices_and_its_trough() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.call(&["new", "day", "--from", "drift_scan"]).status, 0);
    let summary = sandbox.fit(&["day.toml"]);
    for (name, widest) in [("indices", 1e-3), ("depth", 0.03), ("centre", 1e6), ("width", 1e6)] {
        let [mean, sd, truth] =
            ["mean", "sd", "truth"].map(|key| numbers(&summary["latents"][name][key]));
        let is_found = |i: usize| (mean[i] - truth[i]).abs() < 4.0 * sd[i] && sd[i] < widest;
        assert!((0..mean.len()).all(is_found), "{name}: {}", summary["latents"][name]);
    }
}

#[test]
fn the_sky_drifts_with_the_clock_and_follows_the_pointing() {
    let sandbox = sandbox();
    close("zenith", &simulate(&sandbox, &[]), &expected(|t| [clock(t), 30.0]), 1e-3);
    let dated = "site={latitude=30,longitude=-116.5,start=2021-10-21T18:18:36+02:00}";
    let want = expected(|t| [lst_deg(1_634_833_116.0 + t, -116.5), 30.0]);
    close("dated", &simulate(&sandbox, &[dated]), &want, 1e-3);
    let nodding = ["site.azimuth=180", "site.elevation='90 - t/1000'", "site.selfrot='t/100'"];
    close(
        "nodding",
        &simulate(&sandbox, &nodding),
        &expected(|t| [clock(t), 30.0 - t / 1e3]),
        1e-3,
    );
    let listed = simulate(&sandbox, &["site.lst_hours=[0,1,2,3,4,5,6,7]"]);
    close("listed", &listed, &expected(|t| [t / 720.0, 30.0]), 1e-3);

    // A recording brings its own clock.
    let fit = "latents.index={into='observed_astro_sky.sky.spectral_index',prior='normal(2,1)'}";
    let write = [command("simulate", "base.toml", &[dated]), vec!["--format", "rhino"]].concat();
    assert_eq!(sandbox.call(&write).status, 0);
    let settings = ["site={latitude=30,longitude=-116.5}", fit, "fit.sigma=0.1"];
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    let args: Vec<_> =
        ["base.toml", "--data", "out/waterfall.hdf5"].into_iter().chain(settings).collect();
    assert!(number(&sandbox.fit(&args)["residual_rms"]) < 0.01);
}

#[test]
fn every_way_to_write_one_sky_gives_one_waterfall() {
    let (sandbox, map) = (sandbox(), "'100 + 50*cos(dec)*cos(ra)'");
    let kelvin = |at| 100.0 + 50.0 * unit_vector(at)[0];
    let fine = map_of(32, Some(Frame::Equatorial), |at| 1e3 * kelvin(at));
    let galactic = fine.in_frame(Frame::Galactic, 32).unwrap();
    save(&sandbox, "galactic.fits", galactic.with_ordering(PixelOrder::Nested).unwrap(), "mK");
    let (angles, known) = (pixel_angles(8), [50e6f64, 90e6]);
    let cube = Array::from_fn([2, 768], |n, p| kelvin(angles[p]) * (known[n] / 70e6).powf(-2.5));
    save(&sandbox, "cube.fits", HealpixMaps::new(cube, PixelOrder::Ring, None).unwrap(), "");
    let (want, law) = (simulate(&sandbox, &[]), "ref_freq='0.07 GHz',spectral_index");
    let cube = "file='cube.fits',unit='K',frame='equatorial'";
    for (model, sky, rtol) in [
        ("scaled", format!("amplitude={{file='galactic.fits'}},cmb='absent',{law}=2.5"), 2e-3),
        ("scaled", format!("amplitude={map},{law}='2.5 + 0*b'"), 1e-12),
        (
            "scaled",
            format!(
                "amplitude={{{cube},column='t0'}},cmb='absent',ref_freq=5e7,spectral_index=2.5"
            ),
            1e-12,
        ),
        (
            "regions",
            format!("map={map},regions={{file='galactic.fits'}},{law}=[2.5,2.5,2.5]"),
            1e-12,
        ),
        ("moments", format!("moments=[{map},0],{law}=2.5"), 1e-12),
        ("maps", format!("maps={{{cube}}},freq=['50000 kHz','90 MHz'],cmb='absent'"), 1e-12),
        ("free", "temperature='(100 + 50*cos(dec)*cos(ra))*(freq/70e6)^-2.5'".into(), 1e-12),
    ] {
        let setting = format!("{SKY}={{model='{model}',sky={{{sky}}}}}");
        close(&setting, &simulate(&sandbox, &[&setting]), &want, rtol);
    }
    let added: Vec<_> = want.iter().map(|kelvin| kelvin + 2.7255).collect();
    close("background", &simulate(&sandbox, &[&format!("{SKY}.sky.cmb='added'")]), &added, 1e-12);
}

#[test]
fn beams_come_from_exports_maps_and_matrices() {
    let sandbox = sandbox();
    std::fs::create_dir(sandbox.path("horn")).unwrap();
    for name in ["horn/a55.txt", "horn/a85.txt"] {
        sandbox.write(name, export("Abs(Dir.)[ ]", [0, 180, 0, 330], |power| power));
    }
    assert_eq!(inspect(&sandbox, "horn/a55.txt")["phi_deg"]["count"], 12);
    let power =
        |at| 3.0 + unit_vector(at).iter().zip([1.0, 0.5, 1.0]).map(|(a, b)| a * b).sum::<f64>();
    save(&sandbox, "beam.fits", map_of(16, None, |at| 10.0 * power(at).log10()), "dBi");
    let beam = |keys: &str| {
        simulate(&sandbox, &[&format!("twin.beam={{{keys},nside=8,phi0=40,phi_sense='cw'}}")])
    };
    let want = beam("model='cst',folder='horn'");
    close("one file", &beam("model='cst',file='horn/a55.txt'"), &want, 1e-12);
    close(
        "listed",
        &beam("model='cst',file=['horn/a55.txt','horn/a85.txt'],freq=[6e7,8e7]"),
        &want,
        1e-12,
    );
    close("maps", &beam("model='healpix',maps.file='beam.fits'"), &want, 3e-3);
    let beyond = ["twin.beam={model='cst',folder='horn'}", "grid.freq.to='90 MHz'"];
    sandbox.refuses(
        &command("simulate", "base.toml", &beyond),
        &["90 MHz", "55 to 85", "narrow the band"],
    );

    let rows = (0..8)
        .map(|t| (0..12).map(|p| if p == t { "2 " } else { "0 " }).collect::<String>() + "\n");
    sandbox.write("matrix.txt", rows.collect::<String>());
    let picked = simulate(&sandbox, &["twin.beam={model='matrix',file='matrix.txt'}"]);
    close("matrix", &[picked[3 * 4 + 1]], &[300.0], 1e-14);
}

#[test]
fn the_ground_the_ionosphere_and_the_sources_join_a_projected_sky() {
    let (sandbox, wide) = (sandbox(), "twin.beam.fwhm=150");
    let ground = |t: u32| format!("twin.beam_spill={{model='horizon',t_ground={t},apodisation=3}}");
    let uniform = format!("{SKY}={{model='uniform',sky.amplitude=300}}");
    close("equilibrium", &simulate(&sandbox, &[wide, &uniform, &ground(300)]), &[300.0; 24], 1e-12);
    let weight = |&theta: &f64| 0.0625f64.powf((theta / 150.0).powi(2)) * theta.to_radians().sin();
    let weights: Vec<_> = linspace(0.05, 179.95, 1800).iter().map(weight).collect();
    let want = 300.0 * weights[..900].iter().sum::<f64>() / weights.iter().sum::<f64>();
    close("cold ground", &simulate(&sandbox, &[wide, &uniform, &ground(0)])[1..2], &[want], 2e-3);

    let above = EXPERIMENT
        .replace("observed_astro_sky.sky", "foregrounds.model = 'scaled'\nforegrounds.sky");
    sandbox.write("above.toml", above + "ionosphere = { delta = -0.1, ref_freq = '70 MHz' }");
    let (plain, dim) =
        (simulate(&sandbox, &[]), |i: usize| 1.0 - 0.1 * (FREQ[i % 3] / 70e6).powi(-2));
    let dimmed = output(&sandbox, &command("simulate", "above.toml", &[]), "out/waterfall.npy");
    close("ionosphere", &dimmed, &(0..24).map(|i| plain[i] * dim(i)).collect::<Vec<_>>(), 1e-12);

    let source = "twin.point_sources={model='catalogue',ra=[330],dec=[30],flux=[1e4],spectral_index=[0.7],ref_freq=7e7}";
    let bright = simulate(&sandbox, &[source]);
    assert!(bright[1] - plain[1] > 70.0 && (bright[13] - plain[13]).abs() < 1e-10);
}

#[test]
fn a_map_is_made_from_a_scan_and_the_filters_use_the_same_beam() {
    let sandbox = sandbox();
    let free = format!("{SKY}={{model='free',sky.temperature='100 + 50*cos(dec)*cos(ra)'}}");
    let latent = "latents.map={into='observed_astro_sky.sky.temperature',prior='normal(100,50)',regularised=true}";
    let scan = ["twin.beam={fwhm=90,ref_freq=7e7,nside=2}", "grid.time={step='10 min',count=144}"];
    let settings = [
        &free,
        latent,
        "site.elevation='50 + 40*sin(t/1000)'",
        "site.azimuth='t/7'",
        "twin.noise.sigma=0.1",
        "fit.without=['noise']",
    ];
    let settings = settings.iter().chain(&scan).flat_map(|setting| ["--set", setting]);
    let summary = sandbox.fit(&["base.toml"].into_iter().chain(settings).collect::<Vec<_>>());
    let [mean, sd, truth] =
        ["mean", "sd", "truth"].map(|key| numbers(&summary["latents"]["map"][key]));
    assert!(mean.len() == 144 && (0..144).all(|i| (mean[i] - truth[i]).abs() < 4.5 * sd[i]));
    assert!(sd.iter().any(|&sd| sd < 40.0));

    let process = |setting| {
        output(&sandbox, &command("process", "base.toml", &[setting]), "out/processed.npy")
    };
    let left = process("twin.filters={model='sky',regularization=1e-12,tolerance=1e-10}");
    assert!(left.iter().all(|kelvin| kelvin.abs() < 1e-4), "{left:?}");
    let flat = process(
        "twin.apply_cal={model='chromaticity',map='100 + 50*cos(dec)*cos(ra)',ref_freq=7e7}",
    );
    let plain = simulate(&sandbox, &[]);
    let want = (0..24).map(|i| plain[i / 3 * 3 + 1] * (FREQ[i % 3] / 70e6).powf(-2.5));
    close("corrected", &flat, &want.collect::<Vec<_>>(), 1e-12);
}

/// From the pole, an even beam over the upper half of the sphere sees `sin(dec)` as a half.
#[test]
fn a_beam_that_ends_at_the_horizon_sees_no_ground() {
    let sandbox = sandbox();
    sandbox.write("half.txt", export("Abs(Dir.)[ ]", [0, 90, 0, 330], |_| 1.0));
    let sky = format!("{SKY}.sky={{amplitude='100 + 50*sin(dec)',spectral_index=0,ref_freq=7e7}}");
    let half = "twin.beam={model='cst',file='half.txt',zero_outside=true,nside=8}";
    let dipole = "twin.beam={model='dipole',length='1.6 m',above_ground='0.9 m',nside=8}";
    let (pole, ground) = ("site.latitude=90", "twin.beam_spill={model='horizon',t_ground=290}");
    close("half", &simulate(&sandbox, &[half, pole, &sky]), &[125.0; 24], 1e-3);
    for beam in [half, dipole] {
        close(beam, &simulate(&sandbox, &[beam, ground]), &simulate(&sandbox, &[beam]), 1e-14);
    }
}

/// As one vector, the example's channels need over 300 steps.
#[test]
fn the_sky_filter_removes_a_day_of_sky_in_few_steps() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.call(&["new", "day", "--from", "drift_scan"]).status, 0);
    let filter = "twin.filters={model='sky',regularization=1e-9,max_iterations=100}";
    let left = output(&sandbox, &command("process", "day.toml", &[filter]), "out/processed.npy");
    // The sky is thousands of kelvin, and the noise at most 0.2 K.
    assert!(left.len() == 48 * 51 && left.iter().all(|kelvin| kelvin.abs() < 1.0), "{left:?}");
}

#[test]
fn a_beam_can_be_fitted() {
    let latent = "latents.beam={into='observed_astro_sky.projector.beam',prior='normal(0,1)',regularised=true}";
    let settings =
        ["twin.beam={fwhm=90,ref_freq=7e7,nside=2,lmax=2,free=true}", latent, "fit.sigma=1"];
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    let outcome =
        sandbox().call(&["forecast", "base.toml"].into_iter().chain(settings).collect::<Vec<_>>());
    assert!(
        outcome.status == 0 && outcome.stdout.contains("beam["),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
}

#[test]
fn unsound_skies_beams_and_sites_are_refused_with_the_remedy() {
    let sandbox = sandbox();
    save(&sandbox, "blank.fits", map_of(2, Some(Frame::Galactic), |at| (2.0 - at[0]).sqrt()), "K");
    save(&sandbox, "bare.fits", map_of(2, None, |_| 20.0), "");
    save(&sandbox, "milli.fits", map_of(2, Some(Frame::Galactic), |_| 20.0), "mK_RJ");
    save(&sandbox, "flux.fits", map_of(2, Some(Frame::Galactic), |_| 20.0), "MJy/sr");
    let bytes = std::fs::read(sandbox.path("bare.fits")).unwrap();
    let at = bytes.windows(8).position(|word| word == b"ORDERING").unwrap();
    sandbox.write("lost.fits", [&bytes[..at], b"COMMENT ", &bytes[at + 8..]].concat());
    assert!(inspect(&sandbox, "lost.fits")["ordering"].is_null());
    let sky = |keys: &str| format!("{SKY}.sky.amplitude={{{keys}}}");
    for (setting, parts) in [
        (sky("file='blank.fits'"), ["blank in 12 pixels", "`fill`"]),
        (sky("file='blank.fits',fill=1"), ["microwave background", "cmb = \"included\""]),
        (sky("file='blank.fits',unit='mK'"), ["unit is K", "leave `unit` out"]),
        (sky("file='blank.fits',column='Q'"), ["no column `Q`", "T0"]),
        (sky("file='milli.fits',unit='K'"), ["unit is mK_RJ", "`unit` that it is in"]),
        (sky("file='flux.fits',unit='K'"), ["unit is MJy/sr", "map of temperature"]),
        (sky("file='bare.fits'"), ["not stated", "add `unit`"]),
        (sky("file='bare.fits',unit='K'"), ["frame is unknown", "galactic"]),
        (sky("file='lost.fits'"), ["ORDERING", "give the `ordering`"]),
        (sky("file='base.toml'"), ["wrong kind", "HEALPix"]),
        (format!("{SKY}.sky.amplitude='ln(b)'"), ["sky.amplitude", "finite in every pixel"]),
        ("site.azimuth='ln(t - 1)'".into(), ["site.azimuth", "must be finite"]),
        ("site.elevation=nan".into(), ["site.elevation", "must be finite"]),
        ("site.elevation=91".into(), ["site.elevation", "-90 and 90"]),
        ("site.latitude=120".into(), ["site.latitude", "-90 and 90"]),
        ("site.lst_hours=200".into(), ["site.lst_hours", "divide degrees by 15"]),
        ("site.lst_hours=[0,45,90,135,180,225,270,315]".into(), ["lst_hours", "divide degrees"]),
        ("site.longitude=3".into(), ["site.lst_hours", "remove one"]),
        ("site={latitude=3,longitude=3}".into(), ["site", "`start`"]),
        ("site.start=2027-03-01T18:00:00".into(), ["site.start", "its zone"]),
        ("twin.beam.fwhm=5".into(), ["nside is 8", "at least"]),
        ("twin.beam.nside=100000".into(), ["beam.nside", "1024"]),
        ("twin.beam=[]".into(), ["twin.beam", "table"]),
        ("twin.beam_spill={sky_fraction=0.9,t_ground=290}".into(), ["beam_spill", "\"horizon\""]),
        (
            "twin.ionosphere={delta=0.1,ref_freq=7e7}".into(),
            ["after `ionosphere`", "`foregrounds`"],
        ),
        (
            "twin={beam={fwhm=50,ref_freq=7e7,nside=4},uniform_sky=3}".into(),
            ["twin.beam", "nothing is seen"],
        ),
    ] {
        sandbox.refuses(&command("simulate", "base.toml", &[&setting]), &parts);
    }
    let twice = [&*format!("{SKY}.sky.cmb='included'"), "twin.uniform_sky=2.725"];
    sandbox.refuses(&command("simulate", "base.toml", &twice), &["uniform_sky", "counted twice"]);
    let moving = ["site.azimuth='t/100'", "twin.beam_spill={model='horizon',t_ground=290}"];
    sandbox.refuses(&command("simulate", "base.toml", &moving), &["pointing", "hold it still"]);
    let sources = "twin={beam={fwhm=50,ref_freq=7e7,nside=4},beam_spill={sky_fraction=0.9,t_ground=290},point_sources={model='catalogue',ra=[0],dec=[0],flux=[1],spectral_index=[1],ref_freq=7e7}}";
    sandbox.refuses(&command("simulate", "base.toml", &[sources]), &["beam_spill", "\"horizon\""]);
    let correct = "twin.apply_cal={model='chromaticity',map=100,ref_freq=7e7,lst_hours=[1,2]}";
    for (setting, parts) in [
        ("site.azimuth='t/100'", ["pointing", "leave the list out"]),
        ("twin.apply_cal.lst_hours=[100,200]", ["lst_hours", "divide degrees"]),
        ("twin.beam_spill={model='horizon',t_ground='freq/2e5'}", ["t_ground", "one temperature"]),
    ] {
        sandbox.refuses(&command("process", "base.toml", &[correct, setting]), &parts);
    }
    let switched = [
        "twin.filters={model='sky',regularization=1}",
        "grid.switch=['antenna','load']",
        "twin.cal_loads.load=300",
    ];
    sandbox.refuses(&command("process", "base.toml", &switched), &["`load`", "switch ratio"]);
    let listing = sandbox.call(&["operators"]).stdout;
    for heading in [
        "beam, model = \"cst\"",
        "observed_astro_sky, model = \"regions\"",
        "filters, model = \"sky\"",
    ] {
        assert!(listing.contains(heading), "{heading}");
    }
}

#[track_caller]
fn process(sandbox: &Sandbox, settings: &[&str]) -> Vec<f64> {
    output(sandbox, &command("process", "base.toml", settings), "out/processed.npy")
}

#[test]
fn averaged_samples_are_corrected_to_the_beam_at_the_reference() {
    let sandbox = sandbox();
    let correct = "{model='chromaticity',map='100 + 50*cos(dec)*cos(ra)',ref_freq=7e7}";
    let ratio = "{model='switch_ratio',load='load',noise_source='hot',t_load=300,t_excess=900}";
    let switch = ["grid.switch=['load','antenna','hot']", "twin.cal_loads={load=300,hot=1200}"];
    let day = "grid.time={step='30 min',count=96}";
    for (bins, calibrates) in [("time='6 h'", false), ("lst_bins=3", false), ("samples=12", true)] {
        let bins = format!("twin.averaging={{{bins}}}");
        let mut settings = vec![day, &bins];
        let (mut plain, mut stages) = (settings.clone(), format!("twin.apply_cal={correct}"));
        let calibration = format!("twin.apply_cal={ratio}");
        if calibrates {
            settings.extend(switch);
            plain.extend(switch.into_iter().chain([&*calibration]));
            stages = format!("twin.apply_cal=[{ratio},{correct}]");
        }
        settings.push(&stages);
        plain.push("twin.beam.index=0");
        close(&bins, &process(&sandbox, &settings), &process(&sandbox, &plain), 1e-10);
    }
}

#[test]
fn processed_samples_keep_their_sidereal_times() {
    let sandbox = sandbox();
    let dated = "site={latitude=30,longitude=-116.5,start=2021-10-21T16:18:36Z}";
    process(&sandbox, &[dated, "twin.averaging.samples=2"]);
    let hours = |t: f64| lst_deg(1_634_833_116.0 + t, -116.5) / 15.0;
    let want = [5400.0, 27_000.0, 48_600.0, 70_200.0].map(hours);
    close("hours", &sandbox.npy("out/lst_hours.npy"), &want, 1e-8);

    // One sample's own sidereal time is not that at which `t` is 0.
    let alone = simulate(&sandbox, &["grid.time=['5 h']", "site.lst_hours=[22]"]);
    close("one sample", &alone, &simulate(&sandbox, &[])[..3], 1e-12);
}

#[test]
fn a_forecast_follows_the_averaging() {
    let sandbox = sandbox();
    let fit = ["twin.uniform_sky=5", "latents.t0={into='uniform_sky.amplitude'}", "fit.sigma=2"];
    let settings = [&fit[..], &["twin.averaging.samples=4"]].concat();
    let sd =
        output(&sandbox, &command("forecast", "base.toml", &settings), "out/prediction_sd.npy");
    close("sd", &sd, &[2.0 / 24f64.sqrt(); 6], 1e-10);
}

#[test]
fn a_catalogue_is_read_in_the_units_of_its_headings() {
    let sandbox = sandbox();
    let sources = |keys: &str| {
        format!("twin.point_sources={{model='catalogue',{keys},spectral_index=[0.7],ref_freq=7e7}}")
    };
    let want = simulate(&sandbox, &[&sources("ra=[330],dec=[30],flux=[1e4]")]);
    let keys = ["ra", "dec", "flux"].map(|key| format!("{key}={{file='s.csv',column='{key}'}}"));
    let read = sources(&keys.join(","));
    for text in [
        "name,ra,dec,flux_74_MHz\nA,330,30,10000\n",
        "name,RA [h],Dec (rad),Flux [mJy]\nA,22,0.5235987755982988,10000000\n",
        "name,ra_hours,dec_deg,flux_kJy\nA,22,30,10\n",
        "name,ra,dec,flux\n-,h,deg,kJy\nA,22,30,10\n",
    ] {
        sandbox.write("s.csv", text);
        close(text, &simulate(&sandbox, &[&read]), &want, 1e-12);
    }
    for (text, parts) in [
        ("ra,dec,flux [K]\n330,30,10\n", ["`flux [K]`", "Jy, kJy"]),
        ("ra,dec,power\n330,30,10\n", ["`flux`", "as `column`"]),
        ("name,ra,dec,flux\nA,330,30,10\nTotal,330,30,10\n", ["s.csv:3", "totals"]),
    ] {
        sandbox.write("s.csv", text);
        sandbox.refuses(&command("simulate", "base.toml", &[&read]), &parts);
    }
}

#[test]
fn each_night_of_a_campaign_sees_its_own_sky() {
    let sandbox = sandbox();
    let twin = "uniform_sky = 5\nnoise.sigma = 0.1\n[fit]\nwithout = ['noise']\n";
    let latent = "[latents]\nlevel = { into = 'uniform_sky.amplitude', prior = 'normal(0, 100)' }";
    sandbox.write("own.toml", [EXPERIMENT, twin, latent].concat());
    for (night, start) in [(1, "01T12"), (2, "02T15")] {
        let site = format!("site={{latitude=30,longitude=9,start=2027-03-{start}:00:00Z}}");
        let line = format!("simulate own.toml --format rhino --seed {night} --out n{night}");
        sandbox.line(&format!("{line} --set {site}"), 0);
    }
    let add = "campaign add season.h5 own.toml --data n1 n2";
    sandbox.refuses_line(add, &["lst_hours", "`longitude`"]);
    let site = "--set site={latitude=30,longitude=9}";
    sandbox.line(&format!("{add} {site}"), 0);
    let level = &sandbox.fit_campaign(&format!("season.h5 own.toml {site}"), 0)["latents"]["level"];
    let (mean, sd) = (numbers(&level["mean"])[0], 0.1 / 48f64.sqrt());
    assert!((mean - 5.0).abs() < 4.0 * sd, "{level}");
}

#[test]
fn a_column_in_another_unit_is_not_taken_for_plain_numbers() {
    let sandbox = sandbox();
    sandbox.write("t.csv", "el [rad],lst_deg,S21 (dB),az [deg]\n1,2,3,0\n1,3,4,0\n1,4,5,0\n");
    let read = |key: &str, column: &str| format!("{key}={{file='t.csv',column='{column}'}}");
    let grid = "grid.time.count=3";
    for (key, column, wanted) in [
        ("site.elevation", "el", "in degrees"),
        ("site.lst_hours", "lst", "in hours"),
        ("twin.bandpass", "S21", "linear"),
    ] {
        sandbox.refuses(&command("simulate", "base.toml", &[grid, &read(key, column)]), &[wanted]);
    }
    let north = simulate(&sandbox, &[grid, &read("site.azimuth", "az")]);
    close("degrees", &north, &simulate(&sandbox, &[grid]), 1e-14);
}
