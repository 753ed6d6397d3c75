//! Our parsers on damaged text. None may panic, hang, or accept something broken.
//!
//! `RHEPLICANT_MUTATE_SECONDS` makes each test go on for that long.

use std::panic::catch_unwind;
use std::time::Instant;

use rheplicant::{Expr, Key, Stream};
use rheplicant_radio::Touchstone;

use crate::touchstone::{ONE_PORT, TWO_PORT, VERSION_2};
use crate::{formulas, sky_beams};

const NUMBERS: &str =
    "| |\n|\r|\t|,|;|\"|#|-|+|.|0|9|e|e999|e-999|1e308|nan|inf|18446744073709551615|é|\u{feff}";

/// Gives `accepts` each clean text in turn, with up to six edits that use `words`.
fn mutate(clean: &[&str], words: &str, rounds: usize, accepts: fn(usize, &str) -> bool) {
    let words: Vec<_> = NUMBERS.split('|').chain(words.split('|')).collect();
    let seconds = std::env::var("RHEPLICANT_MUTATE_SECONDS").map_or(0, |s| s.parse().unwrap());
    let (start, mut stream, mut counts) = (Instant::now(), Key::new(7).stream(), [0, 0]);
    for round in (0..).take_while(|&n| n < rounds || start.elapsed().as_secs() < seconds) {
        let (which, edits) = (round % clean.len(), 1 + round / clean.len() % 6);
        let mut text: Vec<_> = clean[which].chars().collect();
        (0..edits).for_each(|_| edit(&mut text, &words, &mut stream));
        let text = String::from_iter(text);
        let accepted = catch_unwind(|| accepts(which, &text));
        counts[usize::from(accepted.unwrap_or_else(|_| panic!("round {round}: {text:?}")))] += 1;
    }
    println!("{} refused, {} accepted", counts[0], counts[1]);
    assert!(counts.iter().all(|&count| count > rounds / 100), "{counts:?}");
}

/// Replaces a stretch by a word, or by another stretch.
fn edit(text: &mut Vec<char>, words: &[&str], stream: &mut Stream) {
    let mut pick = |len: usize| (stream.uniform() * len as f64) as usize;
    let longest = [4, 4, 4, 40, text.len()][pick(5)];
    let [old, other] = [(); 2].map(|()| {
        let from = pick(text.len() + 1);
        from..(from + pick(longest)).min(text.len())
    });
    let new = match pick(4) {
        0 => text[other].to_vec(),
        _ => words[pick(words.len())].chars().collect(),
    };
    text.splice(old, new);
}

#[test]
fn mutated_formulas() {
    let clean = [
        "2500 K * (freq / 70 MHz)^-2.55",
        "exp(-a[1]) + legendre(a) * sin(2*pi*t / 1 min)",
        "unit_mean(a) - fourier_t(a) ** sum(x)",
        "1",
    ];
    let words = "(|)|[|]|*|/|^|a|x|t|MHz|deg|mean(|polynomial(|softplus|neg|[2]";
    mutate(&clean, words, 20_000, |_, text| {
        _ = text.parse::<Expr>().map(|formula| (formula.dimension(), formula.constant()));
        formulas::eval(text).is_ok_and(|values| {
            assert!((1..=6).contains(&values.len()) || text.contains("unit_mean"));
            true
        })
    });
}

#[test]
fn mutated_touchstone() {
    let noisy = format!("{TWO_PORT}60 1.5 0.3 20 0.2\n70 1.6 0.2 30 0.3\n");
    let words = "!|[|]|[End]\n|[Noise Data]\n|[Number of Ports] |[Reference] |[Matrix Format] Lower\n|\
        [Two-Port Data Order] 12_21\n|! Port Impedance 5 0\n| Z | Y | H | DB | MA | R |BEGIN\n|END\n";
    mutate(&[ONE_PORT, TWO_PORT, VERSION_2, &noisy], words, 30_000, |which, text| {
        let name = ["a.s1p", "a.s2p", "a.ts", "a.s2p"][which];
        let Ok(sweep) = Touchstone::parse(text, name) else { return false };
        assert!(sweep.freq().is_sorted_by(|a, b| a < b));
        assert_eq!(sweep.matrices().len(), sweep.freq().len());
        assert!(sweep.matrices().flatten().all(|value| value.is_finite()));
        _ = (sweep.notices(), sweep.reflection(1, &[65e6]), sweep.coarseness(1, &[65e6]));
        _ = (sweep.clone().flipped(), sweep.renormalise(60.0));
        true
    });
}

#[test]
fn mutated_cst() {
    let plain = sky_beams::export("Abs(Dir.)[dBi]", [0, 30, 0, 330], f64::round);
    let signed = sky_beams::export("Abs(E)[V/m]", [-30, 30, 0, 150], f64::round);
    let clean =
        [&plain, &signed, &plain.replace("00 ", "00; ")].map(|text| text.replace("0000", ""));
    let words = "[|]|(|)|Theta|Phi|Abs(Theta)[dB]|Abs(Phi)[dB]|[rad]|[W/m2]|180|360|-----";
    mutate(&clean.each_ref().map(String::as_str), words, 10_000, |_, text| {
        let Ok(field) = sky_beams::read(text) else { return false };
        assert!(field.theta_deg().is_sorted_by(|a, b| a < b));
        assert!(field.phi_deg().is_sorted_by(|a, b| a < b));
        assert_eq!(field.power().shape(), [field.theta_deg().len(), field.phi_deg().len()]);
        for (theta, phi) in [(0.0, 0.0), (14.0, 359.9), (30.0, -170.0), (180.0, 45.0)] {
            assert!(field.at(theta, phi) >= 0.0);
        }
        true
    });
}
