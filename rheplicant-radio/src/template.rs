//! The `single-antenna` template. Where a stage stands on it is physics.

use std::sync::LazyLock;

use rheplicant::Kind::{Junction, Selector, Source, Transform};
use rheplicant::{Assembly, At, Node, Result, SignalGraph};

/// The switch position that connects the antenna.
pub const ANTENNA: &str = "antenna";
/// The selector between the antenna and the calibration loads.
pub const RECEIVER_INPUT: &str = "receiver_input";

/// Assembles operators, in any order, on the [`single_antenna`] template.
///
/// Each argument is an operator, which goes to its home node, or an [`At`](rheplicant::At).
#[macro_export]
macro_rules! assemble {
    ($($operator:expr),* $(,)?) => {
        $crate::assemble([$($operator.into()),*])
    };
}

/// The function behind [`assemble!`], for a list made at run time.
pub fn assemble(operators: impl IntoIterator<Item = At>) -> Result<Assembly> {
    rheplicant::assemble(single_antenna(), operators)
}

/// The 33 nodes from the sky to the processed waterfall.
pub fn single_antenna() -> &'static SignalGraph {
    static GRAPH: LazyLock<SignalGraph> = LazyLock::new(|| {
        let table = nodes();
        let edges =
            table.iter().flat_map(|(node, inputs)| inputs.iter().map(|&from| (from, &*node.id)));
        let nodes = table.iter().map(|(node, _)| node.clone()).collect();
        SignalGraph::new("single-antenna", nodes, &edges.collect::<Vec<_>>())
            .expect("the template is valid")
    });
    &GRAPH
}

/// Each node with its inputs, in branch order.
#[rustfmt::skip]
fn nodes() -> [(Node, &'static [&'static str]); 33] {
    let node = Node::new;
    [
        (node("global_signal", Source, "the sky-averaged 21 cm signal"), &[]),
        (node("foregrounds", Source, "diffuse Galactic and extragalactic emission").many(), &[]),
        (node("point_sources", Source, "bright compact sources"), &[]),
        (node("uniform_sky", Source, "an isotropic background"), &[]),
        (node("astro_sum", Junction, "the sky above the ionosphere"), &["global_signal", "foregrounds", "point_sources", "uniform_sky"]),
        (node("ionosphere", Transform, "ionospheric absorption and emission"), &["astro_sum"]),
        (node("atmosphere_field", Transform, "atmospheric opacity, before the beam").reserved(), &["ionosphere"]),
        (node("ground_field", Source, "ground emission, before the beam").reserved(), &[]),
        (node("rfi_field", Source, "interference that arrives through the antenna"), &[]),
        (node("field_sum", Junction, "all that the beam sees"), &["atmosphere_field", "ground_field", "rfi_field"]),
        (node("beam", Transform, "weighting by the antenna's beam").reserved(), &["field_sum"]),
        (node("observed_astro_sky", Source, "a sky already weighted by the beam"), &[]),
        (node("ground_pickup", Source, "ground emission, after the beam"), &[]),
        (node("t_sys_extra", Source, "any other antenna temperature").many(), &[]),
        (node("atmosphere", Source, "atmospheric emission, after the beam"), &[]),
        (node("astro_ant_sum", Junction, "the beam-weighted sky"), &["beam", "observed_astro_sky"]),
        (node("beam_spill", Transform, "the part of the beam below the horizon"), &["astro_ant_sum"]),
        (node("t_ant_sum", Junction, "all that the antenna collects"), &["beam_spill", "ground_pickup", "t_sys_extra", "atmosphere"]),
        (node("antenna_loss", Transform, "ohmic loss in the antenna").position(ANTENNA), &["t_ant_sum"]),
        (node("cal_loads", Source, "calibration loads, one switch position each").many(), &[]),
        (node(RECEIVER_INPUT, Selector, "the switch at the receiver's input"), &["antenna_loss", "cal_loads"]),
        (node("noise_wave", Transform, "mismatch and the receiver's noise waves"), &[RECEIVER_INPUT]),
        (node("cw_tone", Transform, "an injected calibration tone"), &["noise_wave"]),
        (node("bandpass", Transform, "the receiver's response in frequency"), &["cw_tone"]),
        (node("gain", Transform, "the receiver's gain in time"), &["bandpass"]),
        (node("noise", Transform, "thermal noise"), &["gain"]),
        (node("emi", Transform, "interference from the instrument itself"), &["noise"]),
        (node("adc", Transform, "the digitiser"), &["emi"]),
        (node("snapshot", Transform, "a copy of the raw data").processing(), &["adc"]),
        (node("flagging", Transform, "marks bad samples").processing(), &["snapshot"]),
        (node("averaging", Transform, "averages samples").processing(), &["flagging"]),
        (node("apply_cal", Transform, "applies a calibration").processing(), &["averaging"]),
        (node("filters", Transform, "filters in time, frequency or on the sky").processing().many(), &["apply_cal"]),
    ]
}
