//! States, composites, assemblies and drawings, where we go beyond the reference cases.

use burn::module::Module;
use burn::optim::{AdamConfig, GradientsParams};
use rheplicant::{assemble as assemble_on, *};
use rheplicant_radio::assemble;
use rheplicant_radio::*;

use crate::support::{Level, close, grid, refused};

fn switched_twin() -> (Assembly, State) {
    let twin = assemble![
        Foreground::power_law(100.0, 0.0, 70e6),
        CalLoad::new("cold", 1.0),
        CalLoad::new("hot", 2.0),
        Gain::new(3.0)
    ];
    (twin.unwrap(), State::new(&grid(3, 1)).cycle(["hot", "antenna", "cold"]))
}

fn output(twin: &impl Operator, state: &State) -> Vec<f64> {
    twin.forward(state).unwrap().into_data().unwrap().into_values()
}

#[test]
fn grids_and_states_refuse_what_does_not_fit() {
    refused(Grid::new([0.0, f64::NAN, f64::INFINITY], [1.0]), &["time", "2 places", "index 1"]);
    refused(Grid::new([1e17, 1e17 + 64.0], [1.0]), &["subtract an epoch"]);
    refused(Grid::new([], [1.0]), &["0 x 1"]);
    assert!(Grid::new([1.8e9, 1.8e9, 1.8e9 - 0.001], [1.0]).is_ok());
    let state = State::new(&grid(4, 4));
    refused(
        state.clone().with_coord("pointing", Array::full([3, 2], 0.0)),
        &["pointing", "3 long", "4 long"],
    );
    refused(state.clone().with_env("temperature", Array::column([280.0; 2])), &["temperature"]);
    refused(
        state.clone().mark(State::FLAGS, Mask::from_fn([1, 4], |_, _| true)),
        &["flags", "1 x 4"],
    );
    refused(state.with_data(Field::per_channel([1.0])), &["1 values along frequency"]);
    refused(state.checkpoint("raw"), &["no data"]);
    // On a square grid, only the declared axis can tell a spectrum from a time series.
    refused(
        Gain::new(Field::per_channel([1.0; 4])).forward(&state.with_data(1.0).unwrap()),
        &["gain", "along frequency", "time sample"],
    );
}

#[test]
fn sources_are_matched_to_switch_positions_by_name() {
    let (twin, state) = switched_twin();
    assert_eq!(output(&twin, &state), [6.0, 300.0, 3.0]);
    refused(
        twin.forward(&state.clone().cycle(["antenna", "warm"])),
        &["receiver_input", "`warm` has no source", "`cold`"],
    );
    refused(twin.forward(&State::new(state.grid())), &["no switch"]);
    // Removing a source must not silently hand its samples to another.
    refused(twin.without("cal_loads").unwrap().forward(&state), &["`hot` has no source"]);
    refused(twin.without("foregrounds").unwrap().forward(&state), &["`antenna` has no source"]);
    let waves = NoiseWave::new(Gamma::matched())
        .source("antenna", Gamma::matched())
        .source("hot", Gamma::open());
    refused(twin.with(waves).unwrap().forward(&state), &["noise_wave", "`cold` has no reflection"]);
    refused(twin.with(CalLoad::new("hot", 5.0)), &["cal_loads.hot"]);
    refused(twin.with(CalLoad::new("antenna", 5.0)), &["`antenna`"]);
    refused(twin.forward(&state.with_data(1.0).unwrap()), &["discard"]);
}

#[test]
fn a_source_that_varies_in_time_is_selected_sample_by_sample() {
    let (twin, state) = switched_twin();
    let twin = twin
        .replace_node(
            "cal_loads.hot",
            CalLoad::new("hot", Field::per_sample([7.0, f64::NAN, f64::NAN])),
        )
        .unwrap();
    assert_eq!(output(&twin, &state), [21.0, 300.0, 3.0]);
    assert_eq!(
        Simulator::new(&twin, &state).unwrap().run(Key::new(0)).unwrap().values(),
        [21.0, 300.0, 3.0]
    );
}

