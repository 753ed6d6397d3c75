//! The stock operators as experiment files write them, and `rheplicant operators`.

use std::collections::{BTreeMap, BTreeSet};

use rheplicant::{
    AnyOperator, Array, At, Basis, Grid, Key, Operator, Pipeline, SeparableBasis, Simulator, State,
    Sum, linspace,
};
use rheplicant_radio::*;

use crate::support::*;

const EXPERIMENT: &str = r#"
seed = 4
environment.temperature = "280 + t/10"
[grid]
time = { step = "2 s", count = 24 }
freq = { from = "60 MHz", to = "85 MHz", count = 26 }
[twin]
uniform_sky = "300 K"
"#;
const SWEEP: &str =
    "# MHz S RI R 50\n50 0.1 0 0.8 0.1 0.7 0.1 0 0.2\n90 0 0.1 0.7 -0.2 0.6 -0.1 0.1 0.1\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("base.toml", EXPERIMENT);
    sandbox.write("network.s2p", SWEEP);
    sandbox.write("signal.csv", "freq [MHz], signal [mK]\n90, 10\n70, -200\n50, 0\n");
    sandbox
}

fn simulate(settings: &[String]) -> Vec<&str> {
    let sets = settings.iter().flat_map(|setting| ["--set", setting]);
    ["simulate", "base.toml", "--out", "night", "--force"].into_iter().chain(sets).collect()
}

/// Each node as a file writes it, and as the library does.
fn examples(grid: &Grid) -> Vec<(&'static str, AnyOperator)> {
    let sweep = Touchstone::parse(SWEEP, "network.s2p").unwrap();
    let steps = [
        TanhStep::new(5.0, 20.0, 4.0),
        TanhStep::new(500.0, 10.0, 3.0),
        TanhStep::new(1.0, 8.0, 2.0),
    ];
    let [flux, heating, ionised] = steps;
    let basis = SeparableBasis::new(
        Basis::Fourier.matrix(24, 2).unwrap(),
        Basis::Legendre.matrix(26, 3).unwrap(),
    );
    let coax = Coax::new(8.0, 0.8, 310.0).loss(0.1, 0.02, 75e6).impedance(53.0);
    let network = TwoPort::measured(&sweep, grid.freq(), 280.0).unwrap();
    let flicker = Flicker { knee: 0.02, alpha: 1.5, cutoff: 0.01, bandwidth: 1e3 };
    let lines =
        Rfi::lines(Array::row([50.0, 80.0]), [66e6, 79e6], 2e6).lineshape(Lineshape::Gaussian);
    let rfi = [
        lines.intermittent(0.6, 5.0).scatter(0.5).erase(),
        Rfi::bursts(grid.over_band(|x| 40.0 + x), 9.0).scatter(0.3).erase(),
        Rfi::scattered(7.0, 0.2).erase(),
    ];
    let bandpass = [
        Bandpass::measured(&sweep, grid.freq()).unwrap().erase(),
        Butterworth::low_pass(80e6, 5).erase(),
        Butterworth::high_pass(62e6, 3).erase(),
        StandingWave::new(0.1, 0.4, 60e-9).erase(),
    ];
    let gain = [
        Gain::new(2.0).erase(),
        GainDrift::new(flicker).erase(),
        ThermalGain::new(-0.003, 283.0).erase(),
    ];
    let tone = CwTone::new(500.0, 70e6, 2e6).lineshape(Lineshape::Gaussian);
    vec![
        (
            "global_signal={model='tanh',lyman_alpha={height=5,z_half=20,dz=4},heating={height=500,\
             z_half=10,dz=3},ionisation={z_half=8,dz=2},omega_b_h2=0.02,omega_m_h2=0.16}",
            TanhSignal::new(flux, heating, ionised).cosmology(0.02, 0.16).erase(),
        ),
        (
            "global_signal={model='tabulated',freq={file='signal.csv',column='freq'},\
             temperature={file='signal.csv',column='signal'},scale=2}",
            GlobalSignal::tabulated(&[50e6, 70e6, 90e6], &[0.0, -0.2, 0.01], 2.0).unwrap().erase(),
        ),
        ("point_sources={level='2 K'}", PointSources::new(2.0).erase()),
        ("ionosphere={delta=-0.02,ref_freq='75 MHz'}", Ionosphere::new(-0.02, 75e6).erase()),
        (
            "ionosphere={model='slab',tau0='0.01+t/1000',t_e=500,ref_freq='75 MHz',elevation=40}",
            Ionosphere::slab(grid.over_time(|t| 0.01 + t / 1e3), 500.0, 75e6)
                .elevation(40.0)
                .erase(),
        ),
        (
            "atmosphere_field={tau_zenith=0.01,t_atm=270,elevation=30}",
            Troposphere::new(0.01, 270.0).elevation(30.0).erase(),
        ),
        (
            "rfi_field=[{model='lines',amplitude=[50,80],centres=['66 MHz','79 MHz'],line_width=\
             '2 MHz',lineshape='gaussian',duty=0.6,duration=5,scatter=0.5},{model='bursts',\
             amplitude='40+x',interval=9,scatter=0.3},{amplitude=7,occupancy=0.2}]",
            Sum::new(rfi).unwrap().erase(),
        ),
        ("ground_pickup={coupling=0.02,t_ground=100}", GroundPickup::new(0.02, 100.0).erase()),
        (
            "t_sys_extra={coeff=[[1,2,3],[4,5,6]],time_basis='fourier'}",
            BasisTemperature::new(
                basis.unwrap(),
                Array::new([2, 3], linspace(1.0, 6.0, 6)).unwrap(),
            )
            .erase(),
        ),
        ("atmosphere='3 + x'", AtmosphericEmission::new(grid.over_band(|x| 3.0 + x)).erase()),
        (
            "noise_wave={gamma_rec={file='network.s2p',port=2},gamma_src.antenna={impedance=20,\
             coax={length=8,velocity_factor=0.8,conductor_loss=0.1,dielectric_loss=0.02,ref_freq=\
             '75 MHz',impedance=53,t_cable=310},two_port={file='network.s2p',t_cable=280}}}",
            NoiseWave::new(sweep.gamma(2, grid.freq()).unwrap())
                .source(ANTENNA, Gamma::resistive(20.0).coax(coax).two_port(network))
                .erase(),
        ),
        (
            "cw_tone={amplitude=500,tone_freq='70 MHz',line_width='2 MHz',lineshape='gaussian',\
             drift_rate=1e5,amplitude_drift_rate=0.01,protect_floor=0.1}",
            tone.drift_rate(1e5).amplitude_drift_rate(0.01).erase(),
        ),
        (
            "bandpass=[{model='measured',file='network.s2p'},{model='low_pass',corner='80 MHz',\
             order=5},{model='high_pass',corner='62 MHz',order=3},{model='standing_wave',\
             reflection=0.1,phase=0.4,delay='60 ns'}]",
            Pipeline::new(bandpass).unwrap().erase(),
        ),
        (
            "gain=[2,{model='flicker',knee='0.02 Hz',alpha=1.5,cutoff='0.01 Hz',bandwidth='1 kHz'},\
             {model='thermal',kappa=-0.003,t_ref=283}]",
            Pipeline::new(gain).unwrap().erase(),
        ),
        ("emi={amplitude=10,period=4}", Emi::comb(10.0, 4).erase()),
        (
            "emi={model='harmonics',amplitude=100,fundamental='9 MHz',line_width='1 MHz',roll_off=1}",
            Emi::harmonics(100.0, 9e6, 1e6).roll_off(1.0).erase(),
        ),
        ("adc={model='quantiser',scale=0.1234,n_bits=8}", Adc::new(0.1234, 8).quantised().erase()),
    ]
}

