//! Where each layout keeps its datasets, and the attributes that a simulation adds.

use std::ops::RangeInclusive;

/// In hertz. No number lies in this range both as hertz and as megahertz.
pub(super) const BAND: RangeInclusive<f64> = 1e6..=1e10;
pub(super) const ZERO_CELSIUS: f64 = 273.15;

/// On the frequencies: their unit.
pub(super) const UNITS: &str = "units";
/// On the sample times: the time at which the grid's is zero.
pub(super) const TIME_ZERO: &str = "time_zero";
/// On the switch times: the dead time after each.
pub(super) const SETTLE: &str = "settle_seconds";
/// On the thermistors, followed by a column's number: its label.
pub(super) const LABEL: &str = "label_";

pub(super) const ADC_PEAKS: [&str; 2] = ["/sdr/max_i_adc", "/sdr/max_q_adc"];
pub(super) const SWITCH_STATES: &str = "/switches/switch_states";

/// The full names of a recording's datasets.
pub(super) struct Layout {
    /// The group of one tuning, in the early layout.
    pub tuning: Option<String>,
    pub freq: String,
    pub time: String,
    pub waterfall: String,
    pub switch_times: String,
    pub temperatures: String,
    pub temperature_times: String,
    pub sweep_freq: String,
}

impl Layout {
    pub fn new(tuning: Option<&str>) -> Self {
        let pick = |current: &str, early| tuning.map_or(current.into(), |t| format!("{t}/{early}"));
        Self {
            tuning: tuning.map(String::from),
            freq: pick("/sdr/sdr_freqs", "spectra_frequencies"),
            time: pick("/sdr/sdr_times", "times"),
            waterfall: pick("/sdr/sdr_waterfall", "spectra"),
            switch_times: pick("/switches/switch_times", "switch_times"),
            temperatures: pick("/temperatures/temperatures", "temperatures"),
            temperature_times: pick("/temperatures/temperature_times", "times"),
            sweep_freq: pick("/Frequencies", "s11_vna_freqs"),
        }
    }
}