#[test]
fn editing_an_assembly_applies_every_refusal_again() {
    let (twin, state) = switched_twin();
    assert_eq!(
        output(&twin.replace_node("cal_loads_1", CalLoad::new("cold", 5.0)).unwrap(), &state),
        [6.0, 300.0, 15.0]
    );
    refused(
        twin.replace_node("gain", CalLoad::new("x", 1.0)),
        &["cal_loads", "gain", "creates data"],
    );
    refused(twin.replace_node("cal_loads", CalLoad::new("x", 1.0)), &["several", "cal_loads.cold"]);
    refused(twin.replace_node("receiver_input", Gain::new(1.0)), &["selector"]);
    refused(twin.get("gian"), &["did you mean `gain`"]);
    assert_eq!(
        twin.get("receiver_input").unwrap().downcast::<Select>().unwrap().positions(),
        ["antenna", "cold", "hot"]
    );

    let many = assemble(
        (0..12)
            .map(|n| At::node("cal_loads", Level::new(f64::from(n))))
            .chain([Gain::new(1.0).into()]),
    )
    .unwrap();
    let state = State::new(&grid(2, 1)).cycle(["cal_loads_2", "cal_loads_10"]);
    assert_eq!(output(&many.without("gain").unwrap(), &state), [1.0, 9.0]);
}

#[test]
fn templates_are_checked() {
    let graph = |kinds: &[Kind], edges: &[(&str, &str)]| {
        SignalGraph::new(
            "g",
            kinds.iter().zip("abcd".chars()).map(|(&kind, id)| Node::new(id, kind, "")).collect(),
            edges,
        )
    };
    let (source, transform, junction) = (Kind::Source, Kind::Transform, Kind::Junction);
    refused(graph(&[source, transform], &[("a", "b"), ("a", "b")]), &["twice"]);
    refused(graph(&[source, transform], &[("a", "z")]), &["no node `z`"]);
    refused(graph(&[transform; 3], &[("b", "a"), ("b", "c"), ("c", "b")]), &["cycle"]);
    refused(graph(&[source, source], &[]), &["one sink"]);
    refused(graph(&[source, junction], &[("a", "b")]), &["`b` has 1 inputs"]);

    let nodes = vec![
        Node::new("s", source, "").many(),
        Node::new("a", transform, ""),
        Node::new("b", transform, ""),
        Node::new("j", junction, ""),
    ];
    let diamond =
        SignalGraph::new("diamond", nodes, &[("s", "a"), ("s", "b"), ("a", "j"), ("b", "j")])
            .unwrap();
    refused(
        assemble_on(&diamond, [1.0, 2.0].map(|level| At::node("s", Level::new(level)))),
        &["several paths"],
    );
    // Both uses of a forked node share one operator, so replacing it changes both.
    let forked = assemble_on(&diamond, [At::node("s", Level::new(1.0))])
        .unwrap()
        .replace_node("s", Level::new(4.0))
        .unwrap();
    assert_eq!(output(&forked, &State::new(&grid(1, 1))), [8.0]);
    assert!(forked.to_string().ends_with("aliased-at-several-positions=['s'])"));
}