#[test]
fn files_give_the_operators_of_the_library() {
    let (sandbox, grid) =
        (sandbox(), Grid::new(linspace(0.0, 46.0, 24), linspace(60e6, 85e6, 26)).unwrap());
    let air = grid.over_time(|t| 280.0 + t / 10.0).to_array().unwrap();
    let state = State::new(&grid).with_env(TEMPERATURE, air).unwrap();
    for (setting, operator) in examples(&grid) {
        let outcome = sandbox.call(&simulate(&[format!("twin.{setting}")]));
        assert_eq!(outcome.status, 0, "{setting}\n{}", outcome.stderr);
        let node = setting.split('=').next().unwrap();
        let twin = assemble![UniformSky::new(300.0), At::node(node, operator)].unwrap();
        let want = Simulator::new(&twin, &state).unwrap().run(Key::new(4)).unwrap();
        close(setting, &sandbox.npy("night/waterfall.npy"), want.values(), 1e-12);
    }
}

#[test]
fn a_load_may_carry_its_own_reflection() {
    let (sandbox, switch) = (sandbox(), "grid.switch=['antenna','diode']".to_owned());
    let load = "twin.cal_loads.diode={t_load=300,enr=10,gamma={re=0.5}}".to_owned();
    let waves =
        |more| format!("twin.noise_wave={{gamma_rec.re=0,gamma_src={{antenna.re=0{more}}}}}");
    assert_eq!(sandbox.call(&simulate(&[switch.clone(), load.clone(), waves("")])).status, 0);
    close("loads", &sandbox.npy("night/waterfall.npy")[25..27], &[300.0, 2400.0], 1e-14);
    sandbox.refuses(&simulate(&[switch.clone(), load.clone()]), &["diode.gamma", "add that stage"]);
    sandbox
        .refuses(&simulate(&[switch, load, waves(",diode.re=0")]), &["diode.gamma", "remove one"]);
}

#[test]
fn mistakes_are_refused_with_their_place_and_remedy() {
    let sandbox = sandbox();
    let lines = "twin.rfi_field={model='lines',amplitude=1,line_width='1 MHz',centres=";
    let flicker =
        "twin.gain={model='flicker',knee='1 Hz',alpha=1,cutoff='0.01 Hz',bandwidth='1 MHz',";
    for (setting, parts) in [
        ("environment.temperature=20".into(), ["environment.temperature", "Celsius"]),
        ("environment.temperature='290+x'".into(), ["environment.temperature", "each time sample"]),
        ("twin.ionosphere={tau0=0.1}".into(), ["ionosphere.tau0", "model = \"slab\""]),
        ("twin.ionosphere={model='slob'}".into(), ["ionosphere.model", "did you mean `slab`"]),
        ("twin.ionosphere=[]".into(), ["twin.ionosphere", "a table"]),
        ("twin.rfi_field={amplitude=1,occupancy=5}".into(), ["occupancy", "percentage"]),
        (format!("{lines}[70]}}"), ["centres", "70 MHz"]),
        (format!("{lines}['170 MHz']}}"), ["rfi_field.centres", "inside the band"]),
        (format!("{lines}['70 MHz'],duty=0.5}}"), ["rfi_field", "`duration` is missing"]),
        (format!("{lines}['70 MHz'],duration=5}}"), ["rfi_field.duration", "`duty`"]),
        (format!("{flicker}modes=4}}"), ["gain.modes", "`seed`"]),
        (format!("{flicker}modes=4000,seed=1}}"), ["gain.modes", "modes of this grid"]),
        ("twin.t_sys_extra={coeff=[[1,2],[3]]}".into(), ["coeff", "one length"]),
        ("twin.t_sys_extra={coeff=[]}".into(), ["coeff", "at least one"]),
        (
            "twin.bandpass={model='measured',file='absent.s2p'}".into(),
            ["bandpass.file", "absent.s2p"],
        ),
        (
            "twin.cw_tone={amplitude=1,tone_freq='70 MHz',line_width='20 kHz'}".into(),
            ["cw_tone.line_width", "channels"],
        ),
    ] {
        sandbox.refuses(&simulate(&[setting]), &parts);
    }
}

#[test]
fn a_fit_drops_one_member_of_a_list_and_keeps_the_rest() {
    let sandbox = sandbox();
    let twin = "gain = [2, { model = 'flicker', knee = '1e-9 Hz', alpha = 1, cutoff = '0.01 Hz', bandwidth = '1 MHz' }]
        rfi_field = [{ amplitude = 1, occupancy = 0 }]
        noise.sigma = 1
        [latents]
        sky = { into = 'uniform_sky.amplitude', prior = 'normal(0, 1e4)' }
        [fit]
        without = ['noise', 'gain.flicker', 'rfi_field.scattered']";
    sandbox.write("fit.toml", format!("{EXPERIMENT}{twin}"));
    let (sky, error) =
        (&sandbox.fit(&["fit.toml"])["latents"]["sky"], 0.5 / (24.0_f64 * 26.0).sqrt());
    assert!((number(&sky["mean"]) - 300.0).abs() < 4.5 * error, "{sky}");
    sandbox.refuses(
        &["check", "fit.toml", "--set", "fit.without=['gain.flickr']"],
        &["did you mean `flicker`"],
    );
}

#[test]
fn the_listing_covers_every_node_and_gives_each_name_one_unit() {
    let sandbox = sandbox();
    let listing = sandbox.call(&["operators"]).stdout;
    let headings = listing.lines().skip(1).filter(|line| line.starts_with(char::is_alphabetic));
    let listed: BTreeSet<_> = headings.filter_map(|line| line.split(',').next()).collect();
    let grid = grid(24, 26);
    for (setting, _) in examples(&grid) {
        assert!(listed.contains(setting.split('=').next().unwrap()), "{setting}");
    }
    assert!(listed.iter().all(|id| single_antenna().nodes().iter().any(|node| node.id == *id)));
    let mut units = BTreeMap::new();
    for line in listing.lines().filter(|line| line.starts_with("    ")) {
        let words: Vec<_> = line.split_whitespace().collect();
        assert_eq!(*units.entry(words[0]).or_insert(words[1]), words[1], "{line}");
    }
    assert_eq!(
        ["t_e", "delay", "knee", "impedance"].map(|name| units[name]),
        ["K", "s", "Hz", "ohm"]
    );
    let one = sandbox.call(&["operators", "cal_loads"]).stdout;
    assert!(one.contains("conductor_loss") && !one.contains("spectral_index"));
    sandbox.refuses(&["operators", "ionosfere"], &["did you mean `ionosphere`"]);
}