#[test]
fn composites_name_walk_and_check_their_members() {
    let inner = Sum::new([Level::new(1.0).erase(), Level::new(2.0).erase()]).unwrap();
    let pipeline = Pipeline::new([
        inner.erase(),
        Gain::new(2.0).erase(),
        Snapshot::default().erase(),
        Gain::new(5.0).erase(),
    ])
    .unwrap();
    let paths: Vec<_> = pipeline.walk().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["", "sum", "sum/level", "sum/level_2", "gain", "snapshot", "gain_2"]);
    let end = pipeline
        .replace("gain_2", Gain::new(10.0))
        .unwrap()
        .forward(&State::new(&grid(1, 1)))
        .unwrap();
    let Some(Aux::Field(raw)) = end.aux("snapshot/raw") else { panic!("no snapshot") };
    assert_eq!(
        [raw, end.data().unwrap()].map(|field| field.to_array().unwrap().at(0, 0)),
        [6.0, 60.0]
    );
    refused(Pipeline::new(Vec::<AnyOperator>::new()), &["at least one"]);
    refused(
        Sum::new([("a", Level::new(1.0).erase()), ("a", Level::new(1.0).erase())]),
        &["`a` is used twice"],
    );

    #[derive(Module, Debug)]
    struct Tone {}
    impl Operator for Tone {
        fn forward(&self, state: &State) -> Result<State> {
            Ok(state.clone())
        }
        fn must_precede(&self) -> Precedence {
            Precedence { nodes: vec!["gain".into()], because: "It tracks the gain.".into() }
        }
    }
    refused(pipeline.replace("snapshot", Tone {}), &["before `gain`", "It tracks the gain."]);
    refused(
        Sum::new([Tone {}.erase()]).unwrap().forward(&State::new(&grid(1, 1))),
        &["`tone` yields no data"],
    );
}

#[test]
fn branches_keep_their_masks_and_may_lose_nothing_else() {
    let marking = Lambda::new(|state| {
        state.with_data(1.0)?.mark(State::PROTECTED, Mask::per_channel([true, false]))
    })
    .erase();
    let branches = [("tone", marking), ("plain", Level::new(0.0).erase())];
    let state = State::new(&grid(2, 2)).cycle(["plain", "tone"]);
    let marks = |end: State| {
        [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(t, n)| end.mask(State::PROTECTED).unwrap().at(t, n))
    };
    assert_eq!(
        marks(Sum::new(branches.clone()).unwrap().forward(&state).unwrap()),
        [true, false, true, false]
    );
    assert_eq!(
        marks(Select::new(branches).unwrap().forward(&state).unwrap()),
        [false, false, true, false]
    );
    let keeping = Pipeline::new([Level::new(1.0).erase(), Snapshot::new("early").erase()]).unwrap();
    refused(
        Sum::new([("kept", keeping.erase())]).unwrap().forward(&state),
        &["`kept` changes `snapshot/early`"],
    );
}

#[test]
fn a_failing_stage_is_named_and_nothing_panics() {
    let (twin, state) = switched_twin();
    let clumsy = Lambda::on_data(|data| data * Field::per_sample([1.0, 2.0]));
    refused(
        twin.with(At::node("emi", clumsy)).unwrap().forward(&state),
        &["at `emi`", "tensor operation failed"],
    );
    let broken =
        twin.with(At::node("cw_tone", Lambda::on_data(|data| (data - 50.0).ln()))).unwrap();
    refused(
        Simulator::new(&broken, &state).unwrap().run(Key::new(0)),
        &["at `cw_tone`", "NaN at sample 0"],
    );
    let active = ["antenna", "cold", "hot"]
        .iter()
        .fold(NoiseWave::new(Gamma::new(0.9, 0.9)), |waves, name| {
            waves.source(*name, Gamma::matched())
        });
    refused(
        Simulator::new(&twin.with(active).unwrap(), &state).unwrap().run(Key::new(0)),
        &["at `noise_wave`", "gamma_rec", "at most 1"],
    );
}

#[test]
fn random_numbers_drawn_on_the_host_are_not_baked_into_a_simulator() {
    let twin = Pipeline::new([(
        "bursts",
        Lambda::new(|state| {
            state.next_key().and_then(|(key, state)| state.with_data(key.stream().uniform()))
        })
        .erase(),
    )])
    .unwrap();
    let state = State::new(&grid(1, 1));
    let mut simulator = Simulator::new(&twin, &state).unwrap();
    assert_eq!(simulator.fallback(), Some("`bursts` draws random numbers on the host"));
    for seed in [1, 2] {
        assert_eq!(
            simulator.run(Key::new(seed)).unwrap().values(),
            output(&twin, &state.clone().seed(seed))
        );
    }
}

#[test]
fn radiometer_noise_scales_with_the_signal() {
    let state =
        State::new(&grid(3, 2)).seed(4).with_data(Field::per_channel([-10.0, 200.0])).unwrap();
    let unit = output(&Noise::new(1.0), &state.with_data(0.0).unwrap());
    let want: Vec<_> =
        unit.iter().zip([-10.0, 200.0].repeat(3)).map(|(n, d)| d * (1.0 + n / 20.0)).collect();
    close("radiometer", &output(&RadiometerNoise::new(200.0, 2.0), &state), &want, 1e-15);
    refused(RadiometerNoise::new(0.0, 2.0).forward(&state), &["channel_width"]);
}

#[test]
fn a_barely_flattened_trough_is_a_gaussian_and_cables_add_up() {
    let state = State::new(&grid(1, 40));
    let gaussian =
        output(&GlobalSignal::gaussian(0.5, 75e6, 10e6 / (8.0 * 2f64.ln()).sqrt()), &state);
    close(
        "limit",
        &output(&GlobalSignal::flattened(0.5, 75e6, 10e6, 1e-11), &state),
        &gaussian,
        1e-10,
    );
    let cables = [Cable::new(1.0, 0.9, 0.7), Cable::new(0.4, 0.8, 0.9)];
    let [first, second] =
        cables.clone().map(|cable| Gamma::open().behind(cable).on(&state).unwrap());
    let both = cables.into_iter().fold(Gamma::open(), Gamma::behind).on(&state).unwrap();
    close(
        "series",
        both.im.to_array().unwrap().values(),
        (&first * &second).im.to_array().unwrap().values(),
        1e-13,
    );
}

#[test]
fn a_twin_is_a_burn_module_that_trains_and_saves() {
    for device in std::iter::once(device::cpu()).chain(device::ndarray().ok()) {
        let (twin, state) = switched_twin();
        let (mut twin, state, mut adam) =
            (twin.to_device(&device).train(), state.to_device(&device), AdamConfig::new().init());
        let loss = |twin: &Assembly| {
            (twin.forward(&state).unwrap().data().unwrap() - Field::per_sample([7.0, 310.0, 2.0]))
                .square()
                .sum()
        };
        for step in 0..600 {
            let gradients = GradientsParams::from_grads(loss(&twin).tensor().backward(), &twin);
            twin = adam.step(0.02 * 0.995f64.powi(step), twin, gradients);
        }
        assert!(loss(&twin).to_array().unwrap().at(0, 0) < 1e-3);
        let restored = switched_twin().0.to_device(&device).load_record(twin.valid().into_record());
        assert_eq!(output(&restored, &state), output(&twin, &state));
        let paths: Vec<_> = restored.erase().parameters().into_keys().collect();
        assert_eq!(
            paths,
            [
                "foregrounds.amplitude",
                "foregrounds.spectral_index",
                "cal_loads.cold.t_load",
                "cal_loads.hot.t_load",
                "gain.gain"
            ]
        );
    }
}

#[test]
fn drawings_keep_users_text_as_text() {
    let hostile = "</svg><script>\"]&`x`";
    let graph = SignalGraph::new(
        hostile,
        vec![Node::new(hostile, Kind::Source, hostile), Node::new("end", Kind::Transform, "")],
        &[(hostile, "end")],
    )
    .unwrap();
    let drawing = graph.draw().title(hostile).theme(Theme::Dark);
    for picture in [drawing.svg(), drawing.html(), drawing.mermaid()] {
        assert!(
            !picture.contains("<script") && !picture.contains("\"]&") && picture.contains("script"),
            "{picture}"
        );
    }
    assert!(drawing.mermaid().contains("_0 --> _1"));
    refused("sepia".parse::<Theme>(), &["`light`"]);
    let twin = switched_twin().0.draw();
    assert_eq!(twin.text(), "+-- foregrounds\n+-- cal_loads (x2)\nreceiver_input (switch)\ngain");
    assert_eq!(twin.svg().matches("<g ").count(), 33);
}
